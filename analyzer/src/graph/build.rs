//! Reads a job into one graph, with every call: each rank's tasks, and then the edges between ranks.

use std::sync::atomic::{AtomicI64, Ordering};

use commtrace_format::{Layer, Layers};
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    Annotation, Edge, EdgeKind, Graph, Hints, List, Location, Locations, NodeId, Options, Owner, collectives,
    collectives::Part,
    epochs,
    model::places_of_kept,
    nesting,
    nesting::Moved,
    tasks::{Scope, Tasks},
};
use crate::{
    error::Error,
    job::{Job, Member, Nanos, Progress, Rank, Span, excerpt},
    ops::End,
    replay::{MessageSink, replay},
};

pub(crate) struct Unfolded {
    pub graph: Graph,
    /// Beside the ends of messages, the pairs of nodes that loops must agree on.
    pub partners: Vec<[NodeId; 2]>,
    pub annotations: Vec<(NodeId, Annotation)>,
    pub hints: Hints,
    /// Where it ends early, calls from this time on are left out.
    pub cut: Option<Nanos>,
    /// The collectives and accesses that lack some of their edges to other ranks.
    pub loose_operations: u64,
    /// OpenSHMEM's calls that have a slice whose place is not known.
    pub unplaced_calls: u64,
}

struct Messages<'a> {
    layers: Layers,
    chosen: &'a [bool],
    window: Span,
    stops: &'a [AtomicI64],
    /// The sender with its serial number, and the receiver with its own.
    pairs: Vec<[(Rank, u64); 2]>,
}

impl MessageSink for Messages<'_> {
    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        let (window, stop) = (self.window, self.stops[from.0 as usize].load(Ordering::Relaxed));
        if self.layers.contains(layer)
            && self.chosen[from.0 as usize]
            && self.chosen[to.0 as usize]
            && send.call.end >= window.begin
            && send.call.begin.0 <= window.end.0.min(stop)
        {
            self.pairs.push([(from, send.serial), (to, receive.serial)]);
        }
    }
}

/// It stops at about `max_nodes`.
pub(crate) fn build(job: &Job, options: &Options, max_nodes: usize, progress: Progress) -> Result<Unfolded, Error> {
    let (chosen, window) = excerpt(job, options.ranks, options.window)?;
    let members = || job.members.iter().filter(|member| chosen[member.rank.0 as usize]);
    let layouts = || members().flat_map(|member| member.trace.functions.iter());
    let layers: Layers = layouts().filter(|it| Scope::includes(options.layer, it)).map(|it| it.layer).collect();
    if let Some(layer) = options.layer.filter(|_| layers.is_empty()) {
        let present: Layers = layouts().filter(|it| !it.action.is_mark()).map(|it| it.layer).collect();
        let (name, present) = (layer.name(), present.iter().map(Layer::name).join(", "));
        return Err(Error::EmptySelection(format!("the trace has no {name} calls; its layers are: {present}")));
    }
    let lowest = members().rev().flat_map(|member| member.group_indices().map(|group| (group, member.rank))).collect();
    let size_of = |member: &Member| member.trace.pieces().map(|it| it.length() as u128).sum::<u128>();
    let (total, even_share) = (members().map(size_of).sum::<u128>().max(1), max_nodes.div_ceil(members().count()));
    let stops: Vec<_> = (0..job.size).map(|_| AtomicI64::new(i64::MAX)).collect();
    let new_tasks = |member| {
        let max_nodes = even_share.max((max_nodes as u128 * size_of(member) / total) as usize);
        let (Options { region, layer, .. }, rank) = (*options, member.rank.0 as usize);
        let scope = Scope { is_chosen: chosen[rank], window, region, layer, max_nodes, stopped_at: &stops[rank] };
        Tasks::new(job, member, scope, &lowest)
    };
    let new_sink = || Messages { layers, chosen: &chosen, window, stops: &stops, pairs: Vec::new() };
    let replayed = replay(job, progress, new_tasks, new_sink);
    job.sources.store();
    if let Some(region) = options.region.filter(|_| !replayed.observers.iter().any(|tasks| tasks.has_seen_region)) {
        let why = format!("the trace has no region named {region:?}; `commtrace report` lists its regions");
        return Err(Error::EmptySelection(why));
    }

    let mut messages: Vec<_> = replayed.sinks.into_iter().flat_map(|sink| sink.pairs).collect();
    messages.par_sort_unstable();
    let mut unfolded = assemble(job, replayed.observers, &messages);
    if let Some(stop) = stops.iter().map(|stop| stop.load(Ordering::Relaxed)).min().filter(|&stop| stop < i64::MAX) {
        unfolded.cut_at(Nanos(stop));
    }
    Ok(unfolded)
}

