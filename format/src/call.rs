//! A call, as it is read back.

use serde::{Deserialize, Serialize};

use crate::{FunctionId, ModuleId, RequestLists, Ticks};

/// Where a call returns to: an address in a module's file, or in memory if the module is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    pub module: ModuleId,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    pub function: FunctionId,
    pub site: Site,
    pub thread: u32,
    /// How many calls enclose this one.
    pub depth: u32,
    pub begin: Ticks,
    /// For a call that never returned, the last time that its location recorded.
    pub end: Ticks,
    pub returned: bool,
    /// More than 1 for failed polls that were counted together.
    pub count: u64,
    /// Time inside the call, which for counted polls leaves out the time between them.
    pub busy: Ticks,
    pub args: &'a [u64],
    pub results: &'a [u64],
    /// The location's, as they were when the call ended.
    pub request_lists: &'a RequestLists,
}
