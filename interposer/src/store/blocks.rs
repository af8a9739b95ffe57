//! Reads back the blocks that this process has written.

use std::{io, os::unix::fs::FileExt, path::Path};

use commtrace_format::{Block, HEAD_MAX};

/// The head and the payload of each block that this process put into `bytes`.
pub fn blocks(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let block = Block::parse(bytes).ok()?;
        let (head, rest) = bytes.split_at(block.head_length());
        let payload;
        (payload, bytes) = rest.split_at_checked(block.payload_length as usize)?;
        Some((head, payload))
    })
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
