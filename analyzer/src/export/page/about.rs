//! What the viewer's overview page says about one trace or dataset.

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::Value;

use crate::{
    check::{Check, is_over},
    export::Dataset,
    job::{Conclusion, Job, Nanos, Outcome},
    ops::Rules,
};

/// By their numbers in a manifest, from 1.
const OPERATORS: [&str; 21] = [
    "broadcast",
    "allreduce",
    "reduce",
    "send",
    "receive",
    "allgather",
    "reduce_scatter",
    "alltoallv",
    "alltoallvc",
    "alltoall",
    "gather",
    "scatter",
    "batch_send_recv",
    "batch_put",
    "batch_get",
    "allgather_v",
    "reduce_scatter_v",
    "batch_write",
    "19",
    "half_alltoallv",
    "all",
];
/// From 100.
const CONTROLS: [&str; 4] = ["finalize", "inter_group_sync", "init", "barrier"];

#[derive(Serialize)]
pub struct About {
    is_trace: bool,
    ranks: u32,
    /// The ranks that it has something of.
    hosts: Vec<Host>,
    duration_ns: Option<u64>,
    operator: String,
    /// `None` for a dataset that does not say that it failed.
    outcome: Option<Outcome>,
    is_live: bool,
    /// Every rank's trace is there to its end.
    is_whole: bool,
    /// It is too long for all checks.
    is_checked_in_part: bool,
    attempt: usize,
    attempts: usize,
    layers: Vec<&'static str>,
}

#[derive(Serialize)]
struct Host {
    name: Option<String>,
    ranks: Vec<u32>,
}

/// Whether a rank still runs, so that a later reading may give other answers.
pub fn is_live(job: &Job) -> bool {
    !is_over(job)
}

impl About {
    pub fn of_job(job: &Job) -> Self {
        let (mut hosts, mut places) = (Vec::new(), FxHashMap::default());
        for member in &job.members {
            let place = *places.entry(member.host()).or_insert_with(|| {
                hosts.push(Host { name: Some(member.host().0.into()), ranks: Vec::new() });
                hosts.len() - 1
            });
            hosts[place].ranks.push(member.rank.0);
        }
        Self {
            is_trace: true,
            ranks: job.size,
            hosts,
            duration_ns: Some(job.end().since(Nanos(0))),
            operator: job.program(),
            outcome: Some(Conclusion::of(job, &|_, _| {}).outcome),
            is_live: is_live(job),
            is_whole: job.members.len() == job.size as usize
                && job.members.iter().all(|member| member.trace.is_whole()),
            is_checked_in_part: Check::left_out_of_export(job).is_some(),
            attempt: job.attempt,
            attempts: job.attempts.len(),
            layers: job.layers().iter().filter(|&it| !Rules::of(it).is_program).map(|it| it.name()).collect(),
        }
    }

    pub fn of_dataset(Dataset { graph, manifest, .. }: &Dataset) -> Self {
        let ranks = std::collections::BTreeSet::from_iter(graph.locations.iter().map(|location| location.rank.0));
        let operator = match manifest.pointer("/op_param/cmd_type") {
            Some(Value::String(name)) => name.clone(),
            Some(Value::Number(number)) => {
                let named =
                    |names: &[&str], first| Some(names.get(number.as_u64()?.checked_sub(first)? as usize)?.to_string());
                named(&OPERATORS, 1).or(named(&CONTROLS, 100)).unwrap_or(number.to_string())
            }
            _ => String::new(),
        };
        let timed = graph.nodes.iter().filter(|node| node.label.is_own);
        Self {
            is_trace: false,
            ranks: graph.ranks,
            hosts: vec![Host { name: None, ranks: ranks.into_iter().collect() }],
            duration_ns: timed.map(|node| node.span.end.since(Nanos(0))).max(),
            operator,
            outcome: (manifest["success"] == false).then_some(Outcome::Failed),
            is_live: false,
            is_whole: true,
            is_checked_in_part: false,
            attempt: 1,
            attempts: 1,
            layers: Vec::new(),
        }
    }
}
