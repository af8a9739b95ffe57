//! The recording process: started by its first recorded call, left behind by a fork, closed at exit.

use std::{
    ffi::{c_int, c_void},
    hash::Hash,
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    ptr::null_mut,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering},
        mpsc,
    },
    time::Duration,
};

use commtrace_format::{
    BUFFER_EXTENSION, BlockKind, Buffer, ChunkHeader, Definition, FunctionId, FunctionTable, LaneId, Milestone,
    ProcessId, Site, frame_head,
};
use commtrace_settings::{Storage, launcher_rank, network_file_system};
use crossbeam_queue::SegQueue;
use rustc_hash::FxHashSet;

use super::{
    clock, hash, identity,
    lane::Lane,
    mapping,
    modules::Modules,
    spool::Spool,
    store::{Store, file_name},
    thread_slot,
};
use crate::{
    config::config,
    link::Symbol,
    log::{warn, warn_of_storage},
    shield::{lock, shielded, spawn_quiet},
};

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(null_mut());
static STARTING: Mutex<()> = Mutex::new(());
static OFF: AtomicBool = AtomicBool::new(false);
static AWAITS_RANK: AtomicBool = AtomicBool::new(false);

enum Output {
    Local(Box<Mutex<Store>>),
    Network(&'static Spool),
}

pub struct Process {
    id: ProcessId,
    /// Differs from the running process's after a fork, also one that ran no handlers.
    pid: u32,
    /// The directory of the buffer files, and the start of their names.
    buffer_stem: PathBuf,
    output: Output,
    /// Held while a definition is written, so that no other thread publishes a record that needs it meanwhile.
    defined: Mutex<(Modules, FunctionTable)>,
    defined_keys: Mutex<FxHashSet<u64>>,
    lane_count: AtomicU32,
    /// Lanes whose threads have ended.
    pub idle_lanes: SegQueue<Box<Lane>>,
}

pub fn on_load() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        if !Lane::is_interrupted() {
            super::stop::announce();
        }
        shielded(|| running().filter(|process| process.is_own()).map(|process| process.finish(status)));
    }
    extern "C" fn in_child() {
        mapping::detach_all();
        thread_slot::set(0);
        PROCESS.store(null_mut(), Ordering::Release);
        // A rank's child is not that rank. Nor can a child start while the lock's owner stayed with the parent.
        if identity::world_rank().is_some() || STARTING.try_lock().is_err() {
            OFF.store(true, Ordering::Relaxed);
        }
    }
    // Safety: both handlers live for ever, as a preloaded library is never unloaded. One that is registered this early,
    // and for no library, runs after every destructor, so an `MPI_Finalize` in one of them is still recorded.
    unsafe {
        on_exit(at_exit, null_mut());
        libc::pthread_atfork(None, None, Some(in_child));
    }
}

fn running() -> Option<&'static Process> {
    // Safety: the pointer is null or to a leaked process.
    unsafe { PROCESS.load(Ordering::Acquire).as_ref() }
}

/// From now on, threads that have no lane get none.
pub(super) fn switch_off() {
    OFF.store(true, Ordering::Relaxed);
}

pub fn is_off() -> bool {
    OFF.load(Ordering::Relaxed)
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
        }
        running()
    })
}

/// A file server that does not answer counts as one, so the question is asked on a thread that can be left behind.
fn is_on_network(directory: &Path) -> bool {
    let (answer, answered) = mpsc::channel();
    let directory = directory.to_owned();
    let _ = spawn_quiet(move || answer.send(network_file_system(&directory).is_some()).unwrap_or_default());
    answered.recv_timeout(Duration::from_secs(2)).unwrap_or(true)
}

impl Process {
    fn start() -> Option<Self> {
        let config = config();
        config.problems.iter().for_each(|problem| warn(format_args!("{problem}")));
        debug!(Version, Init, "commtrace version {}", env!("CARGO_PKG_VERSION"));
        for (name, value) in commtrace_settings::variable::ALL.map(|name| (name, crate::config::value(name))) {
            value.inspect(|value| debug!(Info, Env, "{name} is set to {value:?}"));
        }
        if config.layers.is_empty() {
            return None;
        }
        Self::open()
            .inspect_err(|(directory, error)| {
                warn_of_storage(format_args!(
                    "cannot write in {}, so nothing is recorded: {error}",
                    directory.display()
                ));
            })
            .ok()?
    }

