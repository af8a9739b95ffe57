//! Decides which dependencies made a rank wait, and for how long. It reports the waits in the order in which they ended.
//!
//! A dependency is known only when both sides have been read, so this runs a fixed number of calls behind the replay.
//! That number, and with it the result, does not depend on the number of threads.

use std::{cmp::Reverse, collections::VecDeque};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    Dependencies, Dependency, LocationIndex, Locations, Proof, Route, Segment, Shape, Source, Transit, Wait, WaitSink,
    collectives::Collectives, log::Round, messages::Messages, signals::Signals, steps::StepMerger,
};
use crate::{
    job::{Job, Nanos, Span},
    saved::{self, Saved, saved_fields},
};

/// In this crate's tests, a small trace is to be settled many times.
const MIN_LAG_CALLS: u64 = if cfg!(test) { 1 } else { 1 << 19 };
const LAG_CALLS_PER_RANK: u64 = 128;
/// The counters of a host's cores disagree by less than this.
const CORE_SKEW_NS: u64 = 1000;
/// A device's timer is mapped to the host's clock no better than this.
const DEVICE_UNCERTAINTY_NS: u64 = 20_000;
/// No transfer takes longer than this and so much for each byte, within a host and between hosts.
pub(crate) const MIN_STALL_NS: u64 = 50_000;
const STALL_NS_PER_BYTE: [u64; 2] = [1, 10];

/// Waiting that is charged to nobody, and counts as transfer.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Unblamed {
    /// It may be an error of the clocks.
    pub uncertain_ns: u64,
    /// It came to light after later waits of its location had been shown.
    pub overtaken_ns: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    segments: VecDeque<Segment>,
    waited_until: Nanos,
    /// The end of the last interval that had a wait, and of the last wait that was not blamed.
    interval_end: Nanos,
    doubted_until: Nanos,
}

pub(crate) struct Sequencer<'a, W> {
    locations: &'a Locations,
    uncertainty_ns: Option<u64>,
    sink: &'a mut W,
    messages: Messages<'a>,
    collectives: Collectives<'a>,
    signals: Signals,
    steps: StepMerger,
    dependencies: Dependencies,
    states: Vec<State>,
    /// The calls that had been read after each recent round, and its frontier.
    rounds: VecDeque<(u64, Nanos)>,
    lag_calls: u64,
    /// Intervals that end before it have been shown.
    settled: Nanos,
    unblamed: Unblamed,
}

/// The dependencies that are pending are left out. They were found in the part of the trace that was read, and are judged with it.
impl<W> Saved for Sequencer<'_, W> {
    saved_fields! {
        values: signals, steps, rounds, settled;
        parts: messages, collectives;
        unsaved: locations, uncertainty_ns, sink, dependencies, states, lag_calls, unblamed;
    }
}

impl<'a, W: WaitSink> Sequencer<'a, W> {
    pub(crate) fn new(job: &'a Job, locations: &'a Locations, sink: &'a mut W) -> Self {
        Self {
            locations,
            uncertainty_ns: job.alignment.uncertainty_ns,
            dependencies: Dependencies::new(sink.wants_edges()),
            sink,
            steps: StepMerger::default(),
            messages: Messages::new(job),
            collectives: Collectives::new(job, locations),
            signals: Signals::default(),
            states: locations.table(),
            rounds: VecDeque::new(),
            lag_calls: MIN_LAG_CALLS.max(LAG_CALLS_PER_RANK * job.members.len() as u64),
            settled: Nanos(-Nanos::LIMIT),
            unblamed: Unblamed::default(),
        }
    }

    pub(crate) fn take(&mut self, Round { mut logs, pairs, frontier }: Round) {
        let mut calls = self.rounds.back().map_or(0, |&(calls, _)| calls);
        for log in &mut logs {
            calls += log.calls;
            self.signals.observe(log);
            for (location, step) in &log.steps {
                self.sink.rank_step(*location, step);
                self.steps.add(log.rank, step);
            }
            for segments in log.segments.chunk_by(|a, b| a.location == b.location) {
                self.states[segments[0].location.index()].segments.extend(segments);
            }
        }
        let crosses_hosts = |it: &Transit| {
            self.locations.has_several_hosts()
                && self.locations[it.sender].host != self.locations[it.interval.location].host
        };
        let transits = self.messages.take(&logs, &pairs, self.settled, crosses_hosts, &mut self.dependencies);
        transits.iter().for_each(|transit| self.sink.transit(transit));
        self.collectives.take(&logs, &mut self.dependencies);
        self.rounds.push_back((calls, frontier));
        // Settling goes over all that is pending, so it waits until that is worth it.
        if calls - self.rounds[0].0 >= self.lag_calls + self.lag_calls / 2 {
            let due = self.rounds.partition_point(|&(then, _)| calls - then >= self.lag_calls);
            let time = self.rounds.drain(..due).map(|(_, frontier)| frontier).max();
            self.settle(time.unwrap_or(self.settled).max(self.settled));
        }
    }

    /// Saves all of its state, and its sink's.
    pub(crate) fn suspend(&mut self, starts: &[Nanos], out: &mut Vec<u8>) -> Option<()> {
        self.save(out);
        saved::save(&(&self.dependencies, &self.states, self.unblamed), out);
        self.sink.suspend(starts, out)
    }

    pub(crate) fn resume(&mut self, input: &mut &[u8]) -> Option<()> {
        self.restore(input)?;
        (self.dependencies, self.states, self.unblamed) = saved::restore(input)?;
        self.sink.resume(input)
    }

