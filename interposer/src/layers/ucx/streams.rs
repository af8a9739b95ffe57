//! Streams.

use commtrace_format::{Action, Pattern};

use super::{
    POSTED, RECEIVED,
    abi::{STREAM_POLL_ENTRY_SIZE, Status, TagInfo},
    begin,
    library::route,
    options::{Form, RequestOptions, nb},
    posting::post,
    relay::Kind,
    spec,
};
use crate::{
    layers::CallbackScope,
    link::{
        Entry, Spec,
        table::{Real, read, word_wrappers},
    },
};

static SEND: Spec = spec(Action::Transfer, "endpoint buffer bytes mode", POSTED).with_pattern(Pattern::Stream);
static RECV: Spec =
    spec(Action::Transfer, "endpoint recv_buffer recv_bytes mode", RECEIVED).with_pattern(Pattern::Stream);
static TAKE: Spec = spec(Action::Transfer, "endpoint", "error actual_bytes found").with_pattern(Pattern::Stream);
static UNRECORDED: Spec = spec(Action::Local, "", "");

word_wrappers! {
    [ucp_stream_send_nbx] SEND (ep: "ucp_ep_h", buffer: "void *", count: "size_t", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => transfer(ep, buffer, count, None, Form::Param(param));
    [ucp_stream_send_nb] SEND
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", cb: "ucp_send_callback_t", flags: "unsigned")
        -> "ucs_status_ptr_t" [cb] => transfer(ep, buffer, count, None, nb(dt, cb));
    [ucp_stream_recv_nbx] RECV
        (ep: "ucp_ep_h", buffer: "void *", count: "size_t", length: "size_t *", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => transfer(ep, buffer, count, Some(length), Form::Param(param));
    [ucp_stream_recv_nb] RECV (
        ep: "ucp_ep_h", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", cb: "ucp_stream_recv_callback_t",
        length: "size_t *", flags: "unsigned"
    ) -> "ucs_status_ptr_t" [cb] => transfer(ep, buffer, count, Some(length), nb(dt, cb));
    [ucp_stream_recv_data_nb] TAKE (ep: "ucp_ep_h", length: "size_t *") -> "ucs_status_ptr_t" [] => take(ep, length);
    [ucp_stream_worker_poll] UNRECORDED
        (worker: "ucp_worker_h", ready: "ucp_stream_poll_ep_t *", capacity: "size_t", flags: "unsigned")
        -> "ssize_t" [] => adopt_ready(worker, ready);
}

/// A receive has a place for its `length`.
fn transfer(
    entry: Entry,
    real: impl Real<1>,
    ep: usize,
    buffer: usize,
    count: usize,
    length: Option<usize>,
    form: Form,
) -> usize {
    let Some(mut recording) = begin(entry) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    let ((bytes, mode), endpoint) = (options.measure(buffer, count), recording.layers().ucx.endpoint(ep));
    let kind = if length.is_some() { Kind::Sized } else { Kind::Sent };
    let arrived = |status| {
        // Safety: a receive that succeeds at once stores its length.
        length.filter(|_| status == Status::OK).map(|at| TagInfo { tag: 0, length: unsafe { read(at) } })
    };
    let args = [endpoint.word(), buffer as u64, bytes, mode.0];
    post(&mut recording, real, &mut options, (kind, endpoint.threading), (&args, None), arrived)
}

fn take(entry: Entry, real: impl Real<0>, ep: usize, length: usize) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    let args = [recording.layers().ucx.endpoint(ep).word()];
    let results = |data| match Status::of_pointer(data) {
        Status::OK => None,
        // Safety: it returned data, and so stored its length.
        Status::IN_PROGRESS => Some([0, unsafe { read(length) }, 1]),
        failure => Some([failure.error(), 0, 0]),
    };
    recording.record_poll(&args, || real([]), results)
}

fn adopt_ready(_: Entry, real: impl Real<0>, worker: usize, ready: usize) -> usize {
    let count = real([]);
    if count as isize > 0
        && let Some(mut scope) = CallbackScope::begin()
    {
        for index in 0..count {
            // Safety: it has filled in that many entries, and each starts with its endpoint.
            scope.layers().ucx.adopt(unsafe { read(ready + index * STREAM_POLL_ENTRY_SIZE) }, worker);
        }
    }
    count
}
