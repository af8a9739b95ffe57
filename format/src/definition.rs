//! Facts that outlive a chunk. Each is a block of its own, written before the first record that needs it.

use serde::{Deserialize, Serialize};

use crate::{
    BatchJob, BlockKind, ClockSample, Communicator, Connection, Exception, Function, LastCall, Layer, Leak, LogLine,
    Members, Misuse, MpiEnvironment, PathNode, PortReading, ProfilerEvent, Pulse, SamplingRefusal, StorageEvent,
    SymmetricMemory, Termination, Ticks, Transport, UcxWorker,
    block::{parse_with_defaults, serialize},
    write_block,
};

/// Random, because hosts share pids and containers share host names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

impl ModuleId {
    pub const UNKNOWN: Self = Self(0);
    /// A site's offset in it is the number of a call path. Binaries have lower ids, and scripts higher ones.
    pub const PATH: Self = Self((1 << 20) - 1);
}

/// One process's number for a communicator, a window, a UCX worker or a connection. It is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u32);

impl GroupId {
    pub const UNKNOWN: Self = Self(0);
}

/// New variants go at the end, and so do new fields. A reader skips what it does not know, and takes zeros for what is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Process(Process),
    World(World),
    Function(Function),
    Module(Module),
    Group(Group),
    GroupName(GroupId, String),
    Link(Link),
    Datatype(Datatype),
    Milestone(Milestone, ClockSample),
    Library(Library),
    UcxWorker(UcxWorker),
    Connection(Connection),
    Transport(Transport),
    /// A text with its id, which is a hash of it.
    Text(u64, String),
    /// Of several with one id, one that knows its device holds.
    Communicator(Communicator),
    Script(Script),
    /// Written by packing, which leaves the log's own file behind.
    Log(Vec<LogLine>),
    /// The ranks that a group's topology has this process receive from, in their order. `u32::MAX` is none.
    Neighbours(GroupId, Vec<u32>),
    Storage(StorageEvent),
    Profiler(ProfilerEvent),
    Symmetric(SymmetricMemory),
    /// What a UCX context for tagged messages was given: by variables, by `ucx.conf` and by the program. A name that does
    /// not start with `UCX_` is a transport's, as `ucp_config_modify` takes it.
    UcxSettings(Vec<(String, String)>),
    /// These two are in the buffers' trailers for as long as there are buffers.
    Pulse(Pulse),
    Termination(Termination),
    Exception(Exception),
    /// Frames of call paths, with the number of the first.
    Paths(u32, Vec<PathNode>),
    SamplingRefusal(SamplingRefusal),
    /// What a process group is for, in the words of the code that made it.
    GroupDescription(GroupId, String),
    Unrecorded(Unrecorded),
    /// Written by the process's launcher, as it sent a signal that ends it.
    Signalled {
        unix_ns: u64,
    },
    Ports(PortReading),
    Mpi(MpiEnvironment),
    Misuse(Misuse),
    Leaks(Vec<Leak>),
    /// It is in a buffer's trailer for as long as there is a buffer.
    LastCall(LastCall),
}

/// Communication that the process has or may have, and that is not in its trace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unrecorded {
    /// It has loaded NVSHMEM.
    Nvshmem,
    /// Its PyTorch is not laid out as expected, with what was found.
    TorchBuild(String),
    /// An operator of c10d that is not known, by its name.
    TorchOperator(String),
    /// It has made a process group of a subclass, whose methods may pass the dispatcher by.
    TorchSubclass,
}

impl Definition {
    pub fn write(&self, process: ProcessId, out: &mut Vec<u8>) {
        write_block(out, BlockKind::Definition, process, &[], &self.to_payload());
    }

    pub fn to_payload(&self) -> Vec<u8> {
        serialize(self)
    }

    pub fn parse(payload: &[u8]) -> Option<Self> {
        parse_with_defaults(payload)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub host: String,
    /// The namespace that the name belongs to, which tells apart containers of one name on one machine.
    pub host_namespace: u64,
    /// Processes with one boot id and one kind of clock share a clock.
    pub boot_id: String,
    /// `tsc`, `cntvct` or `monotonic`.
    pub clock: String,
    /// Two samples some time apart, which give the counter's rate even if nothing else was written.
    pub samples: [ClockSample; 2],
    pub program: String,
    pub library_version: String,
    /// The user's `--job-id`, or empty.
    pub job_id: String,
    /// A hash of what the launcher calls this launch, or empty.
    pub launch_id: String,
    /// The place that the launcher gave the process, for when it never learned it from the runtime.
    pub launcher_rank: Option<u32>,
    pub launcher_size: Option<u32>,
    /// The user's `--ranks`, or empty.
    pub traced_ranks: String,
    pub spool: Option<Spool>,
    /// The spool is on a file system that the node's other processes do not see, and that goes with the job.
    pub has_private_spool: bool,
    pub batch: Option<Box<BatchJob>>,
}

/// In network mode, where on its node the process keeps its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spool {
    pub directory: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub rank: u32,
    pub size: u32,
    pub runtime: String,
    /// The environment variables that are known to tune MPI and the program's threads.
    pub settings: Vec<(String, String)>,
}

