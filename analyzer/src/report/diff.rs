//! What changed between two runs. These types are the JSON of `commtrace diff`, which `docs/diff.md` describes.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde::Serialize;

use super::{Report, SizeClass, rows::Cost, slowness::Split};

#[derive(Debug, Serialize)]
pub struct Diff {
    pub schema: u32,
    pub a: Run,
    pub b: Run,
    /// Of the active time, as a fraction of A's. `None` if A has none.
    pub change: Option<f64>,
    pub functions: Vec<Change<Function, Cost>>,
    pub sites: Vec<Change<Site, Cost>>,
    pub sizes: Vec<Change<Size, Traffic>>,
    pub ranks: Vec<Change<RankNumber, Split>>,
    pub root_causes: Vec<Change<Cause, Charge>>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Run {
    pub program: String,
    pub ranks: u32,
    pub complete: bool,
    pub duration_ns: u64,
    pub active_ns: u64,
    pub waiting_ns: u64,
    pub verdict: String,
}

/// What one run lacks is zero there.
#[derive(Debug, Serialize)]
pub struct Change<K, V> {
    #[serde(flatten)]
    pub key: K,
    pub a: V,
    pub b: V,
    /// B less A, in what the list is sorted by.
    pub change: i64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Function {
    pub name: String,
    pub layer: &'static str,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Site {
    pub site: String,
    pub function: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size {
    pub layer: &'static str,
    pub min_bytes: u64,
    pub max_bytes: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RankNumber {
    pub rank: u32,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause {
    pub rank: u32,
    pub site: String,
    pub function: String,
    pub inside_call: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Traffic {
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Charge {
    pub cost_ns: u64,
}

/// The rows that differ, largest change first. `add` joins rows of one run that have the same key.
fn changes<K: Ord, V: Copy + Default + PartialEq, I: Iterator<Item = (K, V)>>(
    runs: [I; 2],
    add: fn(V, V) -> V,
    measure: fn(&V) -> u64,
) -> Vec<Change<K, V>> {
    let mut rows: BTreeMap<K, [V; 2]> = BTreeMap::new();
    for (side, (key, value)) in runs.into_iter().enumerate().flat_map(|(side, rows)| rows.map(move |row| (side, row))) {
        let sum = &mut rows.entry(key).or_default()[side];
        *sum = add(*sum, value);
    }
    let signed = |value: &V| i64::try_from(measure(value)).unwrap_or(i64::MAX);
    let differing = rows.into_iter().filter(|(_, [a, b])| a != b);
    let rows = differing.map(|(key, [a, b])| Change { key, a, b, change: signed(&b) - signed(&a) });
    rows.sorted_by_key(|row| Reverse(row.change.unsigned_abs())).collect()
}

impl Diff {
    pub fn between(a: &Report, b: &Report) -> Self {
        let functions = [a, b].map(|report| {
            let own = report.functions.iter().filter(|row| !row.is_lifecycle && row.own.calls > 0);
            own.map(|row| (Function { name: row.name.clone(), layer: row.layer }, row.own))
        });
        let sites = [a, b].map(|report| {
            let own = report.sites.iter().filter(|row| !row.is_lifecycle);
            own.map(|row| (Site { site: row.site.clone(), function: row.function.clone() }, row.cost))
        });
        let sizes = [a, b].map(|report| {
            let classes =
                report.messages.iter().flat_map(|(&layer, it)| it.sizes.iter().map(move |class| (layer, class)));
            classes.map(|(layer, &SizeClass { min_bytes, max_bytes, count, bytes })| {
                (Size { layer, min_bytes, max_bytes }, Traffic { count, bytes })
            })
        });
        let ranks = [a, b].map(|report| report.per_rank.iter().map(|row| (RankNumber { rank: row.rank }, row.split)));
        let causes = [a, b].map(|report| {
            report.root_causes.iter().map(|it| {
                let (site, function) = (it.site.clone(), it.function.clone());
                (Cause { rank: it.rank, site, function, inside_call: it.inside_call }, Charge { cost_ns: it.cost_ns })
            })
        });
        let run = |report: &Report| Run {
            program: report.program.clone(),
            ranks: report.ranks,
            complete: report.complete,
            duration_ns: report.duration_ns,
            active_ns: report.active_ns,
            waiting_ns: report.waiting_ns,
            verdict: report.verdict.clone(),
        };
        let partial = [("A", a), ("B", b)].into_iter().filter(|(_, report)| !report.complete);
        let mut notes: Vec<_> =
            partial.map(|(name, _)| format!("The trace of {name} is incomplete; its report says how.")).collect();
        for (name, report) in [("A", a), ("B", b)].into_iter().filter(|(_, report)| report.attempts.len() > 1) {
            notes.push(format!("{name} is attempt {} of {}.", report.attempt, report.attempts.len()));
        }
        if a.ranks != b.ranks {
            notes.push(format!("A has {} ranks and B has {}; times are summed over ranks.", a.ranks, b.ranks));
        }
        notes.extend((a.program != b.program).then(|| format!("A ran {} and B ran {}.", a.program, b.program)));
        let add_charges = |a: Charge, b: Charge| Charge { cost_ns: a.cost_ns.saturating_add(b.cost_ns) };
        Self {
            schema: 1,
            a: run(a),
            b: run(b),
            change: (a.active_ns > 0).then(|| (b.active_ns as f64 - a.active_ns as f64) / a.active_ns as f64),
            functions: changes(functions, Cost::plus, |cost| cost.time_ns),
            sites: changes(sites, Cost::plus, |cost| cost.time_ns),
            sizes: changes(sizes, |_, only| only, |traffic| traffic.bytes),
            ranks: changes(ranks, |_, only| only, |split| split.computing_ns),
            root_causes: changes(causes, add_charges, |it| it.cost_ns),
            notes,
        }
    }
}
