//! What folding needs to know of a job: which calls are alike, and which are partners. It takes a few words for each call.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    EdgeKind, Location, Node, NodeId, State,
    build::append_locations,
    extract::Extract,
    links::{Joined, Links, Omissions},
    tasks::Tasks,
};
use crate::{
    error::Error,
    job::{Nanos, Progress, Rank, Span},
    replay::replay_in_rounds,
};

/// The call of every so many nodes is looked up, and that of the others counted on from there.
const NODES_PER_ENTRY: NodeId = 16;

/// Numbers the job's calls. Like its nodes they go by rank, and then in the order in which they were read.
#[derive(Default)]
pub(crate) struct Calls {
    /// Each call's first node, and then the number of nodes.
    starts: Vec<NodeId>,
    pub begins: Vec<Nanos>,
    entries: Vec<u32>,
    /// By their first nodes, the sends that belong before a node that was read earlier, each with its depth.
    moved: FxHashMap<NodeId, (NodeId, u32)>,
}

pub(crate) struct Thread {
    pub location: u32,
    pub calls: Vec<u32>,
    /// The same for calls that differ only in sizes, tags, addresses, times and queues.
    pub symbols: Vec<u32>,
    /// Its nodes with their partners: in messages that it sends, in those that it receives, and in collectives.
    pub ties: [Vec<[NodeId; 2]>; 3],
}

pub(crate) struct RankOutline {
    pub nodes: Range<NodeId>,
    /// The graph's location for each of the rank's.
    pub locations: Vec<u32>,
}

pub(crate) struct Outline {
    pub locations: Vec<Location>,
    /// In the order of the job's members.
    pub ranks: Vec<RankOutline>,
    pub threads: Vec<Thread>,
    pub calls: Calls,
    /// Where it ends early, calls from this time on are left out.
    pub cut: Option<Nanos>,
    pub omissions: Omissions,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    /// The address of its label, of which a rank has each once.
    label: usize,
    location: u32,
    peer: Option<Rank>,
    state: State,
    opens_call: bool,
}

/// One rank's nodes, of which no more than this is kept.
#[derive(Default)]
struct Kinds {
    numbers: FxHashMap<Kind, u32>,
    kinds: Vec<Kind>,
    by_node: Vec<u32>,
    begins: Vec<Nanos>,
}

impl Kinds {
    fn number(&mut self, kind: Kind) -> u32 {
        *self.numbers.entry(kind).or_insert_with(|| {
            self.kinds.push(kind);
            self.kinds.len() as u32 - 1
        })
    }

    fn of(&self, node: NodeId) -> Kind {
        self.kinds[self.by_node[node as usize] as usize]
    }

    /// A node that comes again has changed.
    fn add(&mut self, id: NodeId, &Node { ref label, location, peer, state, opens_call, span, .. }: &Node) {
        let number = self.number(Kind { label: Arc::as_ptr(label).addr(), location, peer, state, opens_call });
        match self.by_node.get_mut(id as usize) {
            Some(known) => *known = number,
            None => {
                self.by_node.push(number);
                self.begins.extend(opens_call.then_some(span.begin));
            }
        }
    }

    fn take_nodes(&mut self, tasks: &mut Tasks) {
        let retired = tasks.retire();
        (retired.first..).zip(&retired.nodes).for_each(|(id, node)| self.add(id, node));
        retired.released.iter().for_each(|(id, node)| self.add(*id, node));
    }
}

/// Joining it finds only the partners.
impl Joined for () {
    fn add_edge(&mut self, _: NodeId, _: NodeId, _: EdgeKind) {}

    fn begin_of(&self, _: NodeId) -> Nanos {
        Nanos(0)
    }

    fn get(&self, _: NodeId) -> Option<&Node> {
        None
    }

    fn get_mut(&mut self, _: NodeId) -> Option<&mut Node> {
        None
    }
}

impl Calls {
    pub(crate) fn count(&self) -> usize {
        self.begins.len()
    }

    #[inline]
    pub(crate) fn nodes_of(&self, call: u32) -> Range<NodeId> {
        self.starts[call as usize]..self.starts[call as usize + 1]
    }

    /// The node's call, and its place among that call's nodes.
    #[inline]
    pub(crate) fn locate(&self, node: NodeId) -> (u32, u32) {
        let mut call = self.entries[(node / NODES_PER_ENTRY) as usize];
        while self.starts[call as usize + 1] <= node {
            call += 1;
        }
        (call, node - self.starts[call as usize])
    }

    /// Sorts a rank's nodes into the order of its calls.
    pub(crate) fn order_of(&self, node: NodeId) -> (NodeId, u32, NodeId) {
        let (anchor, depth) = self.moved.get(&(node - self.locate(node).1)).copied().unwrap_or((node, u32::MAX));
        (anchor, depth, node)
    }
}

