//! Listens to Python's audit events, for an exception that the program does not catch and for a launcher that ends its workers.
//!
//! By the time that a rank ends MPI, Python has forgotten the exception. But it tells its audit hooks before it calls
//! `sys.excepthook`, whatever the program has put there.

use std::{
    ffi::{CStr, c_char, c_int},
    iter::successors,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{Definition, Exception, ScriptOwner};

use super::{define, signalled};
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
    // Safety: Python holds the GIL, and passes a tuple.
    let item = |index: usize| unsafe { Object::new(call!(c"PySequence_GetItem", arguments, index)) };
    let note =
        |kind: Object, traceback: Object| describe(&kind, &traceback).map(|it| define(&Definition::Exception(it)));
    // Safety: Python passes a C string.
    match unsafe { CStr::from_ptr(event) }.to_bytes() {
        b"sys.excepthook" => _ = guarded(|| note(item(1)?, item(3)?)),
        b"open" => _ = guarded(|| caught_by_spawn().and_then(|(kind, traceback)| note(kind, traceback))),
        b"os.kill" | b"os.killpg" => _ = guarded(|| signalled::note(item(0)?.number()?, item(1)?.number()?)),
        _ => {}
    }
    0
}

/// `torch.multiprocessing.spawn` catches its worker's exception, and opens a file to pass it to the parent.
fn caught_by_spawn() -> Option<(Object, Object)> {
    let [mut kind, mut value, mut traceback] = [0usize; 3];
    // Safety: the GIL is held. It gives three new references, or nulls.
    let [kind, _, traceback] = unsafe {
        call!(c"PyErr_GetExcInfo", &raw mut kind, &raw mut value, &raw mut traceback)?;
        [kind, value, traceback].map(|object| Object::new(Some(object)))
    };
    let code = traceback.as_ref()?.get(c"tb_frame")?.get(c"f_code")?;
    let is_spawns = code.get(c"co_filename")?.text()?.ends_with("/torch/multiprocessing/spawn.py");
    kind.zip(traceback)
        .filter(|_| is_spawns && code.get(c"co_name").and_then(|it| it.text()).as_deref() == Some("_wrap"))
}

/// Its message is left out, since that may hold the user's data.
fn describe(kind: &Object, traceback: &Object) -> Option<Exception> {
    let name = kind.get(c"__name__")?.text()?;
    let place = |entry: usize| {
        let file = Object::attribute(entry, c"tb_frame")?.get(c"f_code")?.get(c"co_filename")?.text()?;
        Some((file, Object::attribute(entry, c"tb_lineno")?.number().unwrap_or(0)))
    };
    // Each entry keeps the next alive. The last is `None`, which has no frame.
    let entries = successors(Some(traceback.address()), |&entry| Some(Object::attribute(entry, c"tb_next")?.address()));
    let places = Vec::from_iter(entries.map_while(place));
    let users = places.iter().rfind(|(file, _)| ScriptOwner::of(file) == ScriptOwner::User);
    let (file, line) = users.or(places.last()).cloned().unwrap_or_default();
    Some(Exception { name, file, line, at: clock::now() })
}
