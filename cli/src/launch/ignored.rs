//! Signals that our parent ignores, and that the job must therefore ignore too.

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use nix::sys::signal::{self, SigHandler, Signal};

/// Rust changes the first before `main` and again for a child, and with the second ignored the kernel would discard the job's
/// exit code.
static IGNORED: [(Signal, AtomicBool); 2] =
    [(Signal::SIGPIPE, AtomicBool::new(false)), (Signal::SIGCHLD, AtomicBool::new(false))];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        for (number, is_ignored) in &IGNORED {
            // Safety: no handler is installed yet, and `main` is to start with the default or with Rust's own choice.
            let before = unsafe { signal::signal(*number, SigHandler::SigDfl) };
            is_ignored.store(matches!(before, Ok(SigHandler::SigIgn)), Ordering::Relaxed);
        }
    }
    remember
};

pub fn pass_on(command: &mut Command) -> &mut Command {
    let ignore = || {
        for (number, _) in IGNORED.iter().filter(|(_, is_ignored)| is_ignored.load(Ordering::Relaxed)) {
            // Safety: it installs no handler.
            unsafe { signal::signal(*number, SigHandler::SigIgn) }?;
        }
        Ok(())
    };
    // Safety: setting a signal's action is async-signal-safe.
    unsafe { command.pre_exec(ignore) }
}
