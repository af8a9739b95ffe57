//! Network mode. The job's threads write only to a directory on their own node, and a thread moves what they wrote to
//! the trace directory, so a slow or stalled file server never holds the job up.
//!
//! Blocks wait in journal files, which a reader can take as they are if the process is killed. The spool is usually
//! memory, which counts against the job's, so it has a budget of its own.

use std::{
    collections::VecDeque,
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::{
        Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use commtrace_format::{Block, BlockKind, Definition, FILE_EXTENSION, ProcessId, StorageEvent};
use commtrace_settings::Usage;

use super::{blocks::blocks, budget::Budget};
use crate::sys::{files::AppendFile, guard::lock, log::warn_of_storage, sleeper::Sleeper, threads};

const MAX_JOURNAL_LENGTH: u64 = 4 << 20;
/// This much may always wait: on the heap, if the spool has no space for it.
const MIN_BACKLOG: u64 = 512 << 10;
/// Definitions may wait beyond the budget, since without them nothing later could be read.
const EXTRA_FOR_DEFINITIONS: u64 = 4 << 20;
/// With a full spool, the job waits for the trace directory this long in all, and a hundredth of its own time.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long an exiting process waits for a trace directory that takes nothing.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

/// How long a process that crashes waits for its buffers to be copied.
const CRASH_PATIENCE: Duration = Duration::from_secs(1);

/// Blocks that wait to be moved.
pub enum Batch {
    Journal(AppendFile),
    OnHeap(Vec<u8>),
}

impl Batch {
    pub fn length(&self) -> u64 {
        match self {
            Self::Journal(file) => file.length,
            Self::OnHeap(bytes) => bytes.len() as u64,
        }
    }
}

pub struct Spool {
    process: ProcessId,
    pub directory: PathBuf,
    started: Instant,
    state: Mutex<State>,
    changed: Condvar,
    pub blocks_moved: AtomicU64,
    /// How often copies of the buffers have been asked for ahead of their time, and how many of those were made.
    pub copies_asked: AtomicU64,
    pub copies_made: AtomicU64,
}

struct State {
    budget: Budget,
    /// Oldest first. Blocks are added to the last.
    batches: VecDeque<Batch>,
    journals_started: u64,
    /// The bytes of the batches, with the one that is being moved.
    backlog: u64,
    buffers: Usage,
    /// How long the job has waited for the trace directory.
    waited: Duration,
    /// The count of blocks moved when the backlog was last found too large.
    moved_when_over: Option<u64>,
    has_lost: bool,
    is_exiting: bool,
    is_done: bool,
}

impl State {
    fn held(&self) -> Usage {
        Usage { bytes: self.backlog + self.buffers.bytes, files: self.batches.len() as u64 + self.buffers.files }
    }

    fn space_for_journals(&self) -> u64 {
        self.budget.allowance.bytes.0.saturating_sub(self.buffers.bytes)
    }

    fn max_backlog(&self) -> u64 {
        self.space_for_journals().max(MIN_BACKLOG)
    }
}

fn is_of_kind(head: &[u8], kind: BlockKind) -> bool {
    Block::parse(head).is_ok_and(|block| block.kind == Some(kind))
}

fn is_optional(head: &[u8], payload: &[u8]) -> bool {
    is_of_kind(head, BlockKind::Samples)
        || is_of_kind(head, BlockKind::Definition) && matches!(Definition::parse(payload), Some(Definition::Ports(_)))
}

impl Spool {
    pub fn new(process: ProcessId, directory: PathBuf) -> Self {
        let state = State {
            budget: Budget::of_spool(),
            batches: VecDeque::new(),
            journals_started: 0,
            backlog: 0,
            buffers: Usage::default(),
            waited: Duration::ZERO,
            moved_when_over: None,
            has_lost: false,
            is_exiting: false,
            is_done: false,
        };
        let (started, state, changed) = (Instant::now(), state.into(), Condvar::new());
        let (blocks_moved, copies_asked, copies_made) = Default::default();
        Self { process, directory, started, state, changed, blocks_moved, copies_asked, copies_made }
    }

    /// Without it, everything waits on the heap.
    pub fn create_directory(&self) -> io::Result<()> {
        self.directory.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::DirBuilder::new().mode(0o700).create(&self.directory)
    }

    /// Whether the spool has space for `buffers` in all, which then count against its budget.
    pub fn admit(&self, buffers: Usage) -> bool {
        let state = &mut *lock(&self.state);
        state.budget.before_writing(0, state.held());
        let is_admitted = state.budget.allowance.admits(buffers);
        if is_admitted {
            state.buffers = buffers;
        }
        is_admitted
    }

    pub fn append(&self, head: &[u8], payload: &[u8]) -> bool {
        let length = (head.len() + payload.len()) as u64;
        let extra = if is_of_kind(head, BlockKind::Definition) { EXTRA_FOR_DEFINITIONS } else { 0 };
        let mut state = lock(&self.state);
        let held = state.held();
        state.budget.before_writing(length, held);
        // Samples and network counters give way to calls. The pulse thread writes them, and must not wait.
        if is_optional(head, payload) && state.backlog + length > state.max_backlog() / 2 {
            return true;
        }
        while state.backlog > 0 && state.backlog + length > state.max_backlog() + extra {
            let may_wait;
            (state, may_wait) = self.wait_for_mover(state);
            if !may_wait {
                self.tell_loss(&mut state);
                return false;
            }
        }
        self.push(&mut state, head, payload);
        true
    }

    /// Summing up is slower than recording, so a job waits for it, as in local mode. For a server it hardly waits.
    fn wait_for_mover<'a>(&'a self, state: MutexGuard<'a, State>) -> (MutexGuard<'a, State>, bool) {
        let (backlog, has_patience) = (state.backlog, state.waited < PATIENCE + self.started.elapsed() / 100);
        drop(state);
        let (mover, began) = (threads::mover(), Instant::now());
        mover.inspect(|mover| mover.wake());
        let is_computing = mover.is_some_and(Sleeper::is_computing);
        let state = lock(&self.state);
        if state.is_done || !is_computing && !has_patience {
            let has_moved = state.backlog < backlog;
            return (state, has_moved);
        }
        let waited = self.changed.wait_timeout_while(state, Duration::from_millis(1), |it| it.backlog >= backlog);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if !is_computing && state.backlog >= backlog {
            state.waited += began.elapsed().min(Duration::from_millis(2));
        }
        (state, true)
    }

    fn push(&self, state: &mut State, head: &[u8], payload: &[u8]) {
        let length = (head.len() + payload.len()) as u64;
        let space = if is_of_kind(head, BlockKind::Definition) {
            state.budget.allowance.bytes_for_totals
        } else {
            state.space_for_journals()
        };
        let batches_before = state.batches.len();
        if state.backlog + length > space || self.write_journal(state, head, payload).is_err() {
            match state.batches.back_mut() {
                Some(Batch::OnHeap(bytes)) if bytes.len() as u64 + length <= MIN_BACKLOG / 4 => {
                    bytes.extend([head, payload].concat());
                }
                _ => state.batches.push_back(Batch::OnHeap([head, payload].concat())),
            }
        }
        state.backlog += length;
        if state.batches.len() > batches_before.max(1) {
            threads::mover().inspect(|mover| mover.wake());
        }
    }

    fn write_journal(&self, state: &mut State, head: &[u8], payload: &[u8]) -> io::Result<()> {
        let full = (state.max_backlog() / 4).min(MAX_JOURNAL_LENGTH).min(state.budget.max_length);
        if let Some(Batch::Journal(journal)) = state.batches.back_mut()
            && journal.length + (head.len() + payload.len()) as u64 <= full
        {
            return journal.append(&[head, payload]);
        }
        let name = format!("journal-{}.{FILE_EXTENSION}", state.journals_started);
        let mut journal = AppendFile::new(self.directory.join(name));
        journal.append(&[head, payload])?;
        state.journals_started += 1;
        state.batches.push_back(Batch::Journal(journal));
        Ok(())
    }

    fn tell_loss(&self, state: &mut State) {
        warn_of_storage(format_args!("the trace directory is not keeping up, so calls are being lost"));
        if !std::mem::replace(&mut state.has_lost, true) {
            let mut block = Vec::new();
            Definition::Storage(StorageEvent::SpoolFull).write(self.process, &mut block);
            blocks(&block).for_each(|(head, payload)| self.push(state, head, payload));
        }
    }

    /// Gives up the oldest calls if the job needs their memory while the trace directory takes nothing.
    pub fn tend(&self) {
        let state = &mut *lock(&self.state);
        if state.backlog <= MIN_BACKLOG || state.is_exiting {
            return;
        }
        state.budget.watch(state.held());
        let moved = Some(self.blocks_moved.load(Ordering::Relaxed)).filter(|_| state.backlog > 2 * state.max_backlog());
        if std::mem::replace(&mut state.moved_when_over, moved) != moved || moved.is_none() {
            return;
        }
        let (backlog, max_backlog) = (state.backlog, state.max_backlog());
        for batch in &mut state.batches {
            if let Batch::Journal(journal) = batch
                && state.backlog > max_backlog
                && let Ok(bytes) = fs::read(&journal.path)
            {
                let definitions = blocks(&bytes).filter(|(head, _)| is_of_kind(head, BlockKind::Definition));
                let definitions = definitions.flat_map(<[_; 2]>::from).collect::<Vec<_>>().concat();
                let length = journal.length;
                if journal.overwrite(&definitions).is_ok() {
                    state.backlog -= length - journal.length;
                }
            }
        }
        if state.backlog < backlog {
            self.tell_loss(state);
        }
    }

    /// The number of batches that wait.
    pub fn waiting(&self) -> usize {
        lock(&self.state).batches.len()
    }

    /// The oldest batch, to which nothing more is added.
    pub fn take(&self) -> Option<Batch> {
        lock(&self.state).batches.pop_front()
    }

    /// Frees a batch that was taken and has been moved.
    pub fn release(&self, batch: Batch) {
        if let Batch::Journal(journal) = &batch {
            let _ = fs::remove_file(&journal.path);
        }
        lock(&self.state).backlog -= batch.length();
        self.changed.notify_all();
    }

    /// Returns the request's number.
    pub fn ask_for_copies(&self) -> u64 {
        self.copies_asked.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// For a process that is about to die, whose spool may never be read.
    pub fn wait_for_copies(&self) {
        let (request, began) = (self.ask_for_copies(), Instant::now());
        threads::mover().inspect(|mover| mover.wake());
        while self.copies_made.load(Ordering::Acquire) < request && began.elapsed() < CRASH_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn begin_exit(&self) {
        lock(&self.state).is_exiting = true;
        threads::mover().inspect(|mover| mover.wake());
    }

    pub fn is_exiting(&self) -> bool {
        lock(&self.state).is_exiting
    }

    /// For the mover, once it has moved all that an exiting process wrote.
    pub fn end_exit(&self) {
        lock(&self.state).is_done = true;
        self.changed.notify_all();
    }

    /// Waits for the last blocks to be moved, for as long as some are.
    pub fn wait_for_exit(&self) {
        loop {
            let moved = self.blocks_moved.load(Ordering::Relaxed);
            let waited = self.changed.wait_timeout_while(lock(&self.state), EXIT_PATIENCE, |state| !state.is_done);
            if waited.unwrap_or_else(PoisonError::into_inner).0.is_done {
                return;
            }
            let is_computing = || threads::with_own_descriptors(|| threads::mover().is_some_and(Sleeper::is_computing));
            if self.blocks_moved.load(Ordering::Relaxed) == moved && !is_computing() {
                let directory = self.directory.display();
                return warn_of_storage(format_args!(
                    "the trace directory does not answer; the rest is in {directory}"
                ));
            }
        }
    }
}