/// The library behind a layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub layer: Layer,
    pub version: String,
    pub path: Vec<u8>,
    /// False if its calls are passed on unrecorded.
    pub is_known: bool,
    /// The environment variables that are known to be its settings.
    pub settings: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub id: ModuleId,
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    /// Size and modification time, to tell a rebuilt file when there is no build id.
    pub stamp: (u64, i64),
}

/// A function in an interpreted language. It stands in for a module, in which a site's offset is a line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub id: ModuleId,
    pub file: String,
    pub function: String,
}

/// A name for a group that all of its members work out alike, with no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lineage {
    /// 0 for groups that descend from the process's own world, else the key of the [`Link`] that they descend from.
    pub root: u64,
    /// A hash of every step from the root.
    pub path: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    /// `None` if the members cannot agree on one.
    pub lineage: Option<Lineage>,
    pub rank: u32,
    pub size: u32,
    /// The size of an intercommunicator's other half, else 0.
    pub remote_size: u32,
    /// An intercommunicator's positions run through its first half, then its second.
    pub in_second_half: bool,
    /// World ranks by position. Left out where the list is long or leaves the world: each member's `rank` serves.
    pub members: Option<Members>,
    /// The function that made it, or a predefined name.
    pub origin: String,
}

impl Group {
    pub fn own_position(&self) -> u32 {
        self.rank.saturating_add(if self.in_second_half { self.remote_size } else { 0 })
    }

    /// The position of the process that a call on this group names as `peer`.
    #[inline]
    pub fn peer_position(&self, peer: i64) -> Option<u32> {
        let is_inter = self.remote_size > 0;
        let peer =
            u32::try_from(peer).ok().filter(|&peer| peer < if is_inter { self.remote_size } else { self.size })?;
        peer.checked_add(if is_inter && !self.in_second_half { self.size } else { 0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LinkRole {
    Spawner,
    Spawned,
    Acceptor,
    Connector,
    /// Written before a spawn, since its children belong to this world even if it fails.
    Spawning,
}

/// One side of a connection that may reach another world. The sides share no key, so the analyzer pairs them by size
/// and time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub key: u64,
    pub role: LinkRole,
    pub size: u32,
    pub remote_size: u32,
    pub begin: Ticks,
    pub end: Ticks,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Datatype {
    /// A hash of the rest, so equal types have one id in every process. 0 is an unknown type.
    pub id: u64,
    /// A predefined type's name, or the constructor of a derived one.
    pub name: String,
    pub size: u64,
    pub lower_bound: i64,
    pub extent: i64,
    /// The constructor's arguments. They are left out of very long types.
    pub integers: Vec<i64>,
    pub addresses: Vec<i64>,
    pub children: Vec<u64>,
    /// The offset of an element's first byte, and the distance from there past its last.
    pub true_bounds: Option<(i64, i64)>,
}

impl Datatype {
    /// The id in a call that makes no use of its datatype argument.
    pub const UNUSED: u64 = 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Initialized,
    Finalized,
    Aborted,
    /// The process ran its exit handlers.
    Exited,
    /// A thread could not get a buffer, so its calls are missing.
    ThreadUnrecorded,
    /// What the process left in its spool when it died has been moved to the trace directory.
    SpoolCollected,
    /// When the trace was packed, each location was there to its end.
    PackedWhole,
    /// When the trace was packed, something was missing or damaged.
    PackedInPart,
    /// Its exit status was not 0.
    Failed,
    /// NCCL was asked for no more kernel events, for lack of shared memory.
    ProfilerWithoutMemory,
    /// Recording ended here, while the process went on.
    StoppedWithoutMemory,
    StoppedByPanic,
    /// The runtime lets a thread make a call while another is inside one.
    ConcurrentCallsAllowed,
}
