//! Names the cycle of ranks that wait for each other, or the rank that the others wait for in vain.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Activity, Circumstances, Condition, Dependency, Failures, Gate, Gates, JobState, RankState, SECOND, Wait,
    conditions::conditions, waits::Proof, wording, wording::Waiter,
};
use crate::{
    check::{Finding, Kind, Place, named},
    graph::Successors,
    job::Rank,
};

/// A wait shorter than this may be about to end.
const LONG: u64 = SECOND;
const MAX_CAUSES: usize = 100;

/// A finding, with what the verdict needs to know of it.
pub(crate) struct Cause {
    pub finding: Finding,
    /// `None` for a deadlock.
    pub condition: Option<Condition>,
    /// The longest that one of the ranks which wait for it has heard nothing. `None` if none waits.
    pub silence_ns: Option<u64>,
    /// The same, of those that `--hang-timeout` counts as waiting.
    pub stalled_ns: u64,
    /// A rank that it names may have been at work.
    pub is_doubtful: bool,
    /// A rank that waits has a helper thread that goes on.
    pub has_heartbeat: bool,
}

struct Diagnosis<'a> {
    job_state: &'a JobState<'a>,
    failures: &'a Failures,
    circumstances: Circumstances,
    gates: Gates,
    conditions: Vec<Option<Condition>>,
    lists: FxHashMap<(*const Rank, bool, bool), Gate>,
    /// Each wait that counts, with its gate.
    waiters: Vec<(Waiter<'a>, Gate)>,
}

/// Failures and stalls come first.
pub(crate) fn find(job_state: &JobState, failures: &Failures, circumstances: Circumstances) -> Vec<Cause> {
    let first_loss = failures.first.iter().chain(&failures.stalls).map(|it| it.time).min();
    let before_loss = Circumstances { standstill: circumstances.standstill.until(first_loss), ..circumstances };
    let (gates, conditions) = (job_state.gates.clone(), conditions(job_state, failures, before_loss));
    let (lists, waiters) = Default::default();
    let mut diagnosis = Diagnosis { job_state, failures, circumstances, gates, conditions, lists, waiters };
    diagnosis.add_hosts();
    let (stuck, conditions) = (diagnosis.gates.stuck(), &diagnosis.conditions);
    let waits = diagnosis.waiters.iter().map(|((_, wait), _)| wait).filter(|wait| wait.is_waiting);
    let dependencies = waits.flat_map(|wait| wait.dependencies());
    let by_name = dependencies.filter(|it| !it.is_any || it.ranks.len() <= 2).unique_by(|it| it.list_id());
    let named_ranks = FxHashSet::from_iter(by_name.flat_map(|it| it.ranks.iter().copied()));
    // A wildcard that nobody serves is not the fault of a rank that is through, unless that one is missed by name too.
    diagnosis.gates.keep_stuck(&stuck, |gate| match conditions.get(gate as usize).copied().flatten() {
        Some(Condition::Finished) => 2 * u8::from(named_ranks.contains(&Rank(gate))),
        None => 1,
        Some(condition) => 2 + u8::from(condition.is_final()),
    });
    let parents = diagnosis.gates.parents();
    let mut causes = diagnosis.missing_ranks(&parents, before_loss);
    causes.extend(diagnosis.deadlocks(&parents));
    causes
}

impl<'a> Diagnosis<'a> {
    /// A dependency that is not proven counts only for ranks that have ended.
    fn gate_of_dependency(&mut self, dependency: &Dependency, is_proven: bool) -> Gate {
        let key = (dependency.list_id(), dependency.is_any, is_proven);
        *self.lists.entry(key).or_insert_with(|| {
            let has_ended = |rank: &&Rank| self.conditions[rank.0 as usize].is_some_and(Condition::is_final);
            let counted = dependency.ranks.iter().filter(|rank| is_proven || !dependency.is_any && has_ended(rank));
            self.gates.add(dependency.is_any && is_proven, counted.map(|rank| rank.0).collect())
        })
    }

    fn gate_of_ranks(&mut self, is_chosen: impl Fn(Condition) -> bool) -> Gate {
        let chosen = self.conditions.iter().positions(|condition| condition.is_some_and(&is_chosen));
        self.gates.add(false, chosen.map(|rank| rank as Gate).collect())
    }

