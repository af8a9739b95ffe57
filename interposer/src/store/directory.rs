//! A process's files in the trace directory, kept within its budget.
//!
//! Blocks go into segments of a quarter of the allowance. To make space, the oldest are replaced by a *summary* at the
//! start of a new one: the digests, and the definitions that are still needed. A job that stays under a quarter has a
//! single file. Where there is no space for even one chunk, each is summed up as it comes, and only the summary is
//! kept.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc};

use commtrace_format::{
    Block, BlockKind, ChunkHeader, Definition, FunctionTable, Ledger, Limit, LocationId, Milestone, ProcessId,
    SpanningCall, StorageEvent, write_block,
};
use commtrace_settings::Usage;

use super::{
    blocks::blocks, budget::Budget, essentials::Essentials, runtime_log::RuntimeLog, segments::Segments,
    summary::Summary,
};
use crate::sys::{config::config, files::is_out_of_space, log::warn_of_storage, sleeper::Next};

const SEGMENTS: u64 = 4;
const MIN_SEGMENT_LENGTH: u64 = 64 << 10;
/// Definitions that cannot be written are kept for another try, up to this many bytes.
const MAX_UNWRITTEN: usize = 1 << 20;
/// The bytes that are summed up at one go, while a thread of the job may be waiting.
const STEP: u64 = 1 << 20;
/// A summary up to this long is written whatever the allowance, and after each chunk that is not.
const SMALL_SUMMARY: u64 = 256 << 10;
/// Space that is taken behind a summary, so that the process can record its end on a full disk.
const SPARE_LENGTH: u64 = 8 << 10;

pub struct Store {
    process: ProcessId,
    budget: Budget,
    segments: Segments,
    /// The buffers in the directory, or their copies.
    buffers: Usage,
    log: Option<RuntimeLog>,
    essentials: Essentials,
    /// What the last summary added to them.
    summary_length: u64,
    /// The bytes that have been summed up, and that no file holds or has a summary of.
    unsaved: u64,
    unwritten: Vec<u8>,
    /// The last chunk of each location, and whether no file has it.
    tails: BTreeMap<LocationId, (ChunkHeader, bool)>,
    /// The calls that each location was inside when its last paused chunk ended.
    spanning: BTreeMap<LocationId, Vec<SpanningCall>>,
    functions: FunctionTable,
    summary: Summary,
    events: Vec<StorageEvent>,
    is_finished: bool,
}

impl Store {
    pub fn new(process: ProcessId, stem: PathBuf) -> Self {
        Self {
            process,
            budget: Budget::of_trace(),
            segments: Segments::new(stem),
            buffers: Usage::default(),
            log: None,
            essentials: Essentials::default(),
            summary_length: 0,
            unsaved: 0,
            unwritten: Vec::new(),
            tails: BTreeMap::new(),
            spanning: BTreeMap::new(),
            functions: FunctionTable::default(),
            summary: Summary::default(),
            events: Vec::new(),
            is_finished: false,
        }
    }

    /// Appends one block, or sums it up. False, with a warning, if no file holds it.
    pub fn append(&mut self, head: &[u8], payload: &[u8]) -> bool {
        let Ok(block) = Block::parse(head) else { return false };
        if block.kind == Some(BlockKind::Samples) {
            self.append_samples(head, payload);
            return true;
        }
        let header = ChunkHeader::from_label(block.label);
        let written = match header {
            None => self.append_definition(head, payload),
            Some(header) if header.paused => {
                let mut digest = Vec::new();
                let spanning = self.spanning.entry(header.location).or_default();
                let sums = Ledger::digest_of(&header, payload.to_vec(), spanning, &self.functions);
                sums.write(self.process, &header, &mut digest);
                *spanning = sums.spanning;
                blocks(&digest).try_for_each(|(head, payload)| self.keep(head, payload, true))
            }
            Some(_) => self.keep(head, payload, true),
        };
        self.tails.extend(header.map(|header| (header.location, (header, written.is_err() || self.unsaved > 0))));
        written.inspect_err(|error| self.tell_failure(error)).is_ok()
    }

    /// Whether the directory has space for `buffers` in all, which then count against the allowance.
    pub fn admit(&mut self, buffers: Usage) -> bool {
        self.budget.before_writing(0, self.held());
        let is_admitted = self.budget.allowance.admits(buffers);
        if is_admitted {
            self.buffers = buffers;
        }
        is_admitted
    }

