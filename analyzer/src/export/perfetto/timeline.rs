//! Writes one rank's calls, requests, regions and byte counters as Perfetto tracks.

use commtrace_format::{Direction, Layer, Layers, LocationId, PerLayer, Property};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Label, MAX_DELAY_NS, Output, Selection, Sequence, Table, Track, Value,
    arguments::Arguments,
    flow_id,
    rows::Rows,
    streams::{Streams, enqueue_flow},
    tracks::counted_layers,
};
use crate::{
    job::{Job, Member, Nanos, Span},
    ops::{Access, CallState, CallView, Enqueue, Execution, Finished, Observer, Origin, Region, Rules, Step, Work},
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
struct Location {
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

pub(crate) struct Timeline<'a> {
    job: &'a Job,
    member: &'a Member,
    selection: &'a Selection,
    job_end: Nanos,
    out: Sequence<'a>,
    arguments: Arguments<'a>,
    /// By the number of their origin.
    labels: Vec<Option<Label>>,
    /// The keys of a request's handle, bytes, destination and source.
    request_keys: [u64; 4],
    request_categories: PerLayer<Option<u64>>,
    declared: FxHashSet<Track>,
    locations: FxHashMap<LocationId, Location>,
    request_rows: PerLayer<Rows>,
    streams: Streams<'a>,
    /// What the call that is about to be shown has enqueued.
    enqueued: Option<Work>,
    counted: Layers,
    /// By direction.
    counters: PerLayer<[Counter; 2]>,
    pub merged_calls: u64,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(
        job: &'a Job,
        member: &'a Member,
        selection: &'a Selection,
        job_end: Nanos,
        output: &'a Output<'a>,
    ) -> Self {
        let mut out = Sequence::new(output, Track::Thread(LocationId(0)).uuid(member.rank));
        let request_keys = ["request", "bytes", "to", "from"].map(|key| out.intern(Table::Key, key));
        let mut timeline = Self {
            request_keys,
            request_categories: PerLayer::default(),
            job,
            member,
            selection,
            job_end,
            out,
            arguments: Arguments::new(job, member),
            labels: Vec::new(),
            declared: FxHashSet::default(),
            locations: FxHashMap::default(),
            request_rows: PerLayer::default(),
            streams: Streams::new(job, member, selection),
            enqueued: None,
            counted: counted_layers(member),
            counters: Default::default(),
            merged_calls: 0,
        };
        let threads = member.trace.locations.iter().map(|location| Track::Thread(location.id));
        let counters = timeline.counted.iter().flat_map(|layer| [Track::Sent(layer), Track::Received(layer)]);
        for track in [Track::Rank].into_iter().chain(counters).chain(threads) {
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
        let source = (!layout.is_inner).then(|| self.out.intern_source(self.job.source(self.member, site)));
        let callers = self.job.callers(self.member, site).filter(|_| !layout.is_inner);
        let callers = callers.map(|text| [self.out.intern(Table::Key, "callers"), self.out.intern(Table::Text, &text)]);
        let label = Label { source, callers, ..self.out.label(layout.layer.name(), &layout.name) };
        self.labels.resize(self.labels.len().max(number + 1), None);
        self.labels[number] = Some(label);
        Some(label)
    }

    fn end_polls(&mut self, id: LocationId) {
        let Some(run) = self.locations.get_mut(&id).and_then(|location| location.polls.take()) else { return };
        if !self.selection.shows(self.member.rank, run.span) {
            return self.merge(id, run);
        }
        self.end_summary(id);
        if let Some(label) = self.label(run.origin) {
            self.out.annotate_number("polls", run.calls);
            self.out.slice(Track::Thread(id).uuid(self.member.rank), label, run.span.begin, run.span.end);
        }
    }

    fn merge(&mut self, id: LocationId, run: Run) {
        self.merged_calls = self.merged_calls.saturating_add(run.calls);
        // A nested call lies inside the slice or the summary of the call around it.
        if run.depth == 0 {
            let summary = self.locations.entry(id).or_default().summary.get_or_insert(Run { calls: 0, ..run });
            (summary.span.end, summary.calls) =
                (summary.span.end.max(run.span.end), summary.calls.saturating_add(run.calls));
            if summary.span.end.since(summary.span.begin) >= self.selection.summary_ns {
                self.end_summary(id);
            }
        }
    }

    fn end_summary(&mut self, id: LocationId) {
        if let Some(run) = self.locations.get_mut(&id).and_then(|location| location.summary.take()) {
            let label = self.out.label("summary", "short calls");
            self.out.annotate_number("calls", run.calls);
            self.out.slice(Track::Thread(id).uuid(self.member.rank), label, run.span.begin, run.span.end);
        }
    }

    fn end_runs(&mut self, id: LocationId) {
        self.end_polls(id);
        self.end_summary(id);
    }

    #[inline]
    fn count_bytes(&mut self, layer: Layer, direction: Direction, time: Nanos, bytes: u64) {
        // OpenSHMEM has no messages, so its counters are of what a rank puts and gets.
        let direction = match direction {
            Direction::Send | Direction::Receive => direction,
            _ if Rules::of(layer).has_messages => return,
            Direction::Put | Direction::Atomic => Direction::Send,
            Direction::Get => Direction::Receive,
        };
        if time > self.selection.window.end || !self.counted.contains(layer) {
            return;
        }
        let counter = &mut self.counters[layer][direction as usize];
        // Threads complete receives out of order, and a running total must not seem to fall.
        (counter.bytes, counter.time) = (counter.bytes.saturating_add(bytes), counter.time.max(time));
        let is_due =
            counter.written.is_none_or(|(written, _)| counter.time.since(written) >= self.selection.summary_ns);
        if time >= self.selection.window.begin && is_due {
            self.sample(layer, direction);
        }
    }

    #[inline]
    fn sample(&mut self, layer: Layer, direction: Direction) {
        let counter = &mut self.counters[layer][direction as usize];
        if counter.written.is_none_or(|(_, bytes)| bytes != counter.bytes) {
            let time = counter.time.max(self.selection.window.begin);
            counter.written = Some((time, counter.bytes));
            let track = if direction == Direction::Send { Track::Sent(layer) } else { Track::Received(layer) };
            self.out.counter(track.uuid(self.member.rank), time, counter.bytes);
        }
    }

    fn request_row(&mut self, layer: Layer, span: Span) -> u64 {
        let (row, is_new) = self.request_rows[layer].take(span);
        let track = Track::Requests(layer, row);
        if is_new { self.track(track) } else { track.uuid(self.member.rank) }
    }

    /// Those on its device's tracks.
    pub(crate) fn arrows(&self) -> u64 {
        self.streams.arrows
    }
}

/// `None` for a rank that is not exported.
impl Observer for Option<Timeline<'_>> {
    #[inline]
    fn call(&mut self, view: &CallView) {
        let Some(this) = self else { return };
        let (CallView { call, layout, location: id, .. }, enqueued) = (view, this.enqueued.take());
        let span = if view.is_last { Span { end: this.job_end, ..view.span } } else { view.span };
        if !this.selection.overlaps(span) {
            return;
        }
        let run = Run { span, calls: call.count, depth: call.depth, origin: *view.origin };
        let is_poll = layout.is_failed_poll(call);
        let location = this.locations.entry(*id).or_default();
        let is_new_thread = std::mem::replace(&mut location.thread, call.thread) != call.thread;
        match &mut location.polls {
            Some(polls) if is_poll && polls.depth == call.depth => {
                (polls.span.end, polls.calls) = (polls.span.end.max(span.end), polls.calls.saturating_add(call.count));
                return;
            }
            Some(_) => this.end_polls(*id),
            None => {}
        }
        if is_poll {
            return this.locations.entry(*id).or_default().polls = Some(run);
        }
        if !view.is_last && !this.selection.shows(this.member.rank, span) {
            return this.merge(*id, run);
        }
        if this.selection.shortest_ns > 0 {
            this.end_summary(*id);
        }
        let Some(label) = this.label(run.origin) else { return };
        this.arguments.annotate(&mut this.out, view);
        if is_new_thread {
            this.out.annotate_number("tid", call.thread.into());
        }
        if !call.returned {
            this.out.annotate_number("unfinished", 1);
        }
        if !layout.is(Property::Enqueues) {
            view.sends.clone().for_each(|serial| this.out.add_flow(flow_id(this.member.rank, serial), false));
        } else if let Some(work) = enqueued {
            this.out.annotate_number("sequence", work.sequence);
            this.out.add_flow(enqueue_flow(this.member.rank, &work), false);
        }
        let delay = if layout.is_inner { i64::from(call.depth).min(MAX_DELAY_NS) } else { 0 };
        this.out.slice(Track::Thread(*id).uuid(this.member.rank), label, Nanos(span.begin.0 + delay), span.end);
    }

    #[inline]
    fn posted_send(&mut self, layer: Layer, time: Nanos, bytes: u64) {
        if let Some(this) = self.as_mut().filter(|_| !layer.enqueues()) {
            this.count_bytes(layer, Direction::Send, time, bytes);
        }
    }

    #[inline]
    fn access(&mut self, &Access { layer, direction, bytes, span, .. }: &Access) {
        if let Some(this) = self {
            this.count_bytes(layer, direction, if direction == Direction::Get { span.end } else { span.begin }, bytes);
        }
    }

    #[inline]
    fn finished(&mut self, operations: &Finished) {
        let Some(this) = self else { return };
        let layer = operations.layer;
        let span = Span { begin: operations.posted.begin, end: operations.completed.unwrap_or(operations.posted.end) };
        if let Some(received) = operations.received.filter(|_| !layer.enqueues()) {
            this.count_bytes(layer, Direction::Receive, span.end, received.bytes);
        }
        let is_long_enough = operations.posted.end.since(operations.posted.begin) >= this.selection.shortest_ns;
        let Some(handle) = operations.request.filter(|_| is_long_enough && this.selection.overlaps(span)) else {
            return;
        };
        let Some(label) = this.label(*operations.origin) else { return };
        let (track, [request, bytes, to, from]) = (this.request_row(layer, span), this.request_keys);
        let category = *this.request_categories[layer].get_or_insert_with(|| {
            let name =
                if Rules::of(layer).has_requests { "request".into() } else { format!("{}_request", layer.name()) };
            this.out.intern(Table::Category, &name)
        });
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

    fn enqueued(&mut self, work: &Work, _: &Enqueue) {
        if let Some(this) = self {
            this.enqueued = Some(*work).filter(|work| work.sequence > 0);
        }
    }

    fn executed(&mut self, execution: &Execution) {
        let Some(this) = self else { return };
        let span = execution.finished_span().or(execution.call.map(|call| call.span));
        if let Some(Span { begin, end }) = span {
            this.count_bytes(execution.work.layer, Direction::Send, begin, execution.work.amounts[0]);
            this.count_bytes(execution.work.layer, Direction::Receive, end, execution.work.amounts[1]);
        }
        let label = execution.call.and_then(|call| this.label(call.origin));
        let is_shown = this.streams.execution(&mut this.out, &mut this.arguments, execution, label, this.job_end);
        this.merged_calls = this.merged_calls.saturating_add((!is_shown).into());
    }

    fn step(&mut self, step: &Step) {
        if let Some(this) = self {
            this.streams.step(&mut this.out, &mut this.arguments, step);
        }
    }

    fn region(&mut self, region: &Region) {
        if let Some(this) = self.as_mut().filter(|this| this.selection.shows(this.member.rank, region.span)) {
            let (track, label) = (this.track(Track::Regions(region.location)), this.out.label("region", region.name));
            this.out.annotate_number("calls", region.calls);
            this.out.slice(track, label, region.span.begin, region.span.end);
        }
    }

    fn gap(&mut self, location: LocationId, span: Span, gap: &Gap) {
        let Some(this) = self else { return };
        for channel in gap.digest.iter().flat_map(|digest| &digest.channels).filter(|it| this.member.holds(it)) {
            this.count_bytes(channel.layer, channel.direction, span.end, channel.total.bytes);
        }
        if this.selection.overlaps(span) && gap.calls > 0 {
            this.end_runs(location);
            let name = match &gap.digest {
                None => "lost",
                Some(digest) if digest.paused_calls == gap.calls => "paused",
                Some(_) => "dropped",
            };
            let label = this.out.label("gap", name);
            this.out.annotate_number("calls", gap.calls);
            this.out.slice(Track::Thread(location).uuid(this.member.rank), label, span.begin, span.end);
        }
    }

    fn end(&mut self, _: &CallState) {
        let Some(this) = self else { return };
        this.member.trace.locations.iter().for_each(|location| this.end_runs(location.id));
        for layer in this.counted.iter() {
            this.sample(layer, Direction::Send);
            this.sample(layer, Direction::Receive);
        }
        this.streams.log(&mut this.out);
        this.out.flush();
    }
}
