//! Decides whether a job finished, runs, hung, failed or was killed, and words the verdict that every output begins with.

use std::collections::BTreeSet;

use commtrace_format::{Property, TerminationCause};
use itertools::Itertools;

use super::{
    Activity, Case, Cause, Condition, JobState, RankState, SECOND,
    failures::{failure_code, fault_code},
    standstill::MIN_STANDSTILL,
    unexplained::Unexplained,
    wording,
};
use crate::units::sentence;
use crate::{
    check::{Check, Finding, Kind, subject},
    job::{Blame, Conclusion, Job, Nanos, Outcome, Rank},
    trace::Ending,
    units::time,
};

/// Python takes a second or more to shut down once PyTorch is loaded.
const SLOWEST_EXIT: u64 = 10 * SECOND;

impl Conclusion {
    fn new(job: &Job, outcome: Outcome, mut verdict: String) -> Self {
        if job.attempts[job.attempt - 1].requeued && outcome != Outcome::Finished {
            verdict += " It was then requeued.";
        }
        let (attempt, attempts, is_in_order) = (job.attempt, job.attempts.clone(), outcome == Outcome::Finished);
        Self { outcome, verdict, attempt, attempts, stalled_ns: 0, is_in_order, cause: None }
    }

    /// `attempt 1 of 2`, where there are several.
    pub fn which_attempt(&self) -> Option<String> {
        (self.attempts.len() > 1).then(|| format!("attempt {} of {}", self.attempt, self.attempts.len()))
    }

    pub(super) fn finished(job: &Job) -> Self {
        Self::new(job, Outcome::Finished, "The job finished.".into())
    }

    /// Where no call needs to be read to tell.
    pub(in crate::check) fn if_obvious(job: &Job) -> Option<Self> {
        job.launcher_exits.iter().all(|it| !it.was_hung).then_some(())?;
        let mut processes = job.members.iter().map(|member| &member.trace);
        processes
            .all(|it| it.has_succeeded() && !it.functions.iter().any(|it| it.is(Property::AbortsCommunicator)))
            .then(|| Self::finished(job))
    }
}

fn outcome_of(job_state: &JobState, cause: &Cause) -> Outcome {
    let culprits = || cause.finding.culprits.iter().filter_map(|&rank| job_state.of_rank(Rank(rank)));
    let lingers = |it: &RankState| {
        let since_ns = it.life.known_until.since(cause.finding.time);
        match it.finalizing().is_none() && it.inspector.has_process_groups {
            true => since_ns >= SLOWEST_EXIT && it.trace().ending() == Ending::Unfinished,
            false => since_ns >= SECOND && it.inspector.may_have_waited(),
        }
    };
    match cause.condition {
        Some(Condition::Raised) if cause.silence_ns.is_some() && culprits().any(lingers) => Outcome::Hung,
        Some(Condition::Stopped | Condition::Frozen) => Outcome::Hung,
        Some(condition) if condition.is_failure() || cause.silence_ns.is_none() => Outcome::Failed,
        _ => Outcome::Hung,
    }
}

/// A rank that fails with nothing left to communicate is missed by none, but a crash is always a finding.
fn is_finding(job_state: &JobState, cause: &Cause) -> bool {
    let is_through = |it: &RankState| it.inspector.has_finalized() || it.trace().has_stopped_recording();
    let is_through = |&rank: &u32| job_state.of_rank(Rank(rank)).is_some_and(is_through);
    cause.silence_ns.is_some()
        || matches!(cause.condition, Some(Condition::Refused | Condition::Crashed(_)))
        || cause.condition.is_some_and(Condition::is_stall)
        || cause.condition != Some(Condition::Exited(Some(0))) && !cause.finding.culprits.iter().all(is_through)
}

/// What follows "the job".
fn hung(job_state: &JobState, silence_ns: u64) -> String {
    match (job_state.is_live(), time(silence_ns)) {
        (true, time) if silence_ns >= SECOND => format!("has hung for {time}."),
        (true, _) => "hangs.".into(),
        (false, time) if silence_ns >= SECOND => format!("hung, and ended {time} later."),
        (false, _) => "hung.".into(),
    }
}

/// How long ranks have waited in vain since the job was told to end.
fn lingering_ns(job_state: &JobState) -> u64 {
    let is_stuck = |_: &Nanos| job_state.all.iter().any(|it| it.life.is_running && it.is_waiting());
    let interruption = job_state.lives.interruption.filter(is_stuck);
    interruption.map_or(0, |time| time.plus(job_state.lives.lingering_ns).since(time.max(job_state.progress)))
}

/// Calls that return elsewhere need not bring such a wait any nearer to its end.
fn long_waits(case: &Case) -> Option<String> {
    let waiters = case.job_state.all.iter().flat_map(|it| it.waiting().map(move |wait| (it, wait)));
    let length = |&(it, wait): &wording::Waiter| it.life.known_until.since(wait.since);
    let long = Vec::from_iter(waiters.filter(|it| length(it) >= case.circumstances.standstill.limit_ns));
    let (least, (states, _)) =
        (time(long.iter().map(length).min()?), wording::states(case.job_state.inspectors, &long));
    Some(format!(
        "Calls were still returning, but for at least {least} {states}. The trace cannot tell whether that would end."
    ))
}

