//! Which ranks ended or fell silent before their time, and which of them did so first.

use commtrace_format::{Milestone, StorageEvent, TerminationCause};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Condition, JobState, RankState, SECOND, StandstillRule, life::LINGERING};
use crate::{
    job::{GroupIndex, Nanos, Rank},
    trace::Ending,
};

/// Failures that are closer than this have no order.
const TOGETHER: u64 = SECOND / 10;
/// A program that still communicates this long after an exception has got over it.
const RECOVERY: u64 = 2 * SECOND;
/// Illegal instruction, abort, bus error, arithmetic error and segmentation fault. Launchers give them plain or above 128.
const FAULTS: [i32; 5] = [4, 6, 7, 8, 11];
/// The signals above 3 by which a job is ended from outside. Hydra exits with their plain numbers.
const KILLS: [i32; 7] = [9, 10, 12, 13, 14, 15, 24];

#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub rank: Rank,
    pub condition: Condition,
    pub time: Nanos,
}

pub(crate) struct Failures {
    /// The first, those that came with it, and later ones that are just like it.
    pub first: Vec<Failure>,
    /// Of the ranks that are frozen, stopped or lost.
    pub stalls: Vec<Failure>,
    /// The ranks that went on after their trace ends.
    pub unseen: FxHashSet<Rank>,
}

/// The launcher's exit code, if that tells of a crash.
pub(crate) fn fault_code(job_state: &JobState) -> Option<i32> {
    job_state.lives.launcher?.exit_code.filter(|code| FAULTS.contains(&(code % 128)))
}

/// The launcher's exit code, if that tells of a rank's failure and no launcher or shell gives it for a kill.
pub(crate) fn failure_code(job_state: &JobState) -> Option<i32> {
    let launcher =
        job_state.lives.launcher.filter(|it| !it.was_interrupted && job_state.lives.interruption.is_none())?;
    fault_code(job_state).or(launcher.exit_code.filter(|code| (3..124).contains(code) && !KILLS.contains(code)))
}

/// One that the process itself has noted.
fn own_failure(rank_state: &RankState) -> Option<(Condition, Nanos)> {
    let (inspector, process) = (rank_state.inspector, rank_state.trace());
    let time = |ticks| inspector.member.clock.time(ticks);
    if let Some((_, at)) =
        inspector.device_abort.filter(|_| !rank_state.streams.is_empty() && process.exception.is_none())
    {
        return Some((Condition::Aborted, at));
    }
    if let Some(call) = inspector.failed_call().filter(|it| it.class.is_some() && !rank_state.life.is_here) {
        return Some((Condition::Refused, call.time));
    }
    if process.has_succeeded() || inspector.interruption.is_some() {
        return None;
    }
    let exit = process.milestones.iter().find(|(it, _)| *it == Milestone::Exited).map(|(_, sample)| sample.ticks);
    let ended = process.termination.map(|it| it.at).or(exit).map_or(rank_state.life.last_sign, time);
    let raised =
        process.exception.as_ref().map(|it| time(it.at)).filter(|&at| rank_state.progress.since(at) < RECOVERY);
    match (process.ending(), process.termination.map(|it| it.cause)) {
        _ if raised.is_some() => raised.map(|at| (Condition::Raised, at)),
        (Ending::Aborted, _) => Some((Condition::Aborted, inspector.abort.as_ref().map_or(ended, |it| it.span.begin))),
        (_, Some(TerminationCause::Signal(signal))) => Some((Condition::Crashed(signal), ended)),
        (Ending::Unfinished, _) => None,
        _ => {
            Some((Condition::Exited(process.exit_status().or((!process.has_exited_with_error()).then_some(0))), ended))
        }
    }
}

/// A launcher wakes its ranks up to end them, so a stop of some ranks counts that ended just before the job did.
fn last_stops(job_state: &JobState, has_timed_out: bool) -> Vec<Failure> {
    let (end, is_over) = (job_state.end(), !job_state.is_live());
    let has_succeeded = !has_timed_out && job_state.all.iter().all(|it| it.trace().has_succeeded());
    let stop_of =
        |it: &RankState| it.life.stop.filter(|stop| end.since(stop.end) <= LINGERING && is_over && !has_succeeded);
    let others = job_state.all.iter().filter(|it| stop_of(it).is_none());
    let pause_of = |it: &RankState| it.inspector.progress.rank.longest_pause_ns.max(end.since(it.progress));
    let held_ns = others.map(pause_of).max().unwrap_or(0);
    let stops = job_state.all.iter().filter_map(|it| Some((it.rank(), stop_of(it)?)));
    let stops = stops.filter(|(_, stop)| held_ns >= stop.length() / 2);
    stops.map(|(rank, stop)| Failure { rank, condition: Condition::Stopped, time: stop.begin }).collect()
}

