//! The files that hold a process's blocks, oldest first, and how far each has been summed up.

use std::{collections::VecDeque, fs, io, path::PathBuf};

use commtrace_format::FILE_EXTENSION;
use commtrace_settings::Usage;

use super::blocks::read_block;
use crate::sys::files::{AppendFile, file_name, is_out_of_space, is_passing};

pub struct Segment {
    pub file: AppendFile,
    /// Where the blocks end that repeat or sum up earlier segments.
    pub preamble_length: u64,
    pub has_calls: bool,
    /// Where the blocks end that have been summed up. Once that is all of them, the file can go.
    absorbed: u64,
    /// Two places between blocks, of which the first is at least `MIN_CUT` before the end unless it is the start.
    cuts: [u64; 2],
}

/// Space for what a process has to say of its end.
const MIN_CUT: u64 = 32 << 10;

impl Segment {
    fn new(file: AppendFile) -> Self {
        Self { preamble_length: file.length, has_calls: false, absorbed: file.length, cuts: [file.length; 2], file }
    }

    pub fn append(&mut self, blocks: &[&[u8]]) -> io::Result<()> {
        self.file.append(blocks)?;
        if self.file.length - self.cuts[1] >= MIN_CUT {
            self.cuts = [self.cuts[1], self.file.length];
        }
        Ok(())
    }

    /// Gives up the newest blocks, if they are a small part of it.
    pub fn cut_end(&mut self) -> bool {
        let length = self.cuts[0];
        length > self.absorbed.max(self.file.length / 4 * 3) && self.file.truncate(length).is_ok()
    }

    pub fn body_length(&self) -> u64 {
        self.file.length - self.preamble_length
    }
}

pub struct Segments {
    /// The directory and the start of each file's name.
    stem: PathBuf,
    /// Never empty.
    list: VecDeque<Segment>,
    started: u64,
}

impl Segments {
    pub fn new(stem: PathBuf) -> Self {
        let first = Segment::new(AppendFile::new(file_name(&stem, format_args!(".{FILE_EXTENSION}"))));
        Self { stem, list: [first].into(), started: 1 }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Segment> {
        self.list.iter()
    }

    pub fn newest(&mut self) -> &mut Segment {
        self.list.back_mut().expect("there is always a segment")
    }

    pub fn usage(&self) -> Usage {
        Usage { bytes: self.iter().map(|segment| segment.file.length).sum(), files: self.list.len() as u64 }
    }

    /// The oldest ones, as far as they are wholly summed up.
    pub fn summed_up(&self) -> impl Iterator<Item = &Segment> {
        self.iter().take_while(|segment| segment.absorbed >= segment.file.length)
    }

    /// Reads on through the blocks that start within the oldest `length` bytes. False if that takes more than `effort`
    /// bytes, and it stopped there.
    pub fn absorb(
        &mut self,
        mut length: u64,
        mut effort: u64,
        mut absorb: impl FnMut(&[u8], Vec<u8>),
    ) -> io::Result<bool> {
        for segment in &mut self.list {
            while segment.absorbed < length.min(segment.file.length) {
                if effort == 0 {
                    return Ok(false);
                }
                match read_block(&segment.file.path, segment.absorbed) {
                    Ok((head, payload)) => {
                        let read = (head.len() + payload.len()) as u64;
                        (segment.absorbed, effort) = (segment.absorbed + read, effort.saturating_sub(read));
                        absorb(&head, payload);
                    }
                    Err(error) if is_passing(&error) => return Err(error),
                    Err(_) => segment.absorbed = segment.file.length,
                }
            }
            length = length.saturating_sub(segment.file.length);
        }
        Ok(true)
    }

    /// Starts a segment with `preamble`, which stands in for the summed-up ones, and removes those.
    pub fn start(&mut self, preamble: &[u8]) -> io::Result<()> {
        let summed_up = self.summed_up().count();
        let mut file = AppendFile::new(file_name(&self.stem, format_args!(".{}.{FILE_EXTENSION}", self.started)));
        match file.append(&[preamble]) {
            Ok(()) => {
                self.started += 1;
                self.remove(summed_up);
            }
            // A full disk has space only where our own files are.
            Err(error) if summed_up > 0 && is_out_of_space(&error) => {
                self.remove(summed_up - 1);
                self.list[0].file.overwrite(preamble)?;
                file = self.list.pop_front().map_or(file, |segment| segment.file);
            }
            Err(error) => return Err(error),
        }
        debug!(Info, File, "started {}", file.path.display());
        self.list.push_back(Segment::new(file));
        Ok(())
    }

    fn remove(&mut self, count: usize) {
        self.list.drain(..count).for_each(|segment| drop(fs::remove_file(segment.file.path)));
    }
}
