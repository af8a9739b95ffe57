//! Folds the task graph so that each loop is shown once. A node sums up its iterations, and an edge says which it joins.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Carried, Edge, EdgeKind, Graph, Label, Loop, Node, NodeId, Pairing, Runs, Strength,
    agreement::{Folding, Thread},
    positions,
    repeats::Step,
    task,
};
use crate::job::Span;

/// A message's pairing is always kept whole.
const MAX_OTHER_PAIRS: usize = 16;

struct Folder<'a> {
    unfolded: &'a Graph,
    folding: &'a Folding,
    graph: Graph,
    /// For the first run of each node.
    folded_ids: Vec<NodeId>,
    /// The nodes that lie off their threads' locations.
    in_flight: Vec<NodeId>,
    boundaries: [Arc<Label>; 2],
}

struct Candidate {
    edge: Carried,
    strength: Strength,
}

pub(crate) fn fold(unfolded: &Graph, partners: &[[NodeId; 2]]) -> Graph {
    let folding = Folding::of(unfolded, partners);
    let mut folder = Folder {
        unfolded,
        folding: &folding,
        graph: Graph { ranks: unfolded.ranks, locations: unfolded.locations.clone(), ..Graph::default() },
        folded_ids: vec![0; unfolded.nodes.len()],
        in_flight: Vec::new(),
        boundaries: [task::START, task::END]
            .map(|task| Arc::new(Label { task: task.into(), is_own: true, ..Label::default() })),
    };
    folding.threads.iter().for_each(|thread| folder.add_thread(thread));
    folder.sum_up_runs();
    let candidates = folder.candidates();
    folder.add_edges(candidates);
    folder.graph
}

impl Folder<'_> {
    fn add_thread(&mut self, thread: &Thread) {
        let mut firsts = thread.calls.iter().filter(|&&call| self.folding.place_of_call(call).run == 0);
        let (mut open, mut previous) = (Vec::<NodeId>::new(), None);
        for (instruction, step) in (0..).zip(&thread.steps) {
            let (location, in_loop, added) = (thread.location, open.last().copied(), self.graph.nodes.len() as NodeId);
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
                    for id in firsts.next().into_iter().flat_map(|&call| self.folding.nodes_of(call)) {
                        self.folded_ids[id as usize] = self.graph.nodes.len() as NodeId;
                        self.graph.nodes.push(Node { in_loop, ..self.unfolded.node(id).clone() });
                    }
                }
            }
            for id in added..self.graph.nodes.len() as NodeId {
                if self.graph.node(id).location == thread.location {
                    let edge = previous.replace(id).map(|from| Edge::new(from, id, EdgeKind::LocationOrder));
                    self.graph.edges.extend(edge);
                } else {
                    self.in_flight.push(id);
                }
            }
        }
    }

    fn sum_up_runs(&mut self) {
        for (id, run) in (0..).zip(&self.unfolded.nodes) {
            let (first, place) = self.folding.locate(id);
            let (node, time_ns) =
                (self.graph.node_mut(self.folded_ids[first as usize]), run.span.end.since(run.span.begin));
            if place.run == 0 {
                if place.runs > 1 {
                    let (count, [min_bytes, max_bytes]) = (place.runs.into(), [run.bytes; 2]);
                    let [min_time_ns, max_time_ns] = [time_ns; 2];
                    node.rare_mut().runs =
                        Some(Runs { count, min_bytes, max_bytes, time_ns, min_time_ns, max_time_ns });
                }
                continue;
            }
            (node.bytes, node.span.end) = (node.bytes.saturating_add(run.bytes), node.span.end.max(run.span.end));
            node.tag = node.tag.filter(|_| node.tag == run.tag);
            let rare = node.rare_mut();
            if let Some(more) = &run.rare {
                rare.failed_polls = rare.failed_polls.saturating_add(more.failed_polls);
                rare.missing_calls = rare.missing_calls.saturating_add(more.missing_calls);
            }
            if let Some(runs) = &mut rare.runs {
                (runs.min_bytes, runs.max_bytes) = (runs.min_bytes.min(run.bytes), runs.max_bytes.max(run.bytes));
                (runs.min_time_ns, runs.max_time_ns) = (runs.min_time_ns.min(time_ns), runs.max_time_ns.max(time_ns));
                runs.time_ns = runs.time_ns.saturating_add(time_ns);
            }
        }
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

    fn candidates(&self) -> Vec<Candidate> {
        let mut is_thread = vec![false; self.graph.locations.len()];
        self.folding.threads.iter().for_each(|thread| is_thread[thread.location as usize] = true);
        let mut classes: FxHashMap<_, Vec<[u32; 2]>> = FxHashMap::default();
        for edge in &self.unfolded.edges {
            if edge.kind != EdgeKind::LocationOrder || !is_thread[self.unfolded.node(edge.to).location as usize] {
                let ((from, before), (to, after)) = (self.folding.locate(edge.from), self.folding.locate(edge.to));
                classes.entry((to, from, edge.kind)).or_default().push([before.run, after.run]);
            }
        }
        let candidate = |((to, from, kind), mut pairs): ((NodeId, NodeId, EdgeKind), Vec<[u32; 2]>)| {
            pairs.sort_unstable_by_key(|&[from, to]| (to, from));
            let strength = if pairs[0] == [0, 0] { self.unfolded.strength(from, to) } else { Strength::Partial };
            let ([from, to], mut pairing) = ([from, to].map(|end| self.folded_ids[end as usize]), Pairing::of(&pairs));
            if kind != EdgeKind::Notify && pairing.pairs.len() > MAX_OTHER_PAIRS {
                pairing.pairs = Vec::new();
            }
            let distance = self.distance([from, to], pairs[0]);
            Candidate { edge: Carried { from, to, kind, distance, pairing }, strength }
        };
        let mut candidates: Vec<_> = classes.into_iter().map(candidate).collect();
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

impl Graph {
    /// Of an edge of a graph that is not folded. A rank's nodes are in the order of its calls, which has no cycle.
    pub(super) fn strength(&self, from: NodeId, to: NodeId) -> Strength {
        if from < to && self.rank_of(from) == self.rank_of(to) { Strength::Certain } else { Strength::Remote }
    }
}
