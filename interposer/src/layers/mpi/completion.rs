//! The Wait and Test families, and the other calls on requests.

use std::ffi::c_int;

use commtrace_format::{Action, ListReference, Outcome};

use super::{
    abi::Abi,
    context::{Context, Real, Returned, Scratch},
    hot::{Hot, hot},
    open_mpi_waitall::may_overlook_error,
    parameters::*,
    persistent,
    request_lists::RequestLists,
    runtime::error_class,
    spec,
    status::note_cancel,
    verification,
};
use crate::{link::Spec, sys::allocator::or_give_up};

const COMPLETED: &str = "error found * index actual_source actual_tag actual_bytes outcome";
static COMPLETE: Spec = spec(Action::Complete, "* request", COMPLETED);
static COMPLETE_LIST: Spec = spec(Action::Complete, "list * request", COMPLETED);
static INSPECT: Spec = spec(Action::Probe, "* request", "error found");
static INSPECT_LIST: Spec = spec(Action::Probe, "list * request", "error found");
static RELEASE: Spec = spec(Action::Release, "request", "error");
static CANCEL: Spec = spec(Action::Cancel, "request", "error");

wrappers! {
    [Wait] COMPLETE (request: RequestPtr, status: Statuses) => hot(One { request, flag: None, status });
    [Test(Tests)] COMPLETE (request: RequestPtr, flag: IntPtr, status: Statuses)
        => hot(One { request, flag: Some(flag), status });
    [Waitall] COMPLETE_LIST (count: Int, requests: RequestPtr, statuses: Statuses)
        => complete_list(count, requests, Which::All, Poll::No, statuses);
    [Testall(Tests)] COMPLETE_LIST (count: Int, requests: RequestPtr, flag: IntPtr, statuses: Statuses)
        => complete_list(count, requests, Which::All, Poll::Flag(flag), statuses);
    [Waitany(AnyOf)] COMPLETE_LIST (count: Int, requests: RequestPtr, index: IntPtr, status: Statuses)
        => complete_list(count, requests, Which::Any(index), Poll::No, status);
    [Testany(Tests AnyOf)] COMPLETE_LIST
        (count: Int, requests: RequestPtr, index: IntPtr, flag: IntPtr, status: Statuses)
        => complete_list(count, requests, Which::Any(index), Poll::Flag(flag), status);
    [Waitsome(AnyOf)] COMPLETE_LIST
        (count: Int, requests: RequestPtr, done: IntPtr, indices: IntPtr, statuses: Statuses)
        => complete_list(count, requests, Which::Some { done, indices }, Poll::No, statuses);
    [Testsome(Tests AnyOf)] COMPLETE_LIST
        (count: Int, requests: RequestPtr, done: IntPtr, indices: IntPtr, statuses: Statuses)
        => complete_list(count, requests, Which::Some { done, indices }, Poll::Count, statuses);

    [Request_get_status] INSPECT (request: Request, flag: IntPtr, status: Other) => inspect_one(request, flag);
    [Parrived] INSPECT (request: Request, partition: Int, flag: IntPtr) => inspect_one(request, flag);
    [Request_get_status_all] INSPECT_LIST (count: Int, requests: RequestPtr, flag: IntPtr, statuses: Other)
        => inspect_list(count, requests, flag);
    [Request_get_status_any(AnyOf)] INSPECT_LIST
        (count: Int, requests: RequestPtr, index: IntPtr, flag: IntPtr, status: Other)
        => inspect_list(count, requests, flag);
    [Request_get_status_some(AnyOf)] INSPECT_LIST
        (count: Int, requests: RequestPtr, done: IntPtr, indices: IntPtr, statuses: Other)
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

    fn verify(self, cx: &mut Context, key: &[usize]) {
        // Safety: the call succeeded, so it set the flag.
        if self.flag.is_none_or(|flag| unsafe { element::<c_int>(flag.0, 0) } != 0) {
            verification::end_request(cx, key[0] as u64);
        }
    }
}

#[cold]
fn failed_results(abi: &Abi, code: c_int, request: RequestPtr, handle: u64, status: Statuses) -> Vec<u64> {
    let mut results = vec![(code as u32).into(), 1];
    add_failed(abi, &mut results, code, request, (0, handle), 0, status);
    results
}

