//! The OpenSHMEM layer.
//!
//! Its nearly two thousand routines are a few families, each for many types. So one wrapper serves them all, and reads
//! a routine's arguments by the roles that its family gives them.

mod families;
mod lifecycle;
mod routines;
mod wrapper;

#[cfg(test)]
mod header_test;

use commtrace_format::GroupId;

use crate::sys::HandleCache;

#[derive(Default)]
pub struct ThreadState {
    active_sets: HandleCache<GroupId>,
    contexts: HandleCache<GroupId>,
}

impl ThreadState {
    pub fn forget_handles(&mut self) {
        self.active_sets.clear();
        self.contexts.clear();
    }
}
