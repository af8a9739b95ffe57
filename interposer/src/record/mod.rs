//! Gets calls to disk: the clock, each thread's buffer, the process's files, fork and exit.

mod cache;
mod caller;
pub mod clock;
mod files;
pub mod identity;
mod lane;
mod mapping;
mod modules;
mod process;
mod recording;
mod repeats;
mod retirement;
mod spool;
mod store;
mod thread_slot;

pub use cache::HandleCache;
pub use lane::{forget_handles, set_paused};
pub use process::{admit, define, mark_milestone, on_load};
pub use recording::{Again, Exit, Recording};
