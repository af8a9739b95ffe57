//! Constants and layouts of `nccl.h`.

use commtrace_format::Reduction;

pub const INVALID_USAGE: u32 = 5;
pub const IN_PROGRESS: u32 = 7;
pub const NO_COLOR: i32 = -1;

pub const DATATYPES: [(&str, u64); 12] = [
    ("ncclInt8", 1),
    ("ncclUint8", 1),
    ("ncclInt32", 4),
    ("ncclUint32", 4),
    ("ncclInt64", 8),
    ("ncclUint64", 8),
    ("ncclFloat16", 2),
    ("ncclFloat32", 4),
    ("ncclFloat64", 8),
    ("ncclBfloat16", 2),
    ("ncclFloat8e4m3", 1),
    ("ncclFloat8e5m2", 1),
];

pub const REDUCTIONS: [Reduction; 5] =
    [Reduction::Sum, Reduction::Prod, Reduction::Max, Reduction::Min, Reduction::Avg];

/// It is passed by value.
#[derive(Clone, Copy, Hash)]
#[repr(C)]
pub struct UniqueId([u8; 128]);

/// `ncclConfig_t`, which starts with its size.
pub mod config {
    pub const VERSION: usize = 12;
    pub const NAME: usize = 48;
    pub const FIRST_VERSION_WITH_NAME: u32 = 22700;
}

/// `ncclWaitSignalDesc_t`.
pub mod wait {
    pub const SIZE: usize = 16;
    pub const COUNT: usize = 0;
    pub const PEER: usize = 4;
}
