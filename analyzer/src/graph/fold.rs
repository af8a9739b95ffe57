//! Folds the task graph so that each loop is shown once. A node sums up its iterations, and an edge says which it joins.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    Carried, Edge, EdgeKind, Graph, Label, Loop, Node, NodeId, Pairing, Strength,
    agreement::Folding,
    extract::Extract,
    outline::{Calls, Outline, Thread},
    positions,
    repeats::Step,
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
}

struct Candidate {
    edge: Carried,
    strength: Strength,
}

fn first_runs<'a>(thread: &'a Thread, folding: &'a Folding) -> impl Iterator<Item = u32> {
    thread.calls.iter().copied().filter(|&call| folding.is_first_run(call))
}

/// When each node of the folded graph first begins. A loop's start goes with the call after it, and its end with the one before.
pub(crate) fn times_of_nodes(outline: &Outline, folding: &Folding) -> Vec<Nanos> {
    let (mut times, calls) = (Vec::new(), &outline.calls);
    for (thread, steps) in outline.threads.iter().zip(&folding.steps) {
        let (mut firsts, mut starts) = (first_runs(thread, folding), 0);
        for step in steps {
            match step {
                Step::Open(_) => starts += 1,
                Step::Close => times.extend(times.last().copied()),
                Step::Item => firsts.next().into_iter().for_each(|call| {
                    let count = std::mem::take(&mut starts) + calls.nodes_of(call).len();
                    times.extend(std::iter::repeat_n(calls.begins[call as usize], count));
                }),
            }
        }
    }
    times
}

pub(crate) fn fold(
    extract: &Extract,
    mut outline: Outline,
    folding: Folding,
    progress: Progress,
) -> Result<Graph, Error> {
    let mut folder = Folder {
        graph: Graph { ranks: extract.job.size, locations: std::mem::take(&mut outline.locations), ..Graph::default() },
        first_runs: Vec::new(),
        threads: Vec::new(),
        in_flight: Vec::new(),
        boundaries: [task::START, task::END]
            .map(|task| Arc::new(Label { task: task.into(), is_own: true, ..Label::default() })),
    };
    let (mut folded_ids, mut ties) = (FxHashMap::default(), Vec::new());
    for (thread, steps) in std::mem::take(&mut outline.threads).into_iter().zip(&folding.steps) {
        folder.add_thread(thread.location, steps, first_runs(&thread, &folding), &outline.calls, &mut folded_ids);
        ties.push(thread.ties);
    }
    let runs = folding.into_runs(|first| first.map_or(NO_NODE, |call| folded_ids[&call]));
    let placement = Placement { calls: &outline.calls, runs };
    let Sums { mut nodes, sums, edges, .. } = Sums::read(extract, &outline, ties, &placement, progress)?;
    for ((id, node), first) in (0..).zip(&mut folder.graph.nodes).zip(&folder.first_runs) {
        let Some(first) = first else { continue };
        *node = Node { in_loop: node.in_loop, ..nodes.remove(first).ok_or(Error::Changed)? };
        sums.get(&id).inspect(|sum| sum.apply_to(node));
    }
    folder.join_threads();
    folder.time_loops();
    let candidates = folder.candidates(edges, &outline.calls);
    folder.tag_wildcards(&candidates);
    folder.add_edges(candidates);
    Ok(folder.graph)
}

impl Folder {
    /// Adds the starts and the ends of its loops, and blank nodes for its calls.
    fn add_thread(
        &mut self,
        location: u32,
        steps: &[Step],
        mut firsts: impl Iterator<Item = u32>,
        calls: &Calls,
        folded_ids: &mut FxHashMap<u32, NodeId>,
    ) {
        let (mut open, first) = (Vec::<NodeId>::new(), self.graph.nodes.len() as NodeId);
        for (instruction, step) in (0..).zip(steps) {
            let (in_loop, added) = (open.last().copied(), self.graph.nodes.len() as NodeId);
            let boundary = |label: &Arc<Label>| Node { label: label.clone(), location, in_loop, ..Node::default() };
            match *step {
                Step::Open(count) => {
                    let (mut start, instructions) = (boundary(&self.boundaries[0]), [Some(instruction); 2]);
                    start.rare_mut().starts_loop =
                        Some(Loop { end: 0, count: Some(count.into()), expansion: Some(1), instructions });
                    self.graph.nodes.push(start);
                    open.push(added);
                }
                Step::Close => {
                    self.graph.nodes.push(boundary(&self.boundaries[1]));
                    if let Some(it) =
                        open.pop().and_then(|start| self.graph.node_mut(start).rare_mut().starts_loop.as_mut())
                    {
                        (it.end, it.instructions[1]) = (added, Some(instruction));
                    }
                }
                Step::Item => {
                    let Some(call) = firsts.next() else { continue };
                    folded_ids.insert(call, added);
                    self.first_runs.extend(calls.nodes_of(call).map(Some));
                    self.graph.nodes.resize(self.first_runs.len(), boundary(&self.boundaries[0]));
                }
            }
            self.first_runs.resize(self.graph.nodes.len(), None);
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

    fn time_loops(&mut self) {
        // From the last, so that an inner loop has its span before the outer one asks.
        for start in (0..self.graph.nodes.len()).rev() {
            let Some(end) = self.graph.nodes[start].starts_loop().map(|it| it.end as usize) else { continue };
            let body = &self.graph.nodes[start + 1..end];
            let last = body.iter().rfind(|node| node.location == body[0].location).unwrap_or(&body[0]);
            let span = Span { begin: body[0].span.begin, end: last.span.end };
            (self.graph.nodes[start].span, self.graph.nodes[end].span) = (span, span);
        }
    }

    /// The iterations of the loops around a node, from the outermost in.
    fn loop_counts(&self, id: NodeId) -> Vec<u64> {
        let mut counts: Vec<_> =
            self.graph.loops_around(id).filter_map(|it| self.graph.node(it).starts_loop()?.count).collect();
        counts.reverse();
        counts
    }

    /// How many iterations of the loops that two nodes have in common lie between these runs of theirs.
    fn distance(&self, ends: [NodeId; 2], runs: [u32; 2]) -> u64 {
        if runs[1] == 0 {
            return 0;
        }
        let counts = ends.map(|end| self.loop_counts(end));
        let totals = counts.each_ref().map(|counts| counts.iter().product::<u64>());
        let shared = counts[0].iter().zip(&counts[1]).take_while(|(from, to)| from == to).map(|(count, _)| count);
        let iterations = if totals[0] == totals[1] { totals[0] } else { shared.product() };
        let [from, to] = [0, 1].map(|end| u64::from(runs[end]) / (totals[end] / iterations));
        to.saturating_sub(from)
    }

    /// Of an edge between two first runs. A rank's calls are in an order that has no cycle.
    fn strength(&self, ends: [NodeId; 2], calls: &Calls) -> Strength {
        let [from, to] = ends.map(|end| self.first_runs[end as usize].map(|run| calls.order_of(run)));
        if from < to && self.graph.rank_of(ends[0]) == self.graph.rank_of(ends[1]) {
            Strength::Certain
        } else {
            Strength::Remote
        }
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
