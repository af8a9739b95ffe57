//! Which calls get a slice of their own: those of the chosen ranks and window that are long enough for the budget.

use commtrace_format::Action;

use crate::{
    job::{Job, Member, Nanos, Rank, Span},
    ops::{CallView, Execution, Finished, Observer, Step},
    replay::replay_sample,
    units::sum,
};

/// Durations are counted in classes of this many to each doubling.
const CLASS_BITS: u32 = 4;
/// The share of the budget for summaries that end because they are long enough, not because a call is shown.
const SUMMARY_SHARE: u64 = 10;
const PATH_SHARE: u64 = 20;
const MIN_SAMPLED_CALLS: u64 = 1 << 20;
const MIN_SAMPLED_CHUNKS: u64 = 16;
/// An estimate that is too low costs another replay.
const ESTIMATE_MARGIN: f64 = 1.05;
const MAX_ESTIMATE: f64 = 1e15;

#[derive(Clone)]
pub(crate) struct Selection {
    /// By rank.
    pub ranks: Vec<bool>,
    pub window: Span,
    /// Shorter calls are merged.
    pub shortest_ns: u64,
    /// A summary slice ends when it is this long, so that the timeline still shows where the short calls were.
    pub summary_ns: u64,
    /// The most slices for waits, and the most legs of the critical path that are shown on their own.
    pub max_waits: u64,
    pub max_legs: u64,
    /// The same of steps.
    pub max_steps: u64,
}

impl Selection {
    #[inline]
    pub(crate) fn overlaps(&self, span: Span) -> bool {
        span.overlaps(self.window)
    }

    #[inline]
    pub(crate) fn shows(&self, rank: Rank, call: Span) -> bool {
        self.ranks[rank.0 as usize] && self.overlaps(call) && call.end.since(call.begin) >= self.shortest_ns
    }

    pub(crate) fn of_every_call(ranks: Vec<bool>, window: Span) -> Self {
        Self {
            ranks,
            window,
            shortest_ns: 0,
            summary_ns: 0,
            max_waits: u64::MAX,
            max_legs: u64::MAX,
            max_steps: u64::MAX,
        }
    }

    fn chosen<'a>(&self, job: &'a Job) -> impl Iterator<Item = &'a Member> {
        job.members.iter().filter(|member| self.ranks[member.rank.0 as usize])
    }

    /// Whether the trace is so small that nothing needs to be counted.
    pub(crate) fn plainly_fits(&self, job: &Job, budget: u64) -> bool {
        let pieces = self.chosen(job).flat_map(|member| member.trace.pieces());
        // A record that makes a slice takes more than a byte, even when it is packed. A call may also have two waits, and
        // each ends a leg of the critical path, and it may be a step.
        sum(pieces.map(|piece| piece.header.calls.saturating_mul(8).max(piece.length() as u64))) <= budget
    }

    /// One chunk in so many is enough for an estimate.
    pub(crate) fn sampling_period(&self, job: &Job) -> u64 {
        let pieces = || self.chosen(job).flat_map(|member| member.trace.pieces()).filter(|it| !it.is_digest());
        (sum(pieces().map(|it| it.header.calls)) / MIN_SAMPLED_CALLS)
            .min(pieces().count() as u64 / MIN_SAMPLED_CHUNKS)
            .max(1)
    }

    /// Counts the slices of one chunk in `period`, and scales them to the whole.
    pub(crate) fn count(&self, job: &Job, period: u64) -> Histogram {
        let (members, mut histogram, mut calls) = (Vec::from_iter(self.chosen(job)), Histogram::default(), 0u64);
        for census in replay_sample(job, &members, period, |_| Census::new(self)) {
            histogram.add(&census.histogram);
            calls = calls.saturating_add(census.calls);
        }
        if period > 1 {
            let pieces = members.iter().filter(|it| it.is_first()).flat_map(|it| it.trace.pieces());
            let all = sum(pieces.filter(|it| !it.is_digest()).map(|it| it.header.calls));
            let factor = ESTIMATE_MARGIN * all as f64 / calls.max(1) as f64;
            let numbers = histogram.0.iter_mut().flat_map(|it| [&mut it.calls, &mut it.slices, &mut it.waits]);
            numbers.for_each(|number| *number = (*number as f64 * factor).min(MAX_ESTIMATE) as u64);
        }
        histogram
    }

    /// Raises `shortest_ns` until the slices fit.
    pub(crate) fn fit(&mut self, job: &Job, budget: u64, Histogram(by_class): Histogram) {
        // Between each two legs that are shown, one more slice stands for the short ones.
        self.max_legs = (budget / PATH_SHARE / 2).max(1);
        self.max_steps = self.max_legs / 2;
        let budget = budget.saturating_sub(2 * (self.max_legs + self.max_steps + 1));
        if let Some(capacity) = budget.checked_sub(by_class.iter().map(|count| count.slices + count.waits).sum()) {
            return self.max_waits = by_class.iter().map(|count| count.waits).sum::<u64>() + capacity;
        }
        let locations = self.chosen(job).map(|member| member.trace.locations.len() as u64).sum::<u64>().max(1);
        let summaries_per_location = (budget / SUMMARY_SHARE / locations).max(1);
        self.summary_ns = self.window.end.since(self.window.begin).div_ceil(summaries_per_location);
        // Each call that is shown may also end a summary.
        let mut capacity = budget.saturating_sub((summaries_per_location + 1) * locations);
        let too_many = by_class.iter().rposition(|count| {
            capacity.checked_sub(count.slices + count.calls + count.waits).map(|left| capacity = left).is_none()
        });
        self.shortest_ns = too_many.map_or(0, |class| class_start(class + 1));
        self.max_waits =
            capacity + by_class[too_many.map_or(0, |class| class + 1)..].iter().map(|count| count.waits).sum::<u64>();
    }
}

