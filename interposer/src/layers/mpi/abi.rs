//! The constants and layouts in which the three MPI ABIs differ. The header test checks them.

use std::ffi::CString;

use commtrace_format::{Assertions, HandleKind, Reduction, peer};

use super::parameters::{RequestPtr, element};
use crate::{link::find_data, sys::objects::object_at};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
    Standard,
}

/// Where a status keeps the size of the message and its cancelled flag. Asking the runtime would be slower, and unsafe
/// on a send's status, whose fields are undefined: MPICH asserts that the count is not negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountLayout {
    /// Two `int`s from this offset: the low half, then the high half shifted left over the flag.
    Split(usize),
    /// An `int` flag at 12 and a `size_t` at 16.
    Whole,
    Unknown,
}

pub struct Abi {
    pub family: Family,
    /// The user's setting, which is here since every call has this at hand.
    pub verifies_buffers: bool,
    /// The bits of a word that a handle uses.
    pub handle_mask: usize,
    pub any_source: i32,
    pub any_tag: i32,
    pub proc_null: i32,
    pub root: i32,
    pub in_place: usize,
    pub status_ignore: usize,
    pub status_size: usize,
    /// `MPI_TAG` and `MPI_ERROR` follow `MPI_SOURCE`.
    pub status_source: usize,
    pub status_count: CountLayout,
    pub request_null: usize,
    pub comm_world: usize,
    pub comm_self: usize,
    pub comm_null: usize,
    pub datatype_null: usize,
    pub group_null: usize,
    pub group_empty: usize,
    pub op_null: usize,
    pub win_null: usize,
    pub file_null: usize,
    pub tag_ub: i32,
    pub assertions: Assertions,
    pub err_truncate: i32,
    pub err_in_status: i32,
    pub err_pending: i32,
    pub lock_exclusive: i32,
    /// From `MPI_THREAD_SINGLE` up.
    pub thread_levels: [i32; 4],
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    pub topologies: [i32; 3],
    /// In the order of [`REDUCTIONS`].
    pub reductions: [usize; 14],
    /// In the order of [`COMBINERS`].
    pub combiners: [i32; 16],
}

pub const UNDEFINED: i32 = -32766;

pub const REDUCTIONS: [(Reduction, &str); 14] = {
    use Reduction::*;
    [
        (Sum, "sum"),
        (Max, "max"),
        (Min, "min"),
        (Prod, "prod"),
        (Land, "land"),
        (Lor, "lor"),
        (Lxor, "lxor"),
        (Band, "band"),
        (Bor, "bor"),
        (Bxor, "bxor"),
        (Minloc, "minloc"),
        (Maxloc, "maxloc"),
        (Replace, "replace"),
        (NoOp, "no_op"),
    ]
};

pub const COMBINERS: [&str; 16] = [
    "named",
    "dup",
    "contiguous",
    "vector",
    "hvector",
    "indexed",
    "hindexed",
    "indexed_block",
    "hindexed_block",
    "struct",
    "subarray",
    "darray",
    "f90_real",
    "f90_complex",
    "f90_integer",
    "resized",
];

impl Abi {
    pub const MPICH: Self = Self {
        family: Family::Mpich,
        verifies_buffers: false,
        handle_mask: u32::MAX as usize,
        any_source: -2,
        any_tag: -1,
        proc_null: -1,
        root: -3,
        in_place: usize::MAX,
        status_ignore: 1,
        status_size: 20,
        status_source: 8,
        status_count: CountLayout::Split(0),
        request_null: 0x2c00_0000,
        comm_world: 0x4400_0000,
        comm_self: 0x4400_0001,
        comm_null: 0x0400_0000,
        datatype_null: 0x0c00_0000,
        group_null: 0x0800_0000,
        group_empty: 0x4800_0000,
        op_null: 0x1800_0000,
        win_null: 0x2000_0000,
        file_null: 0,
        tag_ub: 0x6440_0001,
        assertions: Assertions { no_check: 1024, no_store: 2048, no_put: 4096, no_precede: 8192, no_succeed: 16384 },
        err_truncate: 14,
        err_in_status: 17,
        err_pending: 18,
        thread_levels: [0, 1, 2, 3],
        lock_exclusive: 234,
        topologies: [2, 1, 3],
        reductions: [
            0x5800_0003,
            0x5800_0001,
            0x5800_0002,
            0x5800_0004,
            0x5800_0005,
            0x5800_0007,
            0x5800_0009,
            0x5800_0006,
            0x5800_0008,
            0x5800_000a,
            0x5800_000b,
            0x5800_000c,
            0x5800_000d,
            0x5800_000e,
        ],
        combiners: [1, 2, 3, 4, 6, 7, 9, 10, 19, 12, 13, 14, 15, 16, 17, 18],
    };

    /// The standard leaves a status's private fields to each runtime, so `status_count` is filled in later.
    pub const STANDARD: Self = Self {
        family: Family::Standard,
        verifies_buffers: false,
        handle_mask: usize::MAX,
        any_source: -1,
        any_tag: -2,
        proc_null: -3,
        root: -4,
        in_place: 1,
        status_ignore: 0,
        status_size: 32,
        status_source: 0,
        status_count: CountLayout::Unknown,
        request_null: 0x180,
        comm_world: 0x101,
        comm_self: 0x102,
        comm_null: 0x100,
        datatype_null: 0x200,
        group_null: 0x108,
        group_empty: 0x109,
        op_null: 0x20,
        win_null: 0x110,
        file_null: 0x118,
        tag_ub: 501,
        assertions: Assertions { no_check: 1024, no_precede: 2048, no_put: 4096, no_store: 8192, no_succeed: 16384 },
        err_truncate: 15,
        err_in_status: 19,
        err_pending: 18,
        thread_levels: [0, 1024, 2048, 4096],
        lock_exclusive: 301,
        topologies: [211, 212, 213],
        reductions: [0x21, 0x23, 0x22, 0x24, 0x30, 0x31, 0x32, 0x28, 0x29, 0x2a, 0x38, 0x39, 0x3c, 0x3d],
        combiners: [101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116],
    };

