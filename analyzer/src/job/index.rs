//! Keeps the answers that take a pass over the trace, so that the next command has them at once.
//!
//! It is a cache. An answer is used only while the trace, the job's binaries and this build are what they were, and one that
//! cannot be read or written is simply worked out again.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, Permissions},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::Block;
use commtrace_settings::FreeSpace;
use itertools::Itertools;
use rayon::prelude::*;
use smart_default::SmartDefault;
use tempfile::SpooledTempFile;

use super::{Job, sources::LinesUsed, symbols};
use crate::{files::write_whole, trace::ProcessTrace};

pub const INDEX_EXTENSION: &str = "cindex";
const MAGIC: &[u8; 16] = b"commtrace index\n";
/// In the user's cache, which has no owner to remove them with their traces.
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_PARTS_IN_MEMORY: usize = 64 << 20;

pub(crate) struct Index {
    /// Of all that the answers depend on, but for source lines.
    stamp: u64,
    /// The same without the trace, whose reader checks the part that it needs.
    stamp_of_running: u64,
    /// Each a directory, and how the names of files start there.
    places: Vec<(PathBuf, String)>,
    /// An answer is as private as its trace.
    mode: u32,
}

/// The magic, and the length and the checksum of the answer that follows.
type Preamble = ([u8; 16], u64, u32);

/// Long data that goes with an answer, and of which a reader needs only some.
#[derive(SmartDefault)]
pub(crate) struct Parts {
    #[default(tempfile::spooled_tempfile(MAX_PARTS_IN_MEMORY))]
    file: SpooledTempFile,
    length: u64,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(crate) struct Part {
    offset: u64,
    length: u64,
    checksum: u32,
}

/// Gives `None` for a part that is damaged.
pub(crate) type PartReader<'a> = dyn FnMut(Part) -> Option<Vec<u8>> + 'a;

fn read_checked(file: impl Read, length: u64, checksum: u32) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 == length && Block::checksum(&bytes) == checksum).then_some(bytes)
}

impl Part {
    fn read(self, file: &mut (impl Read + Seek), start: u64) -> Option<Vec<u8>> {
        file.seek(SeekFrom::Start(start.checked_add(self.offset)?)).ok()?;
        read_checked(file, self.length, self.checksum)
    }
}

/// The parts of an answer, for a reader that keeps coming back for some.
pub(crate) struct PartFile {
    file: fs::File,
    start: u64,
}

impl PartFile {
    pub(crate) fn read(&self, Part { offset, length, checksum }: Part) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.start.checked_add(offset)?).ok()?;
        (Block::checksum(&bytes) == checksum).then_some(bytes)
    }
}

impl Parts {
    pub(crate) fn into_file(self) -> io::Result<PartFile> {
        Ok(PartFile { file: self.file.into_file()?, start: 0 })
    }

    /// Before any is read.
    pub(crate) fn add(&mut self, bytes: &[u8]) -> io::Result<Part> {
        let part = Part { offset: self.length, length: bytes.len() as u64, checksum: Block::checksum(bytes) };
        self.length += part.length;
        self.file.write_all(bytes).map(|()| part)
    }

    pub(crate) fn read(&mut self, part: Part) -> Option<Vec<u8>> {
        part.read(&mut self.file, 0)
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The same on all machines that share the file, or that have it from one package.
fn stamp_of_binary(file: &Path) -> Option<(u64, i64, i64)> {
    file.metadata().ok().map(|it| (it.len(), it.mtime(), it.mtime_nsec()))
}

/// A stored chunk is not read for this, so its file's time of change has to show damage to it.
fn stamp_of_process(process: &ProcessTrace) -> u64 {
    let file = |file: &Path| file.metadata().ok().map(|it| (it.len(), it.ctime(), it.ctime_nsec()));
    let files = Vec::from_iter(process.files.iter().map(|it| file(it)));
    let pieces = Vec::from_iter(process.pieces().map(|piece| (piece.header.to_label(), piece.checksum())));
    // A mapped buffer changes without a change of its time, and a file may have grown since it was read.
    let ProcessTrace { id, pulses, termination, exception, milestones, log, .. } = process;
    let rest = postcard::to_stdvec(&(id, pulses, termination, exception, milestones, log)).ok();
    hash_of((files, pieces, rest, process.sample_blocks.len(), process.has_tail()))
}

fn user_cache() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("commtrace/index"))
}

