//! Folds each thread's calls into loops that agree with those of its partners.
//!
//! Each thread is first folded on its own. Then a call whose runs have different partners is split by partner, and its
//! thread is folded again. Threads are visited forwards and backwards, so that one sweep carries a split along a whole
//! chain of ranks.

use std::{hash::BuildHasher, ops::Range, sync::Arc};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    EdgeKind, Graph, NodeId,
    repeats::{Step, find_loops},
};

/// What still disagrees after these is told by the edges' pairings.
const MAX_SWEEPS: usize = 12;

pub(crate) struct Thread {
    pub location: u32,
    pub calls: Vec<u32>,
    pub steps: Vec<Step>,
    symbols: Vec<u32>,
    ages: Vec<u32>,
    ties: Vec<Tie>,
}

/// One end's view of a message, or of two parts of a collective.
struct Tie {
    own: NodeId,
    partner: NodeId,
    /// Of a message, whether the own end receives.
    receives: Option<bool>,
}

/// What has become of a call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    /// The call that is the first run of the same folded call.
    pub first: u32,
    pub run: u32,
    pub runs: u32,
}

pub(crate) struct Folding {
    pub threads: Vec<Thread>,
    /// Each call's first node, and then the number of nodes.
    starts: Vec<NodeId>,
    call_of: Vec<u32>,
    places: Vec<Place>,
}

impl Folding {
    pub(crate) fn of(graph: &Graph, partners: &[[NodeId; 2]]) -> Self {
        let (mut starts, mut call_of, mut threads) = (Vec::new(), Vec::with_capacity(graph.nodes.len()), Vec::new());
        let (mut by_location, mut thread_of) = (vec![None; graph.locations.len()], Vec::new());
        for (id, node) in (0..).zip(&graph.nodes) {
            if node.opens_call {
                let thread = *by_location[node.location as usize].get_or_insert_with(|| {
                    let (calls, steps, symbols, ages, ties) = Default::default();
                    threads.push(Thread { location: node.location, calls, steps, symbols, ages, ties });
                    threads.len() as u32 - 1
                });
                threads[thread as usize].calls.push(starts.len() as u32);
                thread_of.push(thread);
                starts.push(id);
            }
            call_of.push(starts.len() as u32 - 1);
        }
        let places = vec![Place::default(); starts.len()];
        starts.push(graph.nodes.len() as NodeId);

        let messages = graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Notify);
        let all = messages.map(|edge| ([edge.from, edge.to], true)).chain(partners.iter().map(|&ends| (ends, false)));
        for ([from, to], is_message) in all {
            for (own, partner, receives) in [(from, to, false), (to, from, true)] {
                let tie = Tie { own, partner, receives: is_message.then_some(receives) };
                threads[thread_of[call_of[own as usize] as usize] as usize].ties.push(tie);
            }
        }