fn stall(rank_state: &RankState) -> Option<(Condition, Nanos)> {
    let stopped = rank_state.life.is_stopped.then_some((Condition::Stopped, rank_state.life.last_sign));
    stopped.or(rank_state.frozen_since.map(|at| (Condition::Frozen, at)))
}

/// Those of the silent ranks whose files have stopped arriving, while they ran on.
fn find_unseen(job_state: &JobState, silent: &[&RankState], standstill: StandstillRule) -> FxHashSet<Rank> {
    let mut passed = FxHashMap::<GroupIndex, u64>::default();
    for it in job_state.all.iter().map(|it| it.inspector).filter(|_| !silent.is_empty()) {
        for (group, &number) in it.passed.iter().filter_map(|(&id, number)| Some((it.member.group_index(id)?, number)))
        {
            passed.entry(group).and_modify(|most| *most = number.max(*most)).or_insert(number);
        }
    }
    let leftovers = job_state.messages.leftovers.iter().filter(|((_, is_send), _)| !is_send && !silent.is_empty());
    let senders = FxHashSet::from_iter(leftovers.filter_map(|((channel, _), it)| {
        let receiver = job_state.inspectors.of(channel.to)?;
        let has_arrived =
            it.ends.iter().any(|(end, is_certain)| *is_certain && !receiver.operations.open.contains_key(&end.serial));
        has_arrived.then_some(channel.from)
    }));
    // No rank gets through `MPI_Finalize` before all have come to it.
    let has_finished_rank = job_state.all.iter().any(|it| it.trace().reached(Milestone::Finalized));
    let went_on = |it: &&&RankState| {
        let (inspector, member) = (it.inspector, it.inspector.member);
        let is_behind =
            |group| inspector.count_on(group).zip(passed.get(&group)).is_some_and(|(own, &most)| own < most);
        // Without the end of its records, the others always seem a little ahead of it.
        match member.trace.has_tail() {
            true => senders.contains(&member.rank) || member.group_indices().any(is_behind),
            false => {
                it.life.due.is_some_and(|due| job_state.progress.since(due) > standstill.limit_ns) || has_finished_rank
            }
        }
    };
    silent.iter().filter(went_on).map(|it| it.rank()).collect()
}

/// The launcher's exit code tells of a fault, but not whose. Hydra ends the others at once, which leaves the one rank
/// that was running its own code while the rest had been waiting.
fn suspect_of_crash<'a>(job_state: &'a JobState, standstill: StandstillRule) -> Option<&'a RankState<'a>> {
    fault_code(job_state)?;
    let [only] = Vec::from_iter(job_state.all.iter().filter(|it| !it.is_waiting()))[..] else { return None };
    let is_alone = job_state.inspectors.job.size == 1;
    let is_seen = !only.trace().has_stopped_recording() && !only.inspector.has_finalized();
    let is_all = job_state.all.len() == job_state.inspectors.job.size as usize;
    (is_alone || is_seen && is_all && standstill.silence_of_job(job_state) >= TOGETHER).then_some(only)
}

/// The ranks that were gone when their launcher ended the others on their host.
fn dead_before_signal<'a>(job_state: &'a JobState) -> Vec<&'a RankState<'a>> {
    let signal =
        |it: &'a RankState| Some((it.inspector.member.host(), it.inspector.member.time_at(it.trace().signalled_at?)?));
    let first_signals = job_state.all.iter().filter_map(signal).into_grouping_map().min();
    let was_gone = |it: &&RankState| {
        // Its launcher knows it by its buffers' files.
        let could_be_noted = !it.trace().storage_events.contains(&StorageEvent::BufferInMemory);
        let signalled = first_signals.get(&it.inspector.member.host());
        has_vanished(it) && could_be_noted && signalled.is_some_and(|&time| it.life.last_sign <= time)
    };
    job_state.all.iter().filter(was_gone).collect()
}

/// It is dead, and neither it nor its launcher has noted why.
fn has_vanished(rank_state: &RankState) -> bool {
    let process = rank_state.trace();
    process.ending() == Ending::Unfinished
        && !(rank_state.life.is_running || process.has_failed() || process.has_stopped_recording())
        && process.signalled_at.is_none()
}

/// gloo throws at once on the ranks that wait for one which dies. They may end too soon for its pulse to be missed.
fn awaited_when_all_threw<'a>(job_state: &'a JobState, failures: &[Failure]) -> Option<&'a RankState<'a>> {
    let (first, mut awaited) = (failures.iter().map(|it| it.time).min()?, FxHashSet::default());
    for it in failures {
        let rank_state = job_state.of_rank(it.rank).filter(|it| it.inspector.has_thrown())?;
        let dependencies = rank_state.waiting().flat_map(|wait| wait.dependencies());
        awaited.extend(dependencies.flat_map(|it| it.ranks.iter().copied()));
    }
    // After a timeout it lives on, until someone ends it.
    let is_silent = |it: &&RankState| has_vanished(it) && it.life.last_sign <= first;
    let is_soon = job_state.all.iter().filter_map(|it| it.waiting().next()).any(|it| first.since(it.since) < RECOVERY);
    awaited
        .into_iter()
        .filter_map(|rank| job_state.of_rank(rank))
        .filter(is_silent)
        .exactly_one()
        .ok()
        .filter(|_| is_soon)
}

