//! Folds the task graph so that each loop is shown once. A node sums up its iterations, and an edge says which it joins.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    Carried, Edge, EdgeKind, Graph, Iterations, Label, Loop, LoopTotals, Node, NodeId, Pairing, Strength,
    agreement::Folding,
    extract::Extract,
    outline::{Calls, Outline, Thread},
    positions,
    program::{Event, Program, Step, iteration_of},
    sums::{FoldedEdges, NO_NODE, Placement, RunPairs, Sums},
    task,
};
use crate::{
    error::Error,
    job::{Nanos, Progress, Span},
};

/// A message's pairing is always kept whole.
const MAX_OTHER_PAIRS: usize = 16;

struct Folder {
    graph: Graph,
    /// Each folded node's first run, unless it is the start or the end of a loop.
    first_runs: Vec<Option<NodeId>>,
    /// Each thread's location and nodes.
    threads: Vec<(u32, Range<NodeId>)>,
    /// The nodes that lie off their threads' locations.
    in_flight: Vec<NodeId>,
    boundaries: [Arc<Label>; 2],
    iterations: Iterations,
    is_by_structure: bool,
}

struct Candidate {
    edge: Carried,
    strength: Strength,
}

/// What one step of a thread's program came to, over all its runs.
#[derive(Clone, Default)]
struct Outcome {
    first_call: Option<u32>,
    /// The rest is of a loop.
    span: Option<Span>,
    totals: LoopTotals,
    iterations: Vec<Span>,
}

/// By step.
fn outcomes(thread: &Thread, program: &Program, calls: &Calls, keeps_iterations: bool) -> Vec<Outcome> {
    let (mut outcomes, mut next) = (vec![Outcome::default(); program.steps.len()], 0);
    // By loop, the place of its entry's first call.
    let mut entered = vec![None; program.steps.len()];
    // By loop, how many of its iterations have begun where a step does, and how many between the first step and the last.
    let (mut at_steps, mut in_steps) = (vec![0; program.steps.len()], vec![0; program.steps.len()]);
    let steps = Vec::from_iter(thread.main_loops.iter().flat_map(|it| &it.bounds).copied());
    let span_of = |at: usize| thread.calls.get(at).map(|&call| calls.span(call)).unwrap_or_default();
    program.run(|event| {
        let (Event::Item(at) | Event::Iteration(at) | Event::Exit(at)) = event;
        let outcome = &mut outcomes[at];
        if !matches!(event, Event::Exit(_)) {
            outcome.first_call = outcome.first_call.or(thread.calls.get(next).copied());
        }
        if let Some(last) = outcome.iterations.last_mut().filter(|_| entered[at].is_some()) {
            last.end = span_of(next - 1).end;
        }
        match event {
            Event::Item(_) => next += 1,
            Event::Iteration(_) => {
                entered[at].get_or_insert(next);
                outcome.totals.iterations += 1;
                let begun = steps.partition_point(|&it| it <= next as u32);
                at_steps[at] += u64::from(steps[..begun].last() == Some(&(next as u32)));
                in_steps[at] += u64::from((1..steps.len()).contains(&begun));
                outcome.iterations.extend(keeps_iterations.then(|| span_of(next)));
            }
            Event::Exit(_) => {
                let span = Span { begin: span_of(entered[at].take().unwrap_or(0)).begin, end: span_of(next - 1).end };
                outcome.span.get_or_insert(span).extend(span);
                (outcome.totals.entries, outcome.totals.time_ns) =
                    (outcome.totals.entries + 1, outcome.totals.time_ns + span.length());
            }
        }
    });
    // The innermost loop whose iterations all begin steps, or else one that has as many and runs during the steps.
    let (ends, mut until) = (program.ends(), 0);
    let is_like_steps = |at: usize| {
        let iterations = outcomes[at].totals.iterations;
        let has_as_many = iterations.abs_diff(thread.steps()) <= 2 && 2 * in_steps[at] > iterations;
        iterations > 1 && (at_steps[at] == iterations || has_as_many)
    };
    let mains = Vec::from_iter((0..outcomes.len()).filter(|&at| is_like_steps(at)));
    for &at in &mains {
        let has_more = |&inner: &usize| {
            inner > at && inner < ends[at] && outcomes[inner].totals.iterations > outcomes[at].totals.iterations
        };
        if at >= until && !mains.iter().any(has_more) {
            (outcomes[at].totals.is_main, until) = (true, ends[at]);
        }
    }
    outcomes
}

