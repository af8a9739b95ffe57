//! The buffers of a process's threads: making and mapping them, reading them back, and keeping a forked child out.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs::{self, File, OpenOptions},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    ptr::{NonNull, null_mut},
    sync::{
        Mutex,
        atomic::{AtomicPtr, AtomicU64, Ordering},
    },
};

use commtrace_format::{BUFFER_EXTENSION, BUFFER_FILE_SIZE, Buffer, BufferSnapshot, LocationId, ProcessId};
use commtrace_settings::Usage;

use crate::sys::{
    files::file_name,
    guard::{lock, without_write_signals},
};

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;

/// A list with no lock, because a forked child walks it.
struct Mapping {
    address: *mut libc::c_void,
    next: *mut Mapping,
}

static MAPPINGS: AtomicPtr<Mapping> = AtomicPtr::new(null_mut());

pub fn buffer_path(stem: &Path, location: LocationId) -> PathBuf {
    file_name(stem, format_args!(".{}.{BUFFER_EXTENSION}", location.0))
}

type Words = &'static [AtomicU64; BUFFER_FILE_SIZE / 8];

pub struct Buffers {
    process: ProcessId,
    /// The directory of their files, and the start of the names.
    stem: PathBuf,
    /// Those that the process's exit has not emptied yet, and whether each has a file.
    live: Mutex<BTreeMap<LocationId, (Words, bool)>>,
}

impl Buffers {
    pub fn new(process: ProcessId, stem: PathBuf) -> Self {
        Self { process, stem, live: Mutex::default() }
    }

    pub fn path(&self, location: LocationId) -> PathBuf {
        buffer_path(&self.stem, location)
    }

    /// What their files would take with one more.
    pub fn usage_with_another(&self) -> Usage {
        let files = lock(&self.live).values().filter(|(_, has_file)| *has_file).count() as u64 + 1;
        Usage { bytes: files * BUFFER_FILE_SIZE as u64, files }
    }

    pub fn create_in_file(&self, location: LocationId) -> io::Result<Buffer> {
        let path = self.path(location);
        let file = OpenOptions::new().read(true).write(true).create_new(true).open(&path)?;
        let memory = map_file(&file).inspect_err(|_| drop(fs::remove_file(path)))?;
        let mapping = Box::leak(Box::new(Mapping { address: memory.as_ptr().cast(), next: null_mut() }));
        let _ = MAPPINGS.fetch_update(Ordering::Release, Ordering::Relaxed, |first| {
            mapping.next = first;
            Some(&raw mut *mapping)
        });
        Ok(self.add(memory, location, true))
    }

    /// A buffer that a kill loses.
    pub fn create_in_memory(&self, location: LocationId) -> io::Result<Buffer> {
        Ok(self.add(map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?, location, false))
    }

    fn add(&self, memory: NonNull<u8>, location: LocationId, has_file: bool) -> Buffer {
        // Safety: the mapping is page-aligned, zeroed, of the right size and never unmapped. Only the buffer and the
        // pulse write to it.
        let (buffer, words) = unsafe { (Buffer::over(memory, self.process, location), memory.cast().as_ref()) };
        lock(&self.live).insert(location, (words, has_file));
        buffer
    }

    /// Reads them as another process would, so their threads may go on writing.
    pub fn snapshots(&self) -> Vec<BufferSnapshot> {
        let snapshot = |(words, _): (Words, bool)| {
            let Ok(snapshot) = BufferSnapshot::take(|offset, length| {
                let words = &words[offset / 8..(offset + length).div_ceil(8)];
                let mut bytes: Vec<_> =
                    words.iter().flat_map(|word| word.load(Ordering::Acquire).to_ne_bytes()).collect();
                bytes.truncate(length);
                Ok::<_, Infallible>(bytes)
            });
            snapshot
        };
        let live: Vec<_> = lock(&self.live).values().copied().collect();
        live.into_iter().filter_map(snapshot).collect()
    }

    /// For one whose records are in the process's file. Its thread may still use the memory.
    pub fn remove(&self, location: LocationId) {
        let removed = lock(&self.live).remove(&location);
        if let Some((_, true)) = removed {
            let _ = fs::remove_file(self.path(location));
        }
    }
}

fn map_file(file: &File) -> io::Result<NonNull<u8>> {
    // A store into a hole on a full disk would be a SIGBUS, so the space is taken now.
    // Safety: the descriptor is open.
    without_write_signals(|| match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, BUFFER_FILE_SIZE as _) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    })?;
    // The mapping keeps the lock for as long as the process lives, which tells readers whether it does.
    let _ = file.try_lock();
    map(libc::MAP_SHARED, file.as_raw_fd())
}

fn map(flags: libc::c_int, descriptor: libc::c_int) -> io::Result<NonNull<u8>> {
    // Safety: a new mapping, of no file or of one that is as long as it.
    let memory = unsafe { libc::mmap(null_mut(), BUFFER_FILE_SIZE, READ_WRITE, flags, descriptor, 0) };
    NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}

/// In a forked child, puts private memory where the parent's buffers were. The child may be inside a wrapper, and
/// return through it.
pub fn detach_buffers() {
    let mut next = MAPPINGS.swap(null_mut(), Ordering::Acquire);
    // Safety: the list's nodes are leaked, so they stay valid.
    while let Some(mapping) = unsafe { next.as_ref() } {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // Safety: it replaces exactly a mapping of ours.
        unsafe { libc::mmap(mapping.address, BUFFER_FILE_SIZE, READ_WRITE, flags, -1, 0) };
        next = mapping.next;
    }
}
