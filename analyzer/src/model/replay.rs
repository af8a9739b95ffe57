//! Runs a job's trace past an analysis, in rounds: every process reads a stretch of time, then the ends of messages
//! are exchanged by channel and matched. Both halves run in parallel, and the result does not depend on how.

use commtrace_format::{PerLayer, Ticks};
use rayon::prelude::*;

use super::{
    Job, Leftovers, Member, MessageSink, Nanos, Observer,
    matching::{Matcher, Supply},
    message::Outbox,
    tracker::Tracker,
};
use crate::trace::ProcessStream;

/// Enough to outweigh the cost of a round, and few enough that its letters stay in the processor's cache.
const EVENTS_PER_ROUND: usize = 1 << 16;
const MIN_EVENTS_PER_PROCESS: usize = 128;

/// Told how many of how many calls have been read.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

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
    replay_in_rounds(job, progress, new_observer, new_sink, |_, _, _| {})
}

/// After each round, `between` gets the observers, the sinks, and the time before which all calls have been read.
pub fn replay_in_rounds<'a, O: Observer, S: MessageSink>(
    job: &'a Job,
    progress: Progress,
    mut new_observer: impl FnMut(&'a Member) -> O,
    mut new_sink: impl FnMut() -> S,
    mut between: impl for<'r> FnMut(&mut dyn Iterator<Item = &'r mut O>, &mut dyn Iterator<Item = &'r mut S>, Nanos),
) -> Replay<O, S> {
    let mut readers: Vec<_> = job
        .members
        .iter()
        .map(|member| {
            let tracker = Tracker::new(job, member, new_observer(member), S::WANTS_MESSAGES, S::ALIGNS_CLOCKS);
            Reader { member, stream: ProcessStream::new(&member.trace), tracker, next: None }
        })
        .collect();
    let shards = (2 * rayon::current_num_threads()).next_power_of_two();
    let mut matchers: Vec<_> = (0..shards).map(|_| Matcher::new(job, new_sink())).collect();
    let batch = readers.len().div_ceil(2 * shards).max(1);
    let mut outboxes: Vec<_> =
        readers.chunks(batch).map(|_| Outbox((0..shards).map(|_| Vec::new()).collect())).collect();
    let mut supplies = vec![Supply::Partial; job.size as usize];
    readers.iter().for_each(|reader| supplies[reader.member.rank.0 as usize] = Supply::Open);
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
    let target = EVENTS_PER_ROUND.max(readers.len() * MIN_EVENTS_PER_PROCESS);
    let mut window = 1_000_000;
    loop {
        let start = readers.iter().filter_map(|reader| reader.next).min();
        let horizon = Nanos(start.map_or(0, |start| start.0 + window));
        let active = readers.iter().filter(|reader| reader.next.is_some_and(|next| next <= horizon)).count();
        let limit = 4 * target / active.max(1);
        let (events, most) = (readers.par_chunks_mut(batch).zip(&mut outboxes))
            .flat_map_iter(|(readers, outbox)| {
                readers.iter_mut().map(|reader| reader.read_until(horizon, limit, outbox))
            })
            .map(|events| (events, events))
            .reduce(|| (0, 0), |a, b| (a.0 + b.0, a.1.max(b.1)));
        // A process that stopped short has fallen behind, and the others' messages to it would pile up.
        if most == limit || events > 2 * target {
            window = (window / 2).max(1);
        } else if events < target / 2 {
            window = (window * 2).min(Nanos::LIMIT);
        }

        let frontier = readers.iter().filter_map(|reader| reader.next).min().unwrap_or(Nanos(Nanos::LIMIT));
        matchers.par_iter_mut().enumerate().for_each(|(shard, matcher)| {
            outboxes.iter().flat_map(|outbox| &outbox.0[shard]).for_each(|letter| matcher.deliver(letter, &supplies));
            matcher.settle(frontier);
        });
        outboxes.iter_mut().flat_map(|outbox| &mut outbox.0).for_each(Vec::clear);
        for reader in &readers {
            let supply = &mut supplies[reader.member.rank.0 as usize];
            if *supply == Supply::Open {
                *supply = reader.supply();
            }
        }
        let mut observers = readers.iter_mut().map(|reader| reader.tracker.observer());
        between(&mut observers, &mut matchers.iter_mut().map(Matcher::sink), frontier);
        if start.is_none() {
            break;
        }
        progress(
            readers.iter().fold(0, |sum: u64, reader| sum.saturating_add(reader.tracker.calls_read)).min(total),
            total,
        );
    }

    let mut result = Replay { observers: Vec::new(), sinks: Vec::new(), leftovers: PerLayer::default() };
    for (sink, leftovers) in matchers.into_iter().map(|matcher| matcher.finish(&supplies)) {
        result.sinks.push(sink);
        result.leftovers.0.iter_mut().zip(leftovers.0).for_each(|(sum, leftovers)| sum.add(leftovers));
    }
    result.observers.extend(readers.into_iter().map(|reader| reader.tracker.into_observer()));
    result
}
