//! Order that a program may rely on, and that the graph has no edge for. The checks must not find fault with that.

use commtrace_format::{Action, Completion, Field, Layer, Layout, Posting};
use rustc_hash::{FxHashMap, FxHashSet};

use super::NodeId;
use crate::model::{CallView, Finished, Nanos};

#[derive(Default)]
pub struct Hints {
    /// A request's last node, and a call that may have found it complete before the one that the graph has.
    pub completions: Vec<[NodeId; 2]>,
    /// When some rank learnt how far another had come: by a probe, a synchronous send or a constructor.
    pub contacts: Vec<Nanos>,
    /// Some rank calls `MPI_Win_sync`, as one does to watch its own window.
    pub loads_from_windows: bool,
}

impl Hints {
    pub(super) fn append(&mut self, other: Self, offset: NodeId) {
        self.completions.extend(other.completions.into_iter().map(|ends| ends.map(|id| id + offset)));
        self.contacts.extend(other.contacts);
        self.loads_from_windows |= other.loads_from_windows;
    }

    pub fn has_contact_between(&self, [one, other]: [Nanos; 2]) -> bool {
        let next = self.contacts.get(self.contacts.partition_point(|&time| time < one.min(other)));
        next.is_some_and(|&time| time <= one.max(other))
    }
}

/// Gathers one rank's hints.
#[derive(Default)]
pub(super) struct Hinter {
    pub hints: Hints,
    /// The last nodes of MPI's requests in flight. It gives one handle to all sends that are through at once.
    by_handle: FxHashMap<u64, Vec<NodeId>>,
    /// Those that the current call may have completed.
    completed: Vec<NodeId>,
    /// The operations in flight that are synchronous sends, and the handles of the persistent ones.
    synchronous: FxHashSet<u64>,
    prepared_synchronous: FxHashSet<u64>,
}

fn is_synchronous(layout: &Layout) -> bool {
    layout.name.starts_with("MPI_Ssend") || layout.name.starts_with("MPI_Issend")
}

impl Hinter {
    pub fn posted(&mut self, layout: &Layout, operation: u64, posting: &Posting, last: NodeId) {
        if let (Layer::Mpi, Completion::Later(handle)) = (layout.layer, posting.completion) {
            self.by_handle.entry(Layer::raw_handle(handle)).or_default().push(last);
            let starts_one =
                layout.action == Action::Start && self.prepared_synchronous.contains(&Layer::raw_handle(handle));
            self.synchronous.extend((starts_one || is_synchronous(layout)).then_some(operation));
        }
    }

    pub fn finished(&mut self, finished: &Finished, last: NodeId) {
        let Some(handle) = finished.request.filter(|_| finished.layer == Layer::Mpi) else { return };
        let sharers = self.by_handle.remove(&Layer::raw_handle(handle)).unwrap_or_default();
        // The graph takes the oldest to be the one that was meant.
        self.completed.extend(sharers.into_iter().filter(|&other| other != last));
        if self.synchronous.remove(&finished.operation) {
            self.hints.contacts.extend(finished.completed);
        }
    }

    /// For a call that is no failed poll.
    pub fn call(&mut self, CallView { call, layout, span, .. }: &CallView, node: NodeId) {
        match layout.action {
            _ if layout.layer != Layer::Mpi => {}
            Action::Probe | Action::Claim => {
                self.hints.contacts.push(span.end);
                // Any request may be in a long list.
                if layout.request_list(call.args).is_some() {
                    self.completed.extend(std::mem::take(&mut self.by_handle).into_values().flatten());
                }
                let handles = layout.args.items(call.args).map(|item| layout.args.get_in_item(item, Field::Request));
                self.completed.extend(handles.filter_map(|it| self.by_handle.remove(&Layer::raw_handle(it))).flatten());
            }
            Action::Prepare => {
                let handle = Layer::raw_handle(layout.results.get(call.results, Field::Request));
                self.prepared_synchronous.remove(&handle);
                self.prepared_synchronous.extend(is_synchronous(layout).then_some(handle));
            }
            _ if is_synchronous(layout) => self.hints.contacts.push(span.end),
            _ => self.hints.loads_from_windows |= layout.name == "MPI_Win_sync",
        }
        self.hints.completions.extend(self.completed.drain(..).map(|last| [last, node]));
    }

    pub fn end_call(&mut self) {
        self.completed.clear();
    }
}
