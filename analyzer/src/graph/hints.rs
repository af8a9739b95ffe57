//! Ordering that a program may rely on, such as by a probe, but that the graph has no edge for. The checks allow for it.

use commtrace_format::{Action, Completion, Field, Layout, Pattern, Posting, Properties, Property, raw_handle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{NodeId, links::take_leaving};
use crate::{
    job::{Member, Nanos},
    ops::{CallView, Finished, Rules},
};

#[derive(Default)]
pub struct Hints {
    /// A request's last node, and a call that may have found it complete before the one that the graph has.
    pub completions: Vec<[NodeId; 2]>,
    /// When some rank learnt how far another had come: by a probe, a synchronous send, a constructor, a fence or the end of a window.
    pub contacts: Vec<Nanos>,
    /// Some rank calls `MPI_Win_sync`, as one does to watch its own window.
    pub loads_from_windows: bool,
    /// Some rank locks its own window, or all windows. It may then keep its own use of that apart from others' accesses.
    pub locks_own_window: bool,
    pub locks_all_windows: bool,
    /// Where the graph is a segment of the trace: the times of the edges that come from outside it, in order.
    pub lost_edges: Vec<Nanos>,
}

impl Hints {
    /// The other's ids begin at `first`, and `offset` turns them into the graph's.
    pub(super) fn append(&mut self, other: Self, first: NodeId, offset: NodeId) {
        let completions = other.completions.into_iter().filter(|&[last, _]| last >= first);
        self.completions.extend(completions.map(|ends| ends.map(|id| id.wrapping_add(offset))));
        self.contacts.extend(other.contacts);
        self.loads_from_windows |= other.loads_from_windows;
        self.locks_own_window |= other.locks_own_window;
        self.locks_all_windows |= other.locks_all_windows;
    }

    /// Leaves those of the nodes from `node` on, and the contacts from `contact` on.
    pub(super) fn take(&mut self, node: NodeId, contact: usize) -> Self {
        let kept = self.contacts[contact..].to_vec();
        let contacts = std::mem::replace(&mut self.contacts, kept);
        let completions = take_leaving(&mut self.completions, |&[last, _]| last >= node);
        Self { completions, contacts, lost_edges: Vec::new(), ..*self }
    }

    pub fn has_contact_between(&self, times: [Nanos; 2]) -> bool {
        has_time_between(&self.contacts, times)
    }

    pub fn has_lost_edge_between(&self, times: [Nanos; 2]) -> bool {
        has_time_between(&self.lost_edges, times)
    }
}

fn has_time_between(sorted: &[Nanos], [one, other]: [Nanos; 2]) -> bool {
    sorted.get(sorted.partition_point(|&time| time < one.min(other))).is_some_and(|&time| time <= one.max(other))
}

/// Gathers one rank's hints.
#[derive(Default)]
pub(super) struct OrderingHints {
    pub hints: Hints,
    /// The last nodes of MPI's requests in flight. It gives one handle to all sends that are through at once.
    by_handle: FxHashMap<u64, Vec<NodeId>>,
    /// Those that the current call may have completed.
    completed: Vec<NodeId>,
    /// The operations in flight that are synchronous sends.
    synchronous: FxHashSet<u64>,
}

impl OrderingHints {
    pub(crate) fn posted(
        &mut self,
        layout: &Layout,
        properties: Properties,
        operation: u64,
        posting: &Posting,
        last: NodeId,
    ) {
        if let (true, Completion::Later(handle)) = (Rules::of(layout.layer).has_requests, posting.completion) {
            self.by_handle.entry(raw_handle(handle)).or_default().push(last);
            self.synchronous.extend(properties.has(Property::Synchronous).then_some(operation));
        }
    }

    pub(crate) fn finished(&mut self, finished: &Finished, last: NodeId) {
        let Some(handle) = finished.request.filter(|_| Rules::of(finished.layer).has_requests) else { return };
        let sharers = self.by_handle.remove(&raw_handle(handle)).unwrap_or_default();
        // The graph takes the oldest to be the one that was meant.
        self.completed.extend(sharers.into_iter().filter(|&other| other != last));
        if self.synchronous.remove(&finished.operation) {
            self.hints.contacts.extend(finished.completed);
        }
    }

    /// For a call that is no failed poll.
    pub(crate) fn call(&mut self, member: &Member, CallView { call, layout, span, .. }: &CallView, node: NodeId) {
        match layout.action {
            _ if !Rules::of(layout.layer).has_requests => {}
            Action::Probe | Action::Claim => {
                self.hints.contacts.push(span.end);
                // Any request may be in a long list.
                if layout.request_list(call.args).is_some() {
                    self.completed.extend(std::mem::take(&mut self.by_handle).into_values().flatten());
                }
                let handles = layout.args.items(call.args).map(|item| layout.args.get_in_item(item, Field::Request));
                self.completed.extend(handles.filter_map(|it| self.by_handle.remove(&raw_handle(it))).flatten());
            }
            Action::Prepare => {}
            Action::FreeGroup if layout.args.has(Field::Window) => self.hints.contacts.push(span.end),
            _ if layout.pattern == Pattern::Fence => self.hints.contacts.push(span.end),
            _ if layout.pattern == Pattern::Lock && !layout.args.has(Field::Target) => {
                self.hints.locks_all_windows = true
            }
            _ if layout.pattern == Pattern::Lock => {
                let own = member.trace.groups.get(&layout.group(call)).map(|it| it.rank.into());
                self.hints.locks_own_window |= own == Some(layout.args.get(call.args, Field::Target));
            }
            _ if layout.is(Property::Synchronous) => self.hints.contacts.push(span.end),
            _ => self.hints.loads_from_windows |= layout.is(Property::SyncsWindow),
        }
        self.hints.completions.extend(self.completed.drain(..).map(|last| [last, node]));
    }

    pub(crate) fn end_call(&mut self) {
        self.completed.clear();
    }
}
