//! One process's trace: its definitions, and each location's chunks in order, with none twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, TryLockError},
    ops::Range,
    path::Path,
    sync::{Arc, Mutex},
};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{
    Block, BlockKind, ChunkHeader, ClockSample, Communicator, Connection, Datatype, Definition, Exception, Function,
    FunctionId, FunctionTable, Group, GroupId, LastCall, Layer, Layers, Layout, Leak, Library, Link, LocationId,
    LogLine, Milestone, Misuse, Module, ModuleId, MpiEnvironment, PathNode, PortReading, Process, ProcessId,
    ProfilerEvent, Pulse, SamplingRefusal, Script, Site, StorageEvent, SymmetricMemory, Termination, TerminationCause,
    Ticks, Transport, UcxWorker, Unrecorded, World,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{
    Contents, LauncherExit, SampleBlock,
    buffers::{BufferCheck, Verdict},
    copies::ends_of_locations,
    packed,
    scan::read_range,
};

/// Far more than a process defines.
const MAX_PATH_NODES: u32 = 1 << 20;

const SIGINT: u8 = 2;
pub(crate) const SIGABRT: u8 = 6;
/// Hang-up, interrupt, termination and the limit on CPU time.
const REQUESTS_TO_END: [u8; 4] = [1, SIGINT, 15, 24];
const KEYBOARD_INTERRUPT: &str = "KeyboardInterrupt";

/// A chunk or a digest.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    pub header: ChunkHeader,
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    Stored {
        file: Arc<Path>,
        offset: u64,
        length: u32,
        checksum: u32,
        kind: BlockKind,
    },
    /// The records of a buffer, which are the newest that its location has.
    Live(Vec<u8>),
}

/// It is opened for each read, so that the number of ranks is not bound by the limit on open files.
fn read_from(file: &Path, offset: u64, length: usize) -> Result<Vec<u8>, String> {
    let bytes = File::open(file).and_then(|mut file| read_range(&mut file, offset, length));
    bytes.map_err(|error| format!("Part of {} could not be read: {error}.", file.display()))
}

impl Body {
    /// The error is a note for the report.
    pub fn read(&self) -> Result<Vec<u8>, String> {
        let (file, offset, length, checksum, kind) = match self {
            Body::Live(records) => return Ok(records.clone()),
            Body::Stored { file, offset, length, checksum, kind } => (file, *offset, *length, *checksum, *kind),
        };
        let bytes = read_from(file, offset, length as usize)?;
        let damaged = || format!("{} is damaged: a chunk of it was skipped.", file.display());
        if Block::checksum(&bytes) != checksum {
            return Err(damaged());
        }
        packed::unpack(kind, bytes).ok_or_else(damaged)
    }
}

impl Piece {
    pub fn is_digest(&self) -> bool {
        matches!(self.body, Body::Stored { kind: BlockKind::Digest, .. })
    }

    /// The records, or the digest's bytes. The error is a note for the report.
    pub fn read(&self) -> Result<Vec<u8>, String> {
        self.body.read()
    }

    /// Some of what [`Self::read`] has given, and checked.
    pub fn reread(&self, range: Range<usize>) -> Result<Vec<u8>, String> {
        match &self.body {
            Body::Live(records) => Ok(records[range].to_vec()),
            Body::Stored { kind: BlockKind::PackedChunk | BlockKind::SplitChunk, .. } => {
                Ok(self.read()?[range].to_vec())
            }
            Body::Stored { file, offset, .. } => Some(read_from(file, offset + range.start as u64, range.len())?)
                .filter(|bytes| bytes.len() == range.len())
                .ok_or_else(|| format!("{} was cut off while it was read.", file.display())),
        }
    }

    pub fn checksum(&self) -> u32 {
        match &self.body {
            Body::Stored { checksum, .. } => *checksum,
            Body::Live(records) => Block::checksum(records),
        }
    }

