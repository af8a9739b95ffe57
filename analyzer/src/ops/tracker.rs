//! Follows one process's operations from the calls that post them to the calls that complete them.

use commtrace_format::{
    Action, Call, Completion, Digest, Direction, Effect, Field, FunctionId, GroupId, Layer, Layers, Layout, LocationId,
    Pattern, Posting, Properties, Property, RequestTable, Site, Status, Ticks, peer, raw_handle,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Access, CallState, CallView, Contents, Item, Notes, Observer, Origin, Outgoing, Poster,
    completion::{CompletionHandler, Moment, Placed, Request},
    gpu::{Devices, Out, Steps},
    regions::Regions,
};
use crate::{
    job::{Job, Member, Span},
    saved::{Saved, saved_fields},
    trace::{Event, Gap},
};

const GUESSES: usize = 64;

/// Requests stay in one place from their posting to their completion, since they are too large to move about.
#[derive(Default, Serialize, Deserialize)]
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

/// When the backend did one of the requests that the call completes, if it tells.
#[inline(never)]
fn done(layout: &Layout, call: &Call, handle: u64) -> Option<Ticks> {
    let is_its = |item: &&[u64]| {
        let request = layout.args.items(call.args).nth(layout.results.get_in_item(item, Field::Index) as usize);
        request.is_some_and(|it| layout.args.get_in_item(it, Field::Request) == raw_handle(handle))
    };
    let in_item =
        layout.results.items(call.results).find(is_its).map(|it| layout.results.get_in_item(it, Field::DoneBefore));
    let before = in_item.unwrap_or_else(|| layout.args.get(call.args, Field::DoneBefore)).checked_sub(1)?;
    Some(Ticks(call.end.0.saturating_sub(before)))
}

pub(crate) struct Tracker<'a, O> {
    job: &'a Job,
    member: &'a Member,
    handler: CompletionHandler<'a, O>,
    origin_numbers: FxHashMap<(FunctionId, Site), usize>,
    /// By a few bits of the site, which spares most calls the map.
    origin_guesses: [u32; GUESSES],
    in_flight: InFlight,
    regions: Regions,
    devices: Devices<'a>,
    steps: Steps,
    /// In a process of several ranks: whether each thread's last call on a communicator was this rank's.
    own_locations: FxHashMap<LocationId, bool>,
    state: CallState,
    aligns_clocks: bool,
    /// Of the current call, if it starts persistent requests.
    started: usize,
    sends: u64,
    operations: u64,
    /// Only in these layers does a send have to wait for its completion to know that it took place.
    may_cancel: Layers,
    /// A library is traced that has the work which PyTorch enqueues on devices.
    has_device_layer: bool,
    pub calls_read: u64,
    has_gaps: bool,
}

impl<O> Saved for Tracker<'_, O> {
    saved_fields! {
        values: origin_numbers, in_flight, regions, steps, own_locations, state, started, sends, operations, calls_read,
            has_gaps;
        parts: handler, devices;
        unsaved: job, member, aligns_clocks, may_cancel, has_device_layer, origin_guesses;
    }
}

