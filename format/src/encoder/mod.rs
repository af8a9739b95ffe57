//! Writes one location's calls into its buffer.
//!
//! A call that repeats costs a cache look-up, six bytes and two release stores. Everything else is out of line. At
//! every instruction the published part of the buffer, with the chunks already sealed, holds each call exactly once.

mod chunks;
mod entries;
mod exits;
mod polls;
mod request_lists;
mod signatures;
mod sink;

pub use polls::MANY_POLLS;
use rustc_hash::FxHashMap;
pub use sink::{ChunkSink, IntervalKind, MemorySink};

use crate::{
    Buffer, ChunkHeader, FunctionId, LocationId, MEASURED_INTERVAL, ProcessId, Ticks,
    record::{RecordWriter, Span, kind},
    signatures::Signatures,
};

/// A chunk ends at the first entry past this length. Writes of half of it cost the kernel a third more per byte. The
/// rest of the buffer is for long records, and for exits, so that few calls span chunks.
const CHUNK_LENGTH: usize = 120 << 10;

/// A call that has been entered. Calls exit in the reverse order of their entries.
#[derive(Clone, Copy)]
#[must_use]
pub struct OpenCall(u64);

impl OpenCall {
    #[inline(always)]
    fn new(sequence: u64, slot: u16) -> Self {
        Self(sequence << 16 | u64::from(slot))
    }

    /// Its slot, if it was entered in that chunk.
    #[inline(always)]
    fn slot_in(self, sequence: u64) -> Option<u16> {
        (self.0 >> 16 == sequence).then_some(self.0 as u16)
    }
}

/// A signature's number, which holds until [`Encoder::sequence`] changes.
#[derive(Clone, Copy, Default)]
pub struct Slot(u16);

/// An entry's record and the clock before it, for taking back a poll that is counted instead.
#[derive(Clone, Copy, Default)]
struct LastEntry {
    start: usize,
    end: usize,
    clock_before: Ticks,
}

/// The last words written for a call site, which its next ones are written against.
#[derive(Clone, Copy, Default)]
struct SiteBase {
    key: (u64, FunctionId),
    args: Span,
    results: Span,
    /// Where it keeps arguments that are no signature's.
    values: Span,
}

pub struct Encoder<S> {
    buffer: Buffer,
    used: usize,
    /// The time that the next record's is counted from.
    clock: Ticks,
    header: ChunkHeader,
    signatures: Signatures,
    site_numbers: FxHashMap<(u64, FunctionId), u16>,
    /// A guess at a site's number, by the low bits of its address.
    site_guesses: [u16; 256],
    sites: Vec<SiteBase>,
    /// The records of the latest unbroken run of failed polls.
    poll_run: std::ops::Range<u32>,
    last_poll_end: Ticks,
    last_entry: LastEntry,
    thread: u32,
    sink: S,
}

impl<S: ChunkSink> Encoder<S> {
    pub fn new(buffer: Buffer, sink: S) -> Self {
        let header = ChunkHeader { location: buffer.location(), next_sequence: 1, ..ChunkHeader::default() };
        buffer.restart(&header);
        Self {
            buffer,
            used: 0,
            clock: Ticks(0),
            header,
            signatures: Signatures::new(),
            site_numbers: FxHashMap::default(),
            site_guesses: [0; _],
            sites: Vec::new(),
            poll_run: 0..0,
            last_poll_end: Ticks(0),
            last_entry: LastEntry::default(),
            thread: 0,
            sink,
        }
    }

    pub fn in_memory(sink: S) -> Self {
        Self::new(Buffer::on_heap(ProcessId(0), LocationId(0)), sink)
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.sink
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The number of the chunk that is being written.
    #[inline(always)]
    pub fn sequence(&self) -> u64 {
        self.header.sequence
    }

    /// The slot of a call that was entered in this chunk.
    #[inline(always)]
    pub fn slot_of(&self, call: OpenCall) -> Option<Slot> {
        call.slot_in(self.header.sequence).map(Slot)
    }

    /// The time of the last record.
    #[inline(always)]
    pub fn time(&self) -> Ticks {
        self.clock
    }

    /// Whether the chunk takes another entry.
    #[inline(always)]
    pub fn has_space(&self) -> bool {
        self.used < CHUNK_LENGTH
    }

    /// Names the thread that makes the calls from here on.
    pub fn set_thread(&mut self, thread: u32) {
        self.thread = thread;
        if self.used >= CHUNK_LENGTH {
            self.seal();
        } else if self.used > 0 {
            let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
            write_thread(&mut out, thread);
            self.used = out.at;
        }
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, at: usize, record: [u8; N]) {
        self.buffer.append(at, record);
        self.used = at + N;
    }

    #[inline(always)]
    fn publish(&mut self, used: usize) {
        self.used = used;
        self.buffer.publish(used);
    }

    /// A location's time starts with its first call.
    fn start_clock(&mut self, now: Ticks) {
        if self.clock == Ticks(0) && self.header.calls == 0 {
            (self.clock, self.header.start) = (now, now);
            self.buffer.restart(&self.header);
        }
    }

    /// Moves the clock to `now`, but never backwards: counters of different cores may disagree by a few ticks.
    #[inline(always)]
    fn advance_clock(&mut self, now: Ticks, is_exit: bool) -> u64 {
        let ticks = now.since(self.clock);
        if ticks >= MEASURED_INTERVAL {
            self.end_long_interval(now, is_exit);
        }
        self.clock = self.clock.max(now);
        ticks.0
    }

    #[cold]
    #[inline(never)]
    fn end_long_interval(&mut self, now: Ticks, is_exit: bool) {
        let kind = match () {
            () if is_exit => IntervalKind::InCall,
            () if self.last_poll_end > self.clock => IntervalKind::Polling,
            () => IntervalKind::BetweenCalls,
        };
        self.sink.end_long_interval(self.clock..now, kind);
    }
}

fn write_thread(out: &mut RecordWriter, thread: u32) {
    out.byte(kind::THREAD);
    out.varint(thread.into());
}
