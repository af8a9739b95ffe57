//! The log that a runtime was told to write into the trace directory, which counts against the budget too.

use std::{
    fs::OpenOptions,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::PathBuf,
};

use commtrace_format::{Library, log_name};

use crate::sys::{config::config, identity};

/// A multiple of any file system's block, so that a hole frees space.
const BLOCK: u64 = 64 << 10;

pub struct RuntimeLog {
    path: PathBuf,
    /// The space that it took at the last look.
    pub bytes: u64,
}

impl RuntimeLog {
    pub fn of(library: &Library) -> Option<Self> {
        let name =
            log_name(library, &identity::host_name(), std::process::id()).filter(|_| config().keeps_runtime_log)?;
        Some(Self { path: config().dir.path().join(name), bytes: 0 })
    }

    /// Keeps its start and its end if it takes more than `most`, and then returns true. The runtime goes on writing
    /// where it was, so the middle becomes a hole.
    pub fn trim(&mut self, most: u64) -> bool {
        let Ok(metadata) = self.path.metadata() else { return false };
        self.bytes = metadata.blocks() * 512;
        let kept = (most / 4).next_multiple_of(BLOCK).max(BLOCK);
        if self.bytes <= 4 * kept {
            return false;
        }
        let length = metadata.len().saturating_sub(2 * kept) / BLOCK * BLOCK;
        let is_cut = OpenOptions::new().write(true).open(&self.path).is_ok_and(|file| {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // Safety: the descriptor is open.
            unsafe { libc::fallocate(file.as_raw_fd(), mode, kept as _, length as _) == 0 }
        });
        if is_cut {
            self.bytes = metadata.len() - length;
        }
        is_cut
    }
}
