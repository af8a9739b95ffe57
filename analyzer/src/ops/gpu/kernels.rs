//! Follows one rank's work from the calls that enqueue it, through its launches, to its end on the device.

use std::collections::{BTreeMap, VecDeque};

use commtrace_format::{
    Action, Call, CollectiveKind, Digest, Direction, Effect, Field, GroupId, Layer, Layout, Posting, ProfilerEvent,
    TimerFaults,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Doubt, Enqueue, Execution, Kind, Timing, Work,
    clock::DeviceClock,
    timers::{Reading, Timers, faults_of},
    work::{Run, whole_size},
};
use crate::{
    job::{Member, Nanos, Span},
    ops::{Arrival, CallState, CollectivePart, MatchEvent, Observer, Origin, Outgoing, Rendezvous},
    saved::{Saved, saved_fields},
    trace::Ending,
};

/// Far more than a device queues. Beyond it, the oldest work is taken for some that the profiler does not tell of.
const MAX_WAITING: usize = 1 << 15;
/// Without timers a launch waits only for its other parts and its call. These many wait if it has that, and if not.
const MAX_UNTIMED: [usize; 2] = [256, 4096];

/// A communicator, whether the work is a collective, and as much of its sequence number as a launch has.
type Key = (GroupId, bool, u32);

fn key_of(work: &Work) -> Key {
    (work.group, work.collective().is_some(), work.sequence as u32)
}

/// One run of one call's work. A collective that is made of sends and receives has a launch for each.
#[derive(Serialize, Deserialize)]
struct Kernel {
    work: Work,
    run: Run,
    launched: Nanos,
    /// Those of its first and its last launch, among the communicator's timers.
    slots: [u64; 2],
    may_be_overwritten: bool,
    /// The kind of its first launch. When that comes again, a graph is running the collective anew.
    first_part: Option<Kind>,
    events: Vec<u64>,
    stopped_channels: u64,
    /// Of its start and its end: the device's timer, and when the host heard of it.
    begin: Option<(u64, Nanos)>,
    end: Option<(u64, Nanos)>,
}

/// A kernel of which nothing more will be heard.
#[derive(Serialize, Deserialize)]
struct EndedKernel {
    execution: Execution,
    launched: Nanos,
    begin: Option<(u64, Nanos)>,
    end: Option<(u64, Nanos)>,
}

pub(crate) struct Devices<'a> {
    member: &'a Member,
    has_profiler: bool,
    has_timers: bool,
    aligns_clocks: bool,
    /// False where it is linked in statically.
    sees_calls: bool,
    faults: TimerFaults,
    timers: BTreeMap<GroupId, Timers<EndedKernel>>,
    /// Each with how often it has run. Only captured work stays after the first time.
    waiting: FxHashMap<Key, (Work, Enqueue, u32)>,
    /// The keys of calls, oldest first. Some have been taken since.
    order: VecDeque<Key>,
    /// By a number that grows.
    kernels: BTreeMap<u64, Kernel>,
    kernels_made: u64,
    by_event: FxHashMap<u64, u64>,
    /// The newest kernel of each collective that comes in parts.
    in_parts: FxHashMap<Key, u64>,
    /// Kernels of which some channels have stopped, and the others may not exist.
    in_doubt: Vec<u64>,
    message_sequences: FxHashMap<GroupId, u64>,
    /// `None` once calls have been lost.
    channel_counts: Option<FxHashMap<(GroupId, Kind), u64>>,
    clocks: FxHashMap<Result<u32, GroupId>, DeviceClock>,
}

impl Saved for Devices<'_> {
    saved_fields! {
        values: timers, waiting, order, kernels, kernels_made, by_event, in_parts, in_doubt, message_sequences,
            channel_counts, clocks;
        parts:;
        unsaved: member, has_profiler, has_timers, aligns_clocks, sees_calls, faults;
    }
}

impl<'a> Devices<'a> {
    pub(crate) fn new(member: &'a Member, aligns_clocks: bool) -> Self {
        let library = member.trace.libraries.iter().find(|it| matches!(it.layer, Layer::Nccl | Layer::Rccl));
        let has = |action| member.trace.functions.iter().any(|layout| layout.action == action);
        Self {
            member,
            sees_calls: library.is_some(),
            faults: faults_of(library),
            timers: BTreeMap::new(),
            has_profiler: has(Action::Launch),
            has_timers: has(Action::DeviceStart),
            aligns_clocks,
            waiting: FxHashMap::default(),
            order: VecDeque::new(),
            kernels: BTreeMap::new(),
            kernels_made: 0,
            by_event: FxHashMap::default(),
            in_parts: FxHashMap::default(),
            in_doubt: Vec::new(),
            message_sequences: FxHashMap::default(),
            channel_counts: Some(FxHashMap::default()),
            clocks: FxHashMap::default(),
        }
    }

