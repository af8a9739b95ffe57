//! Why a job hangs, and whether it is correct. `docs/check.md` says what is looked for.
//!
//! What needs only the calls is found in one pass, with memory for what is in flight. What needs their order is found in
//! the task graph.

mod calls;
mod finding;
mod graph;
mod hang;
mod rules;

pub(crate) use calls::{CollectiveChecker, Inspector, Messages};
use calls::{Inspectors, LastProgress};
pub use finding::{Check, Coverage, Finding, Kind, Severity};
use finding::{Occurrence, Occurrences, Place, named, subject};
use hang::JobState;
pub use hang::{Activity, Awaited, RankStatus, State, Status};
use rules::Rule;

pub use crate::job::{Conclusion, Outcome};
use crate::{
    job::{Job, Parts, Progress, Rank},
    ops::Rules,
    replay::{Replay, Replayer, Resumption, replay_alone, shards_for},
    saved::{self, Saved},
    team::Team,
    units::name_ranks,
};
use commtrace_format::Layer;

const MAX_EXPORTED_CALLS: u64 = 1_000_000;
const TASKS_LEFT_OUT: &str = "The trace is long, so memory conflicts, declared results, potential deadlocks and message \
                              races were not looked for; `commtrace check` does that.";

/// How far to look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Everything,
    /// All that does without the task graph.
    Calls,
    /// The same, of a job that has outlasted the user's timeout, and whose other ranks may be out of sight.
    Hung,
}

/// While a rank runs, an answer depends on when it is asked for.
pub(crate) fn may_be_indexed(job: &Job) -> bool {
    job.has_index() && is_over(job)
}

pub(crate) fn is_over(job: &Job) -> bool {
    // A job that ends meanwhile may have been seen running.
    *job.was_over.get_or_init(|| hang::is_over(job))
}

/// `None` unless the job is running, and a later reading could go on from this one.
pub(crate) fn resumption<'a>(job: &'a Job, name: &'static str, settings: u64) -> Option<Resumption<'a>> {
    (!may_be_indexed(job)).then(|| Resumption::of(job, name, settings))?
}

fn inspect<T>(
    job: &Job,
    progress: Progress,
    then: impl FnOnce(&Inspectors, &mut Messages, &CollectiveChecker) -> T,
) -> T {
    let collectives = CollectiveChecker::new(job);
    let replayed = replay_alone(job, progress, |member| Inspector::new(job, &collectives, member), Messages::default);
    then(&Inspectors { job, all: replayed.observers }, &mut Messages::merge(replayed.sinks), &collectives)
}

impl Depth {
    /// As far as an export can look without taking much longer.
    pub(crate) fn for_export(job: &Job) -> Self {
        if job.calls() <= MAX_EXPORTED_CALLS { Self::Everything } else { Self::Calls }
    }

    /// `None` where the answer may be another the next time.
    fn index_name(self, job: &Job) -> Option<&'static str> {
        (self != Self::Hung && may_be_indexed(job)).then_some(if self == Self::Everything {
            "check"
        } else {
            "check-calls"
        })
    }
}

impl Conclusion {
    /// A job keeps the first that is drawn, so that all outputs of one command agree.
    pub fn of<'a>(job: &'a Job, progress: Progress) -> &'a Self {
        if job.conclusion.get().is_none() {
            match Self::if_obvious(job) {
                Some(conclusion) => _ = job.conclusion.set(conclusion),
                None => _ = Check::of(job, Depth::Calls, progress),
            }
        }
        job.conclusion.wait()
    }
}

impl Check {
    pub fn for_export(job: &Job, progress: Progress) -> Self {
        Self::of(job, Depth::for_export(job), progress)
    }

