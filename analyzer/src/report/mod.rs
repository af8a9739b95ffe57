//! The report on a job: its profile, its traffic, why it is slow, and how it differs from another run.

mod arrivals;
mod callers;
mod collectives;
mod communicators;
mod costs;
mod device_profile;
pub mod diff;
mod ending;
mod findings;
mod indexed;
mod job_summary;
mod network;
mod notes;
pub mod predict;
mod process_groups;
mod profile;
mod protocols;
mod rows;
mod shared_time;
mod slowness;
mod summing;
mod traffic;

pub use job_summary::{JobSummary, LateHost};
pub use network::PortRow;
pub(crate) use profile::{Profile, Totals};
pub use rows::*;
pub(crate) use slowness::{Blame, Slowness};
pub(crate) use traffic::Matches;
