//! The benchmarks behind `docs/performance.md`. Run them with `scripts/bench`.

mod applications;
mod checking;
mod graph;
mod overhead;
mod predicting;
mod pulse;
mod reading;
mod sampling;
mod scale;
mod site;
mod torch;
mod viewing;
mod workload;
mod zooming;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// What tracing adds to each call, beside EZTrace and the floor
    Overhead {
        /// Batches per launch
        #[arg(long, default_value_t = 25, value_parser = clap::value_parser!(u16).range(1..=1000))]
        rounds: u16,
        /// Only the loops whose name contains this
        #[arg(long, default_value = "")]
        only: String,
    },
    /// Whole programs traced and untraced, the worst pauses, and their traces read and packed
    Applications,
    /// What the pulse takes of a core
    Pulse,
    /// What samples and call paths cost LAMMPS
    Sampling,
    /// What tracing adds to a step of PyTorch, and to a collective
    Torch {
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
        launches: u8,
        /// Only the loops whose name contains this
        #[arg(long, default_value = "")]
        only: String,
    },
    /// What site mode costs other programs, and how fast `jobs` answers
    Site,
    /// How fast a large trace is reported and exported
    Reading {
        #[arg(long, default_value_t = 20_000_000)]
        calls: u64,
        #[arg(long, default_value_t = 16)]
        ranks: u32,
        /// Write the trace here, and keep it
        #[arg(long)]
        keep: Option<PathBuf>,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        runs: u8,
        /// Only the tasks whose name contains this
        #[arg(long, default_value = "")]
        only: String,
    },
    /// How the report grows with ranks, calls and workers; it needs 10 GiB in TMPDIR
    Scale {
        /// Only this many ranks, with --millions
        #[arg(long, requires = "millions")]
        ranks: Option<u32>,
        /// Of calls
        #[arg(long, requires = "ranks")]
        millions: Option<u64>,
        #[arg(long, value_delimiter = ',', default_value = "1")]
        workers: Vec<usize>,
        #[arg(long, default_value_t = 3)]
        runs: usize,
    },
    /// How fast a task graph is built, folded and laid out
    Graph {
        /// Of the middle one of three traces, each ten times as long as the last
        #[arg(long, default_value_t = 1_000_000)]
        calls: u64,
    },
    /// How fast `status` and `check` answer
    Checking,
    /// How soon the viewer draws, and how smoothly it pans
    Viewing,
    /// How soon the time view appears and follows a zoom
    Zooming {
        #[arg(long, default_value_t = 100_000_000)]
        calls: u64,
        #[arg(long, default_value_t = 4096)]
        ranks: u32,
    },
    /// How close predictions come to real runs
    Predicting {
        /// Only the cases whose name contains this
        #[arg(long, default_value = "")]
        only: String,
    },
    #[command(hide = true)]
    BuildGraph { trace: PathBuf, mode: String },
}

fn main() -> Result<()> {
    let commtrace = std::env::current_exe()?.with_file_name("commtrace");
    match Benchmark::parse() {
        Benchmark::Overhead { rounds, only } => overhead::run(&commtrace, rounds.into(), &only),
        Benchmark::Reading { calls, ranks, keep, runs, only } => {
            reading::run(&commtrace, calls, ranks, keep, runs, &only)
        }
        Benchmark::Scale { ranks, millions, workers, runs } => {
            scale::run(&commtrace, ranks.zip(millions).map_or(scale::SIZES.into(), |size| vec![size]), &workers, runs)
        }
        Benchmark::Applications => applications::run(&commtrace),
        Benchmark::Pulse => pulse::run(&commtrace),
        Benchmark::Sampling => sampling::run(&commtrace),
        Benchmark::Torch { launches, only } => torch::run(&commtrace, launches.into(), &only),
        Benchmark::Site => site::run(&commtrace),
        Benchmark::Checking => checking::run(&commtrace),
        Benchmark::Viewing => viewing::run(&commtrace),
        Benchmark::Zooming { calls, ranks } => zooming::run(&commtrace, ranks, calls),
        Benchmark::Predicting { only } => predicting::run(&commtrace, &only),
        Benchmark::Graph { calls } => graph::run(calls),
        Benchmark::BuildGraph { trace, mode } => graph::build(trace, mode == "folded"),
    }
}

/// The command's stdout.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Where `scripts/setup` puts what it does not install on the system.
fn tools() -> Result<PathBuf> {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home directory")?.join("commtrace-dev"))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn bytes_under(dir: &Path) -> Result<u64> {
    let size = |entry: std::fs::DirEntry| {
        if entry.file_type()?.is_dir() { bytes_under(&entry.path()) } else { Ok(entry.metadata()?.len()) }
    };
    std::fs::read_dir(dir)?.map(|entry| size(entry?)).sum()
}
