//! The calls that a thread has lately made twice, by their raw arguments. The next such call goes straight to its
//! slot in the chunk, past the look-ups of its handles, its call path and its signature.
//!
//! Most programs make their calls in the same order again and again. So each repeat knows which came after it last time,
//! and that one is tried before any hash is worked out.
//!
//! Where a caller's arguments never come again, a *variation* is remembered instead. Its key has only the words that stay.

use std::ptr::NonNull;

use commtrace_format::Slot;

use super::location::activity;
use crate::{callsite::KnownPath, link::Entry};

const INDEX_BITS: u32 = 8;
const WORDS: usize = 9;
/// Where the outputs start, for a call whose key leaves space for them.
pub const OUTPUTS: usize = 6;
/// Later words of a key seldom differ alone.
const HASHED_WORDS: usize = 6;
/// After so many new calls in a row, a loop that came round again would not be recognized anyway.
const NEW_CALLS_TO_VARY: u16 = 1024;

#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub struct Repeat {
    /// The chunk and the state of the process that it holds for. No stamp is 0.
    stamp: u64,
    symbol: usize,
    /// Where on the stack it was last made.
    path: KnownPath,
    next: NonNull<Repeat>,
    /// The key, and then the raw outputs of a call that succeeded.
    pub words: [usize; WORDS],
    pub slot: Slot,
    /// For the layer's own use.
    pub note: u8,
    /// The version of the slot's results that the outputs gave.
    pub results_version: u32,
}

/// What a call is compared by, apart from its path.
#[derive(Clone, Copy)]
pub struct CallKey<'a> {
    pub stamp: u64,
    pub entry: &'a Entry,
    /// The activity that an inner call is made in, and else idle.
    pub outer: usize,
    pub words: &'a [usize],
    pub is_variation: bool,
}

/// The table is on the heap, since a thread of the job may have a small stack. Like its location, it is never freed.
pub struct Repeats {
    table: NonNull<Repeat>,
    last: NonNull<Repeat>,
    /// The one that `last` leads to.
    next: NonNull<Repeat>,
    /// By a hash of a return address: whether a call from there has ever repeated.
    has_repeated: [bool; 1 << u8::BITS],
    /// By the same hash: how many calls in a row have been new. It wraps, and repeats are then looked for again.
    new_calls: [u16; 1 << u8::BITS],
}

// Safety: all its pointers lead into its own table.
unsafe impl Send for Repeats {}

impl Default for Repeats {
    fn default() -> Self {
        let table = NonNull::from(Box::leak(Box::<[Repeat]>::new_uninit_slice(1 << INDEX_BITS))).cast();
        let mut repeats = Self { table, last: table, next: table, has_repeated: [false; _], new_calls: [0; _] };
        repeats.clear();
        repeats
    }
}

impl CallKey<'_> {
    /// How far beneath the open call an inner one is made. At the same distance it is inside that call, as it was before,
    /// and not another user-level thread's.
    #[inline(always)]
    fn depth(self) -> usize {
        match self.outer {
            activity::IDLE => 0,
            outer => (outer & activity::STACK_POINTER).wrapping_sub(self.entry.stack_pointer),
        }
    }

    #[inline(always)]
    fn index(self, site: u64) -> usize {
        // Each word gets another weight, by steps that are one instruction each.
        let first = (site as usize).wrapping_add(self.depth());
        let sum = self.words.iter().take(HASHED_WORDS).fold(first, |sum, word| sum.wrapping_mul(9).wrapping_add(*word));
        sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)
    }

    #[inline(always)]
    fn caller(self) -> usize {
        usize::from(self.entry.return_address as u8 ^ (self.entry.return_address >> 8) as u8)
    }

    #[inline(always)]
    fn symbol(self) -> usize {
        std::ptr::from_ref(self.entry.symbol).addr() ^ self.depth().rotate_left(32) ^ usize::from(self.is_variation)
    }

    #[inline(always)]
    fn has_function_of(self, repeat: &Repeat) -> bool {
        repeat.symbol == self.symbol() && repeat.stamp == self.stamp
    }

    #[inline(always)]
    fn has_words_of(self, repeat: &Repeat) -> bool {
        self.words.iter().zip(&repeat.words).all(|(new, known)| new == known)
    }
}

