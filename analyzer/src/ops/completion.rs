//! Handles an operation that has completed: tells the observer, and passes the ends of its messages to the matcher in
//! the order of their posting.

use commtrace_format::{
    Direction, Envelope, GroupId, Layer, Layers, LocationId, Outcome, PerLayer, Status, raw_handle,
};
use serde::{Deserialize, Serialize};

use super::{
    End, Finished, Notes, Observer, Origin, Outgoing, Released,
    observer::Transfer,
    ordering::{Ordering, Ticket},
    router::Router,
    ucx::UcxRouter,
};
use crate::{
    job::{Job, Member, Nanos, Span},
    saved::{Saved, saved_fields},
};

/// One end of a message, with its place in the order unless it needs none.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub posted: Envelope,
    pub ticket: Option<Ticket>,
}

/// Operations that were posted together.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Request {
    pub origin: usize,
    pub layer: Layer,
    pub posted: Moment,
    pub handle: Option<u64>,
    pub bytes: u64,
    pub operation: u64,
    pub serial: u64,
    pub notes: Notes,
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
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub location: LocationId,
    pub span: Span,
}

/// Each addresses the ends of messages to the matcher: one by rank, the other by UCX worker.
pub(crate) struct Routers<'a> {
    pub router: Router<'a>,
    pub ucx_router: UcxRouter<'a>,
}

pub(crate) struct CompletionHandler<'a, O> {
    pub observer: O,
    pub origins: Vec<Origin>,
    pub routers: Routers<'a>,
    pub orderings: PerLayer<Ordering>,
    /// Receives that the current call has completed.
    pub arrivals: u16,
    /// Locations that are in a gap. Meanwhile the others' operations cannot be placed either.
    pub open_gaps: u32,
    /// When the backend did the request that is being completed, if the call tells.
    pub done: Option<Nanos>,
}

impl Saved for Routers<'_> {
    saved_fields! {
        values:;
        parts: router, ucx_router;
        unsaved:;
    }
}

impl<O> Saved for CompletionHandler<'_, O> {
    saved_fields! {
        values: origins, orderings, arrivals, open_gaps;
        parts: routers;
        unsaved: observer, done;
    }
}

impl Routers<'_> {
    #[inline(always)]
    fn release(&mut self, outgoing: &mut Outgoing, released: Released) {
        match released.envelope.layer.addresses_workers() {
            true => self.ucx_router.release(outgoing, released),
            false => self.router.release(outgoing, released),
        }
    }

    /// The process's places among the messages of these layers are no longer known.
    #[cold]
    pub(crate) fn lose_step(&mut self, layers: Layers, outgoing: &mut Outgoing) {
        self.router.is_in_step &=
            !layers.iter().any(|layer| matches!(layer, Layer::Mpi | Layer::Torch) || layer.enqueues());
        if layers.contains(Layer::Ucx) {
            self.ucx_router.lose_step(outgoing);
        }
    }

    #[inline(always)]
    pub(crate) fn lose_step_if(&mut self, condition: bool, layer: Layer, outgoing: &mut Outgoing) {
        if condition {
            self.lose_step([layer].into_iter().collect(), outgoing);
        }
    }
}