    /// Its own rank in a communicator, and the size.
    fn place_in(&self, group: GroupId) -> (u64, u32) {
        self.member.trace.groups.get(&group).map_or((0, 0), |group| (group.rank.into(), group.size))
    }

    pub(crate) fn call(
        &mut self,
        layout: &Layout,
        call: &Call,
        origin: Origin,
        span: Span,
        state: &CallState,
        out: &mut Out<impl Observer>,
    ) {
        let (arg, result) =
            (|field| layout.args.get(call.args, field), |field| layout.results.get(call.results, field));
        layout.effects(call, |effect| {
            let Effect::Post(Posting { send, receive, collective, bytes, assumed_bytes, .. }) = effect else { return };
            let (group, kind, amounts) = match (collective, send, receive) {
                (Some(group), ..) => {
                    (group, collective_kind(arg(Field::Collective)), [arg(Field::Bytes), arg(Field::RecvBytes)])
                }
                (_, Some(send), _) => (send.group, Kind::Send(send.peer), [bytes, 0]),
                (.., Some(receive)) => (receive.group, Kind::Receive(receive.peer), [0, assumed_bytes.unwrap_or(0)]),
                _ => return,
            };
            let sequence = match (collective, result(Field::Sequence)) {
                (_, told) if group == GroupId::UNKNOWN || !layout.results.has(Field::Sequence) => told,
                (Some(_), _) => state.collectives.count(group).unwrap_or(0),
                (None, 0) => {
                    *self.message_sequences.entry(group).and_modify(|it| *it = it.saturating_add(1)).or_insert(1)
                }
                (None, told) => *self.message_sequences.entry(group).insert_entry(told).get(),
            };
            let work = self.work(layout.layer, group, kind, amounts, arg(Field::Root), sequence);
            let counts = self.channel_counts.as_mut().filter(|_| collective.is_none());
            let place_in_channel = counts
                .map(|counts| counts.entry((group, kind)).or_default())
                .map(|count| std::mem::replace(count, count.saturating_add(1)));
            // PyTorch has a stream for each process group.
            let stream = if layout.args.has(Field::Stream) { arg(Field::Stream) } else { group.0.into() };
            let is_captured = result(Field::Captured) != 0;
            let enqueue =
                Enqueue { origin, span, stream, is_captured, place_in_channel, batch: state.stream_groups.batch };
            self.timers_of(group).call(&work, arg(Field::Root), &enqueue);
            self.enqueue(work, enqueue, out);
        });
    }

    fn work(&self, layer: Layer, group: GroupId, kind: Kind, amounts: [u64; 2], root: u64, sequence: u64) -> Work {
        let (rank, size) = self.place_in(group);
        let larger = amounts[0].max(amounts[1]);
        let bytes =
            if let Kind::Collective(kind) = kind { whole_size(kind, root == rank, size, larger) } else { larger };
        Work { layer, group, kind, amounts, bytes, sequence, is_root: root == rank }
    }

    fn enqueue(&mut self, work: Work, call: Enqueue, out: &mut Out<impl Observer>) {
        out.observer.enqueued(&work, &call);
        let is_trivial = work.collective().is_some() && (work.bytes == 0 || self.place_in(work.group).1 == 1);
        if !self.has_profiler || is_trivial || work.sequence == 0 {
            return self.show(Execution { work, call: Some(call), run: None, replay: 0 }, None, out);
        }
        self.waiting.insert(key_of(&work), (work, call, 0));
        if !call.is_captured {
            self.order.push_back(key_of(&work));
        }
        while let Some(&oldest) =
            self.order.front().filter(|it| self.order.len() > MAX_WAITING || !self.waiting.contains_key(it))
        {
            self.order.pop_front();
            self.give_up(oldest, out);
        }
    }

    fn give_up(&mut self, key: Key, out: &mut Out<impl Observer>) {
        if let Some((work, call, _)) = self.waiting.remove(&key) {
            self.show(Execution { work, call: Some(call), run: None, replay: 0 }, None, out);
        }
    }

