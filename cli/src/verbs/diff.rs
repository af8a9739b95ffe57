//! `commtrace diff`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use commtrace_analyzer::{Diff, Report, diff::named_runs, report::Ending};

use crate::{input::Input, progress::with_bar, text};

/// Show what changed between two runs, or between two sets of runs
#[derive(clap::Args)]
#[command(override_usage = "commtrace diff [OPTIONS] <A> <B>\n       commtrace diff [OPTIONS] <A>... --to <B>...")]
pub struct Args {
    /// The trace to compare with and the new trace, each a directory or a packed trace. With --to, several runs to compare with
    #[arg(required = true, value_name = "A")]
    traces: Vec<PathBuf>,
    /// The new runs. With several on each side, a change is told from the variation between runs
    #[arg(long, num_args = 1.., value_name = "B")]
    to: Vec<PathBuf>,
    /// Exit with 1 if B is slower than A by more than this, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Compare as many steps on each side, in the tables and for --fail-above
    #[arg(long)]
    per_step: bool,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

/// A bare number is refused: 0.1 could mean a tenth, or a tenth of a percent.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage with its sign, such as 10% or 2.5%")
}

fn read(path: PathBuf) -> anyhow::Result<Report> {
    // After a requeue, the attempt that counts is the one that went on from the failure.
    let job = Input::at(path).load_newest()?;
    Ok(with_bar("reading", |progress| Report::of(&job, progress)))
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.to.is_empty() {
        ensure!(args.traces.len() == 2, "diff takes two traces, or several with --to before the new ones");
        args.to.extend(args.traces.pop());
    }
    let read_all = |paths: Vec<_>| paths.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>();
    let (a, b) = (read_all(args.traces)?, read_all(args.to)?);
    for (name, report) in named_runs([&a, &b]).filter(|_| args.per_step) {
        ensure!(report.steps.is_some(), "--per-step cannot compare these runs: no steps were found in {name}");
    }
    let diff = Diff::between([&a, &b], args.per_step);
    text::print(&if args.json { serde_json::to_string_pretty(&diff)? + "\n" } else { text::diff::render(&diff) })?;
    let Some(limit) = args.fail_above else { return Ok(ExitCode::SUCCESS) };
    for (name, report) in named_runs([&a, &b]) {
        let has_finished = report.per_rank.iter().all(|rank| rank.ending == Ending::Finished);
        ensure!(has_finished, "--fail-above cannot judge these runs: {name} did not finish");
        ensure!(report.active_ns > 0, "--fail-above cannot judge these runs: {name} does not communicate");
    }
    let Some(percent) = diff.clear_change().map(|change| 100.0 * change).filter(|&percent| percent > limit + 1e-9)
    else {
        return Ok(ExitCode::SUCCESS);
    };
    eprintln!("commtrace: B is {percent:.1}% slower than A, which is above {limit}%");
    Ok(ExitCode::FAILURE)
}
