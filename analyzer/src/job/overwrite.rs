//! Which files `run --overwrite` replaces.
//!
//! Before its job starts, `run` leaves a note that names the files in the directory. Once another process has recorded,
//! readers leave those out, so the directory reads as one job even if `run` is killed before it removes them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use commtrace_format::{FILE_EXTENSION, LOG_SUFFIX};
use serde::{Deserialize, Serialize};

use super::Launches;
use crate::{
    error::Error,
    team::Team,
    trace::{Ending, LAUNCHER_EXIT_EXTENSIONS, ProcessTrace, Trace},
};

type Names = BTreeSet<String>;

/// What tells a `run` that a process in the directory is of its own launch, started by a `run` on another node.
pub struct Newcomer<'a> {
    pub job_id: Option<&'a str>,
    /// The launch and the rank of `run` itself, if a launcher started it.
    pub place: Option<(String, u32)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OverwriteNote {
    /// Of the processes to replace, unless they turn out to be in one attempt with a new one.
    old: Names,
    /// Of processes of the same launch.
    kept: Names,
    /// Of no process. One that was only just made may get one yet.
    unreadable: Names,
    /// Logs, the timeline and the like.
    companions: Names,
    /// No new process can be in one attempt with an old one, so the old need not wait for the end of the job.
    pub is_certain: bool,
}

fn name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}

fn names_of<'a>(processes: impl IntoIterator<Item = &'a ProcessTrace>) -> Names {
    processes.into_iter().flat_map(|process| &process.files).map(|file| name(file)).collect()
}

impl OverwriteNote {
    pub const EXTENSION: &str = "coverwrite";

    /// The notes' own files.
    pub fn files_in(dir: &Path) -> Vec<PathBuf> {
        let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|file| file.extension().is_some_and(|it| it == Self::EXTENSION)).collect()
    }

    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// `list` gives the files that processes wrote, and their companions.
    pub fn of(dir: &Path, newcomer: &Newcomer, list: impl FnOnce() -> [Vec<PathBuf>; 2]) -> Self {
        // This also fetches what the old job left in this node's spool.
        let trace = Trace::read_all(Team::default(), &[dir.into()], false).ok();
        let [recorded, companions] = list().map(|files| Names::from_iter(files.iter().map(|file| name(file))));
        let processes = trace.as_ref().map_or(&[][..], |trace| &trace.processes);

        // A launch that has this rank already was an earlier one with the same id, as in an interactive step.
        let launch = newcomer.place.as_ref().filter(|(id, rank)| {
            !processes.iter().any(|it| it.description.launch_id == *id && it.description.launcher_rank == Some(*rank))
        });
        let (kept, old): (Vec<_>, Vec<_>) = processes.iter().partition(|ProcessTrace { description: it, .. }| {
            newcomer.job_id == Some(&it.job_id) || launch.is_some_and(|(id, _)| it.launch_id == *id)
        });
        let is_certain = trace.as_ref().is_some_and(Trace::has_every_rank)
            && old.iter().all(|it| it.world.is_some() || it.ending() != Ending::Unfinished);
        let [kept, old] = [kept, old].map(|processes| &names_of(processes) & &recorded);
        Self { unreadable: &(&recorded - &kept) - &old, old, kept, companions, is_certain }
    }

    pub fn is_old(&self, file: &Path) -> bool {
        self.old.contains(&name(file))
    }

    /// Whether a process has made `file` since.
    pub fn is_new(&self, file: &Path) -> bool {
        [&self.old, &self.kept, &self.unreadable].iter().all(|names| !names.contains(&name(file)))
    }

    /// For each process, whether it is replaced. `None` while there is no new one.
    fn judge(&self, processes: &[ProcessTrace]) -> Option<Vec<bool>> {
        let is_new = |process: &ProcessTrace| {
            let is_recorded = |file: &Path| file.extension().is_some_and(|it| it == FILE_EXTENSION);
            let mut files = process.files.iter();
            files.clone().any(|file| is_recorded(file)) && files.all(|file| self.is_new(file))
        };
        processes.iter().any(is_new).then_some(())?;
        let mut is_replaced = Vec::from_iter(processes.iter().map(|it| it.files.iter().any(|file| self.is_old(file))));
        if !self.is_certain {
            for attempt in Launches::of(processes).processes() {
                if attempt.iter().any(|&index| is_new(&processes[index])) {
                    attempt.iter().for_each(|&index| is_replaced[index] = false);
                }
            }
        }
        Some(is_replaced)
    }

    /// The files of processes and the companions that can now be removed from `dir`. `None` while there is no new trace.
    pub fn replaced_files(&self, dir: &Path, recorded: &[PathBuf]) -> Option<[Vec<PathBuf>; 2]> {
        recorded.iter().any(|file| self.is_new(file)).then_some(())?;
        let paths = |names: &Names| Vec::from_iter(names.iter().map(|name| dir.join(name)));
        let among_recorded = |names: Names| recorded.iter().filter(|it| names.contains(&name(it))).cloned().collect();
        let processes = match Trace::read_all(Team::default(), &[dir.into()], false) {
            Ok(trace) => trace.processes,
            Err(Error::NewerVersion(..)) => {
                return Some([among_recorded(self.unreadable.clone()), paths(&self.companions)]);
            }
            Err(_) => return None,
        };
        let is_replaced = self.judge(&processes)?;
        let with = |wanted| processes.iter().zip(&is_replaced).filter(move |it| *it.1 == wanted).map(|it| it.0);
        let files = &(&(&self.old | &self.unreadable) | &names_of(with(true))) - &names_of(with(false));

        let spared = with(false).filter(|it| it.files.iter().any(|file| !self.is_new(file)));
        let pids = Names::from_iter(spared.map(|it| it.description.pid.to_string()));
        let may_be_theirs = |name: &String| match name.strip_suffix(LOG_SUFFIX) {
            Some(stem) => stem.rsplit('-').nth(1).is_some_and(|pid| pids.contains(pid)),
            None => LAUNCHER_EXIT_EXTENSIONS.iter().any(|it| name.ends_with(it)) && !pids.is_empty(),
        };
        Some([among_recorded(files), paths(&self.companions.iter().filter(|it| !may_be_theirs(it)).cloned().collect())])
    }
}

