//! A dataset's graph and layout, ours or another tool's. Each error is the rest of a sentence that starts with a file's name.

use std::{borrow::Cow, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::MapAccess;

use super::{
    records::*,
    rows::{Lists, MAX_NESTING, each_row, read_map},
};
use crate::{
    graph::{
        BUFFER_PREFIX, Carried, Cell, Edge, EdgeKind, Extras, Graph, Label, Location, Loop, Memory, Name, Node, NodeId,
        Rare, RareOfEdge, Slice, UNKNOWN_MEMORY, WINDOW_PREFIX, lay_out, node_name, node_on_cycle,
    },
    job::{Nanos, Rank, Span},
};

/// Ids are numbered as they are met, since a row may name one that comes later.
#[derive(Default)]
struct Ids {
    numbers: FxHashMap<Name, u32>,
    /// By number.
    positions: Vec<Option<u32>>,
    rows: u32,
    doubled: Option<Name>,
}

impl Ids {
    fn number(&mut self, name: &Name) -> u32 {
        *self.numbers.entry(name.normalised()).or_insert_with(|| {
            self.positions.push(None);
            self.positions.len() as u32 - 1
        })
    }

    /// For the next row. Gives the name back if it is not that row's position.
    fn define(&mut self, name: Name) -> Option<Name> {
        let (number, position) = (self.number(&name), self.rows);
        self.rows += 1;
        if self.positions[number as usize].replace(position).is_some() {
            self.doubled.get_or_insert_with(|| name.clone());
        }
        Some(name).filter(|name| *name != Name::Number(position.into()))
    }

    fn resolve(&self, what: &str) -> Result<Vec<u32>, String> {
        if let Some(name) = &self.doubled {
            return Err(format!("has two {what}s with the id {name}"));
        }
        let dangling = self.numbers.iter().filter(|&(_, &number)| self.positions[number as usize].is_none());
        match dangling.min_by_key(|&(_, number)| number) {
            Some((name, _)) => Err(format!("names {what} {name}, which it does not have")),
            None => Ok(self.positions.iter().flatten().copied().collect()),
        }
    }

    fn position(&self, name: &Name) -> Option<usize> {
        Some(self.positions[*self.numbers.get(&name.normalised())? as usize]? as usize)
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    pub graph: Graph,
    locations: Ids,
    nodes: Ids,
    labels: FxHashSet<Arc<Label>>,
    memories: FxHashMap<String, Memory>,
}

impl Lists for Reader {
    const KEYS: &[&str] = &["lanes", "nodes", "edges"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &'static str, map: &mut A) -> Result<(), A::Error> {
        match key {
            "lanes" => each_row(map, |location| self.add_location(location)),
            "nodes" => each_row(map, |node| self.add_node(node)),
            _ => each_row(map, |edge| self.add_edge(edge)),
        }
    }
}

impl Reader {
    pub(crate) fn read_graph(&mut self, bytes: &[u8], ranks: u32) -> Result<Extras, String> {
        let extras = read_map(bytes, self)?;
        let (locations, nodes, graph) = (self.locations.resolve("lane")?, self.nodes.resolve("node")?, &mut self.graph);
        graph.ranks = ranks;
        let place = |id: &mut NodeId| *id = nodes[*id as usize];
        for node in &mut graph.nodes {
            node.location = locations[node.location as usize];
            node.in_loop.iter_mut().for_each(place);
            node.rare.iter_mut().flat_map(|rare| &mut rare.starts_loop).for_each(|it| place(&mut it.end));
        }
        graph.edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]).for_each(place);
        graph.carried.iter_mut().map(|carried| &mut carried.from).for_each(place);

        if let Some(location) = graph.locations.iter().find(|location| location.rank.0 >= ranks) {
            return Err(format!("has a lane of rank {}, but the manifest's rank_size is {ranks}", location.rank.0));
        }
        if let Some(id) = node_on_cycle(graph) {
            return Err(format!("has a cycle through node {}", node_name(graph, id)));
        }
        for id in 0..graph.nodes.len() as NodeId {
            let name = || node_name(graph, id);
            if let Some(start) = graph.node(id).in_loop.filter(|&start| graph.node(start).starts_loop().is_none()) {
                let start = node_name(graph, start);
                return Err(format!("puts node {} in a loop at node {start}, which starts none", name()));
            }
            if graph.loops_around(id).nth(MAX_NESTING).is_some() {
                let fault = format!("that contain themselves, or nest more than {MAX_NESTING} deep");
                return Err(format!("has loops around node {} {fault}", name()));
            }
        }
        Ok(extras)
    }

    fn add_location(&mut self, LocationRecord { id, rank_id, stream_id, queue_id, commtrace, extras }: LocationRecord) {
        self.graph.locations.push(Location {
            rank: Rank(rank_id),
            stream: stream_id,
            queue: queue_id,
            title: commtrace.map(|own| own.title.into()),
            order: [rank_id.into(), self.locations.rows.into(), 0],
            name: self.locations.define(id),
            extras: extras.into_owned(),
        });
    }

    fn add_edge(&mut self, EdgeRecord { id, src, dst, kind, primary_align, commtrace, extras }: EdgeRecord) {
        let known = EDGE_KINDS.iter().find(|(_, name)| *name == kind).map(|&(kind, _)| kind);
        let rare = RareOfEdge {
            pairing: commtrace.map(|own| own.runs.into_owned()),
            name: Some(id).filter(|id| *id != Name::Number(self.graph.edges.len() as i64)),
            kind: known.is_none().then(|| kind.into()),
            extras: extras.into_owned(),
        };
        let edge = Edge::new(self.nodes.number(&src), self.nodes.number(&dst), known.unwrap_or(EdgeKind::Dependency));
        let rare = (rare != RareOfEdge::default()).then(|| Box::new(rare));
        self.graph.edges.push(Edge { is_aligned: primary_align, rare, ..edge });
    }

    fn memory(&mut self, name: Cow<str>) -> Memory {
        let number = |prefix| {
            name.strip_prefix(prefix).and_then(|digits| digits.parse().ok().filter(|it: &u32| it.to_string() == digits))
        };
        let own = number(BUFFER_PREFIX).map(Memory::Buffer).or(number(WINDOW_PREFIX).map(Memory::Window));
        own.or((name == UNKNOWN_MEMORY).then_some(Memory::Unknown)).unwrap_or_else(|| {
            *self.memories.entry(name.into()).or_insert_with_key(|name| {
                self.graph.memory_names.push(name.clone());
                Memory::Named(self.graph.memory_names.len() as u32 - 1)
            })
        })
    }

    fn add_node(&mut self, mut record: NodeRecord) {
        let (mut rare, mut slices) = (Rare::default(), Vec::new());
        for (list, group, SliceRecord { rank_id, mem_type, offset, len, extras }) in record.take_slices() {
            rare.slice_extras.extend((!extras.is_empty()).then(|| (slices.len(), extras.into_owned())));
            slices.push(Slice { list, group, rank: Rank(rank_id), memory: self.memory(mem_type), offset, length: len });
        }
        let (id, is_own) = (self.graph.nodes.len() as NodeId, record.commtrace.is_some());
        let (own, trace) = (record.commtrace.unwrap_or_default(), record.ccu_trace.unwrap_or_default());
        let is_self = |name: &Name| name.normalised() == record.id.normalised();
        // Some tools have a loop's start name itself, and its end or its body repeat what the start says.
        let in_loop = trace.loop_start_node_id.filter(|name| !is_self(name)).map(|name| self.nodes.number(&name));
        let says = |extras: &Extras, key, value| extras.get(key).and_then(rmpv::Value::as_str) == Some(value);
        let is_start = says(&trace.extras, "node_role", "loop_start")
            || record.task_type == "START" && says(&record.extras, "boundary_type", "LOOP");
        let (end, count, expansion) = (trace.loop_end_node_id, trace.loop_cnt, trace.loop_expand_cnt);
        let instructions = [trace.loop_instr_id_start, trace.loop_instr_id_end];
        (rare.extras, rare.trace_extras) = (record.extras.into_owned(), trace.extras.into_owned());
        match end.as_ref().filter(|_| is_start) {
            Some(end) => rare.starts_loop = Some(Loop { end: self.nodes.number(end), count, expansion, instructions }),
            None => {
                let end = end.map(|end| match end {
                    Name::Number(number) => number.into(),
                    Name::Text(text) => text.into(),
                });
                let keys =
                    ["loop_end_node_id", "loop_cnt", "loop_expand_cnt", "loop_instr_id_start", "loop_instr_id_end"];
                let [first, last] = instructions.map(|it| it.map(Into::into));
                let values = [end, count.map(Into::into), expansion.map(Into::into), first, last];
                rare.trace_extras
                    .extend(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key.into(), value?))));
            }
        }
        let notify = rare.extras.get("notify").and_then(|notify| notify["notify_id"].as_u64()?.try_into().ok());
        if is_own {
            rare.extras.retain(|key, _| !Derived::KEYS.contains(&key.as_str()));
            rare.trace_extras.retain(|key, _| key != "op_name" && key != "node_role");
        }
        (rare.failed_polls, rare.missing_calls, rare.runs) = (own.failed_polls, own.missing_calls, own.runs);
        (rare.loop_totals, rare.per_iteration) = (own.loop_totals, own.per_iteration.into_owned());
        rare.name = self.nodes.define(record.id);

        for CarriedRecord { src, kind, distance, runs } in own.carried {
            let pairing = runs.into_owned();
            self.graph.carried.push(Carried { from: self.nodes.number(&src), to: id, kind, distance, pairing });
        }
        let [call, layer, site, file, callers, within, reduction] =
            [own.call, own.layer, own.site, own.file, own.callers, own.within, own.reduction]
                .map(|text| text.map(Cow::into_owned));
        let label = Label {
            task: record.task_type.into(),
            is_own,
            call,
            layer,
            site,
            file,
            callers,
            within,
            reduction,
            function: None,
        };
        let label = self.labels.get(&label).cloned().unwrap_or_else(|| {
            let label = Arc::new(label);
            self.labels.insert(label.clone());
            label
        });
        let [begin, end] = [own.begin_ns, own.end_ns].map(|time| Nanos(time.min(Nanos::LIMIT as u64) as i64));
        self.graph.cells.push(Cell { column: 0, step: record.semantic_step, place_in_location: record.stream_seq });
        self.graph.nodes.push(Node {
            label,
            location: self.locations.number(&record.lane_id),
            in_loop,
            slices: slices.into(),
            bytes: own.bytes,
            span: Span { begin, end },
            peer: own.peer.map(Rank),
            tag: own.tag.and_then(|tag| match tag {
                Name::Number(tag) => Some(tag),
                Name::Text(text) => u64::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(|tag| tag as i64),
            }),
            communicator: 0,
            notify,
            state: own.state,
            opens_call: own.opens_call,
            rare: (rare != Rare::default()).then(|| Box::new(rare)),
        });
    }

    /// Where a node has no column, or an edge points left, the whole graph gets a layout of ours.
    pub(crate) fn read_layout(&mut self, bytes: &[u8]) -> Result<Extras, String> {
        let mut layout = LayoutReader { has_column: vec![false; self.graph.nodes.len()], reader: self, stray: None };
        let extras = read_map(bytes, &mut layout)?;
        if let Some(stray) = layout.stray {
            return Err(format!("names {stray}, which the graph does not have"));
        }
        let (is_whole, graph) = (!layout.has_column.contains(&false), &mut self.graph);
        let column = |id: NodeId| graph.cells[id as usize].column;
        if !is_whole || graph.edges.iter().any(|edge| column(edge.from) > column(edge.to)) {
            lay_out(graph);
        }
        Ok(extras)
    }
}

struct LayoutReader<'a> {
    reader: &'a mut Reader,
    has_column: Vec<bool>,
    stray: Option<String>,
}

impl Lists for LayoutReader<'_> {
    const KEYS: &'static [&'static str] = &["lane_layout", "node_layout"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &'static str, map: &mut A) -> Result<(), A::Error> {
        let Reader { graph, locations, nodes, .. } = self.reader;
        match key {
            "lane_layout" => each_row(map, |RowRecord { lane_id, rank_order, row, stream_order }| {
                match locations.position(&lane_id) {
                    Some(location) => graph.locations[location].order = [rank_order, row, stream_order],
                    None => _ = self.stray.get_or_insert_with(|| format!("lane {lane_id}")),
                }
            }),
            _ => each_row(map, |ColumnRecord { node_id, col }| match nodes.position(&node_id) {
                Some(node) => (graph.cells[node].column, self.has_column[node]) = (col.unwrap_or(0), col.is_some()),
                None => _ = self.stray.get_or_insert_with(|| format!("node {node_id}")),
            }),
        }
    }
}
