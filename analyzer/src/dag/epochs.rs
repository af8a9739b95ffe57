//! One-sided access: what completes it at its origin, and what opens and closes its epoch at its target.

use std::collections::BTreeMap;

use commtrace_format::{Action, Field, GroupId, Layer, Pattern};
use rustc_hash::FxHashMap;

use super::{Graph, Memory, NodeId, annotation::Lock, shmem};
use crate::model::{CallView, GroupIndex, Job, Member, Rank};

/// One stretch in which a target's window is open: to all between two fences, or to one origin.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Epoch {
    window: GroupIndex,
    target: Rank,
    origin: Option<Rank>,
    number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Opening,
    Closing,
}

#[derive(Default)]
struct Window {
    fences: u64,
    /// By target, or for all.
    locks: BTreeMap<Option<i64>, Lock>,
    /// How often it was exposed to each origin, and how often each target was reached for.
    counts: FxHashMap<(Rank, bool), u64>,
    exposed: Vec<Epoch>,
    reached: BTreeMap<Rank, Epoch>,
}

/// A slice in another rank's window, whose offset still lacks the displacement.
struct Displaced {
    node: NodeId,
    slice: usize,
    window: GroupIndex,
    displacement: u64,
}

#[derive(Default)]
pub struct Epochs {
    windows: FxHashMap<GroupId, Window>,
    /// After a gap the epochs cannot be counted.
    pub is_lost: bool,
    pub uncounted: u64,
    exclusive_locks: usize,
    unflushed: BTreeMap<(Layer, GroupId, i64), Vec<NodeId>>,
    /// The base and the displacement unit of each of its own windows.
    bases: Vec<(GroupIndex, u64, u64)>,
    /// Its nodes that open and close its own epochs, and those that others' epochs must open before or close after.
    gates: Vec<(Epoch, Side, NodeId)>,
    passages: Vec<(Epoch, Side, NodeId)>,
    displaced: Vec<Displaced>,
}

impl Epochs {
    /// For every call, so that the counts hold. `node` is the call's, if it is in the graph.
    pub fn follow(
        &mut self,
        job: &Job,
        member: &Member,
        CallView { call, layout, .. }: &CallView,
        node: Option<NodeId>,
    ) {
        let (arg, result) =
            (|field| layout.args.get(call.args, field), |field| layout.results.get(call.results, field));
        if let Some(made) =
            layout.results.has(Field::Window).then(|| member.group_index(GroupId(result(Field::Window) as u32)))
        {
            self.bases.extend(made.map(|window| (window, result(Field::Buffer), arg(Field::DisplacementUnit))));
        }
        let id = GroupId(arg(Field::Window) as u32);
        if id == GroupId::UNKNOWN || self.is_lost || layout.error(call) != 0 || layout.is_failed_poll(call) {
            return;
        }
        let Some(window) = member.group_index(id) else { return };
        let (state, own) = (self.windows.entry(id).or_default(), member.rank);
        let peers = layout.results.items(call.results).map(|item| layout.results.get_in_item(item, Field::Target));
        let peers = peers.filter_map(|peer| job.peer_rank(member, id, peer as i64));
        let mut next = |peer, is_exposed| {
            let count = state.counts.entry((peer, is_exposed)).or_default();
            let (target, origin) = if is_exposed { (own, peer) } else { (peer, own) };
            Epoch { window, target, origin: Some(origin), number: std::mem::replace(count, *count + 1) }
        };
        let at_node = |side| move |epoch| Some((epoch, side, node?));
        match layout.pattern {
            Pattern::Fence => {
                let epoch = |number| Epoch { window, target: own, origin: None, number };
                self.gates.extend(at_node(Side::Closing)(epoch(state.fences)));
                state.fences += 1;
                self.gates.extend(at_node(Side::Opening)(epoch(state.fences)));
            }
            Pattern::Expose => {
                state.exposed = peers.map(|origin| next(origin, true)).collect();
                self.gates.extend(state.exposed.iter().copied().filter_map(at_node(Side::Opening)));
            }
            Pattern::EndExposure => self.gates.extend(state.exposed.drain(..).filter_map(at_node(Side::Closing))),
            Pattern::Reach => state.reached = peers.map(|target| (target, next(target, false))).collect(),
            Pattern::EndReach => {
                let others = std::mem::take(&mut state.reached).into_values().filter(|epoch| epoch.target != own);
                self.passages.extend(others.filter_map(at_node(Side::Closing)));
            }
            Pattern::Lock => {
                let lock = if arg(Field::Exclusive) == 0 { Lock::Shared } else { Lock::Exclusive };
                self.exclusive_locks += usize::from(lock == Lock::Exclusive);
                state.locks.insert(layout.args.has(Field::Target).then(|| arg(Field::Target) as i64), lock);
            }
            Pattern::Unlock => {
                let lock = state.locks.remove(&layout.args.has(Field::Target).then(|| arg(Field::Target) as i64));
                self.exclusive_locks -= usize::from(lock == Some(Lock::Exclusive));
            }
            _ if layout.action == Action::FreeGroup => drop(self.windows.remove(&id)),
            _ => {}
        }
    }

