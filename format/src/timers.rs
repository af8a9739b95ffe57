//! What is known of the kernel timers of each version of NCCL. The library decides by it whether to ask for them, and the
//! analyzer which of them to believe. `docs/gpu.md` has the evidence.

use serde::{Deserialize, Serialize};

use crate::Layer;

/// Why a process did not ask for its kernels to be timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TimersOff {
    /// The user asked for calls only.
    ByChoice,
    /// The library is older than the first profiler interface that has timers.
    NoInterface,
    /// Timers, or under RCCL any plugin, can end the job.
    Unsafe,
    /// Timers slow collectives down.
    Costly,
    /// Common programs get the times of other kernels.
    Wrong,
    /// The version is newer than any that was tested, or cannot be found out.
    UnknownVersion,
}

impl TimersOff {
    /// `None` for a version whose timers are safe, cheap and right.
    pub fn by_default(layer: Layer, version: Option<[u32; 3]>) -> Option<Self> {
        match version {
            Some([2, ..27, _]) => Some(Self::NoInterface),
            _ if layer == Layer::Rccl => Some(Self::Unsafe),
            Some([2, 27, _]) => Some(Self::Unsafe),
            Some([2, 28..=30, _] | [2, 32, ..6]) => Some(Self::Wrong),
            Some([2, 31, _]) => Some(Self::Costly),
            Some([2, 32, _]) => None,
            _ => Some(Self::UnknownVersion),
        }
    }
}

/// The host and the device each count a communicator's operations, and the count says whose timers are whose. These make the
/// two counts differ for good, so that each later kernel gets the timers of another.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TimerFaults {
    pub after_send_to_self: bool,
    /// The replay of a graph, if the communicator has had an ordinary call since the capture.
    pub after_replay: bool,
    pub after_broadcast: bool,
    /// A group of broadcasts with different roots.
    pub after_several_roots: bool,
}

impl TimerFaults {
    /// A version that is not known may have all of them.
    pub fn of(version: Option<[u32; 3]>) -> Self {
        let within = |versions: std::ops::Range<[u32; 3]>| version.is_none_or(|version| versions.contains(&version));
        Self {
            after_send_to_self: within([2, 0, 0]..[2, 32, 0]),
            after_replay: within([2, 0, 0]..[2, 31, 0]),
            after_broadcast: within([2, 31, 0]..[2, 32, 6]),
            // No version is known to have mended it.
            after_several_roots: within([2, 29, 0]..[u32::MAX; 3]),
        }
    }
}
