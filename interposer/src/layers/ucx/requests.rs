//! What the program does with requests and generic datatypes. Its questions about a request are not recorded.

use std::sync::atomic::Ordering;

use commtrace_format::Action;

use super::{
    abi::{DatatypeOperations, PACKED_SIZE_OPERATION, Status, TagInfo},
    begin,
    library::route,
    posting::{WATCHES, complete},
    relay::{Kind, Relay},
    spec,
};
use crate::{
    layers::CallbackScope,
    link::{
        Entry, Spec,
        ask::call,
        table::{Real, address_of, read, word_wrappers},
    },
};

static CANCEL: Spec = spec(Action::Local, "worker request", "error");
static FREE: Spec = spec(Action::Release, "request", "error");
static WAIT: Spec = spec(Action::Synchronise, "worker", "error found");
static UNRECORDED: Spec = spec(Action::Local, "", "");

word_wrappers! {
    [ucp_request_check_status] UNRECORDED (request: "void *") -> "ucs_status_t" [] => check(request);
    [ucp_request_test ucp_tag_recv_request_test] UNRECORDED (request: "void *", info: "ucp_tag_recv_info_t *")
        -> "ucs_status_t" [] => check(request);
    [ucp_stream_recv_request_test] UNRECORDED (request: "void *", length: "size_t *") -> "ucs_status_t" [] => check(request);
    [ucp_request_is_completed] UNRECORDED (request: "void *") -> "int" [] => check_completed(request);
    [ucp_request_cancel] CANCEL (worker: "ucp_worker_h", request: "void *") -> "void" [] => cancel(worker, request);
    [ucp_request_free] FREE (request: "void *") -> "void" [] => free(request);
    [ucp_request_release] FREE (request: "void *") -> "void" [] => release(request);
    [ucp_worker_wait] WAIT (worker: "ucp_worker_h") -> "ucs_status_t" [] => wait(worker);
    [ucp_dt_create_generic] UNRECORDED (ops: "ucp_generic_dt_ops_t *", context: "void *", datatype: "ucp_datatype_t *")
        -> "ucs_status_t" [ops] => create_datatype(ops);
}

#[inline(always)]
fn check(_: Entry, real: impl Real<0>, request: usize) -> usize {
    let status = real([]);
    if Status::of(status) != Status::IN_PROGRESS {
        stop_watching(request);
    }
    status
}

fn check_completed(_: Entry, real: impl Real<0>, request: usize) -> usize {
    let is_completed = real([]);
    if is_completed as u32 != 0 {
        stop_watching(request);
    }
    is_completed
}

/// Records the completion of a request that is over, if no callback has.
#[inline(always)]
fn stop_watching(request: usize) {
    if WATCHES.load(Ordering::Relaxed) {
        ask_outcome(request);
    }
}

#[inline(never)]
fn ask_outcome(request: usize) {
    let Some(kind) = CallbackScope::resume().and_then(|mut scope| scope.layers().ucx.watched.remove(&request)) else {
        return;
    };
    let mut info = TagInfo::default();
    // Safety: the request is alive, and of the kind that each function is for.
    let status = unsafe {
        match kind {
            Kind::Tagged => call!("ucp_tag_recv_request_test", request, &raw mut info),
            Kind::Sized => call!("ucp_stream_recv_request_test", request, &raw mut info.length),
            _ => call!("ucp_request_check_status", request),
        }
    };
    if let Some(status) = status {
        complete(None, request, Status::of(status), kind.is_receive().then_some(info));
    }
}

/// The request's callback tells whether it was withdrawn.
fn cancel(entry: Entry, real: impl Real<0>, worker: usize, request: usize) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    let args = [recording.layers().ucx.worker(worker).word(), request as u64];
    recording.record(&args, || real([]), |_| Some([]))
}

/// Recorded only where it takes away the callback of a request that is still in progress.
#[inline(always)]
fn free(entry: Entry, real: impl Real<0>, request: usize) -> usize {
    // Safety: the request is alive until the real function is called.
    if unsafe { call!("ucp_request_check_status", request) }.map(Status::of) == Some(Status::IN_PROGRESS) {
        return free_early(entry, &real, request);
    }
    stop_watching(request);
    real([])
}

#[cold]
fn free_early(entry: Entry, real: &dyn Real<0>, request: usize) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    recording.layers().ucx.watched.remove(&request);
    recording.record(&[request as u64], || real([]), |_| Some([]))
}

/// It leaves the callback in place, so it is the end only of a request that has none.
fn release(entry: Entry, real: impl Real<0>, request: usize) -> usize {
    let is_watched =
        || CallbackScope::resume().is_some_and(|mut scope| scope.layers().ucx.watched.contains_key(&request));
    if WATCHES.load(Ordering::Relaxed) && is_watched() { free(entry, real, request) } else { real([]) }
}

/// It is part of a progress loop, so its calls fold as failed polls do.
fn wait(entry: Entry, real: impl Real<0>, worker: usize) -> usize {
    let Some(mut recording) = begin(entry).filter(|recording| !recording.is_inner()) else { return real([]) };
    let args = [recording.layers().ucx.worker(worker).word()];
    recording.record(&args, || real([]), |status| Some([Status::of(status).error()]).filter(|error| *error != [0]))
}

fn create_datatype(_: Entry, real: impl Real<1>, given: usize) -> usize {
    // Safety: it is the call's table of functions, of which UCX keeps a copy.
    let mut operations: DatatypeOperations = unsafe { read(given) };
    let packed_size = &mut operations[PACKED_SIZE_OPERATION];
    if let Some(relay) = (*packed_size != 0).then(|| Relay::to(*packed_size, Kind::PackedSize)).flatten() {
        *packed_size = relay.address();
    }
    real([address_of(&mut operations)])
}