    pub fn length(&self) -> usize {
        match &self.body {
            Body::Stored { length, .. } => *length as usize,
            Body::Live(records) => records.len(),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::IntoStaticStr,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Ending {
    Finished,
    Aborted,
    /// Without ending the runtime that it had started, or where it started none, with an error.
    Exited,
    /// Killed, crashed or still running.
    Unfinished,
}

pub struct Location {
    pub id: LocationId,
    pub pieces: Vec<Piece>,
    /// Whether the last piece is known to be the last that the location wrote.
    pub has_tail: bool,
    /// Where earlier calls have been forgotten: the bytes of its first piece that are passed over too.
    pub forgotten: Option<usize>,
}

/// Where the `size` bytes of an element lie: within `length` from `first`. The next element lies `extent` further on.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub size: u64,
    pub extent: i64,
    pub first: i64,
    pub length: i64,
    /// Its place in [`ProcessTrace::holed_types`].
    pub index: u32,
}

#[derive(SmartDefault)]
pub struct ProcessTrace {
    #[default(ProcessId(0))]
    pub id: ProcessId,
    pub description: Process,
    pub world: Option<World>,
    pub functions: FunctionTable,
    pub modules: FxHashMap<ModuleId, Module>,
    pub scripts: FxHashMap<ModuleId, Script>,
    /// The frames of its call paths, by their numbers.
    path_nodes: Vec<PathNode>,
    /// By location, then by time.
    pub sample_blocks: Vec<SampleBlock>,
    pub sampling_refusal: Option<SamplingRefusal>,
    pub groups: FxHashMap<GroupId, Group>,
    /// Each is among the groups too.
    pub communicators: BTreeMap<GroupId, Communicator>,
    pub log: Vec<LogLine>,
    pub group_names: FxHashMap<GroupId, String>,
    pub group_descriptions: FxHashMap<GroupId, String>,
    pub unrecorded: BTreeSet<Unrecorded>,
    /// When its launcher told it to end, in Unix time, if that launcher notes so.
    pub signalled_at: Option<u64>,
    /// In the order of their times.
    pub port_readings: Vec<PortReading>,
    pub links: Vec<Link>,
    pub libraries: Vec<Library>,
    /// Of each context, in the order of their starts.
    pub ucx_settings: Vec<Vec<(String, String)>>,
    pub ucx_workers: BTreeMap<GroupId, UcxWorker>,
    pub connections: BTreeMap<GroupId, Connection>,
    pub transports: Vec<Transport>,
    pub texts: FxHashMap<u64, Arc<str>>,
    pub datatypes: FxHashMap<u64, Arc<Datatype>>,
    /// Those that have a footprint.
    pub holed_types: Vec<u64>,
    /// Of its buffers, as they were found.
    pub buffer_files: Vec<Arc<Path>>,
    pub files: Vec<Arc<Path>>,
    /// Of the datatypes that have holes or do not start at their address.
    pub footprints: FxHashMap<u64, Footprint>,
    pub neighbours: FxHashMap<GroupId, Vec<u32>>,
    pub symmetric: Option<SymmetricMemory>,
    pub milestones: Vec<(Milestone, ClockSample)>,
    /// Each location's newest.
    pub pulses: BTreeMap<LocationId, Pulse>,
    /// The first of each.
    pub termination: Option<Termination>,
    pub exception: Option<Exception>,
    pub mpi: Option<MpiEnvironment>,
    /// In the order of their times.
    pub misuses: Vec<Misuse>,
    /// The last that were told.
    pub leaks: Vec<Leak>,
    pub last_calls: BTreeMap<LocationId, LastCall>,
    pub storage_events: Vec<StorageEvent>,
    pub profiler_events: Vec<ProfilerEvent>,
    pub locations: Vec<Location>,
    /// Its pieces, its buffers and its files that are cut off, until the assembly is finished.
    unsorted: Contents,
    /// As they were read. Kept only for packing.
    pub definitions: Vec<Definition>,
    /// Added to while chunks are read.
    pub damage: Mutex<Vec<String>>,
}

/// What many processes define alike is kept once for all.
#[derive(Default)]
pub struct Shared {
    layouts: FxHashMap<Function, Arc<Layout>>,
    texts: FxHashMap<u64, Arc<str>>,
    datatypes: FxHashMap<u64, Arc<Datatype>>,
}

impl ProcessTrace {
    /// The error is a note for the report.
    pub fn assemble(
        id: ProcessId,
        contents: Contents,
        shared: &mut Shared,
        keep_definitions: bool,
    ) -> Result<Self, String> {
        let description = contents.description().cloned();
        let Contents { files, definitions, pieces, mut sample_blocks, buffers, damage, cut_off, .. } = contents;
        let Some(description) = description else {
            let names = files.iter().map(|file| file.display()).join(", ");
            return Err(format!("{names} could not be used: the description of its process is missing."));
        };
        sample_blocks.sort_by_key(|block| block.header);
        sample_blocks.dedup_by_key(|block| block.header);
        let mut process = Self {
            id,
            sample_blocks,
            description,
            files: files.clone(),
            buffer_files: files.into_iter().filter(|file| super::scan::is_named_as_buffer(file)).collect(),
            unsorted: Contents { pieces, buffers, cut_off, ..Contents::default() },
            definitions: if keep_definitions { definitions.clone() } else { Vec::new() },
            damage: Mutex::new(damage),
            ..Self::default()
        };
        definitions.into_iter().for_each(|definition| process.learn(definition, shared));
        process.milestones.sort_by_key(|(_, sample)| sample.ticks);
        process.port_readings.sort_by_key(|it| it.at);
        process.port_readings.dedup();
        process.misuses.sort_by_key(|it| it.at);
        process.misuses.dedup();
        // A handler may have jumped away from an `abort`.
        let lived_on = |it: &Termination| {
            let exited_in_order = process.reached(Milestone::Exited) && !process.reached(Milestone::Failed);
            let later = process.pulses.values().flat_map(|pulse| &pulse.samples).filter(|sample| sample.ticks > it.at);
            it.cause == TerminationCause::Signal(SIGABRT)
                && (exited_in_order || later.count() > 2 * process.pulses.len())
        };
        process.termination = process.termination.filter(|it| !lived_on(it));

        // UCX's variables are only a part of the settings that it ran with. Its first context has them all.
        let ucx = process.libraries.iter_mut().find(|library| library.layer == Layer::Ucx);
        if let Some((library, settings)) = ucx.zip(process.ucx_settings.first()) {
            library.settings.clone_from(settings);
        }
        Ok(process)
    }

    fn learn(&mut self, definition: Definition, shared: &mut Shared) {
        match definition {
            Definition::Process(_) => {}
            Definition::World(world) => self.world = Some(world),
            Definition::Function(function) => {
                let layouts = shared.layouts.entry(Function { id: FunctionId(0), ..function.clone() });
                self.functions.insert(function.id, layouts.or_insert_with(|| Arc::new((&function).into())).clone());
            }
            Definition::Module(module) => drop(self.modules.insert(module.id, module)),
            Definition::Group(group) => drop(self.groups.insert(group.id, group)),
            Definition::Communicator(new) => {
                if new.device.is_some() || !self.communicators.contains_key(&new.group.id) {
                    self.groups.insert(new.group.id, new.group.clone());
                    self.communicators.insert(new.group.id, new);
                }
            }
            Definition::Script(script) => drop(self.scripts.insert(script.id, script)),
            Definition::Paths(first, nodes) if first < MAX_PATH_NODES => {
                let numbers = first as usize..first as usize + nodes.len();
                self.path_nodes.resize(self.path_nodes.len().max(numbers.end), PathNode::default());
                self.path_nodes[numbers].copy_from_slice(&nodes);
            }
            Definition::Paths(..) => {}
            Definition::SamplingRefusal(refusal) => self.sampling_refusal = Some(refusal),
            Definition::UcxSettings(settings) => self.ucx_settings.push(settings),
            Definition::Log(lines) => self.log = lines,
            Definition::GroupDescription(id, text) => drop(self.group_descriptions.insert(id, text)),
            Definition::Unrecorded(what) => drop(self.unrecorded.insert(what)),
            Definition::Signalled { unix_ns } => self.signalled_at = Some(unix_ns),
            Definition::Ports(reading) => self.port_readings.push(reading),
            Definition::Mpi(environment) => self.mpi = Some(environment),
            Definition::Misuse(misuse) => self.misuses.push(misuse),
            Definition::Leaks(leaks) => {
                let progress = |all: &[Leak]| (all.iter().any(|it| it.is_final), all.iter().map(|it| it.made).max());
                if progress(&leaks) >= progress(&self.leaks) {
                    self.leaks = leaks;
                }
            }
            Definition::LastCall(new) => {
                let time = |it: &LastCall| it.failure.as_ref().map(|failure| failure.1);
                if self.last_calls.get(&new.location).is_none_or(|known| time(known) <= time(&new)) {
                    self.last_calls.insert(new.location, new);
                }
            }
            Definition::GroupName(id, name) => drop(self.group_names.insert(id, name)),
            Definition::Link(link) if !self.links.contains(&link) => self.links.push(link),
            Definition::Library(library) if !self.libraries.contains(&library) => self.libraries.push(library),
            Definition::Transport(transport) if !self.transports.contains(&transport) => {
                self.transports.push(transport)
            }
            Definition::Storage(event) if !self.storage_events.contains(&event) => self.storage_events.push(event),
            Definition::Profiler(event) if !self.profiler_events.contains(&event) => self.profiler_events.push(event),
            Definition::Link(_)
            | Definition::Library(_)
            | Definition::Transport(_)
            | Definition::Storage(_)
            | Definition::Profiler(_) => {}
            Definition::UcxWorker(ucx_worker) => drop(self.ucx_workers.insert(ucx_worker.id, ucx_worker)),
            Definition::Connection(connection) => {
                if self.connections.get(&connection.id).is_none_or(|known| known.revision < connection.revision) {
                    self.connections.insert(connection.id, connection);
                }
            }
            Definition::Text(id, text) => {
                self.texts.insert(id, shared.texts.entry(id).or_insert_with(|| text.into()).clone());
            }
            Definition::Datatype(datatype @ Datatype { id, size, extent, true_bounds, .. }) => {
                let is_plain = |bounds| bounds == (0, extent) && extent as u64 == size;
                if let Some((first, length)) = true_bounds.filter(|&bounds| size > 0 && !is_plain(bounds)) {
                    let index = self.holed_types.len() as u32;
                    self.footprints.insert(id, Footprint { size, extent, first, length, index });
                    self.holed_types.push(id);
                }
                self.datatypes.insert(id, shared.datatypes.entry(id).or_insert_with(|| datatype.into()).clone());
            }
            Definition::Neighbours(id, sources) => drop(self.neighbours.insert(id, sources)),
            Definition::Symmetric(memory) => {
                if memory.heap.is_some() || self.symmetric.is_none() {
                    self.symmetric = Some(memory);
                }
            }
            Definition::Milestone(milestone, sample) => self.milestones.push((milestone, sample)),
            Definition::Pulse(pulse) => {
                // The spool has a pulse before its copy, which promises less.
                let order = |it: &Pulse| (it.at.ticks, std::cmp::Reverse(it.period_ns));
                if self.pulses.get(&pulse.location).is_none_or(|known| order(known) < order(&pulse)) {
                    self.pulses.insert(pulse.location, pulse);
                }
            }
            Definition::Termination(new) => {
                self.termination = self.termination.into_iter().chain([new]).min_by_key(|it| it.at)
            }
            Definition::Exception(new) => {
                self.exception = self.exception.take().into_iter().chain([new]).min_by_key(|it| it.at)
            }
        }
    }

    /// The frames that a call's site stands for, innermost first. There is at least one.
    pub fn frames(&self, site: Site) -> impl Iterator<Item = Site> {
        let node = |number| self.path_nodes.get(number as usize).copied().filter(|it| *it != PathNode::default());
        let mut frames = PathNode::walk(site.path().unwrap_or(0), node).peekable();
        // A path whose definition was lost is no address.
        let only = frames.peek().is_none().then(|| if site.path().is_some() { Site::default() } else { site });
        frames.chain(only)
    }

    /// One definition of all its frames, if it has any.
    pub fn all_paths(&self) -> Option<Definition> {
        Some(Definition::Paths(1, self.path_nodes.get(1..)?.into()))
    }

    /// Whether a script made the call.
    pub fn is_in_script(&self, site: Site) -> bool {
        self.frames(site).take(1).any(|it| self.scripts.contains_key(&it.module))
    }

    /// The layers in which it made calls.
    pub fn layers(&self) -> Layers {
        self.functions.iter().map(|layout| layout.layer).collect()
    }

    pub fn ucx(&self) -> Option<&Library> {
        self.libraries.iter().find(|library| library.layer == Layer::Ucx)
    }

    /// The part that decodes its buffers, which many processes can do side by side.
    pub(super) fn finish_assembly(&mut self, launcher_exits: &[LauncherExit]) {
        let Contents { pieces, buffers, cut_off, .. } = std::mem::take(&mut self.unsorted);
        let (stored, mut believed) = (into_locations(pieces), Vec::new());
        let check = BufferCheck::new(self, &stored, launcher_exits);
        for (file, buffer) in buffers {
            let (buffer, Verdict { fault, doubt }) = check.apply(buffer);
            let file = file.display();
            if let Some(fault) = fault {
                self.note_damage(format!("{file} is damaged: {fault}. The calls from there on were left out."));
            } else if let Some(doubt) = doubt {
                self.note_damage(format!("{file} may be damaged: {doubt}."));
            }
            believed.extend(buffer);
        }
        let mut pieces: Vec<_> = stored.into_iter().flat_map(|location| location.pieces).collect();
        // A kill in the middle of a write cuts a file off too, and then the buffer still has what is missing.
        let headers = pieces.iter().map(|piece| &piece.header).chain(believed.iter().map(|buffer| &buffer.header));
        if !cut_off.is_empty()
            && (believed.is_empty() || !self.damage().is_empty() || ends_of_locations(headers).is_none())
        {
            cut_off.into_iter().for_each(|note| self.note_damage(note));
        }
        let mut buffered = BTreeSet::new();
        for mut buffer in believed {
            buffer.complete_header(&self.functions);
            buffered.extend((!buffer.is_cut_off).then_some(buffer.header.location));
            pieces.push(Piece { header: buffer.header, body: Body::Live(buffer.records) });
        }
        let is_closed = self.is_closed() && self.damage().is_empty();
        let buffers_are_newest = self.description.spool.is_none() || self.reached(Milestone::SpoolCollected);
        self.locations = into_locations(pieces);
        for location in &mut self.locations {
            // A location that is further on than its buffer was still running when it was read, which is as whole as it gets.
            location.has_tail = is_closed || buffers_are_newest && buffered.contains(&location.id);
        }
    }

    pub(super) fn keep_tails(&mut self, bytes: usize) {
        for location in &mut self.locations {
            let mut kept = 0;
            let Some(first) = location.pieces.iter().rposition(|piece| {
                kept += piece.length();
                kept > bytes
            }) else {
                continue;
            };
            location.pieces.drain(..first);
            // A device's sequence numbers count on from the start of their chunk.
            location.forgotten = Some(if self.communicators.is_empty() { kept - bytes } else { 0 });
        }
    }

    pub fn reached(&self, milestone: Milestone) -> bool {
        self.milestones.iter().any(|&(reached, _)| reached == milestone)
    }

    /// Whether it went on without recording. What it was last seen to do then says nothing of its end.
    pub fn has_stopped_recording(&self) -> bool {
        self.reached(Milestone::StoppedWithoutMemory) || self.reached(Milestone::StoppedByPanic)
    }

    /// Whether its file says that no buffer is left.
    fn is_closed(&self) -> bool {
        (self.reached(Milestone::Exited) || self.reached(Milestone::PackedWhole))
            && !self.reached(Milestone::PackedInPart)
    }

    pub fn ending(&self) -> Ending {
        let mut runtime = self.milestones.iter().rev().map(|&(milestone, _)| milestone);
        match runtime.find(|milestone| matches!(milestone, Milestone::Initialized | Milestone::Finalized)) {
            _ if self.reached(Milestone::Aborted) => Ending::Aborted,
            Some(Milestone::Finalized) => Ending::Finished,
            _ if !self.reached(Milestone::Exited) && self.exit_status().is_none() => Ending::Unfinished,
            Some(_) if !self.has_stopped_recording() => Ending::Exited,
            _ if self.has_exited_with_error() => Ending::Exited,
            _ => Ending::Finished,
        }
    }

    pub fn exit_status(&self) -> Option<u8> {
        let TerminationCause::Exit(status) = self.termination?.cause else { return None };
        Some(status)
    }

    /// When a signal that asks a job to end first reached it, if it had a handler for that.
    pub fn interruption(&self) -> Option<Ticks> {
        let is_request = |it: &Termination| match it.cause {
            TerminationCause::Signal(signal) => REQUESTS_TO_END.contains(&signal),
            // As shells have it, and programs that leave their handler first.
            TerminationCause::Exit(status) => status.checked_sub(128).is_some_and(|it| REQUESTS_TO_END.contains(&it)),
        };
        let by_keyboard = self.exception.as_ref().filter(|it| it.name == KEYBOARD_INTERRUPT).map(|it| it.at);
        by_keyboard.or(self.termination.filter(is_request).map(|it| it.at))
    }

    pub fn had_ctrl_c(&self) -> bool {
        self.exception.as_ref().is_some_and(|it| it.name == KEYBOARD_INTERRUPT)
            || self.termination.is_some_and(|it| it.cause == TerminationCause::Signal(SIGINT))
    }

    pub fn has_exited_with_error(&self) -> bool {
        self.reached(Milestone::Failed) || self.exit_status().is_some_and(|status| status != 0)
    }

    /// Whether it finished, and nothing went wrong after that either.
    pub fn has_succeeded(&self) -> bool {
        let is_in_order = self.termination.is_none_or(|it| it.cause == TerminationCause::Exit(0));
        self.ending() == Ending::Finished && is_in_order && !self.has_exited_with_error()
    }

    /// Whether it is a rank of PyTorch.
    pub fn has_process_groups(&self) -> bool {
        self.layers().contains(Layer::Torch)
    }

    /// Whether it is known to have come to a bad end of its own.
    pub fn has_failed(&self) -> bool {
        !self.has_succeeded()
            && (self.exception.is_some() || self.termination.is_some() || self.has_exited_with_error())
    }

    /// Whether it finished, and its trace is intact.
    pub fn is_complete(&self) -> bool {
        self.ending() == Ending::Finished && self.is_intact()
    }

    pub fn last_pulse(&self) -> Option<&Pulse> {
        self.pulses.values().max_by_key(|pulse| (pulse.at.ticks, std::cmp::Reverse(pulse.period_ns)))
    }

    /// A process locks its buffers for as long as it lives, which shows on its own machine in any namespace.
    pub fn holds_its_buffers(&self) -> bool {
        let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        self.buffer_files.iter().any(|file| File::open(file).is_ok_and(is_locked))
    }

    /// Whether each of the process's threads is there to its end. Gaps on the way show only when it is read.
    pub fn has_tail(&self) -> bool {
        let locations_are_numbered =
            (0..).zip(&self.locations).all(|(number, location)| location.id == LocationId(number));
        let all_in_files = !self.storage_events.contains(&StorageEvent::BufferInMemory);
        let has_locations = self.is_closed() || !self.locations.is_empty() && locations_are_numbered && all_in_files;
        let has_unrecorded = self.reached(Milestone::ThreadUnrecorded) || self.has_stopped_recording();
        has_locations && self.locations.iter().all(|location| location.has_tail) && !has_unrecorded
    }

    /// Whether it is there to its end, and no damage has shown so far.
    pub fn is_intact(&self) -> bool {
        self.has_tail() && self.damage().is_empty()
    }

    /// Whether no call is known to be missing, before any chunk has been read.
    pub fn is_whole(&self) -> bool {
        let is_unbroken = |Location { pieces, .. }: &Location| {
            let starts = std::iter::once(0).chain(pieces.iter().map(|it| it.header.next_sequence));
            pieces.iter().zip(starts).all(|(piece, start)| piece.header.sequence == start && !piece.is_digest())
        };
        self.is_intact() && self.locations.iter().all(is_unbroken)
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.locations.iter().flat_map(|location| &location.pieces)
    }

    pub fn headers(&self) -> impl Iterator<Item = &ChunkHeader> {
        self.pieces().map(|piece| &piece.header)
    }

    /// From its first record to its last, or if it did not finish, to its last sign of life.
    pub fn span(&self) -> (Ticks, Ticks) {
        let started = self.description.samples[1].ticks;
        let recorded = || self.headers().filter(|header| header.start > Ticks(0));
        let first = recorded().map(|header| header.start).min().unwrap_or(started);
        let signs = self.last_pulse().map(|pulse| pulse.at.ticks).into_iter().chain(self.termination.map(|it| it.at));
        let signs = signs.filter(|_| self.ending() != Ending::Finished && !self.has_stopped_recording());
        (first, recorded().map(|header| header.end).chain(signs).fold(first, Ticks::max))
    }

    pub fn clock_samples(&self) -> impl Iterator<Item = ClockSample> {
        let milestones = self.milestones.iter().map(|&(_, sample)| sample).filter(|sample| sample.ticks > Ticks(0));
        let (chunks, pulse) = (self.headers().filter_map(|header| header.sample), self.last_pulse().map(|it| it.at));
        self.description.samples.into_iter().chain(milestones).chain(chunks).chain(pulse)
    }

    pub fn note_damage(&self, note: String) {
        let mut damage = self.damage.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if !damage.contains(&note) {
            damage.push(note);
        }
    }

    pub fn damage(&self) -> Vec<String> {
        self.damage.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }
}

/// A kill, a copy or a digest can leave a chunk in two places. The piece that covers most is kept.
fn into_locations(mut pieces: Vec<Piece>) -> Vec<Location> {
    pieces.sort_by_key(|piece| {
        let header = &piece.header;
        // Only a chunk that was sealed has a sample, and cannot have grown. Of equals, one with a checksum is preferred.
        let extent = (header.next_sequence, header.sample.is_some(), header.calls, header.end);
        let coverage = (extent, matches!(piece.body, Body::Stored { .. }), piece.length());
        (header.location, header.sequence, std::cmp::Reverse(coverage))
    });
    let mut locations: Vec<Location> = Vec::new();
    for piece in pieces {
        let ChunkHeader { location: id, sequence, .. } = piece.header;
        match locations.last_mut().filter(|location| location.id == id) {
            None => locations.push(Location { id, pieces: vec![piece], has_tail: false, forgotten: None }),
            Some(location) if location.pieces.last().is_some_and(|last| sequence < last.header.next_sequence) => {}
            Some(location) => location.pieces.push(piece),
        }
    }
    locations
}
