//! The compressed blocks of a pack, both ways.

use std::io::{self, Read, Write};

use commtrace_format::{BlockKind, ProcessId, SplitChunk};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Deserialize, Serialize};

/// The longest block that is unpacked: the chunk of a call with some 25 million words.
const MAX_UNPACKED_LENGTH: usize = 256 << 20;

/// Processes mostly define the same things, so the definitions of several are compressed together.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PackedDefinitions {
    /// Payloads of blocks, as are the definitions.
    pub sources: Vec<Vec<u8>>,
    pub processes: Vec<(ProcessId, Vec<Vec<u8>>)>,
}

fn deflate(bytes: &[u8], level: Compression) -> io::Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), level);
    encoder.write_all(bytes)?;
    encoder.finish()
}

fn inflate(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut whole = Vec::new();
    DeflateDecoder::new(bytes).take(MAX_UNPACKED_LENGTH as u64).read_to_end(&mut whole).ok().map(|_| whole)
}

/// A split chunk is half as long, and takes several times as long to unpack.
pub(crate) fn pack_chunk(records: &[u8], may_split: bool) -> io::Result<(BlockKind, Vec<u8>)> {
    let Some(SplitChunk { structure, times }) = may_split.then(|| SplitChunk::of(records)).flatten() else {
        return Ok((BlockKind::PackedChunk, deflate(records, Compression::default())?));
    };
    let mut encoder =
        DeflateEncoder::new([&(times.len() as u32).to_le_bytes(), &times[..]].concat(), Compression::default());
    for part in structure {
        // Each part gets codes of its own.
        encoder.write_all(&postcard::to_stdvec(&part).map_err(io::Error::other)?).and_then(|()| encoder.flush())?;
    }
    Ok((BlockKind::SplitChunk, encoder.finish()?))
}

/// The payload itself, unless its kind is a packed one.
pub(super) fn unpack(kind: BlockKind, payload: Vec<u8>) -> Option<Vec<u8>> {
    match kind {
        BlockKind::PackedChunk => inflate(&payload),
        BlockKind::SplitChunk => {
            let (length, rest) = payload.split_first_chunk()?;
            let (times, structure) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            SplitChunk::join(postcard::from_bytes(&inflate(structure)?).ok()?, times, MAX_UNPACKED_LENGTH).ok()
        }
        _ => Some(payload),
    }
}

impl PackedDefinitions {
    pub(crate) fn to_payload(&self) -> io::Result<Vec<u8>> {
        deflate(&postcard::to_stdvec(self).map_err(io::Error::other)?, Compression::best())
    }

    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        postcard::from_bytes(&inflate(payload)?).ok()
    }
}
