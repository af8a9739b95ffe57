//! A replay that goes on one round at a time, and whose state between two rounds can be saved.

use commtrace_format::PerLayer;
use rayon::prelude::*;

use super::{Matcher, MessageSink, Reader, Replay, RoundSize, RoundTotals, Supply};
use crate::{
    job::{Job, Member, Nanos, Progress, Span},
    ops::{MatchEvent, Observer, Outgoing, Tracker},
    saved::{Saved, saved_fields},
    team::Team,
    trace::ProcessStream,
};

/// So that each worker's share of the shards is about the same.
const SHARDS_PER_WORKER: usize = 8;

/// How many shards the channels are divided into.
pub(crate) fn shards_for(team: &Team) -> usize {
    if team.size() > 1 { SHARDS_PER_WORKER * team.size() } else { 2 * rayon::current_num_threads() }.next_power_of_two()
}

pub(crate) struct Replayer<'a, O, S> {
    team: Team,
    readers: Vec<Reader<'a, O>>,
    matchers: Vec<Matcher<'a, S>>,
    /// What each batch of so many readers has for the matchers.
    batches: Vec<Outgoing>,
    batch: usize,
    shards: usize,
    supplies: Vec<Supply>,
    round_size: RoundSize,
    /// The time of the first event that has not been read. It follows from the readers.
    start: Option<Nanos>,
    has_begun: bool,
    has_ended: bool,
    calls_read: u64,
    total_calls: u64,
}

impl<O, S> Saved for Replayer<'_, O, S> {
    saved_fields! {
        values: supplies, round_size, has_begun, has_ended, calls_read;
        parts: readers, matchers;
        unsaved: team, batches, batch, shards, start, total_calls;
    }
}

