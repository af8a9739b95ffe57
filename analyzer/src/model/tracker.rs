//! Follows one process's operations from the calls that post them to the calls that complete them.

use commtrace_format::{
    Call, Completion, Digest, Direction, Effect, Envelope, FunctionId, GroupId, LaneId, Layout, Outcome, Pattern,
    Posting, RequestTable, Site, Status, Tally, peer,
};
use rustc_hash::FxHashMap;

use super::{
    CallView, End, Finished, Job, Member, Observer, Rank, Span,
    groups::GroupIndex,
    message::{Channel, Item, Letter, Outbox, Rendezvous},
    observer::Transfer,
    ordering::{Ordering, Released, Ticket, has_wildcard},
    regions::Regions,
};
use crate::trace::{Event, Gap};

/// Operations that were posted together and are in flight.
#[derive(Clone, Copy)]
struct Request {
    function: FunctionId,
    site: Site,
    posted: Span,
    handle: Option<u64>,
    bytes: u64,
    send: Option<Ticket>,
    receive: Option<Ticket>,
    /// The group and the number of a collective that every member must enter before any leaves.
    rendezvous: Option<(GroupId, u64)>,
    assumed_bytes: Option<u64>,
    is_paused: bool,
}

/// The call that is being read.
#[derive(Clone, Copy)]
struct Moment {
    lane: LaneId,
    span: Span,
}

/// Addresses a process's operations to the matcher.
struct Mail<'a> {
    job: &'a Job,
    member: &'a Member,
    peers: FxHashMap<(GroupId, i64), Option<(GroupIndex, Rank)>>,
    /// False once the process's places in its channels are no longer known.
    is_in_step: bool,
}

impl Mail<'_> {
    #[inline]
    fn peer(&mut self, group: GroupId, peer: i64) -> Option<(GroupIndex, Rank)> {
        let (job, member) = (self.job, self.member);
        *self
            .peers
            .entry((group, peer))
            .or_insert_with(|| member.groups.get(&group).copied().zip(job.peer_rank(member, group, peer)))
    }

    #[inline]
    fn send(&mut self, outbox: &mut Outbox, direction: Direction, group: GroupId, peer: i64, item: Item) {
        if let Some((group, peer)) =
            self.peer(group, peer).filter(|&(_, peer)| self.is_in_step && self.job.member(peer).is_some())
        {
            let (from, to) =
                if direction == Direction::Send { (self.member.rank, peer) } else { (peer, self.member.rank) };
            outbox.post(Letter::Item(Channel { group, from, to }, direction, item));
        }
    }

    #[inline]
    fn release(&mut self, outbox: &mut Outbox, released: Released) {
        let Released { direction, envelope: envelope @ Envelope { group, peer, tag }, end, is_blind, casts_doubt } =
            released;
        if !has_wildcard(&envelope) {
            let item = if is_blind { Item::Skipped(Tally::of(tag)) } else { Item::End(End { tag, ..end }) };
            return self.send(outbox, direction, group, peer, item);
        }
        self.is_in_step &= !casts_doubt;
        if let Some(&index) =
            self.member.groups.get(&group).filter(|_| self.is_in_step && direction == Direction::Receive)
        {
            let from = self.peer(group, peer).map(|(_, rank)| rank);
            outbox.post(Letter::Wildcard { group: index, to: self.member.rank, from, tag: (tag >= 0).then_some(tag) });
        }
    }
}

pub struct Tracker<'a, O> {
    member: &'a Member,
    pub observer: O,
    mail: Mail<'a>,
    ordering: Ordering,
    requests: RequestTable<Request>,
    regions: Regions,
    /// `None` if the replay has no use for them.
    collective_counts: Option<FxHashMap<GroupId, u64>>,
    sends: u64,
    /// Receives that the current call has completed.
    arrivals: u64,
    /// Lanes that are in a gap. Meanwhile the others' operations cannot be placed either.
    open_gaps: u32,
    has_gaps: bool,
}

