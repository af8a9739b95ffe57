//! Which traces and summaries are kept.

use std::{collections::BTreeMap, time::Duration};

use commtrace_analyzer::PACK_EXTENSION;

use super::summaries::JobRow;

pub struct Policy {
    pub healthy_age: Duration,
    pub max_age: Duration,
    pub summary_age: Duration,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Healthy,
    Old,
    TooLarge,
    /// Its summary goes too.
    Expired,
}

impl Policy {
    /// The jobs whose traces are to go. A running job stays, and so does a pack, which its user has made to keep.
    pub fn apply<'a>(&self, jobs: &'a [JobRow], now_unix_ns: u64) -> Vec<(&'a JobRow, Reason)> {
        let (mut removed, mut by_user) = (Vec::new(), BTreeMap::<_, (u64, Vec<_>)>::new());
        for job in jobs.iter().filter(|it| !it.path.ends_with(&format!(".{PACK_EXTENSION}"))) {
            let age = Duration::from_nanos(now_unix_ns.saturating_sub(job.end_unix_ns));
            let is_over = !job.summary.running;
            match () {
                () if is_over && age >= self.summary_age.max(self.max_age) => removed.push((job, Reason::Expired)),
                () if job.trace_bytes == 0 => {}
                () if is_over && job.summary.healthy && age >= self.healthy_age => removed.push((job, Reason::Healthy)),
                () if is_over && age >= self.max_age => removed.push((job, Reason::Old)),
                () => {
                    let (bytes, kept) = by_user.entry(&job.user).or_default();
                    *bytes = bytes.saturating_add(job.trace_bytes);
                    kept.extend(is_over.then_some(job));
                }
            }
        }
        // Whoever holds most gives way, so that one user's large traces do not push out the others'.
        let mut users = Vec::from_iter(by_user.into_values());
        let mut total = users.iter().fold(0u64, |sum, it| sum.saturating_add(it.0));
        for (_, kept) in &mut users {
            kept.sort_by_key(|it| (it.summary.healthy, std::cmp::Reverse(it.end_unix_ns)));
        }
        while self.max_bytes.is_some_and(|most| total > most) {
            let largest = users.iter_mut().max_by_key(|it| it.0);
            let Some((bytes, job)) = largest.map(|(bytes, kept)| (bytes, kept.pop())) else { break };
            // What a user's running jobs hold beyond that is not the others' to make up for.
            let freed = job.map_or(*bytes, |it| it.trace_bytes);
            (*bytes, total) = (bytes.saturating_sub(freed), total.saturating_sub(freed.max(1)));
            removed.extend(job.map(|it| (it, Reason::TooLarge)));
        }
        removed
    }
}
