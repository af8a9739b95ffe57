//! The life of workers, endpoints and listeners.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use commtrace_format::{Action, Layer, Remote};

use super::{
    POSTED,
    abi::*,
    active::Handler,
    begin,
    library::route,
    options::{Form, RequestOptions},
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
    record::as_program,
    sys::{clock, guard::guarded},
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
        let known = (status == Status::OK).then(|| guarded(register)).flatten().flatten();
        Some([status.error(), known.unwrap_or_default().word()])
    };
    let Some(mut recording) = begin(entry) else {
        let returned = real([]);
        results(returned);
        return returned;
    };
    let worker = worker.map(|worker| recording.layers().ucx.worker(worker).word());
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
    let args = recording.as_mut().map(|recording| recording.layers().ucx.worker(worker).word());
    guarded(|| peers::remove_worker(worker));
    recording.map_or_else(|| real([]), |mut recording| recording.record(args.as_slice(), || real([]), |_| Some([])))
}

/// # Safety
/// `at` is the address of a socket address, of the length that its family has.
unsafe fn socket_address(at: usize) -> Option<SocketAddr> {
    // Safety: the caller vouches for it.
    let (host, port) = unsafe {
        match read::<libc::sa_family_t>(at).into() {
            libc::AF_INET => {
                let socket: libc::sockaddr_in = read(at);
                (IpAddr::from(socket.sin_addr.s_addr.to_ne_bytes()), socket.sin_port)
            }
            libc::AF_INET6 => {
                let socket: libc::sockaddr_in6 = read(at);
                (Ipv6Addr::from(socket.sin6_addr.s6_addr).to_canonical(), socket.sin6_port)
            }
            _ => return None,
        }
    };
    // Connecting to no host in particular reaches this one.
    let host = match host {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        host => host,
    };
    Some(SocketAddr::new(host, u16::from_be(port)))
}

/// # Safety
/// As for [`Masked::ask`], with a field that is a `sockaddr_storage`.
unsafe fn ask_socket(field: Masked, query: impl FnOnce(usize) -> Option<usize>) -> Option<SocketAddr> {
    // Safety: the caller vouches for the field.
    unsafe { socket_address(address_of(&mut field.ask::<libc::sockaddr_storage>(query)?)) }
}

/// `far` is the other side's address, where the call that made the endpoint tells it.
///
/// # Safety
/// The endpoint is open.
unsafe fn socket_of(endpoint: usize, far: Option<SocketAddr>, is_client: bool) -> Remote {
    // Safety: the caller vouches for the endpoint.
    let ask = |field| unsafe { ask_socket(field, |query| call!("ucp_ep_query", endpoint, query)) };
    let Some((near, far)) = ask(ENDPOINT_LOCAL_SOCKET).zip(far.or_else(|| ask(ENDPOINT_REMOTE_SOCKET))) else {
        return Remote::Unknown;
    };
    Remote::Socket {
        addresses: if is_client { [near, far] } else { [far, near] },
        is_client,
        unix_ns: clock::sample().unix_ns,
    }
}

fn create_endpoint(entry: Entry, real: impl Real<0>, worker: usize, params: usize, stored_at: usize) -> usize {
    // Safety: they are the call's parameters. A request for a connection can be asked about only before it is accepted.
    let accepted = unsafe { ENDPOINT_REQUEST.get::<usize>(params) }.and_then(|request| unsafe {
        guarded(|| ask_socket(REQUEST_CLIENT_SOCKET, |query| call!("ucp_conn_request_query", request, query)))
    });
    // Safety: the call succeeded, so its parameters are valid and it stored an endpoint.
    let register = || unsafe {
        let endpoint = read(stored_at);
        let remote = match (ENDPOINT_SOCKET.get::<usize>(params), accepted) {
            (_, Some(client)) => socket_of(endpoint, client, false),
            (Some(server), _) => socket_of(endpoint, socket_address(server), true),
            _ => ENDPOINT_ADDRESS
                .get(params)
                .and_then(|address| uid_of(address))
                .map_or(Remote::Unknown, Remote::UcxWorker),
        };
        peers::add_endpoint(endpoint, worker, remote)
    };
    create(entry, real, Some(worker), register)
}

/// The endpoint is forgotten first, since another thread may get its address as soon as it is closed.
fn begin_closing(entry: Entry, ep: usize) -> Option<(crate::layers::Recording, Known)> {
    let closing = begin(entry).map(|mut recording| (recording.layers().ucx.endpoint(ep), recording));
    guarded(|| peers::remove_endpoint(ep));
    closing.map(|(known, recording)| (recording, known))
}

fn close(entry: Entry, real: impl Real<1>, ep: usize, form: Form) -> usize {
    let Some((mut recording, known)) = begin_closing(entry, ep) else { return real(form.unchanged()) };
    let mut options = RequestOptions::of(form);
    post(&mut recording, real, &mut options, (Kind::Done, known.threading), (&[known.word()], None), |_| None)
}

fn disconnect(entry: Entry, real: impl Real<0>, ep: usize, returns_request: bool) -> usize {
    let Some((mut recording, known)) = begin_closing(entry, ep) else { return real([]) };
    let status = |returned| if returns_request { Status::of_pointer(returned) } else { Status::OK };
    let request = |returned| if status(returned) == Status::IN_PROGRESS { returned as u64 } else { 0 };
    let returned =
        recording.record(&[known.word()], || real([]), |returned| Some([status(returned).error(), request(returned)]));
    if request(returned) != 0 {
        recording.layers().ucx.watch(returned, Some(Kind::Done));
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
    let args = [recording.layers().ucx.worker(worker).word()];
    record(&mut recording, &|[]| real([params]), &args)
}

unsafe extern "C-unwind" fn on_accept(endpoint: usize, handler: usize) {
    // Safety: UCX passes the endpoint that it has made, and the argument that we gave it.
    unsafe {
        let handler: Handler = read(handler);
        guarded(|| peers::add_endpoint(endpoint, handler.worker, socket_of(endpoint, None, false)));
        as_program(Layer::Ucx, || call_with_words(handler.callback, [endpoint, handler.argument]));
    }
}
