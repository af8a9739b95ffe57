//! What `run` saw of its job's life. A killed process cannot say when it died, and a hang is a matter of time.

use std::collections::BTreeMap;

use commtrace_format::{BlockKind, ProcessId, write_block};
use serde::{Deserialize, Serialize};

pub const WATCH_EXTENSION: &str = "cwatch";

/// Times are nanoseconds of Unix time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub since: u64,
    /// The job was running until then.
    pub until: u64,
    /// As a shell gives it, once the job has ended.
    pub exit_code: Option<i32>,
    /// `run` itself ended the job, because it had outlasted the user's timeout.
    pub was_hung: bool,
    /// When each process on its own node ended, by the process's id in the trace.
    pub deaths: BTreeMap<u64, u64>,
}

impl Watch {
    pub fn block(&self) -> Vec<u8> {
        let mut block = Vec::new();
        write_block(&mut block, BlockKind::Watch, ProcessId(0), &[], &serde_json::to_vec(self).unwrap_or_default());
        block
    }
}

pub fn unix_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}
