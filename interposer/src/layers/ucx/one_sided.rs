//! Puts, gets and atomics, and the calls that order or await them.

use commtrace_format::{Action, Pattern};

use super::{
    POSTED,
    abi::{MEMORY_ADDRESS, MEMORY_LENGTH},
    begin,
    library::route,
    options::{Form, Operation, RequestOptions, of_bytes},
    posting::{fast_path, post, record},
    relay::Kind,
    spec,
};
use crate::link::{
    Entry, Spec,
    table::{Real, word_wrappers},
};

static PUT: Spec = spec(Action::Put, "endpoint address buffer bytes mode", POSTED);
static GET_LATER: Spec = PUT.with(Action::Get, POSTED);
static GET: Spec = GET_LATER.with_pattern(Pattern::Blocking);
static ATOMIC: Spec = PUT.with(Action::Atomic, POSTED);
static ON_ENDPOINT: Spec = spec(Action::Synchronise, "endpoint", POSTED).with_pattern(Pattern::Flush);
static FENCE: Spec = spec(Action::Synchronise, "worker", POSTED);
static ON_WORKER: Spec = FENCE.with_pattern(Pattern::Flush);
static MAP: Spec = spec(Action::Local, "buffer size", "error");
static UNMAP: Spec = spec(Action::Local, "", "error");

