//! The recording process: started by its first recorded call, left behind by a fork, closed at exit.

use std::{
    ffi::{c_int, c_void},
    hash::Hash,
    io,
    os::unix::ffi::OsStringExt,
    ptr::null_mut,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering},
    },
    time::Duration,
};

use commtrace_format::{
    BlockKind, Buffer, ChunkHeader, Definition, FunctionId, FunctionTable, LocationId, Milestone, PathTree,
    PortReading, ProcessId, Samples, SamplesHeader, SamplingRefusal, Site, StorageEvent, Termination, TerminationCause,
    frame_head,
};
use commtrace_settings::{Sampling, SpoolReason, Storage, is_private_mount, launcher_rank};
use crossbeam_queue::SegQueue;
use rustc_hash::FxHashSet;

use super::{
    location::{IdleLocation, Location},
    network::Network,
    pulse::{self, Pulses},
    sampler::SampleSink,
    termination,
};
use crate::{
    callsite::{Modules, path_word},
    link::Symbol,
    store::{self, Buffers, Mover, Spool, Store, blocks},
    sys::{
        clock,
        config::config,
        fork_lock,
        guard::{guarded, lock},
        hash, identity,
        log::{warn, warn_of_storage},
        sleeper::{self, Next},
        stop::{self, is_off, switch_off},
        thread_slot,
        threads::{self, with_own_descriptors},
    },
};

/// Of call paths. Each segment of the trace repeats them. A call on a later path gets only its site.
const MAX_PATH_FRAMES: usize = 1 << 15;

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(null_mut());
static STARTING: Mutex<()> = Mutex::new(());
static AWAITS_RANK: AtomicBool = AtomicBool::new(false);

enum Output {
    Local(Box<Mutex<Store>>),
    Network(Box<Spool>, Box<Mutex<Mover>>),
}

#[derive(Default)]
struct Defined {
    modules: Modules,
    functions: FunctionTable,
    paths: PathTree,
}

pub struct Process {
    id: ProcessId,
    /// Differs from the running process's after a fork, also one that ran no handlers.
    pid: u32,
    buffers: Buffers,
    output: Output,
    /// Held while a definition is written, so that no other thread publishes a record that needs it meanwhile.
    defined: Mutex<Defined>,
    defined_keys: Mutex<FxHashSet<u64>>,
    location_count: AtomicU32,
    pub pulses: Pulses,
    network: Mutex<Option<Network>>,
    /// When the pulse thread is to look at the free space again, before the next second.
    tends_soon: AtomicBool,
    started_ns: u64,
    /// Locations whose threads have ended.
    pub idle_locations: SegQueue<IdleLocation>,
}

pub fn on_load() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        if !Location::is_interrupted() {
            stop::announce();
        }
        guarded(|| running().filter(|process| process.is_own()).map(|process| process.finish(status)));
    }
    extern "C" fn in_child() {
        fork_lock::in_child();
        store::detach_buffers();
        thread_slot::set(thread_slot::NO_LOCATION_YET);
        threads::reset();
        PROCESS.store(null_mut(), Ordering::Release);
        // A rank's child is not that rank. Nor can a child start while the lock's owner stayed with the parent.
        if identity::world_rank().is_some() || STARTING.try_lock().is_err() {
            switch_off();
        }
    }
    threads::reset();
    // Safety: both handlers live for ever, as a preloaded library is never unloaded. One that is registered this early,
    // and for no library, runs after every destructor, so an `MPI_Finalize` in one of them is still recorded.
    unsafe {
        on_exit(at_exit, null_mut());
        libc::pthread_atfork(Some(fork_lock::before_fork), Some(fork_lock::in_parent), Some(in_child));
    }
}

fn running() -> Option<&'static Process> {
    // Safety: the pointer is null or to a leaked process.
    unsafe { PROCESS.load(Ordering::Acquire).as_ref() }
}

/// Tells the process its rank, which decides whether it records when only some ranks do.
pub fn admit(rank: u32) {
    identity::set_world_rank(rank);
    if config().ranks.as_ref().is_some_and(|(ranks, _)| !ranks.contains(rank)) {
        debug!(Info, Init, "this rank is not traced");
        switch_off();
    }
}

/// Runs the start of a runtime that will tell the process its rank.
pub fn awaiting_rank<T>(start: impl FnOnce() -> T) -> T {
    AWAITS_RANK.store(true, Ordering::Relaxed);
    let result = start();
    AWAITS_RANK.store(false, Ordering::Relaxed);
    result
}

/// For a runtime that does not tell a process its rank in time. One that no launcher started is rank 0.
pub fn admit_by_launcher() {
    admit_by_launcher_or(0);
}