impl<'a, O: Observer> Tracker<'a, O> {
    pub fn new(job: &'a Job, member: &'a Member, observer: O, messages: bool, rendezvous: bool) -> Self {
        Self {
            member,
            observer,
            mail: Mail { job, member, peers: FxHashMap::default(), is_in_step: messages },
            ordering: Ordering::default(),
            requests: RequestTable::default(),
            regions: Regions::default(),
            collective_counts: rendezvous.then(FxHashMap::default),
            sends: 0,
            arrivals: 0,
            open_gaps: 0,
            has_gaps: false,
        }
    }

    pub fn is_in_step(&self) -> bool {
        self.mail.is_in_step
    }

    /// Whether every operation so far has been shown to the matcher.
    pub fn is_whole(&self) -> bool {
        self.mail.is_in_step && !self.has_gaps
    }

    #[inline]
    pub fn handle(&mut self, event: Event, outbox: &mut Outbox) {
        match event {
            Event::Call { lane, call, is_last } => match self.member.trace.functions.get(call.function) {
                Some(layout) => self.call(lane, call, layout, is_last, outbox),
                None => {
                    self.mail.is_in_step = false;
                    self.observer.unknown_call(&call);
                }
            },
            Event::GapBegins => {
                (self.open_gaps, self.has_gaps) = (self.open_gaps + 1, true);
                self.ordering.blind_all();
            }
            Event::GapEnds(lane, gap) => self.gap(lane, gap, outbox),
        }
    }

    #[inline]
    fn call(&mut self, lane: LaneId, call: Call, layout: &Layout, is_last: bool, outbox: &mut Outbox) {
        let clock = &self.member.clock;
        let span = Span { begin: clock.time(call.begin), end: clock.time(call.end) };
        let (now, first_send) = (Moment { lane, span }, self.sends);
        self.arrivals = 0;
        let (mut receives, mut next_bit) = (0, 1u64);
        layout.effects(&call, |effect| match effect {
            Effect::Post(posting) => self.post(&call, layout, now, posting, outbox),
            Effect::Complete { handle, status } => {
                // With threads a handle can be posted again before the call that freed it is read.
                if let Some(request) = self.requests.pop(handle, |request| request.posted.end <= span.begin) {
                    receives |= if request.receive.is_some() { next_bit } else { 0 };
                    self.finish(request, status, Some(now), outbox);
                }
                next_bit <<= 1;
            }
            Effect::Adopt { handle, completion } => {
                if let Some(claim) = self.requests.pop(handle, |claim| claim.posted.end <= span.begin) {
                    let request = Request {
                        function: call.function,
                        site: call.site,
                        posted: span,
                        handle: None,
                        is_paused: false,
                        ..claim
                    };
                    self.dispose(request, completion, now, outbox);
                }
            }
            Effect::FreeGroup(_) if self.mail.peers.len() > 4096 => self.mail.peers.clear(),
            Effect::FreeGroup(_) => {}
            Effect::Region { name, begins } => self.regions.mark(lane, name, begins, span.begin, &mut self.observer),
        });
        if !layout.action.is_mark() {
            let communicates = call.depth == 0 && layout.action.is_communication();
            self.regions.count(lane, call.count, || if communicates { clock.duration(call.busy) } else { 0 });
            self.observer.call(&CallView {
                call,
                layout,
                lane,
                span,
                sends: first_send..self.sends,
                receives,
                is_last,
            });
        }
    }

