//! Reads a job again once its loops are known, and adds each task to the folded node that it is a run of.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    EdgeKind, Node, NodeId, Runs,
    extract::Extract,
    links::{Joined, Links, describe_message},
    outline::{Calls, Outline, RankOutline},
    tasks::Tasks,
};
use crate::{
    error::Error,
    job::{Nanos, Progress, Span},
    replay::replay_in_rounds,
};

/// Of a call that is left out.
pub(crate) const NO_NODE: NodeId = NodeId::MAX;

/// Pairs of runs that are evenly spaced.
struct Progression {
    first: [u32; 2],
    step: [u32; 2],
    count: u32,
}

impl Progression {
    fn nth(&self, number: u32) -> [u32; 2] {
        [0, 1].map(|end| self.first[end].wrapping_add(self.step[end].wrapping_mul(number)))
    }
}

/// Which runs of two folded nodes an edge joins.
#[derive(Default)]
pub(crate) struct RunPairs(Vec<Progression>);

impl RunPairs {
    #[inline]
    fn push(&mut self, pair: [u32; 2]) {
        match self.0.last_mut() {
            Some(last) if last.count == 1 => {
                (last.step, last.count) = ([0, 1].map(|end| pair[end].wrapping_sub(last.first[end])), 2)
            }
            Some(last) if last.nth(last.count) == pair => last.count += 1,
            _ => self.0.push(Progression { first: pair, step: [0; 2], count: 1 }),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = [u32; 2]> {
        self.0.iter().flat_map(|it| (0..it.count).map(|number| it.nth(number)))
    }
}

/// By their folded target, source and kind.
pub(crate) type FoldedEdges = FxHashMap<(NodeId, NodeId, EdgeKind), RunPairs>;

/// Of the runs of one folded node.
pub(crate) struct Sum {
    runs: Runs,
    bytes: u64,
    end: Nanos,
    tag: Option<i64>,
    failed_polls: u64,
    missing_calls: u64,
}

impl Sum {
    fn of(&Node { bytes, span, tag, ref rare, .. }: &Node) -> Self {
        let (time_ns, [min_time_ns, max_time_ns]) = (span.length(), [span.length(); 2]);
        let runs = Runs { count: 1, min_bytes: bytes, max_bytes: bytes, time_ns, min_time_ns, max_time_ns };
        let (failed_polls, missing_calls) = rare.as_ref().map_or((0, 0), |it| (it.failed_polls, it.missing_calls));
        Self { runs, bytes, end: span.end, tag, failed_polls, missing_calls }
    }

    fn add(&mut self, other: &Self) {
        let (runs, more) = (&mut self.runs, &other.runs);
        (runs.count, runs.time_ns) = (runs.count + more.count, runs.time_ns.saturating_add(more.time_ns));
        (runs.min_bytes, runs.max_bytes) = (runs.min_bytes.min(more.min_bytes), runs.max_bytes.max(more.max_bytes));
        runs.min_time_ns = runs.min_time_ns.min(more.min_time_ns);
        runs.max_time_ns = runs.max_time_ns.max(more.max_time_ns);
        (self.bytes, self.end) = (self.bytes.saturating_add(other.bytes), self.end.max(other.end));
        self.tag = self.tag.filter(|_| self.tag == other.tag);
        self.failed_polls = self.failed_polls.saturating_add(other.failed_polls);
        self.missing_calls = self.missing_calls.saturating_add(other.missing_calls);
    }

    /// Makes a node's first run stand for all of them.
    pub(crate) fn apply_to(&self, node: &mut Node) {
        if self.runs.count > 1 {
            (node.bytes, node.span.end, node.tag) = (self.bytes, self.end, self.tag);
            let rare = node.rare_mut();
            (rare.runs, rare.failed_polls, rare.missing_calls) =
                (Some(self.runs), self.failed_polls, self.missing_calls);
        }
    }
}

/// What has become of each call.
pub(crate) struct Placement<'a> {
    pub calls: &'a Calls,
    /// By call: its first folded node, and which run of that it is.
    pub runs: Vec<[u32; 2]>,
}

impl Placement<'_> {
    #[inline]
    fn of(&self, node: NodeId) -> Option<[u32; 2]> {
        let (call, place) = self.calls.locate(node);
        let [first, run] = self.runs[call as usize];
        (first != NO_NODE).then(|| [first + place, run])
    }

    fn is_first_run(&self, node: NodeId) -> bool {
        self.of(node).is_some_and(|[_, run]| run == 0)
    }
}

pub(crate) struct Sums<'a> {
    placement: &'a Placement<'a>,
    /// The first runs and their partners, by their ids in the unfolded graph.
    pub nodes: FxHashMap<NodeId, Node>,
    pub sums: FxHashMap<NodeId, Sum>,
    pub edges: FoldedEdges,
}

