//! Notes an exception that the program does not catch. By the time that the rank ends MPI, Python has forgotten it.
//!
//! Python tells its audit hooks before it calls `sys.excepthook`, whatever the program has put there. All of this is in
//! the documented C interface.

use std::{
    ffi::{CStr, c_char, c_int},
    iter::successors,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{Definition, Exception};

use super::define;
use crate::{
    callsite::python::is_users_file,
    link::{ask::call_with_words, find_global},
    sys::{clock, guard::guarded},
};

/// Calls a function of Python's, which may be in the executable. `None` if it is missing.
macro_rules! call {
    ($name:literal, $($argument:expr),*) => {
        find_global($name).map(|real| call_with_words(real, [$($argument as usize),*]))
    };
}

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

/// A reference of ours. It exists only while the GIL is held.
struct Object(usize);

impl Object {
    fn attribute(object: usize, name: &CStr) -> Option<Self> {
        // Safety: the object is alive. After a failure no other function may be called until the error is cleared.
        unsafe {
            let found = call!(c"PyObject_GetAttrString", object, name.as_ptr()).filter(|&found| found != 0);
            call!(c"PyErr_Clear",);
            found.map(Self)
        }
    }

    fn get(&self, name: &CStr) -> Option<Self> {
        Self::attribute(self.0, name)
    }

    fn text(&self) -> Option<String> {
        // Safety: the result is null, or a C string that lives as long as the object.
        unsafe {
            let text = call!(c"PyUnicode_AsUTF8", self.0).filter(|&text| text != 0)?;
            Some(CStr::from_ptr(std::ptr::with_exposed_provenance(text)).to_string_lossy().into())
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // Safety: the reference is ours.
        unsafe { call!(c"Py_DecRef", self.0) };
    }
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
        let line = Object::attribute(entry, c"tb_lineno")?;
        // Safety: the object is alive.
        let line = unsafe { call!(c"PyLong_AsLong", line.0) }?;
        Some((file, u32::try_from(line).unwrap_or(0)))
    };
    // Each entry keeps the next alive. The last is `None`, which has no frame.
    let entries = successors(item(3), |&entry| Some(Object::attribute(entry, c"tb_next")?.0));
    let places = Vec::from_iter(entries.map_while(place));
    let users = places.iter().rfind(|(file, _)| is_users_file(file));
    let (file, line) = users.or(places.last()).cloned().unwrap_or_default();
    Some(Exception { name, file, line, at: clock::now() })
}