fn remove_old_files(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        if age > Some(MAX_AGE) && entry.path().extension().is_some_and(|it| it == INDEX_EXTENSION) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Index {
    /// `directory` is the trace's, unless that is a pack.
    pub(super) fn of(job: &Job, directory: Option<PathBuf>) -> Option<Self> {
        let processes = Vec::from_iter(job.members.iter().filter(|it| it.is_first()).map(|it| &*it.trace));
        let modules = processes.iter().flat_map(|it| it.modules.values()).unique_by(|it| (&it.path, &it.build_id));
        let binaries = BTreeSet::from_iter(modules.flat_map(symbols::files_with_symbols));
        let own = std::env::current_exe().ok()?;
        let stamp_of_running = hash_of((
            (stamp_of_binary(&own)?, symbols::build_id(&own)),
            Vec::from_iter(binaries.iter().filter_map(|file| Some((file, stamp_of_binary(file)?)))),
        ));
        let stamp = hash_of((
            stamp_of_running,
            processes.par_iter().map(|it| stamp_of_process(it)).collect::<Vec<_>>(),
            borsh::to_vec(&job.attempts).ok()?,
            postcard::to_stdvec(&(job.attempt, &job.launcher_exits, &job.notes)).ok()?,
        ));
        let name = format!("{:016x}-", hash_of(Vec::from_iter(processes.iter().map(|it| it.id.0))));
        let places = directory.map(|it| (it, String::new())).into_iter().chain(user_cache().map(|it| (it, name)));
        let mode = processes.first()?.files.first()?.metadata().ok()?.mode() & 0o666;
        Some(Self { stamp, stamp_of_running, places: places.collect(), mode })
    }

    /// The answer, and the file at the start of its parts.
    fn read<T: BorshDeserialize>(&self, job: &Job, path: &Path, stamp: u64) -> Option<(T, fs::File)> {
        let mut file = path.is_file().then(|| fs::File::open(path).ok())??;
        let (magic, length, checksum) = Preamble::deserialize_reader(&mut file).ok()?;
        let body = read_checked(&mut file, length, checksum).filter(|_| magic == *MAGIC)?;
        let mut rest = body.strip_prefix(&stamp.to_le_bytes())?;
        job.sources.would_give(&LinesUsed::deserialize(&mut rest).ok()?).then_some(())?;
        Some((T::try_from_slice(rest).ok()?, file))
    }

    fn write(&self, file: &Path, body: &[u8], parts: &mut Parts) -> Option<()> {
        let directory = file.parent()?;
        let is_users = Some(directory) == user_cache().as_deref();
        if is_users {
            DirBuilder::new().recursive(true).mode(0o700).create(directory).ok()?;
            remove_old_files(directory);
        }
        let is_replaceable = !file.symlink_metadata().is_ok_and(|it| !it.is_file());
        (is_replaceable && body.len() as u64 + parts.length <= FreeSpace::of(directory).for_output()).then_some(())?;
        let write = |file: &mut fs::File| {
            let _ = file.set_permissions(Permissions::from_mode(self.mode));
            let preamble: Preamble = (*MAGIC, body.len() as u64, Block::checksum(body));
            file.write_all(&[&borsh::to_vec(&preamble)?, body].concat())?;
            parts.file.rewind().and_then(|()| io::copy(&mut parts.file, file)).map(drop)
        };
        write_whole(file, write).ok()
    }
}

impl Job {
    /// The files that may have the answer of this name, the better first.
    fn index_files(&self, name: &str) -> Option<(&Index, Vec<PathBuf>)> {
        // A note on damage names files as the user did, and the damage may be a passing fault of the disk.
        let index =
            self.index.as_ref().filter(|_| self.members.iter().all(|member| member.trace.damage().is_empty()))?;
        let file = |(directory, start): &(PathBuf, String)| {
            directory.join(format!("{start}{name}-{}.{INDEX_EXTENSION}", self.attempt))
        };
        Some((index, index.places.iter().map(file).collect()))
    }

    pub(crate) fn read_index<T: BorshDeserialize>(&self, name: &str) -> Option<T> {
        self.read_index_with(name, |answer, _| Some(answer))
    }

    /// `take` gets the answer, and reads those of its parts that it needs.
    pub(crate) fn read_index_with<T: BorshDeserialize, U>(
        &self,
        name: &str,
        take: impl Fn(T, &mut PartReader) -> Option<U>,
    ) -> Option<U> {
        self.read_stamped(name, self.index.as_ref()?.stamp, take)
    }

    pub(crate) fn open_index<T: BorshDeserialize>(&self, name: &str) -> Option<(T, PartFile)> {
        let (index, files) = self.index_files(name)?;
        let (answer, mut file) = files.iter().find_map(|file| index.read(self, file, index.stamp))?;
        Some((answer, PartFile { start: file.stream_position().ok()?, file }))
    }

    pub(crate) fn read_index_of_running<T: BorshDeserialize, U>(
        &self,
        name: &str,
        take: impl Fn(T, &mut PartReader) -> Option<U>,
    ) -> Option<U> {
        self.read_stamped(name, self.index.as_ref()?.stamp_of_running, take)
    }

    fn read_stamped<T: BorshDeserialize, U>(
        &self,
        name: &str,
        stamp: u64,
        take: impl Fn(T, &mut PartReader) -> Option<U>,
    ) -> Option<U> {
        let (index, files) = self.index_files(name)?;
        files.iter().filter_map(|file| index.read(self, file, stamp)).find_map(|(answer, mut file)| {
            let start = file.stream_position().ok()?;
            take(answer, &mut |part| part.read(&mut file, start))
        })
    }

    pub(crate) fn write_index(&self, name: &str, answer: &impl BorshSerialize, parts: &mut Parts) {
        self.write_stamped(name, |index| index.stamp, answer, parts);
    }

    pub(crate) fn write_index_of_running(&self, name: &str, answer: &impl BorshSerialize, parts: &mut Parts) {
        self.write_stamped(name, |index| index.stamp_of_running, answer, parts);
    }

    fn write_stamped(&self, name: &str, stamp: fn(&Index) -> u64, answer: &impl BorshSerialize, parts: &mut Parts) {
        if let Some((index, files)) = self.index_files(name)
            && let Ok(body) = borsh::to_vec(&(stamp(index), self.sources.used(), answer))
        {
            files.iter().find_map(|file| index.write(file, &body, parts));
        }
    }
}

/// A value with names that are constants of this build.
pub(crate) trait Named: Sized {
    fn read(reader: &mut impl Read) -> io::Result<Self>;
}

/// For `deserialize_with`.
pub(crate) fn named<T: Named>(reader: &mut impl Read) -> io::Result<T> {
    T::read(reader)
}

fn constant(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(&*name).copied().unwrap_or_else(|| {
        let name = &*name.leak();
        names.insert(name);
        name
    })
}

impl Named for &'static str {
    fn read(reader: &mut impl Read) -> io::Result<Self> {
        String::deserialize_reader(reader).map(constant)
    }
}

impl Named for Option<&'static str> {
    fn read(reader: &mut impl Read) -> io::Result<Self> {
        Ok(Option::deserialize_reader(reader)?.map(constant))
    }
}

impl<V: BorshDeserialize> Named for BTreeMap<&'static str, V> {
    fn read(reader: &mut impl Read) -> io::Result<Self> {
        Ok(Vec::deserialize_reader(reader)?.into_iter().map(|(name, value)| (constant(name), value)).collect())
    }
}
