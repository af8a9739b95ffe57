//! Joins the ranks' tasks: by messages, by collectives and by epochs.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{EdgeKind, List, Node, NodeId, collectives, collectives::Part, epochs, epochs::Epochs};
use crate::job::{Nanos, Rank, Span};

/// The sender with its serial number, and the receiver with its own. The low halves tell those of one graph apart.
pub(crate) type Pair = [(Rank, u32); 2];

/// A graph whose ranks are being joined. It need not have every node at hand.
pub(crate) trait Joined {
    fn add_edge(&mut self, from: NodeId, to: NodeId, kind: EdgeKind);
    fn begin_of(&self, id: NodeId) -> Nanos;
    fn get(&self, id: NodeId) -> Option<&Node>;
    fn get_mut(&mut self, id: NodeId) -> Option<&mut Node>;

    fn depend(&mut self, from: NodeId, to: NodeId) {
        self.add_edge(from, to, EdgeKind::Dependency);
    }
}

/// One rank's nodes that other ranks' are joined to.
#[derive(Default)]
pub(crate) struct Ends {
    /// The records by their sends' serial numbers, and the waits by their operations.
    pub records: Vec<(u32, NodeId)>,
    pub waits: Vec<(u32, NodeId)>,
    pub parts: Vec<Part>,
    pub epochs: Epochs,
    pub unnumbered: u64,
    /// OpenSHMEM's accesses whose place at their target is not known.
    pub unplaced: u64,
}

/// What the graph cannot show of the calls in it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Omissions {
    /// The collectives and accesses that lack some of their edges to other ranks.
    pub loose_operations: u64,
    /// OpenSHMEM's calls that have a slice whose place is not known.
    pub unplaced_calls: u64,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// Beside the ends of messages, the pairs of nodes that loops must agree on.
    pub partners: Vec<[NodeId; 2]>,
    /// When the last member entered each collective that has no edges.
    pub contacts: Vec<Nanos>,
    pub omissions: Omissions,
}

#[derive(Default)]
pub(crate) struct Links {
    /// The records and the waits, each in order.
    messages: FxHashMap<Rank, [Vec<(u32, NodeId)>; 2]>,
    parts: Vec<Part>,
    epochs: Vec<(Rank, NodeId, Epochs)>,
    omissions: Omissions,
}

/// Takes a list's items, and leaves it copies of those that `is_kept`.
pub(crate) fn take_leaving<T: Clone>(items: &mut Vec<T>, is_kept: impl Fn(&T) -> bool) -> Vec<T> {
    let kept = items.iter().filter(|item| is_kept(item)).cloned().collect();
    std::mem::replace(items, kept)
}

impl Ends {
    /// Leaves those of the nodes from `kept` on.
    pub(crate) fn take(&mut self, kept: NodeId) -> Self {
        Self {
            records: take_leaving(&mut self.records, |&(_, id)| id >= kept),
            waits: take_leaving(&mut self.waits, |&(_, id)| id >= kept),
            parts: take_leaving(&mut self.parts, |part| part.first >= kept),
            epochs: self.epochs.take(kept),
            ..*self
        }
    }
}

impl Links {
    /// `offset`, which may wrap, turns the rank's ids into the graph's.
    pub(crate) fn add(&mut self, rank: Rank, offset: NodeId, ends: Ends) {
        let (mut lists, shifted) = ([ends.records, ends.waits], |id: NodeId| id.wrapping_add(offset));
        for list in &mut lists {
            list.iter_mut().for_each(|(_, id)| *id = shifted(*id));
            // A receive that a probe posted has its node only later.
            list.sort_unstable();
        }
        self.messages.insert(rank, lists);
        self.parts.extend(ends.parts.into_iter().map(|it| Part {
            first: shifted(it.first),
            last: shifted(it.last),
            ..it
        }));
        self.omissions.loose_operations += ends.unnumbered + ends.epochs.uncounted;
        self.omissions.unplaced_calls += ends.unplaced;
        self.epochs.push((rank, offset, ends.epochs));
    }

    /// Its record and its wait.
    pub(crate) fn find(&self, [send, receive]: Pair) -> [Option<NodeId>; 2] {
        [(0, send), (1, receive)].map(|(side, (rank, serial))| {
            let list: &[_] = &self.messages.get(&rank)?[side];
            Some(list[list.binary_search_by_key(&serial, |&(serial, _)| serial).ok()?].1)
        })
    }

    /// The records and the waits of the messages that have both in the graph, in order.
    pub(crate) fn messages(&self, pairs: &[&[Pair]]) -> Vec<[NodeId; 2]> {
        const MISSING: [NodeId; 2] = [NodeId::MAX; 2];
        let mut found = Vec::with_capacity(pairs.iter().map(|pairs| pairs.len()).sum());
        for pairs in pairs {
            let both = |[record, wait]: [Option<NodeId>; 2]| Some([record?, wait?]);
            found.par_extend(pairs.par_iter().map(|&pair| both(self.find(pair)).unwrap_or(MISSING)));
        }
        found.par_sort_unstable();
        found.truncate(found.partition_point(|&ends| ends != MISSING));
        found
    }

    /// Joins the collectives and the epochs. Outside `whole`, a collective may lack members that are in another segment.
    pub(crate) fn join(self, graph: &mut impl Joined, whole: Span) -> Outcome {
        let Self { messages, mut parts, epochs, omissions } = self;
        drop(messages);
        let mut outcome = Outcome { omissions, ..Outcome::default() };
        parts.par_sort_unstable_by_key(|part| (part.id, part.first));
        for parts in parts.chunk_by_mut(|one, other| one.id == other.id) {
            outcome.partners.extend(parts[1..].iter().map(|part| [parts[0].first, part.first]));
            let last_entry = parts.iter().map(|part| graph.begin_of(part.first)).max().unwrap_or_default();
            outcome.contacts.extend(parts[0].has_no_edges().then_some(last_entry));
            outcome.omissions.unplaced_calls += collectives::place_collected(graph, parts);
            let is_joined = collectives::join(graph, parts);
            outcome.omissions.loose_operations += u64::from(!is_joined && whole.contains(last_entry));
        }
        epochs::join(graph, &epochs, &mut outcome.partners);
        outcome
    }
}

/// Tells each end of a message what only the other knows. A record follows its transfer.
pub(crate) fn describe_message(graph: &mut impl Joined, sender: Rank, [record, wait]: [NodeId; 2]) -> Option<()> {
    let tag = graph.get(record)?.tag;
    let wait = graph.get_mut(wait)?;
    (wait.peer, wait.tag) = (Some(sender), tag);
    let slice = wait.slice(List::Destination)?;
    *graph.get_mut(record.checked_sub(1)?)?.slices.get_mut(1)? = slice;
    Some(())
}
