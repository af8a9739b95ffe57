//! Network mode. The job's threads write only to a directory on their own node, and one sleeping thread moves what
//! they wrote to the trace directory, so a slow or stalled file server never holds the job up.
//!
//! Blocks wait in journal files, which a reader can take as they are if the process is killed.

use std::{
    collections::{HashMap, VecDeque},
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use commtrace_format::{BUFFER_EXTENSION, FILE_EXTENSION};

use super::{
    files::{AppendFile, read_block},
    mapping,
    store::{Store, file_name},
};
use crate::{
    log::warn_of_storage,
    shield::{lock, spawn_quiet, without_write_signals},
};

const INTERVAL: Duration = Duration::from_secs(1);
const JOURNAL_LENGTH: u64 = 4 << 20;
/// The spool is usually memory, so calls are given up rather than let it grow past this.
const MAX_BACKLOG: u64 = 256 << 20;
/// How long an exiting process waits for a trace directory that takes nothing.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Spool {
    pub directory: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
    blocks_moved: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Oldest first. Blocks are added to the last.
    journals: VecDeque<AppendFile>,
    journals_started: u64,
    backlog: u64,
    exiting: bool,
    done: bool,
}

impl Spool {
    pub fn create(directory: PathBuf) -> io::Result<Self> {
        directory.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::DirBuilder::new().mode(0o700).create(&directory)?;
        Ok(Self { directory, state: Mutex::default(), changed: Condvar::new(), blocks_moved: AtomicU64::new(0) })
    }

    pub fn start_moving(&'static self, store: Store, destination: PathBuf) -> io::Result<()> {
        spawn_quiet(move || Mover { spool: self, store, destination, copied_buffers: HashMap::new() }.run()).map(drop)
    }

    pub fn append(&self, head: &[u8], payload: &[u8]) -> bool {
        let mut state = lock(&self.state);
        let length = (head.len() + payload.len()) as u64;
        // Definitions are small, and without them nothing later could be read.
        if state.backlog + length > MAX_BACKLOG + if length < 4096 { JOURNAL_LENGTH } else { 0 } {
            warn_of_storage(format_args!("the trace directory is not keeping up, so calls are being lost"));
            return false;
        }
        if state.journals.back().is_none_or(|journal| journal.length >= JOURNAL_LENGTH) {
            let name = format!("journal-{}.{FILE_EXTENSION}", state.journals_started);
            state.journals.push_back(AppendFile::new(self.directory.join(name)));
            state.journals_started += 1;
            if state.journals.len() > 1 {
                self.changed.notify_all();
            }
        }
        let written = state.journals.back_mut().map_or(Ok(()), |journal| journal.append(&[head, payload]));
        if let Err(error) = &written {
            let directory = self.directory.display();
            warn_of_storage(format_args!("cannot write to {directory}, so calls are being lost: {error}"));
        } else {
            state.backlog += length;
        }
        written.is_ok()
    }

    /// Waits for the last blocks to be moved, for as long as some are.
    pub fn finish(&self) {
        let mut state = lock(&self.state);
        state.exiting = true;
        self.changed.notify_all();
        while !state.done {
            let moved = self.blocks_moved.load(Ordering::Relaxed);
            let waited = self.changed.wait_timeout_while(state, EXIT_PATIENCE, |state| !state.done);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if !state.done && self.blocks_moved.load(Ordering::Relaxed) == moved {
                let directory = self.directory.display();
                return warn_of_storage(format_args!(
                    "the trace directory does not answer; the rest is in {directory}"
                ));
            }
        }
    }
}

struct Mover {
    spool: &'static Spool,
    store: Store,
    destination: PathBuf,
    /// The checksum of each buffer's last copy, so that an idle rank causes no traffic.
    copied_buffers: HashMap<PathBuf, u32>,
}

impl Mover {
    fn run(mut self) {
        let _ = fs::create_dir_all(&self.destination);
        let mut all_written = true;
        loop {
            let exiting = lock(&self.spool.state).exiting;
            // Buffers are read first and written last, so that every chunk before theirs is there ahead of them.
            let buffers = self.read_buffers();
            all_written &= self.move_journals();
            for (path, image) in &buffers {
                self.copy_buffer(path, image);
            }
            if exiting {
                break;
            }
            let idle = |state: &mut State| !state.exiting && state.journals.len() <= 1;
            drop(self.spool.changed.wait_timeout_while(lock(&self.spool.state), INTERVAL, idle));
        }
        self.store.finish();
        // After a failure the old copies may be the only sign of how much was lost.
        if all_written && self.read_buffers().is_empty() {
            self.copied_buffers.keys().for_each(|copy| drop(fs::remove_file(copy)));
        }
        let _ = fs::remove_dir_all(&self.spool.directory);
        lock(&self.spool.state).done = true;
        self.spool.changed.notify_all();
    }

    /// Each buffer's published part, with the path of its copy.
    fn read_buffers(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let entries = fs::read_dir(&self.spool.directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == BUFFER_EXTENSION))
            .filter_map(|entry| {
                Some((self.destination.join(entry.file_name()), mapping::snapshot(&entry.path()).ok()??.to_image()))
            })
            .collect()
    }

    fn move_journals(&mut self) -> bool {
        let journals = std::mem::take(&mut lock(&self.spool.state).journals);
        let mut all_written = true;
        for journal in journals {
            let mut offset = 0;
            while let Ok((head, payload)) = read_block(&journal.path, offset) {
                offset += (head.len() + payload.len()) as u64;
                all_written &= self.store.append(&head, &payload);
                self.spool.blocks_moved.fetch_add(1, Ordering::Relaxed);
            }
            let _ = fs::remove_file(&journal.path);
            lock(&self.spool.state).backlog -= journal.length;
        }
        all_written
    }

    fn copy_buffer(&mut self, path: &Path, image: &[u8]) {
        let checksum = commtrace_format::Block::checksum(image);
        if self.copied_buffers.get(path) != Some(&checksum) {
            let scratch = file_name(path, format_args!(".new"));
            match without_write_signals(|| fs::write(&scratch, image)).and_then(|()| fs::rename(&scratch, path)) {
                Ok(()) => drop(self.copied_buffers.insert(path.into(), checksum)),
                Err(_) => drop(fs::remove_file(scratch)),
            }
        }
    }
}
