//! Finds late senders and late receivers, from each matched message and the calls in which its two ends completed.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use commtrace_format::Layer;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    BlockingInterval, Dependencies, Dependency, Log, MIN_STALL_NS, Point, Proof, Route, Shape, Source, Transit,
    WaitKind, log::Post,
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

#[derive(Serialize, Deserialize)]
struct Operation {
    posted: Point,
    interval: Option<BlockingInterval>,
    is_synchronous: bool,
    is_buffered: bool,
    is_complete: bool,
    /// Its send and its receive may be matched in different shards.
    unmatched_ends: AtomicI32,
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
    /// By their notes, the sends that have yet to complete, each with its receive and its message.
    receivers: FxHashMap<u32, (Receive, Pair)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Receive {
    posted: Point,
    interval: Option<BlockingInterval>,
}

impl Operation {
    fn is_over(&self) -> bool {
        self.is_complete && self.unmatched_ends.load(Relaxed) <= 0
    }

    fn lasts_until(&self, time: Nanos) -> bool {
        !self.is_over() && (!self.is_complete || self.interval.is_some_and(|interval| interval.span.end >= time))
    }
}

impl Operations {
    #[inline(always)]
    fn position(&self, note: u32) -> usize {
        (note.wrapping_sub(self.first) & !HAS_NOTE) as usize
    }

    #[inline(always)]
    fn get(&self, note: u32) -> Option<&Operation> {
        self.recent.get(self.position(note)).or_else(|| self.old.get(&note))
    }

    fn observe(&mut self, log: &Log, found: &mut Found) {
        for &point in &log.returns {
            self.returns.insert(self.returns.partition_point(|it| it.time <= point.time), point);
        }
        self.recent.extend(log.posts.iter().map(|&Post { arrival, ends, is_synchronous, is_buffered }| Operation {
            posted: arrival,
            is_synchronous,
            is_buffered,
            interval: None,
            is_complete: false,
            unmatched_ends: AtomicI32::new(ends.into()),
            has_receiver_in_waiting: false,
        }));
        for (note, interval) in &log.completions {
            let position = self.position(*note);
            let operation = self.recent.get_mut(position).or_else(|| self.old.get_mut(note));
            // A probe comes first, and is where its receive waited.
            let Some(operation) = operation.filter(|it| !it.is_complete) else { continue };
            (operation.interval, operation.is_complete) = (*interval, true);
            if operation.has_receiver_in_waiting
                && let Some((receive, pair)) = self.receivers.remove(note)
            {
                wait_after_sending(operation, &receive, &pair, found);
            }
        }
    }

