//! `commtrace lib`.

use std::{
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    process::ExitCode,
};

use crate::launch::embedded;

/// Print the library's path, for LD_PRELOAD
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    let library = embedded::unpack()?;
    io::stdout().write_all(&[library.path.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
