//! The job's UCX workers, and where each rank's connections lead.

use commtrace_format::GroupId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{
    Member, Rank,
    connections::{Connections, Place},
};

/// A UCX worker or the reading end of a stream, by its rank and that rank's id for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Address {
    pub rank: Rank,
    pub id: GroupId,
}

#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub ucx_worker: Address,
    pub stream: Option<Address>,
}

/// What is known about who sends to a UCX worker.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Senders {
    pub are_named_by_tags: bool,
    /// Some may be missing from the trace.
    pub include_strangers: bool,
    pub connections: u32,
}

#[derive(Default)]
pub(crate) struct UcxWorkers {
    by_uid: FxHashMap<u64, Address>,
    destinations: FxHashMap<Address, Destination>,
    senders: FxHashMap<Address, Senders>,
}

impl UcxWorkers {
    pub(crate) fn of(members: &[Member], lacks_ranks: bool) -> Self {
        let members: Vec<_> = members.iter().filter(|member| member.is_first()).collect();
        let traces: Vec<_> = members.iter().map(|member| &*member.trace).collect();
        let Connections { by_uid, far_ends, in_doubt } = Connections::among(&traces);
        let address = |(index, id): Place| Address { rank: members[index].rank, id };
        let mut this =
            Self { by_uid: by_uid.into_iter().map(|(uid, at)| (uid, address(at))).collect(), ..Self::default() };
        let mut open_to_strangers: FxHashSet<_> = in_doubt.into_iter().collect();
        for (index, trace) in traces.iter().enumerate() {
            // Whatever is at the far end can answer.
            let loose = trace.connections.values().filter(|connection| !far_ends.contains_key(&(index, connection.id)));
            let loose = loose.filter(|connection| connection.remote != commtrace_format::Remote::Unknown);
            open_to_strangers.extend(loose.map(|connection| (index, connection.ucx_worker)));
            for ucx_worker in trace.ucx_workers.values() {
                let include_strangers = lacks_ranks || open_to_strangers.contains(&(index, ucx_worker.id));
                let senders =
                    Senders { are_named_by_tags: ucx_worker.tags_name_senders, include_strangers, connections: 0 };
                this.senders.insert(address((index, ucx_worker.id)), senders);
            }
        }
        for (near, far) in far_ends {
            let (ucx_worker, stream) =
                (address(far.ucx_worker), far.connection.map(|id| address((far.ucx_worker.0, id))));
            this.senders.entry(ucx_worker).or_default().connections += 1;
            if let Some(stream) = stream {
                this.senders.insert(stream, Senders { connections: 1, ..Senders::default() });
            }
            this.destinations.insert(address(near), Destination { ucx_worker, stream });
        }
        this
    }

    #[inline]
    pub(crate) fn destination(&self, rank: Rank, connection: GroupId) -> Option<Destination> {
        self.destinations.get(&Address { rank, id: connection }).copied()
    }

    pub(crate) fn with_uid(&self, uid: u64) -> Option<Address> {
        self.by_uid.get(&uid).copied()
    }

    /// `None` for the end of a stream whose other end is not known.
    pub(crate) fn senders(&self, address: Address) -> Option<Senders> {
        self.senders.get(&address).copied()
    }
}
