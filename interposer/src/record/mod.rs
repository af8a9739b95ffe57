//! Gets calls to disk: the clock, each thread's buffer, the process's files, fork and exit.

mod again;
mod aside;
mod budget;
mod cache;
mod caller;
pub mod clock;
mod files;
pub mod identity;
mod lane;
mod mapping;
mod modules;
mod mover;
mod names;
mod process;
mod pulse;
mod recording;
mod repeats;
mod retirement;
mod runtime;
mod runtime_log;
mod segments;
mod sleeper;
mod spool;
pub mod stop;
mod store;
mod suspended;
mod task;
mod thread_slot;
pub mod threads;

pub use again::Again;
pub use aside::{Aside, as_program};
pub use cache::HandleCache;
pub use lane::{count_progress_call, forget_handles, has_made_calls, set_paused};
pub use names::{count_repeat, define_text, hash, new_group_id};
pub use process::{
    admit, admit_by_launcher, admit_by_launcher_or, awaiting_rank, define, define_once, is_off, mark_milestone,
    note_termination, on_load,
};
pub use recording::{Exit, Recording};
pub use runtime::Runtime;
