//! Names the cycle of ranks that wait for each other, or the rank that the others wait for in vain.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use commtrace_format::Layer;
use rustc_hash::FxHashMap;

use super::{
    finding::{Check, Finding, Kind, Place, named, subject},
    gates::{Gate, Gates},
    inspector::Inspectors,
    standing::{Standing, Standings},
    waits::{Need, Proof, Wait},
};
use crate::{model::Rank, trace::Ending, units::time};

/// A wait shorter than this may be about to end.
const LONG_NS: u64 = 1_000_000_000;
/// A kill from outside takes all ranks within this.
const HEAD_START_NS: u64 = 300_000_000;
/// Deaths that are closer than this have no order.
const TOGETHER_NS: u64 = 100_000_000;
/// Illegal instruction, abort, bus error, arithmetic error and segmentation fault. Launchers give them plain or above 128.
const FAULTS: [i32; 5] = [4, 6, 7, 8, 11];
const MAX_STATES: usize = 6;

/// Why a rank will not do what others wait for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Finished,
    NoFile,
    Exited,
    Aborted,
    Died,
    NeverArrived,
}

struct Diagnosis<'a> {
    inspectors: &'a Inspectors<'a>,
    standings: &'a Standings<'a>,
    gates: Gates,
    fates: Vec<Option<Fate>>,
    lists: FxHashMap<(*const Rank, bool, bool), Gate>,
    is_standstill: bool,
    /// The job is dead, or has outlasted the user's timeout.
    is_past_hope: bool,
    /// Each wait that counts, with its gate.
    waiters: Vec<(&'a Standing<'a>, &'a Wait, Gate)>,
}

