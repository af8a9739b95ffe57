//! Where a job's time and bytes went. These types are the JSON of `commtrace report`, which `docs/report.md` describes.

use std::collections::BTreeMap;

use commtrace_format::Total;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

pub use super::slowness::rows::*;
pub use crate::{
    job::{Attempt, Outcome},
    ops::{Protocol, Timing},
    trace::Ending,
};

#[derive(Debug, SmartDefault, Serialize)]
pub struct Report {
    pub schema: u32,
    pub program: String,
    pub runtime: String,
    pub ranks: u32,
    pub complete: bool,
    #[default(Outcome::Finished)]
    pub outcome: Outcome,
    pub verdict: String,
    pub healthy: bool,
    pub calls: u64,
    pub inner_calls: u64,
    pub lost_calls: u64,
    pub dropped_calls: u64,
    pub paused_calls: u64,
    pub undecoded_calls: u64,
    pub duration_ns: u64,
    pub active_ns: u64,
    pub waiting_ns: u64,
    pub unblamed_ns: u64,
    pub efficiency: Option<Efficiency>,
    pub hosts: Vec<String>,
    pub missing_ranks: Vec<u32>,
    pub functions: Vec<FunctionRow>,
    pub sites: Vec<SiteRow>,
    pub per_rank: Vec<RankRow>,
    pub regions: Vec<RegionRow>,
    pub messages: BTreeMap<&'static str, Messages>,
    pub accesses: Vec<AccessRow>,
    pub communicators: Vec<CommunicatorRow>,
    pub collectives: Vec<CollectiveRow>,
    pub runtime_log: Vec<LogRow>,
    pub protocols: Vec<ProtocolRow>,
    #[serde(skip)]
    pub tagged_sizes: Vec<TaggedSize>,
    pub libraries: Vec<LibraryRow>,
    pub waits: Vec<WaitRow>,
    pub root_causes: Vec<RootCause>,
    pub critical_path: Option<CriticalPath>,
    pub findings: Vec<Finding>,
    pub clock: ClockSummary,
    pub attempt: usize,
    pub attempts: Vec<Attempt>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub waiting_ns: u64,
    pub errors: u64,
}

#[derive(Debug, Serialize)]
pub struct FunctionRow {
    pub name: String,
    pub layer: &'static str,
    #[serde(flatten)]
    pub cost: Cost,
    pub inner_calls: u64,
    pub only_enqueues: bool,
    /// The part of the cost that is the program's own calls.
    #[serde(skip)]
    pub own: Cost,
    /// It starts or ends the runtime.
    #[serde(skip)]
    pub is_lifecycle: bool,
}

#[derive(Debug, Serialize)]
pub struct SiteRow {
    pub site: String,
    pub function: String,
    #[serde(flatten)]
    pub cost: Cost,
    #[serde(skip)]
    pub is_lifecycle: bool,
}

#[derive(Debug, Serialize)]
pub struct RankRow {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub calls: u64,
    pub duration_ns: u64,
    pub startup_ns: u64,
    pub communication_ns: u64,
    pub device_ns: Option<u64>,
    #[serde(flatten)]
    pub split: Split,
    pub ending: Ending,
    pub open_calls: Vec<OpenCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct OpenCall {
    pub function: String,
    pub site: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RegionRow {
    pub name: String,
    pub count: u64,
    pub time_ns: u64,
    pub calls: u64,
    pub communication_ns: u64,
    pub efficiency: Option<Efficiency>,
}

#[derive(Debug, Serialize)]
pub struct Messages {
    pub matched: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub ambiguous: u64,
    pub unknown: u64,
    pub pairs: Vec<Pair>,
    pub sizes: Vec<SizeClass>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct SizeClass {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AccessRow {
    pub layer: &'static str,
    pub kind: &'static str,
    pub origin: u32,
    pub target: Option<u32>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct CommunicatorRow {
    pub id: usize,
    pub layer: &'static str,
    pub name: Option<String>,
    pub origin: String,
    pub size: u32,
    pub ranks: Vec<RankProgress>,
}

#[derive(Debug, Serialize)]
pub struct RankProgress {
    pub rank: u32,
    pub local_rank: u32,
    pub device: Option<u32>,
    pub last_enqueued: Option<Position>,
    pub last_finished: Option<Position>,
    pub running: Option<Position>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub sequence: u64,
    pub collective: Option<&'static str>,
    pub site: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct CollectiveRow {
    pub layer: &'static str,
    pub communicator: usize,
    pub collective: &'static str,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub count: u64,
    pub algorithm: Option<String>,
    pub protocol: Option<String>,
    pub channels: Option<u64>,
    pub timing: Timing,
    /// Some ran in one kernel with others. Each then has a part of its time, and the bandwidth of them all.
    pub grouped: bool,
    pub time_ns: Option<u64>,
    pub algorithm_bandwidth: Option<u64>,
    pub bus_bandwidth: Option<u64>,
    pub last: Option<LastRank>,
    /// Time and bytes over all ranks.
    #[serde(skip)]
    pub(super) weight: (u64, u64),
}

#[derive(Debug, Serialize)]
pub struct LastRank {
    pub rank: u32,
    pub count: u64,
    pub of: u64,
    pub lag_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct LogRow {
    pub rank: u32,
    pub time_ns: Option<u64>,
    pub level: String,
    pub subsystem: Option<String>,
    pub message: String,
    pub count: u64,
}

#[derive(Debug, Serialize)]
pub struct ProtocolRow {
    pub layer: &'static str,
    pub protocol: Protocol,
    pub multi_fragment: bool,
    pub transport: String,
    pub mode: String,
    pub count: u64,
    pub bytes: u64,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub from_bytes: u64,
    pub to_bytes: Option<u64>,
    pub from_setting: Option<&'static str>,
    pub to_setting: Option<&'static str>,
    /// The messages that are close to each end of the range.
    #[serde(skip)]
    pub(super) near_from: u64,
    #[serde(skip)]
    pub(super) near_to: u64,
    #[serde(skip)]
    pub(super) within_host: Total,
}

/// Tagged sends of about one size, which is their mean.
#[derive(Clone, Copy, Debug)]
pub struct TaggedSize {
    pub bytes: u64,
    pub count: u64,
    pub is_fast_completion: bool,
    pub is_multi_send: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LibraryRow {
    pub layer: &'static str,
    pub version: String,
    pub path: String,
    /// The first rank's.
    #[serde(skip)]
    pub settings: Vec<(String, String)>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub message: String,
    pub time_ns: Option<u64>,
    pub ranks: Vec<u32>,
    pub site: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct ClockSummary {
    pub domains: usize,
    pub uncertainty_ns: Option<u64>,
    pub early_messages: u64,
    pub corrections: Vec<ClockCorrection>,
}

#[derive(Debug, Serialize)]
pub struct ClockCorrection {
    pub host: String,
    pub offset_ns: i64,
    pub drift_ppm: f64,
}

impl Cost {
    pub fn plus(mut self, other: Self) -> Self {
        self.add(other);
        self
    }

    pub(super) fn add(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
        self.waiting_ns = self.waiting_ns.saturating_add(other.waiting_ns);
        self.errors = self.errors.saturating_add(other.errors);
    }
}

impl Finding {
    /// One whose cost is not known.
    pub(super) fn hint(kind: &'static str, message: String) -> Self {
        Self { kind, message, time_ns: None, ranks: Vec::new(), site: None }
    }
}

impl RegionRow {
    pub(super) fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
        self.calls = self.calls.saturating_add(other.calls);
        self.communication_ns = self.communication_ns.saturating_add(other.communication_ns);
    }
}
