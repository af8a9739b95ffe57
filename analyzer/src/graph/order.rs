//! Sorts the nodes topologically. Where constraints form a cycle, the weakest of them is broken.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{Graph, NodeId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// A node stays within its loop's box.
    #[default]
    Boxing,
    /// It holds for some runs of two nodes, but not for the first of both.
    Partial,
    /// Between ranks. Only a trace that is damaged or mismatched has a cycle of these.
    Remote,
    Certain,
}

/// Each node's successors, each with a note.
pub struct Successors<T> {
    ends: Vec<u32>,
    all: Vec<(NodeId, T)>,
}

impl<T: Copy + Default> Successors<T> {
    pub fn new(nodes: usize, edges: impl Iterator<Item = (NodeId, NodeId, T)> + Clone) -> Self {
        let mut ends = vec![0u32; nodes + 2];
        edges.clone().for_each(|(from, ..)| ends[from as usize + 2] += 1);
        (1..ends.len()).for_each(|at| ends[at] += ends[at - 1]);
        let mut all = vec![(0, T::default()); ends[nodes + 1] as usize];
        for (from, to, note) in edges {
            let end = &mut ends[from as usize + 1];
            all[*end as usize] = (to, note);
            *end += 1;
        }
        Self { ends, all }
    }

    pub fn of(&self, node: NodeId) -> &[(NodeId, T)] {
        &self.all[self.ends[node as usize] as usize..self.ends[node as usize + 1] as usize]
    }

    pub fn all(&self) -> &[(NodeId, T)] {
        &self.all
    }
}

const UNPLACED: u32 = u32::MAX;

/// Each node's position. A node in or behind a cycle of certain constraints is [`UNPLACED`].
pub fn positions(graph: &Graph, constraints: impl Iterator<Item = (NodeId, NodeId, Strength)> + Clone) -> Vec<u32> {
    let count = graph.nodes.len();
    let successors = Successors::new(count, constraints);
    let mut pending = vec![[0u32; 4]; count];
    successors.all().iter().for_each(|&(to, strength)| pending[to as usize][strength as usize] += 1);
    let strongest = |pending: &[u32; 4]| pending.iter().rposition(|&count| count > 0);

    let (mut positions, mut next) = (vec![UNPLACED; count], 0);
    // The nodes that nothing certain holds back. They are sorted only when nothing else can go on, which is rare.
    let (mut ready, mut held): (Vec<NodeId>, Vec<NodeId>) = Default::default();
    let mut sorted = BinaryHeap::new();
    let offer = |id: NodeId, level, ready: &mut Vec<_>, held: &mut Vec<_>| match level {
        None => ready.push(id),
        Some(level) if level < Strength::Certain as usize => held.push(id),
        Some(_) => {}
    };
    (0..count).rev().for_each(|id| offer(id as NodeId, strongest(&pending[id]), &mut ready, &mut held));
    loop {
        if ready.is_empty() {
            let waiting = held.drain(..).filter(|&id| positions[id as usize] == UNPLACED);
            // What ended first cannot have waited for the others.
            sorted.extend(waiting.map(|id| Reverse((strongest(&pending[id as usize]), graph.node(id).span.end, id))));
        }
        let Some(id) = ready.pop().or_else(|| sorted.pop().map(|Reverse((.., id))| id)) else { return positions };
        if positions[id as usize] != UNPLACED {
            continue;
        }
        (positions[id as usize], next) = (next, next + 1);
        for &(to, strength) in successors.of(id) {
            let pending = &mut pending[to as usize];
            let before = strongest(pending);
            pending[strength as usize] -= 1;
            if strongest(pending) != before {
                offer(to, strongest(pending), &mut ready, &mut held);
            }
        }
    }
}

/// A node on a cycle of edges, if there is one.
pub(crate) fn node_on_cycle(graph: &Graph) -> Option<NodeId> {
    let positions = positions(graph, graph.edges.iter().map(|edge| (edge.from, edge.to, Strength::Certain)));
    let first = positions.iter().position(|&position| position == UNPLACED)? as NodeId;
    let mut before = vec![0; positions.len()];
    for edge in graph.edges.iter().filter(|edge| positions[edge.from as usize] == UNPLACED) {
        before[edge.to as usize] = edge.from;
    }
    Some((0..positions.len()).fold(first, |node, _| before[node as usize]))
}

/// Each node's strongly connected component, by Tarjan's algorithm.
///
/// petgraph's recurses as deep as the longest path, and its Kosaraju allocates for each node, which slows `check` by a tenth.
pub(crate) fn components(nodes: usize, edges: impl Iterator<Item = (NodeId, NodeId)> + Clone) -> Vec<u32> {
    let successors = Successors::new(nodes, edges.map(|(from, to)| (from, to, ())));
    const UNSEEN: u32 = u32::MAX;
    let (mut components, mut indices, mut lows) = (vec![UNSEEN; nodes], vec![UNSEEN; nodes], vec![0; nodes]);
    let (mut path, mut open, mut seen, mut found) = (Vec::<(u32, usize)>::new(), Vec::new(), 0, 0);
    for root in 0..nodes as u32 {
        path.extend((indices[root as usize] == UNSEEN).then_some((root, 0)));
        while let Some((node, next)) = path.pop() {
            let at = node as usize;
            if next == 0 {
                (indices[at], lows[at], seen) = (seen, seen, seen + 1);
                open.push(node);
            }
            if let Some(&(child, ())) = successors.of(node).get(next) {
                path.push((node, next + 1));
                match (indices[child as usize], components[child as usize]) {
                    (UNSEEN, _) => path.push((child, 0)),
                    (index, UNSEEN) => lows[at] = lows[at].min(index),
                    _ => {}
                }
            } else if lows[at] == indices[at] {
                while open
                    .pop()
                    .inspect(|&member| components[member as usize] = found)
                    .is_some_and(|member| member != node)
                {}
                found += 1;
            } else if let Some(&(parent, _)) = path.last() {
                lows[parent as usize] = lows[parent as usize].min(lows[at]);
            }
        }
    }
    components
}
