//! A graph and its layout, as MessagePack. Records are made as they are written.

use std::borrow::Cow;

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{Dataset, records::*};
use crate::{
    graph::{Carried, Edge, Extras, Graph, Name, Node, NodeId, Rare, memory_name, node_name, task},
    job::Nanos,
};

/// HCCL's numbers, which are the only ones that the format has.
const REDUCTIONS: [&str; 4] = ["sum", "prod", "max", "min"];

static NO_EXTRAS: Extras = Extras::new();

struct Rows<F>(usize, F);

impl<T: Serialize, F: Fn(usize) -> T> Serialize for Rows<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.0).map(&self.1))
    }
}

pub(crate) struct GraphFile<'a>(pub &'a Dataset);
pub(crate) struct LayoutFile<'a>(pub &'a Dataset);

/// The map's length is given beforehand, or all of it would be held in memory.
fn begin_map<S: Serializer>(serializer: S, extras: &Extras, more: usize) -> Result<S::SerializeMap, S::Error> {
    let mut map = serializer.serialize_map(Some(extras.len() + more))?;
    extras.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
    Ok(map)
}

impl Serialize for GraphFile<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (graph, mut map) = (&self.0.graph, begin_map(serializer, &self.0.graph_extras, 3)?);
        let location = |index: usize| {
            let location = &graph.locations[index];
            LocationRecord {
                id: location_name(graph, index as u32),
                rank_id: location.rank.0,
                stream_id: location.stream,
                queue_id: location.queue,
                commtrace: location.title.as_ref().map(|title| OwnOfLocation { title: title.into() }),
                extras: Cow::Borrowed(&location.extras),
            }
        };
        map.serialize_entry("lanes", &Rows(graph.locations.len(), location))?;
        map.serialize_entry("nodes", &Rows(graph.nodes.len(), |id| node_record(graph, id as NodeId)))?;
        map.serialize_entry("edges", &Rows(graph.edges.len(), |id| edge_record(graph, id)))?;
        map.end()
    }
}

impl Serialize for LayoutFile<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (graph, mut map) = (&self.0.graph, begin_map(serializer, &self.0.layout_extras, 2)?);
        let row = |index: usize| {
            let [rank_order, row, stream_order] = graph.locations[index].order;
            RowRecord { lane_id: location_name(graph, index as u32), rank_order, row, stream_order }
        };
        let column =
            |id: usize| ColumnRecord { node_id: node_name(graph, id as NodeId), col: Some(graph.cells[id].column) };
        map.serialize_entry("lane_layout", &Rows(graph.locations.len(), row))?;
        map.serialize_entry("node_layout", &Rows(graph.nodes.len(), column))?;
        map.end()
    }
}

fn location_name(graph: &Graph, location: u32) -> Name {
    graph.locations[location as usize].name.clone().unwrap_or(Name::Number(location.into()))
}

fn edge_record(graph: &Graph, id: usize) -> EdgeRecord<'_> {
    let (Edge { from, to, kind, is_aligned, rare }, own_id) = (&graph.edges[id], Name::Number(id as i64));
    let rare = rare.as_deref();
    EdgeRecord {
        id: rare.and_then(|rare| rare.name.clone()).unwrap_or(own_id),
        src: node_name(graph, *from),
        dst: node_name(graph, *to),
        kind: rare.and_then(|rare| rare.kind.as_deref()).unwrap_or(EDGE_KINDS[*kind as usize].1).into(),
        primary_align: *is_aligned,
        commtrace: rare.and_then(|rare| rare.pairing.as_ref()).map(|runs| OwnOfEdge { runs: Cow::Borrowed(runs) }),
        extras: Cow::Borrowed(rare.map_or(&NO_EXTRAS, |rare| &rare.extras)),
    }
}

