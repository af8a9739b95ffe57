//! Numbers of varying length, for scratch files and the index.

use prost::encoding::{decode_varint, encode_varint};

#[derive(Default)]
pub(crate) struct Writer {
    bytes: Vec<u8>,
    last_time: i64,
}

impl Writer {
    #[inline(always)]
    pub(crate) fn number(&mut self, number: u64) {
        encode_varint(number, &mut self.bytes);
    }

    /// As its difference from the last.
    #[inline(always)]
    pub(crate) fn time(&mut self, time: i64) {
        let step = time - std::mem::replace(&mut self.last_time, time);
        self.number((step << 1 ^ step >> 63) as u64);
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// What follows can be read without it.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        std::mem::take(self).bytes
    }
}

/// For bytes whose checksum is right. Past their end it reads zeros.
#[derive(Default)]
pub(crate) struct Reader {
    bytes: Vec<u8>,
    at: usize,
    last_time: i64,
}

impl Reader {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.at >= self.bytes.len()
    }

    #[inline(always)]
    pub(crate) fn number(&mut self) -> u64 {
        let mut rest = &self.bytes[self.at..];
        // Most are short, and the library's function is not inlined.
        let number = match *rest {
            [low @ ..0x80, ref after @ ..] => {
                rest = after;
                low.into()
            }
            [low, high @ ..0x80, ref after @ ..] => {
                rest = after;
                u64::from(high) << 7 | u64::from(low & 0x7f)
            }
            _ => decode_varint(&mut rest).unwrap_or(0),
        };
        self.at = self.bytes.len() - rest.len();
        number
    }

    #[inline(always)]
    pub(crate) fn time(&mut self) -> i64 {
        let step = self.number();
        self.last_time += (step >> 1) as i64 ^ -((step & 1) as i64);
        self.last_time
    }
}