pub struct NextRepeat(NonNull<Repeat>);

impl NextRepeat {
    /// The repeat, if this is its call.
    #[inline(always)]
    pub fn confirm(self, key: CallKey) -> Option<NonNull<Repeat>> {
        // Safety: it lies in a table, which is cleared when the paths forget their stacks.
        unsafe { key.has_words_of(self.0.as_ref()) && self.0.as_ref().path.is_of(key.entry) }.then_some(self.0)
    }
}

impl Repeats {
    /// Needed whenever the paths forget their stacks.
    pub fn clear(&mut self) {
        let (stamp, symbol, path, words, slot, note, results_version) = Default::default();
        let empty = Repeat { stamp, symbol, path, next: self.table, words, slot, note, results_version };
        // Safety: the table has so many places.
        (0..1 << INDEX_BITS).for_each(|index| unsafe { self.table.add(index).write(empty) });
    }

    /// The repeat that followed the last one before, if it still holds and is of this function.
    #[inline(always)]
    pub fn next(&self, key: CallKey) -> Option<NextRepeat> {
        // Safety: the pointer leads into the table.
        key.has_function_of(unsafe { self.next.as_ref() }).then_some(NextRepeat(self.next))
    }

    #[inline(always)]
    pub fn expected(&self, key: CallKey) -> Option<NonNull<Repeat>> {
        self.next(key)?.confirm(key)
    }

    /// False saves a call whose arguments always change the search for its path.
    #[inline(always)]
    pub fn may_have(&self, key: CallKey) -> bool {
        self.has_repeated[key.caller()]
    }

    #[inline(always)]
    pub fn count_call(&mut self, key: CallKey, is_new: bool) {
        let count = &mut self.new_calls[key.caller()];
        *count = if is_new { count.wrapping_add(1) } else { 0 };
    }

    #[inline(always)]
    pub fn varies(&self, key: CallKey) -> bool {
        self.new_calls[key.caller()] >= NEW_CALLS_TO_VARY
    }

    /// Looks in the whole table, and expects a repeat that it finds from now on.
    #[inline(always)]
    pub fn find(&mut self, key: CallKey, path: &KnownPath) -> Option<NonNull<Repeat>> {
        // Safety: the index and the pointer lead into the table, to which no reference lives.
        unsafe {
            let mut repeat = self.table.add(key.index(path.site));
            let known = repeat.as_ref();
            (key.has_function_of(known) && key.has_words_of(known) && known.path.site == path.site).then_some(())?;
            if !key.is_variation {
                repeat.as_mut().path = *path;
                self.last.as_mut().next = repeat;
            }
            Some(repeat)
        }
    }

    /// Notes that a repeat of this table has been entered.
    #[inline(always)]
    pub fn set_last(&mut self, repeat: NonNull<Repeat>) {
        // Safety: it lies in the table.
        (self.last, self.next) = (repeat, unsafe { repeat.as_ref() }.next);
    }

    /// `site` is the word for its call path, or for an inner call its return address.
    pub fn insert(&mut self, key: CallKey, site: u64, note: u8, slot: Slot) {
        self.has_repeated[key.caller()] |= !key.is_variation;
        // Safety: as in `find`.
        let repeat = unsafe { self.table.add(key.index(site)).as_mut() };
        *repeat = Repeat {
            stamp: key.stamp,
            symbol: key.symbol(),
            path: KnownPath::nowhere(site),
            next: repeat.next,
            words: std::array::from_fn(|index| key.words.get(index).copied().unwrap_or(0)),
            slot,
            note,
            results_version: u32::MAX,
        };
    }
}

const _: () = assert!(size_of::<Repeat>() == 160);