pub fn admit_by_launcher_or(rank: u32) {
    if config().ranks.is_some() && identity::world_rank().is_none() && !AWAITS_RANK.load(Ordering::Relaxed) {
        admit(launcher_rank().unwrap_or(rank));
    }
}

/// False if the process does not record, or not yet.
pub fn define(definition: &Definition) -> bool {
    running().map(|process| process.define(definition)).is_some()
}

/// Unless the process has defined something under `key` before.
pub fn define_once(key: impl Hash, definition: impl FnOnce() -> Definition) {
    if let Some(process) = running() {
        let mut keys = lock(&process.defined_keys);
        if keys.insert(hash(key)) {
            process.define(&definition());
        }
    }
}

pub fn mark_milestone(milestone: Milestone) {
    define(&Definition::Milestone(milestone, clock::sample()));
}

/// The process, started if need be. `None` if it does not record, or cannot know yet.
pub(super) fn get_or_start() -> Option<&'static Process> {
    if is_off() || (config().ranks.is_some() && identity::world_rank().is_none()) {
        return None;
    }
    running().or_else(|| {
        let _starting = lock(&STARTING);
        if running().is_none() && !is_off() {
            match Process::start() {
                Some(process) => PROCESS.store(Box::leak(Box::new(process)), Ordering::Release),
                None => switch_off(),
            }
            super::runtime::note_unrecorded_libraries();
        }
        running()
    })
}

/// Keeps how the process is about to end, if `cause` gives one. A signal handler may call it.
pub fn note_termination(cause: impl FnOnce() -> Option<TerminationCause>) {
    let Some(process) = running().filter(|process| process.is_own() && !sleeper::is_ours()) else { return };
    let Some(cause) = cause() else { return };
    if matches!(cause, TerminationCause::Signal(signal) if termination::FAULTS.contains(&signal.into())) {
        super::note_failure(None);
    }
    process.pulses.store_termination(&Termination { cause, at: clock::now() });
    if let Output::Network(spool, _) = &process.output
        && !Location::is_interrupted()
    {
        spool.wait_for_copies();
    }
}

/// The pulse thread's chore.
fn pulse(is_last: bool) -> Next {
    let Some(process) = running() else { return Next::HalfSecond };
    let for_samples = process.sample(is_last);
    let is_new_second = is_last || process.pulses.beat();
    is_last.then(|| process.pulses.beat_last());
    if is_new_second {
        let position = process.pulses.locations().map(|it| it.position()).fold(0, u64::wrapping_add);
        process.read_ports(|network| network.read_if_due(position));
    }
    if !is_new_second && !process.tends_soon.load(Ordering::Relaxed) {
        return for_samples;
    }
    let next = match &process.output {
        Output::Local(store) => lock(store).tend(),
        Output::Network(spool, _) => {
            spool.tend();
            Next::Second
        }
    };
    process.tends_soon.store(next < Next::Second, Ordering::Relaxed);
    next.min(for_samples)
}

/// The mover thread's chore.
fn move_spool(is_last: bool) -> Next {
    match running() {
        Some(Process { output: Output::Network(spool, mover), buffers, .. }) => {
            is_last.then(|| spool.ask_for_copies());
            lock(mover).step(spool, buffers)
        }
        _ => Next::Second,
    }
}

fn needs_spool() -> bool {
    let (config, sharers) = (config(), store::sharers_at_start());
    // A file server may not answer, and then the job must not wait for it.
    let directory = config.dir.path();
    let asked = || sleeper::ask(move || SpoolReason::of(directory, sharers).is_some(), Duration::from_secs(2));
    config.storage == Storage::Network || config.storage == Storage::Auto && asked().unwrap_or(true)
}

impl Process {
    fn start() -> Option<Self> {
        let config = config();
        config.problems.iter().for_each(|problem| warn(format_args!("{problem}")));
        debug!(Version, Init, "commtrace version {}", env!("CARGO_PKG_VERSION"));
        for (name, value) in commtrace_settings::variable::ALL.map(|name| (name, crate::sys::config::value(name))) {
            value.inspect(|value| debug!(Info, Env, "{name} is set to {value:?}"));
        }
        if config.layers.is_empty() || !config.records {
            return None;
        }
        let on_network = needs_spool();
        stop::announce_with(&(mark_milestone as fn(Milestone)));
        threads::prepare(pulse, move_spool);
        let process = with_own_descriptors(|| Self::open(on_network)).inspect_err(|error| {
            let directory = config.dir.path().display();
            warn_of_storage(format_args!("cannot write in {directory}, so nothing is recorded: {error}"));
        });
        let process = process.ok().flatten();
        if process.is_none() {
            threads::stop_if(|| true);
        }
        process
    }

