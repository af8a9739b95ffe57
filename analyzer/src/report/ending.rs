//! Puts how a job ended, and what is wrong with it, before how fast it was.

use std::path::PathBuf;

use super::{Finding, Report};
use crate::{
    check::{Check, Severity, Status},
    job::{Conclusion, Outcome},
    trace::Ending,
};

/// Each takes another opening of the trace.
const MAX_EXPLAINED_ATTEMPTS: usize = 5;

impl Report {
    pub(super) fn lead_with(&mut self, conclusion: &Conclusion) {
        let Conclusion { outcome, verdict, stalled_ns, is_in_order, cause, .. } = conclusion;
        let kind = match outcome {
            Outcome::Finished => return,
            Outcome::Hung => "hang",
            Outcome::Failed => "failure",
            Outcome::Running | Outcome::Killed => {
                // The time of a job that stands still says nothing of its speed.
                let is_still = *stalled_ns > self.active_ns / 2 && !is_in_order;
                is_still.then(|| self.forget_speed());
                self.verdict = if is_still { verdict.clone() } else { format!("{verdict} {}", self.verdict) };
                return self.healthy &= is_in_order;
            }
        };
        if self.per_rank.iter().any(|row| row.ending != Ending::Finished) {
            self.forget_speed();
        }
        let ranks = cause.iter().flat_map(|it| &it.culprits).copied().collect();
        let site = cause.as_ref().and_then(|it| it.site.clone());
        self.findings.insert(0, Finding { kind, message: verdict.clone(), time_ns: Some(*stalled_ns), ranks, site });
        (self.verdict, self.healthy) = (verdict.clone(), false);
    }

    /// Nothing else about the speed of such a job matters.
    pub(super) fn lead_with_separate_worlds(&mut self, message: &str) {
        self.forget_speed();
        let finding = Finding { time_ns: Some(self.active_ns), ..Finding::hint("separate_worlds", message.into()) };
        self.findings.insert(0, finding);
        (self.verdict, self.healthy) = (message.into(), false);
    }

    /// Says why the other attempts that did not finish ended, for the newest few of them. `paths` are the trace's.
    pub fn explain_attempts(&mut self, paths: &[PathBuf]) {
        let others = self.attempts.iter_mut().rev().filter(|it| it.failed && it.number != self.attempt);
        for attempt in others.take(MAX_EXPLAINED_ATTEMPTS) {
            attempt.ending = Status::of(paths, Some(attempt.number)).ok().map(|it| it.conclusion.verdict);
        }
        let own = self.attempts.iter_mut().find(|it| it.failed && it.number == self.attempt);
        own.into_iter().for_each(|it| it.ending = Some(self.verdict.clone()));
    }

    fn forget_speed(&mut self) {
        self.findings.retain(|finding| finding.time_ns.is_none());
        (self.efficiency, self.gain_ns) = (None, None);
        self.regions.iter_mut().for_each(|region| region.efficiency = None);
    }

    /// A job is not called healthy next to errors that were found in it.
    pub fn heed(&mut self, check: &Check) {
        let error = check.findings.iter().find(|it| it.severity == Severity::Error);
        if let Some(error) = error.filter(|_| self.healthy) {
            (self.verdict, self.healthy) =
                (format!("Nothing slows the job down, but it is not correct. {}", error.message), false);
        }
    }
}
