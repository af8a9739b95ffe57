//! Sums up the job's steps, and tells a steady imbalance from a periodic stall from a drift.

use std::{cmp::Reverse, collections::BTreeMap};

use commtrace_format::Reason;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{
    Blame,
    rows::{Delay, SlowStep, StepKind, StepPattern, Steps},
    top::Top,
};
use crate::{
    job::{Outcome, Rank},
    report::Report,
    units::{count, name_ranks, share, short_name, short_site, sum, time, whole_percent},
    waits::{Histogram, Segment, Step, Waiting, agree},
};

const MAX_SLOWEST: usize = 10;
/// So many of the slowest are searched for a period.
const MAX_SLOW: usize = 1024;
const MAX_LONG_SEGMENTS: usize = 256;
const MAX_KINDS: usize = 64;
const MAX_KINDS_SHOWN: usize = 8;
const MAX_BINS: usize = 256;
/// A cause must explain so much of a step's extra time.
const MIN_CAUSE: f64 = 0.25;
/// A stall makes its step so much longer than the usual, and all of them cost so much of the steps' time.
const MIN_STALL: f64 = 0.25;
const MIN_STALLS_COST: f64 = 0.02;
const MIN_STALLS: usize = 3;
/// A drift changes the usual step by this factor, and does so in each part of the run.
const MIN_DRIFT: f64 = 1.25;
const DRIFT_PARTS: usize = 5;

type Times = Histogram<7>;

/// The sums of a loop's steps in order, so many to a bin.
#[derive(SmartDefault, Serialize, Deserialize)]
struct Series {
    times: Times,
    sums_ns: Vec<u64>,
    #[default(1)]
    width: u64,
}

#[derive(SmartDefault, Serialize, Deserialize)]
pub(crate) struct StepTally {
    by_rank: BTreeMap<Rank, u64>,
    count: u64,
    /// All that follows is without the first step of each loop.
    times: Times,
    sum_ns: u64,
    by_phase: BTreeMap<u8, Series>,
    by_kind: BTreeMap<(u8, u64), Times>,
    #[default(Top::new(MAX_SLOW))]
    slow: Top<Step>,
    #[default(Top::new(MAX_LONG_SEGMENTS))]
    long_segments: Top<Segment>,
}

impl Series {
    fn add(&mut self, time_ns: u64) {
        if self.times.count == self.width * MAX_BINS as u64 {
            (self.sums_ns, self.width) =
                (self.sums_ns.chunks(2).map(|it| sum(it.iter().copied())).collect(), 2 * self.width);
        }
        match self.sums_ns.get_mut((self.times.count / self.width) as usize) {
            Some(sum) => *sum = sum.saturating_add(time_ns),
            None => self.sums_ns.push(time_ns),
        }
        self.times.add(time_ns);
    }

    fn drift(&self) -> Option<String> {
        let whole = &self.sums_ns[..(self.times.count / self.width) as usize];
        let length = Some(whole.len() / DRIFT_PARTS).filter(|&it| it >= 3)?;
        let usual_ns = |part: usize| {
            let bins = whole[part * (whole.len() - length) / (DRIFT_PARTS - 1)..][..length].iter().sorted();
            bins.as_slice()[length / 2] / self.width
        };
        let parts: [u64; DRIFT_PARTS] = std::array::from_fn(usual_ns);
        let ([first, .., last], is_rising) = (parts, parts.is_sorted_by(|a, b| a < b));
        let is_large = first.max(last) as f64 >= MIN_DRIFT * first.min(last) as f64;
        (is_large && (is_rising || parts.is_sorted_by(|a, b| a > b))).then(|| {
            let (way, from, to) = (if is_rising { "slower" } else { "faster" }, time(first), time(last));
            format!("The steps get steadily {way}: from {from} in the first fifth of them to {to} in the last.")
        })
    }
}

impl Delay {
    /// As the end of a sentence.
    pub fn describe(&self) -> String {
        let (function, site) = (&self.function, short_site(&self.site));
        let code = self.code.as_ref().map_or(String::new(), |it| format!(" in {it},"));
        let place = if self.inside_call { "inside" } else { "before" };
        format!("{}{code} {place} {function} at {site}", self.reason.words()).trim_start().into()
    }
}

impl StepTally {
    pub(crate) fn count(&mut self, rank: Rank) {
        *self.by_rank.entry(rank).or_default() += 1;
    }

    #[inline]
    pub(crate) fn segment(&mut self, segment: &Segment) {
        self.long_segments.add(segment.span.length(), || *segment);
    }

