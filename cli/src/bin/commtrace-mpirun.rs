//! scripts/commtrace-mpirun as a program, because `cargo install` installs no scripts.

use std::{
    env, io,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> io::Result<ExitCode> {
    let commtrace = env::current_exe()?.with_file_name("commtrace");
    let mpirun = env::var_os("COMMTRACE_MPIRUN").filter(|name| !name.is_empty()).unwrap_or("mpirun".into());
    let error =
        Command::new(&commtrace).args(["run", "--append", "--"]).arg(mpirun).args(env::args_os().skip(1)).exec();
    eprintln!("commtrace-mpirun: cannot run {}: {error}", commtrace.display());
    Ok(ExitCode::from(127))
}
