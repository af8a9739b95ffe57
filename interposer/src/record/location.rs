//! One thread's recorder. When the thread ends, the next new thread takes it over, buffer and all.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{
    ChunkHeader, ChunkSink, ClockSample, Encoder, FunctionId, IntervalKind, MANY_POLLS, Site, Ticks,
};
use commtrace_settings::Sampling;

use super::{
    loop_state::LoopStates,
    process::{self, Process},
    pulse::LocationState,
    python_audit,
    recording::activity_of,
    repeats::Repeats,
    suspended,
    time_use::TimeMeter,
};
use crate::{
    callsite::{CallPaths, python::Frames},
    link::{Entry, Symbol},
    sys::{
        HandleCache, clock,
        config::config,
        generation,
        guard::{guarded, keeping_errno},
        identity,
        panics::injection_point,
        stack::ThreadStack,
        stop,
        thread_key::ThreadKey,
        thread_slot::{self, NO_LOCATION_YET, NOT_RECORDING},
        threads,
    },
};

static PAUSED: AtomicBool = AtomicBool::new(false);

/// Empties every thread's handle caches before its next call.
pub fn forget_handles() {
    generation::advance();
}

pub fn set_paused(paused: bool) {
    if PAUSED.swap(paused, Ordering::Relaxed) != paused {
        generation::advance();
    }
}

pub(super) fn is_paused() -> bool {
    PAUSED.load(Ordering::Relaxed)
}

/// Whether the calling thread has a location.
#[inline(always)]
pub fn has_made_calls() -> bool {
    Location::attached().is_some()
}

/// Keeps an error that the runtime has raised on the calling thread, or without one, that it has crashed in a call. A signal
/// handler may call it.
pub fn note_failure(error_class: Option<&str>) {
    let location = Location::attached().filter(|&it| error_class.is_some() || activity_of(it) != activity::IDLE);
    // Safety: the field never changes.
    let shared = location.map(|location| unsafe { (*location.as_ptr()).shared });
    shared.inspect(|shared| shared.trailer.store_failure(error_class, clock::now()));
}

#[inline(always)]
pub fn count_progress_call() {
    let Some(mut location) = Location::attached() else { return };
    // Safety: the field never changes.
    if unsafe { (*location.as_ptr()).shared }.count_progress_call().is_multiple_of(MANY_POLLS)
        && activity_of(location) == activity::IDLE
    {
        // Safety: the location is this thread's, and no call is open on it.
        unsafe { location.as_mut() }.encoder.sink().note_many_polls(0);
    }
}

/// What the location's thread is doing: one of these values, or the stack pointer of the caller whose call is
/// forwarded.
pub(super) mod activity {
    use commtrace_format::Layer;

    pub const IDLE: usize = 0;
    /// Running our own code, which must not be entered again.
    pub const RECORDING: usize = usize::MAX;
    /// As `RECORDING`, for a call that has returned on a thread whose location this is not.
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

/// What the layers keep for each location.
///
/// # Safety
/// Only one type implements it, because the memory behind every location is taken for that type.
pub unsafe trait LayerStates: Default + Send {
    /// A handle may have come to mean something else.
    fn forget_handles(&mut self);

    /// Recording has been paused or resumed.
    fn note_pause(&mut self);
}

/// Every location is allocated as one of these, so that the layers' states are at a fixed distance from it.
#[repr(C)]
struct WithLayers<S> {
    location: Location,
    layers: S,
}

/// # Safety
/// The location is the caller's, which holds no other reference to its layers' states.
#[inline(always)]
pub(super) unsafe fn layers_of<'a, S: LayerStates>(location: NonNull<Location>) -> &'a mut S {
    // Safety: every pointer to a location comes from `Location::allocate`, and so is to a whole `WithLayers`.
    unsafe { &mut (*location.cast::<WithLayers<S>>().as_ptr()).layers }
}

/// A location that no thread and no call has.
pub(super) struct IdleLocation(NonNull<Location>);

// Safety: it is the only pointer in use, and both a location and its layers' states are `Send`.
unsafe impl Send for IdleLocation where Location: Send {}

pub(super) struct Location {
    pub(super) activity: usize,
    /// Open calls beyond the outermost.
    pub(super) nested: u32,
    generation: u64,
    pub(super) stack: ThreadStack,
    /// Calls that are known to lie inside another, on a stack that is not the thread's.
    pub(super) nestings: HandleCache<bool>,
    /// Whether either its thread or a suspended call is done with the location.
    pub(super) is_half_released: AtomicBool,
    pub(super) encoder: Encoder<Sink>,
    pub(super) shared: &'static LocationState,
    pub(super) paths: CallPaths,
    /// For calls that leave no record. Their paths are many, and would leave no space for those of the others.
    lines: Option<Box<(CallPaths, HandleCache<Site>)>>,
    pub(super) repeats: Repeats,
    /// `None` unless the process runs a Python that is known.
    pub(super) python: Option<Box<Frames>>,
    /// The site that inner calls get, or 0.
    pub(super) outer_site: u64,
}

pub(super) struct Sink {
    process: &'static Process,
    shared: &'static LocationState,
    /// `None` without samples.
    meter: Option<TimeMeter>,
    loop_states: LoopStates,
}

/// After a panic the encoder must not go on, or it would reuse a buffer whose records are nowhere else.
const PASSED_ON: &str = "the sink has panicked";

impl ChunkSink for Sink {
    fn locate(&mut self, function: FunctionId, address: u64) -> Site {
        injection_point("site");
        guarded(|| self.process.locate(function, address as usize)).expect(PASSED_ON)
    }

