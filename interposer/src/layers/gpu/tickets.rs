//! How the profiler tells which call a launch belongs to.
//!
//! From version 5 on it is told during the call, and is handed the call's ticket. Version 4 hears only of launches, so
//! tickets wait for them here, by what the work is.

use std::{
    hash::BuildHasher,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use commtrace_format::{CollectiveKind, Direction, GroupId, RequestTable};
use rustc_hash::FxBuildHasher;

use crate::sys::guard::lock;

const GROUP_BITS: u32 = 23;
/// Work that is never launched leaves its ticket behind.
const MAX_WAITING: usize = 1 << 16;

/// A call's communicator, whether it is a collective, and the low half of its sequence number, in 56 bits. 0 is none.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Ticket(pub u64);

impl Ticket {
    #[inline(always)]
    pub fn new(group: GroupId, is_collective: bool, sequence: u64) -> Self {
        let bits = (u64::from(group.0) << 1 | u64::from(is_collective)) << 32 | u64::from(sequence as u32);
        Self(if group.0 >> GROUP_BITS == 0 { bits } else { 0 })
    }

    pub fn group(self) -> GroupId {
        GroupId((self.0 >> 33) as u32)
    }

    pub fn is_collective(self) -> bool {
        self.0 >> 32 & 1 == 1
    }

    pub fn sequence(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Kind {
    Collective(CollectiveKind),
    Message(Direction),
}

/// What a call and its launch both say. A message has its peer in place of a second buffer.
#[derive(Clone, Copy, Hash)]
pub struct Work {
    pub kind: Kind,
    pub rank: u32,
    pub buffers: [usize; 2],
}

static ARE_WANTED: AtomicBool = AtomicBool::new(false);
static WAITING: Mutex<Option<(RequestTable<Ticket>, usize)>> = Mutex::new(None);

pub fn keep_from_now_on() {
    ARE_WANTED.store(true, Ordering::Relaxed);
}

#[inline(always)]
pub fn are_kept() -> bool {
    ARE_WANTED.load(Ordering::Relaxed)
}

#[inline(never)]
pub fn keep(work: Work, ticket: Ticket) {
    let mut waiting = lock(&WAITING);
    waiting.take_if(|(_, count)| *count >= MAX_WAITING);
    let (table, count) = waiting.get_or_insert_default();
    table.push(FxBuildHasher.hash_one(work), ticket);
    *count += 1;
}

/// The oldest for such work, unless the one that is `preferred` is there.
#[inline(never)]
pub fn take(work: Work, preferred: Ticket) -> Option<Ticket> {
    let mut waiting = lock(&WAITING);
    let (table, count) = waiting.as_mut()?;
    table.pop(FxBuildHasher.hash_one(work), |&ticket| ticket == preferred).inspect(|_| *count -= 1)
}
