//! Where one process's operations go when they are over: to its observer, and in their order to the matcher.

use commtrace_format::{Direction, Envelope, GroupId, LaneId, Layer, Layers, Outcome, PerLayer, Status};

use super::{
    End, Finished, Job, Member, Observer, Origin, Span,
    mail::Mail,
    message::Outbox,
    observer::Transfer,
    ordering::{Ordering, Released, Ticket},
    parcels::Parcels,
};

/// One end of a message, with its place in the order unless it needs none.
#[derive(Clone, Copy)]
pub struct Placed {
    pub posted: Envelope,
    pub ticket: Option<Ticket>,
}

/// Operations that were posted together.
#[derive(Clone, Copy)]
pub struct Request {
    pub origin: usize,
    pub layer: Layer,
    pub posted: Moment,
    pub handle: Option<u64>,
    pub bytes: u64,
    pub operation: u64,
    pub serial: u64,
    pub note: u32,
    pub send: Option<Placed>,
    pub receive: Option<Placed>,
    /// The group and the number of a collective that every member must enter before any leaves.
    pub rendezvous: Option<(GroupId, u64)>,
    pub assumed_bytes: Option<u64>,
    pub is_paused: bool,
    /// The program has asked to cancel it.
    pub is_doomed: bool,
}

/// Where and when a call was made.
#[derive(Clone, Copy)]
pub struct Moment {
    pub lane: LaneId,
    pub span: Span,
}

/// The ways to the matcher.
pub struct Post<'a> {
    pub mail: Mail<'a>,
    pub parcels: Parcels<'a>,
}

pub struct Outlet<'a, O> {
    pub observer: O,
    pub origins: Vec<Origin>,
    pub post: Post<'a>,
    pub orderings: PerLayer<Ordering>,
    /// Receives that the current call has completed.
    pub arrivals: u16,
    /// Lanes that are in a gap. Meanwhile the others' operations cannot be placed either.
    pub open_gaps: u32,
}

impl Post<'_> {
    #[inline(always)]
    fn release(&mut self, outbox: &mut Outbox, released: Released) {
        match released.envelope.layer.has_mailboxes() {
            true => self.parcels.release(outbox, released),
            false => self.mail.release(outbox, released),
        }
    }

    /// The process's places among the messages of these layers are no longer known.
    #[cold]
    pub fn lose_step(&mut self, layers: Layers, outbox: &mut Outbox) {
        self.mail.is_in_step &= !layers.iter().any(|layer| layer == Layer::Mpi || layer.enqueues());
        if layers.contains(Layer::Ucx) {
            self.parcels.lose_step(outbox);
        }
    }

    #[inline(always)]
    pub fn lose_step_if(&mut self, condition: bool, layer: Layer, outbox: &mut Outbox) {
        if condition {
            self.lose_step([layer].into_iter().collect(), outbox);
        }
    }
}

impl<'a, O: Observer> Outlet<'a, O> {
    pub fn new(job: &'a Job, member: &'a Member, observer: O, matches: bool) -> Self {
        let post = Post { mail: Mail::new(job, member, matches), parcels: Parcels::new(job, member, matches) };
        Self { observer, origins: Vec::new(), post, orderings: PerLayer::default(), arrivals: 0, open_gaps: 0 }
    }

