//! Notes twice a second that the process lives, and once a second what each of its threads with a location does.
//!
//! Twice, because Open MPI ends a job one second after it has lost a rank. The others then have two pulses more,
//! whereas a kill of the whole job that falls on a pulse gives some ranks only one more.

use std::{
    iter::successors,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering},
    },
};

use commtrace_format::{
    Buffer, BufferPosition, ClockSample, LocationId, Pulse, Termination, ThreadSample, ThreadState, Ticks, Trailer,
};

use crossbeam_queue::ArrayQueue;

use super::{sampler::Sampler, time_use::Reading};
use crate::sys::{
    clock,
    guard::lock,
    sleeper::HALF_SECOND_NS,
    task::{self, Task},
};

pub const PERIOD_NS: u64 = HALF_SECOND_NS;
/// A pulse that is this late was not held up by the scheduler.
const STOP_NS: u64 = 2_000_000_000;
/// Besides the newest. The sample at place `n` is up to `2^n` seconds old.
const HISTORY: usize = 8;

/// What a location and the pulse thread share.
#[repr(align(128))]
pub struct LocationState {
    pub id: LocationId,
    pub trailer: &'static Trailer,
    position: &'static BufferPosition,
    task: AtomicU64,
    attached_at: AtomicU64,
    /// Python's state of the thread, or 0 if no script has made a call on it.
    script_thread: AtomicUsize,
    progress_calls: AtomicU64,
    worked_between_polls_at: AtomicU64,
    readings: ArrayQueue<Reading>,
    has_lost_readings: AtomicBool,
    next: Option<&'static LocationState>,
}

impl LocationState {
    pub const MAX_READINGS: usize = 1024;

    /// For the thread that takes the location.
    pub fn attach(&self) {
        self.attached_at.store(clock::now().0, Ordering::Relaxed);
        self.set_script_thread(0);
        self.task.store(Task::current().to_bits(), Ordering::Release);
    }

    pub fn task(&self) -> Option<Task> {
        Task::from_bits(self.task.load(Ordering::Acquire))
    }

    pub fn attached_at(&self) -> Ticks {
        Ticks(self.attached_at.load(Ordering::Relaxed))
    }

    pub fn position(&self) -> u64 {
        self.position.get()
    }

    #[inline(always)]
    pub fn set_script_thread(&self, state: usize) {
        self.script_thread.store(state, Ordering::Relaxed);
    }

    pub fn script_thread(&self) -> Option<usize> {
        Some(self.script_thread.load(Ordering::Relaxed)).filter(|&state| state != 0)
    }

    pub fn add_reading(&self, reading: Reading) {
        if self.readings.push(reading).is_err() {
            self.has_lost_readings.store(true, Ordering::Relaxed);
        }
    }

    /// With whether those are all since the last time.
    pub fn take_readings(&self) -> (Vec<Reading>, bool) {
        let readings = (0..self.readings.len()).map_while(|_| self.readings.pop()).collect();
        (readings, !self.has_lost_readings.swap(false, Ordering::Relaxed))
    }

    pub fn detach(&self) {
        self.task.store(0, Ordering::Relaxed);
    }

    /// Only the location's thread counts, so it takes no locked instruction.
    #[inline(always)]
    pub fn count_progress_call(&self) -> u64 {
        let count = self.progress_calls.load(Ordering::Relaxed).wrapping_add(1);
        self.progress_calls.store(count, Ordering::Relaxed);
        count
    }

