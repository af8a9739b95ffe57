//! What the recorder learns of a program's mistakes with MPI, beyond the words of its calls.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{LocationId, Site, Ticks};

/// A call of a function that need not be recorded.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallSite {
    pub function: String,
    pub site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
pub enum HandleKind {
    Communicator,
    Window,
    Datatype,
    Group,
    Operation,
    #[strum(serialize = "persistent request")]
    Request,
    File,
}

/// Written once for each thread, site and fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Misuse {
    pub call: CallSite,
    pub at: Ticks,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    NegativeCount(i64),
    /// An array of counts or displacements that MPI reads.
    NullArray,
    /// By the parameter's name. It is a fault only if the call fails, since some may be null.
    NullPointer(String),
    NullHandle(HandleKind),
    /// With the call that freed it.
    FreedHandle(HandleKind, CallSite),
    /// With the call that made the datatype.
    Uncommitted(CallSite),
    BeforeInit,
    AfterFinalize,
    /// The thread level allows calls only on the thread that started MPI.
    WrongThread,
    /// With the call that completed the operation.
    ChangedBuffer(CallSite),
    ReturnedError {
        class: String,
        /// The x86-64 instructions that the call returned to, or nothing.
        code_after: Vec<u8>,
        /// The program has made an error handler.
        has_own_handler: bool,
    },
}

/// The handles that one site has made and that are not freed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub kind: HandleKind,
    pub call: CallSite,
    pub made: u64,
    pub open: u64,
    /// When the first was made.
    pub at: Ticks,
    /// MPI has ended. Otherwise it has raised an error, perhaps for lack of handles.
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "UPPERCASE", prefix = "MPI_THREAD_")]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// The values that differ between MPI libraries, and that the words of calls are judged by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MpiEnvironment {
    pub thread_level: ThreadLevel,
    pub max_tag: u64,
    pub assertions: Assertions,
}

/// The bits of `MPI_MODE_NOCHECK` and its kin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assertions {
    pub no_check: u64,
    pub no_store: u64,
    pub no_put: u64,
    pub no_precede: u64,
    pub no_succeed: u64,
}

/// What a thread's trailer says of the call in which its process may have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastCall {
    pub location: LocationId,
    /// The function that the thread is inside, if that leaves no record.
    pub unrecorded: Option<CallSite>,
    /// The class of the last error that MPI raised on the thread. Without one, the thread crashed.
    pub failure: Option<(Option<String>, Ticks)>,
}
