//! Reads a job into one graph, with every call: each rank's tasks, and then the edges between ranks.

use rustc_hash::FxHashMap;

use super::{
    Annotation, Edge, EdgeKind, Graph, Hints, Location, Node, NodeId, Owner, State,
    extract::Extract,
    links::{Joined, Links, Omissions, Pair, describe_message},
    locations::Retired,
    model::places_of_kept,
    nesting,
    nesting::Moved,
    task,
    tasks::{RankTasks, Tasks},
};
use crate::{
    error::Error,
    job::{Job, Nanos, Progress, Rank, Span},
    replay::replay,
};

#[derive(Default)]
pub(crate) struct Unfolded {
    pub graph: Graph,
    pub annotations: Vec<(NodeId, Annotation)>,
    pub hints: Hints,
    /// Where it ends early, calls from this time on are left out.
    pub cut: Option<Nanos>,
    pub omissions: Omissions,
}

impl Joined for Graph {
    fn add_edge(&mut self, from: NodeId, to: NodeId, kind: EdgeKind) {
        self.edges.push(Edge::new(from, to, kind));
    }

    fn begin_of(&self, id: NodeId) -> Nanos {
        self.node(id).span.begin
    }

    fn get(&self, id: NodeId) -> Option<&Node> {
        Some(self.node(id))
    }

    fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        Some(self.node_mut(id))
    }
}

pub(crate) fn build(extract: &Extract, progress: Progress) -> Result<Unfolded, Error> {
    let mut replayed = replay(extract.job, progress, |member| extract.tasks(member), || extract.messages());
    let cut = extract.conclude(replayed.observers.iter())?;
    let ranks = replayed.observers.into_iter().map(Tasks::take_all).collect();
    let mut unfolded =
        assemble(extract.job, ranks, replayed.sinks.iter_mut().map(|it| &mut it.pairs).collect(), Span::ALL);
    cut.into_iter().for_each(|time| unfolded.cut_at(time));
    Ok(unfolded)
}

/// Of a segment, `own` is the time that it answers for. Only the pairs that the next segment may need are left.
pub(crate) fn assemble(job: &Job, ranks: Vec<RankTasks>, mut pairs: Vec<&mut Vec<Pair>>, own: Span) -> Unfolded {
    let total = |count: fn(&Retired) -> usize| ranks.iter().map(|it| count(&it.retired)).sum::<usize>();
    let mut unfolded = Unfolded { graph: Graph { ranks: job.size, ..Graph::default() }, ..Unfolded::default() };
    unfolded.graph.nodes.reserve_exact(total(|it| it.nodes.len()));
    unfolded.graph.edges.reserve(total(|it| it.edges.len()) + pairs.iter().map(|it| it.len()).sum::<usize>());
    let (mut links, mut moved, mut kept) = (Links::default(), Vec::new(), FxHashMap::default());
    for (member, tasks) in job.members.iter().zip(ranks) {
        let first = tasks.retired.first;
        let offset = (unfolded.graph.nodes.len() as NodeId).wrapping_sub(first);
        let shifted = |id: NodeId| id.wrapping_add(offset);
        for Moved { nodes, anchor, depth } in tasks.moved.into_iter().filter(|it| it.anchor >= first) {
            moved.push(Moved { nodes: shifted(nodes.start)..shifted(nodes.end), anchor: shifted(anchor), depth });
        }
        unfolded.append(member.rank, &tasks.keys, tasks.retired);
        unfolded.annotations.extend(tasks.annotations.into_iter().map(|(id, annotation)| (shifted(id), annotation)));
        unfolded.hints.append(tasks.hints, first, offset);
        links.add(member.rank, offset, tasks.ends);
        kept.insert(member.rank, shifted(tasks.kept));
    }

    let (graph, hints) = (&mut unfolded.graph, &mut unfolded.hints);
    let messages = links.messages(&Vec::from_iter(pairs.iter().map(|it| &it[..])));
    for &message @ [record, wait] in &messages {
        graph.add_edge(record, wait, EdgeKind::Notify);
        describe_message(graph, graph.rank_of(record), message);
    }
    if own != Span::ALL {
        // A receive's send may be in another segment, or may not have been matched yet.
        let mut is_matched = vec![false; graph.nodes.len()];
        messages.iter().for_each(|&[_, wait]| is_matched[wait as usize] = true);
        let unmatched = graph.nodes.iter().zip(is_matched).filter(|(node, is_matched)| {
            !is_matched && node.notify.is_some() && node.state == State::Done && node.label.task == task::WAIT
        });
        hints.lost_edges.extend(unmatched.map(|(node, _)| node.span.end));
        hints.lost_edges.sort_unstable();
    }
    for pairs in pairs.iter_mut().filter(|_| own.end != Span::ALL.end) {
        pairs.retain(|&pair @ [(sender, _), _]| links.find(pair)[0].is_some_and(|record| record >= kept[&sender]));
    }
    let joined = links.join(graph, own);
    hints.contacts.extend(joined.contacts);
    hints.contacts.sort_unstable();
    unfolded.omissions = joined.omissions;
    if !moved.is_empty() {
        unfolded.reorder(nesting::places(unfolded.graph.nodes.len(), &moved));
    }
    unfolded
}

/// Gives the graph's location for each of the rank's.
pub(crate) fn append_locations(locations: &mut Vec<Location>, rank: Rank, keys: &[(Owner, u32)]) -> Vec<u32> {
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
        places[location] = locations.len() as u32;
        let (stream, queue) = (streams - 1, queue.into());
        locations.push(Location { rank, stream, queue, title: Some(title), ..Location::default() });
    }
    places
}

impl Unfolded {
    fn append(&mut self, rank: Rank, keys: &[(Owner, u32)], Retired { first, nodes, edges, .. }: Retired) {
        let graph = &mut self.graph;
        let places = append_locations(&mut graph.locations, rank, keys);
        let start = graph.nodes.len() as NodeId;
        graph.nodes.extend(nodes.into_iter().map(|node| Node { location: places[node.location as usize], ..node }));
        for Edge { from, to, kind, .. } in edges {
            match [from, to].map(|id| Some(id.checked_sub(first)? + start)) {
                [Some(from), Some(to)] => graph.add_edge(from, to, kind),
                [Some(end), None] | [None, Some(end)] => self.hints.lost_edges.push(graph.begin_of(end)),
                [None, None] => {}
            }
        }
    }

    /// Puts each node in its place.
    fn reorder(&mut self, mut places: Vec<NodeId>) {
        let of_edges = self.graph.edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]);
        let of_pairs = self.hints.completions.iter_mut().flatten();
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
        let keep = |is_kept: &mut bool, node: &Node| {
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
        self.hints.completions.retain_mut(|ends| moved(ends.each_mut()));
        self.annotations.retain_mut(|(id, _)| is_kept[std::mem::replace(id, places[*id as usize]) as usize]);
        self.cut = Some(time);
    }
}
