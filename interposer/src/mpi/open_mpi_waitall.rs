//! Statuses for an `MPI_Waitall` that ignores them, under Open MPI 5 and 6.
//!
//! Those overlook a failed request when statuses are ignored and nothing else is pending. Passing ours to `MPI_Waitall`
//! would turn that into an error, which by default ends the job. So the call goes on as the program made it, and ours
//! are put in one level down, where the error handler has yet to be called.

use std::{
    cell::Cell,
    ffi::c_int,
    sync::atomic::{AtomicUsize, Ordering},
};

use once_cell::race::OnceBool;

use super::{
    abi::{Abi, Family},
    parameters::{RequestPtr, Statuses},
    runtime,
};
use crate::{
    link::{ask::call_with_words, find_data},
    shield::shielded,
};

/// The place of `req_wait_all` in `ompi_request_functions`, in `ompi/request/request.h`.
const WAIT_ALL: usize = 6;

static REAL: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
struct Wanted {
    requests: usize,
    statuses: usize,
}

thread_local!(static WANTED: Cell<Option<Wanted>> = const { Cell::new(None) });

/// Whether [`with_statuses`] is to be used. The runtime has started.
#[inline(always)]
pub fn applies(abi: &Abi) -> bool {
    static APPLIES: OnceBool = OnceBool::new();
    abi.family == Family::OpenMpi && APPLIES.get_or_init(|| shielded(install).flatten().is_some())
}

fn install() -> Option<()> {
    let version = runtime::library_version();
    ["Open MPI v5.", "Open MPI v6."].iter().find(|start| version.starts_with(*start))?;
    let table = std::ptr::with_exposed_provenance_mut::<usize>(find_data(c"ompi_request_functions")?);
    // Safety: the table is a writable list of eight functions, which the runtime's own components replace too.
    let slot = unsafe { AtomicUsize::from_ptr(table.add(WAIT_ALL)) };
    if REAL.compare_exchange(0, slot.load(Ordering::Acquire), Ordering::AcqRel, Ordering::Acquire).is_ok() {
        slot.store(wait_all as *const () as usize, Ordering::Release);
    }
    Some(())
}

/// Runs an `MPI_Waitall` that ignores its statuses, and has them written to `statuses` all the same.
#[inline(always)]
pub fn with_statuses(requests: RequestPtr, statuses: Statuses, real: impl FnOnce() -> c_int) -> c_int {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            WANTED.set(None);
        }
    }
    WANTED.set(Some(Wanted { requests: requests.0, statuses: statuses.0 }));
    let _reset = Reset;
    real()
}

unsafe extern "C-unwind" fn wait_all(count: usize, requests: usize, given: usize) -> c_int {
    // Safety: it is the runtime's own function, with the runtime's arguments or with room for `count` statuses.
    let real =
        |statuses| unsafe { call_with_words(REAL.load(Ordering::Acquire), [count, requests, statuses]) } as c_int;
    let wanted = WANTED.take().filter(|wanted| given == 0 && wanted.requests == requests);
    let Some((Wanted { statuses, .. }, abi)) = wanted.zip(runtime::detected_abi()) else { return real(given) };
    let code = real(statuses);
    // Safety: the runtime has filled in each status's error.
    let is_pending = |index| unsafe { abi.status_error(Statuses(statuses), index) } == abi.err_pending;
    // A failed request stays in the array, so with nothing pending a second look tells at once what the runtime makes of it.
    if code == 0 || (0..count).any(is_pending) { code } else { real(given) }
}
