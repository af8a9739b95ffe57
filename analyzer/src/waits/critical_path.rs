//! The chain of work that made the run as long as it was. It can only be followed from the end, so the waits and the
//! work are logged, to scratch disk if they are many, and read back in reverse.

use std::io::{self, Read, Seek, SeekFrom, Write};

use smart_default::SmartDefault;
use tempfile::SpooledTempFile;

use super::{LocationIndex, PlaceId, RankSummary, Segment, Wait, WaitSink};
use crate::{
    job::{Nanos, Span},
    varints::{Reader, Writer},
};

const BLOCK_BYTES: usize = 1 << 18;
const MAX_BYTES_IN_MEMORY: usize = 64 << 20;

/// The path, from its end to its start.
pub(crate) enum PathStep {
    /// The part of a segment that is in the next leg.
    Work(Segment),
    /// Each ends where the one before it began.
    Leg(LocationIndex, Span),
}

#[derive(Clone, Copy)]
pub(crate) enum Record {
    /// With whether it is inside the call.
    Work(PlaceId, bool),
    /// For this location.
    Wait(LocationIndex),
}

/// A record is its location, what it is, its end as a difference from the last one's, and its length.
#[derive(SmartDefault)]
pub(crate) struct PathLog {
    /// The first error ends the log.
    #[default(Ok(tempfile::spooled_tempfile(MAX_BYTES_IN_MEMORY)))]
    file: io::Result<SpooledTempFile>,
    block_lengths: Vec<usize>,
    block: Writer,
    #[default(true)]
    has_segments: bool,
}

const WAIT: u64 = 1;
const IN_CALL: u64 = 2;

impl WaitSink for PathLog {
    fn wants_segments(&self) -> bool {
        self.has_segments
    }

    #[inline]
    fn segment(&mut self, segment: &Segment) {
        let what = u64::from(segment.place.0) << 2 | if segment.is_in_call { IN_CALL } else { 0 };
        self.has_segments.then(|| self.record(segment.location, what, segment.span));
    }

    #[inline]
    fn wait(&mut self, wait: &Wait) {
        self.record(wait.interval.location, u64::from(wait.cause.location.0) << 2 | WAIT, wait.span);
    }
}

impl PathLog {
    /// Its path has only legs.
    pub(crate) fn without_segments() -> Self {
        Self { has_segments: false, ..Self::default() }
    }

    #[inline(always)]
    fn record(&mut self, location: LocationIndex, what: u64, span: Span) {
        self.block.number(location.0.into());
        self.block.number(what);
        self.block.time(span.end.0);
        self.block.number(span.length());
        if self.block.len() >= BLOCK_BYTES {
            self.end_block();
        }
    }

    #[cold]
    fn end_block(&mut self) {
        let block = self.block.take();
        if let Ok(Err(error)) = self.file.as_mut().map(|file| file.write_all(&block)) {
            self.file = Err(error);
        }
        self.block_lengths.push(block.len());
    }

    /// The log can go on afterwards. The error is the scratch file's.
    pub(crate) fn read_backwards(&mut self, mut show: impl FnMut(LocationIndex, Record, Span)) -> io::Result<()> {
        self.end_block();
        let file = self.file.as_mut().map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
        let (mut offset, mut records) = (file.stream_position()?, Vec::new());
        for &length in self.block_lengths.iter().rev() {
            offset -= length as u64;
            let mut block = vec![0; length];
            file.seek(SeekFrom::Start(offset))?;
            let read = file.read_exact(&mut block);
            file.seek(SeekFrom::End(0)).and(read)?;
            let mut input = Reader::new(block);
            while !input.is_empty() {
                let (location, what, end, length) =
                    (input.number(), input.number(), Nanos(input.time()), input.number());
                let record = match what & WAIT {
                    0 => Record::Work(PlaceId((what >> 2) as u32), what & IN_CALL != 0),
                    _ => Record::Wait(LocationIndex((what >> 2) as u32)),
                };
                records.push((
                    LocationIndex(location as u32),
                    record,
                    Span { begin: Nanos((end.0 - length as i64).max(0)), end },
                ));
            }
            records.drain(..).rev().for_each(|(location, record, span)| show(location, record, span));
        }
        Ok(())
    }

    /// Starts on the rank that was the last to finish its work, and goes back to the end of a rank's start-up. The error is
    /// the scratch file's.
    pub(crate) fn walk(mut self, summaries: &[RankSummary], mut show: impl FnMut(PathStep)) -> io::Result<()> {
        let Some((end, mut location)) = summaries.iter().map(|summary| summary.finish_line).max() else {
            return Ok(());
        };
        let start_of = |location| {
            summaries[summaries.partition_point(|it| it.start_line.0 <= location).saturating_sub(1)].start_line.1
        };
        let (mut start, mut leg_end, mut time) = (start_of(location), end, end);
        self.read_backwards(|own, record, span| {
            let span = Span { begin: span.begin.max(start), end: span.end.min(time) };
            match record {
                _ if own != location || span.begin >= span.end => {}
                Record::Work(place, is_in_call) => {
                    show(PathStep::Work(Segment { span, location, place, is_in_call }));
                    time = span.begin;
                }
                Record::Wait(cause) => {
                    show(PathStep::Leg(location, Span { begin: span.end, end: leg_end }));
                    (location, leg_end, time, start) = (cause, span.end, span.end, start_of(cause));
                }
            }
        })?;
        show(PathStep::Leg(location, Span { begin: start.min(leg_end), end: leg_end }));
        Ok(())
    }
}
