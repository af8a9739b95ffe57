//! Answers about a job.

mod arrivals;
mod collectives;
mod costs;
mod device_profile;
pub mod diff;
mod ending;
mod findings;
mod notes;
mod profile;
mod protocols;
mod rows;
mod shared_time;
mod slowness;
mod summing;
mod traffic;

pub use rows::*;