    /// `now` is `None` if the completing call is not in the trace.
    #[inline(always)]
    pub fn finish(&mut self, request: &Request, status: Status, now: Option<Moment>, outbox: &mut Outbox) {
        let layer = request.layer;
        // A status that MPI left stale may say so of a request that nobody cancelled.
        let is_false_cancel =
            status.outcome == Outcome::Cancelled && layer == Layer::Mpi && !request.is_doomed && now.is_some();
        let status = if is_false_cancel { Status { outcome: Outcome::Done, ..status } } else { status };
        let status = status.or_assumed(request.receive.map(|receive| receive.posted), request.assumed_bytes);
        let is_observed = status.outcome != Outcome::Unobserved;
        let took_place = !matches!(status.outcome, Outcome::Cancelled | Outcome::Failed);
        if !is_observed && !layer.has_mailboxes() {
            // It may or may not have taken a message, or nobody knows which, so later ones cannot be placed.
            let is_unresolved = now.is_some() && request.receive.is_some_and(|receive| receive.posted.has_wildcard());
            self.post.lose_step_if(request.is_doomed || is_unresolved, layer, outbox);
        }
        let (given_up, now) = (now, now.filter(|_| is_observed));
        let (mut sent, mut received) = (None, None);
        if let Some(send) = &request.send {
            match send.ticket {
                Some(ticket) => {
                    self.settle(layer, ticket, took_place.then_some(send.posted), &request.sending_end(), outbox)
                }
                None => self.post.lose_step_if(!took_place, layer, outbox),
            }
            sent = took_place.then(|| self.transfer(send.posted, request.bytes));
        }
        if let Some(receive) = &request.receive {
            let (message, Moment { lane, span }) = (status.resolve(receive.posted), given_up.unwrap_or(request.posted));
            let end = End {
                tag: 0,
                bytes: status.bytes,
                call: span,
                lane,
                serial: request.operation,
                arrival: self.arrivals,
                is_observed: now.is_some(),
                is_truncated: status.outcome == Outcome::Truncated,
                note: request.note,
            };
            self.arrivals = self.arrivals.wrapping_add(1);
            match (receive.ticket, message) {
                (Some(ticket), _) => self.settle(layer, ticket, message, &end, outbox),
                (None, Some(message)) => self.release_now(Direction::Receive, message, &end, outbox),
                (None, None) => {}
            }
            received = message.filter(|_| is_observed).map(|message| self.transfer(message, status.moved_bytes()));
            if request.assumed_bytes.is_some() && layer == Layer::Mpi {
                self.observer.assumed_size();
            }
        }
        let (posted, completed) = (request.posted.span, now.map(|now| now.span.end));
        if let (Some((group, number)), Some(end), Outcome::Done) = (request.rendezvous, completed, status.outcome) {
            self.post.mail.announce(outbox, group, number, Span { end, ..posted });
        }
        if !request.is_paused {
            let bytes = (if took_place { request.bytes } else { 0 })
                .saturating_add(received.map_or(0, |received| received.bytes));
            let (operation, note, outcome, lane) =
                (request.operation, request.note, status.outcome, now.map(|now| now.lane));
            let (origin, request) = (&self.origins[request.origin], request.handle.map(Layer::raw_handle));
            self.observer.finished(&Finished {
                operation,
                note,
                origin,
                layer,
                posted,
                completed,
                lane,
                outcome,
                request,
                bytes,
                sent,
                received,
            });
        }
    }

    #[inline(never)]
    pub fn finish_shared(&mut self, request: &Request, status: Status, now: Option<Moment>, outbox: &mut Outbox) {
        self.finish(request, status, now, outbox);
    }

    #[inline(always)]
    fn transfer(&mut self, message: Envelope, bytes: u64) -> Transfer {
        Transfer { peer: self.post.mail.peer_rank(message.group, message.peer), bytes }
    }

    #[inline(always)]
    fn settle(&mut self, layer: Layer, ticket: Ticket, message: Option<Envelope>, end: &End, outbox: &mut Outbox) {
        self.orderings[layer].settle(ticket, message, end, &mut |released| self.post.release(outbox, released));
    }

    #[inline(always)]
    pub fn release_now(&mut self, direction: Direction, envelope: Envelope, end: &End, outbox: &mut Outbox) {
        self.post
            .release(outbox, Released { direction, envelope, end, is_blind: self.open_gaps > 0, casts_doubt: false });
    }
}

impl Request {
    #[inline(always)]
    pub fn sending_end(&self) -> End {
        let Moment { lane, span } = self.posted;
        End {
            tag: 0,
            bytes: self.bytes,
            call: span,
            lane,
            serial: self.serial,
            arrival: 0,
            is_observed: true,
            is_truncated: false,
            note: self.note,
        }
    }
}
