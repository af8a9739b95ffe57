//! The longest few of many things.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Top<T> {
    capacity: usize,
    /// Up to twice as many, so that most are refused by one comparison.
    items: Vec<(u64, T)>,
    least_ns: u64,
}

impl<T> Top<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, items: Vec::new(), least_ns: 0 }
    }

    #[inline]
    pub(crate) fn add(&mut self, time_ns: u64, item: impl FnOnce() -> T) {
        if time_ns > self.least_ns {
            self.items.push((time_ns, item()));
            (self.items.len() == 2 * self.capacity).then(|| self.drop_shortest());
        }
    }

    #[cold]
    fn drop_shortest(&mut self) {
        self.items.sort_by_key(|it| Reverse(it.0));
        self.items.truncate(self.capacity);
        self.least_ns = self.items.last().map_or(0, |it| it.0);
    }

    /// The longest first, and of equal ones the earlier.
    pub(crate) fn sorted(&self) -> impl Iterator<Item = (u64, &T)> {
        self.items.iter().map(|(time_ns, item)| (*time_ns, item)).sorted_by_key(|it| Reverse(it.0)).take(self.capacity)
    }
}
