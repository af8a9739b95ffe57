//! Tagged sends, receives and probes.

use std::mem::MaybeUninit;

use commtrace_format::{Action, Mode, Pattern};

use super::{
    POSTED, RECEIVED,
    abi::{Status, TagInfo, Threading, op},
    begin,
    library::{self, route},
    options::{Form, Operation, RequestOptions, nb},
    peers::{self, Tables},
    posting::{fast_path, post},
    relay::Kind,
    spec,
};
use crate::{
    layers::Recording,
    link::{
        Entry, Spec,
        ask::call,
        table::{Real, address_of, read, word_wrappers},
    },
};

const PROBED: &str = "error actual_tag actual_bytes found message";

static SEND: Spec = spec(Action::Transfer, "endpoint tag buffer bytes mode", POSTED).with_pattern(Pattern::Tagged);
static RECV: Spec = spec(Action::Transfer, "worker recv_tag tag_mask recv_buffer recv_bytes mode", RECEIVED)
    .with_pattern(Pattern::Tagged);
static PROBE: Spec = spec(Action::Claim, "worker recv_tag tag_mask", PROBED).with_pattern(Pattern::Tagged);
static COLLECT: Spec = spec(Action::Collect, "worker message recv_buffer recv_bytes mode", RECEIVED);

word_wrappers! {
    [ucp_tag_send_nbx] SEND
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", tag: "ucp_tag_t", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => send(sending(ep, buffer, count, tag, 0), Form::Param(param)), first send_fast_path;
    [ucp_tag_send_sync_nbx(Synchronous)] SEND
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", tag: "ucp_tag_t", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => send(sending(ep, buffer, count, tag, Mode::SYNCHRONOUS), Form::Param(param)), first send_fast_path;
    [ucp_tag_send_nb] SEND
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", tag: "ucp_tag_t", cb: "ucp_send_callback_t")
        -> "ucs_status_ptr_t" [cb] => send(sending(ep, buffer, count, tag, 0), nb(dt, cb)), first send_fast_path;
    [ucp_tag_send_sync_nb(Synchronous)] SEND
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", tag: "ucp_tag_t", cb: "ucp_send_callback_t")
        -> "ucs_status_ptr_t" [cb] => send(sending(ep, buffer, count, tag, Mode::SYNCHRONOUS), nb(dt, cb)), first send_fast_path;
    [ucp_tag_send_nbr] SEND
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", tag: "ucp_tag_t", request: "void *")
        -> "ucs_status_t" [] => send_in_place(sending(ep, buffer, count, tag, 0), RequestOptions::nbr(dt, request, op::FAST_CMPL));

    [ucp_tag_recv_nbx] RECV (
        worker: "ucp_worker_h", buffer: "void *", count: "size_t", tag: "ucp_tag_t", mask: "ucp_tag_t",
        param: "ucp_request_param_t *"
    ) -> "ucs_status_ptr_t" [param] => receive(Operation { handle: worker, buffer, count, details: [tag, mask] }, Form::Param(param)), first receive_fast_path;
    [ucp_tag_recv_nb] RECV (
        worker: "ucp_worker_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", tag: "ucp_tag_t", mask: "ucp_tag_t",
        cb: "ucp_tag_recv_callback_t"
    ) -> "ucs_status_ptr_t" [cb] => receive(Operation { handle: worker, buffer, count, details: [tag, mask] }, nb(dt, cb)), first receive_fast_path;
    [ucp_tag_recv_nbr] RECV (
        worker: "ucp_worker_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", tag: "ucp_tag_t", mask: "ucp_tag_t",
        request: "void *"
    ) -> "ucs_status_t" []
        => receive_in_place(Operation { handle: worker, buffer, count, details: [tag, mask] }, RequestOptions::nbr(dt, request, op::NO_IMM_CMPL));

    [ucp_tag_probe_nb] PROBE
        (worker: "ucp_worker_h", tag: "ucp_tag_t", mask: "ucp_tag_t", remove: "int", info: "ucp_tag_recv_info_t *")
        -> "ucp_tag_message_h" [] => probe(worker, tag, mask, remove as u32 != 0, info);
    [ucp_tag_msg_recv_nbx] COLLECT (
        worker: "ucp_worker_h", buffer: "void *", count: "size_t", message: "ucp_tag_message_h", param: "ucp_request_param_t *"
    ) -> "ucs_status_ptr_t" [param] => collect(worker, buffer, count, message, Form::Param(param));
    [ucp_tag_msg_recv_nb] COLLECT (
        worker: "ucp_worker_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", message: "ucp_tag_message_h",
        cb: "ucp_tag_recv_callback_t"
    ) -> "ucs_status_ptr_t" [cb] => collect(worker, buffer, count, message, nb(dt, cb));
}

const MISSING: usize = Status::UNSUPPORTED.0 as usize;

#[inline(always)]
fn sending(ep: usize, buffer: usize, count: usize, tag: usize, mode: u64) -> Operation {
    Operation { handle: ep, buffer, count, details: [tag, mode as usize] }
}

#[inline(always)]
fn send_fast_path(entry: Entry, real: impl Real<1>, send: Operation, form: Form) -> Option<usize> {
    fast_path(entry, real, form, (Kind::Sent, send), |_| None)
}

#[inline(always)]
fn send(entry: Entry, real: impl Real<1>, send: Operation, form: Form) -> usize {
    match begin(entry) {
        Some(recording) => record_send(recording, real, send, &mut RequestOptions::of(form)),
        None => real(form.unchanged()),
    }
}