    fn gate_of_wait(&mut self, rank_state: &RankState, wait: &Wait) -> Gate {
        let is_long = rank_state.life.known_until.since(wait.since) >= LONG;
        let is_standstill = self.circumstances.standstill.is_standstill(rank_state, wait);
        let is_proven = |dependency: &Dependency| match dependency.proof {
            _ if is_standstill => true,
            Proof::None => is_long || !rank_state.life.is_running,
            Proof::LongWait => is_long,
            Proof::Standstill => false,
        };
        let counts = |dependency: &&Dependency| {
            is_proven(dependency) || dependency.proof < Proof::Standstill || rank_state.inspector.is_whole
        };
        let mut operations = Vec::new();
        for dependencies in &wait.operations {
            let gates =
                dependencies.iter().filter(counts).map(|it| self.gate_of_dependency(it, is_proven(it))).collect();
            operations.push(self.gates.add(false, gates));
        }
        self.gates.add(wait.is_any, operations)
    }

    fn add_hosts(&mut self) {
        let Circumstances { standstill, is_past_hope, .. } = self.circumstances;
        // A call that all have entered can still be held up by one that does not go on with it.
        let halted = self.gate_of_ranks(|condition| condition.is_failure() || condition.is_stall());
        let never_finalizing = self.gate_of_ranks(|condition| {
            condition < Condition::Finished || matches!(condition, Condition::Absent(it) if it.is_idle())
        });
        for rank in 0..self.conditions.len() as Gate {
            let rank_state = self.job_state.of_rank(Rank(rank)).filter(|it| !self.failures.unseen.contains(&it.rank()));
            let rank_state = match (self.conditions[rank as usize], rank_state) {
                (None, Some(rank_state)) => rank_state,
                (None, None) => {
                    self.gates.set(rank, false, Vec::new());
                    continue;
                }
                (Some(Condition::Finished), Some(rank_state)) => {
                    let wait = rank_state.finalizing().filter(|wait| standstill.is_standstill(rank_state, wait));
                    self.waiters.extend(wait.map(|wait| ((rank_state, wait), never_finalizing)));
                    continue;
                }
                _ => continue,
            };
            self.waiters.extend(rank_state.streams.iter().map(|(wait, gate)| ((rank_state, wait), *gate)));
            let mut threads = Vec::new();
            for wait in rank_state.waits.iter().filter(|wait| wait.is_waiting) {
                let is_held_up =
                    wait.could_go_on() && standstill.silence_of(rank_state, wait) >= LONG.min(standstill.limit_ns);
                let gate =
                    if is_held_up { self.gates.add(false, vec![halted]) } else { self.gate_of_wait(rank_state, wait) };
                self.waiters.push(((rank_state, wait), gate));
                threads.push(gate);
            }
            // While the job moves, any thread that can go on may help. In a standstill none has that is not at work, nor
            // has a host that waits for its stream.
            let may_help = match rank_state.activity() {
                _ if rank_state.has_unknown_worker && !is_past_hope => true,
                Some(activity) => activity.is_working() || activity != Activity::Locked && !is_past_hope,
                None => false,
            };
            if standstill.has_rank_in_standstill(rank_state) && (!may_help || !rank_state.streams.is_empty()) {
                threads.extend(rank_state.streams.iter().map(|&(_, gate)| gate));
                self.gates.set(rank, false, threads);
            } else if may_help || rank_state.free.is_some() || threads.is_empty() {
                self.gates.set(rank, false, Vec::new());
            } else {
                self.gates.set(rank, true, threads);
            }
        }
    }

