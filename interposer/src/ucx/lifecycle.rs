//! The life of workers, endpoints and listeners.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use commtrace_format::{Action, Layer, Remote};

use super::{
    POSTED,
    abi::*,
    active::Handler,
    begin,
    how::{Form, How},
    library::route,
    peers::{self, Known},
    posting::{post, record},
    relay::Kind,
    spec,
};
use crate::{
    link::{
        Entry, Spec,
        ask::{call, call_with_words},
        table::{Real, address_of, read, word_wrappers},
    },
    record::{as_program, clock},
    shield::shielded,
};

static END: Spec = spec(Action::Lifecycle, "", "error");
static CREATE_WORKER: Spec = spec(Action::Lifecycle, "", "error worker");
static DESTROY_WORKER: Spec = spec(Action::Lifecycle, "worker", "error");
static CREATE_ENDPOINT: Spec = spec(Action::Local, "worker", "error endpoint");
static CLOSE: Spec = spec(Action::FreeGroup, "endpoint", POSTED);
static LISTEN: Spec = spec(Action::Local, "worker", "error");
static ON_LISTENER: Spec = spec(Action::Local, "", "error");

word_wrappers! {
    [ucp_cleanup] END (context: "ucp_context_h") -> "void" [] => plain();
    [ucp_worker_create] CREATE_WORKER (context: "ucp_context_h", params: "ucp_worker_params_t *", worker: "ucp_worker_h *")
        -> "ucs_status_t" [] => create_worker(context, worker);
    [ucp_worker_destroy] DESTROY_WORKER (worker: "ucp_worker_h") -> "void" [] => destroy_worker(worker);
    [ucp_ep_create] CREATE_ENDPOINT (worker: "ucp_worker_h", params: "ucp_ep_params_t *", ep: "ucp_ep_h *")
        -> "ucs_status_t" [] => create_endpoint(worker, params, ep);
    [ucp_ep_close_nbx] CLOSE (ep: "ucp_ep_h", param: "ucp_request_param_t *")
        -> "ucs_status_ptr_t" [param] => close(ep, Form::Param(param));
    [ucp_ep_close_nb] CLOSE (ep: "ucp_ep_h", mode: "unsigned") -> "ucs_status_ptr_t" [] => disconnect(ep, true);
    [ucp_disconnect_nb] CLOSE (ep: "ucp_ep_h") -> "ucs_status_ptr_t" [] => disconnect(ep, true);
    [ucp_ep_destroy] CLOSE (ep: "ucp_ep_h") -> "void" [] => disconnect(ep, false);
    [ucp_listener_create] LISTEN (worker: "ucp_worker_h", params: "ucp_listener_params_t *", listener: "ucp_listener_h *")
        -> "ucs_status_t" [params] => listen(worker, params);
    [ucp_listener_reject] ON_LISTENER (listener: "ucp_listener_h", request: "ucp_conn_request_h")
        -> "ucs_status_t" [] => reject();
    [ucp_listener_destroy] ON_LISTENER (listener: "ucp_listener_h") -> "void" [] => plain();
}

fn plain(entry: Entry, real: impl Real<0>) -> usize {
    begin(entry).map_or_else(|| real([]), |mut recording| recording.record(&[], || real([]), |_| Some([])))
}

fn reject(entry: Entry, real: impl Real<0>) -> usize {
    begin(entry).map_or_else(|| real([]), |mut recording| record(&mut recording, &real, &[]))
}

/// Runs a call that makes a handle, which `register` learns about whether or not the call is recorded.
fn create(entry: Entry, real: impl Real<0>, worker: Option<usize>, register: impl FnOnce() -> Option<Known>) -> usize {
    let results = |returned| {
        let status = Status::of(returned);
        let known = (status == Status::OK).then(|| shielded(register)).flatten().flatten();
        Some([status.error(), known.unwrap_or_default().word()])
    };
    let Some(mut recording) = begin(entry) else {
        let returned = real([]);
        results(returned);
        return returned;
    };
    let worker = worker.map(|worker| recording.lane().ucx.worker(worker).word());
    recording.record(worker.as_slice(), || real([]), results)
}

/// # Safety
/// `address` is that of a worker's address.
unsafe fn uid_of(address: usize) -> Option<u64> {
    // Safety: the caller vouches for it.
    unsafe { ADDRESS_UID.ask(|query| call!("ucp_worker_address_query", address, query)) }
}

fn create_worker(entry: Entry, real: impl Real<0>, context: usize, stored_at: usize) -> usize {
    // Safety: the call succeeded, so it stored a worker. Its address is ours to release.
    let register = || unsafe {
        let (worker, mut address, mut length) = (read::<usize>(stored_at), 0usize, 0usize);
        let threading = match WORKER_THREAD_MODE.ask::<u32>(|query| call!("ucp_worker_query", worker, query))? {
            mode if mode == Threading::Single as u32 => Threading::Single,
            mode if mode == Threading::Serialized as u32 => Threading::Serialized,
            _ => Threading::Multi,
        };
        let status = call!("ucp_worker_get_address", worker, &raw mut address, &raw mut length)?;
        (Status::of(status) == Status::OK).then_some(())?;
        let uid = uid_of(address);
        call!("ucp_worker_release_address", worker, address);
        Some(peers::add_worker(worker, context, uid?, threading))
    };
    create(entry, real, None, register)
}

