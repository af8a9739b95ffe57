//! Runs a job's trace past an analysis, in rounds: every process reads a period of time, then the ends of messages
//! are exchanged by channel and matched. Both halves run in parallel, and the result does not depend on how.

mod alignment;
mod match_queue;
mod matching;
mod rounds;
mod sink;

use commtrace_format::{PerLayer, Ticks};
pub(crate) use matching::Leftovers;
use matching::{Matcher, Supply};
use rayon::prelude::*;
use rounds::{RoundSize, RoundTotals};
pub(crate) use sink::MessageSink;

use crate::{
    job::{Job, Member, Nanos, Progress},
    ops::{MatchEvent, Observer, Outgoing, Tracker},
    team::Team,
    trace::ProcessStream,
    units::sum,
};

/// So that each worker's share of the shards is about the same.
const SHARDS_PER_WORKER: usize = 8;

/// In a team, the part of this worker.
pub(crate) struct Replay<O, S> {
    /// In the order of the job's members.
    pub observers: Vec<O>,
    pub sinks: Vec<S>,
    pub leftovers: PerLayer<Leftovers>,
}

struct Reader<'a, O> {
    member: &'a Member,
    stream: ProcessStream<'a>,
    tracker: Tracker<'a, O>,
    /// The time of the event that the stream is at; `None` at its end.
    next: Option<Nanos>,
}

impl<O: Observer> Reader<'_, O> {
    #[inline]
    fn arrive_at(&mut self, event: Option<Ticks>, outgoing: &mut Outgoing) {
        self.next = event.map(|ticks| self.member.clock.time(ticks));
        if event.is_none() {
            self.tracker.end(outgoing);
        }
    }

    /// Returns the number of events read.
    fn read_until(&mut self, horizon: Nanos, limit: usize, outgoing: &mut Outgoing) -> usize {
        let mut events = 0;
        while events < limit && self.next.is_some_and(|next| next <= horizon) {
            self.tracker.handle(self.stream.event(), outgoing);
            let next = self.stream.advance();
            self.arrive_at(next, outgoing);
            events += 1;
        }
        events
    }

    fn supply(&self) -> Supply {
        match self.next {
            Some(_) if self.tracker.is_in_step() => Supply::Open,
            None if self.tracker.is_whole() => Supply::Whole,
            _ => Supply::Partial,
        }
    }
}

pub(crate) fn replay<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
) -> Replay<O, S> {
    replay_in_rounds(job, &job.team, progress, new_observer, new_sink, |_, _, _| {})
}

/// This worker reads the whole job, whatever its team does.
pub(crate) fn replay_alone<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
) -> Replay<O, S> {
    replay_in_rounds(job, &Team::default(), progress, new_observer, new_sink, |_, _, _| {})
}

