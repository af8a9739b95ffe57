//! Tasks, and what depends on what. A trace's graph and another tool's have this one form.

use std::{collections::BTreeMap, sync::Arc};

use commtrace_format::{Action, Layer, Properties, Property};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Pairing, PerIteration};
use crate::{
    job::{Rank, Span},
    ops::Rules,
};

/// A position in [`Graph::nodes`].
pub type NodeId = u32;

/// Keys of a dataset that mean nothing to us, and are kept.
pub type Extras = BTreeMap<String, rmpv::Value>;

/// What a dataset calls a location, a node or an edge, where that is not its position.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Name {
    Number(i64),
    Text(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Graph {
    pub ranks: u32,
    pub locations: Vec<Location>,
    /// Those of one call follow each other, and the first lies on its thread's location.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// In the order of their targets.
    pub carried: Vec<Carried>,
    /// By node, once the graph is laid out.
    pub cells: Vec<Cell>,
    /// Of [`Memory::Named`].
    pub memory_names: Vec<String>,
}

/// Queue 0 is a thread or a device's stream, whose tasks run in order. The others hold what it has in flight.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Location {
    pub rank: Rank,
    pub stream: u64,
    pub queue: u64,
    pub title: Option<String>,
    /// Locations are shown in the order of these.
    pub order: [i64; 3],
    pub name: Option<Name>,
    pub extras: Extras,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub column: u32,
    pub step: u32,
    pub place_in_location: u32,
}

/// What many nodes have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    /// One of [`task`], or the short name of a call.
    pub task: String,
    /// It is of a trace of ours, so its nodes have bytes and times.
    pub is_own: bool,
    pub call: Option<String>,
    pub layer: Option<String>,
    /// `file.c:12`, and that file's path.
    pub site: Option<String>,
    pub file: Option<String>,
    /// The frames around the site, from the innermost, as one text.
    pub callers: Option<String>,
    /// The program's call that a library made this one for. The site is then that call's.
    pub within: Option<String>,
    pub reduction: Option<String>,
    /// What its call does. A dataset does not say.
    pub function: Option<(Layer, Action, Properties)>,
}

impl Label {
    pub(crate) fn rules(&self) -> Rules {
        self.function.map(|(layer, ..)| Rules::of(layer)).unwrap_or_default()
    }

    pub(crate) fn action(&self) -> Option<Action> {
        self.function.map(|(_, action, _)| action)
    }

    pub(crate) fn is(&self, property: Property) -> bool {
        self.function.is_some_and(|(.., properties)| properties.has(property))
    }
}

pub mod task {
    pub const TRANSFER: &str = "TRANS_MEM";
    pub const REDUCE: &str = "REDUCE";
    pub const RECORD: &str = "RECORD";
    pub const WAIT: &str = "WAIT";
    pub const START: &str = "START";
    pub const END: &str = "END";
    /// Where many dependencies meet.
    pub const JOIN: &str = "JOIN";
    pub const GAP: &str = "GAP";

    pub const ALL: [&str; 8] = [TRANSFER, REDUCE, RECORD, WAIT, START, END, JOIN, GAP];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Done,
    /// It was not seen to end.
    Unfinished,
    Cancelled,
    Failed,
}

/// In a loop it has the slices of its first run, the bytes of all, and a span from the first to the last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub label: Arc<Label>,
    pub location: u32,
    /// The start of the innermost loop around it. For a loop's end that is its own loop's.
    pub in_loop: Option<NodeId>,
    pub slices: Box<[Slice]>,
    pub bytes: u64,
    pub span: Span,
    pub peer: Option<Rank>,
    pub tag: Option<i64>,
    /// Of a message's two ends: the low bits of its group's index. A dataset lacks it.
    pub communicator: u16,
    pub notify: Option<u32>,
    pub state: State,
    pub opens_call: bool,
    pub rare: Option<Box<Rare>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rare {
    /// Of its thread, since the node before.
    pub failed_polls: u64,
    /// Of a gap.
    pub missing_calls: u64,
    pub runs: Option<Runs>,
    pub starts_loop: Option<Loop>,
    pub loop_totals: Option<LoopTotals>,
    /// Of a call's first node or a loop's start, unless it runs alike in every iteration.
    pub per_iteration: PerIteration,
    pub name: Option<Name>,
    pub extras: Extras,
    pub trace_extras: Extras,
    /// By the slice's position.
    pub slice_extras: BTreeMap<usize, Extras>,
}

/// Sums up a node that runs more than once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runs {
    pub count: u64,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub time_ns: u64,
    pub min_time_ns: u64,
    pub max_time_ns: u64,
}

