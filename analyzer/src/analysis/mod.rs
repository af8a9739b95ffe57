//! Answers about a job.

mod arrivals;
mod collectives;
mod device_profile;
mod findings;
mod notes;
mod profile;
mod protocols;
pub mod report;
mod summing;
mod traffic;
