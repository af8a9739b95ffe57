//! Calls of user-level threads, as Argobots and `ucontext` make them.
//!
//! Such a call may be suspended while its thread makes others, and may return on another thread. So an open call keeps
//! its lane. A thread that finds its lane taken by a suspended call leaves it for another, and the lane is idle again
//! once both the thread and the call are done with it.

use std::{
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::lane::{Lane, activity};
use crate::{link::Entry, stack::is_inside_call_from};

/// How a new call stands to the one that is open on the thread's lane.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Inside,
    /// The open call was left by a `longjmp`, or is a tool's that passes it on by a tail call.
    Above,
    /// The open call is another user-level thread's.
    Beside,
}

/// The lane's activity, for when a call that returns on another thread may change it.
pub(super) fn shared_activity<'a>(lane: NonNull<Lane>) -> &'a AtomicUsize {
    // Safety: lanes are never freed, and the word is aligned. Plain accesses to it are made only by the lane's sole user.
    unsafe { AtomicUsize::from_ptr(&raw mut (*lane.as_ptr()).activity) }
}

/// Whether `open`, the activity of this thread's lane, is a call on another stack than the thread's own.
#[inline(always)]
pub(super) fn may_be_suspended(lane: NonNull<Lane>, open: usize) -> bool {
    // Safety: the field is set when a thread takes the lane, and only read after that.
    open != activity::IDLE && !unsafe { (*lane.as_ptr()).stack }.holds(open & activity::STACK_POINTER)
}

/// `open` is the activity of this thread's lane, which is neither idle nor recording.
#[inline(always)]
pub(super) fn relation(lane: NonNull<Lane>, open: usize, entry: &Entry) -> Relation {
    // Safety: the field is set when a thread takes the lane, and only read after that.
    let (stack, outer) = (unsafe { (*lane.as_ptr()).stack }, open & activity::STACK_POINTER);
    match stack.holds(outer) && stack.holds(entry.stack_pointer) {
        // Stacks grow down.
        true if entry.stack_pointer < outer => Relation::Inside,
        true => Relation::Above,
        false => relation_by_unwinding(lane, open, entry.return_address, entry.stack_pointer),
    }
}

#[cold]
fn relation_by_unwinding(lane: NonNull<Lane>, open: usize, return_address: usize, stack_pointer: usize) -> Relation {
    let outer = open & activity::STACK_POINTER;
    if open == activity::MOVED {
        return Relation::Beside;
    } else if stack_pointer == outer {
        return Relation::Above;
    }
    // Safety: only the lane's thread uses the field.
    let nestings = unsafe { &mut (*lane.as_ptr()).nestings };
    // A path between two calls always takes the same room, and no other stack lies inside that.
    let key = super::hash((return_address, outer.wrapping_sub(stack_pointer))) as usize >> 1;
    let is_inside = *nestings.get(key, || is_inside_call_from(outer).then_some(true));
    if is_inside { Relation::Inside } else { Relation::Beside }
}

/// For a call that returns on a thread whose lane is another. Takes its lane back, and returns what the activity was.
#[cold]
pub(super) fn take_back(lane: NonNull<Lane>) -> usize {
    let take = |open| (open != activity::RECORDING).then_some(activity::MOVED);
    loop {
        match shared_activity(lane).fetch_update(Ordering::Acquire, Ordering::Relaxed, take) {
            Ok(open) => return open,
            // The lane's thread is writing what a callback told it.
            Err(_) => std::thread::yield_now(),
        }
    }
}

/// Said once by the lane's thread, and once by the outermost call after [`take_back`].
#[cold]
#[inline(never)]
pub(super) fn be_done_with(lane: NonNull<Lane>) {
    // Safety: lanes are never freed.
    let is_second = unsafe { &(*lane.as_ptr()).is_half_released }.fetch_xor(true, Ordering::AcqRel);
    if is_second {
        shared_activity(lane).store(activity::IDLE, Ordering::Relaxed);
        // Safety: neither a thread nor a call has the lane now.
        unsafe { Lane::make_idle(lane) };
    }
}
