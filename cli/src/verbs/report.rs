//! `commtrace report`.

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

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
    match std::io::stdout().write_all(output.as_bytes()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(anyhow::anyhow!("cannot write the report: {error}")),
        _ => Ok(ExitCode::SUCCESS),
    }
}
