//! Finds the loops whose iterations are steps, in one thread's calls.
//!
//! The calls' frames form a tree. Each node that the thread comes back to again and again marks some loop. Loops whose usual
//! iteration accounts for little of the time, such as one over neighbours or over lines of input, are left aside. From the
//! innermost of the rest, the search goes outwards for as long as another loop truly encloses it.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::plan::{Chain, Rule};
use crate::job::{Frame, Span};

pub(super) const MIN_STEPS: usize = 4;
const MAX_PHASES: usize = 16;
/// The least share of the time and of the calls for a further phase, and of the time for a loop beside the one that accounts for the most.
const MIN_PHASE: f64 = 0.05;
const MIN_RIVAL: f64 = 0.2;
/// The steps must have so much of the time, or so many of the calls.
const MIN_TIME: f64 = 0.5;
const MIN_CALLS: f64 = 0.8;
/// A loop that always has up to so many iterations is one over stages or microbatches. A longer one is cut into pieces by output.
const MAX_STAGES: usize = 4;
/// A loop with more iterations is not taken for one over a script's commands.
const MAX_COMMANDS: usize = 64;
/// So many more visits may come from the first iterations, in which a library sets itself up.
const MAX_WARM_UP: usize = 4;
const MOSTLY: f64 = 0.9;
/// A period is compared with about so many around it.
const NEARBY_PERIODS: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub leaf: u32,
    pub variant: u32,
    pub span: Span,
}

pub(super) struct Sequence {
    /// By leaf: its frames, and its nodes in the tree.
    pub chains: Vec<Chain>,
    pub nodes: Vec<Vec<u32>>,
    pub calls: Vec<Call>,
    /// The places of the calls before which others are left out.
    gaps: Vec<u32>,
    /// When each call would begin without noise.
    quiet_ns: Vec<u64>,
}

/// A node of the tree, with the first call of each iteration that it marks.
#[derive(Clone)]
pub(super) struct Found {
    pub leaf: u32,
    /// How many of the leaf's frames lead to it.
    pub depth: usize,
    pub rule: Rule,
    pub visits: Vec<u32>,
    /// The time that as many usual iterations take, without noise, and the calls that they make.
    covered_ns: f64,
    covered_calls: f64,
}

/// No interval between two calls is longer than is usual between two such calls. Noise would otherwise favour long periods, each of
/// which has its share of it.
fn quiet_times(calls: &[Call]) -> Vec<u64> {
    let intervals = || {
        calls.array_windows().map(|[a, b]| ([a.leaf, a.variant, b.leaf, b.variant], b.span.begin.since(a.span.begin)))
    };
    let mut alike = FxHashMap::<_, Vec<u64>>::default();
    intervals().for_each(|(kind, time_ns)| alike.entry(kind).or_default().push(time_ns));
    for times_ns in alike.values_mut() {
        let middle = times_ns.len() / 2;
        times_ns[0] = *times_ns.select_nth_unstable(middle).1;
    }
    let mut times_ns = vec![0u64];
    for (kind, time_ns) in intervals() {
        times_ns.push(times_ns[times_ns.len() - 1].saturating_add(time_ns.min(alike[&kind][0])));
    }
    times_ns
}

/// The usual distance between these times or places, times their number. That leaves out what lies between the entries of an inner
/// loop. A job's pace may change, so what is usual is judged among the nearby periods.
fn covered(visits: impl Iterator<Item = u64>) -> f64 {
    let mut periods = Vec::from_iter(visits.tuple_windows().map(|(a, b)| b - a));
    let (count, windows) = (periods.len(), (periods.len() / NEARBY_PERIODS).max(1));
    let lower_third = |number: usize| {
        let window = &mut periods[number * count / windows..(number + 1) * count / windows];
        *window.select_nth_unstable(window.len() / 3).1 as f64
    };
    (0..windows).map(lower_third).sum::<f64>() / windows as f64 * (count + 1) as f64
}

