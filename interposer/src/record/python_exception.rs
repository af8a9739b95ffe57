//! Notes an exception that the program does not catch. By the time that the rank ends MPI, Python has forgotten it.
//!
//! Python tells its audit hooks before it calls `sys.excepthook`, whatever the program has put there. All of this is in
//! the documented C interface.

use std::{
    ffi::{CStr, c_char, c_int},
    iter::successors,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{Definition, Exception, ScriptOwner};

use super::define;
use crate::{
    callsite::python::api::{Object, call},
    sys::{clock, guard::guarded},
};

/// For a Python that is initialised. The caller need not hold the GIL.
pub fn watch() {
    extern "C" fn add_hook(_: usize) -> c_int {
        // Safety: a pending call holds the GIL. Another hook may refuse ours, which is no error of the program's.
        guarded(|| unsafe {
            call!(c"PySys_AddAuditHook", audit as *const (), 0);
            call!(c"PyErr_Clear",)
        });
        0
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Ordering::Relaxed) {
        // Safety: it needs neither the GIL nor a thread's state.
        unsafe { call!(c"Py_AddPendingCall", add_hook as *const (), 0) };
    }
}

extern "C" fn audit(event: *const c_char, arguments: usize, _: usize) -> c_int {
    // Safety: Python passes a C string, and holds the GIL with no exception set.
    unsafe {
        if CStr::from_ptr(event) == c"sys.excepthook" {
            guarded(|| {
                describe(arguments).map(|exception| define(&Definition::Exception(exception)));
                call!(c"PyErr_Clear",)
            });
        }
    }
    0
}

/// Its message is left out, since that may hold the user's data.
///
/// # Safety
/// `arguments` is the event's tuple of the hook, the type, the value and the traceback.
unsafe fn describe(arguments: usize) -> Option<Exception> {
    // Safety: the caller vouches for the tuple, which keeps its items alive.
    let item = |index: usize| unsafe { call!(c"PyTuple_GetItem", arguments, index) }.filter(|&item| item != 0);
    let name = Object::attribute(item(1)?, c"__name__")?.text()?;
    let place = |entry: usize| {
        let file = Object::attribute(entry, c"tb_frame")?.get(c"f_code")?.get(c"co_filename")?.text()?;
        Some((file, Object::attribute(entry, c"tb_lineno")?.number().unwrap_or(0)))
    };
    // Each entry keeps the next alive. The last is `None`, which has no frame.
    let entries = successors(item(3), |&entry| Some(Object::attribute(entry, c"tb_next")?.address()));
    let places = Vec::from_iter(entries.map_while(place));
    let users = places.iter().rfind(|(file, _)| ScriptOwner::of(file) == ScriptOwner::User);
    let (file, line) = users.or(places.last()).cloned().unwrap_or_default();
    Some(Exception { name, file, line, at: clock::now() })
}