/// With `is_hung`, the user's own timeout has run out, and ranks that left no file may be on other nodes.
pub fn conclude(inspectors: &Inspectors, standings: &Standings, is_hung: bool, check: &mut Check) {
    if let Some(rank) = inspectors.all.iter().find(|it| it.has_ended_job_in_order()).map(|it| it.member.rank.0) {
        return check.notes.push(format!("Rank {rank} ended the job with shmem_global_exit(0), so no rank is missed."));
    }
    check.notes.extend(open_ucx_requests(inspectors, standings));
    let longest_pause = inspectors.all.iter().map(|it| it.longest_pause_ns).max().unwrap_or(0);
    let was_hung = standings.all.iter().all(|it| it.life.was_hung);
    let is_standstill_after = |silence_ns| is_hung || was_hung || silence_ns >= LONG_NS.max(2 * longest_pause);
    let is_standstill = is_standstill_after(standings.silence_ns);
    let is_live = standings.all.iter().any(|it| it.life.is_running);
    let is_past_hope = is_hung || !is_live;
    let is_subset = inspectors.all.iter().any(|it| !it.member.trace.description.traced_ranks.is_empty());
    let mut fates =
        vec![Some(Fate::NoFile).filter(|_| !is_live && !is_subset && !is_hung); inspectors.job.size as usize];
    let last_seen =
        standings.all.iter().filter(|it| it.is_waiting()).map(|it| it.life.known_until).max().unwrap_or_default();
    let crashed = crashed_rank(standings);
    let index_of = |it: &Standing| it.inspector.member.rank.0 as usize;
    for standing in &standings.all {
        let Standing { inspector, life, .. } = standing;
        let died_first = life.died.is_some_and(|died| last_seen.since(died) >= HEAD_START_NS)
            || is_live && !life.is_running && life.died.is_some();
        fates[index_of(standing)] = match inspector.member.trace.ending() {
            Ending::Aborted => Some(Fate::Aborted),
            Ending::Exited => Some(Fate::Exited),
            _ if inspector.has_finalized() => Some(Fate::Finished),
            _ if died_first || crashed == Some(inspector.member.rank) => Some(Fate::Died),
            _ => None,
        };
    }
    // The silence that follows the loss of a rank is no fault of those that were computing.
    let lost = standings.all.iter().filter(|it| fates[index_of(it)].is_some_and(|fate| fate != Fate::Finished));
    let silence_ns = lost.map(|it| it.life.known_until.since(standings.progress)).fold(standings.silence_ns, u64::min);
    if is_standstill_after(silence_ns) && is_past_hope {
        for idle in
            standings.all.iter().filter(|it| !it.is_waiting() && !it.inspector.member.trace.has_stopped_recording())
        {
            fates[index_of(idle)].get_or_insert(Fate::NeverArrived);
        }
    }
    let (gates, lists) = (standings.gates.clone(), FxHashMap::default());
    let mut diagnosis =
        Diagnosis { inspectors, standings, gates, fates, lists, is_standstill, is_past_hope, waiters: Vec::new() };
    diagnosis.add_hosts();
    let before = check.findings.len();
    diagnosis.name_culprits(check);

    let is_cut_off = |it: &&Standing| !it.inspector.has_finalized();
    let fault = standings.all.iter().filter(is_cut_off).find_map(fault_code).filter(|_| check.findings.is_empty());
    check.notes.extend(fault.map(|code| {
        format!("The job ended with exit code {code}, which tells of a crash. The trace does not show on which rank.")
    }));

    let blamed: BTreeSet<_> = check.findings[before..].iter().flat_map(|finding| &finding.ranks).copied().collect();
    let unexplained =
        standings.all.iter().filter(|it| it.is_waiting() && !blamed.contains(&it.inspector.member.rank.0));
    let waits: Vec<_> = unexplained
        .filter_map(|it| Some((it, it.streams.first().map(|(wait, _)| wait).or(it.waits.first())?)))
        .collect();
    let is_unseen = |rank: &Rank| inspectors.of(*rank).is_none_or(|it| it.member.trace.has_stopped_recording());
    let skipped = waits
        .iter()
        .filter(|(it, wait)| {
            !it.inspector.is_whole
                || wait.operations.iter().flatten().any(|need| need.ranks.iter().take(64).any(is_unseen))
        })
        .count();
    [Kind::Deadlock, Kind::MissingRank]
        .into_iter()
        .for_each(|kind| check.cover(kind, (standings.all.len() - skipped) as u64, skipped as u64));
    if !waits.is_empty() {
        let why = match () {
            () if skipped > 0 => "Nobody is blamed for that, since part of the job is not in this trace",
            () if is_standstill && is_past_hope => {
                "The trace shows no rank that holds them back, so the cause may lie inside the library or the network"
            }
            () if is_live => "The job is running, and the ranks that they wait for may only be slow",
            () => "Nothing shows that the job had stopped making progress before it ended",
        };
        check.notes.push(format!("At the end of the trace, {}. {why}.", diagnosis.states(&waits).0));
    }
}

/// Such a rank seems to compute, but may be calling `ucp_worker_progress` in vain.
fn open_ucx_requests(inspectors: &Inspectors, standings: &Standings) -> Option<String> {
    let unfinished =
        standings.all.iter().filter(|it| !it.is_waiting() && it.inspector.member.trace.ending() == Ending::Unfinished);
    let newest = unfinished.filter_map(|Standing { inspector, .. }| {
        let open =
            inspector.operations.iter().filter(|(_, it)| it.layer == Layer::Ucx).max_by_key(|(number, _)| **number)?;
        Some((inspector.member.rank.0, inspectors.place(inspector, open.1.origin)))
    });
    let (ranks, places): (BTreeSet<_>, Vec<_>) = newest.unzip();
    Some(format!(
        "At the end of the trace, {} UCX requests open, such as that of {}. Progress calls are not recorded, so a hang in them cannot be seen.",
        subject(&ranks, "has", "have"),
        places.first()?
    ))
}