    /// Its predefined handles are the addresses of variables, which [`Self::open_mpi`] fills in.
    pub const OPEN_MPI: Self = Self {
        family: Family::OpenMpi,
        any_tag: -1,
        proc_null: -2,
        status_size: 24,
        status_count: CountLayout::Whole,
        tag_ub: 0,
        assertions: Assertions { no_check: 1, no_precede: 2, no_put: 4, no_store: 8, no_succeed: 16 },
        err_in_status: 18,
        err_pending: 19,
        thread_levels: [0, 1, 2, 3],
        lock_exclusive: 1,
        topologies: [1, 2, 3],
        combiners: [0, 1, 2, 3, 5, 6, 8, 9, 18, 11, 12, 13, 14, 15, 16, 17],
        ..Self::STANDARD
    };

    pub fn open_mpi() -> Option<Self> {
        let variable = |name: &str| find_data(&CString::new(format!("ompi_{name}")).ok()?);
        Some(Self {
            comm_world: variable("mpi_comm_world")?,
            comm_self: variable("mpi_comm_self")?,
            comm_null: variable("mpi_comm_null")?,
            request_null: variable("request_null")?,
            datatype_null: variable("mpi_datatype_null")?,
            group_null: variable("mpi_group_null")?,
            group_empty: variable("mpi_group_empty")?,
            op_null: variable("mpi_op_null")?,
            win_null: variable("mpi_win_null")?,
            file_null: variable("mpi_file_null")?,
            reductions: REDUCTIONS.map(|(_, name)| variable(&format!("mpi_op_{name}")).unwrap_or(0)),
            ..Self::OPEN_MPI
        })
    }

    /// Whether it is the kind's null handle, or a null pointer in its place.
    pub fn is_null(&self, kind: HandleKind, handle: usize) -> bool {
        let null = match kind {
            HandleKind::Communicator => self.comm_null,
            HandleKind::Window => self.win_null,
            HandleKind::Datatype => self.datatype_null,
            HandleKind::Group => self.group_null,
            HandleKind::Operation => self.op_null,
            HandleKind::Request => self.request_null,
            HandleKind::File => self.file_null,
        };
        handle == null || handle == 0
    }

    /// The handle in an argument. A file is a pointer in every ABI.
    pub fn handle(&self, kind: HandleKind, word: usize) -> usize {
        if kind == HandleKind::File { word } else { word & self.handle_mask }
    }

    /// Whether the runtime can be asked about this datatype with no risk. An error in our question would go to the
    /// program's error handler, which by default ends the job.
    pub fn is_predefined_datatype(&self, handle: usize) -> bool {
        handle != self.datatype_null
            && match self.family {
                Family::OpenMpi => object_at(handle, |_| ()).is_some(),
                // Built-in types, and the pairs such as `MPI_DOUBLE_INT`.
                Family::Mpich => matches!(handle, 0x4c00_0001..=0x4c00_ffff | 0x8c00_0000..=0x8c00_0004),
                Family::Standard => matches!(handle, 0x201..=0x3ff),
            }
    }

    /// Element `index` of an array of handles.
    ///
    /// # Safety
    /// As for [`element`].
    #[inline(always)]
    pub unsafe fn handle_at(&self, array: usize, index: usize) -> usize {
        // Safety: the caller vouches for the element, and the family gives its width.
        unsafe {
            if self.family == Family::Mpich { element::<u32>(array, index) as usize } else { element(array, index) }
        }
    }

    /// Element `index` of an array of requests, with the null request as 0.
    ///
    /// # Safety
    /// The array has that element, or is null.
    #[inline(always)]
    pub unsafe fn request_at(&self, requests: RequestPtr, index: usize) -> u64 {
        // Safety: the caller vouches for it.
        let handle = unsafe { self.handle_at(requests.0, index) };
        if handle == self.request_null { 0 } else { handle as u64 }
    }

    #[inline(always)]
    pub fn rank_word(&self, rank: i32) -> u64 {
        (match rank {
            0.. => rank.into(),
            _ if rank == self.any_source => peer::ANY,
            _ if rank == self.proc_null => peer::NULL,
            _ if rank == self.root => peer::ROOT,
            _ => peer::INVALID,
        }) as u64
    }

    #[inline(always)]
    pub fn tag_word(&self, tag: i32) -> u64 {
        (match tag {
            0.. => tag.into(),
            _ if tag == self.any_tag => peer::ANY,
            _ => peer::INVALID,
        }) as u64
    }

    pub fn reduction_word(&self, op: usize) -> u64 {
        let position = self.reductions.iter().position(|&known| known == op & self.handle_mask);
        position.map_or(Reduction::User, |position| REDUCTIONS[position].0) as u64
    }
}

impl CountLayout {
    /// The message's bytes, and whether the operation was cancelled.
    ///
    /// # Safety
    /// `status` is the address of a status.
    #[inline(always)]
    pub unsafe fn read(self, status: usize) -> (u64, bool) {
        // Safety: each layout's offsets lie inside the statuses of the ABIs that it is used with.
        unsafe {
            match self {
                Self::Split(offset) => {
                    let [low, high] = element::<[u32; 2]>(status + offset, 0);
                    (u64::from(low) | u64::from(high >> 1) << 32, high & 1 == 1)
                }
                Self::Whole => (element(status + 16, 0), element::<i32>(status + 12, 0) != 0),
                Self::Unknown => (0, false),
            }
        }
    }
}
