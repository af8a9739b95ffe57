//! Keeps the answers that take a pass over the trace, so that the next command has them at once.
//!
//! It is a cache. An answer is used only while the trace, the job's binaries and this build are what they were, and one that
//! cannot be read or written is simply worked out again.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, Permissions},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::Block;
use commtrace_settings::FreeSpace;
use itertools::Itertools;
use rayon::prelude::*;

use super::{Job, sources::LinesUsed, symbols};
use crate::{files::write_whole, trace::ProcessTrace};

pub const INDEX_EXTENSION: &str = "cindex";
const MAGIC: &[u8; 16] = b"commtrace index\n";
/// In the user's cache, which has no owner to remove them with their traces.
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct Index {
    /// Of all that the answers depend on, but for source lines.
    stamp: u64,
    /// Each a directory, and how the names of files start there.
    places: Vec<(PathBuf, String)>,
    /// An answer is as private as its trace.
    mode: u32,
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
        let stamp = hash_of((
            (stamp_of_binary(&own)?, symbols::build_id(&own)),
            processes.par_iter().map(|it| stamp_of_process(it)).collect::<Vec<_>>(),
            Vec::from_iter(binaries.iter().filter_map(|file| Some((file, stamp_of_binary(file)?)))),
            postcard::to_stdvec(&(job.attempt, &job.attempts, &job.launcher_exits, &job.notes)).ok()?,
        ));
        let name = format!("{:016x}-", hash_of(Vec::from_iter(processes.iter().map(|it| it.id.0))));
        let places = directory.map(|it| (it, String::new())).into_iter().chain(user_cache().map(|it| (it, name)));
        let mode = processes.first()?.files.first()?.metadata().ok()?.mode() & 0o666;
        Some(Self { stamp, places: places.collect(), mode })
    }

    fn read<T: BorshDeserialize>(&self, job: &Job, file: &Path) -> Option<T> {
        let bytes = file.is_file().then(|| fs::read(file).ok())??;
        let (checksum, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let mut rest = body.strip_prefix(&self.stamp.to_le_bytes())?;
        (Block::checksum(body).to_le_bytes() == *checksum).then_some(())?;
        job.sources.would_give(&LinesUsed::deserialize(&mut rest).ok()?).then(|| T::try_from_slice(rest).ok())?
    }

    fn write(&self, file: &Path, body: &[u8]) -> Option<()> {
        let directory = file.parent()?;
        let is_users = Some(directory) == user_cache().as_deref();
        if is_users {
            DirBuilder::new().recursive(true).mode(0o700).create(directory).ok()?;
            remove_old_files(directory);
        }
        let is_replaceable = !file.symlink_metadata().is_ok_and(|it| !it.is_file());
        (is_replaceable && body.len() as u64 <= FreeSpace::of(directory).for_output()).then_some(())?;
        let write = |file: &mut fs::File| {
            let _ = file.set_permissions(Permissions::from_mode(self.mode));
            [&MAGIC[..], &Block::checksum(body).to_le_bytes(), body].iter().try_for_each(|part| file.write_all(part))
        };
        write_whole(file, write).ok()
    }
}

impl Job {
    /// What the index has under `name`, or else what `work_out` gives, which also says whether that may be kept.
    pub(crate) fn indexed<T: BorshSerialize + BorshDeserialize>(
        &self,
        name: &str,
        work_out: impl FnOnce() -> (T, bool),
    ) -> T {
        // A note on damage names files as the user did, and the damage may be a passing fault of the disk.
        let is_sound = || self.members.iter().all(|member| member.trace.damage().is_empty());
        let Some(index) = self.index.as_ref().filter(|_| is_sound()) else { return work_out().0 };
        let file = |(directory, start): &(PathBuf, String)| {
            directory.join(format!("{start}{name}-{}.{INDEX_EXTENSION}", self.attempt))
        };
        index.places.iter().find_map(|place| index.read(self, &file(place))).unwrap_or_else(|| {
            let (answer, may_be_kept) = work_out();
            if may_be_kept
                && is_sound()
                && let Ok(body) = borsh::to_vec(&(index.stamp, self.sources.used(), &answer))
            {
                index.places.iter().find_map(|place| index.write(&file(place), &body));
            }
            answer
        })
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
