//! The tree of tracks. They are plain tracks, because Perfetto cannot be told to put process tracks in numeric order.

use commtrace_format::LaneId;

use super::proto::{CounterDescriptor, EXPLICIT_ORDER, TrackDescriptor, UNIT_BYTES};
use crate::model::{Member, Rank};

const ROOT: u64 = 1;

/// A rank's tracks, in the order they are shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Track {
    Rank,
    Regions(LaneId),
    Thread(LaneId),
    /// One row of requests. Perfetto merges siblings of one name into a track with several rows.
    Requests(u32),
    Sent,
    Received,
}

impl Track {
    #[inline]
    pub fn uuid(self, rank: Rank) -> u64 {
        let (kind, number) = match self {
            Self::Rank => (0, 0),
            Self::Sent => (0, 1),
            Self::Received => (0, 2),
            Self::Thread(lane) => (1, lane.0),
            Self::Regions(lane) => (2, lane.0),
            Self::Requests(row) => (3, row),
        };
        // The rank lies lowest, which keeps the ids short as varints.
        u64::from(number) << 27 | u64::from(rank.0 + 1) << 2 | kind
    }

    pub fn describe(self, member: &Member) -> TrackDescriptor {
        let (rank, last) = (member.rank, i32::MAX);
        let beside = |lane: LaneId, place: i32| (lane.0 as i32).saturating_mul(2).saturating_add(place);
        let (name, order) = match self {
            Self::Rank => (format!("Rank {} ({})", rank.0, member.trace.description.host), rank.0 as i32),
            Self::Thread(lane) => (format!("Thread {}", lane.0), beside(lane, 0)),
            Self::Regions(lane @ LaneId(0)) => ("Regions".into(), beside(lane, 1)),
            Self::Regions(lane) => (format!("Regions of thread {}", lane.0), beside(lane, 1)),
            Self::Requests(_) => ("Requests".into(), last - 2),
            Self::Sent => ("MPI Comm Send".into(), last - 1),
            Self::Received => ("MPI Comm Recv".into(), last),
        };
        TrackDescriptor {
            uuid: Some(self.uuid(rank)),
            name: Some(name),
            parent: Some(if self == Self::Rank { ROOT } else { Self::Rank.uuid(rank) }),
            counter: matches!(self, Self::Sent | Self::Received)
                .then_some(CounterDescriptor { unit: Some(UNIT_BYTES) }),
            child_ordering: (self == Self::Rank).then_some(EXPLICIT_ORDER),
            sibling_order: Some(order),
        }
    }
}

pub fn root() -> TrackDescriptor {
    TrackDescriptor {
        uuid: Some(ROOT),
        name: Some("Ranks".into()),
        child_ordering: Some(EXPLICIT_ORDER),
        ..TrackDescriptor::default()
    }
}
