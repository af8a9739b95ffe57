//! `commtrace jobs`.

use std::{path::PathBuf, process::ExitCode};

use commtrace_analyzer::report::Outcome;

use crate::{
    site::{Listing, summaries::JobRow},
    text,
    time::parse_moment,
};

/// List the jobs under a directory by the core-hours that they lost, and the hosts that are late in several
#[derive(clap::Args)]
pub struct Args {
    /// Where to look for traces and their summaries
    #[arg(value_name = "DIR", default_value = ".")]
    dirs: Vec<PathBuf>,
    /// Only the jobs of these users
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    user: Vec<String>,
    /// Only jobs that ran after this: a date such as 2026-03-01 or "2026-03-01 08:00", or a time ago such as 7d
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    since: Option<u64>,
    /// Only jobs that started before this
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    until: Option<u64>,
    /// Only some of finished, running, hung, killed and failed
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_outcome)]
    outcome: Vec<Outcome>,
    /// Show only so many jobs
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

fn parse_outcome(text: &str) -> Result<Outcome, &'static str> {
    let found = Outcome::ALL.iter().find(|&&it| text.trim().eq_ignore_ascii_case(it.into()));
    found.copied().ok_or("the outcomes are finished, running, hung, killed and failed")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_wanted = |row: &JobRow| {
        (args.user.is_empty() || args.user.iter().any(|it| it.trim() == row.user))
            && (args.outcome.is_empty() || args.outcome.contains(&row.summary.outcome))
            && args.since.is_none_or(|since| row.end_unix_ns >= since)
            && args.until.is_none_or(|until| row.summary.start_unix_ns < until)
    };
    let mut listing = Listing::under(&args.dirs, is_wanted)?;
    listing.jobs.truncate(args.rows.unwrap_or(usize::MAX));
    text::print(&if args.json { serde_json::to_string(&listing)? + "\n" } else { text::jobs::render(&listing) })
}
