//! The end of recording in a process that goes on: an allocation of ours has failed, or our code has panicked.

use std::{
    panic::PanicHookInfo,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
};

use commtrace_format::Milestone;

use super::{
    identity,
    lane::{Lane, forget_handles},
    process::{mark_milestone, switch_off},
};
use crate::{log::warn, shield::shielded};

const RECORDING: u8 = 0;
const NO_MEMORY: u8 = 1;
const PANIC: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(RECORDING);
static PANIC_TEXT: OnceLock<String> = OnceLock::new();

/// Any lock may be held here, so the trace is told later.
fn stop(cause: u8) {
    let _ = STATE.compare_exchange(RECORDING, cause, Ordering::Relaxed, Ordering::Relaxed);
    switch_off();
    // It sends every thread's next call past `has_stopped`.
    forget_handles();
}

#[cold]
pub fn for_lack_of_memory() {
    stop(NO_MEMORY);
}

pub fn for_panic(panic: &PanicHookInfo) {
    // It may be in the middle of a record.
    Lane::abandon();
    stop(PANIC);
    let place = panic.location().map(|place| format!("{}:{}: ", place.file(), place.line()));
    let _ = PANIC_TEXT.set(place.unwrap_or_default() + panic.payload_as_str().unwrap_or_default());
}

pub(super) fn has_stopped() -> bool {
    STATE.load(Ordering::Relaxed) != RECORDING
}

/// Tells the trace and the user, once, if recording has stopped. The caller holds none of our locks.
pub fn announce() {
    static IS_ANNOUNCED: AtomicBool = AtomicBool::new(false);
    if !has_stopped() || IS_ANNOUNCED.swap(true, Ordering::Relaxed) {
        return;
    }
    shielded(|| {
        let (milestone, cause) = match STATE.load(Ordering::Relaxed) {
            NO_MEMORY => (Milestone::StoppedWithoutMemory, "there is no memory left".to_owned()),
            _ => {
                let text = PANIC_TEXT.get().map_or("", String::as_str);
                (Milestone::StoppedByPanic, format!("of a bug in commtrace, at {text}"))
            }
        };
        let (pid, host) = (std::process::id(), identity::host_name());
        warn(format_args!("recording has stopped, because {cause} (process {pid} on {host}; the job goes on)"));
        mark_milestone(milestone);
    });
}
