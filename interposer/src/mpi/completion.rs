//! The Wait and Test families, and the other calls on requests.

use std::ffi::c_int;

use commtrace_format::{Action, Outcome};

use super::{
    abi::Abi,
    context::{Context, Real, Returned, Scratch},
    hot::{Hot, hot},
    parameters::*,
    persistent,
    runtime::error_class,
    spec,
    status::note_cancel,
};
use crate::link::Spec;

static COMPLETE: Spec =
    spec(Action::Complete, "* request", "error found * index actual_source actual_tag actual_bytes outcome");
static INSPECT: Spec = spec(Action::Probe, "* request", "error found");
static RELEASE: Spec = spec(Action::Release, "request", "error");
static CANCEL: Spec = spec(Action::Cancel, "request", "error");

wrappers! {
    [Wait] COMPLETE (request: RequestPtr, status: Statuses) => hot(One { request, flag: None, status });
    [Test] COMPLETE (request: RequestPtr, flag: IntPtr, status: Statuses) => hot(One { request, flag: Some(flag), status });
    [Waitall] COMPLETE (count: Int, requests: RequestPtr, statuses: Statuses)
        => complete_list(count, requests, Which::All, Poll::No, statuses);
    [Testall] COMPLETE (count: Int, requests: RequestPtr, flag: IntPtr, statuses: Statuses)
        => complete_list(count, requests, Which::All, Poll::Flag(flag), statuses);
    [Waitany] COMPLETE (count: Int, requests: RequestPtr, index: IntPtr, status: Statuses)
        => complete_list(count, requests, Which::Any(index), Poll::No, status);
    [Testany] COMPLETE (count: Int, requests: RequestPtr, index: IntPtr, flag: IntPtr, status: Statuses)
        => complete_list(count, requests, Which::Any(index), Poll::Flag(flag), status);
    [Waitsome] COMPLETE (count: Int, requests: RequestPtr, done: IntPtr, indices: IntPtr, statuses: Statuses)
        => complete_list(count, requests, Which::Some { done, indices }, Poll::No, statuses);
    [Testsome] COMPLETE (count: Int, requests: RequestPtr, done: IntPtr, indices: IntPtr, statuses: Statuses)
        => complete_list(count, requests, Which::Some { done, indices }, Poll::Count, statuses);

    [Request_get_status] INSPECT (request: Request, flag: IntPtr, status: Other) => inspect_one(request, flag);
    [Parrived] INSPECT (request: Request, partition: Int, flag: IntPtr) => inspect_one(request, flag);
    [Request_get_status_all] INSPECT (count: Int, requests: RequestPtr, flag: IntPtr, statuses: Other)
        => inspect_list(count, requests, flag);
    [Request_get_status_any] INSPECT (count: Int, requests: RequestPtr, index: IntPtr, flag: IntPtr, status: Other)
        => inspect_list(count, requests, flag);
    [Request_get_status_some] INSPECT (count: Int, requests: RequestPtr, done: IntPtr, indices: IntPtr, statuses: Other)
        => inspect_list(count, requests, done);

    [Request_free] RELEASE (request: RequestPtr) => release(request);
    [Cancel] CANCEL (request: RequestPtr) => cancel(request);
}

/// Which requests of its list a call completes.
#[derive(Clone, Copy)]
enum Which {
    All,
    Any(IntPtr),
    Some { done: IntPtr, indices: IntPtr },
}

/// How a call says that it found nothing.
#[derive(Clone, Copy)]
enum Poll {
    No,
    Flag(IntPtr),
    Count,
}

/// `MPI_Wait` or `MPI_Test`.
#[derive(Clone, Copy)]
struct One {
    request: RequestPtr,
    flag: Option<IntPtr>,
    status: Statuses,
}

impl Hot for One {
    #[inline(always)]
    fn key(self, abi: &Abi) -> impl AsRef<[usize]> + use<> {
        // Safety: the parameter points to a request. It is read before the call, because completion overwrites it.
        [unsafe { abi.request_at(self.request, 0) } as usize]
    }

    #[inline(always)]
    fn args(self, cx: &mut Context) -> impl AsRef<[u64]> + use<> {
        [self.key(cx.abi).as_ref()[0] as u64]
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
        unsafe { abi.raw_status(status) }
    }

    #[inline(always)]
    fn exit(self, abi: &Abi, key: &[usize], returned: Returned, status: Statuses) -> c_int {
        let handle = key[0] as u64;
        if returned.code != 0 {
            let results = failed_results(abi, returned.code, self.request, handle, status);
            return returned.exit_shared(&results);
        }
        // Safety: the call succeeded, so it set the flag.
        if self.flag.is_some_and(|flag| handle == 0 || unsafe { element::<c_int>(flag.0, 0) } == 0) {
            return returned.exit_failed_poll();
        }
        if handle == 0 {
            return returned.exit_shared(&[0, 1]);
        }
        // Safety: the status is ours, or the program's for this call.
        let [source, tag, bytes, outcome] = unsafe { abi.status_words(status, 0, 0) };
        returned.exit(&[0, 1, 0, source, tag, bytes, outcome])
    }
}

#[cold]
fn failed_results(abi: &Abi, code: c_int, request: RequestPtr, handle: u64, status: Statuses) -> Vec<u64> {
    let mut results = vec![(code as u32).into(), 1];
    add_failed(abi, &mut results, code, request, &[handle], 0, status);
    results
}