#[inline(always)]
fn record_send(mut recording: Recording, real: impl Real<1>, send: Operation, options: &mut RequestOptions) -> usize {
    let Operation { handle, buffer, count, details: [tag, own_mode] } = send;
    let (bytes, Mode(mode)) = options.measure(buffer, count);
    let mode = Mode(mode | own_mode as u64);
    let (endpoint, tables) = recording.layers().ucx.endpoint_for_send(handle, mode);
    let args = [endpoint.word(), tag as u64, buffer as u64, bytes, mode.0];
    let key = options.key(send).filter(|_| tables == Tables::Settled);
    let returned = post(&mut recording, real, options, (Kind::Sent, endpoint.threading), (&args, key), |_| None);
    if tables == Tables::ReadAfter {
        peers::read_tables(handle);
    }
    returned
}

/// The `_nbr` forms take no callback, so they go the way that UCX itself sends them.
fn send_in_place(entry: Entry, real: impl Real<0>, send: Operation, mut options: RequestOptions) -> usize {
    let Some(recording) = begin(entry) else { return real([]) };
    let Operation { handle, buffer, count, details: [tag, _] } = send;
    let nbx = |[param]: [usize; 1]| {
        // Safety: these are the call's own arguments, and the parameters that UCX would make for it.
        unsafe { call!("ucp_tag_send_nbx", handle, buffer, count, tag, param) }.unwrap_or(MISSING)
    };
    Status::of_pointer(record_send(recording, nbx, send, &mut options)).0 as usize
}

#[inline(always)]
fn receive_fast_path(entry: Entry, real: impl Real<1>, receive: Operation, form: Form) -> Option<usize> {
    fast_path(entry, real, form, (Kind::Tagged, receive), move |options| {
        options.may_return_nothing().then(move || look_ahead(receive))?
    })
}

#[inline(always)]
fn receive(entry: Entry, real: impl Real<1>, receive: Operation, form: Form) -> usize {
    match begin(entry) {
        Some(recording) => record_receive(recording, real, receive, &mut RequestOptions::of(form)),
        None => real(form.unchanged()),
    }
}

/// A receive that is over at once says nothing of its message, unless UCX is new enough and it fitted. So the message
/// is looked at first. That is for a worker on which no other thread can take it meanwhile.
#[inline(always)]
fn look_ahead(Operation { handle, details: [tag, mask], .. }: Operation) -> Option<TagInfo> {
    let mut info = TagInfo::default();
    // Safety: the worker is this thread's to use, and the message stays where it is.
    let message = unsafe { call!("ucp_tag_probe_nb", handle, tag, mask, 0, &raw mut info) }?;
    (message != 0).then_some(info)
}

#[inline(always)]
fn record_receive(
    mut recording: Recording,
    real: impl Real<1>,
    receive: Operation,
    options: &mut RequestOptions,
) -> usize {
    let Operation { handle, buffer, count, details: [tag, mask] } = receive;
    let ((capacity, mode), worker) = (options.measure(buffer, count), recording.layers().ucx.worker(handle));
    let args = [worker.word(), tag as u64, mask as u64, buffer as u64, capacity, mode.0];
    let must_ask_ucx = options.may_return_nothing() && worker.threading == Threading::Multi;
    let key = options.key(receive).filter(|_| !must_ask_ucx && worker.word() != 0);
    let seen = (options.may_return_nothing() && !must_ask_ucx).then(|| look_ahead(receive)).flatten();
    let mut info = TagInfo::default();
    let reported = (must_ask_ucx && !mode.has(Mode::UNKNOWN) && library::reports_immediate_receives()).then(|| {
        let info = options.param.get(op::RECV_INFO, options.param.recv_info).unwrap_or(address_of(&mut info));
        (options.param.mask, options.param.recv_info) = (options.param.mask | op::RECV_INFO, MaybeUninit::new(info));
        info
    });
    // Safety: UCX has filled in the information there.
    let arrived = |status| seen.or(reported.filter(|_| status == Status::OK).map(|info| unsafe { read(info) }));
    post(&mut recording, real, options, (Kind::Tagged, worker.threading), (&args, key), arrived)
}

fn receive_in_place(entry: Entry, real: impl Real<0>, receive: Operation, mut options: RequestOptions) -> usize {
    let Some(recording) = begin(entry) else { return real([]) };
    let Operation { handle, buffer, count, details: [tag, mask] } = receive;
    let nbx = |[param]: [usize; 1]| {
        // Safety: as in `send_in_place`.
        unsafe { call!("ucp_tag_recv_nbx", handle, buffer, count, tag, mask, param) }.unwrap_or(MISSING)
    };
    Status::of_pointer(record_receive(recording, nbx, receive, &mut options)).error() as usize
}

fn probe(entry: Entry, real: impl Real<0>, worker: usize, tag: usize, mask: usize, claims: bool, info: usize) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    let args = [recording.layers().ucx.worker(worker).word(), tag as u64, mask as u64];
    let results = |message: usize| {
        // Safety: a probe that finds a message describes it there.
        let TagInfo { tag, length } = (message != 0).then(|| unsafe { read(info) })?;
        Some([0, tag, length, 1, if claims { message as u64 } else { 0 }])
    };
    recording.record_poll(&args, || real([]), results)
}

fn collect(
    entry: Entry,
    real: impl Real<1>,
    worker: usize,
    buffer: usize,
    count: usize,
    message: usize,
    form: Form,
) -> usize {
    let Some(mut recording) = begin(entry) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    let ((capacity, mode), worker) = (options.measure(buffer, count), recording.layers().ucx.worker(worker));
    let args = [worker.word(), message as u64, buffer as u64, capacity, mode.0];
    // The probe has recorded the tag and the length.
    post(&mut recording, real, &mut options, (Kind::Tagged, worker.threading), (&args, None), |_| {
        Some(TagInfo::default())
    })
}