impl<'a, O: Observer, S: MessageSink> Replayer<'a, O, S> {
    pub(crate) fn new(
        job: &'a Job,
        team: Team,
        shards: usize,
        mut new_observer: impl FnMut(&'a Member) -> O,
        mut new_sink: impl FnMut() -> S,
    ) -> Self {
        let own_members = &job.members[team.share(job.members.len())];
        let locations = own_members.iter().map(|member| member.trace.locations.len()).sum();
        let new_reader = |member| {
            let tracker = Tracker::new(job, member, new_observer(member), S::WANTS_MESSAGES, S::ALIGNS_CLOCKS);
            Reader { member, stream: ProcessStream::new(&member.trace, locations), tracker, next: None }
        };
        let readers: Vec<_> = own_members.iter().map(new_reader).collect();
        let batch = readers.len().div_ceil(4 * rayon::current_num_threads()).max(1);
        let mut supplies = vec![Supply::Partial; job.size as usize];
        job.members.iter().for_each(|member| supplies[member.rank.0 as usize] = Supply::Open);
        Self {
            matchers: team.share(shards).map(|_| Matcher::new(job, new_sink())).collect(),
            batches: readers.chunks(batch).map(|_| Outgoing((0..shards).map(|_| Vec::new()).collect())).collect(),
            team,
            readers,
            batch,
            shards,
            supplies,
            round_size: RoundSize::new(job.members.len()),
            start: None,
            has_begun: false,
            has_ended: false,
            calls_read: 0,
            total_calls: job.calls(),
        }
    }

    pub(crate) fn watchers(&mut self) -> (impl Iterator<Item = &mut O>, impl Iterator<Item = &mut S>) {
        (self.readers.iter_mut().map(|reader| reader.tracker.observer()), self.matchers.iter_mut().map(Matcher::sink))
    }

    pub(crate) fn par_observers(&mut self) -> impl IndexedParallelIterator<Item = &mut O> {
        self.readers.par_iter_mut().map(|reader| reader.tracker.observer())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) fn calls_read(&self) -> u64 {
        self.calls_read
    }

    /// All calls that begin before it have been read.
    pub(crate) fn frontier(&self) -> Nanos {
        self.start.unwrap_or(Nanos(Nanos::LIMIT))
    }

    /// Goes on from what [`Saved::save`] wrote, in a team of one.
    pub(crate) fn resume(&mut self, input: &mut &[u8]) -> Option<()> {
        self.restore(input)?;
        self.start = self.earliest();
        Some(())
    }

    /// The next round reads no call that begins after it.
    pub(crate) fn horizon(&self) -> Nanos {
        if self.has_begun { self.round_size.horizon(self.start) } else { Span::ALL.begin }
    }

    /// Whether all that it has read will be the same when the trace has grown.
    pub(crate) fn can_be_resumed(&self) -> bool {
        self.readers.iter().all(|reader| reader.next.is_some() && !reader.stream.has_passed_an_end())
    }

    fn earliest(&self) -> Option<Nanos> {
        self.readers.iter().filter_map(|reader| reader.next).min()
    }

    fn begin(&mut self) {
        (self.readers.par_chunks_mut(self.batch).zip(&mut self.batches))
            .for_each(|(readers, outgoing)| readers.iter_mut().for_each(|reader| reader.begin(outgoing)));
        self.start = RoundTotals { next: self.earliest(), ..RoundTotals::default() }.allgathered(&self.team).next;
        self.has_begun = true;
    }

    pub(crate) fn round(&mut self, progress: Progress) {
        if !self.has_begun {
            self.begin();
        }
        let horizon = self.round_size.horizon(self.start);
        let active = self.readers.iter().filter(|reader| reader.next.is_some_and(|next| next <= horizon)).count();
        let (limit, supplies) = (self.round_size.limit(&self.team, active), &self.supplies);
        let read = |(readers, outgoing): (&mut [Reader<O>], &mut Outgoing)| {
            let mut totals = RoundTotals::default();
            for reader in readers {
                let (events, rank) = (reader.read_until(horizon, limit, outgoing), reader.member.rank);
                let (next, calls_read, supply) = (reader.next, reader.tracker.calls_read, reader.supply());
                let has_closed = supply != Supply::Open && supplies[rank.0 as usize] == Supply::Open;
                let closed = Vec::from_iter(has_closed.then_some((rank, supply)));
                totals = totals.plus(RoundTotals { events, most_events: events, next, calls_read, closed });
            }
            totals
        };
        let totals = self.readers.par_chunks_mut(self.batch).zip(&mut self.batches).map(read);
        let totals = totals.reduce(RoundTotals::default, RoundTotals::plus).allgathered(&self.team);
        self.round_size.adapt(self.start, &totals, limit);
        self.has_ended = std::mem::replace(&mut self.start, totals.next).is_none();

        let frontier = self.frontier();
        with_events(&self.team, &self.batches, self.shards, &mut |batches| {
            self.matchers.par_iter_mut().enumerate().for_each(|(shard, matcher)| {
                batches.iter().flat_map(|shards| &shards[shard]).for_each(|event| matcher.deliver(event, supplies));
                matcher.settle(frontier);
            });
        });
        self.batches.iter_mut().flat_map(|outgoing| &mut outgoing.0).for_each(Vec::clear);
        totals.closed.iter().for_each(|&(rank, supply)| self.supplies[rank.0 as usize] = supply);
        self.calls_read = totals.calls_read;
        if !self.has_ended {
            progress(self.calls_read.min(self.total_calls), self.total_calls);
        }
    }

    /// Unless the trace has ended, what is still unmatched is not shown.
    pub(crate) fn finish(self) -> Replay<O, S> {
        let mut result = Replay { observers: Vec::new(), sinks: Vec::new(), leftovers: PerLayer::default() };
        for matcher in self.matchers {
            let (sink, leftovers) = if self.has_ended {
                matcher.finish(&self.supplies)
            } else {
                (matcher.into_sink(), PerLayer::default())
            };
            result.sinks.push(sink);
            result.leftovers.0.iter_mut().zip(leftovers.0).for_each(|(sum, leftovers)| sum.add(leftovers));
        }
        result.observers.extend(self.readers.into_iter().map(|reader| reader.tracker.into_observer()));
        result
    }
}

/// Gives `deliver` each batch's events for this worker's shards, in the order of their senders' ranks.
fn with_events(team: &Team, batches: &[Outgoing], shards: usize, deliver: &mut impl FnMut(&[&[Vec<MatchEvent>]])) {
    let for_worker = |worker| batches.iter().map(|it| &it.0[team.share_of(worker, shards)]).collect::<Vec<_>>();
    let received: Vec<Vec<Vec<Vec<MatchEvent>>>> = team.alltoall(for_worker);
    let (earlier, later) = received.split_at(team.worker());
    let [earlier, later] = [earlier, later].map(|workers| workers.iter().flatten().map(Vec::as_slice));
    deliver(&earlier.chain(for_worker(team.worker())).chain(later).collect::<Vec<_>>());
}