/// The launcher's exit code tells of a fault, but not whose. Hydra ends the others so soon that the order of deaths is
/// chance, which leaves the one rank that was running its own code while the rest had long been waiting.
fn crashed_rank(standings: &Standings) -> Option<Rank> {
    let first = standings.all.iter().filter_map(|it| it.life.died).min().unwrap_or_default();
    let suspects: Vec<_> =
        standings.all.iter().filter(|it| it.life.died.is_none_or(|died| died.since(first) < TOGETHER_NS)).collect();
    let idle: Vec<_> = suspects.iter().filter(|it| !it.is_waiting()).collect();
    let [only] = idle[..] else { return None };
    let is_fault =
        fault_code(only).is_some() && (suspects.len() == 1 || !only.inspector.member.trace.has_stopped_recording());
    (is_fault && (suspects.len() == 1 || standings.silence_ns >= TOGETHER_NS)).then_some(only.inspector.member.rank)
}

fn fault_code(standing: &Standing) -> Option<i32> {
    standing.life.exit_code.filter(|code| FAULTS.contains(&(code % 128)))
}

impl<'a> Diagnosis<'a> {
    /// A need that is not proven counts only for ranks that have ended.
    fn gate_of_need(&mut self, need: &Need, is_proven: bool) -> Gate {
        let key = (Arc::as_ptr(&need.ranks).cast(), need.is_any, is_proven);
        *self.lists.entry(key).or_insert_with(|| {
            let has_ended = |rank: &&Rank| self.fates[rank.0 as usize].is_some_and(|fate| fate != Fate::NoFile);
            let counted = need.ranks.iter().filter(|rank| is_proven || !need.is_any && has_ended(rank));
            self.gates.add(need.is_any && is_proven, counted.map(|rank| rank.0).collect())
        })
    }

    fn add_hosts(&mut self) {
        let mut is_seen = vec![false; self.fates.len()];
        for standing in &self.standings.all {
            let (Standing { inspector, life, waits, streams, .. }, rank) = (standing, standing.inspector.member.rank.0);
            is_seen[rank as usize] = true;
            if self.fates[rank as usize].is_some() {
                continue;
            }
            self.waiters.extend(streams.iter().map(|(wait, gate)| (standing, wait, *gate)));
            let mut threads = Vec::new();
            for wait in waits.iter().filter(|wait| wait.is_waiting) {
                let is_long = life.known_until.since(wait.since) >= LONG_NS;
                let is_proven = |need: &Need| match need.proof {
                    _ if self.is_standstill => true,
                    Proof::None => is_long || !life.is_running,
                    Proof::LongWait => is_long,
                    Proof::Standstill => false,
                };
                let proofs: Vec<Vec<_>> =
                    wait.operations.iter().map(|needs| needs.iter().map(is_proven).collect()).collect();
                let mut operations = Vec::new();
                for (needs, proofs) in wait.operations.iter().zip(proofs) {
                    let counted = needs
                        .iter()
                        .zip(proofs)
                        .filter(|(need, is_proven)| *is_proven || need.proof < Proof::Standstill || inspector.is_whole);
                    let needs = counted.map(|(need, is_proven)| self.gate_of_need(need, is_proven)).collect();
                    operations.push(self.gates.add(false, needs));
                }
                let gate = self.gates.add(wait.is_any, operations);
                self.waiters.push((standing, wait, gate));
                threads.push(gate);
            }
            // While the job moves, any thread that can go on may help. In a standstill none has, nor has a host that waits
            // for its stream.
            match self.is_standstill && (self.is_past_hope || !standing.has_free_thread || !streams.is_empty()) {
                true => self.gates.set(
                    rank,
                    false,
                    threads.into_iter().chain(streams.iter().map(|&(_, gate)| gate)).collect(),
                ),
                false if standing.has_free_thread || threads.len() < waits.len() => {
                    self.gates.set(rank, false, Vec::new())
                }
                false => self.gates.set(rank, true, threads),
            }
        }
        for rank in (0..is_seen.len()).filter(|&rank| !is_seen[rank] && self.fates[rank].is_none()) {
            self.gates.set(rank as Gate, false, Vec::new());
        }
    }

