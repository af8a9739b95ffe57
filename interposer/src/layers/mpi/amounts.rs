//! How much a collective gives and gets on this rank.
//!
//! Only the arguments that MPI would read are touched. The others may be null or garbage: a receive buffer's
//! description off the root, or a send buffer's under `MPI_IN_PLACE`.

use commtrace_format::{Datatype, Fault, HandleKind, peer};

use super::{
    context::{Context, Data},
    groups::GroupInfo,
    parameters::*,
    verification::Part,
};

/// The description of a collective's send or receive buffer.
#[derive(Clone, Copy)]
pub enum Side {
    /// The same count for every peer.
    Even(Data),
    /// A `v` form.
    Varied(Buf, Counts, Option<Displacements>, Type),
    /// A `w` form, whose displacements are in bytes.
    Mixed(Buf, Counts, Offsets, TypePtr),
}

#[derive(Clone, Copy)]
pub enum Offsets {
    LikeCounts(Displacements),
    Addresses(ByteDisplacements),
}

#[derive(Clone, Copy)]
pub enum Shape {
    Barrier,
    Broadcast(Data, Rank),
    Gather(Side, Side, Option<Rank>),
    Scatter(Side, Side, Rank),
    AllToAll(Side, Side),
    Reduce {
        from: Buf,
        to: Data,
        op: Op,
        root: Option<Rank>,
    },
    /// Each member gives one block for every member, and gets its own.
    ReduceScatter {
        from: Buf,
        to: Side,
        op: Op,
    },
    Neighbours {
        from: Side,
        to: Side,
        same_to_all: bool,
    },
}

/// Which of a side's blocks count.
#[derive(Clone, Copy)]
enum Blocks {
    None,
    One(usize),
    /// All but those whose bit is set.
    All(usize, u64),
}

/// A side as this rank uses it. `buffer` is what the program passed, which for `MPI_IN_PLACE` is not the side's own.
#[derive(Clone, Copy)]
struct Used {
    buffer: Buf,
    side: Side,
    blocks: Blocks,
}

impl Side {
    fn buffer(self) -> Buf {
        let (Self::Even(Data(buffer, ..)) | Self::Varied(buffer, ..) | Self::Mixed(buffer, ..)) = self;
        buffer
    }

    fn used(self, blocks: Blocks) -> Used {
        Used { buffer: self.buffer(), side: self, blocks }
    }

    /// # Safety
    /// MPI reads this side's arrays at `index`.
    unsafe fn datatype(self, cx: &Context, index: usize) -> Type {
        match self {
            Self::Even(Data(.., datatype)) | Self::Varied(.., datatype) => datatype,
            // Safety: the caller vouches for the index.
            Self::Mixed(.., types) => Type(unsafe { cx.abi.handle_at(types.0, index) }),
        }
    }

    /// Block `index` as its count, its datatype's id, its bytes, and its offset in bytes.
    ///
    /// # Safety
    /// MPI reads this side's arrays at `index`.
    unsafe fn block(self, cx: &mut Context, index: usize) -> [u64; 4] {
        let large = cx.recording.symbol().has_large_counts;
        // Safety: the caller vouches for the index, and the function's form gives the arrays' width.
        let number =
            |array| unsafe { if large { element::<i64>(array, index) } else { element::<i32>(array, index).into() } };
        let count = match self {
            Self::Even(Data(_, count, _)) => cx.count(count),
            Self::Varied(_, counts, ..) | Self::Mixed(_, counts, ..) => cx.checked_count(number(counts.0)),
        };
        if matches!(self, Self::Mixed(..)) && count == 0 {
            return [0, Datatype::UNUSED, 0, 0];
        }
        // Safety: as above.
        let datatype = cx.used_datatype(unsafe { self.datatype(cx, index) }, count);
        let offset = match self {
            Self::Even(_) | Self::Varied(_, _, None, _) => 0,
            Self::Varied(_, _, Some(displacements), _) => number(displacements.0).wrapping_mul(datatype.extent),
            Self::Mixed(_, _, Offsets::LikeCounts(displacements), _) => number(displacements.0),
            // Safety: as above.
            Self::Mixed(_, _, Offsets::Addresses(displacements), _) => unsafe { element(displacements.0, index) },
        };
        [count, datatype.id, count.wrapping_mul(datatype.size), offset as u64]
    }
}

