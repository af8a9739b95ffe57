//! Our `dlclose`, which tells that an address may have come to mean other code.

use std::{
    ffi::{c_int, c_void},
    sync::atomic::{AtomicU64, Ordering},
};

use super::NextFunction;
use crate::sys::{generation, objects::unload_count};

static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// As [`unload_count`] at the end of the last `dlclose`, without the linker's lock.
pub fn known_unloads() -> u64 {
    UNLOADS.load(Ordering::Acquire)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(handle: *mut c_void) -> c_int {
    static REAL: NextFunction = NextFunction::new("dlclose\0");
    let Some(real) = REAL.address() else { return -1 };
    // Safety: it is the C library's function of this name and type.
    let code = unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn(*mut c_void) -> c_int>(real)(handle) };
    let unloads = unload_count();
    if UNLOADS.fetch_max(unloads, Ordering::AcqRel) < unloads {
        generation::advance();
    }
    code
}
