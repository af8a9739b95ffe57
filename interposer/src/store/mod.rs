//! Gets blocks to disk within a budget: the threads' buffers, the process's segments, and the spool.

mod blocks;
mod budget;
mod directory;
mod essentials;
mod mapping;
mod mover;
mod runtime_log;
mod segments;
mod spool;
mod summary;

pub use blocks::blocks;
pub use budget::{learn_job_size, sharers_at_start};
pub use directory::Store;
pub use mapping::{Buffers, detach_buffers};
pub use mover::Mover;
pub use spool::Spool;
