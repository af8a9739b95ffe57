//! Persistent and partitioned requests. Each start repeats what its request does, so that it can be read without the
//! call that prepared it, which may have been dropped long ago.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use commtrace_format::{Action, HandleKind, peer};

use super::{
    completion::read_requests,
    context::{Context, Data, Real},
    handles,
    parameters::*,
    point_to_point::{End, words},
    spec,
    verification::{self, Part},
};
use crate::{
    link::Spec,
    record::{count_repeat, forget_handles},
    sys::{
        allocator::or_give_up,
        guard::{guarded, lock},
    },
};

static SEND_INIT: Spec = spec(Action::Prepare, "comm dest tag buffer count datatype bytes", "error request");
static RECV_INIT: Spec =
    spec(Action::Prepare, "comm source recv_tag recv_buffer recv_count recv_datatype recv_bytes", "error request");
static START: Spec = spec(Action::Start, "* request origin comm dest source tag buffer bytes", "error * index request");
static READY: Spec = spec(Action::Local, "request partition last_partition", "error");
static READY_LIST: Spec = spec(Action::Local, "request count", "error");

wrappers! {
    [Send_init Bsend_init(Buffered) Ssend_init(Synchronous) Rsend_init] +c SEND_INIT
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, comm: Comm, request: RequestPtr)
        => prepare_message(Side::Send, comm, End(Data(buf, count, ty), dest, tag), None, request);
    [Recv_init] +c RECV_INIT (buf: Buf, count: Count, ty: Type, source: Rank, tag: Tag, comm: Comm, request: RequestPtr)
        => prepare_message(Side::Receive, comm, End(Data(buf, count, ty), source, tag), None, request);
    [Psend_init] SEND_INIT
        (buf: Buf, parts: Int, count: Long, ty: Type, dest: Rank, tag: Tag, comm: Comm, info: Other, request: RequestPtr)
        => prepare_message(Side::Send, comm, End(Data(buf, Count(1), ty), dest, tag), Some((parts, count)), request);
    [Precv_init] RECV_INIT
        (buf: Buf, parts: Int, count: Long, ty: Type, source: Rank, tag: Tag, comm: Comm, info: Other, request: RequestPtr)
        => prepare_message(Side::Receive, comm, End(Data(buf, Count(1), ty), source, tag), Some((parts, count)), request);

    [Start] START (request: RequestPtr) => start(Int(1), request);
    [Startall] START (count: Int, requests: RequestPtr) => start(count, requests);

    [Pready] READY (partition: Int, request: Request) => ready(request, &[partition, partition]);
    [Pready_range] READY (first: Int, last: Int, request: Request) => ready(request, &[first, last]);
    [Pready_list] READY_LIST (length: Int, partitions: IntPtr, request: Request) => ready(request, &[length]);
}

/// The words of a start that follow `request`.
#[derive(Clone, Copy)]
pub struct Prepared([u64; 7]);

const NO_PEER: u64 = peer::NULL as u64;

impl Default for Prepared {
    fn default() -> Self {
        Self([0, 0, NO_PEER, NO_PEER, 0, 0, 0])
    }
}

static PREPARED: Mutex<BTreeMap<u64, Prepared>> = Mutex::new(BTreeMap::new());
/// Spares `MPI_Request_free` the lock in programs that have no persistent requests.
static ANY_PREPARED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Hash)]
enum Side {
    Send,
    Receive,
}

pub fn forget(handle: u64) {
    if ANY_PREPARED.load(Ordering::Relaxed) && guarded(|| lock(&PREPARED).remove(&handle)).flatten().is_some() {
        guarded(|| handles::forget(handle as usize));
        forget_handles();
    }
}