    /// Gives up space that has become short since the last write.
    pub fn tend(&mut self) -> Next {
        if self.is_finished {
            return Next::Second;
        }
        let next = self.watch();
        match self.shrink(STEP) {
            Ok(false) => Next::Now,
            Ok(true) if self.log.is_some() || self.segments.iter().any(|segment| segment.has_calls) => next,
            _ => Next::Second,
        }
    }

    /// Writes the essentials once more, so that one damaged block cannot make the whole file unreadable.
    pub fn finish(&mut self) {
        self.watch();
        let _ = self.shrink(u64::MAX);
        if self.segments.iter().len() == 1
            && self.has_space(self.essentials.length())
            && self.segments.newest().file.append(&[&self.unwritten, &self.essentials.to_blocks(self.process)]).is_ok()
        {
            self.unwritten.clear();
        }
        if !self.unwritten.is_empty() {
            self.write_end();
        }
        self.is_finished = true;
    }

    /// On a full disk the newest blocks make way for how the process ended, and for what is missing and why.
    fn write_end(&mut self) {
        for is_cut in [false, true] {
            if is_cut && !self.segments.newest().cut_end() {
                break;
            }
            self.tails.values_mut().for_each(|(_, is_lost)| *is_lost |= is_cut);
            self.unwritten.clear();
            self.mark_lost_tails();
            if self.segments.newest().file.append(&[&self.unwritten, &self.essentials.to_blocks(self.process)]).is_ok()
            {
                break;
            }
        }
        self.unwritten.clear();
    }

    fn watch(&mut self) -> Next {
        let (next, most) = (self.budget.watch(self.held()), self.budget.allowance.bytes.0 / 2);
        if self.log.as_mut().is_some_and(|log| log.trim(most)) {
            self.note(StorageEvent::LogCut);
            // No block may follow, in a job that hangs.
            if self.segments.newest().file.append(&[&self.unwritten]).is_ok() {
                self.unwritten.clear();
            }
        }
        next
    }

    /// Puts `event` in the trace with the next block, unless it is there.
    pub fn note(&mut self, event: StorageEvent) {
        if !self.events.contains(&event) {
            let mut block = Vec::new();
            Definition::Storage(event.clone()).write(self.process, &mut block);
            self.essentials.add(None, &block, &[]);
            self.unwritten.extend(block);
            self.events.push(event);
        }
    }

    fn tell_failure(&mut self, error: &io::Error) {
        let directory = config().dir.path().display();
        warn_of_storage(format_args!("cannot write the trace in {directory}, so calls are being lost: {error}"));
        self.note(StorageEvent::Failed(error.raw_os_error().unwrap_or(libc::EIO)));
    }

    /// They never make older calls go, and nothing is lost without them. They are dropped with their segment.
    fn append_samples(&mut self, head: &[u8], payload: &[u8]) {
        let length = (head.len() + payload.len()) as u64;
        self.budget.before_writing(length, self.held());
        let fits_file = self.segments.newest().file.length + length <= self.budget.max_length;
        if fits_file && self.has_space(length) && self.unsaved == 0 && self.unwritten.is_empty() && !self.is_finished {
            let _ = self.segments.newest().append(&[head, payload]);
        }
    }

    fn append_definition(&mut self, head: &[u8], payload: &[u8]) -> io::Result<()> {
        let definition = Definition::parse(payload);
        if let Some(Definition::Ports(_)) = definition {
            self.append_samples(head, payload);
            return Ok(());
        }
        if let Some(Definition::Function(function)) = &definition {
            self.functions.insert(function.id, Arc::new(function.into()));
        }
        if let Some(Definition::Library(library)) = &definition
            && self.log.is_none()
            && !self.budget.is_fixed()
        {
            self.log = RuntimeLog::of(library);
        }
        if !definition.as_ref().is_some_and(Summary::carries) {
            self.essentials.add(definition.as_ref(), head, payload);
        }
        if let Some(Definition::Milestone(Milestone::Exited, _)) = definition {
            if self.unsaved > 0
                && let Err(error) = self.start_segment()
            {
                // Without space for the summary, the trace still tells how the process ended, and what is missing and
                // why.
                self.tell_failure(&error);
                self.write_end();
                return Ok(());
            }
            self.mark_lost_tails();
        }
        self.keep(head, payload, false).inspect_err(|_| {
            if self.unwritten.len() < MAX_UNWRITTEN {
                self.unwritten.extend([head, payload].concat());
            }
        })
    }