impl<'a, O: Observer> Tracker<'a, O> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, observer: O, messages: bool, aligns_clocks: bool) -> Self {
        let cancelling = member.trace.functions.iter().filter(|layout| layout.action == Action::Cancel);
        Self {
            job,
            member,
            handler: CompletionHandler::new(job, member, observer, messages),
            origin_numbers: FxHashMap::default(),
            origin_guesses: [0; _],
            in_flight: InFlight::default(),
            regions: Regions::default(),
            devices: Devices::new(member, aligns_clocks),
            steps: Steps::default(),
            own_locations: FxHashMap::default(),
            state: CallState::default(),
            aligns_clocks,
            started: 0,
            sends: 0,
            operations: 0,
            may_cancel: cancelling.map(|layout| layout.layer).collect(),
            has_device_layer: member
                .trace
                .functions
                .iter()
                .any(|it| it.is(Property::Enqueues) && it.action == Action::Collective),
            calls_read: 0,
            has_gaps: false,
        }
    }

    pub(crate) fn observer(&mut self) -> &mut O {
        &mut self.handler.observer
    }

    pub(crate) fn into_observer(self) -> O {
        self.handler.observer
    }

    pub(crate) fn is_in_step(&self) -> bool {
        self.handler.routers.router.is_in_step
    }

    /// Whether every operation so far has been shown to the matcher.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_in_step() && !self.has_gaps
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, event: Event, outgoing: &mut Outgoing) {
        match event {
            Event::Call { location, call, is_last } => match self.member.trace.functions.get(call.function) {
                Some(layout)
                    if self.member.binding.communicators.is_some() && !self.is_own(location, &call, layout) =>
                {
                    self.call_of_other_rank(location, call, layout, is_last)
                }
                Some(layout) => self.call(location, call, layout, is_last, outgoing),
                None => {
                    self.handler.routers.lose_step(Layers::ALL, outgoing);
                    self.state.collectives.skip(self.member, None);
                    self.state.epochs.lose_count();
                    self.member.is_first().then(|| self.handler.observer.unknown_call(&call));
                }
            },
            Event::GapBegins(gap) => {
                (self.handler.open_gaps, self.has_gaps) = (self.handler.open_gaps + 1, true);
                self.handler.orderings.0.iter_mut().for_each(|ordering| ordering.blind_all());
                self.handler.routers.ucx_router.now = self.member.clock.time(gap.begin);
                self.handler.routers.ucx_router.tell_all(outgoing, Contents::GapBegins);
            }
            Event::GapEnds(location, gap) => self.gap(location, gap, outgoing),
        }
    }

    /// A call on no communicator, such as the end of a group, goes with the thread's last call on one.
    #[inline(never)]
    fn is_own(&mut self, location: LocationId, call: &Call, layout: &Layout) -> bool {
        let (trace, binding) = (&*self.member.trace, &self.member.binding);
        let group = Some(layout.group(call)).filter(|&group| group != GroupId::UNKNOWN);
        let group = group.unwrap_or(GroupId(layout.args.get(call.args, Field::NewComm) as u32));
        match layout.action {
            // These name only a launch, which the other ranks will not know.
            Action::DeviceStart | Action::DeviceStop => true,
            action if action.is_mark() || !layout.is(Property::Enqueues) => binding.holds(trace, group),
            _ if group == GroupId::UNKNOWN => self.own_locations.get(&location).copied().unwrap_or(binding.is_first),
            _ => *self.own_locations.entry(location).insert_entry(binding.holds(trace, group)).get(),
        }
    }

    /// A group may hold the calls of several ranks, so its edges count for all of them.
    #[inline(never)]
    fn call_of_other_rank(&mut self, location: LocationId, call: Call, layout: &Layout, is_last: bool) {
        if matches!(layout.pattern, Pattern::OpenGroup | Pattern::CloseGroup) {
            self.state.stream_groups.observe(location, layout);
            let (clock, origin) = (&self.member.clock, self.origin(call.function, call.site));
            let span = Span { begin: clock.time(call.begin), end: clock.time(call.end) };
            let (state, origin) = (&self.state, &self.handler.origins[origin]);
            let view = CallView { state, origin, call, layout, location, span, sends: 0..0, receives: 0, is_last };
            self.handler.observer.shared_group_edge(&view);
        }
    }

    #[inline(never)]
    fn observe_on_device(
        &mut self,
        call: &Call,
        layout: &Layout,
        origin: usize,
        Moment { location, span }: Moment,
        outgoing: &mut Outgoing,
    ) {
        let (origin, observer) = (self.handler.origins[origin], &mut self.handler.observer);
        match layout.action {
            Action::EventBegin | Action::EventUpdate | Action::EventEnd => {
                self.steps.mark(layout, call, span.begin, observer)
            }
            action if action.is_from_profiler() => {
                self.devices.mark(layout, call, span.begin, &mut Out { observer, outgoing })
            }
            _ => {
                self.devices.call(layout, call, origin, span, &self.state, &mut Out { observer, outgoing });
                self.state.stream_groups.observe(location, layout);
            }
        }
    }

    #[inline(always)]
    fn origin(&mut self, function: FunctionId, site: Site) -> usize {
        let guess = &mut self.origin_guesses
            [(site.offset as usize ^ (site.offset >> 6) as usize ^ usize::from(function.0)) % GUESSES];
        if self.handler.origins.get(*guess as usize).is_none_or(|it| (it.function, it.site) != (function, site)) {
            let origins = &mut self.handler.origins;
            *guess = *self.origin_numbers.entry((function, site)).or_insert_with(|| {
                origins.push(Origin { number: origins.len(), function, site });
                origins.len() - 1
            }) as u32;
        }
        *guess as usize
    }

    #[inline(always)]
    fn call(&mut self, location: LocationId, call: Call, layout: &Layout, is_last: bool, outgoing: &mut Outgoing) {
        let (clock, origin) = (&self.member.clock, self.origin(call.function, call.site));
        let span = Span { begin: clock.time(call.begin), end: clock.time(call.end) };
        let (now, first_send) = (Moment { location, span }, self.sends);
        (self.handler.arrivals, self.handler.routers.ucx_router.now) = (0, span.begin);
        let (mut receives, mut next_bit) = (0, 1u64);
        layout.effects(
            &call,
            #[inline(always)]
            |effect| match effect {
                Effect::Post(posting) => self.post(origin, layout, &call, now, posting, outgoing),
                Effect::Complete { handle, status } => {
                    while layout.layer != Layer::Mpi
                        && let Some(stale) = self.in_flight.pop_stale(handle, now)
                    {
                        self.handler.finish_shared(stale, Status::UNOBSERVED, None, outgoing);
                    }
                    if let Some(request) = self.in_flight.pop(handle, Some(now)) {
                        if layout.layer == Layer::Torch {
                            self.handler.done = done(layout, &call, handle).map(|ticks| clock.time(ticks));
                        }
                        receives |= if request.receive.is_some() { next_bit } else { 0 };
                        self.handler.finish(request, status, Some(now), outgoing);
                    } else if self.handler.open_gaps > 0 {
                        // Another thread may have posted it in its gap, whose digest will show it as still open.
                        self.handler.routers.lose_step_if(status.source >= 0, layout.layer, outgoing);
                    }
                    next_bit <<= 1;
                }
                Effect::Adopt { handle, completion } => {
                    if let Some(&claim) = self.in_flight.pop(handle, Some(now)) {
                        let by = Poster {
                            operation: claim.operation,
                            origin: &self.handler.origins[origin],
                            call: &call,
                            layout,
                            location,
                            span,
                            properties: layout.properties,
                            item: &[],
                            collective: None,
                        };
                        let mut notes = Notes::default();
                        self.handler.observer.adopted(&by, &mut notes);
                        self.dispose(
                            Request { origin, notes, posted: now, handle: None, is_paused: false, ..claim },
                            completion,
                            outgoing,
                        );
                    }
                }
                Effect::Cancel { handle } => {
                    if let Some(&index) = self.in_flight.by_handle.oldest(handle) {
                        self.in_flight.requests[index].is_doomed = true;
                    }
                }
                Effect::Access { direction, group, peer, bytes } => {
                    let target = self.handler.routers.router.peer_rank(group, peer);
                    self.handler.observer.access(&Access { layer: layout.layer, direction, target, bytes, span });
                }
                Effect::FreeGroup(_) => {}
                Effect::Region { name, begins } => {
                    self.regions.mark(location, name, begins, span.begin, &mut self.handler.observer)
                }
            },
        );
        if layout.is(Property::Enqueues)
            || layout.layer == Layer::Torch && !self.has_device_layer && layout.only_enqueues(&call)
        {
            self.observe_on_device(&call, layout, origin, now, outgoing);
        }
        let is_plain = matches!(layout.action, Action::Transfer | Action::Complete);
        if !is_plain {
            self.begin_other(layout, &call);
        }
        if layout.is_own() {
            let communicates = || call.depth == 0 && layout.action.is_communication();
            self.regions.count(location, call.count, || if communicates() { clock.duration(call.busy) } else { 0 });
            self.calls_read = self.calls_read.saturating_add(call.count);
        }
        let (state, origin, sends) = (&self.state, &self.handler.origins[origin], first_send..self.sends);
        let view = CallView { state, origin, call, layout, location, span, sends, receives, is_last };
        match layout.action {
            action if !action.is_mark() => self.handler.observer.call(&view),
            Action::Notice => self.handler.observer.noticed(&view),
            action if action.is_declared() => self.handler.observer.declared(&view),
            _ => {}
        }
        if !is_plain && layout.args.has(Field::Window) {
            self.state.epochs.close(self.job, self.member, layout, &call);
        }
    }

    /// For a call that is neither a message nor its completion.
    #[inline(never)]
    fn begin_other(&mut self, layout: &Layout, call: &Call) {
        self.started = 0;
        self.state.collectives.observe(self.member, layout, call);
        self.state.epochs.open(self.job, self.member, layout, call);
    }

    /// The words of the next request that a call starts, and the properties of the call that prepared it.
    fn next_started<'c>(&mut self, layout: &Layout, call: &Call<'c>) -> (&'c [u64], Properties) {
        let item = layout.args.items(call.args).nth(self.started).unwrap_or_default();
        self.started += 1;
        let preparer = self.member.trace.functions.get(FunctionId(layout.args.get_in_item(item, Field::Origin) as u16));
        (item, preparer.map_or(Properties::NONE, |it| it.properties))
    }

    #[inline(always)]
    fn post(
        &mut self,
        origin: usize,
        layout: &Layout,
        call: &Call,
        now: Moment,
        posting: Posting,
        outgoing: &mut Outgoing,
    ) {
        self.operations += 1;
        let (mut item, mut properties) = (&[][..], layout.properties);
        let collective = match posting.collective {
            Some(group) => Some(self.state.collectives.enter(self.member, group, layout, call, posting.bytes)),
            None if layout.action == Action::Start => {
                (item, properties) = self.next_started(layout, call);
                self.state.collectives.start(layout.layer, layout.args.get_in_item(item, Field::Request))
            }
            None => None,
        };
        let by = Poster {
            operation: self.operations,
            origin: &self.handler.origins[origin],
            call,
            layout,
            location: now.location,
            span: now.span,
            properties,
            item,
            collective: collective.as_ref(),
        };
        let mut notes = Notes::default();
        self.handler.observer.posted(&by, self.sends, &posting, &mut notes);
        let Posting { send, receive, bytes, assumed_bytes, completion, .. } = posting;
        let (is_blind, ordering) = (self.handler.open_gaps > 0, &mut self.handler.orderings[layout.layer]);
        let may_cancel = self.may_cancel.contains(layout.layer);
        let is_timed = self.aligns_clocks && !is_blind && !layout.only_enqueues(call);
        let rendezvous = collective.filter(|part| is_timed && part.synchronizes());
        let rendezvous = rendezvous.and_then(|part| Some((part.group, part.id.filter(|id| id.series == 0)?.number)));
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
            notes,
            send: send.map(|send| place(Direction::Send, send, may_cancel)),
            receive: receive.map(|receive| place(Direction::Receive, receive, may_be_overtaken)),
            rendezvous,
            assumed_bytes,
            is_paused: false,
            is_doomed: false,
        };
        if let Some(send) = send {
            self.sends += 1;
            self.handler.observer.posted_send(layout.layer, now.span.begin, bytes);
            if !may_cancel {
                self.handler.release_now(Direction::Send, send, &request.sending_end(), outgoing);
            }
        }
        self.dispose(request, completion, outgoing);
    }

    #[inline(always)]
    fn dispose(&mut self, request: Request, completion: Completion, outgoing: &mut Outgoing) {
        match completion {
            Completion::Now(status) => self.handler.finish_shared(&request, status, Some(request.posted), outgoing),
            Completion::Later(handle) => self.in_flight.push(handle, request),
            Completion::Never => self.handler.finish_shared(&request, Status::UNOBSERVED, None, outgoing),
        }
    }

    #[cold]
    fn gap(&mut self, location: LocationId, gap: &Gap, outgoing: &mut Outgoing) {
        self.calls_read = self.calls_read.saturating_add(gap.calls);
        self.handler.routers.ucx_router.now = self.member.clock.time(gap.end);
        self.handler.routers.lose_step(gap.digest.as_ref().map_or(Layers::ALL, |digest| digest.inexact), outgoing);
        self.devices.skip(gap.digest.as_ref());
        self.state.collectives.skip(self.member, gap.digest.as_ref());
        self.state.epochs.lose_count();
        self.state.stream_groups.forget(location);
        match &gap.digest {
            Some(digest) => {
                self.skip_operations(location, digest, outgoing);
                self.member.is_first().then(|| self.skip_regions(location, digest));
            }
            // Their completions may be in the gap, and their handles reused since.
            None => self.give_up_requests(outgoing),
        }
        self.handler.open_gaps = self.handler.open_gaps.saturating_sub(1);
        self.handler.routers.ucx_router.tell_all(outgoing, |_| Contents::GapEnds);
        let clock = &self.member.clock;
        self.handler.observer.gap(location, Span { begin: clock.time(gap.begin), end: clock.time(gap.end) }, gap);
    }

    fn skip_operations(&mut self, location: LocationId, digest: &Digest, outgoing: &mut Outgoing) {
        for &(handle, status) in &digest.completions {
            match self.in_flight.pop(handle, None) {
                Some(request) => self.handler.finish_shared(request, status, None, outgoing),
                // It may be a receive that another thread posted, also in a gap, and that neither digest could place.
                None => self.handler.routers.lose_step_if(status.source >= 0, Layer::of_handle(handle), outgoing),
            }
        }
        for channel in digest.channels.iter().filter(|channel| channel.direction <= Direction::Receive) {
            if channel.layer.addresses_workers() {
                self.handler.routers.ucx_router.skip(outgoing, channel);
            } else if let Some(group) = channel.group.filter(|_| channel.peer > peer::ANY) {
                let (router, skipped) = (&mut self.handler.routers.router, Item::Skipped(channel.tally));
                router.send(outgoing, channel.direction, group, channel.peer, skipped);
            }
        }
        for open in &digest.open {
            let (begin, layer) = (self.member.clock.time(open.begin), Layer::of_handle(open.handle));
            let request = Request {
                origin: self.origin(open.function, open.site),
                layer,
                posted: Moment { location, span: Span { begin, end: begin } },
                handle: None,
                bytes: 0,
                operation: 0,
                serial: 0,
                notes: Notes::default(),
                send: None,
                receive: open.receive.map(|posted| Placed {
                    posted,
                    ticket: Some(self.handler.orderings[layer].post(Direction::Receive, posted, true)),
                }),
                rendezvous: None,
                assumed_bytes: open.assumed_bytes,
                is_paused: open.paused,
                is_doomed: false,
            };
            self.in_flight.push(open.handle, request);
        }
    }

    /// Only regions that span the whole gap are certain to hold all of its calls.
    fn skip_regions(&mut self, location: LocationId, digest: &Digest) {
        let (clock, functions, observer) =
            (&self.member.clock, &self.member.trace.functions, &mut self.handler.observer);
        let first_begin = digest.regions.iter().position(|mark| mark.begins).unwrap_or(digest.regions.len());
        let (ends, begins) = digest.regions.split_at(first_begin);
        for mark in ends {
            self.regions.mark(location, mark.name.clone(), mark.begins, clock.time(mark.time), observer);
        }
        for site in &digest.sites {
            let Some(layout) = functions.get(site.function).filter(|layout| layout.is_own()) else { continue };
            let communicates = layout.action.is_communication();
            self.regions.count(location, site.total.count, || if communicates { clock.duration(site.busy) } else { 0 });
        }
        for mark in begins {
            self.regions.mark(location, mark.name.clone(), mark.begins, clock.time(mark.time), observer);
        }
    }

    fn give_up_requests(&mut self, outgoing: &mut Outgoing) {
        let InFlight { requests, mut by_handle, .. } = std::mem::take(&mut self.in_flight);
        let mut open: Vec<_> = by_handle.drain().map(|index| &requests[index]).collect();
        // Newest first, so that each is settled before an older one finds that it holds it back.
        open.sort_by_key(|request| std::cmp::Reverse(request.posted.span.begin));
        open.into_iter().for_each(|request| self.handler.finish_shared(request, Status::UNOBSERVED, None, outgoing));
    }

    pub(crate) fn end(&mut self, outgoing: &mut Outgoing) {
        // What seems unfinished may have finished in a part that is missing.
        if !self.member.trace.is_intact() {
            self.handler.routers.lose_step(Layers::ALL, outgoing);
        }
        self.give_up_requests(outgoing);
        self.devices.end(&mut Out { observer: &mut self.handler.observer, outgoing });
        self.steps.end(&mut self.handler.observer);
        self.regions.close_all(self.member.span().1, &mut self.handler.observer);
        if self.member.trace.has_stopped_recording() {
            self.state.collectives.skip(self.member, None);
        }
        self.handler.observer.end(&self.state);
        self.handler.orderings = Default::default();
    }
}