impl Failures {
    pub(crate) fn of(job_state: &JobState, standstill: StandstillRule, has_timed_out: bool) -> Self {
        let failure = |it: &RankState, (condition, time)| Failure { rank: it.rank(), condition, time };
        let is_in_time = |it: &Failure| job_state.lives.interruption.is_none_or(|end| it.time < end);
        let own_failures = job_state.all.iter().filter_map(|it| Some(failure(it, own_failure(it)?)));
        let mut all = Vec::from_iter(own_failures.filter(is_in_time));
        let mut stalls = Vec::from_iter(job_state.all.iter().filter_map(|it| Some(failure(it, stall(it)?))));
        stalls.extend(last_stops(job_state, has_timed_out));
        let is_silent = |it: &&RankState| {
            it.life.outlived_ns > 0
                && !it.life.is_stopped
                && !it.inspector.has_finalized()
                && it.trace().signalled_at.is_none()
        };
        let silent = Vec::from_iter(job_state.all.iter().filter(is_silent));
        let unseen = find_unseen(job_state, &silent, standstill);

        // A rank that fails inside a call may only have noticed that its partner is gone.
        let is_own_doing = |it: &&Failure| job_state.of_rank(it.rank).is_some_and(|it| !it.is_waiting());
        let first_own = all.iter().filter(is_own_doing).map(|it| it.time).min();
        let silent = silent.into_iter().filter(|it| !unseen.contains(&it.rank()));
        let first_due = silent.clone().filter_map(|it| it.life.due).min().unwrap_or_default();
        let first_sign =
            silent.clone().map(|it| it.life.last_sign).filter(|&it| it <= first_due).max().unwrap_or_default();
        if first_own.is_none_or(|own| first_due < own) {
            for it in silent.filter(|it| it.life.last_sign <= first_due) {
                match it.life.outlived_ns >= LINGERING || has_timed_out || it.life.is_running {
                    true => stalls.push(failure(it, (Condition::Lost, it.life.last_sign))),
                    false => all.push(failure(it, (Condition::Died, first_sign))),
                }
            }
        }
        let mut dead = dead_before_signal(job_state);
        dead.extend(awaited_when_all_threw(job_state, &all).filter(|_| dead.is_empty() && stalls.is_empty()));
        for it in dead {
            all.retain(|other| other.rank != it.rank());
            stalls.retain(|other| other.rank != it.rank());
            all.push(failure(it, (Condition::Died, it.life.last_sign)));
        }
        if all.is_empty() && stalls.is_empty() {
            let suspect = suspect_of_crash(job_state, standstill);
            all.extend(suspect.map(|it| failure(it, (Condition::Died, it.life.known_until))));
        }
        Self { first: first_of(job_state, all, &stalls), stalls, unseen }
    }
}

fn first_of(job_state: &JobState, mut all: Vec<Failure>, stalls: &[Failure]) -> Vec<Failure> {
    let is_waiting = |it: &Failure| job_state.of_rank(it.rank).is_some_and(RankState::is_waiting);
    // What follows a death or a stall is its consequence.
    let first_loss =
        stalls.iter().chain(all.iter().filter(|it| it.condition == Condition::Died)).map(|it| it.time).min();
    all.retain(|it| it.condition == Condition::Died || !is_waiting(it) || first_loss.is_none_or(|loss| it.time < loss));
    // A rank may close its connections on its way out, before its own exception is noted.
    let has_thrown = |it: &Failure| job_state.of_rank(it.rank).is_some_and(|it| it.inspector.has_thrown());
    let first_own = all.iter().filter(|it| !has_thrown(it)).map(|it| it.time).min();
    all.retain(|it| !has_thrown(it) || first_own.is_none_or(|own| own.since(it.time) > RECOVERY));
    let Some(first) = all.iter().copied().min_by_key(|it| it.time) else { return all };
    let looks = |it: &Failure| {
        (it.condition, job_state.of_rank(it.rank).and_then(|rank_state| it.condition.place(job_state, rank_state)))
    };
    let (first_looks, first_waits) = (looks(&first), is_waiting(&first));
    all.retain(|it| match is_waiting(it) {
        true => first_waits && it.time.since(first.time) < TOGETHER,
        false => {
            it.time.since(first.time) < TOGETHER && it.condition != Condition::Exited(Some(0))
                || looks(it) == first_looks
        }
    });
    all
}