    /// `Ok(None)` if the store has already said why not.
    fn open(on_network: bool) -> io::Result<Option<Self>> {
        let config = config();
        let id = identity::new_process_id();
        let mut description = identity::describe();
        description.clock = clock::choose(config.clock).into();
        description.samples = clock::calibrate();
        let name = format!("{}-{}-{:016x}", description.host.replace('/', "_"), description.pid, id.0);
        let stem = config.dir.path().join(&name);
        let store = Store::new(id, stem.clone());

        let (buffer_stem, output) = if on_network {
            let spool = Spool::new(id, config.spool_dir.join(format!("commtrace-{:016x}", id.0)));
            if let Err(error) = spool.create_directory() {
                let directory = config.spool_dir.display();
                warn_of_storage(format_args!("cannot write in {directory}, so a kill would lose calls: {error}"));
            }
            description.has_private_spool = is_private_mount(&spool.directory);
            description.spool =
                Some(commtrace_format::Spool { directory: spool.directory.clone().into_os_string().into_vec() });
            (spool.directory.join(name), Output::Network(spool.into(), Mutex::new(Mover::new(store, stem)).into()))
        } else {
            config.dir.create()?;
            (stem, Output::Local(Mutex::new(store).into()))
        };
        let mode = if on_network { "network" } else { "local" };
        debug!(Info, Init, "recording with the {} clock", description.clock);
        debug!(Info, File, "writing to {} in {mode} mode", config.dir.path().display());

        let process = Self {
            id,
            pid: description.pid,
            buffers: Buffers::new(id, buffer_stem),
            output,
            defined: Mutex::default(),
            defined_keys: Mutex::default(),
            location_count: AtomicU32::new(0),
            pulses: Pulses::default(),
            network: Network::start().into(),
            tends_soon: AtomicBool::new(false),
            started_ns: description.samples[0].monotonic_ns,
            idle_locations: SegQueue::new(),
        };
        Ok(process.define(&Definition::Process(description)).then_some(process))
    }

    pub fn is_own(&self) -> bool {
        self.pid == std::process::id()
    }

    fn append(&self, head: &[u8], payload: &[u8]) -> bool {
        self.is_own()
            && match &self.output {
                Output::Local(store) => with_own_descriptors(|| lock(store).append(head, payload)),
                Output::Network(spool, _) => {
                    self.keep_moving();
                    with_own_descriptors(|| spool.append(head, payload))
                }
            }
    }

    /// Starts the mover, or does its work where it cannot be started.
    fn keep_moving(&self) {
        if let Output::Network(spool, mover) = &self.output
            && !sleeper::is_ours()
            && !threads::start_mover()
        {
            let buffers = &self.buffers;
            with_own_descriptors(|| {
                Some(lock(mover)).filter(|it| it.is_due(spool)).map(|mut it| it.step(spool, buffers))
            });
        }
    }

    fn define(&self, definition: &Definition) -> bool {
        match definition {
            Definition::World(world) => store::learn_job_size(world.size),
            Definition::Communicator(communicator) => store::learn_job_size(communicator.group.size),
            _ => {}
        }
        let mut block = Vec::new();
        definition.write(self.id, &mut block);
        blocks(&block).all(|(head, payload)| self.append(head, payload))
    }

    pub fn append_chunk(&self, header: &ChunkHeader, records: &[u8]) -> bool {
        let mut head = Vec::new();
        frame_head(&mut head, BlockKind::Chunk, self.id, &header.to_label(), records);
        self.append(&head, records)
    }

    pub fn locate(&self, function: FunctionId, address: usize) -> Site {
        let Defined { modules, functions, .. } = &mut *lock(&self.defined);
        if functions.get(function).is_none()
            && let Some(definition) = Symbol::definition(function)
        {
            functions.insert(function, Arc::new((&definition).into()));
            self.define(&Definition::Function(definition));
        }
        self.locate_in(modules, address)
    }

    pub fn locate_address(&self, address: usize) -> Site {
        self.locate_in(&mut lock(&self.defined).modules, address)
    }

    fn locate_in(&self, modules: &mut Modules, address: usize) -> Site {
        let (site, new_module) = modules.locate(address);
        new_module.inspect(|module| _ = self.define(module));
        site
    }

    /// The word that stands for these frames, unless there are too many paths.
    pub fn define_path(&self, addresses: &[usize]) -> Option<u64> {
        let Defined { modules, paths, .. } = &mut *lock(&self.defined);
        let frames = Vec::from_iter(addresses.iter().map(|&address| self.locate_in(modules, address)));
        let known = paths.nodes.len();
        let number = if known < MAX_PATH_FRAMES { paths.add(&frames) } else { paths.find(&frames)? };
        if paths.nodes.len() > known {
            self.define(&Definition::Paths(known as u32 + 1, paths.nodes[known..].into()));
        }
        Some(path_word(number))
    }

