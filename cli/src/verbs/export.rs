//! `commtrace export`.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::bail;
use commtrace_analyzer::{
    Answers, Dataset, Error, Job, PerfettoOptions, PerfettoSummary, Team, Window,
    check::Check,
    graph::{self, Layer, TaskGraph},
    otf2, parquet,
    units::{count, time},
    window_of_steps, write_perfetto,
};
use commtrace_settings::{RankSet, parse_layers};

use crate::{cluster, input::Input, progress::with_bar, time::parse_time};

/// About as many as Perfetto's page opens in comfort.
pub const DEFAULT_MAX_SLICES: u64 = 2_000_000;

/// Insight's own page takes over a minute to draw so many.
const DEFAULT_MAX_NODES: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One merged timeline, for ui.perfetto.dev
    Perfetto,
    /// The task graph, as an Insight DAG dataset
    Insight,
    /// Tables of calls, messages, collectives and ranks, for DuckDB, Polars and Spark
    Parquet,
    /// An OTF2 archive, for Vampir, Scalasca and ViTE
    Otf2,
}

/// Write a job's timeline for Perfetto, its task graph for Insight, or its calls as Parquet tables or OTF2
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[arg(long, value_enum, ignore_case = true, default_value = "perfetto")]
    format: Format,
    /// The file to write, or for the other formats the directory
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Only these ranks, such as 0-7,12
    #[arg(long, value_name = "LIST")]
    ranks: Option<RankSet>,
    /// Only from this long after the job's first call, such as 2s, 300ms or 00:10:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Duration>,
    /// Only up to this long after the job's first call
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Duration>,
    /// Only this much of the job's end
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,
    /// Only these steps, such as 4100 or 100-109, counted from 0
    #[arg(long, value_name = "RANGE", value_parser = parse_steps, conflicts_with_all = ["from", "to", "last"])]
    steps: Option<RangeInclusive<u64>>,
    /// Merge short calls to stay under this many slices; 0 keeps every call [default: 2000000]
    #[arg(long, value_name = "N", help_heading = "Perfetto")]
    max_slices: Option<u64>,
    /// Only calls inside regions of this name
    #[arg(long, value_name = "NAME", help_heading = "Insight")]
    region: Option<String>,
    /// The calls of this layer, such as ucx, whoever made them [default: the program's own, in any layer]
    #[arg(long, value_name = "LAYER", value_parser = parse_layer, help_heading = "Insight")]
    layer: Option<Layer>,
    /// Write every iteration of every loop
    #[arg(long, help_heading = "Insight")]
    no_fold: bool,
    /// Past this many nodes, write a leading window; 0 for no limit [default: 100000]
    #[arg(long, value_name = "N", help_heading = "Insight")]
    max_nodes: Option<u64>,
    /// Share the work with the other copies that mpirun or srun has started
    #[arg(long, requires = "paths", help_heading = "Parquet")]
    distributed: bool,
}

pub fn parse_layer(text: &str) -> Result<Layer, String> {
    match parse_layers(text)?.iter().collect::<Vec<_>>()[..] {
        [layer] => Ok(layer),
        _ => Err("a graph is of one layer, such as mpi or ucx".into()),
    }
}