/// The most frequent of these counts, if nearly all differ from it by no more than `slack` gives for it.
fn constant(counts: &[usize], slack: fn(usize) -> usize) -> Option<usize> {
    let (usual, _) = counts.iter().copied().counts().into_iter().max_by_key(|&(count, times)| (times, count))?;
    let close = counts.iter().filter(|it| it.abs_diff(usual) <= slack(usual)).count();
    (usual >= 2 && counts.len() + 1 >= MIN_STEPS && close as f64 >= MOSTLY * counts.len() as f64).then_some(usual)
}

impl Sequence {
    pub(super) fn new(chains: Vec<Chain>, calls: Vec<Call>, gaps: Vec<u32>) -> Self {
        let mut numbers = FxHashMap::<(u32, &Frame), u32>::default();
        let mut number = |parent, frame| {
            let next = numbers.len() as u32 + 1;
            *numbers.entry((parent, frame)).or_insert(next)
        };
        let mut nodes = Vec::new();
        for chain in &chains {
            let path = chain.iter().scan(0, |parent, frame| {
                *parent = number(*parent, frame);
                Some(*parent)
            });
            nodes.push(path.collect());
        }
        Self { chains, nodes, quiet_ns: quiet_times(&calls), calls, gaps }
    }

    /// How many frames two leaves share.
    pub(super) fn shared(&self, one: u32, other: u32) -> usize {
        let [one, other] = [one, other].map(|leaf| &self.nodes[leaf as usize]);
        one.iter().zip(other).take_while(|(one, other)| one == other).count()
    }

    pub(super) fn is_beneath(&self, leaf: u32, found: &Found) -> bool {
        self.nodes[leaf as usize].get(found.depth - 1) == Some(&self.nodes[found.leaf as usize][found.depth - 1])
    }

    fn time_between(&self, first: u32, second: u32) -> u64 {
        self.calls[second as usize].span.begin.since(self.calls[first as usize].span.begin)
    }

    fn candidates(&self) -> Vec<Found> {
        let count = self.nodes.iter().flatten().max().map_or(1, |&most| most as usize + 1);
        let mut children = vec![0; count];
        let links = self.nodes.iter().flat_map(|nodes| [0].into_iter().chain(nodes.iter().copied()).tuple_windows());
        links.unique().for_each(|(parent, _): (u32, u32)| children[parent as usize] += 1);
        let mut by_rule: [Vec<Option<Found>>; 3] = std::array::from_fn(|_| vec![None; count]);
        let mut previous = None;
        for (index, &Call { leaf, variant, .. }) in (0..).zip(&self.calls) {
            let nodes = &self.nodes[leaf as usize];
            let mut visit = |depth: usize, rule: Rule| {
                let new = || Found { leaf, depth, rule, visits: Vec::new(), covered_ns: 0.0, covered_calls: 0.0 };
                let found = by_rule[rule as usize][nodes[depth - 1] as usize].get_or_insert_with(new);
                let is_like_first = found.visits.first().is_none_or(|&it| self.calls[it as usize].variant == variant);
                found.visits.extend((rule != Rule::LikeFirst || is_like_first).then_some(index));
            };
            // An only child has the visits of its parent.
            let entered = previous.replace(leaf).map_or(0, |previous| self.shared(previous, leaf))..nodes.len();
            let branches = entered.filter(|&at| at == 0 || children[nodes[at - 1] as usize] > 1);
            branches.for_each(|at| visit(at + 1, Rule::Visit));
            visit(nodes.len(), Rule::EachCall);
            visit(nodes.len(), Rule::LikeFirst);
        }
        let mut found =
            Vec::from_iter(by_rule.into_iter().flatten().flatten().filter(|it| it.visits.len() >= MIN_STEPS));
        // Of those with the same visits, the first has the simplest rule and the fewest frames.
        found = found.into_iter().unique_by(|it| (it.visits[0], it.visits.len())).collect();
        // One visit with most of the calls is a script's command that runs the real loop.
        let mut ends = vec![0; count];
        let last_calls = FxHashMap::from_iter(self.calls.iter().map(|it| it.leaf).zip(1u32..));
        for (leaf, end) in last_calls {
            self.nodes[leaf as usize].iter().for_each(|&node| ends[node as usize] = ends[node as usize].max(end));
        }
        found.retain(|it| {
            let end = ends[self.nodes[it.leaf as usize][it.depth - 1] as usize];
            let mut lengths = it.visits.iter().chain([&end]).tuple_windows().map(|(a, b)| b - a);
            it.visits.len() > MAX_COMMANDS || lengths.all(|length| 2 * length <= end - it.visits[0])
        });
        for it in &mut found {
            it.covered_ns = covered(it.visits.iter().map(|&at| self.quiet_ns[at as usize]));
            it.covered_calls = covered(it.visits.iter().map(|&at| at.into()));
        }
        found
    }

