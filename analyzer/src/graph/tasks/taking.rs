//! Takes a rank's nodes away, at the end of its trace or while that is still being read.

use rustc_hash::FxHashSet;

use super::Tasks;
use crate::{
    graph::{
        Annotation, Hints, NodeId, Owner, State,
        links::{Ends, take_leaving},
        locations::Retired,
        nesting::Moved,
    },
    job::Span,
};

/// How far a rank's lists had grown.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub node: NodeId,
    edge: usize,
    annotation: usize,
    contact: usize,
}

pub(crate) struct RankTasks {
    pub retired: Retired,
    /// The nodes from here on come again in the next segment.
    pub kept: NodeId,
    /// Each location's owner and queue.
    pub keys: Vec<(Owner, u32)>,
    pub moved: Vec<Moved>,
    pub ends: Ends,
    pub annotations: Vec<(NodeId, Annotation)>,
    pub hints: Hints,
}

impl Tasks<'_> {
    pub(crate) fn mark(&self) -> Mark {
        let (locations, annotation) = (&self.operations.locations, self.operations.annotations.len());
        let contact = self.ordering.hints.contacts.len();
        Mark { node: locations.next_id(), edge: locations.next_edge(), annotation, contact }
    }

    /// Those that may still change, or get an edge.
    fn nodes_in_use(&self) -> FxHashSet<NodeId> {
        let mut nodes =
            FxHashSet::from_iter(self.streams.nodes_in_use().chain(self.operations.ends.epochs.unflushed()));
        for thread in self.threads.values() {
            nodes.extend(thread.cursor.and_then(|cursor| cursor.previous).iter().chain(&thread.joins));
            nodes.extend(thread.inner.iter().flat_map(|(_, nodes)| nodes.clone()));
        }
        nodes.extend(self.in_flight.values().flat_map(|it| it.nodes.clone().chain(it.flushed.iter().copied())));
        nodes
    }

    fn take_annotations(&mut self, kept: usize) -> Vec<(NodeId, Annotation)> {
        self.operations.flags.forget(kept);
        let kept = self.operations.annotations[kept..].to_vec();
        std::mem::replace(&mut self.operations.annotations, kept)
    }

    /// Whether its edges are final, and its nodes enough to be worth [retiring](Self::retire).
    pub(crate) fn can_retire(&self) -> bool {
        self.operations.locations.has_many() && !self.threads.values().any(|thread| thread.nesting.is_open())
    }

    /// Takes its nodes and edges, and drops what only the checks need. A node that it then [holds](Self::holds) comes again.
    pub(crate) fn retire(&mut self) -> Retired {
        let (mark, in_use) = (self.mark(), self.nodes_in_use());
        self.take_annotations(mark.annotation);
        self.ordering.hints.take(mark.node, mark.contact);
        self.operations.locations.retire(mark.node, mark.edge, &in_use)
    }

    pub(crate) fn holds(&self, id: NodeId) -> bool {
        self.operations.locations.holds(id)
    }

    pub(crate) fn forget_messages(&mut self) {
        self.operations.ends.records.clear();
        self.operations.ends.waits.clear();
    }

    /// At the end of the trace, when no node can change any more.
    pub(crate) fn release_all(&mut self) {
        (self.streams, self.threads, self.in_flight) = Default::default();
        self.operations.ends.epochs.forget_unflushed();
    }

    fn take(&mut self, kept: Mark) -> RankTasks {
        let (in_use, annotations) = (self.nodes_in_use(), self.take_annotations(kept.annotation));
        let locations = &mut self.operations.locations;
        RankTasks {
            retired: locations.retire(kept.node, kept.edge, &in_use),
            kept: kept.node,
            keys: locations.keys.clone(),
            moved: take_leaving(&mut locations.moved, |moved| moved.anchor >= kept.node),
            ends: self.operations.ends.take(kept.node),
            annotations,
            hints: self.ordering.hints.take(kept.node, kept.contact),
        }
    }

    pub(crate) fn take_all(mut self) -> RankTasks {
        self.release_all();
        self.take(self.mark())
    }

    /// Takes all as if the trace ended here, and leaves what came after `kept`.
    pub(crate) fn take_unfinished(&mut self, kept: Mark) -> RankTasks {
        let flags = self.operations.flags.clone();
        let mut taken = self.take(kept);
        flags.mark_unannounced(&mut taken.annotations);
        let Retired { first, nodes, .. } = &mut taken.retired;
        for id in self.in_flight.values().flat_map(|flight| flight.nodes.clone()) {
            nodes.get_mut(id.wrapping_sub(*first) as usize).into_iter().for_each(|node| node.state = State::Unfinished);
        }
        taken
    }

    /// How many of the operations in flight began in this time.
    pub(crate) fn in_flight_since(&self, span: Span) -> u64 {
        let nodes = self.in_flight.values().filter_map(|flight| self.operations.locations.node(flight.nodes.start));
        nodes.filter(|node| span.contains(node.span.begin)).count() as u64
    }
}
