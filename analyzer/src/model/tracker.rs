//! Follows one process's operations from the calls that post them to the calls that complete them.

use commtrace_format::{
    Action, Call, Completion, Digest, Direction, Effect, Envelope, FunctionId, GroupId, LaneId, Layout, Outcome,
    Pattern, Posting, RequestTable, Site, Status, peer,
};
use rustc_hash::FxHashMap;

use super::{
    CallView, End, Finished, Job, Member, Observer, Origin, Span,
    mail::Mail,
    message::{Item, Outbox},
    observer::Transfer,
    ordering::{Ordering, Released, Ticket, has_wildcard},
    regions::Regions,
};
use crate::trace::{Event, Gap};

/// One end of a message, with its place in the order unless it needs none.
#[derive(Clone, Copy)]
struct Placed {
    posted: Envelope,
    ticket: Option<Ticket>,
}

/// Operations that were posted together.
#[derive(Clone, Copy)]
struct Request {
    origin: usize,
    posted: Moment,
    handle: Option<u64>,
    bytes: u64,
    serial: u64,
    send: Option<Placed>,
    receive: Option<Placed>,
    /// The group and the number of a collective that every member must enter before any leaves.
    rendezvous: Option<(GroupId, u64)>,
    assumed_bytes: Option<u64>,
    is_paused: bool,
    /// The program has asked to cancel it.
    is_doomed: bool,
}

/// Where and when a call was made.
#[derive(Clone, Copy)]
struct Moment {
    lane: LaneId,
    span: Span,
}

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
}

/// Where finished operations go.
struct Outlet<'a, O> {
    observer: O,
    origins: Vec<Origin>,
    mail: Mail<'a>,
    ordering: Ordering,
    /// Receives that the current call has completed.
    arrivals: u64,
    /// Lanes that are in a gap. Meanwhile the others' operations cannot be placed either.
    open_gaps: u32,
}

pub struct Tracker<'a, O> {
    member: &'a Member,
    outlet: Outlet<'a, O>,
    origin_numbers: FxHashMap<(FunctionId, Site), usize>,
    in_flight: InFlight,
    regions: Regions,
    /// `None` if the replay has no use for them.
    collective_counts: Option<FxHashMap<GroupId, u64>>,
    sends: u64,
    /// Only then does a send have to wait for its completion to know that it took place.
    may_cancel: bool,
    has_gaps: bool,
}

impl<O: Observer> Outlet<'_, O> {
    /// `now` is `None` if the completing call is not in the trace.
    #[inline(always)]
    fn finish(&mut self, request: &Request, status: Status, now: Option<Moment>, outbox: &mut Outbox) {
        // A status that the runtime left stale may say so of a request that nobody cancelled.
        let is_false_cancel = status.outcome == Outcome::Cancelled && !request.is_doomed && now.is_some();
        let status = if is_false_cancel { Status { outcome: Outcome::Done, ..status } } else { status };
        let status = status.or_assumed(request.receive.map(|receive| receive.posted), request.assumed_bytes);
        let is_observed = status.outcome != Outcome::Unobserved;
        let took_place = !matches!(status.outcome, Outcome::Cancelled | Outcome::Failed);
        if !is_observed {
            // It may or may not have taken a message, or nobody knows which, so later ones cannot be placed.
            let is_unresolved = now.is_some() && request.receive.is_some_and(|receive| has_wildcard(&receive.posted));
            self.mail.is_in_step &= !request.is_doomed && !is_unresolved;
        }
        let now = now.filter(|_| is_observed);
        let (mut sent, mut received) = (None, None);
        if let Some(send) = &request.send {
            match send.ticket {
                Some(ticket) => self.settle(ticket, took_place.then_some(send.posted), &request.sending_end(), outbox),
                None => self.mail.is_in_step &= took_place,
            }
            sent = took_place.then(|| Transfer { peer: self.mail.peer_rank(send.posted), bytes: request.bytes });
        }
        if let Some(receive) = &request.receive {
            let (message, Moment { lane, span }) = (status.resolve(receive.posted), now.unwrap_or(request.posted));
            let end = End {
                tag: 0,
                bytes: status.bytes,
                call: span,
                lane,
                serial: self.arrivals,
                is_observed: now.is_some(),
            };
            self.arrivals += 1;
            match (receive.ticket, message) {
                (Some(ticket), _) => self.settle(ticket, message, &end, outbox),
                (None, Some(message)) => self.release_now(Direction::Receive, message, &end, outbox),
                (None, None) => {}
            }
            received = message
                .filter(|_| is_observed)
                .map(|message| Transfer { peer: self.mail.peer_rank(message), bytes: status.bytes });
            if request.assumed_bytes.is_some() {
                self.observer.assumed_size();
            }
        }
        let (posted, completed) = (request.posted.span, now.map(|now| now.span.end));
        if let (Some((group, number)), Some(end), Outcome::Done) = (request.rendezvous, completed, status.outcome) {
            self.mail.announce(outbox, group, number, Span { end, ..posted });
        }
        if !request.is_paused {
            let bytes = (if took_place { request.bytes } else { 0 })
                .saturating_add(received.map_or(0, |received| received.bytes));
            let origin = &self.origins[request.origin];
            self.observer.finished(&Finished {
                origin,
                posted,
                completed,
                request: request.handle,
                bytes,
                sent,
                received,
            });
        }
    }

    #[inline(never)]
    fn finish_shared(&mut self, request: &Request, status: Status, now: Option<Moment>, outbox: &mut Outbox) {
        self.finish(request, status, now, outbox);
    }

    #[inline(always)]
    fn settle(&mut self, ticket: Ticket, message: Option<Envelope>, end: &End, outbox: &mut Outbox) {
        self.ordering.settle(ticket, message, end, &mut |released| self.mail.release(outbox, released));
    }

    #[inline(always)]
    fn release_now(&mut self, direction: Direction, envelope: Envelope, end: &End, outbox: &mut Outbox) {
        self.mail
            .release(outbox, Released { direction, envelope, end, is_blind: self.open_gaps > 0, casts_doubt: false });
    }
}

