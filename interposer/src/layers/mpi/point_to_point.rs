//! Sends, receives and probes.

use std::ffi::c_int;

use commtrace_format::Action::{Claim, Collect, Local, Probe, Transfer};

use super::{
    abi::{Abi, CountLayout},
    context::{Context, Data, Real, Returned, plain, signed_count},
    hot::{Hot, hot},
    parameters::*,
    spec,
    status::BLANK,
    verification::{self, Part},
};
use crate::link::{Entry, Spec};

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
    [Send Bsend(Buffered) Ssend(Synchronous) Rsend] +c SEND
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, comm: Comm)
        => hot(Post(comm, End(Data(buf, count, ty), dest, tag), None));
    [Isend Ibsend(Buffered) Issend(Synchronous) Irsend] +c ISEND
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, comm: Comm, request: RequestPtr)
        => hot(Post(comm, End(Data(buf, count, ty), dest, tag), Some(request)));
    [Recv] +c RECV (buf: Buf, count: Count, ty: Type, source: Rank, tag: Tag, comm: Comm, status: Statuses)
        => hot(Receive(comm, End(Data(buf, count, ty), source, tag), status));
    [Irecv] +c IRECV (buf: Buf, count: Count, ty: Type, source: Rank, tag: Tag, comm: Comm, request: RequestPtr)
        => hot(Post(comm, End(Data(buf, count, ty), source, tag), Some(request)));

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
    [Sendrecv_replace(ReplacesBuffer)] +c SENDRECV
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, source: Rank, recv_tag: Tag, comm: Comm, status: Statuses)
        => exchange(
            comm, End(Data(buf, count, ty), dest, tag), End(Data(buf, count, ty), source, recv_tag), Ending::Status(status)
        );
    [Isendrecv_replace(ReplacesBuffer)] +c ISENDRECV
        (buf: Buf, count: Count, ty: Type, dest: Rank, tag: Tag, source: Rank, recv_tag: Tag, comm: Comm, request: RequestPtr)
        => exchange(
            comm, End(Data(buf, count, ty), dest, tag), End(Data(buf, count, ty), source, recv_tag), Ending::Request(request)
        );

    [Probe] PROBE (source: Rank, tag: Tag, comm: Comm, status: Statuses) => hot(Look { comm, source, tag, flag: None, message: None, status });
    [Iprobe] PROBE (source: Rank, tag: Tag, comm: Comm, flag: IntPtr, status: Statuses)
        => hot(Look { comm, source, tag, flag: Some(flag), message: None, status });
    [Mprobe] MPROBE (source: Rank, tag: Tag, comm: Comm, message: MessagePtr, status: Statuses)
        => hot(Look { comm, source, tag, flag: None, message: Some(message), status });
    [Improbe] MPROBE (source: Rank, tag: Tag, comm: Comm, flag: IntPtr, message: MessagePtr, status: Statuses)
        => hot(Look { comm, source, tag, flag: Some(flag), message: Some(message), status });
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
fn key(comm: Comm, End(Data(buffer, count, datatype), peer, tag): End) -> [usize; 6] {
    [comm.0, datatype.0, count.0, peer.0, tag.0, buffer.0]
}

/// Those of its key that take a look-up to record.
#[inline(always)]
pub fn fixed_words(comm: Comm, End(Data(_, _, datatype), peer, _): End) -> [usize; 3] {
    [comm.0, datatype.0, peer.0]
}

/// Its [words](words), from those of a call with the same [fixed ones](fixed_words).
#[inline(always)]
pub fn varied_words(
    abi: &Abi,
    entry: &Entry,
    End(Data(buffer, count, _), _, tag): End,
    like: &[u64; 7],
) -> Option<[u64; 7]> {
    let (&[comm, peer, _, _, known_count, datatype, known_bytes], count) =
        (like, signed_count(entry.symbol, count) as u64);
    // Neither the datatype nor its size can be told from a call without elements.
    let is_plain = |count| (1..1 << 31).contains(&count);
    let bytes = match count == known_count {
        true => known_bytes,
        false => (is_plain(count) && is_plain(known_count)).then(|| count.wrapping_mul(known_bytes / known_count))?,
    };
    Some([comm, peer, abi.tag_word(tag.0 as i32), buffer.0 as u64, count, datatype, bytes])
}

/// A send, or a receive that a later call completes.
#[derive(Clone, Copy)]
struct Post(Comm, End, Option<RequestPtr>);

impl Hot for Post {
    #[inline(always)]
    fn message(self) -> Option<(Comm, End)> {
        Some((self.0, self.1))
    }

    #[inline(always)]
    fn key(self, _: &Abi) -> impl AsRef<[usize]> + use<> {
        key(self.0, self.1)
    }

    #[inline(always)]
    fn args(self, cx: &mut Context) -> impl AsRef<[u64]> + use<> {
        words(cx, self.0, self.1)
    }