pub(super) fn conclude(case: Case, unexplained: Unexplained, check: &mut Check) -> Conclusion {
    let (job_state, standstill) = (case.job_state, case.circumstances.standstill);
    let (job, waited_ns) = (job_state.inspectors.job, standstill.silence_of_job(job_state));
    let stalled_ns = case.causes.iter().map(|it| it.stalled_ns).fold(waited_ns.max(lingering_ns(job_state)), u64::max);
    check.findings.extend(case.causes.iter().filter(|it| is_finding(job_state, it)).map(|it| it.finding.clone()));
    // What was sent to a rank that left too early is lost by no fault of the sender's.
    for left in case.causes.iter().filter(|it| it.condition == Some(Condition::Finished)).map(|it| &it.finding.culprits)
    {
        let lost =
            check.findings.iter_mut().filter(|it| it.kind == Kind::UnmatchedMessage && !it.culprits.is_disjoint(left));
        lost.for_each(|it| it.culprits.retain(|rank| left.contains(rank)));
    }
    // A deadlock is certain, and a rank that is absent may not be.
    let first = case.causes.iter().min_by_key(|it| (it.is_doubtful, it.condition.is_none(), it.condition));
    let (outcome, silence_ns, cause) = match (first, &unexplained.hang, failure_code(job_state)) {
        (Some(first), ..) => (outcome_of(job_state, first), first.silence_ns.unwrap_or(0), first.finding.clone()),
        (_, Some((finding, silence_ns)), _) => {
            check.findings.extend((finding.kind == Kind::Hang).then(|| finding.clone()));
            (Outcome::Hung, *silence_ns, finding.clone())
        }
        (.., Some(code))
            if fault_code(job_state).is_some() || !job_state.all.iter().all(|it| it.inspector.has_finalized()) =>
        {
            let what = if fault_code(job_state).is_some() { "a crash" } else { "an error" };
            let mut message =
                format!("the launcher's exit code, {code}, tells of {what}. The trace does not show on which rank.");
            let (clauses, places) = wording::last_places(job_state);
            message.extend((!clauses.is_empty()).then(|| format!(" At the end, {}.", clauses.join("; "))));
            check.findings.push(Finding::new(Kind::MissingRank, job_state.end(), message.clone(), &places));
            // None of those places is known to be the cause.
            (Outcome::Failed, 0, Finding::new(Kind::MissingRank, job_state.end(), message, []))
        }
        _ => return Conclusion { stalled_ns, ..without_cause(&case, &unexplained) },
    };
    let opening = match outcome {
        Outcome::Failed => "The job failed.".into(),
        _ if first.is_some_and(|it| it.is_doubtful) => {
            format!("The job stood still for its last {}.", time(silence_ns))
        }
        _ if first.is_some_and(|it| it.has_heartbeat) => {
            format!("Apart from helper threads, the job {}", hung(job_state, silence_ns))
        }
        _ => format!("The job {}", hung(job_state, silence_ns)),
    };
    let limit = time_limit(job_state).filter(|_| outcome == Outcome::Hung);
    let limit = limit.map_or(String::new(), |it| format!(" It ended at its time limit of {it}."));
    let verdict = format!("{opening} {}{limit}", cause.message);
    let blame = Blame { site: cause.sites.first().cloned(), message: cause.message, culprits: cause.culprits };
    Conclusion { stalled_ns, cause: Some(blame), ..Conclusion::new(job, outcome, verdict) }
}

fn without_cause(case: &Case, unexplained: &Unexplained) -> Conclusion {
    let (job_state, job) = (case.job_state, case.job_state.inspectors.job);
    let seen = || job_state.all.iter().filter(|it| !case.failures.unseen.contains(&it.rank()));
    let has_succeeded = seen().all(|it| it.trace().has_succeeded());
    if has_succeeded && case.failures.unseen.is_empty() {
        Conclusion::finished(job)
    } else if has_succeeded {
        Conclusion::new(job, Outcome::Finished, "The ranks whose trace is whole finished.".into())
    } else if !job_state.is_live() && !case.has_timed_out && seen().all(|it| it.trace().pulses.is_empty()) {
        let verdict = "The job did not finish. Its trace has no pulse, so it cannot tell whether the job hung.";
        Conclusion::new(job, Outcome::Killed, verdict.into())
    } else {
        unfinished(case, unexplained)
    }
}

