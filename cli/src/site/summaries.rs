//! A trace's summary, which is worked out once and kept in its directory.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use commtrace_analyzer::{
    Job, Trace,
    report::{Attempt, JobSummary, Outcome},
    write_export,
};
use serde::{Deserialize, Serialize};

use crate::{
    input::with_index,
    launch::directory::{self, SUMMARY},
};

/// Each takes another opening of the trace.
const MAX_ATTEMPTS: usize = 32;

/// The file, as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// Of the files that it was made from.
    stamp: u64,
    /// Those whose files have been removed, and then those of the trace.
    removed: Vec<JobSummary>,
    attempts: Vec<JobSummary>,
    /// The attempts that were not read.
    left_out: usize,
}

/// One line of `commtrace jobs`.
#[derive(Serialize, Deserialize)]
pub struct JobRow {
    pub path: String,
    pub user: String,
    /// Of the attempt that tells most, but with the loss of all.
    #[serde(flatten)]
    pub summary: JobSummary,
    pub attempts: usize,
    pub end_unix_ns: u64,
    /// 0 if only the summary is kept.
    pub trace_bytes: u64,
}

/// The files of a trace, with what tells whether they have changed.
struct Files {
    paths: Vec<PathBuf>,
    is_recorded: bool,
    stamp: u64,
    bytes: u64,
}

impl Files {
    fn of(path: &Path) -> Self {
        let mut paths = if path.is_dir() { directory::trace_files(path) } else { vec![path.into()] };
        paths.sort();
        let (mut stamp, mut bytes) = (DefaultHasher::new(), 0);
        for (file, about) in paths.iter().filter_map(|file| Some((file, file.metadata().ok()?))) {
            bytes += about.len();
            if directory::is_written_by_job(file) {
                (file.file_name(), about.len(), about.mtime(), about.mtime_nsec()).hash(&mut stamp);
            }
        }
        let is_recorded = paths.iter().any(|it| it == path || directory::is_recorded(it));
        Self { paths, is_recorded, stamp: stamp.finish(), bytes }
    }
}

impl Stored {
    fn read(dir: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(dir.join(SUMMARY))?)?)
    }

    fn write(&self, dir: &Path) -> Result<()> {
        Ok(write_export(&dir.join(SUMMARY), |file| file.write_all(&serde_json::to_vec(self)?))?)
    }

    fn is_running(&self) -> bool {
        self.attempts.iter().any(|it| it.running)
    }

    /// The stored one if it still holds, and else a new one.
    fn current(path: &Path, files: &Files) -> Result<Self> {
        let old = Self::read(path);
        if !files.is_recorded || old.as_ref().is_ok_and(|it| it.stamp == files.stamp && !it.attempts.is_empty()) {
            return old.context("its summary cannot be read");
        }
        let open = || with_index(Trace::open(&[path.into()])?);
        let all = open()?.attempts();
        let usual = Attempt::usual(all.iter()).map(|it| it.number);
        let chosen = all.iter().filter(|it| it.number + MAX_ATTEMPTS > all.len() || Some(it.number) == usual);
        let summarise = |it: &Attempt| Ok(JobSummary::of(&Job::load(open()?, Some(it.number), &|_, _| {})?));
        let attempts = chosen.map(summarise).collect::<Result<Vec<_>>>()?;
        let (mut removed, left_out) = (old.unwrap_or_default().removed, all.len() - attempts.len());
        removed.retain(|old| attempts.iter().all(|it| it.start_unix_ns != old.start_unix_ns));
        let new = Self { stamp: files.stamp, removed, attempts, left_out };
        // In a directory that cannot be written, it is worked out each time.
        if !new.is_running() {
            let _ = new.write(path);
        }
        Ok(new)
    }

    fn into_row(self, path: &Path, trace_bytes: u64) -> Option<JobRow> {
        let all = || self.removed.iter().chain(&self.attempts);
        let weight = |it: &JobSummary| {
            let has_gone_wrong = it.outcome != Outcome::Finished && !it.requeued;
            (it.running, has_gone_wrong, !it.requeued, !it.healthy)
        };
        let telling =
            all().max_by(|a, b| weight(a).cmp(&weight(b)).then(a.lost_core_hours.total_cmp(&b.lost_core_hours)))?;
        let summary = JobSummary {
            lost_core_hours: all().map(|it| it.lost_core_hours).sum(),
            healthy: telling.healthy && self.left_out == 0,
            ..telling.clone()
        };
        Some(JobRow {
            path: path.display().to_string(),
            user: String::new(),
            summary,
            attempts: all().count() + self.left_out,
            end_unix_ns: all().map(|it| it.start_unix_ns.saturating_add(it.duration_ns)).max()?,
            trace_bytes,
        })
    }
}

/// For a trace's directory or a pack. Its user is left empty.
pub fn row(path: &Path) -> Result<JobRow> {
    let files = Files::of(path);
    Stored::current(path, &files)?.into_row(path, files.bytes).context("its summary is empty")
}

/// The verdict, if a summary is all that is left of a trace.
pub fn verdict_of_removed(dir: &Path) -> Option<String> {
    (dir.join(SUMMARY).is_file() && !Files::of(dir).is_recorded).then(|| Some(row(dir).ok()?.summary.verdict))?
}

/// Removes a trace's files, unless its job has written since `end_unix_ns`. Other files stay.
pub fn remove(dir: &Path, end_unix_ns: u64, keeps_summary: bool) -> Result<()> {
    let files = Files::of(dir);
    let mut stored = Stored::current(dir, &files)?;
    let is_later = |it: &JobSummary| it.start_unix_ns > end_unix_ns;
    ensure!(!stored.is_running() && !stored.attempts.iter().any(is_later), "its job has gone on");
    if keeps_summary {
        stored.removed.append(&mut stored.attempts);
        stored.write(dir).context("its summary cannot be kept")?;
    }
    let summary = Some(dir.join(SUMMARY)).filter(|it| !keeps_summary && it.exists());
    Ok(files.paths.iter().chain(&summary).try_for_each(fs::remove_file)?)
}
