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
const MAX_PHASES: usize = 3;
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
    /// No calls are left out between these.
    is_whole: bool,
}

/// A node of the tree, with the first call of each iteration that it marks.
#[derive(Clone)]
pub(super) struct Found {
    pub leaf: u32,
    /// How many of the leaf's frames lead to it.
    pub depth: usize,
    pub rule: Rule,
    pub visits: Vec<u32>,
    /// The time that as many usual iterations take.
    covered_ns: f64,
}

impl Sequence {
    pub(super) fn new(chains: Vec<Chain>, calls: Vec<Call>, is_whole: bool) -> Self {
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
        Self { chains, nodes, calls, is_whole }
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
                let new = || Found { leaf, depth, rule, visits: Vec::new(), covered_ns: 0.0 };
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
            let mut periods = Vec::from_iter(it.visits.array_windows().map(|&[a, b]| self.time_between(a, b)));
            let third = periods.len() / 3;
            it.covered_ns = *periods.select_nth_unstable(third).1 as f64 * it.visits.len() as f64;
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

    /// Whether each iteration of `outer` holds a whole loop of `inner`. Otherwise it marks code that runs in only some of those.
    fn encloses(&self, outer: &Found, inner: &Found, all: &[&Found]) -> bool {
        let before = Vec::from_iter(outer.visits.iter().map(|at| inner.visits.partition_point(|it| it < at)));
        let counts = Vec::from_iter(before.array_windows().map(|[a, b]| b - a));
        let (usual, times) = counts
            .iter()
            .copied()
            .counts()
            .into_iter()
            .max_by_key(|&(count, times)| (times, count))
            .unwrap_or_default();
        let (leading, trailing) = (before[0], inner.visits.len() - before[before.len() - 1]);
        let is_constant = usual >= 2 && times as f64 >= MOSTLY * counts.len() as f64;
        let is_short = || usual <= MAX_STAGES || self.goes_round(inner, usual);
        if self.is_beneath(inner.leaf, outer) {
            // Its visits end wherever other code runs, which says nothing of a loop.
            let is_even = is_constant && (counts[0] == usual || !self.is_whole);
            return is_even && is_short() && (outer.rule == Rule::Visit || inner.covered_ns < 0.7 * outer.covered_ns);
        }
        // As a rebuild of the neighbour lists runs in place of an update.
        let takes_turns = || {
            all.iter().any(|it| {
                (it.visits.len() + outer.visits.len()).abs_diff(inner.visits.len()) <= 1
                    && it.visits.len() != outer.visits.len()
            })
        };
        let is_periodic = || is_constant || counts.iter().copied().fold(0, greatest_common_divisor) > MAX_STAGES;
        (leading == 0 || trailing == 0 || !self.is_whole)
            && outer.rule != Rule::LikeFirst
            && inner.visits.len() >= 2 * outer.visits.len() - 2
            && if is_periodic() { is_constant && is_short() } else { outer.visits.len() > MIN_STEPS && !takes_turns() }
    }

    /// The loop of steps among these, which run at the same time.
    fn choose(&self, mut rivals: Vec<&Found>, all: &[&Found]) -> Found {
        rivals.sort_by_key(|it| (std::cmp::Reverse(it.visits.len()), it.visits[0], it.depth));
        let mut chosen = rivals[0];
        for &outer in &rivals {
            if outer.visits.len() + 1 < chosen.visits.len() && self.encloses(outer, chosen, all) {
                chosen = outer;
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

    /// Those that as many usual iterations make.
    fn usual_calls(&self) -> usize {
        let mut lengths = Vec::from_iter(self.visits.array_windows().map(|[a, b]| (b - a) as usize));
        let middle = lengths.len() / 2;
        *lengths.select_nth_unstable(middle).1 * self.visits.len()
    }

    fn extent(&self) -> Range<usize> {
        self.visits[0] as usize..self.visits[self.visits.len() - 1] as usize
    }
}

fn greatest_common_divisor(one: usize, other: usize) -> usize {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

/// The loops of steps, which run one after another, in the order of their beginnings. None if they are too little of the run.
pub(super) fn phases(sequence: &Sequence) -> Vec<Found> {
    let Some((first, last)) = sequence.calls.first().zip(sequence.calls.last()) else { return Vec::new() };
    let (run_ns, candidates) = (last.span.begin.since(first.span.end) as f64, sequence.candidates());
    let (mut phases, mut is_taken, mut taken_ns) = (Vec::<Found>::new(), vec![false; sequence.calls.len()], 0);
    while phases.len() < MAX_PHASES {
        let is_free =
            |it: &&Found| 10 * it.visits.iter().filter(|&&at| is_taken[at as usize]).count() < it.visits.len();
        let is_around = |it: &&Found| phases.iter().any(|phase| sequence.is_beneath(phase.leaf, it));
        let free = Vec::from_iter(candidates.iter().filter(|it| is_free(it) && !is_around(it)));
        let has_calls = |it: &Found| phases.is_empty() || it.usual_calls() as f64 >= MIN_PHASE * is_taken.len() as f64;
        let least_ns = if phases.is_empty() { 0.0 } else { MIN_PHASE * run_ns };
        let best = free
            .iter()
            .filter(|it| it.covered_ns > least_ns && has_calls(it))
            .max_by(|a, b| a.covered_ns.total_cmp(&b.covered_ns));
        let Some(best) = best else { break };
        let is_beside = |it: &Found| it.extent().start <= best.extent().end && best.extent().start <= it.extent().end;
        let rivals = free.iter().filter(|it| it.covered_ns >= MIN_RIVAL * best.covered_ns && is_beside(it));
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
