//! Answers about a job.

mod notes;
mod profile;
pub mod report;
mod traffic;
