//! The signals that one rank's one-sided calls give, and stay for.

use std::collections::BTreeMap;

use commtrace_format::{Action, Field, GroupId, Layer, Layout, Pattern};
use rustc_hash::FxHashMap;

use super::{
    Point, Stay,
    log::Log,
    occupation::MIN_STRETCH_NS,
    signals::{Awaited, Key, Link, Signal},
};
use crate::{
    Job,
    model::{CallView, Member, Rank},
};

#[derive(Default)]
struct Window {
    /// By target, or for all: whether the lock is exclusive.
    locks: BTreeMap<Option<Rank>, bool>,
    /// How often each origin and each target have had an epoch together.
    counts: FxHashMap<(Rank, Rank), [u64; 2]>,
    /// The open epochs. A link leads from the origin to the target.
    exposed: Vec<Link>,
    reached: BTreeMap<Rank, Link>,
}

#[derive(Default)]
pub struct Epochs {
    windows: FxHashMap<GroupId, Window>,
    has_lost_count: bool,
}

/// OpenSHMEM's locks name an address too, but wait for their holder.
fn waits_for_write(layout: &Layout) -> bool {
    layout.action == Action::Synchronise && layout.args.has(Field::Address) && !layout.name.ends_with("_lock")
}

impl Epochs {
    pub fn lose_count(&mut self) {
        (self.has_lost_count, self.windows) = (true, FxHashMap::default());
    }

    pub fn follow(&mut self, job: &Job, member: &Member, view: &CallView, arrival: Point, stay: Stay, log: &mut Log) {
        let (CallView { call, layout, .. }, own) = (view, member.rank);
        if !layout.args.has(Field::Window) && layout.layer != Layer::Shmem || !call.returned || layout.error(call) != 0
        {
            return;
        }
        let (id, arg) = (layout.group(call), |field| layout.args.get(call.args, field));
        let target = layout.args.has(Field::Target).then(|| job.peer_rank(member, id, arg(Field::Target) as i64));
        let mut signal = |key| log.signals.push(Signal(key, arrival));
        // A runtime may put off waiting for an epoch until any call in it.
        let mut stay_for =
            |key| log.awaited.extend((stay.span.length() >= MIN_STRETCH_NS).then_some(Awaited(key, stay, 0)));
        if layout.layer == Layer::Shmem {
            return match (layout.action, target) {
                (Action::Put | Action::Atomic, Some(Some(target))) => signal(Key::WrittenTo(target)),
                _ if waits_for_write(layout) => stay_for(Key::WrittenTo(own)),
                _ => {}
            };
        }
        let Some(window) = member.group_index(id).filter(|_| target != Some(None)) else { return };
        let (state, target) = (self.windows.entry(id).or_default(), target.flatten());
        let peers = layout.results.items(call.results).map(|item| layout.results.get_in_item(item, Field::Target));
        let peers = peers.filter_map(|peer| job.peer_rank(member, id, peer as i64)).filter(|_| !self.has_lost_count);
        let mut next = |from, to, side: usize| {
            let count = &mut state.counts.entry((from, to)).or_default()[side];
            Link { group: window, from, to, number: std::mem::replace(count, *count + 1) }
        };
        match layout.pattern {
            Pattern::Expose => {
                state.exposed = peers.map(|origin| next(origin, own, 0)).collect();
                return state.exposed.iter().for_each(|&link| signal(Key::Exposed(link)));
            }
            Pattern::EndExposure => return state.exposed.drain(..).for_each(|link| stay_for(Key::Completed(link))),
            Pattern::Reach => state.reached = peers.map(|target| (target, next(own, target, 1))).collect(),
            Pattern::Lock => _ = state.locks.insert(target, arg(Field::Exclusive) != 0),
            _ if layout.action == Action::FreeGroup => return drop(self.windows.remove(&id)),
            _ => {}
        }
        let reached = target.map_or(state.reached.range(..), |target| state.reached.range(target..=target));
        reached.for_each(|(_, &link)| stay_for(Key::Exposed(link)));
        if layout.pattern == Pattern::EndReach {
            std::mem::take(&mut state.reached).into_values().for_each(|link| signal(Key::Completed(link)));
        }

        let unlocked = |target, is_exclusive| Key::Unlocked { window, target, is_exclusive };
        let Some(&is_exclusive) = state.locks.get(&target) else { return };
        stay_for(unlocked(target, !is_exclusive));
        is_exclusive.then(|| stay_for(unlocked(None, false)));
        if layout.pattern == Pattern::Unlock {
            state.locks.remove(&target);
            signal(unlocked(target, false));
            is_exclusive.then(|| [target, None].map(|target| signal(unlocked(target, true))));
        }
    }
}