    fn append(&mut self, header: &ChunkHeader, records: &[u8]) {
        injection_point("chunk");
        guarded(|| self.process.append_chunk(header, records)).expect(PASSED_ON);
    }

    fn sample_clock(&mut self) -> Option<ClockSample> {
        Some(clock::sample())
    }

    fn end_long_interval(&mut self, interval: std::ops::Range<Ticks>, kind: IntervalKind) {
        let reading = self.meter.as_mut().and_then(|meter| keeping_errno(|| meter.read(interval, kind)));
        reading.into_iter().for_each(|reading| self.shared.add_reading(reading));
    }

    #[cold]
    #[inline(never)]
    fn note_many_polls(&mut self, poll: usize) {
        if guarded(|| self.loop_states.has_changed(poll)) == Some(true) {
            self.shared.note_work_between_polls();
        }
    }
}

impl Location {
    /// The calling thread's location, if it records. No reference to it may be held while the real function runs.
    #[inline(always)]
    pub(super) fn current<S: LayerStates>() -> Option<NonNull<Self>> {
        match thread_slot::get() {
            NOT_RECORDING => None,
            NO_LOCATION_YET => Self::attach::<S>(),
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
        // Safety: only this thread uses its location, and the field is only read.
        Self::attached().is_some_and(|location| unsafe { (*location.as_ptr()).activity } == activity::RECORDING)
    }

    /// Whether the location is the calling thread's.
    #[inline(always)]
    pub(super) fn is_attached(location: NonNull<Self>) -> bool {
        thread_slot::get() == location.addr().get()
    }

    /// Leaves this thread's location to the suspended call that is open on it, and takes another.
    #[cold]
    pub(super) fn exchange<S: LayerStates>(location: NonNull<Self>) -> Option<NonNull<Self>> {
        thread_slot::set(NOT_RECORDING);
        // Safety: the field never changes.
        unsafe { (*location.as_ptr()).shared }.detach();
        suspended::be_done_with(location);
        Self::attach::<S>()
    }

    /// # Safety
    /// No thread and no call has the location.
    pub(super) unsafe fn make_idle(mut pointer: NonNull<Self>) {
        guarded(|| {
            // Safety: locations are never freed, and the caller vouches that this is its only user.
            let location = unsafe { pointer.as_mut() };
            location.shared.detach();
            location.encoder.sink().process.idle_locations.push(IdleLocation(pointer));
        });
    }

    #[cold]
    fn attach<S: LayerStates>() -> Option<NonNull<Self>> {
        thread_slot::set(NOT_RECORDING);
        let location = Self::take_idle_or_new::<S>();
        stop::announce();
        location
    }

    fn take_idle_or_new<S: LayerStates>() -> Option<NonNull<Self>> {
        guarded(|| {
            let Some(process) = process::get_or_start() else {
                thread_slot::set(if stop::is_off() { NOT_RECORDING } else { NO_LOCATION_YET });
                return None;
            };
            let mut pointer =
                process.idle_locations.pop().map(|idle| idle.0).or_else(|| Self::allocate::<S>(process))?;
            // Safety: the location is idle or new, so this thread is its only user.
            let location = unsafe { pointer.as_mut() };
            location.encoder.set_thread(identity::thread_id());
            location.shared.attach();
            threads::start_pulse();
            location.forget_stacks();
            location.encoder.sink().meter = (config().samples != Sampling::Off).then(TimeMeter::start);
            location.stack = ThreadStack::find();
            release_at_thread_exit(pointer);
            thread_slot::set(pointer.as_ptr().expose_provenance());
            Some(pointer)
        })?
    }

    /// It is never freed.
    fn allocate<S: LayerStates>(process: &'static Process) -> Option<NonNull<Self>> {
        let buffer = process.new_buffer()?;
        // Safety: a process's buffers are never unmapped.
        let shared = unsafe { process.pulses.add_location(&buffer) };
        let location = Self {
            shared,
            activity: activity::IDLE,
            nested: 0,
            generation: 0,
            stack: ThreadStack::default(),
            nestings: HandleCache::default(),
            is_half_released: AtomicBool::new(false),
            encoder: Encoder::new(buffer, Sink { process, shared, meter: None, loop_states: LoopStates::default() }),
            paths: CallPaths::new(config().call_paths),
            lines: None,
            repeats: Repeats::default(),
            outer_site: 0,
            python: Frames::new().inspect(|it| _ = it.is_initialized().then(python_audit::watch)).map(Box::new),
        };
        Some(NonNull::from(Box::leak(Box::new(WithLayers { location, layers: S::default() }))).cast())
    }

    /// The word that stands for the path of a call that the program makes.
    #[inline(always)]
    pub(super) fn site(&mut self, entry: &Entry) -> u64 {
        if let Some(site) = self.script_site() {
            return site;
        }
        let process = self.encoder.sink().process;
        let define = |addresses: &[usize]| process.define_path(addresses);
        self.paths.find(entry).map(|path| path.site).unwrap_or_else(|| {
            match !self.paths.is_full() || guarded(|| self.forget_stacks()).is_some() {
                true => self.paths.learn(*entry, self.stack, define),
                false => entry.return_address as u64,
            }
        })
    }

    #[inline(always)]
    pub(super) fn script_site(&mut self) -> Option<u64> {
        let (thread, frames) = self.python.as_mut()?.of_this_thread()?;
        let process = self.encoder.sink().process;
        self.shared.set_script_thread(thread);
        Some(self.paths.of_script(frames, |addresses: &[usize]| process.define_path(addresses)))
    }

    /// The line from which the program makes a call, without its callers.
    #[inline]
    pub(super) fn line(&mut self, entry: &Entry) -> Site {
        let (script_line, process) = (self.script_site(), self.encoder.sink().process);
        let (paths, sites) =
            &mut **self.lines.get_or_insert_with(|| Box::new((CallPaths::new(false), HandleCache::default())));
        let word = script_line.or_else(|| paths.find(entry).map(|path| path.site));
        let word = word.unwrap_or_else(|| match !paths.is_full() || guarded(|| paths.forget_stacks()).is_some() {
            true => paths.learn(*entry, self.stack, |_: &[usize]| None),
            false => entry.return_address as u64,
        }) as usize;
        *sites.get(word, || Some(process.locate_address(word)))
    }

    /// As `line`, for a hook that the runtime calls from deep inside a function of its own.
    #[cold]
    pub(super) fn line_beyond_runtime(&mut self, entry: &Entry) -> Site {
        let word = self.site(entry);
        self.encoder.sink().process.locate_address(word as usize)
    }

    #[cold]
    fn forget_stacks(&mut self) {
        self.lines = None;
        self.paths.forget_stacks();
        self.repeats.clear();
    }

    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.generation == generation::current()
    }