fn prepare(
    cx: &mut Context,
    real: &dyn Real,
    args: &[u64],
    request: RequestPtr,
    describe: impl FnOnce() -> [u64; 6],
) -> c_int {
    let code = cx.record(args, real, Some(request));
    if code == 0 {
        // Safety: the call succeeded, so it stored a request there.
        let handle = unsafe { cx.abi.request_at(request, 0) };
        let origin = cx.recording.symbol().id(false).0.into();
        handles::note_made(cx, HandleKind::Request, handle as usize);
        ANY_PREPARED.store(true, Ordering::Relaxed);
        guarded(|| {
            let [comm, dest, source, tag, buffer, bytes] = describe();
            if lock(&PREPARED).insert(handle, Prepared([origin, comm, dest, source, tag, buffer, bytes])).is_some() {
                forget_handles();
            }
        });
    }
    code
}

pub fn prepare_collective(cx: &mut Context, real: &dyn Real, args: &[u64], bytes: u64, request: RequestPtr) -> c_int {
    prepare(cx, real, args, request, || [args[0], NO_PEER, NO_PEER, 0, 0, bytes])
}

fn prepare_message(
    mut cx: Context,
    real: &dyn Real,
    side: Side,
    comm: Comm,
    end: End,
    partitions: Option<(Int, Long)>,
    request: RequestPtr,
) -> c_int {
    let [comm, peer, tag, buffer, count, datatype, bytes] = words(&mut cx, comm, end);
    let elements = partitions.map_or(1, |(parts, count)| (parts.length() as u64).wrapping_mul(count.0 as u64));
    let (count, bytes) = (count.wrapping_mul(elements), bytes.wrapping_mul(elements));
    let code = prepare(&mut cx, real, &[comm, peer, tag, buffer, count, datatype, bytes], request, || {
        // Partitioned requests pair up once, in the order they are made, and never with ordinary messages. Their
        // number in that order goes above the tag, which makes each pair a channel of its own.
        let tag = tag | partitions.map_or(0, |_| (count_repeat((side, comm, peer, tag)) + 1) << 32);
        match side {
            Side::Send => [comm, peer, NO_PEER, tag, buffer, if peer == NO_PEER { 0 } else { bytes }],
            Side::Receive => [comm, NO_PEER, peer, tag, buffer, 0],
        }
    });
    // A partition may be written until it is marked as ready.
    if cx.abi.verifies_buffers && code == 0 && side == Side::Send && partitions.is_none() && peer != NO_PEER {
        verification::prepare(&cx, request, &[Part::of(&cx, end.0)]);
    }
    code
}

fn start(mut cx: Context, real: &dyn Real, count: Int, requests: RequestPtr) -> c_int {
    let mut scratch = cx.take_scratch();
    read_requests(&cx, count, requests, &mut scratch.results);
    or_give_up(scratch.args.try_reserve(8 * scratch.results.len()));
    for &handle in &scratch.results {
        let prepared =
            cx.recording.layers().mpi.prepared.get(handle as usize, || lock(&PREPARED).get(&handle).copied());
        scratch.args.push(handle);
        scratch.args.extend(prepared.0);
    }
    let returned = cx.call_shared(&scratch.args, real, Statuses::NONE);
    let error = returned.error();
    // Open MPI replaces a request that is still busy with an earlier buffered send, so the handle may be a new one.
    let mut results = Vec::new();
    for (index, &before) in scratch.results.iter().enumerate().filter(|_| error == 0) {
        // Safety: the index is within the program's array.
        let after = unsafe { cx.abi.request_at(requests, index) };
        if after != before {
            results.resize(results.len().max(1), 0);
            results.extend([index as u64, after]);
            guarded(|| rename(before, after));
        }
        cx.abi.verifies_buffers.then(|| verification::start(&mut cx, before, after));
    }
    cx.return_scratch(scratch);
    if error == 0 { returned.exit_shared(&results) } else { returned.exit_shared(&[error]) }
}

fn rename(before: u64, after: u64) {
    let mut prepared = lock(&PREPARED);
    if let Some(request) = prepared.remove(&before) {
        prepared.insert(after, request);
        handles::rename(before as usize, after as usize);
        forget_handles();
    }
}

fn ready(mut cx: Context, real: &dyn Real, request: Request, numbers: &[Int]) -> c_int {
    let args = [(request.0 & cx.abi.handle_mask) as u64, numbers[0].word(), numbers[numbers.len() - 1].word()];
    cx.record(&args[..=numbers.len()], real, None)
}