    #[inline]
    fn post(&mut self, call: &Call, layout: &Layout, now: Moment, posting: Posting, outbox: &mut Outbox) {
        let Posting { send, receive, collective, bytes, assumed_bytes, completion } = posting;
        let end = End { tag: 0, bytes, call: now.span, lane: now.lane, serial: self.sends, is_observed: true };
        let is_blind = self.open_gaps > 0;
        if send.is_some() {
            self.sends += 1;
            self.observer.posted_send(now.span.begin, bytes);
        }
        let rendezvous = collective.zip(self.collective_counts.as_mut()).and_then(|(group, counts)| {
            let count = counts.entry(group).or_default();
            *count = count.saturating_add(1);
            let waits_for_all = layout.pattern == Pattern::Barrier || layout.pattern == Pattern::AllToAll && bytes > 0;
            (waits_for_all && !is_blind).then_some((group, *count))
        });
        let request = Request {
            function: call.function,
            site: call.site,
            posted: now.span,
            handle: None,
            bytes,
            send: send.map(|send| self.ordering.post(Direction::Send, send, end, is_blind)),
            receive: receive.map(|receive| {
                self.ordering.post(Direction::Receive, receive, End { is_observed: false, ..end }, is_blind)
            }),
            rendezvous,
            assumed_bytes,
            is_paused: false,
        };
        self.dispose(request, completion, now, outbox);
    }

    #[inline]
    fn dispose(&mut self, request: Request, completion: Completion, now: Moment, outbox: &mut Outbox) {
        match completion {
            Completion::Now(status) => self.finish(request, status, Some(now), outbox),
            Completion::Later(handle) => self.requests.push(handle, Request { handle: Some(handle), ..request }),
            Completion::Never => self.finish(request, Status::UNOBSERVED, None, outbox),
        }
    }

    /// `now` is `None` if the completing call is not in the trace.
    #[inline]
    fn finish(&mut self, request: Request, status: Status, now: Option<Moment>, outbox: &mut Outbox) {
        let status = status.or_assumed(request.receive.map(|ticket| ticket.posted), request.assumed_bytes);
        if request.assumed_bytes.is_some() && request.receive.is_some() {
            self.observer.assumed_size();
        }
        let is_observed = status.outcome != Outcome::Unobserved;
        let took_place = !matches!(status.outcome, Outcome::Cancelled | Outcome::Failed);
        let sent = request.send.filter(|_| took_place).map(|ticket| self.transfer(ticket.posted, request.bytes));
        let message = request.receive.and_then(|ticket| status.resolve(ticket.posted));
        let received = message.filter(|_| is_observed).map(|message| self.transfer(message, status.bytes));

        let mut release = |released| self.mail.release(outbox, released);
        if let Some(ticket) = request.send {
            self.ordering.settle(Direction::Send, ticket, took_place.then_some(ticket.posted), |_| {}, &mut release);
        }
        if let Some(ticket) = request.receive {
            let update = |end: &mut End| {
                if let Some(Moment { lane, span }) = now.filter(|_| is_observed) {
                    *end = End { bytes: status.bytes, call: span, lane, serial: self.arrivals, is_observed, ..*end };
                    self.arrivals += 1;
                }
            };
            self.ordering.settle(Direction::Receive, ticket, message, update, &mut release);
        }
        let completed = now.filter(|_| is_observed).map(|now| now.span.end);
        if let (Some((group, number)), Some(end), Outcome::Done) = (request.rendezvous, completed, status.outcome) {
            self.announce(group, number, Span { end, ..request.posted }, outbox);
        }
        if !request.is_paused {
            let Request { function, site, posted, handle, bytes, .. } = request;
            let bytes =
                (if took_place { bytes } else { 0 }).saturating_add(received.map_or(0, |received| received.bytes));
            self.observer.finished(&Finished {
                function,
                site,
                posted,
                completed,
                request: handle,
                bytes,
                sent,
                received,
            });
        }
    }

    #[inline]
    fn transfer(&mut self, envelope: Envelope, bytes: u64) -> Transfer {
        Transfer { peer: self.mail.peer(envelope.group, envelope.peer).map(|(_, rank)| rank), bytes }
    }

    fn announce(&mut self, group: GroupId, number: u64, span: Span, outbox: &mut Outbox) {
        let own = self.member.trace.groups.get(&group).filter(|own| own.remote_size == 0 && self.mail.is_in_step);
        if let Some((own, &group)) = own.zip(self.member.groups.get(&group)) {
            outbox.post(Letter::Rendezvous(Rendezvous { group, size: own.size, number, rank: self.member.rank, span }));
        }
    }

