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
pub mod report;
mod shared_time;
mod slowness;
mod summing;
mod traffic;
