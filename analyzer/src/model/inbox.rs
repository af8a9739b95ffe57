//! Pairs the messages that were sent to one mailbox with its receives.
//!
//! A receive does not say who sent its message. Of the messages with its tag and length that were under way when it
//! completed, it took the oldest of one connection. Where those came over several connections, it is ambiguous. So
//! sends and receives are taken in the order of their times.
//!
//! After a gap, pairing resumes at a moment when all that was sent has been received.

use std::collections::{VecDeque, hash_map::Entry};

use commtrace_format::{Direction, Layer, Tally, port};
use rustc_hash::FxHashMap;

use super::{
    End, Leftovers, MessageSink, Nanos,
    mailboxes::{Address, Senders},
    message::{Contents, Parcel},
};

/// Receives wait for a send that is read after them. Beyond this many, their senders are taken to be strangers.
const MAX_WAITING: usize = 4096;

/// A port, a tag and a length.
type Class = (i64, i64, u64);

/// Messages that a receive cannot tell apart. It holds sends or receives, never both.
#[derive(Default)]
struct Alike {
    sends: VecDeque<End>,
    receives: VecDeque<End>,
    from: Option<Address>,
    is_mixed: bool,
    /// One of them went to a receive that was not seen, so another connection's may have gone there instead.
    is_in_doubt: bool,
}

#[derive(Default)]
struct Stream {
    /// Each with the offset of its end.
    sends: VecDeque<(Address, End, u64)>,
    receives: VecDeque<(End, u64)>,
    sent: u64,
    received: u64,
}

pub struct Inbox {
    address: Address,
    senders: Senders,
    /// How much later than its receive a send may seem to begin, by the clocks.
    slack: i64,
    pending: Vec<Parcel>,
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

impl Inbox {
    pub fn new(address: Address, senders: Senders, slack: u64) -> Self {
        Self {
            address,
            senders,
            slack: slack.min(Nanos::LIMIT as u64) as i64,
            pending: Vec::new(),
            classes: FxHashMap::default(),
            waiting: 0,
            unseen: Vec::new(),
            stream: Stream::default(),
            tallies: Default::default(),
            open_gaps: 0,
            is_seeking: false,
            has_had_gap: false,
            leftovers: Leftovers::default(),
        }
    }

    /// True if it is the first that is pending.
    #[inline]
    pub fn deliver(&mut self, mut parcel: Parcel) -> bool {
        if matches!(parcel.contents, Contents::Received { .. } | Contents::Unseen { .. }) {
            parcel.time.0 += self.slack;
        }
        self.pending.push(parcel);
        self.pending.len() == 1
    }

    /// Takes the parcels from before `frontier`, by which time all have been delivered. True if others are left.
    pub fn settle(&mut self, frontier: Nanos, sink: &mut impl MessageSink) -> bool {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|parcel| parcel.time);
        let due = pending.partition_point(|parcel| parcel.time < frontier);
        pending.drain(..due).for_each(|parcel| self.take(parcel.contents, sink));
        self.pending = pending;
        !self.pending.is_empty()
    }

    fn take(&mut self, contents: Contents, sink: &mut impl MessageSink) {
        match contents {
            Contents::GapBegins => {
                self.open_gaps += 1;
                self.lose_step();
            }
            Contents::GapEnds => self.open_gaps = self.open_gaps.saturating_sub(1),
            Contents::Skipped(direction, tally) => {
                self.tallies[direction as usize].add(tally);
                self.lose_step();
            }
            Contents::Sent { port: port::STREAM, from, end } => {
                self.stream.sends.extend((!self.has_had_gap).then(|| {
                    self.stream.sent = self.stream.sent.saturating_add(end.bytes);
                    (from, end, self.stream.sent)
                }))
            }
            Contents::Received { port: port::STREAM, end } => {
                self.stream.receives.extend((!self.has_had_gap).then(|| {
                    self.stream.received = self.stream.received.saturating_add(end.bytes);
                    (end, self.stream.received)
                }))
            }
            Contents::Unseen { port: port::STREAM, .. } => self.lose_step(),
            Contents::Sent { port, from, end } => self.send(port, from, end, sink),
            Contents::Received { port, end } => self.receive(port, end, sink),
            Contents::Unseen { port, tag, ignored } => self.receive_unseen(port, tag, ignored),
        }
        self.pair_stream(sink);
        self.is_seeking &= self.open_gaps > 0 || self.tallies[0] != self.tallies[1];
    }

    fn lose_step(&mut self) {
        (self.is_seeking, self.has_had_gap, self.waiting) = (true, true, 0);
        self.classes.clear();
        self.unseen.clear();
        self.stream = Stream::default();
    }

    /// A send is paired with the receive that got its last byte.
    fn pair_stream(&mut self, sink: &mut impl MessageSink) {
        let Stream { sends, receives, .. } = &mut self.stream;
        while let (Some(&(from, send, sent)), Some((receive, received))) = (sends.front(), receives.front_mut()) {
            if sent <= *received {
                sink.message(Layer::Ucx, from.rank, self.address.rank, &send, receive);
                receive.serial += 1;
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
        if self.is_seeking {
            return;
        }
        let class = (port, end.tag, end.bytes);
        let alike = self.classes.entry(class).or_default();
        alike.receives.push_back(end);
        if !alike.sends.is_empty() {
            return self.pair(class, sink);
        }
        self.waiting += 1;
        if self.waiting > MAX_WAITING && self.senders.include_strangers {
            self.classes.retain(|_, alike| alike.receives.is_empty());
            self.waiting = 0;
        }
    }

    fn receive_unseen(&mut self, port: i64, tag: i64, ignored: i64) {
        if self.is_seeking {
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
            _ => self.lose_step(),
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
                sink.message(Layer::Ucx, from.rank, self.address.rank, &send, &receive)
            }
            _ => self.leftovers.ambiguous += 1,
        }
        if alike.sends.is_empty() && alike.receives.is_empty() && (alike.is_mixed || !alike.is_in_doubt) {
            entry.remove();
        }
    }

    pub fn finish(mut self, sink: &mut impl MessageSink) -> Leftovers {
        self.settle(Nanos(i64::MAX), sink);
        let unreceived = self.classes.values().map(|alike| alike.sends.len()).sum::<usize>() + self.stream.sends.len();
        let unsent = if self.senders.include_strangers { 0 } else { self.unseen.len() };
        Leftovers { sends: unreceived as u64, receives: unsent as u64, ..self.leftovers }
    }
}

fn could_take((port, tag, ignored): (i64, i64, i64), class: Class) -> bool {
    (port, tag) == (class.0, class.1 | ignored)
}
