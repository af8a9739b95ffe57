//! Checkpoints of a replay, from which a window of a long trace is read without the rest.
//!
//! The first replay is cut into periods. Each has the state at its start, and the time that it shows anything about. A window
//! needs the periods that it overlaps: those around it, and any in which a long call, request or region that spans it is read.

use std::io;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{
    check::may_be_indexed,
    job::{Job, Nanos, Part, PartReader, Parts, Rank, Span},
    saved,
    waits::Places,
};

const INDEX_NAME: &str = "checkpoints";
/// A period has at least so many calls, and so many for each byte of the last checkpoint. In this crate's tests it is
/// one round.
const MIN_PERIOD_CALLS: u64 = if cfg!(test) { 1 } else { 1 << 20 };
const CALLS_PER_BYTE: u64 = if cfg!(test) { 0 } else { 16 };
const LEGS_PER_BLOCK: usize = if cfg!(test) { 16 } else { 1 << 15 };

#[derive(BorshSerialize, BorshDeserialize)]
struct Period {
    /// `None` for the first.
    start: Option<Part>,
    rounds: u64,
    extent: Span,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Contents {
    shards: usize,
    places: Part,
    periods: Vec<Period>,
    /// Blocks of the critical path's legs, from its end. A leg is a rank and a length, and ends where the one before it began.
    legs: Vec<(Span, Part)>,
}

pub(crate) struct Checkpoints {
    contents: Contents,
    parts: Parts,
}

/// Periods in a row.
pub(crate) struct Stretch {
    /// The state to start from, unless it is the start of the trace.
    pub start: Option<Vec<u8>>,
    /// Whether what lies between the last stretch and this is before the window.
    pub follows_earlier_calls: bool,
    pub rounds: u64,
}

/// All that the export of one window needs of the first replay.
pub(crate) struct Excerpt {
    pub shards: usize,
    pub places: Vec<u8>,
    pub stretches: Vec<Stretch>,
    pub legs: Vec<(Rank, Span)>,
}

pub(crate) struct CheckpointWriter {
    /// The first error ends the writing.
    parts: io::Result<Parts>,
    periods: Vec<Period>,
    /// Of the period that is being read.
    start: Option<Part>,
    rounds: u64,
    due_at_calls: u64,
    blocks: Vec<(Span, Part)>,
    legs: (Span, Vec<(Rank, u64)>),
}

impl CheckpointWriter {
    pub(crate) fn new() -> Self {
        let (periods, blocks, legs) = (Vec::new(), Vec::new(), (Span::EMPTY, Vec::new()));
        Self {
            parts: Ok(Parts::default()),
            periods,
            start: None,
            rounds: 0,
            due_at_calls: MIN_PERIOD_CALLS,
            blocks,
            legs,
        }
    }

    fn add(&mut self, bytes: &[u8]) -> Option<Part> {
        self.parts.as_mut().ok()?.add(bytes).map_err(|error| self.parts = Err(error)).ok()
    }

    /// After each round. True if a period is to end here.
    pub(crate) fn count_round(&mut self, calls_read: u64) -> bool {
        self.rounds += 1;
        calls_read >= self.due_at_calls
    }

    pub(crate) fn end_period(&mut self, extent: Span) {
        self.periods.push(Period { start: self.start.take(), rounds: std::mem::take(&mut self.rounds), extent });
    }

    pub(crate) fn begin_period(&mut self, state: &[u8], calls_read: u64) {
        self.start = self.add(state);
        self.due_at_calls = calls_read.saturating_add(MIN_PERIOD_CALLS.max(CALLS_PER_BYTE * state.len() as u64));
    }

    /// From the end of the path to its start.
    pub(crate) fn add_leg(&mut self, rank: Rank, span: Span) {
        self.legs.0.extend(span);
        self.legs.1.push((rank, span.length()));
        if self.legs.1.len() == LEGS_PER_BLOCK {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        let ((span, legs), mut bytes) = (std::mem::replace(&mut self.legs, (Span::EMPTY, Vec::new())), Vec::new());
        saved::save(&legs, &mut bytes);
        let part = self.add(&bytes);
        self.blocks.extend(part.map(|part| (span, part)));
    }

    /// The error is the scratch file's.
    pub(crate) fn finish(mut self, job: &Job, shards: usize, places: &Places) -> io::Result<Checkpoints> {
        self.end_block();
        let (mut parts, mut bytes) = (self.parts?, Vec::new());
        places.save(&mut bytes);
        let contents = Contents { shards, places: parts.add(&bytes)?, periods: self.periods, legs: self.blocks };
        if job.is_long() && may_be_indexed(job) {
            job.write_index(INDEX_NAME, &contents, &mut parts);
        }
        Ok(Checkpoints { contents, parts })
    }
}

impl Checkpoints {
    /// Whether a replay of the whole trace should leave some.
    pub(crate) fn are_wanted(job: &Job) -> bool {
        job.is_long() && may_be_indexed(job) && job.read_index::<Contents>(INDEX_NAME).is_none()
    }

    pub(crate) fn excerpt(&mut self, window: Span) -> Option<Excerpt> {
        self.contents.excerpt(window, &mut |part| self.parts.read(part))
    }
}

impl Excerpt {
    pub(crate) fn from_index(job: &Job, window: Span) -> Option<Self> {
        may_be_indexed(job).then_some(())?;
        job.read_index_with(INDEX_NAME, |contents: Contents, read| contents.excerpt(window, read))
    }
}

impl Contents {
    fn excerpt(&self, window: Span, read: &mut PartReader) -> Option<Excerpt> {
        // The counters need the bytes of all that is before the window. So no period that is skipped up to the last such one may
        // have any others.
        let is_earlier = |period: &Period| period.extent.end < window.begin;
        let earlier =
            self.periods.iter().rposition(|it| is_earlier(it) && it.extent != Span::EMPTY).map_or(0, |it| it + 1);
        let earlier = earlier.min(self.periods.len() - 1);
        let (mut stretches, mut next) = (Vec::<Stretch>::new(), None);
        for (index, period) in self.periods.iter().enumerate() {
            if !(index == earlier || if index < earlier { !is_earlier(period) } else { period.extent.overlaps(window) })
            {
                continue;
            }
            if next.replace(index + 1) != Some(index) {
                let start = if index > 0 { Some(read(period.start?)?) } else { None };
                stretches.push(Stretch { start, follows_earlier_calls: index <= earlier, rounds: 0 });
            }
            stretches.last_mut()?.rounds += period.rounds;
        }
        let mut legs = Vec::new();
        for &(Span { mut end, .. }, part) in self.legs.iter().filter(|(span, _)| span.overlaps(window)) {
            for (rank, length) in saved::restore::<Vec<(Rank, u64)>>(&mut &read(part)?[..])? {
                let span = Span { begin: Nanos(end.0 - length as i64), end };
                legs.extend(span.overlaps(window).then_some((rank, span)));
                end = span.begin;
            }
        }
        Some(Excerpt { shards: self.shards, places: read(self.places)?, stretches, legs })
    }
}