    /// For a mark of the profiler's.
    pub(crate) fn mark(&mut self, layout: &Layout, call: &Call, time: Nanos, out: &mut Out<impl Observer>) {
        let (arg, result) =
            (|field| layout.args.get(call.args, field), |field| layout.results.get(call.results, field));
        if layout.action == Action::Launch {
            return self.launch(layout, call, time, out);
        }
        let Some(&number) = self.by_event.get(&result(Field::Event)) else { return };
        let Some(kernel) = self.kernels.get_mut(&number) else { return };
        kernel.may_be_overwritten |=
            self.timers.get(&kernel.work.group).is_some_and(|it| it.may_be_overwritten(kernel.slots));
        let ([begin, end], group) = ([Field::DeviceBegin, Field::DeviceEnd].map(result), kernel.work.group);
        let timer = if layout.action == Action::DeviceStart { begin } else { end };
        if layout.action == Action::DeviceStart || begin != 0 {
            kernel.begin = Some(kernel.begin.map_or((begin, time), |(timer, seen)| (timer.min(begin), seen.min(time))));
        }
        if layout.action == Action::DeviceStop {
            kernel.end = Some(kernel.end.map_or((end, time), |(timer, seen)| (timer.max(end), seen.max(time))));
            kernel.stopped_channels = kernel.stopped_channels.saturating_add(arg(Field::Channels));
        }
        let (is_whole, began) = ((1..=kernel.stopped_channels).contains(&kernel.run.channels), kernel.begin);
        if timer != 0 {
            self.clock_of(group).observe(timer, time);
        }
        if layout.action != Action::DeviceStop {
            return;
        }
        // NCCL does not always say how many channels there are, but a communicator runs one kernel at a time.
        let is_past =
            |other: &Kernel| other.work.group == group && other.end.zip(began).is_some_and(|(end, begin)| end <= begin);
        let kernels = &self.kernels;
        let past: Vec<_> =
            self.in_doubt.extract_if(.., |it| *it == number || kernels.get(it).is_none_or(is_past)).collect();
        past.into_iter().filter(|&other| other != number).for_each(|other| self.end_kernel(other, true, out));
        match is_whole || self.in_doubt.len() > 1024 {
            true => self.end_kernel(number, true, out),
            false => self.in_doubt.push(number),
        }
    }

    fn launch(&mut self, layout: &Layout, call: &Call, time: Nanos, out: &mut Out<impl Observer>) {
        let (arg, result) =
            (|field| layout.args.get(call.args, field), |field| layout.results.get(call.results, field));
        let (group, unit, root, event) =
            (layout.group(call), arg(Field::Bytes), arg(Field::Root), result(Field::Event));
        let (rank, size) = self.place_in(group);
        let (kind, amounts) =
            match (arg(Field::Dest) as i64, arg(Field::Source) as i64, collective_kind(arg(Field::Collective))) {
                (peer @ 0.., ..) => (Kind::Send(peer), [unit, 0]),
                (_, peer @ 0.., _) => (Kind::Receive(peer), [0, unit]),
                (.., kind @ Kind::Collective(collective)) => (kind, collective.amounts(unit, size, root == rank)),
                (.., kind) => (kind, [0; 2]),
            };
        let slot = self.timers_of(group).launch(kind == Kind::Send(rank as i64));
        let first_part = (arg(Field::Part) != 0).then_some(kind);
        let kind = first_part.map_or(kind, |_| Kind::Collective(CollectiveKind::Unknown));
        let work = self.work(layout.layer, group, kind, amounts, root, result(Field::Sequence));
        // A message of no bytes has no work for a channel.
        let channels = if unit == 0 && first_part.is_some() { 0 } else { arg(Field::Channels) };

        let number = first_part.and_then(|_| self.in_parts.get(&key_of(&work)).copied());
        let same_run = number.and_then(|number| Some((number, self.kernels.get_mut(&number)?)));
        if let Some((number, kernel)) = same_run.filter(|(_, kernel)| kernel.first_part != first_part) {
            kernel.run.channels = kernel.run.channels.saturating_add(channels);
            kernel.slots[1] = slot;
            kernel.events.push(event);
            self.by_event.insert(event, number);
            return;
        }
        self.kernels_made += 1;
        self.by_event.insert(event, self.kernels_made);
        self.in_parts.extend(first_part.map(|_| (key_of(&work), self.kernels_made)));
        let [algorithm, protocol] = [Field::Algorithm, Field::Protocol].map(arg);
        let run = Run { algorithm, protocol, channels, ..Run::default() };
        let kernel = Kernel {
            work,
            run,
            launched: time,
            slots: [slot; 2],
            may_be_overwritten: false,
            first_part,
            events: vec![event],
            stopped_channels: 0,
            begin: None,
            end: None,
        };
        self.kernels.insert(self.kernels_made, kernel);
        let Some((&number, oldest)) = self.kernels.first_key_value() else { return };
        let limit = match self.has_timers {
            true => MAX_WAITING,
            false => MAX_UNTIMED[usize::from(!self.waiting.contains_key(&key_of(&oldest.work)))],
        };
        if self.kernels.len() > limit {
            self.end_kernel(number, true, out);
        }
    }

