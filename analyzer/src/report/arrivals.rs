//! Which rank comes last to each collective on a device.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Job, Nanos, Rank},
    ops::{Arrival, CollectiveId, Timing, Variety},
    saved::{Saved, saved_fields},
};

/// Collectives that some rank never came to are forgotten at this many.
const MAX_OPEN: usize = 1 << 18;

#[derive(Serialize, Deserialize)]
struct Open {
    last: Arrival,
    next_to_last: Nanos,
    seen: usize,
    /// Some ranks' times are of their kernels, and others' of their calls.
    is_mixed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lateness {
    /// The collectives for which every rank's time is known.
    pub compared: u64,
    /// How often each rank was last, and by how many nanoseconds in all.
    by_rank: BTreeMap<Rank, (u64, u64)>,
}

impl Lateness {
    /// The rank that was last most often, how often, and by how much on average.
    pub(crate) fn worst(&self) -> Option<(Rank, u64, u64)> {
        let (&rank, &(count, lag)) = self.by_rank.iter().max_by_key(|&(_, totals)| totals)?;
        Some((rank, count, lag / count))
    }
}

pub(crate) struct Arrivals<'a> {
    job: &'a Job,
    open: FxHashMap<CollectiveId, Open>,
    pub lateness: FxHashMap<Variety, Lateness>,
}

impl Saved for Arrivals<'_> {
    saved_fields! {
        values: open, lateness;
        parts:;
        unsaved: job;
    }
}

impl<'a> Arrivals<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        Self { job, open: FxHashMap::default(), lateness: FxHashMap::default() }
    }

    pub(crate) fn add(&mut self, arrival: &Arrival) {
        let key = arrival.id;
        let ranks = self.job.communicators.get(&key.group).map_or(0, |communicator| communicator.ranks.len());
        if ranks < 2 {
            return;
        }
        if self.open.len() == MAX_OPEN {
            self.open.clear();
        }
        let is_call = |arrival: &Arrival| arrival.variety.timing == Timing::Enqueue;
        let open = self.open.entry(key).and_modify(|open| {
            (open.seen, open.is_mixed) = (open.seen + 1, open.is_mixed || is_call(arrival) != is_call(&open.last));
            open.next_to_last = open.next_to_last.max(arrival.time.min(open.last.time));
            if (arrival.time, arrival.rank) > (open.last.time, open.last.rank) {
                open.last = *arrival;
            }
        });
        let seen =
            open.or_insert(Open { last: *arrival, next_to_last: Nanos(-Nanos::LIMIT), seen: 1, is_mixed: false }).seen;
        let ended = (seen == ranks).then(|| self.open.remove(&key)).flatten();
        let Some(Open { last, next_to_last, is_mixed: false, .. }) = ended else { return };
        let (lateness, lag) = (self.lateness.entry(last.variety).or_default(), last.time.since(next_to_last));
        lateness.compared += 1;
        if lag > self.job.alignment.uncertainty_ns.unwrap_or(0) {
            let (count, sum) = lateness.by_rank.entry(last.rank).or_default();
            (*count, *sum) = (*count + 1, sum.saturating_add(lag));
        }
    }
}
