//! Running commands.

use std::{
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
};

use tempfile::TempDir;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(super) const SCRATCH_PREFIX: &str = "commtrace-test-";

/// An empty directory that is removed when dropped.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir().unwrap()
}

/// The command under test.
pub fn commtrace() -> Command {
    Command::new(env!("CARGO_BIN_EXE_commtrace"))
}

#[derive(Debug)]
pub struct Ran {
    pub command: String,
    /// As a shell reports it: 128 plus the signal's number for a killed command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, 0, "{}\n{}{}", self.command, self.stdout, self.stderr);
        self
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    let output = command.stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/setup installs what tests need"));
    Ran {
        command: format!("{command:?}"),
        code: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