    #[cold]
    fn gap(&mut self, lane: LaneId, gap: &Gap, outbox: &mut Outbox) {
        self.mail.is_in_step &= gap.digest.as_ref().is_some_and(|digest| digest.exact);
        match &gap.digest {
            Some(digest) => self.apply_digest(lane, digest, outbox),
            // Their completions may be in the gap, and their handles reused since.
            None => self.give_up_requests(outbox),
        }
        self.open_gaps = self.open_gaps.saturating_sub(1);
        let clock = &self.member.clock;
        self.observer.gap(lane, Span { begin: clock.time(gap.begin), end: clock.time(gap.end) }, gap);
    }

    fn apply_digest(&mut self, lane: LaneId, digest: &Digest, outbox: &mut Outbox) {
        let clock = &self.member.clock;
        for &(handle, status) in &digest.completions {
            match self.requests.pop(handle, |_| true) {
                Some(request) => self.finish(request, status, None, outbox),
                // It may be a receive that another thread posted, also in a gap, and that neither digest could place.
                None => self.mail.is_in_step &= status.source < 0,
            }
        }
        for channel in &digest.channels {
            if let Some(group) = channel.group.filter(|_| channel.peer > peer::ANY) {
                self.mail.send(outbox, channel.direction, group, channel.peer, Item::Skipped(channel.tally));
            }
        }
        for open in &digest.open {
            let posted = Span { begin: clock.time(open.begin), end: clock.time(open.begin) };
            let end = End { tag: 0, bytes: 0, call: posted, lane, serial: 0, is_observed: false };
            let request = Request {
                function: open.function,
                site: open.site,
                posted,
                handle: Some(open.handle),
                bytes: 0,
                send: None,
                receive: open.receive.map(|receive| self.ordering.post(Direction::Receive, receive, end, true)),
                rendezvous: None,
                assumed_bytes: open.assumed_bytes,
                is_paused: open.paused,
            };
            self.requests.push(open.handle, request);
        }
        for (group, skipped) in &digest.collectives {
            if let Some(count) = self.collective_counts.as_mut().map(|counts| counts.entry(*group).or_default()) {
                *count = count.saturating_add(*skipped);
            }
        }
        // Only regions that span the whole gap are certain to hold all of its calls.
        let first_begin = digest.regions.iter().position(|mark| mark.begins).unwrap_or(digest.regions.len());
        let (ends, begins) = digest.regions.split_at(first_begin);
        for mark in ends {
            self.regions.mark(lane, mark.name.clone(), mark.begins, clock.time(mark.time), &mut self.observer);
        }
        for site in &digest.sites {
            let communicates =
                self.member.trace.functions.get(site.function).is_some_and(|layout| layout.action.is_communication());
            self.regions.count(lane, site.total.count, || if communicates { clock.duration(site.busy) } else { 0 });
        }
        for mark in begins {
            self.regions.mark(lane, mark.name.clone(), mark.begins, clock.time(mark.time), &mut self.observer);
        }
    }

    fn give_up_requests(&mut self, outbox: &mut Outbox) {
        let mut requests: Vec<_> = self.requests.drain().collect();
        // Newest first, so that each is settled before an older one finds that it holds it back.
        requests.sort_by_key(|request| std::cmp::Reverse(request.posted.begin));
        requests.into_iter().for_each(|request| self.finish(request, Status::UNOBSERVED, None, outbox));
    }

    pub fn end(&mut self, outbox: &mut Outbox) {
        // What seems unfinished may have finished in a part that is missing.
        self.mail.is_in_step &= self.member.trace.has_tail() && self.member.trace.damage().is_empty();
        self.give_up_requests(outbox);
        self.ordering.release_all(&mut |released| self.mail.release(outbox, released));
        self.regions.close_all(self.member.span().1, &mut self.observer);
        self.observer.end();
        self.mail.peers = FxHashMap::default();
        self.ordering = Ordering::default();
    }
}
