//! The traces and datasets under the given paths. A request names one of these, and never a path of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use commtrace_analyzer::{Dataset, INDEX_EXTENSION, Trace, traces_under};
use commtrace_format::{BUFFER_EXTENSION, FILE_EXTENSION};

use crate::{
    launch::directory::SUMMARY,
    site::{Listing, summaries::JobRow},
};

/// A node's directory is compared with the parts of so many jobs.
const MAX_LAUNCHES_TRIED: usize = 64;

pub struct Catalogue {
    given: Vec<PathBuf>,
    roots: Vec<PathBuf>,
    /// By name. A job on several nodes' disks has several paths.
    entries: Mutex<BTreeMap<String, Vec<PathBuf>>>,
    /// Those known not to be one node's part of a job.
    whole: Mutex<BTreeSet<PathBuf>>,
}

/// What an entry's files are at one moment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Version {
    pub paths: Vec<PathBuf>,
    pub stamp: u64,
}

fn name_of(path: &Path) -> String {
    let name = path.strip_prefix(".").unwrap_or(path);
    if name.as_os_str().is_empty() { ".".into() } else { name.components().collect::<PathBuf>().display().to_string() }
}

fn is_process_file(name: &OsStr) -> bool {
    Path::new(name).extension().is_some_and(|it| it == FILE_EXTENSION || it == BUFFER_EXTENSION)
}

/// By its files' names, which spares reading the traces of large jobs.
fn is_of_one_host(dir: &Path) -> bool {
    let names =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.file_name()).filter(|it| is_process_file(it));
    BTreeSet::from_iter(names.map(|it| it.to_string_lossy().rsplitn(3, '-').last().map(String::from))).len() == 1
}

impl Catalogue {
    pub fn new(given: Vec<PathBuf>) -> Result<Self> {
        let root = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
        Ok(Self {
            roots: given.iter().map(root).collect::<Result<_>>()?,
            given,
            entries: Mutex::default(),
            whole: Mutex::default(),
        })
    }

    pub fn searched(&self) -> Vec<String> {
        self.given.iter().map(|path| name_of(path)).collect()
    }

    /// Looks again.
    pub fn names(&self) -> Vec<String> {
        let found: Vec<_> = self.given.iter().flat_map(|path| traces_under(path)).collect();
        let mut whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut launches, mut entries) = (Vec::<Vec<PathBuf>>::new(), BTreeMap::new());
        let is_alone = found.len() == 1;
        for path in found {
            let trace = (!is_alone && !whole.contains(&path) && is_of_one_host(&path))
                .then(|| Trace::open(std::slice::from_ref(&path)).ok())
                .flatten();
            let is_with = |parts: &&mut Vec<PathBuf>| {
                let own = |path: &PathBuf| fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.file_name());
                let is_copy = || own(&path).filter(|it| is_process_file(it)).any(|it| parts[0].join(it).exists());
                !is_copy() && Trace::open(&[parts[0].clone(), path.clone()]).is_ok_and(|it| it.attempt_count() == 1)
            };
            if trace.as_ref().is_none_or(|it| it.has_every_rank()) {
                whole.extend(trace.map(|_| path.clone()));
                entries.insert(name_of(&path), vec![path]);
            } else if let Some(parts) = launches.iter_mut().rev().take(MAX_LAUNCHES_TRIED).find(is_with) {
                parts.push(path);
            } else {
                launches.push(vec![path]);
            }
        }
        entries.extend(launches.into_iter().map(|parts| match parts.len() - 1 {
            0 => (name_of(&parts[0]), parts),
            more => (format!("{} and {more} more", name_of(&parts[0])), parts),
        }));
        let names = entries.keys().cloned().collect();
        *self.entries.lock().unwrap_or_else(PoisonError::into_inner) = entries;
        names
    }

    /// Each job's path is its name here. The parts of one job, on several nodes' disks, are no jobs.
    pub fn jobs(&self) -> Result<Listing> {
        let entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let parts = BTreeSet::from_iter(entries.values().filter(|it| it.len() > 1).flatten().map(|it| name_of(it)));
        let is_inside = |row: &JobRow| {
            !parts.contains(&name_of(row.path.as_ref()))
                && self.stamp(row.path.as_ref(), &mut DefaultHasher::new()).is_ok()
        };
        let mut listing = Listing::under(&self.given, is_inside)?;
        listing.jobs.iter_mut().for_each(|row| row.path = name_of(row.path.as_ref()));
        Ok(listing)
    }

    /// `None` if there is none of that name.
    pub fn find(&self, name: &str) -> Option<Result<Version>> {
        let known = || self.entries.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        let paths = known().or_else(|| self.names().iter().any(|it| it == name).then(known)?)?;
        let mut stamp = DefaultHasher::new();
        let stamped = paths.iter().try_for_each(|path| self.stamp(path, &mut stamp));
        Some(stamped.map(|()| Version { paths, stamp: stamp.finish() }))
    }

    /// Also makes sure that no link leads a reader out of the given paths.
    fn stamp(&self, path: &Path, stamp: &mut DefaultHasher) -> Result<()> {
        let mut files: Vec<_> = match Dataset::is_at(path) {
            true => Dataset::FILES.map(|name| path.join(name)).into(),
            false => fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .chain([path.into()])
                .collect(),
        };
        files.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        let lies_inside =
            |path: &Path| path.canonicalize().is_ok_and(|real| self.roots.iter().any(|root| real.starts_with(root)));
        // Each request looks at every file, so only links are resolved one by one.
        let is_dir_inside = lies_inside(path);
        for file in &files {
            let Ok(own) = file.symlink_metadata() else { continue };
            let is_plain = !own.is_symlink() && file.parent() == Some(path);
            let about = if is_plain { Some(own) } else { file.metadata().ok() };
            let Some(about) = about.filter(fs::Metadata::is_file) else { continue };
            let is_inside = is_plain && is_dir_inside || lies_inside(file);
            ensure!(
                is_inside,
                "{} is a link to a file outside the given paths; name that file's directory too",
                file.display()
            );
            // Reading a trace stores its source lines, its index and its summary beside it, each first under a hidden name.
            let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".commtrace-"));
            if !is_hidden
                && !file.ends_with(SUMMARY)
                && file.extension().is_none_or(|it| it != "clines" && it != INDEX_EXTENSION)
            {
                (file, about.len(), about.modified().ok()).hash(stamp);
            }
        }
        Ok(())
    }
}
