//! A graph as columns of numbers, which a page can take in at once. A node's record is asked for when it is shown.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::path::nodes_on_path;
use crate::{
    error::Error,
    export::{Dataset, insight::node_record},
    graph::{Graph, Label, Layer, NodeId, Options, State, TaskGraph},
    job::{Job, Nanos, Window, excerpt},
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
}

/// Fails as a graph or a timeline of this window would.
pub fn check_window(job: &Job, window: Window) -> Result<(), Error> {
    excerpt(job, &|_| true, window).map(drop)
}

pub struct Drawing {
    dataset: Arc<Dataset>,
    elsewhere: Vec<Caller>,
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
    pub fn of_job(job: &Job, &Excerpt { ranks, window, layer, folds }: &Excerpt) -> Result<Self, Error> {
        let (max_nodes, max_tasks) = (Some(MAX_NODES), Some(MAX_TASKS));
        let options = Options { ranks, window, region: None, layer, folds, max_nodes, max_tasks };
        let dataset = Arc::new(Dataset::of(job, TaskGraph::of(job, &options, &|_, _| {})?));
        let is_whole = job.members.iter().all(|member| ranks(member.rank.0));
        Ok(Self { dataset, elsewhere: if is_whole { Vec::new() } else { callers(job, ranks) } })
    }

    pub fn of_dataset(dataset: Arc<Dataset>) -> Self {
        Self { dataset, elsewhere: Vec::new() }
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
                json!({"start": id, "end": it.end, "count": count, "instructions": it.instructions})
            }));
        }
        columns.edges = graph.edges.iter().flat_map(|edge| [edge.from, edge.to, edge.kind as u32]).collect();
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
    carried: Vec<(NodeId, NodeId, u64)>,
    elsewhere: &'a [Caller],
    cut_at_ns: Option<u64>,
    notes: Vec<&'a str>,
}
