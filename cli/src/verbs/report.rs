//! `commtrace report`.

use std::process::ExitCode;

/// Show where a job's time and bytes went
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this build reads no traces")
}