    /// The access is the nodes `first` to `last`.
    pub fn access(&mut self, member: &Member, id: GroupId, target: Option<Rank>, [first, last]: [NodeId; 2]) {
        self.uncounted += u64::from(self.is_lost);
        let state = self.windows.get(&id).filter(|state| state.locks.is_empty() && !self.is_lost);
        let Some(((state, window), target)) = state.zip(member.group_index(id)).zip(target) else { return };
        if let Some(&epoch) = state.reached.get(&target) {
            self.passages.push((epoch, Side::Opening, first));
        } else if state.fences > 0 && target != member.rank {
            let epoch = Epoch { window, target, origin: None, number: state.fences };
            self.passages.extend([(epoch, Side::Opening, first), (epoch, Side::Closing, last)]);
        }
    }

    pub fn lock_on(&self, window: GroupId, target: i64) -> Option<Lock> {
        let locks = &self.windows.get(&window)?.locks;
        let lock = *locks.get(&Some(target)).or(locks.get(&None))?;
        Some(if lock == Lock::Shared && self.exclusive_locks > 0 { Lock::Guarded } else { lock })
    }

    pub fn displace(&mut self, node: NodeId, slice: usize, window: GroupIndex, displacement: u64) {
        self.displaced.push(Displaced { node, slice, window, displacement });
    }

    pub fn await_flush(&mut self, layer: Layer, group: GroupId, target: i64, node: NodeId) {
        self.unflushed.entry((layer, group, target)).or_default().push(node);
    }

    /// The accesses that the call completes.
    pub fn flush(&mut self, member: &Member, CallView { call, layout, .. }: &CallView) -> Vec<NodeId> {
        use Pattern::{EndReach, Fence, Flush, FlushingBarrier, Unlock};
        let flushes = matches!(layout.pattern, Flush | FlushingBarrier | Fence | EndReach | Unlock);
        if !(flushes || shmem::implies_quiet(layout)) || layout.error(call) != 0 {
            return Vec::new();
        }
        let (has, group) = (|field| layout.args.has(field), layout.group(call));
        let groups = if has(Field::Window) || has(Field::Endpoint) { [group; 2] } else { [0, u32::MAX].map(GroupId) };
        let targets = if has(Field::Target) {
            [layout.args.get(call.args, Field::Target) as i64; 2]
        } else {
            [i64::MIN, i64::MAX]
        };
        let [first, last] = [0, 1].map(|end| (layout.layer, groups[end], targets[end]));
        let is_meant =
            |id: &GroupId| !has(Field::Worker) || member.trace.connections.get(id).is_none_or(|it| it.mailbox == group);
        self.unflushed.extract_if(first..=last, |(_, id, _), _| is_meant(id)).flat_map(|(_, nodes)| nodes).collect()
    }
}

/// Joins the ranks' epochs, each with its rank and its first node's id. `partners` gets the nodes that loops must agree on.
pub fn join(graph: &mut Graph, all: &[(Rank, NodeId, Epochs)], partners: &mut Vec<[NodeId; 2]>) {
    let (mut gates, mut bases) = (FxHashMap::default(), FxHashMap::default());
    for (rank, offset, epochs) in all {
        gates.extend(epochs.gates.iter().map(|&(epoch, side, node)| ((epoch, side), offset + node)));
        bases.extend(epochs.bases.iter().map(|&(window, base, unit)| ((window, *rank), (base, unit))));
    }
    for (rank, offset, epochs) in all {
        for &(epoch, side, node) in &epochs.passages {
            let Some(&gate) = gates.get(&(epoch, side)) else { continue };
            let [from, to] = if side == Side::Opening { [gate, offset + node] } else { [offset + node, gate] };
            graph.depend(from, to);
            partners.extend((epoch.origin.is_some() && side == Side::Closing).then_some([from, to]));
        }
        for &Displaced { node, slice, window, displacement } in &epochs.displaced {
            let slice = &mut graph.node_mut(offset + node).slices[slice];
            let (base, unit) = bases.get(&(window, slice.rank)).copied().unwrap_or_else(|| {
                slice.memory = Memory::Window(window.0);
                (0, bases.get(&(window, *rank)).map_or(1, |&(_, unit)| unit))
            });
            slice.offset = slice.offset.wrapping_add(base).wrapping_add(displacement.wrapping_mul(unit));
        }
    }
}
