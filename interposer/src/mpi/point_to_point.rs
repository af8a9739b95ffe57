//! Sends, receives and probes.

use std::ffi::c_int;

use commtrace_format::Action::{Claim, Collect, Local, Probe, Transfer};

use super::{
    abi::CountLayout,
    context::{Context, Data, Real, plain},
    parameters::*,
    spec,
    status::BLANK,
};
use crate::link::Spec;

const POSTED: &str = "error request";
const RECEIVED: &str = "error actual_source actual_tag actual_bytes outcome";
const PROBED: &str = "error actual_source actual_tag actual_bytes outcome found message";

static SEND: Spec = spec(Transfer, "comm dest tag buffer count datatype bytes", "error");
static ISEND: Spec = SEND.with(Transfer, POSTED);
static RECV: Spec = spec(Transfer, "comm source recv_tag recv_buffer recv_count recv_datatype recv_bytes", RECEIVED);
static IRECV: Spec = RECV.with(Transfer, POSTED);
static SENDRECV: Spec = spec(
    Transfer,
    "comm dest tag buffer count datatype bytes source recv_tag recv_buffer recv_count recv_datatype recv_bytes",
    RECEIVED,
);
static ISENDRECV: Spec = SENDRECV.with(Transfer, "error request no_status");
static PROBE: Spec = spec(Probe, "comm source recv_tag", PROBED);
static MPROBE: Spec = PROBE.with(Claim, PROBED);
static MRECV: Spec = spec(Collect, "message recv_buffer recv_count recv_datatype recv_bytes", RECEIVED);
static IMRECV: Spec = MRECV.with(Collect, POSTED);
static DRAIN: Spec = spec(Local, "", "error");
static IDRAIN: Spec = spec(Local, "", POSTED);

wrappers! {
    [Send Bsend Ssend Rsend] +c SEND (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, comm: Comm)
        => post(comm, End(Data(buf, count, ty), dest, tag), None);
    [Isend Ibsend Issend Irsend] +c ISEND
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, comm: Comm, request: RequestPtr)
        => post(comm, End(Data(buf, count, ty), dest, tag), Some(request));
    [Recv] +c RECV (buf: Buf, count: Count, ty: Type, source: Rank, tag: Tag, comm: Comm, status: Statuses)
        => receive(comm, End(Data(buf, count, ty), source, tag), status);
    [Irecv] +c IRECV (buf: Buf, count: Count, ty: Type, source: Rank, tag: Tag, comm: Comm, request: RequestPtr)
        => post(comm, End(Data(buf, count, ty), source, tag), Some(request));

    [Sendrecv] +c SENDRECV (
        buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag,
        recv_buf: Buf, recv_count: Count, recv_ty: Type, source: Rank, recv_tag: Tag, comm: Comm, status: Statuses
    ) => exchange(
        comm, End(Data(buf, count, ty), dest, tag), End(Data(recv_buf, recv_count, recv_ty), source, recv_tag),
        Ending::Status(status)
    );
    [Isendrecv] +c ISENDRECV (
        buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag,
        recv_buf: Buf, recv_count: Count, recv_ty: Type, source: Rank, recv_tag: Tag, comm: Comm, request: RequestPtr
    ) => exchange(
        comm, End(Data(buf, count, ty), dest, tag), End(Data(recv_buf, recv_count, recv_ty), source, recv_tag),
        Ending::Request(request)
    );
    [Sendrecv_replace] +c SENDRECV
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, source: Rank, recv_tag: Tag, comm: Comm, status: Statuses)
        => exchange(
            comm, End(Data(buf, count, ty), dest, tag), End(Data(buf, count, ty), source, recv_tag), Ending::Status(status)
        );
    [Isendrecv_replace] +c ISENDRECV
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, source: Rank, recv_tag: Tag, comm: Comm, request: RequestPtr)
        => exchange(
            comm, End(Data(buf, count, ty), dest, tag), End(Data(buf, count, ty), source, recv_tag), Ending::Request(request)
        );

    [Probe] PROBE (source: Rank, tag: Tag, comm: Comm, status: Statuses) => probe(comm, source, tag, None, None, status);
    [Iprobe] PROBE (source: Rank, tag: Tag, comm: Comm, flag: IntPtr, status: Statuses)
        => probe(comm, source, tag, Some(flag), None, status);
    [Mprobe] MPROBE (source: Rank, tag: Tag, comm: Comm, message: MessagePtr, status: Statuses)
        => probe(comm, source, tag, None, Some(message), status);
    [Improbe] MPROBE (source: Rank, tag: Tag, comm: Comm, flag: IntPtr, message: MessagePtr, status: Statuses)
        => probe(comm, source, tag, Some(flag), Some(message), status);
    [Mrecv] +c MRECV (buf: Buf, count: Count, ty: Type, message: MessagePtr, status: Statuses)
        => collect(message, Data(buf, count, ty), Ending::Status(status));
    [Imrecv] +c IMRECV (buf: Buf, count: Count, ty: Type, message: MessagePtr, request: RequestPtr)
        => collect(message, Data(buf, count, ty), Ending::Request(request));

    // These wait until buffered sends have left.
    [Buffer_detach] +c DRAIN (buffer: Other, size: Other) => plain(None);
    [Comm_detach_buffer Session_detach_buffer] +c DRAIN (owner: Other, buffer: Other, size: Other) => plain(None);
    [Buffer_flush] DRAIN () => plain(None);
    [Comm_flush_buffer Session_flush_buffer] DRAIN (owner: Other) => plain(None);
    [Buffer_iflush] IDRAIN (request: RequestPtr) => plain(Some(request));
    [Comm_iflush_buffer Session_iflush_buffer] IDRAIN (owner: Other, request: RequestPtr) => plain(Some(request));
}

