//! The last few results of work that takes long. Requests for the same one wait for each other, and for no other.

use std::sync::{Arc, Mutex, PoisonError};

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

pub struct Cache<K, V> {
    capacity: usize,
    /// The most recently used is last.
    slots: Mutex<Vec<(K, Slot<V>)>>,
}

impl<K: PartialEq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, slots: Mutex::default() }
    }

    /// A failure is not kept.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let slot = {
            let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
            let slot = slots
                .iter()
                .position(|(known, _)| *known == key)
                .map(|index| slots.remove(index).1)
                .unwrap_or_default();
            if slots.len() == self.capacity {
                slots.remove(0);
            }
            slots.push((key, slot.clone()));
            slot
        };
        let mut value = slot.lock().unwrap_or_else(PoisonError::into_inner);
        match &*value {
            Some(known) => Ok(known.clone()),
            None => Ok(value.insert(Arc::new(make()?)).clone()),
        }
    }
}
