//! How soon the viewer shows a large graph and a large heat map, and how smoothly it pans.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{median, output, workload};

const RUNS: usize = 5;
const ZOOMS: [&str; 4] = ["1", "0.5", "0.25", "0.1"];

/// Runs a browser's script on a page of a new server, so its times include reading the files. Gives the JSON that it prints.
pub fn browse(commtrace: &Path, dir: &Path, index: &str, script: &str, place: &str, rest: &[&str]) -> Result<Value> {
    let mut server = Command::new(commtrace);
    server.env("COMMTRACE_INDEX", index);
    let mut server =
        server.args(["view", "--port", "0"]).arg(dir).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut url = String::new();
    BufReader::new(server.stdout.take().context("no output")?).read_line(&mut url)?;
    let mut browser = Command::new("node");
    browser.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script)).arg(format!("{}#{place}", url.trim()));
    let figures = output(browser.args(rest));
    server.kill()?;
    server.wait()?;
    Ok(serde_json::from_str(&figures?)?)
}

pub fn run(commtrace: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [trace, dataset, wide] = ["trace", "dataset", "wide"].map(|name| scratch.path().join(name));
    for (dir, ranks, calls) in [(&trace, 8, 48_000), (&wide, 4096, 4096 * 200)] {
        std::fs::create_dir(dir)?;
        workload::write(dir, ranks, calls);
    }
    let export = ["export", "--format", "insight", "--no-fold", "--max-nodes", "0", "-o"];
    output(Command::new(commtrace).args(export).arg(&dataset).arg(&trace))?;

    println!("| Page | Seconds to its first picture | Frames per second at 100% | 50% | 25% | 10% |");
    println!("|---|---|---|---|---|---|");
    for (name, dir, place, selector, zooms) in [
        ("DAG of a trace", &trace, "page=graph&unfolded=1", ".minimap", &ZOOMS[..]),
        ("DAG of a dataset", &dataset, "page=graph", ".minimap", &ZOOMS),
        ("Summary of 4,096 ranks of 200 calls", &wide, "page=summary", ".heat-map canvas", &[]),
    ] {
        let visit = |_| browse(commtrace, dir, "off", "viewing.mjs", place, &[&[selector], zooms].concat());
        let runs = (0..RUNS).map(visit).collect::<Result<Vec<_>>>()?;
        let text = runs[0]["text"].as_str().unwrap_or_default();
        let nodes = text.split_once(" nodes and").and_then(|(before, _)| before.split_whitespace().last());
        let count = nodes.and_then(|nodes| nodes.replace(',', "").parse::<u32>().ok());
        ensure!(count >= Some(100_000) || zooms.is_empty() && text.contains("4,096 on"), "{name} shows {text}");
        let figure = |pointer: &str| median(runs.iter().filter_map(|run| run.pointer(pointer)?.as_f64()).collect());
        let rate = |index| {
            if zooms.is_empty() { " |".into() } else { format!(" {:.0} |", figure(&format!("/rates/{index}"))) }
        };
        let size = nodes.map_or(String::new(), |nodes| format!(", {nodes} nodes"));
        println!("| {name}{size} | {:.2} |{}", figure("/seconds"), (0..ZOOMS.len()).map(rate).collect::<String>());
    }
    Ok(())
}
