//! Decides when a process that has loaded torch is a rank, and starts its trace.
//!
//! torchrun's agent, a DataLoader's workers and the compile workers load torch too, but make no process group.

use std::{
    ffi::{CStr, c_int},
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{Action, Definition, Layer, Library, Unrecorded};

use super::{futures, kernels, spec};
use crate::{
    callsite::python::{
        api::{Gil, call},
        garbage,
    },
    layers::Recording,
    link::{
        Entry, SavedArguments, Spec, Symbol,
        intercept::{Intercepted, stub},
        symbol,
    },
    record::{admit_by_launcher, define_once, note_unrecorded_libraries, note_worker_threads, python_audit, settings},
    sys::{clock, config::config, guard::guarded, log::warn, objects::object_at, panics::caught},
};

static IMPORT_SPEC: Spec = spec(Action::Lifecycle, "", "");
static IMPORT: Symbol = symbol!("import torch", IMPORT_SPEC);

static IS_RECORDING: AtomicBool = AtomicBool::new(false);

pub fn is_wanted() -> bool {
    config().layers.contains(Layer::Torch)
}

/// Whether the process has made a group, and its kernels are recorded.
#[inline(always)]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Ordering::Relaxed)
}

/// A worker of torchrun is a rank from its start, so its trace can tell why it never came to the rendezvous. It starts once
/// torch's library is loaded, since the loader's lock is held here. Any other process may be a launcher.
pub fn note_import() {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    stub!(pending_call, after_import);
    if IS_NOTED.swap(true, Ordering::Relaxed) {
        return;
    }
    // Safety: neither function needs the GIL or a thread's state, but the second needs an interpreter.
    guarded(|| unsafe {
        call!(c"Py_IsInitialized",).filter(|&is| is as c_int != 0)?;
        config().python_sites.then(python_audit::watch);
        is_worker_of_torchrun().then(|| call!(c"Py_AddPendingCall", pending_call as *const (), 0))
    });
}

/// A worker's own children inherit its variables.
fn is_worker_of_torchrun() -> bool {
    const VARIABLE: &str = "TORCHELASTIC_RUN_ID";
    let of_parent = || std::fs::read(format!("/proc/{}/environ", std::os::unix::process::parent_id()));
    let lacks_it = |all: Vec<u8>| !all.split(|&byte| byte == 0).any(|it| it.starts_with(VARIABLE.as_bytes()));
    std::env::var_os(VARIABLE).is_some() && of_parent().is_ok_and(lacks_it)
}

extern "C" fn after_import(saved: &SavedArguments) -> c_int {
    guarded(admit_by_launcher);
    caught(|| {
        Recording::begin_in(Layer::Torch, saved.entry(&IMPORT)).map(|mut it| it.record_late(clock::now(), clock::now()))
    });
    0
}

/// For a call that makes a group or waits for one. `None` if the process does not record, or torch is left alone.
pub fn begin(call: &Intercepted, entry: Entry) -> Option<Recording> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let recording = Recording::begin_in(Layer::Torch, entry)?;
    let version = Gil::with(|gil| gil.module(c"torch")?.get(c"__version__")?.text()).unwrap_or_default();
    let patched = guarded(|| {
        let patched = kernels::patch();
        let path = object_at(call.real(), |object| CStr::to_bytes(object.path()).into()).unwrap_or_default();
        let (layer, version, settings) = (Layer::Torch, version.clone(), settings(&["TORCH_", "GLOO_"]));
        let library = Library { layer, version, path, is_known: true, settings };
        (!library.version.is_empty()).then(|| define_once(layer, || Definition::Library(library)));
        patched.as_deref().unwrap_or_else(std::slice::from_ref).iter().for_each(note_unrecorded);
        note_unrecorded_libraries();
        if let Err(Unrecorded::TorchBuild(reason)) = &patched
            && !HAS_WARNED.swap(true, Ordering::Relaxed)
        {
            warn(format_args!("this PyTorch is left alone, so its process groups are not recorded: {reason}"));
        }
        patched
    });
    patched?.ok()?;
    IS_RECORDING.store(true, Ordering::Relaxed);
    note_worker_threads();
    Gil::with(futures::watch);
    config().python_sites.then(|| Gil::with(garbage::watch));
    Some(recording)
}

pub fn note_unrecorded(what: &Unrecorded) {
    define_once(format!("{what:?}"), || Definition::Unrecorded(what.clone()));
}