fn destroy_worker(entry: Entry, real: impl Real<0>, worker: usize) -> usize {
    let mut recording = begin(entry);
    let args = recording.as_mut().map(|recording| recording.lane().ucx.worker(worker).word());
    shielded(|| peers::remove_worker(worker));
    recording.map_or_else(|| real([]), |mut recording| recording.record(args.as_slice(), || real([]), |_| Some([])))
}

fn socket(client: Option<libc::sockaddr_in6>, is_client: bool) -> Remote {
    let address = client.and_then(|socket| {
        let host: IpAddr = match socket.sin6_family.into() {
            libc::AF_INET6 => Ipv6Addr::from(socket.sin6_addr.s6_addr).to_canonical(),
            // An IPv4 address lies where IPv6 has its flow label.
            libc::AF_INET => Ipv4Addr::from(socket.sin6_flowinfo.to_ne_bytes()).into(),
            _ => return None,
        };
        Some(SocketAddr::new(host, u16::from_be(socket.sin6_port)))
    });
    let unix_ns = clock::sample().unix_ns;
    address.map_or(Remote::Unknown, |address| Remote::Socket { client: address.to_string(), is_client, unix_ns })
}

/// # Safety
/// The endpoint is open.
unsafe fn socket_of(endpoint: usize, is_client: bool) -> Remote {
    let field = if is_client { ENDPOINT_LOCAL_SOCKET } else { ENDPOINT_REMOTE_SOCKET };
    // Safety: the caller vouches for the endpoint, and the field has room for any socket address.
    socket(unsafe { field.ask(|query| call!("ucp_ep_query", endpoint, query)) }, is_client)
}

fn create_endpoint(entry: Entry, real: impl Real<0>, worker: usize, params: usize, stored_at: usize) -> usize {
    // Safety: they are the call's parameters. A request for a connection can be asked about only before it is accepted.
    let accepted = unsafe { ENDPOINT_REQUEST.get::<usize>(params) }.and_then(|request| unsafe {
        shielded(|| socket(REQUEST_CLIENT_SOCKET.ask(|query| call!("ucp_conn_request_query", request, query)), false))
    });
    // Safety: the call succeeded, so its parameters are valid and it stored an endpoint.
    let register = || unsafe {
        let endpoint = read(stored_at);
        let remote = match (ENDPOINT_SOCKET.get::<usize>(params), accepted) {
            (_, Some(accepted)) => accepted,
            (Some(_), _) => socket_of(endpoint, true),
            _ => ENDPOINT_ADDRESS
                .get(params)
                .and_then(|address| uid_of(address))
                .map_or(Remote::Unknown, Remote::Mailbox),
        };
        peers::add_endpoint(endpoint, worker, remote)
    };
    create(entry, real, Some(worker), register)
}

/// The endpoint is forgotten first, since another thread may get its address as soon as it is closed.
fn begin_closing(entry: Entry, ep: usize) -> Option<(crate::record::Recording, Known)> {
    let closing = begin(entry).map(|mut recording| (recording.lane().ucx.endpoint(ep), recording));
    shielded(|| peers::remove_endpoint(ep));
    closing.map(|(known, recording)| (recording, known))
}

fn close(entry: Entry, real: impl Real<1>, ep: usize, form: Form) -> usize {
    let Some((mut recording, known)) = begin_closing(entry, ep) else { return real(form.unchanged()) };
    let mut how = How::of(form);
    post(&mut recording, real, &mut how, (Kind::Done, known.threading), (&[known.word()], None), |_| None)
}

fn disconnect(entry: Entry, real: impl Real<0>, ep: usize, returns_request: bool) -> usize {
    let Some((mut recording, known)) = begin_closing(entry, ep) else { return real([]) };
    let status = |returned| if returns_request { Status::of_pointer(returned) } else { Status::OK };
    let request = |returned| if status(returned) == Status::IN_PROGRESS { returned as u64 } else { 0 };
    let returned =
        recording.record(&[known.word()], || real([]), |returned| Some([status(returned).error(), request(returned)]));
    if request(returned) != 0 {
        recording.lane().ucx.watch(returned, Some(Kind::Done));
    }
    returned
}

fn listen(entry: Entry, real: impl Real<1>, worker: usize, given: usize) -> usize {
    // Safety: the parameters start with their mask, and have the fields that it names.
    let accepting = (unsafe { read::<u64>(given) } == ListenerParams::SOCKET | ListenerParams::ACCEPT_HANDLER)
        .then(|| unsafe { read::<ListenerParams>(given) });
    let mut relayed = accepting.filter(|params| params.accept_callback != 0).and_then(|params| {
        let handler = Handler { callback: params.accept_callback, argument: params.accept_argument, worker, id: 0 };
        Some(ListenerParams {
            accept_callback: on_accept as *const () as usize,
            accept_argument: handler.keep()?,
            ..params
        })
    });
    let params = relayed.as_mut().map_or(given, address_of);
    let Some(mut recording) = begin(entry) else { return real([params]) };
    let args = [recording.lane().ucx.worker(worker).word()];
    record(&mut recording, &|[]| real([params]), &args)
}

unsafe extern "C-unwind" fn on_accept(endpoint: usize, handler: usize) {
    // Safety: UCX passes the endpoint that it has made, and the argument that we gave it.
    unsafe {
        let handler: Handler = read(handler);
        shielded(|| peers::add_endpoint(endpoint, handler.worker, socket_of(endpoint, false)));
        as_program(Layer::Ucx, || call_with_words(handler.callback, [endpoint, handler.argument]));
    }
}