    fn name_culprits(&mut self, check: &mut Check) {
        let (stuck, fates) = (self.gates.stuck(), &self.fates);
        // A wildcard that nobody serves is not the fault of those that are through, and one who waits too is the last to blame.
        self.gates.keep_stuck(&stuck, |gate| {
            fates.get(gate as usize).copied().flatten().map_or(1, |fate| if fate == Fate::Finished { 0 } else { 2 })
        });
        let (parents, knots) = (self.gates.parents(), self.gates.knots());
        let waiting_for = |roots: &[Gate]| {
            let (mut is_found, mut next) = (vec![false; stuck.len()], roots.to_vec());
            while let Some(gate) = next.pop() {
                next.extend(
                    parents
                        .of(gate)
                        .iter()
                        .map(|&(parent, ())| parent)
                        .filter(|&parent| !std::mem::replace(&mut is_found[parent as usize], true)),
                );
            }
            self.waiters.iter().filter(|&&(.., gate)| is_found[gate as usize]).copied().collect::<Vec<_>>()
        };
        let rank_of = |standing: &Standing| standing.inspector.member.rank.0;
        let without_gates = |waiters: &[(&'a Standing<'a>, &'a Wait, Gate)]| {
            Vec::from_iter(waiters.iter().map(|&(standing, wait, _)| (standing, wait)))
        };

        let mut by_fate: BTreeMap<_, Vec<Gate>> = BTreeMap::new();
        for (rank, fate) in (0..).zip(&self.fates).filter(|&(rank, _)| !parents.of(rank).is_empty()) {
            let last = self.inspectors.of(Rank(rank)).and_then(|it| {
                let open = it.threads.values().find_map(|thread| Some(thread.call.as_ref()?.origin));
                let origin = open.or(it
                    .threads
                    .values()
                    .filter_map(|thread| thread.last)
                    .max_by_key(|&(_, time)| time)
                    .map(|(origin, _)| origin));
                Some((open.is_some(), self.inspectors.place(it, origin?)))
            });
            fate.inspect(|&fate| by_fate.entry((fate, last)).or_default().push(rank));
        }
        for ((fate, last), roots) in by_fate.into_iter().take(100) {
            let (waiters, culprits) = (waiting_for(&roots), BTreeSet::from_iter(roots));
            if waiters.is_empty() {
                continue;
            }
            let at = last.as_ref().map_or(String::new(), |(is_open, place)| {
                format!(" {} {place}", if *is_open { "in" } else { "after" })
            });
            let what = match fate {
                Fate::Finished => format!(
                    "finished without taking part{}",
                    last.as_ref().map_or(String::new(), |(_, place)| format!(", with {place}"))
                ),
                Fate::NoFile => "left no trace here".into(),
                Fate::Exited => format!("exited{at}"),
                Fate::Aborted => format!("aborted{at}"),
                Fate::Died => format!("crashed or got killed{at}"),
                Fate::NeverArrived => {
                    format!("never arrived, and made no progress for {}{at}", time(self.standings.silence_ns))
                }
            };
            let (states, places) = self.states(&without_gates(&waiters));
            let message = format!("{} {what}. Meanwhile {states}.", named(&culprits));
            let ranks =
                waiters.iter().map(|(standing, ..)| rank_of(standing)).chain(culprits.iter().copied()).collect();
            let places = last.iter().map(|(_, place)| place).chain(&places);
            check.findings.push(Finding {
                ranks,
                culprits,
                ..Finding::new(Kind::MissingRank, self.standings.progress, message, places)
            });
        }

        let mut by_knot: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.waiters
            .iter()
            .filter_map(|it| Some((knots[it.2 as usize]?, *it)))
            .for_each(|(knot, it)| by_knot.entry(knot).or_default().push(it));
        let mut alike: BTreeMap<BTreeSet<_>, (Vec<_>, BTreeSet<_>)> = BTreeMap::new();
        for members in by_knot.into_values() {
            let mut counts: BTreeMap<_, usize> = BTreeMap::new();
            members
                .iter()
                .filter_map(|it| it.1.collective)
                .for_each(|collective| *counts.entry(collective).or_default() += 1);
            // Where most are in one collective, the others are the ones that went astray.
            let most = counts
                .into_iter()
                .find(|&(_, count)| 2 * count > members.len() && count < members.len())
                .map(|(it, _)| it);
            let culprits: Vec<_> =
                members.iter().filter(|it| most.is_none() || it.1.collective != most).map(|it| rank_of(it.0)).collect();
            let places = members.iter().map(|it| self.inspectors.place(it.0.inspector, it.1.origin));
            let (all, all_culprits) = alike.entry(places.collect()).or_default();
            all.extend(members);
            all_culprits.extend(culprits);
        }
        for (members, culprits) in alike.into_values().take(100) {
            let (mut ranks, mut others) = (
                BTreeSet::from_iter(members.iter().map(|it| rank_of(it.0))),
                waiting_for(&Vec::from_iter(members.iter().map(|it| it.2))),
            );
            others.retain(|it| !ranks.contains(&rank_of(it.0)));
            let (astray, most): (Vec<_>, Vec<_>) =
                members.into_iter().partition(|it| culprits.contains(&rank_of(it.0)));
            let [(astray, places), (most, more_places), (behind, _)] =
                [&astray, &most, &others].map(|waiters| self.states(&without_gates(waiters)));
            let cycle = if most.is_empty() { astray } else { format!("{astray}, while {most}") };
            let behind = if others.is_empty() { behind } else { format!(" Behind them, {behind}.") };
            ranks.extend(others.iter().map(|it| rank_of(it.0)));
            let message = format!("ranks wait for each other: {cycle}.{behind}");
            check.findings.push(Finding {
                ranks,
                culprits,
                ..Finding::new(Kind::Deadlock, self.standings.progress, message, places.iter().chain(&more_places))
            });
        }
    }

    /// One clause for the ranks at each place, the fewest first.
    fn states(&self, waits: &[(&Standing, &Wait)]) -> (String, Vec<Place>) {
        let mut by_place: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(standing, wait) in waits {
            let place = self.inspectors.place(standing.inspector, wait.origin);
            by_place.entry(place).or_default().push((standing.inspector.member.rank.0, wait));
        }
        let mut states: Vec<_> = by_place.into_iter().collect();
        states.sort_by_key(|(_, waits)| (waits.len(), waits[0].0));
        let mut clauses: Vec<_> = states.iter().take(MAX_STATES).map(|(place, waits)| clause(place, waits)).collect();
        let more: BTreeSet<_> =
            states.iter().skip(MAX_STATES).flat_map(|(_, waits)| waits).map(|&(rank, _)| rank).collect();
        clauses.extend((!more.is_empty()).then(|| format!("{} elsewhere", subject(&more, "waits", "wait"))));
        (clauses.join("; "), states.into_iter().take(MAX_STATES).map(|(place, _)| place).collect())
    }
}

fn clause(place: &Place, waits: &[(u32, &Wait)]) -> String {
    let (ranks, mut lists) = (BTreeSet::from_iter(waits.iter().map(|&(rank, _)| rank)), BTreeSet::new());
    let needs = || waits.iter().flat_map(|(rank, wait)| wait.operations.iter().flatten().map(move |need| (rank, need)));
    let distinct = needs().filter(|(_, need)| lists.insert(Arc::as_ptr(&need.ranks).cast::<Rank>()));
    let awaited: BTreeSet<_> = distinct.flat_map(|(_, need)| need.ranks.iter().map(|rank| rank.0)).collect();
    let whom = match () {
        () if awaited.is_empty() => String::new(),
        () if needs().any(|(_, need)| need.is_any) && ranks.len() == 1 && awaited != ranks => {
            format!(" for any of {}", named(&(&awaited - &ranks)))
        }
        () if ranks.len() > 1 && awaited.len() > 1 && needs().all(|(_, need)| need.ranks.len() == 1) => {
            let pairs: Vec<_> = needs().take(4).map(|(rank, need)| format!("{rank} for {}", need.ranks[0].0)).collect();
            format!(" ({}{})", pairs.join(", "), if needs().nth(4).is_some() { ", and so on" } else { "" })
        }
        () => format!(" for {}{}", if needs().any(|(_, need)| need.is_any) { "any of " } else { "" }, named(&awaited)),
    };
    format!("{} in {place}{whom}", subject(&ranks, "waits", "wait"))
}
