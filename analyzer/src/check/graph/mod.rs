//! The checks that read a task graph, be it a trace's or a dataset's.

mod buffering;
mod conflicts;
mod contracts;
mod intervals;
mod precedence;
mod races;
mod results;
#[cfg(test)]
mod segments_test;
mod strides;
mod windows;

use buffering::Buffered;
use conflicts::Conflicts;
use itertools::Itertools;
use races::Races;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Check, Kind, Occurrence, Occurrences, Place};
use crate::{
    graph,
    graph::{
        Annotation, Graph, Hints, List, Memory, NodeId, Segment, Slice, Strength, memory_name, node_name, positions,
        task,
    },
    job::{Job, Nanos, Progress, Rank, Span},
};

/// Of the tasks that two segments share. A segment has 16 times as many, which take about 1 GiB.
const MIN_HALF_OVERLAP: usize = 1 << 18;
const HALF_OVERLAP_PER_RANK: usize = 64;

pub(crate) struct Tasks<'a> {
    pub graph: &'a Graph,
    /// `None` for a dataset.
    pub job: Option<&'a Job>,
    pub annotations: FxHashMap<NodeId, &'a Annotation>,
    pub hints: Hints,
    /// Every edge points forwards in it.
    pub order: Vec<NodeId>,
    /// The ranks that made calls on several threads.
    pub threaded: FxHashSet<Rank>,
    /// Where the graph is a segment of the trace, it answers only for what begins in this time.
    pub own: Span,
}

impl<'a> Tasks<'a> {
    fn new(graph: &'a Graph, job: Option<&'a Job>, annotations: &'a [(NodeId, Annotation)], mut hints: Hints) -> Self {
        let mut order = vec![0; graph.nodes.len()];
        let edges = graph.edges.iter().map(|edge| (edge.from, edge.to, Strength::Certain));
        let positions =
            positions(graph, edges.chain(hints.completions.iter().map(|&[from, to]| (from, to, Strength::Partial))));
        hints.completions.retain(|ends| ends.map(|id| positions[id as usize]).is_sorted());
        (0..).zip(positions).for_each(|(id, position)| order[position as usize] = id);
        let threads: FxHashSet<_> = graph.nodes.iter().filter(|it| it.opens_call).map(|it| it.location).collect();
        let threaded = threads.into_iter().map(|it| graph.locations[it as usize].rank).duplicates().collect();
        let annotations = annotations.iter().map(|(id, annotation)| (*id, annotation)).collect();
        Self { graph, job, annotations, hints, order, threaded, own: Span::ALL }
    }

    pub(crate) fn owns(&self, id: NodeId) -> bool {
        self.own == Span::ALL || self.own.contains(self.graph.node(id).span.begin)
    }

    pub(crate) fn place(&self, id: NodeId) -> Place {
        let label = &self.graph.node(id).label;
        let call = label.call.clone().unwrap_or_else(|| format!("{} {}", label.task, node_name(self.graph, id)));
        Place { call, site: label.site.clone().unwrap_or_default() }
    }

    /// Whether it is a message's transfer, whose bytes land only at the wait.
    pub(crate) fn is_message(&self, id: NodeId) -> bool {
        let is = |id: NodeId, task| {
            self.graph.nodes.get(id as usize).is_some_and(|node| node.label.task == task && node.label.is_own)
        };
        is(id, task::TRANSFER) && is(id + 1, task::RECORD) && !self.graph.node(id + 1).opens_call
    }

    /// `bytes 0-63 of rank 1's OUTPUT`, where that has a name.
    pub(crate) fn describe(&self, slice: &Slice) -> String {
        let (first, last, rank) = (slice.offset, slice.end().saturating_sub(1), slice.rank.0);
        match slice.memory {
            Memory::Process => format!("{} bytes at {first:#x} on rank {rank}", slice.length),
            memory => format!("bytes {first}-{last} of rank {rank}'s {}", memory_name(self.graph, memory)),
        }
    }