pub(crate) fn node_record(graph: &Graph, id: NodeId) -> impl Serialize {
    let (node, cell) = (graph.node(id), graph.cells[id as usize]);
    let extras = |of: fn(&Rare) -> &Extras| Cow::Borrowed(node.rare.as_deref().map_or(&NO_EXTRAS, of));
    let (starts_loop, is_own) = (node.starts_loop(), node.label.is_own);
    let ends_loop = node.in_loop.is_some() && graph.end_of_loop_around(id).is_none();
    let role = starts_loop.map(|_| "loop_start").or(ends_loop.then_some("loop_end")).filter(|_| is_own);
    let op_name = node.label.call.as_ref().map(|call| match &node.label.site {
        Some(site) => format!("{call} at {site}"),
        None => call.clone(),
    });
    let trace = TraceRecord {
        loop_start_node_id: node.in_loop.map(|start| node_name(graph, start)),
        loop_end_node_id: starts_loop.map(|it| node_name(graph, it.end)),
        loop_cnt: starts_loop.and_then(|it| it.count),
        loop_expand_cnt: starts_loop.and_then(|it| it.expansion),
        loop_instr_id_start: starts_loop.and_then(|it| it.instructions[0]),
        loop_instr_id_end: starts_loop.and_then(|it| it.instructions[1]),
        extras: extras(|rare| &rare.trace_extras),
        derived: DerivedOfTrace { op_name, node_role: role },
    };
    let has_trace =
        node.in_loop.is_some() || starts_loop.is_some() || !trace.extras.is_empty() || node.label.call.is_some();
    let mut record = NodeRecord {
        id: node_name(graph, id),
        lane_id: location_name(graph, node.location),
        task_type: (&node.label.task).into(),
        stream_seq: cell.place_in_location,
        semantic_step: cell.step,
        ccu_trace: has_trace.then_some(trace),
        commtrace: is_own.then(|| own_of(graph, id)),
        extras: extras(|rare| &rare.extras),
        derived: if is_own { derived(graph, id, role.is_some()) } else { Derived::default() },
        ..NodeRecord::default()
    };
    for (position, slice) in node.slices.iter().enumerate() {
        let mem_type = memory_name(graph, slice.memory);
        let extras =
            Cow::Borrowed(node.rare.as_ref().and_then(|it| it.slice_extras.get(&position)).unwrap_or(&NO_EXTRAS));
        let [offset, len] =
            [slice.offset, slice.length].map(|number| if is_own { number.min(MAX_INTEGER) } else { number });
        record.add_slice(slice.list, slice.group, SliceRecord { rank_id: slice.rank.0, mem_type, offset, len, extras });
    }
    record
}

fn derived(graph: &Graph, id: NodeId, is_boundary: bool) -> Derived<'_> {
    let (Node { label, notify, peer, .. }, rank) = (graph.node(id), Some(graph.rank_of(id).0));
    let (is_record, peer) = (label.task == task::RECORD, peer.map(|peer| peer.0));
    let (record_rank_id, wait_rank_id) = if is_record { (rank, peer) } else { (peer, rank) };
    let kind = label.layer.as_deref();
    Derived {
        notify: notify.map(|notify_id| Notify { kind, record_rank_id, wait_rank_id, notify_id }),
        notify_role: notify.map(|_| if is_record { "record" } else { "wait" }),
        protocol_type: label.layer.as_ref().map(|layer| layer.to_uppercase()),
        reduce_op: REDUCTIONS.iter().position(|&name| label.reduction.as_deref() == Some(name)),
        boundary_type: is_boundary.then_some("LOOP"),
    }
}

fn own_of(graph: &Graph, id: NodeId) -> OwnOfNode<'_> {
    let Node { label, peer, tag, bytes, span, state, opens_call, rare, .. } = graph.node(id);
    let [call, layer, site, file, callers, within, reduction] =
        [&label.call, &label.layer, &label.site, &label.file, &label.callers, &label.within, &label.reduction]
            .map(|text| text.as_ref().map(Cow::from));
    let first = graph.carried.partition_point(|carried| carried.to < id);
    let carried = graph.carried[first..].iter().take_while(|carried| carried.to == id);
    let carried = carried.map(|Carried { from, kind, distance, pairing, .. }| CarriedRecord {
        src: node_name(graph, *from),
        kind: *kind,
        distance: *distance,
        runs: Cow::Borrowed(pairing),
    });
    OwnOfNode {
        call,
        layer,
        site,
        file,
        callers,
        within,
        reduction,
        peer: peer.map(|peer| peer.0),
        tag: tag.map(|tag| if tag as u64 <= MAX_INTEGER { Name::Number(tag) } else { Name::Text(format!("{tag:#x}")) }),
        bytes: *bytes,
        begin_ns: span.begin.since(Nanos(0)),
        end_ns: span.end.since(Nanos(0)),
        state: *state,
        opens_call: *opens_call,
        failed_polls: rare.as_ref().map_or(0, |rare| rare.failed_polls),
        missing_calls: rare.as_ref().map_or(0, |rare| rare.missing_calls),
        runs: rare.as_ref().and_then(|rare| rare.runs),
        loop_totals: rare.as_ref().and_then(|rare| rare.loop_totals),
        per_iteration: rare.as_ref().map_or(&[][..], |rare| &rare.per_iteration).into(),
        carried: carried.collect(),
    }
}
