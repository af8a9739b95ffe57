//! Lets the replay of a running job go on from where an earlier one stood, so that it reads only what is new.
//!
//! The state is saved in the index, before the first call that may yet change. It is taken up again only if nothing that the
//! replay has relied on is different now: the clock, the threads, the groups, and the chunks and samples up to there.

use std::hash::{DefaultHasher, Hash, Hasher};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::Action;
use rayon::prelude::*;

use super::shards_for;
use crate::job::{Job, Member, Nanos, Part, Parts};

/// The study of waits reads samples a little ahead.
const MARGIN_NS: i64 = if cfg!(test) { 0 } else { 20_000_000 };

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
struct Point {
    /// No call that begins from this time on had been read.
    until: Nanos,
    groups: usize,
    stamp: u64,
    shards: usize,
}

pub(crate) struct Resumption<'a> {
    job: &'a Job,
    name: &'static str,
    settings: u64,
    /// Where the state is to be saved, unless it has been.
    due: Option<Nanos>,
    pub shards: usize,
    pub state: Option<Vec<u8>>,
}

fn stamp_of_member(member: &Member, until: Nanos, groups: usize) -> u64 {
    let (mut hasher, trace) = (DefaultHasher::new(), &*member.trace);
    let is_before = |ticks| member.clock.time(ticks) < until;
    (trace.id.0, member.rank, member.clock, member.span().0.0, trace.interruption().map(|it| it.0)).hash(&mut hasher);
    (trace.has_tail(), trace.has_stopped_recording(), trace.milestones.len(), trace.libraries.len()).hash(&mut hasher);
    (trace.ucx_workers.len(), trace.connections.len(), trace.profiler_events.len()).hash(&mut hasher);
    // A tracker works differently from the start for a process that ever makes such calls.
    let decides = |action| matches!(action, Action::Cancel | Action::Launch | Action::DeviceStart);
    trace.functions.iter().filter(|layout| decides(layout.action)).count().hash(&mut hasher);
    let indices = trace.groups.keys().filter_map(|&id| Some((id, member.group_index(id)?)));
    let mut indices = Vec::from_iter(indices.filter(|(_, index)| (index.0 as usize) < groups));
    indices.sort_unstable();
    indices.hash(&mut hasher);
    for location in &trace.locations {
        let blocks = trace.sample_blocks_of(location.id);
        (location.id, blocks.is_empty(), blocks.iter().filter(|it| is_before(it.header.begin)).count())
            .hash(&mut hasher);
        for piece in location.pieces.iter().filter(|piece| is_before(piece.header.start)) {
            (piece.header.sequence, piece.header.start.0, piece.is_digest()).hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn stamp(job: &Job, settings: u64, until: Nanos, groups: usize) -> u64 {
    let members: Vec<_> = job.members.par_iter().map(|member| stamp_of_member(member, until, groups)).collect();
    let mut hasher = DefaultHasher::new();
    (members, settings, job.size, job.time_scale()).hash(&mut hasher);
    hasher.finish()
}

impl<'a> Resumption<'a> {
    /// For a job that is running. `None` if its times will be others at the next reading. `settings` is a hash of
    /// whatever else the analysis goes by.
    pub(crate) fn of(job: &'a Job, name: &'static str, settings: u64) -> Option<Self> {
        let is_from_start = job.members.iter().flat_map(|it| &it.trace.locations).all(|it| it.forgotten.is_none());
        (job.has_index() && job.has_lasting_clock && is_from_start).then_some(())?;
        let settled = job.members.par_iter().map(|member| member.clock.time(member.trace.settled_until())).min()?;
        let found = job.read_index_of_running(name, |(point, state): (Point, Part), read| {
            (point.stamp == stamp(job, settings, point.until, point.groups)).then(|| Some((point, read(state)?)))?
        });
        let due = Some(Nanos(settled.0 - MARGIN_NS)).filter(|&due| found.as_ref().is_none_or(|(it, _)| it.until < due));
        let shards = found.as_ref().map_or_else(|| shards_for(&job.team), |(point, _)| point.shards);
        Some(Self { job, name, settings, due, shards, state: found.map(|(_, state)| state) })
    }

    /// Before each round, which will read the calls up to `horizon`. `save` gives `None` if the state cannot be relied on.
    pub(crate) fn save_if_due(&mut self, horizon: Nanos, save: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
        let Some(until) = self.due.take_if(|due| horizon >= *due) else { return };
        let (mut state, mut parts, groups) = (Vec::new(), Parts::default(), self.job.group_count());
        if let Some(part) = save(&mut state).and_then(|()| parts.add(&state).ok()) {
            let point =
                Point { until, groups, stamp: stamp(self.job, self.settings, until, groups), shards: self.shards };
            self.job.write_index_of_running(self.name, &(point, part), &mut parts);
        }
    }
}
