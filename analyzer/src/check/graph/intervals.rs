//! Places each node between two nodes of its own thread, by their positions in the graph's order.
//!
//! A thread's own nodes form a chain. So a node whose interval ends no later than another's begins comes before that one.

use super::Tasks;
use crate::graph::{NodeId, Successors};

#[derive(Clone, Copy)]
pub(super) struct Interval {
    /// The last of the thread's nodes that comes before it, from 1. It is 0 if there is none.
    pub begin: u32,
    /// The first that comes after it, or `u32::MAX`.
    pub end: u32,
}

impl Interval {
    pub(super) const UNORDERED: Self = Self { begin: 0, end: u32::MAX };
}

/// By node.
pub(super) fn intervals(tasks: &Tasks, successors: &Successors<()>) -> Vec<Interval> {
    let graph = tasks.graph;
    let location = |id: NodeId| &graph.locations[graph.node(id).location as usize];
    let in_flight = |id: NodeId| location(id).queue > 0;
    let thread = |id: NodeId| (location(id).rank, location(id).stream);
    let following = |id: NodeId| successors.of(id).iter().map(|it| it.0).filter(move |&it| thread(it) == thread(id));
    let mut intervals = vec![Interval::UNORDERED; graph.nodes.len()];
    for (position, &id) in (1..).zip(&tasks.order) {
        if !in_flight(id) {
            intervals[id as usize] = Interval { begin: position, end: position };
        }
        for next in following(id).filter(|&next| in_flight(next)) {
            intervals[next as usize].begin = intervals[next as usize].begin.max(intervals[id as usize].begin);
        }
    }
    for &id in tasks.order.iter().rev().filter(|&&id| in_flight(id)) {
        intervals[id as usize].end = following(id).map(|next| intervals[next as usize].end).min().unwrap_or(u32::MAX);
    }
    intervals
}