/// When each node of the folded graph first begins.
pub(crate) fn times_of_nodes(outline: &Outline, folding: &Folding) -> Vec<Nanos> {
    let (mut times, calls) = (Vec::new(), &outline.calls);
    for (thread, program) in outline.threads.iter().zip(&folding.programs) {
        for (step, outcome) in program.steps.iter().zip(outcomes(thread, program, calls, false)) {
            let Some(call) = outcome.first_call else { continue };
            let count = if *step == Step::Item { calls.nodes_of(call).len() } else { 2 };
            times.extend(std::iter::repeat_n(calls.begins[call as usize], count));
        }
    }
    times
}

pub(crate) fn fold(
    extract: &Extract,
    mut outline: Outline,
    folding: Folding,
    progress: Progress,
) -> Result<(Graph, Iterations), Error> {
    let mut folder = Folder {
        graph: Graph { ranks: extract.job.size, locations: std::mem::take(&mut outline.locations), ..Graph::default() },
        first_runs: Vec::new(),
        threads: Vec::new(),
        in_flight: Vec::new(),
        boundaries: [task::START, task::END]
            .map(|task| Arc::new(Label { task: task.into(), is_own: true, ..Label::default() })),
        iterations: Iterations::default(),
        is_by_structure: folding.is_by_structure,
    };
    let (mut folded_ids, mut ties) = (FxHashMap::default(), Vec::new());
    for (thread, program) in std::mem::take(&mut outline.threads).into_iter().zip(&folding.programs) {
        let outcomes = outcomes(&thread, program, &outline.calls, extract.keeps_iterations);
        folder.add_thread(thread.location, program, outcomes, &outline.calls, &mut folded_ids);
        ties.push(thread.ties);
    }
    let callers = FxHashMap::from_iter(folding.programs.iter().flat_map(|it| it.callers.clone()));
    let runs = folding.into_runs(|first| first.map_or(NO_NODE, |call| folded_ids[&call]));
    let placement = Placement { calls: &outline.calls, runs };
    let Sums { mut nodes, sums, edges, .. } = Sums::read(extract, &outline, ties, &placement, progress)?;
    for ((id, node), first) in (0..).zip(&mut folder.graph.nodes).zip(&folder.first_runs) {
        let Some(first) = first else { continue };
        let blank = std::mem::replace(node, nodes.remove(first).ok_or(Error::Changed)?);
        node.in_loop = blank.in_loop;
        if let Some(callers) = callers.get(&outline.calls.locate(*first).0) {
            Arc::make_mut(&mut node.label).callers = Some(callers.clone());
        }
        blank.rare.into_iter().for_each(|it| node.rare_mut().per_iteration = it.per_iteration);
        sums.get(&id).inspect(|sum| sum.apply_to(node));
    }
    folder.join_threads();
    let candidates = folder.candidates(edges, &outline.calls);
    folder.tag_wildcards(&candidates);
    folder.add_edges(candidates);
    Ok((folder.graph, folder.iterations))
}

