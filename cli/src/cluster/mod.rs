//! `--distributed`: the copies of this command that a launcher has started, as one team over the cluster's own MPI.

mod library;
mod mpi;

use std::{
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use commtrace_analyzer::Team;
use mpi::Mpi;

use crate::{BAD_INPUT, launch::job::say};

/// The analyzer gives all workers the same errors, so only the first tells of one.
pub fn in_team(is_distributed: bool, work: impl FnOnce(Team) -> Result<ExitCode>) -> Result<ExitCode> {
    if !is_distributed {
        return work(Team::default());
    }
    let mpi = Arc::new(Mpi::start()?);
    let team = Team::over(mpi.clone());
    let Ok(result) = panic::catch_unwind(AssertUnwindSafe(|| work(team.clone()))) else {
        mpi.abort("an internal error");
    };
    // Before the others can end, since a launcher then kills the rest.
    let code = result.unwrap_or_else(|error| {
        team.is_first().then(|| say(format_args!("{error:#}")));
        ExitCode::from(BAD_INPUT)
    });
    mpi.finish();
    Ok(code)
}