impl Used {
    /// The words `buffer count datatype bytes`. For a `v` or `w` side, appends to `peers` the items
    /// `target bytes displacement recv_bytes recv_displacement` of each peer that has data, for a `w` side with its `datatype`.
    fn words(self, cx: &mut Context, receives: bool, peers: &mut Vec<u64>) -> [u64; 4] {
        let buffer = cx.buffer(self.buffer);
        let (range, absent) = match self.blocks {
            Blocks::None => return [0, 0, Datatype::UNUSED, 0],
            Blocks::One(index) => (index..index + 1, 0),
            Blocks::All(length, absent) => (0..length, absent),
        };
        if let Side::Even(_) = self.side {
            // Safety: an even side has no arrays.
            let [count, datatype, bytes, _] = unsafe { self.side.block(cx, 0) };
            return [
                buffer,
                count,
                datatype,
                bytes.wrapping_mul(range.len().saturating_sub(absent.count_ones() as usize) as u64),
            ];
        }
        if let Side::Varied(_, Counts(0), ..)
        | Side::Varied(_, _, Some(Displacements(0)), _)
        | Side::Mixed(_, Counts(0), ..) = self.side
            && !range.is_empty()
        {
            cx.tell(Fault::NullArray);
        }
        let [mut total_count, mut first_datatype, mut total_bytes] = [0, Datatype::UNUSED, 0u64];
        for index in range.filter(|&index| index >= 64 || absent >> index & 1 == 0) {
            // Safety: `describe` picks the blocks that MPI reads on this rank.
            let [count, datatype, bytes, offset] = unsafe { self.side.block(cx, index) };
            (total_count, total_bytes) = (count.wrapping_add(total_count), bytes.wrapping_add(total_bytes));
            if first_datatype == Datatype::UNUSED || datatype == 0 {
                first_datatype = datatype;
            }
            if bytes > 0 && matches!(self.blocks, Blocks::All(..)) {
                crate::sys::allocator::or_give_up(peers.try_reserve(6));
                peers.extend(if receives {
                    [index as u64, 0, 0, bytes, offset]
                } else {
                    [index as u64, bytes, offset, 0, 0]
                });
                peers.extend(matches!(self.side, Side::Mixed(..)).then_some(datatype));
            }
        }
        [buffer, total_count, first_datatype, total_bytes]
    }

    /// What MPI reads of a send buffer.
    #[cold]
    fn parts(self, cx: &mut Context) -> Vec<Part> {
        let range = match self.blocks {
            Blocks::One(index) if self.buffer.0 != cx.abi.in_place => index..index + 1,
            Blocks::All(length, 0) if self.buffer.0 != cx.abi.in_place => 0..length,
            _ => 0..0,
        };
        let mut next = 0;
        let part = |index| {
            // Safety: `describe` picks the blocks that MPI reads on this rank.
            let ([count, _, _, offset], datatype) =
                unsafe { (self.side.block(cx, index), self.side.datatype(cx, index)) };
            let is_in_a_row = matches!(self.side, Side::Even(_) | Side::Varied(_, _, None, _));
            let offset = if is_in_a_row { next } else { offset };
            next = offset.wrapping_add(count.wrapping_mul(cx.datatype(datatype).extent as u64));
            Part { address: self.buffer.0.wrapping_add(offset as usize), count, datatype }
        };
        range.map(part).collect()
    }
}

/// This rank's part in a collective with a root, or without one.
struct Role {
    is_root: bool,
    /// Whether it exchanges data with the root, as an intracommunicator's root does with itself.
    is_leaf: bool,
}

