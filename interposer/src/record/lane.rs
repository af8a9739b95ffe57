//! One thread's recorder. When the thread ends, the next new thread takes it over, buffer and all.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use commtrace_format::{ChunkHeader, ChunkSink, ClockSample, Encoder, FunctionId, Site};

use super::{
    HandleCache,
    caller::Callers,
    clock, identity,
    process::{self, Process},
    pulse::LaneState,
    recording::activity_of,
    repeats::Repeats,
    stop, suspended, thread_slot, threads,
};
use crate::{
    config::config, link::Symbol, panics::injection_point, shield::shielded, stack::ThreadStack, thread_key::ThreadKey,
};

/// Values of the thread's slot that are not a lane.
const NO_LANE_YET: usize = 0;
const NOT_RECORDING: usize = 1;

/// Changes whenever every thread has to look at the process's state again. It is the hot path's only shared word.
static GENERATION: AtomicU64 = AtomicU64::new(1);
static PAUSED: AtomicBool = AtomicBool::new(false);

/// Empties every thread's handle caches before its next call.
pub fn forget_handles() {
    GENERATION.fetch_add(1, Ordering::Release);
}

pub fn set_paused(paused: bool) {
    if PAUSED.swap(paused, Ordering::Relaxed) != paused {
        GENERATION.fetch_add(1, Ordering::Release);
    }
}

/// Whether the calling thread has a lane.
pub fn has_made_calls() -> bool {
    Lane::attached().is_some()
}

#[inline(always)]
pub fn count_progress_call() {
    // Safety: the field never changes.
    Lane::attached().inspect(|lane| unsafe { (*lane.as_ptr()).shared }.count_progress_call());
}

/// What the lane's thread is doing: one of these values, or the stack pointer of the caller whose call is forwarded.
pub(super) mod activity {
    use commtrace_format::Layer;

    pub const IDLE: usize = 0;
    /// Running our own code, which must not be entered again.
    pub const RECORDING: usize = usize::MAX;
    /// As `RECORDING`, for a call that has returned on a thread whose lane this is not.
    pub const MOVED: usize = usize::MAX - 1;
    /// Added to a stack pointer when the call is one that runtimes build out of their other public calls.
    pub const OPAQUE: usize = 1;
    /// Added to a stack pointer once another call has been recorded inside this one.
    pub const HAD_NESTED: usize = 2;
    /// Added to a stack pointer when a library made the call.
    pub const INNER: usize = 4;
    const LAYER_SHIFT: u32 = 56;
    pub const STACK_POINTER: usize = (1 << LAYER_SHIFT) - 8;

    /// Added to a stack pointer for the layer whose code runs.
    #[inline(always)]
    pub fn of(layer: Layer) -> usize {
        (layer as usize) << LAYER_SHIFT
    }

    #[inline(always)]
    pub fn is_in(activity: usize, layer: Layer) -> bool {
        activity >> LAYER_SHIFT == layer as usize
    }
}

pub struct Lane {
    pub(super) activity: usize,
    /// Open calls beyond the outermost.
    pub(super) nested: u32,
    generation: u64,
    pub(super) stack: ThreadStack,
    /// Calls that are known to lie inside another, on a stack that is not the thread's.
    pub(super) nestings: HandleCache<bool>,
    /// Whether either its thread or a suspended call is done with the lane.
    pub(super) is_half_released: AtomicBool,
    pub(super) encoder: Encoder<Sink>,
    shared: &'static LaneState,
    pub(super) callers: Callers,
    pub(super) repeats: Repeats,
    /// `None` unless the process runs a Python that is known.
    pub(super) python: Option<Box<crate::python::Frames>>,
    pub device: crate::device::ThreadState,
    pub nccl: crate::nccl::ThreadState,
    pub mpi: crate::mpi::ThreadState,
    pub shmem: crate::shmem::ThreadState,
    pub ucx: crate::ucx::ThreadState,
}

