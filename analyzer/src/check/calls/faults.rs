//! The mistakes that one rank makes on its own, from its calls and from what its recorder has noted.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_format::{CallSite, Misuse};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Inspector, Inspectors, error_codes::Handling};
use crate::{
    check::{Check, Kind, Occurrence, Occurrences, Place, Rule, named},
    job::{Nanos, Rank},
    ops::{CallView, Origin, null_name},
    units::counted,
};

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    origin: Origin,
    time: Nanos,
    count: u64,
    clause: String,
    other: Option<Origin>,
}

/// By the number of their origin, and their rule. The first of each speaks for all.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Faults(FxHashMap<(usize, Rule), Entry>);

pub(crate) struct Fault {
    pub rule: Rule,
    pub place: Place,
    /// The rest of a sentence that starts with the call.
    pub clause: String,
    time: Nanos,
    count: u64,
    other: Option<Place>,
}

impl Faults {
    #[cold]
    pub(super) fn add(&mut self, view: &CallView, rule: Rule, clause: impl FnOnce() -> String) {
        self.add_at((*view.origin, view.span.begin), rule, None, clause);
    }

    /// The other call's place follows the clause.
    #[cold]
    pub(super) fn add_at(
        &mut self,
        (origin, time): (Origin, Nanos),
        rule: Rule,
        other: Option<Origin>,
        clause: impl FnOnce() -> String,
    ) {
        let first = || Entry { origin, time, count: 0, clause: clause(), other };
        self.0.entry((origin.number, rule)).or_insert_with(first).count += 1;
    }
}

impl Inspector<'_> {
    pub(crate) fn place_of(&self, call: &CallSite) -> Place {
        Place { call: call.function.clone(), site: self.job.source(self.member, call.site).to_string() }
    }

    fn fault_of_misuse(&self, Misuse { call, at, fault }: &Misuse) -> Option<Fault> {
        use commtrace_format::Fault::*;
        let (place, time) = (self.place_of(call), self.member.clock.time(*at));
        let has_failed = || {
            self.returned_errors().any(|it| it.place == place) || self.failed_call().is_some_and(|it| it.place == place)
        };
        let (rule, clause, other) = match fault {
            NegativeCount(count) => (Rule::Count, format!("has {count} as a count"), None),
            NullArray => (Rule::Pointer, "has a null pointer for its counts or its displacements".into(), None),
            NullPointer(name) if has_failed() => {
                (Rule::Pointer, format!("has a null pointer as its argument '{name}'"), None)
            }
            NullHandle(kind) => (
                Rule::Handle,
                format!("has {} or a null pointer as its {}", null_name(*kind), <&str>::from(kind)),
                None,
            ),
            FreedHandle(kind, by) => (Rule::Handle, format!("uses a freed {}, after", <&str>::from(kind)), Some(by)),
            Uncommitted(maker) => (Rule::Commit, "uses a datatype that is not committed, from".into(), Some(maker)),
            BeforeInit => (Rule::Lifetime, "comes before MPI_Init".into(), None),
            AfterFinalize => (Rule::Lifetime, "comes after MPI_Finalize".into(), None),
            WrongThread => {
                let level = <&str>::from(self.member.trace.mpi?.thread_level);
                (
                    Rule::ThreadLevel,
                    format!("is made by another thread than the one that started MPI with {level}"),
                    None,
                )
            }
            ChangedBuffer(end) => (Rule::SendBuffer, "sends from a buffer that is changed before".into(), Some(end)),
            NullPointer(_) | ReturnedError { .. } => return None,
        };
        let other = other.map(|call| self.place_of(call));
        // What it does once it has been told to end is a consequence.
        self.interruption.is_none_or(|end| time < end).then(|| Fault::new(rule, place, clause, time, 1, other))
    }

    /// In the order of their rules.
    pub(crate) fn all_faults(&self) -> Vec<Fault> {
        let place = |origin| Place::of(self.job, self.member, origin);
        let of_calls = self.faults.0.iter().map(|(&(_, rule), it)| {
            Fault::new(rule, place(it.origin), it.clause.clone(), it.time, it.count, it.other.map(place))
        });
        let of_misuses = self.member.trace.misuses.iter().filter_map(|it| self.fault_of_misuse(it));
        let mut all = Vec::from_iter(of_calls.chain(of_misuses));
        all.sort_by(|one, other| (one.rule, one.time, &one.clause).cmp(&(other.rule, other.time, &other.clause)));
        all
    }
}

impl Fault {
    pub(super) fn new(rule: Rule, place: Place, clause: String, time: Nanos, count: u64, other: Option<Place>) -> Self {
        let clause = if let Some(other) = &other { format!("{clause} {other}") } else { clause };
        Self { rule, place, clause, time, count, other }
    }

    pub(super) fn report(&self, rank: Rank, others: &[Rank], found: &mut Occurrences<(Place, Rule)>) {
        let (ranks, places) = ([rank], Vec::from_iter([&self.place].into_iter().chain(&self.other)));
        let it = Occurrence::new(self.rule.kind(), self.time, &ranks, &places);
        let it = Occurrence { count: self.count, others, rule: Some(self.rule), ..it };
        found.add((self.place.clone(), self.rule), it, || format!("rank {}'s {} {}.", rank.0, self.place, self.clause));
    }
}

pub(crate) fn conclude(inspectors: &Inspectors, check: &mut Check) {
    let (mut found, mut handled) = (Occurrences::default(), BTreeMap::<_, BTreeSet<_>>::new());
    for inspector in &inspectors.all {
        let (errors, rank) = (Vec::from_iter(inspector.returned_errors()), inspector.member.rank);
        let faults = inspector.all_faults();
        let is_handled = |place: &Place| errors.iter().any(|it| it.place == *place && it.handling == Handling::Handled);
        faults.iter().filter(|it| !is_handled(&it.place)).for_each(|it| it.report(rank, &[], &mut found));
        for error in &errors {
            let why = faults
                .iter()
                .find(|it| it.place == error.place)
                .map_or(String::new(), |it| format!(": it {}", it.clause));
            let clause = match error.handling {
                Handling::Handled | Handling::Unknown => {
                    handled.entry((error.place.clone(), error.class)).or_default().insert(rank.0);
                    continue;
                }
                Handling::Ignored => format!("returns {}, which the program ignores{why}", error.class),
                Handling::Fatal => format!("returns {}, after which the rank fails{why}", error.class),
            };
            Fault::new(Rule::IgnoredError, error.place.clone(), clause, error.time, 1, None).report(
                rank,
                &[],
                &mut found,
            );
        }
        let calls = inspector.arguments.calls;
        [Kind::FailedCall, Kind::InvalidArgument].into_iter().for_each(|kind| check.cover(kind, calls, 0));
    }
    super::windows::conclude(inspectors, &mut found, check);
    super::epochs::conclude(inspectors, &mut found, check);
    check.findings.extend(found.into_findings());
    if let Some(((place, class), ranks)) = handled.first_key_value() {
        check.notes.push(format!(
            "The program asked for MPI's errors, and went on after them at {}, as after {class} from {place} on {}.",
            counted(handled.len() as u64, "place"),
            named(ranks)
        ));
    }
}
