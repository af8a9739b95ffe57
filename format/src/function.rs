//! The function table. Each function says what it does and what its words mean, in one vocabulary for every layer, so
//! a reader needs to know no function by name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumString, IntoStaticStr};

use crate::{Call, Layer, Mode, Properties, Property, Site};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunctionId(pub u16);

/// What a function does. If it has a `request` result, a later call completes the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    /// Starts, ends or aborts a runtime.
    Lifecycle,
    /// Involves no other process. Readers take an action that they do not know for this one.
    Local,
    /// Sends to `dest`, receives from `source`, or both.
    Transfer,
    /// A transfer for each of its items.
    Batch,
    Probe,
    /// Takes a message out of matching, for a later `Collect`.
    Claim,
    Collect,
    /// Completes some of the requests that it lists.
    Complete,
    /// A mark for the moment at which a request completed, outside any call that waits for it.
    Notice,
    /// Describes an operation that `Start` posts any number of times.
    Prepare,
    Start,
    /// Asks for a request to be withdrawn. Its completion tells whether it was.
    Cancel,
    /// Gives up a request without waiting for it.
    Release,
    /// Every member of the group calls it, in the same order.
    Collective,
    /// Ends a communicator, a window or a connection.
    FreeGroup,
    Put,
    Get,
    Atomic,
    /// Opens, closes or flushes an epoch of one-sided access, or waits for another process to write.
    Synchronise,
    FileAccess,
    RegionBegin,
    RegionEnd,
    /// Marks around a collective that the program makes of its own messages, in which its rank is `key`.
    Declare,
    Verify,
    /// Marks for what the program itself does to `bytes` from `buffer` and at `recv_buffer`.
    Copy,
    Combine,
    /// A mark for handing enqueued work to a device. Its `sequence` is that of the call, and its `event` names it.
    Launch,
    /// Marks for the moments at which the host saw a launch's first channel start, and `channels` of them stop.
    DeviceStart,
    DeviceStop,
    /// Marks for a step of a runtime's own, which its `event` names.
    EventBegin,
    EventUpdate,
    EventEnd,
}

impl Action {
    /// Whether time in such a call counts as time in communication.
    pub fn is_communication(self) -> bool {
        !matches!(self, Self::Lifecycle | Self::FileAccess) && !self.is_mark()
    }

    /// Marks are written like calls, but are none.
    #[inline(always)]
    pub fn is_mark(self) -> bool {
        matches!(self, Self::RegionBegin | Self::RegionEnd | Self::Notice)
            || self.is_from_profiler()
            || self.is_declared()
    }

    #[inline(always)]
    pub fn is_declared(self) -> bool {
        matches!(self, Self::Declare | Self::Verify | Self::Copy | Self::Combine)
    }

    #[inline(always)]
    pub fn is_from_profiler(self) -> bool {
        use Action::*;
        matches!(self, Launch | DeviceStart | DeviceStop | EventBegin | EventUpdate | EventEnd)
    }
}

/// How data flows in a collective, to which [port](crate::port) of a UCX worker, or what a call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "snake_case")]
pub enum Pattern {
    /// Not a collective, or one that promises no flow of data, such as making a communicator.
    None,
    Barrier,
    /// Every member's result needs every member's input, unless there are no bytes.
    AllToAll,
    /// Each pair of members has its own amount, which may be nothing.
    Irregular,
    OneToAll,
    AllToOne,
    Prefix,
    Neighbours,
    Tagged,
    Active,
    Stream,
    /// A one-sided access that is over when its call or its request is. Others are over only when they are flushed.
    Blocking,
    /// Completes the caller's accesses: those to its target, or on its window or connection, or else all.
    Flush,
    /// A barrier that is also a flush.
    FlushingBarrier,
    /// A flush by every member, which ends one epoch and begins the next.
    Fence,
    /// A target opens an exposure epoch for some origins, and each of them opens an access epoch for it.
    #[strum(serialize = "expose")]
    OpenExposure,
    #[strum(serialize = "end_exposure")]
    CloseExposure,
    #[strum(serialize = "reach")]
    OpenAccess,
    /// It is also a flush.
    #[strum(serialize = "end_reach")]
    CloseAccess,
    Lock,
    Unlock,
    /// The work that is enqueued between these two runs side by side.
    OpenGroup,
    CloseGroup,
}

impl Pattern {
    #[inline(always)]
    pub fn is_barrier(self) -> bool {
        matches!(self, Self::Barrier | Self::FlushingBarrier)
    }
}

