//! Writes made-up MPI traces with the real encoder, for tests and benchmarks that need more ranks, hosts or calls than
//! a test machine can run. One tick is one nanosecond of the rank's own clock.
//!
//! [`RankWriter`] does that from Rust, and [`Case`] from the text that `tests/cases/README.md` describes.

mod case;
mod case_trace;
mod functions;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use case::Case;
use commtrace_format::{
    BlockKind, Buffer, BufferSnapshot, ChunkHeader, ChunkSink, ClockSample, Datatype, Definition, Encoder, FunctionId,
    FunctionTable, Group, GroupId, Lineage, LocationId, Milestone, ModuleId, Process, ProcessId, Site, Ticks, World,
    peer, write_block,
};
use functions::FUNCTIONS;

pub const ANY: i64 = peer::ANY;
pub const WORLD: u32 = 1;
const WINDOW: u32 = 1 << 20;
const BYTE: u64 = 2;
/// What a host's counter and its wall clock read at time 0, so that neither is negative under an offset.
const FIRST_TICK: i64 = 1 << 40;
const UNIX_EPOCH_NS: u64 = 1_800_000_000_000_000_000;

/// The ids of the first of [`FUNCTIONS`], which [`RankWriter`] has methods for.
#[derive(Clone, Copy)]
enum Name {
    Send = 1,
    Isend,
    Recv,
    Irecv,
    Waitall,
    Allreduce,
    Bcast,
    Reduce,
    Barrier,
}

/// The functions that made-up traces call, numbered from 1.
pub fn function_table() -> FunctionTable {
    let mut table = FunctionTable::default();
    FUNCTIONS.iter().for_each(|function| table.insert(function.id, Arc::new(function.into())));
    table
}

/// A host, whose clocks read `t + offset_ns + drift * t` at true time `t`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host {
    pub number: u32,
    pub offset_ns: i64,
    pub drift: f64,
}

impl Host {
    fn ticks(&self, time: u64) -> Ticks {
        Ticks((FIRST_TICK + time as i64 + self.offset_ns + (self.drift * time as f64).round() as i64) as u64)
    }
}

fn sample(epoch_ns: u64, ticks: Ticks) -> ClockSample {
    ClockSample { ticks, monotonic_ns: ticks.0, unix_ns: epoch_ns + ticks.0 }
}

/// One end of a message. `peer` is a rank of `comm`.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub comm: u32,
    pub peer: i64,
    pub tag: i64,
    pub bytes: u64,
}

struct FileSink {
    process: ProcessId,
    file: BufWriter<File>,
    /// Addresses that stand for a line of source.
    lines: BTreeMap<u64, Site>,
    loses_chunks: bool,
}

impl FileSink {
    fn define(&mut self, definition: Definition) {
        let mut block = Vec::new();
        definition.write(self.process, &mut block);
        self.file.write_all(&block).unwrap();
    }
}

impl ChunkSink for FileSink {
    fn locate(&mut self, _: FunctionId, address: u64) -> Site {
        self.lines.get(&address).copied().unwrap_or(Site { module: ModuleId::UNKNOWN, offset: address })
    }

    fn append(&mut self, header: &ChunkHeader, records: &[u8]) {
        if self.loses_chunks {
            return;
        }
        let mut block = Vec::new();
        write_block(&mut block, BlockKind::Chunk, self.process, &header.to_label(), records);
        self.file.write_all(&block).unwrap();
    }

    fn sample_clock(&mut self) -> Option<ClockSample> {
        None
    }
}

pub struct RankWriter {
    encoder: Encoder<FileSink>,
    host: Host,
    /// What the wall clock reads at tick 0.
    epoch_ns: u64,
    /// Its rank in each communicator.
    positions: BTreeMap<u32, u32>,
    buffer_file: PathBuf,
    /// The true time. A call takes `call_ns`, and moves it on.
    pub time: u64,
    pub call_ns: u64,
    /// The address that calls come from, and the buffer that they name.
    pub site: u64,
    pub buffer: u64,
    /// The next call never returns.
    pub hangs: bool,
}

impl RankWriter {
    /// Starts `DIR/RANK.ctrace`.
    pub fn create(dir: &Path, rank: u32, size: u32, host: Host) -> Self {
        let mut writer = Self::without_functions(dir, rank, size, host, UNIX_EPOCH_NS);
        FUNCTIONS[..Name::Barrier as usize].iter().for_each(|it| writer.define(Definition::Function(it.clone())));
        writer
    }

    fn without_functions(dir: &Path, rank: u32, size: u32, host: Host, epoch_ns: u64) -> Self {
        let process = ProcessId(u64::from(rank) + 1);
        let file = BufWriter::new(File::create(dir.join(format!("{rank}.ctrace"))).unwrap());
        let mut sink = FileSink { process, file, lines: BTreeMap::new(), loses_chunks: false };
        let start = host.ticks(0);
        sink.define(Definition::Process(Process {
            pid: 1000,
            host: format!("host{}", host.number),
            boot_id: host.number.to_string(),
            clock: "tsc".into(),
            samples: [sample(epoch_ns, Ticks(start.0 - 1000)), sample(epoch_ns, start)],
            program: "synthetic".into(),
            launch_id: "synthetic".into(),
            ..Process::default()
        }));
        sink.define(Definition::World(World { rank, size, runtime: String::new(), settings: Vec::new() }));
        sink.define(Definition::Milestone(Milestone::Initialized, sample(epoch_ns, start)));
        sink.define(Definition::Datatype(Datatype {
            id: BYTE,
            name: "MPI_UINT8_T".into(),
            size: 1,
            extent: 1,
            ..Datatype::default()
        }));
        let encoder = Encoder::new(Buffer::on_heap(process, LocationId(0)), sink);
        let mut writer = Self {
            encoder,
            host,
            epoch_ns,
            positions: BTreeMap::new(),
            buffer_file: dir.join(format!("{rank}.cbuf")),
            time: 0,
            call_ns: 100,
            site: 0x1000,
            buffer: 0x7f00_0000_0000,
            hangs: false,
        };
        writer.define_comm(WORLD, 0, rank, commtrace_format::Members::world(size), size);
        writer
    }

