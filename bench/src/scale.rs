//! How the report's time and memory grow with ranks, calls and workers.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use commtrace_synthetic::Host;

use crate::{bytes_under, median, reading::measure, workload};

const MILLION: u64 = 1_000_000;
const RANKS_PER_HOST: u32 = 64;
/// Ranks, and millions of calls.
pub const SIZES: [(u32, u64); 5] = [(1024, 100), (16_384, 10), (16_384, 100), (16_384, 1000), (100_000, 100)];

/// With few files open, and with each worker's own peak in `peak.N`.
fn command(commtrace: &Path, workers: usize, arguments: &[&str], dir: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg("3600").current_dir(dir).env("COMMTRACE_INDEX", "off");
    if workers > 1 {
        command.args(["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root", "--mca", "btl", "self,vader"]);
        command.args(["--mca", "oob_tcp_if_include", "lo", "-n", &workers.to_string()]);
    }
    let script = r#"ulimit -n 1024 && exec /usr/bin/time --format %M --output "peak.${OMPI_COMM_WORLD_RANK:-0}" "$@""#;
    command.args(["sh", "-c", script, "sh"]).arg(commtrace).args(arguments).arg("trace");
    command.args((workers > 1).then_some("--distributed"));
    command
}

pub fn run(commtrace: &Path, sizes: Vec<(u32, u64)>, workers: &[usize], runs: usize) -> Result<()> {
    ensure!(
        runs > 0 && sizes.iter().all(|size| size.0 > 0 && size.0.is_multiple_of(4)),
        "ranks come in fours, and a run is needed"
    );
    println!("| Task | Ranks | Calls | Trace, MiB | Clocks | Workers | Seconds | Peak MiB of a worker |");
    println!("|---|---|---|---|---|---|---|---|");
    for (ranks, millions) in sizes {
        // The longest trace takes minutes for each reading.
        let is_short = millions <= 100;
        for has_hosts in [false].into_iter().chain(is_short.then_some(true)) {
            let scratch = tempfile::tempdir()?;
            let (dir, trace) = (scratch.path(), scratch.path().join("trace"));
            fs::create_dir(&trace)?;
            let host = |rank| Host { number: if has_hosts { rank / RANKS_PER_HOST } else { 0 }, ..Host::default() };
            let totals = workload::write_on(&trace, ranks, millions * MILLION, &host);
            let (mib, clocks) = (bytes_under(&trace)? >> 20, host(ranks - 1).number + 1);
            let row = |task: &str, workers, arguments: &[&str], is_right: &dyn Fn(&str) -> bool| -> Result<()> {
                let once = |_| measure(&mut command(commtrace, workers, arguments, dir));
                let runs = (0..runs).map(once).collect::<Result<Vec<_>>>()?;
                ensure!(is_right(&runs[0].0), "{task} does not give the workload's totals: {:.2000}", runs[0].0);
                let mut peak = 0;
                for worker in 0..workers {
                    peak =
                        peak.max(fs::read_to_string(dir.join(format!("peak.{worker}")))?.trim().parse::<u64>()? >> 10);
                }
                let seconds = median(runs.iter().map(|run| run.1).collect());
                println!("| {task} | {ranks} | {millions}M | {mib} | {clocks} | {workers} | {seconds:.1} | {peak} |");
                Ok(())
            };
            for &workers in workers {
                row("report", workers, &["report", "--json"], &|text| totals.are_in_report(text))?;
            }
            if !has_hosts && is_short {
                let rows = format!("calls: {}; messages: {};", totals.calls, totals.messages);
                let export = ["export", "--format", "parquet", "-o", "tables"];
                row("Parquet", 1, &export, &|text| text.replace(',', "").contains(&rows))?;
            }
        }
    }
    Ok(())
}
