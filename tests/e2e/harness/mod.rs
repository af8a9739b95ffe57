//! What every end-to-end test needs: runtimes, scratch directories, and ways to read a trace as a user does.

mod command;
mod mpi;
mod mpi4py;
mod plain;
mod recording;
mod timeline;
mod trace;

pub mod assortment;
pub mod background;
pub mod cache;
pub mod churn;
pub mod cluster;
pub mod dataset;
pub mod evidence;
pub mod findings;
pub mod manual;
pub mod namespace;
pub mod otf2;
pub mod slurm;
pub mod standin;
pub mod tables;
pub mod ucx;

pub use command::{Ran, commtrace, repository, run, scratch};
pub use mpi::{Mpi, conda_root, runtimes, runtimes_with};
pub use mpi4py::{mpi4py_job, mpi4py_job_of, mpi4py_tests};
pub use plain::{assert_refused, compile_without_mpi};
pub use recording::{Counts, Recording};
pub use timeline::{Slice, Timeline};
pub use trace::{Report, Trace, perfetto_sql};
