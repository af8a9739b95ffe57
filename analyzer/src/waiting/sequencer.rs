//! Turns needs into waits, in the order in which their stays end.
//!
//! A need is known only when both sides have been read, so the sequencer runs a fixed number of calls behind the replay.
//! That number, and with it the result, does not depend on the number of threads.

use std::{cmp::Reverse, collections::VecDeque};

use super::{
    Shape, StrandId, Strands, Stretch, Transit, Wait, WaitSink,
    log::{Need, Needs, Proof, Round},
    meetings::Meetings,
    messages::Messages,
    signals::Signals,
};
use crate::{
    Job,
    model::{Nanos, Span},
};

const MIN_LAG_CALLS: u64 = 1 << 19;
const LAG_CALLS_PER_RANK: u64 = 128;
/// The counters of a host's cores disagree by less than this.
const CORE_SKEW_NS: u64 = 1000;
/// A device's timer is mapped to the host's clock no better than this.
const DEVICE_UNCERTAINTY_NS: u64 = 20_000;
/// No transfer takes longer than this and so much for each byte, within a host and between hosts.
pub const MIN_STALL_NS: u64 = 50_000;
const STALL_NS_PER_BYTE: [u64; 2] = [1, 10];

/// Waiting that is charged to nobody, and counts as transfer.
#[derive(Clone, Copy, Default)]
pub struct Unblamed {
    /// It may be an error of the clocks.
    pub uncertain_ns: u64,
    /// It came to light after later waits of its strand had been shown.
    pub overtaken_ns: u64,
}

#[derive(Default)]
struct State {
    stretches: VecDeque<Stretch>,
    waited_until: Nanos,
    /// The end of the last stay that had a wait, and of the last wait that was not blamed.
    stay_end: Nanos,
    doubted_until: Nanos,
}

pub struct Sequencer<'a, W> {
    strands: &'a Strands,
    has_several_hosts: bool,
    uncertainty_ns: Option<u64>,
    sink: &'a mut W,
    messages: Messages<'a>,
    meetings: Meetings<'a>,
    signals: Signals,
    needs: Needs,
    states: Vec<State>,
    /// The calls that had been read after each recent round, and its frontier.
    rounds: VecDeque<(u64, Nanos)>,
    lag_calls: u64,
    /// Stays that end before it have been shown.
    settled: Nanos,
    unblamed: Unblamed,
}

impl<'a, W: WaitSink> Sequencer<'a, W> {
    pub fn new(job: &'a Job, strands: &'a Strands, sink: &'a mut W) -> Self {
        Self {
            strands,
            has_several_hosts: job.members.windows(2).any(|pair| pair[0].host() != pair[1].host()),
            uncertainty_ns: job.alignment.uncertainty_ns,
            sink,
            messages: Messages::new(job),
            meetings: Meetings::new(job, strands),
            signals: Signals::default(),
            needs: Needs::default(),
            states: strands.table(),
            rounds: VecDeque::new(),
            lag_calls: MIN_LAG_CALLS.max(LAG_CALLS_PER_RANK * job.members.len() as u64),
            settled: Nanos(-Nanos::LIMIT),
            unblamed: Unblamed::default(),
        }
    }

    pub fn take(&mut self, Round { mut logs, pairs, frontier }: Round) {
        let mut calls = self.rounds.back().map_or(0, |&(calls, _)| calls);
        for log in &mut logs {
            calls += log.calls;
            self.messages.follow(log, &mut self.needs);
            log.parts.iter().for_each(|&part| self.meetings.add(part, &mut self.needs));
            self.signals.follow(log);
            for stretches in log.stretches.chunk_by(|a, b| a.strand == b.strand) {
                self.states[stretches[0].strand.index()].stretches.extend(stretches);
            }
        }
        for pair in pairs.iter().flatten() {
            let transit = self.messages.pair(pair, &mut self.needs).filter(|_| self.has_several_hosts);
            let crosses = |it: &Transit| self.strands[it.sender].host != self.strands[it.stay.strand].host;
            transit.filter(crosses).inspect(|transit| self.sink.transit(transit));
        }
        logs.iter().for_each(|log| self.messages.trim(log.rank, self.settled));
        self.rounds.push_back((calls, frontier));
        // Settling goes over all that is pending, so it waits until that is worth it.
        if calls - self.rounds[0].0 >= self.lag_calls + self.lag_calls / 2 {
            let due = self.rounds.partition_point(|&(then, _)| calls - then >= self.lag_calls);
            let time = self.rounds.drain(..due).map(|(_, frontier)| frontier).max();
            self.settle(time.unwrap_or(self.settled).max(self.settled));
        }
    }

