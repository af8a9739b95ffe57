//! Finds an offset and a drift for each clock, under which no message arrives before it was sent.
//!
//! A message from clock `a` to clock `b` is a point: when it was sent, and how long it seemed to take. Only the lower
//! convex hull of a pair's points can bind a linear correction, so only that is kept. Drifts come from the hulls along
//! a spanning tree. Offsets are then a system of difference constraints, and each is put in the middle of its range.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Nanos;

/// Ten times the drift of a poor crystal.
const MAX_DRIFT: f64 = 1e-3;
/// Covers rounding when the corrections are applied to integer clocks.
const MARGIN_NS: f64 = 2.0;
const REPAIR_SWEEPS: usize = 2000;

/// Adds `offset + drift * t` nanoseconds to time `t`.
#[derive(Clone, Copy, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Correction {
    pub offset: f64,
    pub drift: f64,
}

impl Correction {
    fn at(self, time: f64) -> f64 {
        self.offset + self.drift * time
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Hull {
    points: Vec<(i64, i64)>,
    reduced_length: usize,
}

impl Hull {
    fn reduce(&mut self) {
        self.points.sort_unstable();
        let mut hull: Vec<(i64, i64)> = Vec::new();
        for &(x, y) in &self.points {
            while let [.., (x0, y0), (x1, y1)] = hull[..]
                && i128::from(x1 - x0) * i128::from(y - y0) <= i128::from(y1 - y0) * i128::from(x - x0)
            {
                hull.pop();
            }
            hull.push((x, y));
        }
        (self.reduced_length, self.points) = (hull.len(), hull);
    }

    fn iter(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().map(|&(sent, latency)| (sent as f64, latency as f64))
    }

    /// The shortest latency once the sender's and the receiver's clocks are corrected.
    fn slack(&self, from: Correction, to: Correction) -> f64 {
        self.iter().map(|(sent, latency)| latency + to.at(sent + latency) - from.at(sent)).fold(f64::INFINITY, f64::min)
    }

    /// The drift of the receiver that levels the fastest messages, in the middle of the traffic.
    fn one_way_drift(&self) -> Option<f64> {
        let middle = self.points.first()?.0.midpoint(self.points.last()?.0);
        let edge = self.points.windows(2).find(|edge| edge[1].0 >= middle && edge[1].0 > edge[0].0)?;
        Some((edge[0].1 - edge[1].1) as f64 / (edge[1].0 - edge[0].0) as f64).filter(|drift| drift.abs() < MAX_DRIFT)
    }
}

/// Hulls by the sender's and the receiver's clock.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Evidence(BTreeMap<(usize, usize), Hull>);

impl Evidence {
    pub(crate) fn add(&mut self, from: usize, sent: Nanos, to: usize, arrived: Nanos) {
        if from != to {
            let hull = self.0.entry((from, to)).or_default();
            hull.points.push((sent.0, arrived.0 - sent.0));
            if hull.points.len() > 2 * hull.reduced_length + 32 {
                hull.reduce();
            }
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(pair, hull)| self.0.entry(pair).or_default().points.extend(hull.points));
    }
}

/// The corrections by clock, and how far off from the first any may still be.
pub(crate) fn solve(Evidence(mut hulls): Evidence, clocks: usize) -> (Vec<Correction>, Option<f64>) {
    hulls.values_mut().for_each(Hull::reduce);
    // Traffic in one direction says little about drift, so it is heeded only if nothing else will do, as in a ring.
    let mut corrections = drifts(&hulls, clocks, false);
    if let Some(uncertainty) = fit_offsets(&hulls, &mut corrections) {
        return (corrections, uncertainty);
    }
    corrections = drifts(&hulls, clocks, true);
    if let Some(uncertainty) = fit_offsets(&hulls, &mut corrections) {
        return (corrections, uncertainty);
    }
    repair(&hulls, &mut corrections);
    let uncertainty = fit_offsets(&hulls, &mut corrections).flatten();
    (corrections, uncertainty)
}

/// The drift of the second clock against the first that leaves the most slack between the two directions, and that slack.
fn two_way_drift(there: &Hull, back: &Hull) -> (f64, f64) {
    let slack = |drift| {
        let (first, second) = (Correction::default(), Correction { offset: 0.0, drift });
        there.slack(first, second) + back.slack(second, first)
    };
    let (mut low, mut high) = (-MAX_DRIFT, MAX_DRIFT);
    for _ in 0..80 {
        let third = (high - low) / 3.0;
        if slack(low + third) < slack(high - third) { low += third } else { high -= third }
    }
    if low.abs() < 0.99 * MAX_DRIFT {
        return (low, slack(low));
    }
    // The directions were not in use at the same time, so nothing bounds the drift. The least that fits is taken.
    let (mut too_little, mut enough) = (0.0, if slack(0.0) > 2.0 * MARGIN_NS { 0.0 } else { low });
    for _ in 0..60 {
        let middle = f64::midpoint(too_little, enough);
        if slack(middle) > 4.0 * MARGIN_NS { enough = middle } else { too_little = middle }
    }
    (enough, f64::MAX)
}

fn drifts(hulls: &BTreeMap<(usize, usize), Hull>, clocks: usize, heed_one_way: bool) -> Vec<Correction> {
    let mut edges: Vec<_> = hulls
        .iter()
        .filter_map(|(&(from, to), there)| match hulls.get(&(to, from)) {
            Some(back) => (from < to).then(|| (two_way_drift(there, back), from, to)),
            None => Some(((there.one_way_drift().filter(|_| heed_one_way)?, f64::INFINITY), from, to)),
        })
        .collect();
    // The tightest pairs know their drift best.
    edges.sort_by(|a, b| a.0.1.total_cmp(&b.0.1));
    let mut corrections = vec![Correction::default(); clocks];
    let mut tree: Vec<usize> = (0..clocks).collect();
    for ((drift, _), from, to) in edges {
        if tree[from] != tree[to] {
            // The tree with the earlier clock stays as it is, so the first clock is never corrected.
            // Rates multiply. Adding the drifts would lose microseconds a minute between poor crystals.
            let factor = (1.0 + corrections[from].drift) * (1.0 + drift) / (1.0 + corrections[to].drift);
            let (kept, moved, factor) = if tree[from] < tree[to] {
                (tree[from], tree[to], factor)
            } else {
                (tree[to], tree[from], 1.0 / factor)
            };
            for clock in 0..clocks {
                if tree[clock] == moved {
                    (tree[clock], corrections[clock].drift) = (kept, (1.0 + corrections[clock].drift) * factor - 1.0);
                }
            }
        }
    }
    corrections
}

/// Lowers each value until `values[to] <= values[from] + weight` on every edge. False if a cycle forbids it.
fn relax(values: &mut [f64], edges: &[(usize, usize, f64)]) -> bool {
    (0..=values.len()).any(|_| {
        let mut settled = true;
        for &(from, to, weight) in edges {
            if values[from] + weight < values[to] - 1e-3 {
                (values[to], settled) = (values[from] + weight, false);
            }
        }
        settled
    })
}

/// Sets the offsets and returns the uncertainty, or `None` if no offsets fit these drifts.
fn fit_offsets(hulls: &BTreeMap<(usize, usize), Hull>, corrections: &mut [Correction]) -> Option<Option<f64>> {
    let only_drift = |clock: usize| Correction { offset: 0.0, ..corrections[clock] };
    // Each says: offset[from] - offset[to] <= weight.
    let weight = |from, to, hull: &Hull| hull.slack(only_drift(from), only_drift(to)) - MARGIN_NS;
    let forward: Vec<_> = hulls.iter().map(|(&(from, to), hull)| (from, to, weight(from, to, hull))).collect();
    let backward: Vec<_> = forward.iter().map(|&(from, to, weight)| (to, from, weight)).collect();
    let clocks = corrections.len();
    let mut negated: Vec<Option<f64>> = vec![None; clocks];
    let mut uncertainty = Some(0.0f64);
    for reference in 0..clocks {
        if negated[reference].is_some() {
            continue;
        }
        uncertainty = uncertainty.filter(|_| reference == 0);
        let [mut below, mut above] = [(); 2].map(|()| vec![f64::INFINITY; clocks]);
        (below[reference], above[reference]) = (0.0, 0.0);
        (relax(&mut below, &forward) && relax(&mut above, &backward)).then_some(())?;
        for clock in (0..clocks).filter(|&clock| (below[clock] + above[clock]).is_finite()) {
            negated[clock] = Some((below[clock] - above[clock]) / 2.0);
            uncertainty = uncertainty
                .map(|most| most.max((below[clock] + above[clock]) / 2.0 + if clock == 0 { 0.0 } else { MARGIN_NS }));
        }
    }
    // Between sets of clocks with traffic in one direction only, wall time stands unless a message says otherwise.
    let mut negated: Vec<f64> = negated.into_iter().flatten().collect();
    relax(&mut negated, &forward).then_some(())?;
    corrections.iter_mut().zip(negated).for_each(|(correction, negated)| correction.offset = -negated);
    Some(uncertainty)
}

/// Nudges offsets and drifts towards each violated constraint in turn. It converges where a solution exists, and
/// elsewhere, as when a clock was stepped, ends near the best compromise.
fn repair(hulls: &BTreeMap<(usize, usize), Hull>, corrections: &mut [Correction]) {
    let times = || hulls.values().flat_map(Hull::iter).map(|(sent, _)| sent);
    let (first, last) = (times().fold(f64::INFINITY, f64::min), times().fold(f64::NEG_INFINITY, f64::max));
    let (middle, half) = (first.midpoint(last), ((last - first) / 2.0).max(1.0));
    for _ in 0..REPAIR_SWEEPS {
        let mut is_sound = true;
        for (&(from, to), hull) in hulls {
            for (sent, latency) in hull.iter() {
                let slack = latency + corrections[to].at(sent + latency) - corrections[from].at(sent);
                if slack < 2.0 * MARGIN_NS {
                    is_sound = false;
                    let lever = (sent - middle) / half;
                    let push = 1.5 * (4.0 * MARGIN_NS - slack) / (2.0 * (1.0 + lever * lever));
                    for (clock, push) in [(to, push), (from, -push)] {
                        let correction = &mut corrections[clock];
                        let drift = (correction.drift + push * lever / half).clamp(-MAX_DRIFT, MAX_DRIFT);
                        *correction = Correction { offset: correction.at(middle) + push - drift * middle, drift };
                    }
                }
            }
        }
        if is_sound {
            break;
        }
    }
    let reference = corrections[0];
    for correction in corrections {
        *correction =
            Correction { offset: correction.offset - reference.offset, drift: correction.drift - reference.drift };
    }
}

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Alignment {
    /// By clock domain.
    pub corrections: Vec<Correction>,
    /// The most that any clock may still be off from the first. `None` where traffic does not bound it both ways.
    pub uncertainty_ns: Option<u64>,
}
