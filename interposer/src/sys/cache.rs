//! One thread's copy of facts that are slow to get, by handle or address.

use rustc_hash::FxHashMap;

const FRONT_BITS: u32 = 5;
/// No handle or address has this value.
const EMPTY: usize = usize::MAX;

/// A direct-mapped array answers the hot path. The map behind it means that keys which collide still take no lock.
pub struct HandleCache<T> {
    front: [(usize, T); 1 << FRONT_BITS],
    back: FxHashMap<usize, T>,
}

impl<T: Copy + Default> Default for HandleCache<T> {
    fn default() -> Self {
        Self { front: [(EMPTY, T::default()); _], back: FxHashMap::default() }
    }
}

#[inline(always)]
fn front_index(key: usize) -> usize {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - FRONT_BITS)
}

impl<T: Copy + Default> HandleCache<T> {
    /// The default if `fetch` has no answer, which is not remembered.
    #[inline(always)]
    pub fn get(&mut self, key: usize, fetch: impl FnOnce() -> Option<T>) -> &T {
        crate::sys::panics::injection_point("handle");
        let index = front_index(key);
        if self.front[index].0 != key {
            self.refill(index, key, fetch);
        }
        &self.front[index].1
    }

    /// What the front has, without a look further.
    #[inline(always)]
    pub fn cached(&self, key: usize) -> Option<T> {
        let (known, value) = self.front[front_index(key)];
        (known == key).then_some(value)
    }

    #[cold]
    fn refill(&mut self, index: usize, key: usize, fetch: impl FnOnce() -> Option<T>) {
        let value = self.back.get(&key).copied().or_else(|| {
            let value = crate::sys::guard::guarded(fetch)??;
            crate::sys::allocator::or_give_up(self.back.try_reserve(1));
            self.back.insert(key, value);
            Some(value)
        });
        self.front[index] = value.map_or((EMPTY, T::default()), |value| (key, value));
    }

    pub fn clear(&mut self) {
        if !self.back.is_empty() {
            self.front.fill((EMPTY, T::default()));
            self.back.clear();
        }
    }
}
