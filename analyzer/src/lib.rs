//! Reads traces, matches their messages, and reports or exports them.
//!
//! Data flows one way: `trace` streams each process's calls, `model` turns them into ranks, operations and messages,
//! and `waiting`, `analysis`, `dag`, `check` and `export` watch those go by. Outside `dag`, memory follows what is in flight.
//!
//! This crate serves the `commtrace` command, and its interface may change with it.
//!
//! ```no_run
//! use commtrace_analyzer::{Job, Report, Trace};
//!
//! let job = Job::load(Trace::open(&["trace".into()])?, None, &|_, _| {})?;
//! println!("{} calls", Report::of(&job, &|_, _| {}).calls);
//! # Ok::<(), commtrace_analyzer::Error>(())
//! ```

mod analysis;
pub mod check;
pub mod dag;
mod error;
mod export;
mod model;
mod overwrite;
mod team;
mod trace;
pub mod units;
mod waiting;

pub use analysis::{
    diff::{self, Diff},
    report::{self, Report},
};
pub use commtrace_format::LOG_SUFFIX;
pub use error::Error;
pub use export::{
    PerfettoOptions, PerfettoSummary, insight::Dataset, pack, page, tables, write_export, write_perfetto,
};
pub use model::{Job, Progress, Window, transport_of_lane};
pub use overwrite::{Newcomer, OverwriteNote};
pub use team::{Network, Team};
pub use trace::{LAUNCHER_EXIT_EXTENSIONS, LauncherExit, Trace, newest_under, traces_under, unix_now};
