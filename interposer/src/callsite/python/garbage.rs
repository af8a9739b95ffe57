//! Knows which thread collects garbage. A collection starts at any allocation, so the thread's frames do not tell.

use std::{
    ffi::{CStr, c_char},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use super::api::{Gil, Method, Object, call};

/// The state of the thread that is collecting, or 0.
static COLLECTOR: AtomicUsize = AtomicUsize::new(0);

pub(super) fn is_collected_by(state: usize) -> bool {
    COLLECTOR.load(Ordering::Relaxed) == state
}

/// Adds a function to `gc.callbacks`, once.
pub fn watch(_: &Gil) -> Option<()> {
    static CALLBACK: Method = Method::new(c"commtrace", on_phase as *const (), Method::TAKES_TUPLE);
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    (!IS_WATCHING.swap(true, Ordering::Relaxed)).then_some(())?;
    // Safety: the GIL is held, and the method lives for ever. The module is built into the interpreter.
    unsafe {
        let callbacks = Object::new(call!(c"PyImport_ImportModule", c"gc".as_ptr()))?.get(c"callbacks")?;
        let callback = Object::new(call!(c"PyCFunction_NewEx", &raw const CALLBACK, 0, 0))?;
        call!(c"PyList_Append", callbacks.address(), callback.address());
        call!(c"PyErr_Clear",).map(drop)
    }
}

/// Its arguments are the phase, `start` or `stop`, and some counts.
extern "C" fn on_phase(_: usize, arguments: usize) -> usize {
    // Safety: Python holds the GIL and passes a tuple, which keeps its items alive. An empty format builds `None`.
    unsafe {
        let phase = call!(c"PyTuple_GetItem", arguments, 0).filter(|&phase| phase != 0);
        let phase = phase.and_then(|phase| call!(c"PyUnicode_AsUTF8", phase)).filter(|&text| text != 0);
        let starts =
            phase.is_some_and(|it| CStr::from_ptr(std::ptr::with_exposed_provenance::<c_char>(it)) == c"start");
        let collector = starts.then(|| call!(c"PyThreadState_Get",)).flatten();
        COLLECTOR.store(collector.unwrap_or(0), Ordering::Relaxed);
        call!(c"Py_BuildValue", c"".as_ptr()).unwrap_or(0)
    }
}
