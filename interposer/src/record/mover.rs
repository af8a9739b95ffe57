//! Moves what is in the spool to the trace directory, and copies each buffer there once a second.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::SystemTime,
};

use commtrace_format::{Block, LaneId, StorageEvent};
use commtrace_settings::Usage;

use super::{
    files::{blocks, file_name, is_passing, read_block},
    mapping::{Buffers, buffer_path},
    sleeper::Next,
    spool::{Batch, Spool},
    store::Store,
};
use crate::{config::config, log::warn_of_storage, shield::without_write_signals};

pub struct Mover {
    store: Store,
    /// The trace directory and the start of each file's name.
    stem: PathBuf,
    /// A batch that could not be read to its end, and how far it has been moved.
    unfinished: Option<(Batch, u64)>,
    /// The checksum of each buffer's last copy, so that an idle rank causes no traffic.
    copies: BTreeMap<LaneId, u32>,
    /// The second of wall time in which they were last made.
    copied_at: Option<u64>,
    has_directory: bool,
    all_written: bool,
    is_done: bool,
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
        spool.waiting() > 1 || spool.is_exiting() || self.copied_at != this_second()
    }

    pub fn step(&mut self, spool: &Spool, buffers: &Buffers) -> Next {
        if self.is_done {
            return Next::Second;
        }
        if !self.has_directory {
            self.has_directory =
                fs::create_dir_all(&config().dir).inspect_err(|error| self.store.tell_failure(error)).is_ok();
        }
        let is_exiting = spool.is_exiting();
        let copies_are_due = std::mem::replace(&mut self.copied_at, this_second()) != self.copied_at || is_exiting;
        // Buffers are read first and written last, so that every chunk before theirs is there ahead of them.
        let snapshots = if copies_are_due { buffers.snapshots() } else { Vec::new() };
        self.move_batches(spool);
        let mut usage = Usage::default();
        for snapshot in &snapshots {
            let (lane, image) = (snapshot.header.lane, snapshot.to_image());
            let more = Usage { bytes: usage.bytes + image.len() as u64, files: usage.files + 1 };
            if self.store.admit(more) {
                usage = more;
                self.copy_buffer(lane, &image);
            } else if self.copies.remove(&lane).is_some() {
                let _ = fs::remove_file(buffer_path(&self.stem, lane));
            }
        }
        if !is_exiting {
            return self.store.tend();
        }
        // After a failure the old copies may be the only sign of how much was lost.
        if self.all_written && snapshots.is_empty() {
            self.copies.keys().for_each(|&lane| drop(fs::remove_file(buffer_path(&self.stem, lane))));
        }
        self.store.finish();
        if self.unfinished.is_none() {
            let _ = fs::remove_dir_all(&spool.directory);
        }
        self.is_done = true;
        spool.end_exit();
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

    fn copy_buffer(&mut self, lane: LaneId, image: &[u8]) {
        let checksum = Block::checksum(image);
        if self.copies.get(&lane) != Some(&checksum) {
            let path = buffer_path(&self.stem, lane);
            let scratch = file_name(&path, format_args!(".new"));
            match without_write_signals(|| fs::write(&scratch, image)).and_then(|()| fs::rename(&scratch, path)) {
                Ok(()) => drop(self.copies.insert(lane, checksum)),
                Err(_) => drop(fs::remove_file(scratch)),
            }
        }
    }
}
