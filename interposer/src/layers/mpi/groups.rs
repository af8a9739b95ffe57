//! The communicators and windows that are alive, and the names that their members agree on without a message.
//!
//! A group's name is a hash of its parent's name, its place among that parent's children, and what tells it from the
//! siblings made by the same call.

use std::{collections::BTreeMap, ffi::c_int, sync::Mutex};

use commtrace_format::{Definition, Group, GroupId, Lineage, Members};

use super::{
    abi::{Abi, UNDEFINED},
    lifecycle::with_world_group,
    runtime::ask,
};
use crate::{
    record::{define, forget_handles, new_group_id},
    sys::{guard::lock, hash},
};

/// Open MPI translates ranks in time that grows with the product of the two groups' sizes.
const MAX_TRANSLATION_WORK: u64 = 1 << 26;
/// A longer list of members is written by the first member alone.
const MAX_SHARED_RUNS: usize = 16;

/// All zero for a group that is not known.
#[derive(Clone, Copy, Default)]
pub struct GroupInfo {
    pub id: GroupId,
    pub rank: u32,
    pub size: u32,
    pub remote_size: u32,
    pub neighbours: Neighbours,
}

#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    pub incoming: u32,
    pub outgoing: u32,
    /// A bit for each neighbour that lies beyond the edge of a Cartesian grid.
    pub absent: u64,
}

#[derive(Clone)]
pub struct Known {
    pub definition: Group,
    neighbours: Neighbours,
    sources: Vec<u32>,
    children: u64,
}

static KNOWN: Mutex<BTreeMap<usize, Known>> = Mutex::new(BTreeMap::new());

pub fn look_up(handle: usize) -> Option<GroupInfo> {
    let known = lock(&KNOWN);
    let Known { definition: Group { id, rank, size, remote_size, .. }, neighbours, .. } = *known.get(&handle)?;
    Some(GroupInfo { id, rank, size, remote_size, neighbours })
}

pub fn lineage(handle: usize) -> Option<Lineage> {
    lock(&KNOWN).get(&handle)?.definition.lineage
}

/// Counts a call that every member of `parent` makes. Returns the parent, with the name of that call's children.
pub fn next_child(parent: usize) -> Option<Known> {
    let mut known = lock(&KNOWN);
    let parent = known.get_mut(&parent)?;
    parent.children += 1;
    let lineage = parent.definition.lineage.map(|name| Lineage { path: hash((name.path, parent.children)), ..name });
    let mut child = Known { children: 0, ..parent.clone() };
    child.definition.lineage = lineage;
    Some(child)
}

/// Unless another thread has been given the handle meanwhile.
pub fn forget(handle: usize, id: GroupId) {
    let mut known = lock(&KNOWN);
    if known.get(&handle).is_some_and(|group| group.definition.id == id) {
        known.remove(&handle);
    }
    forget_handles();
}

impl Known {
    /// Asks the runtime about a communicator that it has just made. It has no name or members yet.
    pub fn query(abi: &Abi, comm: usize) -> Option<Self> {
        let (mut rank, mut size, mut is_inter, mut remote_size) = (0u32, 0u32, 0 as c_int, 0u32);
        // Safety: the communicator is valid, and each output is an `int`.
        unsafe {
            ask!(Comm_rank(comm, &raw mut rank))?;
            ask!(Comm_size(comm, &raw mut size))?;
            ask!(Comm_test_inter(comm, &raw mut is_inter))?;
            if is_inter != 0 {
                ask!(Comm_remote_size(comm, &raw mut remote_size))?;
            }
        }
        let (neighbours, sources) = (is_inter == 0).then(|| neighbours(abi, comm, rank)).flatten().unwrap_or_default();
        let (id, origin) = (GroupId::UNKNOWN, String::new());
        let definition =
            Group { id, lineage: None, rank, size, remote_size, in_second_half: false, members: None, origin };
        Some(Self { definition, neighbours, sources, children: 0 })
    }

    /// The world ranks of the local half and of the remote one, if all are in this world.
    pub fn world_ranks(&self, abi: &Abi, comm: usize) -> Option<[Vec<u32>; 2]> {
        with_world_group(abi, |world, _| {
            let remote = match self.definition.remote_size {
                0 => Vec::new(),
                size => translate(comm, true, size, world)?,
            };
            Some([translate(comm, false, self.definition.size, world)?, remote])
        })
    }

    /// Lists the members, where that is cheap. Otherwise the analyzer has each traced member's own word for it.
    pub fn find_members(&mut self, abi: &Abi, comm: usize) {
        let size = u64::from(self.definition.size + self.definition.remote_size);
        if with_world_group(abi, |_, world_size| Some(size * u64::from(world_size) <= MAX_TRANSLATION_WORK))
            == Some(true)
        {
            self.set_members(self.world_ranks(abi, comm));
        }
    }

