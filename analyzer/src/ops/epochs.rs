//! The epochs and locks that a rank has open on each of its windows, as chapter 12 of the MPI 4 standard defines them.
//!
//! An observer sees a call inside its epochs: those that it opens are open already, and those that it closes still are.

use std::collections::BTreeMap;

use commtrace_format::{Action, Call, Field, Layout, Pattern};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::job::{GroupIndex, Job, Member, Rank};

/// A time in which a target's window is open to one origin, or between two fences to all. Both ends number it alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub window: GroupIndex,
    pub target: Rank,
    pub origin: Option<Rank>,
    pub number: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Window {
    pub fences: u64,
    /// By target, or for all: whether the lock is exclusive.
    pub locks: BTreeMap<Option<Rank>, bool>,
    /// The open exposure epochs, and the open access epochs by their targets.
    pub exposures: Vec<Epoch>,
    pub accesses: BTreeMap<Rank, Epoch>,
    /// How many of each it has opened with each peer.
    counts: FxHashMap<Rank, [u64; 2]>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Epochs {
    pub windows: FxHashMap<GroupIndex, Window>,
    /// After a gap, no epoch can be numbered.
    pub has_lost_count: bool,
    /// On all windows.
    pub exclusive_locks: usize,
}

/// The window of a call that has not failed, and the target that it names, if any. `None` if either is not known.
pub(crate) fn window_and_target(
    job: &Job,
    member: &Member,
    layout: &Layout,
    call: &Call,
) -> Option<(GroupIndex, Option<Rank>)> {
    (layout.args.has(Field::Window) && layout.error(call) == 0 && !layout.is_failed_poll(call)).then_some(())?;
    let (id, target) = (layout.group(call), layout.args.get(call.args, Field::Target) as i64);
    let target = if layout.args.has(Field::Target) { Some(job.peer_rank(member, id, target)?) } else { None };
    Some((member.group_index(id)?, target))
}

impl Window {
    pub(crate) fn exposures_opened(&self, origin: Rank) -> u64 {
        self.counts.get(&origin).map_or(0, |counts| counts[0])
    }

    pub(crate) fn accesses_opened(&self, target: Rank) -> u64 {
        self.counts.get(&target).map_or(0, |counts| counts[1])
    }

    pub(crate) fn accesses_closed(&self, target: Rank) -> u64 {
        self.accesses_opened(target) - u64::from(self.accesses.contains_key(&target))
    }
}

impl Epochs {
    pub(super) fn lose_count(&mut self) {
        *self = Self { has_lost_count: true, ..Self::default() };
    }

    /// Before observers see a call on a window.
    pub(super) fn open(&mut self, job: &Job, member: &Member, layout: &Layout, call: &Call) {
        let Some((window, target)) = window_and_target(job, member, layout, call) else { return };
        let (state, own) = (self.windows.entry(window).or_default(), member.rank);
        let peers = layout.results.items(call.results).map(|item| layout.results.get_in_item(item, Field::Target));
        let peers = peers.filter_map(|peer| job.peer_rank(member, layout.group(call), peer as i64));
        let peers = peers.filter(|_| !self.has_lost_count);
        let mut next = |peer, side: usize, [origin, target]: [Rank; 2]| {
            let count = &mut state.counts.entry(peer).or_default()[side];
            Epoch { window, target, origin: Some(origin), number: std::mem::replace(count, *count + 1) }
        };
        match layout.pattern {
            Pattern::Fence => state.fences += 1,
            Pattern::OpenExposure => state.exposures = peers.map(|peer| next(peer, 0, [peer, own])).collect(),
            Pattern::OpenAccess => state.accesses = peers.map(|peer| (peer, next(peer, 1, [own, peer]))).collect(),
            Pattern::Lock if call.returned => {
                let is_exclusive = layout.args.get(call.args, Field::Exclusive) != 0;
                self.exclusive_locks += usize::from(is_exclusive);
                self.exclusive_locks -= usize::from(state.locks.insert(target, is_exclusive) == Some(true));
            }
            _ => {}
        }
    }

    /// After they have seen it.
    pub(super) fn close(&mut self, job: &Job, member: &Member, layout: &Layout, call: &Call) {
        let Some((window, target)) = window_and_target(job, member, layout, call).filter(|_| call.returned) else {
            return;
        };
        let state = self.windows.entry(window).or_default();
        match layout.pattern {
            Pattern::CloseExposure => state.exposures.clear(),
            Pattern::CloseAccess => state.accesses.clear(),
            Pattern::Unlock => self.exclusive_locks -= usize::from(state.locks.remove(&target) == Some(true)),
            _ if layout.action == Action::FreeGroup => {
                self.exclusive_locks -= state.locks.values().filter(|&&is_exclusive| is_exclusive).count();
                self.windows.remove(&window);
            }
            _ => {}
        }
    }
}