    /// What a node copies or reduces: each destination with its sources.
    pub(crate) fn moves(&self, id: NodeId) -> Vec<(Slice, Vec<Slice>)> {
        let node = self.graph.node(id);
        let of = |lists: [List; 2]| node.slices.iter().filter(move |slice| lists.contains(&slice.list)).copied();
        let (sources, destinations) = (of([List::Source, List::Sources]), of([List::Destination, List::Destinations]));
        match node.label.task.as_str() {
            task::TRANSFER | "BATCH_TRANS_MEM" => {
                destinations.zip(sources).map(|(to, from)| (to, vec![from])).collect()
            }
            task::REDUCE => destinations.map(|to| (to, sources.clone().collect())).collect(),
            "BATCH_REDUCE" => {
                let grouped: Vec<_> = of([List::SourceGroups; 2]).collect();
                let start = |index| grouped.partition_point(|it| it.group < index);
                (0..)
                    .zip(destinations)
                    .map(|(index, to)| (to, grouped[start(index)..start(index + 1)].to_vec()))
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

pub(crate) fn check_trace(job: &Job, is_whole: bool, progress: Progress, check: &mut Check) {
    check_in_segments(job, is_whole, MIN_HALF_OVERLAP.max(HALF_OVERLAP_PER_RANK * job.members.len()), progress, check);
}

fn check_in_segments(job: &Job, is_whole: bool, half_overlap: usize, progress: Progress, check: &mut Check) {
    let options = graph::Options { folds: false, ..graph::Options::default() };
    let (mut buffered, mut conflicts, mut races, mut results) =
        (Buffered::default(), Conflicts::default(), Races::default(), Occurrences::default());
    let cut =
        graph::read_segments(job, &options, half_overlap, progress, |Segment { mut unfolded, own, unfinished }| {
            let is_ordered =
                graph::break_cycles(&mut unfolded.graph) == 0 && unfolded.omissions.loose_operations == 0 && is_whole;
            let tasks = Tasks { own, ..Tasks::new(&unfolded.graph, Some(job), &unfolded.annotations, unfolded.hints) };
            buffered.check(&tasks, check);
            conflicts.check(&tasks, is_ordered, check);
            races.check(&tasks, is_ordered, check);
            results::check_declared(&tasks, is_ordered, &mut results, check);
            check.cover(Kind::MemoryConflict, 0, unfinished);
        });
    let Ok(cut) = cut else { return };
    check.findings.extend(buffered.into_findings());
    conflicts.conclude(half_overlap, check);
    races.conclude(check);
    check.findings.extend(results.into_findings());
    if let Some(cut) = cut {
        let seconds = cut.0 as f64 / 1e9;
        check.notes.push(format!("Memory conflicts, results and potential deadlocks are checked for the first {seconds:.3} s only, in which one rank has four billion tasks."));
        [Kind::MemoryConflict, Kind::PotentialDeadlock].into_iter().for_each(|kind| check.cover(kind, 0, 1));
    }
}

impl Check {
    pub fn of_dataset(graph: &Graph, manifest: &serde_json::Value) -> Self {
        let (mut check, tasks) = (Self::new(), Tasks::new(graph, None, &[], Hints::default()));
        if graph.nodes.iter().any(|node| node.label.is_own) {
            let count = tasks.order.len() as u64;
            [Kind::InvalidTask, Kind::MemoryConflict, Kind::WrongResult]
                .into_iter()
                .for_each(|kind| check.cover(kind, 0, count));
            check.notes.push("This dataset was made from a trace, which knows more about its memory; check that trace. Its findings are in validation/issues.msgpack.".into());
            return check;
        }
        check_single_tasks(&tasks, &mut check);
        let mut conflicts = Conflicts::default();
        conflicts.check(&tasks, true, &mut check);
        conflicts.conclude(0, &mut check);
        let mut loops = graph.nodes.iter().filter_map(|node| node.starts_loop());
        let repeats = loops.any(|it| it.count.unwrap_or(0).saturating_mul(it.expansion.unwrap_or(1)) != 1);
        let contracts = match repeats {
            true => Err("a loop does not say which memory its later iterations touch".into()),
            false => contracts::of_manifest(graph, manifest).map_err(|why| format!("the manifest {why}")),
        };
        match contracts {
            Ok(contracts) => results::check_dataset(&tasks, &contracts, &mut check),
            Err(why) => {
                check.cover(Kind::WrongResult, 0, graph.ranks.into());
                check.notes.push(format!("The result is not checked, since {why}."));
            }
        }
        check.sorted()
    }
}

fn check_single_tasks(tasks: &Tasks, check: &mut Check) {
    let (graph, mut found) = (tasks.graph, Occurrences::default());
    for id in (0..graph.nodes.len() as NodeId).filter(|&id| !graph.node(id).slices.is_empty()) {
        let mut add = |fault: u8, text: &dyn Fn() -> String| {
            let (rank, nodes): ([Rank; 1], _) = ([graph.rank_of(id)], [id]);
            let it = Occurrence { nodes: &nodes, ..Occurrence::new(Kind::InvalidTask, Nanos(id.into()), &rank, &[]) };
            found.add((fault, graph.node(id).label.task.as_str()), it, || {
                format!("rank {}'s {} {}.", rank[0].0, tasks.place(id), text())
            });
        };
        if let Some(slice) = graph.node(id).slices.iter().find(|slice| slice.rank.0 >= graph.ranks) {
            add(0, &|| format!("names rank {}, of {} ranks", slice.rank.0, graph.ranks));
        }
        for (to, from) in tasks.moves(id).iter().flat_map(|(to, sources)| sources.iter().map(move |from| (to, from))) {
            let overlaps = (from.rank, from.memory) == (to.rank, to.memory)
                && from.offset.max(to.offset) < from.end().min(to.end());
            if from.length != to.length {
                add(1, &|| format!("has a source of {} bytes and a destination of {}", from.length, to.length));
            } else if overlaps && from.offset != to.offset {
                add(2, &|| format!("reads {}, which overlap its destination", tasks.describe(from)));
            }
        }
    }
    check.cover(Kind::InvalidTask, graph.nodes.len() as u64, 0);
    check.findings.extend(found.into_findings());
}
