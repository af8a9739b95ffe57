//! Framing. Every block names its process and carries its own checksums, so a reader can start anywhere, and files
//! can be renamed or joined.

use serde::{Deserialize, Serialize};

use crate::{ProcessId, VERSION};

pub const MAGIC: [u8; 4] = *b"\xc7Trb";
const FIXED_LENGTH: usize = 24;
const CHECKSUM_LENGTH: usize = 4;

/// A head is never longer than this.
pub const HEAD_MAX: usize = FIXED_LENGTH + u8::MAX as usize + CHECKSUM_LENGTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, Serialize, Deserialize)]
#[repr(u8)]
pub enum BlockKind {
    Definition = 1,
    /// The label is a chunk header, and the payload its records.
    Chunk = 2,
    /// A chunk whose payload is raw DEFLATE.
    PackedChunk = 3,
    /// The label is a chunk header that spans every chunk the digest replaces.
    Digest = 4,
    /// Source lines, stored by the analyzer.
    Sources = 5,
    /// How the launcher of `run`'s job ended.
    LauncherExit = 6,
    /// The label says whose they are, and from when.
    Samples = 7,
    /// A chunk whose structure and times are compressed apart.
    SplitChunk = 8,
    /// The definitions of several processes, and source lines, compressed together.
    PackedDefinitions = 9,
}

/// A block's head, which can be trusted without reading the payload.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// `None` for a kind that a later writer added.
    pub kind: Option<BlockKind>,
    pub process: ProcessId,
    pub label: &'a [u8],
    pub payload_length: u32,
    pub payload_checksum: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockProblem {
    Damaged,
    NewerVersion(u16),
}

impl<'a> Block<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BlockProblem> {
        let fixed: &[u8; FIXED_LENGTH] = bytes.first_chunk().ok_or(BlockProblem::Damaged)?;
        let word = |at: usize| u32::from_le_bytes([fixed[at], fixed[at + 1], fixed[at + 2], fixed[at + 3]]);
        let (head, rest) = bytes.split_at_checked(FIXED_LENGTH + fixed[7] as usize).ok_or(BlockProblem::Damaged)?;
        if fixed[..4] != MAGIC || rest.first_chunk() != Some(&crc32fast::hash(head).to_le_bytes()) {
            return Err(BlockProblem::Damaged);
        }
        let version = u16::from_le_bytes([fixed[4], fixed[5]]);
        if version > VERSION {
            return Err(BlockProblem::NewerVersion(version));
        }
        Ok(Self {
            kind: BlockKind::from_repr(fixed[6]),
            process: ProcessId(u64::from(word(8)) | u64::from(word(12)) << 32),
            label: &head[FIXED_LENGTH..],
            payload_length: word(16),
            payload_checksum: word(20),
        })
    }

    /// Where the payload starts.
    pub fn head_length(&self) -> usize {
        FIXED_LENGTH + self.label.len() + CHECKSUM_LENGTH
    }

    pub fn checksum(payload: &[u8]) -> u32 {
        crc32fast::hash(payload)
    }
}

/// Appends to `out` the head that must precede `payload`.
pub fn frame_head(out: &mut Vec<u8>, kind: BlockKind, process: ProcessId, label: &[u8], payload: &[u8]) {
    let start = out.len();
    out.extend(MAGIC);
    out.extend(VERSION.to_le_bytes());
    out.extend([kind as u8, label.len() as u8]);
    out.extend(process.0.to_le_bytes());
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(Block::checksum(payload).to_le_bytes());
    out.extend(label);
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
}

pub fn write_block(out: &mut Vec<u8>, kind: BlockKind, process: ProcessId, label: &[u8], payload: &[u8]) {
    frame_head(out, kind, process, label, payload);
    out.extend(payload);
}

pub(crate) fn serialize(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data serialises")
}

/// Fields that a later writer added at the end read as zeros.
pub(crate) fn parse_with_defaults<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).or_else(|_| postcard::from_bytes(&[bytes, &[0; 16]].concat())).ok()
}
