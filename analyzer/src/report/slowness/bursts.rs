//! Tiny messages that one rank sends to one peer with no answer between them, and that could thus have been one.

use commtrace_format::{GroupId, Posting, Property};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    ops::{Origin, Poster},
    waits::MIN_STALL_NS,
};

pub(crate) const TINY_BYTES: u64 = 256;
const MAX_PEERS: usize = 1 << 12;

/// The messages that followed another.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Burst {
    pub origin: Origin,
    pub count: u64,
    pub bytes: u64,
    pub time_ns: u64,
    phase: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Bursts {
    pub by_peer: FxHashMap<(GroupId, i64), Burst>,
    /// Counts what later sends may depend on: receives and collectives.
    phase: u64,
}

impl Bursts {
    #[inline(always)]
    pub(crate) fn posted(&mut self, by: &Poster, posting: &Posting) {
        self.phase += u64::from(posting.collective.is_some());
        let is_tiny = posting.bytes <= TINY_BYTES && !by.layout.is_inner && !by.layout.is(Property::Enqueues);
        let Some(send) = posting.send.filter(|_| is_tiny) else { return };
        let (origin, phase, is_below_limit) = (*by.origin, self.phase, self.by_peer.len() < MAX_PEERS);
        match self.by_peer.get_mut(&(send.group, send.peer)) {
            Some(burst) if burst.phase == phase => {
                // One that takes longer is waiting, and would also if it were packed with others.
                let time_ns = burst.time_ns.saturating_add(by.span.length().min(MIN_STALL_NS));
                *burst = Burst { origin, count: burst.count + 1, bytes: burst.bytes + posting.bytes, time_ns, phase };
            }
            Some(burst) => burst.phase = phase,
            None if is_below_limit => {
                self.by_peer.insert((send.group, send.peer), Burst { origin, phase, ..Burst::default() });
            }
            None => {}
        }
    }

    #[inline(always)]
    pub(crate) fn received(&mut self) {
        self.phase += 1;
    }
}
