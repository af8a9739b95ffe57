//! One rank's tracks.

use std::collections::BTreeSet;

use commtrace_format::{Direction, LaneId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    arguments::Arguments,
    flow_id,
    proto::Value,
    selection::Selection,
    sequence::{Label, Output, Sequence, Table},
    tracks::Track,
};
use crate::{
    model::{CallView, Finished, Job, Member, Nanos, Observer, Origin, Region, Span},
    trace::Gap,
};

/// Calls in a row that become one slice.
#[derive(Clone, Copy)]
struct Run {
    span: Span,
    calls: u64,
    depth: u32,
    /// The first poll's function and site.
    origin: Origin,
}

#[derive(Default)]
struct Lane {
    polls: Option<Run>,
    summary: Option<Run>,
    thread: u32,
}

/// A running total, and the time and value of its last sample.
#[derive(Default)]
struct Counter {
    bytes: u64,
    time: Nanos,
    written: Option<(Nanos, u64)>,
}

pub struct Timeline<'a> {
    job: &'a Job,
    member: &'a Member,
    selection: &'a Selection,
    job_end: Nanos,
    out: Sequence<'a>,
    arguments: Arguments,
    /// By the number of their origin.
    labels: Vec<Option<Label>>,
    /// The category of requests, and the keys of their handle, bytes, destination and source.
    request_ids: (u64, [u64; 4]),
    declared: FxHashSet<Track>,
    lanes: FxHashMap<LaneId, Lane>,
    /// When each row of requests is free from.
    request_rows: BTreeSet<(Nanos, u32)>,
    /// By direction.
    counters: [Counter; 2],
    pub merged_calls: u64,
}

impl<'a> Timeline<'a> {
    pub fn new(
        job: &'a Job,
        member: &'a Member,
        selection: &'a Selection,
        job_end: Nanos,
        output: &'a Output<'a>,
    ) -> Self {
        let mut out = Sequence::new(output, Track::Thread(LaneId(0)).uuid(member.rank));
        let request_keys = ["request", "bytes", "to", "from"].map(|key| out.intern(Table::Key, key));
        let mut timeline = Self {
            request_ids: (out.intern(Table::Category, "request"), request_keys),
            job,
            member,
            selection,
            job_end,
            out,
            arguments: Arguments::default(),
            labels: Vec::new(),
            declared: FxHashSet::default(),
            lanes: FxHashMap::default(),
            request_rows: BTreeSet::new(),
            counters: Default::default(),
            merged_calls: 0,
        };
        let threads = member.trace.lanes.iter().map(|lane| Track::Thread(lane.id));
        for track in [Track::Rank, Track::Sent, Track::Received].into_iter().chain(threads) {
            timeline.track(track);
        }
        // The ends of arrows are written by others, and need these tracks to come first in the file.
        timeline.out.flush();
        timeline
    }

    fn track(&mut self, track: Track) -> u64 {
        if self.declared.insert(track) {
            self.out.declare(track.describe(self.member));
        }
        track.uuid(self.member.rank)
    }

    #[inline]
    fn label(&mut self, Origin { number, function, site }: Origin) -> Option<Label> {
        if let Some(&Some(label)) = self.labels.get(number) {
            return Some(label);
        }
        let layout = self.member.trace.functions.get(function)?;
        let source = Some(self.out.intern_source(self.job.source(self.member, site)));
        let label = Label { source, ..self.out.label(&layout.layer, &layout.name) };
        self.labels.resize(self.labels.len().max(number + 1), None);
        self.labels[number] = Some(label);
        Some(label)
    }

    fn end_polls(&mut self, id: LaneId) {
        let Some(run) = self.lanes.get_mut(&id).and_then(|lane| lane.polls.take()) else { return };
        if !self.selection.shows(self.member.rank, run.span) {
            return self.merge(id, run);
        }
        self.end_summary(id);
        if let Some(label) = self.label(run.origin) {
            self.out.annotate_number("polls", run.calls);
            self.out.slice(Track::Thread(id).uuid(self.member.rank), label, run.span.begin, run.span.end);
        }
    }

    fn merge(&mut self, id: LaneId, run: Run) {
        self.merged_calls = self.merged_calls.saturating_add(run.calls);
        // A nested call lies inside the slice or the summary of the call around it.
        if run.depth == 0 {
            let summary = self.lanes.entry(id).or_default().summary.get_or_insert(Run { calls: 0, ..run });
            (summary.span.end, summary.calls) =
                (summary.span.end.max(run.span.end), summary.calls.saturating_add(run.calls));
            if summary.span.end.since(summary.span.begin) >= self.selection.summary_ns {
                self.end_summary(id);
            }
        }
    }

    fn end_summary(&mut self, id: LaneId) {
        if let Some(run) = self.lanes.get_mut(&id).and_then(|lane| lane.summary.take()) {
            let label = self.out.label("summary", "short calls");
            self.out.annotate_number("calls", run.calls);
            self.out.slice(Track::Thread(id).uuid(self.member.rank), label, run.span.begin, run.span.end);
        }
    }

    fn end_runs(&mut self, id: LaneId) {
        self.end_polls(id);
        self.end_summary(id);
    }

    #[inline]
    fn count_bytes(&mut self, direction: Direction, time: Nanos, bytes: u64) {
        if time > self.selection.window.end {
            return;
        }
        let counter = &mut self.counters[direction as usize];
        // Threads complete receives out of order, and a running total must not seem to fall.
        (counter.bytes, counter.time) = (counter.bytes.saturating_add(bytes), counter.time.max(time));
        let is_due =
            counter.written.is_none_or(|(written, _)| counter.time.since(written) >= self.selection.summary_ns);
        if time >= self.selection.window.begin && is_due {
            self.sample(direction);
        }
    }

