//! Where a job's time and bytes went. These types are the JSON of `commtrace report`, which `docs/report.md` describes.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::Total;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

pub use super::slowness::rows::*;
use crate::{job::named, units::short_name};
pub use crate::{
    job::{Attempt, CallPath, Frame, Identity, Outcome},
    ops::{Protocol, Timing},
    trace::Ending,
};

#[derive(Debug, SmartDefault, Serialize, BorshSerialize, BorshDeserialize)]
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
    /// What fixing the first finding would save.
    pub gain_ns: Option<u64>,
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
    pub paths: Vec<PathRow>,
    pub per_rank: Vec<RankRow>,
    pub roles: Vec<Role>,
    pub regions: Vec<RegionRow>,
    #[borsh(deserialize_with = "named")]
    pub messages: BTreeMap<&'static str, Messages>,
    pub accesses: Vec<AccessRow>,
    /// By layer.
    #[serde(skip)]
    #[borsh(deserialize_with = "named")]
    pub access_sizes: BTreeMap<&'static str, Vec<SizeClass>>,
    pub communicators: Vec<CommunicatorRow>,
    pub collectives: Vec<CollectiveRow>,
    pub mpi_communicators: Vec<MpiCommunicatorRow>,
    pub runtime_log: Vec<LogRow>,
    pub protocols: Vec<ProtocolRow>,
    #[serde(skip)]
    pub tagged_sizes: Vec<TaggedSize>,
    /// The first rank's variables for MPI and its threads.
    #[serde(skip)]
    pub(super) settings: Vec<(String, String)>,
    pub libraries: Vec<LibraryRow>,
    pub network: Vec<super::PortRow>,
    pub waits: Vec<WaitRow>,
    pub root_causes: Vec<RootCause>,
    pub critical_path: Option<CriticalPath>,
    pub steps: Option<Steps>,
    pub findings: Vec<Finding>,
    pub clock: ClockSummary,
    pub attempt: usize,
    pub attempts: Vec<Attempt>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Cost {
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub waiting_ns: u64,
    pub errors: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct FunctionRow {
    pub name: String,
    #[borsh(deserialize_with = "named")]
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

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct SiteRow {
    pub site: String,
    pub function: String,
    #[serde(flatten)]
    pub cost: Cost,
    #[serde(skip)]
    pub is_lifecycle: bool,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct PathRow {
    pub site: String,
    pub function: String,
    pub path: CallPath,
    /// The frame that tells it from other paths through its site, or that has a name where the site has none.
    pub caller: Option<Frame>,
    #[serde(flatten)]
    pub cost: Cost,
    /// The delay cost of the code before these calls, and of the calls themselves.
    pub cost_ns: u64,
    #[serde(skip)]
    pub is_lifecycle: bool,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, BorshSerialize, BorshDeserialize)]
pub struct OpenCall {
    pub function: String,
    pub site: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct RegionRow {
    pub name: String,
    pub count: u64,
    pub time_ns: u64,
    pub calls: u64,
    pub communication_ns: u64,
    pub efficiency: Option<Efficiency>,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Messages {
    pub matched: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub ambiguous: u64,
    pub unknown: u64,
    pub pairs: Vec<Pair>,
    pub sizes: Vec<SizeClass>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct SizeClass {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, BorshSerialize, BorshDeserialize)]
pub struct AccessRow {
    #[borsh(deserialize_with = "named")]
    pub layer: &'static str,
    #[borsh(deserialize_with = "named")]
    pub kind: &'static str,
    pub origin: u32,
    pub target: Option<u32>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct CommunicatorRow {
    pub id: usize,
    #[borsh(deserialize_with = "named")]
    pub layer: &'static str,
    pub name: Option<String>,
    pub description: Option<String>,
    pub origin: String,
    pub size: u32,
    /// Of a process group, as means over its ranks.
    pub exposed_ns: Option<u64>,
    pub hidden_ns: Option<u64>,
    pub ranks: Vec<RankProgress>,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct MpiCommunicatorRow {
    pub id: u32,
    pub name: Option<String>,
    pub origin: String,
    pub size: u32,
    pub ranks: Vec<u32>,
    pub operations: Vec<OperationRow>,
}

/// Sends or collectives, over all ranks.
#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct OperationRow {
    pub function: String,
    pub count: u64,
    pub bytes: u64,
    pub time_ns: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct RankProgress {
    pub rank: u32,
    pub local_rank: u32,
    pub device: Option<u32>,
    pub last_enqueued: Option<Position>,
    pub last_finished: Option<Position>,
    pub running: Option<Position>,
    pub exposed_ns: Option<u64>,
    pub hidden_ns: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Position {
    pub sequence: u64,
    #[borsh(deserialize_with = "named")]
    pub collective: Option<&'static str>,
    pub site: Option<String>,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct CollectiveRow {
    #[borsh(deserialize_with = "named")]
    pub layer: &'static str,
    pub communicator: usize,
    #[borsh(deserialize_with = "named")]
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

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct LastRank {
    pub rank: u32,
    pub count: u64,
    pub of: u64,
    pub lag_ns: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct LogRow {
    pub rank: u32,
    pub time_ns: Option<u64>,
    pub level: String,
    pub subsystem: Option<String>,
    pub message: String,
    pub count: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct ProtocolRow {
    #[borsh(deserialize_with = "named")]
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
    #[borsh(deserialize_with = "named")]
    pub from_setting: Option<&'static str>,
    #[borsh(deserialize_with = "named")]
    pub to_setting: Option<&'static str>,
    /// The messages that are close to each end of the range.
    #[serde(skip)]
    pub(super) near_from: u64,
    #[serde(skip)]
    pub(super) near_to: u64,
    #[serde(skip)]
    #[borsh(skip)]
    pub(super) within_host: Total,
}

/// Tagged sends of about one size, which is their mean.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub struct TaggedSize {
    pub bytes: u64,
    pub count: u64,
    pub is_fast_completion: bool,
    pub is_multi_send: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, BorshSerialize, BorshDeserialize)]
pub struct LibraryRow {
    #[borsh(deserialize_with = "named")]
    pub layer: &'static str,
    pub version: String,
    pub path: String,
    /// The first rank's.
    #[serde(skip)]
    pub settings: Vec<(String, String)>,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Finding {
    #[borsh(deserialize_with = "named")]
    pub kind: &'static str,
    pub message: String,
    pub time_ns: Option<u64>,
    pub ranks: Vec<u32>,
    pub site: Option<String>,
}

#[derive(Debug, Default, Serialize, BorshSerialize, BorshDeserialize)]
pub struct ClockSummary {
    pub domains: usize,
    pub uncertainty_ns: Option<u64>,
    pub early_messages: u64,
    pub corrections: Vec<ClockCorrection>,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct ClockCorrection {
    pub host: String,
    pub offset_ns: i64,
    pub drift_ppm: f64,
}

impl Report {
    /// A site for a sentence or a table. One without a name is given by the nearest function around it that has one.
    pub fn name_site(&self, site: &str) -> String {
        let path = self.paths.iter().find(|row| row.site == site).map_or(&[][..], |row| &row.path);
        match path.iter().position(|frame| !frame.function.is_empty()) {
            Some(depth @ 1..) => {
                format!("{} under {}", site.split(' ').next().unwrap_or(site), short_name(&path[depth].function))
            }
            _ => site.into(),
        }
    }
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
