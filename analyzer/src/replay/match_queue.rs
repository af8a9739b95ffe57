//! Pairs the messages that were sent to one UCX worker with its receives.
//!
//! A receive does not say who sent its message. Of the messages with its tag and length that were under way when it
//! completed, it took the oldest of one connection. Where those came over several connections, it is ambiguous. So
//! sends and receives are taken in the order of their times.
//!
//! After a gap, pairing resumes at a moment when all that was sent has been received.

use std::collections::{VecDeque, hash_map::Entry};

use commtrace_format::{Direction, Tally, port};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Leftovers, MessageSink};
use crate::{
    job::{Address, Nanos, Senders},
    ops::{Contents, End, UcxEvent},
};

/// Receives wait for a send that is read after them. Beyond this many, their senders are taken to be strangers.
const MAX_WAITING: usize = 4096;

/// The counters of a host's cores disagree by less than this.
const CORE_SKEW_NS: i64 = 1000;

/// A port, a tag and a length.
type Class = (i64, i64, u64);

/// Messages that a receive cannot tell apart. It holds sends or receives, never both.
#[derive(Default, Serialize, Deserialize)]
struct Alike {
    sends: VecDeque<End>,
    receives: VecDeque<End>,
    from: Option<Address>,
    is_mixed: bool,
    /// One of them went to a receive that was not seen, so another connection's may have gone there instead.
    is_in_doubt: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Stream {
    /// Each with the offset of its end.
    sends: VecDeque<(Address, End, u64)>,
    receives: VecDeque<(End, u64)>,
    sent: u64,
    received: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MatchQueue {
    address: Address,
    senders: Senders,
    /// How much later than its receive a send may seem to begin, by the clocks. `None` if that is not known.
    slack: Option<i64>,
    pending: Vec<UcxEvent>,
    classes: FxHashMap<Class, Alike>,
    waiting: usize,
    /// Receives that were never seen to finish: their port, tag and ignored bits.
    unseen: Vec<(i64, i64, i64)>,
    stream: Stream,
    tallies: [Tally; 2],
    open_gaps: u32,
    is_seeking: bool,
    has_had_gap: bool,
    leftovers: Leftovers,
}

impl MatchQueue {
    pub(crate) fn new(address: Address, senders: Senders, slack: Option<u64>) -> Self {
        Self { address, senders, slack: slack.map(|slack| slack.min(Nanos::LIMIT as u64) as i64), ..Self::default() }
    }

    /// True if it is the first that is pending.
    #[inline]
    pub(crate) fn deliver(&mut self, mut event: UcxEvent) -> bool {
        if matches!(event.contents, Contents::Received { .. } | Contents::Unseen { .. }) {
            event.time.0 += self.slack.unwrap_or(0);
        }
        self.pending.push(event);
        self.pending.len() == 1
    }

    /// Takes the events from before `frontier`, by which time all have been delivered. True if others are left.
    pub(crate) fn settle(&mut self, frontier: Nanos, sink: &mut impl MessageSink) -> bool {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|event| event.time);
        let due = pending.partition_point(|event| event.time < frontier);
        pending.drain(..due).for_each(|event| self.take(event.contents, sink));
        self.pending = pending;
        !self.pending.is_empty()
    }

    fn take(&mut self, contents: Contents, sink: &mut impl MessageSink) {
        match contents {
            Contents::GapBegins(side) => {
                self.open_gaps += 1;
                self.lose_step(side);
            }
            Contents::GapEnds => self.open_gaps = self.open_gaps.saturating_sub(1),
            Contents::Skipped(direction, tally) => {
                self.tallies[direction as usize].add(tally);
                self.lose_step(direction);
            }
            Contents::Sent { port: port::STREAM, .. } | Contents::Received { port: port::STREAM, .. }
                if self.has_had_gap => {}
            Contents::Sent { port: port::STREAM, from, end } => {
                self.stream.sent = self.stream.sent.saturating_add(end.bytes);
                self.stream.sends.push_back((from, end, self.stream.sent));
            }
            Contents::Received { port: port::STREAM, end } => {
                self.stream.received = self.stream.received.saturating_add(end.bytes);
                self.stream.receives.push_back((end, self.stream.received));
            }
            Contents::Unseen { port: port::STREAM, .. } => self.lose_step(Direction::Receive),
            Contents::Sent { port, from, end } => self.send(port, from, end, sink),
            Contents::Received { port, end } => self.receive(port, end, sink),
            Contents::Unseen { port, tag, ignored } => self.receive_unseen(port, tag, ignored),
        }
        self.pair_stream(sink);
        if self.is_seeking && self.open_gaps == 0 && self.tallies[0] == self.tallies[1] {
            self.is_seeking = false;
            self.classes.clear();
        }
    }

    /// What a sender posted before its gap still arrives first, and can be paired where no other sender has the like.
    fn lose_step(&mut self, side: Direction) {
        (self.is_seeking, self.has_had_gap, self.waiting) = (true, true, 0);
        let Senders { are_named_by_tags, connections, .. } = self.senders;
        let is_certain =
            |port| side == Direction::Send && (connections == 1 || are_named_by_tags && port == port::TAGGED);
        self.classes.retain(|&(port, ..), alike| is_certain(port) && !alike.sends.is_empty());
        self.unseen.clear();
        self.stream = Stream::default();
    }

    /// A send is paired with the receive that got its last byte.
    fn pair_stream(&mut self, sink: &mut impl MessageSink) {
        let Stream { sends, receives, .. } = &mut self.stream;
        while let (Some(&(from, send, sent)), Some((receive, received))) = (sends.front(), receives.front_mut()) {
            if sent <= *received {
                sink.message(UcxEvent::LAYER, from.rank, self.address.rank, &send, receive);
                receive.arrival = receive.arrival.wrapping_add(1);
                sends.pop_front();
            } else {
                receives.pop_front();
            }
        }
    }

    fn send(&mut self, port: i64, from: Address, end: End, sink: &mut impl MessageSink) {
        self.tallies[Direction::Send as usize].add(Tally::of(end.tag));
        if self.is_seeking {
            return;
        }
        let class = (port, end.tag, end.bytes);
        let alike = self.classes.entry(class).or_default();
        // A receive that was over before this began had a sender that is not in the trace.
        let is_earlier = |receive: &mut End| {
            self.slack.is_some_and(|slack| receive.call.end.0 + slack + CORE_SKEW_NS < end.call.begin.0)
        };
        while alike.receives.pop_front_if(is_earlier).is_some() {
            (self.waiting, self.senders.include_strangers) = (self.waiting - 1, true);
        }
        alike.is_mixed |= alike.from.replace(from).is_some_and(|other| other != from);
        alike.sends.push_back(end);
        if !alike.receives.is_empty() {
            self.waiting -= 1;
            self.pair(class, sink);
        } else if let Some(taker) = self.unseen.iter().position(|&unseen| could_take(unseen, class)) {
            self.unseen.remove(taker);
            self.give_to_unseen(class);
        }
    }

    fn receive(&mut self, port: i64, end: End, sink: &mut impl MessageSink) {
        self.tallies[Direction::Receive as usize].add(Tally::of(end.tag));
        let class = (port, end.tag, end.bytes);
        if self.is_seeking && self.classes.get(&class).is_none_or(|alike| alike.sends.is_empty()) {
            return;
        }
        let alike = self.classes.entry(class).or_default();
        alike.receives.push_back(end);
        if !alike.sends.is_empty() {
            return self.pair(class, sink);
        }
        self.waiting += 1;
        if self.waiting > MAX_WAITING && (self.senders.include_strangers || self.slack.is_some()) {
            self.senders.include_strangers = true;
            self.classes.retain(|_, alike| alike.receives.is_empty());
            self.waiting = 0;
        }
    }

    fn receive_unseen(&mut self, port: i64, tag: i64, ignored: i64) {
        if self.is_seeking {
            self.lose_step(Direction::Receive);
            // With a wildcard it has no tag to count, so the tallies will not agree again.
            return self.tallies[Direction::Receive as usize].add(Tally::of(tag));
        }
        let unseen = (port, tag, ignored);
        let candidates: Vec<_> = (self.classes.iter().filter(|&(&class, _)| could_take(unseen, class)))
            .filter_map(|(&class, alike)| Some((alike.sends.front()?.call.begin, class, alike.from)))
            .collect();
        match candidates.iter().min_by_key(|&&(begin, class, _)| (begin, class)) {
            None if self.unseen.len() < MAX_WAITING => self.unseen.push(unseen),
            Some(&(_, class, from)) if candidates.iter().all(|other| other.2 == from) => self.give_to_unseen(class),
            _ => self.lose_step(Direction::Receive),
        }
    }

    fn give_to_unseen(&mut self, class: Class) {
        self.tallies[Direction::Receive as usize].add(Tally::of(class.1));
        let alike = self.classes.entry(class).or_default();
        alike.sends.pop_front();
        alike.is_in_doubt = self.senders.connections > 1;
        if alike.sends.is_empty() && !alike.is_in_doubt {
            self.classes.remove(&class);
        }
    }

    fn pair(&mut self, class: Class, sink: &mut impl MessageSink) {
        let Entry::Occupied(mut entry) = self.classes.entry(class) else { return };
        let alike = entry.get_mut();
        let is_named = self.senders.are_named_by_tags && class.0 == port::TAGGED;
        let from = alike.from.filter(|_| !alike.is_mixed && (is_named || !self.senders.include_strangers));
        match (from, alike.sends.pop_front(), alike.receives.pop_front()) {
            (Some(from), Some(send), Some(receive)) => {
                sink.message(UcxEvent::LAYER, from.rank, self.address.rank, &send, &receive)
            }
            _ => self.leftovers.ambiguous += 1,
        }
        if alike.sends.is_empty() && alike.receives.is_empty() && (alike.is_mixed || !alike.is_in_doubt) {
            entry.remove();
        }
    }

    pub(crate) fn finish(mut self, sink: &mut impl MessageSink) -> Leftovers {
        self.settle(Nanos(i64::MAX), sink);
        let unreceived = self.classes.values().map(|alike| alike.sends.len()).sum::<usize>() + self.stream.sends.len();
        let sends = if self.is_seeking { 0 } else { unreceived as u64 };
        let receives = if self.senders.include_strangers { 0 } else { self.unseen.len() as u64 };
        Leftovers { sends, receives, ..self.leftovers }
    }
}

fn could_take((port, tag, ignored): (i64, i64, i64), class: Class) -> bool {
    (port, tag) == (class.0, class.1 | ignored)
}

#[cfg(test)]
mod tests {
    use commtrace_format::GroupId;

