//! Names the cycle of ranks that wait for each other, or the rank that the others wait for in vain.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    SECOND,
    activity::Activity,
    failures::Failures,
    fate::{Circumstances, Fate, fates},
    gates::{Gate, Gates},
    standing::{Standing, Standings},
    waits::{Need, Proof, Wait},
    wording::{self, Waiter},
};
use crate::{
    check::finding::{Finding, Kind, named},
    dag::order::Successors,
    model::Rank,
};

/// A wait shorter than this may be about to end.
const LONG: u64 = SECOND;
const MAX_CAUSES: usize = 100;

/// A finding, with what the verdict needs to know of it.
pub struct Cause {
    pub finding: Finding,
    /// `None` for a deadlock.
    pub fate: Option<Fate>,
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
    standings: &'a Standings<'a>,
    failures: &'a Failures,
    circumstances: Circumstances,
    gates: Gates,
    fates: Vec<Option<Fate>>,
    lists: FxHashMap<(*const Rank, bool, bool), Gate>,
    /// Each wait that counts, with its gate.
    waiters: Vec<(Waiter<'a>, Gate)>,
}

/// Failures and stalls come first.
pub fn find(standings: &Standings, failures: &Failures, circumstances: Circumstances) -> Vec<Cause> {
    let first_loss = failures.first.iter().chain(&failures.stalls).map(|it| it.time).min();
    let before_loss = Circumstances { patience: circumstances.patience.until(first_loss), ..circumstances };
    let (gates, fates) = (standings.gates.clone(), fates(standings, failures, before_loss));
    let (lists, waiters) = Default::default();
    let mut diagnosis = Diagnosis { standings, failures, circumstances, gates, fates, lists, waiters };
    diagnosis.add_hosts();
    let (stuck, fates) = (diagnosis.gates.stuck(), &diagnosis.fates);
    let needs =
        diagnosis.waiters.iter().filter(|((_, wait), _)| wait.is_waiting).flat_map(|((_, wait), _)| wait.needs());
    let mut lists = FxHashSet::default();
    let by_name =
        needs.filter(|it| (!it.is_any || it.ranks.len() <= 2) && lists.insert(Arc::as_ptr(&it.ranks).cast::<Rank>()));
    let named_ranks = FxHashSet::from_iter(by_name.flat_map(|it| it.ranks.iter().copied()));
    // A wildcard that nobody serves is not the fault of a rank that is through, unless that one is missed by name too.
    diagnosis.gates.keep_stuck(&stuck, |gate| match fates.get(gate as usize).copied().flatten() {
        Some(Fate::Finished) => 2 * u8::from(named_ranks.contains(&Rank(gate))),
        None => 1,
        Some(fate) => 2 + u8::from(fate.is_final()),
    });
    let parents = diagnosis.gates.parents();
    let mut causes = diagnosis.missing_ranks(&parents, before_loss);
    causes.extend(diagnosis.deadlocks(&parents));
    causes
}

impl<'a> Diagnosis<'a> {
    /// A need that is not proven counts only for ranks that have ended.
    fn gate_of_need(&mut self, need: &Need, is_proven: bool) -> Gate {
        let key = (Arc::as_ptr(&need.ranks).cast(), need.is_any, is_proven);
        *self.lists.entry(key).or_insert_with(|| {
            let has_ended = |rank: &&Rank| self.fates[rank.0 as usize].is_some_and(Fate::is_final);
            let counted = need.ranks.iter().filter(|rank| is_proven || !need.is_any && has_ended(rank));
            self.gates.add(need.is_any && is_proven, counted.map(|rank| rank.0).collect())
        })
    }

    fn gate_of_ranks(&mut self, is_chosen: impl Fn(Fate) -> bool) -> Gate {
        let chosen = (0..).zip(&self.fates).filter(|(_, fate)| fate.is_some_and(&is_chosen)).map(|(rank, _)| rank);
        self.gates.add(false, chosen.collect())
    }

    fn gate_of_wait(&mut self, standing: &Standing, wait: &Wait) -> Gate {
        let is_long = standing.life.known_until.since(wait.since) >= LONG;
        let is_standstill = self.circumstances.patience.is_standstill(standing, wait);
        let is_proven = |need: &Need| match need.proof {
            _ if is_standstill => true,
            Proof::None => is_long || !standing.life.is_running,
            Proof::LongWait => is_long,
            Proof::Standstill => false,
        };
        let counts = |need: &&Need| is_proven(need) || need.proof < Proof::Standstill || standing.inspector.is_whole;
        let mut operations = Vec::new();
        for needs in &wait.operations {
            let needs = needs.iter().filter(counts).map(|need| self.gate_of_need(need, is_proven(need))).collect();
            operations.push(self.gates.add(false, needs));
        }
        self.gates.add(wait.is_any, operations)
    }

