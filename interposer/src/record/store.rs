//! A process's files in the trace directory, kept under the size cap.
//!
//! Blocks go into segments of a quarter of the cap. When a fifth would start, the oldest is replaced by a digest at the
//! start of the new one. A job that stays under a quarter has a single file.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use commtrace_format::{
    Block, BlockKind, ChunkHeader, Definition, FILE_EXTENSION, FunctionTable, LaneId, Ledger, Milestone, ProcessId,
    SpanningCall, write_block,
};

use super::{files::AppendFile, retirement::Retirement};
use crate::log::warn_of_storage;

const SEGMENTS: usize = 4;
/// Definitions that cannot be written are kept for another try, up to this many bytes.
pub const MAX_UNWRITTEN: usize = 1 << 20;

struct Segment {
    file: AppendFile,
    /// Where the blocks end that repeat or sum up earlier segments.
    preamble_length: u64,
}

pub struct Store {
    process: ProcessId,
    /// The directory and the start of each file's name.
    stem: PathBuf,
    segment_length: u64,
    segments: VecDeque<Segment>,
    segments_started: u64,
    /// The definitions without which no chunk can be read. Every segment starts with them, and the last ends with them.
    essentials: Vec<u8>,
    unwritten: Vec<u8>,
    /// The last chunk of each lane, if it could not be written.
    lost_tails: BTreeMap<LaneId, ChunkHeader>,
    /// The calls that each lane was inside when its last paused chunk ended.
    spanning: BTreeMap<LaneId, Vec<SpanningCall>>,
    functions: FunctionTable,
    retirement: Retirement,
}

pub fn file_name(stem: &Path, suffix: std::fmt::Arguments) -> PathBuf {
    let mut name = stem.as_os_str().to_owned();
    name.push(suffix.to_string());
    name.into()
}

impl Store {
    pub fn new(process: ProcessId, stem: PathBuf, max_size: u64) -> Self {
        let file = AppendFile::new(file_name(&stem, format_args!(".{FILE_EXTENSION}")));
        let segment_length = max_size / SEGMENTS as u64;
        Self {
            process,
            stem,
            segment_length,
            segments: [Segment { file, preamble_length: 0 }].into(),
            segments_started: 1,
            essentials: Vec::new(),
            unwritten: Vec::new(),
            lost_tails: BTreeMap::new(),
            spanning: BTreeMap::new(),
            functions: FunctionTable::default(),
            retirement: Retirement::new(segment_length / 8),
        }
    }

    /// Appends one block. False, with a warning, if it could not be written.
    pub fn append(&mut self, head: &[u8], payload: &[u8]) -> bool {
        let Ok(block) = Block::parse(head) else { return false };
        let header = ChunkHeader::from_label(block.label);
        let written = match (block.kind, header) {
            (Some(BlockKind::Definition), _) => self.append_definition(head, payload),
            (Some(BlockKind::Chunk), Some(header)) if header.paused => {
                let mut digest = Vec::new();
                let spanning = self.spanning.entry(header.lane).or_default();
                let sums = Ledger::digest_of(&header, payload.to_vec(), spanning, &self.functions);
                sums.write(self.process, &header, &mut digest);
                *spanning = sums.spanning;
                self.write(&digest, &[])
            }
            _ => self.write(head, payload),
        };
        match (header, &written) {
            (Some(header), Err(_)) => self.lost_tails.insert(header.lane, header),
            (Some(header), Ok(())) => self.lost_tails.remove(&header.lane),
            (None, _) => None,
        };
        written.inspect_err(|error| self.warn(error)).is_ok()
    }

    /// Writes the essentials once more, so that one damaged block cannot make the whole file unreadable.
    pub fn finish(&mut self) {
        if self.segments.len() == 1 {
            let _ = self.write(&self.essentials.clone(), &[]);
        }
    }

    fn warn(&self, error: &io::Error) {
        let directory = self.stem.parent().unwrap_or(&self.stem).display();
        warn_of_storage(format_args!("cannot write the trace in {directory}, so calls are being lost: {error}"));
    }

    fn append_definition(&mut self, head: &[u8], payload: &[u8]) -> io::Result<()> {
        let definition = Definition::parse(payload);
        if let Some(Definition::Function(function)) = &definition {
            self.functions.insert(function.id, Arc::new(function.into()));
        }
        if let Some(Definition::Milestone(Milestone::Exited, _)) = definition {
            self.mark_lost_tails();
        }
        if !definition.as_ref().is_some_and(Retirement::carries) {
            self.essentials.extend([head, payload].concat());
        }
        self.write(head, payload).inspect_err(|_| {
            if self.unwritten.len() < MAX_UNWRITTEN {
                self.unwritten.extend([head, payload].concat());
            }
        })
    }

    /// Queues an empty chunk after each lost one, whose header tells the reader how many calls are missing.
    fn mark_lost_tails(&mut self) {
        for lost in std::mem::take(&mut self.lost_tails).into_values() {
            let (sequence, calls_before) = (lost.next_sequence, lost.calls_before + lost.calls);
            let mark =
                ChunkHeader { sequence, next_sequence: sequence + 1, calls_before, calls: 0, start: lost.end, ..lost };
            write_block(&mut self.unwritten, BlockKind::Chunk, self.process, &mark.to_label(), &[]);
        }
    }

    fn write(&mut self, head: &[u8], payload: &[u8]) -> io::Result<()> {
        let newest = self.segments.back().ok_or(io::ErrorKind::NotFound)?;
        let limit = self.segment_length.max(newest.preamble_length + self.segment_length / 2);
        let length = (self.unwritten.len() + head.len() + payload.len()) as u64;
        if newest.file.length > newest.preamble_length && newest.file.length + length > limit {
            self.start_segment()?;
        }
        let newest = self.segments.back_mut().ok_or(io::ErrorKind::NotFound)?;
        newest.file.append(&[&self.unwritten, head, payload])?;
        self.unwritten.clear();
        // The oldest segment is summed up at the pace that the newest fills, so no one call pays for all of it.
        let filled = newest.file.length;
        self.retire_up_to(filled);
        Ok(())
    }

    fn retire_up_to(&mut self, offset: u64) {
        if let (SEGMENTS, Some(oldest)) = (self.segments.len(), self.segments.front()) {
            let range = oldest.preamble_length..offset.min(oldest.file.length);
            self.retirement.absorb(&oldest.file.path, range, &self.functions);
        }
    }

    fn start_segment(&mut self) -> io::Result<()> {
        self.retire_up_to(u64::MAX);
        let mut preamble = self.essentials.clone();
        self.retirement.write_summary(self.process, &mut preamble);
        let path = file_name(&self.stem, format_args!(".{}.{FILE_EXTENSION}", self.segments_started));
        let mut file = AppendFile::new(path);
        file.append(&[&preamble])?;
        debug!(Info, File, "started {}", file.path.display());
        self.segments_started += 1;
        self.segments.push_back(Segment { preamble_length: file.length, file });
        if self.segments.len() > SEGMENTS
            && let Some(oldest) = self.segments.pop_front()
        {
            let _ = std::fs::remove_file(oldest.file.path);
            self.retirement.next_segment();
        }
        Ok(())
    }
}