    /// Whether so many iterations in a row go to different partners, and then start over.
    fn goes_round(&self, inner: &Found, length: usize) -> bool {
        let variants =
            Vec::from_iter(inner.visits.iter().rev().take(64 * length).map(|&it| self.calls[it as usize].variant));
        let repeats = variants.iter().zip(&variants[length.min(variants.len())..]).filter(|(one, other)| one == other);
        2 * variants.iter().take(length).unique().count() >= length && 2 * repeats.count() >= variants.len()
    }

    /// How many visits of `inner` lie in each period of `outer` that has no gap, while both run.
    fn counts(&self, outer: &Found, inner: &Found) -> Vec<usize> {
        let before =
            |&at: &u32| (inner.visits.partition_point(|&it| it < at), self.gaps.partition_point(|&it| it <= at));
        let periods = outer.visits.iter().map(before).tuple_windows();
        periods.filter(|(a, b)| a.1 == b.1 && b.0 > 0 && a.0 < inner.visits.len()).map(|(a, b)| b.0 - a.0).collect()
    }

    /// The share of the time between visits of `inner` in which no visit of `outer` begins.
    fn share_within(&self, outer: &Found, inner: &Found) -> f64 {
        let length_ns = |&[a, b]: &[u32; 2]| self.quiet_ns[b as usize] - self.quiet_ns[a as usize];
        let is_within =
            |ends: &&[u32; 2]| ends.iter().map(|end| outer.visits.partition_point(|it| it <= end)).all_equal();
        let periods = || inner.visits.array_windows();
        periods().filter(is_within).map(length_ns).sum::<u64>() as f64 / periods().map(length_ns).sum::<u64>() as f64
    }

    /// Whether each iteration of `outer` holds a whole loop of `inner`. Otherwise it marks code that runs in only some of those.
    fn encloses(&self, outer: &Found, inner: &Found, all: &[&Found]) -> bool {
        let (counts, is_whole) = (self.counts(outer, inner), self.gaps.is_empty());
        let Some(&most) = counts.iter().max().filter(|_| counts.len() + 1 >= MIN_STEPS) else { return false };
        let usual = constant(&counts, |_| 0);
        let is_short = || usual.is_some_and(|it| it <= MAX_STAGES || self.goes_round(inner, it));
        if self.is_beneath(inner.leaf, outer) {
            // Its visits end wherever other code runs, which says nothing of a loop.
            let is_even = usual.is_some_and(|it| counts[0] == it || !is_whole);
            let comes_in_bursts = inner.covered_ns < 0.7 * outer.covered_ns || self.share_within(outer, inner) < 0.1;
            return match is_even && is_short() {
                true => outer.rule == Rule::Visit || comes_in_bursts,
                false => most <= MAX_STAGES && comes_in_bursts,
            };
        }
        // As a rebuild of the neighbour lists runs in place of an update.
        let takes_turns = || {
            all.iter().any(|it| {
                (it.visits.len() + outer.visits.len()).abs_diff(inner.visits.len()) <= 1 + self.gaps.len()
                    && it.visits.len() != outer.visits.len()
            })
        };
        // Another call of the inner loop may be the one that no iteration skips.
        let is_periodic = || {
            let mut alike =
                all.iter().filter(|it| it.visits.len().abs_diff(inner.visits.len()) <= inner.visits.len() / 4);
            alike.any(|it| constant(&self.counts(outer, it), |usual| usual / 50).is_some())
                || counts.iter().copied().fold(0, greatest_common_divisor) > MAX_STAGES
        };
        // Output comes every so many steps, and so shows which loop counts them.
        let paces_output = || {
            let mut rarer =
                all.iter().filter(|it| it.visits.len() < outer.visits.len()).unique_by(|it| it.visits.len());
            rarer.any(|it| {
                constant(&self.counts(it, inner), |usual| usize::from(usual >= 50)).is_some_and(|it| it > MAX_STAGES)
                    && constant(&self.counts(it, outer), |_| 0).is_none()
            })
        };
        let is_irregular_loop = || {
            outer.visits.len() > MIN_STEPS
                && 2 * counts.iter().filter(|&&it| it >= 2).count() >= counts.len()
                && !(is_periodic() || takes_turns() || paces_output())
        };
        let [first, last] =
            [outer.extent().start, outer.extent().end].map(|at| inner.visits.partition_point(|&it| (it as usize) < at));
        let [fewer, more] = [usize::min, usize::max].map(|pick| pick(first, inner.visits.len() - last));
        (fewer == 0 && more <= 2 * most || !is_whole)
            && outer.rule != Rule::LikeFirst
            && inner.visits.len() >= 2 * counts.len()
            && (is_short() || is_irregular_loop())
    }

