//! Keeps our slow paths from showing in the job: through `errno`, a panic, a deep stack, a signal or a thread's
//! cancellation.

use std::{
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Runs `work` with enough stack, and leaves `errno` as it was. `None` if it panicked.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    let (mut work, mut result) = (Some(work), None);
    run_guarded(&mut || result = work.take().map(|work| work()));
    result
}

#[inline(never)]
fn run_guarded(work: &mut dyn FnMut()) {
    let mut caught = || {
        crate::sys::panics::install_hook();
        let _ = catch_unwind(AssertUnwindSafe(|| {
            crate::sys::panics::injection_point("slow_path");
            work();
        }));
    };
    keeping_errno(|| without_cancellation(|| crate::sys::stack::with_enough_stack(&mut caught)));
}

#[inline(always)]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // Safety: the call has no preconditions, and its result is this thread's own `errno`.
    let errno = unsafe { libc::__errno_location() };
    // Safety: as above.
    let saved = unsafe { *errno };
    let result = work();
    // Safety: as above.
    unsafe { *errno = saved };
    result
}

/// File operations are cancellation points, and a thread that was cancelled inside ours would abort the job.
fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    const DISABLE: libc::c_int = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(state: libc::c_int, before: *mut libc::c_int) -> libc::c_int;
    }
    let mut state = 0;
    // Safety: `state` is valid for writing.
    unsafe { pthread_setcancelstate(DISABLE, &mut state) };
    let result = work();
    // Safety: as above, and the value is the one that the thread had.
    unsafe { pthread_setcancelstate(state, &mut state) };
    result
}

/// A panic that [`guarded`] caught must not spread to other threads through the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a write that may pass the file-size limit or meet a closed pipe. It then fails, where it would kill the job.
pub fn without_write_signals<T>(write: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
    with_blocked(&signal_set(&[libc::SIGXFSZ, libc::SIGPIPE]), || {
        let result = write();
        let raised = match result.as_ref().err().and_then(std::io::Error::raw_os_error) {
            Some(libc::EFBIG) => libc::SIGXFSZ,
            Some(libc::EPIPE) => libc::SIGPIPE,
            _ => return result,
        };
        // Safety: the set and the timeout are valid, and the signal's details are not asked for.
        unsafe { libc::sigtimedwait(&signal_set(&[raised]), std::ptr::null_mut(), &libc::timespec::default()) };
        result
    })
}

fn signal_set(signals: &[libc::c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // Safety: `sigemptyset` initialises the set, and `sigaddset` checks its number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Runs `work` where no handler of the job's can interrupt it.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let mut all = signal_set(&[]);
    // Safety: the set is valid for writing.
    unsafe { libc::sigfillset(&mut all) };
    with_blocked(&all, work)
}

fn with_blocked<T>(signals: &libc::sigset_t, work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // Safety: the set is the one that the thread had.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }
    let mut before = Restore(signal_set(&[]));
    // Safety: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut before.0) };
    work()
}
