//! The on-disk trace: how it is written and read, and nothing else. `docs/trace-format.md` is the specification.
//!
//! A process's file is a run of checksummed [blocks](Block). Long-lived facts are [`Definition`]s. Calls are records in
//! chunks, written by an [`Encoder`] and read back by a [`CallReader`]. A [`Digest`] stands in for chunks that were
//! given up.
//!
//! ```
//! use commtrace_format::{CallReader, Encoder, FunctionId, MemorySink, Ticks};
//!
//! let mut encoder = Encoder::in_memory(MemorySink::default());
//! let call = encoder.enter(FunctionId(7), 0x1234, &[1, 2, 3], || Ticks(100));
//! encoder.exit(call, &[], Ticks(130));
//! encoder.seal();
//!
//! let (header, records) = encoder.sink().chunks.remove(0);
//! let mut reader = CallReader::default();
//! reader.load(header.start, records);
//! assert!(reader.advance().unwrap());
//! assert_eq!((reader.call().args, reader.call().end), (&[1, 2, 3][..], Ticks(130)));
//! ```

mod batch;
mod block;
mod buffer;
mod call;
mod chunk;
mod decoder;
mod definition;
mod device;
mod digest;
mod disclosure;
mod effect;
mod encoder;
mod function;
mod layer;
mod ledger;
mod members;
mod misuse;
mod network;
mod outline;
mod packing;
mod path;
mod property;
mod pulse;
mod record;
mod request_list;
mod requests;
mod samples;
mod scripts;
mod signatures;
mod storage;
mod symmetric;
mod timers;
mod transport;
mod version_1;

pub use batch::BatchJob;
pub use block::{Block, BlockKind, BlockProblem, HEAD_MAX, MAGIC, frame_head, write_block};
pub use buffer::{BUFFER_FILE_SIZE, Buffer, BufferPosition, BufferSnapshot};
pub use call::{Call, Site};
pub use chunk::{ChunkHeader, ClockSample, LocationId, Ticks};
pub use decoder::{CallReader, CarriedOver, RepeatedCall};
pub use definition::{
    Datatype, Definition, Group, GroupId, Library, Lineage, Link, LinkRole, Milestone, Module, ModuleId, Process,
    ProcessId, Script, Spool, Unrecorded, World,
};
pub use device::{Communicator, LogLine, ProfilerEvent};
pub use digest::{
    ChannelSum, Digest, Direction, OpenRequest, RegionMark, SiteTotal, SpanningCall, Tally, Total, size_class,
};
pub use disclosure::{hashed_launch_id, is_setting};
pub use effect::{Completion, Effect, Envelope, Outcome, Posting, Status, peer};
pub use encoder::{ChunkSink, Encoder, IntervalKind, MANY_POLLS, MemorySink, OpenCall, Slot};
pub use function::{
    Action, CollectiveKind, Field, Function, FunctionId, FunctionTable, IN_PLACE, Layout, Pattern, Reduction, Shape,
    UNWOUND,
};
pub use layer::{Layer, Layers, PerLayer, raw_handle};
pub use ledger::Ledger;
pub use members::Members;
pub use misuse::{Assertions, CallSite, Fault, HandleKind, LastCall, Leak, Misuse, MpiEnvironment, ThreadLevel};
pub use network::{PortCounters, PortReading};
pub use outline::Outline;
pub use packing::SplitChunk;
pub use path::{CodeOwner, MAX_FRAMES, PathNode, PathTree};
pub use property::{Properties, Property};
pub use pulse::{Exception, Pulse, Termination, TerminationCause, ThreadSample, ThreadState, Trailer};
pub use record::{Malformed, pack_text, unpack_text};
pub use request_list::{ListEdit, ListReference, MAX_REQUEST_LISTS, RequestList, RequestLists};
pub use requests::RequestTable;
pub use samples::{MEASURED_INTERVAL, Reason, Samples, SamplesHeader, SamplingRefusal, StackSample, TimeUse};
pub use scripts::{GARBAGE_COLLECTOR, ScriptOwner, ScriptTask};
pub use storage::{Limit, StorageEvent, log_name};
pub use symmetric::SymmetricMemory;
pub use timers::{TimerFaults, TimersOff};
pub use transport::{Connection, Mode, Remote, Transport, UcxWorker, port};

/// The version that this crate writes, and the newest that it reads.
pub const VERSION: u16 = 2;

/// Extensions that the library gives its files. Readers go by content.
pub const FILE_EXTENSION: &str = "ctrace";
pub const BUFFER_EXTENSION: &str = "cbuf";

/// How the name of a log ends that NCCL was told to write into the trace directory.
pub const LOG_SUFFIX: &str = ".nccl.log";
