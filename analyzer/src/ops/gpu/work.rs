//! Work on a device's stream, as an analysis sees it.

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{CollectiveKind, GroupId, Layer, size_class};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{
    job::{GroupIndex, Span},
    ops::Origin,
};

/// A peer is a rank in the communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Collective(CollectiveKind),
    Send(i64),
    Receive(i64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Work {
    pub layer: Layer,
    pub group: GroupId,
    pub kind: Kind,
    /// What this rank gives and gets.
    pub amounts: [u64; 2],
    /// The size as nccl-tests counts it, which for most collectives is the same on all ranks.
    pub bytes: u64,
    /// 0 if it is not known.
    pub sequence: u64,
    pub is_root: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Enqueue {
    pub origin: Origin,
    pub span: Span,
    pub stream: u64,
    pub is_captured: bool,
    /// Of a message: how many came before it between the same two ranks, if that is known.
    pub place_in_channel: Option<u64>,
    /// The work of one group of calls has one number, and runs side by side.
    pub batch: u64,
}

/// Whose clock a time comes from.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Timing {
    Device,
    /// The host's, as it noticed the kernel start and stop.
    Observed,
    /// The host's, as it made the call. It says nothing of when the work ran.
    #[default]
    Enqueue,
}

/// Why the timers that the profiler gave may be another kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Doubt {
    /// The library has lost count of the communicator's kernels, for good.
    OutOfStep,
    /// It may have read them after the device had written a later kernel's over them.
    Overwritten,
}

/// What the profiler told.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The ids of texts, or 0.
    pub algorithm: u64,
    pub protocol: u64,
    pub channels: u64,
    /// `None` if it was not seen to start. If it did not finish, it ends where it begins.
    pub span: Option<Span>,
    pub is_finished: bool,
    /// The start and the end of a finished run, by the clock that measured them.
    pub timers: [u64; 2],
    /// With one, its start and end are not known.
    pub doubt: Option<Doubt>,
    pub timing: Timing,
}

/// At least one of the call and the run is known.
#[derive(Serialize, Deserialize)]
pub(crate) struct Execution {
    pub work: Work,
    pub call: Option<Enqueue>,
    pub run: Option<Run>,
    /// How often a graph had run it before.
    pub replay: u32,
}

/// Executions that are summed up together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Variety {
    pub group: GroupIndex,
    /// `None` for sends.
    pub collective: Option<CollectiveKind>,
    pub size_class: u8,
    pub timing: Timing,
    pub algorithm: u64,
    pub protocol: u64,
}

/// A collective's size as nccl-tests counts it, from the larger of what one of its `size` members gives and gets.
pub(crate) fn whole_size(kind: CollectiveKind, is_root: bool, size: u32, bytes: u64) -> u64 {
    let has_one_share = matches!(kind, CollectiveKind::Gather | CollectiveKind::Scatter) && !is_root;
    bytes.saturating_mul(if has_one_share { size.into() } else { 1 })
}

impl Work {
    pub(crate) fn collective(&self) -> Option<CollectiveKind> {
        if let Kind::Collective(kind) = self.kind { Some(kind) } else { None }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.kind {
            Kind::Collective(kind) => kind.into(),
            Kind::Send(_) => "send",
            Kind::Receive(_) => "receive",
        }
    }
}

impl Execution {
    /// When it ran, if it was seen to the end.
    pub(crate) fn finished_span(&self) -> Option<Span> {
        self.run.filter(|run| run.is_finished)?.span
    }

    pub(crate) fn doubt(&self) -> Option<Doubt> {
        self.run?.doubt
    }

    pub(crate) fn variety(&self, group: GroupIndex) -> Variety {
        let [algorithm, protocol] = self.run.map_or([0; 2], |run| [run.algorithm, run.protocol]);
        let timing = self.finished_span().and(self.run).map_or(Timing::Enqueue, |run| run.timing);
        let (collective, size_class) = (self.work.collective(), size_class(self.work.bytes) as u8);
        Variety { group, collective, size_class, timing, algorithm, protocol }
    }
}
