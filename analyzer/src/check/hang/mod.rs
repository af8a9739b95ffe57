//! How a job has ended or is getting on, and whose fault that is. `docs/hangs.md` has the rules.

mod activity;
mod culprits;
mod devices;
mod failures;
mod fate;
mod gates;
mod life;
mod outcome;
mod silence;
mod standing;
mod threads;
mod unexplained;
mod waits;
mod wording;

pub use activity::Activity;
use culprits::Cause;
use failures::Failures;
use fate::{Circumstances, Fate};
pub use outcome::{Conclusion, Outcome};
use silence::Patience;
pub use standing::{Standing, Standings};
pub use waits::{Need, Wait};

use super::finding::Check;
use crate::trace::SIGABRT;

const SECOND: u64 = 1_000_000_000;

/// All that is known of the job's end.
struct Case<'a> {
    standings: &'a Standings<'a>,
    failures: Failures,
    circumstances: Circumstances,
    /// The user's timeout, or the job's own, has run out.
    has_timed_out: bool,
    causes: Vec<Cause>,
}

/// With `is_hung`, the user's own timeout has just run out, and ranks that left no file may be on other nodes.
pub fn conclude(standings: &Standings, is_hung: bool, check: &mut Check) -> Conclusion {
    let job = standings.inspectors.job;
    if let Some(rank) = standings.all.iter().find(|it| it.inspector.has_ended_job_in_order()).map(|it| it.rank().0) {
        check.notes.push(format!("Rank {rank} ended the job with shmem_global_exit(0), so no rank is missed."));
        return Conclusion::finished(job);
    }
    let has_timed_out = is_hung || standings.lives.launcher.is_some_and(|it| it.was_hung);
    let patience = Patience::of(standings);
    let failures = Failures::of(standings, patience, has_timed_out);
    let circumstances = Circumstances {
        patience: if has_timed_out { patience.run_out(standings) } else { patience },
        is_past_hope: has_timed_out || !standings.is_live(),
        may_lack_nodes: is_hung,
    };
    let mut case = Case { standings, failures, circumstances, has_timed_out, causes: Vec::new() };
    if !case.blames_wait_before_failure(&mut check.notes) {
        case.causes = culprits::find(standings, &case.failures, circumstances);
    }
    let unexplained = unexplained::examine(&case, check);
    outcome::conclude(case, unexplained, check)
}

impl Case<'_> {
    /// A rank that gives up after it has long waited, as by a watchdog, is a victim. What it waited for is the cause.
    fn blames_wait_before_failure(&mut self, notes: &mut Vec<String>) -> bool {
        let (standings, first) = (self.standings, &self.failures.first);
        let ranks = Vec::from_iter(first.iter().filter_map(|it| standings.of_rank(it.rank)));
        let has_aborted_device = ranks.iter().any(|it| it.inspector.device_abort.is_some() && !it.streams.is_empty());
        let patience = self.circumstances.patience.until(first.iter().map(|it| it.time).min());
        let patience = if has_aborted_device { patience.run_out(standings) } else { patience };
        let is_fault = |fate| matches!(fate, Fate::Crashed(signal) if signal != SIGABRT);
        if first.is_empty()
            || first.iter().any(|it| is_fault(it.fate))
            || !ranks.iter().all(|it| patience.has_rank_in_standstill(it))
        {
            return false;
        }
        let first = std::mem::take(&mut self.failures.first);
        let circumstances = Circumstances { patience, is_past_hope: true, ..self.circumstances };
        let causes = culprits::find(standings, &self.failures, circumstances);
        // It may have failed for a reason of its own, while the rank that it waited for was in good time. Only work on a
        // device is known to have a watchdog.
        let has_given_up = first.iter().all(|it| it.fate != Fate::Died);
        let has_watchdog = has_given_up && ranks.iter().all(|it| !it.streams.is_empty());
        if !has_aborted_device && !causes.iter().any(|it| has_watchdog || !it.fate.is_some_and(Fate::is_doubtful)) {
            self.failures.first = first;
            return false;
        }
        let (place, rank) = (first[0].fate.place(standings, ranks[0]), first[0].rank.0);
        let what = wording::fate(standings, first[0].fate, Some(ranks[0]), place.as_ref(), first[0].time);
        notes.push(format!("After it had long waited, rank {rank} {what}."));
        (self.circumstances, self.causes, self.has_timed_out) =
            (circumstances, causes, self.has_timed_out || has_given_up);
        true
    }
}
