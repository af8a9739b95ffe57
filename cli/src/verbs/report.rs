//! `commtrace report`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use commtrace_analyzer::{Report, page::Summary, write_whole};

use crate::{input::Input, launch::job::say, progress::with_bar, text, view::page};

/// Show where a job's time and bytes went
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    /// Write the viewer's summary to this file instead, as one page that needs nothing else
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let job = args.input.load()?;
    if let Some(file) = args.html {
        let page = page::standalone(&with_bar("reading", |progress| Summary::of(&job, progress)))?;
        write_whole(&file, |out| out.write_all(page.as_bytes()))?;
        say(format_args!("wrote {}", file.display()));
        return Ok(ExitCode::SUCCESS);
    }
    let report = with_bar("reading", |progress| Report::of(&job, progress));
    let output = if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { text::render(&report) };
    text::print(&output)
}
