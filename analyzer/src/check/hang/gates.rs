//! A wait-for graph whose nodes, the gates, wait for all of their children or for any one. It finds those that never open.

use crate::graph::{Successors, components};

pub(crate) type Gate = u32;

/// With no children, all-of is open, and any-of never opens.
#[derive(Clone, Default)]
pub(crate) struct Gates(Vec<(bool, Vec<Gate>)>);

impl Gates {
    pub(crate) fn add(&mut self, is_any: bool, children: Vec<Gate>) -> Gate {
        self.0.push((is_any, children));
        self.0.len() as Gate - 1
    }

    pub(crate) fn set(&mut self, gate: Gate, is_any: bool, children: Vec<Gate>) {
        self.0[gate as usize] = (is_any, children);
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    fn edges(&self) -> impl Iterator<Item = (Gate, Gate, ())> + Clone {
        (0..).zip(&self.0).flat_map(|(gate, (_, children))| children.iter().map(move |&child| (gate, child, ())))
    }

    pub(crate) fn parents(&self) -> Successors<()> {
        Successors::new(self.0.len(), self.edges().map(|(gate, child, ())| (child, gate, ())))
    }

    /// Whether each can never open.
    pub(crate) fn stuck(&self) -> Vec<bool> {
        let mut missing: Vec<_> =
            self.0.iter().map(|(is_any, children)| if *is_any { 1 } else { children.len() }).collect();
        let (parents, mut opened) =
            (self.parents(), Vec::from_iter((0..self.0.len() as Gate).filter(|&gate| missing[gate as usize] == 0)));
        while let Some(gate) = opened.pop() {
            for &(parent, ()) in parents.of(gate) {
                let missing = &mut missing[parent as usize];
                opened.extend((*missing == 1).then_some(parent));
                *missing = missing.saturating_sub(1);
            }
        }
        missing.into_iter().map(|missing| missing > 0).collect()
    }

    /// For each gate, the greatest of the values that it or any gate beneath it has.
    pub(crate) fn greatest_beneath<T: Copy + Ord>(&self, mut values: Vec<(T, Gate)>) -> Vec<Option<T>> {
        let (parents, mut greatest) = (self.parents(), vec![None; self.0.len()]);
        values.sort_unstable();
        for (value, gate) in values.into_iter().rev() {
            let mut next = vec![gate];
            while let Some(gate) = next.pop() {
                if greatest[gate as usize].is_none() {
                    greatest[gate as usize] = Some(value);
                    next.extend(parents.of(gate).iter().map(|&(parent, ())| parent));
                }
            }
        }
        greatest
    }

    /// Leaves the edges between stuck gates. An any-of keeps only its children of the highest `blame`.
    pub(crate) fn keep_stuck(&mut self, stuck: &[bool], blame: impl Fn(Gate) -> u8) {
        for (gate, (is_any, children)) in self.0.iter_mut().enumerate() {
            children.retain(|&child| stuck[gate] && stuck[child as usize]);
            let most = children.iter().map(|&child| blame(child)).max().filter(|_| *is_any);
            children.retain(|&child| most.is_none_or(|most| blame(child) == most));
        }
    }

    /// For each gate that lies on a cycle, a number that the gates of that knot share.
    pub(crate) fn knots(&self) -> Vec<Option<u32>> {
        let components = components(self.0.len(), self.edges().map(|(gate, child, ())| (gate, child)));
        let mut is_cyclic = vec![false; self.0.len()];
        for (gate, child, ()) in self.edges() {
            is_cyclic[components[gate as usize] as usize] |= components[gate as usize] == components[child as usize];
        }
        components.into_iter().map(|it| is_cyclic[it as usize].then_some(it)).collect()
    }
}
