//! The part of the report's JSON that `docs/waiting.md` describes.

use serde::{Deserialize, Serialize};

pub use crate::waits::WaitKind;

#[derive(Debug, Serialize)]
pub struct WaitRow {
    pub kind: WaitKind,
    pub rank: u32,
    pub site: String,
    pub function: String,
    pub time_ns: u64,
    pub count: u64,
    pub caused_by: Option<u32>,
    pub on_device: bool,
    /// Of the largest message or collective.
    #[serde(skip)]
    pub(super) bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct RootCause {
    pub rank: u32,
    pub site: String,
    pub function: String,
    pub cost_ns: u64,
    pub delays: u64,
    pub delay_ns: u64,
    pub inside_call: bool,
    pub on_device: bool,
}

#[derive(Debug, Serialize)]
pub struct CriticalPath {
    pub time_ns: u64,
    pub by_rank_ns: Vec<u64>,
    pub by_site: Vec<PathSite>,
    pub other_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct PathSite {
    pub rank: u32,
    pub site: String,
    pub function: String,
    pub time_ns: u64,
    pub before_ns: u64,
    pub inside_ns: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub communication: f64,
}

/// A rank's time between its start-up and its shutdown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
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

impl RootCause {
    /// Where the delay arose, as the end of a sentence.
    pub fn place(&self) -> String {
        let Self { site, function, .. } = self;
        match (self.inside_call, self.on_device) {
            (true, _) => format!("inside {function} at {site}"),
            (false, true) => format!("in the work before {function} at {site}"),
            (false, false) => format!("in the code before {site}"),
        }
    }
}
