//! `commtrace report`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use commtrace_analyzer::{
    Report, Team, Window,
    page::{Measure, Summary, TimeIndex, View},
    predict::Prediction,
    write_export,
};

use crate::{cluster, input::Input, launch::job::say, progress::with_bar, text, view::page};

/// Of the time view in a page of its own.
const COLUMNS: usize = 500;

/// Show where a job's time and bytes went
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    style: text::Style,
    /// Write the viewer's summary to this file instead, as one page that needs nothing else
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Share the work with the other copies that mpirun or srun has started
    #[arg(long, requires = "paths", conflicts_with = "html")]
    distributed: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    cluster::in_team(args.distributed, |team| report(args, team))
}

fn report(mut args: Args, team: Team) -> anyhow::Result<ExitCode> {
    let paths = args.input.resolve()?;
    let job = args.input.load_in(team)?;
    if let Some(file) = args.html {
        let mut summary = with_bar("reading", |progress| Summary::of(&job, progress));
        summary.findings = with_bar("checking", |progress| summary.all_findings(&job, progress));
        let (window, measure) = (Window::Between(None, None), Measure::Waiting);
        let view = View { window, ranks: 0..job.size, is_by_steps: true, measure, columns: COLUMNS };
        summary.time = Some(with_bar("drawing", |progress| TimeIndex::coarse(&job, progress))?.frame(&job, &view)?);
        // A job that does not communicate has none.
        summary.prediction = with_bar("replaying", |progress| Prediction::of(&job, progress)).ok();
        let page = page::standalone(&summary)?;
        write_export(&file, |out| out.write_all(page.as_bytes()))?;
        say(format_args!("wrote {}", file.display()));
        return Ok(ExitCode::SUCCESS);
    }
    let Some(mut report) = with_bar("reading", |progress| Report::of_team(&job, progress)) else {
        return Ok(ExitCode::SUCCESS);
    };
    report.explain_attempts(&paths);
    let output =
        if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { text::render(&report, args.style) };
    text::print(&output)
}
