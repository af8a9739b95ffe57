//! Gives each node a column, as far left as its dependencies allow.
//!
//! A message's sending end waits until its receiving end can be placed too, so that they line up. When all that is left
//! waits like that, as in an exchange where both send first, those messages go ahead, and slant. So does a message whose
//! receiver first sends one of its own at the same moment, or a row of neighbours would become a staircase.

use std::{cell::LazyCell, collections::VecDeque};

use rustc_hash::FxHashMap;

use super::{Cell, Edge, EdgeKind, Graph, NodeId, Successors, task};

const NONE: NodeId = NodeId::MAX;

#[derive(Clone, Copy)]
struct Placing {
    location: u32,
    pending: u32,
    earliest: u32,
    /// The other end of its message.
    partner: NodeId,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Free,
    /// It sends, and is to wait for its partner.
    Sending,
    Parked,
}

#[derive(Clone, Copy, Default)]
struct Row {
    next_column: u32,
    length: u32,
    last: NodeId,
}

/// The graph has no cycle, also where each node comes before the end of its loop.
pub(crate) fn lay_out(graph: &mut Graph) {
    let sends_first = |edge: &&Edge| {
        let [from, to] = [edge.from, edge.to].map(|it| graph.node(it));
        edge.kind == EdgeKind::LocationOrder && from.label.task == task::RECORD && to.label.task == task::WAIT
    };
    let sends_before = FxHashMap::from_iter(graph.edges.iter().filter(sends_first).map(|edge| (edge.to, edge.from)));
    let earliest = LazyCell::new(|| place(graph, |_| false));
    let column = |id: NodeId| earliest[id as usize].column;
    let cells = place(graph, |edge| sends_before.get(&edge.to).is_none_or(|&own| column(own) < column(edge.from)));
    for edge in graph.edges.iter_mut().filter(|edge| edge.kind == EdgeKind::Notify) {
        edge.is_aligned = cells[edge.from as usize].column == cells[edge.to as usize].column;
    }
    graph.cells = cells;
}

/// Further dependencies that keep each loop's box clear: its body comes before its end, and a request that its first call
/// completes comes before its start.
fn boxing(graph: &Graph) -> Vec<(NodeId, NodeId, u32)> {
    let mut children = vec![0u32; graph.nodes.len()];
    graph.edges.iter().for_each(|edge| children[edge.from as usize] += 1);
    let rank = |id| graph.locations[graph.node(id).location as usize].rank;
    let before_start = |edge: &Edge| {
        // A start that leads nowhere else cannot close a cycle.
        let start_of = |&id: &NodeId| {
            graph
                .node(id)
                .in_loop
                .filter(|&start| start + 1 == id && start > edge.from && children[start as usize] == 1)
        };
        let start = std::iter::successors(start_of(&edge.to), start_of).last()?;
        (rank(edge.from) == rank(start)).then_some((edge.from, start, 1))
    };
    let before_ends = (0..graph.nodes.len() as NodeId).filter_map(|id| Some((id, graph.end_of_loop_around(id)?, 0)));
    before_ends.chain(graph.edges.iter().filter_map(before_start)).collect()
}

fn place(graph: &Graph, may_line_up: impl Fn(&Edge) -> bool) -> Vec<Cell> {
    let count = graph.nodes.len();
    let boxing = boxing(graph);
    let edges = graph.edges.iter().map(|edge| (edge.from, edge.to, u32::from(edge.kind != EdgeKind::Notify)));
    let successors = Successors::new(count, edges.chain(boxing.iter().copied()));

    let new = |location| Placing { location, pending: 0, earliest: 0, partner: NONE, phase: Phase::Free };
    let mut nodes: Vec<_> = graph.nodes.iter().map(|node| new(node.location)).collect();
    successors.all().iter().for_each(|&(to, _)| nodes[to as usize].pending += 1);
    for edge in graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Notify && may_line_up(edge)) {
        if let Ok([from, to]) = nodes.get_disjoint_mut([edge.from as usize, edge.to as usize])
            && (from.partner, to.partner) == (NONE, NONE)
            && from.location != to.location
        {
            (from.partner, from.phase, to.partner) = (edge.to, Phase::Sending, edge.from);
        }
    }

    let (mut cells, mut rows) = (vec![Cell::default(); count], vec![Row::default(); graph.locations.len()]);
    let mut ready: VecDeque<_> = (0..count as NodeId).filter(|&id| nodes[id as usize].pending == 0).collect();
    let mut parked = Vec::new();
    while let Some(id) = ready.pop_front() {
        let node = nodes[id as usize];
        let partner = (node.phase == Phase::Sending).then(|| nodes[node.partner as usize]);
        if partner.is_some_and(|partner| partner.pending > 1) {
            nodes[id as usize].phase = Phase::Parked;
            parked.push(id);
        } else {
            let earliest = |node: Placing| node.earliest.max(rows[node.location as usize].next_column);
            let column = earliest(node).max(partner.map_or(0, earliest));
            let row = &mut rows[node.location as usize];
            // A transfer stays beside its record.
            if column > row.next_column
                && row.length > 0
                && successors.of(row.last).iter().all(|&(to, _)| to == id || Some(to) == graph.end_of_loop_around(id))
                && graph.node(row.last).label.task == task::TRANSFER
                && partner.is_some()
            {
                cells[row.last as usize] = Cell { column: column - 1, step: column, ..cells[row.last as usize] };
            }
            cells[id as usize] = Cell { column, step: column + 1, place_in_location: row.length };
            *row = Row { next_column: column + 1, length: row.length + 1, last: id };
            for &(to, gap) in successors.of(id) {
                let next = &mut nodes[to as usize];
                (next.earliest, next.pending) = (next.earliest.max(column + gap), next.pending - 1);
                match (next.pending, next.partner) {
                    (0, partner) if partner == id => ready.push_front(to),
                    (0, _) => ready.push_back(to),
                    (1, partner) if nodes.get(partner as usize).is_some_and(|it| it.phase == Phase::Parked) => {
                        nodes[partner as usize].phase = Phase::Sending;
                        ready.push_back(partner);
                    }
                    _ => {}
                }
            }
        }
        if ready.is_empty() {
            ready.extend(parked.drain(..).filter(|&id| nodes[id as usize].phase == Phase::Parked));
            ready.iter().for_each(|&id| nodes[id as usize].phase = Phase::Free);
        }
    }
    cells
}
