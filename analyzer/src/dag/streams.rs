//! One rank's work on its device's streams.

use std::{collections::BTreeMap, ops::Range};

use commtrace_format::{GroupId, LaneId, Layer};
use rustc_hash::FxHashMap;

use super::{
    Node, NodeId, State,
    lanes::{Cursor, Lanes, Owner},
};
use crate::model::{Execution, Work};

type Stream = (Layer, u64);

#[derive(Default)]
struct Group {
    depth: u32,
    /// The queue and the last node of each of its operations.
    ends: BTreeMap<Stream, Vec<Cursor>>,
}

#[derive(Default)]
pub struct Streams {
    cursors: FxHashMap<Stream, Cursor>,
    groups: FxHashMap<LaneId, Group>,
    awaiting_times: FxHashMap<(GroupId, bool, u64), Range<NodeId>>,
}

fn key_of(work: &Work) -> (GroupId, bool, u64) {
    (work.group, work.collective().is_some(), work.sequence)
}

impl Streams {
    pub fn open_group(&mut self, thread: LaneId) {
        self.groups.entry(thread).or_default().depth += 1;
    }

    /// Each of the group's streams gets a `join`, which follows `call` and the group's work there.
    pub fn close_group(&mut self, thread: LaneId, lanes: &mut Lanes, call_and_join: Option<(NodeId, Node)>) {
        let group = self.groups.entry(thread).or_default();
        group.depth = group.depth.saturating_sub(1);
        if group.depth > 0 {
            return;
        }
        for (stream, ends) in std::mem::take(&mut group.ends) {
            let Some(cursor) = self.cursors.get_mut(&stream) else { continue };
            ends.iter().for_each(|end| lanes.free_queue(cursor.lane, end.lane));
            cursor.previous = None;
            if let Some((call, join)) = &call_and_join {
                let join = lanes.push(cursor, join.clone());
                ends.iter().filter_map(|end| end.previous).chain([*call]).for_each(|end| lanes.follow(end, join));
            }
        }
    }

    /// Where the work that `call` enqueues goes.
    pub fn begin(&mut self, thread: LaneId, stream: Stream, lanes: &mut Lanes, call: NodeId) -> Cursor {
        let own = self.cursors.entry(stream).or_insert_with(|| lanes.open(Owner::Stream(stream.0, stream.1))).lane;
        let is_grouped = self.groups.get(&thread).is_some_and(|group| group.depth > 0);
        Cursor { lane: if is_grouped { lanes.take_queue(own) } else { own }, previous: Some(call) }
    }

    /// The work is the nodes from `first` on.
    pub fn end(&mut self, thread: LaneId, stream: Stream, lanes: &mut Lanes, first: NodeId, work: Option<&Work>) {
        let Some(cursor) = self.cursors.get_mut(&stream) else { return };
        let end = Cursor { lane: lanes.nodes[first as usize].lane, previous: Some(lanes.next_id() - 1) };
        cursor.previous.inspect(|&before| lanes.follow(before, first));
        if end.lane == cursor.lane {
            *cursor = end;
        } else {
            self.groups.entry(thread).or_default().ends.entry(stream).or_default().push(end);
        }
        self.awaiting_times.extend(work.map(|work| (key_of(work), first..lanes.next_id())));
    }

    pub fn executed(&mut self, execution: &Execution, lanes: &mut Lanes, has_process_finished: bool) {
        for id in self.awaiting_times.remove(&key_of(&execution.work)).into_iter().flatten() {
            let node = &mut lanes.nodes[id as usize];
            match execution.finished_span() {
                Some(span) => node.span = span,
                None if !has_process_finished => node.state = State::Unfinished,
                None => {}
            }
        }
    }
}
