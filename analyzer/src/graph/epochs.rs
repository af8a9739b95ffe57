//! The graph's edges for one-sided access: to the call that completes it, and to those that open and close its epoch.

use std::collections::BTreeMap;

use commtrace_format::{Field, GroupId, Layer, Pattern, Property};
use rustc_hash::FxHashMap;

use super::{
    Lock, Memory, NodeId,
    links::{Joined, take_leaving},
};
use crate::{
    job::{GroupIndex, Job, Member, Rank},
    ops::{self, CallView, Epoch, window_and_target},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Opening,
    Closing,
}

/// A slice in another rank's window, whose offset still lacks the displacement.
#[derive(Clone)]
struct Displaced {
    node: NodeId,
    slice: usize,
    window: GroupIndex,
    displacement: u64,
}

#[derive(Default)]
pub(crate) struct Epochs {
    /// Accesses after a gap, whose epochs cannot be numbered.
    pub uncounted: u64,
    unflushed: BTreeMap<(Layer, GroupId, i64), Vec<NodeId>>,
    /// The base and the displacement unit of each of its own windows.
    bases: Vec<(GroupIndex, u64, u64)>,
    /// Its nodes that open and close its own epochs, and those that others' epochs must open before or close after.
    gates: Vec<(Epoch, Side, NodeId)>,
    passages: Vec<(Epoch, Side, NodeId)>,
    displaced: Vec<Displaced>,
}

impl Epochs {
    /// Takes what is to be joined, and leaves that of the nodes from `kept` on.
    pub(crate) fn take(&mut self, kept: NodeId) -> Self {
        Self {
            uncounted: self.uncounted,
            unflushed: BTreeMap::new(),
            bases: self.bases.clone(),
            gates: take_leaving(&mut self.gates, |&(.., node)| node >= kept),
            passages: take_leaving(&mut self.passages, |&(.., node)| node >= kept),
            displaced: take_leaving(&mut self.displaced, |it| it.node >= kept),
        }
    }

    pub(crate) fn unflushed(&self) -> impl Iterator<Item = NodeId> {
        self.unflushed.values().flatten().copied()
    }

    pub(crate) fn forget_unflushed(&mut self) {
        self.unflushed.clear();
    }

    /// For every call on a window. `node` is the call's, if it is in the graph.
    pub(crate) fn observe(&mut self, job: &Job, member: &Member, view: &CallView, node: Option<NodeId>) {
        let CallView { call, layout, state, .. } = view;
        let (arg, result) =
            (|field| layout.args.get(call.args, field), |field| layout.results.get(call.results, field));
        if layout.results.has(Field::Window) {
            let made = member.group_index(GroupId(result(Field::Window) as u32));
            self.bases.extend(made.map(|window| (window, result(Field::Buffer), arg(Field::DisplacementUnit))));
        }
        let known = window_and_target(job, member, layout, call).filter(|_| !state.epochs.has_lost_count);
        let Some(((window, _), node)) = known.zip(node) else { return };
        let (Some(open), own) = (state.epochs.windows.get(&window), member.rank) else { return };
        let fenced = |number| Epoch { window, target: own, origin: None, number };
        match layout.pattern {
            Pattern::Fence => self
                .gates
                .extend([(fenced(open.fences - 1), Side::Closing, node), (fenced(open.fences), Side::Opening, node)]),
            Pattern::OpenExposure => self.gates.extend(open.exposures.iter().map(|&it| (it, Side::Opening, node))),
            Pattern::CloseExposure => self.gates.extend(open.exposures.iter().map(|&it| (it, Side::Closing, node))),
            Pattern::CloseAccess => {
                let others = open.accesses.values().filter(|epoch| epoch.target != own);
                self.passages.extend(others.map(|&it| (it, Side::Closing, node)));
            }
            _ => {}
        }
    }

    /// The access is the nodes `first` to `last`.
    pub(crate) fn access(
        &mut self,
        state: &ops::Epochs,
        (window, own): (GroupIndex, Rank),
        target: Option<Rank>,
        [first, last]: [NodeId; 2],
    ) {
        self.uncounted += u64::from(state.has_lost_count);
        let open = state.windows.get(&window).filter(|open| open.locks.is_empty() && !state.has_lost_count);
        let Some((open, target)) = open.zip(target) else { return };
        if let Some(&epoch) = open.accesses.get(&target) {
            self.passages.push((epoch, Side::Opening, first));
        } else if open.fences > 0 && target != own {
            let epoch = Epoch { window, target, origin: None, number: open.fences };
            self.passages.extend([(epoch, Side::Opening, first), (epoch, Side::Closing, last)]);
        }
    }

