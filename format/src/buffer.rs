//! The memory that a location's newest records live in: a header, the records and a trailer. Mapped from a file, it outlives a kill
//! and can be read by another process.

use std::{
    mem::offset_of,
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering, fence},
};

use serde::{Deserialize, Serialize};

use crate::{
    CallReader, ChunkHeader, FunctionTable, LastCall, Layout, LocationId, ProcessId, Pulse, Termination, Ticks,
    Trailer, VERSION,
};

pub const BUFFER_FILE_SIZE: usize = 256 << 10;
const TRAILER_OFFSET: usize = BUFFER_FILE_SIZE - Trailer::SIZE;
pub(crate) const CAPACITY: usize = TRAILER_OFFSET - size_of::<Header>();
const MAGIC: u64 = u64::from_le_bytes(*b"\xc7Trbuf\0\0") | (VERSION as u64) << 48;

#[repr(C)]
struct Header {
    magic: AtomicU64,
    process: AtomicU64,
    location: AtomicU64,
    sequence: AtomicU64,
    calls_before: AtomicU64,
    start: AtomicU64,
    paused: AtomicU64,
    /// Bytes of whole records. Storing it is what publishes them.
    used: AtomicU64,
}

/// How far a buffer's writer has come, for another thread to read.
#[repr(transparent)]
pub struct BufferPosition(Header);

impl BufferPosition {
    /// It grows by at least the bytes that are written, but for a failed poll's entry, which is taken back.
    pub fn get(&self) -> u64 {
        let Header { sequence, used, .. } = &self.0;
        sequence.load(Ordering::Relaxed) * BUFFER_FILE_SIZE as u64 + used.load(Ordering::Relaxed)
    }
}

pub struct Buffer {
    header: NonNull<Header>,
    _heap: Vec<u64>,
}

// Safety: a buffer is the only writer of its memory, and belongs to no thread.
unsafe impl Send for Buffer {}

impl Buffer {
    /// # Safety
    /// `memory` is 8-byte aligned and holds `BUFFER_FILE_SIZE` zeroed bytes. It outlives the buffer, and nothing else
    /// writes to it, but to its [trailer](Self::trailer).
    pub unsafe fn over(memory: NonNull<u8>, process: ProcessId, location: LocationId) -> Self {
        let buffer = Self { header: memory.cast(), _heap: Vec::new() };
        buffer.header().process.store(process.0, Ordering::Relaxed);
        buffer.header().location.store(location.0.into(), Ordering::Relaxed);
        buffer.header().magic.store(MAGIC, Ordering::Release);
        buffer
    }

    /// A buffer that dies with its process.
    pub fn on_heap(process: ProcessId, location: LocationId) -> Self {
        let mut heap = vec![0u64; BUFFER_FILE_SIZE / 8];
        let memory = NonNull::from(&mut heap[..]).cast();
        // Safety: the vector is aligned, zeroed and large enough, and the buffer owns it.
        Self { _heap: heap, ..unsafe { Self::over(memory, process, location) } }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // Safety: `over` requires the memory to be valid for as long as `self`.
        unsafe { self.header.as_ref() }
    }

    pub fn trailer(&self) -> NonNull<Trailer> {
        // Safety: it lies inside the memory given to `over`.
        unsafe { self.header.byte_add(TRAILER_OFFSET).cast() }
    }

    pub fn position(&self) -> NonNull<BufferPosition> {
        self.header.cast()
    }

    pub fn location(&self) -> LocationId {
        LocationId(self.header().location.load(Ordering::Relaxed) as u32)
    }

    #[inline(always)]
    pub(crate) fn records(&mut self) -> &mut [u8; CAPACITY] {
        // Safety: the records follow the header inside the memory given to `over`, and `&mut self` is exclusive.
        unsafe { self.header.add(1).cast().as_mut() }
    }

    #[inline(always)]
    pub(crate) fn publish(&self, used: usize) {
        self.header().used.store(used as u64, Ordering::Release);
    }

    /// Writes a record at `at`, and publishes it.
    #[inline(always)]
    pub(crate) fn append<const N: usize>(&mut self, at: usize, record: [u8; N]) {
        assert!(at <= CAPACITY - N);
        let header = self.header;
        // Safety: as in `records` and `header`, and the record ends within the capacity.
        unsafe {
            header.add(1).cast::<u8>().add(at).cast::<[u8; N]>().write(record);
            header.as_ref().used.store((at + N) as u64, Ordering::Release);
        }
    }

    /// Replaces the published word at `offset` in one store.
    #[inline(always)]
    pub(crate) fn republish(&mut self, offset: usize, value: u64) {
        let word = self.records()[offset..offset + 8].as_mut_ptr().cast::<u64>();
        assert!(word.is_aligned());
        // Safety: the word is in bounds and aligned, and nothing else in this process refers to it.
        unsafe { AtomicU64::from_ptr(word) }.store(value, Ordering::Release);
    }

    /// Empties the buffer first, so that a kill never finds old records under the new number.
    pub(crate) fn restart(&self, chunk: &ChunkHeader) {
        let header = self.header();
        header.used.store(0, Ordering::Release);
        header.calls_before.store(chunk.calls_before, Ordering::Release);
        header.start.store(chunk.start.0, Ordering::Release);
        header.paused.store(chunk.paused.into(), Ordering::Release);
        header.sequence.store(chunk.sequence, Ordering::Release);
        fence(Ordering::Release);
    }

    /// What a kill at this moment would leave in the file.
    pub fn image(&self) -> &[u8] {
        // Safety: the memory is valid, and `&self` keeps the only writer from running.
        unsafe { std::slice::from_raw_parts(self.header.as_ptr().cast(), BUFFER_FILE_SIZE) }
    }
}

