//! The calls that a thread has lately made twice, by their raw arguments. The next such call goes straight to its
//! slot in the chunk, past the look-ups of its handles, its call site and its signature.

use commtrace_format::Slot;

use super::location::activity;
use crate::{callsite::UserFrame, link::Entry};

const INDEX_BITS: u32 = 8;
const WORDS: usize = 9;
/// Where the outputs start, for a call whose key leaves space for them.
pub const OUTPUTS: usize = 6;
/// Later words of a key seldom differ alone.
const HASHED_WORDS: usize = 6;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Repeat {
    /// The chunk and the state of the process that it holds for. No stamp is 0.
    stamp: u64,
    return_address: usize,
    symbol: usize,
    /// The key, and then the raw outputs of a call that succeeded.
    pub words: [usize; WORDS],
    pub slot: Slot,
    /// For the layer's own use.
    pub note: u8,
    /// The version of the slot's results that the outputs gave.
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

/// How far beneath the open call an inner one is made. At the same distance it is inside that call, as it was before,
/// and not another user-level thread's.
#[inline(always)]
fn depth(entry: &Entry, outer: usize) -> usize {
    if outer == activity::IDLE { 0 } else { (outer & activity::STACK_POINTER).wrapping_sub(entry.stack_pointer) }
}

#[inline(always)]
fn index(entry: &Entry, depth: usize, key: &[usize]) -> usize {
    // Each word gets another weight, by steps that are one instruction each.
    let first = entry.return_address.wrapping_add(depth);
    let sum = key.iter().take(HASHED_WORDS).fold(first, |sum, word| sum.wrapping_mul(9).wrapping_add(*word));
    sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)
}

#[inline(always)]
fn symbol_word(entry: &Entry, depth: usize) -> usize {
    std::ptr::from_ref(entry.symbol).addr() ^ depth.rotate_left(32)
}

impl Repeats {
    /// `outer` is the activity that an inner call is made in, and else idle.
    #[inline(always)]
    pub fn find(&mut self, entry: &Entry, outer: usize, key: &[usize], stamp: u64) -> Option<&mut Repeat> {
        let depth = depth(entry, outer);
        let repeat = &mut self.0[index(entry, depth, key)];
        let is_same = repeat.stamp == stamp
            && repeat.return_address == entry.return_address
            && repeat.symbol == symbol_word(entry, depth)
            && key.iter().zip(&repeat.words).all(|(new, known)| new == known)
            // Safety: with the same stack pointer, the frame's word lies in the live part of this thread's stack.
            && repeat.binding.is_none_or(|(stack_pointer, frame)| stack_pointer == entry.stack_pointer && unsafe { frame.is_unchanged() });
        is_same.then_some(repeat)
    }

    pub fn clear(&mut self) {
        self.0.fill(Repeat::default());
    }

    pub fn insert(
        &mut self,
        entry: &Entry,
        outer: usize,
        (key, note): (&[usize], u8),
        stamp: u64,
        slot: Slot,
        frame: Option<UserFrame>,
    ) {
        let depth = depth(entry, outer);
        self.0[index(entry, depth, key)] = Repeat {
            stamp,
            return_address: entry.return_address,
            symbol: symbol_word(entry, depth),
            words: std::array::from_fn(|index| key.get(index).copied().unwrap_or(0)),
            slot,
            note,
            results_version: u32::MAX,
            binding: frame.map(|frame| (entry.stack_pointer, frame)),
        };
    }
}

const _: () = assert!(size_of::<Repeat>() == 128);
