//! Pairs sends with receives, for the channels of some receivers.
//!
//! A channel's two ends are read in lockstep, each keeping a tally. Where one end skips messages, pairing stops, and
//! the end that is behind is read on until the tallies agree again. Messages that are passed over count as unknown.

use std::collections::VecDeque;

use commtrace_format::{Direction, PerLayer, RequestTable, Tally};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{MessageSink, match_queue::MatchQueue};
use crate::{
    job::{Address, GroupIndex, Job, Nanos, Rank},
    ops::{Channel, End, Item, MatchEvent, UcxEvent},
    saved::{Saved, saved_fields},
};

const SEND: usize = Direction::Send as usize;
const RECEIVE: usize = Direction::Receive as usize;

/// Whether more can come from a rank, and if not, whether all that it did has come.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Supply {
    Open,
    Whole,
    Partial,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Leftovers {
    pub sends: u64,
    pub receives: u64,
    /// Receives with several possible senders.
    pub ambiguous: u64,
}

impl Leftovers {
    pub(crate) fn add(&mut self, other: Self) {
        self.sends += other.sends;
        self.receives += other.receives;
        self.ambiguous += other.ambiguous;
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Lockstep {
    queues: [VecDeque<Item>; 2],
    tallies: [Tally; 2],
    is_seeking: bool,
    /// Ends that have been read, whose partner comes later because tags were taken in another order. By tag.
    unpaired: [RequestTable<End>; 2],
}

/// The receives with wildcards that a rank never finished, as their source and tag.
type Wildcards = FxHashMap<(GroupIndex, Rank), Vec<(Option<Rank>, Option<i64>)>>;

struct Outcomes<S> {
    sink: S,
    leftovers: PerLayer<Leftovers>,
    wildcards: Wildcards,
}

pub(crate) struct Matcher<'a, S> {
    job: &'a Job,
    channels: FxHashMap<Channel, Lockstep>,
    queues: FxHashMap<Address, Option<MatchQueue>>,
    /// The match queues that have events pending.
    unsettled: Vec<Address>,
    outcomes: Outcomes<S>,
}

impl<S> Saved for Outcomes<S> {
    saved_fields! {
        values: leftovers, wildcards;
        parts:;
        unsaved: sink;
    }
}

impl<S> Saved for Matcher<'_, S> {
    saved_fields! {
        values: channels, queues, unsettled;
        parts: outcomes;
        unsaved: job;
    }
}

impl<'a, S: MessageSink> Matcher<'a, S> {
    pub(crate) fn new(job: &'a Job, sink: S) -> Self {
        let outcomes = Outcomes { sink, leftovers: PerLayer::default(), wildcards: Wildcards::default() };
        Self { job, channels: FxHashMap::default(), queues: FxHashMap::default(), unsettled: Vec::new(), outcomes }
    }

    pub(crate) fn sink(&mut self) -> &mut S {
        &mut self.outcomes.sink
    }

    pub(crate) fn into_sink(self) -> S {
        self.outcomes.sink
    }

    #[cold]
    fn new_match_queue(job: &Job, address: Address) -> Option<MatchQueue> {
        let mut senders = job.ucx_workers.senders(address)?;
        // Where the clocks may be far apart, times do not tell one sender's message from another's.
        let slack = job.alignment.uncertainty_ns.filter(|_| !S::ALIGNS_CLOCKS);
        senders.include_strangers |= slack.is_none() && senders.connections > 1;
        Some(MatchQueue::new(address, senders, slack))
    }

    /// No later event is about a time before `frontier`.
    pub(crate) fn settle(&mut self, frontier: Nanos) {
        self.unsettled.retain(|address| {
            let queue = self.queues.get_mut(address).and_then(Option::as_mut);
            queue.is_some_and(|queue| queue.settle(frontier, &mut self.outcomes.sink))
        });
    }

    /// `supplies` is by rank, and says `Open` until a rank's last event has been delivered.
    #[inline]
    pub(crate) fn deliver(&mut self, event: &MatchEvent, supplies: &[Supply]) {
        match *event {
            MatchEvent::Item(channel, direction, item) => {
                let (lockstep, side) = (self.channels.entry(channel).or_default(), direction as usize);
                lockstep.queues[side].push_back(item);
                if !lockstep.queues[1 - side].is_empty() || lockstep.is_seeking {
                    lockstep.step(channel, &mut self.outcomes);
                }
                let partner = supplies[if side == SEND { channel.to } else { channel.from }.0 as usize];
                // Nothing is kept for a partner that will never come.
                if partner != Supply::Open {
                    lockstep.flush(channel, side, partner, &mut self.outcomes);
                }
            }
            MatchEvent::Wildcard { group, to, from, tag } => {
                self.outcomes.wildcards.entry((group, to)).or_default().push((from, tag))
            }
            MatchEvent::UcxEvent(event) => {
                let queue = self.queues.entry(event.to).or_insert_with(|| Self::new_match_queue(self.job, event.to));
                self.unsettled.extend(queue.as_mut().is_some_and(|queue| queue.deliver(event)).then_some(event.to));
            }
            MatchEvent::Rendezvous(part) => self.outcomes.sink.rendezvous(&part),
            MatchEvent::Arrival(arrival) => self.outcomes.sink.arrival(&arrival),
        }
    }

