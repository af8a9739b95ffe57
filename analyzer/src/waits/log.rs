//! The records in which each rank tells when it posted and completed its operations, and the dependencies found in them.

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{
    BlockingInterval, Edge, LocationIndex, PlaceId, Point, RankStep, Route, Segment, Source, WaitKind,
    messages::Pair,
    signals::{Awaited, Signal},
};
use crate::{
    job::{GroupIndex, Nanos, Rank, Span},
    ops::{CollectiveId, CollectivePart},
};

/// One rank's part of a round.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Log {
    pub rank: Rank,
    pub calls: u64,
    /// In the order of their notes.
    pub posts: Vec<Post>,
    /// By note. An operation that was not seen to complete has no interval.
    pub completions: Vec<(u32, Option<BlockingInterval>)>,
    pub parts: Vec<(Part, BlockingInterval)>,
    pub signals: Vec<Signal>,
    pub awaited: Vec<Awaited>,
    pub segments: Vec<Segment>,
    /// The calls that came after a pause.
    pub returns: Vec<Point>,
    pub steps: Vec<(LocationIndex, RankStep)>,
}

/// A send, a receive, or both.
#[derive(Serialize, Deserialize)]
pub(crate) struct Post {
    pub arrival: Point,
    pub ends: u8,
    pub is_synchronous: bool,
    pub is_buffered: bool,
}

/// A rank's part in a collective, and when it entered.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Part {
    pub id: CollectiveId,
    pub own: CollectivePart,
    pub arrival: Point,
}

impl Part {
    pub(crate) fn of(own: CollectivePart, arrival: Point) -> Option<Self> {
        Some(Self { id: own.id?, own, arrival })
    }
}

pub(crate) struct Round {
    pub logs: Vec<Log>,
    pub pairs: Vec<Vec<Pair>>,
    /// All calls that begin before it have been read.
    pub frontier: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Proof {
    /// The interval could not end before its cause.
    Certain,
    /// It ended after its cause, and runtimes often make it wait for that.
    Likely,
    /// As likely, if it had by then lasted longer than moving its bytes can take.
    Stalled,
    /// As `Stalled`, of a message whose ends were both posted. It needed the partner to enter a call.
    NoProgress,
}

/// Something that a blocking interval may have waited for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Dependency {
    pub interval: BlockingInterval,
    pub cause: Point,
    pub kind: WaitKind,
    pub proof: Proof,
    pub bytes: u64,
    /// Where the cause is the last member to arrive at a collective, that collective's group.
    pub group: Option<GroupIndex>,
}

#[derive(SmartDefault, Serialize, Deserialize)]
pub(crate) struct Dependencies {
    pub pending: Vec<Dependency>,
    /// It holds the intervals of all that have been added since it was reset.
    #[default(Span::EMPTY)]
    pub extent: Span,
    /// `None` unless the model wants them.
    #[serde(skip)]
    pub edges: Option<Vec<Edge>>,
}

impl Dependencies {
    pub(crate) fn new(wants_edges: bool) -> Self {
        Self { edges: wants_edges.then(Vec::new), ..Self::default() }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.extent.extend(other.extent);
        self.pending.append(&mut other.pending);
        self.edges.iter_mut().zip(&mut other.edges).for_each(|(all, more)| all.append(more));
    }

    #[inline(always)]
    pub(crate) fn add_edge(&mut self, interval: BlockingInterval, bytes: u64, find: impl FnOnce() -> (Source, Route)) {
        if let Some(edges) = &mut self.edges {
            let (source, route) = find();
            edges.push(Edge { interval, source, route, bytes });
        }
    }

    /// Keeps only a cause that came after its interval began.
    #[inline(always)]
    pub(crate) fn add(&mut self, dependency: Dependency) {
        let Dependency { interval, cause, proof, .. } = &dependency;
        if cause.time > interval.span.begin
            && cause.location != interval.location
            && (*proof == Proof::Certain || cause.time < interval.span.end)
        {
            self.extent.extend(interval.span);
            self.pending.push(dependency);
        }
    }
}

/// Takes the items, and leaves capacity for a few more than that.
pub(crate) fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(items, Vec::with_capacity(items.len() + items.len() / 8))
}

impl Log {
    pub(crate) fn places(&mut self) -> impl Iterator<Item = &mut PlaceId> {
        let Self { rank: _, calls: _, posts, completions, parts, signals, awaited, segments, returns, steps: _ } = self;
        (posts.iter_mut().map(|post| &mut post.arrival.place))
            .chain(completions.iter_mut().filter_map(|(_, interval)| Some(&mut interval.as_mut()?.place)))
            .chain(parts.iter_mut().flat_map(|(part, interval)| [&mut part.arrival.place, &mut interval.place]))
            .chain(signals.iter_mut().map(|Signal(_, point)| &mut point.place))
            .chain(awaited.iter_mut().map(|Awaited(_, interval, _)| &mut interval.place))
            .chain(segments.iter_mut().map(|segment| &mut segment.place))
            .chain(returns.iter_mut().map(|point| &mut point.place))
    }

    pub(crate) fn take(&mut self) -> Self {
        Self {
            rank: self.rank,
            calls: std::mem::take(&mut self.calls),
            posts: renew(&mut self.posts),
            completions: renew(&mut self.completions),
            parts: renew(&mut self.parts),
            signals: renew(&mut self.signals),
            awaited: renew(&mut self.awaited),
            segments: renew(&mut self.segments),
            returns: renew(&mut self.returns),
            steps: renew(&mut self.steps),
        }
    }
}
