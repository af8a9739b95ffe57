//! Follows one process's operations from the calls that post them to the calls that complete them.

use commtrace_format::{
    Action, Call, Completion, Digest, Direction, Effect, Field, FunctionId, GroupId, LaneId, Layer, Layers, Layout,
    Pattern, Posting, RequestTable, Site, Status, peer,
};
use rustc_hash::FxHashMap;

use super::{
    Access, CallView, Job, Member, Observer, Origin, Poster, Span,
    device::{Devices, Out},
    message::{Contents, Item, Outbox},
    outlet::{Moment, Outlet, Placed, Request},
    regions::Regions,
    steps::Steps,
};
use crate::trace::{Event, Gap};

/// Requests stay in one place from their posting to their completion, since they are too large to move about.
#[derive(Default)]
struct InFlight {
    requests: Vec<Request>,
    unused: Vec<usize>,
    by_handle: RequestTable<usize>,
}

impl InFlight {
    #[inline(always)]
    fn push(&mut self, handle: u64, request: Request) {
        let request = Request { handle: Some(handle), ..request };
        let index = self.unused.pop().unwrap_or(self.requests.len());
        match self.requests.get_mut(index) {
            Some(place) => *place = request,
            None => self.requests.push(request),
        }
        self.by_handle.push(handle, index);
    }

    /// With threads a handle can be posted again before the call that freed it is read, hence `posted_by`.
    #[inline(always)]
    fn pop(&mut self, handle: u64, posted_by: Option<Moment>) -> Option<&Request> {
        let is_early =
            |&index: &usize| posted_by.is_none_or(|now| self.requests[index].posted.span.end <= now.span.begin);
        let index = self.by_handle.pop(handle, is_early)?;
        self.unused.push(index);
        Some(&self.requests[index])
    }

    /// Only MPI shares a handle among requests. In other layers, one whose handle has been given out again is over.
    #[inline(always)]
    fn pop_stale(&mut self, handle: u64, now: Moment) -> Option<&Request> {
        let next = self.by_handle.second(handle)?;
        (self.requests[*next].posted.span.end <= now.span.begin).then(|| self.pop(handle, None))?
    }
}

pub struct Tracker<'a, O> {
    member: &'a Member,
    outlet: Outlet<'a, O>,
    origin_numbers: FxHashMap<(FunctionId, Site), usize>,
    in_flight: InFlight,
    regions: Regions,
    devices: Devices<'a>,
    steps: Steps,
    /// In a process of several ranks: whether each thread's last call on a communicator was this rank's.
    own_lanes: FxHashMap<LaneId, bool>,
    /// `None` if the replay has no use for them.
    collective_counts: Option<FxHashMap<GroupId, u64>>,
    sends: u64,
    operations: u64,
    /// Only in these layers does a send have to wait for its completion to know that it took place.
    may_cancel: Layers,
    pub calls_read: u64,
    has_gaps: bool,
}

impl<'a, O: Observer> Tracker<'a, O> {
    pub fn new(job: &'a Job, member: &'a Member, observer: O, messages: bool, rendezvous: bool) -> Self {
        let cancelling = member.trace.functions.iter().filter(|layout| layout.action == Action::Cancel);
        Self {
            member,
            outlet: Outlet::new(job, member, observer, messages),
            origin_numbers: FxHashMap::default(),
            in_flight: InFlight::default(),
            regions: Regions::default(),
            devices: Devices::new(member, rendezvous),
            steps: Steps::default(),
            own_lanes: FxHashMap::default(),
            collective_counts: rendezvous.then(FxHashMap::default),
            sends: 0,
            operations: 0,
            may_cancel: cancelling.map(|layout| layout.layer).collect(),
            calls_read: 0,
            has_gaps: false,
        }
    }

    pub fn observer(&mut self) -> &mut O {
        &mut self.outlet.observer
    }

    pub fn into_observer(self) -> O {
        self.outlet.observer
    }

    pub fn is_in_step(&self) -> bool {
        self.outlet.post.mail.is_in_step
    }

    /// Whether every operation so far has been shown to the matcher.
    pub fn is_whole(&self) -> bool {
        self.is_in_step() && !self.has_gaps
    }

