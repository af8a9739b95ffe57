//! `commtrace run`.

use std::{
    ffi::OsString,
    process::{Command, ExitCode},
};

use anyhow::ensure;
use commtrace_settings::variable;

use crate::launch::{directory, embedded, job, recording};

/// Trace a whole job, print the summary and write the timeline: commtrace run -- mpirun -np 4 ./app
#[derive(clap::Args)]
pub struct Args {
    /// The command that starts the job
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Print no summary and write no timeline
    #[arg(long)]
    no_export: bool,
    /// Replace the trace in the directory
    #[arg(long, conflicts_with = "append")]
    overwrite: bool,
    /// Add an attempt to the trace in the directory
    #[arg(long)]
    append: bool,
    #[command(flatten)]
    recording: recording::Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.recording.settings()?;
    let library = embedded::unpack()?;
    let dir = settings.dir().map_or_else(|| directory::create_default("job"), Ok)?;
    if args.overwrite {
        directory::remove_trace(&dir)?;
    }
    ensure!(
        args.append || settings.text(variable::JOB_ID).is_some() || directory::recorded_files(&dir).is_empty(),
        "{} already holds a trace; add --overwrite to replace it, or --append to add an attempt",
        dir.display()
    );
    let _ = std::fs::create_dir_all(&dir);
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).envs(settings.environment(&dir, &library));
    match job::run_to_end(&mut command) {
        Ok(status) => Ok(job::end_like(status)),
        Err(error) => Ok(job::not_started(&args.command[0], &error)),
    }
}
