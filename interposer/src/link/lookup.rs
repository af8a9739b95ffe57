//! Finds symbols in the other loaded objects.

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString, c_char, c_void},
    ops::ControlFlow,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::dlerror::{PendingError, forget_failures};
use crate::sys::objects::{is_ours, object_at, visit_objects};

/// The C library's `dlsym`. The plain name would find our own.
pub(super) fn real_dlsym() -> usize {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    const FIRST_VERSION: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    let mut real = REAL.load(Ordering::Relaxed);
    if real == 0 {
        // Safety: both strings end in a NUL. Every glibc keeps the first version, as an alias of the current one.
        real = unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) } as usize;
        REAL.store(real, Ordering::Relaxed);
    }
    real
}

/// Like `dlsym`, and a failure stays in `dlerror`.
///
/// # Safety
/// `handle` is one that `dlsym` accepts.
pub(super) unsafe fn look_up(handle: *mut c_void, name: &CStr) -> usize {
    // Safety: the address is that of `dlsym`, which has this signature.
    let dlsym: unsafe extern "C" fn(*mut c_void, *const c_char) -> usize = unsafe { std::mem::transmute(real_dlsym()) };
    // Safety: the caller vouches for the handle. A tail call would make `RTLD_NEXT` start from our caller's object.
    std::hint::black_box(unsafe { dlsym(handle, name.as_ptr()) })
}

/// Looks in the loaded object at `path`, and in what it depends on.
pub(super) fn look_up_in(path: &CStr, name: &CStr) -> usize {
    // Safety: nothing is loaded, and the handle is used only while it is open.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
        if handle.is_null() {
            return 0;
        }
        let address = look_up(handle, name);
        libc::dlclose(handle);
        address
    }
}

/// The next function of that name after ours. Its library is pinned, so the address stays valid.
pub fn find_function(name: &CStr) -> Option<usize> {
    let _error = PendingError::save();
    // Safety: `RTLD_NEXT` is always a valid handle.
    let address = find(unsafe { look_up(libc::RTLD_NEXT, name) }, name)?;
    let path = object_at(address, |object| CString::from(object.path()))?;
    // Safety: nothing is loaded. The handle is leaked on purpose.
    unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY | libc::RTLD_NODELETE) };
    debug!(Info, Link, "{} is in {}", name.to_string_lossy(), path.to_string_lossy());
    Some(address)
}

/// As [`find_function`]. The job's call depends on the answer, so a panic is followed by a second try.
pub(super) fn find_function_guarded(name: &CStr) -> Option<usize> {
    (0..2).find_map(|_| crate::sys::guard::guarded(|| find_function(name)))?
}

/// Whether any object but ours has the function.
pub(super) fn is_provided(name: &CStr) -> bool {
    // Safety: `RTLD_NEXT` is always a valid handle.
    find(unsafe { look_up(libc::RTLD_NEXT, name) }, name).is_some()
}

/// A variable's address. The program's own copy comes first, because a copy relocation makes that the real one.
pub fn find_data(name: &CStr) -> Option<usize> {
    let _error = PendingError::save();
    // Safety: `RTLD_DEFAULT` is always a valid handle.
    find(unsafe { look_up(libc::RTLD_DEFAULT, name) }, name)
}

/// A symbol of the program's, or of a library in the global scope.
pub fn find_global(name: &CStr) -> Option<usize> {
    // Safety: `RTLD_DEFAULT` is always a valid handle.
    unsafe { find_in(libc::RTLD_DEFAULT, name) }
}

/// # Safety
/// `handle` is one that `dlsym` accepts.
pub unsafe fn find_in(handle: *mut c_void, name: &CStr) -> Option<usize> {
    let _error = PendingError::save();
    // Safety: the caller vouches for the handle.
    let address = unsafe { look_up(handle, name) };
    Some(address).filter(|&address| address != 0)
}

/// Loads a library for good, if there is one of that name.
pub fn open_library(name: &CStr) -> Option<*mut c_void> {
    let _error = PendingError::save();
    // Safety: the name ends in a NUL. The handle is never closed.
    let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    Some(handle).filter(|handle| !handle.is_null())
}

/// The function that the code at `caller` would reach without us, where libraries in local scopes have several.
pub(super) fn find_function_for(caller: usize, name: &CStr) -> Option<usize> {
    let _error = PendingError::save();
    // Safety: `RTLD_NEXT` is always a valid handle.
    let address = match unsafe { look_up(libc::RTLD_NEXT, name) } {
        0 => look_up_in(&object_at(caller, |object| CString::from(object.path()))?, name),
        in_global_scope => in_global_scope,
    };
    Some(address).filter(|&address| address != 0 && !is_ours(address))
}

pub(super) fn count_providers(name: &CStr) -> usize {
    let _error = PendingError::save();
    in_local_scopes(name).collect::<BTreeSet<_>>().len()
}

/// The global scope misses libraries that were loaded with `RTLD_LOCAL`, as Python loads its modules.
fn find(in_global_scope: usize, name: &CStr) -> Option<usize> {
    if in_global_scope != 0 {
        return Some(in_global_scope);
    }
    let found = in_local_scopes(name).next();
    forget_failures();
    found
}

fn in_local_scopes(name: &CStr) -> impl Iterator<Item = usize> {
    let mut paths = Vec::new();
    visit_objects::<()>(|object| {
        paths.extend((!object.path().is_empty()).then(|| CString::from(object.path())));
        ControlFlow::Continue(())
    });
    paths.into_iter().map(|path| look_up_in(&path, name)).filter(|&address| address != 0 && !is_ours(address))
}
