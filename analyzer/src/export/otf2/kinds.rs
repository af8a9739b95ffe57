//! OTF2's names for what a function does.

use commtrace_format::{Action, Field, Layout, Pattern};

use crate::ops::{Rules, short_name};

/// Of `OTF2_Paradigm`.
pub(super) mod paradigm {
    pub(crate) const USER: u8 = 1;
    pub(crate) const MPI: u8 = 4;
    pub(crate) const SHMEM: u8 = 13;
}

/// Of `OTF2_RegionRole`.
pub(super) mod role {
    pub(crate) const FUNCTION: u8 = 1;
    pub(crate) const CODE: u8 = 4;
    pub(crate) const ARTIFICIAL: u8 = 31;
}

/// Each `OTF2_CollectiveOp`, by a part of its functions' names. The first that fits counts.
const COLLECTIVES: [(&str, u8); 21] = [
    ("reducescatterblock", 16),
    ("reducescatter", 13),
    ("allreduce", 11),
    ("alltoallv", 9),
    ("alltoallw", 10),
    ("alltoall", 8),
    ("allgatherv", 7),
    ("allgather", 6),
    ("fcollect", 6),
    ("collect", 7),
    ("gatherv", 3),
    ("gather", 2),
    ("scatterv", 5),
    ("scatter", 4),
    ("reduce", 12),
    ("exscan", 15),
    ("scan", 14),
    ("bcast", 1),
    ("broadcast", 1),
    ("barrier", 0),
    ("sync", 0),
];
const ALLREDUCE: u8 = 11;
const CREATE_HANDLE: u8 = 17;

pub(super) fn paradigm_of(layout: &Layout) -> u8 {
    match Rules::of(layout.layer) {
        rules if rules.has_symmetric_memory => paradigm::SHMEM,
        rules if rules.may_buffer_sends => paradigm::MPI,
        _ => paradigm::USER,
    }
}

pub(super) fn role_of(layout: &Layout) -> u8 {
    use Action::*;
    let (barrier, one_to_all, all_to_one, all_to_all, other_collective) = (15, 23, 24, 25, 26);
    let (file, point_to_point, one_sided) = (27, 28, 29);
    match (layout.action, layout.pattern) {
        (Put | Get | Atomic | Synchronise, _) | (_, Pattern::Fence) => one_sided,
        (Collective, pattern) if pattern.is_barrier() => barrier,
        (Collective, Pattern::OneToAll) => one_to_all,
        (Collective, Pattern::AllToOne) => all_to_one,
        (Collective, Pattern::AllToAll) => all_to_all,
        (Collective, _) => other_collective,
        (Transfer | Batch | Probe | Claim | Collect, _) => point_to_point,
        (FileAccess, _) => file,
        _ => role::FUNCTION,
    }
}

/// `None` where OTF2 has none, as for the neighbourhood collectives.
pub(super) fn collective_of(layout: &Layout) -> Option<u8> {
    let name = short_name(&layout.name).to_lowercase().replace('_', "");
    match layout.pattern {
        Pattern::Neighbours | Pattern::Fence => None,
        Pattern::None => layout.results.has(Field::NewComm).then_some(CREATE_HANDLE),
        // OpenSHMEM's reductions give every member the result.
        Pattern::AllToAll
            if Rules::of(layout.layer).has_symmetric_memory
                && (name.ends_with("reduce") || name.ends_with("toall") && !name.ends_with("alltoall")) =>
        {
            Some(ALLREDUCE)
        }
        _ => COLLECTIVES.into_iter().find(|(part, _)| name.contains(part)).map(|(_, operation)| operation),
    }
}