    fn define(&mut self, definition: Definition) {
        self.encoder.sink().define(definition);
    }

    /// Members that give the same `name` mean the same communicator.
    pub fn define_comm(&mut self, id: u32, name: u64, rank: u32, members: commtrace_format::Members, size: u32) {
        self.positions.insert(id, rank);
        self.define(Definition::Group(Group {
            id: GroupId(id),
            lineage: Some(Lineage { root: 0, path: name }),
            rank,
            size,
            remote_size: 0,
            in_second_half: false,
            members: Some(members),
            origin: match id {
                WORLD => "MPI_COMM_WORLD",
                WINDOW => "MPI_Win_create",
                _ => "MPI_Comm_split",
            }
            .into(),
        }));
    }

    /// A communicator of the given world ranks, of which this process is `own`.
    pub fn split(&mut self, id: u32, own: u32, members: &[u32]) {
        let rank = members.iter().position(|&member| member == own).unwrap() as u32;
        let name = u64::from(id) << 32 | u64::from(members[0]);
        self.define_comm(id, name, rank, members.iter().copied().collect(), members.len() as u32);
    }

    fn call(&mut self, name: Name, args: &[u64], results: &[u64]) {
        let begin = self.host.ticks(self.time);
        let call = self.encoder.enter(FunctionId(name as u16), self.site + name as u64, args, || begin);
        self.time += self.call_ns;
        if !self.hangs {
            self.encoder.exit(call, results, self.host.ticks(self.time));
        }
    }

    fn transfer(&mut self, name: Name, Message { comm, peer, tag, bytes }: Message, results: &[u64]) {
        self.call(name, &[comm.into(), peer as u64, tag as u64, self.buffer, bytes, BYTE, bytes], results);
    }

    pub fn send(&mut self, message: Message) {
        self.transfer(Name::Send, message, &[]);
    }

    pub fn isend(&mut self, message: Message, request: u64) {
        self.transfer(Name::Isend, message, &[0, request]);
    }

    pub fn recv(&mut self, posted: Message, arrived: Message) {
        self.transfer(Name::Recv, posted, &[0, arrived.peer as u64, arrived.tag as u64, arrived.bytes, 0]);
    }

    pub fn irecv(&mut self, posted: Message, request: u64) {
        self.transfer(Name::Irecv, posted, &[0, request]);
    }

    /// Each request comes with what arrived for it, if it is a receive.
    pub fn waitall(&mut self, requests: &[(u64, Option<Message>)]) {
        let args: Vec<_> = [0].into_iter().chain(requests.iter().map(|&(handle, _)| handle)).collect();
        let statuses = (0..).zip(requests).flat_map(|(index, (_, arrived))| match arrived {
            Some(arrived) => [index, arrived.peer as u64, arrived.tag as u64, arrived.bytes, 0],
            None => [index, ANY as u64, ANY as u64, 0, 0],
        });
        self.call(Name::Waitall, &args, &[0, 1].into_iter().chain(statuses).collect::<Vec<_>>());
    }

    pub fn allreduce(&mut self, comm: u32, bytes: u64) {
        self.call(
            Name::Allreduce,
            &[comm.into(), self.buffer, bytes, BYTE, bytes, self.buffer + 64, bytes, BYTE, bytes, 1],
            &[],
        );
    }

    pub fn bcast(&mut self, comm: u32, bytes: u64, root: u32) {
        self.call(Name::Bcast, &[comm.into(), self.buffer, bytes, BYTE, bytes, root.into()], &[]);
    }

    pub fn reduce(&mut self, comm: u32, bytes: u64, root: u32) {
        let is_root = self.positions[&comm] == root;
        let gets = if is_root { [self.buffer + bytes, bytes, BYTE, bytes] } else { [0, 0, Datatype::UNUSED, 0] };
        let args = [&[comm.into(), self.buffer, bytes, BYTE, bytes][..], &gets, &[root.into(), 1]].concat();
        self.call(Name::Reduce, &args, &[]);
    }

    pub fn barrier(&mut self, comm: u32) {
        self.call(Name::Barrier, &[comm.into()], &[]);
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.encoder.set_paused(paused, self.host.ticks(self.time));
    }

    /// Ends the chunk early.
    pub fn seal(&mut self) {
        self.encoder.seal();
    }

    /// Leaves its newest calls in a buffer, as a kill does.
    pub fn kill(mut self) {
        let image = self.encoder.buffer().image();
        let read = |offset: usize, length: usize| Ok::<_, ()>(image[offset..offset + length].to_vec());
        std::fs::write(&self.buffer_file, BufferSnapshot::take(read).unwrap().unwrap().to_image()).unwrap();
        self.encoder.sink().file.flush().unwrap();
    }

    pub fn finish(mut self) {
        self.encoder.seal();
        let (end, sink) = (sample(self.epoch_ns, self.host.ticks(self.time)), self.encoder.sink());
        sink.define(Definition::Milestone(Milestone::Finalized, end));
        sink.define(Definition::Milestone(Milestone::Exited, end));
        sink.file.flush().unwrap();
    }
}
