//! Measures how much of a long time between two records a thread spent off its core or in the kernel.
//!
//! A sleep or a lost core makes its interval long, so the thread asks the kernel only at the end of a long one.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{IntervalKind, MEASURED_INTERVAL, Ticks};

use crate::sys::{
    clock,
    task::{ThreadUsage, own_cpu_ns},
};

/// Less than this part of an interval is not worth a record.
const NOTABLE: u64 = 20;
/// The kernel's time is asked for only after so long, because it is counted in ticks of at least this length.
const MIN_NS_FOR_USAGE: u64 = 1_000_000;
/// A hypervisor takes the core away without a context switch, which only the thread's CPU clock shows.
const MAX_NS_WITHOUT_CPU_CLOCK: u64 = 100_000_000;

static CALLS_WAKE_THREADS: AtomicBool = AtomicBool::new(false);

/// For a runtime whose calls hand their work to threads of its own.
pub fn note_worker_threads() {
    CALLS_WAKE_THREADS.store(true, Ordering::Relaxed);
}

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
    cpu_clock_at_ns: u64,
    /// Its sleeps and its preemptions, at the last reading.
    switches: [u64; 2],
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
            cpu_clock_at_ns: monotonic_ns,
            switches: [usage.sleeps, usage.preemptions],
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
        let (totals, now_ns) = (ThreadUsage::of_this_thread(), clock::monotonic_ns());
        let cpu_ns = self.cpu_ns_at(now_ns, &totals, kind);
        let elapsed_ns = now_ns.saturating_sub(self.monotonic_ns);
        let share = interval.end.since(interval.start.max(self.at)).0 as f64 / elapsed.0 as f64;
        let length_ns = (elapsed_ns as f64 * share) as u64;
        let off_core_ns = elapsed_ns.saturating_sub(cpu_ns.saturating_sub(self.cpu_ns)).min(length_ns);
        (self.at, self.monotonic_ns, self.cpu_ns) = (interval.end, now_ns, cpu_ns);
        if off_core_ns <= length_ns / NOTABLE && length_ns < MIN_NS_FOR_USAGE {
            return None;
        }
        let before = std::mem::replace(&mut self.usage, totals);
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

    /// Reading the CPU clock makes the scheduler renew a time slice that has run out. A thread that the call then wakes on
    /// the same core, as gloo's are, would start a whole slice late. So the clock is read only where it has news.
    fn cpu_ns_at(&mut self, now_ns: u64, totals: &ThreadUsage, kind: IntervalKind) -> u64 {
        let [sleeps, preemptions] = std::mem::replace(&mut self.switches, [totals.sleeps, totals.preemptions]);
        let is_due = now_ns.saturating_sub(self.cpu_clock_at_ns) >= MAX_NS_WITHOUT_CPU_CLOCK;
        let at_most_ns = self.cpu_ns + now_ns.saturating_sub(self.monotonic_ns);
        if totals.sleeps == sleeps && !is_due {
            if totals.preemptions == preemptions {
                return at_most_ns;
            }
            // The totals are up to a tick behind, so that much of a preemption goes unseen.
            if kind != IntervalKind::InCall && CALLS_WAKE_THREADS.load(Ordering::Relaxed) {
                return at_most_ns.min(totals.cpu_ns + clock::tick_ns());
            }
        }
        self.cpu_clock_at_ns = now_ns;
        own_cpu_ns()
    }
}

fn this_thread() -> libc::pthread_t {
    // Safety: it has no preconditions.
    unsafe { libc::pthread_self() }
}
