//! The properties of the functions in a trace of format version 1, whose definitions have none. Later functions need no
//! row here.

use crate::{
    Layer::{self, Mpi, Shmem, Ucc, Ucx},
    Properties,
    Property::{self, *},
    Reduction::{self, Band, Bor, Bxor, Max, Min, Prod, Sum},
};

/// Names are separated by spaces, and a `*` in one stands for any text. MPI's lack `MPI_`, and the `_c` of a large count.
const PROPERTIES: &[(Layer, Property, &str)] = &[
    (Mpi, Synchronous, "Ssend* Issend"),
    (Ucx, Synchronous, "ucp_tag_send_sync*"),
    (Mpi, Buffered, "Bsend* Ibsend"),
    (Mpi, ReplacesBuffer, "*_replace"),
    (Mpi, Tests, "Test Testall Testany Testsome"),
    (Mpi, AnyOf, "*any *some"),
    (Shmem, AnyOf, "*_any *_some *_any_vector *_some_vector"),
    (Mpi, Finalizes, "Finalize Session_finalize"),
    (Shmem, Finalizes, "shmem_finalize oshmem_shmem_finalize"),
    (Ucc, Finalizes, "ucc_finalize"),
    (Mpi, AbortsJob, "Abort"),
    (Shmem, ExitsJob, "shmem_global_exit"),
    (Layer::Nccl, AbortsCommunicator, "ncclCommAbort"),
    (Layer::Rccl, AbortsCommunicator, "ncclCommAbort"),
    (Mpi, JoinsRemoteGroup, "Intercomm_create Intercomm_create_from_groups"),
    (Mpi, AwaitsOtherJob, "Comm_accept Comm_connect Comm_join"),
    (Mpi, CollectiveOnFile, "File_open File_close File_sync File_preallocate File_seek_shared File_set_*"),
    (Mpi, CollectiveOnFile, "File_*_all File_*_ordered File_*_begin"),
    (Mpi, DynamicWindow, "Win_create_dynamic"),
    (Mpi, SyncsWindow, "Win_sync"),
    (Mpi, FlushesLocally, "Win_flush_local*"),
    (Mpi, GathersBlocks, "Gatherv* Igatherv Allgatherv* Iallgatherv"),
    (Mpi, ScattersBlocks, "Scatterv* Iscatterv"),
    (Mpi, ExchangesBlocks, "Alltoallv* Ialltoallv Alltoallw* Ialltoallw"),
    (Shmem, Strided, "*_iput* *_iget* *_alltoalls*"),
    (Shmem, Nonblocking, "*_nbi"),
    (Shmem, OnlyFetches, "*_fetch *_fetch_nbi"),
    (Shmem, Locks, "*_lock"),
    (Shmem, ImpliesQuiet, "*alloc *alloc_with_hints *align *free shmem_clear_lock shmem_ctx_destroy"),
    (Shmem, SkipsRoot, "shmem_broadcast32 shmem_broadcast64"),
    (Shmem, CountsAllBlocks, "*fcollect*"),
];

/// OpenSHMEM has a routine for each, such as `shmem_int_sum_to_all` and `shmem_int_sum_reduce`.
const REDUCTIONS: [(&str, Reduction); 7] =
    [("sum", Sum), ("prod", Prod), ("min", Min), ("max", Max), ("and", Band), ("or", Bor), ("xor", Bxor)];

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start)
        .is_some_and(|name| (0..=name.len()).filter_map(|at| name.get(at..)).any(|end| matches(rest, end)))
}

impl Properties {
    pub fn of_version_1(layer: Layer, name: &str) -> Self {
        let name = name.strip_prefix("MPI_").map_or(name, |name| name.strip_suffix("_c").unwrap_or(name));
        let rows =
            PROPERTIES.iter().filter(|(of, _, names)| *of == layer && names.split(' ').any(|it| matches(it, name)));
        let all = rows.map(|&(_, property, _)| property).chain(layer.enqueues().then_some(Enqueues));
        let properties = all.fold(Self::NONE, Self::with);
        let stem = name.strip_suffix("_to_all").or(name.strip_suffix("_reduce")).filter(|_| layer == Shmem);
        let reduction = REDUCTIONS.iter().find(|(word, _)| stem.and_then(|it| it.rsplit('_').next()) == Some(word));
        reduction.map_or(properties, |&(_, reduction)| properties.reducing(reduction))
    }
}
