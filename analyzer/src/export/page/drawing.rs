//! A graph as columns of numbers, which a page can take in at once. A node's record is asked for when it is shown.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::path::nodes_on_path;
use crate::{
    error::Error,
    export::{Dataset, insight::node_record},
    graph::{Edge, Graph, Iterations, Label, Layer, NodeId, Options, State, TaskGraph},
    job::{Job, Nanos, Span, Window, excerpt},
    ops::{CallView, Observer, Origin},
    replay::replay,
};

const MAX_NODES: u64 = 200_000;
/// Before folding. It keeps a graph within about 1 GiB, and a few seconds.
const MAX_TASKS: u64 = 4_000_000;

pub struct Excerpt<'a> {
    pub ranks: &'a dyn Fn(u32) -> bool,
    pub window: Window,
    pub layer: Option<Layer>,
    pub folds: bool,
    /// One iteration of a loop, in place of the window.
    pub iteration: Option<Iteration>,
}

/// When it ran on each rank.
pub struct Iteration(Vec<Span>);

/// Fails as a graph or a timeline of this window would.
pub fn check_window(job: &Job, window: Window) -> Result<(), Error> {
    excerpt(job, &|_| true, window).map(drop)
}

pub struct Drawing {
    dataset: Arc<Dataset>,
    elsewhere: Vec<Caller>,
    iterations: Iterations,
}

/// A call that ranks outside the graph make.
#[derive(Serialize)]
struct Caller {
    call: String,
    site: String,
    first_rank: u32,
    ranks: u32,
}

#[derive(Default)]
struct Origins(Vec<Option<Origin>>);

impl Observer for Origins {
    #[inline]
    fn call(&mut self, view: &CallView) {
        if self.0.len() <= view.origin.number {
            self.0.resize(view.origin.number + 1, None);
        }
        self.0[view.origin.number] = Some(*view.origin);
    }
}

fn callers(job: &Job, is_chosen: &dyn Fn(u32) -> bool) -> Vec<Caller> {
    let mut callers: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    let origins = replay(job, &|_, _| {}, |_| Origins::default(), || ()).observers;
    for (member, origins) in job.members.iter().zip(origins).filter(|(member, _)| !is_chosen(member.rank.0)) {
        for (origin, layout) in
            origins.0.into_iter().flatten().filter_map(|it| Some((it, member.trace.functions.get(it.function)?)))
        {
            let site = if layout.is_inner { String::new() } else { job.source(member, origin.site).to_string() };
            let ranks = callers.entry((&layout.name, site)).or_default();
            ranks.extend((ranks.last() != Some(&member.rank.0)).then_some(member.rank.0));
        }
    }
    let caller = |((call, site), ranks): ((&String, _), Vec<u32>)| Caller {
        call: call.clone(),
        site,
        first_rank: ranks[0],
        ranks: ranks.len() as u32,
    };
    callers.into_iter().map(caller).collect()
}

impl Drawing {
    pub fn of_job(job: &Job, &Excerpt { ranks, window, layer, folds, ref iteration }: &Excerpt) -> Result<Self, Error> {
        let (max_nodes, max_tasks) = (Some(MAX_NODES), Some(MAX_TASKS));
        let (spans, keeps_iterations) = (iteration.as_ref().map_or(&[][..], |it| &it.0), iteration.is_none());
        let options =
            Options { ranks, window, region: None, layer, folds, max_nodes, max_tasks, spans, keeps_iterations };
        let mut tasks = TaskGraph::of(job, &options, &|_, _| {})?;
        let (iterations, is_whole) =
            (std::mem::take(&mut tasks.iterations), job.members.iter().all(|it| ranks(it.rank.0)));
        let elsewhere = if is_whole { Vec::new() } else { callers(job, ranks) };
        Ok(Self { dataset: Arc::new(Dataset::of(job, tasks)), elsewhere, iterations })
    }

    pub fn of_dataset(dataset: Arc<Dataset>) -> Self {
        Self { dataset, elsewhere: Vec::new(), iterations: Iterations::default() }
    }

    /// Of a loop, and of the like loops of other ranks. A rank that has none gets the time of all those.
    pub fn iteration(&self, start: NodeId, number: usize) -> Option<Iteration> {
        let (graph, own) = (&self.dataset.graph, self.iterations.get(&start)?);
        let wanted = *own.get(number)?;
        let looks = |start: NodeId| {
            let is_main = graph.node(start).rare.as_ref().and_then(|it| it.loop_totals).is_some_and(|it| it.is_main);
            let call = graph.nodes[start as usize..].iter().find(|it| it.opens_call).filter(|_| !is_main);
            (call.map(|it| (&it.label.site, &it.label.callers)), self.iterations[&start].len())
        };
        let (mut spans, mut all) = (vec![None::<Span>; graph.ranks as usize], Span::EMPTY);
        for (&other, iterations) in self.iterations.iter().filter(|it| looks(*it.0) == looks(start)) {
            let (span, known) = (iterations[number], &mut spans[graph.rank_of(other).0 as usize]);
            // The same code may have several loops, at different times.
            *known = known.iter().copied().chain([span]).min_by_key(|it| it.begin.0.abs_diff(wanted.begin.0));
        }
        spans.iter().flatten().for_each(|&span| all.extend(span));
        // The calls on either side may touch it.
        let inside =
            |Span { begin, end }| Span { begin: Nanos::plus(begin, 1), end: Nanos(end.0 - 1).max(begin.plus(1)) };
        Some(Iteration(spans.into_iter().map(|it| inside(it.unwrap_or(all))).collect()))
    }

