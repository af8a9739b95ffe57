//! One file that stands for a whole trace. It is the same blocks with each chunk compressed on its own, so it is read
//! in place, and damage to it costs only the chunks that are hit.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use commtrace_format::{BlockKind, ClockSample, Definition, Milestone, write_block};
use flate2::{Compression, write::DeflateEncoder};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{refuse_to_lose_trace, write_through_links};
use crate::{
    error::Error,
    job::{Job, Progress},
    report::Report,
    trace::{Piece, ProcessTrace, Trace},
};

/// How many chunks are compressed at a time.
const BATCH: usize = 64;

/// Packs every attempt in `paths`. Returns notes on what could not be read, and so is not in the pack.
pub fn pack(paths: &[PathBuf], output: &Path, progress: Progress) -> Result<Vec<String>, Error> {
    let mut sources = Vec::new();
    for attempt in 1.. {
        // A report resolves every call site.
        let job = Job::load(Trace::open(paths)?, Some(attempt), progress)?;
        Report::of(&job, progress);
        sources.extend(job.sources.block());
        if attempt >= job.attempts.len() {
            break;
        }
    }
    let trace = Trace::open_with_definitions(paths)?;
    let total = trace.processes.iter().flat_map(ProcessTrace::pieces).count() as u64;
    refuse_to_lose_trace(output, || is_earlier_pack_of(&trace, output))?;
    let mut done = 0;
    write_through_links(output, |file| {
        let mut out = BufWriter::new(file);
        out.write_all(&sources)?;
        trace.launcher_exits.iter().try_for_each(|exit| out.write_all(&exit.block()))?;
        for process in &trace.processes {
            for pieces in process.locations.iter().flat_map(|location| location.pieces.chunks(BATCH)) {
                let blocks: io::Result<Vec<_>> = pieces.par_iter().map(|piece| packed_block(process, piece)).collect();
                blocks?.iter().try_for_each(|block| out.write_all(block))?;
                done += pieces.len() as u64;
                progress(done, total);
            }
            out.write_all(&definition_blocks(process))?;
        }
        out.flush()
    })?;
    Ok(trace.processes.iter().flat_map(ProcessTrace::damage).chain(trace.notes).collect())
}

fn is_earlier_pack_of(trace: &Trace, file: &Path) -> bool {
    let ids: FxHashSet<_> = trace.processes.iter().map(|process| process.id).collect();
    let is_packed = |it: &ProcessTrace| it.reached(Milestone::PackedWhole) || it.reached(Milestone::PackedInPart);
    Trace::open(&[file.into()]).is_ok_and(|old| old.processes.iter().all(|it| is_packed(it) && ids.contains(&it.id)))
}

fn definition_blocks(process: &ProcessTrace) -> Vec<u8> {
    // Buffers become chunks, so what they said about the tail has to be said outright.
    let tail = if process.is_intact() { Milestone::PackedWhole } else { Milestone::PackedInPart };
    let tail = Definition::Milestone(tail, ClockSample::default());
    let mut blocks = Vec::new();
    process.definitions.iter().chain([&tail]).for_each(|definition| definition.write(process.id, &mut blocks));
    blocks
}

/// Empty for a piece that cannot be read, whose place then shows as a gap.
fn packed_block(process: &ProcessTrace, piece: &Piece) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    match piece.read() {
        Err(note) => process.note_damage(note),
        Ok(digest) if piece.is_digest() => {
            write_block(&mut block, BlockKind::Digest, process.id, &piece.header.to_label(), &digest)
        }
        Ok(records) => {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&records)?;
            write_block(&mut block, BlockKind::PackedChunk, process.id, &piece.header.to_label(), &encoder.finish()?);
        }
    }
    Ok(block)
}
