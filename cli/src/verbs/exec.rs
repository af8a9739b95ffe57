//! `commtrace exec`.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path,
    process::{Command, ExitCode},
};

use commtrace_settings::DEFAULT_DIR;

use crate::launch::{embedded, ignored, job, recording};

/// Trace one process, inside any launcher: srun commtrace exec -o DIR -- ./app
#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    recording: recording::Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.recording.settings()?;
    let dir = settings.dir().map_or_else(|| path::absolute(DEFAULT_DIR), Ok)?;
    let mut program = Command::new(&args.command[0]);
    program.args(&args.command[1..]);
    match embedded::unpack() {
        Ok(library) => _ = program.envs(settings.environment(&dir, &library)),
        // One node's full disk must not take the whole job down.
        Err(error) => job::say(format_args!("warning: this process runs untraced: {error:#}")),
    }
    let error = ignored::pass_on(&mut program).exec();
    Ok(job::not_started(&args.command[0], &error))
}
