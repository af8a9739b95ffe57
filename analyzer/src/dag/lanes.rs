//! One rank's nodes, as they are put on its lanes.

use std::collections::BTreeSet;

use commtrace_format::{LaneId, Layer};
use rustc_hash::FxHashMap;

use super::{Edge, EdgeKind, Node, NodeId, nesting::Moved};

/// More requests than these share the last queue.
const MAX_QUEUES: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Thread(LaneId),
    Stream(Layer, u64),
}

/// Where the next node goes, and the node that it follows.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub lane: u32,
    pub previous: Option<NodeId>,
}

#[derive(Default)]
struct Queues {
    lanes: Vec<u32>,
    free: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Lanes {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub moved: Vec<Moved>,
    /// Each lane's owner and queue.
    pub keys: Vec<(Owner, u32)>,
    /// By the owner's own lane.
    queues: FxHashMap<u32, Queues>,
}

impl Lanes {
    pub fn open(&mut self, owner: Owner) -> Cursor {
        self.keys.push((owner, 0));
        Cursor { lane: self.keys.len() as u32 - 1, previous: None }
    }

    /// The lowest queue that is free, of the thread or the stream whose lane is `owner`.
    pub fn take_queue(&mut self, owner: u32) -> u32 {
        let Queues { lanes, free } = self.queues.entry(owner).or_default();
        free.pop_first().or_else(|| lanes.get(MAX_QUEUES as usize - 1).copied()).unwrap_or_else(|| {
            lanes.push(self.keys.len() as u32);
            self.keys.push((self.keys[owner as usize].0, lanes.len() as u32));
            self.keys.len() as u32 - 1
        })
    }

    pub fn free_queue(&mut self, owner: u32, queue: u32) {
        self.queues.entry(owner).or_default().free.insert(queue);
    }

    #[inline]
    pub fn push(&mut self, cursor: &mut Cursor, node: Node) -> NodeId {
        let id = self.nodes.len() as NodeId;
        self.nodes.push(Node { lane: cursor.lane, ..node });
        if let Some(previous) = cursor.previous.replace(id) {
            self.follow(previous, id);
        }
        id
    }

    #[inline]
    pub fn follow(&mut self, from: NodeId, to: NodeId) {
        let is_same_lane = self.nodes[from as usize].lane == self.nodes[to as usize].lane;
        self.edges.push(Edge::new(from, to, if is_same_lane { EdgeKind::LaneOrder } else { EdgeKind::Dependency }));
    }

    pub fn next_id(&self) -> NodeId {
        self.nodes.len() as NodeId
    }
}
