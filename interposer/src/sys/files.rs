//! Appending to a file without harm to the job.
//!
//! No descriptor is kept between writes. Where our threads cannot start, the job's do the writing, and programs close
//! descriptors that they do not own, and reuse the numbers.

use std::{
    fs::OpenOptions,
    io,
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::{Path, PathBuf},
};

use super::guard::without_write_signals;

pub struct AppendFile {
    pub path: PathBuf,
    pub length: u64,
}

impl AppendFile {
    /// The file is made by the first append.
    pub fn new(path: PathBuf) -> Self {
        Self { path, length: 0 }
    }

    /// Appends all of `parts` or nothing.
    pub fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let file = OpenOptions::new().write(true).create(self.length == 0).truncate(false).open(&self.path)?;
        let mut end = self.length;
        let written = without_write_signals(|| {
            parts.iter().try_for_each(|part| file.write_all_at(part, end).map(|()| end += part.len() as u64))
        });
        match written {
            Ok(()) => self.length = end,
            Err(_) if self.length == 0 => drop(std::fs::remove_file(&self.path)),
            Err(_) => drop(file.set_len(self.length)),
        }
        written
    }

    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        OpenOptions::new().write(true).open(&self.path)?.set_len(length)?;
        self.length = length;
        Ok(())
    }

    /// Writes `bytes` over what the file holds, which takes no new space. If it would have to grow and cannot, it
    /// stays.
    pub fn overwrite(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (over, beyond) = bytes.split_at(bytes.len().min(self.length as usize));
        self.append(&[beyond])?;
        let file = OpenOptions::new().write(true).open(&self.path)?;
        without_write_signals(|| file.write_all_at(over, 0))?;
        if self.length > bytes.len() as u64 {
            file.set_len(bytes.len() as u64)?;
            self.length = bytes.len() as u64;
        }
        Ok(())
    }

    /// Takes space for `length` more bytes, where the file system can.
    pub fn reserve(&self, length: u64) {
        let Ok(file) = OpenOptions::new().write(true).open(&self.path) else { return };
        let _ = without_write_signals(|| {
            // Safety: the descriptor is open.
            match unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, self.length as _, length as _) }
            {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        });
    }
}

pub fn file_name(stem: &Path, suffix: std::fmt::Arguments) -> PathBuf {
    let mut name = stem.as_os_str().to_owned();
    name.push(suffix.to_string());
    name.into()
}

/// Whether the same may well succeed later, when the process has a descriptor or memory to spare.
pub fn is_passing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT))
}