#[inline(always)]
pub fn read_requests(cx: &Context, count: Int, requests: RequestPtr, into: &mut Vec<u64>) {
    let count = if requests.0 == 0 { 0 } else { count.length() };
    // Safety: the program says that the array has `count` requests.
    into.extend((0..count).map(|index| unsafe { cx.abi.request_at(requests, index) }));
}

#[inline(always)]
fn complete_list(
    mut cx: Context,
    real: &impl Real,
    count: Int,
    requests: RequestPtr,
    which: Which,
    poll: Poll,
    statuses: Statuses,
) -> c_int {
    let mut scratch = cx.take_scratch();
    let Scratch { args: handles, results, statuses: own } = &mut scratch;
    read_requests(&cx, count, requests, handles);
    let statuses = cx.abi.status_array_or(statuses, if let Which::Any(_) = which { 1 } else { handles.len() }, own);
    let returned = cx.call(handles, real, statuses);

    results.extend([returned.error(), 1]);
    // Safety: a call that succeeded has set its flag.
    let is_unset = |flag: IntPtr| unsafe { element::<c_int>(flag.0, 0) } == 0;
    let found_nothing = returned.code == 0 && matches!(poll, Poll::Flag(flag) if is_unset(flag));
    if !found_nothing {
        add_completed(&cx, results, &returned, requests, handles, which, statuses);
    }
    // A poll of null requests succeeds at once, and a loop of those must not grow the trace either.
    let code = match (poll, results.as_slice()) {
        (Poll::Flag(_) | Poll::Count, [0, _]) => returned.exit_failed_poll(),
        _ => returned.exit(results),
    };
    cx.return_scratch(scratch);
    code
}

#[inline(always)]
fn add_completed(
    cx: &Context,
    results: &mut Vec<u64>,
    returned: &Returned,
    requests: RequestPtr,
    handles: &[u64],
    which: Which,
    statuses: Statuses,
) {
    let in_status = returned.code != 0 && error_class(returned.code) == cx.abi.err_in_status;
    if returned.code != 0 && !in_status {
        // The outputs are undefined, so the only sign of which request failed is that it is gone.
        for index in 0..handles.len() {
            let status = if let Which::Any(_) = which { statuses } else { Statuses::NONE };
            // Safety: the index is within the program's array.
            if unsafe { cx.abi.request_at(requests, index) } != handles[index] {
                add_failed(cx.abi, results, returned.code, requests, handles, index, status);
            }
        }
        return;
    }
    // Safety: the call set its outputs, and they say how many statuses it filled. An `MPI_UNDEFINED` count is negative,
    // and such an index is past the list.
    unsafe {
        let (count, indices) = match which {
            Which::All => (handles.len(), None),
            Which::Any(index) => (1, Some(index)),
            Which::Some { done, indices } => {
                ((element::<c_int>(done.0, 0).max(0) as usize).min(handles.len()), Some(indices))
            }
        };
        for position in 0..count {
            let index = indices.map_or(position, |indices| element::<c_int>(indices.0, position) as usize);
            let code = if in_status { cx.abi.status_error(statuses, position) } else { 0 };
            let pending = code != 0 && error_class(code) == cx.abi.err_pending;
            if handles.get(index).is_some_and(|&handle| handle != 0) && !pending {
                let [source, tag, bytes, outcome] = cx.abi.status_words(statuses, position, code);
                results.extend([index as u64, source, tag, bytes, outcome]);
            }
        }
    }
}

/// Adds the request at `index` if the error was its own, and not one of the call's arguments.
#[cold]
fn add_failed(
    abi: &Abi,
    results: &mut Vec<u64>,
    code: c_int,
    requests: RequestPtr,
    handles: &[u64],
    index: usize,
    status: Statuses,
) {
    // Safety: the index is within the program's array, and the status is null or this call's.
    let (handle_now, status) = unsafe { (abi.request_at(requests, index), abi.status_words(status, 0, code)) };
    if handle_now != handles[index] || status[3] == Outcome::Truncated as u64 {
        results.push(index as u64);
        results.extend(status);
    }
}

fn inspect_one(mut cx: Context, real: &dyn Real, request: Request, flag: IntPtr) -> c_int {
    let handle = request.0 & cx.abi.handle_mask;
    poll(&mut cx, real, &[handle as u64], flag)
}

fn inspect_list(mut cx: Context, real: &dyn Real, count: Int, requests: RequestPtr, flag: IntPtr) -> c_int {
    let mut scratch = cx.take_scratch();
    read_requests(&cx, count, requests, &mut scratch.args);
    let code = poll(&mut cx, real, &scratch.args, flag);
    cx.return_scratch(scratch);
    code
}

/// Records a poll whose results are `error found`.
pub fn poll(cx: &mut Context, real: &dyn Real, args: &[u64], flag: IntPtr) -> c_int {
    let returned = cx.call_shared(args, real, Statuses::NONE);
    match returned.error() {
        // Safety: the call succeeded, so it set the flag.
        0 if unsafe { element::<c_int>(flag.0, 0) } <= 0 => returned.exit_failed_poll(),
        error => returned.exit_shared(&[error, (error == 0).into()]),
    }
}

fn release(mut cx: Context, real: &dyn Real, request: RequestPtr) -> c_int {
    // Safety: the parameter points to a request.
    let handle = unsafe { cx.abi.request_at(request, 0) };
    persistent::forget(handle);
    cx.record(&[handle], real, None)
}

fn cancel(mut cx: Context, real: &dyn Real, request: RequestPtr) -> c_int {
    note_cancel();
    // Safety: the parameter points to a request.
    let handle = unsafe { cx.abi.request_at(request, 0) };
    cx.record(&[handle], real, None)
}
