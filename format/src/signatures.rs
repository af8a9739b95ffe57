//! The encoder's cache: which calls the current chunk has already defined.
//!
//! Slots are handed out in order and never evicted, so calls that alternate cannot push each other out. When the cache
//! is full, the chunk ends.

use crate::{
    FunctionId,
    record::{SLOT_BITS, Span},
};

const SLOTS: usize = 1 << SLOT_BITS;
const BUCKET_BITS: u32 = SLOT_BITS + 2;
const BUCKETS: usize = 1 << BUCKET_BITS;
const ARENA_WORDS: usize = 128 << 10;
const EMPTY: u16 = 0;

/// A function, its call site and its arguments.
#[derive(Clone, Copy, Default)]
pub(crate) struct Signature {
    address: u64,
    function: FunctionId,
    pub site: u16,
    /// Where in the chunk this signature last failed as a poll, and whether that record is a counter.
    pub polled_at: u32,
    pub has_counter: bool,
    pub args: Span,
    /// The results of its last call.
    pub results: Span,
    /// How often they have changed.
    pub results_version: u32,
}

pub(crate) struct Signatures {
    /// Open addressing over `slots`, each stored plus one.
    buckets: Box<[u16; BUCKETS]>,
    slots: Box<[Signature; SLOTS]>,
    used_slots: usize,
    arena: Box<[u64; ARENA_WORDS]>,
    used_words: usize,
}

/// Where a signature that was not found belongs.
#[derive(Clone, Copy)]
pub(crate) struct Vacancy(usize);

fn boxed_array<T: Clone + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().unwrap_or_else(|_| unreachable!("the vector has N elements"))
}

/// Word by word: `memcmp` is a call, and a wide load of words that were just stored one by one stalls.
#[inline(always)]
fn same_words(known: &[u64], new: &[u64]) -> bool {
    known.len() == new.len() && new.iter().zip(known).all(|(new, known)| new == known)
}

/// Keeps the compiler from merging copies into wide loads, which stall as above.
#[inline(always)]
fn word_by_word(mut word: u64) -> u64 {
    // Safety: the instruction is empty.
    unsafe { std::arch::asm!("/* {} */", inout(reg) word, options(pure, nomem, nostack, preserves_flags)) };
    word
}

impl Signatures {
    pub fn new() -> Self {
        Self { buckets: boxed_array(), slots: boxed_array(), used_slots: 0, arena: boxed_array(), used_words: 0 }
    }

    pub fn clear(&mut self) {
        self.buckets.fill(EMPTY);
        (self.used_slots, self.used_words) = (0, 0);
    }

    #[inline(always)]
    pub fn find(&self, function: FunctionId, address: u64, args: &[u64]) -> Result<u16, Vacancy> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = args.iter().fold(address ^ u64::from(function.0), |hash, word| hash.rotate_left(23) ^ word);
        let mut bucket = ((mixed ^ mixed >> 32).wrapping_mul(ODD) >> (64 - BUCKET_BITS)) as usize;
        loop {
            let Some(slot) = self.buckets[bucket].checked_sub(1) else { return Err(Vacancy(bucket)) };
            let known = self.get(slot);
            if known.address == address && known.function == function && same_words(self.words(known.args), args) {
                return Ok(slot);
            }
            bucket = (bucket + 1) % BUCKETS;
        }
    }

    #[inline(always)]
    pub fn has_slot(&self) -> bool {
        self.used_slots < SLOTS
    }

    #[inline(always)]
    pub fn has_space(&self, words: usize) -> bool {
        self.used_words + words <= ARENA_WORDS
    }

    #[inline(always)]
    pub fn insert(
        &mut self,
        vacancy: Vacancy,
        function: FunctionId,
        address: u64,
        site: u16,
        args: &[u64],
    ) -> (u16, Span) {
        let (slot, args) = (self.used_slots as u16, self.store(args));
        self.slots[self.used_slots] = Signature { address, function, site, args, ..Signature::default() };
        self.buckets[vacancy.0] = slot + 1;
        self.used_slots += 1;
        (slot, args)
    }

    #[inline(always)]
    pub fn has_results(&self, slot: u16, results: &[u64]) -> bool {
        let known = self.get(slot).results;
        known.length as usize == results.len() && (results.is_empty() || same_words(self.words(known), results))
    }

    #[inline(always)]
    pub fn set_results(&mut self, slot: u16, results: &[u64]) -> Span {
        self.get_mut(slot).results_version += 1;
        let span = self.replace(self.get(slot).results, results);
        self.get_mut(slot).results = span;
        span
    }

    /// Overwrites the words at `place`, or stores them anew if that has another length.
    #[inline(always)]
    pub fn replace(&mut self, place: Span, words: &[u64]) -> Span {
        if place.length as usize != words.len() {
            return self.store(words);
        }
        self.arena[place.range()].iter_mut().zip(words).for_each(|(known, new)| *known = word_by_word(*new));
        place
    }

    #[inline(always)]
    fn store(&mut self, words: &[u64]) -> Span {
        let span = Span { start: self.used_words as u32, length: words.len() as u32 };
        self.arena[span.range()].iter_mut().zip(words).for_each(|(stored, new)| *stored = word_by_word(*new));
        self.used_words += words.len();
        span
    }

    #[inline(always)]
    pub fn words(&self, span: Span) -> &[u64] {
        &self.arena[span.range()]
    }

    #[inline(always)]
    pub fn get(&self, slot: u16) -> &Signature {
        &self.slots[slot as usize % SLOTS]
    }

    #[inline(always)]
    pub fn get_mut(&mut self, slot: u16) -> &mut Signature {
        &mut self.slots[slot as usize % SLOTS]
    }
}

const _: () = assert!(size_of::<Signature>() <= 48);
