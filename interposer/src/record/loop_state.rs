//! Whether a thread that spins on a poll also works in between.
//!
//! A few nanoseconds of work cannot be timed. But work leaves a result, whereas a loop that only waits comes to each poll in the
//! same state. So now and then, the caller's registers and the memory that it works in are hashed.

use std::{hash::Hasher, ops::Range};

use rustc_hash::{FxHashMap, FxHasher};

use crate::sys::{clock, identity::thread_id, memory::read_checked, objects::object_at, stack::caller_of_library};

/// Of the stack above the call, of what each register points to, and of the static variables of the caller's binary.
const STACK_BYTES: usize = 4 << 10;
const POINTED_BYTES: usize = 256;
const STATIC_BYTES: usize = 64 << 10;
const MAX_POLLS: usize = 4096;
/// A hash takes about 30 µs, so a shorter loop gets none.
const PERIOD_NS: u64 = 250_000_000;

/// For each poll of the loop, when it was last looked at, and the hash then.
#[derive(Default)]
pub(super) struct LoopStates(FxHashMap<usize, (u64, Option<u64>)>);

impl LoopStates {
    pub(super) fn has_changed(&mut self, poll: usize) -> bool {
        if self.0.len() >= MAX_POLLS {
            self.0.clear();
        }
        let now_ns = clock::sample().monotonic_ns;
        let (at_ns, hash) = self.0.entry(poll).or_insert((now_ns, None));
        if now_ns.saturating_sub(*at_ns) < PERIOD_NS {
            return false;
        }
        *at_ns = now_ns;
        std::mem::replace(hash, hash_of_caller()).is_some_and(|before| Some(before) != *hash)
    }
}

fn hash_of_caller() -> Option<u64> {
    let (caller, thread, mut hasher) = (caller_of_library()?, thread_id(), FxHasher::default());
    let statics = object_at(caller.return_address, |object| {
        let writable = object.segments(libc::PT_LOAD).filter(|(_, header)| header.p_flags & libc::PF_W != 0);
        writable.last().map(|(range, _)| range.start..range.end.min(range.start + STATIC_BYTES))
    });
    let pointed = caller.registers.iter().map(|&address| address..address.saturating_add(POINTED_BYTES));
    let stack = caller.stack_pointer..caller.stack_pointer + STACK_BYTES;
    // Beneath the call, the stack is this code's own.
    let is_callers = |range: &Range<usize>| caller.stack_pointer.wrapping_sub(range.start).wrapping_sub(1) >= 1 << 20;
    for range in pointed.filter(is_callers).chain([stack]).chain(statics.flatten()) {
        let mut bytes = vec![0; range.len()];
        // What cannot be read stays zero.
        read_checked(thread, range.start, &mut bytes);
        hasher.write(&bytes);
    }
    caller.registers.iter().for_each(|&register| hasher.write_usize(register));
    Some(hasher.finish())
}
