//! The traces and datasets under the given paths. A request names one of these, and never a path of its own.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use commtrace_analyzer::{Dataset, INDEX_EXTENSION, Trace, traces_under};

use crate::{
    launch::directory::SUMMARY,
    site::{Listing, summaries::JobRow},
};

pub struct Catalogue {
    given: Vec<PathBuf>,
    roots: Vec<PathBuf>,
    /// By name. A job on several nodes' disks has several paths.
    entries: Mutex<BTreeMap<String, Vec<PathBuf>>>,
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

impl Catalogue {
    pub fn new(given: Vec<PathBuf>) -> Result<Self> {
        let root = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
        Ok(Self { roots: given.iter().map(root).collect::<Result<_>>()?, given, entries: Mutex::default() })
    }

    pub fn searched(&self) -> Vec<String> {
        self.given.iter().map(|path| name_of(path)).collect()
    }

    /// Looks again.
    pub fn names(&self) -> Vec<String> {
        let found: Vec<_> = self.given.iter().flat_map(|path| traces_under(path)).collect();
        let is_whole =
            |path: &PathBuf| Trace::open(std::slice::from_ref(path)).is_ok_and(|trace| trace.has_every_rank());
        let are_parts = found.len() > 1 && found == self.given && !found.iter().any(|path| Dataset::is_at(path));
        let entries: BTreeMap<_, _> = match are_parts
            && Trace::open(&found).is_ok_and(|trace| trace.attempt_count() == 1 && !found.iter().any(is_whole))
        {
            true => [(format!("{} and {} more", name_of(&found[0]), found.len() - 1), found)].into(),
            false => found.into_iter().map(|path| (name_of(&path), vec![path])).collect(),
        };
        let names = entries.keys().cloned().collect();
        *self.entries.lock().unwrap_or_else(PoisonError::into_inner) = entries;
        names
    }

    /// Each job's path is its name here. The parts of one job, on several nodes' disks, are no jobs.
    pub fn jobs(&self) -> Result<Listing> {
        if self.entries.lock().unwrap_or_else(PoisonError::into_inner).values().any(|paths| paths.len() > 1) {
            return Ok(Listing::default());
        }
        let is_inside = |row: &JobRow| self.stamp(row.path.as_ref(), &mut DefaultHasher::new()).is_ok();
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
        files.sort();
        for (file, about) in
            files.iter().filter_map(|file| Some((file, file.metadata().ok().filter(fs::Metadata::is_file)?)))
        {
            let is_inside = file.canonicalize().is_ok_and(|real| self.roots.iter().any(|root| real.starts_with(root)));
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
