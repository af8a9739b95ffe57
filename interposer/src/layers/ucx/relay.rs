//! Stands in for the program's callbacks.
//!
//! A legacy callback has no argument of ours, and a request that is freed early never gives one back. So each distinct
//! callback gets a function of its own that leads to it, and nothing is allocated for a request.

use std::sync::atomic::{AtomicUsize, Ordering};

use commtrace_format::Layer;

use super::{
    abi::{Status, TagInfo},
    posting,
};
use crate::{
    layers::CallbackScope,
    link::{ask::call_with_words, table::read},
    record::as_program,
    sys::panics::caught,
};

/// What a callback is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A request and its status.
    Sent = 1,
    /// The same, for a call that may complete sends as it runs, and whose callback must not be taken for theirs.
    Done,
    /// Also the tag and length of what arrived.
    Tagged,
    /// Also a length.
    Sized,
    /// It is a generic datatype's `packed_size`.
    PackedSize,
}

impl Kind {
    #[inline(always)]
    pub fn is_receive(self) -> bool {
        matches!(self, Self::Tagged | Self::Sized)
    }
}

const KIND_SHIFT: u32 = 56;
const INDEX_BITS: u32 = 8;

/// What each relay leads to: a kind, and a callback or null. A slot is filled once.
static SLOTS: [AtomicUsize; 1 << INDEX_BITS] = [const { AtomicUsize::new(0) }; _];

type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

macro_rules! relays {
    ($($row:literal)*) => { [$(relays!(@row $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (@row $row:literal: $($column:literal)*) => { [$(relay::<{ 16 * $row + $column }> as Function),*] };
}
static RELAYS: [[Function; 16]; 16] = relays!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Relay(pub u8);

impl Relay {
    /// `None` once the program has used more callbacks than there are relays.
    #[inline(always)]
    pub fn to(callback: usize, kind: Kind) -> Option<Self> {
        let key = callback | (kind as usize) << KIND_SHIFT;
        let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)) as u8;
        if SLOTS[usize::from(first)].load(Ordering::Acquire) == key {
            Some(Self(first))
        } else {
            Self::claim(key, first)
        }
    }

    #[cold]
    fn claim(key: usize, first: u8) -> Option<Self> {
        let is_ours = |slot: &AtomicUsize| match slot.load(Ordering::Acquire) {
            0 => slot.compare_exchange(0, key, Ordering::AcqRel, Ordering::Acquire).err().is_none_or(|won| won == key),
            taken => taken == key,
        };
        (0..=u8::MAX).map(|step| first.wrapping_add(step)).find(|&index| is_ours(&SLOTS[usize::from(index)])).map(Self)
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        RELAYS.as_flattened()[usize::from(self.0)] as usize
    }
}

unsafe extern "C-unwind" fn relay<const INDEX: u8>(a: usize, b: usize, c: usize, d: usize) -> usize {
    // Safety: UCX calls it as it would the callback.
    unsafe { dispatch(a, b, c, d, Relay(INDEX)) }
}

/// # Safety
/// The arguments are those of a callback of the relay's kind.
#[inline(never)]
unsafe extern "C-unwind" fn dispatch(a: usize, b: usize, c: usize, d: usize, Relay(index): Relay) -> usize {
    let key = SLOTS[usize::from(index)].load(Ordering::Acquire);
    let (kind, callback) = (key >> KIND_SHIFT, key & ((1 << KIND_SHIFT) - 1));
    // Safety: the caller vouches for the arguments.
    let run = || unsafe { call_with_words(callback, [a, b, c, d]) };
    if kind == Kind::PackedSize as usize {
        let bytes = run();
        caught(|| {
            CallbackScope::resume().map(|mut scope| *scope.layers().ucx.packed_bytes.get_or_insert(bytes as u64))
        });
        return bytes;
    }
    let arrived = match kind {
        // Safety: a tagged receive's callback gets its request's information, also after a failure.
        _ if kind == Kind::Tagged as usize => Some(unsafe { read(c) }),
        _ if kind == Kind::Sized as usize => Some(TagInfo { tag: 0, length: c as u64 }),
        _ => None,
    };
    caught(|| posting::complete(Some(Relay(index)), a, Status::of(b), arrived));
    if callback == 0 { 0 } else { as_program(Layer::Ucx, run) }
}