    #[inline(always)]
    pub fn handle(&mut self, event: Event, outbox: &mut Outbox) {
        match event {
            Event::Call { lane, call, is_last } => match self.member.trace.functions.get(call.function) {
                Some(layout) if self.member.seat.communicators.is_some() && !self.is_own(lane, &call, layout) => {}
                Some(layout) => self.call(lane, call, layout, is_last, outbox),
                None => {
                    self.outlet.post.lose_step(Layers::ALL, outbox);
                    self.member.is_first().then(|| self.outlet.observer.unknown_call(&call));
                }
            },
            Event::GapBegins(gap) => {
                (self.outlet.open_gaps, self.has_gaps) = (self.outlet.open_gaps + 1, true);
                self.outlet.orderings.0.iter_mut().for_each(|ordering| ordering.blind_all());
                self.outlet.post.parcels.now = self.member.clock.time(gap.begin);
                self.outlet.post.parcels.tell_all(outbox, Contents::GapBegins);
            }
            Event::GapEnds(lane, gap) => self.gap(lane, gap, outbox),
        }
    }

    /// A call on no communicator, such as the end of a group, goes with the thread's last call on one.
    #[inline(never)]
    fn is_own(&mut self, lane: LaneId, call: &Call, layout: &Layout) -> bool {
        let (trace, seat) = (&*self.member.trace, &self.member.seat);
        let group = Some(layout.group(call)).filter(|&group| group != GroupId::UNKNOWN);
        let group = group.unwrap_or(GroupId(layout.args.get(call.args, Field::NewComm) as u32));
        match layout.action {
            // These name only a launch, which the other ranks will not know.
            Action::DeviceStart | Action::DeviceStop => true,
            _ if O::WANTS_ALL_GROUPS && matches!(layout.pattern, Pattern::OpenGroup | Pattern::CloseGroup) => true,
            action if action.is_mark() || !layout.layer.enqueues() => seat.holds(trace, group),
            _ if group == GroupId::UNKNOWN => self.own_lanes.get(&lane).copied().unwrap_or(seat.is_first),
            _ => *self.own_lanes.entry(lane).insert_entry(seat.holds(trace, group)).get(),
        }
    }

    #[inline(never)]
    fn follow_on_device(&mut self, call: &Call, layout: &Layout, origin: usize, span: Span, outbox: &mut Outbox) {
        let (origin, observer) = (self.outlet.origins[origin], &mut self.outlet.observer);
        match layout.action {
            Action::EventBegin | Action::EventUpdate | Action::EventEnd => {
                self.steps.mark(layout, call, span.begin, observer)
            }
            action if action.is_from_profiler() => {
                self.devices.mark(layout, call, span.begin, &mut Out { observer, outbox })
            }
            _ => self.devices.call(layout, call, origin, span, &mut Out { observer, outbox }),
        }
    }

    #[inline(always)]
    fn origin(&mut self, function: FunctionId, site: Site) -> usize {
        self.origin_numbers.get(&(function, site)).copied().unwrap_or_else(|| {
            let number = self.outlet.origins.len();
            self.outlet.origins.push(Origin { number, function, site });
            self.origin_numbers.insert((function, site), number);
            number
        })
    }

