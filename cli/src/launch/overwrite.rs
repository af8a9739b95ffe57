//! `run --overwrite`: leaves a note of the old trace, and removes that trace once there is a new one.
//!
//! A `run` holds a lock on its note while it lives. One that finds a locked note is a late node of that launch.

use std::{
    collections::HashSet,
    fs::{self, File, TryLockError},
    io::{self, Write},
    panic,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use commtrace_analyzer::{Newcomer, OverwriteNote};
use commtrace_settings::{launch_id, launcher_rank};

use super::{directory, job::say};

/// Between looks for the new trace. In between, it is a tenth of the job's age.
const PERIODS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];

pub struct Overwrite {
    dir: PathBuf,
    note: OverwriteNote,
    /// By the clock of the file system.
    since: SystemTime,
    /// The note's file, and what keeps it locked.
    stored: Option<(PathBuf, File)>,
    /// Dropping the sender ends the thread.
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

fn is_locked(file: &Path) -> bool {
    File::open(file).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The note of a `run` that is still going.
pub fn of_sibling(dir: &Path) -> Option<OverwriteNote> {
    OverwriteNote::files_in(dir).iter().filter(|file| is_locked(file)).find_map(|file| OverwriteNote::read(file))
}

/// Does what a killed `run` left undone, before the next job's files could be taken for its own.
pub fn finish_abandoned(dir: &Path) {
    for file in OverwriteNote::files_in(dir).into_iter().filter(|file| !is_locked(file)) {
        if OverwriteNote::read(&file).is_none_or(|note| remove_replaced(dir, &note, modified(&file)).is_ok()) {
            let _ = fs::remove_file(file);
        }
    }
}

impl Overwrite {
    pub fn begin(dir: &Path, job_id: Option<&str>) -> Self {
        let newcomer = Newcomer { job_id, place: launch_id().zip(launcher_rank()) };
        let own =
            OverwriteNote::of(dir, &newcomer, || [directory::recorded_files(dir), directory::companion_files(dir)]);
        // A sibling's note is there before its job's files are, so it is looked for after them.
        let note = of_sibling(dir).unwrap_or(own);
        // On a full disk the job starts all the same.
        let stored = store(dir, &note).ok();
        let since = stored.as_ref().map_or_else(SystemTime::now, |(file, _)| modified(file));
        Self { dir: dir.into(), note, since, stored, watcher: None }
    }

    /// Frees the old trace's space as early as is safe.
    pub fn watch(&mut self) {
        if !self.note.is_certain {
            return;
        }
        let (dir, note, since, started) = (self.dir.clone(), self.note.clone(), self.since, Instant::now());
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let period = || (started.elapsed() / 10).clamp(PERIODS[0], PERIODS[1]);
            while receiver.recv_timeout(period()) == Err(RecvTimeoutError::Timeout)
                && matches!(remove_replaced(&dir, &note, since), Ok(false))
            {}
        });
        self.watcher = thread.ok().map(|thread| (sender, thread));
    }

    /// Nothing that goes wrong here may change the job's exit code. The note then stays, and readers obey it.
    pub fn finish(self) {
        let Self { dir, note, since, stored, watcher } = self;
        if let Some((sender, thread)) = watcher {
            drop(sender);
            let _ = thread.join();
        }
        match panic::catch_unwind(|| remove_replaced(&dir, &note, since)) {
            Ok(Ok(_)) => drop(stored.map(|(file, _lock)| fs::remove_file(file))),
            Ok(Err(error)) => say(format_args!("warning: {error:#}")),
            Err(_) => {}
        }
    }
}

fn store(dir: &Path, note: &OverwriteNote) -> io::Result<(PathBuf, File)> {
    let mut scratch = tempfile::Builder::new().prefix("run-").make_in(dir, |name| File::create_new(name))?;
    scratch.write_all(&serde_json::to_vec(note)?)?;
    // Where the file system has no locks, the note has other ways to tell the files of its own launch.
    let _ = scratch.as_file().lock();
    let path = scratch.path().with_extension(OverwriteNote::EXTENSION);
    Ok((path.clone(), scratch.persist(path)?))
}

fn modified(file: &Path) -> SystemTime {
    fs::metadata(file).and_then(|it| it.modified()).unwrap_or_else(|_| SystemTime::now())
}

/// False while there is no new trace.
fn remove_replaced(dir: &Path, note: &OverwriteNote, since: SystemTime) -> Result<bool> {
    let Some([files, mut companions]) = note.replaced_files(dir, &directory::recorded_files(dir)) else {
        return Ok(false);
    };
    // The new job's timeline has the old one's name.
    let ours = HashSet::<PathBuf>::from_iter(directory::companion_files(dir));
    companions.retain(|file| ours.contains(file) && modified(file) <= since);
    for file in companions.into_iter().chain(files) {
        match fs::remove_file(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot remove {}", file.display()))?,
        }
    }
    Ok(true)
}
