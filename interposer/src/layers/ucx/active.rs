//! Active messages. One arrives when its handler is called.

use std::{collections::BTreeSet, mem::MaybeUninit, sync::Mutex};

use commtrace_format::{Action, Layer, Pattern};

use super::{
    POSTED,
    abi::{ARRIVAL_REPLY_ENDPOINT, HandlerParam, Status},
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
        Entry, Spec, Symbol,
        ask::call_with_words,
        symbol,
        table::{Real, address_of, read, word_wrappers},
    },
    record::as_program,
    sys::{
        clock,
        guard::{guarded, lock},
        panics::caught,
    },
};

static SEND: Spec =
    spec(Action::Transfer, "endpoint tag header_bytes buffer bytes mode", POSTED).with_pattern(Pattern::Active);
static FETCH: Spec = spec(Action::Local, "worker recv_buffer size mode", "error request");
static UNRECORDED: Spec = spec(Action::Local, "", "");
static ARRIVAL_SPEC: Spec =
    spec(Action::Transfer, "worker recv_tag header_bytes", "error actual_bytes").with_pattern(Pattern::Active);
static ARRIVAL: Symbol = symbol!("ucp_am_recv_callback", ARRIVAL_SPEC);

word_wrappers! {
    [ucp_am_send_nbx] SEND (
        ep: "ucp_ep_h", id: "unsigned", header: "void *", header_length: "size_t", buffer: "void *", count: "size_t",
        param: "ucp_request_param_t *"
    ) -> "ucs_status_ptr_t" [param] => send(ep, [id as u32 as u64, header_length as u64], buffer, count, Form::Param(param));
    [ucp_am_send_nb] SEND (
        ep: "ucp_ep_h", id: "uint16_t", buffer: "void *", count: "size_t", dt: "ucp_datatype_t", cb: "ucp_send_callback_t",
        flags: "unsigned"
    ) -> "ucs_status_ptr_t" [cb] => send(ep, [id as u16 as u64, 0], buffer, count, nb(dt, cb));
    [ucp_am_recv_data_nbx] FETCH
        (worker: "ucp_worker_h", data: "void *", buffer: "void *", count: "size_t", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => fetch(worker, buffer, count, Form::Param(param));
    [ucp_worker_set_am_recv_handler] UNRECORDED (worker: "ucp_worker_h", param: "ucp_am_handler_param_t *")
        -> "ucs_status_t" [param] => set_handler(worker, param);
    [ucp_worker_set_am_handler] UNRECORDED
        (worker: "ucp_worker_h", id: "uint16_t", cb: "ucp_am_callback_t", arg: "void *", flags: "uint32_t")
        -> "ucs_status_t" [cb arg] => set_legacy_handler(Handler { callback: cb, argument: arg, worker, id: id as u16 as u32 });
}

fn send(
    entry: Entry,
    real: impl Real<1>,
    ep: usize,
    [id, header_bytes]: [u64; 2],
    buffer: usize,
    count: usize,
    form: Form,
) -> usize {
    let Some(mut recording) = begin(entry) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    let ((bytes, mode), endpoint) = (options.measure(buffer, count), recording.layers().ucx.endpoint(ep));
    let args = [endpoint.word(), id, header_bytes, buffer as u64, bytes, mode.0];
    post(&mut recording, real, &mut options, (Kind::Sent, endpoint.threading), (&args, None), |_| None)
}

/// Its bytes were counted when the message arrived.
fn fetch(entry: Entry, real: impl Real<1>, worker: usize, buffer: usize, count: usize, form: Form) -> usize {
    let Some(mut recording) = begin(entry) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    let ((capacity, mode), worker) = (options.measure(buffer, count), recording.layers().ucx.worker(worker));
    let args = [worker.word(), buffer as u64, capacity, mode.0];
    post(&mut recording, real, &mut options, (Kind::Done, worker.threading), (&args, None), |_| None)
}

/// A callback of the program's, which ours gets as its argument.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handler {
    pub callback: usize,
    pub argument: usize,
    pub worker: usize,
    pub id: u32,
}

