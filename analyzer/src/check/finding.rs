//! The findings of `check`, and how many occurrences of a fault become one finding.

use std::collections::{BTreeMap, BTreeSet};

use borsh::{BorshDeserialize, BorshSerialize};
use itertools::Itertools;
use serde::Serialize;
use smart_default::SmartDefault;

use super::Rule;
use crate::{
    graph::NodeId,
    job::{Conclusion, Job, Member, Nanos, Rank},
    ops::Origin,
    units::{name_ranks, sentence},
};

/// Of one kind. The first are the causes.
const MAX_FINDINGS: usize = 100;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::IntoStaticStr,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    FailedCall,
    InvalidArgument,
    EpochError,
    ThreadError,
    CollectiveMismatch,
    Deadlock,
    MissingRank,
    StalledRank,
    Hang,
    Truncation,
    TypeMismatch,
    InvalidTask,
    UnmatchedMessage,
    RequestLeak,
    MemoryConflict,
    WrongResult,
    SeparateWorlds,
    PotentialDeadlock,
    MessageRace,
    ResourceLeak,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub ranks: BTreeSet<u32>,
    pub culprits: BTreeSet<u32>,
    pub message: String,
    pub sites: Vec<String>,
    /// What the MPI standard requires, and where.
    pub rule: Option<String>,
    /// Of one kind, the weightiest come first.
    #[serde(skip)]
    pub(crate) weight: u64,
    /// When it first showed.
    #[serde(skip)]
    pub(crate) time: Nanos,
    /// In a dataset.
    #[serde(skip)]
    pub(crate) nodes: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Coverage {
    pub kind: Kind,
    pub checked: u64,
    pub skipped: u64,
}

#[derive(Debug, Default, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Check {
    pub schema: u32,
    /// `None` for a dataset.
    #[serde(flatten)]
    pub conclusion: Option<Conclusion>,
    pub coverage: Vec<Coverage>,
    pub findings: Vec<Finding>,
    /// Sentences about what could not be checked.
    pub notes: Vec<String>,
    /// Extra or skipped collectives, each of which is a fault only if the job hangs at its end.
    #[serde(skip)]
    pub(super) uneven_calls: Vec<Finding>,
    /// Each group's first collective on which its ranks disagree, by the group's index and the collective's number.
    #[serde(skip)]
    pub(super) mismatches: Vec<(u32, u64, Finding)>,
}

/// A function and its call site, as a user knows them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub call: String,
    pub site: String,
}

impl Place {
    pub(crate) fn of(job: &Job, member: &Member, origin: Origin) -> Self {
        let call = member.trace.functions.get(origin.function).map_or("an unknown call", |layout| &layout.name).into();
        Self { call, site: job.source(member, origin.site).to_string() }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.site.is_empty() { out.write_str(&self.call) } else { write!(out, "{} at {}", self.call, self.site) }
    }
}

/// `rank 3`, or `ranks 0-7,12`.
pub(crate) fn named(ranks: &BTreeSet<u32>) -> String {
    name_ranks(&Vec::from_iter(ranks.iter().copied()))
}

/// `rank 3 is`, or `ranks 0-7 are`.
pub(crate) fn subject(ranks: &BTreeSet<u32>, one: &str, several: &str) -> String {
    format!("{} {}", named(ranks), if ranks.len() == 1 { one } else { several })
}

/// Like occurrences of a fault, on any ranks, which make one finding. The earliest speaks for all.
#[derive(SmartDefault)]
pub(crate) struct Occurrences<K>(BTreeMap<K, (Finding, u64)>);

pub(crate) struct Occurrence<'a> {
    pub kind: Kind,
    pub time: Nanos,
    pub count: u64,
    pub culprits: &'a [Rank],
    pub others: &'a [Rank],
    pub places: &'a [&'a Place],
    pub nodes: &'a [NodeId],
    pub rule: Option<Rule>,
}

impl<'a> Occurrence<'a> {
    pub(crate) fn new(kind: Kind, time: Nanos, culprits: &'a [Rank], places: &'a [&'a Place]) -> Self {
        Self { kind, time, count: 1, culprits, others: &[], places, nodes: &[], rule: None }
    }
}

impl<K: Ord> Occurrences<K> {
    pub(crate) fn add(&mut self, key: K, it: Occurrence, message: impl Fn() -> String) {
        let rule = || it.rule.map(|rule| rule.sentence().into());
        let new =
            || (Finding { rule: rule(), ..Finding::new(it.kind, it.time, message(), it.places.iter().copied()) }, 0);
        let (finding, count) = self.0.entry(key).or_insert_with(new);
        if *count == 0 || it.time < finding.time {
            (finding.time, finding.nodes) = (it.time, it.nodes.to_vec());
            finding.message = if *count == 0 { std::mem::take(&mut finding.message) } else { sentence(message()) };
        }
        *count = count.saturating_add(it.count);
        finding.culprits.extend(it.culprits.iter().map(|rank| rank.0));
        finding.ranks.extend(it.culprits.iter().chain(it.others).map(|rank| rank.0));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_values().map(|(mut finding, count)| {
            if count > 1 {
                finding.message += &format!(" This happens {count} times, on {}.", named(&finding.culprits));
            }
            finding
        })
    }
}

impl Finding {
    pub(super) fn new<'a>(
        kind: Kind,
        time: Nanos,
        message: String,
        places: impl IntoIterator<Item = &'a Place>,
    ) -> Self {
        let sites = places.into_iter().map(|it| &it.site).filter(|it| !it.is_empty()).unique().cloned().collect();
        let is_warning =
            matches!(kind, Kind::SeparateWorlds | Kind::PotentialDeadlock | Kind::MessageRace | Kind::ResourceLeak);
        let severity = if is_warning { Severity::Warning } else { Severity::Error };
        let (ranks, culprits, nodes) = Default::default();
        Self { kind, severity, ranks, culprits, message: sentence(message), sites, rule: None, weight: 0, time, nodes }
    }
}

impl Check {
    pub(super) fn new() -> Self {
        Self { schema: 1, ..Self::default() }
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    pub(super) fn cover(&mut self, kind: Kind, checked: u64, skipped: u64) {
        match self.coverage.iter_mut().find(|it| it.kind == kind) {
            Some(it) => {
                (it.checked, it.skipped) = (it.checked.saturating_add(checked), it.skipped.saturating_add(skipped))
            }
            None => self.coverage.push(Coverage { kind, checked, skipped }),
        }
    }

    pub(super) fn sorted(mut self) -> Self {
        self.coverage.sort_by_key(|it| it.kind);
        let key = |it: &Finding| (it.kind, std::cmp::Reverse(it.weight), it.time);
        self.findings.sort_by(|one, other| (key(one), &one.message).cmp(&(key(other), &other.message)));
        for alike in std::mem::take(&mut self.findings).chunk_by(|one, other| one.kind == other.kind) {
            self.findings.extend(alike.iter().take(MAX_FINDINGS).cloned());
            let (more, kind) = (alike.len().saturating_sub(MAX_FINDINGS), <&str>::from(alike[0].kind));
            self.notes.extend((more > 0).then(|| format!("{more} later findings of the kind {kind} are left out.")));
        }
        self
    }
}
