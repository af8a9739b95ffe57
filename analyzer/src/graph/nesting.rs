//! Orders the graph's nodes so that a send comes before the callbacks that ran inside it.
//!
//! A call is read at its end, after the callbacks that ran inside it. One of those may be the arrival of the very message
//! that it sends, or may wait for the answer. In that order the graph would have a cycle.

use std::ops::Range;

use super::{Cursor, Locations, NodeId};

/// A thread as it was when a call began that has not been read yet.
#[derive(Clone)]
pub(crate) struct Beginning {
    /// Of the calls inside it.
    depth: u32,
    /// How many of the thread's joins had completed by then.
    join_count: usize,
    inside: Option<Inside>,
}

/// The first node inside a call.
#[derive(Clone)]
struct Inside {
    node: NodeId,
    /// The node before it on its location, and the place of the edge between the two.
    previous: Option<NodeId>,
    edge: usize,
    /// The joins that it took and that had completed before the call.
    joins: Vec<NodeId>,
    /// The first that was made. It differs from `node` once a send has been put before it.
    anchor: NodeId,
}

/// The nodes of a call that belong before `anchor`.
#[derive(Clone)]
pub(crate) struct Moved {
    pub nodes: Range<NodeId>,
    pub anchor: NodeId,
    pub depth: u32,
}

/// One thread's calls that are known to be open, outermost first.
#[derive(Default)]
pub(crate) struct Nesting {
    open: Vec<Beginning>,
    /// How many joins the thread had after its last call or notice.
    pub join_count: usize,
}

impl Nesting {
    /// Whether its thread is inside a call, whose nodes may yet be put before others.
    pub(crate) fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// For each call and notice, before it gets nodes. Gives its beginning if anything was read inside it.
    #[inline]
    pub(crate) fn enter_depth(&mut self, depth: u32) -> Option<Beginning> {
        let own = std::iter::from_fn(|| self.open.pop_if(|it| it.depth > depth)).last();
        if self.open.last().map_or(0, |it| it.depth) < depth {
            let new = Beginning { depth, join_count: self.join_count, inside: None };
            self.open.push(own.clone().map_or(new, |own| Beginning { depth, ..own }));
        }
        own
    }

    /// For each call whose nodes are about to be added after `previous`, and to take `joins`.
    #[inline]
    pub(crate) fn add(&mut self, locations: &Locations, previous: Option<NodeId>, joins: &[NodeId]) {
        let (node, edge) = (locations.next_id(), locations.next_edge());
        for beginning in self.open.iter_mut().rev().take_while(|it| it.inside.is_none()) {
            let joins = joins.iter().take(beginning.join_count).copied().collect();
            beginning.inside = Some(Inside { node, previous, edge, joins, anchor: node });
        }
    }

    /// Makes the nodes that were just added lead to those inside their call, and takes the cursor to the location's end again.
    pub(crate) fn resume(
        &mut self,
        rewound: Rewound,
        locations: &mut Locations,
        cursor: &mut Cursor,
        joins: &mut Vec<NodeId>,
    ) {
        let Rewound { beginning, later_joins, last, first, first_edge } = rewound;
        joins.extend(later_joins);
        let Some(inside) = beginning.inside else { return };
        let Some(own_last) = std::mem::replace(&mut cursor.previous, last) else { return };
        match inside.previous {
            Some(_) => locations.edge_mut(inside.edge).into_iter().for_each(|edge| edge.from = own_last),
            None => locations.add_edge(own_last, inside.node),
        }
        let nodes = first..locations.next_id();
        locations.moved.push(Moved { nodes, anchor: inside.anchor, depth: beginning.depth });
        for outer in self.open.iter_mut().filter_map(|it| it.inside.as_mut()).filter(|it| it.node == inside.node) {
            (outer.node, outer.edge) = (first, first_edge);
        }
    }
}

/// What a thread is to go on with once a call has been added at its beginning.
pub(crate) struct Rewound {
    beginning: Beginning,
    later_joins: Vec<NodeId>,
    last: Option<NodeId>,
    first: NodeId,
    first_edge: usize,
}

impl Beginning {
    /// Sets the thread's cursor and joins back to this moment.
    pub(crate) fn rewind(self, locations: &Locations, cursor: Option<&mut Cursor>, joins: &mut Vec<NodeId>) -> Rewound {
        let (later_joins, last) = match self.inside.as_ref().zip(cursor) {
            Some((inside, cursor)) => (
                std::mem::replace(joins, inside.joins.clone()),
                std::mem::replace(&mut cursor.previous, inside.previous),
            ),
            None => (joins.split_off(self.join_count.min(joins.len())), None),
        };
        Rewound { beginning: self, later_joins, last, first: locations.next_id(), first_edge: locations.next_edge() }
    }
}

/// Where each of `count` nodes belongs.
pub(crate) fn places(count: usize, moved: &[Moved]) -> Vec<NodeId> {
    let mut keys: Vec<_> = (0..count as NodeId).map(|id| (id, u32::MAX, id)).collect();
    for Moved { nodes, anchor, depth } in moved {
        nodes.clone().for_each(|id| keys[id as usize] = (*anchor, *depth, id));
    }
    keys.sort_unstable();
    let mut places = vec![0; count];
    (0..).zip(keys).for_each(|(place, (.., id))| places[id as usize] = place);
    places
}
