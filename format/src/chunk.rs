//! What a chunk says about itself.

use serde::{Deserialize, Serialize};

/// A reading of the process's counter. The analyzer turns it into nanoseconds with [`ClockSample`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticks(pub u64);

impl Ticks {
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// One buffer of a process. A thread that ends hands its location to the next thread that starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LocationId(pub u32);

/// Three clocks read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockSample {
    pub ticks: Ticks,
    pub monotonic_ns: u64,
    pub unix_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkHeader {
    pub location: LocationId,
    /// Counts the location's chunks from 0. A number that is skipped was lost.
    pub sequence: u64,
    /// One more than `sequence`, except in a digest of several chunks.
    pub next_sequence: u64,
    /// The program's own calls in the location's earlier chunks, which tells how many a gap held.
    pub calls_before: u64,
    pub calls: u64,
    /// What the first record's time is counted from.
    pub start: Ticks,
    pub end: Ticks,
    /// Recording was paused: the calls only keep matching in step, and belong in no total.
    pub paused: bool,
    pub sample: Option<ClockSample>,
}

impl ChunkHeader {
    pub fn to_label(&self) -> Vec<u8> {
        crate::block::serialize(self)
    }

    pub fn from_label(label: &[u8]) -> Option<Self> {
        postcard::from_bytes(label).ok()
    }
}
