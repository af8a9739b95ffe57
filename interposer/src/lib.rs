//! `libcommtrace.so`: preloaded into a job, it records each communication call and passes it on.
//!
//! Each folder imports only from those before it: `sys`, `link`, `store`, `callsite`, `record`, `layers`. Nothing is
//! opened until a process makes its first recorded call, because launchers and shells load the library too.

#[cfg(not(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("recording needs Linux with glibc, on x86-64 or aarch64");

#[macro_use]
mod sys;

mod callsite;
mod layers;
mod link;
mod record;
mod store;

use std::ffi::{c_char, c_int};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn(c_int, *const *const c_char) = {
    extern "C" fn on_load(_: c_int, arguments: *const *const c_char) {
        link::sanitizer::restore_name();
        // Safety: glibc passes the program's `argv` to each constructor.
        unsafe { link::restart_if_amended(arguments) };
        sys::guard::guarded(|| {
            record::termination::on_load();
            record::on_load();
            link::withdraw_from_probes();
        });
        link::dlsym::note_loaded();
    }
    on_load
};
