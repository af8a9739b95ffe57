//! One file that stands for a whole trace. It is the same blocks with each chunk compressed on its own, so it is read
//! in place, and damage to it costs only the chunks that are hit.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use commtrace_format::{BlockKind, ClockSample, Definition, Milestone, ProcessId, write_block};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{refuse_to_lose_trace, write_through_links};
use crate::{
    error::Error,
    job::{Job, Member, Progress},
    report::Report,
    trace::{PackedDefinitions, Piece, ProcessTrace, Trace, pack_chunk, part_length},
};

/// How many chunks are compressed at a time.
const BATCH: usize = 64;
/// Processes share a block of definitions until it has so many bytes before compression.
const DEFINITION_BYTES: usize = 128 << 10;
/// No chunk can be read without that block, so it is written twice unless that would add more than this part to the pack.
const PARTS_FOR_COPY: usize = 20;

/// Packs every attempt in `paths`. Returns notes on what could not be read, and so is not in the pack.
pub fn pack(paths: &[PathBuf], output: &Path, progress: Progress) -> Result<Vec<String>, Error> {
    let mut sources = Vec::new();
    for attempt in 1.. {
        // A report resolves every call site.
        let job = Job::load(Trace::open(paths)?, Some(attempt), progress)?;
        Report::of(&job, progress);
        job.members.iter().filter(|it| it.is_first()).for_each(|member| resolve_samples(&job, member));
        sources.push(job.sources.to_json());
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
        trace.launcher_exits.iter().try_for_each(|exit| out.write_all(&exit.block()))?;
        // A chunk that is read in parts is unpacked for each of them.
        let max_split_length = 2 * part_length(trace.processes.iter().map(|it| it.locations.len()).sum());
        let mut definitions = PackedDefinitions { sources, processes: Vec::new() };
        let (mut definition_bytes, mut chunk_bytes) = (0, 0);
        for (process, number) in trace.processes.iter().zip(1..) {
            for pieces in process.locations.iter().flat_map(|location| location.pieces.chunks(BATCH)) {
                let blocks = pieces.par_iter().map(|piece| packed_block(process, piece, max_split_length));
                for block in blocks.collect::<io::Result<Vec<_>>>()? {
                    out.write_all(&block)?;
                    chunk_bytes += block.len();
                }
                done += pieces.len() as u64;
                progress(done, total);
            }
            out.write_all(&sample_blocks(process))?;
            let payloads = definitions_of(process);
            definition_bytes += payloads.iter().map(Vec::len).sum::<usize>();
            definitions.processes.push((process.id, payloads));
            if definition_bytes >= DEFINITION_BYTES || number == trace.processes.len() {
                let (mut block, payload) = (Vec::new(), std::mem::take(&mut definitions).to_payload()?);
                write_block(&mut block, BlockKind::PackedDefinitions, ProcessId(0), &[], &payload);
                out.write_all(&block.repeat(if block.len() * PARTS_FOR_COPY <= chunk_bytes { 2 } else { 1 }))?;
                (definition_bytes, chunk_bytes) = (0, 0);
            }
        }
        out.flush()
    })?;
    Ok(trace.processes.iter().flat_map(ProcessTrace::damage).chain(trace.notes).collect())
}

/// A report names only the samples that explain a delay, while a timeline and `status` show the others too.
fn resolve_samples(job: &Job, member: &Member) {
    let samples = member.trace.sample_blocks.iter().filter_map(|block| block.read());
    let of_pulses = member.trace.pulses.values().flat_map(|pulse| pulse.stack.iter().copied());
    let sites = FxHashSet::from_iter(samples.flat_map(|it| it.frames).map(|frame| frame.site).chain(of_pulses));
    job.stack(member, sites.into_iter());
}

fn is_earlier_pack_of(trace: &Trace, file: &Path) -> bool {
    let ids: FxHashSet<_> = trace.processes.iter().map(|process| process.id).collect();
    let is_packed = |it: &ProcessTrace| it.reached(Milestone::PackedWhole) || it.reached(Milestone::PackedInPart);
    Trace::open(&[file.into()]).is_ok_and(|old| old.processes.iter().all(|it| is_packed(it) && ids.contains(&it.id)))
}

fn sample_blocks(process: &ProcessTrace) -> Vec<u8> {
    let mut blocks = Vec::new();
    for (header, samples) in process.sample_blocks.iter().filter_map(|block| Some((block.header, block.read()?))) {
        samples.write(process.id, header, &mut blocks);
    }
    blocks
}

fn definitions_of(process: &ProcessTrace) -> Vec<Vec<u8>> {
    // Buffers become chunks, so what they said about the tail has to be said outright.
    let tail = if process.is_intact() { Milestone::PackedWhole } else { Milestone::PackedInPart };
    let tail = Definition::Milestone(tail, ClockSample::default());
    // A trace has each frame twice, in blocks of other lengths.
    let others = process.definitions.iter().filter(|it| !matches!(it, Definition::Paths(..)));
    others.chain(&process.all_paths()).chain([&tail]).map(Definition::to_payload).collect()
}

/// Empty for a piece that cannot be read, whose place then shows as a gap.
fn packed_block(process: &ProcessTrace, piece: &Piece, max_split_length: usize) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    match piece.read() {
        Err(note) => process.note_damage(note),
        Ok(digest) if piece.is_digest() => {
            write_block(&mut block, BlockKind::Digest, process.id, &piece.header.to_label(), &digest)
        }
        Ok(records) => {
            let (kind, payload) = pack_chunk(&records, records.len() <= max_split_length)?;
            write_block(&mut block, kind, process.id, &piece.header.to_label(), &payload);
        }
    }
    Ok(block)
}
