//! The end of recording in a process that goes on: it is not traced, an allocation of ours has failed, or our code has
//! panicked.

use std::{
    panic::PanicHookInfo,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
};

use commtrace_format::Milestone;
use once_cell::race::OnceRef;

use super::{generation, guard::guarded, identity, log::warn, thread_slot};

const RECORDING: u8 = 0;
const NO_MEMORY: u8 = 1;
const PANIC: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(RECORDING);
static PANIC_TEXT: OnceLock<String> = OnceLock::new();
static OFF: AtomicBool = AtomicBool::new(false);
/// Empty until the process has a trace.
static MARK_IN_TRACE: OnceRef<fn(Milestone)> = OnceRef::new();

/// Gives [`announce`] a way to write to the trace.
pub fn announce_with(mark: &'static fn(Milestone)) {
    let _ = MARK_IN_TRACE.set(mark);
}

/// From now on, threads that have no location get none.
pub fn switch_off() {
    OFF.store(true, Ordering::Relaxed);
}

pub fn is_off() -> bool {
    OFF.load(Ordering::Relaxed)
}

/// Any lock may be held here, so the trace is told later.
fn stop(cause: u8) {
    let _ = STATE.compare_exchange(RECORDING, cause, Ordering::Relaxed, Ordering::Relaxed);
    switch_off();
    // It sends every thread's next call past `has_stopped`.
    generation::advance();
}

#[cold]
pub fn for_lack_of_memory() {
    stop(NO_MEMORY);
}

pub fn for_panic(panic: &PanicHookInfo) {
    // It may be in the middle of a record.
    thread_slot::set(thread_slot::NOT_RECORDING);
    stop(PANIC);
    let place = panic.location().map(|place| format!("{}:{}: ", place.file(), place.line()));
    let _ = PANIC_TEXT.set(place.unwrap_or_default() + panic.payload_as_str().unwrap_or_default());
}

pub fn has_stopped() -> bool {
    STATE.load(Ordering::Relaxed) != RECORDING
}

/// Tells the trace and the user, once, if recording has stopped. The caller holds none of our locks.
pub fn announce() {
    static IS_ANNOUNCED: AtomicBool = AtomicBool::new(false);
    if !has_stopped() || IS_ANNOUNCED.swap(true, Ordering::Relaxed) {
        return;
    }
    guarded(|| {
        let (milestone, cause) = match STATE.load(Ordering::Relaxed) {
            NO_MEMORY => (Milestone::StoppedWithoutMemory, "there is no memory left".to_owned()),
            _ => {
                let text = PANIC_TEXT.get().map_or("", String::as_str);
                (Milestone::StoppedByPanic, format!("of a bug in commtrace, at {text}"))
            }
        };
        let (pid, host) = (std::process::id(), identity::host_name());
        warn(format_args!("recording has stopped, because {cause} (process {pid} on {host}; the job goes on)"));
        MARK_IN_TRACE.get().inspect(|mark| mark(milestone));
    });
}
