//! Buffer files: making and mapping them, reading them back, and keeping a forked child out of them.

use std::{
    fs::{File, OpenOptions},
    io,
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::Path,
    ptr::{NonNull, null_mut},
    sync::atomic::{AtomicPtr, Ordering},
};

use commtrace_format::{BUFFER_FILE_SIZE, Buffer, BufferSnapshot, LaneId, ProcessId};

use crate::shield::without_write_signals;

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;

/// A list with no lock, because a forked child walks it.
struct Mapping {
    address: *mut libc::c_void,
    next: *mut Mapping,
}

static MAPPINGS: AtomicPtr<Mapping> = AtomicPtr::new(null_mut());

pub fn create(path: &Path, process: ProcessId, lane: LaneId) -> io::Result<Buffer> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).open(path)?;
    let memory = map(&file).inspect_err(|_| drop(std::fs::remove_file(path)))?;
    let mapping = Box::leak(Box::new(Mapping { address: memory.as_ptr().cast(), next: null_mut() }));
    let _ = MAPPINGS.fetch_update(Ordering::Release, Ordering::Relaxed, |first| {
        mapping.next = first;
        Some(&raw mut *mapping)
    });
    // Safety: the mapping is page-aligned, zeroed, of the right size, never unmapped, and ours alone.
    Ok(unsafe { Buffer::over(memory, process, lane) })
}

fn map(file: &File) -> io::Result<NonNull<u8>> {
    // A store into a hole on a full disk would be a SIGBUS, so the space is taken now.
    // Safety: the descriptor is open.
    without_write_signals(|| match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, BUFFER_FILE_SIZE as _) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    })?;
    // The mapping keeps the lock for as long as the process lives, which tells readers whether it does.
    let _ = file.try_lock_shared();
    // Safety: a new mapping of a file that is as long as it.
    let memory = unsafe { libc::mmap(null_mut(), BUFFER_FILE_SIZE, READ_WRITE, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}

/// In a forked child, puts private memory where the parent's buffers were. The child may be inside a wrapper, and
/// return through it.
pub fn detach_all() {
    let mut next = MAPPINGS.swap(null_mut(), Ordering::Acquire);
    // Safety: the list's nodes are leaked, so they stay valid.
    while let Some(mapping) = unsafe { next.as_ref() } {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // Safety: it replaces exactly a mapping of ours.
        unsafe { libc::mmap(mapping.address, BUFFER_FILE_SIZE, READ_WRITE, flags, -1, 0) };
        next = mapping.next;
    }
}

/// Reads through the file, as another process would, so the lane's thread may go on writing.
pub fn snapshot(path: &Path) -> io::Result<Option<BufferSnapshot>> {
    let file = File::open(path)?;
    BufferSnapshot::take(|offset, length| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset as u64).map(|()| bytes)
    })
}
