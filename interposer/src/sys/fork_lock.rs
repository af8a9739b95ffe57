//! Keeps `fork` from copying a lock that a thread of ours holds, such as the dynamic linker's. No thread of the child
//! would release it.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    time::{Duration, Instant},
};

static FORKS: AtomicU32 = AtomicU32::new(0);
static IS_HELD: AtomicBool = AtomicBool::new(false);

/// Our thread may be waiting for a lock that the forking thread holds.
const PATIENCE: Duration = Duration::from_millis(200);

pub extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let began = Instant::now();
    while IS_HELD.load(SeqCst) && began.elapsed() < PATIENCE {
        std::thread::yield_now();
    }
}

pub extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

pub fn in_child() {
    FORKS.store(0, SeqCst);
    IS_HELD.store(false, SeqCst);
}

/// For the pulse thread. `None` if the job is forking just now.
pub fn between_forks<T>(work: impl FnOnce() -> T) -> Option<T> {
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            IS_HELD.store(false, SeqCst);
        }
    }
    IS_HELD.store(true, SeqCst);
    let _release = Release;
    (FORKS.load(SeqCst) == 0).then(work)
}
