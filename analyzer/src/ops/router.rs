//! Addresses each send and receive by communicator and world ranks, and hands it to the matcher.

use commtrace_format::{Direction, Envelope, GroupId, Layer, Tally};
use rustc_hash::FxHashMap;

use super::{Channel, End, Item, MatchEvent, Outgoing, Released, Rendezvous};
use crate::{
    job::{GroupIndex, Job, Member, Rank, Span},
    saved::{Saved, saved_fields},
};

/// Routes are looked up again beyond this many, so that a job which makes groups for ever does not pile them up.
const MAX_ROUTES: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Route {
    /// `None` for a connection, and where the peer is not in the trace.
    group: Option<GroupIndex>,
    peer: Rank,
    layer: Layer,
}

pub(crate) struct Router<'a> {
    job: &'a Job,
    member: &'a Member,
    /// By group and peer, in one word.
    routes: FxHashMap<u64, Option<Route>>,
    /// An operation asks for its route twice in a row.
    last_route: (u64, Option<Route>),
    /// False once the process's places in its channels are no longer known.
    pub is_in_step: bool,
}

impl Saved for Router<'_> {
    saved_fields! {
        values: is_in_step;
        parts:;
        unsaved: job, member, routes, last_route;
    }
}

impl<'a> Router<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, is_in_step: bool) -> Self {
        Self { job, member, routes: FxHashMap::default(), last_route: (u64::MAX, None), is_in_step }
    }

    #[inline(always)]
    fn route(&mut self, group: GroupId, peer: i64) -> Option<Route> {
        let key = u64::from(group.0) << 32 | u64::from(u32::try_from(peer).ok()?);
        if self.last_route.0 != key {
            self.last_route = (key, self.routes.get(&key).copied().unwrap_or_else(|| self.new_route(key, group, peer)));
        }
        self.last_route.1
    }

    #[cold]
    fn new_route(&mut self, key: u64, group: GroupId, peer: i64) -> Option<Route> {
        let layer = self.member.trace.communicators.get(&group).map_or(Layer::Mpi, |it| it.layer);
        let index = self.member.group_index(group);
        let route = |peer| Route { group: self.job.member(peer).and(index), peer, layer };
        let route = self.job.peer_rank(self.member, group, peer).map(route);
        if self.routes.len() == MAX_ROUTES {
            self.routes.clear();
        }
        self.routes.insert(key, route);
        route
    }

    #[inline(always)]
    pub(crate) fn peer_rank(&mut self, group: GroupId, peer: i64) -> Option<Rank> {
        self.route(group, peer).map(|route| route.peer)
    }

    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        outgoing: &mut Outgoing,
        direction: Direction,
        group: GroupId,
        peer: i64,
        item: Item,
    ) {
        if let Some(Route { group: Some(group), peer, layer }) = self.route(group, peer).filter(|_| self.is_in_step) {
            let (from, to) =
                if direction == Direction::Send { (self.member.rank, peer) } else { (peer, self.member.rank) };
            outgoing.post(MatchEvent::Item(Channel { layer, group, from, to }, direction, item));
        }
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, outgoing: &mut Outgoing, released: Released) {
        let Released { direction, envelope: envelope @ Envelope { group, peer, tag, .. }, end, is_blind, casts_doubt } =
            released;
        self.is_in_step &= !casts_doubt;
        if envelope.has_wildcard() {
            self.release_wildcard(outgoing, direction, envelope);
        } else if is_blind {
            self.send(outgoing, direction, group, peer, Item::Skipped(Tally::of(tag)));
        } else {
            self.send(outgoing, direction, group, peer, Item::End(End { tag, ..*end }));
        }
    }

    #[cold]
    fn release_wildcard(&mut self, outgoing: &mut Outgoing, direction: Direction, envelope: Envelope) {
        if let Some(&group) =
            self.member.groups.get(&envelope.group).filter(|_| self.is_in_step && direction == Direction::Receive)
        {
            let (from, tag) =
                (self.peer_rank(envelope.group, envelope.peer), (envelope.tag >= 0).then_some(envelope.tag));
            outgoing.post(MatchEvent::Wildcard { group, to: self.member.rank, from, tag });
        }
    }

    /// Tells of this rank's part in a collective that waits for every member.
    pub(crate) fn announce(&mut self, outgoing: &mut Outgoing, group: GroupId, number: u64, span: Span) {
        let own = self.member.trace.groups.get(&group).filter(|own| own.remote_size == 0 && self.is_in_step);
        if let Some((own, &group)) = own.zip(self.member.groups.get(&group)) {
            let part = Rendezvous { group, size: own.size, number, rank: self.member.rank, span };
            outgoing.post(MatchEvent::Rendezvous(part));
        }
    }
}
