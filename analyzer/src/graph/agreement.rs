//! Folds each thread's calls into loops that agree with those of its partners.
//!
//! Each thread is first folded on its own. Then a call whose runs have different partners is split by partner, and its
//! thread is folded again. Threads are visited forwards and backwards, so that one sweep carries a split along a whole
//! chain of ranks. Where that hides the job's steps or leaves many more nodes, the threads are folded by their structure instead.

use std::{borrow::Cow, hash::BuildHasher};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    NodeId,
    outline::{Calls, Outline, Thread},
    program::{Event, Program},
    repeats::find_loops,
    structure::fold_by_structure,
};

/// What still disagrees after these is told by the edges' pairings.
const MAX_SWEEPS: usize = 12;
/// A thread with no more calls and loops than this can be read as it is.
const FEW_STEPS: usize = 32;
const LEFT_OUT: u32 = u32::MAX;

struct ThreadLoops<'a> {
    thread: &'a Thread,
    program: Program,
    symbols: Cow<'a, [u32]>,
    ages: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Place {
    /// The first run of the same folded node.
    first: NodeId,
    run: u32,
    runs: u32,
}

struct Places<'a> {
    calls: &'a Calls,
    /// By call: the call that is its first run, and its own number among the runs. The first has their count instead.
    by_call: Vec<[u32; 2]>,
}

pub(crate) struct Folding {
    /// By thread.
    pub programs: Vec<Program>,
    pub is_by_structure: bool,
    by_call: Vec<[u32; 2]>,
}

fn exact_loops(symbols: &[u32], ages: &[u32]) -> Program {
    Program { steps: find_loops(symbols, ages), ..Program::default() }
}

/// Whether loops of the program, between them, run once for each of the thread's steps. One that a message carries loses a few.
fn shows_steps(thread: &Thread, program: &Program) -> bool {
    let totals = program.iterations();
    let has_loop = |steps: u64| totals.iter().any(|it| it.abs_diff(steps) <= 2);
    has_loop(thread.steps()) || thread.main_loops.iter().all(|it| has_loop(it.bounds.len() as u64 - 1))
}

impl<'a> ThreadLoops<'a> {
    fn of(thread @ Thread { symbols, .. }: &'a Thread) -> Self {
        let ages = Vec::from_iter(0..=symbols.iter().copied().max().unwrap_or(0));
        Self { thread, program: exact_loops(symbols, &ages), symbols: Cow::Borrowed(symbols), ages }
    }
}

impl Folding {
    pub(crate) fn of(outline: &Outline) -> Self {
        let mut places = Places { calls: &outline.calls, by_call: vec![[LEFT_OUT, 0]; outline.calls.count()] };
        let mut threads: Vec<_> = outline.threads.par_iter().map(ThreadLoops::of).collect();
        threads.iter().for_each(|it| places.place(it.thread, &it.program));
        for sweep in 0..MAX_SWEEPS {
            let (count, mut has_changed) = (threads.len(), false);
            for index in 0..count {
                has_changed |=
                    places.split_by_partners(&mut threads[if sweep % 2 == 0 { index } else { count - 1 - index }]);
            }
            if !has_changed {
                break;
            }
        }
        let exact = Vec::from_iter(threads.into_iter().map(|it| it.program));
        let size = |programs: &[Program]| programs.iter().map(|it| it.steps.len()).sum::<usize>();
        let hides_steps = !outline.threads.iter().zip(&exact).all(|(thread, program)| shows_steps(thread, program));
        let structured = (hides_steps || size(&exact) > FEW_STEPS * exact.len())
            .then(|| Vec::from_par_iter(outline.threads.par_iter().map(fold_by_structure)))
            .filter(|it| {
                if hides_steps {
                    size(it) <= size(&exact) + FEW_STEPS * exact.len()
                } else {
                    2 * size(it) <= size(&exact)
                }
            });
        outline
            .threads
            .iter()
            .zip(structured.iter().flatten())
            .for_each(|(thread, program)| places.place(thread, program));
        Self { is_by_structure: structured.is_some(), programs: structured.unwrap_or(exact), by_call: places.by_call }
    }