impl Request {
    #[inline(always)]
    fn sending_end(&self) -> End {
        End {
            tag: 0,
            bytes: self.bytes,
            call: self.posted.span,
            lane: self.posted.lane,
            serial: self.serial,
            is_observed: true,
        }
    }
}

impl<'a, O: Observer> Tracker<'a, O> {
    pub fn new(job: &'a Job, member: &'a Member, observer: O, messages: bool, rendezvous: bool) -> Self {
        let (mail, ordering) = (Mail::new(job, member, messages), Ordering::default());
        Self {
            member,
            outlet: Outlet { observer, origins: Vec::new(), mail, ordering, arrivals: 0, open_gaps: 0 },
            origin_numbers: FxHashMap::default(),
            in_flight: InFlight::default(),
            regions: Regions::default(),
            collective_counts: rendezvous.then(FxHashMap::default),
            sends: 0,
            may_cancel: member.trace.functions.has_action(Action::Cancel),
            has_gaps: false,
        }
    }

    pub fn into_observer(self) -> O {
        self.outlet.observer
    }

    pub fn is_in_step(&self) -> bool {
        self.outlet.mail.is_in_step
    }

    /// Whether every operation so far has been shown to the matcher.
    pub fn is_whole(&self) -> bool {
        self.is_in_step() && !self.has_gaps
    }

