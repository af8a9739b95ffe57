//! Classifies the ranks that will never do what others wait for: crashed, exited, stopped, finished or busy elsewhere.

use super::{Activity, Failures, JobState, RankState, SECOND, StandstillRule};
use crate::{
    check::{Kind, Place, calls::FailedCall},
    job::Source,
};

/// The first are the ones that explain most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Raised,
    /// MPI ended it for an error in a call.
    Refused,
    /// By this signal.
    Crashed(u8),
    Aborted,
    /// With its status, if that is known.
    Exited(Option<u8>),
    /// It fell silent, and the launcher ended the others soon after.
    Died,
    /// It fell silent, and the others went on without it.
    Lost,
    Stopped,
    /// Inside a call.
    Frozen,
    Finished,
    NoFile,
    /// It is doing something else.
    Absent(Activity),
}

/// What is known of the job, apart from its trace's end.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub standstill: StandstillRule,
    /// The job is dead, or has outlasted a timeout.
    pub is_past_hope: bool,
    /// It is being judged by one node's files while it runs.
    pub may_lack_nodes: bool,
}

impl Condition {
    pub(crate) fn is_failure(self) -> bool {
        self <= Self::Died
    }

    pub(crate) fn is_stall(self) -> bool {
        (Self::Lost..=Self::Frozen).contains(&self)
    }

    /// Whether it holds others back however short a time they have waited.
    pub(crate) fn is_final(self) -> bool {
        self <= Self::Finished
    }

    /// Whether it is no more than a rank that may have been at work.
    pub(crate) fn is_doubtful(self) -> bool {
        matches!(self, Self::Absent(activity) if !activity.is_idle())
    }

    /// The call that brought the rank into this condition.
    pub(crate) fn failed_call<'a>(self, rank_state: &RankState<'a>) -> Option<FailedCall<'a>> {
        matches!(self, Self::Refused | Self::Crashed(_)).then(|| rank_state.inspector.failed_call())?
    }

    pub(crate) fn kind(self, first: Option<&RankState>) -> Kind {
        match () {
            () if first.is_some_and(|it| self.failed_call(it).is_some()) => Kind::FailedCall,
            () if self.is_stall() => Kind::StalledRank,
            () => Kind::MissingRank,
        }
    }

    /// Where the rank got into this condition, and whether that is inside a call.
    pub(crate) fn place(self, job_state: &JobState, rank_state: &RankState) -> Option<(bool, Place)> {
        let RankState { inspector, life, progress, .. } = *rank_state;
        if let Some(call) = self.failed_call(rank_state) {
            return Some((true, call.place));
        }
        let (is_open, origin) = match (self, &inspector.member.trace.exception, inspector.device_abort) {
            (Self::Raised, Some(it), _) => {
                let line = Source::Line { file: it.file.clone(), line: it.line, function: String::new() };
                let site = if it.file.is_empty() { String::new() } else { line.to_string() };
                return Some((false, Place { call: it.name.clone(), site }));
            }
            (Self::Aborted, _, Some((origin, _))) if inspector.abort.is_none() => (true, origin),
            // It was woken up and has moved on.
            (Self::Stopped, ..) if !life.is_stopped && life.stop.is_some_and(|it| progress > it.begin) => return None,
            _ => rank_state.whereabouts().map(|(is_open, origin, _)| (is_open, origin))?,
        };
        Some((is_open, job_state.inspectors.place(inspector, origin)))
    }
}

/// By rank.
pub(crate) fn conditions(job_state: &JobState, failures: &Failures, known: Circumstances) -> Vec<Option<Condition>> {
    let Circumstances { standstill, is_past_hope, may_lack_nodes } = known;
    let is_subset = job_state.all.iter().any(|it| !it.trace().description.traced_ranks.is_empty());
    let no_file = Some(Condition::NoFile).filter(|_| !job_state.is_live() && !is_subset && !may_lack_nodes);
    let mut conditions = vec![no_file; job_state.inspectors.job.size as usize];

    // Ctrl-C may come at any moment of a long computation.
    let was_interrupted =
        job_state.lives.launcher.is_some_and(|it| it.was_interrupted && !it.was_hung) || job_state.had_ctrl_c();
    let is_still = is_past_hope && standstill.silence_of_job(job_state) >= standstill.limit_ns;
    // A rank may sleep until another has got its work done.
    let is_quietly_working = |it: &RankState| {
        !it.is_waiting()
            && !it.inspector.has_finalized()
            && it.free.is_some_and(|(activity, since)| {
                activity.is_working() && it.life.known_until.since(since) >= standstill.limit_ns
            })
    };
    let has_worker = job_state.all.iter().any(is_quietly_working);
    for it in &job_state.all {
        let is_seen = !it.trace().has_stopped_recording() && !failures.unseen.contains(&it.rank());
        let is_absent = |&(activity, since): &(Activity, _)| match activity.is_idle() {
            true if has_worker => is_still && !was_interrupted,
            true => is_still || it.life.known_until.since(since).saturating_add(SECOND) >= standstill.limit_ns,
            false => is_still && !was_interrupted,
        };
        let absence =
            it.free.filter(is_absent).filter(|_| is_seen && !it.is_waiting()).map(|(it, _)| Condition::Absent(it));
        conditions[it.rank().0 as usize] =
            if it.inspector.has_finalized() { Some(Condition::Finished) } else { absence };
    }
    for failure in failures.stalls.iter().chain(&failures.first) {
        conditions[failure.rank.0 as usize] = Some(failure.condition);
    }
    conditions
}
