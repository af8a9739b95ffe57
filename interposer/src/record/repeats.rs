//! The calls that a thread has lately made twice, by their raw arguments. One that comes again goes straight to its slot
//! in the chunk, past the look-ups of its handles, its call site and its signature.

use commtrace_format::Slot;

use super::caller::UserFrame;
use crate::link::Entry;

const INDEX_BITS: u32 = 8;
const MAX_KEY_LENGTH: usize = 6;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Repeat {
    /// The chunk and the state of the process that it holds for. No stamp is 0.
    stamp: u64,
    return_address: usize,
    symbol: usize,
    key: [usize; MAX_KEY_LENGTH],
    pub slot: Slot,
    /// The raw outputs of a call that succeeded, and the version of the slot's results that they gave.
    pub outputs: [u64; 3],
    pub results_version: u32,
    /// Behind a language binding: the stack pointer of the call, and where above it the user's frame was.
    binding: Option<(usize, UserFrame)>,
}

/// On the heap from the start, since a thread of the job may have a small stack.
pub struct Repeats(Box<[Repeat; 1 << INDEX_BITS]>);

impl Default for Repeats {
    fn default() -> Self {
        let repeats = vec![Repeat::default(); 1 << INDEX_BITS];
        Self(repeats.try_into().unwrap_or_else(|_| unreachable!("the vector has that length")))
    }
}

#[inline(always)]
fn index(entry: &Entry, key: &[usize]) -> usize {
    // Each word gets another weight, by steps that are one instruction each.
    let sum = key.iter().fold(entry.return_address, |sum, word| sum.wrapping_mul(9).wrapping_add(*word));
    sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)
}

impl Repeats {
    #[inline(always)]
    pub fn find(&mut self, entry: &Entry, key: &[usize], stamp: u64) -> Option<&mut Repeat> {
        let repeat = &mut self.0[index(entry, key)];
        let is_same = repeat.stamp == stamp
            && repeat.return_address == entry.return_address
            && repeat.symbol == std::ptr::from_ref(entry.symbol).addr()
            && key.iter().zip(&repeat.key).all(|(new, known)| new == known)
            // Safety: with the same stack pointer, the frame's word lies in the live part of this thread's stack.
            && repeat.binding.is_none_or(|(stack_pointer, frame)| stack_pointer == entry.stack_pointer && unsafe { frame.is_unchanged() });
        is_same.then_some(repeat)
    }

    pub fn clear(&mut self) {
        self.0.fill(Repeat::default());
    }

    pub fn insert(&mut self, entry: &Entry, key: &[usize], stamp: u64, slot: Slot, frame: Option<UserFrame>) {
        self.0[index(entry, key)] = Repeat {
            stamp,
            return_address: entry.return_address,
            symbol: std::ptr::from_ref(entry.symbol).addr(),
            key: std::array::from_fn(|index| key.get(index).copied().unwrap_or(0)),
            slot,
            outputs: [0; 3],
            results_version: u32::MAX,
            binding: frame.map(|frame| (entry.stack_pointer, frame)),
        };
    }
}