/// The value of a `collective` word, for a function that runs any of several.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::FromRepr, IntoStaticStr, Serialize, Deserialize,
)]
#[strum(serialize_all = "snake_case")]
#[repr(u64)]
pub enum CollectiveKind {
    Unknown,
    Allgather,
    Allgatherv,
    Allreduce,
    Alltoall,
    Alltoallv,
    Barrier,
    Bcast,
    Fanin,
    Fanout,
    Gather,
    Gatherv,
    Reduce,
    ReduceScatter,
    ReduceScatterv,
    Scatter,
    Scatterv,
}

/// The value of a `reduction` word.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr, EnumString, IntoStaticStr, Serialize, Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[repr(u64)]
pub enum Reduction {
    User,
    Sum,
    Prod,
    Min,
    Max,
    Land,
    Lor,
    Lxor,
    Band,
    Bor,
    Bxor,
    Minloc,
    Maxloc,
    Replace,
    NoOp,
    Avg,
}

/// The value of a `buffer` word where the data is already in the other buffer.
pub const IN_PLACE: u64 = u64::MAX;

/// The value of an `error` word for a call that was left by an exception or a `longjmp`.
pub const UNWOUND: u64 = 1 << 63;

/// The meaning of one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, EnumCount, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Comm,
    NewComm,
    Window,
    Dest,
    Tag,
    Buffer,
    Count,
    Datatype,
    /// What the caller gives.
    Bytes,
    Source,
    RecvTag,
    RecvBuffer,
    RecvCount,
    RecvDatatype,
    /// What the caller gets, or for a receive has room for.
    RecvBytes,
    Root,
    Reduction,
    Target,
    Displacement,
    RecvDisplacement,
    TargetCount,
    TargetDatatype,
    DisplacementUnit,
    Size,
    /// 1 for an exclusive lock, 0 for a shared one.
    Exclusive,
    Assert,
    Color,
    Key,
    Level,
    Code,
    File,
    Offset,
    Partition,
    LastPartition,
    /// A handle; 0 is the null handle.
    Request,
    Message,
    /// The function that prepared a started request.
    Origin,
    Text,
    /// The runtime's own code; 0 is success.
    Error,
    /// 0, or the location's list that has the call's requests.
    List,
    /// A position among the call's requests. Where those are a `list`, it is the request's handle.
    Index,
    ActualSource,
    ActualTag,
    ActualBytes,
    Outcome,
    /// 1 if the runtime will not say what a posted receive gets.
    NoStatus,
    /// 1 if a poll succeeded.
    Found,
    /// A UCX worker, and a connection.
    Worker,
    Endpoint,
    /// The bits of `recv_tag` that must match.
    TagMask,
    Mode,
    HeaderBytes,
    /// An address in the target's memory.
    Address,
    /// Where a put sets or adds to 8 bytes once its data is there.
    SignalAddress,
    ElementBytes,
    /// In elements, from one to the next: at `buffer`, at `recv_buffer` and at `address`.
    Stride,
    RecvStride,
    TargetStride,
    /// The id of a text.
    Transport,
    Collective,
    /// A communicator that the call ends.
    OldComm,
    Stream,
    /// Counts a communicator's collectives from 1, and apart from them its sends and receives. In a call, 0 stands for
    /// one more than the last.
    Sequence,
    /// 1 if the work went into a graph, which runs it any number of times.
    Captured,
    /// 1 for a launch that is one of the sends and receives that make up a collective.
    Part,
    /// The ids of texts.
    Algorithm,
    Protocol,
    State,
    Channels,
    Channel,
    Event,
    Parent,
    /// Nanoseconds on a device's own clock, or 0.
    DeviceBegin,
    DeviceEnd,
    Steps,
    Step,
    Pid,
    /// The id of a text that has a tensor's dimensions.
    Shape,
    /// 1 if this call only enqueued its work on a device, though other calls of its function do not.
    Enqueued,
    /// 0, or one more than the ticks from the moment at which a request was done to the end of the call.
    DoneBefore,
}

/// A function's definition. Each list of fields is their names, separated by spaces. Those after a `*` repeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub id: FunctionId,
    pub name: String,
    pub layer: String,
    /// Its calls are made by a library on the program's behalf. A function may be defined both ways.
    pub is_inner: bool,
    pub action: String,
    pub pattern: String,
    pub args: String,
    pub results: String,
    /// The names of its [`Properties`]. `None` in a trace of format version 1.
    pub properties: Option<String>,
}

/// Where each field is among a call's arguments or results.
#[derive(Clone, Debug)]
pub struct Shape {
    /// `None` stands for a field that this reader does not know.
    pub fixed: Vec<Option<Field>>,
    pub repeated: Vec<Option<Field>>,
    fixed_at: [u32; Field::COUNT],
    repeated_at: [u32; Field::COUNT],
}

/// Past the end of any list of words.
const ABSENT: u32 = u32::MAX;
const MAX_FIELDS: usize = 256;

