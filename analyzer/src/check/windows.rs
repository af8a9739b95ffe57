//! Whom a rank's open epochs may have to wait for.

use std::collections::BTreeMap;

use commtrace_format::{Action, Field, Pattern};
use rustc_hash::FxHashMap;

use crate::{
    Job,
    model::{CallView, GroupIndex, Member, Rank},
};

#[derive(Default)]
pub struct Window {
    /// By target, or for all: whether the lock is exclusive.
    pub locks: BTreeMap<Option<Rank>, bool>,
    /// How often it has been exposed to each origin, and how often each target has been reached for and let go.
    pub exposures: BTreeMap<Rank, u64>,
    pub reaches: BTreeMap<Rank, u64>,
    pub ended_reaches: BTreeMap<Rank, u64>,
}

#[derive(Default)]
pub struct Windows(pub FxHashMap<GroupIndex, Window>);

impl Windows {
    pub fn follow(&mut self, job: &Job, member: &Member, CallView { call, layout, .. }: &CallView) {
        let id = layout.group(call);
        let Some(index) = member.group_index(id).filter(|_| call.returned && layout.error(call) == 0) else { return };
        let (window, arg) = (self.0.entry(index).or_default(), |field| layout.args.get(call.args, field));
        let target = || job.peer_rank(member, id, arg(Field::Target) as i64).filter(|_| layout.args.has(Field::Target));
        let peers = layout.results.items(call.results).map(|item| layout.results.get_in_item(item, Field::Target));
        let peers = peers.filter_map(|peer| job.peer_rank(member, id, peer as i64));
        match layout.pattern {
            Pattern::Lock => drop(window.locks.insert(target(), arg(Field::Exclusive) != 0)),
            Pattern::Unlock => drop(window.locks.remove(&target())),
            Pattern::Expose => peers.for_each(|origin| *window.exposures.entry(origin).or_default() += 1),
            Pattern::Reach => peers.for_each(|target| *window.reaches.entry(target).or_default() += 1),
            Pattern::EndReach => window.ended_reaches.clone_from(&window.reaches),
            _ if layout.action == Action::FreeGroup => drop(self.0.remove(&index)),
            _ => {}
        }
    }
}
