//! How soon the time view of a large job appears, and how fast it follows a zoom.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{bytes_under, median, viewing::browse, workload};

const RUNS: usize = 5;

pub fn run(commtrace: &Path, ranks: u32, calls: u64) -> Result<()> {
    ensure!(ranks >= 128 && ranks.is_multiple_of(4), "the ranks must be a multiple of 4, and at least 128");
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path();
    workload::write(dir, ranks, calls);
    let (trace_bytes, visit) = (bytes_under(dir)?, |_| browse(commtrace, dir, "on", "zooming.mjs", "page=time", &[]));
    let first = visit(0)?;
    let text = first["text"].as_str().unwrap_or_default();
    ensure!(text.contains(&format!("ranks 0-{}", ranks - 1)) && first["hasCalls"] == true, "the page shows {first}");
    let runs = (0..RUNS).map(visit).collect::<Result<Vec<_>>>()?;
    let figure = |pointer: &str| median(runs.iter().filter_map(|run| run.pointer(pointer)?.as_f64()).collect());
    let zooms = |key: &str| {
        let count = first[key].as_array().map_or(0, Vec::len);
        Vec::from_iter((0..count).map(|zoom| format!("{:.0}", figure(&format!("/{key}/{zoom}"))))).join(", ")
    };
    println!(
        "The trace has {} MiB, and its index {} MiB.\n",
        trace_bytes >> 20,
        (bytes_under(dir)? - trace_bytes) >> 20
    );
    println!("| Time view | Milliseconds |\n|---|---|");
    println!("| first picture, without the index | {:.0} |", first.get("first").and_then(Value::as_f64).unwrap_or(0.0));
    println!("| first picture, from the index | {:.0} |", figure("/first"));
    println!("| each fourfold zoom, all ranks | {} |", zooms("all"));
    println!("| 64 ranks, and each zoom down to their calls | {} |", zooms("few"));
    Ok(())
}
