//! The cycle counter, or the monotonic clock where the counter cannot be trusted.

use std::sync::atomic::{AtomicBool, Ordering};

use commtrace_format::{ClockSample, Ticks};
use commtrace_settings::{ClockChoice, cycle_counter_is_usable};

static USES_COUNTER: AtomicBool = AtomicBool::new(true);

/// Picks the clock, and returns its name.
pub fn choose(choice: ClockChoice) -> &'static str {
    let uses_counter = choice == ClockChoice::Auto && cycle_counter_is_usable();
    USES_COUNTER.store(uses_counter, Ordering::Relaxed);
    match uses_counter {
        false => "monotonic",
        true if cfg!(target_arch = "x86_64") => "tsc",
        true => "cntvct",
    }
}

#[inline(always)]
pub fn now() -> Ticks {
    if uses_counter() { counter() } else { Ticks(nanoseconds(libc::CLOCK_MONOTONIC)) }
}

#[inline(always)]
pub fn uses_counter() -> bool {
    USES_COUNTER.load(Ordering::Relaxed)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn counter() -> Ticks {
    crate::sys::panics::injection_point("clock");
    // Safety: every x86-64 processor has the instruction.
    Ticks(unsafe { std::arch::x86_64::_rdtsc() })
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn counter() -> Ticks {
    crate::sys::panics::injection_point("clock");
    let ticks;
    // Safety: Linux lets user code read the virtual counter.
    unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack)) };
    Ticks(ticks)
}

#[inline(never)]
fn nanoseconds(clock: libc::clockid_t) -> u64 {
    crate::sys::panics::injection_point("clock");
    let mut time = libc::timespec::default();
    // Safety: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn monotonic_ns() -> u64 {
    nanoseconds(libc::CLOCK_MONOTONIC)
}

/// The period of the kernel's timer.
pub fn tick_ns() -> u64 {
    let mut period = libc::timespec::default();
    // Safety: the record is valid for writing.
    unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &mut period) };
    period.tv_nsec as u64
}

/// The tightest of a few tries, since the thread may be preempted between the clocks.
pub fn sample() -> ClockSample {
    let attempt = || {
        let before = now();
        let (monotonic_ns, unix_ns) = (nanoseconds(libc::CLOCK_MONOTONIC), nanoseconds(libc::CLOCK_REALTIME));
        let spread = now().since(before).0;
        (spread, ClockSample { ticks: Ticks(before.0 + spread / 2), monotonic_ns, unix_ns })
    };
    let tries = [attempt(), attempt(), attempt()];
    tries.into_iter().min_by_key(|&(spread, _)| spread).unwrap_or(tries[0]).1
}

/// Two samples far enough apart to give the counter's rate to a few parts in ten thousand. Later ones refine it.
pub fn calibrate() -> [ClockSample; 2] {
    let first = sample();
    std::thread::sleep(std::time::Duration::from_micros(200));
    [first, sample()]
}
