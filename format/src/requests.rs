//! Requests in flight, by handle.
//!
//! Handles are not unique: runtimes give one shared handle to every request that finished at once, and reuse a handle
//! as soon as another thread has completed it. So each handle has a queue.

use std::collections::{VecDeque, hash_map::Entry};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The oldest is kept apart because there is rarely a second, and an empty `VecDeque` allocates nothing.
#[derive(Serialize, Deserialize)]
struct Queue<T> {
    oldest: T,
    rest: VecDeque<T>,
}

#[derive(Serialize, Deserialize)]
pub struct RequestTable<T>(FxHashMap<u64, Queue<T>>);

impl<T> Default for RequestTable<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> RequestTable<T> {
    #[inline]
    pub fn push(&mut self, handle: u64, request: T) {
        match self.0.entry(handle) {
            Entry::Occupied(queue) => queue.into_mut().rest.push_back(request),
            Entry::Vacant(slot) => drop(slot.insert(Queue { oldest: request, rest: VecDeque::new() })),
        }
    }

    /// Takes the handle's oldest request that is `eligible`, or else its oldest.
    #[inline]
    pub fn pop(&mut self, handle: u64, eligible: impl Fn(&T) -> bool) -> Option<T> {
        let Entry::Occupied(mut entry) = self.0.entry(handle) else { return None };
        let queue = entry.get_mut();
        if !queue.rest.is_empty()
            && !eligible(&queue.oldest)
            && let Some(position) = queue.rest.iter().position(eligible)
        {
            return queue.rest.remove(position);
        }
        Some(match queue.rest.pop_front() {
            Some(next) => std::mem::replace(&mut queue.oldest, next),
            None => entry.remove().oldest,
        })
    }

    pub fn oldest(&self, handle: u64) -> Option<&T> {
        self.0.get(&handle).map(|queue| &queue.oldest)
    }

    #[inline]
    pub fn second(&self, handle: u64) -> Option<&T> {
        self.0.get(&handle)?.rest.front()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(|queue| std::iter::once(&queue.oldest).chain(&queue.rest))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.0.drain().flat_map(|(_, queue)| std::iter::once(queue.oldest).chain(queue.rest))
    }
}
