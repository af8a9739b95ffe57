//! Starting a job with the library preloaded, and telling what would keep it from being traced.

pub mod directory;
pub mod embedded;
pub mod empty;
pub mod hang;
pub mod ignored;
pub mod job;
pub mod overwrite;
pub mod program;
pub mod recording;
pub mod runtime;
pub mod task;
