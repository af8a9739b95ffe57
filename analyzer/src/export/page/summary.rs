//! A job at a glance. Its size does not grow with the job's.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Finding, Frame,
    call_tree::{TreeRow, call_tree},
};
use crate::{
    check::Check,
    job::{Job, Outcome, Progress},
    report::{
        Delay, Efficiency, ProtocolRow, RegionRow, Report, RootCause, SiteRow, SizeClass, Split, Steps,
        predict::Prediction,
    },
    units::short_site,
};

const MAX_CELLS_ACROSS: u32 = 256;
const MAX_COLUMNS: usize = 128;
const MAX_ROWS: usize = 8;
const MAX_CAUSES: usize = 5;

#[derive(Serialize)]
pub struct Summary {
    program: String,
    runtime: String,
    ranks: u32,
    hosts: usize,
    duration_ns: u64,
    calls: u64,
    complete: bool,
    outcome: Outcome,
    attempt: usize,
    attempts: usize,
    verdict: String,
    healthy: bool,
    efficiency: Option<Efficiency>,
    /// At first only the report's, since `check` takes several times as long.
    pub findings: Vec<Finding>,
    steps: Option<Steps>,
    /// For each of its slowest, the cause in words.
    step_causes: Vec<String>,
    /// These two take a replay of their own, so only a page that has no server gets them here.
    pub time: Option<Frame>,
    pub prediction: Option<Prediction>,
    waiting_ns: u64,
    root_causes: Vec<Cause>,
    call_tree: Vec<TreeRow>,
    sites: Vec<SiteRow>,
    regions: Vec<RegionRow>,
    /// Of each so many ranks, the one that computes most.
    ranks_per_column: usize,
    columns: Vec<Column>,
    ranks_per_cell: u32,
    traffic: Vec<Traffic>,
    /// Of the transport and mode that most messages had.
    protocols: Vec<ProtocolRow>,
    notes: Vec<String>,
}

/// A root cause, with its frames as they read in a sentence.
#[derive(Serialize)]
struct Cause {
    rank: u32,
    site: String,
    function: String,
    caller: Option<String>,
    /// Empty where the trace does not tell.
    activity: String,
    cost_ns: u64,
    inside_call: bool,
}

impl From<RootCause> for Cause {
    fn from(RootCause { rank, site, function, caller, reason, code, cost_ns, inside_call, .. }: RootCause) -> Self {
        let place = code.first().map_or(String::new(), |it| format!(" in {}", it.frame));
        let (caller, activity) = (caller.map(|it| it.to_string()), format!("{}{place}", reason.words()).trim().into());
        Self { rank, site: short_site(&site), function, caller, activity, cost_ns, inside_call }
    }
}

#[derive(Serialize)]
struct Column {
    rank: u32,
    #[serde(flatten)]
    split: Split,
}

/// A layer's messages and one-sided accesses.
#[derive(Serialize)]
struct Traffic {
    layer: &'static str,
    /// The row that sends, the column that receives, the count and the bytes.
    cells: Vec<(u32, u32, u64, u64)>,
    sizes: Vec<SizeClass>,
    access_sizes: Vec<SizeClass>,
    /// Those of dropped calls too, whose sizes are not known.
    accesses: u64,
}

fn traffic(report: &Report, ranks_per_cell: u32) -> Vec<Traffic> {
    let messages = report.messages.iter();
    let messages =
        messages.flat_map(|(&layer, it)| it.pairs.iter().map(move |it| (layer, it.from, it.to, it.count, it.bytes)));
    let accesses = report.accesses.iter().filter_map(|it| {
        let (from, to) = if it.kind == "get" { (it.target?, it.origin) } else { (it.origin, it.target?) };
        Some((it.layer, from, to, it.count, it.bytes))
    });
    let mut layers: BTreeMap<_, BTreeMap<_, (u64, u64)>> = BTreeMap::new();
    for (layer, from, to, count, bytes) in messages.chain(accesses) {
        let sum = layers.entry(layer).or_default().entry((from / ranks_per_cell, to / ranks_per_cell)).or_default();
        *sum = (sum.0.saturating_add(count), sum.1.saturating_add(bytes));
    }
    let of_layer = |(layer, cells): (_, BTreeMap<_, _>)| Traffic {
        layer,
        cells: cells.into_iter().map(|((from, to), (count, bytes))| (from, to, count, bytes)).collect(),
        sizes: report.messages.get(layer).map(|it| it.sizes.clone()).unwrap_or_default(),
        access_sizes: report.access_sizes.get(layer).cloned().unwrap_or_default(),
        accesses: report.accesses.iter().filter(|it| it.layer == layer).fold(0, |sum, it| it.count.saturating_add(sum)),
    };
    layers.into_iter().map(of_layer).collect()
}

