//! Folds a thread's calls by the structure of its program, for a job whose iterations are not all alike.
//!
//! The calls that follow each other form a graph, whose cycles are loops. A loop is cut into iterations where it comes back to its
//! beginning in its outermost function, and the iterations are then folded in the same way. A call or an inner loop that some
//! iterations lack is an optional part. The main loop is cut where the job's steps are.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use itertools::Itertools;
use petgraph::{algo::kosaraju_scc, graphmap::DiGraphMap};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    helpers::merge_helpers,
    outline::Thread,
    program::{PerIteration, Program, Step},
};

/// A deeper loop has no loops inside it.
const MAX_DEPTH: usize = 6;
/// So many main loops each stand at the top. More are taken to be inside another loop, as a solver's restarts are.
const MAX_MAIN_LOOPS: usize = 8;

/// Calls by their places in the thread.
type Calls = Range<u32>;

struct Folder<'a> {
    thread: &'a Thread,
    own_symbols: Vec<u32>,
    /// As those. But until a main loop is folded, all its calls have one symbol, which is `first_main` plus its phase.
    symbols: Vec<u32>,
    first_main: u32,
    /// By symbol, its frames from the outermost in, and last a number of its own.
    paths: Vec<Vec<u32>>,
    program: Program,
}

/// The symbols that lead to each other, and where the thread is among them: each time with the iteration around it.
struct Part {
    is_loop: bool,
    entries: Vec<(u32, Calls)>,
}

fn per_iteration(counts: impl Iterator<Item = (u32, u32)>, iterations: u32) -> PerIteration {
    let (mut pairs, mut next) = (PerIteration::new(), 0);
    let mut push = |count, times| match pairs.last_mut() {
        _ if times == 0 => {}
        Some([last, sum]) if *last == count => *sum += times,
        _ => pairs.push([count, times]),
    };
    for (iteration, count) in counts {
        push(0, iteration - next);
        push(count, 1);
        next = iteration + 1;
    }
    push(0, iterations - next);
    pairs
}