    /// What [`Self::for_export`] leaves out, if anything.
    pub fn left_out_of_export(job: &Job) -> Option<&'static str> {
        (Depth::for_export(job) == Depth::Calls).then_some(TASKS_LEFT_OUT)
    }

    pub fn of(job: &Job, depth: Depth, progress: Progress) -> Self {
        Self::from_index(job, depth).unwrap_or_else(|| Self::work_out(job, depth, progress))
    }

    fn work_out(job: &Job, depth: Depth, progress: Progress) -> Self {
        let (mut collectives, mut resumption) = (CollectiveChecker::new(job), resumption(job, "check-so-far", 0));
        let (state, team) = (resumption.as_mut().and_then(|it| it.state.take()), Team::default());
        let mut input = state.as_deref();
        input.iter_mut().try_for_each(|input| collectives.restore(input)).expect(saved::RESTORES);
        let shards = resumption.as_ref().map_or_else(|| shards_for(&team), |it| it.shards);
        let new_inspector = |member| Inspector::new(job, &collectives, member);
        let mut replayer = Replayer::new(job, team, shards, new_inspector, Messages::default);
        if let Some(input) = &mut input {
            saved::restore_all(replayer.watchers(), input)
                .and_then(|()| replayer.resume(input))
                .expect(saved::RESTORES);
        }
        while !replayer.has_ended() {
            if let Some(resumption) = &mut resumption {
                resumption.save_if_due(replayer.horizon(), |out| {
                    collectives.save(out);
                    saved::save_all(replayer.watchers(), out);
                    replayer.can_be_resumed().then(|| replayer.save(out))
                });
            }
            replayer.round(progress);
        }
        let Replay { observers, sinks, .. } = replayer.finish();
        Self::from_replay(job, depth, &collectives, observers, sinks, progress)
    }

    pub(crate) fn from_index(job: &Job, depth: Depth) -> Option<Self> {
        let check: Self = job.read_index(depth.index_name(job)?)?;
        check.conclusion.iter().for_each(|conclusion| _ = job.conclusion.set(conclusion.clone()));
        Some(check)
    }

    /// From a replay of the whole job, which other analyses may have shared. The task graph takes another.
    pub(crate) fn from_replay<'a>(
        job: &'a Job,
        depth: Depth,
        collectives: &CollectiveChecker,
        inspectors: Vec<Inspector<'a>>,
        sinks: Vec<Messages>,
        progress: Progress,
    ) -> Self {
        let (mut check, index_name) = (Self::new(), depth.index_name(job));
        let partial = {
            let (inspectors, messages) = (&Inspectors { job, all: inspectors }, &mut Messages::merge(sinks));
            collectives.conclude(&inspectors.all, &mut check);
            calls::conclude_faults(inspectors, &mut check);
            calls::conclude_leaks(inspectors, &mut check);
            messages.conclude(inspectors, &mut check);
            let conclusion = hang::conclude(&JobState::of(inspectors, messages), depth == Depth::Hung, &mut check);
            check.conclusion = Some(job.conclusion.get_or_init(|| conclusion).clone());
            let is_partial = |&rank: &u32| inspectors.of(Rank(rank)).is_none_or(|it| !it.is_whole);
            (0..job.size).filter(is_partial).collect::<Vec<_>>()
        };
        match depth {
            Depth::Everything => graph::check_trace(job, partial.is_empty(), progress, &mut check),
            Depth::Calls => check.notes.push(TASKS_LEFT_OUT.into()),
            Depth::Hung => {}
        }
        if !partial.is_empty() && depth != Depth::Hung {
            check.notes.push(format!(
                "The trace of {} is missing or has gaps, or a collective failed there, so what depends on it is skipped.",
                name_ranks(&partial)
            ));
        }
        if job.layers().iter().any(Layer::enqueues) && depth != Depth::Hung {
            check.notes.push("The inside of an NCCL, RCCL or HCCL collective is opaque to a trace, so its memory and its result are not checked.".into());
        }
        let separate_worlds =
            job.separate_worlds().map(|it| Finding::new(Kind::SeparateWorlds, Default::default(), it, []));
        check.findings.extend(separate_worlds);
        check.notes.extend(job.unrecorded());
        // A finding about another library's calls has nothing to do with MPI's standard.
        if job
            .layers()
            .iter()
            .map(Rules::of)
            .all(|it| it.has_datatypes || it.is_transport || it.is_program || it.has_generic_collective)
            && job.layers().iter().any(|it| Rules::of(it).has_datatypes)
        {
            for finding in check.findings.iter_mut().filter(|it| it.rule.is_none()) {
                finding.rule = Rule::of_kind(finding.kind).map(|rule| rule.sentence().into());
            }
        }
        job.sources.store();
        let check = check.sorted();
        index_name.inspect(|name| job.write_index(name, &check, &mut Parts::default()));
        check
    }
}
