//! What the OpenSHMEM 1.5 specification says that each routine reads, writes and completes, beyond its recorded arguments.

use commtrace_format::{Action, Call, Field, Layout, Pattern, Property};

use super::{Annotation, Buffer, NodeId, Role, Symmetric, memory::Move};
use crate::{
    job::{Job, Member, Rank},
    ops::{CallView, Rules},
};

const SIGNAL_BYTES: u64 = 8;
/// A program's own flags and counters are no longer.
const MAX_FLAG_BYTES: u64 = 8;

pub(crate) const OLD_TRACE_NOTE: &str = "The library that recorded this trace kept neither OpenSHMEM's strides and signals nor where \
    each rank has its symmetric objects.";

/// Whether some rank's trace is as [`OLD_TRACE_NOTE`] says.
pub(crate) fn is_old_trace(job: &Job) -> bool {
    let moves_data = |layout: &Layout| Rules::of(layout.layer).has_symmetric_memory && layout.args.has(Field::Bytes);
    job.members.iter().any(|member| member.trace.symmetric.is_none() && member.trace.functions.iter().any(moves_data))
}

/// With the stride in `field`, if the routine has one.
fn strided(buffer: Buffer, layout: &Layout, call: &Call, field: Field) -> Buffer {
    let arg = |field| layout.args.get(call.args, field);
    match layout.args.has(field) {
        true => buffer.strided(arg(Field::ElementBytes), arg(field) as i64),
        false if layout.is(Property::Strided) => buffer.unknown(),
        false => buffer,
    }
}

/// The object on `peer` that the caller has at `address`. An old trace has only the caller's address to offer.
fn remote(job: &Job, member: &Member, peer: Option<Rank>, address: u64) -> Buffer {
    let translated = match &member.trace.symmetric {
        Some(own) => peer.and_then(|peer| own.translate(address, job.member(peer)?.trace.symmetric.as_ref()?)),
        None => Some(address),
    };
    Buffer::new(member, 0, 0).remote(peer, translated)
}

/// Of a put, a get or an atomic.
pub(super) fn moves(job: &Job, member: &Member, layout: &Layout, call: &Call, peer: Option<Rank>) -> [Option<Move>; 2] {
    let (arg, bytes) = (|field| layout.args.get(call.args, field), layout.given_bytes(call));
    let near = strided(Buffer::given(member, layout, call), layout, call, Field::Stride);
    let far = strided(remote(job, member, peer, arg(Field::Address)), layout, call, Field::TargetStride);
    // An operand is passed by value.
    let update = |far, bytes| Move::to_target(Role::Reduce, Buffer::new(member, 0, 0), far, bytes);
    match layout.action {
        Action::Put => [
            Some(Move::to_target(Role::Transfer, near, far, bytes)),
            (layout.args.has(Field::SignalAddress))
                .then(|| update(remote(job, member, peer, arg(Field::SignalAddress)), SIGNAL_BYTES)),
        ],
        Action::Atomic if !layout.is(Property::OnlyFetches) => {
            [near.is_known().then(|| Move::from_target(far, near, bytes)), Some(update(far, bytes))]
        }
        _ => [Some(Move::from_target(far, near, bytes)), None],
    }
}

/// Whether it has read its source when it returns, though it is complete only at a flush.
pub(crate) fn frees_source(layout: &Layout) -> bool {
    layout.action == Action::Put && !layout.is(Property::Nonblocking)
}

/// Whether each member gives its own amount, so that only all of their calls tell how much it gets.
pub(crate) fn is_collect(layout: &Layout) -> bool {
    Rules::of(layout.layer).has_symmetric_memory && layout.pattern == Pattern::Irregular
}

