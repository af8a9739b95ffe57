//! Runs a job's trace past an analysis, in rounds: every process reads a period of time, then the ends of messages
//! are exchanged by channel and matched. Both halves run in parallel, and the result does not depend on how.

mod alignment;
mod match_queue;
mod matching;
mod reader;
mod replayer;
mod resumption;
mod rounds;
mod sink;

use commtrace_format::PerLayer;
pub(crate) use matching::Leftovers;
use matching::{Matcher, Supply};
use rayon::prelude::*;
use reader::Reader;
pub(crate) use replayer::{Replayer, shards_for};
pub(crate) use resumption::Resumption;
use rounds::{RoundSize, RoundTotals};
pub(crate) use sink::MessageSink;

use crate::{
    job::{Job, Member, Nanos, Progress},
    ops::{Observer, Outgoing, Tracker},
    team::Team,
    trace::{ProcessStream, Sampling},
};

/// In a team, the part of this worker.
pub(crate) struct Replay<O, S> {
    /// In the order of the job's members.
    pub observers: Vec<O>,
    pub sinks: Vec<S>,
    pub leftovers: PerLayer<Leftovers>,
}

pub(crate) fn replay<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
) -> Replay<O, S> {
    replay_in_rounds(job, &job.team, progress, new_observer, new_sink, |_| {})
}

/// This worker reads the whole job, whatever its team does.
pub(crate) fn replay_alone<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
) -> Replay<O, S> {
    replay_in_rounds(job, &Team::default(), progress, new_observer, new_sink, |_| {})
}

pub(crate) fn replay_in_rounds<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    team: &Team,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
    mut after_round: impl FnMut(&mut Replayer<'a, O, S>),
) -> Replay<O, S> {
    let mut replayer = Replayer::new(job, team.clone(), shards_for(team), new_observer, new_sink);
    while !replayer.has_ended() {
        replayer.round(progress);
        after_round(&mut replayer);
    }
    replayer.finish()
}

/// Shows each member's observer about one of its chunks in `period`, and matches nothing.
pub(crate) fn replay_sample<'a, O: Observer>(
    job: &'a Job,
    members: &[&'a Member],
    period: u64,
    new_observer: impl Fn(&'a Member) -> O + Sync,
) -> Vec<O> {
    let read = |&member: &&'a Member| {
        let sampling = Sampling { period, seed: member.rank.0.into() };
        let stream = ProcessStream::new(&member.trace, member.trace.locations.len()).sampled(sampling);
        let tracker = Tracker::new(job, member, new_observer(member), false, false);
        let (mut reader, mut outgoing) = (Reader { member, stream, tracker, next: None }, Outgoing(vec![Vec::new()]));
        reader.begin(&mut outgoing);
        while reader.read_until(Nanos(Nanos::LIMIT), 1 << 16, &mut outgoing) > 0 {
            outgoing.0[0].clear();
        }
        reader.tracker.into_observer()
    };
    members.par_iter().map(read).collect()
}
