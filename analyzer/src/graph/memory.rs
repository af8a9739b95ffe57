//! Turns the buffers and datatypes that calls name into the ranges of memory that they read and write.

use commtrace_format::{Call, Field, IN_PLACE, Layout, Mode};
use rayon::prelude::*;

use super::{Graph, List, Memory, Role, Slice};
use crate::{
    job::{Member, Rank},
    trace::Footprint,
};

/// Until memory is compacted, a slice's group is 0 if it has no holes, this if its holes are not known, a [`Stride`], or
/// otherwise one more than the index of its datatype's footprint.
pub const UNKNOWN_HOLES: u32 = u32::MAX;

/// Elements of `size` bytes, one at every `step` bytes.
#[derive(Clone, Copy)]
pub struct Stride {
    pub size: u64,
    pub step: u64,
}

impl Stride {
    /// A group that has this bit has the elements in a step in its low bits, and between them the logarithm of the size.
    const MARK: u32 = 1 << 31;
    const ELEMENT_BITS: u32 = 28;

    fn group(size: u64, elements: u64) -> u32 {
        match elements {
            // A stride of 0 names one element again and again.
            0 | 1 => 0,
            _ if size.is_power_of_two() && size <= 64 && elements >> Self::ELEMENT_BITS == 0 => {
                Self::MARK | size.ilog2() << Self::ELEMENT_BITS | elements as u32
            }
            _ => UNKNOWN_HOLES,
        }
    }

    pub fn of_group(group: u32) -> Option<Self> {
        let (size, elements) = (1 << (group >> Self::ELEMENT_BITS & 7), group & ((1 << Self::ELEMENT_BITS) - 1));
        (group & Self::MARK != 0 && group != UNKNOWN_HOLES).then(|| Self { size, step: size * u64::from(elements) })
    }
}

/// What one node of a one-sided access reads and writes.
pub(super) struct Move {
    pub role: Role,
    pub buffers: [Buffer; 2],
    /// Which of them is the target's.
    pub far: usize,
    pub bytes: u64,
}

impl Move {
    pub(crate) fn to_target(role: Role, near: Buffer, far: Buffer, bytes: u64) -> Self {
        Self { role, buffers: [near, far], far: 1, bytes }
    }

    pub(crate) fn from_target(far: Buffer, near: Buffer, bytes: u64) -> Self {
        Self { role: Role::Transfer, buffers: [far, near], far: 0, bytes }
    }
}

/// A buffer, and how elements lie in it.
#[derive(Clone, Copy)]
pub struct Buffer {
    rank: Rank,
    address: Option<u64>,
    footprint: Option<Footprint>,
    /// Of its slices.
    group: u32,
}

impl Buffer {
    pub fn new(member: &Member, address: u64, datatype: u64) -> Self {
        let footprint = member.trace.footprints.get(&datatype).copied();
        // With `MPI_BOTTOM`, the datatype has the addresses.
        let is_known = address != IN_PLACE && (address != 0 || footprint.is_some());
        let group = footprint.map_or(0, |it| it.index + 1);
        Self { rank: member.rank, address: is_known.then_some(address), footprint, group }
    }

    pub fn given(member: &Member, layout: &Layout, call: &Call) -> Self {
        Self::of_call(member, layout, call, Field::Buffer, Field::Datatype)
    }

    pub fn gotten(member: &Member, layout: &Layout, call: &Call) -> Self {
        let datatype = if layout.args.has(Field::RecvDatatype) { Field::RecvDatatype } else { Field::Datatype };
        Self::of_call(member, layout, call, Field::RecvBuffer, datatype)
    }

    fn of_call(member: &Member, layout: &Layout, call: &Call, buffer: Field, datatype: Field) -> Self {
        let is_scattered = layout.mode(call.args).has(Mode::IOV | Mode::GENERIC | Mode::UNKNOWN);
        let address = if is_scattered { 0 } else { layout.args.get(call.args, buffer) };
        Self::new(member, address, layout.args.get(call.args, datatype))
    }

    /// One of another rank's.
    pub fn remote(self, rank: Option<Rank>, address: Option<u64>) -> Self {
        Self { rank: rank.unwrap_or(self.rank), address: address.filter(|_| rank.is_some()), ..self }
    }

    /// With `stride` elements of `size` bytes from one to the next.
    pub fn strided(self, size: u64, stride: i64) -> Self {
        let (extent, length) = (stride.saturating_mul(size as i64), size as i64);
        let footprint = (size > 0).then_some(Footprint { size, extent, first: 0, length, index: 0 });
        Self { footprint, group: footprint.map_or(0, |_| Stride::group(size, stride.unsigned_abs())), ..self }
    }

    pub fn unknown(self) -> Self {
        Self { address: None, ..self }
    }

    pub fn is_at(&self, address: u64) -> bool {
        self.address == Some(address)
    }

    pub fn is_known(&self) -> bool {
        self.address.is_some()
    }

    pub fn slice(&self, list: List, bytes: u64) -> Slice {
        self.slice_at(list, 0, bytes)
    }

    /// From the first byte of the data to its last, holes included.
    pub fn slice_at(&self, list: List, displacement: u64, bytes: u64) -> Slice {
        let unknown = Slice { list, group: 0, rank: self.rank, memory: Memory::Unknown, offset: 0, length: bytes };
        let Some(address) = self.address else { return unknown };
        let (first, length) = match self.footprint.filter(|_| bytes > 0) {
            None => (0, bytes),
            Some(Footprint { size, extent, first, length, .. }) => {
                let to_last = extent.saturating_mul((bytes.div_ceil(size) - 1) as i64);
                (first.saturating_add(to_last.min(0)), (length as u64).saturating_add(to_last.unsigned_abs()))
            }
        };
        let offset = address.wrapping_add(displacement).wrapping_add_signed(first);
        Slice { group: self.group, memory: Memory::Process, offset, length, ..unknown }
    }
}

impl Slice {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    /// The least slice that holds both.
    pub(super) fn with(self, other: Self) -> Self {
        let offset = self.offset.min(other.offset);
        let is_solid =
            (self.group, other.group) == (0, 0) && self.offset.max(other.offset) <= self.end().min(other.end());
        let group = if is_solid { 0 } else { UNKNOWN_HOLES };
        Self { group, offset, length: self.end().max(other.end()) - offset, ..self }
    }
}

/// Makes a buffer of each run of a rank's slices that overlap or touch, and counts their offsets from its start.
pub(crate) fn compact(graph: &mut Graph) {
    let slices = graph.nodes.iter().flat_map(|node| &node.slices).filter(|slice| slice.memory == Memory::Process);
    let mut buffers: Vec<_> = slices.map(|slice| (slice.rank, slice.offset, slice.end())).collect();
    buffers.par_sort_unstable();
    buffers.dedup_by(|(rank, begin, end), (own_rank, _, own_end)| {
        let touches = rank == own_rank && begin <= own_end;
        *own_end = if touches { (*own_end).max(*end) } else { *own_end };
        touches
    });
    graph.nodes.par_iter_mut().flat_map_iter(|node| &mut node.slices).for_each(|slice| {
        slice.group = 0;
        if slice.memory == Memory::Process {
            let first_of_rank = buffers.partition_point(|&(rank, ..)| rank < slice.rank);
            let index = buffers.partition_point(|&(rank, begin, _)| (rank, begin) <= (slice.rank, slice.offset)) - 1;
            (slice.memory, slice.offset) =
                (Memory::Buffer((index - first_of_rank) as u32), slice.offset - buffers[index].1);
        }
    });
}