impl Handler {
    /// An address at which it stays, since UCX does not say when it has made its last call.
    pub fn keep(self) -> Option<usize> {
        static KEPT: Mutex<BTreeSet<&'static Handler>> = Mutex::new(BTreeSet::new());
        guarded(|| {
            let mut kept = lock(&KEPT);
            let handler = kept.get(&self).copied().unwrap_or_else(|| Box::leak(Box::new(self)));
            kept.insert(handler);
            std::ptr::from_ref(handler).expose_provenance()
        })
    }

    fn record_arrival(self, header_bytes: usize, bytes: usize, reply_endpoint: Option<usize>) {
        let Some(mut scope) = CallbackScope::begin() else { return };
        let state = &mut scope.layers().ucx;
        if let Some(endpoint) = reply_endpoint.filter(|&endpoint| endpoint != 0) {
            state.adopt(endpoint, self.worker);
        }
        let args = [state.worker(self.worker).word(), self.id.into(), header_bytes as u64];
        scope.record(&ARRIVAL, &args, &[0, bytes as u64], [clock::now(); 2]);
    }
}

fn set_handler(entry: Entry, real: impl Real<1>, worker: usize, given: usize) -> usize {
    const NEEDED: u64 = HandlerParam::ID | HandlerParam::CALLBACK;
    // Safety: every version's structure starts with its mask.
    let mask: u64 = unsafe { read(given) };
    // The legacy function comes through here too, with a handler that is ours already.
    if mask & NEEDED != NEEDED || mask & !HandlerParam::KNOWN != 0 || super::library::contains(entry.return_address) {
        return real([given]);
    }
    // Safety: every version has these fields, and the argument is set if the mask says so.
    let (mut param, argument) = unsafe {
        let param: HandlerParam = read(given);
        (param, if mask & HandlerParam::ARGUMENT != 0 { param.argument.assume_init() } else { 0 })
    };
    let handler = Handler { callback: param.callback, argument, worker, id: param.id };
    let Some(handler) = (param.callback != 0).then(|| handler.keep()).flatten() else { return real([given]) };
    param.mask |= HandlerParam::ARGUMENT;
    (param.callback, param.argument) = (on_message as *const () as usize, MaybeUninit::new(handler));
    real([address_of(&mut param)])
}

fn set_legacy_handler(_: Entry, real: impl Real<2>, handler: Handler) -> usize {
    match (handler.callback != 0).then(|| handler.keep()).flatten() {
        Some(kept) => real([on_legacy_message as *const () as usize, kept]),
        None => real([handler.callback, handler.argument]),
    }
}

unsafe extern "C-unwind" fn on_message(
    handler: usize,
    header: usize,
    header_length: usize,
    data: usize,
    length: usize,
    param: usize,
) -> i8 {
    // Safety: UCX passes the argument that we gave it, and the message's parameters.
    let (handler, reply_endpoint) = unsafe { (read::<Handler>(handler), ARRIVAL_REPLY_ENDPOINT.get(param)) };
    caught(|| handler.record_arrival(header_length, length, reply_endpoint));
    let arguments = [handler.argument, header, header_length, data, length, param];
    // Safety: it is the call that UCX would have made.
    Status::of(as_program(Layer::Ucx, || unsafe { call_with_words(handler.callback, arguments) })).0
}

unsafe extern "C-unwind" fn on_legacy_message(
    handler: usize,
    data: usize,
    length: usize,
    reply: usize,
    flags: usize,
) -> i8 {
    // Safety: as above.
    let handler: Handler = unsafe { read(handler) };
    caught(|| handler.record_arrival(0, length, Some(reply)));
    let arguments = [handler.argument, data, length, reply, flags];
    // Safety: as above.
    Status::of(as_program(Layer::Ucx, || unsafe { call_with_words(handler.callback, arguments) })).0
}
