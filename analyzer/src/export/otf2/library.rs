//! The functions of libotf2 3 that the export calls. The library is loaded at run time, so commtrace runs without it.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    io,
};

use libloading::Library;

use crate::error::Error;

/// Debian's name, and that of OTF2's own build.
const NAMES: [&str; 3] = ["libopen-trace-format2.so.10", "libotf2.so.10", "libotf2.so"];

pub(super) type Handle = *mut c_void;
pub(super) const UNDEFINED: u32 = u32::MAX;

/// `OTF2_FlushCallbacks`.
#[repr(C)]
pub(super) struct FlushCallbacks {
    pub before: extern "C" fn(Handle, u8, u64, Handle, bool) -> u8,
    pub after: Option<extern "C" fn(Handle, u8, u64) -> u64>,
}

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*) -> $result:ty;)*) => {
        pub(super) struct Otf2 {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: Library,
        }

        impl Otf2 {
            fn of(library: Library) -> Result<Self, libloading::Error> {
                // Safety: the types are those in OTF2 3's headers. Earlier versions lack some of the names.
                unsafe { Ok(Self { $($field: *library.get(concat!("OTF2_", $name))?,)* _library: library }) }
            }
        }
    };
}

functions! {
    describe = "Error_GetDescription"(c_int) -> *const c_char;
    open = "Archive_Open"(*const c_char, *const c_char, u8, u64, u64, u8, u8) -> Handle;
    close = "Archive_Close"(Handle) -> c_int;
    set_flush_callbacks = "Archive_SetFlushCallbacks"(Handle, *const FlushCallbacks, Handle) -> c_int;
    set_serial = "Archive_SetSerialCollectiveCallbacks"(Handle) -> c_int;
    set_creator = "Archive_SetCreator"(Handle, *const c_char) -> c_int;
    open_event_files = "Archive_OpenEvtFiles"(Handle) -> c_int;
    close_event_files = "Archive_CloseEvtFiles"(Handle) -> c_int;
    event_writer = "Archive_GetEvtWriter"(Handle, u64) -> Handle;
    close_event_writer = "Archive_CloseEvtWriter"(Handle, Handle) -> c_int;
    open_definition_files = "Archive_OpenDefFiles"(Handle) -> c_int;
    close_definition_files = "Archive_CloseDefFiles"(Handle) -> c_int;
    definition_writer = "Archive_GetDefWriter"(Handle, u64) -> Handle;
    close_definition_writer = "Archive_CloseDefWriter"(Handle, Handle) -> c_int;
    global_writer = "Archive_GetGlobalDefWriter"(Handle) -> Handle;

    enter = "EvtWriter_Enter"(Handle, Handle, u64, u32) -> c_int;
    leave = "EvtWriter_Leave"(Handle, Handle, u64, u32) -> c_int;
    send = "EvtWriter_MpiSend"(Handle, Handle, u64, u32, u32, u32, u64) -> c_int;
    isend = "EvtWriter_MpiIsend"(Handle, Handle, u64, u32, u32, u32, u64, u64) -> c_int;
    isend_complete = "EvtWriter_MpiIsendComplete"(Handle, Handle, u64, u64) -> c_int;
    irecv_request = "EvtWriter_MpiIrecvRequest"(Handle, Handle, u64, u64) -> c_int;
    recv = "EvtWriter_MpiRecv"(Handle, Handle, u64, u32, u32, u32, u64) -> c_int;
    irecv = "EvtWriter_MpiIrecv"(Handle, Handle, u64, u32, u32, u32, u64, u64) -> c_int;
    collective_begin = "EvtWriter_MpiCollectiveBegin"(Handle, Handle, u64) -> c_int;
    collective_end = "EvtWriter_MpiCollectiveEnd"(Handle, Handle, u64, u8, u32, u32, u64, u64) -> c_int;
    collective_request = "EvtWriter_NonBlockingCollectiveRequest"(Handle, Handle, u64, u64) -> c_int;
    collective_complete = "EvtWriter_NonBlockingCollectiveComplete"(Handle, Handle, u64, u8, u32, u32, u64, u64, u64) -> c_int;
    put = "EvtWriter_RmaPut"(Handle, Handle, u64, u32, u32, u64, u64) -> c_int;
    get = "EvtWriter_RmaGet"(Handle, Handle, u64, u32, u32, u64, u64) -> c_int;
    atomic = "EvtWriter_RmaAtomic"(Handle, Handle, u64, u32, u32, u8, u64, u64, u64) -> c_int;
    blocking_access_complete = "EvtWriter_RmaOpCompleteBlocking"(Handle, Handle, u64, u32, u64) -> c_int;
    access_complete = "EvtWriter_RmaOpCompleteNonBlocking"(Handle, Handle, u64, u32, u64) -> c_int;
    fence_begin = "EvtWriter_RmaCollectiveBegin"(Handle, Handle, u64) -> c_int;
    fence_end = "EvtWriter_RmaCollectiveEnd"(Handle, Handle, u64, u8, u32, u32, u32, u64, u64) -> c_int;
    lock = "EvtWriter_RmaRequestLock"(Handle, Handle, u64, u32, u32, u64, u8) -> c_int;
    unlock = "EvtWriter_RmaReleaseLock"(Handle, Handle, u64, u32, u32, u64) -> c_int;
    metric = "EvtWriter_Metric"(Handle, Handle, u64, u32, u8, *const u8, *const u64) -> c_int;
    measurement = "EvtWriter_MeasurementOnOff"(Handle, Handle, u64, u8) -> c_int;

    clock = "GlobalDefWriter_WriteClockProperties"(Handle, u64, u64, u64, u64) -> c_int;
    string = "GlobalDefWriter_WriteString"(Handle, u32, *const c_char) -> c_int;
    node = "GlobalDefWriter_WriteSystemTreeNode"(Handle, u32, u32, u32, u32) -> c_int;
    node_domain = "GlobalDefWriter_WriteSystemTreeNodeDomain"(Handle, u32, u8) -> c_int;
    location_group = "GlobalDefWriter_WriteLocationGroup"(Handle, u32, u32, u8, u32, u32) -> c_int;
    location = "GlobalDefWriter_WriteLocation"(Handle, u64, u32, u8, u64, u32) -> c_int;
    region = "GlobalDefWriter_WriteRegion"(Handle, u32, u32, u32, u32, u8, u8, u32, u32, u32, u32) -> c_int;
    group = "GlobalDefWriter_WriteGroup"(Handle, u32, u32, u8, u8, u32, u32, *const u64) -> c_int;
    communicator = "GlobalDefWriter_WriteComm"(Handle, u32, u32, u32, u32, u32) -> c_int;
    intercommunicator = "GlobalDefWriter_WriteInterComm"(Handle, u32, u32, u32, u32, u32, u32) -> c_int;
    window = "GlobalDefWriter_WriteRmaWin"(Handle, u32, u32, u32, u32) -> c_int;
    metric_member = "GlobalDefWriter_WriteMetricMember"(Handle, u32, u32, u32, u8, u8, u8, u8, i64, u32) -> c_int;
    metric_class = "GlobalDefWriter_WriteMetricClass"(Handle, u32, u8, *const u32, u8, u8) -> c_int;
}

impl Otf2 {
    pub(super) fn load() -> Result<Self, Error> {
        // Safety: loading libotf2 runs no code that depends on this process's state.
        let load = |name| Self::of(unsafe { Library::new(name) }.ok()?).ok();
        NAMES.into_iter().find_map(load).ok_or(Error::NoOtf2)
    }

    pub(super) fn check(&self, code: c_int) -> io::Result<()> {
        // Safety: it returns a static string for any code.
        let describe = || unsafe { CStr::from_ptr((self.describe)(code)) }.to_string_lossy();
        if code == 0 { Ok(()) } else { Err(io::Error::other(format!("libotf2: {}", describe()))) }
    }
}