    fn add_hosts(&mut self) {
        let Circumstances { patience, is_past_hope, .. } = self.circumstances;
        // A call that all have entered can still be held up by one that does not go on with it.
        let halted = self.gate_of_ranks(|fate| fate.is_failure() || fate.is_stall());
        let never_finalizing =
            self.gate_of_ranks(|fate| fate < Fate::Finished || matches!(fate, Fate::Absent(it) if it.is_idle()));
        for rank in 0..self.fates.len() as Gate {
            let standing = self.standings.of_rank(Rank(rank)).filter(|it| !self.failures.unseen.contains(&it.rank()));
            let standing = match (self.fates[rank as usize], standing) {
                (None, Some(standing)) => standing,
                (None, None) => {
                    self.gates.set(rank, false, Vec::new());
                    continue;
                }
                (Some(Fate::Finished), Some(standing)) => {
                    let wait = standing.finalizing().filter(|wait| patience.is_standstill(standing, wait));
                    self.waiters.extend(wait.map(|wait| ((standing, wait), never_finalizing)));
                    continue;
                }
                _ => continue,
            };
            self.waiters.extend(standing.streams.iter().map(|(wait, gate)| ((standing, wait), *gate)));
            let mut threads = Vec::new();
            for wait in standing.waits.iter().filter(|wait| wait.is_waiting) {
                let is_held_up =
                    wait.could_go_on() && patience.silence_of(standing, wait) >= LONG.min(patience.limit_ns);
                let gate =
                    if is_held_up { self.gates.add(false, vec![halted]) } else { self.gate_of_wait(standing, wait) };
                self.waiters.push(((standing, wait), gate));
                threads.push(gate);
            }
            // While the job moves, any thread that can go on may help. In a standstill none has that is not at work, nor
            // has a host that waits for its stream.
            let may_help = match standing.activity() {
                _ if standing.has_unknown_worker && !is_past_hope => true,
                Some(activity) => activity.is_working() || activity != Activity::Locked && !is_past_hope,
                None => false,
            };
            if patience.has_rank_in_standstill(standing) && (!may_help || !standing.streams.is_empty()) {
                threads.extend(standing.streams.iter().map(|&(_, gate)| gate));
                self.gates.set(rank, false, threads);
            } else if may_help || standing.free.is_some() || threads.is_empty() {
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

    fn cause(&self, finding: Finding, fate: Option<Fate>, waiters: &[Waiter]) -> Cause {
        let silence = |&(standing, wait): &Waiter| self.circumstances.patience.silence_of(standing, wait);
        let counts = |(_, wait): &&Waiter| wait.is_waiting || fate.is_some_and(Fate::is_stall);
        let ranks =
            waiters.iter().map(|(standing, _)| standing.rank().0).chain(finding.culprits.iter().copied()).collect();
        let has_busy_loop = !fate.is_some_and(Fate::is_failure) && waiters.iter().any(|(_, wait)| wait.may_be_working);
        let message = finding.message + if has_busy_loop { wording::BUSY_LOOP } else { "" };
        Cause {
            finding: Finding { ranks, message, ..finding },
            fate,
            is_doubtful: has_busy_loop || fate.is_some_and(Fate::is_doubtful),
            has_heartbeat: waiters.iter().any(|(standing, _)| standing.has_heartbeat()),
            silence_ns: waiters.iter().map(silence).max(),
            stalled_ns: waiters.iter().filter(counts).map(silence).max().unwrap_or(0),
        }
    }

    fn missing_ranks(&self, parents: &Successors<()>, before_loss: Circumstances) -> Vec<Cause> {
        let (standings, mut by_fate) = (self.standings, BTreeMap::<_, BTreeSet<u32>>::new());
        for (rank, fate) in (0..).zip(&self.fates).filter_map(|(rank, fate)| Some((rank, (*fate)?))) {
            if fate < Fate::Finished || !parents.of(rank).is_empty() {
                let place = standings.of_rank(Rank(rank)).and_then(|it| fate.place(standings, it));
                by_fate.entry((fate, place)).or_default().insert(rank);
            }
        }
        let mut causes = Vec::new();
        for ((fate, place), culprits) in by_fate.into_iter().take(MAX_CAUSES) {
            let waiters = self.waiting_for(parents, culprits.iter().copied());
            let first = culprits.first().and_then(|&rank| standings.of_rank(Rank(rank)));
            let is_through_or_culprit = |it: &Standing| it.inspector.has_finalized() || culprits.contains(&it.rank().0);
            let is_cause = match fate {
                _ if fate.is_failure() => true,
                // If it has all of its records here, its files are not what is lost.
                Fate::Lost => !waiters.is_empty() || first.is_some_and(|it| it.inspector.member.trace.has_tail()),
                Fate::Stopped if !standings.is_live() => true,
                Fate::Frozen
                    if standings.all.iter().all(is_through_or_culprit) && culprits.len() < standings.all.len() =>
                {
                    true
                }
                _ if fate.is_final() => !waiters.is_empty(),
                _ => waiters.iter().any(|(standing, wait)| before_loss.patience.is_standstill(standing, wait)),
            };
            if !is_cause {
                continue;
            }
            let mut losses = self.failures.first.iter().chain(&self.failures.stalls);
            let time = losses.find(|it| culprits.contains(&it.rank.0)).map_or(standings.progress, |it| it.time);
            let (states, places) = wording::states(standings.inspectors, &waiters);
            let meanwhile = if waiters.is_empty() { String::new() } else { format!(" Meanwhile {states}.") };
            let has_waited = first.is_some_and(|it| before_loss.patience.has_rank_in_standstill(it));
            let what = wording::fate(standings, fate, first, place.as_ref(), time);
            let message = format!("{} {what}.{meanwhile}{}", named(&culprits), wording::doubt(fate, first, has_waited));
            let places = place.iter().map(|(_, place)| place).chain(&places);
            let finding = Finding { culprits, ..Finding::new(fate.kind(), time, message, places) };
            causes.push(self.cause(finding, Some(fate), &waiters));
        }
        causes
    }

    /// Who else might have broken it, as a sentence to append.
    fn doubt_about_cycle(&self, members: &[(Waiter, Gate)]) -> String {
        let wildcard = members.iter().flat_map(|((_, wait), _)| wait.needs()).find(|need| need.is_any);
        let candidates = wildcard.iter().flat_map(|need| need.ranks.iter().map(|rank| rank.0));
        let through = BTreeSet::from_iter(candidates.filter(|&rank| self.fates[rank as usize] == Some(Fate::Finished)));
        if !through.is_empty() {
            format!(" The trace cannot tell whether {}, now finished, left a message out.", named(&through))
        } else if members.iter().any(|((standing, _), _)| standing.has_unknown_worker) {
            " Threads that had made no call were at work, and the trace cannot tell whether one would have.".into()
        } else if members.iter().any(|((standing, _), _)| standing.has_heartbeat()) {
            " Helper threads went on with small calls, like a heartbeat. The trace cannot tell whether they would ever do more.".into()
        } else if members.iter().any(|((_, wait), _)| wait.is_spinning) {
            " No work was measured between the polls. The trace cannot tell that from a few instructions of work."
                .into()
        } else {
            String::new()
        }
    }

    fn deadlocks(&self, parents: &Successors<()>) -> Vec<Cause> {
        let (knots, inspectors, rank_of) = (self.gates.knots(), self.standings.inspectors, |it: &Waiter| it.0.rank().0);
        let mut by_knot: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (knot, it) in self.waiters.iter().filter_map(|it| Some((knots[it.1 as usize]?, *it))) {
            by_knot.entry(knot).or_default().push(it);
        }
        let mut alike: BTreeMap<BTreeSet<_>, (Vec<_>, BTreeSet<_>)> = BTreeMap::new();
        for members in by_knot.into_values() {
            let mut counts: BTreeMap<_, usize> = BTreeMap::new();
            members
                .iter()
                .filter_map(|((_, wait), _)| wait.collective)
                .for_each(|it| *counts.entry(it).or_default() += 1);
            // Where most are in one collective, the others are the ones that went astray.
            let most = counts.into_iter().find(|&(_, count)| 2 * count > members.len() && count < members.len());
            let astray =
                members.iter().filter(|((_, wait), _)| most.is_none_or(|(most, _)| wait.collective != Some(most)));
            let places = members.iter().map(|((standing, wait), _)| inspectors.place(standing.inspector, wait.origin));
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
                Finding { culprits, ..Finding::new(Kind::Deadlock, self.standings.progress, message, places) };
            self.cause(finding, None, &[astray, most, others].concat())
        };
        alike.into_values().take(MAX_CAUSES).map(describe).collect()
    }
}
