//! A hash that names things in the trace.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The same in every process.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