/// All notes as one. The nodes of a launch leave one each, in one directory or in several.
fn note_in(dirs: &[PathBuf]) -> Option<OverwriteNote> {
    let files = dirs.iter().flat_map(|dir| OverwriteNote::files_in(dir));
    files.filter_map(|file| OverwriteNote::read(&file)).reduce(|mut all, note| {
        all.old.extend(note.old);
        all.kept.extend(note.kept);
        all.unreadable.extend(note.unreadable);
        all.is_certain &= note.is_certain;
        all
    })
}

fn leave_out_replaced(trace: &mut Trace, note: &OverwriteNote) {
    let Some(mut is_replaced) = note.judge(&trace.processes).map(Vec::into_iter) else { return };
    trace.processes.retain(|_| is_replaced.next() == Some(false));
    trace.notes.retain(|text| !note.old.iter().chain(&note.unreadable).any(|name| text.contains(name)));
}

impl Trace {
    /// Each path is a trace directory, a packed trace, or one process's file. There must be at least one.
    pub fn open(paths: &[PathBuf]) -> Result<Self, Error> {
        Self::open_in(Team::default(), paths)
    }

    /// Each worker indexes a share of the files, and all get the whole index.
    pub fn open_in(team: Team, paths: &[PathBuf]) -> Result<Self, Error> {
        Self::read(team, paths, false)
    }

    pub(crate) fn open_with_definitions(paths: &[PathBuf]) -> Result<Self, Error> {
        Self::read(Team::default(), paths, true)
    }

    fn read(team: Team, paths: &[PathBuf], keep_definitions: bool) -> Result<Self, Error> {
        // It is read first, since it goes only after the files that it names.
        let note = team.broadcast(|| Ok(note_in(paths)))?;
        let mut trace = Self::read_all(team, paths, keep_definitions)?;
        note.inspect(|note| leave_out_replaced(&mut trace, note));
        Ok(trace)
    }
}