impl Joined for Sums<'_> {
    #[inline]
    fn add_edge(&mut self, from: NodeId, to: NodeId, kind: EdgeKind) {
        if let Some(([from, before], [to, after])) = self.placement.of(from).zip(self.placement.of(to)) {
            self.edges.entry((to, from, kind)).or_default().push([before, after]);
        }
    }

    fn begin_of(&self, id: NodeId) -> Nanos {
        let calls = self.placement.calls;
        calls.begins[calls.locate(id).0 as usize]
    }

    fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.nodes.get_mut(&id)
    }
}

impl<'a> Sums<'a> {
    fn new(placement: &'a Placement<'a>) -> Self {
        let (nodes, sums, edges) = Default::default();
        Self { placement, nodes, sums, edges }
    }

    /// `is_needed` is by call.
    fn take_nodes(&mut self, tasks: &mut Tasks, rank: &RankOutline, is_needed: &[bool]) {
        let retired = tasks.retire();
        tasks.forget_messages();
        // It may be a trace that is still written, and of which the oldest part has been dropped since it was first read.
        let in_graph = |id: NodeId| id.checked_add(rank.nodes.start).filter(|id| rank.nodes.contains(id));
        for edge in &retired.edges {
            in_graph(edge.from).zip(in_graph(edge.to)).inspect(|&(from, to)| self.add_edge(from, to, edge.kind));
        }
        let nodes = (retired.first..).zip(retired.nodes).filter(|&(id, _)| !tasks.holds(id)).chain(retired.released);
        for (id, node) in nodes.filter_map(|(id, node)| Some((in_graph(id)?, node))) {
            if let Some([folded, _]) = self.placement.of(id) {
                self.sums.entry(folded).and_modify(|sum| sum.add(&Sum::of(&node))).or_insert_with(|| Sum::of(&node));
            }
            if is_needed[self.placement.calls.locate(id).0 as usize]
                && let Some(&location) = rank.locations.get(node.location as usize)
            {
                self.nodes.insert(id, Node { location, ..node });
            }
        }
    }

    /// `ties` has each thread's.
    pub(crate) fn read(
        extract: &Extract,
        outline: &Outline,
        ties: Vec<[Vec<[NodeId; 2]>; 3]>,
        placement: &'a Placement<'a>,
        progress: Progress,
    ) -> Result<Self, Error> {
        let (job, mut all) = (extract.job, Self::new(placement));
        // A first run's slices come from its partners. In a collective, those are tied to its first member.
        let mut is_needed = Vec::from_iter(placement.runs.iter().map(|&[first, run]| first != NO_NODE && run == 0));
        let call_of = |node: NodeId| placement.calls.locate(node).0 as usize;
        for &[own, partner] in [0; 2].iter().flat_map(|_| &ties).flat_map(|[.., of_collectives]| of_collectives) {
            is_needed[call_of(partner)] |= is_needed[call_of(own)];
        }
        let mut first_messages = Vec::new();
        for message @ [record, wait] in ties.into_iter().flat_map(|[sent, ..]| sent) {
            all.add_edge(record, wait, EdgeKind::Notify);
            if message.into_iter().any(|end| placement.is_first_run(end)) {
                message.into_iter().for_each(|end| is_needed[call_of(end)] = true);
                first_messages.push(message);
            }
        }

        let mut ranks = Vec::from_iter(outline.ranks.iter().map(|rank| (Self::new(placement), rank)));
        let mut replayed = replay_in_rounds(
            job,
            &job.team,
            progress,
            |member| extract.tasks(member),
            || (),
            |replayer| {
                let ranks = replayer.par_observers().zip(&mut ranks).filter(|(tasks, _)| tasks.can_retire());
                ranks.for_each(|(tasks, (sums, rank))| sums.take_nodes(tasks, rank, &is_needed));
            },
        );
        replayed.observers.par_iter_mut().zip(&mut ranks).for_each(|(tasks, (sums, rank))| {
            tasks.release_all();
            sums.take_nodes(tasks, rank, &is_needed);
        });
        let mut links = Links::default();
        for ((member, tasks), (sums, rank)) in job.members.iter().zip(replayed.observers).zip(ranks) {
            if tasks.mark().node as usize != rank.nodes.len() {
                return Err(Error::Changed);
            }
            links.add(member.rank, rank.nodes.start, tasks.take_all().ends);
            all.nodes.extend(sums.nodes);
            all.sums.extend(sums.sums);
            sums.edges.into_iter().for_each(|(key, pairs)| all.edges.entry(key).or_default().0.extend(pairs.0));
        }
        for message in first_messages {
            describe_message(&mut all, job.members[outline.member_of(message[0])].rank, message);
        }
        links.join(&mut all, Span::ALL);
        Ok(all)
    }
}