/// After each round, `between` gets the observers, the sinks, and the time before which all calls have been read.
pub(crate) fn replay_in_rounds<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    team: &Team,
    progress: Progress,
    mut new_observer: impl FnMut(&'a Member) -> O,
    mut new_sink: impl FnMut() -> S,
    mut between: impl for<'r> FnMut(&mut dyn Iterator<Item = &'r mut O>, &mut dyn Iterator<Item = &'r mut S>, Nanos),
) -> Replay<O, S> {
    let own_members = &job.members[team.share(job.members.len())];
    let locations = own_members.iter().map(|member| member.trace.locations.len()).sum();
    let new_reader = |member| {
        let tracker = Tracker::new(job, member, new_observer(member), S::WANTS_MESSAGES, S::ALIGNS_CLOCKS);
        Reader { member, stream: ProcessStream::new(&member.trace, locations), tracker, next: None }
    };
    let mut readers: Vec<_> = own_members.iter().map(new_reader).collect();
    let shards = if team.size() > 1 { SHARDS_PER_WORKER * team.size() } else { 2 * rayon::current_num_threads() };
    let shards = shards.next_power_of_two();
    let mut matchers: Vec<_> = team.share(shards).map(|_| Matcher::new(job, new_sink())).collect();
    let batch = readers.len().div_ceil(4 * rayon::current_num_threads()).max(1);
    let mut batches: Vec<_> =
        readers.chunks(batch).map(|_| Outgoing((0..shards).map(|_| Vec::new()).collect())).collect();
    let mut supplies = vec![Supply::Partial; job.size as usize];
    job.members.iter().for_each(|member| supplies[member.rank.0 as usize] = Supply::Open);
    let processes = job.members.iter().filter(|member| member.is_first());
    let total = sum(processes.flat_map(|member| member.trace.headers()).map(|header| header.calls));

    readers.par_chunks_mut(batch).zip(&mut batches).for_each(|(readers, outgoing)| {
        for reader in readers {
            let first = reader.stream.advance();
            reader.arrive_at(first, outgoing);
        }
    });
    let earliest = |readers: &[Reader<O>]| readers.iter().filter_map(|reader| reader.next).min();
    let mut start = RoundTotals { next: earliest(&readers), ..RoundTotals::default() }.allgathered(team).next;
    let mut round_size = RoundSize::new(job.members.len());
    loop {
        let horizon = round_size.horizon(start);
        let active = readers.iter().filter(|reader| reader.next.is_some_and(|next| next <= horizon)).count();
        let limit = round_size.limit(team, active);
        let (events, most_events) = (readers.par_chunks_mut(batch).zip(&mut batches))
            .flat_map_iter(|(readers, outgoing)| {
                readers.iter_mut().map(|reader| reader.read_until(horizon, limit, outgoing))
            })
            .map(|events| (events, events))
            .reduce(|| (0, 0), |a, b| (a.0 + b.0, a.1.max(b.1)));
        let calls_read = sum(readers.iter().map(|reader| reader.tracker.calls_read));
        let closed = readers.iter().map(|reader| (reader.member.rank, reader.supply()));
        let closed = closed.filter(|&(rank, now)| now != Supply::Open && supplies[rank.0 as usize] == Supply::Open);
        let totals =
            RoundTotals { events, most_events, next: earliest(&readers), calls_read, closed: closed.collect() }
                .allgathered(team);
        round_size.adapt(start, &totals, limit);

        let frontier = totals.next.unwrap_or(Nanos(Nanos::LIMIT));
        with_events(team, &batches, shards, &mut |batches| {
            matchers.par_iter_mut().enumerate().for_each(|(shard, matcher)| {
                batches.iter().flat_map(|shards| &shards[shard]).for_each(|event| matcher.deliver(event, &supplies));
                matcher.settle(frontier);
            });
        });
        batches.iter_mut().flat_map(|outgoing| &mut outgoing.0).for_each(Vec::clear);
        totals.closed.iter().for_each(|&(rank, supply)| supplies[rank.0 as usize] = supply);
        let mut observers = readers.iter_mut().map(|reader| reader.tracker.observer());
        between(&mut observers, &mut matchers.iter_mut().map(Matcher::sink), frontier);
        if std::mem::replace(&mut start, totals.next).is_none() {
            break;
        }
        progress(totals.calls_read.min(total), total);
    }

    let mut result = Replay { observers: Vec::new(), sinks: Vec::new(), leftovers: PerLayer::default() };
    for (sink, leftovers) in matchers.into_iter().map(|matcher| matcher.finish(&supplies)) {
        result.sinks.push(sink);
        result.leftovers.0.iter_mut().zip(leftovers.0).for_each(|(sum, leftovers)| sum.add(leftovers));
    }
    result.observers.extend(readers.into_iter().map(|reader| reader.tracker.into_observer()));
    result
}

/// Gives `deliver` each batch's events for this worker's shards, in the order of their senders' ranks.
fn with_events(team: &Team, batches: &[Outgoing], shards: usize, deliver: &mut impl FnMut(&[&[Vec<MatchEvent>]])) {
    let for_worker = |worker| batches.iter().map(|it| &it.0[team.share_of(worker, shards)]).collect::<Vec<_>>();
    let received: Vec<Vec<Vec<Vec<MatchEvent>>>> = team.alltoall(for_worker);
    let (earlier, later) = received.split_at(team.worker());
    let [earlier, later] = [earlier, later].map(|workers| workers.iter().flatten().map(Vec::as_slice));
    deliver(&earlier.chain(for_worker(team.worker())).chain(later).collect::<Vec<_>>());
}