    pub fn finish(mut self) -> Unblamed {
        self.settle(Nanos(i64::MAX));
        self.unblamed
    }

    fn settle(&mut self, time: Nanos) {
        self.messages.forget_before(time);
        self.meetings.forget_before(time, &mut self.needs);
        self.signals.settle(self.settled, time, &mut self.needs);
        let mut needs = std::mem::take(&mut self.needs.0);
        let mut due: Vec<_> = (needs.iter().zip(0u32..))
            .filter(|(need, _)| need.stay.span.end < time)
            .map(|(need, index)| (need.stay.span.end, need.stay.strand, index))
            .collect();
        due.sort_unstable_by_key(|&(end, strand, _)| (end, strand));
        for of_stay in due.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)) {
            // A stay waits for the last of what it certainly needs, and only after that for anything else.
            of_stay.sort_unstable_by_key(|&(.., index)| {
                let Need { cause, proof, kind, bytes, stay, .. } = &needs[index as usize];
                (*proof != Proof::Certain, Reverse(cause.time), cause.strand, *proof, *kind, *bytes, stay.span.begin)
            });
            of_stay.iter().for_each(|&(.., index)| self.judge(&needs[index as usize]));
        }
        needs.retain(|need| need.stay.span.end >= time);
        (self.needs.0, self.settled) = (needs, time);
        (0..self.states.len() as u32).for_each(|strand| self.show_stretches(StrandId(strand), time));
    }

    #[inline(always)]
    fn show_stretches(&mut self, strand: StrandId, time: Nanos) {
        let state = &mut self.states[strand.index()];
        while let Some(mut stretch) = state.stretches.pop_front_if(|stretch| stretch.span.end <= time) {
            stretch.span.begin = stretch.span.begin.max(state.waited_until);
            if stretch.span.begin < stretch.span.end {
                self.sink.stretch(&stretch);
            }
        }
    }

    #[inline(always)]
    fn judge(&mut self, &Need { stay, cause, kind, proof, bytes, meeting }: &Need) {
        let state = &mut self.states[stay.strand.index()];
        let span = Span { begin: stay.span.begin.max(state.waited_until), end: cause.time.min(stay.span.end) };
        if span.begin >= span.end {
            if stay.span.end < state.stay_end.min(self.settled) && proof == Proof::Certain {
                self.unblamed.overtaken_ns = self.unblamed.overtaken_ns.saturating_add(span.end.since(stay.span.begin));
            }
            return;
        }
        let (own, other) = (&self.strands[stay.strand], &self.strands[cause.strand]);
        let between_clocks = match (own.domain, other.domain) {
            (a, b) if a == b => 0,
            // The uncertainty is that of each clock against the first.
            (a, b) => self.uncertainty_ns.map_or(u64::MAX, |it| it.saturating_mul(if a.min(b) == 0 { 1 } else { 2 })),
        };
        let uncertainty_ns = between_clocks.saturating_add(if own.lane.is_none() { DEVICE_UNCERTAINTY_NS } else { 0 });
        let transfer_ns = || {
            bytes.saturating_mul(STALL_NS_PER_BYTE[usize::from(own.host != other.host)]).saturating_add(MIN_STALL_NS)
        };
        // It left before the cause came, or took too long after it to have been looking out for it.
        if cause.time.since(stay.span.end) > uncertainty_ns.saturating_add(CORE_SKEW_NS)
            || proof == Proof::Stalled && span.length() <= transfer_ns()
            || stay.shape == Shape::Assumed && stay.span.end.since(span.end) > transfer_ns().max(span.length() / 4)
        {
            return;
        }
        let wait = Wait { kind, span, stay, cause, bytes, meeting };
        if span.length() <= uncertainty_ns {
            let doubted = span.end.since(span.begin.max(state.doubted_until));
            self.unblamed.uncertain_ns = self.unblamed.uncertain_ns.saturating_add(doubted);
            state.doubted_until = state.doubted_until.max(span.end);
            return self.sink.short_wait(&wait);
        }
        self.show_stretches(stay.strand, span.begin);
        self.show_stretches(cause.strand, cause.time);
        let state = &mut self.states[stay.strand.index()];
        (state.waited_until, state.stay_end) = (span.end, stay.span.end);
        self.sink.wait(&wait);
    }
}