    pub(crate) fn finish(mut self, supplies: &[Supply]) -> (S, PerLayer<Leftovers>) {
        let outcomes = &mut self.outcomes;
        for (channel, mut lockstep) in self.channels {
            for (side, partner) in [(SEND, channel.to), (RECEIVE, channel.from)] {
                lockstep.flush(channel, side, supplies[partner.0 as usize], outcomes);
            }
            for (side, partner) in [(SEND, channel.to), (RECEIVE, channel.from)] {
                let partner = supplies[partner.0 as usize];
                lockstep.unpaired[side].drain().for_each(|end| outcomes.leftover(channel, side, &end, partner));
            }
        }
        let all_whole = supplies.iter().all(|&supply| supply == Supply::Whole);
        let is_whole = |from: Option<Rank>| from.map_or(all_whole, |from| supplies[from.0 as usize] == Supply::Whole);
        for (&(group, to), wildcards) in &outcomes.wildcards {
            let layer = self.job.communicators.get(&group).map_or(MatchEvent::WILDCARD_LAYER, |it| it.layer);
            outcomes.leftovers[layer].receives +=
                wildcards.iter().filter(|(from, _)| is_whole(Some(to)) && is_whole(*from)).count() as u64;
        }
        for queue in self.queues.into_values().flatten() {
            outcomes.leftovers[UcxEvent::LAYER].add(queue.finish(&mut outcomes.sink));
        }
        (self.outcomes.sink, self.outcomes.leftovers)
    }
}

impl Lockstep {
    #[inline]
    fn step(&mut self, channel: Channel, outcomes: &mut Outcomes<impl MessageSink>) {
        loop {
            if self.is_seeking && !self.seek() {
                return;
            }
            match (self.queues[SEND].front(), self.queues[RECEIVE].front()) {
                // Only the difference between the tallies matters, so a pair in step is left out of both.
                (Some(Item::End(send)), Some(Item::End(receive)))
                    if send.tag == receive.tag && self.unpaired[SEND].is_empty() =>
                {
                    outcomes.pair(channel, send, receive);
                    self.queues[SEND].pop_front();
                    self.queues[RECEIVE].pop_front();
                }
                (Some(&Item::End(send)), Some(&Item::End(receive))) => {
                    self.pass(SEND);
                    self.pass(RECEIVE);
                    for (side, end) in [(SEND, send), (RECEIVE, receive)] {
                        if !self.pair_with_earlier(channel, side, &end, outcomes) {
                            self.unpaired[side].push(end.tag as u64, end);
                        }
                    }
                }
                (Some(Item::Skipped(_)), Some(_)) => self.lose_step(SEND),
                (Some(_), Some(Item::Skipped(_))) => self.lose_step(RECEIVE),
                _ => return,
            }
        }
    }

    /// Moves one side past its next item. False if it has none.
    #[inline]
    fn pass(&mut self, side: usize) -> bool {
        let tally = self.queues[side].pop_front().map(|item| match item {
            Item::End(end) => Tally::of(end.tag),
            Item::Skipped(tally) => tally,
        });
        tally.inspect(|&tally| self.tallies[side].add(tally)).is_some()
    }

    fn lose_step(&mut self, side: usize) {
        self.pass(side);
        self.is_seeking = true;
        self.unpaired = Default::default();
    }

    /// True once the two sides agree.
    fn seek(&mut self) -> bool {
        while self.tallies[SEND] != self.tallies[RECEIVE] {
            let behind = if self.tallies[SEND].count <= self.tallies[RECEIVE].count { SEND } else { RECEIVE };
            if !self.pass(behind) {
                return false;
            }
        }
        self.is_seeking = false;
        true
    }

    fn pair_with_earlier(
        &mut self,
        channel: Channel,
        side: usize,
        end: &End,
        outcomes: &mut Outcomes<impl MessageSink>,
    ) -> bool {
        let Some(other) = self.unpaired[1 - side].pop(end.tag as u64, |_| true) else { return false };
        let (send, receive) = if side == SEND { (end, &other) } else { (&other, end) };
        outcomes.pair(channel, send, receive);
        true
    }

    /// Empties one side's queue when the other side has no more to send.
    fn flush(&mut self, channel: Channel, side: usize, partner: Supply, outcomes: &mut Outcomes<impl MessageSink>) {
        // A side that is ahead keeps its queue while the other is still being read up to it.
        if !self.queues[1 - side].is_empty() && self.is_seeking {
            return;
        }
        while let Some(&item) = self.queues[side].front() {
            match item {
                Item::Skipped(_) => self.lose_step(side),
                Item::End(end) => {
                    self.pass(side);
                    if !self.is_seeking && !self.pair_with_earlier(channel, side, &end, outcomes) {
                        outcomes.leftover(channel, side, &end, partner);
                    }
                }
            }
        }
    }
}

impl<S: MessageSink> Outcomes<S> {
    #[inline]
    fn pair(&mut self, channel: Channel, send: &End, receive: &End) {
        if receive.is_observed {
            self.sink.message(channel.layer, channel.from, channel.to, send, receive);
        } else {
            self.sink.unobserved(channel, send, receive);
        }
    }

    fn leftover(&mut self, channel: Channel, side: usize, end: &End, partner: Supply) {
        let direction = if side == SEND { Direction::Send } else { Direction::Receive };
        self.sink.leftover(channel, direction, end, partner == Supply::Whole);
        if partner != Supply::Whole {
            return;
        }
        if side == RECEIVE {
            return self.leftovers[channel.layer].receives += 1;
        }
        let waiting = self.wildcards.entry((channel.group, channel.to)).or_default();
        match waiting.iter().rposition(|&(from, tag)| {
            from.is_none_or(|from| from == channel.from) && tag.is_none_or(|tag| tag == end.tag)
        }) {
            Some(taker) => drop(waiting.swap_remove(taker)),
            None => self.leftovers[channel.layer].sends += 1,
        }
    }
}
