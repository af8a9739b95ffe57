//! Indexes one file: reads its definitions, notes where its chunks lie, and steps over damage.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
};

use commtrace_format::{
    BUFFER_EXTENSION, Block, BlockKind, BlockProblem, BufferSnapshot, ChunkHeader, Definition, FILE_EXTENSION,
    HEAD_MAX, MAGIC, Process, ProcessId, SamplesHeader, VERSION,
};
use serde::{Deserialize, Serialize};

use super::{Opening, PackedDefinitions, Piece, SampleBlock, process::Body};
use crate::error::Error;

/// What the files say about one process.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    pub files: Vec<Arc<Path>>,
    /// Of those files, in bytes.
    pub length: u64,
    pub definitions: Vec<Definition>,
    pub pieces: Vec<Piece>,
    pub sample_blocks: Vec<SampleBlock>,
    pub buffers: Vec<(Arc<Path>, BufferSnapshot)>,
    pub damage: Vec<String>,
    /// Like `damage`, but also what a kill in the middle of a write leaves, and then nothing is lost.
    pub cut_off: Vec<String>,
}

impl Contents {
    pub fn description(&self) -> Option<&Process> {
        self.definitions.iter().find_map(|it| if let Definition::Process(process) = it { Some(process) } else { None })
    }

    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.length += other.length;
        self.definitions.extend(other.definitions);
        self.pieces.extend(other.pieces);
        self.sample_blocks.extend(other.sample_blocks);
        self.buffers.extend(other.buffers);
        self.damage.extend(other.damage);
        self.cut_off.extend(other.cut_off);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Scanned {
    pub opening: Opening,
    pub processes: BTreeMap<ProcessId, Contents>,
    pub sources: Vec<Vec<u8>>,
    pub launcher_exits: Vec<super::LauncherExit>,
    pub damage: Option<String>,
    pub cut_off: Option<String>,
}

pub(crate) fn is_named_as_buffer(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == BUFFER_EXTENSION)
}

fn is_named_as_ours(path: &Path) -> bool {
    is_named_as_buffer(path) || path.extension().is_some_and(|extension| extension == FILE_EXTENSION)
}

/// As [`scan_file`], but one unreadable file of a directory does not stop the others from being read.
pub(crate) fn scan_listed_file(path: &Path) -> Result<Option<Scanned>, Error> {
    match scan_file(path) {
        // A running job removes its buffers and its oldest segments.
        Err(Error::Unreadable(_, error)) if error.kind() == ErrorKind::NotFound || !is_named_as_ours(path) => Ok(None),
        Err(error @ Error::Unreadable(..)) => {
            Ok(Some(Scanned { damage: Some(format!("{error}.")), ..Scanned::default() }))
        }
        other => other,
    }
}

pub(crate) fn is_trace_file(path: &Path) -> bool {
    let is_ours = |start: &[u8]| start.starts_with(&MAGIC) || BufferSnapshot::version(start).is_some();
    Window::open(path).is_ok_and(|mut window| window.at(0, HEAD_MAX).is_ok_and(is_ours))
}

/// `None` for a file that is not ours.
pub(crate) fn scan_file(path: &Path) -> Result<Option<Scanned>, Error> {
    let unreadable = |error| Error::Unreadable(path.into(), error);
    let mut window = Window::open(path).map_err(unreadable)?;
    let (name, length) = (path.file_name().unwrap_or_default().into(), window.length);
    let start = window.at(0, HEAD_MAX).map_err(unreadable)?;
    let (starts_with_block, buffer_version) = (start.starts_with(&MAGIC), BufferSnapshot::version(start));
    let opening = Opening { name, length, bytes: start[..start.len().min(Opening::MAX_BYTES)].to_vec() };
    let mut scanned = Scanned { opening, ..Scanned::default() };
    match buffer_version {
        // A buffer's header has no checksum, so one flipped bit must not pass for a newer format.
        Some(version) if version > VERSION => {
            scanned.damage = Some(format!("{} has the unknown version {version}, and was left out.", path.display()));
        }
        Some(_) => match BufferSnapshot::take(|offset, length| read_range(&mut window.file, offset as u64, length))
            .map_err(unreadable)?
        {
            Some(snapshot) => {
                scanned.damage = snapshot.is_cut_off.then(|| format!("{} is cut off.", path.display()));
                let contents = scanned.processes.entry(snapshot.process).or_default();
                contents.files.push(path.into());
                contents.definitions.extend(snapshot.pulse.clone().map(Definition::Pulse));
                contents.definitions.extend(snapshot.termination.map(Definition::Termination));
                contents.definitions.extend(snapshot.last_call.clone().map(Definition::LastCall));
                contents.buffers.push((path.into(), snapshot));
            }
            None => scanned.damage = Some(format!("{} is damaged, and was left out.", path.display())),
        },
        // A process that is killed while it makes a file leaves it empty or zeroed, with nothing in it to lose.
        None if is_named_as_buffer(path) && start.iter().all(|&byte| byte == 0) => {}
        None if starts_with_block || is_named_as_ours(path) => {
            if let Some(version) = scan_blocks(path.into(), &mut window, &mut scanned).map_err(unreadable)? {
                return Err(Error::NewerVersion(path.into(), version));
            }
        }
        None => return Ok(None),
    }
    Ok(Some(scanned))
}

