//! What every end-to-end test needs: runtimes, scratch directories, and ways to read a trace as a user does.

mod command;
mod mpi;
mod plain;
mod trace;

pub mod background;
pub mod churn;
pub mod evidence;
pub mod namespace;

pub use command::{Ran, commtrace, repository, run, scratch};
pub use mpi::{Mpi, runtimes};
pub use plain::{assert_refused, compile_without_mpi};
pub use trace::{Report, Trace, perfetto_sql};