impl Outline {
    pub(crate) fn read(extract: &Extract, progress: Progress) -> Result<Self, Error> {
        let job = extract.job;
        let mut kinds = Vec::from_iter(job.members.iter().map(|_| Kinds::default()));
        let new_tasks = |member| extract.tasks(member);
        let mut replayed = replay_in_rounds(
            job,
            &job.team,
            progress,
            new_tasks,
            || extract.messages(),
            |replayer| {
                let ranks = replayer.par_observers().zip(&mut kinds).filter(|(tasks, _)| tasks.can_retire());
                ranks.for_each(|(tasks, kinds)| kinds.take_nodes(tasks));
            },
        );
        let cut = extract.conclude(&replayed.observers)?;
        let (mut links, mut locations, mut ranks, mut calls) =
            (Links::default(), Vec::new(), Vec::new(), Calls::default());
        replayed.observers.par_iter_mut().zip(&mut kinds).for_each(|(tasks, kinds)| {
            tasks.release_all();
            kinds.take_nodes(tasks);
        });
        let mut offset = 0;
        for ((member, tasks), kinds) in job.members.iter().zip(replayed.observers).zip(&mut kinds) {
            let taken = tasks.take_all();
            let moved = taken.moved.iter().map(|it| (offset + it.nodes.start, (offset + it.anchor, it.depth)));
            calls.moved.extend(moved);
            links.add(member.rank, offset, taken.ends);
            calls.begins.append(&mut std::mem::take(&mut kinds.begins));
            let nodes = offset..offset + kinds.by_node.len() as NodeId;
            offset = nodes.end;
            ranks.push(RankOutline { nodes, locations: append_locations(&mut locations, member.rank, &taken.keys) });
        }
        let messages = links.messages(&Vec::from_iter(replayed.sinks.iter().map(|sink| &sink.pairs[..])));
        drop(replayed.sinks);
        let joined = links.join(&mut (), Span::ALL);

        let mut outline = Self { locations, ranks, threads: Vec::new(), calls, cut: None, omissions: joined.omissions };
        // A UCX receive does not say who sent its message.
        for &[record, wait] in &messages {
            let (peer, member) = (Some(job.members[outline.member_of(record)].rank), outline.member_of(wait));
            let (kinds, wait) = (&mut kinds[member], wait - outline.ranks[member].nodes.start);
            if kinds.of(wait).peer != peer {
                kinds.by_node[wait as usize] = kinds.number(Kind { peer, ..kinds.of(wait) });
            }
        }
        let thread_of = outline.find_calls(&kinds);
        let (calls, ranks) = (&outline.calls, &outline.ranks);
        let kind_of = |node: NodeId| {
            let member = ranks.partition_point(|rank| rank.nodes.end <= node);
            let kind = kinds[member].of(node - ranks[member].nodes.start);
            Kind { location: ranks[member].locations[kind.location as usize], ..kind }
        };
        for (pairs, [of_first, of_second]) in [(messages, [0, 1]), (joined.partners, [2, 2])] {
            for [first, second] in pairs {
                for (list, tie @ [own, _]) in [(of_first, [first, second]), (of_second, [second, first])] {
                    let location = kind_of(own - calls.locate(own).1).location;
                    outline.threads[thread_of[&location]].ties[list].push(tie);
                }
            }
        }
        outline.threads.par_iter_mut().for_each(|thread| {
            if !calls.moved.is_empty() {
                thread.calls.sort_by_cached_key(|&call| calls.order_of(calls.nodes_of(call).start));
            }
            let mut known = FxHashMap::default();
            let symbol = |&call: &u32| {
                calls.nodes_of(call).map(kind_of).fold(0, |before, Kind { label, location, peer, state, .. }| {
                    let (location, next) = (&outline.locations[location as usize], known.len() as u32 + 1);
                    *known.entry((before, label, peer, state, location.stream, location.queue == 0)).or_insert(next)
                })
            };
            thread.symbols = thread.calls.iter().map(symbol).collect();
        });
        cut.into_iter().for_each(|time| outline.cut_at(time));
        Ok(outline)
    }

    pub(crate) fn member_of(&self, node: NodeId) -> usize {
        self.ranks.partition_point(|rank| rank.nodes.end <= node)
    }

    /// Gives the thread of each location that has one.
    fn find_calls(&mut self, kinds: &[Kinds]) -> FxHashMap<u32, usize> {
        let (mut thread_of, Calls { starts, entries, begins, .. }) = (FxHashMap::default(), &mut self.calls);
        starts.reserve_exact(begins.len() + 1);
        for (rank, kinds) in self.ranks.iter().zip(kinds) {
            for node in rank.nodes.clone() {
                let kind = kinds.of(node - rank.nodes.start);
                if kind.opens_call {
                    let location = rank.locations[kind.location as usize];
                    let thread = *thread_of.entry(location).or_insert_with(|| {
                        let (calls, symbols, ties) = Default::default();
                        self.threads.push(Thread { location, calls, symbols, ties });
                        self.threads.len() - 1
                    });
                    self.threads[thread].calls.push(starts.len() as u32);
                    starts.push(node);
                }
                entries.extend(node.is_multiple_of(NODES_PER_ENTRY).then_some(starts.len() as u32 - 1));
            }
        }
        starts.push(self.ranks.last().map_or(0, |rank| rank.nodes.end));
        thread_of
    }

    /// Keeps the calls that begin before `time`.
    pub(crate) fn cut_at(&mut self, time: Nanos) {
        let is_kept = |call: u32| self.calls.begins[call as usize] < time;
        self.threads.par_iter_mut().for_each(|Thread { calls, symbols, ties, .. }| {
            let mut each = calls.iter();
            symbols.retain(|_| each.next().is_some_and(|&call| is_kept(call)));
            calls.retain(|&call| is_kept(call));
            for ties in ties {
                ties.retain(|ends| ends.iter().all(|&end| is_kept(self.calls.locate(end).0)));
            }
        });
        self.cut = Some(time);
    }

    /// How many nodes it has when it is unfolded.
    pub(crate) fn tasks(&self) -> u64 {
        self.threads.iter().flat_map(|thread| &thread.calls).map(|&call| self.calls.nodes_of(call).len() as u64).sum()
    }
}