word_wrappers! {
    [ucp_put_nbx] PUT
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", at: "uint64_t", key: "ucp_rkey_h", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => access(accessing(ep, at, buffer, count), Form::Param(param)), first access_fast_path;
    [ucp_get_nbx] GET
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", at: "uint64_t", key: "ucp_rkey_h", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => access(accessing(ep, at, buffer, count), Form::Param(param)), first access_fast_path;
    [ucp_put_nb] PUT
        (ep: "ucp_ep_h", buffer: "void *", length: "size_t", at: "uint64_t", key: "ucp_rkey_h", cb: "ucp_send_callback_t")
        -> "ucs_status_ptr_t" [cb] => access(accessing(ep, at, buffer, length), of_bytes(cb)), first access_fast_path;
    [ucp_get_nb] GET
        (ep: "ucp_ep_h", buffer: "void *", length: "size_t", at: "uint64_t", key: "ucp_rkey_h", cb: "ucp_send_callback_t")
        -> "ucs_status_ptr_t" [cb] => access(accessing(ep, at, buffer, length), of_bytes(cb)), first access_fast_path;
    [ucp_put_nbi ucp_put] PUT (ep: "ucp_ep_h", buffer: "void *", length: "size_t", at: "uint64_t", key: "ucp_rkey_h")
        -> "ucs_status_t" [] => access_without_request(ep, at, buffer, length);
    [ucp_get_nbi] GET_LATER (ep: "ucp_ep_h", buffer: "void *", length: "size_t", at: "uint64_t", key: "ucp_rkey_h")
        -> "ucs_status_t" [] => access_without_request(ep, at, buffer, length);
    [ucp_get] GET (ep: "ucp_ep_h", buffer: "void *", length: "size_t", at: "uint64_t", key: "ucp_rkey_h")
        -> "ucs_status_t" [] => access_without_request(ep, at, buffer, length);

    [ucp_atomic_op_nbx] ATOMIC (
        ep: "ucp_ep_h", op: "ucp_atomic_op_t", buffer: "void *", count: "size_t", at: "uint64_t", key: "ucp_rkey_h",
        param: "ucp_request_param_t *"
    ) -> "ucs_status_ptr_t" [param] => access(accessing(ep, at, buffer, count), Form::Param(param)), first access_fast_path;
    [ucp_atomic_fetch_nb] ATOMIC (
        ep: "ucp_ep_h", op: "ucp_atomic_fetch_op_t", value: "uint64_t", result: "void *", size: "size_t", at: "uint64_t",
        key: "ucp_rkey_h", cb: "ucp_send_callback_t"
    ) -> "ucs_status_ptr_t" [cb] => access(accessing(ep, at, result, size), of_bytes(cb)), first access_fast_path;
    [ucp_atomic_post] ATOMIC
        (ep: "ucp_ep_h", op: "ucp_atomic_post_op_t", value: "uint64_t", size: "size_t", at: "uint64_t", key: "ucp_rkey_h")
        -> "ucs_status_t" [] => access_without_request(ep, at, 0, size);
    [ucp_atomic_add32] ATOMIC (ep: "ucp_ep_h", value: "uint32_t", at: "uint64_t", key: "ucp_rkey_h")
        -> "ucs_status_t" [] => access_without_request(ep, at, 0, 4);
    [ucp_atomic_add64] ATOMIC (ep: "ucp_ep_h", value: "uint64_t", at: "uint64_t", key: "ucp_rkey_h")
        -> "ucs_status_t" [] => access_without_request(ep, at, 0, 8);
    [ucp_atomic_fadd32 ucp_atomic_swap32] ATOMIC
        (ep: "ucp_ep_h", value: "uint32_t", at: "uint64_t", key: "ucp_rkey_h", result: "uint32_t *")
        -> "ucs_status_t" [] => access_without_request(ep, at, result, 4);
    [ucp_atomic_fadd64 ucp_atomic_swap64] ATOMIC
        (ep: "ucp_ep_h", value: "uint64_t", at: "uint64_t", key: "ucp_rkey_h", result: "uint64_t *")
        -> "ucs_status_t" [] => access_without_request(ep, at, result, 8);
    [ucp_atomic_cswap32] ATOMIC
        (ep: "ucp_ep_h", expected: "uint32_t", value: "uint32_t", at: "uint64_t", key: "ucp_rkey_h", result: "uint32_t *")
        -> "ucs_status_t" [] => access_without_request(ep, at, result, 4);
    [ucp_atomic_cswap64] ATOMIC
        (ep: "ucp_ep_h", expected: "uint64_t", value: "uint64_t", at: "uint64_t", key: "ucp_rkey_h", result: "uint64_t *")
        -> "ucs_status_t" [] => access_without_request(ep, at, result, 8);

    [ucp_ep_flush_nbx] ON_ENDPOINT (ep: "ucp_ep_h", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => flush(Scope::Endpoint(ep), Form::Param(param));
    [ucp_ep_flush_nb] ON_ENDPOINT (ep: "ucp_ep_h", flags: "unsigned", cb: "ucp_send_callback_t")
        -> "ucs_status_ptr_t" [cb] => flush(Scope::Endpoint(ep), of_bytes(cb));
    [ucp_ep_flush] ON_ENDPOINT (ep: "ucp_ep_h") -> "ucs_status_t" [] => block(Scope::Endpoint(ep));
    [ucp_worker_flush_nbx] ON_WORKER (worker: "ucp_worker_h", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => flush(Scope::Worker(worker), Form::Param(param));
    [ucp_worker_flush_nb] ON_WORKER (worker: "ucp_worker_h", flags: "unsigned", cb: "ucp_send_callback_t")
        -> "ucs_status_ptr_t" [cb] => flush(Scope::Worker(worker), of_bytes(cb));
    [ucp_worker_fence] FENCE (worker: "ucp_worker_h") -> "ucs_status_t" [] => block(Scope::Worker(worker));
    [ucp_worker_flush] ON_WORKER (worker: "ucp_worker_h") -> "ucs_status_t" [] => block(Scope::Worker(worker));

    [ucp_mem_map] MAP (context: "ucp_context_h", params: "ucp_mem_map_params_t *", memory: "ucp_mem_h *")
        -> "ucs_status_t" [] => map(Some(params));
    [ucp_mem_unmap] UNMAP (context: "ucp_context_h", memory: "ucp_mem_h") -> "ucs_status_t" [] => map(None);
}

#[derive(Clone, Copy)]
enum Scope {
    Endpoint(usize),
    Worker(usize),
}

impl Scope {
    fn look_up(self, state: &mut super::ThreadState) -> super::peers::Known {
        match self {
            Self::Endpoint(handle) => state.endpoint(handle),
            Self::Worker(handle) => state.worker(handle),
        }
    }
}

#[inline(always)]
fn accessing(ep: usize, at: usize, buffer: usize, count: usize) -> Operation {
    Operation { handle: ep, buffer, count, details: [at, 0] }
}

#[inline(always)]
fn access_fast_path(entry: Entry, real: impl Real<1>, operation: Operation, form: Form) -> Option<usize> {
    fast_path(entry, real, form, (Kind::Sent, operation), |_| None)
}

#[inline(always)]
fn access(entry: Entry, real: impl Real<1>, operation: Operation, form: Form) -> usize {
    let Some(mut recording) = begin(entry) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    let Operation { handle, buffer, count, details: [at, _] } = operation;
    let ((bytes, mode), endpoint) = (options.measure(buffer, count), recording.layers().ucx.endpoint(handle));
    let args = [endpoint.word(), at as u64, buffer as u64, bytes, mode.0];
    let key = options.key(operation).filter(|_| endpoint.word() != 0);
    post(&mut recording, real, &mut options, (Kind::Sent, endpoint.threading), (&args, key), |_| None)
}

fn access_without_request(
    entry: Entry,
    real: impl Real<0>,
    ep: usize,
    at: usize,
    buffer: usize,
    bytes: usize,
) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    let args = [recording.layers().ucx.endpoint(ep).word(), at as u64, buffer as u64, bytes as u64];
    record(&mut recording, &real, &args)
}

fn flush(entry: Entry, real: impl Real<1>, scope: Scope, form: Form) -> usize {
    let Some(mut recording) = begin(entry) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    let known = scope.look_up(&mut recording.layers().ucx);
    post(&mut recording, real, &mut options, (Kind::Done, known.threading), (&[known.word()], None), |_| None)
}

fn block(entry: Entry, real: impl Real<0>, scope: Scope) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    let args = [scope.look_up(&mut recording.layers().ucx).word()];
    record(&mut recording, &real, &args)
}

fn map(entry: Entry, real: impl Real<0>, params: Option<usize>) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    // Safety: they are the call's parameters, and both fields are words.
    let args =
        params.map(|params| [MEMORY_ADDRESS, MEMORY_LENGTH].map(|field| unsafe { field.get(params) }.unwrap_or(0)));
    record(&mut recording, &real, args.as_ref().map_or(&[], |args| args))
}
