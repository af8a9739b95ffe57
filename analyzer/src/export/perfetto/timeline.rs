//! Writes one rank's calls, requests and regions as Perfetto tracks.

use commtrace_format::{Layer, LocationId, PerLayer, Property};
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
    ops::{CallView, Enqueue, Execution, Finished, Observer, Origin, Region, Rules, Step, Work},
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
    merged_calls: u64,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(
        job: &'a Job,
        member: &'a Member,
        selection: &'a Selection,
        job_end: Nanos,
        output: &'a Output,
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
            merged_calls: 0,
        };
        let threads = member.trace.locations.iter().map(|location| Track::Thread(location.id));
        let counters = counted_layers(member).iter().flat_map(|layer| [Track::Sent(layer), Track::Received(layer)]);
        for track in [Track::Rank].into_iter().chain(counters).chain(threads) {
            timeline.track(track);
        }
        // Counters and the ends of arrows are written by others, and need these tracks to come first in the file.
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

    fn request_row(&mut self, layer: Layer, span: Span) -> u64 {
        let (row, is_new) = self.request_rows[layer].take(span);
        let track = Track::Requests(layer, row);
        if is_new { self.track(track) } else { track.uuid(self.member.rank) }
    }

    /// Gives the number of arrows on its device's tracks, and of calls that were merged.
    pub(crate) fn finish(mut self) -> (u64, u64) {
        self.member.trace.locations.iter().for_each(|location| self.end_runs(location.id));
        self.streams.log(&mut self.out);
        self.out.flush();
        (self.streams.arrows, self.merged_calls)
    }
}

impl Observer for Timeline<'_> {
    #[inline]
    fn call(&mut self, view: &CallView) {
        let (CallView { call, layout, location: id, .. }, enqueued) = (view, self.enqueued.take());
        let span = if view.is_last { Span { end: self.job_end, ..view.span } } else { view.span };
        if !self.selection.overlaps(span) {
            return;
        }
        let run = Run { span, calls: call.count, depth: call.depth, origin: *view.origin };
        let is_poll = layout.is_failed_poll(call);
        let location = self.locations.entry(*id).or_default();
        let is_new_thread = std::mem::replace(&mut location.thread, call.thread) != call.thread;
        match &mut location.polls {
            Some(polls) if is_poll && polls.depth == call.depth => {
                (polls.span.end, polls.calls) = (polls.span.end.max(span.end), polls.calls.saturating_add(call.count));
                return;
            }
            Some(_) => self.end_polls(*id),
            None => {}
        }
        if is_poll {
            return self.locations.entry(*id).or_default().polls = Some(run);
        }
        if !view.is_last && !self.selection.shows(self.member.rank, span) {
            return self.merge(*id, run);
        }
        if self.selection.shortest_ns > 0 {
            self.end_summary(*id);
        }
        let Some(label) = self.label(run.origin) else { return };
        self.arguments.annotate(&mut self.out, view);
        if is_new_thread {
            self.out.annotate_number("tid", call.thread.into());
        }
        if !call.returned {
            self.out.annotate_number("unfinished", 1);
        }
        if !layout.is(Property::Enqueues) {
            view.sends.clone().for_each(|serial| self.out.add_flow(flow_id(self.member.rank, serial), false));
        } else if let Some(work) = enqueued {
            self.out.annotate_number("sequence", work.sequence);
            self.out.add_flow(enqueue_flow(self.member.rank, &work), false);
        }
        let delay = if layout.is_inner { i64::from(call.depth).min(MAX_DELAY_NS) } else { 0 };
        self.out.slice(Track::Thread(*id).uuid(self.member.rank), label, Nanos(span.begin.0 + delay), span.end);
    }

    #[inline]
    fn finished(&mut self, operations: &Finished) {
        let layer = operations.layer;
        let end = operations.done.or(operations.completed).unwrap_or(operations.posted.end);
        let span = Span { begin: operations.posted.begin, end };
        let is_long_enough = operations.posted.end.since(operations.posted.begin) >= self.selection.shortest_ns;
        let Some(handle) = operations.request.filter(|_| is_long_enough && self.selection.overlaps(span)) else {
            return;
        };
        let Some(label) = self.label(*operations.origin) else { return };
        let (track, [request, bytes, to, from]) = (self.request_row(layer, span), self.request_keys);
        let category = *self.request_categories[layer].get_or_insert_with(|| {
            let name =
                if Rules::of(layer).has_requests { "request".into() } else { format!("{}_request", layer.name()) };
            self.out.intern(Table::Category, &name)
        });
        self.out.annotate(request, Value::Pointer(handle));
        self.out.annotate(bytes, Value::Int(operations.bytes as i64));
        for (key, transfer) in [(to, operations.sent), (from, operations.received)] {
            if let Some(peer) = transfer.and_then(|transfer| transfer.peer) {
                self.out.annotate(key, Value::Int(peer.0.into()));
            }
        }
        if operations.completed.is_none() {
            self.out.annotate_number("unfinished", 1);
        }
        self.out.slice(track, Label { category, ..label }, span.begin, span.end);
    }

    fn enqueued(&mut self, work: &Work, _: &Enqueue) {
        self.enqueued = Some(*work).filter(|work| work.sequence > 0);
    }

    fn executed(&mut self, execution: &Execution) {
        let label = execution.call.and_then(|call| self.label(call.origin));
        let is_shown = self.streams.execution(&mut self.out, &mut self.arguments, execution, label, self.job_end);
        self.merged_calls = self.merged_calls.saturating_add((!is_shown).into());
    }

    fn step(&mut self, step: &Step) {
        self.streams.step(&mut self.out, &mut self.arguments, step);
    }

    fn region(&mut self, region: &Region) {
        if self.selection.shows(self.member.rank, region.span) {
            let (track, label) = (self.track(Track::Regions(region.location)), self.out.label("region", region.name));
            self.out.annotate_number("calls", region.calls);
            self.out.slice(track, label, region.span.begin, region.span.end);
        }
    }

    fn gap(&mut self, location: LocationId, span: Span, gap: &Gap) {
        if self.selection.overlaps(span) && gap.calls > 0 {
            self.end_runs(location);
            let name = match &gap.digest {
                None => "lost",
                Some(digest) if digest.paused_calls == gap.calls => "paused",
                Some(_) => "dropped",
            };
            let label = self.out.label("gap", name);
            self.out.annotate_number("calls", gap.calls);
            self.out.slice(Track::Thread(location).uuid(self.member.rank), label, span.begin, span.end);
        }
    }
}