fn class_of(nanos: u64) -> usize {
    let shift = (u64::BITS - nanos.leading_zeros()).saturating_sub(CLASS_BITS + 1);
    ((u64::from(shift) << CLASS_BITS) + (nanos >> shift)) as usize
}

fn class_start(class: usize) -> u64 {
    let shift = (class >> CLASS_BITS).saturating_sub(1);
    ((class - (shift << CLASS_BITS)) as u64) << shift
}

#[derive(Clone, Copy, Default)]
struct Count {
    calls: u64,
    /// The calls, with their requests and the ends of their arrows.
    slices: u64,
    /// The calls and kernels that may have waited.
    waits: u64,
}

/// By the class of their durations.
#[derive(Default)]
pub(crate) struct Histogram(Vec<Count>);

impl Histogram {
    pub(crate) fn add(&mut self, Self(other): &Self) {
        self.0.resize(self.0.len().max(other.len()), Count::default());
        for (sum, count) in self.0.iter_mut().zip(other) {
            (sum.calls, sum.slices, sum.waits) =
                (sum.calls + count.calls, sum.slices + count.slices, sum.waits + count.waits);
        }
    }
}

/// Counts the slices that one rank would have.
pub(crate) struct Census<'a> {
    selection: &'a Selection,
    pub histogram: Histogram,
    /// As the headers of chunks count them.
    calls: u64,
    /// Receives that the call being read has completed.
    received: u64,
    has_completed: bool,
    was_polling: bool,
}

impl<'a> Census<'a> {
    pub(crate) fn new(selection: &'a Selection) -> Self {
        Self {
            selection,
            histogram: Histogram::default(),
            calls: 0,
            received: 0,
            has_completed: false,
            was_polling: false,
        }
    }

    #[inline]
    fn count(&mut self, span: Span, calls: u64, slices: u64) {
        let waits = u64::from(calls > 0 && std::mem::take(&mut self.has_completed));
        if self.selection.overlaps(span) {
            let (class, by_class) = (class_of(span.end.since(span.begin)), &mut self.histogram.0);
            by_class.resize(by_class.len().max(class + 1), Count::default());
            by_class[class].calls += calls;
            by_class[class].slices += slices;
            by_class[class].waits += waits;
        }
    }
}

impl Observer for Census<'_> {
    #[inline]
    fn call(&mut self, view: &CallView) {
        self.calls = self.calls.saturating_add(if view.layout.is_own() { view.call.count } else { 0 });
        let is_polling = view.layout.is_failed_poll(&view.call);
        let continues_run = std::mem::replace(&mut self.was_polling, is_polling) && is_polling;
        // A run of polls is as long as its counters, so a short poll within one makes no slice.
        if !continues_run || view.call.count > 1 {
            self.has_completed |= view.layout.action == Action::Synchronise;
            let slices = 1 + std::mem::take(&mut self.received);
            let end = if view.call.returned { view.span.end } else { Nanos(Nanos::LIMIT) };
            self.count(Span { end, ..view.span }, 1, slices);
        }
    }

    #[inline]
    fn finished(&mut self, operations: &Finished) {
        self.received += u64::from(operations.received.is_some());
        self.has_completed = true;
        if operations.request.is_some() {
            self.count(operations.posted, 0, 1);
        }
    }

    fn executed(&mut self, execution: &Execution) {
        let span = execution.finished_span().or(execution.call.map(|call| call.span)).unwrap_or_default();
        self.has_completed = execution.finished_span().is_some();
        self.count(span, self.has_completed.into(), 1 + u64::from(execution.work.collective().is_none()));
    }

    fn step(&mut self, step: &Step) {
        self.count(step.span, 0, 1 + step.updates.len() as u64);
    }

    fn region(&mut self, region: &crate::ops::Region) {
        self.count(region.span, 0, 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_starts_at_its_shortest_duration() {
        for nanos in (0..5000).chain([1 << 40, (1 << 40) - 1, Nanos::LIMIT as u64]) {
            let class = class_of(nanos);
            assert!((class_start(class)..class_start(class + 1)).contains(&nanos), "{nanos}");
        }
    }
}
