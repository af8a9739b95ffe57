//! Many jobs under one directory: their summaries, what they have in common, and which of their traces are kept.

pub mod late_hosts;
pub mod owners;
pub mod policy;
pub mod summaries;

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use late_hosts::HostRow;
use summaries::JobRow;

/// The JSON of `commtrace jobs`.
#[derive(Default, Serialize)]
pub struct Listing {
    pub schema: u32,
    /// The costliest first.
    pub jobs: Vec<JobRow>,
    pub late_hosts: Vec<HostRow>,
    pub notes: Vec<String>,
}

impl Listing {
    pub fn under(roots: &[impl AsRef<Path>], is_wanted: impl Fn(&JobRow) -> bool) -> Result<Self> {
        let mut listing = Self { schema: 1, ..Self::default() };
        for root in roots {
            let found = owners::list(root.as_ref())?;
            listing.jobs.extend(found.jobs.into_iter().filter(&is_wanted));
            listing.notes.extend(found.notes);
        }
        let loss = |row: &JobRow| row.summary.lost_core_hours;
        listing.jobs.sort_by(|one, other| loss(other).total_cmp(&loss(one)).then_with(|| one.path.cmp(&other.path)));
        listing.late_hosts = late_hosts::among(&listing.jobs);
        Ok(listing)
    }
}
