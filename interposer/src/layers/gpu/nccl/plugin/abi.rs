//! NCCL's profiler interface, versions 4 to 6. No package has its headers, so this follows NCCL's source.

use std::ffi::{c_char, c_int};

/// A context, or an event's handle. NCCL only hands them back.
pub type Handle = usize;

/// The parameters of `init` differ between versions.
#[repr(C)]
pub struct Table {
    pub name: *const c_char,
    pub init: unsafe extern "C" fn(*mut Handle, usize, usize, usize, usize, usize, usize, usize) -> c_int,
    pub start: unsafe extern "C" fn(Handle, *mut Handle, *const Descriptor) -> c_int,
    pub stop: unsafe extern "C" fn(Handle) -> c_int,
    pub update: unsafe extern "C" fn(Handle, c_int, *const u64) -> c_int,
    pub finalize: unsafe extern "C" fn(Handle) -> c_int,
}

// Safety: the name is a constant string.
unsafe impl Sync for Table {}

/// Details follow it, by its kind.
#[repr(C)]
pub struct Descriptor {
    /// Only the first byte counts in version 4.
    pub kind: u64,
    pub parent: Handle,
    pub rank: u32,
}

pub const fn descriptor_size(version: u32) -> usize {
    if version == 4 { 104 } else { 112 }
}

/// The kinds of events, which are also the bits of the mask.
pub mod kind {
    pub const GROUP: u32 = 1;
    pub const COLLECTIVE: u32 = 1 << 1;
    pub const MESSAGE: u32 = 1 << 2;
    pub const PROXY_OPERATION: u32 = 1 << 3;
    pub const PROXY_STEP: u32 = 1 << 4;
    pub const PROXY_CONTROL: u32 = 1 << 5;
    pub const CHANNEL: u32 = 1 << 6;
    pub const NETWORK: u32 = 1 << 7;
    pub const GROUP_CALL: u32 = 1 << 8;
    pub const COLLECTIVE_CALL: u32 = 1 << 9;
    pub const MESSAGE_CALL: u32 = 1 << 10;
    pub const KERNEL_LAUNCH: u32 = 1 << 11;
    /// The copy engine's three, in version 6.
    pub const COPY_ENGINE: u32 = 7 << 12;

    /// The mask with the parents of its events, which NCCL sends unasked.
    pub fn with_parents(mask: u32) -> u32 {
        let parents = [
            (NETWORK, PROXY_STEP),
            (PROXY_STEP, PROXY_OPERATION),
            (PROXY_OPERATION | CHANNEL, COLLECTIVE | MESSAGE),
            (COLLECTIVE | MESSAGE, GROUP),
            (COLLECTIVE | COPY_ENGINE, COLLECTIVE_CALL),
            (MESSAGE, MESSAGE_CALL),
            (GROUP | COLLECTIVE_CALL | MESSAGE_CALL | KERNEL_LAUNCH, GROUP_CALL),
        ];
        parents
            .into_iter()
            .fold(mask, |mask, (children, parents)| if mask & children != 0 { mask | parents } else { mask })
    }
}

pub mod collective {
    pub const FUNCTION: usize = 32;
    pub const BUFFERS: usize = 40;
    pub const COUNT: usize = 56;
    pub const ROOT: usize = 64;
    pub const DATATYPE: usize = 72;
    pub const CHANNELS: usize = 80;
    pub const ALGORITHM: usize = 88;
    pub const PROTOCOL: usize = 96;
    pub const GROUP: usize = 104;
    /// In the event for the call.
    pub const CALLED_FUNCTION: usize = 24;
    pub const IS_CAPTURED: usize = 64;
}

pub mod message {
    pub const FUNCTION: usize = 24;
    pub const BUFFER: usize = 32;
    pub const DATATYPE: usize = 40;
    pub const COUNT: usize = 48;
    pub const PEER: usize = 56;
    pub const CHANNELS: usize = 60;
    pub const GROUP: usize = 64;
    /// In the event for the call.
    pub const IS_CAPTURED: usize = 56;
}

pub mod proxy {
    pub const PID: usize = 24;
    pub const CHANNEL: usize = 28;
    pub const PEER: usize = 32;
    pub const STEPS: usize = 36;
    pub const CHUNK_SIZE: usize = 40;
    pub const IS_SEND: usize = 44;
    /// In the event for a step.
    pub const STEP: usize = 24;
}

pub mod network {
    pub const ID: usize = 24;
    pub const DATA: usize = 32;
    /// The id of each of NCCL's own transports, its name, and where its data has the length. That data starts with a 1.
    pub const TRANSPORTS: [(u32, &str, usize); 2] = [(1 << 16 | 1, "verbs", 32), (2 << 16 | 1, "socket", 16)];
}

pub const CHANNEL_TIMER: usize = 32;
/// The state that comes with a channel's last timer.
pub const CHANNEL_STOPPED: c_int = 22;

/// The name of a state, and whether it comes with a number of bytes.
pub fn state(number: c_int) -> Option<(&'static str, bool)> {
    Some(match number {
        8 => ("send: waiting for the GPU", true),
        20 => ("send: waiting for the peer", true),
        9 => ("send: on the network", true),
        10 => ("receive: on the network", true),
        11 => ("receive: flushing", true),
        12 => ("receive: waiting for the GPU", true),
        13 => ("idle", false),
        14 => ("active", false),
        15 => ("sleep", false),
        16 => ("wake-up", false),
        17 => ("append", false),
        18 => ("append end", false),
        19 => ("in progress", false),
        21 => ("update", false),
        _ => return None,
    })
}
