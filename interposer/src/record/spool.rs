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

use commtrace_format::{BUFFER_EXTENSION, Block, BlockKind, FILE_EXTENSION};

use super::{
    files::{AppendFile, read_block},
    mapping,
    store::{MAX_UNWRITTEN, Store, file_name},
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
    /// Definitions that could not be written, and go ahead of the next block.
    unwritten: Vec<u8>,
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
        spawn_quiet(move || {
            Mover { spool: self, store, destination, taken: VecDeque::new(), offset: 0, copied_buffers: HashMap::new() }
                .run()
        })
        .map(drop)
    }

    pub fn append(&self, head: &[u8], payload: &[u8]) -> bool {
        let mut state = lock(&self.state);
        let length = (head.len() + payload.len()) as u64;
        let is_definition = Block::parse(head).is_ok_and(|block| block.kind == Some(BlockKind::Definition));
        // Definitions are small, and without them nothing later could be read.
        if state.backlog + length > MAX_BACKLOG + if is_definition { JOURNAL_LENGTH } else { 0 } {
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
        let unwritten = std::mem::take(&mut state.unwritten);
        let written = state.journals.back_mut().map_or(Ok(()), |journal| journal.append(&[&unwritten, head, payload]));
        if let Err(error) = &written {
            let directory = self.directory.display();
            warn_of_storage(format_args!("cannot write to {directory}, so calls are being lost: {error}"));
            state.unwritten = unwritten;
            if is_definition && state.unwritten.len() < MAX_UNWRITTEN {
                state.unwritten.extend([head, payload].concat());
            }
        } else {
            state.backlog += unwritten.len() as u64 + length;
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
    /// Journals that the job no longer writes to, and how far the first has been moved.
    taken: VecDeque<AppendFile>,
    offset: u64,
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
        if self.taken.is_empty() {
            let _ = fs::remove_dir_all(&self.spool.directory);
        }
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
        self.taken.append(&mut lock(&self.spool.state).journals);
        let mut all_written = true;
        while let Some(journal) = self.taken.front() {
            while self.offset < journal.length {
                match read_block(&journal.path, self.offset) {
                    Ok((head, payload)) => {
                        self.offset += (head.len() + payload.len()) as u64;
                        all_written &= self.store.append(&head, &payload);
                        self.spool.blocks_moved.fetch_add(1, Ordering::Relaxed);
                    }
                    // The job may have no descriptor to spare just now.
                    Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                        return all_written;
                    }
                    Err(error) => {
                        warn_of_storage(format_args!(
                            "cannot read {}, so calls are lost: {error}",
                            journal.path.display()
                        ));
                        (all_written, self.offset) = (false, journal.length);
                    }
                }
            }
            let _ = fs::remove_file(&journal.path);
            lock(&self.spool.state).backlog -= journal.length;
            self.taken.pop_front();
            self.offset = 0;
        }
        all_written
    }

    fn copy_buffer(&mut self, path: &Path, image: &[u8]) {
        let checksum = Block::checksum(image);
        if self.copied_buffers.get(path) != Some(&checksum) {
            let scratch = file_name(path, format_args!(".new"));
            match without_write_signals(|| fs::write(&scratch, image)).and_then(|()| fs::rename(&scratch, path)) {
                Ok(()) => drop(self.copied_buffers.insert(path.into(), checksum)),
                Err(_) => drop(fs::remove_file(scratch)),
            }
        }
    }
}
