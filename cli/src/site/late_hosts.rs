//! Hosts that are late in different jobs, which no single trace can show.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_analyzer::units::counted;
use serde::Serialize;

use super::summaries::JobRow;

const MIN_LATE_JOBS: usize = 2;

#[derive(Serialize)]
pub struct HostRow {
    pub host: String,
    pub late_jobs: usize,
    /// Those that it shared with other hosts.
    pub jobs: usize,
    pub programs: usize,
    pub users: usize,
    pub lost_core_hours: f64,
    pub message: String,
}

/// The steps of one job run on the same hosts, so they are no new evidence.
fn job_of(row: &JobRow) -> (&str, Option<&str>, &str) {
    let identity = &row.summary.identity;
    (&row.user, identity.cluster.as_deref(), identity.job.as_deref().unwrap_or(&row.path))
}

/// The costliest first.
pub fn among(jobs: &[JobRow]) -> Vec<HostRow> {
    let mut late = BTreeMap::<&str, (Vec<_>, BTreeSet<_>)>::new();
    for (row, it) in jobs.iter().filter_map(|row| Some((row, row.summary.late_host.as_ref()?))) {
        late.entry(&it.host).or_default().0.push((row, it));
    }
    for row in jobs.iter().filter(|row| row.summary.hosts.len() > 1) {
        for host in &row.summary.hosts {
            late.get_mut(&**host).map(|(_, all)| all.insert(job_of(row)));
        }
    }
    let mut rows = Vec::new();
    for (host, (late, all)) in late {
        let (late_jobs, jobs) = (BTreeSet::from_iter(late.iter().map(|it| job_of(it.0))).len(), all.len());
        if late_jobs < MIN_LATE_JOBS || 2 * late_jobs < jobs {
            continue;
        }
        let programs = BTreeSet::from_iter(late.iter().map(|it| &it.0.summary.identity.program)).len();
        let users = BTreeSet::from_iter(late.iter().map(|it| &it.0.user)).len();
        let is_alike = programs == 1 && BTreeSet::from_iter(late.iter().map(|it| it.1.rank)).len() == 1;
        let doubt = if is_alike { " It always had the same rank, so the program may be the cause." } else { "" };
        let message = format!(
            "Host {host} held the others up in {late_jobs} of its {jobs} jobs on several hosts, from {} of {}.{doubt}",
            counted(programs as u64, "program"),
            counted(users as u64, "user")
        );
        let lost_core_hours = late.iter().map(|it| it.1.lost_core_hours).sum();
        rows.push(HostRow { host: host.into(), late_jobs, jobs, programs, users, lost_core_hours, message });
    }
    rows.sort_by(|one, other| other.lost_core_hours.total_cmp(&one.lost_core_hours));
    rows
}
