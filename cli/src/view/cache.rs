//! The last few results of work that takes long. Requests for the same one wait for each other, and for no other.

use std::{
    hash::Hash,
    num::NonZeroUsize,
    sync::{Arc, Mutex, PoisonError},
};

use lru::LruCache;

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

pub struct Cache<K, V>(Mutex<LruCache<K, Slot<V>>>);

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self(Mutex::new(LruCache::new(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN))))
    }

    /// A failure is not kept.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(key, Slot::default).clone();
        let mut value = slot.lock().unwrap_or_else(PoisonError::into_inner);
        match &*value {
            Some(known) => Ok(known.clone()),
            None => Ok(value.insert(Arc::new(make()?)).clone()),
        }
    }
}
