//! `commtrace report`.

use std::process::ExitCode;

use commtrace_analyzer::Report;

use crate::{input::Input, progress::with_bar, text};

/// Show where a job's time and bytes went
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let job = args.input.load()?;
    let report = with_bar("reading", |progress| Report::of(&job, progress));
    let output = if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { text::render(&report) };
    text::print(&output)
}
