//! The library's own threads, and how long they live.
//!
//! The *pulse* thread does all work on the node's files while the job's thread waits. Between, it writes pulses and
//! looks at the free space. In network mode the *mover* writes to the trace directory, which may stall.
//!
//! When `main` has ended with `pthread_exit`, the last thread to end calls `exit`. That must be one of the job's, whose
//! descriptors the exit handlers need. So ours are stopped before the last thread that uses them ends.

use std::{
    ffi::c_void,
    ptr::{NonNull, null_mut},
    sync::{
        Mutex,
        atomic::{AtomicPtr, AtomicUsize, Ordering},
    },
};

use super::{
    guard::{guarded, lock, without_signals},
    log::write_line,
    sleeper::{Next, Sleeper, is_ours},
    thread_key::ThreadKey,
};

struct Threads {
    /// Differs from the running process's after a fork that ran no handlers.
    pid: u32,
    pulse: Sleeper,
    mover: Sleeper,
    /// What they have to say. They have no stderr, so the job's threads write it.
    lines: Mutex<Vec<String>>,
}

static THREADS: AtomicPtr<Threads> = AtomicPtr::new(null_mut());
/// The main thread, and the others that have used ours and still live.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// In the main thread of a new process, or of a forked child, which has none of its parent's threads.
pub fn reset() {
    THREADS.store(null_mut(), Ordering::Release);
    add_user();
    USERS.store(1, Ordering::SeqCst);
}

/// For the one thread that starts the recording. Each thread is started by its first use, and then does its chore.
pub fn prepare(pulse: fn(bool) -> Next, mover: fn(bool) -> Next) {
    let (pulse, mover) = (Sleeper::new(pulse), Sleeper::new(mover));
    let threads = Threads { pid: std::process::id(), pulse, mover, lines: Mutex::default() };
    THREADS.store(Box::leak(Box::new(threads)), Ordering::Release);
}

fn threads() -> Option<&'static Threads> {
    // Safety: the pointer is null or to a leaked value.
    unsafe { THREADS.load(Ordering::Acquire).as_ref() }.filter(|threads| threads.pid == std::process::id())
}

/// Runs `work`, which opens files, where the job cannot notice that.
pub fn with_own_descriptors<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let Some(threads) = threads().filter(|_| !is_ours()) else { return work() };
    add_user();
    let result = threads.pulse.run(work);
    write_deferred();
    result
}

/// For one of the job's threads.
pub fn start_pulse() {
    add_user();
    without_signals(|| threads().map(|threads| threads.pulse.start().then(|| threads.pulse.wake())));
}

/// For one of the job's threads. False if the mover cannot be started.
pub fn start_mover() -> bool {
    add_user();
    mover().is_some_and(Sleeper::start)
}

pub fn mover() -> Option<&'static Sleeper> {
    threads().map(|threads| &threads.mover)
}

/// Gives `line` back if this thread can write to the job's stderr.
pub fn unless_deferred(line: String) -> Option<String> {
    if !is_ours() {
        return Some(line);
    }
    lock(&threads()?.lines).push(line);
    None
}

pub fn write_deferred() {
    let lines = threads().map(|threads| std::mem::take(&mut *lock(&threads.lines)));
    lines.into_iter().flatten().for_each(write_line);
}

/// Their next use starts them again.
pub fn stop_if(is_unused: fn() -> bool) {
    threads().iter().flat_map(|threads| [&threads.pulse, &threads.mover]).for_each(|thread| thread.stop(is_unused));
}

fn add_user() {
    extern "C" fn remove_user(_: *mut c_void) {
        if USERS.fetch_sub(1, Ordering::SeqCst) == 1 {
            guarded(|| stop_if(|| USERS.load(Ordering::SeqCst) == 0));
        }
    }
    static IS_USER: ThreadKey = ThreadKey::new(remove_user);
    // Safety: the value is never read through.
    if IS_USER.get().is_null() && unsafe { IS_USER.set(NonNull::dangling().as_ptr()) } {
        USERS.fetch_add(1, Ordering::SeqCst);
    }
}
