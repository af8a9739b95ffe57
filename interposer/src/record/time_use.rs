//! Measures how much of a long time between two records a thread spent off its core or in the kernel.
//!
//! A sleep or a lost core makes its interval long, so the thread asks the kernel only at the end of a long one.

use std::ops::Range;

use commtrace_format::{IntervalKind, MEASURED_INTERVAL, Ticks};

use crate::sys::{
    clock,
    task::{ThreadUsage, own_cpu_ns},
};

/// Less than this part of an interval is not worth a record.
const NOTABLE: u64 = 20;
/// The kernel's time is asked for only after so long, because it is counted in ticks of at least this length.
const MIN_NS_FOR_USAGE: u64 = 1_000_000;

#[derive(Clone)]
pub struct Reading {
    pub interval: Range<Ticks>,
    pub kind: IntervalKind,
    pub off_core_ns: u64,
    /// Since the kernel was last asked, with the time in it cut to fit the interval.
    pub usage: ThreadUsage,
}

#[derive(Default)]
pub struct TimeMeter {
    thread: libc::pthread_t,
    at: Ticks,
    monotonic_ns: u64,
    cpu_ns: u64,
    usage: ThreadUsage,
    usage_at_ns: u64,
}

impl TimeMeter {
    pub fn start() -> Self {
        let (monotonic_ns, usage) = (clock::monotonic_ns(), ThreadUsage::of_this_thread());
        Self {
            thread: this_thread(),
            at: clock::now(),
            monotonic_ns,
            cpu_ns: own_cpu_ns(),
            usage,
            usage_at_ns: monotonic_ns,
        }
    }

    /// `None` if the thread has computed for nearly all of the interval.
    pub fn read(&mut self, interval: Range<Ticks>, kind: IntervalKind) -> Option<Reading> {
        // In a loop of polls, every interval begins with the loop.
        let elapsed = Some(interval.end.since(self.at)).filter(|&it| it >= MEASURED_INTERVAL)?;
        if self.thread != this_thread() {
            *self = Self::start();
            return None;
        }
        let (now_ns, cpu_ns) = (clock::monotonic_ns(), own_cpu_ns());
        let elapsed_ns = now_ns.saturating_sub(self.monotonic_ns);
        let share = interval.end.since(interval.start.max(self.at)).0 as f64 / elapsed.0 as f64;
        let length_ns = (elapsed_ns as f64 * share) as u64;
        let off_core_ns = elapsed_ns.saturating_sub(cpu_ns.saturating_sub(self.cpu_ns)).min(length_ns);
        (self.at, self.monotonic_ns, self.cpu_ns) = (interval.end, now_ns, cpu_ns);
        if off_core_ns <= length_ns / NOTABLE && length_ns < MIN_NS_FOR_USAGE {
            return None;
        }
        let before = std::mem::replace(&mut self.usage, ThreadUsage::of_this_thread());
        let usage_ns = now_ns.saturating_sub(std::mem::replace(&mut self.usage_at_ns, now_ns));
        let mut usage = self.usage.since(before);
        // The kernel's time in a call is the runtime's.
        let own_share = if kind == IntervalKind::InCall { 0.0 } else { length_ns as f64 / usage_ns.max(1) as f64 };
        usage.system_ns = ((usage.system_ns as f64 * own_share) as u64).min(length_ns - off_core_ns);
        (off_core_ns.max(usage.system_ns) > length_ns / NOTABLE).then_some(Reading {
            interval,
            kind,
            off_core_ns,
            usage,
        })
    }
}

fn this_thread() -> libc::pthread_t {
    // Safety: it has no preconditions.
    unsafe { libc::pthread_self() }
}
