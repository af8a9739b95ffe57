//! How far each round of a replay reads. It follows only from totals over all workers, so their number changes nothing.

use serde::{Deserialize, Serialize};

use super::Supply;
use crate::{
    job::{Nanos, Rank},
    team::Team,
};

/// Enough to outweigh the cost of a round, and few enough that its events stay in the processor's cache.
/// In this crate's tests, a small trace is to have many rounds.
const EVENTS_PER_ROUND: usize = if cfg!(test) { 16 } else { 1 << 16 };
/// Each round brings a process's state back into the cache, and each event of a round takes some 500 bytes.
/// So a process reads so many events in a round, and the fewer only where the round would otherwise have too many.
const EVENTS_PER_PROCESS: [usize; 2] = if cfg!(test) { [4, 8] } else { [20, 80] };
const MAX_EVENTS_PER_ROUND: usize = 1 << 21;

/// Where some processes stand after a round.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RoundTotals {
    /// That they read in it, and the most that one of them did.
    pub events: usize,
    pub most_events: usize,
    /// The time of their earliest event that has not been read.
    pub next: Option<Nanos>,
    pub calls_read: u64,
    /// Those from which no more can come, since this round.
    pub closed: Vec<(Rank, Supply)>,
}

impl RoundTotals {
    pub(crate) fn plus(mut self, other: Self) -> Self {
        self.closed.extend(other.closed);
        Self {
            events: self.events + other.events,
            most_events: self.most_events.max(other.most_events),
            next: self.next.into_iter().chain(other.next).min(),
            calls_read: self.calls_read.saturating_add(other.calls_read),
            closed: self.closed,
        }
    }

    /// Of the whole job.
    pub(crate) fn allgathered(self, team: &Team) -> Self {
        team.allgather(self).into_iter().fold(Self::default(), Self::plus)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RoundSize {
    target: usize,
    most: usize,
    window_ns: i64,
}

impl RoundSize {
    pub(crate) fn new(processes: usize) -> Self {
        let least = MAX_EVENTS_PER_ROUND.clamp(processes * EVENTS_PER_PROCESS[0], processes * EVENTS_PER_PROCESS[1]);
        Self { target: EVENTS_PER_ROUND.max(least), most: (4 * EVENTS_PER_ROUND).max(least), window_ns: 1_000_000 }
    }

    pub(crate) fn horizon(&self, start: Option<Nanos>) -> Nanos {
        Nanos(start.map_or(0, |start| start.0 + self.window_ns))
    }

    /// The most events of one process. `active` counts this worker's processes that have one before the horizon.
    pub(crate) fn limit(&self, team: &Team, active: usize) -> usize {
        self.most / team.allgather(active).into_iter().sum::<usize>().max(1)
    }

    pub(crate) fn adapt(&mut self, start: Option<Nanos>, totals: &RoundTotals, limit: usize) {
        // A process that stopped short has fallen behind, and the others' messages to it would pile up.
        let covered = start.zip(totals.next).map_or(self.window_ns, |(start, next)| next.0 - start.0);
        let covered = if totals.most_events == limit { covered.clamp(1, self.window_ns) } else { self.window_ns };
        let scaled = |wanted: usize, found: usize| (i128::from(covered) * wanted as i128) / found.max(1) as i128;
        let window = scaled(self.target, totals.events).min(scaled(limit, totals.most_events));
        // A window of 1 ns must be able to grow.
        self.window_ns = (window + 1).min(i128::from(2 * self.window_ns).min(Nanos::LIMIT.into())) as i64;
    }
}
