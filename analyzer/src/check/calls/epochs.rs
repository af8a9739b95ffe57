//! One-sided calls in the wrong epoch, and assertions that are untrue.

use std::collections::BTreeMap;

use commtrace_format::{Action, Assertions, Field, GroupId, Pattern, Property, Reduction, peer};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{Faults, Inspectors, faults::Fault};
use crate::{
    check::{Check, Kind, Occurrences, Place, Rule},
    job::{GroupIndex, Job, Member, Nanos, Rank},
    ops::{CallView, Epoch, Origin},
};

/// The assertions of so many of a rank's epochs are compared with other ranks'. Later ones mostly repeat them.
const MAX_COMPARED: usize = 512;

type Call = (Origin, Nanos);

/// What is open on one window.
#[derive(Default, Serialize, Deserialize)]
struct Open {
    /// The last fence, and whether it said that no epoch follows.
    fence: Option<(Call, bool)>,
    /// The first access since then that only a fence can complete.
    fenced_access: Option<Call>,
    /// By target, or for all.
    locks: BTreeMap<Option<i64>, Call>,
    /// With its targets.
    start: Option<(Call, FxHashSet<i64>)>,
    post: Option<Call>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct EpochChecker {
    /// Only those whose every call has been seen.
    windows: FxHashMap<GroupId, Open>,
    /// The calls that open its own epochs, with their assertions: as their target, and as their origin.
    exposed: FxHashMap<Epoch, (Call, u64)>,
    started: FxHashMap<Epoch, (Call, u64)>,
    /// Its first write in each epoch of another rank's.
    writes: FxHashMap<Epoch, Call>,
    checked: u64,
    skipped: u64,
}

/// A rule, the rest of a sentence that starts with the call, and the call that the sentence ends in.
type Breach = (Rule, &'static str, Option<Call>);

impl Open {
    fn lock(&self) -> Option<Call> {
        self.locks.values().next().copied()
    }

    fn is_locked(&self, target: i64) -> bool {
        self.locks.contains_key(&None) || self.locks.contains_key(&Some(target))
    }

    /// Any of the epochs that a call of their own has opened.
    fn explicit_epoch(&self) -> Option<Call> {
        self.lock().or(self.start.as_ref().map(|it| it.0)).or(self.post)
    }

    fn judge_access(&self, target: i64, has_request: bool) -> Option<Breach> {
        match (&self.start, self.fence) {
            _ if self.is_locked(target) => None,
            _ if !self.locks.is_empty() => {
                Some((Rule::Epoch, "has a target that is not locked, under the lock from", self.lock()))
            }
            (Some((start, targets)), _) if !targets.contains(&target) => {
                Some((Rule::Epoch, "has a target that is not in the group of", Some(*start)))
            }
            (None, None) => Some((Rule::Epoch, "lies outside any epoch", None)),
            (None, Some((fence, true))) => {
                Some((Rule::Epoch, "lies outside any epoch, after MPI_MODE_NOSUCCEED in", Some(fence)))
            }
            _ => has_request.then_some((Rule::RequestEpoch, "has a request, and no lock is held", None)),
        }
    }

    fn judge_synchronisation(&self, pattern: Pattern, target: Option<i64>, no_precede: bool) -> Option<Breach> {
        let inside =
            |rule, open: Option<Call>| open.map(|open| (rule, "comes inside the epoch that is open since", Some(open)));
        let unfenced = self.fenced_access.map(|it| (Rule::Epoch, "comes before a fence has completed", Some(it)));
        let start = self.start.as_ref().map(|it| it.0);
        match pattern {
            Pattern::Fence => inside(Rule::Epoch, self.explicit_epoch()).or_else(|| {
                let access = self.fenced_access.filter(|_| no_precede)?;
                Some((Rule::TrueAssertion, "asserts MPI_MODE_NOPRECEDE, though it completes", Some(access)))
            }),
            Pattern::Lock => {
                let held = if target.is_none() {
                    self.lock()
                } else {
                    self.locks.get(&target).or(self.locks.get(&None)).copied()
                };
                inside(Rule::Lock, held).or(inside(Rule::Epoch, start)).or(unfenced)
            }
            Pattern::Unlock => {
                (!self.locks.contains_key(&target)).then_some((Rule::Lock, "has no lock to release", None))
            }
            Pattern::Flush => {
                let is_locked = target.map_or(!self.locks.is_empty(), |target| self.is_locked(target));
                (!is_locked).then_some((Rule::Flush, "has no lock on its target", None))
            }
            Pattern::OpenAccess => inside(Rule::Epoch, start.or(self.lock())).or(unfenced),
            Pattern::OpenExposure => inside(Rule::Epoch, self.post),
            Pattern::CloseAccess => start.is_none().then_some((Rule::Epoch, "has no MPI_Win_start before it", None)),
            Pattern::CloseExposure => {
                self.post.is_none().then_some((Rule::Epoch, "has no MPI_Win_post before it", None))
            }
            _ => None,
        }
    }

    fn judge_end(&self) -> Option<Breach> {
        let open =
            self.explicit_epoch().map(|it| (Rule::OpenEpoch, "comes inside the epoch that is open since", Some(it)));
        open.or(self.fenced_access.map(|it| (Rule::OpenEpoch, "comes before a fence has completed", Some(it))))
    }
}

fn allowed_assertions(
    pattern: Pattern,
    Assertions { no_check, no_store, no_put, no_precede, no_succeed }: Assertions,
) -> u64 {
    match pattern {
        Pattern::Fence => no_store | no_put | no_precede | no_succeed,
        Pattern::OpenExposure => no_check | no_store | no_put,
        _ => no_check,
    }
}

fn report(faults: &mut Faults, view: &CallView, breach: Option<Breach>) {
    if let Some((rule, clause, other)) = breach {
        faults.add_at((*view.origin, view.span.begin), rule, other.map(|it| it.0), || clause.into());
    }
}

impl EpochChecker {
    pub(super) fn lose_track(&mut self) {
        self.windows.clear();
    }

    pub(super) fn observe_finalize(&mut self, view: &CallView, faults: &mut Faults) {
        let windows = BTreeMap::from_iter(std::mem::take(&mut self.windows));
        report(faults, view, windows.values().find_map(Open::judge_end));
    }

    /// For a call that makes a window or names one.
    pub(super) fn observe(&mut self, job: &Job, member: &Member, view: &CallView, faults: &mut Faults) {
        let CallView { call, layout, .. } = view;
        let (arg, id, own) =
            (|field| layout.args.get(call.args, field), layout.group(call), (*view.origin, view.span.begin));
        if layout.results.has(Field::Window) {
            let made = Some(layout.results.get(call.results, Field::Window) as u32).filter(|&id| id != 0);
            return self.windows.extend(made.map(|id| (GroupId(id), Open::default())));
        }
        let Some(open) = self.windows.get_mut(&id) else { return self.skipped += u64::from(id != GroupId::UNKNOWN) };
        self.checked += 1;
        let (assertions, asserted) = (member.trace.mpi.map(|it| it.assertions), arg(Field::Assert));
        if assertions.is_some_and(|all| asserted & !allowed_assertions(layout.pattern, all) != 0) {
            faults.add(view, Rule::Assertion, || {
                format!("has the assertion {}, which it does not take", asserted as i64)
            });
        }
        let (assertions, target) =
            (assertions.unwrap_or_default(), layout.args.has(Field::Target).then(|| arg(Field::Target) as i64));
        let is_outside = |target| job.peer_rank(member, id, target).is_none();
        if target.is_some_and(|it| it == peer::NULL || is_outside(it)) {
            return;
        }
        let is_access = layout.args.has(Field::TargetDatatype);
        let breach = match target {
            Some(target) if is_access => open.judge_access(target, layout.results.has(Field::Request)),
            _ if layout.action == Action::FreeGroup => open.judge_end(),
            _ => open.judge_synchronisation(layout.pattern, target, asserted & assertions.no_precede != 0),
        };
        report(faults, view, breach);
        if layout.error(call) != 0 || layout.is_failed_poll(call) {
            return;
        }
        match layout.pattern {
            _ if is_access && breach.is_none() && open.locks.is_empty() && open.start.is_none() => {
                open.fenced_access.get_or_insert(own);
            }
            _ if layout.action == Action::FreeGroup => drop(self.windows.remove(&id)),
            Pattern::Fence => {
                (open.fence, open.fenced_access) = (Some((own, asserted & assertions.no_succeed != 0)), None)
            }
            Pattern::Lock => (_, open.fenced_access) = (open.locks.insert(target, own), None),
            Pattern::Unlock => drop(open.locks.remove(&target)),
            Pattern::OpenAccess => {
                let targets = layout
                    .results
                    .items(call.results)
                    .map(|item| layout.results.get_in_item(item, Field::Target) as i64);
                (open.start, open.fenced_access) = (Some((own, targets.collect())), None);
            }
            Pattern::CloseAccess => open.start = None,
            Pattern::OpenExposure => open.post = Some(own),
            Pattern::CloseExposure => open.post = None,
            _ => {}
        }
        if let Some(window) = member.group_index(id).filter(|_| !view.state.epochs.has_lost_count) {
            self.note_for_other_ranks(window, member.rank, target.and_then(|it| job.peer_rank(member, id, it)), view);
        }
    }

    fn note_for_other_ranks(&mut self, window: GroupIndex, own: Rank, target: Option<Rank>, view: &CallView) {
        let CallView { call, layout, state, .. } = view;
        let (Some(open), it) = (state.epochs.windows.get(&window), (*view.origin, view.span.begin)) else { return };
        let fenced = |target| Epoch { window, target, origin: None, number: open.fences };
        let asserted = layout.args.get(call.args, Field::Assert);
        let note = |all: &mut FxHashMap<_, _>, epochs: &mut dyn Iterator<Item = Epoch>| {
            all.extend(epochs.take(MAX_COMPARED.saturating_sub(all.len())).map(|epoch| (epoch, (it, asserted))));
        };
        let only_reads = layout.action == Action::Get
            || layout.is(Property::OnlyFetches)
            || layout.args.get(call.args, Field::Reduction) == Reduction::NoOp as u64;
        match (layout.pattern, target) {
            (Pattern::Fence, _) => note(&mut self.exposed, &mut [fenced(own)].into_iter()),
            (Pattern::OpenExposure, _) => note(&mut self.exposed, &mut open.exposures.iter().copied()),
            (Pattern::OpenAccess, _) => note(&mut self.started, &mut open.accesses.values().copied()),
            (Pattern::None, Some(target))
                if !only_reads && open.locks.is_empty() && self.writes.len() < MAX_COMPARED =>
            {
                self.writes.entry(open.accesses.get(&target).copied().unwrap_or(fenced(target))).or_insert(it);
            }
            _ => {}
        }
    }
}

pub(super) fn conclude(inspectors: &Inspectors, found: &mut Occurrences<(Place, Rule)>, check: &mut Check) {
    let mut first_fences = FxHashMap::default();
    for inspector in &inspectors.all {
        let EpochChecker { exposed, started, writes, checked, skipped, .. } = &inspector.epochs;
        check.cover(Kind::EpochError, *checked, *skipped);
        let (Some(modes), rank) = (inspector.member.trace.mpi.map(|it| it.assertions), inspector.member.rank) else {
            continue;
        };
        let mut report = |(rank, (origin, time)): (Rank, Call), clause: String, (other, (by, _)): (Rank, Call)| {
            let place = |rank, origin| Some(inspectors.place(inspectors.of(rank)?, origin));
            let clause = format!("{clause} rank {}'s", other.0);
            let fault = Fault::new(Rule::TrueAssertion, place(rank, origin)?, clause, time, 1, place(other, by));
            fault.report(rank, &[other], found);
            Some(())
        };
        let at_target = |epoch: &Epoch| inspectors.of(epoch.target)?.epochs.exposed.get(epoch).copied();
        for (epoch, &write) in writes {
            if let Some((opening, _)) = at_target(epoch).filter(|it| it.1 & modes.no_put != 0) {
                report(
                    (epoch.target, opening),
                    "asserts MPI_MODE_NOPUT, though the window is then written by".into(),
                    (rank, write),
                );
            }
        }
        let mut compare = |name: &str, bit: u64, mut sides: [(Rank, (Call, u64)); 2]| {
            sides.sort_by_key(|(_, (_, asserted))| asserted & bit == 0);
            let [(giver, (call, given)), (other, (other_call, other_given))] = sides;
            ((given ^ other_given) & bit != 0)
                .then(|| report((giver, call), format!("asserts MPI_MODE_{name}, unlike"), (other, other_call)));
        };
        for (epoch, &start) in started {
            let Some(post) = at_target(epoch) else { continue };
            compare("NOCHECK", modes.no_check, [(rank, start), (epoch.target, post)]);
        }
        for (epoch, &fence) in exposed.iter().filter(|(epoch, _)| epoch.origin.is_none()) {
            let sides = [*first_fences.entry((epoch.window, epoch.number)).or_insert((rank, fence)), (rank, fence)];
            compare("NOPRECEDE", modes.no_precede, sides);
            compare("NOSUCCEED", modes.no_succeed, sides);
        }
    }
}
