//! Writes one lane's calls into its buffer.
//!
//! A call that repeats costs a cache look-up, six bytes and two release stores. Everything else is out of line. At
//! every instruction the published part of the buffer, with the chunks already sealed, holds each call exactly once.

use rustc_hash::FxHashMap;

use crate::{
    Buffer, ChunkHeader, ClockSample, FunctionId, LaneId, ListEdit, ModuleId, ProcessId, Site, Ticks,
    buffer::CAPACITY,
    record::{
        POLL_COUNT_BITS, RecordWriter, SHORT_ENTER_TICKS, SHORT_EXIT_TICKS, SLOT_BITS, Span, kind, worst_case_length,
    },
    request_list::{MAX_EDIT, write_edit},
    signatures::{Signatures, Vacancy},
};

/// A chunk ends at the first entry past this length. Writes of half of it cost the kernel a third more per byte. The
/// rest of the buffer is for long records, and for exits, so that few calls span chunks.
const CHUNK_LENGTH: usize = 120 << 10;

/// Where an encoder's chunks go.
pub trait ChunkSink {
    /// Called once per chunk for each call site, before a call from there is published.
    fn locate(&mut self, function: FunctionId, address: u64) -> Site;

    /// Takes a finished chunk. The buffer is reused when this returns.
    fn append(&mut self, header: &ChunkHeader, records: &[u8]);

    fn sample_clock(&mut self) -> Option<ClockSample>;
}

/// Collects chunks in memory, with each address as its own site.
#[derive(Default)]
pub struct MemorySink {
    pub chunks: Vec<(ChunkHeader, Vec<u8>)>,
}

impl ChunkSink for MemorySink {
    fn locate(&mut self, _: FunctionId, address: u64) -> Site {
        Site { module: ModuleId::UNKNOWN, offset: address }
    }

    fn append(&mut self, header: &ChunkHeader, records: &[u8]) {
        self.chunks.push((*header, records.to_vec()));
    }

