//! Programs without MPI, and commands that must be refused.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{cache::compile_into, repository, run};

/// Builds `tests/programs/SOURCE` into `dir` with the C compiler alone.
pub fn compile_without_mpi(source: &str, flags: &[&str], dir: &Path) -> PathBuf {
    let source = repository().join("tests/programs").join(source);
    compile_into(Command::new("gcc").arg(&source).args(flags), &source, dir)
}

/// Checks for exit code 2, no output, and one line on stderr that holds `reason`.
#[track_caller]
pub fn assert_refused(command: &mut Command, reason: &str) {
    let ran = run(command);
    assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.lines().count()), (2, "", 1), "{ran:?}");
    assert!(ran.stderr.starts_with("commtrace: ") && ran.stderr.contains(reason), "no {reason:?} in {ran:?}");
}