/// Stops at a block of a newer version, and returns that version.
fn scan_blocks(path: Arc<Path>, window: &mut Window, scanned: &mut Scanned) -> io::Result<Option<u16>> {
    let (mut offset, mut damaged_bytes) = (0, 0);
    let mut is_cut = window.length == 0;
    while offset < window.length {
        let head = window.at(offset, HEAD_MAX)?.to_vec();
        let block = match Block::parse(&head) {
            Ok(block) => block,
            Err(BlockProblem::NewerVersion(version)) => return Ok(Some(version)),
            Err(BlockProblem::Damaged) => {
                let next = window.find_magic(offset + 1)?;
                is_cut =
                    next == window.length && head.len() < HEAD_MAX && MAGIC.starts_with(&head[..head.len().min(4)]);
                damaged_bytes += if is_cut { 0 } else { next - offset };
                offset = next;
                continue;
            }
        };
        let payload_at = offset + block.head_length() as u64;
        offset = payload_at + u64::from(block.payload_length);
        if offset > window.length {
            is_cut = true;
            if !matches!(
                block.kind,
                Some(BlockKind::Sources | BlockKind::LauncherExit | BlockKind::PackedDefinitions) | None
            ) {
                scanned.processes.entry(block.process).or_default();
            }
            break;
        }
        match block.kind {
            Some(
                kind @ (BlockKind::Chunk
                | BlockKind::PackedChunk
                | BlockKind::SplitChunk
                | BlockKind::Digest
                | BlockKind::Samples),
            ) => {
                let (length, checksum) = (block.payload_length, block.payload_checksum);
                let body = Body::Stored { file: path.clone(), offset: payload_at, length, checksum, kind };
                let Contents { pieces, sample_blocks, .. } = scanned.processes.entry(block.process).or_default();
                match kind {
                    BlockKind::Samples => sample_blocks
                        .extend(SamplesHeader::from_label(block.label).map(|header| SampleBlock { header, body })),
                    _ => pieces.extend(ChunkHeader::from_label(block.label).map(|header| Piece { header, body })),
                }
            }
            Some(
                kind @ (BlockKind::Definition
                | BlockKind::PackedDefinitions
                | BlockKind::Sources
                | BlockKind::LauncherExit),
            ) => {
                let payload = window.at(payload_at, block.payload_length as usize)?;
                if Block::checksum(payload) != block.payload_checksum {
                    damaged_bytes += payload.len() as u64;
                } else if kind == BlockKind::LauncherExit {
                    scanned.launcher_exits.extend(serde_json::from_slice(payload));
                } else if kind == BlockKind::PackedDefinitions {
                    let PackedDefinitions { sources, processes } =
                        PackedDefinitions::parse(payload).unwrap_or_default();
                    damaged_bytes += if processes.is_empty() { payload.len() as u64 } else { 0 };
                    scanned.sources.extend(sources);
                    for (id, payloads) in processes {
                        let definitions = payloads.iter().filter_map(|it| Definition::parse(it));
                        scanned.processes.entry(id).or_default().definitions.extend(definitions);
                    }
                } else if kind == BlockKind::Sources {
                    scanned.sources.push(payload.to_vec());
                } else {
                    scanned.processes.entry(block.process).or_default().definitions.extend(Definition::parse(payload));
                }
            }
            None => {}
        }
    }
    scanned.processes.values_mut().for_each(|contents| contents.files.push(path.clone()));
    scanned.damage =
        (damaged_bytes > 0).then(|| format!("{} is damaged: {damaged_bytes} bytes were skipped.", path.display()));
    scanned.cut_off = is_cut.then(|| format!("{} is cut off.", path.display()));
    Ok(None)
}

/// Fewer bytes than `length` at the end of the file.
pub(crate) fn read_range(file: &mut File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads ahead a little, since definitions are small and come in runs, but not into the chunks that are stepped over.
struct Window {
    file: File,
    length: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    const READ_AHEAD: usize = 2048;

    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { length: file.metadata()?.len(), file, start: 0, bytes: Vec::new() })
    }

    fn at(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        let end = (offset + length as u64).min(self.length);
        if offset < self.start || end > self.start + self.bytes.len() as u64 {
            (self.start, self.bytes) = (offset, read_range(&mut self.file, offset, length.max(Self::READ_AHEAD))?);
        }
        let bytes = &self.bytes[((offset - self.start) as usize).min(self.bytes.len())..];
        Ok(&bytes[..length.min(bytes.len())])
    }

    /// Where the next block may start, or the end of the file.
    fn find_magic(&mut self, mut offset: u64) -> io::Result<u64> {
        loop {
            let bytes = self.at(offset, Self::READ_AHEAD)?;
            if let Some(position) = bytes.windows(MAGIC.len()).position(|window| window == MAGIC) {
                return Ok(offset + position as u64);
            }
            if bytes.len() < Self::READ_AHEAD {
                return Ok(self.length);
            }
            offset += (Self::READ_AHEAD - MAGIC.len()) as u64;
        }
    }
}