    /// Queues an empty chunk after each lost one, whose header tells the reader how many calls are missing.
    fn mark_lost_tails(&mut self) {
        for &(lost, _) in self.tails.values().filter(|(_, is_lost)| *is_lost) {
            let (sequence, calls_before) = (lost.next_sequence, lost.calls_before + lost.calls);
            let mark =
                ChunkHeader { sequence, next_sequence: sequence + 1, calls_before, calls: 0, start: lost.end, ..lost };
            write_block(&mut self.unwritten, BlockKind::Chunk, self.process, &mark.to_label(), &[]);
        }
    }

    fn keep(&mut self, head: &[u8], payload: &[u8], is_calls: bool) -> io::Result<()> {
        let length = (self.unwritten.len() + head.len() + payload.len()) as u64;
        self.budget.before_writing(length, self.held());
        let mut effort = STEP;
        loop {
            if is_calls && !self.could_hold(length) && self.absorb(u64::MAX, effort)? {
                return self.sum_up(head, payload, is_calls);
            }
            let Err(error) = self.write(head, payload, is_calls, effort) else { return Ok(()) };
            // The size that a user gives is never reduced, whatever the disk says.
            let is_ours_to_mend = is_out_of_space(&error) && !self.budget.is_fixed();
            if !is_ours_to_mend && error.raw_os_error() != Some(libc::EFBIG) {
                return Err(error);
            }
            if effort == u64::MAX {
                self.absorb(u64::MAX, effort)?;
                return self.sum_up(head, payload, is_calls);
            }
            self.budget.after_failure(&error, self.held());
            effort = u64::MAX;
        }
    }

    fn write(&mut self, head: &[u8], payload: &[u8], is_calls: bool, effort: u64) -> io::Result<()> {
        let length = (self.unwritten.len() + head.len() + payload.len()) as u64;
        let is_short = !self.has_space(length) && (is_calls || self.could_shrink());
        if is_short || self.is_newest_full(length) || is_calls && self.unsaved > 0 {
            self.make_space(length, effort)?;
        }
        if !is_calls && !self.segments.iter().any(|segment| segment.has_calls) {
            self.check_totals_fit(self.segments.usage().bytes + length)?;
        }
        let newest = self.segments.newest();
        newest.append(&[&self.unwritten, head, payload])?;
        newest.has_calls |= is_calls;
        self.unwritten.clear();
        // The oldest segment is summed up at the pace that the space runs out, so no one call pays for all of it.
        let space = self.limit().saturating_sub(self.segments.usage().bytes);
        let oldest = self.segments.iter().next().filter(|_| self.segments.iter().len() > 1);
        let _ = self.absorb(oldest.map_or(0, |oldest| oldest.file.length.saturating_sub(space)), STEP);
        Ok(())
    }

    /// Adds a block to the summary, which has everything before it.
    fn sum_up(&mut self, head: &[u8], payload: &[u8], is_calls: bool) -> io::Result<()> {
        let length = (head.len() + payload.len()) as u64;
        if is_calls {
            self.note_dropping(length);
        }
        for (head, payload) in blocks(&std::mem::take(&mut self.unwritten)).chain([(head, payload)]) {
            self.summary.absorb(head, payload.to_vec(), &self.functions);
        }
        self.unsaved += length;
        // A long summary is written only as often as the calls would have filled it.
        let is_due = self.preamble_length() <= self.unsaved.max(SMALL_SUMMARY) || self.is_finished;
        if is_due { self.start_segment() } else { Ok(()) }
    }

    /// False if there is more to do.
    fn shrink(&mut self, effort: u64) -> io::Result<bool> {
        if self.unsaved > 0 || !self.has_space(0) && self.could_shrink() {
            self.make_space(0, effort)
        } else {
            Ok(true)
        }
    }

    /// Starts a segment for `length` bytes, in place of as many old ones as need be. False if some of those are left.
    fn make_space(&mut self, length: u64, effort: u64) -> io::Result<bool> {
        let wanted = self.wanted(length);
        let (mut kept, mut dropped) = (self.segments.usage(), 0);
        for segment in self.segments.iter() {
            if kept.bytes.saturating_add(wanted) > self.limit() || kept.files >= self.max_segments() {
                kept = Usage { bytes: kept.bytes - segment.file.length, files: kept.files - 1 };
                dropped += segment.file.length;
            }
        }
        let is_done = self.absorb(dropped, effort)?;
        if self.segments.summed_up().any(|segment| segment.has_calls) {
            self.note_dropping(length);
        }
        if self.segments.summed_up().count() > 0 || self.is_newest_full(length) || self.unsaved > 0 {
            self.start_segment()?;
        }
        Ok(is_done)
    }