/// The published part of a buffer file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BufferSnapshot {
    pub process: ProcessId,
    /// Its `calls` and `end` are not filled in: only the records know them.
    pub header: ChunkHeader,
    pub records: Vec<u8>,
    /// The file ends before the records do.
    pub is_cut_off: bool,
    pub termination: Option<Termination>,
    pub pulse: Option<Pulse>,
    pub last_call: Option<LastCall>,
}

impl BufferSnapshot {
    pub const HEADER_SIZE: usize = size_of::<Header>();

    /// The format version of a file that starts as a buffer does.
    pub fn version(bytes: &[u8]) -> Option<u16> {
        let magic = u64::from_le_bytes(*bytes.first_chunk()?);
        (magic << 16 == MAGIC << 16).then_some((magic >> 48) as u16)
    }

    /// Takes a snapshot of a buffer whose writer may be running. `read_at` gives up to that many bytes from an offset.
    pub fn take<E>(mut read_at: impl FnMut(usize, usize) -> Result<Vec<u8>, E>) -> Result<Option<Self>, E> {
        const ATTEMPTS: usize = 16;
        let mut snapshot = None;
        for _ in 0..ATTEMPTS {
            let before = read_at(0, Self::HEADER_SIZE)?;
            let Some((mut empty, used)) = Self::parse_header(&before) else { return Ok(None) };
            let mut trailer = read_at(TRAILER_OFFSET, Trailer::SIZE)?;
            if trailer.len() < Trailer::SIZE {
                trailer = read_at(Self::HEADER_SIZE + used, Trailer::SIZE)?;
            }
            // Version 1 has records in place of the trailer.
            if Self::version(&before) > Some(1) {
                (empty.termination, empty.pulse, empty.last_call) = Trailer::read(&trailer, empty.header.location);
            }
            let records = read_at(Self::HEADER_SIZE, used)?;
            let stable = ..offset_of!(Header, used);
            let after = read_at(0, Self::HEADER_SIZE)?;
            if after.get(stable) != before.get(stable) {
                // The chunk was sealed meanwhile, so it is in the process's file, and these records are a mixture.
                snapshot = Some(empty);
                continue;
            }
            let mut taken = Self { is_cut_off: records.len() < used, records, ..empty };
            if after == before || !taken.drop_torn_end() {
                return Ok(Some(taken));
            }
            snapshot = Some(taken);
        }
        Ok(snapshot)
    }

    /// A running writer takes a failed poll's entry back, and may be writing a longer record in its place. True if
    /// the records end in part of one, which is then dropped.
    fn drop_torn_end(&mut self) -> bool {
        let (mut reader, mut whole) = (CallReader::default(), 0);
        reader.load(self.header.start, std::mem::take(&mut self.records));
        let is_torn = loop {
            match reader.advance() {
                Ok(true) => reader.skim(usize::MAX, |_| true),
                end => break end.is_err(),
            }
            whole = reader.position();
        };
        self.records = reader.into_records();
        self.records.truncate(if is_torn { whole } else { usize::MAX });
        is_torn
    }

    fn parse_header(bytes: &[u8]) -> Option<(Self, usize)> {
        let word = |offset: usize| Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
        let sequence = word(offset_of!(Header, sequence))?;
        let start = Ticks(word(offset_of!(Header, start))?);
        let header = ChunkHeader {
            location: LocationId(word(offset_of!(Header, location))?.try_into().ok()?),
            sequence,
            next_sequence: sequence.checked_add(1)?,
            calls_before: word(offset_of!(Header, calls_before))?,
            calls: 0,
            start,
            end: start,
            paused: word(offset_of!(Header, paused)).filter(|&paused| paused <= 1)? == 1,
            sample: None,
        };
        // Version 1 has records in place of the trailer.
        let used =
            usize::try_from(word(offset_of!(Header, used))?).ok().filter(|&it| it <= CAPACITY + Trailer::SIZE)?;
        let process = ProcessId(word(offset_of!(Header, process))?);
        let (records, termination, pulse, last_call) = Default::default();
        let empty = Self { process, header, records, is_cut_off: false, termination, pulse, last_call };
        (1..=VERSION).contains(&Self::version(bytes)?).then_some((empty, used))
    }

    /// Fills in the header's `calls` and `end` from the records.
    pub fn complete_header(&mut self, functions: &FunctionTable) {
        let mut reader = CallReader::default();
        reader.load(self.header.start, std::mem::take(&mut self.records));
        let is_own = |function| u64::from(functions.get(function).is_none_or(Layout::is_own));
        let mut calls = 0;
        while reader.advance() == Ok(true) || reader.abandon() {
            calls += is_own(reader.call().function) * reader.call().count;
            reader.skim(usize::MAX, |call| {
                calls += is_own(call.function);
                true
            });
        }
        (self.header.calls, self.header.end) = (calls, reader.time());
        self.records = reader.into_records();
    }

    /// A buffer file without the room between its published records and its trailer.
    pub fn to_image(&self) -> Vec<u8> {
        let ChunkHeader { location, sequence, calls_before, start, paused, .. } = self.header;
        let used = self.records.len() as u64;
        let words = [MAGIC, self.process.0, location.0.into(), sequence, calls_before, start.0, paused.into(), used];
        let trailer = Trailer::image(self.termination.as_ref(), self.pulse.as_ref(), self.last_call.as_ref());
        [words.map(u64::to_le_bytes).as_flattened(), &self.records, &trailer].concat()
    }
}
