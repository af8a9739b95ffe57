//! Puts a process's operations back in the order that decides how they match.
//!
//! Receives match in the order of posting, but a receive's message is known only when it completes, and requests complete
//! in any order. So an operation is held until every earlier one that could have had the same source and tag is out.

use std::collections::VecDeque;

use commtrace_format::{Direction, Envelope, peer};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::End;

/// Past this many finished operations behind unfinished ones, the unfinished are taken to have been leaked.
const MAX_HELD_BACK: usize = 1 << 17;
/// Empty queues are kept for the next operation like theirs, until there are this many more queues than operations.
const MAX_IDLE_QUEUES: usize = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ticket {
    queue: usize,
    number: u64,
}

/// An operation that no earlier one holds back any longer.
pub(crate) struct Released<'a> {
    pub direction: Direction,
    /// It still has a wildcard if the receive was never seen to finish.
    pub envelope: Envelope,
    pub end: &'a End,
    /// It overlaps a gap, so it keeps its place but cannot be paired.
    pub is_blind: bool,
    /// It is an unfinished wildcard, and finished receives are held back, so their places are not certain.
    pub casts_doubt: bool,
}

#[derive(Serialize, Deserialize)]
struct Held {
    number: u64,
    is_blind: bool,
    /// `None` until it is settled, and then its message unless it had none.
    outcome: Option<Option<(Envelope, End)>>,
}

/// The operations that were posted alike, wildcards included.
#[derive(Serialize, Deserialize)]
struct Queue {
    direction: Direction,
    posted: Envelope,
    held: VecDeque<Held>,
    /// Queues whose front waits for this one's.
    waiters: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ordering {
    queues: Vec<Queue>,
    by_pattern: FxHashMap<(Direction, Envelope), usize>,
    /// The different sets of tag bits that queues ignore.
    masks: Vec<i64>,
    unused_queues: Vec<usize>,
    worklist: Vec<usize>,
    posted: u64,
    held: usize,
    wildcards: usize,
    held_back: usize,
    /// Those of them that are receives, and were seen to finish.
    observed_held_back: usize,
}

impl Ordering {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.held == 0
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, direction: Direction, posted: Envelope, is_blind: bool) -> Ticket {
        self.posted += 1;
        self.held += 1;
        self.wildcards += usize::from(posted.has_wildcard());
        let queue =
            self.by_pattern.get(&(direction, posted)).copied().unwrap_or_else(|| self.new_queue(direction, posted));
        self.queues[queue].held.push_back(Held { number: self.posted, is_blind, outcome: None });
        Ticket { queue, number: self.posted }
    }

    fn new_queue(&mut self, direction: Direction, posted: Envelope) -> usize {
        if self.by_pattern.len() > 2 * self.held + MAX_IDLE_QUEUES {
            let idle = self.by_pattern.extract_if(|_, queue| self.queues[*queue].held.is_empty());
            self.unused_queues.extend(idle.map(|(_, queue)| queue));
            self.masks = self.by_pattern.keys().map(|(_, posted)| posted.ignored).sorted_unstable().dedup().collect();
        }
        if let Err(place) = self.masks.binary_search(&posted.ignored) {
            self.masks.insert(place, posted.ignored);
        }
        let index = self.unused_queues.pop().unwrap_or_else(|| {
            self.queues.push(Queue { direction, posted, held: VecDeque::new(), waiters: Vec::new() });
            self.queues.len() - 1
        });
        (self.queues[index].direction, self.queues[index].posted) = (direction, posted);
        self.by_pattern.insert((direction, posted), index);
        index
    }

    /// Records how an operation ended, and releases all that this lets go.
    #[inline(always)]
    pub(crate) fn settle(
        &mut self,
        ticket: Ticket,
        message: Option<Envelope>,
        end: &End,
        release: &mut impl FnMut(Released),
    ) {
        let queue = &mut self.queues[ticket.queue];
        let direction = queue.direction;
        // Nearly always it is alone, with no wildcard about.
        if (queue.held.len(), self.wildcards) == (1, 0)
            && queue.held[0].number == ticket.number
            && queue.waiters.is_empty()
        {
            let is_blind = queue.held[0].is_blind;
            queue.held.clear();
            self.held -= 1;
            if let Some(envelope) = message {
                release(Released { direction, envelope, end, is_blind, casts_doubt: false });
            }
        } else {
            self.settle_among_others(ticket, message.map(|message| (message, *end)), release);
        }
    }