impl Shape {
    fn parse(text: &str) -> Self {
        let (fixed, repeated) = text.split_once('*').unwrap_or((text, ""));
        let [(fixed, fixed_at), (repeated, repeated_at)] = [fixed, repeated].map(|names| {
            let fields: Vec<Option<Field>> =
                names.split_whitespace().take(MAX_FIELDS).map(|name| name.parse().ok()).collect();
            let mut positions = [ABSENT; Field::COUNT];
            for (position, field) in fields.iter().enumerate() {
                if let Some(field) = field {
                    positions[*field as usize] = position as u32;
                }
            }
            (fields, positions)
        });
        Self { fixed, repeated, fixed_at, repeated_at }
    }

    #[inline(always)]
    pub fn has(&self, field: Field) -> bool {
        self.fixed_at[field as usize] != ABSENT
    }

    /// A fixed field's word; zero if the function or the call lacks it.
    #[inline(always)]
    pub fn get(&self, words: &[u64], field: Field) -> u64 {
        word_at(words, self.fixed_at[field as usize])
    }

    /// The repeats that follow the fixed fields.
    #[inline(always)]
    pub fn items<'a>(&self, words: &'a [u64]) -> std::slice::ChunksExact<'a, u64> {
        let items = words.get(self.fixed.len()..).filter(|_| !self.repeated.is_empty()).unwrap_or(&[]);
        items.chunks_exact(self.repeated.len().max(1))
    }

    #[inline(always)]
    pub fn get_in_item(&self, item: &[u64], field: Field) -> u64 {
        word_at(item, self.repeated_at[field as usize])
    }
}

#[inline(always)]
fn word_at(words: &[u64], position: u32) -> u64 {
    words.get(position as usize).copied().unwrap_or(0)
}

/// A [`Function`], parsed.
#[derive(Clone, Debug)]
pub struct Layout {
    pub name: String,
    pub layer: Layer,
    pub is_inner: bool,
    pub action: Action,
    pub pattern: Pattern,
    pub properties: Properties,
    pub args: Shape,
    pub results: Shape,
}

impl From<&Function> for Layout {
    fn from(function: &Function) -> Self {
        let layer = function.layer.parse().ok();
        Self {
            name: function.name.clone(),
            layer: layer.unwrap_or(Layer::Program),
            is_inner: function.is_inner,
            action: function.action.parse().ok().filter(|_| layer.is_some()).unwrap_or(Action::Local),
            pattern: function.pattern.parse().unwrap_or(Pattern::None),
            properties: match &function.properties {
                Some(names) => Properties::parse(names),
                None => Properties::of_version_1(layer.unwrap_or(Layer::Program), &function.name),
            },
            args: Shape::parse(&function.args),
            results: Shape::parse(&function.results),
        }
    }
}

impl Layout {
    #[inline(always)]
    pub fn is(&self, property: Property) -> bool {
        self.properties.has(property)
    }

    /// Whether its calls are the program's own, which are the ones that chunks count.
    #[inline(always)]
    pub fn is_own(&self) -> bool {
        !self.is_inner && !self.action.is_mark()
    }

    /// Whether the call's work runs on a device, after the call has returned.
    #[inline(always)]
    pub fn only_enqueues(&self, call: &Call) -> bool {
        self.is(Property::Enqueues) || self.results.get(call.results, Field::Enqueued) != 0
    }

    /// Whether the call has a site in the program: it is the program's own, or enqueues the work of one that is.
    #[inline(always)]
    pub fn has_site(&self, call: &Call) -> bool {
        !self.is_inner || self.is(Property::Enqueues) && call.site != Site::default()
    }

    /// Whether the call was left by the exception with which its library reports a failure.
    #[inline(always)]
    pub fn has_thrown(&self, call: &Call) -> bool {
        self.is(Property::Throws) && self.error(call) == UNWOUND
    }

    #[inline(always)]
    pub fn mode(&self, args: &[u64]) -> Mode {
        Mode(self.args.get(args, Field::Mode))
    }
}

/// The functions that a process has defined.
#[derive(Clone, Debug, Default)]
pub struct FunctionTable(Vec<Option<Arc<Layout>>>);

impl FunctionTable {
    pub fn insert(&mut self, id: FunctionId, layout: Arc<Layout>) {
        self.0.resize(self.0.len().max(usize::from(id.0) + 1), None);
        self.0[usize::from(id.0)] = Some(layout);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Layout> {
        self.0.iter().flatten().map(Arc::as_ref)
    }

    #[inline(always)]
    pub fn get(&self, id: FunctionId) -> Option<&Layout> {
        self.0.get(usize::from(id.0))?.as_deref()
    }
}
