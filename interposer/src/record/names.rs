//! The numbers by which records refer to definitions.

use std::{
    collections::BTreeMap,
    hash::Hash,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use commtrace_format::{Definition, GroupId};

use super::define_once;
use crate::sys::{guard::lock, hash};

pub fn new_group_id() -> GroupId {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    GroupId(NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn define_text(text: &str) -> u64 {
    let id = hash(text);
    define_once(id, || Definition::Text(id, text.into()));
    id
}

/// How often this process has seen `key` before.
pub fn count_repeat(key: impl Hash) -> u64 {
    static COUNTS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
    let mut counts = lock(&COUNTS);
    let count = counts.entry(hash(key)).or_default();
    std::mem::replace(count, *count + 1)
}
