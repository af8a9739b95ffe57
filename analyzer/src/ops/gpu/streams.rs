//! A rank's GPU streams: which calls are grouped, and which work has not been seen to finish.

use std::collections::{BTreeMap, VecDeque};

use commtrace_format::{Action, CollectiveKind, Layout, LocationId, Milestone, Pattern};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Enqueue, Execution, Kind, Work};
use crate::job::{GroupIndex, Member};

/// Without a profiler nothing is seen to finish, and older work is taken to have.
const MAX_PENDING: usize = 256;

/// Work is matched by its place among its communicator's collectives, or among its sends to one peer or receives from one.
pub(crate) type Series = (GroupIndex, Option<Kind>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub work: Work,
    pub call: Enqueue,
    pub series: Series,
    /// From 1.
    pub number: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Streams {
    pub pending: BTreeMap<u64, VecDeque<Pending>>,
    /// The last number in each.
    pub enqueued: FxHashMap<Series, u64>,
    /// What is missing from `enqueued` may then have been in a gap.
    pub has_lost_count: bool,
    has_finished_any: bool,
    /// Some work will never be seen to finish.
    pub has_unseen_ends: bool,
}

/// The calls between a thread's `ncclGroupStart` and `ncclGroupEnd` are one batch. Any other is a batch of its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StreamGroups {
    pub(super) batch: u64,
    depths: FxHashMap<LocationId, u32>,
}

impl StreamGroups {
    fn is_open(&self, location: LocationId) -> bool {
        self.depths.get(&location).is_some_and(|&depth| depth > 0)
    }

    /// Whether a call's work runs beside other work.
    pub(crate) fn is_grouped(&self, location: LocationId, layout: &Layout) -> bool {
        layout.action == Action::Batch || self.is_open(location)
    }

    pub(crate) fn ends_group(&self, location: LocationId, layout: &Layout) -> bool {
        (layout.action == Action::Batch || layout.pattern == Pattern::CloseGroup) && !self.is_open(location)
    }

    pub(in crate::ops) fn observe(&mut self, location: LocationId, layout: &Layout) {
        let depth = self.depths.entry(location).or_default();
        *depth = (*depth + u32::from(layout.pattern == Pattern::OpenGroup))
            .saturating_sub((layout.pattern == Pattern::CloseGroup).into());
        self.batch += u64::from(self.depths.values().all(|&depth| depth == 0));
    }

    /// A gap may hold the end of its group.
    pub(in crate::ops) fn forget(&mut self, location: LocationId) {
        self.depths.remove(&location);
    }
}

impl Streams {
    pub(crate) fn new(member: &Member) -> Self {
        Self { has_unseen_ends: member.trace.reached(Milestone::ProfilerWithoutMemory), ..Self::default() }
    }

    pub(crate) fn enqueued(&mut self, member: &Member, work: &Work, call: &Enqueue) {
        let number = work.collective().map(|_| work.sequence).or(call.place_in_channel.map(|it| it.saturating_add(1)));
        let Some((group, number @ 1..)) = member.group_index(work.group).zip(number) else { return };
        let series = (group, Some(work.kind).filter(|_| work.collective().is_none()));
        self.enqueued.insert(series, number);
        if !call.is_captured && (work.bytes > 0 || work.collective() == Some(CollectiveKind::Barrier)) {
            let pending = self.pending.entry(call.stream).or_default();
            pending.push_back(Pending { work: *work, call: *call, series, number });
            // With a profiler, the oldest is the one that hangs.
            let is_oldest_open = self.has_finished_any && !self.has_unseen_ends;
            (pending.len() > MAX_PENDING)
                .then(|| if is_oldest_open { pending.remove(MAX_PENDING - 1) } else { pending.pop_front() });
        }
    }

    /// What was before it on its stream has finished too.
    pub(crate) fn executed(&mut self, Execution { work, call, .. }: &Execution) {
        self.has_finished_any = true;
        let Some(pending) = call.and_then(|call| self.pending.get_mut(&call.stream)) else { return };
        let is_same =
            |it: &Pending| (it.work.group, it.work.kind, it.work.sequence) == (work.group, work.kind, work.sequence);
        if let Some(done) = pending.iter().position(is_same).and_then(|at| pending.remove(at)) {
            while pending.pop_front_if(|it| it.call.batch < done.call.batch).is_some() {}
        }
    }

    pub(crate) fn has_pending(&self) -> bool {
        self.pending.values().any(|pending| !pending.is_empty())
    }

    pub(crate) fn lose_count(&mut self) {
        *self = Self { has_lost_count: true, has_unseen_ends: self.has_unseen_ends, ..Self::default() };
    }
}