    /// For the pulse thread. Returns when it is to come back.
    fn sample(&self, is_last: bool) -> Next {
        if config().samples == Sampling::Off || stop::has_stopped() {
            return Next::HalfSecond;
        }
        // The thread that holds the lock may be waiting for this one.
        let Ok(mut defined) = self.defined.try_lock() else { return Next::Sample };
        let mut sink = SampleWriter { process: self, modules: &mut defined.modules };
        let step = || lock(&self.pulses.sampler).step(self.pulses.locations(), &mut sink, is_last);
        fork_lock::between_forks(step).unwrap_or(Next::Sample)
    }

    /// For the pulse thread.
    fn read_ports(&self, read: impl FnOnce(&mut Network) -> Option<PortReading>) {
        let reading = lock(&self.network).as_mut().filter(|_| !stop::has_stopped()).and_then(read);
        reading.map(|reading| self.define(&Definition::Ports(reading)));
    }

    /// In a file if there is space for one, and else in memory.
    pub fn new_buffer(&self) -> Option<Buffer> {
        if !self.is_own() {
            return None;
        }
        let location = LocationId(self.location_count.fetch_add(1, Ordering::Relaxed));
        let (buffers, output) = (&self.buffers, &self.output);
        let in_file = with_own_descriptors(|| {
            let is_admitted = match output {
                Output::Local(store) => lock(store).admit(buffers.usage_with_another()),
                Output::Network(spool, _) => spool.admit(buffers.usage_with_another()),
            };
            is_admitted.then(|| buffers.create_in_file(location))
        });
        let path = buffers.path(location);
        let failure = match in_file {
            Some(Ok(buffer)) => return Some(buffer),
            other => other.and_then(Result::err),
        };
        let buffer = buffers.create_in_memory(location).inspect_err(|error| {
            warn_of_storage(format_args!("cannot make a buffer, so a thread is not recorded: {error}"));
            mark_milestone(Milestone::ThreadUnrecorded);
        });
        let buffer = buffer.ok()?;
        if let Some(error) = failure {
            warn_of_storage(format_args!("cannot make {}, so a kill would lose calls: {error}", path.display()));
        }
        self.define(&Definition::Storage(StorageEvent::BufferInMemory));
        Some(buffer)
    }

    /// Moves each buffer's records into the process's file. Only a buffer that is in no file depends on it.
    fn finish(&self, status: c_int) {
        // A signal handler may have called `exit` while this thread held one of our locks.
        if Location::is_interrupted() {
            return;
        }
        if let Some(cause) = termination::of_exit(status) {
            self.define(&Definition::Termination(Termination { cause, at: clock::now() }));
        }
        with_own_descriptors(|| (self.sample(true), self.read_ports(Network::read)));
        // The pulses of a short life say nothing.
        if clock::sample().monotonic_ns.saturating_sub(self.started_ns) > 2 * pulse::PERIOD_NS {
            let pulses = with_own_descriptors(|| self.pulses.beat_last());
            pulses.into_iter().for_each(|pulse| _ = self.define(&Definition::Pulse(pulse)));
        }
        let functions = lock(&self.defined).functions.clone();
        for mut snapshot in self.buffers.snapshots() {
            snapshot.complete_header(&functions);
            snapshot.last_call.take().map(|it| self.define(&Definition::LastCall(it)));
            if snapshot.records.is_empty() || self.append_chunk(&snapshot.header, &snapshot.records) {
                self.buffers.remove(snapshot.header.location);
            }
        }
        super::runtime::note_unrecorded_libraries();
        if status as u8 != 0 {
            mark_milestone(Milestone::Failed);
        }
        mark_milestone(Milestone::Exited);
        match &self.output {
            Output::Local(store) => with_own_descriptors(|| lock(store).finish()),
            Output::Network(spool, _) => {
                spool.begin_exit();
                self.keep_moving();
                spool.wait_for_exit();
                threads::write_deferred();
            }
        }
    }
}

struct SampleWriter<'a> {
    process: &'a Process,
    modules: &'a mut Modules,
}

impl SampleSink for SampleWriter<'_> {
    fn locate(&mut self, address: usize) -> Site {
        self.process.locate_in(self.modules, address)
    }

    fn append(&mut self, header: SamplesHeader, samples: Samples) {
        let mut block = Vec::new();
        samples.write(self.process.id, header, &mut block);
        blocks(&block).for_each(|(head, payload)| _ = self.process.append(head, payload));
    }

    fn note_refusal(&mut self, refusal: SamplingRefusal) {
        self.process.define(&Definition::SamplingRefusal(refusal));
    }
}
