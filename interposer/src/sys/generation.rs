//! A number that changes whenever every thread has to look at the process's state again. It is the hot path's only
//! shared word.

use std::sync::atomic::{AtomicU64, Ordering};

static GENERATION: AtomicU64 = AtomicU64::new(1);

#[inline(always)]
pub fn current() -> u64 {
    GENERATION.load(Ordering::Acquire)
}

pub fn advance() {
    GENERATION.fetch_add(1, Ordering::Release);
}