    /// Changes with the chunk and with the process's state, so that nothing which depends on either has to be cleared.
    #[inline(always)]
    pub(super) fn stamp(&self) -> u64 {
        self.stamp_at(generation::current())
    }

    /// The stamp for what this location has looked up, which never matches if the process has moved on meanwhile.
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
    pub(super) fn refresh(&mut self, layers: &mut impl LayerStates, symbol: Option<&Symbol>, outermost: bool) -> bool {
        let generation = generation::current();
        if stop::has_stopped() {
            thread_slot::set(NOT_RECORDING);
            stop::announce();
            return false;
        }
        layers.forget_handles();
        if self.paths.forget_unloaded_code() {
            guarded(|| self.forget_stacks());
        }
        let paused = is_paused();
        // A call must not be half paused.
        if outermost && self.encoder.is_paused() != paused {
            self.encoder.set_paused(paused, clock::now());
            layers.note_pause();
        }
        // Staying out of date is what brings each call here, at no cost to the hot path.
        if config().logs_calls() {
            guarded(|| symbol.inspect(|symbol| debug!(Trace, Call, "{}", symbol.name())));
        } else if self.encoder.is_paused() == paused {
            self.generation = generation;
        }
        true
    }
}

fn release_at_thread_exit(location: NonNull<Location>) {
    unsafe extern "C" fn release(location: *mut c_void) {
        // In a forked child the slot has been cleared, and the location is the parent's.
        let Some(mut location) = NonNull::new(location.cast()).filter(|&location| Location::is_attached(location))
        else {
            return;
        };
        thread_slot::set(NO_LOCATION_YET);
        if suspended::may_be_suspended(location, activity_of(location)) {
            return suspended::be_done_with(location);
        }
        // Safety: the location is this thread's alone, and any call that is open on it has ended with the thread.
        unsafe {
            if guarded(|| location.as_mut().close_abandoned_calls()).is_some() {
                Location::make_idle(location);
            }
        }
    }
    static LOCATION: ThreadKey = ThreadKey::new(release);
    // Safety: `release` takes a location.
    unsafe { LOCATION.set(location.as_ptr().cast()) };
}