    #[inline(never)]
    fn settle_among_others(
        &mut self,
        ticket: Ticket,
        message: Option<(Envelope, End)>,
        release: &mut impl FnMut(Released),
    ) {
        let held = &mut self.queues[ticket.queue].held;
        let position = held.binary_search_by_key(&ticket.number, |held| held.number);
        // It may have been given up already.
        let Some(position) = position.ok().filter(|&position| held[position].outcome.is_none()) else { return };
        held[position].outcome = Some(message);
        let is_receive = self.queues[ticket.queue].direction == Direction::Receive;
        self.observed_held_back += usize::from(is_receive && message.is_some_and(|(_, end)| end.is_observed));
        self.held_back += 1;
        if position == 0 {
            self.drain(ticket.queue, release);
        }
        if self.held_back > MAX_HELD_BACK {
            self.give_up_leaked(release);
        }
    }

    /// A gap begins: what is held can no longer be placed among the operations in it.
    pub(crate) fn blind_all(&mut self) {
        self.queues.iter_mut().flat_map(|queue| &mut queue.held).for_each(|held| held.is_blind = true);
    }

    /// Lets the unfinished operations that others wait for take their places as they were posted.
    #[cold]
    fn give_up_leaked(&mut self, release: &mut impl FnMut(Released)) {
        for queue in self.queues.iter_mut().filter(|queue| queue.held.len() > 1 || !queue.waiters.is_empty()) {
            for held in queue.held.iter_mut().filter(|held| held.outcome.is_none()) {
                (held.outcome, held.is_blind) = (Some(Some((queue.posted, End::default()))), true);
                self.held_back += 1;
            }
        }
        (0..self.queues.len()).for_each(|queue| self.drain(queue, release));
    }

    fn drain(&mut self, first: usize, release: &mut impl FnMut(Released)) {
        self.worklist.push(first);
        while let Some(queue) = self.worklist.pop() {
            while self.release_front(queue, release) {}
        }
    }

    /// The queue of a receive that was posted before `number`, and could have taken `message`.
    fn rival(&self, own: Envelope, number: u64, message: Envelope) -> Option<usize> {
        let pattern = |peer, ignored| Envelope { peer, tag: message.tag | ignored, ignored, ..message };
        (self.masks.iter().flat_map(|&ignored| [pattern(message.peer, ignored), pattern(peer::ANY, ignored)]))
            .filter(|&rival| rival != own)
            .filter_map(|rival| self.by_pattern.get(&(Direction::Receive, rival)).copied())
            .find(|&queue| self.queues[queue].held.front().is_some_and(|held| held.number < number))
    }

    fn release_front(&mut self, index: usize, release: &mut impl FnMut(Released)) -> bool {
        let queue @ &Queue { direction, posted, .. } = &self.queues[index];
        let Some(&Held { number, is_blind, outcome: Some(message) }) = queue.held.front() else { return false };
        if let Some((envelope, end)) = message {
            let may_have_rival =
                direction == Direction::Receive && self.held > 1 && self.wildcards > 0 && !envelope.has_wildcard();
            if let Some(rival) = may_have_rival.then(|| self.rival(posted, number, envelope)).flatten() {
                self.queues[rival].waiters.push(index);
                return false;
            }
            let casts_doubt = envelope.has_wildcard() && self.observed_held_back > 0;
            self.observed_held_back -= usize::from(direction == Direction::Receive && end.is_observed);
            release(Released { direction, envelope, end: &end, is_blind, casts_doubt });
        }
        let queue = &mut self.queues[index];
        queue.held.pop_front();
        self.worklist.append(&mut queue.waiters);
        self.wildcards -= usize::from(posted.has_wildcard());
        self.held_back -= 1;
        self.held -= 1;
        true
    }
}
