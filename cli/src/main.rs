//! The `commtrace` command.

mod cluster;
mod input;
mod launch;
mod progress;
mod site;
mod summary;
mod text;
mod time;
mod tune;
mod usage;
mod verbs;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// The exit code for wrong usage and unreadable input.
const BAD_INPUT: u8 = 2;

/// A flight recorder for communication: trace an MPI, PyTorch, NCCL, UCX or OpenSHMEM job with no rebuild, and see where its time and bytes went.
#[derive(Parser)]
#[command(name = "commtrace", version)]
enum Verb {
    Run(verbs::run::Args),
    Exec(verbs::exec::Args),
    Lib(verbs::library::Args),
    Report(verbs::report::Args),
    Export(verbs::export::Args),
    Status(verbs::status::Args),
    Check(verbs::check::Args),
    View(verbs::view::Args),
    Diff(verbs::diff::Args),
    Predict(verbs::predict::Args),
    Jobs(verbs::jobs::Args),
    Prune(verbs::prune::Args),
    #[command(hide = true)]
    JobsWorker,
    Tune(verbs::tune::Args),
    #[command(hide = true)]
    TuneWorker(tune::worker::Args),
    Pack(verbs::pack::Args),
    Doctor(verbs::doctor::Args),
    #[command(hide = true)]
    Unpack(verbs::unpack::Args),
}

fn main() -> ExitCode {
    Verb::try_parse().map_err(usage::one_sentence).and_then(run).unwrap_or_else(|error| {
        eprintln!("commtrace: {error:#}");
        ExitCode::from(BAD_INPUT)
    })
}

fn run(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Run(args) => verbs::run::run(args),
        Verb::Exec(args) => verbs::exec::run(args),
        Verb::Lib(args) => verbs::library::run(args),
        Verb::Report(args) => verbs::report::run(args),
        Verb::Export(args) => verbs::export::run(args),
        Verb::Status(args) => verbs::status::run(args),
        Verb::Check(args) => verbs::check::run(args),
        Verb::View(args) => verbs::view::run(args),
        Verb::Diff(args) => verbs::diff::run(args),
        Verb::Predict(args) => verbs::predict::run(args),
        Verb::Jobs(args) => verbs::jobs::run(args),
        Verb::Prune(args) => verbs::prune::run(args),
        Verb::JobsWorker => site::owners::serve(),
        Verb::Tune(args) => verbs::tune::run(args),
        Verb::TuneWorker(args) => tune::worker::run(args),
        Verb::Pack(args) => verbs::pack::run(args),
        Verb::Doctor(args) => verbs::doctor::run(args),
        Verb::Unpack(args) => verbs::unpack::run(args, Verb::command()),
    }
}
