//! The sends, receives and collective calls that each rank hands to the matcher.

use commtrace_format::{Direction, Layer, LocationId, Tally};
use serde::{Deserialize, Serialize};

use super::{CollectiveId, Notes, Variety};
use crate::job::{Address, GroupIndex, Nanos, Rank, Span};

/// One end of a message.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct End {
    pub tag: i64,
    /// The length of the message, even if it did not fit the receive.
    pub bytes: u64,
    /// The call that posted a send, or completed a receive: the data left after the one began, and had arrived when the
    /// other ended.
    pub call: Span,
    pub location: LocationId,
    /// Of a send, its number among its process's sends. Of a receive, among its process's operations.
    pub serial: u64,
    /// Counts the receives that one call completed.
    pub arrival: u16,
    /// False for a receive that was never seen to finish.
    pub is_observed: bool,
    pub is_truncated: bool,
    pub notes: Notes,
}

/// Messages in one channel with one tag arrive in the order they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Channel {
    pub layer: Layer,
    pub group: GroupIndex,
    pub from: Rank,
    pub to: Rank,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Item {
    End(End),
    /// Messages that took their places in the channel, but are not in the trace.
    Skipped(Tally),
}

/// A rank's part in a collective that no member leaves before all have entered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Rendezvous {
    pub group: GroupIndex,
    pub size: u32,
    /// Its place in the group's order of collectives.
    pub number: u64,
    pub rank: Rank,
    pub span: Span,
}

/// When a rank came to a collective on a device: when its kernel began, or failing that its call.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub variety: Variety,
    pub id: CollectiveId,
    pub rank: Rank,
    pub time: Nanos,
}

/// What the match queue of a UCX worker is told.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct UcxEvent {
    pub to: Address,
    pub time: Nanos,
    pub contents: Contents,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Contents {
    /// `from` is the sender's connection.
    Sent {
        port: i64,
        from: Address,
        end: End,
    },
    Received {
        port: i64,
        end: End,
    },
    /// A receive that was never seen to finish.
    Unseen {
        port: i64,
        tag: i64,
        ignored: i64,
    },
    Skipped(Direction, Tally),
    /// At the sending or at the receiving end.
    GapBegins(Direction),
    GapEnds,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum MatchEvent {
    UcxEvent(UcxEvent),
    Item(Channel, Direction, Item),
    /// A receive with a wildcard, which was never seen to finish.
    Wildcard {
        group: GroupIndex,
        to: Rank,
        from: Option<Rank>,
        tag: Option<i64>,
    },
    Rendezvous(Rendezvous),
    Arrival(Arrival),
}

/// Events by the shard that is to get them. All of a receiver's channels are in one shard.
pub(crate) struct Outgoing(pub Vec<Vec<MatchEvent>>);

impl Outgoing {
    #[inline(always)]
    pub(crate) fn post(&mut self, event: MatchEvent) {
        let key = match &event {
            MatchEvent::Item(Channel { to, .. }, ..) | MatchEvent::Wildcard { to, .. } => to.0 as usize,
            MatchEvent::UcxEvent(event) => event.to.rank.0 as usize,
            MatchEvent::Rendezvous(part) => part.group.0 as usize,
            MatchEvent::Arrival(arrival) => arrival.variety.group.0 as usize,
        };
        // The number of shards is a power of two.
        let shard = key & (self.0.len() - 1);
        self.0[shard].push(event);
    }
}

impl UcxEvent {
    pub(crate) const LAYER: Layer = Layer::Ucx;
}

impl MatchEvent {
    /// That of the groups which are no library's communicators.
    pub(crate) const WILDCARD_LAYER: Layer = Layer::Mpi;
}
