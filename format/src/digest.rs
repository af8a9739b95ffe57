//! What is kept of chunks that were dropped or paused: totals, and enough to keep matching in step across them.

use serde::{Deserialize, Serialize};

use crate::{
    BlockKind, ChunkHeader, Envelope, FunctionId, GroupId, Layer, Layers, ProcessId, Site, Status, Ticks,
    block::serialize, write_block,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    /// The layers whose channels cannot be trusted, because chunks were lost or too many requests crossed the edge.
    pub inexact: Layers,
    pub paused_calls: u64,
    pub lost_calls: u64,
    pub sites: Vec<SiteTotal>,
    pub channels: Vec<ChannelSum>,
    /// Messages sent, by [`size_class`].
    pub sizes: Vec<(Layer, u8, Total)>,
    pub collectives: Vec<(GroupId, u64)>,
    /// Handles that were completed here but posted earlier, in order.
    pub completions: Vec<(u64, Status)>,
    /// Requests that were posted here and are still in flight, in order.
    pub open: Vec<OpenRequest>,
    /// Regions that only begin or only end here, in order.
    pub regions: Vec<RegionMark>,
    /// Calls that were entered here and exit later, outermost first. They are read as if they came after the digest.
    pub spanning: Vec<SpanningCall>,
}

impl Digest {
    pub fn write(&self, process: ProcessId, header: &ChunkHeader, out: &mut Vec<u8>) {
        write_block(out, BlockKind::Digest, process, &header.to_label(), &serialize(self));
    }

    pub fn parse(payload: &[u8]) -> Option<Self> {
        postcard::from_bytes(payload).ok()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub count: u64,
    pub bytes: u64,
}

impl Total {
    #[inline(always)]
    pub fn one(bytes: u64) -> Self {
        Self { count: 1, bytes }
    }

    #[inline(always)]
    pub fn times(self, factor: u64) -> Self {
        Self { count: self.count.saturating_mul(factor), bytes: self.bytes.saturating_mul(factor) }
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        *self = Self { count: self.count.saturating_add(other.count), bytes: self.bytes.saturating_add(other.bytes) };
    }
}

/// Class 0 is empty messages, and class `n` those of 2^(n-1) up to 2^n - 1 bytes.
#[inline(always)]
pub fn size_class(bytes: u64) -> usize {
    (u64::BITS - bytes.leading_zeros()) as usize
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteTotal {
    pub function: FunctionId,
    pub site: Site,
    /// Calls and their bytes.
    pub total: Total,
    pub busy: Ticks,
    pub errors: u64,
}

impl SiteTotal {
    #[inline(always)]
    pub fn add(&mut self, total: Total, busy: Ticks, errors: u64) {
        self.total.add(total);
        self.busy = self.busy.plus(busy);
        self.errors = self.errors.saturating_add(errors);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    Send,
    Receive,
    /// One-sided access, as its origin sees it.
    Put,
    Get,
    Atomic,
}

/// A count of messages, and a hash of their tags that does not depend on their order. Where the two ends of a channel
/// have the same tally, they have seen the same messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub tag_hash: u64,
}

impl Tally {
    #[inline(always)]
    pub fn of(tag: i64) -> Self {
        // Sums of a linear hash would agree for tags 1, 4 and 2, 3, so the halves of a wide product are folded.
        let product = u128::from(tag as u64 ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
        let folded = product as u64 ^ (product >> 64) as u64;
        Self { count: 1, tag_hash: (folded ^ folded >> 29).wrapping_mul(folded | 1) }
    }

    #[inline(always)]
    pub fn times(self, factor: u64) -> Self {
        Self { count: self.count.saturating_mul(factor), tag_hash: self.tag_hash.wrapping_mul(factor) }
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.tag_hash = self.tag_hash.wrapping_add(other.tag_hash);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelSum {
    pub layer: Layer,
    /// `None` for groups that were freed since. The peer is then a world rank, or a UCX worker's uid.
    pub group: Option<GroupId>,
    pub direction: Direction,
    pub peer: i64,
    pub tally: Tally,
    /// Leaves out the messages of paused calls.
    pub total: Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRequest {
    pub handle: u64,
    pub function: FunctionId,
    pub site: Site,
    pub begin: Ticks,
    pub receive: Option<Envelope>,
    pub assumed_bytes: Option<u64>,
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegionMark {
    pub name: String,
    pub begins: bool,
    pub time: Ticks,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanningCall {
    pub function: FunctionId,
    pub site: Site,
    pub begin: Ticks,
    pub args: Vec<u64>,
}