    /// The loop of steps among these, which run at the same time.
    fn choose(&self, mut rivals: Vec<&Found>, all: &[&Found]) -> Found {
        rivals.sort_by_key(|it| (std::cmp::Reverse(it.visits.len()), it.visits[0], it.depth));
        let (mut chosen, mut passed) = (rivals[0], Vec::new());
        for &outer in &rivals {
            // A function that holds the chosen loop may show itself only against a loop further in.
            let further_in =
                if outer.depth < chosen.depth && self.is_beneath(chosen.leaf, outer) { &passed[..] } else { &[] };
            if outer.visits.len() + 1 < chosen.visits.len()
                && further_in.iter().chain([&chosen]).any(|it| self.encloses(outer, it, all))
            {
                passed.push(std::mem::replace(&mut chosen, outer));
            }
        }
        // A loop's test runs once more than its body.
        let warm = chosen.visits[(chosen.visits.len() / 2).min(2 * MAX_WARM_UP)];
        let later = |it: &Found| it.visits.len() - it.visits.partition_point(|&at| at < warm);
        let alike = rivals.iter().filter(|it| match it.visits.len().abs_diff(chosen.visits.len()) {
            0 | 1 => true,
            more => more <= MAX_WARM_UP && [0, 1].contains(&later(chosen).wrapping_sub(later(it))),
        });
        let count =
            alike.clone().map(|it| it.visits.len()).counts().into_iter().max_by_key(|&(count, times)| (times, count));
        (*alike.clone().find(|it| Some(it.visits.len()) == count.map(|it| it.0)).unwrap_or(&chosen)).clone()
    }

    /// The periods between two visits in which the loop was left and entered again, each by the number of its first visit. They
    /// have both rare code that ran before the loop and rare code that ran after it.
    pub(super) fn breaks(&self, found: &Found) -> Vec<usize> {
        let (sightings, periods) = (self.sightings(found), found.visits.len() - 1);
        let has = |period: usize, is_its: fn(&Sighting) -> bool| {
            let leaves = self.calls[found.period(period)].iter().map(|it| &sightings[it.leaf as usize]);
            leaves.filter(|it| 8 * it.periods <= periods).any(is_its)
        };
        (0..periods).filter(|&period| has(period, |it| it.is_before) && has(period, |it| it.is_after)).collect()
    }

