//! Why a rank will not do what others wait for.

use super::{
    SECOND,
    activity::Activity,
    failures::Failures,
    silence::Patience,
    standing::{Standing, Standings},
};
use crate::{
    check::finding::{Kind, Place},
    model::Source,
};

/// The first are the ones that explain most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Raised,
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
pub struct Circumstances {
    pub patience: Patience,
    /// The job is dead, or has outlasted a timeout.
    pub is_past_hope: bool,
    /// It is being judged by one node's files while it runs.
    pub may_lack_nodes: bool,
}

impl Fate {
    pub fn is_failure(self) -> bool {
        self <= Self::Died
    }

    pub fn is_stall(self) -> bool {
        (Self::Lost..=Self::Frozen).contains(&self)
    }

    /// Whether it holds others back however short a time they have waited.
    pub fn is_final(self) -> bool {
        self <= Self::Finished
    }

    /// Whether it is no more than a rank that may have been at work.
    pub fn is_doubtful(self) -> bool {
        matches!(self, Self::Absent(activity) if !activity.is_idle())
    }

    pub fn kind(self) -> Kind {
        if self.is_stall() { Kind::StalledRank } else { Kind::MissingRank }
    }

    /// Where it met this fate, and whether that is inside a call.
    pub fn place(self, standings: &Standings, standing: &Standing) -> Option<(bool, Place)> {
        let inspector = standing.inspector;
        let (is_open, origin) = match (self, &inspector.member.trace.exception, inspector.device_abort) {
            (Self::Raised, Some(it), _) => {
                let line = Source::Line { file: it.file.clone(), line: it.line, function: String::new() };
                let site = if it.file.is_empty() { String::new() } else { line.to_string() };
                return Some((false, Place { call: it.name.clone(), site }));
            }
            (Self::Aborted, _, Some((origin, _))) if inspector.abort.is_none() => (true, origin),
            // It was woken up and has moved on.
            (Self::Stopped, ..)
                if !standing.life.is_stopped && standing.life.stop.is_some_and(|it| standing.progress > it.begin) =>
            {
                return None;
            }
            _ => standing.whereabouts().map(|(is_open, origin, _)| (is_open, origin))?,
        };
        Some((is_open, standings.inspectors.place(inspector, origin)))
    }
}

/// By rank.
pub fn fates(standings: &Standings, failures: &Failures, circumstances: Circumstances) -> Vec<Option<Fate>> {
    let Circumstances { patience, is_past_hope, may_lack_nodes } = circumstances;
    let is_subset = standings.all.iter().any(|it| !it.inspector.member.trace.description.traced_ranks.is_empty());
    let no_file = Some(Fate::NoFile).filter(|_| !standings.is_live() && !is_subset && !may_lack_nodes);
    let mut fates = vec![no_file; standings.inspectors.job.size as usize];

    // Ctrl-C may come at any moment of a long computation.
    let was_interrupted = standings.lives.launcher.is_some_and(|it| it.was_interrupted && !it.was_hung)
        || standings.all.iter().any(|it| it.inspector.member.trace.had_ctrl_c());
    let is_still = is_past_hope && patience.silence_of_job(standings) >= patience.limit_ns;
    // A rank may sleep until another has got its work done.
    let is_quietly_working = |it: &Standing| {
        !it.is_waiting()
            && !it.inspector.has_finalized()
            && it.free.is_some_and(|(activity, since)| {
                activity.is_working() && it.life.known_until.since(since) >= patience.limit_ns
            })
    };
    let has_worker = standings.all.iter().any(is_quietly_working);
    for it in &standings.all {
        let is_seen = !it.inspector.member.trace.has_stopped_recording() && !failures.unseen.contains(&it.rank());
        let is_absent = |&(activity, since): &(Activity, _)| match activity.is_idle() {
            true if has_worker => is_still && !was_interrupted,
            true => is_still || it.life.known_until.since(since).saturating_add(SECOND) >= patience.limit_ns,
            false => is_still && !was_interrupted,
        };
        let absence = it.free.filter(is_absent).filter(|_| is_seen && !it.is_waiting()).map(|(it, _)| Fate::Absent(it));
        fates[it.rank().0 as usize] = if it.inspector.has_finalized() { Some(Fate::Finished) } else { absence };
    }
    for failure in failures.stalls.iter().chain(&failures.first) {
        fates[failure.rank.0 as usize] = Some(failure.fate);
    }
    fates
}