    #[inline(always)]
    pub fn handle(&mut self, event: Event, outbox: &mut Outbox) {
        match event {
            Event::Call { lane, call, is_last } => match self.member.trace.functions.get(call.function) {
                Some(layout) => self.call(lane, call, layout, is_last, outbox),
                None => {
                    self.outlet.mail.is_in_step = false;
                    self.outlet.observer.unknown_call(&call);
                }
            },
            Event::GapBegins => {
                (self.outlet.open_gaps, self.has_gaps) = (self.outlet.open_gaps + 1, true);
                self.outlet.ordering.blind_all();
            }
            Event::GapEnds(lane, gap) => self.gap(lane, gap, outbox),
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
        self.outlet.arrivals = 0;
        let (mut receives, mut next_bit) = (0, 1u64);
        layout.effects(
            &call,
            #[inline(always)]
            |effect| match effect {
                Effect::Post(posting) => self.post(origin, layout, now, posting, outbox),
                Effect::Complete { handle, status } => {
                    if let Some(request) = self.in_flight.pop(handle, Some(now)) {
                        receives |= if request.receive.is_some() { next_bit } else { 0 };
                        self.outlet.finish(request, status, Some(now), outbox);
                    } else if self.outlet.open_gaps > 0 {
                        // Another thread may have posted it in its gap, whose digest will show it as still open.
                        self.outlet.mail.is_in_step &= status.source < 0;
                    }
                    next_bit <<= 1;
                }
                Effect::Adopt { handle, completion } => {
                    if let Some(&claim) = self.in_flight.pop(handle, Some(now)) {
                        self.dispose(
                            Request { origin, posted: now, handle: None, is_paused: false, ..claim },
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
                Effect::FreeGroup(_) => {}
                Effect::Region { name, begins } => {
                    self.regions.mark(lane, name, begins, span.begin, &mut self.outlet.observer)
                }
            },
        );
        if !layout.action.is_mark() {
            let communicates = || call.depth == 0 && layout.action.is_communication();
            self.regions.count(lane, call.count, || if communicates() { clock.duration(call.busy) } else { 0 });
            let (origin, sends) = (&self.outlet.origins[origin], first_send..self.sends);
            self.outlet.observer.call(&CallView { origin, call, layout, lane, span, sends, receives, is_last });
        }
    }

    #[inline(always)]
    fn post(&mut self, origin: usize, layout: &Layout, now: Moment, posting: Posting, outbox: &mut Outbox) {
        let Posting { send, receive, collective, bytes, assumed_bytes, completion } = posting;
        let (is_blind, ordering) = (self.outlet.open_gaps > 0, &mut self.outlet.ordering);
        let rendezvous = collective.zip(self.collective_counts.as_mut()).and_then(|(group, counts)| {
            let count = counts.entry(group).or_default();
            *count = count.saturating_add(1);
            let waits_for_all = layout.pattern == Pattern::Barrier || layout.pattern == Pattern::AllToAll && bytes > 0;
            (waits_for_all && !is_blind).then_some((group, *count))
        });
        let may_be_overtaken = !(matches!(completion, Completion::Now(_)) && ordering.is_empty());
        let mut place = |direction, posted, is_held: bool| Placed {
            posted,
            ticket: is_held.then(|| ordering.post(direction, posted, is_blind)),
        };
        let request = Request {
            origin,
            posted: now,
            handle: None,
            bytes,
            serial: self.sends,
            send: send.map(|send| place(Direction::Send, send, self.may_cancel)),
            receive: receive.map(|receive| place(Direction::Receive, receive, may_be_overtaken)),
            rendezvous,
            assumed_bytes,
            is_paused: false,
            is_doomed: false,
        };
        if let Some(send) = send {
            self.sends += 1;
            self.outlet.observer.posted_send(now.span.begin, bytes);
            if !self.may_cancel {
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
        self.outlet.mail.is_in_step &= gap.digest.as_ref().is_some_and(|digest| digest.exact);
        match &gap.digest {
            Some(digest) => {
                self.skip_operations(lane, digest, outbox);
                self.skip_regions(lane, digest);
            }
            // Their completions may be in the gap, and their handles reused since.
            None => self.give_up_requests(outbox),
        }
        self.outlet.open_gaps = self.outlet.open_gaps.saturating_sub(1);
        let clock = &self.member.clock;
        self.outlet.observer.gap(lane, Span { begin: clock.time(gap.begin), end: clock.time(gap.end) }, gap);
    }

    fn skip_operations(&mut self, lane: LaneId, digest: &Digest, outbox: &mut Outbox) {
        for &(handle, status) in &digest.completions {
            match self.in_flight.pop(handle, None) {
                Some(request) => self.outlet.finish_shared(request, status, None, outbox),
                // It may be a receive that another thread posted, also in a gap, and that neither digest could place.
                None => self.outlet.mail.is_in_step &= status.source < 0,
            }
        }
        for channel in &digest.channels {
            if let Some(group) = channel.group.filter(|_| channel.peer > peer::ANY) {
                self.outlet.mail.send(outbox, channel.direction, group, channel.peer, Item::Skipped(channel.tally));
            }
        }
        for open in &digest.open {
            let begin = self.member.clock.time(open.begin);
            let request = Request {
                origin: self.origin(open.function, open.site),
                posted: Moment { lane, span: Span { begin, end: begin } },
                handle: None,
                bytes: 0,
                serial: 0,
                send: None,
                receive: open.receive.map(|posted| Placed {
                    posted,
                    ticket: Some(self.outlet.ordering.post(Direction::Receive, posted, true)),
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
            let communicates = functions.get(site.function).is_some_and(|layout| layout.action.is_communication());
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
        self.outlet.mail.is_in_step &= self.member.trace.has_tail() && self.member.trace.damage().is_empty();
        self.give_up_requests(outbox);
        self.regions.close_all(self.member.span().1, &mut self.outlet.observer);
        self.outlet.observer.end();
        self.outlet.ordering = Ordering::default();
    }
}
