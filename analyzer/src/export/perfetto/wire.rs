//! Protobuf's wire format, for events. A long trace has hundreds of millions of them, and prost's derived encoders
//! spent half of the export's instructions on measuring nested messages and on growing vectors byte by byte.

const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const LENGTH_DELIMITED: u32 = 2;

/// A few fields, encoded on the stack. `N` must be a power of two that they fit in.
pub(crate) struct Fields<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Fields<N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { bytes: [0; N], length: 0 }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        debug_assert!(self.length < N);
        self.bytes[self.length % N] = byte;
        self.length += 1;
    }

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.byte(value as u8 | 0x80);
            value >>= 7;
        }
        self.byte(value as u8);
    }

    #[inline(always)]
    pub(crate) fn number(&mut self, field: u32, value: u64) {
        self.varint((field << 3 | VARINT).into());
        self.varint(value);
    }

    #[inline(always)]
    pub(crate) fn fixed(&mut self, field: u32, value: u64) {
        self.varint((field << 3 | FIXED_64).into());
        value.to_le_bytes().into_iter().for_each(|byte| self.byte(byte));
    }

    /// Starts a nested message, whose `length` bytes must follow.
    #[inline(always)]
    pub(crate) fn open(&mut self, field: u32, length: usize) {
        self.varint((field << 3 | LENGTH_DELIMITED).into());
        self.varint(length as u64);
    }

    /// Adds a nested message of fewer than 128 bytes.
    #[inline(always)]
    pub(crate) fn nest(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.open(field, 0);
        let start = self.length;
        fill(self);
        self.bytes[(start - 1) % N] = (self.length - start) as u8;
    }

    /// Copies the whole array and drops the excess, which is faster than a copy of unknown length.
    #[inline(always)]
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        out.extend_from_slice(&self.bytes);
        out.truncate(end);
    }
}
