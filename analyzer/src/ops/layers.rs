//! What holds for all calls of one library, and what its names mean. Analyses ask here, and never go by a name themselves.

use commtrace_format::Layer::{self, *};

/// A library comes before those that it may run on.
pub const LAYERS_FROM_TOP: [Layer; 9] = [Torch, Shmem, Mpi, Nccl, Rccl, Hccl, Ucc, Ucx, Uct];

#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// Its calls are marks that the program makes itself.
    pub is_program: bool,
    /// It has no ranks of its own, and other libraries send through it.
    pub is_transport: bool,
    /// It is loaded as a part of another layer's library.
    pub is_component: bool,
    /// It uses UCX only if it is built and set up to.
    pub may_use_ucx: bool,
    pub has_messages: bool,
    /// The program must complete or free each request. Requests may share a handle, or be null.
    pub has_requests: bool,
    /// A standard send may return before its receive is posted, or not.
    pub may_buffer_sends: bool,
    /// Its buffers have datatypes, on which both ends must agree, and a message must fit its receive.
    pub has_datatypes: bool,
    /// One-sided calls name an object that all ranks have, with no window and no epoch.
    pub has_symmetric_memory: bool,
    /// Its buffers are the program's own, so two accesses to them that nothing orders are a fault.
    pub accesses_program_memory: bool,
    /// One function runs every kind of collective, and records only the larger of its two sizes.
    pub has_generic_collective: bool,
    /// Its calls post operations on process groups. A backend's own threads or a device do the work, while the caller computes
    /// or sleeps.
    pub has_process_groups: bool,
    pub has_profiler: bool,
    pub profiler_may_crash: bool,
    /// The functions by which a program aborts it and ends it, where it must be ended.
    pub abort_and_finalize: Option<[&'static str; 2]>,
}

impl Rules {
    #[inline(always)]
    pub fn of(layer: Layer) -> Self {
        let none = Self::default();
        match layer {
            Program => Self { is_program: true, accesses_program_memory: true, ..none },
            Mpi => Self {
                may_use_ucx: true,
                has_messages: true,
                has_requests: true,
                may_buffer_sends: true,
                has_datatypes: true,
                accesses_program_memory: true,
                abort_and_finalize: Some(["MPI_Abort", "MPI_Finalize"]),
                ..none
            },
            Shmem => Self {
                has_symmetric_memory: true,
                accesses_program_memory: true,
                abort_and_finalize: Some(["shmem_global_exit", "shmem_finalize"]),
                ..none
            },
            Ucc => Self { has_generic_collective: true, ..none },
            Ucx => Self { is_transport: true, has_messages: true, ..none },
            Uct => Self { is_transport: true, is_component: true, ..none },
            Nccl => Self { has_messages: true, has_profiler: true, ..none },
            Rccl => Self { has_messages: true, has_profiler: true, profiler_may_crash: true, ..none },
            Hccl => Self { has_messages: true, ..none },
            Torch => Self { has_messages: true, has_process_groups: true, ..none },
        }
    }
}

/// A function's name without its library's prefix.
pub(crate) fn short_name(name: &str) -> &str {
    let prefixes = ["MPI_", "nccl", "Hccl", "shmem_", "ucp_", "ucc_", "uct_", "commtrace_"];
    prefixes.into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

/// What a persistent request runs: `MPI_Bcast` for `MPI_Bcast_init`.
pub(crate) fn started_name(name: &str) -> &str {
    name.strip_suffix("_init").unwrap_or(name)
}

/// The same for a function and its form with large counts, which ranks may mix.
pub(crate) fn operation_name(name: &str) -> &str {
    name.strip_suffix("_c").unwrap_or(name)
}

/// Whether a group's origin is the name of a handle such as `MPI_COMM_WORLD`, and not of the function that made it.
pub(crate) fn is_predefined(origin: &str) -> bool {
    ["MPI_COMM_", "SHMEM_TEAM_"].iter().any(|prefix| origin.starts_with(prefix))
}