    #[inline(always)]
    fn call(&mut self, lane: LaneId, call: Call, layout: &Layout, is_last: bool, outbox: &mut Outbox) {
        let (clock, origin) = (&self.member.clock, self.origin(call.function, call.site));
        let span = Span { begin: clock.time(call.begin), end: clock.time(call.end) };
        let (now, first_send) = (Moment { lane, span }, self.sends);
        (self.outlet.arrivals, self.outlet.post.parcels.now) = (0, span.begin);
        let (mut receives, mut next_bit) = (0, 1u64);
        layout.effects(
            &call,
            #[inline(always)]
            |effect| match effect {
                Effect::Post(posting) => self.post(origin, layout, &call, now, posting, outbox),
                Effect::Complete { handle, status } => {
                    while layout.layer != Layer::Mpi
                        && let Some(stale) = self.in_flight.pop_stale(handle, now)
                    {
                        self.outlet.finish_shared(stale, Status::UNOBSERVED, None, outbox);
                    }
                    if let Some(request) = self.in_flight.pop(handle, Some(now)) {
                        receives |= if request.receive.is_some() { next_bit } else { 0 };
                        self.outlet.finish(request, status, Some(now), outbox);
                    } else if self.outlet.open_gaps > 0 {
                        // Another thread may have posted it in its gap, whose digest will show it as still open.
                        self.outlet.post.lose_step_if(status.source >= 0, layout.layer, outbox);
                    }
                    next_bit <<= 1;
                }
                Effect::Adopt { handle, completion } => {
                    if let Some(&claim) = self.in_flight.pop(handle, Some(now)) {
                        let by = Poster {
                            operation: claim.operation,
                            origin: &self.outlet.origins[origin],
                            call: &call,
                            layout,
                            lane,
                            span,
                        };
                        let note = self.outlet.observer.adopted(&by);
                        self.dispose(
                            Request { origin, note, posted: now, handle: None, is_paused: false, ..claim },
                            completion,
                            outbox,
                        );
                    }
                }
                Effect::Cancel { handle } => {
                    if let Some(&index) = self.in_flight.by_handle.oldest(handle) {
                        self.in_flight.requests[index].is_doomed = true;
                    }
                }
                Effect::Access { direction, group, peer, bytes } => {
                    let target = self.outlet.post.mail.peer_rank(group, peer);
                    self.outlet.observer.access(&Access { layer: layout.layer, direction, target, bytes, span });
                }
                Effect::FreeGroup(_) => {}
                Effect::Region { name, begins } => {
                    self.regions.mark(lane, name, begins, span.begin, &mut self.outlet.observer)
                }
            },
        );
        if layout.layer.enqueues() {
            self.follow_on_device(&call, layout, origin, span, outbox);
        }
        if layout.is_own() {
            let communicates = || call.depth == 0 && layout.action.is_communication();
            self.regions.count(lane, call.count, || if communicates() { clock.duration(call.busy) } else { 0 });
            self.calls_read = self.calls_read.saturating_add(call.count);
        }
        if !layout.action.is_mark() {
            let (origin, sends) = (&self.outlet.origins[origin], first_send..self.sends);
            self.outlet.observer.call(&CallView { origin, call, layout, lane, span, sends, receives, is_last });
        } else {
            let origin = &self.outlet.origins[origin];
            let mark = CallView { origin, call, layout, lane, span, sends: 0..0, receives, is_last };
            match layout.action {
                Action::Notice => self.outlet.observer.noticed(&mark),
                action if action.is_declared() => self.outlet.observer.declared(&mark),
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn post(
        &mut self,
        origin: usize,
        layout: &Layout,
        call: &Call,
        now: Moment,
        posting: Posting,
        outbox: &mut Outbox,
    ) {
        self.operations += 1;
        let by = Poster {
            operation: self.operations,
            origin: &self.outlet.origins[origin],
            call,
            layout,
            lane: now.lane,
            span: now.span,
        };
        let note = self.outlet.observer.posted(&by, self.sends, &posting);
        let Posting { send, receive, collective, bytes, assumed_bytes, completion } = posting;
        let (is_blind, ordering) = (self.outlet.open_gaps > 0, &mut self.outlet.orderings[layout.layer]);
        let may_cancel = self.may_cancel.contains(layout.layer);
        let rendezvous = collective.zip(self.collective_counts.as_mut()).and_then(|(group, counts)| {
            let count = counts.entry(group).or_default();
            *count = count.saturating_add(1);
            let waits_for_all = layout.pattern.is_barrier() || layout.pattern == Pattern::AllToAll && bytes > 0;
            (waits_for_all && !is_blind && !layout.layer.enqueues()).then_some((group, *count))
        });
        let may_be_overtaken = !(matches!(completion, Completion::Now(_)) && ordering.is_empty());
        let mut place = |direction, posted, is_held: bool| Placed {
            posted,
            ticket: is_held.then(|| ordering.post(direction, posted, is_blind)),
        };
        let request = Request {
            origin,
            layer: layout.layer,
            posted: now,
            handle: None,
            bytes,
            operation: self.operations,
            serial: self.sends,
            note,
            send: send.map(|send| place(Direction::Send, send, may_cancel)),
            receive: receive.map(|receive| place(Direction::Receive, receive, may_be_overtaken)),
            rendezvous,
            assumed_bytes,
            is_paused: false,
            is_doomed: false,
        };
        if let Some(send) = send {
            self.sends += 1;
            self.outlet.observer.posted_send(layout.layer, now.span.begin, bytes);
            if !may_cancel {
                self.outlet.release_now(Direction::Send, send, &request.sending_end(), outbox);
            }
        }
        self.dispose(request, completion, outbox);
    }

    #[inline(always)]
    fn dispose(&mut self, request: Request, completion: Completion, outbox: &mut Outbox) {
        match completion {
            Completion::Now(status) => self.outlet.finish_shared(&request, status, Some(request.posted), outbox),
            Completion::Later(handle) => self.in_flight.push(handle, request),
            Completion::Never => self.outlet.finish_shared(&request, Status::UNOBSERVED, None, outbox),
        }
    }

    #[cold]
    fn gap(&mut self, lane: LaneId, gap: &Gap, outbox: &mut Outbox) {
        self.calls_read = self.calls_read.saturating_add(gap.calls);
        self.outlet.post.parcels.now = self.member.clock.time(gap.end);
        self.outlet.post.lose_step(gap.digest.as_ref().map_or(Layers::ALL, |digest| digest.inexact), outbox);
        self.devices.skip(gap.digest.as_ref());
        match &gap.digest {
            Some(digest) => {
                self.skip_operations(lane, digest, outbox);
                self.member.is_first().then(|| self.skip_regions(lane, digest));
            }
            // Their completions may be in the gap, and their handles reused since.
            None => self.give_up_requests(outbox),
        }
        self.outlet.open_gaps = self.outlet.open_gaps.saturating_sub(1);
        self.outlet.post.parcels.tell_all(outbox, |_| Contents::GapEnds);
        let clock = &self.member.clock;
        self.outlet.observer.gap(lane, Span { begin: clock.time(gap.begin), end: clock.time(gap.end) }, gap);
    }

    fn skip_operations(&mut self, lane: LaneId, digest: &Digest, outbox: &mut Outbox) {
        for &(handle, status) in &digest.completions {
            match self.in_flight.pop(handle, None) {
                Some(request) => self.outlet.finish_shared(request, status, None, outbox),
                // It may be a receive that another thread posted, also in a gap, and that neither digest could place.
                None => self.outlet.post.lose_step_if(status.source >= 0, Layer::of_handle(handle), outbox),
            }
        }
        for channel in digest.channels.iter().filter(|channel| channel.direction <= Direction::Receive) {
            if channel.layer.has_mailboxes() {
                self.outlet.post.parcels.skip(outbox, channel);
            } else if let Some(group) = channel.group.filter(|_| channel.peer > peer::ANY) {
                self.outlet.post.mail.send(
                    outbox,
                    channel.direction,
                    group,
                    channel.peer,
                    Item::Skipped(channel.tally),
                );
            }
        }
        for open in &digest.open {
            let (begin, layer) = (self.member.clock.time(open.begin), Layer::of_handle(open.handle));
            let request = Request {
                origin: self.origin(open.function, open.site),
                layer,
                posted: Moment { lane, span: Span { begin, end: begin } },
                handle: None,
                bytes: 0,
                operation: 0,
                serial: 0,
                note: 0,
                send: None,
                receive: open.receive.map(|posted| Placed {
                    posted,
                    ticket: Some(self.outlet.orderings[layer].post(Direction::Receive, posted, true)),
                }),
                rendezvous: None,
                assumed_bytes: open.assumed_bytes,
                is_paused: open.paused,
                is_doomed: false,
            };
            self.in_flight.push(open.handle, request);
        }
        for (group, skipped) in &digest.collectives {
            if let Some(count) = self.collective_counts.as_mut().map(|counts| counts.entry(*group).or_default()) {
                *count = count.saturating_add(*skipped);
            }
        }
    }

    /// Only regions that span the whole gap are certain to hold all of its calls.
    fn skip_regions(&mut self, lane: LaneId, digest: &Digest) {
        let (clock, functions, observer) =
            (&self.member.clock, &self.member.trace.functions, &mut self.outlet.observer);
        let first_begin = digest.regions.iter().position(|mark| mark.begins).unwrap_or(digest.regions.len());
        let (ends, begins) = digest.regions.split_at(first_begin);
        for mark in ends {
            self.regions.mark(lane, mark.name.clone(), mark.begins, clock.time(mark.time), observer);
        }
        for site in &digest.sites {
            let Some(layout) = functions.get(site.function).filter(|layout| layout.is_own()) else { continue };
            let communicates = layout.action.is_communication();
            self.regions.count(lane, site.total.count, || if communicates { clock.duration(site.busy) } else { 0 });
        }
        for mark in begins {
            self.regions.mark(lane, mark.name.clone(), mark.begins, clock.time(mark.time), observer);
        }
    }

    fn give_up_requests(&mut self, outbox: &mut Outbox) {
        let InFlight { requests, mut by_handle, .. } = std::mem::take(&mut self.in_flight);
        let mut open: Vec<_> = by_handle.drain().map(|index| &requests[index]).collect();
        // Newest first, so that each is settled before an older one finds that it holds it back.
        open.sort_by_key(|request| std::cmp::Reverse(request.posted.span.begin));
        open.into_iter().for_each(|request| self.outlet.finish_shared(request, Status::UNOBSERVED, None, outbox));
    }

    pub fn end(&mut self, outbox: &mut Outbox) {
        // What seems unfinished may have finished in a part that is missing.
        if !self.member.trace.has_tail() || !self.member.trace.damage().is_empty() {
            self.outlet.post.lose_step(Layers::ALL, outbox);
        }
        self.give_up_requests(outbox);
        self.devices.end(&mut Out { observer: &mut self.outlet.observer, outbox });
        self.steps.end(&mut self.outlet.observer);
        self.regions.close_all(self.member.span().1, &mut self.outlet.observer);
        self.outlet.observer.end();
        self.outlet.orderings = Default::default();
    }
}