impl Folder {
    /// Adds the starts and the ends of its loops, and blank nodes for its calls.
    fn add_thread(
        &mut self,
        location: u32,
        program: &Program,
        outcomes: Vec<Outcome>,
        calls: &Calls,
        folded_ids: &mut FxHashMap<u32, NodeId>,
    ) {
        let (mut open, first) = (Vec::<NodeId>::new(), self.graph.nodes.len() as NodeId);
        for ((instruction, step), outcome) in (0..).zip(&program.steps).zip(outcomes) {
            let (in_loop, added) = (open.last().copied(), self.graph.nodes.len() as NodeId);
            let boundary = |label: &Arc<Label>| Node { label: label.clone(), location, in_loop, ..Node::default() };
            match *step {
                Step::Open(count) => {
                    let (mut start, instructions) = (boundary(&self.boundaries[0]), [Some(instruction); 2]);
                    start.rare_mut().starts_loop =
                        Some(Loop { end: 0, count: Some(count.into()), expansion: Some(1), instructions });
                    (start.span, start.rare_mut().loop_totals) =
                        (outcome.span.unwrap_or_default(), Some(outcome.totals));
                    self.iterations.extend((!outcome.iterations.is_empty()).then_some((added, outcome.iterations)));
                    self.graph.nodes.push(start);
                    open.push(added);
                }
                Step::Close => {
                    let span = in_loop.map(|start| self.graph.node(start).span).unwrap_or_default();
                    self.graph.nodes.push(Node { span, ..boundary(&self.boundaries[1]) });
                    if let Some(it) =
                        open.pop().and_then(|start| self.graph.node_mut(start).rare_mut().starts_loop.as_mut())
                    {
                        (it.end, it.instructions[1]) = (added, Some(instruction));
                    }
                }
                Step::Item => {
                    let Some(call) = outcome.first_call else { continue };
                    folded_ids.insert(call, added);
                    self.first_runs.extend(calls.nodes_of(call).map(Some));
                    self.graph.nodes.resize(self.first_runs.len(), boundary(&self.boundaries[0]));
                }
            }
            self.first_runs.resize(self.graph.nodes.len(), None);
            if let Some(counts) = program.varying.get(&(instruction as usize)) {
                self.graph.node_mut(added).rare_mut().per_iteration = counts.clone();
            }
        }
        self.threads.push((location, first..self.graph.nodes.len() as NodeId));
    }

    fn join_threads(&mut self) {
        for (location, nodes) in &self.threads {
            let mut previous = None;
            for id in nodes.clone() {
                if self.graph.node(id).location == *location {
                    let edge = previous.replace(id).map(|from| Edge::new(from, id, EdgeKind::LocationOrder));
                    self.graph.edges.extend(edge);
                } else {
                    self.in_flight.push(id);
                }
            }
        }
    }

    /// A receive of any tag has the tag that all of its messages have.
    fn tag_wildcards(&mut self, candidates: &[Candidate]) {
        let messages = Vec::from_iter(candidates.iter().map(|it| &it.edge).filter(|it| it.kind == EdgeKind::Notify));
        for messages in messages.chunk_by(|one, other| one.to == other.to) {
            let (tag, count) =
                (self.graph.node(messages[0].from).tag, messages.iter().map(|it| it.pairing.count).sum::<u64>());
            let agree = messages.iter().all(|it| self.graph.node(it.from).tag == tag);
            let wait = self.graph.node_mut(messages[0].to);
            if agree && wait.rare.as_ref().and_then(|it| it.runs).is_some_and(|runs| runs.count == count) {
                wait.tag = wait.tag.or(tag);
            }
        }
    }

    /// For each loop around a node, from the outermost in: its iterations in all, and the one that has this run of the node.
    fn iterations_around(&self, id: NodeId, mut run: u64) -> Vec<[u64; 2]> {
        let mut inner = (0..=id).rfind(|&it| self.graph.node(it).opens_call).unwrap_or(id);
        let of_loop = |start: NodeId| {
            let (rare, count) =
                (self.graph.node(inner).rare.as_ref(), self.graph.node(inner).starts_loop().and_then(|it| it.count));
            let varying = rare.map(|it| &it.per_iteration).filter(|it| !it.is_empty());
            (run, inner) = (varying.map_or(run / count.unwrap_or(1), |counts| iteration_of(counts, run)), start);
            [self.graph.node(start).rare.as_ref().and_then(|it| it.loop_totals).map_or(0, |it| it.iterations), run]
        };
        let mut iterations = Vec::from_iter(self.graph.loops_around(id).map(of_loop));
        iterations.reverse();
        iterations
    }

    /// How many iterations of the loops that two nodes have in common lie between these runs of theirs.
    fn distance(&self, ends: [NodeId; 2], runs: [u32; 2]) -> u64 {
        if runs[1] == 0 {
            return 0;
        }
        let [from, to] = [0, 1].map(|end| self.iterations_around(ends[end], runs[end].into()));
        let in_step = |(from, to): &(&[u64; 2], &[u64; 2])| from[0] == to[0];
        let innermost = from.last().zip(to.last()).filter(in_step);
        let shared = innermost.or_else(|| from.iter().zip(&to).take_while(in_step).last());
        shared.map_or(0, |(from, to)| to[1].saturating_sub(from[1]))
    }

