//! Leaves out a file that is cut off or damaged where other files have all that it holds, as after an interrupted copy.

use std::{collections::BTreeMap, ffi::OsString};

use commtrace_format::{BufferSnapshot, ChunkHeader, Definition, LocationId, Milestone, ProcessId};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Contents, Piece, ProcessTrace, process::Body};

/// Merges what each file says about one process.
pub(crate) fn merge(files: Vec<Contents>) -> Contents {
    let sound: Vec<_> = files.iter().filter(|file| is_sound(file)).collect();
    let is_spare = |file: &Contents| match &file.buffers[..] {
        _ if is_sound(file) => false,
        [(_, buffer)] => sound.iter().any(|other| holds_buffer(other, buffer)),
        _ => files.iter().any(|other| continues(other, file)) || are_whole_without(&sound, file),
    };
    let are_spare: Vec<_> = files.iter().map(is_spare).collect();
    let mut merged = Contents::default();
    files.into_iter().zip(are_spare).filter(|(_, is_spare)| !is_spare).for_each(|(file, _)| merged.merge(file));
    merged
}

fn has_reached(file: &Contents, milestone: Milestone) -> bool {
    file.definitions.iter().any(|it| matches!(it, Definition::Milestone(reached, _) if *reached == milestone))
}

fn is_sound(file: &Contents) -> bool {
    file.damage.is_empty() && file.cut_off.is_empty() && !has_reached(file, Milestone::PackedInPart)
}

fn holds_buffer(file: &Contents, buffer: &BufferSnapshot) -> bool {
    let ChunkHeader { location, sequence, .. } = buffer.header;
    let is_as_far = |(_, other): &(_, BufferSnapshot)| {
        other.header.location == location
            && (other.header.sequence, other.records.len()) >= (sequence, buffer.records.len())
    };
    let has_chunk = |Piece { header, .. }: &Piece| {
        header.location == location && (header.sequence..header.next_sequence).contains(&sequence)
    };
    file.buffers.iter().any(is_as_far) || file.pieces.iter().any(has_chunk)
}

/// Whether `longer` starts with the very chunks of `file`. Definitions and digests prove nothing: each segment repeats them.
fn continues(longer: &Contents, file: &Contents) -> bool {
    let identity = |piece: &Piece| match piece.body {
        Body::Stored { offset, checksum, .. } => Some((piece.header, offset, checksum)),
        Body::Live(_) => None,
    };
    longer.length > file.length
        && file.pieces.iter().any(|piece| !piece.is_digest())
        && longer.pieces.iter().take(file.pieces.len()).map(identity).eq(file.pieces.iter().map(identity))
}

/// Whether the sound files have the process from its start to its end, and so each chunk of `file`.
fn are_whole_without(sound: &[&Contents], file: &Contents) -> bool {
    let is_closed =
        |file: &&Contents| has_reached(file, Milestone::Exited) || has_reached(file, Milestone::PackedWhole);
    // A kill may cut off the only file with some definitions, such as one of a spool's journals.
    let has_end = sound.iter().any(is_closed)
        || sound.iter().any(|file| !file.buffers.is_empty()) && hold_definitions(sound, file);
    let headers = sound.iter().flat_map(|file| {
        file.pieces.iter().map(|piece| &piece.header).chain(file.buffers.iter().map(|(_, buffer)| &buffer.header))
    });
    let Some(ends) = ends_of_locations(headers) else { return false };
    let is_held =
        |Piece { header, .. }: &Piece| ends.get(&header.location).is_some_and(|&end| header.next_sequence <= end);
    sound.iter().any(|file| file.description().is_some()) && has_end && file.pieces.iter().all(is_held)
}

fn hold_definitions(sound: &[&Contents], file: &Contents) -> bool {
    let bytes = |definition: &Definition| {
        let mut block = Vec::new();
        definition.write(ProcessId(0), &mut block);
        block
    };
    let held: FxHashSet<_> = sound.iter().flat_map(|file| &file.definitions).map(bytes).collect();
    let is_a_packs =
        |it: &Definition| matches!(it, Definition::Log(_) | Definition::Milestone(Milestone::PackedInPart, _));
    file.definitions.iter().all(|it| is_a_packs(it) || held.contains(&bytes(it)))
}

/// The sequence number that follows each location's last chunk. `None` if a chunk before that is missing.
pub(crate) fn ends_of_locations<'a>(
    headers: impl Iterator<Item = &'a ChunkHeader>,
) -> Option<BTreeMap<LocationId, u64>> {
    let mut headers: Vec<_> = headers.collect();
    headers.sort_unstable_by_key(|header| header.sequence);
    let mut ends = BTreeMap::new();
    for header in headers {
        let end: &mut u64 = ends.entry(header.location).or_default();
        *end = (header.sequence <= *end).then_some(header.next_sequence.max(*end))?;
    }
    Some(ends)
}

/// What tells whose copy a file is that ends before its first block or its header does.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub name: OsString,
    pub length: u64,
    /// Up to [`Self::MAX_BYTES`].
    pub bytes: Vec<u8>,
}

impl Opening {
    /// In a buffer, the words after these change while its process runs.
    pub(crate) const MAX_BYTES: usize = 24;

    /// `processes` are in the order of their ids.
    pub(crate) fn is_spare(&self, all: &[Self], processes: &[ProcessTrace]) -> bool {
        // Blocks and buffers both name their process here. Its segments all start alike, so none must be missing.
        let id = self.bytes.get(8..).and_then(<[u8]>::first_chunk).map(|&id| ProcessId(u64::from_le_bytes(id)));
        let lacks_nothing = id.is_some_and(|id| match processes.binary_search_by_key(&id, |process| process.id) {
            Ok(at) => processes[at].has_tail() && ends_of_locations(processes[at].headers()).is_some(),
            Err(_) => true,
        });
        all.iter().any(|other| {
            other.length > self.length
                && other.bytes.starts_with(&self.bytes)
                && (lacks_nothing || other.name == self.name)
        })
    }
}

#[cfg(test)]
mod tests {
    use commtrace_format::{Buffer, ClockSample};

    use super::*;
    use crate::Trace;

    #[test]
    fn a_cut_off_journal_keeps_the_definitions_that_no_other_file_has() {
        let fixture = format!("{}/../tests/fixtures/version-2", env!("CARGO_MANIFEST_DIR"));
        let process = Definition::Process(Trace::open(&[fixture.into()]).unwrap().processes.remove(0).description);
        let started = Definition::Milestone(Milestone::Initialized, ClockSample::default());
        let image = Buffer::on_heap(ProcessId(1), LocationId(0)).image().to_vec();
        let buffer = BufferSnapshot::take(|at, length| Ok::<_, ()>(image[at..at + length].to_vec())).unwrap().unwrap();
        let merged = merge(vec![
            Contents { definitions: vec![process], ..Contents::default() },
            Contents { buffers: vec![(std::path::Path::new("0.cbuf").into(), buffer)], ..Contents::default() },
            Contents { definitions: vec![started], cut_off: vec!["cut off".into()], ..Contents::default() },
        ]);
        assert!(has_reached(&merged, Milestone::Initialized));
    }
}
