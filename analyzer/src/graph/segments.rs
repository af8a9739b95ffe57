//! Reads a job of any length as a series of graphs, each of which overlaps the last.

use super::{
    Options,
    build::{Unfolded, assemble},
    extract::Extract,
    tasks::{Mark, Tasks},
};
use crate::{
    error::Error,
    job::{Job, Nanos, Progress, Span},
    replay::replay_in_rounds,
};

/// A segment has this many times as many nodes as each half of its overlap with the next.
const OVERLAPS_PER_SEGMENT: usize = 16;

pub(crate) struct Segment {
    pub unfolded: Unfolded,
    /// It answers for the nodes that begin in this time. Those have at least half an overlap on either side.
    pub own: Span,
    /// The operations that begin in that time, and are still in flight at its end.
    pub unfinished: u64,
}

enum Phase {
    Body,
    /// The next segment starts at these marks.
    FirstHalf(Vec<Mark>),
    /// And answers for what begins from this time on.
    SecondHalf(Vec<Mark>, Nanos),
}

/// Shows each segment to `check`. Gives the time from which calls are left out, if a rank has more tasks than it has ids for.
pub(crate) fn read_segments(
    job: &Job,
    options: &Options,
    half_overlap: usize,
    progress: Progress,
    mut check: impl FnMut(Segment),
) -> Result<Option<Nanos>, Error> {
    let extract = Extract::new(job, options, usize::MAX)?;
    let (mut phase, mut own_from, mut due) = (Phase::Body, Span::ALL.begin, (OVERLAPS_PER_SEGMENT - 2) * half_overlap);
    let new_tasks = |member| extract.tasks(member);
    let mut replayed = replay_in_rounds(
        job,
        &job.team,
        progress,
        new_tasks,
        || extract.messages(),
        |replayer| {
            let (frontier, (ranks, sinks)) = (replayer.frontier(), replayer.watchers());
            let mut ranks = Vec::from_iter(ranks);
            let count: usize = ranks.iter().map(|tasks| tasks.mark().node as usize).sum();
            if count < due || frontier == Span::ALL.end {
                return;
            }
            due = count + half_overlap;
            phase = match std::mem::replace(&mut phase, Phase::Body) {
                Phase::Body => Phase::FirstHalf(ranks.iter().map(|tasks| tasks.mark()).collect()),
                Phase::FirstHalf(marks) => Phase::SecondHalf(marks, frontier),
                Phase::SecondHalf(marks, end) => {
                    let own = Span { begin: std::mem::replace(&mut own_from, end), end };
                    let unfinished = ranks.iter().map(|tasks| tasks.in_flight_since(own)).sum();
                    let taken = ranks.iter_mut().zip(marks).map(|(tasks, mark)| tasks.take_unfinished(mark)).collect();
                    let mut unfolded = assemble(job, taken, sinks.map(|sink| &mut sink.pairs).collect(), own);
                    unfolded.hints.lost_edges.push(frontier);
                    unfolded.hints.lost_edges.sort_unstable();
                    check(Segment { unfolded, own, unfinished });
                    due = count + (OVERLAPS_PER_SEGMENT - 4) * half_overlap;
                    Phase::Body
                }
            };
        },
    );
    let (cut, own) = (extract.conclude(replayed.observers.iter())?, Span { begin: own_from, ..Span::ALL });
    let taken = replayed.observers.into_iter().map(Tasks::take_all).collect();
    let mut unfolded = assemble(job, taken, replayed.sinks.iter_mut().map(|sink| &mut sink.pairs).collect(), own);
    cut.into_iter().for_each(|time| unfolded.cut_at(time));
    check(Segment { unfolded, own, unfinished: 0 });
    Ok(cut)
}
