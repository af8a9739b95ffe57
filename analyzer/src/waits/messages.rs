//! Finds late senders and late receivers, from each matched message and the calls in which its two ends completed.

use std::collections::VecDeque;

use commtrace_format::Layer;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    BlockingInterval, Dependencies, Dependency, Log, MIN_STALL_NS, Point, Proof, Shape, Transit, WaitKind, log::Post,
};
use crate::{
    job::{Job, Nanos, Rank},
    ops::End,
    replay::MessageSink,
    saved::{Saved, saved_fields},
};

const HAS_NOTE: u32 = 1 << 31;
/// Runtimes send so much without waiting for the receiver, unless their buffers are full.
const MAX_EAGER_BYTES: u64 = 256;

/// A note counts its rank's posts, and wraps. 0 is none.
#[inline(always)]
pub(crate) fn note_of(count: u32) -> u32 {
    count | HAS_NOTE
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pair {
    send: (Rank, u32),
    receive: (Rank, u32),
    bytes: u64,
}

#[derive(Default)]
pub(crate) struct Pairs(pub Vec<Pair>);

impl MessageSink for Pairs {
    #[inline(always)]
    fn message(&mut self, _: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        if send.notes.wait != 0 && receive.notes.wait != 0 {
            self.0.push(Pair { send: (from, send.notes.wait), receive: (to, receive.notes.wait), bytes: send.bytes });
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Operation {
    posted: Point,
    interval: Option<BlockingInterval>,
    is_synchronous: bool,
    is_buffered: bool,
    is_complete: bool,
    unmatched_ends: u8,
    /// Its send was matched before it completed.
    has_receiver_in_waiting: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Operations {
    /// In the order of their notes, from `first`.
    recent: VecDeque<Operation>,
    first: u32,
    /// Those that outlived the ones around them.
    old: FxHashMap<u32, Operation>,
    /// The calls that came after a pause, in order.
    returns: VecDeque<Point>,
}

impl Operation {
    fn is_over(&self) -> bool {
        self.is_complete && self.unmatched_ends == 0
    }

    fn lasts_until(&self, time: Nanos) -> bool {
        !self.is_over() && (!self.is_complete || self.interval.is_some_and(|interval| interval.span.end >= time))
    }
}

impl Operations {
    #[inline(always)]
    fn get(&mut self, note: u32) -> Option<&mut Operation> {
        self.recent.get_mut((note.wrapping_sub(self.first) & !HAS_NOTE) as usize).or_else(|| self.old.get_mut(&note))
    }

    /// Drops what is over from the front, and what was posted before `time` and has no match in sight.
    fn trim(&mut self, time: Nanos) {
        while let Some(oldest) = self.recent.pop_front_if(|it| it.is_over() || it.posted.time < time) {
            if oldest.lasts_until(time) {
                self.old.insert(note_of(self.first), oldest);
            }
            self.first = self.first.wrapping_add(1);
        }
        // The last one may have ended an interval that is still to be judged.
        self.returns.drain(..self.returns.partition_point(|point| point.time < time).saturating_sub(1));
    }
}

/// An end of a message whose call took long. It may have needed the other end's rank to come back from its own work.
#[derive(Serialize, Deserialize)]
struct Stall {
    interval: BlockingInterval,
    partner: Rank,
    kind: WaitKind,
    receive_posted: Nanos,
    bytes: u64,
}

pub(crate) struct Messages<'a> {
    job: &'a Job,
    /// In the order of the job's members.
    ranks: Vec<Operations>,
    /// The receives of sends that have yet to complete, each with its message.
    receivers: FxHashMap<(Rank, u32), (Operation, Pair)>,
    stalls: Vec<Stall>,
}

impl Saved for Messages<'_> {
    saved_fields! {
        values: ranks, receivers, stalls;
        parts:;
        unsaved: job;
    }
}

impl<'a> Messages<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        let ranks = job.members.iter().map(|_| Operations::default()).collect();
        Self { job, ranks, receivers: FxHashMap::default(), stalls: Vec::new() }
    }

    #[inline(always)]
    fn operation(&mut self, (rank, note): (Rank, u32)) -> Option<&mut Operation> {
        self.ranks[self.job.member_index(rank)?].get(note)
    }

    pub(crate) fn observe(&mut self, log: &Log, dependencies: &mut Dependencies) {
        let Some(operations) = self.job.member_index(log.rank).map(|index| &mut self.ranks[index]) else { return };
        for &point in &log.returns {
            operations.returns.insert(operations.returns.partition_point(|it| it.time <= point.time), point);
        }
        operations.recent.extend(log.posts.iter().map(|&Post { arrival, ends, is_synchronous, is_buffered }| {
            Operation {
                posted: arrival,
                is_synchronous,
                is_buffered,
                interval: None,
                is_complete: false,
                unmatched_ends: ends,
                has_receiver_in_waiting: false,
            }
        }));
        for &(note, interval) in &log.completions {
            // A probe comes first, and is where its receive waited.
            let Some(operation) = operations.get(note).filter(|it| !it.is_complete) else { continue };
            (operation.interval, operation.is_complete) = (interval, true);
            if operation.has_receiver_in_waiting
                && let Some((receive, pair)) = self.receivers.remove(&(log.rank, note))
            {
                wait_after_sending(operation, &receive, &pair, dependencies, &mut self.stalls);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn pair(&mut self, pair: &Pair, dependencies: &mut Dependencies) -> Option<Transit> {
        let mut matched = |end| {
            let operation = self.operation(end)?;
            operation.unmatched_ends = operation.unmatched_ends.saturating_sub(1);
            operation.has_receiver_in_waiting |= end == pair.send && !operation.is_complete;
            Some(*operation)
        };
        let (Some(send), Some(receive), bytes) = (matched(pair.send), matched(pair.receive), pair.bytes) else {
            return None;
        };
        if let Some(interval) = receive.interval {
            let (kind, proof) = (WaitKind::LateSender, Proof::Certain);
            dependencies.add(Dependency { interval, cause: send.posted, kind, proof, bytes, group: None });
            if interval.span.end.since(interval.span.begin.max(send.posted.time)) > MIN_STALL_NS {
                let (partner, receive_posted) = (pair.send.0, receive.posted.time);
                self.stalls.push(Stall { interval, partner, kind, receive_posted, bytes });
            }
        }
        match send.is_complete {
            true => wait_after_sending(&send, &receive, pair, dependencies, &mut self.stalls),
            false => _ = self.receivers.insert(pair.send, (receive, *pair)),
        }
        let under_way = send.posted.time.max(receive.posted.time);
        Some(Transit { sender: send.posted.location, under_way, interval: receive.interval?, bytes })
    }

    /// Any call lets a runtime move messages and empty its buffers. So a stall waited for the call with which its partner came
    /// back, if it ended soon after that.
    fn wait_for_return(&self, Stall { interval, partner, kind, receive_posted, bytes }: Stall) -> Option<Dependency> {
        let returns = &self.ranks[self.job.member_index(partner)?].returns;
        let cause = *returns.get(returns.partition_point(|point| point.time < interval.span.end).checked_sub(1)?)?;
        let soon_ns = (interval.span.length() / 4).max(MIN_STALL_NS.saturating_add(bytes));
        let proof = if receive_posted < cause.time { Proof::NoProgress } else { Proof::Stalled };
        (interval.span.end.since(cause.time) <= soon_ns && interval.shape != Shape::Assumed).then_some(Dependency {
            interval,
            cause,
            kind,
            proof,
            bytes,
            group: None,
        })
    }

    pub(crate) fn trim(&mut self, rank: Rank, time: Nanos) {
        self.job.member_index(rank).into_iter().for_each(|index| self.ranks[index].trim(time));
    }

    pub(crate) fn forget_before(&mut self, time: Nanos, dependencies: &mut Dependencies) {
        for stall in Vec::from_iter(self.stalls.extract_if(.., |it| it.interval.span.end < time)) {
            self.wait_for_return(stall).into_iter().for_each(|dependency| dependencies.add(dependency));
        }
        for operations in &mut self.ranks {
            operations.trim(time);
            operations.old.retain(|_, operation| operation.lasts_until(time));
        }
        self.receivers.retain(|_, (receive, _)| receive.interval.is_some_and(|it| it.span.end >= time));
    }
}

/// Many runtimes move a large message only while both ends are inside a call.
#[inline(always)]
fn wait_after_sending(
    send: &Operation,
    receive: &Operation,
    pair: &Pair,
    dependencies: &mut Dependencies,
    stalls: &mut Vec<Stall>,
) {
    let (Some(sending), &Pair { receive: (partner, _), bytes, .. }) = (send.interval, pair) else { return };
    if sending.span.length() > MIN_STALL_NS && !send.is_buffered {
        let (kind, receive_posted) = (WaitKind::LateReceiver, receive.posted.time);
        stalls.push(Stall { interval: sending, partner, kind, receive_posted, bytes });
    }
    let mut add = |interval, cause, kind, proof| {
        // A buffered send that takes long is copying its message.
        if !(send.is_buffered && kind == WaitKind::LateReceiver) {
            dependencies.add(Dependency { interval, cause, kind, proof, bytes, group: None });
        }
    };
    let proof = if bytes > MAX_EAGER_BYTES || send.is_synchronous { Proof::Likely } else { Proof::Stalled };
    add(sending, receive.posted, WaitKind::LateReceiver, proof);
    let Some(receiving) = receive.interval else { return };
    let (early, late, kind) = match sending.span.begin < receiving.span.begin {
        true => (sending, receiving, WaitKind::LateReceiver),
        false => (receiving, sending, WaitKind::LateSender),
    };
    let under_way = early.span.begin.max(send.posted.time).max(receive.posted.time);
    if late.span.begin.since(under_way) > MIN_STALL_NS {
        add(early, late.start(), kind, Proof::NoProgress);
    }
}