    #[inline]
    fn sample(&mut self, direction: Direction) {
        let counter = &mut self.counters[direction as usize];
        if counter.written.is_none_or(|(_, bytes)| bytes != counter.bytes) {
            let time = counter.time.max(self.selection.window.begin);
            counter.written = Some((time, counter.bytes));
            let track = if direction == Direction::Send { Track::Sent } else { Track::Received };
            self.out.counter(track.uuid(self.member.rank), time, counter.bytes);
        }
    }

    /// The row that became free last, which keeps the rows few.
    fn request_row(&mut self, span: Span) -> u64 {
        let free = self.request_rows.range(..=(span.begin, u32::MAX)).next_back().copied();
        let row =
            free.and_then(|free| self.request_rows.take(&free)).map_or(self.request_rows.len() as u32, |(_, row)| row);
        self.request_rows.insert((span.end, row));
        if free.is_some() { Track::Requests(row).uuid(self.member.rank) } else { self.track(Track::Requests(row)) }
    }
}

/// `None` for a rank that is not exported.
impl Observer for Option<Timeline<'_>> {
    #[inline]
    fn call(&mut self, view: &CallView) {
        let Some(this) = self else { return };
        let CallView { call, layout, lane: id, .. } = view;
        let span = if view.is_last { Span { end: this.job_end, ..view.span } } else { view.span };
        if !this.selection.overlaps(span) {
            return;
        }
        let run = Run { span, calls: call.count, depth: call.depth, origin: *view.origin };
        let is_poll = layout.is_failed_poll(call);
        let lane = this.lanes.entry(*id).or_default();
        let is_new_thread = std::mem::replace(&mut lane.thread, call.thread) != call.thread;
        match &mut lane.polls {
            Some(polls) if is_poll && polls.depth == call.depth => {
                (polls.span.end, polls.calls) = (polls.span.end.max(span.end), polls.calls.saturating_add(call.count));
                return;
            }
            Some(_) => this.end_polls(*id),
            None => {}
        }
        if is_poll {
            return this.lanes.entry(*id).or_default().polls = Some(run);
        }
        if !view.is_last && !this.selection.shows(this.member.rank, span) {
            return this.merge(*id, run);
        }
        if this.selection.shortest_ns > 0 {
            this.end_summary(*id);
        }
        let Some(label) = this.label(run.origin) else { return };
        this.arguments.annotate(&mut this.out, this.member, view);
        if is_new_thread {
            this.out.annotate_number("tid", call.thread.into());
        }
        if !call.returned {
            this.out.annotate_number("unfinished", 1);
        }
        for serial in view.sends.clone() {
            this.out.add_flow(flow_id(this.member.rank, serial), false);
        }
        this.out.slice(Track::Thread(*id).uuid(this.member.rank), label, span.begin, span.end);
    }

    #[inline]
    fn posted_send(&mut self, time: Nanos, bytes: u64) {
        if let Some(this) = self {
            this.count_bytes(Direction::Send, time, bytes);
        }
    }

    #[inline]
    fn finished(&mut self, operations: &Finished) {
        let Some(this) = self else { return };
        if let Some(received) = operations.received {
            this.count_bytes(Direction::Receive, operations.completed.unwrap_or(operations.posted.end), received.bytes);
        }
        let span = Span { begin: operations.posted.begin, end: operations.completed.unwrap_or(operations.posted.end) };
        let is_long_enough = operations.posted.end.since(operations.posted.begin) >= this.selection.shortest_ns;
        let Some(handle) = operations.request.filter(|_| is_long_enough && this.selection.overlaps(span)) else {
            return;
        };
        let Some(label) = this.label(*operations.origin) else { return };
        let (track, (category, [request, bytes, to, from])) = (this.request_row(span), this.request_ids);
        this.out.annotate(request, Value::Pointer(handle));
        this.out.annotate(bytes, Value::Int(operations.bytes as i64));
        for (key, transfer) in [(to, operations.sent), (from, operations.received)] {
            if let Some(peer) = transfer.and_then(|transfer| transfer.peer) {
                this.out.annotate(key, Value::Int(peer.0.into()));
            }
        }
        if operations.completed.is_none() {
            this.out.annotate_number("unfinished", 1);
        }
        this.out.slice(track, Label { category, ..label }, span.begin, span.end);
    }

    fn region(&mut self, region: &Region) {
        if let Some(this) = self.as_mut().filter(|this| this.selection.shows(this.member.rank, region.span)) {
            let (track, label) = (this.track(Track::Regions(region.lane)), this.out.label("region", region.name));
            this.out.annotate_number("calls", region.calls);
            this.out.slice(track, label, region.span.begin, region.span.end);
        }
    }

    fn gap(&mut self, lane: LaneId, span: Span, gap: &Gap) {
        let Some(this) = self else { return };
        for channel in gap.digest.iter().flat_map(|digest| &digest.channels) {
            this.count_bytes(channel.direction, span.end, channel.total.bytes);
        }
        if this.selection.overlaps(span) && gap.calls > 0 {
            this.end_runs(lane);
            let name = gap
                .digest
                .as_ref()
                .map_or("lost", |digest| if digest.paused_calls == gap.calls { "paused" } else { "dropped" });
            let label = this.out.label("gap", name);
            this.out.annotate_number("calls", gap.calls);
            this.out.slice(Track::Thread(lane).uuid(this.member.rank), label, span.begin, span.end);
        }
    }

    fn end(&mut self) {
        let Some(this) = self else { return };
        this.member.trace.lanes.iter().for_each(|lane| this.end_runs(lane.id));
        this.sample(Direction::Send);
        this.sample(Direction::Receive);
        this.out.flush();
    }
}
