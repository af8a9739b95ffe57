//! The file of a timeline: one gzip member (RFC 1952), whose pieces are each compressed by the thread that made them.
//!
//! A member for each piece would be simpler. But Perfetto holds 32 MiB for every member that it has read, so its 32-bit
//! engine runs out of memory after about 125 of them.

use std::{
    fs::File,
    io::{self, Write},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

use flate2::{Compression, Crc, write::DeflateEncoder};

/// DEFLATE, with no flags and no time, from an unknown system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_FINAL_BLOCK: [u8; 2] = [3, 0];

struct Member {
    file: File,
    /// The bytes that may still be written.
    capacity: u64,
    /// Of all the packets so far.
    checksum: Crc,
}

impl Member {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.capacity = self.capacity.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.file.write_all(bytes)
    }
}

/// Blocks that refer to nothing before them and end on a whole byte, so that any others may follow.
fn deflate_piece(packets: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::with_capacity(packets.len() / 3), Compression::fast());
    encoder.write_all(packets)?;
    encoder.flush_finish()
}

pub(crate) struct Output {
    /// The first error ends the writing.
    member: Mutex<io::Result<Member>>,
    sequences: AtomicU32,
    slices: AtomicU64,
    /// How much each sequence holds before it is written.
    pub piece_length: usize,
}

impl Output {
    pub(crate) fn new(file: File, max_bytes: u64, sequences: usize) -> Self {
        let mut member = Member { file, capacity: max_bytes, checksum: Crc::new() };
        Self {
            member: Mutex::new(member.append(&GZIP_HEADER).map(|()| member)),
            sequences: AtomicU32::new(0),
            slices: AtomicU64::new(0),
            piece_length: ((64 << 20) / sequences.max(1)).clamp(4 << 10, 256 << 10),
        }
    }

    pub(crate) fn next_sequence_id(&self) -> u32 {
        self.sequences.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn write(&self, packets: &[u8]) {
        if packets.is_empty() {
            return;
        }
        let (piece, mut checksum) = (deflate_piece(packets), Crc::new());
        checksum.update(packets);
        let mut member = self.member.lock().unwrap_or_else(PoisonError::into_inner);
        let append = |member: &mut Member| {
            member.checksum.combine(&checksum);
            member.append(&piece?)
        };
        if let Ok(Err(error)) = member.as_mut().map(append) {
            *member = Err(error);
        }
    }

    pub(crate) fn add_slices(&self, slices: u64) {
        self.slices.fetch_add(slices, Ordering::Relaxed);
    }

    /// Those of the sequences that have been flushed.
    pub(crate) fn slices(&self) -> u64 {
        self.slices.load(Ordering::Relaxed)
    }

    pub(crate) fn finish(&self) -> io::Result<()> {
        let mut member = self.member.lock().unwrap_or_else(PoisonError::into_inner);
        let mut member = std::mem::replace(&mut *member, Err(io::ErrorKind::BrokenPipe.into()))?;
        let (sum, length) = (member.checksum.sum().to_le_bytes(), member.checksum.amount().to_le_bytes());
        member.append(&[&EMPTY_FINAL_BLOCK[..], &sum, &length].concat())
    }
}
