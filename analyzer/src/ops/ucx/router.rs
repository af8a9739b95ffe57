//! Sends each of a process's UCX sends and receives to the match queue of the UCX worker that receives it.

use commtrace_format::{ChannelSum, Direction, Envelope, GroupId, Tally, port};

use crate::{
    job::{Address, Job, Member, Nanos},
    ops::{Contents, End, MatchEvent, Outgoing, Released, UcxEvent},
    saved::{Saved, saved_fields},
};

pub(crate) struct UcxRouter<'a> {
    job: &'a Job,
    member: &'a Member,
    /// False once the process's messages can no longer be counted.
    is_in_step: bool,
    /// The time of the latest event.
    pub now: Nanos,
    /// Receives must stay in their order when they are sorted by time.
    last_arrival: Nanos,
}

impl Saved for UcxRouter<'_> {
    saved_fields! {
        values: is_in_step, now, last_arrival;
        parts:;
        unsaved: job, member;
    }
}

impl<'a> UcxRouter<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, is_in_step: bool) -> Self {
        Self { job, member, is_in_step, now: Nanos(-Nanos::LIMIT), last_arrival: Nanos(-Nanos::LIMIT) }
    }

    fn own(&self, id: GroupId) -> Address {
        Address { rank: self.member.rank, id }
    }

    #[inline]
    fn address(&self, direction: Direction, group: GroupId, port: i64) -> Option<Address> {
        if direction == Direction::Receive {
            return Some(self.own(group));
        }
        let destination = self.job.ucx_workers.destination(self.member.rank, group)?;
        if port == port::STREAM { destination.stream } else { Some(destination.ucx_worker) }
    }

    #[inline]
    fn post(&self, outgoing: &mut Outgoing, to: Address, time: Nanos, contents: Contents) {
        if self.is_in_step {
            outgoing.post(MatchEvent::UcxEvent(UcxEvent { to, time, contents }));
        }
    }

    #[inline]
    pub(crate) fn release(&mut self, outgoing: &mut Outgoing, released: Released) {
        let Released { direction, envelope, end, is_blind, casts_doubt } = released;
        let Envelope { group, peer: port, tag, ignored, .. } = envelope;
        if casts_doubt {
            self.lose_step(outgoing);
        }
        let Some(to) = self.address(direction, group, port) else { return };
        let end = End { tag, ..*end };
        let time = if direction == Direction::Send { end.call.begin } else { self.last_arrival.max(end.call.end) };
        if direction == Direction::Receive {
            self.last_arrival = time;
        }
        let contents = match direction {
            _ if is_blind && ignored == 0 => Contents::Skipped(direction, Tally::of(tag)),
            Direction::Send => Contents::Sent { port, from: self.own(group), end },
            _ if end.is_observed => Contents::Received { port, end },
            _ => Contents::Unseen { port, tag, ignored },
        };
        self.post(outgoing, to, time, contents);
    }

    /// Messages of a gap. Those on a connection that has been closed since name their UCX worker by its uid.
    pub(crate) fn skip(&self, outgoing: &mut Outgoing, channel: &ChannelSum) {
        let to = match channel.group {
            Some(group) => self.address(channel.direction, group, channel.peer),
            None => self.job.ucx_workers.with_uid(channel.peer as u64).filter(|_| channel.direction == Direction::Send),
        };
        if let Some(to) = to {
            self.post(outgoing, to, self.now, Contents::Skipped(channel.direction, channel.tally));
        }
    }

    /// Tells every match queue that this process reads or writes.
    pub(crate) fn tell_all(&self, outgoing: &mut Outgoing, contents: impl Fn(Direction) -> Contents) {
        let trace = &self.member.trace;
        let own = trace.ucx_workers.keys().chain(trace.connections.keys()).map(|&id| self.own(id));
        let far = trace.connections.keys().filter_map(|&id| self.job.ucx_workers.destination(self.member.rank, id));
        own.for_each(|to| self.post(outgoing, to, self.now, contents(Direction::Receive)));
        for to in far.flat_map(|far| far.stream.into_iter().chain([far.ucx_worker])) {
            self.post(outgoing, to, self.now, contents(Direction::Send));
        }
    }

    /// A gap that never ends.
    #[cold]
    pub(crate) fn lose_step(&mut self, outgoing: &mut Outgoing) {
        self.tell_all(outgoing, Contents::GapBegins);
        self.is_in_step = false;
    }
}