    /// `Ok(None)` if the store has already said why not.
    fn open() -> Result<Option<Self>, (&'static Path, io::Error)> {
        let config = config();
        let id = identity::new_process_id();
        let mut description = identity::describe();
        description.clock = clock::choose(config.clock).into();
        description.samples = clock::calibrate();
        let name = format!("{}-{}-{:016x}", description.host.replace('/', "_"), description.pid, id.0);
        let store = Store::new(id, config.dir.join(&name), config.max_size);

        let on_network =
            config.storage == Storage::Network || config.storage == Storage::Auto && is_on_network(&config.dir);
        let in_spool = |error| (config.spool_dir.as_path(), error);
        let (output, buffer_directory, unstarted) = if on_network {
            let spool = Spool::create(config.spool_dir.join(format!("commtrace-{:016x}", id.0))).map_err(in_spool)?;
            let spool: &Spool = Box::leak(Box::new(spool));
            description.spool =
                Some(commtrace_format::Spool { directory: spool.directory.clone().into_os_string().into_vec() });
            (Output::Network(spool), &spool.directory, Some((spool, store)))
        } else {
            std::fs::create_dir_all(&config.dir).map_err(|error| (config.dir.as_path(), error))?;
            (Output::Local(Box::new(Mutex::new(store))), &config.dir, None)
        };
        let mode = if on_network { "network" } else { "local" };
        debug!(Info, Init, "recording with the {} clock", description.clock);
        debug!(Info, File, "writing to {} in {mode} mode", config.dir.display());

        let process = Self {
            id,
            pid: description.pid,
            buffer_stem: buffer_directory.join(name),
            output,
            defined: Mutex::default(),
            defined_keys: Mutex::default(),
            lane_count: AtomicU32::new(0),
            idle_lanes: SegQueue::new(),
        };
        let written = process.define(&Definition::Process(description));
        if let Some((spool, store)) = unstarted {
            spool.start_moving(store, config.dir.clone()).map_err(in_spool)?;
        }
        Ok(written.then_some(process))
    }

    pub fn is_own(&self) -> bool {
        self.pid == std::process::id()
    }

    fn append(&self, head: &[u8], payload: &[u8]) -> bool {
        self.is_own()
            && match &self.output {
                Output::Local(store) => lock(store).append(head, payload),
                Output::Network(spool) => spool.append(head, payload),
            }
    }

    fn define(&self, definition: &Definition) -> bool {
        let mut block = Vec::new();
        definition.write(self.id, &mut block);
        let (head, payload) =
            block.split_at(commtrace_format::Block::parse(&block).map_or(0, |block| block.head_length()));
        self.append(head, payload)
    }

    pub fn append_chunk(&self, header: &ChunkHeader, records: &[u8]) -> bool {
        let mut head = Vec::new();
        frame_head(&mut head, BlockKind::Chunk, self.id, &header.to_label(), records);
        self.append(&head, records)
    }

    pub fn locate(&self, function: FunctionId, address: usize) -> Site {
        let (modules, functions) = &mut *lock(&self.defined);
        if functions.get(function).is_none()
            && let Some(definition) = Symbol::definition(function)
        {
            functions.insert(function, Arc::new((&definition).into()));
            self.define(&Definition::Function(definition));
        }
        let (site, new_module) = modules.locate(address);
        new_module.inspect(|module| _ = self.define(module));
        site
    }

    fn buffer_path(&self, lane: LaneId) -> PathBuf {
        file_name(&self.buffer_stem, format_args!(".{}.{BUFFER_EXTENSION}", lane.0))
    }

    pub fn new_buffer(&self) -> Option<Buffer> {
        let lane = LaneId(self.lane_count.fetch_add(1, Ordering::Relaxed));
        let path = self.buffer_path(lane);
        mapping::create(&path, self.id, lane)
            .inspect_err(|error| {
                warn_of_storage(format_args!("cannot make {}, so a thread is not recorded: {error}", path.display()));
                mark_milestone(Milestone::ThreadUnrecorded);
            })
            .ok()
    }

    /// Moves each buffer's records into the process's file. Nothing depends on it: it only leaves fewer files.
    fn finish(&self, status: c_int) {
        // A signal handler may have called `exit` while this thread held one of our locks.
        if Lane::is_interrupted() {
            return;
        }
        let functions = lock(&self.defined).1.clone();
        for path in (0..self.lane_count.load(Ordering::Relaxed)).map(|lane| self.buffer_path(LaneId(lane))) {
            if let Ok(Some(mut snapshot)) = mapping::snapshot(&path) {
                snapshot.complete_header(&functions);
                if snapshot.records.is_empty() || self.append_chunk(&snapshot.header, &snapshot.records) {
                    let _ = std::fs::remove_file(path);
                }
            }
        }
        if status as u8 != 0 {
            mark_milestone(Milestone::Failed);
        }
        mark_milestone(Milestone::Exited);
        match &self.output {
            Output::Local(store) => lock(store).finish(),
            Output::Network(spool) => spool.finish(),
        }
    }
}
