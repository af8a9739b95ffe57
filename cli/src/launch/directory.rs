//! The trace directory, before and after a job.

use std::{
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use commtrace_analyzer::{INDEX_EXTENSION, LAUNCHER_EXIT_EXTENSIONS, LauncherExit, Process, Trace};

use super::task::Task;

/// The timeline that `run` writes.
pub const TIMELINE: &str = "trace.pftrace";
/// What `jobs` keeps of a trace.
pub const SUMMARY: &str = "summary.cjob";

fn default_stem(program: &str, suffix: impl std::fmt::Display) -> String {
    format!("commtrace-{program}-{suffix}").replace(|c: char| !c.is_alphanumeric() && !"._+-".contains(c), "_")
}

/// The one that all tasks of a launcher arrive at.
pub fn default_of_task(program: &str, task: &Task) -> Result<PathBuf> {
    path::absolute(default_stem(program, task.launch_name())).context("cannot find the current directory")
}

/// Makes `commtrace-PROGRAM-YYYYMMDD-HHMMSS` here, with a further number if another job took that name.
pub fn create_default(program: &str) -> Result<PathBuf> {
    let stem = default_stem(program, jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
    let mut name = stem.clone();
    let mut number = 1;
    while fs::create_dir(&name).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    path::absolute(name).context("cannot find the current directory")
}

fn files(dir: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn is_recorded(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "ctrace" || extension == "cbuf")
}

/// The files that traced processes wrote.
pub fn recorded_files(dir: &Path) -> Vec<PathBuf> {
    files(dir).filter(|file| is_recorded(file)).collect()
}

/// Whether `dir` holds a trace that neither a job with this id nor the launch of this task is part of.
pub fn holds_another_job(dir: &Path, job_id: Option<&str>, task: Option<&Task>) -> bool {
    let mut files = recorded_files(dir);
    if job_id.is_none() && task.is_none() {
        return !files.is_empty();
    }
    if let Some(note) = super::overwrite::of_sibling(dir) {
        files.retain(|file| !note.is_old(file));
    }
    // One file will do, as every node asks. Those that a sibling has only just created cannot be read yet.
    let trace = files.into_iter().find_map(|file| Trace::open(&[file]).ok());
    let is_own = |it: &Process| job_id == Some(&it.job_id) || task.is_some_and(|task| task.has_started(it));
    trace.is_some_and(|trace| !trace.descriptions().all(is_own))
}

/// `HOST-PID-1a2b3c4d.nccl.log`, and not the user's own `train.nccl.log`.
fn is_our_log(file: &Path) -> bool {
    let name = file.to_string_lossy();
    let parts = name.strip_suffix(commtrace_analyzer::LOG_SUFFIX).map(|stem| Vec::from_iter(stem.rsplitn(3, '-')));
    matches!(parts.as_deref(), Some([unique, pid, _])
        if unique.len() == 8 && u32::from_str_radix(unique, 16).is_ok() && pid.parse::<u32>().is_ok())
}

fn is_launcher_exit(file: &Path) -> bool {
    file.extension().is_some_and(|own| LAUNCHER_EXIT_EXTENSIONS.iter().any(|it| own == *it))
}

/// Any other file of a trace comes from reading it.
pub fn is_written_by_job(file: &Path) -> bool {
    is_recorded(file) || is_launcher_exit(file)
}

fn is_companion(file: &Path) -> bool {
    let is_index = file.extension().is_some_and(|own| own == INDEX_EXTENSION);
    is_our_log(file)
        || is_launcher_exit(file)
        || is_index
        || file.ends_with(TIMELINE)
        || file.ends_with("sources.clines")
}

/// What belongs to a trace besides its processes' own files.
pub fn companion_files(dir: &Path) -> Vec<PathBuf> {
    files(dir).filter(|file| is_companion(file) || file.ends_with(SUMMARY)).collect()
}

/// All of a trace's files but its summary.
pub fn trace_files(dir: &Path) -> Vec<PathBuf> {
    files(dir).filter(|file| is_recorded(file) || is_companion(file)).collect()
}

/// Without this file less is known of the job's end, and nothing is lost.
pub fn note_launcher_exit(dir: &Path, exit: &LauncherExit) {
    let name = format!("run-{:x}.{}", exit.since, LAUNCHER_EXIT_EXTENSIONS[0]);
    let unfinished = dir.join(format!(".{name}"));
    if fs::write(&unfinished, exit.block()).and_then(|()| fs::rename(&unfinished, dir.join(name))).is_err() {
        let _ = fs::remove_file(unfinished);
    }
}

/// Why no process could write a trace to `dir`, which need not exist yet.
pub fn obstacle(dir: &Path) -> Option<String> {
    let nearest = dir.ancestors().find(|ancestor| ancestor.exists())?;
    // Permission bits do not tell about full, read-only or root-squashed file systems.
    let error = tempfile::tempfile_in(nearest).and_then(|mut probe| probe.write_all(b"\n")).err()?;
    Some(format!("{} cannot be written: {}", dir.display(), error.kind()))
}