fn parse_steps(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range
        .filter(|it| !it.is_empty())
        .ok_or_else(|| format!("'{text}' is not a step or a range of them, such as 4100 or 100-109"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let first_given =
        |flags: &[(&'static str, bool)]| flags.iter().find(|(_, is_given)| *is_given).map(|&(flag, _)| flag);
    let of_insight = first_given(&[
        ("--region", args.region.is_some()),
        ("--layer", args.layer.is_some()),
        ("--no-fold", args.no_fold),
        ("--max-nodes", args.max_nodes.is_some()),
    ]);
    let of_both = first_given(&[
        ("--ranks", args.ranks.is_some()),
        ("--from", args.from.is_some()),
        ("--to", args.to.is_some()),
        ("--last", args.last.is_some()),
        ("--steps", args.steps.is_some()),
    ]);
    match (args.format, of_insight, args.max_slices) {
        (Format::Perfetto | Format::Parquet | Format::Otf2, Some(flag), _) => bail!("{flag} needs --format insight"),
        (Format::Insight, _, Some(_)) => bail!("--max-slices is for --format perfetto; a graph has --max-nodes"),
        (Format::Parquet, _, Some(_)) => bail!("--max-slices is for --format perfetto; tables have every call"),
        (Format::Otf2, _, Some(_)) => bail!("--max-slices is for --format perfetto; OTF2 has every call"),
        (Format::Parquet, ..) => {}
        _ if args.distributed => bail!("--distributed needs --format parquet"),
        _ => {}
    }
    if let Some(dir) = args.input.dataset().filter(|_| args.format == Format::Insight) {
        if let Some(flag) = of_insight.or(of_both) {
            bail!("{flag} needs a trace, and {} is a dataset", dir.display());
        }
        let dataset = Dataset::read(dir)?;
        let check = dataset.check();
        write_dataset(dataset, &check, &args.output, "")?;
        return Ok(ExitCode::SUCCESS);
    }

    let ranks = &|rank| args.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank));
    let window_of = &|job: &Job| match args.steps.clone() {
        Some(steps) => with_bar("finding the steps", |progress| window_of_steps(job, steps, progress)),
        None => Ok(args.last.map_or(Window::Between(args.from, args.to), Window::Last)),
    };
    let budget = |given: Option<u64>, default| Some(given.unwrap_or(default)).filter(|&budget| budget > 0);
    match args.format {
        Format::Parquet => {
            return cluster::in_team(args.distributed, |team| {
                export_tables(args.input, team, ranks, window_of, &args.output)
            });
        }
        Format::Perfetto => {
            let (job, max_slices) = (args.input.load()?, budget(args.max_slices, DEFAULT_MAX_SLICES));
            let (options, answers) = (
                PerfettoOptions { ranks, window: window_of(&job)?, max_slices, max_bytes: None },
                &mut Answers::default(),
            );
            let written =
                with_bar("exporting", |progress| write_perfetto(&job, &options, answers, &args.output, progress))?;
            describe_timeline(&written, &options, &args.output);
        }
        Format::Otf2 => {
            let job = args.input.load()?;
            let window = window_of(&job)?;
            let written = with_bar("exporting", |progress| otf2::write(&job, ranks, window, &args.output, progress))?;
            let (anchor, [events, messages]) =
                (args.output.join(otf2::ANCHOR), [written.events, written.messages].map(count));
            eprintln!("commtrace: wrote {} ({events} events, {messages} messages)", anchor.display());
        }
        Format::Insight => {
            let job = args.input.load()?;
            let check = with_bar("checking", |progress| Check::for_export(&job, progress));
            let (region, max_nodes) = (args.region.as_deref(), budget(args.max_nodes, DEFAULT_MAX_NODES));
            let options = graph::Options {
                ranks,
                window: window_of(&job)?,
                region,
                layer: args.layer,
                folds: !args.no_fold,
                max_nodes,
                ..graph::Options::default()
            };
            export_insight(&job, &options, &check, &args.output)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn export_tables(
    input: Input,
    team: Team,
    ranks: &dyn Fn(u32) -> bool,
    window_of: &dyn Fn(&Job) -> Result<Window, Error>,
    dir: &Path,
) -> anyhow::Result<ExitCode> {
    let job = input.load_in(team.clone())?;
    let window = window_of(&job)?;
    let rows = with_bar("exporting", |progress| parquet::write(&job, ranks, window, dir, progress))?;
    if team.is_first() {
        let sizes: Vec<_> =
            parquet::NAMES.iter().zip(rows).map(|(name, rows)| format!("{name}: {}", count(rows))).collect();
        eprintln!("commtrace: wrote {} (rows of {})", dir.display(), sizes.join("; "));
    }
    Ok(ExitCode::SUCCESS)
}

fn export_insight(job: &Job, options: &graph::Options, check: &Check, dir: &Path) -> anyhow::Result<()> {
    let tasks = with_bar("building the graph", |progress| TaskGraph::of(job, options, progress))?;
    let folded = if tasks.tasks > tasks.graph.nodes.len() as u64 {
        format!(", folded from {}", count(tasks.tasks))
    } else {
        String::new()
    };
    let (cut, notes) = (tasks.cut, tasks.notes.clone());
    write_dataset(Dataset::of(job, tasks), check, dir, &folded)?;
    if let Some(cut) = cut {
        eprintln!(
            "commtrace: to keep the graph small enough to open, it ends {} into the job. For what follows, give --from {}ns; \
             or choose fewer --ranks or a --region, or raise --max-nodes",
            time(cut.as_nanos() as u64),
            cut.as_nanos()
        );
    }
    notes.iter().for_each(|note| eprintln!("commtrace: note: {note}"));
    Ok(())
}

fn write_dataset(mut dataset: Dataset, check: &Check, dir: &Path, folded: &str) -> anyhow::Result<()> {
    dataset.set_findings(check);
    dataset.write(dir)?;
    let [nodes, edges] = [dataset.graph.nodes.len(), dataset.graph.edges.len()].map(|length| count(length as u64));
    eprintln!("commtrace: wrote {} ({nodes} nodes{folded}; {edges} edges)", dir.display());
    Ok(())
}

pub fn describe_timeline(written: &PerfettoSummary, options: &PerfettoOptions, path: &Path) {
    let (slices, arrows) = (count(written.slices), count(written.arrows));
    eprintln!(
        "commtrace: wrote {} ({slices} slices, {arrows} arrows); open it at https://ui.perfetto.dev",
        path.display()
    );
    if let Some((what, [from, to])) = describe_merging(written, options) {
        eprintln!(
            "commtrace: to {what}. To see every call, export fewer --ranks or a window, such as --from {from} --to {to}"
        );
    }
}

/// If calls were merged: why and which, to follow the word "to", and the ends of a window that would fit in full.
pub fn describe_merging(written: &PerfettoSummary, options: &PerfettoOptions) -> Option<(String, [String; 2])> {
    (written.merged_calls > 0).then(|| {
        let share = options.max_slices.unwrap_or(0) as f64 / (3 * (written.merged_calls + written.slices)) as f64;
        let from = written.window.start + (written.window.end - written.window.start) / 2;
        let to = from + (written.window.end - written.window.start).mul_f64(share.min(0.5));
        let is_for_room = options.max_bytes.is_some() && options.max_slices < Some(DEFAULT_MAX_SLICES);
        let aim = if is_for_room { "leave room on the disk" } else { "keep the file small enough to open" };
        let (calls, shortest) = (count(written.merged_calls), time(written.shortest.as_nanos() as u64));
        let what = format!("{aim}, {calls} calls shorter than {shortest} were merged into summary slices");
        (what, [from.as_micros(), to.as_micros() + 1].map(|micros| format!("{micros}us")))
    })
}
