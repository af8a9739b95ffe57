//! Puts one rank's graph nodes on its threads and streams, and on the queues that hold their requests in flight.

use std::collections::BTreeSet;

use commtrace_format::{Layer, LocationId};
use rustc_hash::FxHashMap;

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
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub moved: Vec<Moved>,
    /// Each location's owner and queue.
    pub keys: Vec<(Owner, u32)>,
    /// By the owner's own location.
    queues: FxHashMap<u32, Queues>,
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
        let id = self.nodes.len() as NodeId;
        self.nodes.push(Node { location: cursor.location, ..node });
        if let Some(previous) = cursor.previous.replace(id) {
            self.add_edge(previous, id);
        }
        id
    }

    #[inline]
    pub(crate) fn add_edge(&mut self, from: NodeId, to: NodeId) {
        let is_same_location = self.nodes[from as usize].location == self.nodes[to as usize].location;
        let kind = if is_same_location { EdgeKind::LocationOrder } else { EdgeKind::Dependency };
        self.edges.push(Edge::new(from, to, kind));
    }

    pub(crate) fn next_id(&self) -> NodeId {
        self.nodes.len() as NodeId
    }
}