    fn timers_of(&mut self, group: GroupId) -> &mut Timers<EndedKernel> {
        self.timers.entry(group).or_insert_with(|| {
            let mut timers = Timers::new(self.faults);
            if self.member.trace.profiler_events.contains(&ProfilerEvent::UncaughtRiskyCall) {
                timers.lose_step(0);
            }
            timers
        })
    }

    fn clock_of(&mut self, group: GroupId) -> &mut DeviceClock {
        let device = self.member.trace.communicators.get(&group).and_then(|it| it.device);
        self.clocks.entry(device.ok_or(group)).or_default()
    }

    /// With `is_over`, channels that have not been heard of never will be.
    fn end_kernel(&mut self, number: u64, is_over: bool, out: &mut Out<impl Observer>) {
        let Some(Kernel { work, run, launched, slots, may_be_overwritten, first_part, events, begin, end, .. }) =
            self.kernels.remove(&number)
        else {
            return;
        };
        let key = key_of(&work);
        events.iter().for_each(|event| _ = self.by_event.remove(event));
        if self.in_parts.get(&key) == Some(&number) {
            self.in_parts.remove(&key);
        }
        let (work, call, replay) = match self.waiting.get_mut(&key) {
            Some((work, call, runs)) => (*work, Some(*call), std::mem::replace(runs, runs.wrapping_add(1))),
            // Without its call, nothing says which collective these sends and receives were.
            None if first_part.is_some() => return,
            None => (work, None, 0),
        };
        if call.is_some_and(|call| !call.is_captured) {
            self.waiting.remove(&key);
        }
        let (execution, end) = (Execution { work, call, run: Some(run), replay }, end.filter(|_| is_over));
        let ended = EndedKernel { execution, launched, begin, end };
        let Some((first, seen)) = begin else { return self.show_run(ended, None, out) };
        let last = end.map_or(first, |(last, _)| last);
        let is_too_early =
            call.is_some_and(|call| first != 0 && self.clock_of(work.group).is_before(first, call.span.begin));
        // A slot that the device has not written yet holds zero. RCCL's timers are not recorded.
        let is_unwritten = work.layer == Layer::Nccl && (first == 0 || last == 0);
        let is_replay = call.map_or(self.sees_calls && work.sequence == 0, |call| call.is_captured);
        let timers = self.timers_of(work.group);
        if is_too_early || is_unwritten {
            timers.lose_step(slots[0]);
        }
        if is_replay {
            timers.replay(slots[0], call.is_some());
        }
        let mut verdicts = Vec::new();
        if work.layer == Layer::Nccl {
            let called = call.filter(|call| !call.is_captured).map(|call| call.span.begin);
            let reading = Reading { slots, launched, called, seen, timers: [first, last], may_be_overwritten };
            timers.judge(reading, ended, &mut verdicts);
        } else {
            verdicts.push((ended, timers.is_out_of_step(slots[1]).then_some(Doubt::OutOfStep)));
        }
        verdicts.into_iter().for_each(|(ended, doubt)| self.show_run(ended, doubt, out));
    }

