//! Reads traces, matches their messages, and reports or exports them.
//!
//! Data flows one way: `trace` streams each process's calls, `job` gives them ranks and one clock, `ops` says what they
//! mean, and `replay` matches them. `waits`, `graph`, `check`, `report` and `export` watch that go by. Outside `graph`,
//! memory follows what is in flight.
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

#![warn(unreachable_pub)]

pub mod check;
mod error;
mod export;
mod files;
pub mod graph;
mod job;
mod ops;
mod replay;
pub mod report;
mod saved;
mod search;
mod team;
mod trace;
pub mod units;
mod varints;
mod waits;

#[cfg(test)]
mod matching_test;
#[cfg(test)]
mod resumption_test;

pub use commtrace_format::{LOG_SUFFIX, Process};
pub use error::Error;
pub use export::{
    Answers, PerfettoOptions, PerfettoSummary, insight::Dataset, otf2, pack, page, parquet, write_export,
    write_perfetto,
};
pub use job::{CallPath, Frame, INDEX_EXTENSION, Job, Newcomer, OverwriteNote, Progress, Selector, Window};
pub use ops::{LAYERS_FROM_TOP, Rules, transport_in_line};
pub use report::{Report, diff, diff::Diff, predict};
pub use search::{MAX_DEPTH_OF_LISTS, PACK_EXTENSION, newest_under, traces_under};
pub use team::{Network, Team};
pub use trace::{LAUNCHER_EXIT_EXTENSIONS, LauncherExit, Trace, unix_now};
pub use waits::window_of_steps;