    use super::*;
    use crate::job::{Rank, Span};

    /// When each paired send began, and its receive ended.
    impl MessageSink for Vec<[i64; 2]> {
        fn message(&mut self, _: commtrace_format::Layer, _: Rank, _: Rank, send: &End, receive: &End) {
            self.push([send.call.begin.0 / STEP_NS, receive.call.end.0 / STEP_NS]);
        }
    }

    const STEP_NS: i64 = 10_000;

    /// Each character is a step: a send by that rank, a receive (r), or a sender's gap that holds one message, as ( and ).
    fn pairs(steps: &str, senders: Senders) -> (Vec<[i64; 2]>, u64) {
        let address = |rank| Address { rank: Rank(rank), id: GroupId(1) };
        let mut match_queue = MatchQueue::new(address(0), senders, Some(0));
        for (step, event) in (0..).zip(steps.chars()) {
            let time = Nanos(step * STEP_NS);
            let end = End { call: Span { begin: time, end: time }, is_observed: true, ..End::default() };
            let contents = match event {
                'r' => vec![Contents::Received { port: port::TAGGED, end }],
                '(' => vec![Contents::GapBegins(Direction::Send)],
                ')' => vec![Contents::Skipped(Direction::Send, Tally::of(0)), Contents::GapEnds],
                _ => vec![Contents::Sent { port: port::TAGGED, from: address(event.to_digit(10).unwrap()), end }],
            };
            contents
                .into_iter()
                .for_each(|contents| _ = match_queue.deliver(UcxEvent { to: address(0), time, contents }));
        }
        let mut paired = Vec::new();
        let ambiguous = match_queue.finish(&mut paired).ambiguous;
        (paired, ambiguous)
    }

    const ONE: Senders = Senders { are_named_by_tags: false, include_strangers: false, connections: 1 };
    const TWO: Senders = Senders { connections: 2, ..ONE };

    #[test]
    fn receives_interval_ambiguous_until_all_that_were_mixed_have_arrived() {
        assert_eq!(pairs("1r2r", TWO), (vec![[0, 1], [2, 3]], 0));
        assert_eq!(pairs("12r1rr2r", TWO), (vec![[6, 7]], 3));
    }

    #[test]
    fn a_strangers_message_shifts_no_pair() {
        assert_eq!(pairs("r1r", ONE), (vec![], 1));
        assert_eq!(pairs("r1r", Senders { are_named_by_tags: true, ..ONE }), (vec![[1, 2]], 0));
    }

    #[test]
    fn a_senders_gap_spares_what_was_sent_before_it_and_ends_when_all_has_arrived() {
        assert_eq!(pairs("1()1rrr1r", ONE), (vec![[0, 4], [7, 8]], 0));
        assert_eq!(pairs("1()1rrr1r", TWO), (vec![[7, 8]], 0));
    }
}