impl Role {
    fn of(group: &GroupInfo, root: Option<u64>) -> Self {
        let Some(root) = root.map(|root| root as i64) else { return Self { is_root: true, is_leaf: true } };
        let own = if group.remote_size > 0 { peer::ROOT } else { group.rank.into() };
        Self { is_root: group.size > 0 && root == own, is_leaf: root >= 0 }
    }
}

/// Writes the call's words to `args`, using `peers` as scratch, and returns the bytes that it counts for. If `sent` is given, it
/// gets what the call only reads.
pub fn describe(
    cx: &mut Context,
    comm: Comm,
    shape: Shape,
    [args, peers]: [&mut Vec<u64>; 2],
    sent: Option<&mut Vec<Part>>,
) -> u64 {
    let group = cx.group(HandleKind::Communicator, comm.0);
    args.push(group.id.0.into());
    let (root, op) = match shape {
        Shape::Barrier => return 0,
        Shape::Broadcast(_, root) | Shape::Scatter(.., root) | Shape::Gather(.., Some(root)) => (Some(root), None),
        Shape::Reduce { op, root, .. } => (root, Some(op)),
        Shape::ReduceScatter { op, .. } => (None, Some(op)),
        _ => (None, None),
    };
    let root = root.map(|root| cx.rank(root));
    let Role { is_root, is_leaf } = Role::of(&group, root);
    let only_if = |condition, blocks| if condition { blocks } else { Blocks::None };
    let every_peer = Blocks::All(if group.remote_size > 0 { group.remote_size } else { group.size } as usize, 0);
    let (first, own) = (Blocks::One(0), only_if(group.size > 0, Blocks::One(group.rank as usize)));
    let in_place = cx.abi.in_place;
    // In place, the other side's description stands for this one's.
    let or_in_place = |side: Side, blocks, other: Side, other_blocks| match side.buffer() {
        buffer if buffer.0 == in_place => Used { buffer, ..other.used(other_blocks) },
        _ => side.used(blocks),
    };

    let (gives, gets) = match shape {
        Shape::Barrier => return 0,
        Shape::Broadcast(data, _) => (Side::Even(data).used(only_if(is_root || is_leaf, first)), None),
        Shape::Gather(from, to, _) => (
            or_in_place(from, only_if(is_leaf, first), to, only_if(is_root && is_leaf, own)),
            Some(to.used(only_if(is_root, every_peer))),
        ),
        Shape::Scatter(from, to, _) => (
            from.used(only_if(is_root, every_peer)),
            Some(or_in_place(to, only_if(is_leaf, first), from, only_if(is_root && is_leaf, own))),
        ),
        Shape::AllToAll(from, to) => (or_in_place(from, every_peer, to, every_peer), Some(to.used(every_peer))),
        Shape::Reduce { from, to, .. } => {
            let to = Side::Even(to);
            (Used { buffer: from, ..to.used(only_if(is_leaf, first)) }, Some(to.used(only_if(is_root, first))))
        }
        Shape::ReduceScatter { from, to, .. } => {
            (Used { buffer: from, ..to.used(Blocks::All(group.size as usize, 0)) }, Some(to.used(own)))
        }
        Shape::Neighbours { from, to, same_to_all } => {
            let all = |count: u32| Blocks::All(count as usize, group.neighbours.absent);
            let has_targets = group.neighbours.outgoing > group.neighbours.absent.count_ones();
            let blocks = if same_to_all { only_if(has_targets, first) } else { all(group.neighbours.outgoing) };
            (from.used(blocks), Some(to.used(all(group.neighbours.incoming))))
        }
    };
    if let Some(sent) = sent.filter(|_| is_root || gets.is_some()) {
        *sent = gives.parts(cx);
    }
    let gives = gives.words(cx, false, peers);
    let gets = gets.map(|gets| gets.words(cx, true, peers));
    args.extend(gives.into_iter().chain(gets.into_iter().flatten()));
    args.extend(root.into_iter().chain(op.map(|op| cx.reduction_word(op))));
    crate::sys::allocator::or_give_up(args.try_reserve(peers.len()));
    args.append(peers);
    gives[3].max(gets.map_or(0, |gets| gets[3]))
}
