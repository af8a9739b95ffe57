//! Puts the graph's nodes for one rank's GPU work on their streams.

use std::{collections::BTreeMap, ops::Range};

use commtrace_format::{GroupId, Layer, LocationId};
use rustc_hash::FxHashMap;

use super::{Cursor, Locations, Node, NodeId, Owner, State};
use crate::ops::{Execution, Work};

type Stream = (Layer, u64);

#[derive(Default)]
pub(crate) struct Streams {
    cursors: FxHashMap<Stream, Cursor>,
    /// For each thread's open group: the queue and the last node of each of its operations.
    groups: FxHashMap<LocationId, BTreeMap<Stream, Vec<Cursor>>>,
    awaiting_times: FxHashMap<(GroupId, bool, u64), Range<NodeId>>,
}

pub(crate) fn key_of(work: &Work) -> (GroupId, bool, u64) {
    (work.group, work.collective().is_some(), work.sequence)
}

impl Streams {
    /// Each of the group's streams gets a `join`, which follows `call` and the group's work there.
    pub(crate) fn close_group(
        &mut self,
        thread: LocationId,
        locations: &mut Locations,
        call_and_join: Option<(NodeId, Node)>,
    ) {
        for (stream, ends) in self.groups.remove(&thread).unwrap_or_default() {
            let Some(cursor) = self.cursors.get_mut(&stream) else { continue };
            ends.iter().for_each(|end| locations.free_queue(cursor.location, end.location));
            cursor.previous = None;
            if let Some((call, join)) = &call_and_join {
                let join = locations.push(cursor, join.clone());
                ends.iter().filter_map(|end| end.previous).chain([*call]).for_each(|end| locations.add_edge(end, join));
            }
        }
    }

    /// Where the work that `call` enqueues goes.
    pub(crate) fn begin(
        &mut self,
        is_grouped: bool,
        stream: Stream,
        locations: &mut Locations,
        call: NodeId,
    ) -> Cursor {
        let own =
            self.cursors.entry(stream).or_insert_with(|| locations.open(Owner::Stream(stream.0, stream.1))).location;
        Cursor { location: if is_grouped { locations.take_queue(own) } else { own }, previous: Some(call) }
    }

    /// The work is the nodes from `first` on.
    pub(crate) fn end(
        &mut self,
        thread: LocationId,
        stream: Stream,
        locations: &mut Locations,
        first: NodeId,
        work: Option<&Work>,
    ) {
        let Some(cursor) = self.cursors.get_mut(&stream) else { return };
        let Some(location) = locations.location_of(first) else { return };
        let end = Cursor { location, previous: Some(locations.next_id() - 1) };
        cursor.previous.inspect(|&before| locations.add_edge(before, first));
        if end.location == cursor.location {
            *cursor = end;
        } else {
            self.groups.entry(thread).or_default().entry(stream).or_default().push(end);
        }
        self.awaiting_times.extend(work.map(|work| (key_of(work), first..locations.next_id())));
    }

    pub(crate) fn executed(&mut self, execution: &Execution, locations: &mut Locations, has_process_finished: bool) {
        let nodes = self.awaiting_times.remove(&key_of(&execution.work)).unwrap_or_default();
        locations.update(nodes, |node| match execution.finished_span() {
            Some(span) => node.span = span,
            None if !has_process_finished => node.state = State::Unfinished,
            None => {}
        });
    }

    pub(crate) fn nodes_in_use(&self) -> impl Iterator<Item = NodeId> {
        let cursors = self.cursors.values().chain(self.groups.values().flat_map(BTreeMap::values).flatten());
        cursors.filter_map(|cursor| cursor.previous).chain(self.awaiting_times.values().cloned().flatten())
    }
}
