//! The work that one rank has enqueued on its device, and that was not seen to finish.

use std::collections::{BTreeMap, VecDeque};

use commtrace_format::{Action, LaneId, Layout, Milestone, Pattern};
use rustc_hash::FxHashMap;

use crate::model::{Enqueue, Execution, GroupIndex, Kind, Member, Work};

/// Without a profiler nothing is seen to finish, and older work is taken to have.
const MAX_PENDING: usize = 256;

/// Work is matched by its place among its communicator's collectives, or among its sends to one peer or receives from one.
pub type Series = (GroupIndex, Option<Kind>);

#[derive(Clone, Copy)]
pub struct Pending {
    pub work: Work,
    pub call: Enqueue,
    pub series: Series,
    /// From 1.
    pub number: u64,
    /// The work of one group of calls has one, and runs side by side.
    pub batch: u64,
}

#[derive(Default)]
pub struct Streams {
    pub pending: BTreeMap<u64, VecDeque<Pending>>,
    /// The last number in each.
    pub enqueued: FxHashMap<Series, u64>,
    /// What is missing from `enqueued` may then have been in a gap.
    pub has_lost_count: bool,
    has_finished_any: bool,
    /// Some work will never be seen to finish.
    pub has_unseen_ends: bool,
    batch: u64,
    depths: FxHashMap<LaneId, u32>,
}

impl Streams {
    pub fn new(member: &Member) -> Self {
        Self { has_unseen_ends: member.trace.reached(Milestone::ProfilerWithoutRoom), ..Self::default() }
    }

    #[inline]
    pub fn follow(&mut self, lane: LaneId, layout: &Layout) {
        if layout.layer.enqueues() && layout.action != Action::Lifecycle {
            let depth = self.depths.entry(lane).or_default();
            *depth = (*depth + u32::from(layout.pattern == Pattern::OpenGroup))
                .saturating_sub((layout.pattern == Pattern::CloseGroup).into());
            self.batch += u64::from(self.depths.values().all(|&depth| depth == 0));
        }
    }

    pub fn enqueued(&mut self, member: &Member, work: &Work, call: &Enqueue) {
        let number = if work.collective().is_some() {
            Some(work.sequence)
        } else {
            call.place_in_channel.map(|it| it.saturating_add(1))
        };
        let Some((group, number @ 1..)) = member.group_index(work.group).zip(number) else { return };
        let series = (group, Some(work.kind).filter(|_| work.collective().is_none()));
        self.enqueued.insert(series, number);
        if !call.is_captured && (work.bytes > 0 || work.name() == "barrier") {
            let pending = self.pending.entry(call.stream).or_default();
            pending.push_back(Pending { work: *work, call: *call, series, number, batch: self.batch });
            // With a profiler, the oldest is the one that hangs.
            let is_oldest_open = self.has_finished_any && !self.has_unseen_ends;
            (pending.len() > MAX_PENDING)
                .then(|| if is_oldest_open { pending.remove(MAX_PENDING - 1) } else { pending.pop_front() });
        }
    }

    /// What was before it on its stream has finished too.
    pub fn executed(&mut self, Execution { work, call, .. }: &Execution) {
        self.has_finished_any = true;
        let Some(pending) = call.and_then(|call| self.pending.get_mut(&call.stream)) else { return };
        let is_same =
            |it: &Pending| (it.work.group, it.work.kind, it.work.sequence) == (work.group, work.kind, work.sequence);
        if let Some(done) = pending.iter().position(is_same).and_then(|at| pending.remove(at)) {
            while pending.pop_front_if(|it| it.batch < done.batch).is_some() {}
        }
    }

    pub fn has_pending(&self) -> bool {
        self.pending.values().any(|pending| !pending.is_empty())
    }

    pub fn lose_count(&mut self) {
        *self =
            Self { has_lost_count: true, batch: self.batch, has_unseen_ends: self.has_unseen_ends, ..Self::default() };
    }
}