/// Over all the times that a loop was entered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoopTotals {
    pub entries: u64,
    pub iterations: u64,
    /// From each entry's first call to its last.
    pub time_ns: u64,
    /// Its iterations are the job's steps.
    pub is_main: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loop {
    pub end: NodeId,
    /// It runs as often as their product.
    pub count: Option<u64>,
    pub expansion: Option<u64>,
    pub instructions: [Option<i64>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    /// The call gives no address, so the offset means nothing.
    Unknown,
    /// The offset is an address. None is left once memory has been compacted.
    Process,
    Buffer(u32),
    /// A window whose place at its target is not in the trace.
    Window(u32),
    Named(u32),
}

/// The list that a slice is in. A merged one repeats what the others say, in fewer slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Source,
    Destination,
    Sources,
    Destinations,
    SourceGroups,
    MergedSources,
    MergedDestinations,
    MergedSourceGroups,
}

/// A node's slices are in the order of their lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub list: List,
    /// In a list of groups.
    pub group: u32,
    pub rank: Rank,
    pub memory: Memory,
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    #[serde(rename = "lane_order")]
    LocationOrder,
    Notify,
    Dependency,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
    pub kind: EdgeKind,
    /// It joins the ends of a message, in one column.
    pub is_aligned: bool,
    pub rare: Option<Box<RareOfEdge>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RareOfEdge {
    pub pairing: Option<Pairing>,
    pub name: Option<Name>,
    /// A kind that is none of ours.
    pub kind: Option<String>,
    pub extras: Extras,
}

/// A dependency on an earlier iteration, which as an edge could close a cycle.
#[derive(Clone, Debug, PartialEq)]
pub struct Carried {
    pub from: NodeId,
    pub to: NodeId,
    pub kind: EdgeKind,
    /// In iterations. 0 where the two nodes are not in loops that run in step.
    pub distance: u64,
    pub pairing: Pairing,
}

impl Node {
    pub fn new(label: Arc<Label>, span: Span) -> Self {
        Self { label, span, ..Self::default() }
    }

    pub fn rare_mut(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub fn starts_loop(&self) -> Option<Loop> {
        self.rare.as_ref()?.starts_loop
    }

    pub fn slice(&self, list: List) -> Option<Slice> {
        self.slices.iter().find(|slice| slice.list == list).copied()
    }
}

impl Edge {
    pub fn new(from: NodeId, to: NodeId, kind: EdgeKind) -> Self {
        Self { from, to, kind, is_aligned: false, rare: None }
    }
}

impl Graph {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    pub fn rank_of(&self, id: NodeId) -> Rank {
        self.locations[self.node(id).location as usize].rank
    }

    /// The starts of the loops around a node, from the innermost out.
    pub(crate) fn loops_around(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::successors(self.node(id).in_loop, |&start| self.node(start).in_loop)
    }

    /// The end of the innermost loop that the node is in the body of.
    pub fn end_of_loop_around(&self, id: NodeId) -> Option<NodeId> {
        Some(self.node(self.node(id).in_loop?).starts_loop()?.end).filter(|&end| end != id)
    }

    /// Gives the ends of each message one id. Where a node has several partners, all of them share it.
    pub(super) fn number_notifies(&mut self) {
        let carried = self.carried.iter().map(|it| (it.from, it.to, it.kind));
        let all = self.edges.iter().map(|edge| (edge.from, edge.to, edge.kind)).chain(carried);
        let mut partners = UnionFind::new(self.nodes.len());
        for (from, to, _) in all.filter(|&(.., kind)| kind == EdgeKind::Notify) {
            partners.union(from, to);
        }
        let mut numbers = FxHashMap::default();
        for (id, node) in (0..).zip(&mut self.nodes).filter(|(_, node)| node.notify.is_some()) {
            let next = numbers.len() as u32 + 1;
            node.notify = Some(*numbers.entry(partners.find_mut(id)).or_insert(next));
        }
    }

    pub(super) fn drop_empty_locations(&mut self) {
        let mut is_used = vec![false; self.locations.len()];
        self.nodes.iter().for_each(|node| is_used[node.location as usize] = true);
        let places = places_of_kept(&is_used);
        self.nodes.iter_mut().for_each(|node| node.location = places[node.location as usize]);
        let mut is_used = is_used.into_iter();
        self.locations.retain(|_| is_used.next() == Some(true));
        for (row, location) in (0..).zip(&mut self.locations) {
            location.order = [location.rank.0.into(), row, location.stream as i64];
        }
    }
}

/// Where each item lands when only the kept ones remain.
pub(super) fn places_of_kept(is_kept: &[bool]) -> Vec<u32> {
    is_kept.iter().scan(0, |next, &is_kept| Some(std::mem::replace(next, *next + u32::from(is_kept)))).collect()
}
