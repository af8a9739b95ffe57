//! `commtrace status`.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use commtrace_analyzer::check::{State, Status};

use crate::{
    input::{Choice, Paths},
    text,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show which call each rank of a running or dead job is in, for how long, and whom it waits for
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    choice: Choice,
    /// Print every rank, as one line of JSON
    #[arg(long)]
    json: bool,
    /// Print metrics in the text format of Prometheus, as for node_exporter's text files
    #[arg(long, conflicts_with_all = ["json", "watch"])]
    prometheus: bool,
    /// Show it again every second, until every rank has ended
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (paths, mut was_running) = (args.paths.resolve()?, false);
    loop {
        let started = Instant::now();
        let status = Status::of(&paths, args.choice.newest(&paths)?)?;
        if args.prometheus {
            return text::print(&text::prometheus::render(&status, &std::path::absolute(&paths[0])?.to_string_lossy()));
        }
        let output = if args.json { serde_json::to_string(&status)? + "\n" } else { text::status::render(&status) };
        if !args.watch {
            return text::print(&output);
        }
        let clear = if io::stdout().is_terminal() && !args.json { CLEAR_SCREEN } else { "" };
        let is_running = status.ranks.iter().any(|rank| rank.running);
        let has_ended = status.ranks.iter().all(|rank| rank.state == State::Finished) || was_running && !is_running;
        if io::stdout().write_all(format!("{clear}{output}").as_bytes()).is_err() || has_ended {
            return Ok(ExitCode::SUCCESS);
        }
        was_running = is_running;
        // A large job's file system is left alone most of the time.
        thread::sleep(Duration::from_secs(1).max(4 * started.elapsed()));
    }
}