    fn sample_clock(&mut self) -> Option<ClockSample> {
        None
    }
}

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
        let header = ChunkHeader { lane: buffer.lane(), next_sequence: 1, ..ChunkHeader::default() };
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
        Self::new(Buffer::on_heap(ProcessId(0), LaneId(0)), sink)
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

    /// The time of the last record.
    #[inline(always)]
    pub fn time(&self) -> Ticks {
        self.clock
    }

    /// Publishes a call's entry. The clock is read last, so that our own work is not charged to the call.
    #[inline(always)]
    pub fn enter(&mut self, function: FunctionId, address: u64, args: &[u64], now: impl FnOnce() -> Ticks) -> OpenCall {
        self.enter_noting_repeat(function, address, args, |_| {}, now)
    }

    /// As [`Self::enter`], and gives `on_repeat` the slot if the chunk already has such a call.
    #[inline(always)]
    pub fn enter_noting_repeat(
        &mut self,
        function: FunctionId,
        address: u64,
        args: &[u64],
        on_repeat: impl FnOnce(Slot),
        now: impl FnOnce() -> Ticks,
    ) -> OpenCall {
        let slot = match self.signatures.find(function, address, args) {
            Ok(slot) if self.has_room() => {
                on_repeat(Slot(slot));
                slot
            }
            found => match self.define(found.err(), function, address, args) {
                Some(slot) => slot,
                None => return self.enter_oversized(function, address, args, now()),
            },
        };
        self.enter_slot(Slot(slot), true, now())
    }

    /// Whether the chunk takes another entry.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.used < CHUNK_LENGTH
    }

    /// Publishes the entry of a call that this chunk already has. The chunk must [have room](Self::has_room).
    #[inline(always)]
    pub fn enter_slot(&mut self, Slot(slot): Slot, may_fail_as_poll: bool, now: Ticks) -> OpenCall {
        let (clock_before, start) = (self.clock, self.used);
        let ticks = now.0.wrapping_sub(clock_before.0);
        if ticks < SHORT_ENTER_TICKS {
            self.put(short_entry(slot, ticks));
            self.clock = now;
        } else {
            self.enter_long(slot, now);
        }
        self.header.calls += 1;
        if may_fail_as_poll {
            self.last_entry = LastEntry { start, end: self.used, clock_before };
        }
        OpenCall::new(self.header.sequence, slot)
    }

    /// Publishes a call's exit. Results that are left off the end read as zero.
    #[inline(always)]
    pub fn exit(&mut self, call: OpenCall, results: &[u64], now: Ticks) {
        let slot = call.slot_in(self.header.sequence);
        match slot.filter(|_| self.used < CAPACITY.saturating_sub(worst_case_length(results.len()))) {
            Some(slot) if self.signatures.has_results(slot, results) => self.exit_as_before(now),
            Some(slot) if self.signatures.has_room(results.len()) => self.exit_with_results(slot, results, now),
            _ => self.exit_apart(slot.is_some(), results, now),
        }
    }

    /// Changes whenever a call of this slot exits with other results than the one before.
    #[inline(always)]
    pub fn results_version(&self, slot: Slot) -> u32 {
        self.signatures.get(slot.0).results_version
    }

    /// Publishes the exit of the call that was just entered, with the results of its slot's last call.
    #[inline(always)]
    pub fn exit_as_before(&mut self, now: Ticks) {
        let ticks = now.0.wrapping_sub(self.clock.0);
        if ticks < SHORT_EXIT_TICKS {
            self.put(((ticks as u16) << 1 | 1).to_le_bytes());
            self.clock = now;
        } else {
            self.exit_long(now);
        }
    }

    /// Publishes the exit of a poll that found nothing. In a run of such polls, each signature is written twice and
    /// after that only counted.
    #[inline(always)]
    pub fn exit_failed_poll(&mut self, call: OpenCall, now: Ticks) {
        let is_last_record = self.last_entry.end == self.used && self.used <= CAPACITY - worst_case_length(0);
        let Some(slot) = call.slot_in(self.header.sequence).filter(|_| is_last_record) else {
            return self.exit_without_results(call, now);
        };
        let start = self.last_entry.start as u32;
        if start != self.poll_run.end {
            self.poll_run = start..start;
        }
        let signature = self.signatures.get(slot);
        let (counter_at, seen_in_run) = (signature.polled_at as usize, signature.polled_at > self.poll_run.start);
        if !(seen_in_run && signature.has_counter && self.count_poll(counter_at, now)) {
            self.write_failed_poll(call, slot, seen_in_run, now);
        }
        self.poll_run.end = self.used as u32;
    }

    /// Ends the innermost open call when its [`OpenCall`] is gone, as after a `longjmp`.
    #[cold]
    pub fn exit_abandoned(&mut self, results: &[u64], now: Ticks) {
        self.exit_apart(true, results, now);
    }

    /// Takes the call that was just entered out of the chunk's count, which is of the program's own calls.
    #[inline(always)]
    pub fn disown(&mut self) {
        self.header.calls = self.header.calls.saturating_sub(1);
    }

    /// Writes a record of no duration that is no call, such as the start of a region.
    #[inline(always)]
    pub fn mark(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) {
        let ticks = now.0.wrapping_sub(self.clock.0);
        match self.signatures.find(function, address, args) {
            // An entry, and an exit no tick later.
            Ok(slot) if self.has_room() && ticks < SHORT_ENTER_TICKS => {
                let [a, b, c, d] = short_entry(slot, ticks);
                self.put([a, b, c, d, 1, 0]);
                self.clock = now;
            }
            _ => self.mark_anew(function, address, args, now),
        }
    }

    #[inline(never)]
    fn mark_anew(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) {
        let call = self.enter(function, address, args, || now);
        self.disown();
        self.exit(call, &[], now);
    }

    /// Changes one of the lane's lists of requests, for the calls that follow.
    pub fn edit_request_list(
        &mut self,
        number: u8,
        mut edit: ListEdit,
        handles: impl Iterator<Item = u64>,
        now: Ticks,
    ) {
        self.start_clock(now);
        let mut handles = handles.peekable();
        while edit == ListEdit::Replace || handles.peek().is_some() {
            if !self.has_room() {
                self.seal();
            }
            let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
            write_edit(&mut out, number, edit, handles.by_ref().take(MAX_EDIT));
            let used = out.at;
            self.publish(used);
            edit = if edit == ListEdit::Remove { edit } else { ListEdit::Add };
        }
    }

    /// Whether the last record is that of a poll that found nothing.
    pub fn follows_failed_poll(&self) -> bool {
        !self.poll_run.is_empty() && self.poll_run.end as usize == self.used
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

    pub fn is_paused(&self) -> bool {
        self.header.paused
    }

    /// Ends the chunk, and marks the following ones as paused or not.
    pub fn set_paused(&mut self, paused: bool, now: Ticks) {
        self.seal();
        self.clock = self.clock.max(now);
        self.header = ChunkHeader { paused, start: self.clock, ..self.header };
        self.buffer.restart(&self.header);
    }

    /// Hands the buffer's records to the sink as a chunk.
    #[cold]
    pub fn seal(&mut self) {
        if self.used > 0 {
            self.finish_header();
            self.sink.append(&self.header, &self.buffer.records()[..self.used]);
            self.start_next_chunk();
        }
    }

    fn finish_header(&mut self) {
        self.clock = self.clock.max(self.last_poll_end);
        self.header.end = self.clock;
        self.header.sample = self.sink.sample_clock();
    }

    fn start_next_chunk(&mut self) {
        let ChunkHeader { next_sequence, calls_before, calls, .. } = self.header;
        self.header = ChunkHeader {
            sequence: next_sequence,
            next_sequence: next_sequence + 1,
            calls_before: calls_before + calls,
            calls: 0,
            start: self.clock,
            ..self.header
        };
        self.buffer.restart(&self.header);
        self.used = 0;
        (self.poll_run, self.last_entry) = (0..0, LastEntry::default());
        self.signatures.clear();
        self.site_numbers.clear();
        self.sites.clear();
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, record: [u8; N]) {
        let at = self.used;
        self.buffer.append(at, record);
        self.used = at + N;
    }

    #[inline(always)]
    fn publish(&mut self, used: usize) {
        self.used = used;
        self.buffer.publish(used);
    }

    /// A lane's time starts with its first call.
    fn start_clock(&mut self, now: Ticks) {
        if self.clock == Ticks(0) && self.header.calls == 0 {
            (self.clock, self.header.start) = (now, now);
            self.buffer.restart(&self.header);
        }
    }

    /// Moves the clock to `now`, but never backwards: counters of different cores may disagree by a few ticks.
    fn advance_clock(&mut self, now: Ticks) -> u64 {
        let ticks = now.since(self.clock);
        self.clock = self.clock.max(now);
        ticks.0
    }

    /// Writes a new signature and returns its slot, or `None` if no buffer could hold it.
    #[inline(always)]
    fn define(&mut self, vacancy: Option<Vacancy>, function: FunctionId, address: u64, args: &[u64]) -> Option<u16> {
        let length = worst_case_length(args.len());
        let fits = self.has_room() && self.used + length <= CAPACITY;
        let vacancy = match vacancy {
            Some(vacancy) if fits && self.signatures.has_slot() && self.signatures.has_room(args.len()) => vacancy,
            _ => self.vacancy_in_next_chunk(function, address, args).filter(|_| length <= CAPACITY)?,
        };
        let start = self.used;
        let guess = usize::from(address as u8 ^ function.0 as u8);
        if self.sites.get(usize::from(self.site_guesses[guess])).is_none_or(|known| known.key != (address, function)) {
            self.site_guesses[guess] = self.site_number(function, address);
        }
        let site = self.site_guesses[guess];
        let base = &mut self.sites[site as usize];
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_signature(&mut out, site, args, self.signatures.words(base.args));
        self.used = out.at;
        let slot;
        (slot, base.args) = self.signatures.insert(vacancy, function, address, site, args);
        if self.poll_run.end as usize == start {
            self.poll_run.end = self.used as u32;
        }
        Some(slot)
    }

    #[cold]
    fn vacancy_in_next_chunk(&mut self, function: FunctionId, address: u64, args: &[u64]) -> Option<Vacancy> {
        self.seal();
        self.signatures.find(function, address, args).err()
    }

    #[inline(never)]
    fn site_number(&mut self, function: FunctionId, address: u64) -> u16 {
        self.site_numbers.get(&(address, function)).copied().unwrap_or_else(|| self.define_site(function, address))
    }

    #[cold]
    fn define_site(&mut self, function: FunctionId, address: u64) -> u16 {
        let site = self.sink.locate(function, address);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        if self.sites.is_empty() {
            write_thread(&mut out, self.thread);
        }
        write_site(&mut out, function, site);
        self.used = out.at;
        let number = self.sites.len() as u16;
        self.sites.push(SiteBase { key: (address, function), ..SiteBase::default() });
        self.site_numbers.insert((address, function), number);
        number
    }

    #[cold]
    fn enter_long(&mut self, slot: u16, now: Ticks) {
        self.start_clock(now);
        let ticks = self.advance_clock(now);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_long_enter(&mut out, slot, ticks);
        let used = out.at;
        self.publish(used);
    }

    #[cold]
    fn enter_oversized(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) -> OpenCall {
        self.start_clock(now);
        let (site, thread, ticks) = (self.sink.locate(function, address), self.thread, self.advance_clock(now));
        let sequence = self.header.sequence;
        self.header.calls += 1;
        self.append_own_chunk(args.len(), |out| {
            write_thread(out, thread);
            write_site(out, function, site);
            write_signature(out, 0, args, &[]);
            write_long_enter(out, 0, ticks);
        });
        OpenCall::new(sequence, 0)
    }

    /// Sends a record that is larger than the buffer, which must be empty, straight to the sink.
    fn append_own_chunk(&mut self, words: usize, write: impl FnOnce(&mut RecordWriter)) {
        // Unlike a failed allocation, a panic can be caught.
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(worst_case_length(words)).expect("no memory");
        bytes.resize(worst_case_length(words), 0);
        let mut out = RecordWriter { bytes: &mut bytes, at: 0 };
        write(&mut out);
        let length = out.at;
        self.finish_header();
        self.sink.append(&self.header, &bytes[..length]);
        self.start_next_chunk();
    }

    #[cold]
    fn exit_long(&mut self, now: Ticks) {
        let ticks = self.advance_clock(now);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        out.byte(kind::LONG_EXIT);
        out.varint(ticks);
        let used = out.at;
        self.publish(used);
    }

    #[inline(always)]
    fn exit_with_results(&mut self, slot: u16, results: &[u64], now: Ticks) {
        let ticks = self.advance_clock(now);
        let base = &mut self.sites[self.signatures.get(slot).site as usize];
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_results(&mut out, ticks, results, self.signatures.words(base.results));
        base.results = self.signatures.set_results(slot, results);
        let used = out.at;
        self.publish(used);
    }

    #[inline(never)]
    fn exit_without_results(&mut self, call: OpenCall, now: Ticks) {
        self.exit(call, &[], now);
    }

    /// Writes an exit in a later chunk than its entry, where it depends on nothing.
    #[cold]
    fn exit_apart(&mut self, entry_is_in_chunk: bool, results: &[u64], now: Ticks) {
        let length = worst_case_length(results.len());
        if entry_is_in_chunk || self.used + length > CAPACITY {
            self.seal();
        }
        let ticks = self.advance_clock(now);
        if length > CAPACITY {
            return self.append_own_chunk(results.len(), |out| write_results(out, ticks, results, &[]));
        }
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_results(&mut out, ticks, results, &[]);
        let used = out.at;
        self.publish(used);
    }

    /// Adds the poll to the counter at `at` and takes its entry back. False if the counter is full.
    #[inline(always)]
    fn count_poll(&mut self, at: usize, now: Ticks) -> bool {
        let (words, _) = self.buffer.records()[at..at + 24].as_chunks();
        let [first_entry, counter, busy] = [0, 1, 2].map(|index| u64::from_le_bytes(words[index]));
        // The end lies after this entry, which tells a reader that finds both that the entry is already counted.
        let (entry, end) = (self.clock, now.max(self.clock.plus(Ticks(1))));
        let (count, span) = ((counter & ((1 << POLL_COUNT_BITS) - 1)) + 1, end.since(Ticks(first_entry)).0);
        if count >> POLL_COUNT_BITS != 0 || span >> (64 - POLL_COUNT_BITS) != 0 {
            return false;
        }
        self.buffer.republish(at + 8, span << POLL_COUNT_BITS | count);
        self.buffer.republish(at + 16, busy + end.since(entry).0);
        self.publish(self.last_entry.start);
        self.clock = self.last_entry.clock_before;
        self.last_poll_end = end;
        true
    }

    /// A lone failed poll is an ordinary call, which is shorter than a counter.
    #[inline(never)]
    fn write_failed_poll(&mut self, call: OpenCall, slot: u16, seen_in_run: bool, now: Ticks) {
        let busy = now.since(self.clock).0;
        let has_counter = seen_in_run && busy >> (64 - POLL_COUNT_BITS) == 0;
        let mut polled_at = self.used;
        if has_counter {
            let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
            out.byte(kind::POLLS);
            while !out.at.is_multiple_of(8) {
                out.byte(0);
            }
            polled_at = out.at;
            for word in [self.clock.0, busy << POLL_COUNT_BITS | 1, busy] {
                out.word(word);
            }
            let used = out.at;
            self.publish(used);
            self.last_poll_end = now;
        } else {
            self.exit_without_results(call, now);
        }
        let signature = self.signatures.get_mut(slot);
        (signature.polled_at, signature.has_counter) = (polled_at as u32, has_counter);
    }
}

#[inline(always)]
fn short_entry(slot: u16, ticks: u64) -> [u8; 4] {
    ((ticks as u32) << (2 + SLOT_BITS) | u32::from(slot) << 2 | 0b10).to_le_bytes()
}

fn write_thread(out: &mut RecordWriter, thread: u32) {
    out.byte(kind::THREAD);
    out.varint(thread.into());
}

fn write_site(out: &mut RecordWriter, function: FunctionId, site: Site) {
    out.byte(kind::SITE);
    for number in [function.0.into(), site.module.0.into(), site.offset] {
        out.varint(number);
    }
}

#[inline(always)]
fn write_signature(out: &mut RecordWriter, site: u16, args: &[u64], base: &[u64]) {
    out.byte(kind::SIGNATURE);
    out.varint(site.into());
    out.differences(args, base);
}

fn write_long_enter(out: &mut RecordWriter, slot: u16, ticks: u64) {
    out.byte(kind::LONG_ENTER);
    out.varint(slot.into());
    out.varint(ticks);
}

#[inline(always)]
fn write_results(out: &mut RecordWriter, ticks: u64, results: &[u64], base: &[u64]) {
    out.byte(kind::EXIT_WITH_RESULTS);
    out.varint(ticks);
    out.differences(results, base);
}
