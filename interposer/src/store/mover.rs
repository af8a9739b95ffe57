//! Moves what is in the spool to the trace directory, and copies each buffer there once a second.

use std::{
    collections::BTreeMap,
    fs::{self, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::SystemTime,
};

use commtrace_format::{Block, BufferSnapshot, LocationId, StorageEvent, Trailer};
use commtrace_settings::Usage;

use super::{
    blocks::{blocks, read_block},
    directory::Store,
    mapping::{Buffers, buffer_path},
    spool::{Batch, Spool},
};
use crate::sys::{
    config::config,
    files::{file_name, is_passing},
    guard::without_write_signals,
    log::warn_of_storage,
    sleeper::Next,
};

/// An idle thread's pulse is copied after a tenth of the time that it has been idle, to spare the file server.
const PULSE_SECONDS: [u64; 2] = [1, 10];

pub struct Mover {
    store: Store,
    /// The trace directory and the start of each file's name.
    stem: PathBuf,
    /// A batch that could not be read to its end, and how far it has been moved.
    unfinished: Option<(Batch, u64)>,
    copies: BTreeMap<LocationId, BufferCopy>,
    /// The second of wall time in which they were last made.
    copied_at: Option<u64>,
    has_directory: bool,
    all_written: bool,
    is_done: bool,
}

/// What the trace directory has of a buffer.
struct BufferCopy {
    /// Of all but the trailer. While it stays the same, only the trailer is written.
    checksum: u32,
    /// In seconds of wall time.
    changed_at: u64,
    next_pulse_at: u64,
}

fn this_second() -> Option<u64> {
    Some(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
}

impl Mover {
    pub fn new(store: Store, stem: PathBuf) -> Self {
        Self {
            store,
            stem,
            unfinished: None,
            copies: BTreeMap::new(),
            copied_at: None,
            has_directory: false,
            all_written: true,
            is_done: false,
        }
    }

    /// For a process whose own threads have to do the moving.
    pub fn is_due(&self, spool: &Spool) -> bool {
        self.has_directory && spool.waiting() > 1 || spool.is_exiting() || self.copied_at != this_second()
    }

    pub fn step(&mut self, spool: &Spool, buffers: &Buffers) -> Next {
        let requests = spool.copies_asked.load(Ordering::Acquire);
        let is_asked = requests > spool.copies_made.load(Ordering::Relaxed);
        let next = if self.is_done { Next::Second } else { self.move_all(spool, buffers, is_asked) };
        spool.copies_made.store(requests, Ordering::Release);
        next
    }

    fn move_all(&mut self, spool: &Spool, buffers: &Buffers, is_asked: bool) -> Next {
        let is_exiting = spool.is_exiting();
        if !self.has_directory
            && let Err(error) = config().dir.create()
        {
            return self.go_without_directory(spool, &error, is_exiting);
        }
        self.has_directory = true;
        let copies_are_due =
            std::mem::replace(&mut self.copied_at, this_second()) != self.copied_at || is_exiting || is_asked;
        // Buffers are read first and written last, so that every chunk before theirs is there ahead of them.
        let mut snapshots = if copies_are_due { buffers.snapshots() } else { Vec::new() };
        self.move_batches(spool);
        let mut usage = Usage::default();
        for snapshot in &mut snapshots {
            let (location, length) = (snapshot.header.location, BufferSnapshot::HEADER_SIZE + snapshot.records.len());
            let more = Usage { bytes: usage.bytes + (length + Trailer::SIZE) as u64, files: usage.files + 1 };
            if self.store.admit(more) {
                usage = more;
                self.copy_buffer(snapshot, is_asked);
            } else if self.copies.remove(&location).is_some() {
                let _ = fs::remove_file(buffer_path(&self.stem, location));
            }
        }
        if !is_exiting {
            return self.store.tend();
        }
        // After a failure the old copies may be the only sign of how much was lost.
        if self.all_written && snapshots.is_empty() {
            self.copies.keys().for_each(|&location| drop(fs::remove_file(buffer_path(&self.stem, location))));
        }
        self.store.finish();
        if self.unfinished.is_none() {
            let _ = fs::remove_dir_all(&spool.directory);
        }
        self.is_done = true;
        spool.end_exit();
        Next::Second
    }

    /// The server may come back, so calls stay in the spool for as long as the process lives.
    fn go_without_directory(&mut self, spool: &Spool, error: &io::Error, is_exiting: bool) -> Next {
        let directory = config().dir.path().display();
        warn_of_storage(format_args!("cannot write the trace in {directory}, so calls may be lost: {error}"));
        self.copied_at = this_second();
        if is_exiting {
            let _ = fs::remove_dir_all(&spool.directory);
            self.is_done = true;
            spool.end_exit();
        }
        Next::Second
    }

    fn move_batches(&mut self, spool: &Spool) {
        for _ in 0..spool.waiting() + usize::from(self.unfinished.is_some()) {
            let Some((batch, mut offset)) = self.unfinished.take().or_else(|| Some((spool.take()?, 0))) else { return };
            match &batch {
                Batch::OnHeap(bytes) => blocks(bytes).for_each(|(head, payload)| self.move_block(spool, head, payload)),
                Batch::Journal(journal) => {
                    while offset < journal.length {
                        match read_block(&journal.path, offset) {
                            Ok((head, payload)) => {
                                offset += (head.len() + payload.len()) as u64;
                                self.move_block(spool, &head, &payload);
                            }
                            Err(error) if is_passing(&error) => return self.unfinished = Some((batch, offset)),
                            Err(error) => {
                                self.tell_failure(&journal.path, &error);
                                break;
                            }
                        }
                    }
                }
            }
            spool.release(batch);
        }
    }

    fn move_block(&mut self, spool: &Spool, head: &[u8], payload: &[u8]) {
        self.all_written &= self.store.append(head, payload);
        spool.blocks_moved.fetch_add(1, Ordering::Relaxed);
    }

    fn tell_failure(&mut self, journal: &Path, error: &io::Error) {
        warn_of_storage(format_args!("cannot read {}, so calls are lost: {error}", journal.display()));
        self.store.note(StorageEvent::Failed(error.raw_os_error().unwrap_or(libc::EIO)));
        self.all_written = false;
    }

    fn copy_buffer(&mut self, snapshot: &mut BufferSnapshot, is_asked: bool) {
        let (location, now) = (snapshot.header.location, self.copied_at.unwrap_or(0));
        let trailer_at = BufferSnapshot::HEADER_SIZE + snapshot.records.len();
        let checksum = Block::checksum(&snapshot.to_image()[..trailer_at]);
        let same = self.copies.get(&location).filter(|copy| copy.checksum == checksum);
        let changed_at = same.map_or(now, |copy| copy.changed_at);
        let seconds = (now.saturating_sub(changed_at) / 10).clamp(PULSE_SECONDS[0], PULSE_SECONDS[1]);
        // A wall clock that is set back must not hold the pulse up.
        if same.is_some_and(|copy| (now + 1..=now + seconds).contains(&copy.next_pulse_at)) && !is_asked {
            return;
        }
        if let Some(pulse) = snapshot.pulse.as_mut().filter(|pulse| pulse.period_ns > 0) {
            pulse.period_ns += seconds * 1_000_000_000;
        }
        let (path, image) = (buffer_path(&self.stem, location), snapshot.to_image());
        let write_trailer =
            || OpenOptions::new().write(true).open(&path)?.write_all_at(&image[trailer_at..], trailer_at as u64);
        let write_all = || {
            let scratch = file_name(&path, format_args!(".new"));
            let written = fs::write(&scratch, &image).and_then(|()| fs::rename(&scratch, &path));
            written.inspect_err(|_| drop(fs::remove_file(&scratch)))
        };
        if without_write_signals(|| if same.is_some() { write_trailer() } else { write_all() }).is_ok() {
            self.copies.insert(location, BufferCopy { checksum, changed_at, next_pulse_at: now + seconds });
        }
    }
}