fn assemble(job: &Job, ranks: Vec<Tasks>, messages: &[[(Rank, u64); 2]]) -> Unfolded {
    let total =
        |count: fn(&Locations) -> usize| ranks.iter().map(|tasks| count(&tasks.operations.locations)).sum::<usize>();
    let mut graph = Graph { ranks: job.size, ..Graph::default() };
    graph.nodes.reserve_exact(total(|locations| locations.nodes.len()));
    graph.edges.reserve(total(|locations| locations.edges.len()) + messages.len());
    let (mut ends, mut parts, mut all_epochs, mut loose_operations) = (FxHashMap::default(), Vec::new(), Vec::new(), 0);
    let (mut annotations, mut hints, mut moved, mut unplaced_calls) = (Vec::new(), Hints::default(), Vec::new(), 0);
    for (member, Tasks { mut operations, ordering, .. }) in job.members.iter().zip(ranks) {
        // One that a probe posted has its node only later.
        operations.waits.sort_unstable();
        let offset = graph.nodes.len() as NodeId;
        for Moved { nodes, anchor, depth } in operations.locations.moved.drain(..) {
            moved.push(Moved { nodes: nodes.start + offset..nodes.end + offset, anchor: anchor + offset, depth });
        }
        append(&mut graph, member.rank, operations.locations);
        ends.insert(member.rank, (offset, [operations.records, operations.waits]));
        let shifted = |it: Part| Part { first: it.first + offset, last: it.last + offset, ..it };
        parts.extend(operations.parts.into_iter().map(shifted));
        annotations.extend(operations.annotations.into_iter().map(|(id, annotation)| (id + offset, annotation)));
        hints.append(ordering.hints, offset);
        loose_operations += operations.unnumbered + operations.epochs.uncounted;
        unplaced_calls += operations.unplaced;
        all_epochs.push((member.rank, offset, operations.epochs));
    }

    let find = |side: usize, (rank, serial): (Rank, u64)| {
        let (offset, lists) = ends.get(&rank)?;
        Some(offset + lists[side][lists[side].binary_search_by_key(&serial, |&(serial, _)| serial).ok()?].1)
    };
    let found: Vec<_> =
        messages.par_iter().filter_map(|&[send, receive]| find(0, send).zip(find(1, receive))).collect();
    found.into_iter().for_each(|(record, wait)| join_message(&mut graph, record, wait));

    let mut partners = Vec::new();
    parts.par_sort_by_key(|part| part.id);
    for parts in parts.chunk_by_mut(|one, other| one.id == other.id) {
        partners.extend(parts[1..].iter().map(|part| [parts[0].first, part.first]));
        if parts[0].has_no_edges() {
            hints.contacts.extend(parts.iter().map(|part| graph.node(part.first).span.begin).max());
        }
        unplaced_calls += collectives::place_collected(&mut graph, parts);
        loose_operations += u64::from(!collectives::join(&mut graph, parts));
    }
    epochs::join(&mut graph, &all_epochs, &mut partners);
    hints.contacts.sort_unstable();
    let mut unfolded = Unfolded { graph, partners, annotations, hints, cut: None, loose_operations, unplaced_calls };
    if !moved.is_empty() {
        unfolded.reorder(nesting::places(unfolded.graph.nodes.len(), &moved));
    }
    unfolded
}

