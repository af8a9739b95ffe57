//! Which ranks cause more than their share of the waiting, and whether they do so steadily.

use std::collections::BTreeMap;

use super::{Blame, RootCause, blame::PERIODS};
use crate::{
    report::Report,
    units::{share, sum},
};

const MIN_STEADY_DELAYS: u64 = 3;

pub(crate) struct Lateness<'a> {
    /// Each rank's delays in its own code, costliest first, and their cost in each period.
    by_rank: BTreeMap<u32, (Vec<&'a RootCause>, &'a Vec<u64>)>,
    totals: [u64; PERIODS],
    ranks: u64,
}

/// Some of one rank's delays.
pub(crate) struct Delays<'a> {
    pub first: &'a RootCause,
    /// Costliest first.
    pub causes: &'a [&'a RootCause],
    pub cost_ns: u64,
}

impl<'a> Delays<'a> {
    pub(crate) fn of(causes: &'a [&'a RootCause]) -> Option<Self> {
        Some(Self { first: causes.first()?, causes, cost_ns: sum(causes.iter().map(|cause| cause.cost_ns)) })
    }
}

impl<'a> Lateness<'a> {
    pub(crate) fn new(report: &'a Report, blame: &'a Blame, ranks: u64) -> Self {
        let rows = report.per_rank.iter().zip(&blame.periods);
        let mut by_rank: BTreeMap<_, _> = rows.map(|(row, costs)| (row.rank, (Vec::new(), costs))).collect();
        for cause in report.root_causes.iter().filter(|cause| !cause.inside_call && !cause.has_own_finding()) {
            by_rank.entry(cause.rank).and_modify(|(causes, _)| causes.push(cause));
        }
        let totals = std::array::from_fn(|period| sum(blame.periods.iter().map(|costs| costs[period])));
        Self { by_rank, totals, ranks }
    }

    pub(crate) fn recurs(cause: &RootCause) -> bool {
        cause.delays >= MIN_STEADY_DELAYS
    }

    fn stands_out(&self, cost_ns: u64, all_ns: u64, culprits: usize) -> bool {
        share(cost_ns, all_ns) >= (1.5 * culprits as f64 / self.ranks as f64).min(0.75)
    }

    pub(crate) fn late_ranks(&self) -> impl Iterator<Item = (u32, &[&'a RootCause])> {
        let total = sum(self.totals);
        let late =
            self.by_rank.iter().filter(move |(_, (_, costs))| self.stands_out(sum(costs.iter().copied()), total, 1));
        late.map(|(&rank, (causes, _))| (rank, &causes[..]))
    }

    /// Whether these ranks, taken together, stand out through most of the run.
    pub(crate) fn is_steady(&self, ranks: &[u32]) -> bool {
        let chosen = || ranks.iter().filter_map(|rank| self.by_rank.get(rank));
        let with_more_than = |least: u64| Vec::from_iter((0..PERIODS).filter(|&period| self.totals[period] > least));
        let (busy, all) = (with_more_than(sum(self.totals) / PERIODS as u64 / 10), with_more_than(0));
        let is_theirs = |&period: &usize| {
            self.stands_out(sum(chosen().map(|(_, costs)| costs[period])), self.totals[period], ranks.len())
        };
        let own = Vec::from_iter(busy.iter().copied().filter(is_theirs));
        let extent =
            |periods: &[usize]| periods.last().zip(periods.first()).map_or(0, |(last, first)| last - first + 1);
        let (recurring, rare): (Vec<_>, Vec<_>) =
            chosen().flat_map(|(causes, _)| causes).partition(|cause| Self::recurs(cause));
        let [recurring_ns, rare_ns] =
            [recurring, rare].map(|causes: Vec<&&RootCause>| sum(causes.iter().map(|it| it.cost_ns)));
        // Hiccups alone, however well they are spread, are not steady.
        recurring_ns > rare_ns / 10 && 3 * own.len() >= 2 * busy.len() && 2 * extent(&own) >= extent(&all)
    }
}