    fn absorb(&mut self, length: u64, effort: u64) -> io::Result<bool> {
        self.summary.datatype_budget = (self.limit() / 32).clamp(4 << 10, 1 << 20) as usize;
        self.segments.absorb(length, effort, |head, payload| self.summary.absorb(head, payload, &self.functions))
    }

    fn start_segment(&mut self) -> io::Result<()> {
        let (mut preamble, summed_up) = (self.essentials.to_blocks(self.process), self.segments.summed_up().count());
        if summed_up > 0 || self.unsaved > 0 {
            let start = preamble.len();
            self.summary.write(self.process, &mut preamble);
            self.summary_length = (preamble.len() - start) as u64;
            // A failure may come after some of the summed-up segments are gone.
            self.unsaved = 1;
        }
        let is_alone = summed_up == self.segments.iter().len();
        if is_alone {
            self.check_totals_fit(preamble.len() as u64)?;
        }
        self.segments.start(&preamble)?;
        self.unsaved = 0;
        if is_alone && !self.budget.is_fixed() {
            self.segments.newest().file.reserve(SPARE_LENGTH);
        }
        Ok(())
    }

    /// Definitions and digests cannot be dropped, but the job's own files come before even them.
    fn check_totals_fit(&self, length: u64) -> io::Result<()> {
        // While a summary replaces another, the disk holds both.
        let most = (self.budget.allowance.bytes_for_totals / 2).max(SMALL_SUMMARY).max(self.segments.usage().bytes);
        let errno = if self.budget.allowance.bytes.1 == Limit::Quota { libc::EDQUOT } else { libc::ENOSPC };
        if length <= most { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
    }

    fn note_dropping(&mut self, length: u64) {
        let (allowance, used) = (self.budget.allowance, self.segments.usage());
        let has_bytes = used.bytes.saturating_add(self.wanted(length)) <= self.limit();
        self.note(StorageEvent::Dropped(match () {
            _ if self.preamble_length() + length > self.budget.max_length => Limit::FileSize,
            _ if has_bytes && used.files >= self.max_segments() => allowance.files.1,
            _ => allowance.bytes.1,
        }));
    }

    fn held(&self) -> Usage {
        let segments = self.segments.usage();
        Usage { bytes: segments.bytes + self.bytes_beside(), files: segments.files + self.buffers.files }
    }

    fn bytes_beside(&self) -> u64 {
        self.buffers.bytes + self.log.as_ref().map_or(0, |log| log.bytes)
    }

    /// The bytes that the segments may have. The size that a user gives leaves out the buffers.
    fn limit(&self) -> u64 {
        self.budget.allowance.bytes.0.saturating_sub(if self.budget.is_fixed() { 0 } else { self.bytes_beside() })
    }

    fn max_segments(&self) -> u64 {
        self.budget.allowance.files.0.saturating_sub(self.buffers.files).max(1)
    }

    fn preamble_length(&self) -> u64 {
        self.essentials.length() + self.summary_length
    }

    /// The space that makes a new segment for `length` bytes worth its preamble.
    fn wanted(&self, length: u64) -> u64 {
        self.preamble_length() + length.max(self.limit() / SEGMENTS / 2)
    }

    /// Whether `length` bytes could be kept if all older calls were dropped.
    fn could_hold(&self, length: u64) -> bool {
        self.wanted(length) <= self.limit() && self.preamble_length() + length <= self.budget.max_length
    }

    fn has_space(&self, length: u64) -> bool {
        let used = self.segments.usage();
        used.bytes + length <= self.limit() && used.files <= self.max_segments()
    }

    /// Whether a new summary would free enough to be worth writing.
    fn could_shrink(&self) -> bool {
        let mut segments = self.segments.iter();
        segments.len() > 1
            || segments.any(|only| only.has_calls || only.body_length() > only.preamble_length.max(SPARE_LENGTH))
    }

    fn is_newest_full(&mut self, length: u64) -> bool {
        let (usual, most) = ((self.limit() / SEGMENTS).max(MIN_SEGMENT_LENGTH), self.budget.max_length);
        let newest = self.segments.newest();
        let full = usual.max(newest.preamble_length + (usual / 2).max(newest.preamble_length)).min(most);
        newest.body_length() > 0 && newest.file.length + length > full
    }
}