impl Folder<'_> {
    fn of(&self, calls: &Calls) -> &[u32] {
        &self.symbols[calls.start as usize..calls.end as usize]
    }

    /// How many frames two symbols share.
    fn shared(&self, one: u32, other: u32) -> usize {
        self.paths[one as usize].iter().zip(&self.paths[other as usize]).take_while(|(one, other)| one == other).count()
    }

    /// In an order that every iteration keeps, and else in that of their first calls.
    fn parts(&self, iterations: &[Calls]) -> Vec<Part> {
        let mut graph = DiGraphMap::<u32, (), FxBuildHasher>::default();
        for symbols in iterations.iter().map(|it| self.of(it)) {
            graph.add_node(symbols[0]);
            symbols.array_windows().for_each(|&[from, to]| _ = graph.add_edge(from, to, ()));
        }
        let ages = FxHashMap::from_iter(graph.nodes().zip(0usize..));
        let groups =
            kosaraju_scc(&graph).into_iter().sorted_by_cached_key(|it| it.iter().map(|symbol| ages[symbol]).min());
        let groups = Vec::from_iter(groups);
        let group_of = FxHashMap::from_iter(
            groups.iter().enumerate().flat_map(|(group, it)| it.iter().map(move |&it| (it, group))),
        );
        let (mut before, mut after) = (vec![0; groups.len()], vec![Vec::new(); groups.len()]);
        for (from, to) in
            graph.all_edges().map(|(from, to, ())| (group_of[&from], group_of[&to])).filter(|it| it.0 != it.1)
        {
            before[to] += 1;
            after[from].push(to);
        }
        let mut entries = vec![Vec::new(); groups.len()];
        for (calls, iteration) in iterations.iter().zip(0..) {
            let mut start = calls.start;
            for (length, group) in self.of(calls).iter().map(|it| group_of[it]).dedup_with_count() {
                entries[group].push((iteration, start..start + length as u32));
                start += length as u32;
            }
        }
        let (mut ready, mut parts) =
            (BinaryHeap::from_iter(before.iter().positions(|&it| it == 0).map(Reverse)), Vec::new());
        while let Some(Reverse(group)) = ready.pop() {
            let is_loop = groups[group].len() > 1 || graph.contains_edge(groups[group][0], groups[group][0]);
            parts.push(Part { is_loop, entries: std::mem::take(&mut entries[group]) });
            for &next in &after[group] {
                before[next] -= 1;
                ready.extend((before[next] == 0).then_some(Reverse(next)));
            }
        }
        parts
    }

    /// For each symbol that follows another in a loop, whether it begins an iteration.
    fn back_edges(&self, entries: &[(u32, Calls)], depth: usize) -> FxHashMap<[u32; 2], bool> {
        let runs = || entries.iter().map(|it| self.of(&it.1));
        let mut edges = FxHashMap::from_iter(runs().flat_map(|it| it.array_windows().map(|&edge| (edge, false))));
        let level = edges.keys().map(|&[from, to]| self.shared(from, to)).min().unwrap_or(0);
        let branch = |symbol: u32| self.paths[symbol as usize].get(level);
        let (head, tail) =
            (branch(runs().next().map_or(0, |it| it[0])), runs().map(|it| branch(it[it.len() - 1])).all_equal_value());
        let ages = (depth >= MAX_DEPTH).then(|| FxHashMap::from_iter(runs().flatten().unique().zip(0..)));
        let leads_back = |&[from, to]: &[u32; 2]| match &ages {
            // The calls of one main loop stay together.
            _ if from == to && from >= self.first_main => false,
            Some(ages) => ages[&to] <= ages[&from],
            None => self.shared(from, to) == level && branch(to) == head,
        };
        // An inner loop may begin with the same call. The outer then comes back from where it always ends.
        let is_from_tail = |edge: &[u32; 2]| ages.is_none() && tail.as_ref().is_ok_and(|&it| it == branch(edge[0]));
        let has_tail = edges.keys().any(|edge| leads_back(edge) && is_from_tail(edge));
        edges.iter_mut().for_each(|(edge, is_back)| *is_back = leads_back(edge) && (!has_tail || is_from_tail(edge)));
        edges
    }

    /// Where each iteration but an entry's first begins.
    fn cuts(&mut self, entries: &[(u32, Calls)], depth: usize) -> Vec<u32> {
        let inside = || entries.iter().flat_map(|(_, calls)| calls.start + 1..calls.end);
        if entries.iter().flat_map(|it| self.of(&it.1)).all_equal_value().is_ok_and(|&it| it >= self.first_main) {
            for at in entries.iter().flat_map(|it| it.1.clone()).map(|it| it as usize) {
                self.symbols[at] = self.own_symbols[at];
            }
            let firsts = Vec::from_iter(self.thread.main_loops.iter().flat_map(|it| &it.bounds).copied().dedup());
            return inside().filter(|at| firsts.binary_search(at).is_ok()).collect();
        }
        let edges = self.back_edges(entries, depth);
        inside().filter(|&at| edges[&[at - 1, at].map(|at| self.symbols[at as usize])]).collect()
    }

    fn fold(&mut self, iterations: &[Calls], depth: usize) {
        for Part { is_loop, entries } in self.parts(iterations) {
            let mut cuts = if is_loop { self.cuts(&entries, depth) } else { Vec::new() }.into_iter().peekable();
            let mut inner = Vec::new();
            let count = |(iteration, calls): &(u32, Calls)| {
                let before = inner.len();
                let bounds =
                    [calls.start].into_iter().chain(cuts.peeking_take_while(|&it| it < calls.end)).chain([calls.end]);
                inner.extend(bounds.tuple_windows().map(|(start, end)| start..end));
                (*iteration, (inner.len() - before) as u32)
            };
            let counts = per_iteration(entries.iter().map(count), iterations.len() as u32);
            let most = counts.iter().map(|it| it[0]).max().unwrap_or(1);
            self.program.varying.extend((counts.len() > 1).then_some((self.program.steps.len(), counts)));
            self.program.steps.push(if is_loop { Step::Open(most) } else { Step::Item });
            if is_loop {
                drop(entries);
                self.fold(&inner, depth + 1);
                self.program.steps.push(Step::Close);
            }
        }
    }
}

pub(crate) fn fold_by_structure(thread: &Thread) -> Program {
    let mut frames = FxHashMap::default();
    let mut paths = Vec::from_iter(thread.labels.iter().map(|label| {
        let callers = label.callers.iter().flat_map(|it| it.rsplit(" < "));
        let names = callers.chain([&label.site, &label.within, &label.call].into_iter().flatten().map(String::as_str));
        Vec::from_iter(names.map(|name| {
            let next = frames.len() as u32;
            *frames.entry(name).or_insert(next)
        }))
    }));
    let (first_main, mut symbols, mut bounds) = (paths.len() as u32, thread.symbols.clone(), vec![0]);
    let callers = merge_helpers(thread, &mut symbols);
    let own_symbols = symbols.clone();
    for main in &thread.main_loops {
        let (calls, symbol) = (main.bounds[0]..main.bounds[main.bounds.len() - 1], first_main + u32::from(main.phase));
        let own = &mut symbols[calls.start as usize..calls.end as usize];
        let first = &paths[own[0] as usize];
        let shared =
            own.iter().unique().map(|&it| first.iter().zip(&paths[it as usize]).take_while(|(a, b)| a == b).count());
        let path = first[..shared.min().unwrap_or(0)].to_vec();
        paths.resize(paths.len().max(symbol as usize + 1), Vec::new());
        paths[symbol as usize] = path;
        own.fill(symbol);
        bounds.extend([calls.start, calls.end].into_iter().filter(|_| thread.main_loops.len() <= MAX_MAIN_LOOPS));
    }
    paths.iter_mut().zip(0..).for_each(|(path, symbol)| path.push(u32::MAX - symbol));
    let mut folder =
        Folder { thread, symbols, own_symbols, first_main, paths, program: Program { callers, ..Program::default() } };
    for (start, end) in bounds.into_iter().chain([thread.symbols.len() as u32]).dedup().tuple_windows() {
        folder.fold(std::slice::from_ref(&(start..end)), 0);
    }
    folder.program
}