#[inline(always)]
pub fn read_requests(cx: &Context, count: Int, requests: RequestPtr, into: &mut Vec<u64>) {
    let count = if requests.0 == 0 { 0 } else { count.length() };
    or_give_up(into.try_reserve(count));
    // Safety: the program says that the array has `count` requests.
    into.extend((0..count).map(|index| unsafe { cx.abi.request_at(requests, index) }));
}

/// A call's requests as they were before it, since completion overwrites them.
#[derive(Clone, Copy)]
enum Handles<'a> {
    Short(&'a [u64]),
    Long(&'a RequestLists, ListReference),
}

impl<'a> Handles<'a> {
    /// Also writes the call's arguments.
    #[inline(always)]
    fn read(
        cx: &mut Context,
        (count, requests): (Int, RequestPtr),
        args: &'a mut Vec<u64>,
        lists: &'a mut Option<Box<RequestLists>>,
    ) -> (Self, &'a [u64]) {
        if RequestLists::suit(&cx.recording, requests, count.length()) {
            let lists = lists.get_or_insert_default();
            // Safety: the program says that the array has `count` requests.
            let list = unsafe { lists.update(&mut cx.recording, cx.abi, requests, count.length()) };
            args.push(list.word());
            return (Self::Long(lists, list), args);
        }
        args.push(0);
        read_requests(cx, count, requests, args);
        (Self::Short(&args[1..]), args)
    }

    #[inline(always)]
    fn len(self) -> usize {
        match self {
            Self::Short(handles) => handles.len(),
            Self::Long(_, list) => list.length as usize,
        }
    }

    /// The handle at `index`, and the `index` word that stands for it.
    #[inline(always)]
    fn get(self, abi: &Abi, index: usize) -> (u64, u64) {
        match self {
            Self::Short(handles) => (handles[index], index as u64),
            Self::Long(lists, list) => {
                let handle = lists.handle(abi, list, index);
                (handle, handle)
            }
        }
    }
}

#[inline(always)]
fn complete_list(
    mut cx: Context,
    real: &impl Real,
    count: Int,
    requests: RequestPtr,
    which: Which,
    poll: Poll,
    given: Statuses,
) -> c_int {
    let (abi, mut scratch) = (cx.abi, cx.take_scratch());
    let Scratch { args, results, statuses: own, lists } = &mut scratch;
    let (handles, args) = Handles::read(&mut cx, (count, requests), args, lists);
    let (is_ignored, capacity) =
        (given.0 == abi.status_ignore, if let Which::Any(_) = which { 1 } else { handles.len() });
    let statuses = if is_ignored { own.blank(abi, capacity) } else { given };
    let is_waitall = matches!((which, poll), (Which::All, Poll::No));
    // Safety: the program says that the array has that many requests, and the statuses are ours.
    let hides_errors = is_waitall && is_ignored && unsafe { may_overlook_error(abi, capacity, requests, statuses) };
    let returned = cx.call(args, real, if hides_errors { given } else { statuses });

    results.extend([returned.error(), 1]);
    // Safety: a call that succeeded has set its flag.
    let is_unset = |flag: IntPtr| unsafe { element::<c_int>(flag.0, 0) } == 0;
    let found_nothing = returned.code == 0 && matches!(poll, Poll::Flag(flag) if is_unset(flag));
    if !found_nothing {
        let completed = Completed { abi, code: returned.code, requests, handles, which, statuses };
        own.mark_filled(abi, completed.add_to(results, hides_errors));
        for item in results[2..].chunks(5).take_while(|_| abi.verifies_buffers) {
            let handle = if let Handles::Short(handles) = handles { handles[item[0] as usize] } else { item[0] };
            verification::end_request(&mut cx, handle);
        }
        if let (Which::All, Handles::Long(_, list), 0) = (which, handles, returned.code) {
            lists.iter_mut().for_each(|lists| lists.mark_finished(list));
        }
    }
    // A poll of null requests succeeds at once, and a loop of those must not grow the trace either.
    let code = match (poll, results.as_slice()) {
        (Poll::Flag(_) | Poll::Count, [0, _]) => returned.exit_failed_poll(),
        _ => returned.exit(results),
    };
    cx.return_scratch(scratch);
    code
}

/// The outputs of a call on a list.
struct Completed<'a> {
    abi: &'a Abi,
    code: c_int,
    requests: RequestPtr,
    handles: Handles<'a>,
    which: Which,
    statuses: Statuses,
}

