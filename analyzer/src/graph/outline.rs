//! What folding needs to know of a job: which calls are alike, and which are partners. It takes a few words for each call.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    EdgeKind, Label, Location, Node, NodeId, Owner, State,
    build::append_locations,
    extract::Extract,
    links::{Joined, Links, Omissions},
    tasks::Tasks,
};
use crate::{
    error::Error,
    job::{Nanos, Progress, Rank, Span},
    replay::replay_in_rounds,
    waits::{RankStep, StepCutter, StepPlan},
};

/// The call of every so many nodes is looked up, and that of the others counted on from there.
const NODES_PER_ENTRY: NodeId = 16;

/// Numbers the job's calls. Like its nodes they go by rank, and then in the order in which they were read.
#[derive(Default)]
pub(crate) struct Calls {
    /// Each call's first node, and then the number of nodes.
    starts: Vec<NodeId>,
    pub begins: Vec<Nanos>,
    lengths_ns: Vec<f32>,
    entries: Vec<u32>,
    /// By their first nodes, the sends that belong before a node that was read earlier, each with its depth.
    moved: FxHashMap<NodeId, (NodeId, u32)>,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub location: u32,
    pub calls: Vec<u32>,
    /// The same for calls that differ only in sizes, tags, addresses, times and queues.
    pub symbols: Vec<u32>,
    /// Its nodes with their partners: in messages that it sends, in those that it receives, and in collectives.
    pub ties: [Vec<[NodeId; 2]>; 3],
    /// By symbol, of its first node.
    pub labels: Vec<Arc<Label>>,
    /// By symbol. It is the same for calls that differ only in their callers.
    pub shapes: Vec<u64>,
    pub main_loops: Vec<MainLoop>,
}

