//! How fast a task graph is built, folded and laid out, and how that grows.

use std::{path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use commtrace_analyzer::{
    Job, Trace,
    graph::{EdgeKind, Options, TaskGraph},
};

use crate::{median, reading::measure, workload};

const RUNS: usize = 3;

/// Runs in a process of its own, whose peak memory is then the graph's. It prints the nodes and the messages.
pub fn build(trace: PathBuf, folds: bool) -> Result<()> {
    let job = Job::load(Trace::open(&[trace])?, None, &|_, _| {})?;
    let options = Options { folds, ..Options::default() };
    let graph = TaskGraph::of(&job, &options, &|_, _| {})?.graph;
    let notifies = graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Notify);
    let messages: u64 =
        notifies.map(|edge| edge.rare.as_ref().and_then(|it| it.pairing.as_ref()).map_or(1, |it| it.count)).sum();
    println!("{} {messages}", graph.nodes.len());
    Ok(())
}

pub fn run(calls: u64) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let sizes = [calls / 10, calls, calls * 10];
    let dir = |calls: u64| scratch.path().join(calls.to_string());
    let mut cases = Vec::new();
    for calls in sizes {
        std::fs::create_dir(dir(calls))?;
        let messages = workload::write(&dir(calls), 16, calls).messages;
        cases.extend(["folded", "unfolded"].map(|mode| (calls, mode, messages, Vec::new())));
    }
    for _ in 0..RUNS {
        for (calls, mode, _, runs) in &mut cases {
            runs.push(measure(Command::new(std::env::current_exe()?).arg("build-graph").arg(dir(*calls)).arg(mode))?);
        }
    }
    println!("| Calls | Graph | Nodes | Seconds | Microseconds per call | Peak MiB |\n|---|---|---|---|---|---|");
    for (calls, mode, messages, runs) in cases {
        let (nodes, found) = runs[0].0.trim().split_once(' ').unwrap_or_default();
        ensure!(found == messages.to_string(), "the graph has {found} messages, not {messages}");
        let (seconds, peak) =
            (median(runs.iter().map(|run| run.1).collect()), runs.iter().map(|run| run.2).fold(0.0, f64::max));
        println!("| {calls} | {mode} | {nodes} | {seconds:.2} | {:.2} | {peak:.0} |", seconds * 1e6 / calls as f64);
    }
    Ok(())
}
