//! The pulse thread's sampling of what the job's threads do between their calls.
//!
//! The kernel samples native code that runs. The pulse thread itself looks at a thread that sleeps, and at Python's frames.

mod batch;
mod reasons;
mod stacks;

use std::collections::BTreeMap;

use batch::Batch;
use commtrace_format::{
    ClockSample, IntervalKind, LocationId, Reason, Samples, SamplesHeader, SamplingRefusal, Site, Ticks,
};
use reasons::Reasons;
use stacks::{Stacks, ThreadStacks};

use super::{location::is_paused, pulse::LocationState};
use crate::sys::{clock, sleeper::Next, task::Task};

const SECOND_NS: u64 = 1_000_000_000;
/// A thread is sampled often for this much of the time in which it makes calls. A longer job has enough samples anyway.
const FAST_NS: u64 = 60 * SECOND_NS;
/// Each sample of a script wakes this thread and takes dozens of system calls, which is 1% of a core at the fast rate.
const FAST_SCRIPT_NS: u64 = 10 * SECOND_NS;
/// A thread has made calls once it has written more than a failed poll's entry.
const MIN_BYTES_OF_CALLS: u64 = 16;

/// Where samples go.
pub trait SampleSink {
    fn locate(&mut self, address: usize) -> Site;
    fn append(&mut self, header: SamplesHeader, samples: Samples);
    fn note_refusal(&mut self, refusal: SamplingRefusal);
}

#[derive(Default)]
pub struct Sampler {
    stacks: Stacks,
    threads: BTreeMap<LocationId, Thread>,
}

struct Thread {
    task: Task,
    last: ClockSample,
    /// How far its buffer had come at its last calls, and when that was.
    position: u64,
    called_at_ns: u64,
    /// When it was last found to have slept between its calls.
    slept_at_ns: Option<u64>,
    fast_ns: u64,
    stacks: ThreadStacks,
    reasons: Reasons,
    batch: Batch,
    newest: (Ticks, Vec<Site>),
}

impl Sampler {
    /// Returns when it wants to go on. With `is_last`, it writes all that it has.
    pub fn step(
        &mut self,
        locations: impl Iterator<Item = &'static LocationState>,
        sink: &mut impl SampleSink,
        is_last: bool,
    ) -> Next {
        let (now, mut next) = (clock::sample(), Next::HalfSecond);
        for location in locations {
            let (id, task) = (location.id, location.task());
            if let Some(thread) = self.threads.get_mut(&id) {
                let has_ended = task != Some(thread.task);
                next = next.min(thread.step(location, &mut self.stacks, sink, now));
                if is_last || has_ended || thread.batch.is_due(now, location.position()) {
                    thread.batch.write(id, thread.task, now, location.position(), sink);
                }
                if has_ended {
                    self.threads.remove(&id);
                }
            }
            if let Some(task) = task.filter(|_| !is_last && !self.threads.contains_key(&id)) {
                let thread = self.threads.entry(id).or_insert(Thread::new(task, location, now));
                next = next.min(thread.step(location, &mut self.stacks, sink, now));
            }
        }
        next
    }

    /// When the location's thread was last seen outside calls, and its frames then.
    pub fn newest_stack(&self, location: LocationId) -> (Ticks, Vec<Site>) {
        self.threads.get(&location).map(|thread| thread.newest.clone()).unwrap_or_default()
    }
}

impl Thread {
    fn new(task: Task, location: &LocationState, now: ClockSample) -> Self {
        Self {
            task,
            last: now,
            position: location.position(),
            called_at_ns: now.monotonic_ns,
            slept_at_ns: None,
            fast_ns: 0,
            stacks: ThreadStacks::default(),
            reasons: Reasons::new(task),
            batch: Batch::new(location.attached_at(), now, location.position()),
            newest: Default::default(),
        }
    }

    fn step(
        &mut self,
        location: &LocationState,
        stacks: &mut Stacks,
        sink: &mut impl SampleSink,
        now: ClockSample,
    ) -> Next {
        let last = std::mem::replace(&mut self.last, now);
        let is_recent = |time_ns: u64| now.monotonic_ns.saturating_sub(time_ns) < SECOND_NS;
        if location.position().abs_diff(self.position) > MIN_BYTES_OF_CALLS {
            (self.position, self.called_at_ns) = (location.position(), now.monotonic_ns);
        }
        let is_calling = is_recent(self.called_at_ns);
        let script_thread = location.script_thread();
        let is_fast = is_calling && self.fast_ns < if script_thread.is_some() { FAST_SCRIPT_NS } else { FAST_NS };
        self.fast_ns += if is_fast { now.monotonic_ns.saturating_sub(last.monotonic_ns) } else { 0 };

        let (readings, has_all) = location.take_readings();
        self.batch.has_all_uses &= has_all;
        for (reading, reason, time_ns) in self.reasons.explain(self.task, &readings) {
            if reading.kind == IntervalKind::BetweenCalls && matches!(reason, Reason::Sleeping | Reason::Io) {
                self.slept_at_ns = Some(now.monotonic_ns);
            }
            self.batch.add_use(&reading.interval, reason, time_ns);
        }
        let (samples, refusal) = stacks.take(&mut self.stacks, self.task, script_thread, [last, now], is_fast);
        refusal.inspect(|&refusal| sink.note_refusal(refusal));
        for sample in samples {
            self.newest = (sample.at, sample.addresses.iter().map(|&address| sink.locate(address)).collect());
            if !is_paused() {
                self.batch.add_stack(sample.at, sample.weight_ns, sample.reason, &self.newest.1);
            }
        }
        match is_calling && (script_thread.is_some() || self.slept_at_ns.is_some_and(is_recent)) {
            true if is_fast => Next::Sample,
            true => Next::SlowSample,
            false if is_fast || !has_all || readings.len() > LocationState::MAX_READINGS / 8 => Next::SlowSample,
            false => Next::HalfSecond,
        }
    }
}
