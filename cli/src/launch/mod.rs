//! Starting a job with the library preloaded.

pub mod directory;
pub mod embedded;
pub mod job;
pub mod recording;