pub(super) struct Sink(&'static Process);

/// After a panic the encoder must not go on, or it would reuse a buffer whose records are nowhere else.
const PASSED_ON: &str = "the sink has panicked";

impl ChunkSink for Sink {
    fn locate(&mut self, function: FunctionId, address: u64) -> Site {
        injection_point("site");
        shielded(|| self.0.locate(function, address as usize)).expect(PASSED_ON)
    }

    fn append(&mut self, header: &ChunkHeader, records: &[u8]) {
        injection_point("chunk");
        shielded(|| self.0.append_chunk(header, records)).expect(PASSED_ON);
    }

    fn sample_clock(&mut self) -> Option<ClockSample> {
        Some(clock::sample())
    }
}

impl Lane {
    /// The calling thread's lane, if it records. No reference to it may be held while the real function runs.
    #[inline(always)]
    pub(super) fn current() -> Option<NonNull<Self>> {
        match thread_slot::get() {
            NOT_RECORDING => None,
            NO_LANE_YET => Self::attach(),
            address => NonNull::new(std::ptr::with_exposed_provenance_mut(address)),
        }
    }

    /// As `current`, but it starts nothing.
    #[inline(always)]
    pub(super) fn attached() -> Option<NonNull<Self>> {
        Some(thread_slot::get())
            .filter(|&slot| slot > NOT_RECORDING)
            .and_then(|slot| NonNull::new(std::ptr::with_exposed_provenance_mut(slot)))
    }

    /// Whether this thread is inside our own code.
    pub(super) fn is_interrupted() -> bool {
        // Safety: only this thread uses its lane, and the field is only read.
        Self::attached().is_some_and(|lane| unsafe { (*lane.as_ptr()).activity } == activity::RECORDING)
    }

    /// Whether the lane is the calling thread's.
    #[inline(always)]
    pub(super) fn is_attached(lane: NonNull<Self>) -> bool {
        thread_slot::get() == lane.addr().get()
    }

    /// The calling thread records nothing more.
    pub(super) fn abandon() {
        thread_slot::set(NOT_RECORDING);
    }

    /// Leaves this thread's lane to the suspended call that is open on it, and takes another.
    #[cold]
    pub(super) fn exchange(lane: NonNull<Self>) -> Option<NonNull<Self>> {
        thread_slot::set(NOT_RECORDING);
        // Safety: the field never changes.
        unsafe { (*lane.as_ptr()).shared }.detach();
        suspended::be_done_with(lane);
        Self::attach()
    }

    /// # Safety
    /// No thread and no call has the lane.
    pub(super) unsafe fn make_idle(lane: NonNull<Self>) {
        shielded(|| {
            // Safety: it is a leaked box, and the caller vouches that this is its only user.
            let mut lane = unsafe { Box::from_raw(lane.as_ptr()) };
            lane.shared.detach();
            lane.encoder.sink().0.idle_lanes.push(lane);
        });
    }

    #[cold]
    fn attach() -> Option<NonNull<Self>> {
        thread_slot::set(NOT_RECORDING);
        let lane = Self::take_idle_or_new();
        stop::announce();
        lane
    }

    fn take_idle_or_new() -> Option<NonNull<Self>> {
        shielded(|| {
            let Some(process) = process::get_or_start() else {
                thread_slot::set(if process::is_off() { NOT_RECORDING } else { NO_LANE_YET });
                return None;
            };
            let mut lane = process.idle_lanes.pop().or_else(|| Self::new(process))?;
            lane.encoder.set_thread(identity::thread_id());
            lane.shared.attach();
            threads::start_pulse();
            // Repeats point into the last thread's stack.
            lane.repeats.clear();
            lane.stack = ThreadStack::find();
            let lane = NonNull::from(Box::leak(lane));
            release_at_thread_exit(lane);
            thread_slot::set(lane.as_ptr().expose_provenance());
            Some(lane)
        })?
    }

    fn new(process: &'static Process) -> Option<Box<Self>> {
        let buffer = process.new_buffer()?;
        Some(Box::new(Self {
            // Safety: a process's buffers are never unmapped.
            shared: unsafe { process.pulses.add_lane(buffer.lane(), buffer.trailer()) },
            activity: activity::IDLE,
            nested: 0,
            generation: 0,
            stack: ThreadStack::default(),
            nestings: HandleCache::default(),
            is_half_released: AtomicBool::new(false),
            encoder: Encoder::new(buffer, Sink(process)),
            callers: Callers::default(),
            repeats: Repeats::default(),
            python: crate::python::Frames::new().map(Box::new),
            device: Default::default(),
            nccl: Default::default(),
            mpi: Default::default(),
            shmem: Default::default(),
            ucx: Default::default(),
        }))
    }

    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.generation == GENERATION.load(Ordering::Acquire)
    }

    /// Changes with the chunk and with the process's state, so that nothing which depends on either has to be cleared.
    #[inline(always)]
    pub(super) fn stamp(&self) -> u64 {
        self.stamp_at(GENERATION.load(Ordering::Acquire))
    }

    /// The stamp for what this lane has looked up, which never matches if the process has moved on meanwhile.
    #[inline(always)]
    pub(super) fn own_stamp(&self) -> u64 {
        self.stamp_at(self.generation)
    }

    #[inline(always)]
    fn stamp_at(&self, generation: u64) -> u64 {
        // Both only grow, so their sum never comes back.
        generation + self.encoder.sequence()
    }

    /// Catches up with the process, before a call to `symbol`. False if recording has stopped.
    #[cold]
    pub(super) fn refresh(&mut self, symbol: Option<&Symbol>, outermost: bool) -> bool {
        let generation = GENERATION.load(Ordering::Acquire);
        if stop::has_stopped() {
            Self::abandon();
            stop::announce();
            return false;
        }
        self.device.forget_handles();
        self.nccl.forget_handles();
        self.mpi.forget_handles();
        self.shmem.forget_handles();
        self.ucx.forget_handles();
        let paused = PAUSED.load(Ordering::Relaxed);
        // A call must not be half paused.
        if outermost && self.encoder.is_paused() != paused {
            self.encoder.set_paused(paused, clock::now());
            self.mpi.forget_request_lists();
        }
        // Staying out of date is what brings each call here, at no cost to the hot path.
        if config().logs_calls() {
            shielded(|| symbol.inspect(|symbol| debug!(Trace, Call, "{}", symbol.name())));
        } else if self.encoder.is_paused() == paused {
            self.generation = generation;
        }
        true
    }
}

fn release_at_thread_exit(lane: NonNull<Lane>) {
    unsafe extern "C" fn release(lane: *mut c_void) {
        // In a forked child the slot has been cleared, and the lane is the parent's.
        let Some(mut lane) = NonNull::new(lane.cast()).filter(|&lane| Lane::is_attached(lane)) else { return };
        thread_slot::set(NO_LANE_YET);
        if suspended::may_be_suspended(lane, activity_of(lane)) {
            return suspended::be_done_with(lane);
        }
        // Safety: the lane is this thread's alone, and any call that is open on it has ended with the thread.
        unsafe {
            if shielded(|| lane.as_mut().close_abandoned_calls()).is_some() {
                Lane::make_idle(lane);
            }
        }
    }
    static LANE: ThreadKey = ThreadKey::new(release);
    // Safety: `release` takes a lane.
    unsafe { LANE.set(lane.as_ptr().cast()) };
}