    fn show_run(&mut self, ended: EndedKernel, doubt: Option<Doubt>, out: &mut Out<impl Observer>) {
        let EndedKernel { execution: Execution { work, call, run: Some(mut run), replay }, launched, begin, end } =
            ended
        else {
            return;
        };
        let (begin, end) = if doubt.is_some() { (None, None) } else { (begin, end) };
        let earliest = call.map_or(Nanos(0), |call| Nanos(call.span.begin.0 + 1));
        (run.span, run.timers, run.timing) = match begin.zip(end.or(begin)) {
            None => (None, [0; 2], Timing::Enqueue),
            Some(((first @ 1.., _), (last @ 1.., _))) => {
                (Some(self.clock_of(work.group).span([first, last], earliest)), [first, last], Timing::Device)
            }
            Some(((_, begin), (_, last))) => {
                let span = Span { begin, end: last.max(begin) };
                (Some(span), [span.begin, span.end].map(|time| time.since(Nanos(0))), Timing::Observed)
            }
        };
        (run.is_finished, run.doubt) = (begin.and(end).is_some(), doubt);
        // Times between which the work has certainly run.
        let is_exact = run.timing == Timing::Device && self.clock_of(work.group).is_settled();
        let not_before = run.span.filter(|_| is_exact).map(|span| span.begin).or(call.map(|call| call.span.begin));
        let bounds = not_before.zip(end).map(|(begin, (_, end))| Span { begin, end });
        let run = Run { span: run.span.or(call.is_none().then_some(Span { begin: launched, end: launched })), ..run };
        self.show(Execution { work, call, run: Some(run), replay }, bounds, out);
    }

    fn show(&mut self, execution: Execution, bounds: Option<Span>, out: &mut Out<impl Observer>) {
        out.observer.executed(&execution);
        let (Execution { work, call, .. }, rank) = (&execution, self.member.rank);
        let Some(part @ CollectivePart { id: Some(id), .. }) = CollectivePart::on_device(self.member, &execution)
        else {
            return;
        };
        if !self.aligns_clocks {
            // When a call was captured says nothing of when a graph ran it.
            let called = call.filter(|call| !call.is_captured || execution.run.is_none()).map(|call| call.span);
            if let Some(Span { begin: time, .. }) = execution.finished_span().or(called) {
                let variety = execution.variety(id.group);
                out.outgoing.post(MatchEvent::Arrival(Arrival { variety, id, rank, time }));
            }
        } else if let Some(span) = bounds.filter(|_| part.synchronizes()) {
            let (group, size, number) = (id.group, self.place_in(work.group).1, u64::from(id.series) << 32 | id.number);
            out.outgoing.post(MatchEvent::Rendezvous(Rendezvous { group, size, number, rank, span }));
        }
    }

    /// `digest` is `None` where calls were lost.
    pub(crate) fn skip(&mut self, digest: Option<&Digest>) {
        let Some((digest, counts)) = digest.zip(self.channel_counts.as_mut()) else {
            return self.channel_counts = None;
        };
        for channel in digest.channels.iter().filter(|channel| channel.layer.enqueues()) {
            let kind = match channel.direction {
                Direction::Send => Kind::Send(channel.peer),
                Direction::Receive => Kind::Receive(channel.peer),
                _ => continue,
            };
            let count = counts.entry((channel.group.unwrap_or_default(), kind)).or_default();
            *count = count.saturating_add(channel.tally.count);
        }
    }

    pub(crate) fn end(&mut self, out: &mut Out<impl Observer>) {
        let has_finished = self.member.trace.ending() == Ending::Finished;
        while let Some((&number, kernel)) = self.kernels.first_key_value() {
            self.end_kernel(number, has_finished || kernel.run.channels == 0, out);
        }
        let mut verdicts = Vec::new();
        self.timers.values_mut().for_each(|timers| timers.end(&mut verdicts));
        verdicts.into_iter().for_each(|(ended, doubt)| self.show_run(ended, doubt, out));
        // Without timers the library tells of a replay only if that uses the network, so the call has to stand for them.
        let unseen =
            self.waiting.iter().filter(|(_, (_, call, runs))| call.is_captured && *runs == 0 && !self.has_timers);
        let mut unseen = Vec::from_iter(unseen.map(|(&key, (_, call, _))| (call.span.begin, key)));
        unseen.sort_unstable();
        self.order.extend(unseen.into_iter().map(|(_, key)| key));
        while let Some(key) = self.order.pop_front() {
            self.give_up(key, out);
        }
    }
}

pub(crate) struct Out<'o, O> {
    pub observer: &'o mut O,
    pub outgoing: &'o mut Outgoing,
}

fn collective_kind(word: u64) -> Kind {
    Kind::Collective(CollectiveKind::from_repr(word).unwrap_or(CollectiveKind::Unknown))
}