    pub(crate) fn trim(&mut self) {
        self.messages.trim(self.settled);
    }

    /// The time that holds the intervals of all dependencies that were found since it was last asked.
    pub(crate) fn take_extent(&mut self) -> Span {
        std::mem::replace(&mut self.dependencies.extent, Span::EMPTY)
    }

    /// Unless the trace has ended, it only judges what it has found, since the rest may yet come.
    pub(crate) fn finish(&mut self, has_trace_ended: bool) -> Unblamed {
        if has_trace_ended {
            self.settle(Nanos(i64::MAX))
        } else {
            self.judge_before(Nanos(i64::MAX))
        }
        self.unblamed
    }

    fn settle(&mut self, time: Nanos) {
        self.messages.forget_before(time, &mut self.dependencies);
        self.collectives.forget_before(time, &mut self.dependencies);
        self.signals.settle(self.settled, time, &mut self.dependencies);
        self.judge_before(time);
    }

    fn judge_before(&mut self, time: Nanos) {
        let mut dependencies = std::mem::take(&mut self.dependencies.pending);
        let mut due: Vec<_> = (dependencies.iter().zip(0u32..))
            .filter(|(dependency, _)| dependency.interval.span.end < time)
            .map(|(dependency, index)| (dependency.interval.span.end, dependency.interval.location, index))
            .collect();
        due.par_sort_unstable();
        for of_interval in due.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)) {
            // An interval waits for the last of its certain causes, and only after that for any other.
            of_interval.sort_unstable_by_key(|&(.., index)| {
                let Dependency { cause, proof, kind, bytes, interval, .. } = &dependencies[index as usize];
                let is_uncertain = *proof != Proof::Certain;
                (is_uncertain, Reverse(cause.time), cause.location, *proof, *kind, *bytes, interval.span.begin)
            });
            of_interval.iter().for_each(|&(.., index)| self.judge(&dependencies[index as usize]));
        }
        dependencies.retain(|dependency| dependency.interval.span.end >= time);
        (self.dependencies.pending, self.settled) = (dependencies, time);
        (0..self.states.len() as u32).for_each(|location| self.show_segments(LocationIndex(location), time));
        while let Some(step) = self.steps.take_before(time) {
            self.dependencies.extent.extend(step.span);
            self.sink.job_step(&step);
        }
        if let Some(edges) = &mut self.dependencies.edges {
            self.sink.settled(time, edges);
        }
    }

    #[inline(always)]
    fn show_segments(&mut self, location: LocationIndex, time: Nanos) {
        let state = &mut self.states[location.index()];
        while let Some(mut segment) = state.segments.pop_front_if(|segment| segment.span.end <= time) {
            segment.span.begin = segment.span.begin.max(state.waited_until);
            if segment.span.begin < segment.span.end {
                self.sink.segment(&segment);
            }
        }
    }

    #[inline(always)]
    fn judge(&mut self, &Dependency { interval, cause, kind, proof, bytes, group }: &Dependency) {
        let state = &mut self.states[interval.location.index()];
        let span = Span { begin: interval.span.begin.max(state.waited_until), end: cause.time.min(interval.span.end) };
        if span.begin >= span.end {
            if interval.span.end < state.interval_end.min(self.settled) && proof == Proof::Certain {
                self.unblamed.overtaken_ns =
                    self.unblamed.overtaken_ns.saturating_add(span.end.since(interval.span.begin));
            }
            return;
        }
        let (own, other) = (&self.locations[interval.location], &self.locations[cause.location]);
        let between_clocks = match (own.domain, other.domain) {
            (a, b) if a == b => 0,
            // The uncertainty is that of each clock against the first.
            (a, b) => self.uncertainty_ns.map_or(u64::MAX, |it| it.saturating_mul(if a.min(b) == 0 { 1 } else { 2 })),
        };
        let uncertainty_ns =
            between_clocks.saturating_add(if own.thread.is_none() { DEVICE_UNCERTAINTY_NS } else { 0 });
        let transfer_ns = || {
            bytes.saturating_mul(STALL_NS_PER_BYTE[usize::from(own.host != other.host)]).saturating_add(MIN_STALL_NS)
        };
        // It left before the cause came, or took too long after it to have been looking out for it.
        if cause.time.since(interval.span.end) > uncertainty_ns.saturating_add(CORE_SKEW_NS)
            || proof >= Proof::Stalled && span.length() <= transfer_ns()
            || interval.shape == Shape::Assumed
                && interval.span.end.since(span.end) > transfer_ns().max(span.length() / 4)
        {
            return;
        }
        let wait = Wait { kind, span, interval, cause, bytes, group, is_for_progress: proof == Proof::NoProgress };
        if span.length() <= uncertainty_ns {
            let doubted = span.end.since(span.begin.max(state.doubted_until));
            self.unblamed.uncertain_ns = self.unblamed.uncertain_ns.saturating_add(doubted);
            state.doubted_until = state.doubted_until.max(span.end);
            return self.sink.short_wait(&wait);
        }
        // Nothing but the wait itself shows that these were needed.
        if interval.shape == Shape::Assumed || proof >= Proof::Stalled {
            let route = if interval.shape == Shape::Assumed { Route::Signal } else { Route::Progress };
            self.dependencies.add_edge(interval, bytes, || (Source::at(cause), route));
        }
        self.show_segments(interval.location, span.begin);
        self.show_segments(cause.location, cause.time);
        let state = &mut self.states[interval.location.index()];
        (state.waited_until, state.interval_end) = (span.end, interval.span.end);
        self.sink.wait(&wait);
    }
}
