//! Calls of user-level threads, as Argobots and `ucontext` make them.
//!
//! Such a call may be suspended while its thread makes others, and may return on another thread. So an open call keeps
//! its location. A thread that finds its location taken by a suspended call leaves it for another, and the location is
//! idle again once both the thread and the call are done with it.

use std::{
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::location::{Location, activity};
use crate::{
    link::Entry,
    sys::{hash, stack::is_inside_call_from},
};

/// How a new call stands to the one that is open on the thread's location.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Inside,
    /// The open call was left by a `longjmp`, or is a tool's that passes it on by a tail call.
    Above,
    /// The open call is another user-level thread's.
    Beside,
}

/// The location's activity, for when a call that returns on another thread may change it.
pub(super) fn shared_activity<'a>(location: NonNull<Location>) -> &'a AtomicUsize {
    // Safety: locations are never freed, and the word is aligned. Plain accesses to it are made only by the location's
    // sole user.
    unsafe { AtomicUsize::from_ptr(&raw mut (*location.as_ptr()).activity) }
}

/// Whether `open`, the activity of this thread's location, is a call on another stack than the thread's own.
#[inline(always)]
pub(super) fn may_be_suspended(location: NonNull<Location>, open: usize) -> bool {
    // Safety: the field is set when a thread takes the location, and only read after that.
    open != activity::IDLE && !unsafe { (*location.as_ptr()).stack }.holds(open & activity::STACK_POINTER)
}

/// `open` is the activity of this thread's location, which is neither idle nor recording.
#[inline(always)]
pub(super) fn relation(location: NonNull<Location>, open: usize, entry: &Entry) -> Relation {
    // Safety: the field is set when a thread takes the location, and only read after that.
    let (stack, outer) = (unsafe { (*location.as_ptr()).stack }, open & activity::STACK_POINTER);
    match stack.holds(outer) && stack.holds(entry.stack_pointer) {
        // Stacks grow down.
        true if entry.stack_pointer < outer => Relation::Inside,
        true => Relation::Above,
        false => relation_by_unwinding(location, open, entry.return_address, entry.stack_pointer),
    }
}

#[cold]
fn relation_by_unwinding(
    location: NonNull<Location>,
    open: usize,
    return_address: usize,
    stack_pointer: usize,
) -> Relation {
    let outer = open & activity::STACK_POINTER;
    if open == activity::MOVED {
        return Relation::Beside;
    } else if stack_pointer == outer {
        return Relation::Above;
    }
    // Safety: only the location's thread uses the field.
    let nestings = unsafe { &mut (*location.as_ptr()).nestings };
    // A path between two calls always takes the same space, and no other stack lies inside that.
    let key = hash((return_address, outer.wrapping_sub(stack_pointer))) as usize >> 1;
    let is_inside = *nestings.get(key, || is_inside_call_from(outer).then_some(true));
    if is_inside { Relation::Inside } else { Relation::Beside }
}

/// For a call that returns on a thread whose location is another. Takes its location back, and returns what the
/// activity was.
#[cold]
pub(super) fn take_back(location: NonNull<Location>) -> usize {
    let take = |open| (open != activity::RECORDING).then_some(activity::MOVED);
    loop {
        match shared_activity(location).fetch_update(Ordering::Acquire, Ordering::Relaxed, take) {
            Ok(open) => return open,
            // The location's thread is writing what a callback told it.
            Err(_) => std::thread::yield_now(),
        }
    }
}

/// Said once by the location's thread, and once by the outermost call after [`take_back`].
#[cold]
#[inline(never)]
pub(super) fn be_done_with(location: NonNull<Location>) {
    // Safety: locations are never freed.
    let is_second = unsafe { &(*location.as_ptr()).is_half_released }.fetch_xor(true, Ordering::AcqRel);
    if is_second {
        shared_activity(location).store(activity::IDLE, Ordering::Relaxed);
        // Safety: neither a thread nor a call has the location now.
        unsafe { Location::make_idle(location) };
    }
}
