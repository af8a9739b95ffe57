//! `commtrace check`.

use std::process::ExitCode;

use commtrace_analyzer::{
    Dataset,
    check::{Check, Depth, Outcome},
};

use crate::{input::Input, progress::with_bar, text};

/// Say why a job hangs, and what is wrong with its communication; also reads an Insight dataset
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let check = match args.input.dataset() {
        Some(dir) => Dataset::read(dir)?.check(),
        None => {
            let job = args.input.load()?;
            with_bar("checking", |progress| Check::of(&job, Depth::Everything, progress))
        }
    };
    text::print(&if args.json {
        serde_json::to_string_pretty(&check)? + "\n"
    } else {
        text::findings::render(&check)
    })?;
    let is_hung = check.conclusion.as_ref().is_some_and(|it| it.outcome == Outcome::Hung);
    Ok(if check.has_errors() || is_hung { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
