//! What the libraries that run collectives on GPUs add to the vocabulary. Their calls only enqueue work on a stream.

use serde::{Deserialize, Serialize};

use crate::{CollectiveKind, Group, GroupId, Layer, TimersOff};

/// A group whose members know only their own places. Its lineage's root is a hash of the id that the program handed round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    pub group: Group,
    pub layer: Layer,
    /// A process that holds several ranks has a device for each.
    pub device: Option<u32>,
    /// The one that it was made from, whose device it has.
    pub parent: Option<GroupId>,
    /// No other launch has this root.
    pub is_unique: bool,
    /// The root by which those members know it that joined when it grew.
    pub alias: Option<u64>,
}

/// What a process tells of its use of a library's profiler interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProfilerEvent {
    /// It did not ask for kernels to be timed.
    TimersOff(TimersOff),
    /// A call that the library did not catch was a broadcast, or went into a graph. Some versions mix up their timers then.
    UncaughtRiskyCall,
}

/// A warning from a library's own log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    pub unix_ns: Option<u64>,
    pub level: String,
    pub subsystem: Option<String>,
    pub message: String,
}

impl CollectiveKind {
    /// What one of `size` members gives and gets, where each count in the call stands for `unit` bytes.
    #[inline]
    pub fn amounts(self, unit: u64, size: u32, is_root: bool) -> [u64; 2] {
        let (all, at_root) = (unit.saturating_mul(size.into()), |bytes| if is_root { bytes } else { 0 });
        match self {
            Self::Allgather => [unit, all],
            Self::Alltoall => [all, all],
            Self::ReduceScatter => [all, unit],
            Self::Gather => [unit, at_root(all)],
            Self::Scatter => [at_root(all), unit],
            Self::Reduce => [unit, at_root(unit)],
            Self::Bcast => [at_root(unit), unit - at_root(unit)],
            _ => [unit, unit],
        }
    }
}
