//! Sees the crash of a rank that has no handler for it. MPICH's launcher then kills all ranks at once, so nothing else tells
//! which one it was.
//!
//! The handler only notes the signal and lets it take its course. It makes way as soon as the job asks about that signal.

use std::{
    ffi::{c_int, c_void},
    mem,
    ptr::{null, null_mut},
    sync::atomic::{AtomicU32, Ordering},
};

use commtrace_format::TerminationCause;

use super::{process::note_termination, termination::FAULTS};
use crate::{
    link::{NextFunction, SavedArguments, detour},
    sys::{guard::keeping_errno, identity::thread_id, panics::caught},
};

/// For a thread whose own stack has overflowed. A handler that the job installs later may run on it too.
const SIGNAL_STACK_BYTES: usize = 1 << 20;

/// A bit for each signal that has our handler.
static HANDLED: AtomicU32 = AtomicU32::new(0);
static SIGACTION: NextFunction = NextFunction::new("sigaction\0");

macro_rules! hooks {
    ($($name:literal)*) => {
        /// A signal handler could not look for them.
        pub(super) fn on_load() {
            SIGACTION.address();
            $({
                static REAL: NextFunction = NextFunction::new(concat!($name, "\0"));
                extern "C" fn hook(saved: &mut SavedArguments) -> usize {
                    keeping_errno(|| make_way(saved.integers[0] as c_int));
                    REAL.address().expect("the C library has it")
                }
                detour!($name, hook);
                REAL.address();
            })*
        }
    };
}

hooks!("sigaction" "signal" "__sysv_signal" "sigset");

/// Returns the handler that the signal had.
fn exchange_action(signal: c_int, new: Option<(libc::sighandler_t, c_int)>) -> Option<libc::sighandler_t> {
    type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // Safety: it is the C library's function of that name, and a record of zeros is a valid action.
    unsafe {
        let (real, mut old) = (mem::transmute::<usize, Sigaction>(SIGACTION.address()?), mem::zeroed());
        let new = new.map(|(sa_sigaction, sa_flags)| libc::sigaction { sa_sigaction, sa_flags, ..mem::zeroed() });
        (real(signal, new.as_ref().map_or(null(), |it| it), &mut old) == 0).then_some(old.sa_sigaction)
    }
}

/// For the thread that has started the runtime, which has installed its own handlers by then.
pub fn handle_unhandled() {
    let ours = (note_crash as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND);
    for signal in FAULTS.into_iter().filter(|&signal| exchange_action(signal, None) == Some(libc::SIG_DFL)) {
        HANDLED.fetch_or(1 << signal, Ordering::Relaxed);
        exchange_action(signal, Some(ours));
        (signal == libc::SIGSEGV).then(add_signal_stack);
    }
}

fn add_signal_stack() {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // Safety: a record of zeros is valid, and the mapping is new and never unmapped.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        if libc::sigaltstack(null(), &mut stack) == 0 && stack.ss_flags == libc::SS_DISABLE {
            let ss_sp = libc::mmap(null_mut(), SIGNAL_STACK_BYTES, access, kind | libc::MAP_STACK, -1, 0);
            let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
            (ss_sp != libc::MAP_FAILED).then(|| libc::sigaltstack(&stack, null_mut()));
        }
    }
}

fn make_way(signal: c_int) {
    let has_ours = FAULTS.contains(&signal)
        && HANDLED.fetch_and(!(1 << signal), Ordering::Relaxed) & 1 << signal != 0
        && exchange_action(signal, None) == Some(note_crash as *const () as usize);
    has_ours.then(|| exchange_action(signal, Some((libc::SIG_DFL, 0))));
}

extern "C" fn note_crash(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    caught(|| note_termination(|| Some(TerminationCause::Signal(signal as u8))));
    // The same signal arrives again as this returns, so a core file shows the fault as it was.
    // Safety: the details are the kernel's, and a thread may send itself any.
    unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), thread_id(), signal, details) };
}