    /// For each call, what `of_first` says of its first run, and its number among the runs.
    pub(crate) fn into_runs(self, of_first: impl Fn(Option<u32>) -> u32) -> Vec<[u32; 2]> {
        let mut runs = self.by_call;
        for (call, place @ &mut [first, run]) in (0..).zip(&mut runs) {
            *place = [of_first((first != LEFT_OUT).then_some(first)), if first == call { 0 } else { run }];
        }
        runs
    }
}

impl Places<'_> {
    #[inline]
    fn of(&self, node: NodeId) -> Place {
        let (call, offset) = self.calls.locate(node);
        let [first, run] = self.by_call[call as usize];
        let (run, runs) = (if first == call { 0 } else { run }, self.by_call[first as usize][1]);
        Place { first: self.calls.nodes_of(first).start + offset, run, runs }
    }

    fn place(&mut self, thread: &Thread, program: &Program) {
        let (mut firsts, mut calls) = (vec![None; program.steps.len()], thread.calls.iter());
        program.run(|event| {
            if let Event::Item(at) = event
                && let Some(&call) = calls.next()
            {
                let first = *firsts[at].get_or_insert(call);
                self.by_call[call as usize] = [first, if first == call { 0 } else { self.by_call[first as usize][1] }];
                self.by_call[first as usize][1] += 1;
            }
        });
    }

    /// False if the thread agrees already.
    fn split_by_partners(&mut self, loops: &mut ThreadLoops) -> bool {
        let (Thread { calls, ties, .. }, carrying) = (loops.thread, self.carrying_nodes(loops.thread));
        let Some((&lowest, &highest)) = calls.iter().min().zip(calls.iter().max()) else { return false };
        let mut partners = vec![0u64; (highest - lowest) as usize + 1];
        for &[own, partner] in ties.iter().flatten() {
            if carrying.is_empty() || !carrying.contains(&self.of(own).first) {
                let (call, offset) = self.calls.locate(own);
                let sum = &mut partners[(call - lowest) as usize];
                *sum = sum.wrapping_add(mix(offset, self.of(partner).first));
            }
        }
        let partners_of = |call: u32| partners[(call - lowest) as usize];
        if calls.iter().all(|&call| partners_of(call) == partners_of(self.by_call[call as usize][0])) {
            return false;
        }
        let (mut known, mut ages) = (FxHashMap::default(), Vec::new());
        for (symbol, &call) in loops.symbols.to_mut().iter_mut().zip(calls) {
            *symbol = *known.entry((*symbol, partners_of(call))).or_insert_with(|| {
                ages.push(loops.ages[*symbol as usize]);
                ages.len() as u32 - 1
            });
        }
        (loops.program, loops.ages) = (exact_loops(&loops.symbols, &ages), ages);
        self.place(loops.thread, &loops.program);
        true
    }

    /// The folded nodes whose messages mostly go to a later iteration of a loop of the same length. Their first or last
    /// runs have other partners, but to split those off would only expose the next.
    fn carrying_nodes(&self, Thread { ties: [sent, received, _], .. }: &Thread) -> FxHashSet<NodeId> {
        let mut counts = FxHashMap::default();
        for (ties, receives) in [(sent, false), (received, true)] {
            for [own, partner] in ties.iter().map(|ends| ends.map(|end| self.of(end))) {
                if own.runs == partner.runs && if receives { own.run > partner.run } else { own.run < partner.run } {
                    counts.entry(own.first).or_insert((0, own.runs)).0 += 2;
                }
            }
        }
        counts.into_iter().filter(|(_, (twice, runs))| twice >= runs).map(|(node, _)| node).collect()
    }
}

/// Sums of these must not collide, which those of a hash that only multiplies would.
#[inline]
fn mix(slot: u32, partner: NodeId) -> u64 {
    let hash = rustc_hash::FxBuildHasher.hash_one((slot + 1, partner));
    (hash ^ hash >> 32).wrapping_mul(hash | 1).rotate_left(29) | 1
}