    /// Of an edge between two first runs. A rank's calls are in an order that has no cycle.
    fn strength(&self, ends: [NodeId; 2], calls: &Calls) -> Strength {
        let [from, to] = ends.map(|end| self.first_runs[end as usize].map(|run| calls.order_of(run)));
        // An optional part may have its first run after those of the calls that follow it.
        let is_in_order = match self.is_by_structure {
            true => (ends[0] + 1..self.threads[self.threads.partition_point(|it| it.1.end <= ends[0])].1.end)
                .contains(&ends[1]),
            false => from < to && self.graph.rank_of(ends[0]) == self.graph.rank_of(ends[1]),
        };
        if is_in_order { Strength::Certain } else { Strength::Remote }
    }

    fn candidates(&self, mut edges: FoldedEdges, calls: &Calls) -> Vec<Candidate> {
        let mut is_thread = vec![false; self.graph.locations.len()];
        self.threads.iter().for_each(|&(location, _)| is_thread[location as usize] = true);
        edges.retain(|&(to, _, kind), _| {
            kind != EdgeKind::LocationOrder || !is_thread[self.graph.node(to).location as usize]
        });
        let candidate = |((to, from, kind), pairs): (_, RunPairs)| {
            let mut pairs = Vec::from_iter(pairs.iter());
            pairs.sort_unstable_by_key(|&[from, to]| (to, from));
            let strength = if pairs[0] == [0, 0] { self.strength([from, to], calls) } else { Strength::Partial };
            let mut pairing = Pairing::of(&pairs);
            if kind != EdgeKind::Notify && pairing.pairs.len() > MAX_OTHER_PAIRS {
                pairing.pairs = Vec::new();
            }
            let distance = self.distance([from, to], pairs[0]);
            Candidate { edge: Carried { from, to, kind, distance, pairing }, strength }
        };
        let mut candidates: Vec<_> = edges.into_par_iter().map(candidate).collect();
        candidates.sort_unstable_by_key(|Candidate { edge, .. }| (edge.to, edge.from, edge.kind));
        candidates
    }

    /// A node in flight leaves the box of a loop whose end it cannot come before.
    fn add_edges(&mut self, candidates: Vec<Candidate>) {
        let graph = &self.graph;
        let loops_around = |id| graph.loops_around(id).filter_map(|it| Some((it, graph.node(it).starts_loop()?.end)));
        let boxing =
            self.in_flight.iter().flat_map(|&id| loops_around(id).map(move |(_, end)| (id, end, Strength::Boxing)));
        let in_step =
            candidates.iter().filter(|it| it.edge.distance == 0).map(|it| (it.edge.from, it.edge.to, it.strength));
        let on_threads = graph.edges.iter().map(|edge| (edge.from, edge.to, Strength::Certain));
        let positions = positions(graph, on_threads.chain(in_step).chain(boxing));
        let is_before = |from: NodeId, to: NodeId| positions[from as usize] < positions[to as usize];

        let boxes: Vec<_> =
            self.in_flight.iter().map(|&id| loops_around(id).find(|&(_, end)| is_before(id, end))).collect();
        for (&id, around) in self.in_flight.iter().zip(boxes) {
            self.graph.node_mut(id).in_loop = around.map(|(start, _)| start);
        }
        for Candidate { edge, .. } in candidates {
            if edge.distance > 0 || !is_before(edge.from, edge.to) {
                self.graph.carried.push(edge);
                continue;
            }
            let mut drawn = Edge::new(edge.from, edge.to, edge.kind);
            let repeats = |id| self.graph.node(id).rare.as_ref().is_some_and(|it| it.runs.is_some());
            if repeats(edge.from) || repeats(edge.to) {
                drawn.rare.get_or_insert_default().pairing = Some(edge.pairing);
            }
            self.graph.edges.push(drawn);
        }
    }
}