    pub(crate) fn displace(&mut self, node: NodeId, slice: usize, window: GroupIndex, displacement: u64) {
        self.displaced.push(Displaced { node, slice, window, displacement });
    }

    pub(crate) fn await_flush(&mut self, layer: Layer, group: GroupId, target: i64, node: NodeId) {
        self.unflushed.entry((layer, group, target)).or_default().push(node);
    }

    /// The accesses that the call completes.
    pub(crate) fn flush(&mut self, member: &Member, CallView { call, layout, .. }: &CallView) -> Vec<NodeId> {
        use Pattern::{CloseAccess, Fence, Flush, FlushingBarrier, Unlock};
        let flushes = matches!(layout.pattern, Flush | FlushingBarrier | Fence | CloseAccess | Unlock);
        if !(flushes || layout.is(Property::ImpliesQuiet)) || layout.error(call) != 0 {
            return Vec::new();
        }
        let (has, group) = (|field| layout.args.has(field), layout.group(call));
        let groups = if has(Field::Window) || has(Field::Endpoint) { [group; 2] } else { [0, u32::MAX].map(GroupId) };
        let target = layout.args.get(call.args, Field::Target) as i64;
        let targets = if has(Field::Target) { [target; 2] } else { [i64::MIN, i64::MAX] };
        let [first, last] = [0, 1].map(|end| (layout.layer, groups[end], targets[end]));
        let is_meant = |id: &GroupId| {
            !has(Field::Worker) || member.trace.connections.get(id).is_none_or(|it| it.ucx_worker == group)
        };
        self.unflushed.extract_if(first..=last, |(_, id, _), _| is_meant(id)).flat_map(|(_, nodes)| nodes).collect()
    }
}

pub(crate) fn lock_on(state: &ops::Epochs, window: GroupIndex, target: Rank) -> Option<Lock> {
    let locks = &state.windows.get(&window)?.locks;
    Some(match *locks.get(&Some(target)).or(locks.get(&None))? {
        true => Lock::Exclusive,
        false if state.exclusive_locks > 0 => Lock::Guarded,
        false => Lock::Shared,
    })
}

/// Joins the ranks' epochs, each with its rank and the offset of its ids. `partners` gets the nodes that loops must agree on.
pub(crate) fn join(graph: &mut impl Joined, all: &[(Rank, NodeId, Epochs)], partners: &mut Vec<[NodeId; 2]>) {
    let (mut gates, mut bases) = (FxHashMap::default(), FxHashMap::default());
    for (rank, offset, epochs) in all {
        gates.extend(epochs.gates.iter().map(|&(epoch, side, node)| ((epoch, side), offset.wrapping_add(node))));
        bases.extend(epochs.bases.iter().map(|&(window, base, unit)| ((window, *rank), (base, unit))));
    }
    for (rank, offset, epochs) in all {
        for &(epoch, side, node) in &epochs.passages {
            let Some(&gate) = gates.get(&(epoch, side)) else { continue };
            let [from, to] = if side == Side::Opening {
                [gate, offset.wrapping_add(node)]
            } else {
                [offset.wrapping_add(node), gate]
            };
            graph.depend(from, to);
            partners.extend((epoch.origin.is_some() && side == Side::Closing).then_some([from, to]));
        }
        for &Displaced { node, slice, window, displacement } in &epochs.displaced {
            let Some(slice) = graph.get_mut(offset.wrapping_add(node)).and_then(|it| it.slices.get_mut(slice)) else {
                continue;
            };
            let (base, unit) = bases.get(&(window, slice.rank)).copied().unwrap_or_else(|| {
                slice.memory = Memory::Window(window.0);
                (0, bases.get(&(window, *rank)).map_or(1, |&(_, unit)| unit))
            });
            slice.offset = slice.offset.wrapping_add(base).wrapping_add(displacement.wrapping_mul(unit));
        }
    }
}