    pub(crate) fn add(&mut self, step: &Step) {
        self.count += 1;
        if step.is_first {
            return;
        }
        let (time_ns, kind) = (step.span.length(), (step.phase, step.parts));
        self.times.add(time_ns);
        self.sum_ns = self.sum_ns.saturating_add(time_ns);
        self.by_phase.entry(step.phase).or_default().add(time_ns);
        if self.by_kind.len() < MAX_KINDS || self.by_kind.contains_key(&kind) {
            self.by_kind.entry(kind).or_default().add(time_ns);
        }
        self.slow.add(time_ns, || *step);
    }

    fn excess_ns(&self, step: &Step) -> u64 {
        step.span.length().saturating_sub(self.by_phase[&step.phase].times.median().unwrap_or(0))
    }

    /// A delay that others waited for, or else the longest piece of work, which all ranks may have had.
    fn explain(&self, step: &Step, waiting: &Waiting, blame: &Blame) -> SlowStep {
        let matters = |delay: &Delay| delay.time_ns as f64 >= MIN_CAUSE * self.excess_ns(step) as f64;
        let (late_rank, delay) = blame.longest_delay_in(step.span).filter(|it| matters(&it.1)).unzip();
        let work = || {
            let is_within = |it: &(u64, &Segment)| it.1.span.end > step.span.begin && it.1.span.end <= step.span.end;
            let (time_ns, segment) = self.long_segments.sorted().find(is_within)?;
            let ((site, function), inside_call) = (waiting.places.names(segment.place), segment.is_in_call);
            Some(Delay { site, function, inside_call, time_ns, reason: Reason::Unknown, code: None }).filter(matters)
        };
        SlowStep {
            step: step.number,
            time_ns: step.span.length(),
            late_rank: late_rank.map(|it| it.0),
            cause: delay.or_else(work),
        }
    }

