//! A first look at a chunk, after which a reader needs only a part of it in memory, and only the signatures that it
//! will meet again. With many thousands of locations open at once, whole chunks would be most of a reader's memory.

use std::ops::Range;

use crate::{
    Malformed,
    record::{RecordReader, SLOT_BITS, kind},
};

#[derive(Default)]
pub struct Outline {
    /// Where each part ends.
    ends: Vec<usize>,
    /// By signature: the last part that needs it.
    last_parts: Vec<u8>,
    /// The signatures of the calls that are open, while the outline is made.
    open: Vec<u32>,
}

impl Outline {
    /// Parts are at least `length` bytes long. The chunk is given back.
    pub fn of(records: Vec<u8>, length: usize) -> (Self, Vec<u8>) {
        let length = length.max(records.len().div_ceil(u8::MAX.into()));
        let (mut outline, mut input) = (Self::default(), RecordReader { bytes: records, at: 0 });
        // The reader stops at a malformed record too, which is then in the last part.
        while let Ok(is_exit) = outline.pass_record(&mut input) {
            // Polls are aligned from the chunk's start, and an entry at a chunk's end has a meaning of its own.
            if is_exit && input.at % 8 == 0 && input.at - outline.ends.last().unwrap_or(&0) >= length {
                outline.ends.extend(input.peek().map(|_| input.at));
            }
        }
        outline.ends.push(input.bytes.len());
        outline.last_parts.shrink_to_fit();
        (Self { open: Vec::new(), ..outline }, input.bytes)
    }

    /// Its bytes in the chunk.
    pub fn part(&self, part: usize) -> Option<Range<usize>> {
        let end = *self.ends.get(part)?;
        Some(part.checked_sub(1).map_or(0, |before| self.ends[before])..end)
    }

    pub(crate) fn needs(&self, part: usize, slot: u32) -> bool {
        self.last_parts.get(slot as usize).is_some_and(|&last| usize::from(last) >= part)
    }

    #[inline(always)]
    fn mark(&mut self, slot: Option<u32>) {
        if let Some(last) = slot.and_then(|slot| self.last_parts.get_mut(slot as usize)) {
            *last = self.ends.len() as u8;
        }
    }

    #[inline(always)]
    fn enter(&mut self, slot: u32) -> bool {
        self.mark(Some(slot));
        self.open.push(slot);
        false
    }

    #[inline(always)]
    fn exit(&mut self) -> bool {
        let slot = self.open.pop();
        self.mark(slot);
        true
    }

    /// Returns whether it ended a call. The chunk's end is an error.
    #[inline(always)]
    fn pass_record(&mut self, input: &mut RecordReader) -> Result<bool, Malformed> {
        let first = input.peek().ok_or(Malformed)?;
        if first & 1 == 1 {
            return input.skip(2).map(|()| self.exit());
        }
        if first & 2 == 2 {
            return Ok(self.enter(u32::from_le_bytes(input.array()?) >> 2 & ((1 << SLOT_BITS) - 1)));
        }
        input.at += 1;
        match first {
            kind::SITE | kind::SIMILAR_SITE => input.skip_varints(3)?,
            kind::THREAD => input.skip_varints(1)?,
            kind::SIGNATURE => {
                input.skip_varints(1).and_then(|()| input.skip_differences())?;
                self.last_parts.push(0);
            }
            kind::VALUES => input.skip_varints(1).and_then(|()| input.skip_differences())?,
            kind::LONG_ENTER => {
                let slot = input.number()?;
                return input.skip_varints(1).map(|()| self.enter(slot));
            }
            kind::LONG_EXIT => return input.skip_varints(1).map(|()| self.exit()),
            kind::EXIT_WITH_RESULTS => {
                return input.skip_varints(1).and_then(|()| input.skip_differences()).map(|()| self.exit());
            }
            kind::POLLS => return input.skip(input.at.next_multiple_of(8) - input.at + 24).map(|()| self.exit()),
            kind::FIRST_SKIPPABLE.. => input.number().and_then(|length| input.skip(length))?,
            _ => return Err(Malformed),
        }
        Ok(false)
    }
}
