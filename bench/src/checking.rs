//! How fast `status` answers for many ranks, and `check` for many tasks.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use commtrace_synthetic::{Host, RankWriter, WORLD};
use serde_json::Value;

use crate::{median, reading::measure, workload};

const RANKS: u32 = 4096;
/// The workload has 2.1 tasks to a call.
const CALLS: u64 = 480_000;

/// All ranks but the last hang in an allreduce.
fn write_hung(dir: &Path, calls: u64) {
    for rank in 0..RANKS {
        let mut writer = RankWriter::create(dir, rank, RANKS, Host::default());
        (0..calls).for_each(|_| writer.allreduce(WORLD, 8));
        writer.hangs = true;
        (rank < RANKS - 1).then(|| writer.allreduce(WORLD, 8));
        writer.kill();
    }
}

fn time(name: &str, command: &mut Command, is_right: impl Fn(&Value) -> bool) -> Result<()> {
    let runs = (0..3).map(|_| measure(command.env("COMMTRACE_INDEX", "off"))).collect::<Result<Vec<_>>>()?;
    ensure!(is_right(&serde_json::from_str(&runs[0].0)?), "{name} is wrong: {:.2000}", runs[0].0);
    let (seconds, peak) =
        (median(runs.iter().map(|run| run.1).collect()), runs.iter().map(|run| run.2).fold(0.0, f64::max));
    println!("| {name} | {seconds:.2} | {peak:.0} |");
    Ok(())
}

pub fn run(commtrace: &Path) -> Result<()> {
    println!("| Task | Seconds | Peak MiB |\n|---|---|---|");
    for calls in [1000, 20_000, 200_000] {
        let dir = tempfile::tempdir()?;
        write_hung(dir.path(), calls);
        let name = format!("status, {RANKS} ranks of {calls} calls");
        time(&name, Command::new(commtrace).args(["status", "--json"]).arg(dir.path()), |it| {
            it["ranks"][0]["waiting_for"][0] == RANKS - 1
        })?;
    }
    let dir = tempfile::tempdir()?;
    workload::write(dir.path(), 64, CALLS);
    let is_clean =
        |it: &Value| it["coverage"].as_array().is_some_and(|rows| rows.iter().all(|row| row["skipped"] == 0));
    time(
        "check, a million tasks on 64 ranks",
        Command::new(commtrace).args(["check", "--json"]).arg(dir.path()),
        is_clean,
    )
}
