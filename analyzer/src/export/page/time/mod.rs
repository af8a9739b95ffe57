//! The time view: what each rank did when, at any zoom.
//!
//! One replay leaves a grid of ranks by time, for wide views, and every call, wait and message in small blocks, for narrow ones.
//! Both are kept in the index, so no zoom reads the trace.

mod blocks;
mod frame;
mod recording;
mod sums;

use blocks::Block;
use borsh::{BorshDeserialize, BorshSerialize};
pub use frame::{Frame, Measure, View};

use crate::{
    check::may_be_indexed,
    error::Error,
    job::{Job, Part, PartFile, Progress, Span},
};

const INDEX_NAME: &str = "time";

/// A rank's items of one kind. The first three have a grid.
#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Calls,
    Waits,
    Delays,
    Messages,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct RankContents {
    rank: u32,
    span: Span,
    /// By stream.
    blocks: [Vec<Block>; 4],
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Contents {
    /// Each with its site and its function.
    places: Vec<(String, String)>,
    ranks: Vec<RankContents>,
    steps: Vec<Block>,
    bins: usize,
    bin_ns: u64,
    grids: [Part; 3],
    has_items: bool,
}

pub struct TimeIndex {
    contents: Contents,
    file: PartFile,
    /// By stream, rank and bin: nanoseconds.
    grids: [Vec<f32>; 3],
}

impl TimeIndex {
    pub fn of(job: &Job, progress: Progress) -> Result<Self, Error> {
        if let Some(known) = Self::from_index(job) {
            return Ok(known);
        }
        let (contents, mut parts) = recording::record(job, true, progress).map_err(Error::Scratch)?;
        may_be_indexed(job).then(|| job.write_index(INDEX_NAME, &contents, &mut parts));
        Self::open(contents, parts.into_file().map_err(Error::Scratch)?).ok_or_else(blocks::unreadable)
    }

    /// It is enough for a view of the whole job.
    pub fn coarse(job: &Job, progress: Progress) -> Result<Self, Error> {
        let (contents, parts) = recording::record(job, false, progress).map_err(Error::Scratch)?;
        Self::open(contents, parts.into_file().map_err(Error::Scratch)?).ok_or_else(blocks::unreadable)
    }

    fn from_index(job: &Job) -> Option<Self> {
        let (contents, file) = may_be_indexed(job).then(|| job.open_index(INDEX_NAME))??;
        Self::open(contents, file)
    }

    fn open(contents: Contents, file: PartFile) -> Option<Self> {
        let grid = |part| Some(Vec::from_iter(file.read(part)?.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it))));
        let [calls, waits, delays] = contents.grids.map(grid);
        Some(Self { grids: [calls?, waits?, delays?], contents, file })
    }
}
