//! The few facts about an attempt by which many jobs are compared, and that outlast its trace.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Identity, Outcome, Report};
use crate::{
    check::{Check, is_over},
    job::{Conclusion, Job},
    units::{share, sum},
};

/// A host is late only if its ranks cost the job this part of its time.
const MIN_COST: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub attempt: usize,
    pub job_id: String,
    #[serde(flatten)]
    pub identity: Identity,
    pub requeued: bool,
    pub start_unix_ns: u64,
    pub duration_ns: u64,
    pub ranks: u32,
    pub cores: u32,
    pub outcome: Outcome,
    /// A job that hangs may still be running too.
    pub running: bool,
    pub healthy: bool,
    /// The parallel efficiency.
    pub efficiency: Option<f64>,
    pub lost_core_hours: f64,
    pub verdict: String,
    pub hosts: Vec<String>,
    pub late_host: Option<LateHost>,
}

/// The one whose ranks caused most of the waiting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LateHost {
    pub host: String,
    /// The costliest of them.
    pub rank: u32,
    pub lost_core_hours: f64,
}

impl JobSummary {
    pub fn of(job: &Job) -> Self {
        let running = !is_over(job);
        let mut report = Report::of(job, &|_, _| {});
        if report.healthy {
            report.heed(&Check::for_export(job, &|_, _| {}));
        }
        let (attempt, cores) = (&job.attempts[job.attempt - 1], job.cores());
        let core_hours = |nanos: f64| nanos * f64::from(cores) / 3.6e12;
        let splits = || report.per_rank.iter().map(|it| it.split);
        let (whole_ns, computing_ns) = (sum(splits().map(|it| it.total_ns())), sum(splits().map(|it| it.computing_ns)));
        let efficiency = report.efficiency.map(|it| it.parallel);
        let used = efficiency.unwrap_or(if whole_ns == 0 { 1.0 } else { share(computing_ns, whole_ns) });
        // In a hang even a rank that computes or sleeps gets nowhere.
        let hung_ns = if report.outcome == Outcome::Hung { Conclusion::of(job, &|_, _| {}).stalled_ns } else { 0 };
        Self {
            attempt: job.attempt,
            job_id: attempt.job_id.clone(),
            identity: attempt.identity.clone(),
            requeued: attempt.requeued,
            start_unix_ns: attempt.start_unix_ns,
            duration_ns: report.duration_ns,
            ranks: report.ranks,
            cores,
            outcome: report.outcome,
            running,
            healthy: report.healthy,
            efficiency,
            lost_core_hours: core_hours(((1.0 - used) * report.active_ns as f64).max(hung_ns as f64)),
            late_host: late_host(&report, whole_ns).map(|(host, rank, cost_ns)| LateHost {
                host,
                rank,
                lost_core_hours: core_hours(cost_ns as f64 / f64::from(report.ranks)),
            }),
            verdict: report.verdict,
            hosts: report.hosts,
        }
    }
}

/// With its costliest rank, and the delay cost of all its ranks.
fn late_host(report: &Report, whole_ns: u64) -> Option<(String, u32, u64)> {
    let hosts = BTreeMap::from_iter(report.per_rank.iter().map(|it| (it.rank, &it.host)));
    let mut costs = BTreeMap::<_, (u32, u64)>::new();
    for cause in &report.root_causes {
        let (_, cost_ns) = costs.entry(*hosts.get(&cause.rank)?).or_insert((cause.rank, 0));
        *cost_ns = cost_ns.saturating_add(cause.cost_ns);
    }
    let (host, (rank, cost_ns)) = costs.into_iter().max_by_key(|(_, (_, cost_ns))| *cost_ns)?;
    let even_share = share(hosts.values().filter(|it| **it == host).count() as u64, hosts.len() as u64);
    // Its share must lie nearer to all than to the even one.
    let stands_out = even_share < 1.0 && share(cost_ns, report.waiting_ns) >= (1.0 + even_share) / 2.0;
    (stands_out && !report.healthy && share(cost_ns, whole_ns) >= MIN_COST).then(|| (host.clone(), rank, cost_ns))
}