    /// By leaf.
    pub(super) fn sightings(&self, found: &Found) -> Vec<Sighting> {
        let (mut sightings, mut last_periods) =
            (vec![Sighting::default(); self.chains.len()], vec![None; self.chains.len()]);
        let extent = found.extent();
        self.calls[..extent.start].iter().for_each(|it| sightings[it.leaf as usize].is_before = true);
        self.calls[extent.end..].iter().for_each(|it| sightings[it.leaf as usize].is_after = true);
        for period in 0..found.visits.len() - 1 {
            for leaf in self.calls[found.period(period)].iter().map(|it| it.leaf as usize) {
                sightings[leaf].periods += usize::from(last_periods[leaf].replace(period) != Some(period));
            }
        }
        sightings
    }
}

/// Where a leaf's calls lie: before a marker's first visit, after its last, and in how many of the periods between.
#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    pub is_before: bool,
    pub is_after: bool,
    pub periods: usize,
}

impl Found {
    /// The calls from one visit up to the next.
    pub(super) fn period(&self, number: usize) -> Range<usize> {
        self.visits[number] as usize..self.visits[number + 1] as usize
    }

    fn extent(&self) -> Range<usize> {
        self.visits[0] as usize..self.visits[self.visits.len() - 1] as usize
    }
}

fn greatest_common_divisor(one: usize, other: usize) -> usize {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

/// The loops of steps, which run one after another, in the order of their beginnings. None if they are too little of the run.
/// Only loops whose number of iterations `fits` are taken.
pub(super) fn phases(sequence: &Sequence, fits: impl Fn(usize) -> bool) -> Vec<Found> {
    let Some((first, last)) = sequence.calls.first().zip(sequence.calls.last()) else { return Vec::new() };
    let (run_ns, mut candidates) = (last.span.begin.since(first.span.end) as f64, sequence.candidates());
    candidates.retain(|it| fits(it.visits.len()));
    let (mut phases, mut is_taken, mut taken_ns) = (Vec::<Found>::new(), vec![false; sequence.calls.len()], 0);
    // The first call is the start-up.
    let quiet_run_ns = sequence.quiet_ns.get(1).map_or(0, |it| sequence.quiet_ns[is_taken.len() - 1] - it) as f64;
    while phases.len() < MAX_PHASES {
        let is_free = |it: &&Found| {
            let taken =
                it.visits.array_windows().filter(|&&[a, b]| is_taken[a as usize] || is_taken[a.midpoint(b) as usize]);
            10 * taken.count() < it.visits.len()
        };
        let is_around = |it: &&Found| phases.iter().any(|phase| sequence.is_beneath(phase.leaf, it));
        let free = Vec::from_iter(candidates.iter().filter(|it| is_free(it) && !is_around(it)));
        let has_calls = |it: &Found| phases.is_empty() || it.covered_calls >= MIN_PHASE * is_taken.len() as f64;
        let least_ns = if phases.is_empty() { 0.0 } else { MIN_PHASE * quiet_run_ns };
        let best = free
            .iter()
            .filter(|it| it.covered_ns > least_ns && has_calls(it))
            .max_by(|a, b| a.covered_ns.total_cmp(&b.covered_ns));
        let Some(best) = best else { break };
        let is_beside = |it: &Found| it.extent().start <= best.extent().end && best.extent().start <= it.extent().end;
        // An outer loop may have too few iterations for their times to show what is usual.
        let has_its_calls =
            |it: &Found| it.visits.len() < best.visits.len() && 2.0 * it.covered_calls >= best.covered_calls;
        let rivals = free
            .iter()
            .filter(|it| (it.covered_ns >= MIN_RIVAL * best.covered_ns || has_its_calls(it)) && is_beside(it));
        let phase = sequence.choose(rivals.copied().collect(), &free);
        let breaks = sequence.breaks(&phase);
        for period in (0..phase.visits.len() - 1).filter(|it| breaks.binary_search(it).is_err()) {
            is_taken[phase.period(period)].fill(true);
            taken_ns += sequence.time_between(phase.visits[period], phase.visits[period + 1]);
        }
        phases.push(phase);
    }
    let calls = is_taken.iter().filter(|&&it| it).count();
    phases.retain(|_| taken_ns as f64 >= MIN_TIME * run_ns || calls as f64 >= MIN_CALLS * is_taken.len() as f64);
    phases.sort_by_key(|it| it.visits[0]);
    phases
}
