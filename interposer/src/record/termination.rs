//! Notes how the process ends itself.
//!
//! The handlers of Open MPI, UCX, Fortran and Python all pass a crash on with `raise`, so that is where it is seen.

use std::{ffi::c_int, mem, ptr::null};

use commtrace_format::TerminationCause;

use super::{location::has_made_calls, process::note_termination};
use crate::{
    link::{NextFunction, SavedArguments, detour},
    sys::{guard::keeping_errno, panics::caught},
};

/// By which a user or a batch system asks a job to end.
const REQUESTS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGXCPU];
/// Which a thread brings on itself.
pub(super) const FAULTS: [c_int; 7] = {
    use libc::*;
    [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS]
};

macro_rules! hooks {
    ($($name:literal => $cause:ident,)*) => {
        const NAMES: &[&str] = &[$($name),*];
        static REAL: [NextFunction; NAMES.len()] = [$(NextFunction::new(concat!($name, "\0"))),*];
        hooks!(@each 0, $($name => $cause,)*);
    };
    (@each $index:expr,) => {};
    (@each $index:expr, $name:literal => $cause:ident, $($rest:tt)*) => {
        const _: () = {
            extern "C" fn hook(saved: &mut SavedArguments) -> usize {
                keeping_errno(|| caught(|| note_termination(|| $cause(saved.integers[0] as c_int))));
                REAL[$index].address().expect("the C library has it")
            }
            detour!($name, hook);
        };
        hooks!(@each $index + 1, $($rest)*);
    };
}

hooks! {
    "raise" => of_raise,
    "abort" => of_abort,
    "__assert_fail" => of_abort,
    "_exit" => of_immediate_exit,
    "_Exit" => of_immediate_exit,
}

/// A signal handler, or a child of `vfork`, could not look for them.
pub fn on_load() {
    REAL.iter().for_each(|real| _ = real.address());
    super::crashes::on_load();
}

fn action_of(signal: c_int) -> libc::sighandler_t {
    // Safety: a record of zeros is valid, and the action is only read.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, null(), &mut action);
        action.sa_sigaction
    }
}

/// The request to end that this thread is handling. A signal is blocked inside its handler.
pub fn of_interruption() -> Option<TerminationCause> {
    // Safety: a set of zeros is valid, and the mask is only read.
    let is_blocked = |signal| unsafe {
        let mut mask = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut mask);
        libc::sigismember(&mask, signal) == 1
    };
    let is_handled =
        |&signal: &c_int| is_blocked(signal) && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action_of(signal));
    // Handlers of crashes often block everything.
    let is_crashing = is_blocked(libc::SIGSEGV) || is_blocked(libc::SIGABRT);
    REQUESTS.into_iter().find(is_handled).filter(|_| !is_crashing).map(|signal| TerminationCause::Signal(signal as u8))
}

pub(super) fn of_exit(status: c_int) -> Option<TerminationCause> {
    of_interruption().or((status as u8 != 0).then_some(TerminationCause::Exit(status as u8)))
}

/// A runtime's own thread does this when it has lost its launcher, which is no failure of the rank's.
fn of_immediate_exit(status: c_int) -> Option<TerminationCause> {
    of_exit(status).or(Some(TerminationCause::Exit(0))).filter(|_| has_made_calls())
}

fn of_raise(signal: c_int) -> Option<TerminationCause> {
    let ends_process = FAULTS.contains(&signal) || REQUESTS.contains(&signal) || signal == libc::SIGKILL;
    let is_fatal = ends_process && action_of(signal) == libc::SIG_DFL;
    is_fatal.then_some(TerminationCause::Signal(signal as u8))
}

/// A handler may jump away from it. If the process goes on, so does its pulse.
fn of_abort(_: c_int) -> Option<TerminationCause> {
    of_interruption().or(Some(TerminationCause::Signal(libc::SIGABRT as u8)))
}