/// What a collective among `members` reads and what it writes, each with its bytes.
pub(crate) fn sides(member: &Member, layout: &Layout, call: &Call, members: u32, is_root: bool) -> [(Buffer, u64); 2] {
    let bytes = layout.given_bytes(call);
    let (given, gotten) = match layout.pattern {
        // A broadcast on a team writes the root's destination too. One on an active set does not.
        Pattern::OneToAll if is_root => (bytes, if layout.is(Property::SkipsRoot) { 0 } else { bytes }),
        Pattern::OneToAll => (0, bytes),
        Pattern::Irregular => (bytes, 0),
        _ if layout.is(Property::CountsAllBlocks) => (bytes / u64::from(members.max(1)), bytes),
        _ => (bytes, bytes),
    };
    [
        (strided(Buffer::given(member, layout, call), layout, call, Field::Stride), given),
        (strided(Buffer::gotten(member, layout, call), layout, call, Field::RecvStride), gotten),
    ]
}

/// Finds the accesses of one rank that the program may have ordered with flags or locks, which no edge shows.
///
/// It keeps places in the rank's annotations, and starts afresh at each barrier of all ranks.
#[derive(Clone, Default)]
pub(crate) struct Flags {
    has_read_flag: bool,
    seen: usize,
    /// The accesses before it are delivered before any later write.
    ordered: usize,
    /// Those before it have been followed by the write of a flag.
    announced: usize,
}

fn mark_as_ordered(annotations: &mut [(NodeId, Annotation)]) {
    for (_, annotation) in annotations {
        if let Annotation::Symmetric(Symmetric { may_be_ordered, .. }) = annotation {
            *may_be_ordered = true;
        }
    }
}

impl Flags {
    /// The first `count` annotations have been taken away.
    pub(crate) fn forget(&mut self, count: usize) {
        [&mut self.seen, &mut self.ordered, &mut self.announced]
            .into_iter()
            .for_each(|it| *it = it.saturating_sub(count));
    }

    /// For a copy of the annotations, made before the trace's end: a flag may yet be written.
    pub(crate) fn mark_unannounced(&self, annotations: &mut [(NodeId, Annotation)]) {
        mark_as_ordered(&mut annotations[self.announced..]);
    }

    /// For each of OpenSHMEM's calls, once it has its annotations.
    pub(crate) fn observe(
        &mut self,
        job: &Job,
        member: &Member,
        view: &CallView,
        annotations: &mut [(NodeId, Annotation)],
    ) {
        let (CallView { call, layout, .. }, end) = (view, annotations.len());
        let mut mark = |places: std::ops::Range<usize>| mark_as_ordered(&mut annotations[places]);
        let (is_small, is_blocking) = (layout.given_bytes(call) <= MAX_FLAG_BYTES, layout.pattern == Pattern::Blocking);
        let (is_lock, has_signal) = (layout.is(Property::Locks), layout.args.has(Field::SignalAddress));
        let (reads_flag, writes_flag, orders) = match layout.action {
            Action::Put => (false, is_small || has_signal, has_signal),
            Action::Get => (is_small, false, false),
            Action::Atomic => (is_blocking || layout.is(Property::Nonblocking), true, false),
            // A wait, a test or a lock names an address. A fence or a quiet does not.
            Action::Synchronise if layout.args.has(Field::Address) => (true, is_lock, is_lock),
            _ => (false, false, layout.action == Action::Synchronise || layout.is(Property::ImpliesQuiet)),
        };
        self.has_read_flag |= reads_flag;
        if self.has_read_flag {
            mark(self.seen..end);
        }
        self.ordered = if orders { end } else { self.ordered };
        // The other rank may read that flag with a plain load.
        if writes_flag {
            mark(std::mem::replace(&mut self.announced, self.ordered)..self.ordered);
        }
        (self.seen, self.ordered) = (end, if is_blocking { end } else { self.ordered });
        if layout.pattern == Pattern::FlushingBarrier && job.is_everyone(member, layout.group(call)) {
            *self = Self { has_read_flag: false, seen: end, ordered: end, announced: end };
        }
    }
}
