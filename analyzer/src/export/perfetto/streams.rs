//! One rank's tracks for its device: its streams, the runtime's own steps, and the runtime's log.

use std::hash::BuildHasher;

use commtrace_format::{Field, FunctionId, Layer};
use rustc_hash::FxHashMap;

use super::{
    EventType, Label, Selection, Sequence, Table, Track, arguments::Arguments, proto::TrackDescriptor, rows::Rows,
};
use crate::{
    job::{Job, Member, Nanos, Rank, Span},
    ops::{Execution, Kind, Step, Timing, Work},
};

/// A track, of as many rows as it needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum DeviceTrack {
    /// Work whose call is not in the trace has no stream.
    Stream {
        layer: Layer,
        stream: Option<u64>,
        is_timed: bool,
    },
    Steps(FunctionId),
    Log,
}

pub(crate) struct Streams<'a> {
    job: &'a Job,
    member: &'a Member,
    selection: &'a Selection,
    /// Each with the number of the track of each row.
    tracks: FxHashMap<DeviceTrack, (Rows, Vec<u32>)>,
    /// The streams, in the order of their first use.
    numbers: FxHashMap<u64, usize>,
    count: u32,
    pub arrows: u64,
}

/// Those of MPI's and UCX's messages leave the top bit clear.
fn flow_id(key: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(key) | 1 << 63
}

/// The arrow from a call to its work.
pub(crate) fn enqueue_flow(rank: Rank, work: &Work) -> u64 {
    flow_id((rank, work.group, work.collective().is_some(), work.sequence))
}