    pub fn note_work_between_polls(&self) {
        self.worked_between_polls_at.store(clock::now().0, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct Pulses {
    /// A list with no lock, since the job's threads add to it and their signal handlers walk it.
    locations: AtomicPtr<LocationState>,
    /// Only the pulse thread uses these two.
    history: Mutex<History>,
    pub sampler: Mutex<Sampler>,
}

#[derive(Default)]
struct History {
    last: Option<ClockSample>,
    count: u64,
    stop: Option<[Ticks; 2]>,
    /// By location.
    threads: Vec<ThreadHistory>,
}

#[derive(Clone, Default)]
struct ThreadHistory {
    task: Option<Task>,
    state: ThreadState,
    asleep_ns: u64,
    last_busy: Ticks,
    /// As the kernel last gave it.
    queued_ns: u64,
    /// With its monotonic time.
    newest: Option<(ThreadSample, u64)>,
    older: [ThreadSample; HISTORY],
    count: u64,
}

impl Pulses {
    /// # Safety
    /// The buffer's memory is never unmapped.
    pub unsafe fn add_location(&self, buffer: &Buffer) -> &'static LocationState {
        let (task, attached_at, script_thread, progress_calls, has_lost_readings) = Default::default();
        // Safety: the caller vouches for it.
        let (trailer, position) = unsafe { (buffer.trailer().as_ref(), buffer.position().as_ref()) };
        let (id, readings) = (buffer.location(), ArrayQueue::new(LocationState::MAX_READINGS));
        let state = LocationState {
            id,
            trailer,
            position,
            task,
            attached_at,
            script_thread,
            progress_calls,
            worked_between_polls_at: AtomicU64::new(0),
            readings,
            has_lost_readings,
            next: None,
        };
        let state = Box::into_raw(Box::new(state));
        // Safety: the list's nodes are leaked, and no other thread has this one until it is the first.
        unsafe {
            let _ = self.locations.fetch_update(Ordering::AcqRel, Ordering::Acquire, |first| {
                (*state).next = first.as_ref();
                Some(state)
            });
            &*state
        }
    }

    pub fn locations(&self) -> impl Iterator<Item = &'static LocationState> {
        // Safety: the pointer is null or to a leaked node.
        successors(unsafe { self.locations.load(Ordering::Acquire).as_ref() }, |location| location.next)
    }

    /// A signal handler may call it.
    pub fn store_termination(&self, termination: &Termination) {
        self.locations().for_each(|location| location.trailer.store_termination(termination));
    }

    /// Writes a pulse for each location if one is due. True at the first in a second of wall time.
    pub fn beat(&self) -> bool {
        let (history, now) = (&mut *lock(&self.history), clock::sample());
        let is_new = |period| history.last.is_none_or(|last| last.unix_ns / period != now.unix_ns / period);
        let (is_due, is_new_second) = (is_new(PERIOD_NS), is_new(2 * PERIOD_NS));
        // A process may be stopped at any moment, and only a pulse that is overdue shows that.
        if is_due || self.locations().any(|location| location.id.0 as usize >= history.threads.len()) {
            self.write(history, now, is_new_second, PERIOD_NS - now.unix_ns % PERIOD_NS);
        }
        is_new_second
    }

    /// Writes and returns pulses that promise no more.
    pub fn beat_last(&self) -> Vec<Pulse> {
        self.write(&mut lock(&self.history), clock::sample(), true, 0)
    }

    fn write(&self, history: &mut History, now: ClockSample, samples: bool, period_ns: u64) -> Vec<Pulse> {
        let last = std::mem::replace(&mut history.last, Some(now).filter(|_| period_ns > 0));
        if let Some(last) = last.filter(|last| now.monotonic_ns.saturating_sub(last.monotonic_ns) >= STOP_NS) {
            history.stop = Some([last.ticks, now.ticks]);
        }
        history.count += 1;
        let locations = Vec::from_iter(self.locations());
        let count = locations.iter().map(|location| location.id.0 as usize + 1).fold(history.threads.len(), usize::max);
        history.threads.resize(count, ThreadHistory::default());
        if samples {
            history.sample(&locations, now);
        }
        let write = |location: &LocationState| {
            let thread = &history.threads[location.id.0 as usize];
            let mut samples =
                Vec::from_iter(thread.newest.iter().flat_map(|it| thread.older.into_iter().chain([it.0])));
            samples.sort_by_key(|sample| sample.ticks);
            samples.dedup();
            let (&ThreadHistory { state, asleep_ns, last_busy, .. }, stop) = (thread, history.stop);
            let (stack_at, stack) = lock(&self.sampler).newest_stack(location.id);
            let mut pulse = Pulse {
                location: location.id,
                at: now,
                period_ns,
                stop,
                state,
                asleep_ns,
                last_busy,
                samples,
                stack_at,
                stack,
                worked_between_polls_at: Ticks(location.worked_between_polls_at.load(Ordering::Relaxed)),
            };
            pulse.fit_into_trailer();
            location.trailer.store_pulse(history.count, &pulse);
            pulse
        };
        locations.into_iter().map(write).collect()
    }
}

impl History {
    fn sample(&mut self, locations: &[&LocationState], now: ClockSample) {
        let read = |location: &&LocationState| {
            let task = location.task()?;
            Some((task, task.cpu_ns()?))
        };
        let tasks = Vec::from_iter(locations.iter().map(read));
        let others_cpu_ns = task::job_cpu_ns().saturating_sub(tasks.iter().flatten().map(|(_, cpu_ns)| cpu_ns).sum());
        for (location, found) in locations.iter().zip(tasks) {
            let (thread, task) = (&mut self.threads[location.id.0 as usize], found.map(|(task, _)| task));
            if thread.task != task {
                *thread = ThreadHistory { task, asleep_ns: thread.asleep_ns, ..ThreadHistory::default() };
            }
            let Some((task, cpu_ns)) = found else {
                thread.state = ThreadState::Ended;
                continue;
            };
            let progress_calls = location.progress_calls.load(Ordering::Relaxed);
            let sample = ThreadSample { ticks: now.ticks, cpu_ns, queued_ns: 0, others_cpu_ns, progress_calls };
            thread.add(task, sample, now.monotonic_ns);
        }
    }
}

impl ThreadHistory {
    fn add(&mut self, task: Task, mut sample: ThreadSample, now_ns: u64) {
        let (last, last_ns) = self.newest.unwrap_or((sample, now_ns));
        let (elapsed_ns, cpu_ns) = (now_ns.saturating_sub(last_ns), sample.cpu_ns.saturating_sub(last.cpu_ns));
        // Reading /proc is most of a pulse's cost, and a thread that has run always or never needs none.
        let (has_slept_on, queued_before) = (cpu_ns == 0 && self.state != ThreadState::Running, self.queued_ns);
        if cpu_ns > elapsed_ns / 100 * 99 {
            self.state = ThreadState::Running;
        } else if !has_slept_on {
            (self.queued_ns, self.state) = (task.queued_ns().unwrap_or(queued_before), task.state());
        }
        let off_core_ns = elapsed_ns.saturating_sub(cpu_ns);
        let queued_ns = self.queued_ns.saturating_sub(queued_before).min(off_core_ns);
        sample.queued_ns = last.queued_ns + queued_ns;
        self.asleep_ns += off_core_ns - queued_ns;
        if cpu_ns > elapsed_ns / 4 {
            self.last_busy = last.ticks;
        }
        let replaced = if self.count <= 1 { HISTORY } else { (self.count - 1).trailing_zeros() as usize + 1 };
        let before = self.newest.map_or(sample, |(last, _)| last);
        self.older.iter_mut().take(replaced).for_each(|older| *older = before);
        (self.newest, self.count) = (Some((sample, now_ns)), self.count + 1);
    }
}