/// What a job whose calls have stopped returning leaves open.
fn doubt_about_silence(job_state: &JobState, unexplained: &Unexplained, has_unclear_wait: bool) -> Option<String> {
    let is_working = job_state.all.iter().any(|it| it.activity() == Some(Activity::Computing));
    match () {
        () if unexplained.has_unseen => Some("Part of the job is not in this trace, so it cannot tell why.".into()),
        () if has_unclear_wait => None,
        () if is_working => Some("The trace cannot tell an endless loop from long work.".into()),
        () => Some("The trace cannot tell whether that is a hang.".into()),
    }
}

/// Of a job that still runs or was ended from outside, with no rank to blame.
fn unfinished(case: &Case, unexplained: &Unexplained) -> Conclusion {
    let (job_state, job) = (case.job_state, case.job_state.inspectors.job);
    let doing = wording::activities(job_state).into_iter().chain([unexplained.states.clone()]);
    let doing = doing.filter(|it| !it.is_empty()).join("; ");
    let doing = if doing.is_empty() { doing } else { format!(": {doing}") };
    let (is_live, quiet_ns) = (job_state.is_live(), job_state.end().since(job_state.progress));
    let is_quiet = quiet_ns >= MIN_STANDSTILL;
    let is_suspended = is_live && job_state.all.iter().all(|it| it.life.is_stopped || !it.life.is_running);
    let at_limit = time_limit(job_state).map(|it| format!("The job was ended at its time limit of {it}"));
    let interruption = at_limit.or_else(|| interruption(job_state));
    let was_interrupted = interruption.is_some();
    let (outcome, opening) = match interruption {
        _ if case.has_timed_out => (Outcome::Hung, "The job ran into its timeout".into()),
        Some(words) => (Outcome::Killed, words),
        None if is_suspended => (Outcome::Running, "The job is suspended, as by Ctrl-Z or a scheduler".into()),
        None if is_live => (Outcome::Running, "The job is running".into()),
        None => (Outcome::Killed, "The job was killed from outside".into()),
    };
    let unclear = unclear_loops(job_state).or_else(|| long_waits(case).filter(|_| !is_quiet));
    let mut sentences = vec![match (is_quiet, outcome) {
        (true, Outcome::Running) => format!("{opening}. No call has returned for {}{doing}.", time(quiet_ns)),
        (true, _) => format!("{opening}. No call had returned for {}{doing}.", time(quiet_ns)),
        (false, Outcome::Killed) if unclear.is_none() => format!("{opening} while it was making progress."),
        (false, Outcome::Running) if unclear.is_none() && !is_suspended => format!("{opening}, and making progress."),
        (false, _) => format!("{opening}."),
    }];
    if is_quiet || case.has_timed_out {
        sentences.extend(doubt_about_silence(job_state, unexplained, unclear.is_some()));
    }
    let is_in_order = outcome == Outcome::Running && !is_suspended && !is_quiet && unclear.is_none();
    sentences.extend(unclear);
    let is_hydra = job_state.all.iter().flat_map(|it| &it.trace().world).any(|it| it.runtime.contains("MPICH"));
    if outcome == Outcome::Killed && is_hydra && job.size > 1 && !was_interrupted {
        sentences
            .push("If one rank died and MPICH's launcher ended the rest at once, that would look the same.".into());
    }
    Conclusion { is_in_order, ..Conclusion::new(job, outcome, sentences.join(" ")) }
}

/// The limit, if it ended the job.
fn time_limit(job_state: &JobState) -> Option<String> {
    job_state.inspectors.job.exceeded_time_limit_ns().filter(|_| !job_state.is_live()).map(time)
}

fn interruption(job_state: &JobState) -> Option<String> {
    if job_state.lives.launcher.is_some_and(|it| it.was_interrupted) || job_state.had_ctrl_c() {
        return Some("The job was interrupted by Ctrl-C or SIGINT".into());
    }
    let signal = job_state.all.iter().map(RankState::trace).find_map(|it| match it.termination?.cause {
        TerminationCause::Signal(signal) if it.interruption().is_some() => Some(signal),
        _ => None,
    });
    let by = signal.map_or("a signal".into(), wording::signal);
    job_state.lives.interruption.map(|_| format!("The job was ended from outside by {by}"))
}

fn unclear_loops(job_state: &JobState) -> Option<String> {
    let of_rank = |it: &RankState| {
        let is_long = |since| it.life.last_sign.since(since) >= MIN_STANDSTILL;
        let retries = it.inspector.operations.retries.filter(|(_, span)| is_long(span.begin) && !is_long(span.end));
        it.unclear_loop.filter(|_| is_long(it.inspector.progress.rank.last)).or(retries.map(|(origin, _)| origin))
    };
    let loops = || job_state.all.iter().filter_map(|it| Some((it, of_rank(it)?)));
    let (first, origin) = loops().next()?;
    let ranks = subject(&BTreeSet::from_iter(loops().map(|(it, _)| it.rank().0)), "polls", "poll");
    let place = job_state.inspectors.place(first.inspector, origin);
    Some(sentence(format!(
        "{ranks} in vain, as in {place}. The trace cannot tell whether that loop works or only waits."
    )))
}