/// One end of a message: its data, the other process, and the tag.
#[derive(Clone, Copy)]
pub struct End(pub Data, pub Rank, pub Tag);

enum Ending {
    Status(Statuses),
    Request(RequestPtr),
}

/// The words `comm peer tag buffer count datatype bytes`.
#[inline(always)]
pub fn words(cx: &mut Context, comm: Comm, End(data, peer, tag): End) -> [u64; 7] {
    let [buffer, count, datatype, bytes] = cx.data(data);
    [cx.group_word(comm.0), cx.rank(peer), cx.tag(tag), buffer, count, datatype, bytes]
}

#[inline(always)]
fn post(mut cx: Context, real: &impl Real, comm: Comm, end: End, request: Option<RequestPtr>) -> c_int {
    let args = words(&mut cx, comm, end);
    let returned = cx.call(&args, real, Statuses::NONE);
    cx.exit_posting(returned, request)
}

#[inline(always)]
fn receive(mut cx: Context, real: &impl Real, comm: Comm, end: End, status: Statuses) -> c_int {
    let args = words(&mut cx, comm, end);
    finish(&mut cx, real, &args, Ending::Status(status))
}

#[inline(always)]
fn exchange(mut cx: Context, real: &impl Real, comm: Comm, send: End, receive: End, ending: Ending) -> c_int {
    let mut args = [0; 13];
    args[6..].copy_from_slice(&words(&mut cx, comm, receive));
    args[..7].copy_from_slice(&words(&mut cx, comm, send));
    let Ending::Request(request) = ending else { return finish(&mut cx, real, &args, ending) };
    let returned = cx.call_shared(&args, real, Statuses::NONE);
    if returned.code != 0 {
        return cx.exit_posting(returned, None);
    }
    // MPICH leaves this request's status zeroed (4.0) or stale (5.0).
    let no_status = cx.abi.status_count != CountLayout::Whole;
    // Safety: the call succeeded, so it stored a request there.
    let request = unsafe { cx.request_at(request, 0) };
    cx.exit_shared(returned, &[0, request, no_status.into()])
}

fn collect(mut cx: Context, real: &dyn Real, message: MessagePtr, data: Data, ending: Ending) -> c_int {
    let [buffer, count, datatype, bytes] = cx.data(data);
    // Safety: the parameter points to the handle that a probe gave.
    let message = unsafe { cx.abi.handle_at(message.0, 0) };
    finish(&mut cx, real, &[message as u64, buffer, count, datatype, bytes], ending)
}

#[inline(always)]
fn finish(cx: &mut Context, real: &(impl Real + ?Sized), args: &[u64], ending: Ending) -> c_int {
    match ending {
        Ending::Request(request) => cx.record(args, &|statuses| real(statuses), Some(request)),
        Ending::Status(status) => {
            let mut own = BLANK;
            let status = cx.abi.statuses_or(status, &mut own);
            let returned = cx.call(args, real, status);
            // Safety: the status is ours, or the program's for this call.
            let [source, tag, bytes, outcome] = unsafe { cx.abi.status_words(status, 0, returned.code) };
            let error = returned.error();
            cx.exit(returned, &[error, source, tag, bytes, outcome])
        }
    }
}

#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "they are the parameters of MPI_Improbe")]
fn probe(
    mut cx: Context,
    real: &impl Real,
    comm: Comm,
    source: Rank,
    tag: Tag,
    flag: Option<IntPtr>,
    message: Option<MessagePtr>,
    status: Statuses,
) -> c_int {
    let args = [cx.group_word(comm.0), cx.rank(source), cx.tag(tag)];
    let mut own = BLANK;
    let status = cx.abi.statuses_or(status, &mut own);
    let returned = cx.call(&args, real, status);
    if let error @ 1.. = returned.error() {
        return cx.exit_shared(returned, &[error]);
    }
    // Safety: the call succeeded, so it set the flag, and with it the status and the message.
    unsafe {
        if flag.is_some_and(|flag| element::<c_int>(flag.0, 0) == 0) {
            return cx.exit_failed_poll(returned);
        }
        let [source, tag, bytes, outcome] = cx.abi.status_words(status, 0, 0);
        let message = message.map_or(0, |message| cx.abi.handle_at(message.0, 0) as u64);
        cx.exit_shared(returned, &[0, source, tag, bytes, outcome, 1, message])
    }
}
