//! The trace directory, before and after a job.

use std::{
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use commtrace_analyzer::{INDEX_EXTENSION, LAUNCHER_EXIT_EXTENSIONS, LauncherExit, Trace};

/// The timeline that `run` writes.
pub const TIMELINE: &str = "trace.pftrace";

/// Makes `commtrace-PROGRAM-YYYYMMDD-HHMMSS` here, with a further number if another job took that name.
pub fn create_default(program: &str) -> Result<PathBuf> {
    let program = program.replace(|c: char| !c.is_alphanumeric() && !"._+-".contains(c), "_");
    let stem = format!("commtrace-{program}-{}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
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

fn is_recorded(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "ctrace" || extension == "cbuf")
}

/// The files that traced processes wrote.
pub fn recorded_files(dir: &Path) -> Vec<PathBuf> {
    files(dir).filter(|file| is_recorded(file)).collect()
}

/// Whether `dir` holds a trace that a job with this id is no part of.
pub fn holds_another_job(dir: &Path, job_id: Option<&str>) -> bool {
    let mut files = recorded_files(dir);
    let Some(job_id) = job_id else { return !files.is_empty() };
    if let Some(note) = super::overwrite::of_sibling(dir) {
        files.retain(|file| !note.is_old(file));
    }
    // One file will do, as every node asks. Those that a sibling has only just created cannot be read yet.
    let trace = files.into_iter().find_map(|file| Trace::open(&[file]).ok());
    trace.is_some_and(|trace| trace.job_ids().any(|id| id != job_id))
}

/// `HOST-PID-1a2b3c4d.nccl.log`, and not the user's own `train.nccl.log`.
fn is_our_log(file: &Path) -> bool {
    let name = file.to_string_lossy();
    let parts = name.strip_suffix(commtrace_analyzer::LOG_SUFFIX).map(|stem| Vec::from_iter(stem.rsplitn(3, '-')));
    matches!(parts.as_deref(), Some([unique, pid, _])
        if unique.len() == 8 && u32::from_str_radix(unique, 16).is_ok() && pid.parse::<u32>().is_ok())
}

/// What belongs to a trace besides its processes' own files.
pub fn companion_files(dir: &Path) -> Vec<PathBuf> {
    let is_ours = |file: &PathBuf| {
        let has = |extension: &&str| file.extension().is_some_and(|own| own == *extension);
        let has_our_extension = LAUNCHER_EXIT_EXTENSIONS.iter().chain(&[INDEX_EXTENSION]).any(has);
        is_our_log(file) || has_our_extension || file.ends_with(TIMELINE) || file.ends_with("sources.clines")
    };
    files(dir).filter(is_ours).collect()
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