    /// As it is in a dataset, in indented JSON.
    pub fn record(&self, id: NodeId) -> Option<serde_json::Result<String>> {
        let graph = &self.dataset.graph;
        ((id as usize) < graph.nodes.len()).then(|| serde_json::to_string_pretty(&node_record(graph, id)))
    }

    pub fn critical_path(&self, job: &Job) -> std::io::Result<Vec<NodeId>> {
        nodes_on_path(job, &self.dataset.graph)
    }

    pub fn columns(&self) -> impl Serialize {
        let Dataset { graph, manifest, .. } = &*self.dataset;
        let mut columns = Columns {
            locations: locations(graph),
            elsewhere: &self.elsewhere,
            cut_at_ns: manifest.pointer("/commtrace/cut_at_ns").and_then(Value::as_u64),
            notes: manifest["commtrace"]["notes"].as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
            ..Columns::default()
        };
        let mut labels = FxHashMap::default();
        for ((id, node), cell) in (0..).zip(&graph.nodes).zip(&graph.cells) {
            columns.label.push(*labels.entry(&*node.label).or_insert_with(|| {
                let Label { task, call, site, within, .. } = &*node.label;
                columns.labels.push(json!({"task": task, "call": call, "site": site, "within": within}));
                columns.labels.len() - 1
            }));
            columns.location.push(node.location);
            columns.column.push(cell.column);
            columns.begin_ns.push(node.span.begin.since(Nanos(0)));
            columns.in_loop.push(node.in_loop.map_or(-1, i64::from));
            columns.unfinished.extend((node.state == State::Unfinished).then_some(id));
            let extra = |key| node.rare.as_ref().and_then(|rare| rare.extras.get(key));
            let notify = extra("notify").and_then(|it| it["notify_id"].as_u64());
            let notify = notify.or(extra("notify_id").and_then(rmpv::Value::as_u64));
            columns.notifies.extend(node.notify.map(u64::from).or(notify).map(|notify| (id, notify.to_string())));
            columns.names.extend(node.rare.iter().flat_map(|rare| &rare.name).map(|name| (id, name.plain())));
            let aliases = ["node_id", "task_id"].into_iter().filter_map(|key| extra(key)?.as_str());
            columns.aliases.extend(aliases.map(|alias| (id, alias)));
            columns.loops.extend(node.starts_loop().map(|it| {
                let count = it.count.map(|count| count.saturating_mul(it.expansion.unwrap_or(1)));
                let (totals, counts) = node.rare.as_ref().map(|it| (it.loop_totals, &it.per_iteration)).unzip();
                let least = counts.into_iter().flatten().map(|it| it[0]).filter(|&it| it > 0).min();
                let (end, instructions) = (it.end, it.instructions);
                json!({"start": id, "end": end, "count": count, "least": least, "totals": totals, "instructions": instructions})
            }));
            let counts = node.rare.iter().flat_map(|it| &it.per_iteration);
            let times =
                |ran: bool| counts.clone().filter(|it| (it[0] > 0) == ran).map(|it| u64::from(it[1])).sum::<u64>();
            columns.optional.extend((times(false) > 0).then(|| (id, times(true), times(true) + times(false))));
        }
        columns.edges = graph.edges.iter().flat_map(|edge| [edge.from, edge.to, edge.kind as u32]).collect();
        let runs = |id| graph.node(id).rare.as_ref().and_then(|it| it.runs).map_or(1, |it| it.count);
        let partial = |(edge, index): (&Edge, usize)| {
            let (count, of) = (edge.rare.as_ref()?.pairing.as_ref()?.count, runs(edge.from).min(runs(edge.to)));
            (count < of).then_some((index, count, of))
        };
        columns.partial = graph.edges.iter().zip(0..).filter_map(partial).collect();
        columns.carried = graph.carried.iter().map(|it| (it.from, it.to, it.distance)).collect();
        columns
    }
}

fn locations(graph: &Graph) -> Vec<Value> {
    let location = |it: &crate::graph::Location| json!({"rank": it.rank.0, "stream": it.stream.to_string(), "queue": it.queue.to_string(), "title": it.title, "order": it.order});
    graph.locations.iter().map(location).collect()
}

/// Lists named in the singular have an item for each node.
#[derive(Default, Serialize)]
struct Columns<'a> {
    #[serde(rename = "lanes")]
    locations: Vec<Value>,
    labels: Vec<Value>,
    #[serde(rename = "lane")]
    location: Vec<u32>,
    column: Vec<u32>,
    label: Vec<usize>,
    /// Of its first run.
    begin_ns: Vec<u64>,
    in_loop: Vec<i64>,
    unfinished: Vec<NodeId>,
    notifies: Vec<(NodeId, String)>,
    /// The ids that are not their node's position.
    names: Vec<(NodeId, String)>,
    aliases: Vec<(NodeId, &'a str)>,
    loops: Vec<Value>,
    /// Three numbers each: from, to and kind.
    edges: Vec<u32>,
    /// The edges that hold in only so many of so many runs.
    partial: Vec<(usize, u64, u64)>,
    /// The calls and loops that run in only so many of so many iterations.
    optional: Vec<(NodeId, u64, u64)>,
    carried: Vec<(NodeId, NodeId, u64)>,
    elsewhere: &'a [Caller],
    cut_at_ns: Option<u64>,
    notes: Vec<&'a str>,
}