    fn waiting_for(&self, parents: &Successors<()>, roots: impl Iterator<Item = Gate>) -> Vec<Waiter<'a>> {
        let (mut is_found, mut next) = (vec![false; self.gates.count()], Vec::from_iter(roots));
        while let Some(gate) = next.pop() {
            let above = parents.of(gate).iter().map(|&(parent, ())| parent);
            next.extend(above.filter(|&parent| !std::mem::replace(&mut is_found[parent as usize], true)));
        }
        self.waiters.iter().filter(|&&(_, gate)| is_found[gate as usize]).map(|&(waiter, _)| waiter).collect()
    }

    fn cause(&self, finding: Finding, condition: Option<Condition>, waiters: &[Waiter]) -> Cause {
        let silence = |&(rank_state, wait): &Waiter| self.circumstances.standstill.silence_of(rank_state, wait);
        let counts = |(_, wait): &&Waiter| wait.is_waiting || condition.is_some_and(Condition::is_stall);
        let ranks =
            waiters.iter().map(|(rank_state, _)| rank_state.rank().0).chain(finding.culprits.iter().copied()).collect();
        let has_busy_loop =
            !condition.is_some_and(Condition::is_failure) && waiters.iter().any(|(_, wait)| wait.may_be_working);
        let message = finding.message + if has_busy_loop { wording::BUSY_LOOP } else { "" };
        Cause {
            finding: Finding { ranks, message, ..finding },
            condition,
            is_doubtful: has_busy_loop || condition.is_some_and(Condition::is_doubtful),
            has_heartbeat: waiters.iter().any(|(rank_state, _)| rank_state.has_heartbeat()),
            silence_ns: waiters.iter().map(silence).max(),
            stalled_ns: waiters.iter().filter(counts).map(silence).max().unwrap_or(0),
        }
    }

    fn missing_ranks(&self, parents: &Successors<()>, before_loss: Circumstances) -> Vec<Cause> {
        let (job_state, mut by_condition) = (self.job_state, BTreeMap::<_, BTreeSet<u32>>::new());
        for (rank, condition) in (0..).zip(&self.conditions).filter_map(|(rank, condition)| Some((rank, (*condition)?)))
        {
            if condition < Condition::Finished || !parents.of(rank).is_empty() {
                let place = job_state.of_rank(Rank(rank)).and_then(|it| condition.place(job_state, it));
                by_condition.entry((condition, place)).or_default().insert(rank);
            }
        }
        let mut causes = Vec::new();
        for ((condition, place), culprits) in by_condition.into_iter().take(MAX_CAUSES) {
            let waiters = self.waiting_for(parents, culprits.iter().copied());
            let first = culprits.first().and_then(|&rank| job_state.of_rank(Rank(rank)));
            let is_through_or_culprit =
                |it: &RankState| it.inspector.has_finalized() || culprits.contains(&it.rank().0);
            let is_last_at_work =
                || job_state.all.iter().all(is_through_or_culprit) && culprits.len() < job_state.all.len();
            let is_cause = match condition {
                _ if condition.is_failure() => true,
                // If it has all of its records here, its files are not what is lost.
                Condition::Lost => !waiters.is_empty() || first.is_some_and(|it| it.trace().has_tail()),
                Condition::Stopped if !job_state.is_live() => true,
                Condition::Frozen if is_last_at_work() => true,
                _ if condition.is_final() => !waiters.is_empty(),
                _ => waiters.iter().any(|(rank_state, wait)| before_loss.standstill.is_standstill(rank_state, wait)),
            };
            if !is_cause {
                continue;
            }
            let mut losses = self.failures.first.iter().chain(&self.failures.stalls);
            let time = losses.find(|it| culprits.contains(&it.rank.0)).map_or(job_state.progress, |it| it.time);
            let (states, places) = wording::states(job_state.inspectors, &waiters);
            let meanwhile = if waiters.is_empty() { String::new() } else { format!(" Meanwhile {states}.") };
            let has_waited = first.is_some_and(|it| before_loss.standstill.has_rank_in_standstill(it));
            let what = wording::condition(job_state, condition, first, place.as_ref(), time);
            let stack = first.filter(|_| matches!(condition, Condition::Absent(_)) && culprits.len() == 1);
            let seen = stack.and_then(RankState::sampled_stack).and_then(|(frames, own)| frames.get(own).cloned());
            let last_seen = seen.as_ref().map_or(String::new(), |frame| format!(" It was last seen in {frame}."));
            let doubt = wording::doubt(condition, first, has_waited && condition != Condition::Refused);
            let message = format!("{} {what}.{last_seen}{meanwhile}{doubt}", named(&culprits));
            let seen = seen.map(|frame| Place { call: frame.function, site: frame.site });
            let places = place.iter().map(|(_, place)| place).chain(&places).chain(&seen);
            let finding = Finding { culprits, ..Finding::new(condition.kind(first), time, message, places) };
            causes.push(self.cause(finding, Some(condition), &waiters));
        }
        causes
    }

    /// Who else might have broken it, as a sentence to append.
    fn doubt_about_cycle(&self, members: &[(Waiter, Gate)]) -> String {
        let wildcard =
            members.iter().flat_map(|((_, wait), _)| wait.dependencies()).find(|dependency| dependency.is_any);
        let candidates = wildcard.iter().flat_map(|dependency| dependency.ranks.iter().map(|rank| rank.0));
        let through =
            BTreeSet::from_iter(candidates.filter(|&rank| self.conditions[rank as usize] == Some(Condition::Finished)));
        if !through.is_empty() {
            format!(" The trace cannot tell whether {}, now finished, left a message out.", named(&through))
        } else if members.iter().any(|((rank_state, _), _)| rank_state.has_unknown_worker) {
            " Threads that had made no call were at work, and the trace cannot tell whether one would have.".into()
        } else if members.iter().any(|((rank_state, _), _)| rank_state.has_heartbeat()) {
            " Helper threads went on with small calls, like a heartbeat. The trace cannot tell whether they would ever do more.".into()
        } else if members.iter().any(|((_, wait), _)| wait.is_spinning) {
            " No work was measured between the polls. The trace cannot tell that from very little work.".into()
        } else {
            String::new()
        }
    }

    fn deadlocks(&self, parents: &Successors<()>) -> Vec<Cause> {
        let (knots, inspectors, rank_of) = (self.gates.knots(), self.job_state.inspectors, |it: &Waiter| it.0.rank().0);
        let mut by_knot: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (knot, it) in self.waiters.iter().filter_map(|it| Some((knots[it.1 as usize]?, *it))) {
            by_knot.entry(knot).or_default().push(it);
        }
        let mut alike: BTreeMap<BTreeSet<_>, (Vec<_>, BTreeSet<_>)> = BTreeMap::new();
        for members in by_knot.into_values() {
            let counts = members.iter().filter_map(|((_, wait), _)| wait.collective).counts();
            // Where most are in one collective, the others are the ones that went astray.
            let most = counts.into_iter().find(|&(_, count)| 2 * count > members.len() && count < members.len());
            let astray =
                members.iter().filter(|((_, wait), _)| most.is_none_or(|(most, _)| wait.collective != Some(most)));
            let places =
                members.iter().map(|((rank_state, wait), _)| inspectors.place(rank_state.inspector, wait.origin));
            let (all, culprits) = alike.entry(places.collect()).or_default();
            culprits.extend(astray.map(|(waiter, _)| rank_of(waiter)));
            all.extend(members);
        }
        let describe = |(members, culprits): (Vec<(Waiter, Gate)>, BTreeSet<u32>)| {
            let ranks = BTreeSet::from_iter(members.iter().map(|(waiter, _)| rank_of(waiter)));
            let mut others = self.waiting_for(parents, members.iter().map(|&(_, gate)| gate));
            others.retain(|it| !ranks.contains(&rank_of(it)));
            let (astray, most): (Vec<_>, Vec<_>) =
                members.iter().map(|it| it.0).partition(|it| culprits.contains(&rank_of(it)));
            let [(first, places), (second, more_places), (behind, _)] =
                [&astray, &most, &others].map(|waiters| wording::states(inspectors, waiters));
            let cycle = if most.is_empty() { first } else { format!("{first}, while {second}") };
            let doubt = self.doubt_about_cycle(&members);
            let behind = if others.is_empty() { behind } else { format!(" Behind them, {behind}.") };
            let (message, places) =
                (format!("ranks wait for each other: {cycle}.{behind}{doubt}"), places.iter().chain(&more_places));
            let finding =
                Finding { culprits, ..Finding::new(Kind::Deadlock, self.job_state.progress, message, places) };
            self.cause(finding, None, &[astray, most, others].concat())
        };
        alike.into_values().take(MAX_CAUSES).map(describe).collect()
    }
}
