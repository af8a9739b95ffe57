//! Converts a process's clock ticks to nanoseconds since the start of the job.

use std::cmp::Reverse;

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{ClockSample, Ticks};
use serde::{Deserialize, Serialize};

use crate::trace::ProcessTrace;

/// Time since the job's first call, or a duration.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    BorshSerialize,
    BorshDeserialize,
)]
pub struct Nanos(pub i64);

impl Nanos {
    /// Over 36 years. Times are kept within it, so that sums and differences of a few cannot overflow.
    pub const LIMIT: i64 = 1 << 60;

    pub fn since(self, earlier: Self) -> u64 {
        (self.0 - earlier.0).max(0) as u64
    }

    pub fn plus(self, nanos: u64) -> Self {
        Self((self.0 + nanos.min(Self::LIMIT as u64) as i64).min(Self::LIMIT))
    }
}

const RATE_BITS: u32 = 48;
/// A lasting fit is over at least a quarter of a second, and agrees with the best to one part in so many.
const MIN_DOUBLINGS: u32 = if cfg!(test) { 0 } else { 28 };
const LASTING_TOLERANCE: u64 = 100_000;

/// A straight line, in integers, so that every thread and machine gets the same times.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Clock {
    anchor: u64,
    anchor_ns: i64,
    nanos_per_tick: u64,
}

impl Clock {
    /// The clock that `processes` share, in nanoseconds of Unix time less `epoch`.
    pub fn fit<'a>(processes: impl Iterator<Item = &'a ProcessTrace>, epoch: u64) -> Self {
        // The rate comes from within one process, because containers may each shift the monotonic clock.
        let spans = processes.filter_map(|process| {
            let by_ticks = |sample: &ClockSample| sample.ticks;
            Some((process.clock_samples().min_by_key(by_ticks)?, process.clock_samples().max_by_key(by_ticks)?))
        });
        let (first, last) = spans.max_by_key(|(first, last)| last.ticks.since(first.ticks)).unwrap_or_default();
        Self::through(first, last, epoch)
    }

    /// A fit that stays the same while a job's trace grows to twice its length: by the first chunk that ended after the last
    /// power of two of nanoseconds. `None` unless it is as good as `best`.
    pub fn lasting<'a>(processes: impl Iterator<Item = &'a ProcessTrace>, epoch: u64, best: Self) -> Option<Self> {
        let pairs = processes.flat_map(|process| {
            let [first, second] = process.description.samples;
            process.headers().filter_map(|header| header.sample).chain([second]).map(move |last| (first, last))
        });
        let doublings = |(first, last): &(ClockSample, ClockSample)| {
            last.monotonic_ns.saturating_sub(first.monotonic_ns).checked_ilog2()
        };
        let pair @ (first, last) = pairs.max_by_key(|pair| (doublings(pair), Reverse(pair.1.ticks)))?;
        let clock = Self::through(first, last, epoch);
        let agrees = clock.nanos_per_tick.abs_diff(best.nanos_per_tick) <= best.nanos_per_tick / LASTING_TOLERANCE;
        (agrees && doublings(&pair) >= Some(MIN_DOUBLINGS)).then_some(clock)
    }

    fn through(first: ClockSample, last: ClockSample, epoch: u64) -> Self {
        let nanos = u128::from(last.monotonic_ns.saturating_sub(first.monotonic_ns));
        let rate = (nanos << RATE_BITS).checked_div(last.ticks.since(first.ticks).0.into()).unwrap_or(1 << RATE_BITS);
        let anchor_ns =
            (i128::from(first.unix_ns) - i128::from(epoch)).clamp((-Nanos::LIMIT).into(), Nanos::LIMIT.into());
        Self { anchor: first.ticks.0, anchor_ns: anchor_ns as i64, nanos_per_tick: rate.min(1 << 62) as u64 }
    }

    #[inline(always)]
    pub fn time(&self, ticks: Ticks) -> Nanos {
        let since_anchor =
            i128::from(ticks.0.wrapping_sub(self.anchor) as i64) * i128::from(self.nanos_per_tick as i64);
        Nanos(((since_anchor >> RATE_BITS) as i64).saturating_add(self.anchor_ns).clamp(-Nanos::LIMIT, Nanos::LIMIT))
    }

    #[inline(always)]
    pub fn duration(&self, ticks: Ticks) -> u64 {
        ((u128::from(ticks.0) * u128::from(self.nanos_per_tick)) >> RATE_BITS).min(Nanos::LIMIT as u128) as u64
    }

    /// Adds `offset + drift * t` to every time `t`.
    pub fn correct(&mut self, offset: f64, drift: f64) {
        self.shift((offset + drift * self.anchor_ns as f64).round() as i64);
        self.nanos_per_tick = (self.nanos_per_tick as f64 * (1.0 + drift)) as u64;
    }

    pub fn shift(&mut self, nanos: i64) {
        self.anchor_ns = self.anchor_ns.saturating_add(nanos).clamp(-Nanos::LIMIT, Nanos::LIMIT);
    }
}

/// When a call began and ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Span {
    pub begin: Nanos,
    pub end: Nanos,
}

impl Span {
    pub const ALL: Self = Self { begin: Nanos(-Nanos::LIMIT), end: Nanos(Nanos::LIMIT) };
    /// It overlaps nothing but [`Self::ALL`].
    pub const EMPTY: Self = Self { begin: Self::ALL.end, end: Self::ALL.begin };

    /// Grows until it holds the other too.
    #[inline(always)]
    pub fn extend(&mut self, other: Self) {
        *self = Self { begin: self.begin.min(other.begin), end: self.end.max(other.end) };
    }

    pub fn contains(self, time: Nanos) -> bool {
        (self.begin..self.end).contains(&time)
    }

    #[inline(always)]
    pub fn length(self) -> u64 {
        self.end.since(self.begin)
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.end >= other.begin && self.begin <= other.end
    }
}
