//! Who this process is: its host, its launch, and its place in the job.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicU32, Ordering},
};

use commtrace_format::{Process, ProcessId};
use commtrace_settings::{batch_job, launch_id, launcher_rank, launcher_size};

use super::config::config;

const NO_RANK: u32 = u32::MAX;
static WORLD_RANK: AtomicU32 = AtomicU32::new(NO_RANK);

pub fn world_rank() -> Option<u32> {
    Some(WORLD_RANK.load(Ordering::Relaxed)).filter(|&rank| rank != NO_RANK)
}

pub fn set_world_rank(rank: u32) {
    WORLD_RANK.store(rank, Ordering::Relaxed);
}

pub fn thread_id() -> u32 {
    // Safety: the call takes no arguments and cannot fail. Its C wrapper needs glibc 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // Safety: at most the given length is written, which leaves the last NUL alone.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn new_process_id() -> ProcessId {
    use std::hash::BuildHasher;
    // The keys are random, but a forked child inherits them.
    ProcessId(std::hash::RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
}

/// Everything but the clock and the spool.
pub fn describe() -> Process {
    Process {
        pid: std::process::id(),
        host: host_name(),
        host_namespace: fs::metadata("/proc/self/ns/uts").map_or(0, |namespace| namespace.ino()),
        boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into(),
        program: env::current_exe().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into(),
        library_version: env!("CARGO_PKG_VERSION").into(),
        job_id: config().job_id.clone(),
        launch_id: launch_id().unwrap_or_default(),
        batch: batch_job().map(Box::new),
        launcher_rank: launcher_rank(),
        launcher_size: launcher_size(),
        traced_ranks: config().ranks.as_ref().map(|(_, text)| text.clone()).unwrap_or_default(),
        ..Process::default()
    }
}
