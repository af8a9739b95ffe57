//! What a blocking interval needs before it can end, whether or not it had to wait for that in the run.

use std::sync::{Arc, OnceLock};

use crate::{
    job::Nanos,
    waits::{BlockingInterval, LocationIndex, Locations, Point},
};

/// The members of a collective, and when each entered it.
pub(crate) struct Join {
    pub members: Vec<(LocationIndex, Nanos)>,
    /// The last to enter, and the last but one.
    last: [(Nanos, LocationIndex); 2],
    /// Its number in the log, once it is there.
    pub(super) number: OnceLock<u64>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Call(LocationIndex, Nanos),
    /// All other members.
    Join(Arc<Join>),
}

/// How the source is felt. A time is that at which the interval's own end of the message was posted.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Receive(Nanos),
    /// It needs its receive only if the message goes by rendezvous, which the flag says of a synchronous send.
    Send(Nanos, bool),
    /// With how many of its rounds pass through the network, and whether that is between hosts.
    Collective(u8, bool),
    /// An epoch, a lock or a remote write.
    Signal,
    /// The runtime moved on only once the source had entered a call.
    Progress,
}

#[derive(Clone)]
pub(crate) struct Edge {
    pub interval: BlockingInterval,
    pub source: Source,
    pub route: Route,
    pub bytes: u64,
}

impl Join {
    pub(crate) fn of(arrivals: impl Iterator<Item = Point>) -> Arc<Self> {
        let members = Vec::from_iter(arrivals.map(|it| (it.location, it.time)));
        let mut last = [(Nanos(-Nanos::LIMIT), LocationIndex(0)); 2];
        for entry in members.iter().map(|&(location, time)| (time, location)) {
            last = [last[0].max(entry), last[1].max(last[0].min(entry))];
        }
        Arc::new(Self { members, last, number: OnceLock::new() })
    }
}

impl Source {
    pub(crate) fn at(point: Point) -> Self {
        Self::Call(point.location, point.time)
    }

    /// The last that a location needs of it.
    pub(super) fn last_for(&self, own: LocationIndex) -> (Nanos, LocationIndex) {
        match self {
            Self::Call(location, time) => (*time, *location),
            Self::Join(join) => join.last[usize::from(join.last[0].1 == own)],
        }
    }
}

impl Route {
    /// A tree or a butterfly takes a round for each doubling: of the hosts if the job has several, and else of the ranks.
    pub(crate) fn of_collective(locations: &Locations, members: impl ExactSizeIterator<Item = LocationIndex>) -> Self {
        let count = match locations.has_several_hosts() {
            true => rustc_hash::FxHashSet::from_iter(members.map(|it| locations[it].host)).len(),
            false => members.len(),
        };
        Self::Collective(count.next_power_of_two().ilog2() as u8, locations.has_several_hosts() && count > 1)
    }
}