fn append(graph: &mut Graph, rank: Rank, Locations { nodes, edges, keys, .. }: Locations) {
    let mut order: Vec<_> = (0..keys.len()).collect();
    // Streams have addresses for names, so they go in the order of their first use.
    let first_use: FxHashMap<_, _> = keys.iter().enumerate().rev().map(|(location, key)| (key.0, location)).collect();
    order.sort_by_key(|&location| match keys[location] {
        (Owner::Thread(thread), queue) => (false, thread.0 as usize, queue),
        (stream, queue) => (true, first_use[&stream], queue),
    });
    let (mut places, mut streams) = (vec![0; keys.len()], 0);
    for location in order {
        let (owner, queue) = keys[location];
        streams += u64::from(queue == 0);
        let title = match owner {
            Owner::Thread(thread) => format!("Thread {}", thread.0),
            Owner::Stream(layer, address) => format!("{} stream {address:#x}", layer.name().to_uppercase()),
        };
        places[location] = graph.locations.len() as u32;
        let (stream, queue) = (streams - 1, queue.into());
        graph.locations.push(Location { rank, stream, queue, title: Some(title), ..Location::default() });
    }
    let offset = graph.nodes.len() as NodeId;
    graph.nodes.extend(nodes.into_iter().map(|node| super::Node { location: places[node.location as usize], ..node }));
    graph.edges.extend(edges.into_iter().map(|edge| Edge::new(edge.from + offset, edge.to + offset, edge.kind)));
}

/// A record follows its transfer.
fn join_message(graph: &mut Graph, record: NodeId, wait: NodeId) {
    graph.edges.push(Edge::new(record, wait, EdgeKind::Notify));
    let (sender, tag) = (graph.rank_of(record), graph.node(record).tag);
    let wait = graph.node_mut(wait);
    (wait.peer, wait.tag) = (Some(sender), tag);
    if let Some(slice) = wait.slice(List::Destination) {
        graph.node_mut(record - 1).slices[1] = slice;
    }
}

impl Unfolded {
    /// Puts each node in its place.
    fn reorder(&mut self, mut places: Vec<NodeId>) {
        let of_edges = self.graph.edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]);
        let of_pairs = self.partners.iter_mut().chain(&mut self.hints.completions).flatten();
        let annotated = self.annotations.iter_mut().map(|(id, _)| id);
        of_edges.chain(of_pairs).chain(annotated).for_each(|id| *id = places[*id as usize]);
        for id in 0..places.len() {
            while places[id] as usize != id {
                let place = places[id] as usize;
                self.graph.nodes.swap(id, place);
                places.swap(id, place);
            }
        }
    }

    /// Keeps the calls that begin before `time`.
    pub(crate) fn cut_at(&mut self, time: Nanos) {
        let keep = |is_kept: &mut bool, node: &super::Node| {
            *is_kept = if node.opens_call { node.span.begin < time } else { *is_kept };
            Some(*is_kept)
        };
        let is_kept: Vec<_> = self.graph.nodes.iter().scan(false, keep).collect();
        let (places, mut each) = (places_of_kept(&is_kept), is_kept.iter());
        let moved = |ends: [&mut NodeId; 2]| {
            ends.into_iter().all(|end| is_kept[std::mem::replace(end, places[*end as usize]) as usize])
        };
        self.graph.nodes.retain(|_| each.next() == Some(&true));
        self.graph.edges.retain_mut(|edge| moved([&mut edge.from, &mut edge.to]));
        self.partners.retain_mut(|ends| moved(ends.each_mut()));
        self.hints.completions.retain_mut(|ends| moved(ends.each_mut()));
        self.annotations.retain_mut(|(id, _)| is_kept[std::mem::replace(id, places[*id as usize]) as usize]);
        self.cut = Some(time);
    }
}
