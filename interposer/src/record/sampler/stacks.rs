//! Gets a thread's stacks: from the kernel's samples while it runs native code, and otherwise by looking at it.

use std::sync::Arc;

use commtrace_format::{ClockSample, Reason, SamplingRefusal, Ticks};

use crate::{
    callsite::{Registers, Stack, Unwinder, python::Frames},
    link::known_unloads,
    sys::{
        memory::CheckedMemory,
        perf::{Sample, SampleRing},
        task::Task,
    },
};

/// 97 and 23 a second, which no program's steps are likely to keep in step with. The ring holds each rate's samples for as
/// long as the pulse thread then sleeps.
const FAST_PERIOD_NS: u64 = 10_309_000;
const SLOW_PERIOD_NS: u64 = 43_478_000;
/// Each ring locks memory.
const MAX_RINGS: usize = 4;

#[derive(Clone)]
pub struct Taken {
    pub at: Ticks,
    pub weight_ns: u64,
    pub reason: Reason,
    pub addresses: Vec<usize>,
}

/// What serves all threads.
#[derive(Default)]
pub struct Stacks {
    unwinder: Unwinder,
    unloads: u64,
    script_frames: Option<Frames>,
    /// Each ring holds a copy, so that its count is theirs.
    rings: Arc<()>,
    is_refused: bool,
}

#[derive(Default)]
pub struct ThreadStacks {
    ring: Option<(SampleRing, Arc<()>)>,
    cpu_ns: u64,
    /// What the last look found, if the thread slept then.
    asleep: Option<Taken>,
}

impl Stacks {
    /// The samples between two times, in order. `script_thread` is Python's state of the thread, if a script makes its calls.
    pub fn take(
        &mut self,
        thread: &mut ThreadStacks,
        task: Task,
        script_thread: Option<usize>,
        [last, now]: [ClockSample; 2],
        is_fast: bool,
    ) -> (Vec<Taken>, Option<SamplingRefusal>) {
        let unloads = known_unloads();
        if std::mem::replace(&mut self.unloads, unloads) != unloads {
            self.unwinder.forget();
        }
        let mut taken = Vec::new();
        if let Some((ring, _)) = thread.ring.as_ref().filter(|_| script_thread.is_none()) {
            ring.drain(|sample| taken.push(self.unwind_sample(sample, ring.period_ns, [last, now])));
        }
        let Some(cpu_ns) = task.cpu_ns() else { return (Vec::from_iter(taken.into_iter().filter(has_frames)), None) };
        let (elapsed_ns, ran_ns) =
            (now.monotonic_ns.saturating_sub(last.monotonic_ns), cpu_ns.saturating_sub(thread.cpu_ns));
        let found = match thread.asleep.take() {
            Some(same) if ran_ns == 0 => Some(same),
            // Reading /proc costs most, and a thread that has run all the time is running now.
            _ => self.look(task, script_thread, cpu_ns, ran_ns < elapsed_ns / 100 * 97),
        };
        (thread.cpu_ns, thread.asleep) = (cpu_ns, found.clone().filter(|it| it.reason != Reason::Computing));
        taken.extend(found.map(|it| Taken { at: now.ticks, weight_ns: elapsed_ns, ..it }));
        taken.retain(has_frames);
        taken.sort_by_key(|sample| sample.at);
        if script_thread.is_some() {
            thread.ring = None;
            return (taken, None);
        }
        (taken, self.set_period(thread, task, if is_fast { FAST_PERIOD_NS } else { SLOW_PERIOD_NS }).err())
    }

    fn set_period(&mut self, thread: &mut ThreadStacks, task: Task, period_ns: u64) -> Result<(), SamplingRefusal> {
        let wants_ring = match &thread.ring {
            Some((ring, _)) => ring.period_ns != period_ns,
            None => Arc::strong_count(&self.rings) <= MAX_RINGS,
        };
        if wants_ring && !self.is_refused {
            match SampleRing::open(task.id(), period_ns) {
                Ok(ring) => thread.ring = Some((ring, self.rings.clone())),
                // The thread has just ended.
                Err(SamplingRefusal::Failed(libc::ESRCH)) => {}
                Err(refusal) => {
                    self.is_refused = true;
                    return if Arc::strong_count(&self.rings) == 1 { Err(refusal) } else { Ok(()) };
                }
            }
        }
        Ok(())
    }

    fn unwind_sample(&mut self, sample: &Sample, weight_ns: u64, [last, now]: [ClockSample; 2]) -> Taken {
        let &Sample { program_counter, stack_pointer, link_register, monotonic_ns, .. } = sample;
        let registers = Registers { address: program_counter + 1, stack_pointer, link_register };
        let ticks_per_ns = now.ticks.since(last.ticks).0 as f64 / (now.monotonic_ns - last.monotonic_ns).max(1) as f64;
        let ticks_ago = now.monotonic_ns.wrapping_sub(monotonic_ns).cast_signed() as f64 * ticks_per_ns;
        Taken {
            at: Ticks(now.ticks.0.saturating_add_signed(-ticks_ago as i64)),
            weight_ns,
            reason: Reason::Computing,
            addresses: self.unwinder.sample(registers, &mut &*sample),
        }
    }

    fn look(&mut self, task: Task, script_thread: Option<usize>, cpu_ns: u64, may_sleep: bool) -> Option<Taken> {
        let (blocked, mut memory) = (may_sleep.then(|| task.blocked_at()).flatten(), CheckedMemory::default());
        let addresses = match script_thread {
            Some(state) => {
                self.script_frames = self.script_frames.take().or_else(Frames::new);
                self.script_frames.as_mut()?.of_other_thread(state, &memory)
            }
            None => {
                let (_, stack_pointer, address) = blocked?;
                let addresses =
                    self.unwinder.sample(Registers { address, stack_pointer, link_register: None }, &mut memory);
                // If it has woken up meanwhile, its stack was a mixture.
                (task.cpu_ns() == Some(cpu_ns)).then_some(addresses)?
            }
        };
        let reason = blocked.map_or(Reason::Computing, |(reason, ..)| reason);
        Some(Taken { at: Ticks(0), weight_ns: 0, reason, addresses })
    }
}

fn has_frames(sample: &Taken) -> bool {
    !sample.addresses.is_empty()
}

impl Stack for &Sample<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        self.stack_word(address)
    }

    fn frame_pointer(&mut self) -> Option<usize> {
        Some(self.frame_pointer)
    }
}

impl Stack for CheckedMemory {
    fn word(&mut self, address: usize) -> Option<usize> {
        Self::word(self, address)
    }

    fn frame_pointer(&mut self) -> Option<usize> {
        None
    }
}
