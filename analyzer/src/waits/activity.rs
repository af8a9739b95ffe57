//! Divides a thread's time into blocking intervals, in which it may wait, and the computation between them. A tight loop
//! of polls is one interval.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{BlockingInterval, LocationIndex, MIN_STALL_NS, PlaceId, Point, Segment, Shape};
use crate::job::{Nanos, Span};

/// Shorter segments count in the totals, but not under a call site.
pub(crate) const MIN_SEGMENT_NS: u64 = 1000;
/// Polls that are further apart on average have work between them.
const MAX_POLL_GAP_NS: u64 = 100_000;
/// A call that comes so soon after a loop of polls is what the loop was for.
const MAX_LOOP_EXIT_NS: u64 = 5000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Polls {
    pub span: Span,
    pub place: PlaceId,
    pub count: u64,
    pub busy_ns: u64,
}

impl Polls {
    fn idle_ns(&self) -> u64 {
        self.span.length().saturating_sub(self.busy_ns)
    }

    pub(crate) fn is_tight(&self) -> bool {
        self.count < 2 || self.idle_ns() / (self.count - 1) <= MAX_POLL_GAP_NS
    }

    /// Polls that alternate have overlapping spans.
    fn and(&self, next: &Self) -> Self {
        Self {
            span: Span { begin: self.span.begin, end: self.span.end.max(next.span.end) },
            place: self.place,
            count: self.count.saturating_add(next.count),
            busy_ns: self.busy_ns.saturating_add(next.busy_ns),
        }
    }
}

#[derive(SmartDefault, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub location: LocationIndex,
    /// The end of its last blocking interval.
    pub until: Option<Nanos>,
    polls: Option<Polls>,
    /// Where those were.
    polled_at: Vec<PlaceId>,
    pub has_nested_calls: bool,
    pub in_calls_ns: u64,
    /// The time that polls with work or sleep between them spanned and took, and where the last such run ended.
    pub loose_polls_ns: u64,
    pub in_loose_polls_ns: u64,
    #[default(Nanos(-Nanos::LIMIT))]
    loose_until: Nanos,
    /// For each place, the time between its polls that counts as time in it.
    pub between_polls: Vec<(PlaceId, u64)>,
    /// Each place at which a loop has polled, with another that ended the loop.
    pub loops: FxHashSet<[PlaceId; 2]>,
    /// `None` if nobody wants them.
    pub segments: Option<Vec<Segment>>,
    /// The calls that came after a pause.
    pub returns: Vec<Point>,
}

impl Activity {
    pub(crate) fn new(location: LocationIndex, wants_segments: bool) -> Self {
        Self { location, segments: wants_segments.then(Vec::new), ..Self::default() }
    }

    pub(crate) fn poll(&mut self, polls: Polls) {
        self.has_nested_calls = false;
        if let Some(longer) = self.polls.map(|run| run.and(&polls)).filter(|it| it.is_tight() && polls.is_tight()) {
            if !self.polled_at.contains(&polls.place) {
                self.polled_at.push(polls.place);
            }
            return self.polls = Some(longer);
        }
        self.end_polls();
        self.polled_at.clear();
        self.polled_at.push(polls.place);
        if polls.is_tight() {
            return self.polls = Some(polls);
        }
        self.in_calls_ns = self.in_calls_ns.saturating_add(polls.busy_ns);
        self.in_loose_polls_ns = self.in_loose_polls_ns.saturating_add(polls.busy_ns);
        self.loose_polls_ns += polls.span.end.since(polls.span.begin.max(self.loose_until));
        self.loose_until = self.loose_until.max(polls.span.end);
    }

    #[inline(always)]
    pub(crate) fn end_polls(&mut self) {
        if self.polls.is_some() {
            self.count_polls();
        }
    }

    #[cold]
    fn count_polls(&mut self) {
        let Some(run) = self.polls.take() else { return };
        self.count_call(run.place, run.span);
        match self.between_polls.iter_mut().find(|(place, _)| *place == run.place) {
            Some((_, sum)) => *sum = sum.saturating_add(run.idle_ns()),
            None => self.between_polls.push((run.place, run.idle_ns())),
        }
    }

    /// For a call that is no failed poll. `has_polled` says that calls at its place have been.
    #[inline(always)]
    pub(crate) fn interval(&mut self, place: PlaceId, span: Span, has_polled: bool) -> BlockingInterval {
        let shape = if std::mem::take(&mut self.has_nested_calls) { Shape::Compound } else { Shape::Plain };
        if let Some(span) = self.polls.is_some().then(|| self.close_loop(place, span, has_polled)).flatten() {
            return BlockingInterval { span, location: self.location, place, shape: Shape::Compound };
        }
        self.count_call(place, span);
        BlockingInterval { span, location: self.location, place, shape }
    }

    /// The span of the loop with the call, if the call ends it.
    #[cold]
    fn close_loop(&mut self, place: PlaceId, span: Span, has_polled: bool) -> Option<Span> {
        let run = self.polls?;
        let whole = run.and(&Polls { span, place, count: 1, busy_ns: span.length() });
        // The thread may have lost its core before the last poll, which only the average forgives.
        let ends_loop = has_polled && whole.is_tight() || span.begin.since(run.span.end) <= MAX_LOOP_EXIT_NS;
        self.polls = Some(if ends_loop { whole } else { run });
        self.count_polls();
        for &other in self.polled_at.iter().filter(|&&other| ends_loop && other != place) {
            self.loops.insert([other, place]);
        }
        ends_loop.then_some(whole.span)
    }

    /// The time up to a completion outside any call. It stays computation, but for what turns out to be waiting.
    pub(crate) fn assume_interval(&mut self, place: PlaceId, end: Nanos) -> BlockingInterval {
        let begin = self.polls.map(|run| run.span.end).or(self.until).unwrap_or(end).min(end);
        BlockingInterval { span: Span { begin, end }, location: self.location, place, shape: Shape::Assumed }
    }

    #[inline(always)]
    fn count_call(&mut self, place: PlaceId, span: Span) {
        self.in_calls_ns = self.in_calls_ns.saturating_add(self.pass(place, span));
    }

    /// Moves on to the end of the span, and returns how much of it was new.
    #[inline(always)]
    pub(crate) fn pass(&mut self, place: PlaceId, Span { begin, end }: Span) -> u64 {
        let until = self.until.unwrap_or(begin);
        let (before, inside) = (Span { begin: until, end: begin }, Span { begin: begin.max(until), end });
        for (span, is_in_call) in [(before, false), (inside, true)] {
            if let Some(segments) = self.segments.as_mut().filter(|_| span.length() >= MIN_SEGMENT_NS) {
                segments.push(Segment { span, location: self.location, place, is_in_call });
            }
        }
        if before.length() > MIN_STALL_NS {
            self.returns.push(Point { time: begin, location: self.location, place });
        }
        self.until = Some(until.max(end));
        inside.length()
    }
}