    #[inline(always)]
    unsafe fn outputs(self, abi: &Abi, _: Statuses) -> Option<impl AsRef<[u64]> + use<>> {
        // Safety: the call stored a request there.
        Some([self.2.map_or(0, |request| unsafe { abi.handle_at(request.0, 0) } as u64)])
    }

    #[inline(always)]
    fn exit(self, abi: &Abi, _: &[usize], returned: Returned, _: Statuses) -> c_int {
        returned.exit_posting(abi, self.2)
    }

    fn verify(self, cx: &mut Context, _: &[usize]) {
        let Self(_, End(data, peer, _), Some(request)) = self else { return };
        if cx.recording.symbol().spec.has_args_of(&SEND) && peer.0 as i32 >= 0 {
            verification::begin_request(cx, request, &[Part::of(cx, data)]);
        }
    }
}

#[derive(Clone, Copy)]
struct Receive(Comm, End, Statuses);

impl Hot for Receive {
    #[inline(always)]
    fn message(self) -> Option<(Comm, End)> {
        Some((self.0, self.1))
    }

    #[inline(always)]
    fn key(self, _: &Abi) -> impl AsRef<[usize]> + use<> {
        key(self.0, self.1)
    }

    #[inline(always)]
    fn args(self, cx: &mut Context) -> impl AsRef<[u64]> + use<> {
        words(cx, self.0, self.1)
    }

    #[inline(always)]
    fn status(self) -> Option<Statuses> {
        Some(self.2)
    }

    #[inline(always)]
    unsafe fn outputs(self, abi: &Abi, status: Statuses) -> Option<impl AsRef<[u64]> + use<>> {
        // Safety: the caller vouches for the status.
        unsafe { abi.raw_status(status) }
    }

    #[inline(always)]
    fn exit(self, abi: &Abi, _: &[usize], returned: Returned, status: Statuses) -> c_int {
        exit_received(abi, returned, status)
    }
}

#[inline(always)]
fn exit_received(abi: &Abi, returned: Returned, status: Statuses) -> c_int {
    // Safety: the status is ours, or the program's for this call.
    let ([source, tag, bytes, outcome], error) =
        (unsafe { abi.status_words(status, 0, returned.code) }, returned.error());
    returned.exit(&[error, source, tag, bytes, outcome])
}

#[inline(always)]
fn exchange(mut cx: Context, real: &impl Real, comm: Comm, send: End, receive: End, ending: Ending) -> c_int {
    let mut args = [0; 13];
    args[6..].copy_from_slice(&words(&mut cx, comm, receive));
    args[..7].copy_from_slice(&words(&mut cx, comm, send));
    let Ending::Request(request) = ending else { return finish(&mut cx, real, &args, ending) };
    let returned = cx.call_shared(&args, real, Statuses::NONE);
    if returned.code != 0 {
        return returned.exit_posting(cx.abi, None);
    }
    // MPICH leaves this request's status zeroed (4.0) or stale (5.0).
    let no_status = cx.abi.status_count != CountLayout::Whole;
    // Safety: the call succeeded, so it stored a request there.
    let request = unsafe { cx.abi.request_at(request, 0) };
    returned.exit_shared(&[0, request, no_status.into()])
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
            exit_received(cx.abi, cx.call(args, real, status), status)
        }
    }
}

/// Any of the four probes.
#[derive(Clone, Copy)]
struct Look {
    comm: Comm,
    source: Rank,
    tag: Tag,
    flag: Option<IntPtr>,
    message: Option<MessagePtr>,
    status: Statuses,
}

impl Hot for Look {
    #[inline(always)]
    fn key(self, _: &Abi) -> impl AsRef<[usize]> + use<> {
        [self.comm.0, self.source.0, self.tag.0]
    }

    #[inline(always)]
    fn args(self, cx: &mut Context) -> impl AsRef<[u64]> + use<> {
        [cx.group_word(self.comm.0), cx.rank(self.source), cx.tag(self.tag)]
    }

    #[inline(always)]
    fn status(self) -> Option<Statuses> {
        Some(self.status)
    }

    #[inline(always)]
    fn may_fail_as_poll(self) -> bool {
        self.flag.is_some()
    }

    #[inline(always)]
    unsafe fn outputs(self, abi: &Abi, status: Statuses) -> Option<impl AsRef<[u64]> + use<>> {
        // Safety: the caller vouches for the status.
        unsafe { abi.raw_status(status) }.filter(|_| self.message.is_none())
    }

    #[inline(always)]
    fn exit(self, abi: &Abi, _: &[usize], returned: Returned, status: Statuses) -> c_int {
        if returned.code != 0 {
            return returned.exit_with_error();
        }
        // Safety: the call succeeded, so it set the flag, and with it the status and the message.
        unsafe {
            if self.flag.is_some_and(|flag| element::<c_int>(flag.0, 0) == 0) {
                return returned.exit_failed_poll();
            }
            let [source, tag, bytes, outcome] = abi.status_words(status, 0, 0);
            let message = self.message.map_or(0, |message| abi.handle_at(message.0, 0) as u64);
            returned.exit_shared(&[0, source, tag, bytes, outcome, 1, message])
        }
    }
}
