//! Finds the UCX worker at the far end of each UCX endpoint.

use commtrace_format::{Connection, GroupId, Remote};
use rustc_hash::FxHashMap;

use crate::trace::ProcessTrace;

/// A UCX worker or a connection: the position of its process, and that process's id for it.
pub(crate) type Place = (usize, GroupId);

#[derive(Clone, Copy)]
pub(crate) struct FarEnd {
    pub ucx_worker: Place,
    /// The connection there that leads back, on which a stream's bytes are read.
    pub connection: Option<GroupId>,
}

#[derive(Default)]
pub(crate) struct Connections {
    pub by_uid: FxHashMap<u64, Place>,
    pub far_ends: FxHashMap<Place, FarEnd>,
    /// UCX workers that a connection with no far end may lead to.
    pub in_doubt: Vec<Place>,
}

impl Connections {
    pub(crate) fn among(processes: &[&ProcessTrace]) -> Self {
        let mut this = Self::default();
        let mut all = Vec::new();
        for (index, process) in processes.iter().enumerate() {
            this.by_uid.extend(process.ucx_workers.values().map(|it| (it.uid, (index, it.id))));
            all.extend(process.connections.values().map(|connection| (index, connection)));
        }
        this.pair_sockets(&all);
        this.pair_by_addresses(&all);
        this
    }

    fn join(&mut self, (near, connection): (usize, &Connection), (far, back): (usize, &Connection)) {
        self.far_ends
            .insert((near, connection.id), FarEnd { ucx_worker: (far, back.ucx_worker), connection: Some(back.id) });
    }

    /// A pair of addresses is in use by one connection at a time, so both sides have them in the same order.
    fn pair_sockets(&mut self, all: &[(usize, &Connection)]) {
        let mut by_address: FxHashMap<_, [Vec<_>; 2]> = FxHashMap::default();
        for &end in all {
            if let Remote::Socket { addresses, is_client, unix_ns } = &end.1.remote {
                by_address.entry(addresses).or_default()[usize::from(*is_client)].push((*unix_ns, end));
            }
        }
        for [mut servers, mut clients] in by_address.into_values() {
            [&mut servers, &mut clients].into_iter().for_each(|ends| ends.sort_by_key(|&(time, _)| time));
            // Where one side is missing, nothing says which of the others belong together.
            if servers.len() == clients.len() {
                for ((_, server), (_, client)) in servers.into_iter().zip(clients) {
                    self.join(server, client);
                    self.join(client, server);
                }
            }
        }
    }

    fn pair_by_addresses(&mut self, all: &[(usize, &Connection)]) {
        // From one UCX worker to another, in the order that they were made.
        let mut ways: FxHashMap<(Place, Place), Vec<GroupId>> = FxHashMap::default();
        let mut callers: FxHashMap<Place, Vec<Place>> = FxHashMap::default();
        for &(index, connection) in all {
            if let Remote::UcxWorker(uid) = connection.remote
                && let Some(&far) = self.by_uid.get(&uid)
            {
                let way = ways.entry(((index, connection.ucx_worker), far)).or_default();
                if way.is_empty() {
                    callers.entry(far).or_default().push((index, connection.ucx_worker));
                }
                way.push(connection.id);
            }
        }
        // A connection that the runtime made to answer on leads to a UCX worker that has more connections to this one than
        // it has in return.
        let mut answers: FxHashMap<Place, Vec<GroupId>> = FxHashMap::default();
        for &(index, connection) in all.iter().filter(|(_, connection)| connection.remote == Remote::Unknown) {
            answers.entry((index, connection.ucx_worker)).or_default().push(connection.id);
        }
        for (near, connections) in answers {
            let count = |from, to| ways.get(&(from, to)).map_or(0, Vec::len);
            let mut unanswered = callers.remove(&near).unwrap_or_default();
            unanswered.retain(|&far| count(far, near) > count(near, far));
            match unanswered[..] {
                [far] if count(far, near) - count(near, far) >= connections.len() => {
                    ways.entry((near, far)).or_default().extend(connections);
                }
                _ => self.in_doubt.extend(unanswered),
            }
        }
        // UCX joins the nth connection one way to the nth the other way.
        for (&(near, far), connections) in &ways {
            let back = ways.get(&(far, near)).filter(|back| back.len() == connections.len());
            for (position, &id) in connections.iter().enumerate() {
                self.far_ends
                    .insert((near.0, id), FarEnd { ucx_worker: far, connection: back.map(|back| back[position]) });
            }
        }
    }
}
