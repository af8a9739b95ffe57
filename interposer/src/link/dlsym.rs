//! Our `dlsym`, for callers that take functions from a library handle, as ctypes and Julia do. Such a look-up
//! would pass the preloaded wrappers by.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    sync::atomic::{AtomicBool, Ordering},
};

use super::{
    SavedArguments, find_function,
    lookup::{is_provided, look_up, look_up_in, real_dlsym},
    withdraw_from_probes,
};
use crate::sys::{config::hooks_dlsym, guard::guarded, objects::own_path};

/// The names that the layers answer for.
pub struct Names {
    /// Every wrapper's name starts with one of these.
    pub prefixes: &'static [&'static str],
    /// A name that has this prefix and then a version is a runtime's look-up of a plugin.
    pub plugin_prefix: &'static str,
    /// Answers that look-up, given the handle and the version. `None` leaves it to the real `dlsym`.
    pub offer_plugin: unsafe fn(*mut c_void, u32) -> Option<usize>,
}

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// For the end of our constructor.
pub fn note_loaded() {
    IS_LOADED.store(true, Ordering::Relaxed);
}

/// Returns where to jump. Jumping to the real `dlsym` keeps the caller's return address, which `RTLD_NEXT` goes by.
#[inline(always)]
pub fn choose(saved: &mut SavedArguments, names: &Names) -> usize {
    extern "C" fn return_first_argument(address: usize) -> usize {
        address
    }
    let (handle, name) = (saved.integers[0] as *mut c_void, saved.integers[1] as *const c_char);
    // Allocators and sanitizers look functions up before anything is set up, when we must call nothing of the C
    // library.
    let is_set_up = handle != libc::RTLD_NEXT && IS_LOADED.load(Ordering::Relaxed);
    if !name.is_null()
        // Safety: the name is a C string.
        && (is_set_up || unsafe { has_prefix(name, names.prefixes) })
        // Safety: these are the program's own arguments to `dlsym`.
        && let Some(Some(answer)) = guarded(|| unsafe { answer(handle, CStr::from_ptr(name), names) })
    {
        saved.integers[0] = answer;
        return return_first_argument as *const () as usize;
    }
    real_dlsym()
}

/// # Safety
/// `name` is a C string.
unsafe fn has_prefix(name: *const c_char, prefixes: &[&str]) -> bool {
    // Safety: the comparison ends at the NUL, if not before. Volatile reads do not become a call of `memcmp`.
    let byte = |index| unsafe { name.cast::<u8>().add(index).read_volatile() };
    prefixes.iter().any(|prefix| prefix.bytes().enumerate().all(|(index, wanted)| byte(index) == wanted))
}

/// `None` leaves the answer to the real `dlsym`.
///
/// # Safety
/// `handle` is one that `dlsym` accepts.
unsafe fn answer(handle: *mut c_void, name: &CStr, names: &Names) -> Option<usize> {
    let is_library = ![libc::RTLD_DEFAULT, libc::RTLD_NEXT].contains(&handle);
    if is_library {
        // A look-up in a handle is the first sign we get that a library was loaded.
        withdraw_from_probes();
    }
    let bytes = name.to_bytes();
    if let Some(version) = name.to_str().ok().and_then(|name| name.strip_prefix(names.plugin_prefix))
        && handle != libc::RTLD_NEXT
    {
        // Safety: the caller vouches for the handle.
        return unsafe { (names.offer_plugin)(handle, version.parse().ok()?) };
    }
    if !names.prefixes.iter().any(|prefix| bytes.starts_with(prefix.as_bytes())) || !hooks_dlsym() {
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
