//! Says whether one node must come before another, by vector clocks over the locations whose tasks run in order.
//!
//! Nodes are visited in the graph's order, and a clock is kept only until its last successor has taken it. A node in flight
//! is on no such location, and is before whatever the nodes that it leads to are before.

use std::rc::Rc;

use super::Tasks;
use crate::graph::{NodeId, Successors};

/// A chain, and a position on it from 1.
type Stamp = (u32, u32);
/// Sorted by chain.
type Clock = Rc<Vec<Stamp>>;

const NO_STAMP: Stamp = (0, 0);

pub(crate) struct Precedence<'a> {
    tasks: &'a Tasks<'a>,
    pub successors: Successors<()>,
    /// What each node that is yet to come has been handed.
    clocks: Vec<Option<Clock>>,
    stamps: Vec<Stamp>,
    /// Each location's chain, and each chain's length.
    chains: Vec<Option<u32>>,
    lengths: Vec<u32>,
    current: Clock,
    own: NodeId,
}

fn position(clock: &[Stamp], chain: u32) -> u32 {
    clock.binary_search_by_key(&chain, |&(chain, _)| chain).map_or(0, |at| clock[at].1)
}

fn merge(into: &mut Clock, other: &Clock) {
    if Rc::ptr_eq(into, other) {
        return;
    }
    if into.len() == other.len() && into.iter().zip(other.iter()).all(|(one, other)| one.0 == other.0) {
        return Rc::make_mut(into).iter_mut().zip(other.iter()).for_each(|(one, other)| one.1 = one.1.max(other.1));
    }
    let (mut merged, mut rest) =
        (Vec::with_capacity(into.len().max(other.len()) + 1), other.iter().copied().peekable());
    for &(chain, at) in into.iter() {
        merged.extend(std::iter::from_fn(|| rest.next_if(|other| other.0 < chain)));
        merged.push((chain, rest.next_if(|other| other.0 == chain).map_or(at, |other| other.1.max(at))));
    }
    merged.extend(rest);
    *into = Rc::new(merged);
}

impl<'a> Precedence<'a> {
    /// Without `across_ranks`, clocks stay small, and some nodes that are in order seem not to be.
    pub(crate) fn new(tasks: &'a Tasks<'a>, across_ranks: bool) -> Self {
        let (graph, count) = (tasks.graph, tasks.graph.nodes.len());
        let edges =
            graph.edges.iter().filter(|edge| across_ranks || graph.rank_of(edge.from) == graph.rank_of(edge.to));
        let hinted = tasks.hints.completions.iter().map(|&[from, to]| (from, to, ()));
        let edges = Vec::from_iter(edges.map(|edge| (edge.from, edge.to, ())).chain(hinted));
        let successors = Successors::new(count, edges.iter().copied());
        let (clocks, stamps, chains) = (vec![None; count], vec![NO_STAMP; count], vec![None; graph.locations.len()]);
        Self { tasks, successors, clocks, stamps, chains, lengths: Vec::new(), current: Clock::default(), own: 0 }
    }

    /// Moves on to the next node of the order.
    pub(crate) fn visit(&mut self, id: NodeId) {
        self.current = self.clocks[id as usize].take().unwrap_or_default();
        self.own = id;
        let location = self.tasks.graph.node(id).location as usize;
        if self.tasks.job.is_none() || self.tasks.graph.locations[location].queue == 0 {
            // A dataset's location may lack the edges that would put it in order.
            let chain =
                self.chains[location].filter(|&chain| position(&self.current, chain) == self.lengths[chain as usize]);
            let chain = *self.chains[location].insert(chain.unwrap_or(self.lengths.len() as u32));
            self.lengths.resize(self.lengths.len().max(chain as usize + 1), 0);
            self.lengths[chain as usize] += 1;
            let (stamp, clock) = ((chain, self.lengths[chain as usize]), Rc::make_mut(&mut self.current));
            match clock.binary_search_by_key(&chain, |&(chain, _)| chain) {
                Ok(at) => clock[at] = stamp,
                Err(at) => clock.insert(at, stamp),
            }
            self.stamps[id as usize] = stamp;
        }
        for &(next, ()) in self.successors.of(id) {
            match &mut self.clocks[next as usize] {
                Some(clock) => merge(clock, &self.current),
                empty => *empty = Some(self.current.clone()),
            }
        }
    }

    /// Whether `earlier`, which has been visited, comes before the node that is being visited.
    pub(crate) fn is_after(&self, earlier: NodeId) -> bool {
        match self.stamps[earlier as usize] {
            _ if earlier == self.own => true,
            NO_STAMP if self.tasks.graph.locations[self.tasks.graph.node(earlier).location as usize].queue == 0 => {
                false
            }
            NO_STAMP => self.successors.of(earlier).iter().any(|&(next, ())| self.leads_here(next, 8)),
            (chain, at) => position(&self.current, chain) >= at,
        }
    }

    /// An operation in flight has only a few nodes, which bounds the depth.
    fn leads_here(&self, id: NodeId, depth: u32) -> bool {
        let is_in_flight = self.tasks.graph.locations[self.tasks.graph.node(id).location as usize].queue > 0;
        match is_in_flight && id != self.own {
            true => depth > 0 && self.successors.of(id).iter().any(|&(next, ())| self.leads_here(next, depth - 1)),
            false => self.is_after(id),
        }
    }
}