    /// The period at which most of these come, and those that do. Few of its steps are not among them.
    fn in_period<'s>(&self, steps: &[&'s Step]) -> Option<(u64, Vec<&'s Step>)> {
        let numbers = Vec::from_iter(steps.iter().map(|it| it.number).sorted());
        let distances = numbers.array_windows().map(|[a, b]| b - a).filter(|&it| it > 1).counts();
        let (period, _) = distances.into_iter().max_by_key(|&(distance, times)| (times, Reverse(distance)))?;
        let (rest, _) =
            numbers.iter().map(|it| it % period).counts().into_iter().max_by_key(|&(rest, times)| (times, rest))?;
        let own = Vec::from_iter(steps.iter().copied().filter(|it| it.number % period == rest));
        let expected = (self.by_phase[&own[0].phase].times.count / period).min(MAX_SLOW as u64) as usize;
        (own.len() >= MIN_STALLS && 10 * own.len() >= 7 * steps.len().max(expected)).then_some((period, own))
    }

    /// A sentence on the code that all of these run, and the usual step does not.
    fn name_parts(&self, steps: &[&Step], waiting: &Waiting) -> String {
        let usual = self.by_kind.iter().max_by_key(|(_, times)| times.count).map_or(0, |(&(_, parts), _)| parts);
        let common = steps.iter().fold(!usual, |parts, it| parts & it.parts);
        let parts = waiting.step_plan.parts.iter().enumerate().filter(|(bit, _)| common >> bit & 1 == 1);
        match parts.map(|(_, it)| short_name(&it.function)).unique().join(", ") {
            names if names.is_empty() => names,
            names => format!(" Those steps also run {names}."),
        }
    }

    fn periodic_stall(&self, waiting: &Waiting, blame: &Blame) -> Option<String> {
        let is_stall =
            |it: &&Step| self.excess_ns(it) as f64 >= MIN_STALL * (it.span.length() - self.excess_ns(it)) as f64;
        let slow = Vec::from_iter(
            self.slow.sorted().map(|it| it.1).filter(is_stall).sorted_by_key(|it| Reverse(self.excess_ns(it))),
        );
        // Noise makes steps slow too, so each clear drop in the list may be the end of the stalls.
        let ends = (MIN_STALLS..=slow.len()).filter(|&end| end.is_power_of_two() || end == MIN_STALLS);
        let like = |end: usize| slow.partition_point(|it| 2 * self.excess_ns(it) >= self.excess_ns(slow[end - 1]));
        let excess_ns =
            |stalls: &[&Step]| stalls.iter().map(|it| self.excess_ns(it)).sorted().nth(stalls.len() / 2).unwrap_or(0);
        let found = ends.filter_map(|end| self.in_period(&slow[..like(end)]));
        let (period, stalls) = found.max_by_key(|(period, stalls)| excess_ns(stalls) / period)?;
        let cost =
            share(excess_ns(&stalls).saturating_mul(self.by_phase[&stalls[0].phase].times.count / period), self.sum_ns);
        let explained = Vec::from_iter(stalls.iter().take(MAX_SLOWEST).map(|it| self.explain(it, waiting, blame)));
        let is_usual = |one: &&SlowStep| {
            let place = |it: &SlowStep| (it.late_rank, it.cause.as_ref().map(|it| it.site.clone()));
            2 * explained.iter().filter(|other| place(other) == place(one)).count() > explained.len()
        };
        let why = explained.iter().find(is_usual).and_then(|it| Some((it.late_rank, it.cause.as_ref()?.describe())));
        let why = why.map_or_else(
            || self.name_parts(&stalls, waiting),
            |(rank, cause)| match rank {
                Some(rank) => format!(" Rank {rank} is late in them: {cause}."),
                None => format!(" That time is spent {cause}."),
            },
        );
        let (every, more, part) = (count(period), time(excess_ns(&stalls)), whole_percent(cost.min(1.0)));
        (cost >= MIN_STALLS_COST)
            .then(|| format!("One step in every {every} takes {more} longer, which is {part} of the steps' time.{why}"))
    }

    /// A stall or a drift may be what makes a rank look steadily late.
    fn imbalance(&self, report: &Report, median_ns: u64) -> Option<String> {
        let finding = report.findings.iter().find(|it| ["straggler", "imbalance"].contains(&it.kind))?;
        let causes = report.root_causes.iter().filter(|it| finding.ranks.contains(&it.rank));
        let is_in_most_steps = 2 * sum(causes.map(|it| it.delays)) >= self.count;
        let (ranks, usual) = (name_ranks(&finding.ranks), time(median_ns));
        is_in_most_steps.then(|| format!("The imbalance is steady: the others wait for {ranks} in the usual step of {usual}, and not only in slow ones."))
    }

    /// Why the steps cannot be numbered.
    fn doubt(&self, report: &Report) -> Option<String> {
        let (&least, &most) = self.by_rank.values().minmax().into_option()?;
        if report.dropped_calls + report.lost_calls > 0 {
            return Some("Steps are not counted, since calls are missing from the trace.".into());
        }
        (report.outcome == Outcome::Finished && !agree(least as usize, most as usize)).then(|| {
            format!(
                "No steps are given: the ranks go through their main loop between {} and {} times.",
                count(least),
                count(most)
            )
        })
    }

    /// For a report that has its findings.
    pub(crate) fn conclude(self, report: &mut Report, waiting: &Waiting, blame: &Blame) {
        let (Some(median_ns), plan) = (self.times.median(), &waiting.step_plan) else { return };
        if let Some(doubt) = self.doubt(report) {
            return report.notes.push(doubt);
        }
        let site = |phase| plan.site(phase).map(|it| it.site.clone()).or(plan.region.clone()).unwrap_or_default();
        let kind = |(&(phase, parts), times): (_, &Times)| StepKind {
            site: site(phase),
            parts: plan
                .parts
                .iter()
                .enumerate()
                .filter(|(bit, _)| parts >> bit & 1 == 1u64)
                .map(|it| it.1.clone())
                .collect(),
            count: times.count,
            median_ns: times.median().unwrap_or(0),
        };
        let Some((&phase, series)) = self.by_phase.iter().max_by_key(|(_, it)| sum(it.sums_ns.iter().copied())) else {
            return;
        };
        let patterns = [
            ("imbalance", self.imbalance(report, median_ns)),
            ("periodic_stall", self.periodic_stall(waiting, blame)),
            ("drift", series.drift()),
        ];
        report.steps = Some(Steps {
            count: self.count,
            site: site(phase),
            median_ns,
            mean_ns: self.sum_ns / self.times.count,
            slowest: self.slow.sorted().take(MAX_SLOWEST).map(|it| self.explain(it.1, waiting, blame)).collect(),
            kinds: self.by_kind.iter().map(kind).sorted_by_key(|it| Reverse(it.count)).take(MAX_KINDS_SHOWN).collect(),
            patterns: patterns
                .into_iter()
                .filter_map(|(kind, message)| Some(StepPattern { kind, message: message? }))
                .collect(),
        });
    }
}
