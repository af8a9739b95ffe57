//! Says why a thread was off its core or in the kernel, from its own readings and from totals that only `/proc` has.

use commtrace_format::Reason;

use crate::{record::time_use::Reading, sys::task::Task};

/// Time in the kernel goes to page faults if there was one for each so many nanoseconds.
const MAX_NS_PER_FAULT: u64 = 20_000;
/// It goes to I/O if there was a read or a write for each so many, or as many bytes as a slow copy moves.
const MAX_NS_PER_TRANSFER: u64 = 50_000;
const MAX_NS_PER_BYTE: u64 = 20;

/// The thread's totals when they were last needed.
pub struct Reasons {
    queued_ns: u64,
    /// Reads and writes, and their bytes.
    transfers: [u64; 2],
}

impl Reading {
    fn has_page_faults(&self) -> bool {
        self.usage.faults.saturating_mul(MAX_NS_PER_FAULT) >= self.usage.system_ns
    }

    /// It has both slept and been preempted.
    fn is_mixed(&self) -> bool {
        self.usage.sleeps > 0 && self.usage.preemptions > 0
    }
}

impl Reasons {
    pub fn new(task: Task) -> Self {
        Self { queued_ns: task.queued_ns().unwrap_or(0), transfers: task.transfers().unwrap_or_default() }
    }

    /// The parts of each reading that did not go to computing.
    pub fn explain<'a>(&mut self, task: Task, readings: &'a [Reading]) -> Vec<(&'a Reading, Reason, u64)> {
        let (queued_share, has_io) = (self.queued_share(task, readings), self.has_io(task, readings));
        let parts = |reading: &'a Reading| {
            let Reading { off_core_ns, usage, .. } = *reading;
            let descheduled_ns = match usage.sleeps {
                0 => off_core_ns,
                _ if reading.is_mixed() => (off_core_ns as f64 * queued_share) as u64,
                _ => 0,
            };
            let blocked = match () {
                () if usage.major_faults > usage.sleeps / 2 => Reason::PageFaults,
                () if usage.disk_blocks > 0 => Reason::Io,
                () => Reason::Sleeping,
            };
            // Writing to a file's cache takes pages too, but no faults.
            let in_kernel =
                if reading.has_page_faults() { Some(Reason::PageFaults) } else { has_io.then_some(Reason::Io) };
            let parts = [(Reason::Descheduled, descheduled_ns), (blocked, off_core_ns - descheduled_ns)];
            let parts = parts.into_iter().chain(in_kernel.map(|reason| (reason, usage.system_ns)));
            parts.filter(|&(_, time_ns)| time_ns >= 1000).map(move |(reason, time_ns)| (reading, reason, time_ns))
        };
        readings.iter().flat_map(parts).collect()
    }

    /// The share of the mixed readings' time off the core in which the thread waited for one.
    fn queued_share(&mut self, task: Task, readings: &[Reading]) -> f64 {
        let off_core_ns = |is_chosen: fn(&&Reading) -> bool| -> u64 {
            readings.iter().filter(is_chosen).map(|it| it.off_core_ns).sum()
        };
        let Some(queued_ns) = (!readings.is_empty()).then(|| task.queued_ns()).flatten() else { return 0.0 };
        let new_ns = queued_ns.saturating_sub(std::mem::replace(&mut self.queued_ns, queued_ns));
        let left_ns = new_ns.saturating_sub(off_core_ns(|it| it.usage.sleeps == 0));
        (left_ns as f64 / off_core_ns(|it| it.usage.sleeps > 0).max(1) as f64).min(1.0)
    }

    fn has_io(&mut self, task: Task, readings: &[Reading]) -> bool {
        let system_ns: u64 = readings.iter().filter(|it| !it.has_page_faults()).map(|it| it.usage.system_ns).sum();
        let Some(now) = (system_ns > 0).then(|| task.transfers()).flatten() else { return false };
        let before = std::mem::replace(&mut self.transfers, now);
        let [count, bytes] = [0, 1].map(|index| now[index].saturating_sub(before[index]));
        count.saturating_mul(MAX_NS_PER_TRANSFER).max(bytes.saturating_mul(MAX_NS_PER_BYTE)) >= system_ns
    }
}
