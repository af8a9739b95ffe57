//! Our `dlsym`, for callers that take functions from a library handle, as ctypes and Julia do. Such a look-up
//! would pass the preloaded wrappers by.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    sync::atomic::Ordering,
};

use super::{
    SavedArguments, detour, find_function,
    lookup::{is_provided, look_up, look_up_in, real_dlsym},
    own_path, withdraw_from_probes,
};
use crate::{IS_LOADED, config::hooks_dlsym, shield::shielded};

const PREFIXES: [&str; 7] = ["MPI_", "PMPI_", "shmem_", "ucc_", "ucp_", "nccl", "Hccl"];

detour!("dlsym", choose);

/// Returns where to jump. Jumping to the real `dlsym` keeps the caller's return address, which `RTLD_NEXT` goes by.
extern "C" fn choose(saved: &mut SavedArguments) -> usize {
    extern "C" fn return_first_argument(address: usize) -> usize {
        address
    }
    let (handle, name) = (saved.integers[0] as *mut c_void, saved.integers[1] as *const c_char);
    // Allocators and sanitizers look functions up before anything is set up, when we must call nothing of the C library.
    let is_set_up = handle != libc::RTLD_NEXT && IS_LOADED.load(Ordering::Relaxed);
    if !name.is_null()
        // Safety: the name is a C string.
        && (is_set_up || unsafe { has_our_prefix(name) })
        // Safety: these are the program's own arguments to `dlsym`.
        && let Some(Some(answer)) = shielded(|| unsafe { answer(handle, CStr::from_ptr(name)) })
    {
        saved.integers[0] = answer;
        return return_first_argument as *const () as usize;
    }
    real_dlsym()
}

/// # Safety
/// `name` is a C string.
unsafe fn has_our_prefix(name: *const c_char) -> bool {
    // Safety: the comparison ends at the NUL, if not before. Volatile reads do not become a call of `memcmp`.
    let byte = |index| unsafe { name.cast::<u8>().add(index).read_volatile() };
    PREFIXES.iter().any(|prefix| prefix.bytes().enumerate().all(|(index, wanted)| byte(index) == wanted))
}

/// `None` leaves the answer to the real `dlsym`.
///
/// # Safety
/// `handle` is one that `dlsym` accepts.
unsafe fn answer(handle: *mut c_void, name: &CStr) -> Option<usize> {
    let is_library = ![libc::RTLD_DEFAULT, libc::RTLD_NEXT].contains(&handle);
    if is_library {
        // A look-up in a handle is the first sign we get that a library was loaded.
        withdraw_from_probes();
    }
    let bytes = name.to_bytes();
    if let Some(version) = name.to_str().ok().and_then(|name| name.strip_prefix(crate::nccl::PLUGIN_PREFIX))
        && handle != libc::RTLD_NEXT
    {
        // Safety: the caller vouches for the handle.
        return unsafe { crate::nccl::offer_plugin(handle, version.parse().ok()?) };
    }
    if !PREFIXES.iter().any(|prefix| bytes.starts_with(prefix.as_bytes())) || !hooks_dlsym() {
        return None;
    }
    wrapper(name)?;
    if !is_library {
        // A probe must not find a wrapper with nothing behind it. Failing the look-up also sets `dlerror`.
        // Safety: `RTLD_NEXT` is always a valid handle.
        return (!is_provided(name)).then(|| unsafe { look_up(libc::RTLD_NEXT, name) });
    }
    // Safety: the caller vouches for the handle.
    let asked_for = unsafe { look_up(handle, name) };
    // Only a wrapper that leads to that very function will do. Otherwise another tool lies between, and it may be the
    // one that is asking; the profiling name then leads there directly.
    let profiling_name = CString::new([b"P", bytes].concat()).ok()?;
    [name, &profiling_name].into_iter().find(|name| find_function(name) == Some(asked_for)).and_then(wrapper)
}

fn wrapper(name: &CStr) -> Option<usize> {
    Some(look_up_in(&own_path()?, name)).filter(|&address| address != 0)
}
