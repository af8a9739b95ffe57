//! What a process tells of the room that its trace had.

use serde::{Deserialize, Serialize};

use crate::{LOG_SUFFIX, Library};

/// Each is written once, when it first happens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StorageEvent {
    /// Its oldest calls were replaced by digests, to stay within this limit.
    Dropped(Limit),
    /// A block could not be written to the trace directory, or read from the spool. The number is Linux's `errno`.
    Failed(i32),
    /// Calls were given up, because the spool was full and the trace directory took too little.
    SpoolFull,
    /// A thread's buffer is in no file, so a kill loses what it holds.
    BufferInMemory,
    /// The middle of NCCL's log was made a hole, which reads as zeros.
    LogCut,
}

/// What decides how much a process keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    /// The user's `--max-size`.
    MaxSize,
    /// The most that a job keeps by default, however much is free.
    Ceiling,
    FreeSpace,
    FreeInodes,
    Quota,
    /// The file system is in memory, of which the job has little to spare.
    Memory,
    /// `RLIMIT_FSIZE`.
    FileSize,
}

/// The name of the log that a process's NCCL was told to write into the trace directory.
pub fn log_name(library: &Library, host: &str, pid: u32) -> Option<String> {
    let (_, path) =
        library.settings.iter().find(|(name, value)| name == "NCCL_DEBUG_FILE" && value.ends_with(LOG_SUFFIX))?;
    let host = host.split('.').next().unwrap_or_default().replace(['%', '/'], "-");
    Some(path.rsplit('/').next()?.replace("%h", &host).replace("%p", &pid.to_string()))
}
