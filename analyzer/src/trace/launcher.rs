//! How the launcher ended, where `run` started one that did not succeed. No rank can know that.

use std::collections::BTreeMap;

use commtrace_format::{BlockKind, ProcessId, write_block};
use serde::{Deserialize, Serialize};

/// The second is version 1's.
pub const LAUNCHER_EXIT_EXTENSIONS: [&str; 2] = ["cexit", "cwatch"];

/// Times are nanoseconds of Unix time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LauncherExit {
    pub since: u64,
    pub until: u64,
    /// As a shell gives it. In version 1 it is missing if `run` was killed too.
    pub exit_code: Option<i32>,
    /// `run` itself ended the job, because it had outlasted the user's timeout.
    pub was_hung: bool,
    /// `run` got `SIGINT`, as from Ctrl-C.
    pub was_interrupted: bool,
    /// Version 1 has no pulses, but this: when each process on `run`'s node ended, by its id in the trace.
    pub deaths: BTreeMap<u64, u64>,
}

impl LauncherExit {
    pub fn block(&self) -> Vec<u8> {
        let (mut block, json) = (Vec::new(), serde_json::to_vec(self).unwrap_or_default());
        write_block(&mut block, BlockKind::LauncherExit, ProcessId(0), &[], &json);
        block
    }
}

pub fn unix_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}
