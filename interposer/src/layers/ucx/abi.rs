//! The parts of UCX's headers that we rely on. A structure may be longer than it is here, and its mask says which
//! fields exist.

use std::mem::{MaybeUninit, offset_of};

use commtrace_format::Outcome;

use crate::link::table::read;

/// `ucs_status_t`, which is one byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(pub i8);

impl Status {
    pub const OK: Self = Self(0);
    pub const IN_PROGRESS: Self = Self(1);
    pub const TRUNCATED: Self = Self(-9);
    pub const CANCELLED: Self = Self(-16);
    pub const UNSUPPORTED: Self = Self(-22);
    pub const LAST: Self = Self(-100);

    #[inline(always)]
    pub fn of(word: usize) -> Self {
        Self(word as i8)
    }

    /// Reads a `ucs_status_ptr_t`, which is a request while the operation is in progress.
    #[inline(always)]
    pub fn of_pointer(word: usize) -> Self {
        if word == 0 || word >= Self::LAST.0 as usize { Self::of(word) } else { Self::IN_PROGRESS }
    }

    #[inline(always)]
    pub fn error(self) -> u64 {
        self.0.min(0) as u64
    }

    #[inline(always)]
    pub fn outcome(self) -> Outcome {
        match self {
            Self::OK => Outcome::Done,
            Self::CANCELLED => Outcome::Cancelled,
            Self::TRUNCATED => Outcome::Truncated,
            _ => Outcome::Failed,
        }
    }
}

/// The bits of [`RequestParam::mask`].
pub mod op {
    pub const REQUEST: u32 = 1;
    pub const CALLBACK: u32 = 1 << 1;
    pub const DATATYPE: u32 = 1 << 3;
    pub const MEMORY_TYPE: u32 = 1 << 6;
    pub const RECV_INFO: u32 = 1 << 7;
    pub const MEMH: u32 = 1 << 8;
    pub const NO_IMM_CMPL: u32 = 1 << 16;
    pub const FAST_CMPL: u32 = 1 << 17;
    pub const MULTI_SEND: u32 = 1 << 19;
    pub const KNOWN: u32 = (2 * MEMH - 1) | (2 * MULTI_SEND - NO_IMM_CMPL);
}

pub mod datatype {
    pub const CONTIG: u64 = 0;
    pub const IOV: u64 = 2;
    pub const GENERIC: u64 = 7;
    pub const CLASS_MASK: u64 = 7;
    pub const SHIFT: u32 = 3;
    pub const BYTE: u64 = 1 << SHIFT;
}

pub const MEMORY_TYPE_HOST: u32 = 0;
/// CUDA's and ROCm's. Later numbers differ between versions.
pub const MEMORY_TYPES_OF_DEVICES: std::ops::RangeInclusive<u32> = 1..=4;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RequestParam {
    pub mask: u32,
    pub flags: MaybeUninit<u32>,
    pub request: MaybeUninit<usize>,
    pub callback: MaybeUninit<usize>,
    pub datatype: MaybeUninit<u64>,
    pub user_data: MaybeUninit<usize>,
    pub reply_buffer: MaybeUninit<usize>,
    pub memory_type: MaybeUninit<u32>,
    pub recv_info: MaybeUninit<usize>,
    pub memh: MaybeUninit<usize>,
}

impl RequestParam {
    #[inline(always)]
    pub fn empty() -> Self {
        let unset = MaybeUninit::uninit();
        Self {
            mask: 0,
            flags: MaybeUninit::uninit(),
            request: unset,
            callback: unset,
            datatype: MaybeUninit::uninit(),
            user_data: unset,
            reply_buffer: unset,
            memory_type: MaybeUninit::uninit(),
            recv_info: unset,
            memh: unset,
        }
    }

    /// The first fields are copied whatever the mask says, since UCX reads some of them so.
    ///
    /// # Safety
    /// `address` is that of a `ucp_request_param_t`, of any version.
    #[inline(always)]
    pub unsafe fn copy_of(address: usize) -> Self {
        let given = std::ptr::with_exposed_provenance::<Self>(address);
        // Safety: every version has the fields up to `reply_buffer`, and a later one if its bit is set. Field by field,
        // since a wide load of words that were just stored stalls.
        unsafe {
            let mask = (&raw const (*given).mask).read_volatile();
            let mut copy = Self {
                mask,
                flags: (&raw const (*given).flags).read_volatile(),
                request: (&raw const (*given).request).read_volatile(),
                callback: (&raw const (*given).callback).read_volatile(),
                datatype: (&raw const (*given).datatype).read_volatile(),
                user_data: (&raw const (*given).user_data).read_volatile(),
                reply_buffer: (&raw const (*given).reply_buffer).read_volatile(),
                ..Self::empty()
            };
            if mask & op::MEMORY_TYPE != 0 {
                copy.memory_type = (*given).memory_type;
            }
            if mask & op::RECV_INFO != 0 {
                copy.recv_info = (*given).recv_info;
            }
            if mask & op::MEMH != 0 {
                copy.memh = (*given).memh;
            }
            copy
        }
    }

