//! `run`, `exec`, `lib` and `commtrace-mpirun`.

mod directory;
mod empty;
mod entry_points;
mod library;
mod overwrite;
mod preloading;
mod remote;
mod secrets;
mod signals;
mod usage;

use std::{path::Path, process::Command};

use crate::harness::{Mpi, Trace, commtrace, run, runtimes};

const RING: &str = "launch/ring.c";

/// For behaviour that does not depend on the runtime.
fn any_mpi() -> Mpi {
    runtimes()[0]
}

/// The trace holds one whole run of the ring program.
#[track_caller]
fn assert_ring(trace: &Trace, ranks: u64) {
    let report = trace.report();
    assert_eq!((report.number("/ranks"), &report.0["complete"]), (ranks, &true.into()), "{}", report.0);
    assert_eq!(report.matching(), [ranks, 0, 0, 0]);
}

fn library_path() -> String {
    run(commtrace().arg("lib")).succeeded().stdout.trim_end().into()
}

/// `commtrace run --no-export -- WORDS`, in `dir` and with its default trace directory.
fn run_in(dir: &Path, words: &[&str]) -> Command {
    let mut command = commtrace();
    command.args(["run", "--no-export", "--"]).args(words).current_dir(dir);
    command
}

/// `outer` followed by `job`'s words, with `job`'s environment.
fn wrapping(mut outer: Command, job: &Command) -> Command {
    outer.arg(job.get_program()).args(job.get_args());
    outer.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}
