//! Python packages bring their own libraries, so a process may have several of one kind. Only the first is recorded.

use std::{
    collections::BTreeMap,
    ffi::CStr,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{
    Symbol,
    lookup::{count_providers, find_function_for},
};
use crate::sys::guard::{guarded, lock};

pub struct Copies(AtomicBool);

impl Copies {
    pub const fn none() -> Self {
        Self(AtomicBool::new(false))
    }

    /// `name` is a function that every copy has.
    pub fn look_for(&self, name: &CStr) {
        self.0.fetch_or(count_providers(name) > 1, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn exist(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The function that a call from `caller` is meant for, if that is not `first`.
    #[inline(always)]
    pub fn other_than(&self, first: usize, symbol: &Symbol, caller: usize) -> Option<usize> {
        self.exist().then(|| meant(first, symbol, caller))?.filter(|&other| other != first)
    }
}

#[cold]
fn meant(first: usize, symbol: &Symbol, caller: usize) -> Option<usize> {
    static BY_CALLER: Mutex<BTreeMap<(usize, usize), Option<usize>>> = Mutex::new(BTreeMap::new());
    guarded(|| {
        let key = (caller, first);
        // The lock is not held while the dynamic linker's is taken.
        let known = lock(&BY_CALLER).get(&key).copied();
        known.unwrap_or_else(|| {
            let found = find_function_for(caller, symbol.c_name());
            lock(&BY_CALLER).insert(key, found);
            found
        })
    })?
}
