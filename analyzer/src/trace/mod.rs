//! Opens trace directories, and streams each process's calls.

mod buffers;
mod copies;
mod growth;
mod launcher;
mod log;
mod packed;
mod process;
mod samples;
mod scan;
mod spool;
mod stream;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use commtrace_format::{Definition, Milestone, Process, ProcessId};
use copies::Opening;
pub use launcher::{LAUNCHER_EXIT_EXTENSIONS, LauncherExit, unix_now};
pub(crate) use log::MAX_WARNINGS;
pub(crate) use packed::{PackedDefinitions, pack_chunk};
pub use process::Ending;
pub(crate) use process::{Footprint, Piece, ProcessTrace, SIGABRT};
use rayon::prelude::*;
pub(crate) use samples::SampleBlock;
pub(crate) use scan::is_trace_file;
use scan::{Contents, Scanned};
pub(crate) use stream::{Event, Gap, ProcessStream, Sampling, part_length};

use crate::{error::Error, team::Team};

/// Every process found in some directories, of any number of attempts.
#[derive(Default)]
pub struct Trace {
    pub(crate) processes: Vec<ProcessTrace>,
    /// Where resolved source lines can be stored.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) stored_sources: Vec<Vec<u8>>,
    pub(crate) launcher_exits: Vec<LauncherExit>,
    /// In Unix time, before any file was read.
    pub(crate) opened_at: u64,
    /// About files that belong to no readable process.
    pub(crate) notes: Vec<String>,
    pub(crate) team: Team,
    /// Whether answers are taken from its index, and kept there.
    pub uses_index: bool,
}

/// The files that have been scanned.
#[derive(Default)]
struct Index {
    /// What each file says about each process.
    by_process: BTreeMap<ProcessId, Vec<Contents>>,
    openings: Vec<Opening>,
    /// Those that say nothing about any process, each with a note.
    unusable: Vec<(Opening, String)>,
}

impl Trace {
    pub fn descriptions(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().map(|process| &process.description)
    }

    /// Whether a process has neither exited nor been seen to end.
    pub fn has_unfinished(&self, is_new: impl Fn(&Path) -> bool) -> bool {
        let is_open = |it: &&ProcessTrace| !it.reached(Milestone::Exited) && it.termination.is_none();
        self.processes.iter().filter(is_open).any(|it| it.files.iter().all(|file| is_new(file)))
    }

    /// Forgets all but about the last `bytes` of records, over all threads. False if there are no more than that.
    pub fn keep_tails(&mut self, bytes: usize) -> bool {
        let locations = || self.processes.iter().flat_map(|process| &process.locations);
        if locations().flat_map(|location| &location.pieces).map(Piece::length).sum::<usize>() <= bytes {
            return false;
        }
        let share = (bytes / locations().count()).max(1024);
        self.processes.iter_mut().for_each(|process| process.keep_tails(share));
        true
    }

    /// Also what `run --overwrite` has replaced, and not yet removed.
    pub(crate) fn read_all(team: Team, paths: &[PathBuf], keep_definitions: bool) -> Result<Self, Error> {
        let (mut files, opened_at) = (Vec::new(), unix_now());
        for path in paths {
            let found = scan_path(&team, path)?;
            if found.is_empty() && paths.len() == 1 {
                let is_empty = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
                return Err(if is_empty { Error::Empty(path.clone()) } else { Error::Foreign(path.clone()) });
            }
            files.extend(found);
        }
        let first = paths.first().cloned().unwrap_or_default();
        if files.is_empty() {
            return Err(Error::Foreign(first));
        }
        let directory = paths.iter().find(|path| path.is_dir()).cloned();
        let mut trace = Self { directory, opened_at, team, ..Self::default() };
        let mut index = Index::default();
        trace.sort_out(files, &mut index);
        let collect = |(&id, files): (_, &Vec<Contents>)| {
            files.iter().find(|file| file.description().is_some()).map(|file| spool::collect(id, file))
        };
        let spooled = trace.team.broadcast(|| Ok(index.by_process.iter().filter_map(collect).flatten().collect()))?;
        trace.sort_out(spooled, &mut index);

        let mut shared = Default::default();
        for (id, files) in index.by_process {
            match ProcessTrace::assemble(id, copies::merge(files), &mut shared, keep_definitions) {
                Ok(process) => trace.processes.push(process),
                Err(note) => trace.notes.push(note),
            }
        }
        trace.processes.par_iter_mut().for_each(|process| process.finish_assembly(&trace.launcher_exits));
        let unusable = index.unusable.into_iter().filter(|(it, _)| !it.is_spare(&index.openings, &trace.processes));
        trace.notes.extend(unusable.map(|(_, note)| note));
        trace.processes.par_iter_mut().filter(|process| process.log.is_empty()).for_each(|process| {
            process.log = log::warnings(process, paths);
            let log = (keep_definitions && !process.log.is_empty()).then(|| Definition::Log(process.log.clone()));
            process.definitions.extend(log);
        });
        if trace.processes.is_empty() { Err(Error::Ruined(first)) } else { Ok(trace) }
    }

    fn sort_out(&mut self, files: Vec<Scanned>, index: &mut Index) {
        for file in files {
            self.stored_sources.extend(file.sources);
            self.launcher_exits.extend(file.launcher_exits);
            if file.processes.is_empty() {
                let notes = file.damage.iter().chain(&file.cut_off);
                index.unusable.extend(notes.map(|note| (file.opening.clone(), note.clone())));
            }
            for (id, mut contents) in file.processes {
                contents.definitions.iter_mut().for_each(Definition::withhold_secrets);
                contents.damage.extend(file.damage.clone());
                contents.cut_off.extend(file.cut_off.clone());
                contents.length = file.opening.length;
                index.by_process.entry(id).or_default().push(contents);
            }
            index.openings.push(file.opening);
        }
    }
}

fn scan_path(team: &Team, path: &Path) -> Result<Vec<Scanned>, Error> {
    let unreadable = |error| Error::Unreadable(path.into(), error);
    if !team.agree(fs::metadata(path).map_err(unreadable))?.is_dir() {
        return Ok(team.broadcast(|| scan::scan_file(path))?.into_iter().collect());
    }
    // A running job moves records from its buffers to its files, so reading in that order misses none. The second
    // listing finds files that were started meanwhile.
    let mut scanned = Vec::new();
    for buffers in [true, false] {
        let names: Vec<OsString> = team.broadcast(|| {
            let entries = fs::read_dir(path).map_err(unreadable)?.flatten();
            let is_listed = |file: &Path| scan::is_named_as_buffer(file) == buffers && file.is_file();
            let mut names: Vec<_> = entries.filter(|it| is_listed(&it.path())).map(|it| it.file_name()).collect();
            names.sort();
            Ok(names)
        })?;
        // A file that is gone is no fault, so a node with another directory of this name would go unnoticed.
        let is_shared = team.is_first() || buffers || names.iter().any(|name| path.join(name).exists());
        team.agree(if is_shared || names.is_empty() { Ok(()) } else { Err(Error::NotShared(path.into())) })?;
        let own = names[team.share(names.len())].par_iter().map(|name| scan::scan_listed_file(&path.join(name)));
        let own: Vec<_> = team.agree(own.collect())?;
        scanned.extend(team.allgather(own).into_iter().flatten().flatten());
    }
    Ok(scanned)
}
