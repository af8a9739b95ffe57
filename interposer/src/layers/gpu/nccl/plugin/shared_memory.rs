//! Whether NCCL has the shared memory that it needs to tell of kernels.
//!
//! Before 2.32 that takes a pool in `/dev/shm` for each rank of each communicator, made at its first operation. If
//! there is no space, NCCL goes on without the pool and crashes.

use std::{
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
};

use commtrace_format::Milestone;

use crate::{layers::gpu::nccl::library::library, record::mark_milestone};

/// It has 33 MB in 2.27.
const POOL_BYTES: u64 = 40 << 20;

/// Pools that have been made count again, which leaves the job as much as they take.
pub fn suffices(communicators: u32, ranks_on_node: u32) -> bool {
    // NCCL counts wrong if its events resume.
    static IS_SHORT: AtomicBool = AtomicBool::new(false);
    static MOST_RANKS: AtomicU32 = AtomicU32::new(1);
    if library().version().is_some_and(|version| version >= [2, 32, 0]) {
        return true;
    }
    // The other ranks of the node may be in sister communicators.
    let ranks = MOST_RANKS.fetch_max(ranks_on_node, Ordering::Relaxed).max(ranks_on_node);
    let needed = POOL_BYTES.saturating_mul(u64::from(communicators) * u64::from(ranks));
    if free_bytes() < needed && !IS_SHORT.swap(true, Ordering::Relaxed) {
        mark_milestone(Milestone::ProfilerWithoutMemory);
    }
    !IS_SHORT.load(Ordering::Relaxed)
}

fn free_bytes() -> u64 {
    let mut usage = MaybeUninit::uninit();
    // Safety: the path is a C string, and a call that succeeds has filled in the usage.
    let usage = unsafe { (libc::statvfs(c"/dev/shm".as_ptr(), usage.as_mut_ptr()) == 0).then(|| usage.assume_init()) };
    // A tmpfs with no limit has no blocks.
    usage.map_or(0, |it| if it.f_blocks == 0 { u64::MAX } else { it.f_bavail.saturating_mul(it.f_frsize) })
}