    /// The datatype, the callback, and the mask with the memory type above it. What the mask does not name is 0.
    ///
    /// # Safety
    /// As for [`Self::copy_of`].
    #[inline(always)]
    pub unsafe fn key_of(address: usize) -> [usize; 3] {
        // Safety: only fields are read that the mask names.
        unsafe {
            let mask: u32 = read(address);
            let word = |bit, offset| if mask & bit != 0 { read::<usize>(address + offset) } else { 0 };
            let memory =
                if mask & op::MEMORY_TYPE != 0 { read::<u32>(address + offset_of!(Self, memory_type)) } else { 0 };
            let mask = mask as usize | (memory as usize) << 32;
            [word(op::DATATYPE, offset_of!(Self, datatype)), word(op::CALLBACK, offset_of!(Self, callback)), mask]
        }
    }

    #[inline(always)]
    pub fn has(&self, any_of: u32) -> bool {
        self.mask & any_of != 0
    }

    /// A field's value, if the mask has its bit.
    #[inline(always)]
    pub fn get<T>(&self, bit: u32, field: MaybeUninit<T>) -> Option<T> {
        // Safety: the caller of UCX has set each field that its mask names.
        self.has(bit).then(|| unsafe { field.assume_init() })
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TagInfo {
    pub tag: u64,
    pub length: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Iov {
    pub buffer: usize,
    pub length: u64,
}

/// A field of a structure whose first word is its mask.
#[derive(Clone, Copy)]
pub struct Masked {
    pub bit: u64,
    pub offset: usize,
}

impl Masked {
    /// # Safety
    /// `structure` is the address of the structure that this field belongs to, and the field is a `T`.
    pub unsafe fn get<T: Copy>(self, structure: usize) -> Option<T> {
        // Safety: the caller vouches for the structure, which has the field if its bit is set.
        unsafe { (read::<u64>(structure) & self.bit != 0).then(|| read(structure + self.offset)) }
    }

    /// Gives `query` a structure that asks for this field, and reads the answer.
    ///
    /// # Safety
    /// `query` fills in the structure that this field belongs to, and returns a status. The field is a `T`.
    pub unsafe fn ask<T: Copy>(self, query: impl FnOnce(usize) -> Option<usize>) -> Option<T> {
        let mut words = [0u64; MAX_QUERY_WORDS];
        words[0] = self.bit;
        let structure = words.as_mut_ptr().expose_provenance();
        // Safety: the field lies within the words.
        (Status::of(query(structure)?) == Status::OK).then(|| unsafe { read(structure + self.offset) })
    }
}

pub const MAX_QUERY_WORDS: usize = 64;

const fn field(bit: u32, offset: usize) -> Masked {
    Masked { bit: 1 << bit, offset }
}

pub const CONTEXT_FEATURES: Masked = field(0, 8);
pub const FEATURE_TAG: u64 = 1;
pub const PRINT_CONFIG: u32 = 1;
pub const CONTEXT_TAG_SENDER_MASK: Masked = field(4, 40);
pub const WORKER_THREAD_MODE: Masked = field(0, 8);
pub const ADDRESS_UID: Masked = field(0, 8);
pub const ENDPOINT_ADDRESS: Masked = field(0, 8);
pub const ENDPOINT_SOCKET: Masked = field(4, 56);
pub const ENDPOINT_REQUEST: Masked = field(6, 72);
pub const ENDPOINT_LOCAL_SOCKET: Masked = field(1, 40);
pub const ENDPOINT_REMOTE_SOCKET: Masked = field(2, 168);
pub const REQUEST_CLIENT_SOCKET: Masked = field(0, 8);
pub const MEMORY_ADDRESS: Masked = field(0, 8);
pub const MEMORY_LENGTH: Masked = field(1, 16);
pub const ARRIVAL_REPLY_ENDPOINT: Masked = field(0, 8);
pub const STREAM_POLL_ENTRY_SIZE: usize = 40;

/// `ucs_thread_mode_t`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Threading {
    Single,
    Serialized,
    #[default]
    Multi,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct HandlerParam {
    pub mask: u64,
    pub id: u32,
    pub flags: MaybeUninit<u32>,
    pub callback: usize,
    pub argument: MaybeUninit<usize>,
}

impl HandlerParam {
    pub const ID: u64 = 1;
    pub const CALLBACK: u64 = 1 << 2;
    pub const ARGUMENT: u64 = 1 << 3;
    pub const KNOWN: u64 = 2 * Self::ARGUMENT - 1;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListenerParams {
    pub mask: u64,
    pub socket: MaybeUninit<[usize; 2]>,
    pub accept_callback: usize,
    pub accept_argument: usize,
}

impl ListenerParams {
    pub const SOCKET: u64 = 1;
    pub const ACCEPT_HANDLER: u64 = 1 << 1;
}

/// `ucp_generic_dt_ops_t` is six functions.
pub type DatatypeOperations = [usize; 6];
pub const PACKED_SIZE_OPERATION: usize = 2;
