//! Puts one rank's graph nodes on its threads and streams, and on the queues that hold their requests in flight.

use std::{collections::BTreeSet, mem::replace, ops::Range};

use commtrace_format::{Layer, LocationId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Edge, EdgeKind, Node, NodeId, nesting::Moved};

/// More requests than these share the last queue.
const MAX_QUEUES: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Owner {
    Thread(LocationId),
    Stream(Layer, u64),
}

/// Where the next node goes, and the node that it follows.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub location: u32,
    pub previous: Option<NodeId>,
}

#[derive(Default)]
struct Queues {
    locations: Vec<u32>,
    free: BTreeSet<u32>,
}

#[derive(Default)]
pub(crate) struct Locations {
    /// Those from `first` on. The earlier ones have been retired, but for those that are `held` because they are still in use.
    nodes: Vec<Node>,
    first: NodeId,
    held: FxHashMap<NodeId, Node>,
    /// Those from `first_edge` on.
    edges: Vec<Edge>,
    first_edge: usize,
    pub moved: Vec<Moved>,
    /// Each location's owner and queue.
    pub keys: Vec<(Owner, u32)>,
    /// By the owner's own location.
    queues: FxHashMap<u32, Queues>,
}

/// The nodes and edges that a rank had at hand.
pub(crate) struct Retired {
    pub first: NodeId,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// Earlier nodes that were still in use the last time.
    pub released: Vec<(NodeId, Node)>,
}

impl Locations {
    pub(crate) fn open(&mut self, owner: Owner) -> Cursor {
        self.keys.push((owner, 0));
        Cursor { location: self.keys.len() as u32 - 1, previous: None }
    }

    /// The lowest queue that is free, of the thread or the stream whose location is `owner`.
    pub(crate) fn take_queue(&mut self, owner: u32) -> u32 {
        let Queues { locations, free } = self.queues.entry(owner).or_default();
        free.pop_first().or_else(|| locations.get(MAX_QUEUES as usize - 1).copied()).unwrap_or_else(|| {
            locations.push(self.keys.len() as u32);
            self.keys.push((self.keys[owner as usize].0, locations.len() as u32));
            self.keys.len() as u32 - 1
        })
    }

    pub(crate) fn free_queue(&mut self, owner: u32, queue: u32) {
        self.queues.entry(owner).or_default().free.insert(queue);
    }

    #[inline]
    pub(crate) fn push(&mut self, cursor: &mut Cursor, node: Node) -> NodeId {
        let id = self.next_id();
        self.nodes.push(Node { location: cursor.location, ..node });
        if let Some(previous) = cursor.previous.replace(id) {
            self.add_edge(previous, id);
        }
        id
    }

    #[inline]
    pub(crate) fn add_edge(&mut self, from: NodeId, to: NodeId) {
        let is_same_location = self.location_of(from) == self.location_of(to);
        let kind = if is_same_location { EdgeKind::LocationOrder } else { EdgeKind::Dependency };
        self.edges.push(Edge::new(from, to, kind));
    }

    pub(crate) fn next_id(&self) -> NodeId {
        self.first + self.nodes.len() as NodeId
    }

    pub(crate) fn next_edge(&self) -> usize {
        self.first_edge + self.edges.len()
    }

    pub(crate) fn edge_mut(&mut self, number: usize) -> Option<&mut Edge> {
        self.edges.get_mut(number.checked_sub(self.first_edge)?)
    }

    #[inline]
    pub(crate) fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.wrapping_sub(self.first) as usize).or_else(|| self.held.get(&id))
    }

    #[inline]
    pub(crate) fn location_of(&self, id: NodeId) -> Option<u32> {
        self.node(id).map(|node| node.location)
    }

    #[inline]
    pub(crate) fn update(&mut self, ids: Range<NodeId>, mut change: impl FnMut(&mut Node)) {
        for id in ids {
            self.nodes
                .get_mut(id.wrapping_sub(self.first) as usize)
                .or_else(|| self.held.get_mut(&id))
                .map(&mut change);
        }
    }

    pub(crate) fn holds(&self, id: NodeId) -> bool {
        !self.held.is_empty() && self.held.contains_key(&id)
    }

    /// Whether retiring would free more than it costs.
    pub(crate) fn has_many(&self) -> bool {
        self.nodes.len() > self.held.len()
    }

    /// Takes all that it has, and leaves copies of the nodes from `node` on, of the edges from `edge` on, and of the nodes in use.
    pub(crate) fn retire(&mut self, node: NodeId, edge: usize, in_use: &FxHashSet<NodeId>) -> Retired {
        let released = self.held.extract_if(|id, _| !in_use.contains(id)).collect();
        let newly_held = in_use.iter().filter(|id| (self.first..node).contains(id));
        self.held.extend(newly_held.map(|&id| (id, self.nodes[(id - self.first) as usize].clone())));
        let (nodes, edges) =
            (self.nodes[(node - self.first) as usize..].to_vec(), self.edges[edge - self.first_edge..].to_vec());
        self.first_edge = edge;
        let (nodes, edges) = (replace(&mut self.nodes, nodes), replace(&mut self.edges, edges));
        Retired { first: replace(&mut self.first, node), nodes, edges, released }
    }
}
