//! What makes the job slow, in sentences, each with the time at stake. `docs/waiting.md` lists the evidence for each.

mod delays;
mod messages;
mod wording;

use std::cmp::Reverse;

use commtrace_format::{Action, Milestone, ProfilerEvent};

use super::{Blame, Links, Split};
use crate::{
    job::Job,
    report::{Finding, Profile, Report, rows::Outcome},
    units::{share, sum, time, whole_percent},
    waits::RankSummary,
};

const MAX_FINDINGS: usize = 5;
/// Less time than this is no evidence of anything.
const MIN_STAKE_NS: u64 = 1_000_000;
/// The least shares of the ranks' time that are worth a finding: for a definite fault, for a passing or scattered one,
/// and for communication that has no fault.
const FAULT: f64 = 0.05;
const DISTURBANCE: f64 = 0.10;
const BURDEN: f64 = 0.25;

pub(crate) struct Evidence<'a> {
    pub job: &'a Job,
    pub profiles: &'a [Profile<'a>],
    pub summaries: &'a [RankSummary],
    pub blame: &'a Blame<'a>,
    pub links: &'a Links<'a>,
    /// The time, over all ranks, in which waits could be seen.
    pub seen_ns: u64,
}

struct Judge<'a> {
    report: &'a Report,
    evidence: &'a Evidence<'a>,
    /// Over the ranks that communicate, of which there are `ranks`.
    whole: Split,
    ranks: u64,
    findings: Vec<Finding>,
}

pub(crate) fn give(report: &mut Report, evidence: &Evidence) {
    let splits = || report.per_rank.iter().map(|row| row.split).filter(|split| split.total_ns() > 0);
    // A third each, so that their total cannot overflow.
    let [computing_ns, transfer_ns, waiting_ns] =
        [|it: Split| it.computing_ns, |it: Split| it.transfer_ns, |it: Split| it.waiting_ns]
            .map(|part| sum(splits().map(part)).min(u64::MAX / 3));
    let whole = Split { computing_ns, transfer_ns, waiting_ns };
    let mut judge = Judge { report, evidence, whole, ranks: splits().count() as u64, findings: Vec::new() };
    // Each takes its waiting from what those before it have left.
    judge.late_start();
    judge.shared_cores();
    let taking_turns = judge.late_ranks();
    judge.slow_hosts();
    judge.slow_calls();
    judge.idle_ranks();
    judge.idle_role();
    judge.blocked_sends();
    judge.scattered_waiting(taking_turns);
    judge.small_messages();
    judge.transfer();
    judge.findings.sort_by_key(|finding| Reverse(finding.time_ns));
    judge.findings.truncate(MAX_FINDINGS);
    let (verdict, healthy) =
        judge.findings.first().map_or_else(|| judge.without_findings(), |first| (first.message.clone(), false));
    let findings = judge.findings;
    report.findings.splice(..0, findings);
    (report.verdict, report.healthy) = (verdict, healthy);
}

impl Judge<'_> {
    fn add(&mut self, kind: &'static str, time_ns: u64, ranks: Vec<u32>, site: Option<&str>, message: String) {
        self.findings.push(Finding { kind, message, time_ns: Some(time_ns), ranks, site: site.map(String::from) });
    }

    fn has(&self, kinds: &[&str]) -> bool {
        self.findings.iter().any(|finding| kinds.contains(&finding.kind))
    }

    /// Its share of the time of so many ranks, if that is at least `least`.
    fn matters(&self, time_ns: u64, ranks: u64, least: f64) -> Option<String> {
        let share = share(time_ns, (self.evidence.seen_ns / self.ranks.max(1)).saturating_mul(ranks));
        (time_ns >= MIN_STAKE_NS && share >= least).then(|| whole_percent(share))
    }

    /// A helper thread may wait all the time at no cost, so only the waiting of the ranks' main locations is at stake,
    /// and of that only what no finding has yet.
    fn stake(&self, waiting_ns: u64) -> u64 {
        waiting_ns.min(self.whole.waiting_ns.saturating_sub(sum(self.findings.iter().filter_map(|it| it.time_ns))))
    }

    /// Where much of the run may be waiting that cannot be seen.
    fn blind_spot(&self) -> Option<String> {
        let Evidence { profiles, summaries, .. } = self.evidence;
        let part = |time_ns| {
            Some(share(time_ns, self.whole.total_ns()).min(1.0)).filter(|&it| it >= DISTURBANCE).map(whole_percent)
        };
        let in_files =
            profiles.iter().map(|it| it.member.clock.duration(it.busy(|action| action == Action::FileAccess)));
        let polling = summaries.iter().filter_map(|it| it.usage).map(|usage| usage.loose_polls_ns - usage.idle_ns);
        let is_untimed = |Profile { member, totals, .. }: &Profile| {
            let is_off = member.trace.profiler_events.iter().any(|it| matches!(it, ProfilerEvent::TimersOff(_)));
            totals.device.out_of_step + totals.device.overwritten > 0
                || is_off && totals.device.untimed_count > 0
                || member.trace.reached(Milestone::ProfilerWithoutMemory)
        };
        if profiles.iter().any(is_untimed) {
            return Some("some work on the GPUs has only enqueue times, so its waits cannot be seen".into());
        }
        let through_futures = |it: &Profile| it.totals.process_groups.without_wait > it.calls(false) / 10;
        if profiles.iter().any(through_futures) {
            return Some("many operations are waited for through their futures, in which waits cannot be seen".into());
        }
        if let Some(part) = part(sum(in_files)) {
            return Some(format!("{part} of the run is file I/O, in which waits cannot be seen"));
        }
        part(sum(polling))
            .map(|part| format!("for {part} of the run the ranks poll with pauses, which may be work or waiting"))
    }

    /// With whether the job is healthy.
    fn without_findings(&self) -> (String, bool) {
        let (report, Split { computing_ns, transfer_ns, waiting_ns }) = (self.report, self.whole);
        let [computing, transfer, waiting] =
            [computing_ns, transfer_ns, waiting_ns].map(|it| whole_percent(share(it, self.whole.total_ns())));
        let split = format!("spend {computing} of the run computing, {transfer} in transfer and {waiting} waiting");
        let doubt = match self.blind_spot() {
            _ if self.ranks == 0 && self.evidence.job.unrecorded().next().is_some() => {
                "No communication was recorded, and the notes say what is left out.".into()
            }
            _ if self.ranks == 0 => "The job does not communicate.".into(),
            _ if report.efficiency.is_none() => {
                "Only enqueue times are known, so waiting on the GPUs cannot be seen.".into()
            }
            Some(spot) => format!("Nothing stands out, but {spot}."),
            _ if report.outcome == Outcome::Running && report.missing_ranks.is_empty() => {
                return (format!("So far it is healthy: its ranks {split}."), true);
            }
            _ if !report.complete => format!("Nothing stands out in the part that was traced: its ranks {split}."),
            _ if share(computing_ns, self.whole.total_ns()) < 1.0 - BURDEN - DISTURBANCE => {
                let time = time(transfer_ns + waiting_ns);
                return (format!("Nothing stands out: communication takes only {time} over all ranks."), true);
            }
            _ => return (format!("The job is healthy: its ranks {split}."), true),
        };
        (doubt, false)
    }
}
