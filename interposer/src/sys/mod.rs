//! The operating system, without harm to the job: the clock, signals, threads, memory and files.

#[macro_use]
pub mod log;

pub mod allocator;
mod cache;
pub mod clock;
pub mod config;
pub mod files;
pub mod fork_lock;
pub mod generation;
pub mod guard;
mod hash;
pub mod identity;
pub mod memory;
pub mod objects;
pub mod panics;
pub mod perf;
pub mod ports;
pub mod sleeper;
pub mod stack;
pub mod stop;
pub mod task;
pub mod thread_key;
pub mod thread_slot;
pub mod threads;
pub mod trace_directory;

pub use cache::HandleCache;
pub use hash::hash;
