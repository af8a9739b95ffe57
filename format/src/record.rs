//! The bytes of the records inside a chunk.
//!
//! A record's first byte tells its form. Low bit 1: a two-byte exit. Low bits 10: a four-byte entry. Low bits 00: one
//! of the kinds below.

pub(crate) const SLOT_BITS: u32 = 12;
pub(crate) const SHORT_ENTER_TICKS: u64 = 1 << (30 - SLOT_BITS);
pub(crate) const SHORT_EXIT_TICKS: u64 = 1 << 15;
/// A poll counter is one word: the count, and above it the ticks from the first poll's entry to the last one's exit.
pub(crate) const POLL_COUNT_BITS: u32 = 28;

pub(crate) mod kind {
    pub const SITE: u8 = 1 << 2;
    pub const SIGNATURE: u8 = 2 << 2;
    pub const LONG_ENTER: u8 = 3 << 2;
    pub const LONG_EXIT: u8 = 4 << 2;
    pub const EXIT_WITH_RESULTS: u8 = 5 << 2;
    pub const POLLS: u8 = 6 << 2;
    pub const THREAD: u8 = 7 << 2;
    pub const SIMILAR_SITE: u8 = 8 << 2;
    pub const VALUES: u8 = 9 << 2;
    /// Kinds from here on start with their length, so that a reader can skip the ones it does not know.
    pub const FIRST_SKIPPABLE: u8 = 32 << 2;
    pub const REQUEST_LIST: u8 = FIRST_SKIPPABLE;
}

/// The most bytes that the records of one entry or one exit take, given its number of words.
pub(crate) const fn worst_case_length(words: usize) -> usize {
    96 + words * 10 + words / 8
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;

pub(crate) struct RecordWriter<'a> {
    pub bytes: &'a mut [u8],
    pub at: usize,
}

impl RecordWriter<'_> {
    #[inline(always)]
    pub fn byte(&mut self, value: u8) {
        self.bytes[self.at] = value;
        self.at += 1;
    }

    #[inline(always)]
    pub fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.byte(value as u8 | 0x80);
            value >>= 7;
        }
        self.byte(value as u8);
    }

    /// A zigzag varint.
    #[inline(always)]
    pub fn signed(&mut self, value: u64) {
        self.varint(value << 1 ^ ((value as i64) >> 63) as u64);
    }

    pub fn word(&mut self, value: u64) {
        self.bytes[self.at..self.at + 8].copy_from_slice(&value.to_le_bytes());
        self.at += 8;
    }

    /// Writes the length, then for each eight words a mask of those that differ from `base`, and their differences.
    #[inline(always)]
    pub fn differences(&mut self, words: &[u64], base: &[u64]) {
        self.varint(words.len() as u64);
        // The usual case, which unrolls where the number of words is known.
        if (1..=8).contains(&words.len()) && base.len() == words.len() {
            return self.group(words.iter().zip(base).map(|(word, base)| word.wrapping_sub(*base)));
        }
        self.long_differences(words, base);
    }

    #[inline(always)]
    fn long_differences(&mut self, words: &[u64], base: &[u64]) {
        for (group, words) in words.chunks(8).enumerate() {
            let base = base.get(group * 8..).unwrap_or_default().iter().chain(std::iter::repeat(&0));
            self.group(words.iter().zip(base).map(|(word, base)| word.wrapping_sub(*base)));
        }
    }

    #[inline(always)]
    fn group(&mut self, differences: impl Iterator<Item = u64>) {
        let (mask_at, mut mask) = (self.at, 0);
        self.at += 1;
        for (bit, difference) in differences.enumerate() {
            if difference != 0 {
                mask |= 1 << bit;
                self.signed(difference);
            }
        }
        self.bytes[mask_at] = mask;
    }
}

#[derive(Default)]
pub(crate) struct RecordReader {
    pub bytes: Vec<u8>,
    pub at: usize,
}

impl RecordReader {
    #[inline(always)]
    pub fn peek(&self) -> Option<u8> {
        self.bytes.get(self.at).copied()
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let array = *self.bytes.get(self.at..).and_then(<[u8]>::first_chunk).ok_or(Malformed)?;
        self.at += N;
        Ok(array)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Result<u64, Malformed> {
        let zigzag = self.varint()?;
        Ok(zigzag >> 1 ^ (zigzag & 1).wrapping_neg())
    }

    #[inline(always)]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        self.varint()?.try_into().map_err(|_| Malformed)
    }

    pub fn skip(&mut self, length: usize) -> Result<(), Malformed> {
        self.at = self.at.checked_add(length).filter(|&end| end <= self.bytes.len()).ok_or(Malformed)?;
        Ok(())
    }

    pub fn skip_varints(&mut self, count: u32) -> Result<(), Malformed> {
        (0..count).try_for_each(|_| self.varint().map(drop))
    }

    pub fn skip_differences(&mut self) -> Result<(), Malformed> {
        for _ in 0..self.number::<u32>()?.div_ceil(8) {
            let [mask] = self.array()?;
            self.skip_varints(mask.count_ones())?;
        }
        Ok(())
    }

    /// Reads what [`RecordWriter::differences`] wrote against `base`, onto the end of `arena`.
    #[inline(always)]
    pub fn differences(&mut self, arena: &mut Vec<u64>, base: Span) -> Result<Span, Malformed> {
        let length: u32 = self.number()?;
        // Eight words take at least a byte, so a damaged length cannot claim much memory.
        if length as usize / 8 > self.bytes.len() - self.at {
            return Err(Malformed);
        }
        let span = Span { start: arena.len().try_into().map_err(|_| Malformed)?, length };
        arena.extend_from_within(Span { length: length.min(base.length), ..base }.range());
        arena.resize(span.range().end, 0);
        for words in arena[span.range()].chunks_mut(8) {
            let [mut mask] = self.array()?;
            while mask != 0 {
                let word = words.get_mut(mask.trailing_zeros() as usize).ok_or(Malformed)?;
                *word = word.wrapping_add(self.signed()?);
                mask &= mask - 1;
            }
        }
        Ok(span)
    }
}

/// Words in an arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub start: u32,
    pub length: u32,
}

impl Span {
    #[inline(always)]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

/// Text as argument words, eight bytes to a word and padded with NULs.
pub fn pack_text(text: &[u8]) -> impl Iterator<Item = u64> {
    text.chunks(8).map(|bytes| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

pub fn unpack_text(words: &[u64]) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
