//! The delays that caused a thread's waiting so far, oldest first, so that its own lateness can be charged to them.

use serde::{Deserialize, Serialize};

use crate::job::Nanos;

/// So many of the newest costs are never merged.
const EXACT: usize = 16;
const MIN_LENGTH_TO_MERGE: usize = 64;
/// One wait is shared among at most this many causes.
const MAX_SHARES: usize = 6;

pub(crate) type CauseIndex = u32;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct DelayCost {
    end: Nanos,
    time_ns: u64,
    cause: CauseIndex,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DelayCosts {
    costs: Vec<DelayCost>,
    length_after_merging: usize,
    pub total_ns: u64,
}

/// The parts of one wait, newest first.
#[derive(Default)]
pub(crate) struct Shares(pub Vec<(CauseIndex, u64)>);

impl Shares {
    /// With too many causes, the smallest part goes to the largest.
    #[inline]
    pub(crate) fn add(&mut self, cause: CauseIndex, time_ns: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, sum)) => *sum += time_ns,
            None => self.0.push((cause, time_ns)),
        }
        if self.0.len() > MAX_SHARES {
            let (_, crumb) = self.0.remove((0..self.0.len()).min_by_key(|&it| self.0[it].1).unwrap_or(0));
            self.0.iter_mut().max_by_key(|(_, time_ns)| *time_ns).into_iter().for_each(|(_, sum)| *sum += crumb);
        }
    }
}

impl DelayCosts {
    #[inline]
    pub(crate) fn total_at(&self, time: Nanos) -> u64 {
        self.total_ns - self.costs.iter().rev().take_while(|cost| cost.end > time).map(|cost| cost.time_ns).sum::<u64>()
    }

    /// Adds the last `time_ns` of what it had waited by `time`. A later wait would have absorbed an earlier delay, so the
    /// newest waiting is what made it late.
    #[inline]
    pub(crate) fn pass_on(&self, time: Nanos, mut time_ns: u64, shares: &mut Shares) {
        let mut costs = self.costs.iter().rev().skip_while(|cost| cost.end > time);
        while let Some(cost) = costs.next().filter(|_| time_ns > 0) {
            shares.add(cost.cause, cost.time_ns.min(time_ns));
            time_ns = time_ns.saturating_sub(cost.time_ns);
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, end: Nanos, shares: &Shares) {
        for &(cause, time_ns) in shares.0.iter().rev() {
            self.costs.push(DelayCost { end, time_ns, cause });
            self.total_ns += time_ns;
        }
        if self.costs.len() >= MIN_LENGTH_TO_MERGE.max(2 * self.length_after_merging) {
            self.merge();
        }
    }

    /// Merges neighbours that together are small beside all that is newer, which leaves a logarithm of them.
    #[cold]
    fn merge(&mut self) {
        let (mut kept, mut newer_ns) = (self.costs.len() - EXACT, 0);
        self.costs[kept..].iter().for_each(|cost| newer_ns += cost.time_ns);
        kept -= 1;
        for index in (0..kept).rev() {
            let (older, newer) = (self.costs[index], &mut self.costs[kept]);
            if older.cause == newer.cause || older.time_ns + newer.time_ns <= newer_ns / 2 {
                newer.cause = if older.time_ns > newer.time_ns { older.cause } else { newer.cause };
                newer.time_ns += older.time_ns;
            } else {
                (newer_ns, kept) = (newer_ns + newer.time_ns, kept - 1);
                self.costs[kept] = older;
            }
        }
        self.costs.drain(..kept);
        self.length_after_merging = self.costs.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_outlives_any_number_of_short_ones() {
        let mut costs = DelayCosts::default();
        costs.add(Nanos(0), &Shares(vec![(1, 5_000_000_000)]));
        costs.add(Nanos(1), &Shares(vec![(2, 12_000_000)]));
        (0..100_000).for_each(|step| costs.add(Nanos(2 + step), &Shares(vec![(3 + step as u32 % 2, 10)])));
        let mut shares = Shares::default();
        costs.pass_on(Nanos(i64::MAX), 13_000_000, &mut shares);
        assert!(shares.0.contains(&(2, 12_000_000)) && costs.costs.len() < 200, "{:?}", shares.0);
        assert_eq!(shares.0.iter().map(|(_, time_ns)| time_ns).sum::<u64>(), 13_000_000);
    }
}