impl Completed<'_> {
    /// Returns how many statuses the call may have filled. With `hides_errors`, those tell of errors that the call does
    /// not.
    #[inline(always)]
    fn add_to(self, results: &mut Vec<u64>, hides_errors: bool) -> usize {
        let Self { abi, code, requests, handles, which, statuses } = self;
        let in_status = if code == 0 { hides_errors } else { error_class(code) == abi.err_in_status };
        if code != 0 && !in_status {
            // The outputs are undefined, so the only sign of which request failed is that it is gone.
            for index in 0..handles.len() {
                let (status, (handle, word)) =
                    (if let Which::Any(_) = which { statuses } else { Statuses::NONE }, handles.get(abi, index));
                // Safety: the index is within the program's array.
                if unsafe { abi.request_at(requests, index) } != handle {
                    add_failed(abi, results, code, requests, (index, handle), word, status);
                }
            }
            return handles.len();
        }
        // Safety: the call set its outputs, and they say how many statuses it filled. An `MPI_UNDEFINED` count is
        // negative, and such an index is past the list.
        unsafe {
            let (count, indices) = match which {
                Which::All => (handles.len(), None),
                Which::Any(index) => (1, Some(index)),
                Which::Some { done, indices } => {
                    ((element::<c_int>(done.0, 0).max(0) as usize).min(handles.len()), Some(indices))
                }
            };
            or_give_up(results.try_reserve(5 * count));
            for position in 0..count {
                let index = indices.map_or(position, |indices| element::<c_int>(indices.0, position) as usize);
                // A blank status is negative.
                let code = if in_status { abi.status_error(statuses, position).max(0) } else { 0 };
                let pending = code != 0 && error_class(code) == abi.err_pending;
                if let Some((1.., word)) = (index < handles.len() && !pending).then(|| handles.get(abi, index)) {
                    let [source, tag, bytes, outcome] = abi.status_words(statuses, position, code);
                    results.extend([word, source, tag, bytes, outcome]);
                }
            }
            count
        }
    }
}

/// Adds the request at `index`, as `word`, if the error was its own, and not one of the call's arguments.
#[cold]
fn add_failed(
    abi: &Abi,
    results: &mut Vec<u64>,
    code: c_int,
    requests: RequestPtr,
    (index, handle): (usize, u64),
    word: u64,
    status: Statuses,
) {
    // Safety: the index is within the program's array, and the status is null or this call's.
    let (handle_now, status) = unsafe { (abi.request_at(requests, index), abi.status_words(status, 0, code)) };
    if handle_now != handle || status[3] == Outcome::Truncated as u64 {
        or_give_up(results.try_reserve(5));
        results.push(word);
        results.extend(status);
    }
}

fn inspect_one(mut cx: Context, real: &dyn Real, request: Request, flag: IntPtr) -> c_int {
    let handle = request.0 & cx.abi.handle_mask;
    let code = poll(&mut cx, real, &[handle as u64], flag);
    // Safety: the call succeeded, so it set the flag.
    if cx.abi.verifies_buffers && code == 0 && unsafe { element::<c_int>(flag.0, 0) } != 0 {
        verification::end_request(&mut cx, handle as u64);
    }
    code
}

fn inspect_list(mut cx: Context, real: &dyn Real, count: Int, requests: RequestPtr, flag: IntPtr) -> c_int {
    let mut scratch = cx.take_scratch();
    let (_, args) = Handles::read(&mut cx, (count, requests), &mut scratch.args, &mut scratch.lists);
    let code = poll(&mut cx, real, args, flag);
    if cx.abi.verifies_buffers {
        // Any of them may have been found complete.
        scratch.results.clear();
        read_requests(&cx, count, requests, &mut scratch.results);
        scratch.results.iter().for_each(|&handle| verification::forget_request(handle));
    }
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
    cx.abi.verifies_buffers.then(|| verification::free_request(handle));
    cx.record(&[handle], real, None)
}

fn cancel(mut cx: Context, real: &dyn Real, request: RequestPtr) -> c_int {
    note_cancel();
    // Safety: the parameter points to a request.
    let handle = unsafe { cx.abi.request_at(request, 0) };
    cx.record(&[handle], real, None)
}