fn main_protocols(mut rows: Vec<ProtocolRow>) -> Vec<ProtocolRow> {
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    for row in &rows {
        counts.entry(row.mode.clone()).and_modify(|sum| *sum = sum.saturating_add(row.count)).or_insert(row.count);
    }
    let mode = counts.into_iter().max_by_key(|&(_, count)| count).map(|(mode, _)| mode);
    rows.sort_by_key(|row| std::cmp::Reverse(row.count));
    // Ranges of other transports may overlap, and the busier one stays.
    let mut kept: Vec<ProtocolRow> = Vec::new();
    for row in rows.into_iter().filter(|row| Some(&row.mode) == mode.as_ref()) {
        let ends_before = |one: &ProtocolRow, other: &ProtocolRow| one.to_bytes.is_some_and(|to| to < other.from_bytes);
        if kept.iter().all(|known| ends_before(known, &row) || ends_before(&row, known)) {
            kept.push(row);
        }
    }
    kept.sort_by_key(|row| row.from_bytes);
    kept
}

impl Summary {
    pub fn of(job: &Job, progress: Progress) -> Self {
        let report = Report::of(job, progress);
        let (ranks_per_cell, ranks_per_column) =
            (report.ranks.div_ceil(MAX_CELLS_ACROSS).max(1), report.per_rank.len().div_ceil(MAX_COLUMNS).max(1));
        let columns = report.per_rank.chunks(ranks_per_column);
        let busiest = columns.filter_map(|rows| rows.iter().max_by_key(|row| row.split.computing_ns));
        let columns = busiest.map(|row| Column { rank: row.rank, split: row.split }).collect();
        let traffic = traffic(&report, ranks_per_cell);
        let mut notes = report.notes;
        notes.extend(Check::left_out_of_export(job).map(String::from));
        Self {
            program: report.program,
            runtime: report.runtime,
            ranks: report.ranks,
            hosts: report.hosts.len(),
            duration_ns: report.duration_ns,
            calls: report.calls,
            complete: report.complete,
            outcome: report.outcome,
            attempt: report.attempt,
            attempts: report.attempts.len(),
            verdict: report.verdict,
            healthy: report.healthy,
            efficiency: report.efficiency,
            findings: report.findings.into_iter().map(Finding::of_report).collect(),
            step_causes: report
                .steps
                .iter()
                .flat_map(|it| &it.slowest)
                .map(|it| it.cause.as_ref().map(Delay::describe).unwrap_or_default())
                .collect(),
            steps: report.steps,
            time: None,
            prediction: None,
            waiting_ns: report.waiting_ns,
            root_causes: report.root_causes.into_iter().take(MAX_CAUSES).map(Cause::from).collect(),
            call_tree: call_tree(&report.paths),
            sites: report.sites.into_iter().filter(|row| !row.is_lifecycle).take(MAX_ROWS).collect(),
            regions: report.regions.into_iter().take(MAX_ROWS).collect(),
            ranks_per_column,
            columns,
            ranks_per_cell,
            traffic,
            protocols: main_protocols(report.protocols),
            notes,
        }
    }

    /// Those of `check`, and then its own.
    pub fn all_findings(&self, job: &Job, progress: Progress) -> Vec<Finding> {
        let check = Check::for_export(job, progress);
        // The report's first finding repeats the one of `check` that explains the job's end.
        let cause = check.conclusion.as_ref().and_then(|it| it.cause.as_ref());
        let is_repeated = cause.is_some_and(|cause| check.findings.iter().any(|it| it.message == cause.message));
        let own = self.findings.iter().skip(is_repeated.into()).cloned();
        check.findings.iter().map(Finding::of_check).chain(own).collect()
    }
}
