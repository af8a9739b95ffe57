//! The bytes that a rank has sent and received so far, as Perfetto counters.

use commtrace_format::{Direction, Layer, Layers, LocationId, PerLayer};

use super::{Output, Selection, Sequence, Track, tracks::counted_layers};
use crate::{
    job::{Member, Nanos, Span},
    ops::{Access, Execution, Finished, Observer, Rules},
    trace::Gap,
};

/// By direction.
pub(crate) type Bytes = PerLayer<[u64; 2]>;

/// A running total, and the time and value of its last sample.
#[derive(Default)]
struct Counter {
    bytes: u64,
    time: Nanos,
    written: Option<(Nanos, u64)>,
}

struct Writer<'a> {
    member: &'a Member,
    selection: &'a Selection,
    out: Sequence<'a>,
    counters: PerLayer<[Counter; 2]>,
}

pub(crate) struct Counters<'a> {
    member: &'a Member,
    counted: Layers,
    /// Of all that has been read, also outside the window.
    pub totals: Bytes,
    writer: Option<Box<Writer<'a>>>,
}

impl Writer<'_> {
    #[inline]
    fn add(&mut self, layer: Layer, direction: Direction, time: Nanos, bytes: u64) {
        if time > self.selection.window.end {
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
}

impl<'a> Counters<'a> {
    /// Without a timeline to write to, it only keeps totals.
    pub(crate) fn new(member: &'a Member, timeline: Option<(&'a Selection, &'a Output)>) -> Self {
        let writer = timeline.map(|(selection, output)| {
            Box::new(Writer { member, selection, out: Sequence::new(output, 0), counters: PerLayer::default() })
        });
        Self { member, counted: counted_layers(member), totals: Bytes::default(), writer }
    }

    /// Steps over a part of the trace that is not read. Its bytes count if it lies before the window.
    pub(crate) fn skip_to(&mut self, totals: Bytes, is_before_window: bool) {
        if let Some(writer) = self.writer.as_mut().filter(|_| is_before_window) {
            let skipped = totals.0.as_flattened().iter().zip(self.totals.0.as_flattened());
            for (counter, (&now, &before)) in writer.counters.0.as_flattened_mut().iter_mut().zip(skipped) {
                counter.bytes = counter.bytes.saturating_add(now.saturating_sub(before));
            }
        }
        self.totals = totals;
    }

    pub(crate) fn finish(self) {
        let Some(mut writer) = self.writer else { return };
        for layer in self.counted.iter() {
            writer.sample(layer, Direction::Send);
            writer.sample(layer, Direction::Receive);
        }
        writer.out.flush();
    }

    #[inline]
    fn count(&mut self, layer: Layer, direction: Direction, time: Nanos, bytes: u64) {
        // OpenSHMEM has no messages, so its counters are of what a rank puts and gets.
        let direction = match direction {
            Direction::Send | Direction::Receive => direction,
            _ if Rules::of(layer).has_messages => return,
            Direction::Put | Direction::Atomic => Direction::Send,
            Direction::Get => Direction::Receive,
        };
        let total = &mut self.totals[layer][direction as usize];
        *total = total.saturating_add(bytes);
        if let Some(writer) = self.writer.as_mut().filter(|_| self.counted.contains(layer)) {
            writer.add(layer, direction, time, bytes);
        }
    }
}

impl Observer for Counters<'_> {
    #[inline]
    fn posted_send(&mut self, layer: Layer, time: Nanos, bytes: u64) {
        if !layer.enqueues() {
            self.count(layer, Direction::Send, time, bytes);
        }
    }

    #[inline]
    fn access(&mut self, &Access { layer, direction, bytes, span, .. }: &Access) {
        self.count(layer, direction, if direction == Direction::Get { span.end } else { span.begin }, bytes);
    }

    #[inline]
    fn finished(&mut self, &Finished { layer, posted, completed, received, .. }: &Finished) {
        if let Some(received) = received.filter(|_| !layer.enqueues()) {
            self.count(layer, Direction::Receive, completed.unwrap_or(posted.end), received.bytes);
        }
    }

    fn executed(&mut self, execution @ Execution { work, call, .. }: &Execution) {
        if let Some(Span { begin, end }) = execution.finished_span().or(call.map(|call| call.span)) {
            self.count(work.layer, Direction::Send, begin, work.amounts[0]);
            self.count(work.layer, Direction::Receive, end, work.amounts[1]);
        }
    }

    fn gap(&mut self, _: LocationId, span: Span, gap: &Gap) {
        for channel in gap.digest.iter().flat_map(|digest| &digest.channels).filter(|it| self.member.holds(it)) {
            self.count(channel.layer, channel.direction, span.end, channel.total.bytes);
        }
    }
}
