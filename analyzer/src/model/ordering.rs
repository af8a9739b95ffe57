//! Puts a process's sends and receives back in the order that decides how they match.
//!
//! MPI matches in the order of posting, but a receive's message is known only when it completes, and requests complete
//! in any order. So an operation is held until every earlier one that could have had the same source and tag is out.

use std::collections::{VecDeque, hash_map::Entry};

use commtrace_format::{Direction, Envelope, peer};
use rustc_hash::FxHashMap;

use super::End;

/// Past this many finished operations behind unfinished ones, the unfinished are taken to have been leaked.
const MAX_HELD_BACK: usize = 1 << 17;

/// An operation as it was posted, wildcards included.
type Pattern = (Direction, Envelope);

#[derive(Clone, Copy)]
pub struct Ticket {
    pub posted: Envelope,
    number: u64,
}

/// An operation whose turn has come.
pub struct Released {
    pub direction: Direction,
    /// It still has a wildcard if the receive was never seen to finish.
    pub envelope: Envelope,
    pub end: End,
    /// It overlaps a gap, so it keeps its place but cannot be paired.
    pub is_blind: bool,
    /// An unfinished wildcard held later receives back, so their places are not certain.
    pub casts_doubt: bool,
}

struct Held {
    number: u64,
    end: End,
    is_blind: bool,
    /// `None` until it is settled, and then its message's envelope unless it had none.
    outcome: Option<Option<Envelope>>,
}

#[derive(Default)]
struct Queue {
    held: VecDeque<Held>,
    /// Queues whose front waits for this one's.
    waiters: Vec<Pattern>,
}

#[derive(Default)]
pub struct Ordering {
    queues: FxHashMap<Pattern, Queue>,
    spare_queues: Vec<Queue>,
    worklist: Vec<Pattern>,
    posted: u64,
    wildcards: usize,
    held_back: usize,
}

pub fn has_wildcard(envelope: &Envelope) -> bool {
    envelope.peer < 0 || envelope.tag < 0
}

impl Ordering {
    #[inline]
    pub fn post(&mut self, direction: Direction, posted: Envelope, end: End, is_blind: bool) -> Ticket {
        self.posted += 1;
        self.wildcards += usize::from(has_wildcard(&posted));
        let queue =
            self.queues.entry((direction, posted)).or_insert_with(|| self.spare_queues.pop().unwrap_or_default());
        queue.held.push_back(Held { number: self.posted, end, is_blind, outcome: None });
        Ticket { posted, number: self.posted }
    }

    /// Records how an operation ended, and releases all that this lets go.
    #[inline]
    pub fn settle(
        &mut self,
        direction: Direction,
        ticket: Ticket,
        message: Option<Envelope>,
        update: impl FnOnce(&mut End),
        release: &mut impl FnMut(Released),
    ) {
        let pattern = (direction, ticket.posted);
        let Entry::Occupied(mut entry) = self.queues.entry(pattern) else { return };
        let queue = entry.get_mut();
        let Ok(position) = queue.held.binary_search_by_key(&ticket.number, |held| held.number) else { return };
        let held = &mut queue.held[position];
        update(&mut held.end);
        held.outcome = Some(message);
        let (end, is_blind) = (held.end, held.is_blind);

        // Nearly always it is alone, with no wildcard about.
        if queue.held.len() == 1 && queue.waiters.is_empty() && (direction == Direction::Send || self.wildcards == 0) {
            queue.held.clear();
            self.spare_queues.push(entry.remove());
            if let Some(envelope) = message {
                release(Released { direction, envelope, end, is_blind, casts_doubt: false });
            }
            return;
        }
        self.held_back += 1;
        if position == 0 {
            self.drain(pattern, release);
        }
        if self.held_back > MAX_HELD_BACK {
            self.give_up(|queue| queue.held.len() > 1 || !queue.waiters.is_empty(), release);
        }
    }

    /// A gap begins: what is held can no longer be placed among the operations in it.
    pub fn blind_all(&mut self) {
        self.queues.values_mut().flat_map(|queue| &mut queue.held).for_each(|held| held.is_blind = true);
    }

    /// The trace ends.
    pub fn release_all(&mut self, release: &mut impl FnMut(Released)) {
        self.give_up(|_| true, release);
    }

    /// Settles the unfinished operations of some queues as they were posted.
    #[cold]
    fn give_up(&mut self, chosen: impl Fn(&Queue) -> bool, release: &mut impl FnMut(Released)) {
        let mut patterns = Vec::new();
        for (pattern, queue) in self.queues.iter_mut().filter(|(_, queue)| chosen(queue)) {
            for held in queue.held.iter_mut().filter(|held| held.outcome.is_none()) {
                held.outcome = Some(Some(pattern.1));
                self.held_back += 1;
            }
            patterns.push((queue.held.front().map(|held| held.number), *pattern));
        }
        patterns.sort_unstable_by_key(|&(number, _)| number);
        patterns.into_iter().for_each(|(_, pattern)| self.drain(pattern, release));
    }

    fn drain(&mut self, first: Pattern, release: &mut impl FnMut(Released)) {
        self.worklist.push(first);
        while let Some(pattern) = self.worklist.pop() {
            while self.release_front(pattern, release) {}
        }
    }

    /// Whether a receive that was seen to finish comes next in this queue, or is in one that waits for it.
    #[cold]
    fn holds_back_finished(&self, pattern: Pattern) -> bool {
        let Some(queue) = self.queues.get(&pattern) else { return false };
        let waiting = queue.waiters.iter().filter_map(|waiter| self.queues.get(waiter)).flat_map(|queue| &queue.held);
        queue.held.get(1).into_iter().chain(waiting).any(|held| held.end.is_observed)
    }

    fn release_front(&mut self, pattern: Pattern, release: &mut impl FnMut(Released)) -> bool {
        let Some(&Held { number, outcome: Some(message), .. }) =
            self.queues.get(&pattern).and_then(|queue| queue.held.front())
        else {
            return false;
        };
        let direction = pattern.0;
        if let (Direction::Receive, Some(message)) = (direction, message.filter(|message| !has_wildcard(message))) {
            for (peer, tag) in [
                (message.peer, message.tag),
                (peer::ANY, message.tag),
                (message.peer, peer::ANY),
                (peer::ANY, peer::ANY),
            ] {
                let rival = (direction, Envelope { peer, tag, ..message });
                if rival != pattern
                    && let Some(queue) = self.queues.get_mut(&rival)
                    && queue.held.front().is_some_and(|held| held.number < number)
                {
                    queue.waiters.push(pattern);
                    return false;
                }
            }
        }
        let casts_doubt = message.is_some_and(|message| has_wildcard(&message)) && self.holds_back_finished(pattern);
        let Entry::Occupied(mut entry) = self.queues.entry(pattern) else { return false };
        let queue = entry.get_mut();
        let Some(Held { end, is_blind, .. }) = queue.held.pop_front() else { return false };
        if let Some(envelope) = message {
            release(Released { direction, envelope, end, is_blind, casts_doubt });
        }
        self.worklist.append(&mut queue.waiters);
        self.wildcards -= usize::from(has_wildcard(&pattern.1));
        self.held_back -= 1;
        if queue.held.is_empty() {
            self.spare_queues.push(entry.remove());
            return false;
        }
        true
    }
}