/// Steps in a row.
pub(crate) struct MainLoop {
    pub phase: u8,
    /// The place of each step's first call, and then of the call after the last step.
    pub bounds: Vec<u32>,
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
    /// By their addresses.
    labels: FxHashMap<usize, Arc<Label>>,
    begins: Vec<Nanos>,
    lengths_ns: Vec<f32>,
    /// That of the last call.
    location: u32,
    steps: Vec<RankStep>,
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
        let (address, known) = (Arc::as_ptr(label).addr(), self.kinds.len());
        let number = self.number(Kind { label: address, location, peer, state, opens_call });
        (self.kinds.len() > known).then(|| self.labels.insert(address, label.clone()));
        match self.by_node.get_mut(id as usize) {
            Some(known) => *known = number,
            None => {
                self.by_node.push(number);
                if opens_call {
                    self.begins.push(span.begin);
                    self.lengths_ns.push(0.0);
                    self.location = location;
                }
                if let Some((begin, length_ns)) =
                    self.begins.last().zip(self.lengths_ns.last_mut()).filter(|_| location == self.location)
                {
                    *length_ns = length_ns.max(span.end.since(*begin) as f32);
                }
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

    pub(crate) fn span(&self, call: u32) -> Span {
        let begin = self.begins[call as usize];
        Span { begin, end: begin.plus(self.lengths_ns[call as usize] as u64) }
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

impl MainLoop {
    /// It first drops those that have no call.
    fn has_steps(&mut self) -> bool {
        self.bounds.dedup();
        self.bounds.len() > 2
    }
}

impl Thread {
    fn find_main_loops(&mut self, calls: &Calls, steps: &[RankStep]) {
        let mut at = 0;
        let mut first_from = |time: Nanos| {
            at += self.calls[at..].iter().take_while(|&&call| calls.begins[call as usize] < time).count();
            at as u32
        };
        for steps in steps.chunk_by(|_, next| !next.is_first) {
            let times = steps.iter().map(|it| it.span.begin).chain([steps[steps.len() - 1].span.end]);
            self.main_loops.push(MainLoop { phase: steps[0].phase, bounds: times.map(&mut first_from).collect() });
        }
        self.main_loops.retain_mut(MainLoop::has_steps);
    }

    pub(crate) fn steps(&self) -> u64 {
        self.main_loops.iter().map(|it| it.bounds.len() as u64 - 1).sum()
    }
}

impl Outline {
    pub(crate) fn read(extract: &Extract, progress: Progress) -> Result<Self, Error> {
        let job = extract.job;
        let mut kinds = Vec::from_iter(job.members.iter().map(|_| Kinds::default()));
        let plan = StepPlan::of(job);
        let new_tasks = |member| (extract.tasks(member), StepCutter::new(job, member, &plan));
        let mut replayed = replay_in_rounds(
            job,
            &job.team,
            progress,
            new_tasks,
            || extract.messages(),
            |replayer| {
                replayer.par_observers().zip(&mut kinds).zip(&job.members).for_each(
                    |(((tasks, cutter), kinds), member)| {
                        tasks.can_retire().then(|| kinds.take_nodes(tasks));
                        let window = extract.window_of(member.rank);
                        kinds.steps.extend(cutter.steps.drain(..).filter(|it| it.span.overlaps(window)));
                    },
                );
            },
        );
        let cut = extract.conclude(replayed.observers.iter().map(|it| &it.0))?;
        let (mut links, mut locations, mut ranks, mut calls) =
            (Links::default(), Vec::new(), Vec::new(), Calls::default());
        replayed.observers.par_iter_mut().zip(&mut kinds).for_each(|((tasks, _), kinds)| {
            tasks.release_all();
            kinds.take_nodes(tasks);
        });
        let (mut offset, mut steps) = (0, FxHashMap::default());
        for ((member, (tasks, _)), kinds) in job.members.iter().zip(replayed.observers).zip(&mut kinds) {
            let taken = tasks.take_all();
            let moved = taken.moved.iter().map(|it| (offset + it.nodes.start, (offset + it.anchor, it.depth)));
            calls.moved.extend(moved);
            links.add(member.rank, offset, taken.ends);
            calls.begins.append(&mut std::mem::take(&mut kinds.begins));
            calls.lengths_ns.append(&mut std::mem::take(&mut kinds.lengths_ns));
            let nodes = offset..offset + kinds.by_node.len() as NodeId;
            offset = nodes.end;
            let locations = append_locations(&mut locations, member.rank, &taken.keys);
            let key = kinds
                .steps
                .first()
                .and_then(|step| taken.keys.iter().position(|&it| it == (Owner::Thread(step.thread), 0)));
            steps.extend(key.map(|key| (locations[key], std::mem::take(&mut kinds.steps))));
            ranks.push(RankOutline { nodes, locations });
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
            (thread.labels, thread.shapes) = (vec![Arc::default(); known.len() + 1], vec![0; known.len() + 1]);
            for (&call, &symbol) in thread.calls.iter().zip(&thread.symbols).unique_by(|it| it.1) {
                let node = calls.nodes_of(call).start;
                let labels = &kinds[ranks.partition_point(|rank| rank.nodes.end <= node)].labels;
                thread.labels[symbol as usize] = labels[&kind_of(node).label].clone();
                let mut shape = DefaultHasher::new();
                for Kind { label, location, peer, state, .. } in calls.nodes_of(call).map(kind_of) {
                    let (Label { task, call, site, within, .. }, own) =
                        (&*labels[&label], &outline.locations[location as usize]);
                    (task, call, site, within, peer, state, own.stream, own.queue == 0).hash(&mut shape);
                }
                thread.shapes[symbol as usize] = shape.finish();
            }
            thread.find_main_loops(calls, steps.get(&thread.location).map_or(&[], Vec::as_slice));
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
                        self.threads.push(Thread { location, ..Thread::default() });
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
        self.threads.par_iter_mut().for_each(|Thread { calls, symbols, ties, main_loops, .. }| {
            let mut each = calls.iter();
            symbols.retain(|_| each.next().is_some_and(|&call| is_kept(call)));
            calls.retain(|&call| is_kept(call));
            main_loops.iter_mut().flat_map(|it| &mut it.bounds).for_each(|at| *at = (*at).min(calls.len() as u32));
            main_loops.retain_mut(MainLoop::has_steps);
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
