//! The parts of `ucc.h` that we rely on. Each structure is the start of the real one, and its mask says which fields
//! are set.

use commtrace_format::{CollectiveKind, Reduction};

pub const OK: i32 = 0;
pub const IN_PROGRESS: i32 = 1;
pub const NOT_SUPPORTED: i32 = -1;

/// By the number of their bit.
pub const COLLECTIVES: [CollectiveKind; 16] = {
    use CollectiveKind::*;
    [
        Allgather,
        Allgatherv,
        Allreduce,
        Alltoall,
        Alltoallv,
        Barrier,
        Bcast,
        Fanin,
        Fanout,
        Gather,
        Gatherv,
        Reduce,
        ReduceScatter,
        ReduceScatterv,
        Scatter,
        Scatterv,
    ]
};

pub const REDUCTIONS: [Reduction; 13] = {
    use Reduction::*;
    [Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor, Maxloc, Minloc, Avg]
};

pub const DATATYPE_SHIFT: u32 = 3;
/// The predefined ones, with their sizes.
pub const DATATYPES: [(&str, u64); 18] = [
    ("INT8", 1),
    ("INT16", 2),
    ("INT32", 4),
    ("INT64", 8),
    ("INT128", 16),
    ("UINT8", 1),
    ("UINT16", 2),
    ("UINT32", 4),
    ("UINT64", 8),
    ("UINT128", 16),
    ("FLOAT16", 2),
    ("FLOAT32", 4),
    ("FLOAT64", 8),
    ("BFLOAT16", 2),
    ("FLOAT128", 16),
    ("FLOAT32_COMPLEX", 8),
    ("FLOAT64_COMPLEX", 16),
    ("FLOAT128_COMPLEX", 32),
];

/// Offsets in `ucc_context_params_t`.
pub mod context {
    pub const HAS_OOB: u64 = 1 << 2;
    pub const OOB_SIZE: usize = 48;
    pub const OOB_RANK: usize = 52;
}

/// Offsets in `ucc_team_params_t`.
pub mod team {
    pub const HAS_RANK: u64 = 1 << 2;
    pub const HAS_SIZE: u64 = 1 << 5;
    pub const HAS_OOB: u64 = 1 << 7;
    pub const HAS_MAP: u64 = 1 << 10;
    pub const RANK: usize = 32;
    pub const SIZE: usize = 56;
    pub const OOB_SIZE: usize = 104;
    pub const OOB_RANK: usize = 108;
    pub const MAP: usize = 168;
}

/// Offsets in `ucc_ep_map_t`, whose last two words depend on its kind.
pub mod map {
    pub const FULL: u32 = 1;
    pub const STRIDED: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const CALLBACK: u32 = 4;
    pub const SIZE: usize = 8;
    pub const DETAILS: usize = 16;
}

/// Offsets in `ucc_coll_args_t`.
pub mod args {
    pub const HAS_FLAGS: u64 = 1;
    pub const HAS_ACTIVE_SET: u64 = 1 << 4;
    pub const IN_PLACE: u64 = 1;
    pub const LONG_COUNTS: u64 = 1 << 2;
    pub const KIND: usize = 8;
    pub const SOURCE: usize = 16;
    pub const DESTINATION: usize = 56;
    pub const REDUCTION: usize = 96;
    pub const FLAGS: usize = 104;
    pub const ROOT: usize = 112;
}

/// Offsets in `ucc_coll_buffer_info_t`, and in its form with a count for each member.
pub mod buffer {
    pub const COUNT: usize = 8;
    pub const DATATYPE: usize = 16;
    pub const COUNTS: usize = 8;
    pub const DATATYPE_OF_COUNTS: usize = 24;
}

/// The offset of the request in `ucc_ev_t`.
pub const EVENT_REQUEST: usize = 24;