    pub fn set_members(&mut self, halves: Option<[Vec<u32>; 2]>) {
        let group = &mut self.definition;
        let members = halves.map(|[local, remote]| {
            let halves = if group.in_second_half { [remote, local] } else { [local, remote] };
            halves.into_iter().flatten().collect::<Members>()
        });
        group.members = members.filter(|members| members.runs() <= MAX_SHARED_RUNS || group.rank == 0);
    }

    pub fn register(mut self, handle: usize, origin: &str) -> GroupId {
        let id = new_group_id();
        (self.definition.id, self.definition.origin) = (id, origin.into());
        debug!(Info, Comm, "{origin} is group {}: rank {} of {}", id.0, self.definition.rank, self.definition.size);
        define(&Definition::Group(self.definition.clone()));
        if !self.sources.is_empty() {
            define(&Definition::Neighbours(id, self.sources.clone()));
        }
        if lock(&KNOWN).insert(handle, self).is_some() {
            forget_handles();
        }
        id
    }
}

/// The rank in `parent` of the first member of `comm`. Both are intracommunicators.
pub fn leader(comm: usize, parent: usize) -> Option<u32> {
    with_group(parent, false, |parent| translate(comm, false, 1, parent))?.first().copied()
}

pub fn with_group<T>(comm: usize, remote: bool, read: impl FnOnce(usize) -> Option<T>) -> Option<T> {
    // On a little-endian machine a zeroed word also serves as a 4-byte handle.
    let mut group = 0usize;
    // Safety: the communicator is valid, and an intercommunicator if its remote half is asked for.
    unsafe {
        if remote { ask!(Comm_remote_group(comm, &raw mut group)) } else { ask!(Comm_group(comm, &raw mut group)) }
    }?;
    let result = read(group);
    // Safety: the group is ours.
    unsafe { ask!(Group_free(&raw mut group)) };
    result
}

/// The ranks in `target` of the first `count` members of a communicator's half.
fn translate(comm: usize, remote: bool, count: u32, target: usize) -> Option<Vec<u32>> {
    let (ranks, mut translated): (Vec<u32>, _) = ((0..count).collect(), vec![0u32; count as usize]);
    with_group(comm, remote, |group| {
        // Safety: both groups are valid, and both arrays hold `count` ints.
        unsafe { ask!(Group_translate_ranks(group, count, ranks.as_ptr(), target, translated.as_mut_ptr())) }
    })?;
    (!translated.contains(&(UNDEFINED as u32))).then_some(translated)
}

/// With the ranks that it receives from.
fn neighbours(abi: &Abi, comm: usize, rank: u32) -> Option<(Neighbours, Vec<u32>)> {
    let (mut topology, mut found, mut sources) = (0 as c_int, Neighbours::default(), Vec::new());
    let [cartesian, graph, distributed] = abi.topologies;
    // Safety: the communicator is valid and has the topology that each question is about, and each output is an `int`,
    // or has space for as many as it is said to.
    unsafe {
        ask!(Topo_test(comm, &raw mut topology))?;
        if topology == cartesian {
            let mut dimensions = 0u32;
            ask!(Cartdim_get(comm, &raw mut dimensions))?;
            (found.incoming, found.outgoing) = (2 * dimensions, 2 * dimensions);
            for dimension in 0..dimensions.min(32) {
                let (mut below, mut above) = (0 as c_int, 0 as c_int);
                ask!(Cart_shift(comm, dimension, 1, &raw mut below, &raw mut above))?;
                found.absent |=
                    (u64::from(below == abi.proc_null) | u64::from(above == abi.proc_null) << 1) << (2 * dimension);
                sources.extend([below, above].map(|rank| if rank == abi.proc_null { u32::MAX } else { rank as u32 }));
            }
        } else if topology == graph {
            ask!(Graph_neighbors_count(comm, rank, &raw mut found.incoming))?;
            found.outgoing = found.incoming;
            sources.resize(found.incoming as usize, u32::MAX);
            ask!(Graph_neighbors(comm, rank, found.incoming, sources.as_mut_ptr()))?;
        } else if topology == distributed {
            let mut weighted = 0 as c_int;
            ask!(Dist_graph_neighbors_count(
                comm,
                &raw mut found.incoming,
                &raw mut found.outgoing,
                &raw mut weighted
            ))?;
            sources.resize(found.incoming as usize, u32::MAX);
            let mut unused =
                [found.incoming, found.outgoing, found.outgoing].map(|length| vec![0u32; length as usize + 1]);
            let [weights, targets, target_weights] = unused.each_mut().map(|list| list.as_mut_ptr());
            let Neighbours { incoming, outgoing, .. } = found;
            ask!(Dist_graph_neighbors(
                comm,
                incoming,
                sources.as_mut_ptr(),
                weights,
                outgoing,
                targets,
                target_weights
            ))?;
        }
    }
    Some((found, sources))
}
