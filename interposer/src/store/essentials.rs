//! The definitions without which no chunk can be read. Every segment starts with them, and the last ends with them.

use commtrace_format::{Definition, PathNode, ProcessId};

/// The most that a block of frames takes beyond the payloads of the blocks that it replaces.
const BLOCK_HEAD_LENGTH: u64 = 32;

#[derive(Default)]
pub struct Essentials {
    blocks: Vec<u8>,
    /// Each new call path comes in a block of its own, whose head is longer than its frames. They are repeated as one.
    frames: Vec<PathNode>,
    frames_length: u64,
}

impl Essentials {
    pub fn add(&mut self, definition: Option<&Definition>, head: &[u8], payload: &[u8]) {
        match definition {
            Some(Definition::Paths(first, frames)) if *first as usize == self.frames.len() + 1 => {
                self.frames_length += payload.len() as u64 + if self.frames.is_empty() { BLOCK_HEAD_LENGTH } else { 0 };
                self.frames.extend(frames);
            }
            _ => self.blocks.extend([head, payload].concat()),
        }
    }

    /// Of their blocks, or a little more.
    pub fn length(&self) -> u64 {
        self.blocks.len() as u64 + self.frames_length
    }

    pub fn to_blocks(&self, process: ProcessId) -> Vec<u8> {
        let mut blocks = self.blocks.clone();
        if !self.frames.is_empty() {
            Definition::Paths(1, self.frames.clone()).write(process, &mut blocks);
        }
        blocks
    }
}
