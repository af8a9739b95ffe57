//! Answers about a job.

mod findings;
mod notes;
mod profile;
mod protocols;
pub mod report;
mod summing;
mod traffic;
