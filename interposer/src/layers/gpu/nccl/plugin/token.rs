//! Our handles are numbers, never addresses. So one that is stale, or another process's, can do no harm.

use super::abi::Handle;

/// No address in user space has these top five bits.
const MARK: usize = 0b11001;
const VALUE_BITS: u32 = 56;

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    /// Stands in for a null context, or for the handle of an event that we only need NCCL to go on from.
    Blank = 0,
    /// The context of a communicator for which the user's plugin did not start.
    Solo,
    Call,
    Launch,
    Channel,
    Event,
}

impl Token {
    #[inline(always)]
    pub fn with(self, value: u64) -> Handle {
        (MARK << 3 | self as usize) << VALUE_BITS | value as usize & ((1 << VALUE_BITS) - 1)
    }

    #[inline(always)]
    pub fn value_in(self, handle: Handle) -> Option<u64> {
        (handle >> VALUE_BITS == MARK << 3 | self as usize).then_some((handle & ((1 << VALUE_BITS) - 1)) as u64)
    }

    pub fn is_ours(handle: Handle) -> bool {
        handle >> (VALUE_BITS + 3) == MARK
    }
}
