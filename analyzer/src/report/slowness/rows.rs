//! The part of the report's JSON that `docs/waiting.md` describes.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

pub use commtrace_format::Reason;

use crate::job::{CallPath, Frame, named};
pub use crate::waits::WaitKind;

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct WaitRow {
    pub kind: WaitKind,
    pub rank: u32,
    pub site: String,
    pub function: String,
    #[borsh(skip)]
    pub path: CallPath,
    pub time_ns: u64,
    pub count: u64,
    pub caused_by: Option<u32>,
    pub on_device: bool,
    /// Of the largest message or collective.
    #[serde(skip)]
    pub(super) bytes: u64,
    /// The part in which the receive had been posted, and the partner had only to enter a call.
    #[serde(skip)]
    pub(super) for_progress_ns: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct RootCause {
    pub rank: u32,
    pub site: String,
    pub function: String,
    #[borsh(skip)]
    pub path: CallPath,
    /// As in a row of `paths`.
    pub caller: Option<Frame>,
    #[borsh(serialize_with = "write_reason", deserialize_with = "read_reason")]
    pub reason: Reason,
    pub code: Vec<CodeRow>,
    pub cost_ns: u64,
    pub delays: u64,
    pub delay_ns: u64,
    pub inside_call: bool,
    pub on_device: bool,
    #[serde(skip)]
    pub(super) is_start_up: bool,
}

/// A function in which a late rank spent more time than a punctual one.
#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct CodeRow {
    #[serde(flatten)]
    pub frame: Frame,
    pub time_ns: u64,
    pub caller: Option<Frame>,
    /// What a package or the interpreter did for it in most of that time, if that has a name.
    pub task: Option<TaskRow>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, BorshSerialize, BorshDeserialize)]
pub struct TaskRow {
    #[borsh(deserialize_with = "named")]
    pub name: &'static str,
    /// The script's line that led to it.
    pub site: String,
    #[serde(skip)]
    #[borsh(deserialize_with = "named")]
    pub words: &'static str,
}

/// Ranks that run the same code. The times are means over them.
#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Role {
    pub ranks: Vec<u32>,
    /// The outermost one that only these ranks communicate from.
    pub function: Option<String>,
    pub computing_ns: u64,
    pub transfer_ns: u64,
    pub waiting_ns: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct CriticalPath {
    pub time_ns: u64,
    pub by_rank_ns: Vec<u64>,
    pub by_site: Vec<PathSite>,
    pub other_ns: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct PathSite {
    pub rank: u32,
    pub site: String,
    pub function: String,
    pub time_ns: u64,
    pub before_ns: u64,
    pub inside_ns: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub communication: f64,
    /// The two factors of that, where the job has been replayed on an ideal network.
    pub serialisation: Option<f64>,
    pub transfer: Option<f64>,
}

#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Steps {
    pub count: u64,
    /// The line of the loop, or the region's name.
    pub site: String,
    pub median_ns: u64,
    pub mean_ns: u64,
    pub slowest: Vec<SlowStep>,
    pub kinds: Vec<StepKind>,
    pub patterns: Vec<StepPattern>,
}

#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct SlowStep {
    pub step: u64,
    pub time_ns: u64,
    pub late_rank: Option<u32>,
    pub cause: Option<Delay>,
}

/// Where one step's extra time went.
#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Delay {
    pub site: String,
    pub function: String,
    pub inside_call: bool,
    pub time_ns: u64,
    #[borsh(serialize_with = "write_reason", deserialize_with = "read_reason")]
    pub reason: Reason,
    pub code: Option<Frame>,
}

fn write_reason(reason: &Reason, out: &mut impl std::io::Write) -> std::io::Result<()> {
    BorshSerialize::serialize(&(*reason as u8), out)
}

fn read_reason(input: &mut impl std::io::Read) -> std::io::Result<Reason> {
    Ok(Reason::from_repr(u8::deserialize_reader(input)?.into()).unwrap_or_default())
}

/// The steps of one loop in which the same optional parts ran.
#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct StepKind {
    pub site: String,
    pub parts: Vec<Frame>,
    pub count: u64,
    pub median_ns: u64,
}

#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct StepPattern {
    #[borsh(deserialize_with = "named")]
    pub kind: &'static str,
    pub message: String,
}

/// A rank's time between its start-up and its shutdown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Split {
    pub computing_ns: u64,
    pub transfer_ns: u64,
    pub waiting_ns: u64,
}

impl Split {
    pub fn total_ns(&self) -> u64 {
        self.computing_ns + self.transfer_ns + self.waiting_ns
    }
}

impl WaitRow {
    pub(super) fn is_blocked_send(&self) -> bool {
        self.kind == WaitKind::LateReceiver && !self.on_device
    }

    /// The part of a blocked send's waiting that came before its receive was posted.
    pub(super) fn unposted_ns(&self) -> u64 {
        self.time_ns - self.for_progress_ns
    }
}

impl RootCause {
    pub(super) fn total_delay_ns(&self) -> u64 {
        self.delay_ns.saturating_mul(self.delays)
    }

    /// Whether it is no fault of the rank's code.
    pub(super) fn has_own_finding(&self) -> bool {
        self.is_start_up || self.reason == Reason::Descheduled
    }
}
