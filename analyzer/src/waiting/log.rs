//! What the ranks hand to the sequencer, and what it makes of that.

use serde::{Deserialize, Serialize};

use super::{
    PlaceId, Point, Stay, Stretch, WaitKind,
    messages::Pair,
    signals::{Awaited, Signal},
    turns::Turn,
};
use crate::model::{GroupIndex, Nanos, Rank};

/// One rank's part of a round.
#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    pub rank: Rank,
    pub calls: u64,
    /// In the order of their notes.
    pub posts: Vec<Post>,
    /// By note. An operation that was not seen to complete has no stay.
    pub completions: Vec<(u32, Option<Stay>)>,
    pub parts: Vec<(Turn, Stay)>,
    pub signals: Vec<Signal>,
    pub awaited: Vec<Awaited>,
    pub stretches: Vec<Stretch>,
}

/// A send, a receive, or both.
#[derive(Serialize, Deserialize)]
pub struct Post {
    pub arrival: Point,
    pub ends: u8,
    pub is_synchronous: bool,
}

pub struct Round {
    pub logs: Vec<Log>,
    pub pairs: Vec<Vec<Pair>>,
    /// All calls that begin before it have been read.
    pub frontier: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// The stay could not end before its cause.
    Certain,
    /// It ended after its cause, and runtimes often make it wait for that.
    Likely,
    /// As likely, if it had by then lasted longer than moving its bytes can take.
    Stalled,
}

/// Something that a stay may have waited for.
#[derive(Clone, Copy)]
pub struct Need {
    pub stay: Stay,
    pub cause: Point,
    pub kind: WaitKind,
    pub proof: Proof,
    pub bytes: u64,
    pub meeting: Option<GroupIndex>,
}

#[derive(Default)]
pub struct Needs(pub Vec<Need>);

impl Needs {
    /// Keeps only what came after its stay began.
    #[inline(always)]
    pub fn add(&mut self, need: Need) {
        let Need { stay, cause, proof, .. } = &need;
        if cause.time > stay.span.begin
            && cause.strand != stay.strand
            && (*proof == Proof::Certain || cause.time < stay.span.end)
        {
            self.0.push(need);
        }
    }
}

/// Takes the items, and leaves room for a few more than that.
pub fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(items, Vec::with_capacity(items.len() + items.len() / 8))
}

impl Log {
    pub fn places(&mut self) -> impl Iterator<Item = &mut PlaceId> {
        let Self { rank: _, calls: _, posts, completions, parts, signals, awaited, stretches } = self;
        (posts.iter_mut().map(|post| &mut post.arrival.place))
            .chain(completions.iter_mut().filter_map(|(_, stay)| Some(&mut stay.as_mut()?.place)))
            .chain(parts.iter_mut().flat_map(|(turn, stay)| [&mut turn.arrival.place, &mut stay.place]))
            .chain(signals.iter_mut().map(|Signal(_, point)| &mut point.place))
            .chain(awaited.iter_mut().map(|Awaited(_, stay, _)| &mut stay.place))
            .chain(stretches.iter_mut().map(|stretch| &mut stretch.place))
    }

    pub fn take(&mut self) -> Self {
        Self {
            rank: self.rank,
            calls: std::mem::take(&mut self.calls),
            posts: renew(&mut self.posts),
            completions: renew(&mut self.completions),
            parts: renew(&mut self.parts),
            signals: renew(&mut self.signals),
            awaited: renew(&mut self.awaited),
            stretches: renew(&mut self.stretches),
        }
    }
}
