//! Which calls get a slice of their own: those of the chosen ranks and window that are long enough for the budget.

use commtrace_format::Action;

use crate::{
    job::{Job, Nanos, Progress, Rank, Span},
    ops::{CallView, Execution, Finished, Observer, Step},
    replay::replay,
    units::sum,
};

/// Durations are counted in classes of this many to each doubling.
const CLASS_BITS: u32 = 4;
/// The share of the budget for summaries that end because they are long enough, not because a call is shown.
const SUMMARY_SHARE: u64 = 10;
const PATH_SHARE: u64 = 20;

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

    /// Raises `shortest_ns` until the slices fit. It reads the trace once, unless that is plainly small enough.
    pub(crate) fn fit(&mut self, job: &Job, budget: u64, progress: Progress) {
        let chosen = || job.members.iter().filter(|member| self.ranks[member.rank.0 as usize]);
        let pieces = chosen().flat_map(|member| member.trace.pieces());
        // A record that makes a slice takes more than a byte, even when it is packed. A call may also have two waits, and
        // each ends a leg of the critical path.
        if sum(pieces.map(|piece| piece.header.calls.saturating_mul(7).max(piece.length() as u64))) <= budget {
            return;
        }
        let census = |member: &crate::job::Member| Census {
            selection: self,
            is_chosen: self.ranks[member.rank.0 as usize],
            by_class: Vec::new(),
            received: 0,
            has_completed: false,
            was_polling: false,
        };
        let mut by_class: Vec<Count> = Vec::new();
        for census in replay(job, progress, census, || ()).observers {
            by_class.resize(by_class.len().max(census.by_class.len()), Count::default());
            for (sum, count) in by_class.iter_mut().zip(census.by_class) {
                sum.calls += count.calls;
                sum.slices += count.slices;
                sum.waits += count.waits;
            }
        }
        // Between each two legs that are shown, one more slice stands for the short ones.
        self.max_legs = (budget / PATH_SHARE / 2).max(1);
        let budget = budget.saturating_sub(2 * self.max_legs + 1);
        if let Some(capacity) = budget.checked_sub(by_class.iter().map(|count| count.slices + count.waits).sum()) {
            return self.max_waits = by_class.iter().map(|count| count.waits).sum::<u64>() + capacity;
        }
        let locations = chosen().map(|member| member.trace.locations.len() as u64).sum::<u64>().max(1);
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

struct Census<'a> {
    selection: &'a Selection,
    is_chosen: bool,
    by_class: Vec<Count>,
    /// Receives that the call being read has completed.
    received: u64,
    has_completed: bool,
    was_polling: bool,
}

impl Census<'_> {
    #[inline]
    fn count(&mut self, span: Span, calls: u64, slices: u64) {
        let waits = u64::from(calls > 0 && std::mem::take(&mut self.has_completed));
        if self.is_chosen && self.selection.overlaps(span) {
            let class = class_of(span.end.since(span.begin));
            self.by_class.resize(self.by_class.len().max(class + 1), Count::default());
            self.by_class[class].calls += calls;
            self.by_class[class].slices += slices;
            self.by_class[class].waits += waits;
        }
    }
}

impl Observer for Census<'_> {
    #[inline]
    fn call(&mut self, view: &CallView) {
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
