//! `commtrace prune`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use commtrace_analyzer::unix_now;
use commtrace_settings::parse_max_size;

use crate::{
    site::{
        Listing,
        owners::{self, Found, Removal},
        policy::{Policy, Reason},
        summaries::JobRow,
    },
    text,
    time::parse_time,
};

/// Remove the traces under a directory that are healthy, old or too large, and keep their summaries
#[derive(clap::Args)]
pub struct Args {
    /// The directory that has the traces under it
    dir: PathBuf,
    /// Keep a healthy job's trace for this long after its end
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_time)]
    healthy_age: Duration,
    /// Keep any other job's trace for this long
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_time)]
    max_age: Duration,
    /// Keep a summary for this long
    #[arg(long, value_name = "TIME", default_value = "1y", value_parser = parse_time)]
    summary_age: Duration,
    /// Keep at most this much in all, such as 2t; the user who holds most loses the oldest first
    #[arg(long, value_name = "SIZE", value_parser = parse_max_size)]
    max_size: Option<u64>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { dir, healthy_age, max_age, summary_age, max_size, dry_run } = args;
    let Listing { jobs, mut notes, .. } = Listing::under(&[&dir], |_| true)?;
    let mut chosen = Policy { healthy_age, max_age, summary_age, max_bytes: max_size }.apply(&jobs, unix_now());
    let removal = |&(job, reason): &(&JobRow, Reason)| {
        let (path, keeps_summary) = (job.path.clone().into(), reason != Reason::Expired);
        (job.user.clone(), Removal { root: dir.clone(), path, end_unix_ns: job.end_unix_ns, keeps_summary })
    };
    let mut code = ExitCode::SUCCESS;
    if !dry_run {
        let Found { removed, notes: failures, .. } = owners::remove(chosen.iter().map(removal));
        let removed = HashSet::<PathBuf>::from_iter(removed);
        chosen.retain(|(job, _)| removed.contains(Path::new(&job.path)));
        code = if failures.is_empty() { code } else { ExitCode::FAILURE };
        notes.extend(failures);
    }
    text::print(&text::jobs::render_removals(&chosen, dry_run, &notes)).map(|_| code)
}
