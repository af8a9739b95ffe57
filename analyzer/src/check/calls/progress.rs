//! When a rank, and each of its threads, last did more than wait or poll in vain.

use commtrace_format::LocationId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::job::Nanos;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct LastProgress {
    pub first: Nanos,
    pub last: Nanos,
    /// The longest that it had gone without progress before.
    pub longest_pause_ns: u64,
    /// In its outermost calls.
    pub inside_ns: u64,
    /// That one of its calls has given.
    pub most_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RankProgress {
    pub rank: LastProgress,
    pub threads: FxHashMap<LocationId, LastProgress>,
    /// Of its devices, and of calls that were lost.
    pub other: Nanos,
    /// Of the layers beneath its calls. Any thread that is inside a call may do that work for another.
    pub inner: Nanos,
}

impl LastProgress {
    fn starting_at(time: Nanos) -> Self {
        Self { first: time, last: time, ..Self::default() }
    }

    #[inline]
    fn advance(&mut self, time: Nanos, counts_as_pause: bool) {
        self.longest_pause_ns = self.longest_pause_ns.max(if counts_as_pause { time.since(self.last) } else { 0 });
        self.last = self.last.max(time);
    }
}

impl RankProgress {
    pub(crate) fn new(start: Nanos) -> Self {
        Self { rank: LastProgress::starting_at(start), threads: FxHashMap::default(), other: start, inner: start }
    }

    /// Each time comes with whether the wait for it says how long the job's steps are.
    #[inline]
    pub(crate) fn advance_thread(
        &mut self,
        location: LocationId,
        begin: (Nanos, bool),
        end: Option<(Nanos, bool)>,
        inside_ns: u64,
    ) {
        let thread = self.threads.entry(location).or_insert_with(|| LastProgress::starting_at(begin.0));
        thread.inside_ns = thread.inside_ns.saturating_add(inside_ns);
        for (time, counts_as_pause) in [begin].into_iter().chain(end) {
            thread.advance(time, counts_as_pause);
            self.rank.advance(time, counts_as_pause);
        }
    }

    #[inline]
    pub(crate) fn note_bytes(&mut self, location: LocationId, bytes: u64) {
        self.threads.entry(location).and_modify(|it| it.most_bytes = it.most_bytes.max(bytes));
    }

    #[inline]
    pub(crate) fn advance_inner(&mut self, time: Nanos, counts_as_pause: bool) {
        self.rank.advance(time, counts_as_pause);
        self.inner = self.inner.max(time);
    }

    pub(crate) fn advance_other(&mut self, time: Nanos, counts_as_pause: bool) {
        self.rank.advance(time, counts_as_pause);
        self.other = self.other.max(time);
    }

    pub(crate) fn of_thread(&self, location: LocationId) -> LastProgress {
        self.threads.get(&location).copied().unwrap_or_default()
    }
}