impl<'a> Streams<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, selection: &'a Selection) -> Self {
        Self {
            job,
            member,
            selection,
            tracks: FxHashMap::default(),
            numbers: FxHashMap::default(),
            count: 0,
            arrows: 0,
        }
    }

    fn track(&mut self, out: &mut Sequence, kind: DeviceTrack, span: Span) -> u64 {
        let (rows, tracks) = self.tracks.entry(kind).or_default();
        let (row, is_new) = rows.take(span);
        tracks.extend(is_new.then_some(self.count));
        let track = Track::Device(tracks[row as usize]);
        if is_new {
            self.count += 1;
            let ((name, place), usual) = (self.name_and_place(kind), track.describe(self.member));
            let sibling_order = usual.sibling_order.map(|it| it + place);
            out.declare(TrackDescriptor { name: Some(name), sibling_order, ..usual });
        }
        track.uuid(self.member.rank)
    }

    fn name_and_place(&mut self, kind: DeviceTrack) -> (String, i32) {
        const AFTER_STREAMS: i32 = 1 << 12;
        match kind {
            DeviceTrack::Stream { layer, stream, is_timed } => {
                let (layer, next) = (layer.name().to_uppercase(), self.numbers.len());
                let number = stream.map_or(next, |stream| *self.numbers.entry(stream).or_insert(next));
                let stream = stream.map_or("unknown".into(), |stream| format!("{stream:#x}"));
                let name = format!("{layer} stream {stream}{}", if is_timed { "" } else { " (enqueue times only)" });
                (name, (2 * number + usize::from(!is_timed)).min(AFTER_STREAMS as usize) as i32)
            }
            DeviceTrack::Steps(function) => {
                let name = self.member.trace.functions.get(function).map_or("", |layout| &layout.name);
                (name.into(), AFTER_STREAMS + 2 + i32::from(function.0))
            }
            DeviceTrack::Log => ("NCCL log".into(), AFTER_STREAMS + 1),
        }
    }

    /// `label` is that of its call. False if it is too short to be shown.
    pub(crate) fn execution(
        &mut self,
        out: &mut Sequence,
        arguments: &mut Arguments,
        execution: &Execution,
        label: Option<Label>,
        job_end: Nanos,
    ) -> bool {
        let (Execution { work, call, run, replay }, rank) = (execution, self.member.rank);
        let timed = run.filter(|run| run.timing != Timing::Enqueue);
        let on_device =
            timed.and_then(|run| Some(if run.is_finished { run.span? } else { Span { end: job_end, ..run.span? } }));
        let Some(span) = on_device.or(call.map(|call| call.span)).or(run.and_then(|run| run.span)) else { return true };
        if !self.selection.shows(rank, span) {
            return !self.selection.overlaps(span);
        }
        let kind =
            DeviceTrack::Stream { layer: work.layer, stream: call.map(|call| call.stream), is_timed: timed.is_some() };
        let track = self.track(out, kind, span);
        let mut words = vec![(Field::Comm, work.group.0.into()), (Field::Bytes, work.bytes)];
        words.extend(run.iter().flat_map(|run| {
            [(Field::Algorithm, run.algorithm), (Field::Protocol, run.protocol), (Field::Channels, run.channels)]
        }));
        let peer = match work.kind {
            Kind::Send(peer) | Kind::Receive(peer) => self.job.peer_rank(self.member, work.group, peer),
            Kind::Collective(_) => None,
        };
        let is_send = matches!(work.kind, Kind::Send(_));
        words.into_iter().for_each(|(field, word)| arguments.add(out, Some(field), None, word));
        (work.sequence > 0).then(|| out.annotate_number("sequence", work.sequence));
        peer.inspect(|peer| out.annotate_number(if is_send { "to" } else { "from" }, peer.0.into()));
        if call.is_some_and(|call| call.is_captured) {
            out.annotate_number("replay", (*replay).into());
        }
        if timed.is_some_and(|run| !run.is_finished) {
            out.annotate_number("unfinished", 1);
        }
        out.annotate_text("timing", timed.map_or(Timing::Enqueue, |run| run.timing).into());
        if timed.is_some() && *replay == 0 && call.is_some_and(|call| self.selection.shows(rank, call.span)) {
            out.add_flow(enqueue_flow(rank, work), true);
            self.arrows += 1;
        }

        // Both ends of a message work out its arrow's id alike.
        let ends = peer.map(|peer| if is_send { (rank, peer) } else { (peer, rank) });
        let place = call.and_then(|call| call.place_in_channel).filter(|_| timed.is_some());
        let arrow =
            ends.zip(place).map(|(ends, place)| flow_id((self.member.group_index(work.group), ends, place, replay)));
        arrow.filter(|_| is_send).inspect(|&arrow| out.add_flow(arrow, false));
        let category = out.intern(Table::Category, if timed.is_some() { "device" } else { "enqueued" });
        let name = out.intern(Table::Name, work.name());
        let (source, callers) = label.map_or((None, None), |label| (label.source, label.callers));
        out.slice(track, Label { category, name, source, callers }, span.begin, span.end);
        if let Some((arrow, (from, _))) = arrow.zip(ends).filter(|_| !is_send && execution.finished_span().is_some()) {
            let label = out.label("device_message", "message");
            out.annotate_number("from", from.0.into());
            out.add_flow(arrow, true);
            out.labelled(EventType::Instant, track, label, Nanos(span.end.0 - 1).max(span.begin));
            self.arrows += u64::from(self.selection.ranks[from.0 as usize]);
        }
        true
    }

    /// Each state lasts until the next.
    pub(crate) fn step(&mut self, out: &mut Sequence, arguments: &mut Arguments, step: &Step) {
        let is_shown = self.selection.shows(self.member.rank, step.span);
        let Some(layout) = self.member.trace.functions.get(step.function).filter(|_| is_shown) else { return };
        let (track, label) =
            (self.track(out, DeviceTrack::Steps(step.function), step.span), out.label("proxy", &layout.name));
        step.words.iter().for_each(|&(field, word)| arguments.add(out, Some(field), None, word));
        if !step.is_finished {
            out.annotate_number("unfinished", 1);
        }
        out.labelled(EventType::Begin, track, label, step.span.begin);
        let ends = step.updates.iter().skip(1).map(|&(time, ..)| time).chain([step.span.end]);
        for (&(begin, state, bytes), end) in step.updates.iter().zip(ends) {
            let label = out.label("proxy_state", self.member.trace.texts.get(&state).map_or("unknown", |text| text));
            (bytes > 0).then(|| out.annotate_number("bytes", bytes));
            out.slice(track, label, begin, end);
        }
        out.end_slice(track, step.span.end);
    }

    pub(crate) fn log(&mut self, out: &mut Sequence) {
        for (line, time) in self.member.log() {
            let moment = time.unwrap_or_else(|| self.member.span().1);
            if !self.selection.overlaps(Span { begin: moment, end: moment }) {
                continue;
            }
            let (track, label) = (self.track(out, DeviceTrack::Log, Span::default()), out.label("log", &line.message));
            out.annotate_text("level", &line.level);
            line.subsystem.as_ref().inspect(|subsystem| out.annotate_text("subsystem", subsystem));
            time.is_none().then(|| out.annotate_number("time_unknown", 1));
            out.labelled(EventType::Instant, track, label, moment);
        }
    }
}
