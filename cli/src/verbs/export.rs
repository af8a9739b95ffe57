//! `commtrace export`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use commtrace_analyzer::{Job, PerfettoOptions, Window, write_perfetto};
use commtrace_settings::RankSet;

use crate::{
    input::Input,
    progress::with_bar,
    text::units::{count, time},
};

/// About as many as Perfetto's page opens in comfort.
pub const DEFAULT_MAX_SLICES: u64 = 2_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One merged timeline, for ui.perfetto.dev
    Perfetto,
}

/// Write a job's timeline for Perfetto
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[arg(long, value_enum, ignore_case = true, default_value = "perfetto")]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Only these ranks, such as 0-7,12
    #[arg(long, value_name = "LIST")]
    ranks: Option<RankSet>,
    /// Only from this long after the job's first call, such as 2s or 300ms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Duration>,
    /// Only up to this long after the job's first call
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Duration>,
    /// Only this much of the job's end
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,
    /// Merge short calls to stay under this many slices; 0 keeps every call
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_SLICES)]
    max_slices: u64,
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    humantime::parse_duration(text)
        .map_err(|_| format!("'{text}' is not a time with a unit, such as 2.5s, 300ms or 1m 30s"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Format::Perfetto = args.format;
    let options = PerfettoOptions {
        ranks: &|rank| args.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank)),
        window: args.last.map_or(Window::Between(args.from, args.to), Window::Last),
        max_slices: (args.max_slices > 0).then_some(args.max_slices),
    };
    export_perfetto(&args.input.load()?, &options, &args.output)?;
    Ok(ExitCode::SUCCESS)
}

pub fn export_perfetto(job: &Job, options: &PerfettoOptions, path: &Path) -> anyhow::Result<()> {
    let written = with_bar("exporting", |progress| write_perfetto(job, options, path, progress))?;
    let (slices, arrows) = (count(written.slices), count(written.arrows));
    eprintln!(
        "commtrace: wrote {} ({slices} slices, {arrows} arrows); open it at https://ui.perfetto.dev",
        path.display()
    );
    if written.merged_calls > 0 {
        // About as much of the window as would fit in full.
        let share = options.max_slices.unwrap_or(0) as f64 / (3 * (written.merged_calls + written.slices)) as f64;
        let from = written.window.start + (written.window.end - written.window.start) / 2;
        let to = from + (written.window.end - written.window.start).mul_f64(share.min(0.5));
        eprintln!(
            "commtrace: to keep the file small enough to open, {} calls shorter than {} were merged into summary slices. \
             To see every call, export fewer --ranks or a window, such as --from {}us --to {}us",
            count(written.merged_calls),
            time(written.shortest.as_nanos() as u64),
            from.as_micros(),
            to.as_micros() + 1,
        );
    }
    Ok(())
}
