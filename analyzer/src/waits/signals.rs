//! Waits for epochs, locks, remote writes and messages between GPUs. One location signals such an event, and another
//! waits for the latest signal of its kind.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{BlockingInterval, Dependencies, Dependency, Log, Point, Proof, Route, Source, WaitKind};
use crate::{
    job::{GroupIndex, Job, Member, Nanos, Rank},
    ops::{Epoch, Execution, Kind},
};

/// One end of a message between devices, with how many came before it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Link {
    pub group: GroupIndex,
    pub from: Rank,
    pub to: Rank,
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Key {
    ExposureOpened(Epoch),
    AccessClosed(Epoch),
    /// Each with the run of its graph.
    Sent(Link, u32),
    Received(Link, u32),
    /// A lock on a target, or on all, was given up. With `is_exclusive`, only an exclusive one counts.
    Unlocked {
        window: GroupIndex,
        target: Option<Rank>,
        is_exclusive: bool,
    },
    WrittenTo(Rank),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Signal(pub Key, pub Point);

/// With the bytes that it is about.
#[derive(Serialize, Deserialize)]
pub(crate) struct Awaited(pub Key, pub BlockingInterval, pub u64);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Signals {
    signals: Vec<Signal>,
    awaited: Vec<Awaited>,
    latest: FxHashMap<Key, Point>,
}

impl Signals {
    pub(crate) fn observe(&mut self, log: &mut Log) {
        self.signals.append(&mut log.signals);
        self.awaited.append(&mut log.awaited);
    }

    /// Finds the causes of the intervals that end before `time`, and forgets the signals from before `oldest`.
    pub(crate) fn settle(&mut self, oldest: Nanos, time: Nanos, dependencies: &mut Dependencies) {
        self.signals.sort_by_key(|Signal(_, point)| (point.time, point.location));
        self.awaited.sort_by_key(|Awaited(_, interval, _)| interval.span.end);
        let due = self.signals.partition_point(|Signal(_, point)| point.time < time);
        let mut signals = self.signals.drain(..due).map(|Signal(key, point)| (key, point)).peekable();
        let due = self.awaited.partition_point(|Awaited(_, interval, _)| interval.span.end < time);
        for Awaited(key, interval, bytes) in self.awaited.drain(..due) {
            self.latest.extend(std::iter::from_fn(|| signals.next_if(|(_, point)| point.time <= interval.span.end)));
            let (kind, proof) = match key {
                Key::ExposureOpened(_) => (WaitKind::LatePost, Proof::Certain),
                Key::AccessClosed(_) => (WaitKind::LateComplete, Proof::Certain),
                Key::Sent(..) | Key::WrittenTo(_) => (WaitKind::LateSender, Proof::Certain),
                Key::Received(..) => (WaitKind::LateReceiver, Proof::Likely),
                Key::Unlocked { .. } => (WaitKind::LockContention, Proof::Certain),
            };
            if let Some(&cause) = self.latest.get(&key) {
                dependencies.add(Dependency { interval, cause, kind, proof, bytes, group: None });
                dependencies.add_edge(interval, bytes, || (Source::at(cause), Route::Signal));
            }
        }
        self.latest.extend(signals);
        self.latest.retain(|_, point| point.time >= oldest);
    }
}

pub(crate) fn on_device(
    job: &Job,
    member: &Member,
    Execution { work, call, replay, .. }: &Execution,
    interval: BlockingInterval,
    log: &mut Log,
) {
    let (Kind::Send(peer) | Kind::Receive(peer)) = work.kind else { return };
    let ends = job.peer_rank(member, work.group, peer).zip(member.group_index(work.group));
    let Some(((peer, group), number)) = ends.zip(call.and_then(|call| call.place_in_channel)) else { return };
    let is_send = matches!(work.kind, Kind::Send(_));
    let (from, to) = if is_send { (member.rank, peer) } else { (peer, member.rank) };
    let link = Link { group, from, to, number };
    let (sent, received) = (Key::Sent(link, *replay), Key::Received(link, *replay));
    let (own, other) = if is_send { (sent, received) } else { (received, sent) };
    log.signals.push(Signal(own, interval.start()));
    log.awaited.push(Awaited(other, interval, work.bytes));
}
