//! One rank's operations on PyTorch's process groups: how far it got, and how much of their time it hid behind computation.

use std::collections::VecDeque;

use commtrace_format::{CollectiveKind, Field, GroupId, Posting, size_class};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::device_profile::{DeviceProfile, Milestone, Sum};
use crate::{
    job::{Member, Nanos, Span},
    ops::{CallView, Finished, Poster, Timing, Variety, whole_size},
};

/// An operation that is under way for longer than so many calls counts as hidden only during those.
const MAX_CALLS: usize = 4096;

/// `None` where the trace cannot tell, as for work on a device.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Overlap {
    /// The time in calls that post the group's operations or wait for them.
    pub exposed_ns: Option<u64>,
    /// The time in which one of them was under way, and the rank was in no call.
    pub hidden_ns: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Operation {
    group: GroupId,
    /// `None` for a message.
    collective: Option<Milestone>,
    bytes: u64,
    /// From its posting to when the backend had done it, if that is known.
    begin: Nanos,
    done: Option<Nanos>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ProcessGroups {
    open: FxHashMap<u64, Operation>,
    /// The groups on which the current call has posted, and the operations that it has completed.
    posted_on: Vec<GroupId>,
    completed: Vec<Operation>,
    /// The newest calls, each with the time in all calls before it.
    calls: VecDeque<(Span, u64)>,
    /// Each with the time up to which it is counted.
    overlaps: FxHashMap<GroupId, (Overlap, Nanos)>,
    /// The operations that ended with no call that waited for them.
    pub without_wait: u64,
    pub has_enqueued: bool,
}

fn add(sum: &mut Option<u64>, more: u64) {
    *sum = Some(sum.unwrap_or(0).saturating_add(more));
}

impl ProcessGroups {
    pub(crate) fn overlap(&self, group: GroupId) -> Overlap {
        self.overlaps.get(&group).map(|it| it.0).unwrap_or_default()
    }

    pub(crate) fn posted(&mut self, member: &Member, by: &Poster, posting: &Posting, totals: &mut DeviceProfile) {
        let (Poster { layout, call, .. }, group) = (by, by.layout.group(by.call));
        let collective = by.collective.and_then(|part| part.id).map(|id| Milestone {
            sequence: id.number,
            kind: CollectiveKind::from_repr(layout.args.get(call.args, Field::Collective)),
            origin: Some(*by.origin),
        });
        collective.inspect(|&it| totals.progress.entry(group).or_default().enqueued = Some(it));
        self.has_enqueued |= layout.only_enqueues(call);
        if !layout.only_enqueues(call) {
            self.posted_on.push(group);
            let bytes = by.collective.zip(collective.and_then(|it| it.kind)).map_or(posting.bytes, |(part, kind)| {
                let size = member.trace.groups.get(&group).map_or(1, |it| it.size);
                whole_size(kind, part.is_root, size, posting.bytes)
            });
            let operation = Operation { group, collective, bytes, begin: by.span.begin, done: None };
            self.open.insert(by.operation, operation);
        }
    }

    pub(crate) fn finished(&mut self, finished: &Finished, totals: &mut DeviceProfile) {
        let Some(operation) = self.open.remove(&finished.operation) else { return };
        if let Some(new) = operation.collective {
            let progress = totals.progress.entry(operation.group).or_default();
            let (place, is_new) = match finished.completed {
                Some(_) => (&mut progress.finished, u64::gt as fn(&u64, &u64) -> bool),
                None => (&mut progress.running, u64::lt as _),
            };
            *place = place.filter(|known| !is_new(&new.sequence, &known.sequence)).or(Some(new));
        }
        // One that has no request is done when its call returns.
        let done = finished.done.or(finished.completed.filter(|_| finished.request.is_none()));
        self.completed.extend(finished.completed.map(|_| Operation { done, ..operation }));
    }

    pub(crate) fn call(&mut self, member: &Member, view: &CallView, totals: &mut DeviceProfile) {
        let (until, before_ns) = self.calls.back().map_or((Nanos(0), 0), |&(span, ns)| (span.end, ns + span.length()));
        // Threads' calls may overlap.
        let span = Span { begin: view.span.begin.max(until), end: view.span.end.max(until) };
        if self.calls.len() == MAX_CALLS {
            self.calls.pop_front();
        }
        self.calls.push_back((span, before_ns));
        // A wait for several operations lasts as long as the one that is done last.
        let awaited = self.completed.iter().max_by_key(|it| it.done).map(|it| it.group);
        if let Some(group) = self.posted_on.drain(..).next().or(awaited) {
            add(&mut self.overlaps.entry(group).or_default().0.exposed_ns, span.length());
        }
        self.count_completed(member, true, totals);
    }

    pub(crate) fn noticed(&mut self, member: &Member, totals: &mut DeviceProfile) {
        self.without_wait += self.completed.len() as u64;
        self.count_completed(member, false, totals);
    }

    /// The time in calls up to a moment.
    fn in_calls_ns(&self, time: Nanos) -> u64 {
        let last = self.calls.partition_point(|(span, _)| span.begin <= time).saturating_sub(1);
        self.calls.get(last).map_or(0, |&(span, before_ns)| before_ns + time.min(span.end).since(span.begin))
    }

    /// Without a wait, the rank may have been blocked in their futures, so their time is not known to be hidden.
    fn count_completed(&mut self, member: &Member, has_waited: bool, totals: &mut DeviceProfile) {
        let mut completed = std::mem::take(&mut self.completed);
        completed.sort_by_key(|it| it.begin);
        for Operation { group, collective, bytes, begin, done } in completed.drain(..) {
            if let Some(end) = done.filter(|_| has_waited) {
                let counted_until = self.overlaps.get(&group).map(|it| it.1).unwrap_or_default();
                let new =
                    Span { begin: begin.max(counted_until).max(self.calls.front().map_or(end, |it| it.0.begin)), end };
                let in_calls_ns = self.in_calls_ns(new.end).saturating_sub(self.in_calls_ns(new.begin));
                let (overlap, until) = self.overlaps.entry(group).or_default();
                add(&mut overlap.hidden_ns, new.length().saturating_sub(in_calls_ns));
                *until = end.max(counted_until);
            }
            let Some((index, Milestone { kind, .. })) = member.group_index(group).zip(collective) else { continue };
            let (timing, time_ns) = done.map_or((Timing::Enqueue, 0), |end| (Timing::Observed, end.since(begin)));
            let size_class = size_class(bytes) as u8;
            let variety = Variety { group: index, collective: kind, size_class, timing, algorithm: 0, protocol: 0 };
            let one = Sum { count: 1, grouped: 0, bytes, time_ns, min_bytes: bytes, max_bytes: bytes, channels: 0 };
            totals.sums.entry((variety, group)).and_modify(|sum| sum.add(&one)).or_insert(one);
        }
        self.completed = completed;
    }
}
