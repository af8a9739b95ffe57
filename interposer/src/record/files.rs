//! Appending to a file without harm to the job.
//!
//! No descriptor is kept between writes: programs close descriptors that they do not own, and reuse the numbers.

use std::{
    fs::OpenOptions,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use commtrace_format::{Block, HEAD_MAX};

use crate::shield::without_write_signals;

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
}

/// Reads back the head and the payload of a block that this process wrote at `offset`.
pub fn read_block(path: &Path, offset: u64) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let file = std::fs::File::open(path)?;
    let mut head = vec![0; HEAD_MAX];
    file.read_at(&mut head, offset)?;
    let block = Block::parse(&head).map_err(|_| io::ErrorKind::InvalidData)?;
    let (head_length, checksum) = (block.head_length(), block.payload_checksum);
    let mut payload = vec![0; block.payload_length as usize];
    file.read_exact_at(&mut payload, offset + head_length as u64)?;
    head.truncate(head_length);
    if Block::checksum(&payload) == checksum { Ok((head, payload)) } else { Err(io::ErrorKind::InvalidData.into()) }
}