    fn await_completion(&mut self, note: u32, receiver: (Receive, Pair)) {
        let position = self.position(note);
        if let Some(operation) = self.recent.get_mut(position).or_else(|| self.old.get_mut(&note)) {
            operation.has_receiver_in_waiting = true;
        }
        self.receivers.insert(note, receiver);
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

/// What one shard has found in a round.
#[derive(Default)]
struct Found {
    dependencies: Dependencies,
    stalls: Vec<Stall>,
    /// The receives of sends that have yet to complete.
    receivers: Vec<(Receive, Pair)>,
    transits: Vec<Transit>,
}

pub(crate) struct Messages<'a> {
    job: &'a Job,
    /// In the order of the job's members.
    ranks: Vec<Operations>,
    stalls: Vec<Stall>,
}

impl Saved for Messages<'_> {
    saved_fields! {
        values: ranks, stalls;
        parts:;
        unsaved: job;
    }
}

impl<'a> Messages<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        Self { job, ranks: job.members.iter().map(|_| Operations::default()).collect(), stalls: Vec::new() }
    }

    /// Takes a round's logs by rank, and then its pairs by shard, each in parallel. What was posted before `settled` and has no
    /// match in sight is forgotten. Gives the messages that `crosses_hosts` picks.
    pub(crate) fn take(
        &mut self,
        logs: &[Log],
        pairs: &[Vec<Pair>],
        settled: Nanos,
        crosses_hosts: impl Fn(&Transit) -> bool + Sync,
        dependencies: &mut Dependencies,
    ) -> Vec<Transit> {
        let mut by_member = vec![None; self.ranks.len()];
        logs.iter()
            .for_each(|log| self.job.member_index(log.rank).into_iter().for_each(|it| by_member[it] = Some(log)));
        let ranks = self.ranks.par_iter_mut().zip(by_member).filter_map(|(operations, log)| Some((operations, log?)));
        let observe = |mut found, (operations, log): (&mut Operations, _)| {
            operations.trim(settled);
            operations.observe(log, &mut found);
            found
        };
        let wants_edges = dependencies.edges.is_some();
        let new_found = || Found { dependencies: Dependencies::new(wants_edges), ..Found::default() };
        let mut all: Vec<Found> = ranks.fold(new_found, observe).collect();
        all.par_extend(pairs.par_iter().map(|pairs| {
            let mut found = new_found();
            pairs.iter().for_each(|pair| _ = self.pair(pair, &crosses_hosts, &mut found));
            found
        }));
        let mut transits = Vec::new();
        for mut found in all {
            dependencies.append(found.dependencies);
            self.stalls.append(&mut found.stalls);
            transits.append(&mut found.transits);
            for receiver @ (_, Pair { send: (rank, note), .. }) in found.receivers {
                self.job.member_index(rank).into_iter().for_each(|it| self.ranks[it].await_completion(note, receiver));
            }
        }
        transits
    }

    #[inline(always)]
    fn pair(&self, pair: &Pair, crosses_hosts: impl Fn(&Transit) -> bool, found: &mut Found) -> Option<()> {
        let matched = |(rank, note)| {
            let operation = self.ranks[self.job.member_index(rank)?].get(note)?;
            operation.unmatched_ends.fetch_sub(1, Relaxed);
            Some(operation)
        };
        let ((send, &Operation { posted, interval, .. }), bytes) =
            (matched(pair.send).zip(matched(pair.receive))?, pair.bytes);
        if let Some(interval) = interval {
            let (kind, proof) = (WaitKind::LateSender, Proof::Certain);
            found.dependencies.add(Dependency { interval, cause: send.posted, kind, proof, bytes, group: None });
            found.dependencies.add_edge(interval, bytes, || (Source::at(send.posted), Route::Receive(posted.time)));
            if interval.span.end.since(interval.span.begin.max(send.posted.time)) > MIN_STALL_NS {
                found.stalls.push(Stall { interval, partner: pair.send.0, kind, receive_posted: posted.time, bytes });
            }
            let transit =
                Transit { sender: send.posted.location, under_way: send.posted.time.max(posted.time), interval, bytes };
            found.transits.extend(Some(transit).filter(crosses_hosts));
        }
        match send.is_complete {
            true => wait_after_sending(send, &Receive { posted, interval }, pair, found),
            false => found.receivers.push((Receive { posted, interval }, *pair)),
        }
        Some(())
    }

    /// Forgets the operations that are over, so that a checkpoint does not hold them.
    pub(crate) fn trim(&mut self, settled: Nanos) {
        self.ranks.par_iter_mut().for_each(|operations| operations.trim(settled));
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

    pub(crate) fn forget_before(&mut self, time: Nanos, dependencies: &mut Dependencies) {
        for stall in Vec::from_iter(self.stalls.extract_if(.., |it| it.interval.span.end < time)) {
            self.wait_for_return(stall).into_iter().for_each(|dependency| dependencies.add(dependency));
        }
        self.ranks.par_iter_mut().for_each(|operations| {
            operations.trim(time);
            operations.old.retain(|_, operation| operation.lasts_until(time));
            operations.receivers.retain(|_, (receive, _)| receive.interval.is_some_and(|it| it.span.end >= time));
        });
    }
}

/// Many runtimes move a large message only while both ends are inside a call.
#[inline(always)]
fn wait_after_sending(
    send: &Operation,
    receive: &Receive,
    pair: &Pair,
    Found { dependencies, stalls, .. }: &mut Found,
) {
    let (Some(sending), &Pair { receive: (partner, _), bytes, .. }) = (send.interval, pair) else { return };
    if sending.span.length() > MIN_STALL_NS && !send.is_buffered {
        let (kind, receive_posted) = (WaitKind::LateReceiver, receive.posted.time);
        stalls.push(Stall { interval: sending, partner, kind, receive_posted, bytes });
    }
    let may_need_receive = bytes > MAX_EAGER_BYTES || send.is_synchronous;
    if may_need_receive && !send.is_buffered {
        let route = Route::Send(send.posted.time, send.is_synchronous);
        dependencies.add_edge(sending, bytes, || (Source::at(receive.posted), route));
    }
    let mut add = |interval, cause, kind, proof| {
        // A buffered send that takes long is copying its message.
        if !(send.is_buffered && kind == WaitKind::LateReceiver) {
            dependencies.add(Dependency { interval, cause, kind, proof, bytes, group: None });
        }
    };
    let proof = if may_need_receive { Proof::Likely } else { Proof::Stalled };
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
