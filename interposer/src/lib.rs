//! `libcommtrace.so`: preloaded into a job, it records each communication call and passes it on.
//!
//! `link` finds the real functions, `record` gets calls safely to disk, and each layer's folder says what its
//! functions' arguments mean. Nothing is opened until a process makes its first recorded call, because launchers and
//! shells load the library too.

#[cfg(not(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("recording needs Linux with glibc, on x86-64 or aarch64");

#[macro_use]
mod log;

mod allocator;
mod config;
mod declarations;
mod device;
mod hccl;
mod launcher;
mod link;
mod mpi;
mod nccl;
mod panics;
mod python;
mod record;
mod regions;
mod shield;
mod shmem;
mod stack;
mod termination;
mod thread_key;
mod ucc;
mod ucx;

use std::{
    ffi::{c_char, c_int},
    sync::atomic::{AtomicBool, Ordering},
};

/// Whether our constructor has run.
static IS_LOADED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn(c_int, *const *const c_char) = {
    extern "C" fn on_load(_: c_int, arguments: *const *const c_char) {
        link::sanitizer::restore_name();
        // Safety: glibc passes the program's `argv` to each constructor.
        unsafe { launcher::restart_if_amended(arguments) };
        shield::shielded(|| {
            termination::on_load();
            record::on_load();
            link::withdraw_from_probes();
        });
        IS_LOADED.store(true, Ordering::Relaxed);
    }
    on_load
};