impl<'a, O: Observer> CompletionHandler<'a, O> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, observer: O, matches: bool) -> Self {
        let routers =
            Routers { router: Router::new(job, member, matches), ucx_router: UcxRouter::new(job, member, matches) };
        Self {
            observer,
            origins: Vec::new(),
            routers,
            orderings: PerLayer::default(),
            arrivals: 0,
            open_gaps: 0,
            done: None,
        }
    }

    /// `now` is `None` if the completing call is not in the trace.
    #[inline(always)]
    pub(crate) fn finish(&mut self, request: &Request, status: Status, now: Option<Moment>, outgoing: &mut Outgoing) {
        let layer = request.layer;
        // A status that MPI left stale may say so of a request that nobody cancelled.
        let is_false_cancel =
            status.outcome == Outcome::Cancelled && layer == Layer::Mpi && !request.is_doomed && now.is_some();
        let status = if is_false_cancel { Status { outcome: Outcome::Done, ..status } } else { status };
        let status = status.or_assumed(request.receive.map(|receive| receive.posted), request.assumed_bytes);
        let is_observed = status.outcome != Outcome::Unobserved;
        let took_place = !matches!(status.outcome, Outcome::Cancelled | Outcome::Failed);
        if !is_observed && !layer.addresses_workers() {
            // It may or may not have taken a message, or nobody knows which, so later ones cannot be placed.
            let is_unresolved = now.is_some() && request.receive.is_some_and(|receive| receive.posted.has_wildcard());
            self.routers.lose_step_if(request.is_doomed || is_unresolved, layer, outgoing);
        }
        let (given_up, now) = (now, now.filter(|_| is_observed));
        let (mut sent, mut received) = (None, None);
        if let Some(send) = &request.send {
            match send.ticket {
                Some(ticket) => {
                    self.settle(layer, ticket, took_place.then_some(send.posted), &request.sending_end(), outgoing)
                }
                None => self.routers.lose_step_if(!took_place, layer, outgoing),
            }
            sent = took_place.then(|| self.transfer(send.posted, request.bytes));
        }
        if let Some(receive) = &request.receive {
            let (message, Moment { location, span }) =
                (status.resolve(receive.posted), given_up.unwrap_or(request.posted));
            let end = End {
                tag: 0,
                bytes: status.bytes,
                call: span,
                location,
                serial: request.operation,
                arrival: self.arrivals,
                is_observed: now.is_some(),
                is_truncated: status.outcome == Outcome::Truncated,
                notes: request.notes,
            };
            self.arrivals = self.arrivals.wrapping_add(1);
            match (receive.ticket, message) {
                (Some(ticket), _) => self.settle(layer, ticket, message, &end, outgoing),
                (None, Some(message)) => self.release_now(Direction::Receive, message, &end, outgoing),
                (None, None) => {}
            }
            received = message.filter(|_| is_observed).map(|message| self.transfer(message, status.moved_bytes()));
            if request.assumed_bytes.is_some() && layer == Layer::Mpi {
                self.observer.assumed_size();
            }
        }
        let (Moment { span: posted, location: posted_on }, completed) = (request.posted, now.map(|now| now.span.end));
        if let (Some((group, number)), Some(end), Outcome::Done) = (request.rendezvous, completed, status.outcome) {
            self.routers.router.announce(outgoing, group, number, Span { end: self.done.unwrap_or(end), ..posted });
        }
        if !request.is_paused {
            let bytes = (if took_place { request.bytes } else { 0 })
                .saturating_add(received.map_or(0, |received| received.bytes));
            let (operation, notes, outcome, location) =
                (request.operation, request.notes, status.outcome, now.map(|now| now.location));
            let (origin, request) = (&self.origins[request.origin], request.handle.map(raw_handle));
            self.observer.finished(&Finished {
                operation,
                notes,
                origin,
                layer,
                posted,
                posted_on,
                completed,
                done: self.done.take(),
                location,
                outcome,
                request,
                bytes,
                sent,
                received,
            });
        }
    }

    #[inline(never)]
    pub(crate) fn finish_shared(
        &mut self,
        request: &Request,
        status: Status,
        now: Option<Moment>,
        outgoing: &mut Outgoing,
    ) {
        self.finish(request, status, now, outgoing);
    }

    #[inline(always)]
    fn transfer(&mut self, message: Envelope, bytes: u64) -> Transfer {
        Transfer { envelope: message, peer: self.routers.router.peer_rank(message.group, message.peer), bytes }
    }

    #[inline(always)]
    fn settle(&mut self, layer: Layer, ticket: Ticket, message: Option<Envelope>, end: &End, outgoing: &mut Outgoing) {
        self.orderings[layer].settle(ticket, message, end, &mut |released| self.routers.release(outgoing, released));
    }

    #[inline(always)]
    pub(crate) fn release_now(&mut self, direction: Direction, envelope: Envelope, end: &End, outgoing: &mut Outgoing) {
        self.routers
            .release(outgoing, Released { direction, envelope, end, is_blind: self.open_gaps > 0, casts_doubt: false });
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn sending_end(&self) -> End {
        let Self { bytes, serial, notes, posted: Moment { location, span }, .. } = *self;
        End { bytes, call: span, location, serial, is_observed: true, notes, ..End::default() }
    }
}