        let mut folding = Self { threads: Vec::new(), starts, call_of, places };
        threads.par_iter_mut().for_each(|thread| {
            thread.symbols = folding.symbols(graph, &thread.calls);
            thread.ages = (0..=thread.symbols.iter().copied().max().unwrap_or(0)).collect();
            thread.steps = find_loops(&thread.symbols, &thread.ages);
        });
        threads.iter().for_each(|thread| folding.place(thread));
        let mut partners_of = vec![0; folding.places.len()];
        for sweep in 0..MAX_SWEEPS {
            let (count, mut has_changed) = (threads.len(), false);
            for index in 0..count {
                let thread = &mut threads[if sweep % 2 == 0 { index } else { count - 1 - index }];
                has_changed |= folding.split_by_partners(thread, &mut partners_of);
            }
            if !has_changed {
                break;
            }
        }
        Self { threads, ..folding }
    }

    pub(crate) fn nodes_of(&self, call: u32) -> Range<NodeId> {
        self.starts[call as usize]..self.starts[call as usize + 1]
    }

    pub(crate) fn place_of_call(&self, call: u32) -> Place {
        self.places[call as usize]
    }

    /// The node's first run, and its call's place.
    #[inline]
    pub(crate) fn locate(&self, node: NodeId) -> (NodeId, Place) {
        let call = self.call_of[node as usize] as usize;
        let place = self.places[call];
        (self.starts[place.first as usize] + (node - self.starts[call]), place)
    }

    /// The same for calls that differ only in sizes, tags, addresses, times and queues.
    fn symbols(&self, graph: &Graph, calls: &[u32]) -> Vec<u32> {
        let mut known = FxHashMap::default();
        let symbol = |&call: &u32| {
            self.nodes_of(call).map(|id| graph.node(id)).fold(0, |before, node| {
                let (location, next) = (&graph.locations[node.location as usize], known.len() as u32 + 1);
                let key =
                    (before, Arc::as_ptr(&node.label), node.peer, node.state, location.stream, location.queue == 0);
                *known.entry(key).or_insert(next)
            })
        };
        calls.iter().map(symbol).collect()
    }

    fn place(&mut self, thread: &Thread) {
        let mut firsts = vec![Place::default(); thread.steps.len()];
        // Each open loop's first step, its iterations, and how many of them are left.
        let (mut open, mut runs, mut at) = (Vec::<(usize, u32, u32)>::new(), 1, 0);
        let mut calls = thread.calls.iter();
        while let Some(step) = thread.steps.get(at) {
            match (step, open.last_mut()) {
                (&Step::Open(count), _) => {
                    open.push((at, count, count));
                    runs *= count;
                }
                (Step::Close, Some((first, _, left @ 2..))) => (at, *left) = (*first, *left - 1),
                (Step::Close, _) => runs /= open.pop().map_or(1, |(_, count, _)| count),
                (Step::Item, _) => {
                    let Some(&call) = calls.next() else { return };
                    let place = &mut firsts[at];
                    let first = Place { first: call, run: 0, runs };
                    *place = if place.runs == 0 { first } else { Place { run: place.run + 1, ..*place } };
                    self.places[call as usize] = *place;
                }
            }
            at += 1;
        }
    }

    /// False if the thread agrees already. `partners_of` is scratch, by call.
    fn split_by_partners(&mut self, thread: &mut Thread, partners_of: &mut [u64]) -> bool {
        let carrying = self.carrying_nodes(thread);
        thread.calls.iter().for_each(|&call| partners_of[call as usize] = 0);
        for &Tie { own, partner, .. } in &thread.ties {
            let call = self.call_of[own as usize] as usize;
            if carrying.is_empty() || !carrying.contains(&self.locate(own).0) {
                let hash = mix(own - self.starts[call], self.locate(partner).0);
                partners_of[call] = partners_of[call].wrapping_add(hash);
            }
        }
        let agrees = |&call: &u32| partners_of[call as usize] == partners_of[self.places[call as usize].first as usize];
        if thread.calls.iter().all(agrees) {
            return false;
        }
        let (mut known, mut ages) = (FxHashMap::default(), Vec::new());
        for (symbol, &call) in thread.symbols.iter_mut().zip(&thread.calls) {
            *symbol = *known.entry((*symbol, partners_of[call as usize])).or_insert_with(|| {
                ages.push(thread.ages[*symbol as usize]);
                ages.len() as u32 - 1
            });
        }
        (thread.steps, thread.ages) = (find_loops(&thread.symbols, &ages), ages);
        self.place(thread);
        true
    }

    /// The folded nodes whose messages mostly go to a later iteration of a loop of the same length. Their first or last
    /// runs have other partners, but to split those off would only expose the next.
    fn carrying_nodes(&self, thread: &Thread) -> FxHashSet<NodeId> {
        let mut counts = FxHashMap::default();
        for &Tie { own, partner, receives } in &thread.ties {
            let ((first, own), (_, partner)) = (self.locate(own), self.locate(partner));
            let is_carried = |receives| if receives { own.run > partner.run } else { own.run < partner.run };
            if own.runs == partner.runs && receives.is_some_and(is_carried) {
                counts.entry(first).or_insert((0, own.runs)).0 += 2;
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
