//! Runs a job's trace past an analysis, in rounds: every process reads a stretch of time, then the ends of messages
//! are exchanged by channel and matched. Both halves run in parallel, and the result does not depend on how.

use commtrace_format::{PerLayer, Ticks};
use rayon::prelude::*;

use super::{
    Job, Leftovers, Member, MessageSink, Nanos, Observer,
    matching::{Matcher, Supply},
    message::{Letter, Outbox},
    rounds::{Pace, Standing},
    tracker::Tracker,
};
use crate::{Team, trace::ProcessStream};

/// So that each worker's share of the shards is about the same.
const SHARDS_PER_WORKER: usize = 8;

/// Told how many of how many calls have been read.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// In a team, the part of this worker.
pub struct Replay<O, S> {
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
    fn arrive_at(&mut self, event: Option<Ticks>, outbox: &mut Outbox) {
        self.next = event.map(|ticks| self.member.clock.time(ticks));
        if event.is_none() {
            self.tracker.end(outbox);
        }
    }

    /// Returns the number of events read.
    fn read_until(&mut self, horizon: Nanos, limit: usize, outbox: &mut Outbox) -> usize {
        let mut events = 0;
        while events < limit && self.next.is_some_and(|next| next <= horizon) {
            self.tracker.handle(self.stream.event(), outbox);
            let next = self.stream.advance();
            self.arrive_at(next, outbox);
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

pub fn replay<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
) -> Replay<O, S> {
    replay_in_rounds(job, &job.team, progress, new_observer, new_sink, |_, _, _| {})
}

/// This worker reads the whole job, whatever its team does.
pub fn replay_alone<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    new_observer: impl FnMut(&'a Member) -> O,
    new_sink: impl FnMut() -> S,
) -> Replay<O, S> {
    replay_in_rounds(job, &Team::default(), progress, new_observer, new_sink, |_, _, _| {})
}

/// After each round, `between` gets the observers, the sinks, and the time before which all calls have been read.
pub fn replay_in_rounds<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    team: &Team,
    progress: Progress,
    mut new_observer: impl FnMut(&'a Member) -> O,
    mut new_sink: impl FnMut() -> S,
    mut between: impl for<'r> FnMut(&mut dyn Iterator<Item = &'r mut O>, &mut dyn Iterator<Item = &'r mut S>, Nanos),
) -> Replay<O, S> {
    let own_members = &job.members[team.share(job.members.len())];
    let lanes = own_members.iter().map(|member| member.trace.lanes.len()).sum();
    let mut readers: Vec<_> = own_members
        .iter()
        .map(|member| {
            let tracker = Tracker::new(job, member, new_observer(member), S::WANTS_MESSAGES, S::ALIGNS_CLOCKS);
            Reader { member, stream: ProcessStream::new(&member.trace, lanes), tracker, next: None }
        })
        .collect();
    let shards = if team.size() > 1 { SHARDS_PER_WORKER * team.size() } else { 2 * rayon::current_num_threads() };
    let shards = shards.next_power_of_two();
    let mut matchers: Vec<_> = team.share(shards).map(|_| Matcher::new(job, new_sink())).collect();
    let batch = readers.len().div_ceil(4 * rayon::current_num_threads()).max(1);
    let mut outboxes: Vec<_> =
        readers.chunks(batch).map(|_| Outbox((0..shards).map(|_| Vec::new()).collect())).collect();
    let mut supplies = vec![Supply::Partial; job.size as usize];
    job.members.iter().for_each(|member| supplies[member.rank.0 as usize] = Supply::Open);
    let total = job
        .members
        .iter()
        .filter(|member| member.is_first())
        .flat_map(|member| member.trace.headers())
        .fold(0, |sum: u64, header| sum.saturating_add(header.calls));

    readers.par_chunks_mut(batch).zip(&mut outboxes).for_each(|(readers, outbox)| {
        for reader in readers {
            let first = reader.stream.advance();
            reader.arrive_at(first, outbox);
        }
    });
    let earliest = |readers: &[Reader<O>]| readers.iter().filter_map(|reader| reader.next).min();
    let mut start = Standing { next: earliest(&readers), ..Standing::default() }.pooled(team).next;
    let mut pace = Pace::new(job.members.len());
    loop {
        let horizon = pace.horizon(start);
        let active = readers.iter().filter(|reader| reader.next.is_some_and(|next| next <= horizon)).count();
        let limit = pace.limit(team, active);
        let (events, most_events) = (readers.par_chunks_mut(batch).zip(&mut outboxes))
            .flat_map_iter(|(readers, outbox)| {
                readers.iter_mut().map(|reader| reader.read_until(horizon, limit, outbox))
            })
            .map(|events| (events, events))
            .reduce(|| (0, 0), |a, b| (a.0 + b.0, a.1.max(b.1)));
        let calls_read = readers.iter().fold(0, |sum: u64, reader| sum.saturating_add(reader.tracker.calls_read));
        let closed = readers.iter().map(|reader| (reader.member.rank, reader.supply()));
        let closed = closed.filter(|&(rank, now)| now != Supply::Open && supplies[rank.0 as usize] == Supply::Open);
        let standing = Standing { events, most_events, next: earliest(&readers), calls_read, closed: closed.collect() }
            .pooled(team);
        pace.adapt(start, &standing, limit);

        let frontier = standing.next.unwrap_or(Nanos(Nanos::LIMIT));
        with_mail(team, &outboxes, shards, &mut |mail| {
            matchers.par_iter_mut().enumerate().for_each(|(shard, matcher)| {
                mail.iter().flat_map(|bags| &bags[shard]).for_each(|letter| matcher.deliver(letter, &supplies));
                matcher.settle(frontier);
            });
        });
        outboxes.iter_mut().flat_map(|outbox| &mut outbox.0).for_each(Vec::clear);
        standing.closed.iter().for_each(|&(rank, supply)| supplies[rank.0 as usize] = supply);
        let mut observers = readers.iter_mut().map(|reader| reader.tracker.observer());
        between(&mut observers, &mut matchers.iter_mut().map(Matcher::sink), frontier);
        if std::mem::replace(&mut start, standing.next).is_none() {
            break;
        }
        progress(standing.calls_read.min(total), total);
    }

    let mut result = Replay { observers: Vec::new(), sinks: Vec::new(), leftovers: PerLayer::default() };
    for (sink, leftovers) in matchers.into_iter().map(|matcher| matcher.finish(&supplies)) {
        result.sinks.push(sink);
        result.leftovers.0.iter_mut().zip(leftovers.0).for_each(|(sum, leftovers)| sum.add(leftovers));
    }
    result.observers.extend(readers.into_iter().map(|reader| reader.tracker.into_observer()));
    result
}

/// Each outbox's letters to this worker's shards, in the order of their senders' ranks.
type Mail<'a> = [&'a [Vec<Letter>]];

fn with_mail(team: &Team, outboxes: &[Outbox], shards: usize, deliver: &mut dyn FnMut(&Mail)) {
    let for_worker = |worker| outboxes.iter().map(|it| &it.0[team.share_of(worker, shards)]).collect::<Vec<_>>();
    let received: Vec<Vec<Vec<Vec<Letter>>>> = team.deal(for_worker);
    let (earlier, later) = received.split_at(team.worker());
    let [earlier, later] = [earlier, later].map(|workers| workers.iter().flatten().map(Vec::as_slice));
    deliver(&earlier.chain(for_worker(team.worker())).chain(later).collect::<Vec<_>>());
}
