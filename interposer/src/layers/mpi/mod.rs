//! The MPI layer, for Open MPI, the MPICH family and the standard ABI alike.

#[macro_use]
mod table;

mod abi;
mod amounts;
mod collectives;
mod communicators;
mod completion;
mod context;
mod datatypes;
mod errors;
mod file_io;
mod groups;
mod handles;
mod hot;
mod lifecycle;
mod misuse;
mod one_sided;
mod open_mpi_waitall;
mod parameters;
mod persistent;
mod point_to_point;
mod request_lists;
mod runtime;
mod status;
mod unrecorded;
mod verification;

#[cfg(test)]
mod header_test;

use commtrace_format::{Action, Layer};
pub use lifecycle::adopt_running;

use crate::{link::Spec, sys::HandleCache};

const fn spec(action: Action, args: &'static str, results: &'static str) -> Spec {
    Spec::new(Layer::Mpi, action, args, results)
}

/// What one thread keeps so that its calls take no lock and allocate nothing.
#[derive(Default)]
pub struct ThreadState {
    groups: HandleCache<groups::GroupInfo>,
    datatypes: HandleCache<datatypes::TypeInfo>,
    prepared: HandleCache<persistent::Prepared>,
    /// The handles that are neither null nor freed.
    usable: HandleCache<bool>,
    /// Hashes of the faults that it has told of, each with its site.
    told: HandleCache<bool>,
    scratch: context::Scratch,
}

impl ThreadState {
    pub fn forget_handles(&mut self) {
        self.groups.clear();
        self.datatypes.clear();
        self.prepared.clear();
        self.usable.clear();
    }

    /// A reader does not follow them through a pause.
    pub fn forget_request_lists(&mut self) {
        self.scratch.lists = None;
    }
}
