//! What outlives a segment that is dropped: each location's digest, and the definitions that are still needed.

use std::collections::{BTreeMap, VecDeque};

use commtrace_format::{
    Block, BlockKind, ChunkHeader, Communicator, Connection, Definition, Digest, FunctionTable, Group, GroupId, Ledger,
    Link, LocationId, ProcessId, Remote, UcxWorker,
};

#[derive(Default)]
pub struct Summary {
    /// Each with the number of the chunk that comes next.
    ledgers: BTreeMap<LocationId, (u64, Ledger)>,
    groups: BTreeMap<GroupId, (Group, Option<String>)>,
    communicators: BTreeMap<GroupId, Communicator>,
    neighbours: BTreeMap<GroupId, Definition>,
    connections: BTreeMap<GroupId, Connection>,
    ucx_workers: BTreeMap<GroupId, UcxWorker>,
    links: Vec<Link>,
    predefined_datatypes: BTreeMap<u64, Definition>,
    /// The blocks of the newest derived datatypes. Calls carry their own sizes, so an older one loses only its name.
    datatypes: VecDeque<Vec<u8>>,
    datatype_bytes: usize,
    pub datatype_budget: usize,
}

impl Summary {
    /// Whether definitions of this kind can pile up without end, and are therefore carried on only while needed.
    pub fn carries(definition: &Definition) -> bool {
        matches!(
            definition,
            Definition::Group(_)
                | Definition::Communicator(_)
                | Definition::GroupName(..)
                | Definition::Neighbours(..)
                | Definition::Link(_)
                | Definition::Datatype(_)
                | Definition::Connection(_)
                | Definition::UcxWorker(_)
        )
    }

    /// Takes in the next block of the trace. The ledgers count chunks that never come as lost, from their numbers.
    pub fn absorb(&mut self, head: &[u8], payload: Vec<u8>, functions: &FunctionTable) {
        let Ok(block) = Block::parse(head) else { return };
        if block.kind == Some(BlockKind::Samples) {
            return;
        }
        let Some(header) = ChunkHeader::from_label(block.label) else { return self.absorb_definition(head, &payload) };
        let (next_sequence, ledger) = self.ledgers.entry(header.location).or_default();
        // A thread that goes on while the process exits writes its last chunk a second time.
        if header.sequence < *next_sequence {
            return;
        }
        *next_sequence = header.next_sequence;
        match block.kind {
            Some(BlockKind::Digest) => ledger.absorb_digest(&header, Digest::parse(&payload).unwrap_or_default()),
            _ => ledger.absorb_chunk(&header, payload, functions),
        }
    }

    fn absorb_definition(&mut self, head: &[u8], payload: &[u8]) {
        match Definition::parse(payload) {
            Some(Definition::Group(group)) => drop(self.groups.insert(group.id, (group, None))),
            Some(Definition::Communicator(communicator)) => {
                self.groups.entry(communicator.group.id).or_insert((communicator.group.clone(), None));
                self.communicators.insert(communicator.group.id, communicator);
            }
            Some(Definition::GroupName(id, name)) => {
                self.groups.entry(id).and_modify(|group| group.1 = Some(name));
            }
            Some(neighbours @ Definition::Neighbours(id, _)) => drop(self.neighbours.insert(id, neighbours)),
            Some(Definition::Connection(connection)) => drop(self.connections.insert(connection.id, connection)),
            Some(Definition::UcxWorker(ucx_worker)) => drop(self.ucx_workers.insert(ucx_worker.id, ucx_worker)),
            Some(Definition::Link(link)) => self.links.push(link),
            Some(Definition::Datatype(datatype)) if datatype.name.starts_with("MPI_") => {
                self.predefined_datatypes.insert(datatype.id, Definition::Datatype(datatype));
            }
            Some(Definition::Datatype(_)) => {
                self.datatypes.push_back([head, payload].concat());
                self.datatype_bytes += head.len() + payload.len();
                while self.datatype_bytes > self.datatype_budget {
                    self.datatype_bytes -= self.datatypes.pop_front().map_or(0, |block| block.len());
                }
            }
            _ => {}
        }
    }

    /// Appends the blocks that stand in for everything absorbed so far.
    pub fn write(&mut self, process: ProcessId, out: &mut Vec<u8>) {
        let freed: Vec<_> = self.ledgers.values_mut().flat_map(|(_, ledger)| ledger.take_freed_groups()).collect();
        let groups: BTreeMap<_, _> = freed.iter().filter_map(|id| Some((*id, self.groups.remove(id)?.0))).collect();
        self.communicators.retain(|id, _| self.groups.contains_key(id));
        self.neighbours.retain(|id, _| self.groups.contains_key(id));
        let connections: BTreeMap<_, _> = freed.iter().filter_map(|id| self.connections.remove_entry(id)).collect();
        let lasting_name = |id, peer| match (groups.get(&id), connections.get(&id)) {
            (Some(group), _) => group.members.as_ref()?.get(group.peer_position(peer)?).map(i64::from),
            (_, Some(Connection { remote: Remote::UcxWorker(uid), .. })) => Some(*uid as i64),
            _ => None,
        };
        let is_live = |id| {
            self.groups.contains_key(&id) || self.connections.contains_key(&id) || self.ucx_workers.contains_key(&id)
        };
        for (_, ledger) in self.ledgers.values_mut() {
            ledger.fold_groups(|id| !is_live(id), lasting_name);
        }

        self.ucx_workers.values().for_each(|ucx_worker| Definition::UcxWorker(*ucx_worker).write(process, out));
        self.connections.values().for_each(|connection| Definition::Connection(connection.clone()).write(process, out));
        for (group, name) in self.groups.values() {
            let communicator = self.communicators.get(&group.id).cloned();
            communicator.map_or_else(|| Definition::Group(group.clone()), Definition::Communicator).write(process, out);
            if let Some(name) = name {
                Definition::GroupName(group.id, name.clone()).write(process, out);
            }
        }
        self.neighbours.values().for_each(|neighbours| neighbours.write(process, out));
        self.links.iter().for_each(|link| Definition::Link(link.clone()).write(process, out));
        self.predefined_datatypes.values().for_each(|datatype| datatype.write(process, out));
        out.extend(self.datatypes.iter().flatten());
        for (header, digest) in self.ledgers.values().filter_map(|(_, ledger)| ledger.digest()) {
            digest.write(process, &header, out);
        }
    }
}
