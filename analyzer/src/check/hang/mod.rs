//! How a job has ended or is getting on, and whose fault that is. `docs/hangs.md` has the rules.

mod activity;
mod conditions;
mod culprits;
mod devices;
mod failures;
mod gates;
mod life;
mod outcome;
mod rank_states;
mod standstill;
mod status;
mod threads;
mod unexplained;
mod waits;
mod wording;

pub use activity::Activity;
use conditions::{Circumstances, Condition};
use culprits::Cause;
use failures::Failures;
use gates::{Gate, Gates};
pub(crate) use life::is_over;
pub(crate) use rank_states::JobState;
use rank_states::RankState;
use standstill::StandstillRule;
pub use status::{Awaited, RankStatus, State, Status};
use waits::{Dependency, Wait};

use super::{Check, Finding, Kind};
use crate::{
    job::{Conclusion, Rank},
    ops::argument_of,
    trace::SIGABRT,
};

const SECOND: u64 = 1_000_000_000;

/// All that is known of the job's end.
struct Case<'a> {
    job_state: &'a JobState<'a>,
    failures: Failures,
    circumstances: Circumstances,
    /// The user's timeout, or the job's own, has run out.
    has_timed_out: bool,
    causes: Vec<Cause>,
}

/// With `is_hung`, the user's own timeout has just run out, and ranks that left no file may be on other nodes.
pub(crate) fn conclude(job_state: &JobState, is_hung: bool, check: &mut Check) -> Conclusion {
    let job = job_state.inspectors.job;
    if let Some(rank) = job_state.all.iter().find(|it| it.inspector.has_ended_job_in_order()).map(|it| it.rank().0) {
        check.notes.push(format!("Rank {rank} ended the job with shmem_global_exit(0), so no rank is missed."));
        return Conclusion::finished(job);
    }
    let has_timed_out = is_hung || job_state.lives.launcher.is_some_and(|it| it.was_hung);
    let standstill = StandstillRule::of(job_state);
    let failures = Failures::of(job_state, standstill, has_timed_out);
    let circumstances = Circumstances {
        standstill: if has_timed_out { standstill.run_out(job_state) } else { standstill },
        is_past_hope: has_timed_out || !job_state.is_live(),
        may_lack_nodes: is_hung,
    };
    let mut case = Case { job_state, failures, circumstances, has_timed_out, causes: Vec::new() };
    if !case.blames_wait_before_failure(&mut check.notes) {
        case.causes = culprits::find(job_state, &case.failures, circumstances);
    }
    case.blame_uneven_calls(check);
    case.blame_mismatches(check);
    let unexplained = unexplained::examine(&case, check);
    outcome::conclude(case, unexplained, check)
}

impl Case<'_> {
    /// After an extra or a skipped collective, the ranks that finish first or wait elsewhere need not be at fault.
    fn blame_uneven_calls(&mut self, check: &mut Check) {
        for cause in self.causes.iter_mut().filter(|it| matches!(it.condition, None | Some(Condition::Finished))) {
            let involves = |it: &&Finding| cause.finding.ranks.is_superset(&it.ranks);
            let Some(uneven) = check.uneven_calls.iter().find(involves) else { continue };
            let follows = std::mem::replace(&mut cause.finding, uneven.clone());
            check.findings.retain(|it| it.message != uneven.message);
            if follows.kind == Kind::Deadlock || follows.culprits == uneven.culprits {
                check.findings.push(Finding { culprits: uneven.culprits.clone(), ..follows });
            }
        }
    }

    /// gloo aborts or throws on a rank that gets more than it expects, which need not be the rank at fault.
    fn blame_mismatches(&mut self, check: &mut Check) {
        for cause in self.causes.iter_mut().filter(|it| it.condition.is_some_and(Condition::is_failure)) {
            let mismatch_of = |&rank: &u32| {
                let rank_state = self.job_state.of_rank(Rank(rank)).filter(|it| it.inspector.has_process_groups)?;
                let (group, number) = rank_state.waiting().find_map(|wait| wait.collective)?;
                check.mismatches.iter().find(|it| it.0 == group.0 && it.1 <= number).map(|it| &it.2)
            };
            let mismatches = Option::<Vec<_>>::from_iter(cause.finding.culprits.iter().map(mismatch_of));
            let Some(&mismatch) = mismatches.as_ref().and_then(|it| it.first()) else { continue };
            check.notes.push(format!(
                "This followed from the collective on which the ranks disagree: {}",
                cause.finding.message
            ));
            check.findings.retain(|it| it.message != mismatch.message);
            cause.finding = mismatch.clone();
        }
    }

    /// A rank that gives up after it has long waited, as by a watchdog, is a victim. What it waited for is the cause.
    fn blames_wait_before_failure(&mut self, notes: &mut Vec<String>) -> bool {
        let (job_state, first) = (self.job_state, &self.failures.first);
        let ranks = Vec::from_iter(first.iter().filter_map(|it| job_state.of_rank(it.rank)));
        let has_aborted_device = ranks.iter().any(|it| it.inspector.device_abort.is_some() && !it.streams.is_empty());
        // PyTorch throws when its timeout has run out, and gloo also when a partner has gone.
        let have_thrown = ranks.iter().all(|it| it.inspector.has_thrown());
        let standstill = self.circumstances.standstill.until(first.iter().map(|it| it.time).min());
        let standstill = if has_aborted_device || have_thrown { standstill.run_out(job_state) } else { standstill };
        let is_fault = |it: &failures::Failure| match it.condition {
            Condition::Crashed(signal) => signal != SIGABRT,
            // Other errors may come of a partner's death.
            Condition::Refused => {
                job_state.of_rank(it.rank).and_then(|it| argument_of(it.inspector.failed_call()?.class?)).is_some()
            }
            _ => false,
        };
        if first.is_empty()
            || first.iter().any(is_fault)
            || !have_thrown && !ranks.iter().all(|it| standstill.has_rank_in_standstill(it))
        {
            return false;
        }
        let first = std::mem::take(&mut self.failures.first);
        let circumstances = Circumstances { standstill, is_past_hope: true, ..self.circumstances };
        let causes = culprits::find(job_state, &self.failures, circumstances);
        // It may have failed for a reason of its own, while the rank that it waited for was in good time. Only work on a
        // device and a call that has thrown are known to have a timeout.
        let has_given_up = first.iter().all(|it| it.condition != Condition::Died);
        let has_watchdog = has_given_up && (have_thrown || ranks.iter().all(|it| !it.streams.is_empty()));
        if !has_aborted_device
            && !causes.iter().any(|it| has_watchdog || !it.condition.is_some_and(Condition::is_doubtful))
        {
            self.failures.first = first;
            return false;
        }
        let (place, rank) = (first[0].condition.place(job_state, ranks[0]), first[0].rank.0);
        let what = wording::condition(job_state, first[0].condition, Some(ranks[0]), place.as_ref(), first[0].time);
        notes.push(format!(
            "After it had {}, rank {rank} {what}.",
            if have_thrown { "waited in vain" } else { "long waited" }
        ));
        (self.circumstances, self.causes, self.has_timed_out) =
            (circumstances, causes, self.has_timed_out || has_given_up);
        true
    }
}
