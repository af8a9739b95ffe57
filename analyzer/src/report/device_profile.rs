//! One rank's totals of the work on its device, and how far it got on each communicator.

use std::collections::BTreeMap;

use commtrace_format::{CollectiveKind, Digest, GroupId, Layers};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::shared_time::{Kernels, Share};
use crate::{
    job::{Member, Nanos, Span},
    ops::{Doubt, Enqueue, Execution, Kind, Origin, Timing, Variety, Work},
};

/// Periods of busy time that later work may still overlap.
const MAX_OPEN_SEGMENTS: usize = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sum {
    pub count: u64,
    /// How many of them ran in one kernel with others, and have only their part of its time.
    pub grouped: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub channels: u64,
}

impl Sum {
    pub(crate) fn add(&mut self, other: &Self) {
        *self = Self {
            count: self.count.saturating_add(other.count),
            grouped: self.grouped.saturating_add(other.grouped),
            bytes: self.bytes.saturating_add(other.bytes),
            time_ns: self.time_ns.saturating_add(other.time_ns),
            min_bytes: self.min_bytes.min(other.min_bytes),
            max_bytes: self.max_bytes.max(other.max_bytes),
            channels: self.channels.max(other.channels),
        };
    }
}

/// A collective. Of one in a part of the trace that was given up, only the number is known.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Milestone {
    pub sequence: u64,
    pub kind: Option<CollectiveKind>,
    pub origin: Option<Origin>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub enqueued: Option<Milestone>,
    pub finished: Option<Milestone>,
    /// The first that was seen to start on the device, but not to end.
    pub running: Option<Milestone>,
    pub is_out_of_step: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DeviceProfile {
    /// Under MPI a process may have several places in one communicator.
    pub sums: FxHashMap<(Variety, GroupId), Sum>,
    pub progress: FxHashMap<GroupId, Progress>,
    /// The layers with work that was timed on the device, and with work that was not.
    pub timed: Layers,
    pub untimed_count: u64,
    pub untimed: Layers,
    pub out_of_step: u64,
    pub overwritten: u64,
    pub captured_calls: u64,
    pub replays: u64,
    pub without_call: u64,
    /// Their ends, by their beginnings.
    segments: BTreeMap<Nanos, Nanos>,
    earlier_busy_ns: u64,
    /// Those whose time is not yet in `sums`.
    #[serde(skip)]
    kernels: FxHashMap<GroupId, Kernels>,
}

fn add_to(sums: &mut FxHashMap<(Variety, GroupId), Sum>, group: GroupId) -> impl FnMut(Share) {
    move |Share { variety, time_ns, is_shared }| {
        if let Some(sum) = sums.get_mut(&(variety, group)) {
            (sum.time_ns, sum.grouped) = (sum.time_ns.saturating_add(time_ns), sum.grouped + u64::from(is_shared));
        }
    }
}

fn milestone(work: &Work, call: Option<&Enqueue>) -> Option<Milestone> {
    let milestone =
        Milestone { sequence: work.sequence, kind: work.collective(), origin: call.map(|call| call.origin) };
    work.collective().filter(|_| work.sequence > 0).map(|_| milestone)
}

impl DeviceProfile {
    pub(crate) fn enqueued(&mut self, work: &Work, call: &Enqueue) {
        self.captured_calls += u64::from(call.is_captured);
        if let Some(milestone) = milestone(work, Some(call)) {
            self.progress.entry(work.group).or_default().enqueued = Some(milestone);
        }
    }

    pub(crate) fn executed(&mut self, member: &Member, execution: &Execution) {
        let (Execution { work, call, run, .. }, span) = (execution, execution.finished_span());
        let is_replay = call.is_some_and(|call| call.is_captured);
        self.replays += u64::from(is_replay && run.is_some());
        self.without_call += u64::from(call.is_none() && work.sequence == 0);
        let is_untimed = span.is_none() && execution.doubt().is_none();
        self.untimed_count += u64::from(is_untimed);
        self.timed.insert_if(span.is_some(), work.layer);
        self.untimed.insert_if(is_untimed, work.layer);
        self.overwritten += u64::from(execution.doubt() == Some(Doubt::Overwritten));
        if execution.doubt() == Some(Doubt::OutOfStep) {
            self.out_of_step += 1;
            self.progress.entry(work.group).or_default().is_out_of_step = true;
        }
        span.inspect(|&span| self.add_busy_time(span));

        if let Some(new) = milestone(work, call.as_ref()) {
            let progress = self.progress.entry(work.group).or_default();
            match (span, run.filter(|run| run.timing != Timing::Enqueue)) {
                // The collectives of one group may end in any order.
                (Some(_), _) if is_replay || progress.finished.is_none_or(|known| known.sequence < new.sequence) => {
                    progress.finished = Some(new)
                }
                (None, Some(_)) => _ = progress.running.get_or_insert(new),
                _ => {}
            }
        }
        if let Some(group) = member.group_index(work.group).filter(|_| !matches!(work.kind, Kind::Receive(_))) {
            let (variety, bytes, channels) = (execution.variety(group), work.bytes, run.map_or(0, |run| run.channels));
            let one = Sum { count: 1, grouped: 0, bytes, time_ns: 0, min_bytes: bytes, max_bytes: bytes, channels };
            self.sums.entry((variety, work.group)).and_modify(|sum| sum.add(&one)).or_insert(one);
            if let Some(run) = span.and(*run) {
                let kernels = self.kernels.entry(work.group).or_default();
                kernels.add(run.timers, variety, bytes, add_to(&mut self.sums, work.group));
            }
        }
    }

    pub(crate) fn end(&mut self) {
        self.kernels.drain().for_each(|(group, mut kernels)| kernels.settle(0, add_to(&mut self.sums, group)));
    }

    pub(crate) fn skip(&mut self, member: &Member, digest: &Digest) {
        for &(group, count) in
            digest.collectives.iter().filter(|(group, _)| member.trace.communicators.contains_key(group))
        {
            let enqueued = self.progress.entry(group).or_default().enqueued.get_or_insert_default();
            *enqueued = Milestone { sequence: enqueued.sequence.saturating_add(count), ..Milestone::default() };
        }
    }

    /// Work on several streams, or in one group, overlaps, and counts once.
    fn add_busy_time(&mut self, Span { mut begin, mut end }: Span) {
        while let Some((&other_begin, &other_end)) =
            self.segments.range(..=end).next_back().filter(|(_, it)| **it >= begin)
        {
            self.segments.remove(&other_begin);
            (begin, end) = (begin.min(other_begin), end.max(other_end));
        }
        self.segments.insert(begin, end);
        if self.segments.len() > MAX_OPEN_SEGMENTS
            && let Some((begin, end)) = self.segments.pop_first()
        {
            self.earlier_busy_ns = self.earlier_busy_ns.saturating_add(end.since(begin));
        }
    }

    /// `None` if no work was timed.
    pub(crate) fn busy_ns(&self) -> Option<u64> {
        let segments = self.segments.iter().map(|(&begin, end)| end.since(begin));
        (!self.timed.is_empty()).then(|| segments.fold(self.earlier_busy_ns, u64::saturating_add))
    }
}
