//! The tree of tracks. They are plain tracks, because Perfetto cannot be told to put process tracks in numeric order.

use commtrace_format::{Layer, Layers, LocationId};

use super::proto::{CounterDescriptor, EXPLICIT_ORDER, TrackDescriptor, UNIT_BYTES};
use crate::{
    job::{Member, Rank},
    ops::Rules,
};

const ROOT: u64 = 1;
pub(crate) const FINDINGS: u64 = 2;
pub(crate) const CRITICAL_PATH: u64 = 3;
/// No rank's track has an id whose bits 2 to 26 are zero.
const NETWORK: u64 = 1 << 27;
pub(crate) const STEPS: u64 = NETWORK + 1;
const LAYER_BITS: u32 = 4;

/// A rank's tracks, in the order they are shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Track {
    Rank,
    Regions(LocationId),
    Thread(LocationId),
    /// The waits of a thread, as another row of its track, or of the device.
    Waits(Option<LocationId>),
    /// One row of requests. Perfetto merges siblings of one name into a track with several rows.
    Requests(Layer, u32),
    /// A row of a stream or the like, which its writer names.
    Device(u32),
    Sent(Layer),
    Received(Layer),
}

impl Track {
    #[inline]
    pub(crate) fn uuid(self, rank: Rank) -> u64 {
        let (kind, number) = match self {
            Self::Rank => (0, 0),
            Self::Sent(layer) => (0, 2 * layer as u32 + 1),
            Self::Received(layer) => (0, 2 * layer as u32 + 2),
            Self::Device(number) => (0, number.saturating_add(4 << LAYER_BITS)),
            Self::Waits(None) => (0, 2 << LAYER_BITS | 1),
            Self::Thread(location) => (1, location.0),
            Self::Regions(location) => (2, location.0 << 1),
            Self::Waits(Some(location)) => (2, location.0 << 1 | 1),
            Self::Requests(layer, row) => (3, row << LAYER_BITS | layer as u32),
        };
        // The rank lies lowest, which keeps the ids short as varints.
        u64::from(number) << 27 | u64::from(rank.0 + 1) << 2 | kind
    }

    pub(crate) fn describe(self, member: &Member) -> TrackDescriptor {
        let rank = member.rank;
        // Each layer's tracks come after the threads, and before those of the layers beneath it.
        let of_layer = |layer: Layer, place: i32| i32::MAX - (4 << LAYER_BITS) + 4 * layer as i32 + place;
        let upper = |layer: Layer| layer.name().to_uppercase();
        let beside = |location: LocationId, place: i32| (location.0 as i32).saturating_mul(2).saturating_add(place);
        let (name, order) = match self {
            Self::Rank => (format!("Rank {} ({})", rank.0, member.trace.description.host), rank.0 as i32),
            Self::Waits(None) => ("GPU waits".into(), (1 << 30) - 1),
            Self::Thread(location) | Self::Waits(Some(location)) => {
                (format!("Thread {}", location.0), beside(location, 0))
            }
            Self::Regions(location @ LocationId(0)) => ("Regions".into(), beside(location, 1)),
            Self::Regions(location) => (format!("Regions of thread {}", location.0), beside(location, 1)),
            Self::Requests(layer, _) if Rules::of(layer).has_requests => ("Requests".into(), of_layer(layer, 0)),
            Self::Requests(layer, _) => (format!("{} requests", upper(layer)), of_layer(layer, 0)),
            Self::Device(_) => (String::new(), 1 << 30),
            Self::Sent(layer) => (format!("{} Comm Send", upper(layer)), of_layer(layer, 1)),
            Self::Received(layer) => (format!("{} Comm Recv", upper(layer)), of_layer(layer, 2)),
        };
        TrackDescriptor {
            uuid: Some(self.uuid(rank)),
            name: Some(name),
            parent: Some(if self == Self::Rank { ROOT } else { Self::Rank.uuid(rank) }),
            counter: matches!(self, Self::Sent(_) | Self::Received(_))
                .then_some(CounterDescriptor { unit: Some(UNIT_BYTES) }),
            child_ordering: (self == Self::Rank).then_some(EXPLICIT_ORDER),
            sibling_order: Some(order),
        }
    }
}

/// The layers whose bytes a rank has counters for.
pub(crate) fn counted_layers(member: &Member) -> Layers {
    let is_counted = |rules: Rules| rules.has_messages || rules.has_symmetric_memory;
    member.trace.layers().iter().filter(|&layer| is_counted(Rules::of(layer))).collect()
}

fn at_top(uuid: u64, name: &str) -> TrackDescriptor {
    TrackDescriptor { uuid: Some(uuid), name: Some(name.into()), ..TrackDescriptor::default() }
}

pub(crate) fn findings() -> TrackDescriptor {
    at_top(FINDINGS, "Findings")
}

pub(crate) fn critical_path() -> TrackDescriptor {
    at_top(CRITICAL_PATH, "Critical path")
}

pub(crate) fn steps() -> TrackDescriptor {
    at_top(STEPS, "Steps")
}

pub(crate) fn network() -> TrackDescriptor {
    at_top(NETWORK, "Network")
}

pub(crate) fn port_uuid(number: u64) -> u64 {
    NETWORK * (number + 2)
}

pub(crate) fn port(number: u64, name: String, is_bytes: bool) -> TrackDescriptor {
    let counter = Some(CounterDescriptor { unit: is_bytes.then_some(UNIT_BYTES) });
    TrackDescriptor { parent: Some(NETWORK), counter, ..at_top(port_uuid(number), &name) }
}

pub(crate) fn root() -> TrackDescriptor {
    TrackDescriptor { child_ordering: Some(EXPLICIT_ORDER), ..at_top(ROOT, "Ranks") }
}
