//! What every MPI handler does: turn arguments into words, forward the call, and record its exit.

use std::ffi::c_int;

use commtrace_format::{Action, Datatype, Fault, HandleKind, IN_PLACE, Reduction, Ticks};

use super::{
    abi::Abi,
    datatypes::{self, TypeInfo},
    groups::{self, GroupInfo},
    lifecycle,
    parameters::{Buf, Count, Op, Rank, RequestPtr, Statuses, Tag, Type},
    request_lists::RequestLists,
    runtime,
    status::OwnStatuses,
};
use crate::{
    layers::Recording,
    link::{Entry, Symbol},
    record::Exit,
    sys::clock,
};

/// The real function, with the call's arguments bound.
pub trait Real: Fn(Statuses) -> c_int {}
impl<F: Fn(Statuses) -> c_int> Real for F {}

/// Lists that calls reuse. A call takes them out of the thread's state, so a nested call cannot move them.
#[derive(Default)]
pub struct Scratch {
    pub args: Vec<u64>,
    pub results: Vec<u64>,
    pub statuses: OwnStatuses,
    pub lists: Option<Box<RequestLists>>,
}

pub struct Context {
    pub recording: Recording,
    pub abi: &'static Abi,
}

/// A call that has come back from the runtime, and has yet to exit.
#[must_use]
pub struct Returned {
    pub code: c_int,
    pub end: Ticks,
    pub exit: Option<Exit>,
}

impl Returned {
    #[inline(always)]
    pub fn error(&self) -> u64 {
        u64::from(self.code as u32)
    }

    #[inline(always)]
    pub fn exit(self, results: &[u64]) -> c_int {
        if let Some(exit) = self.exit {
            exit.with_results(results, self.end);
        }
        self.code
    }

    /// [`Self::exit`] for results that are not worth a copy of the hot path each.
    #[inline(always)]
    pub fn exit_shared(self, results: &[u64]) -> c_int {
        // Passed in registers: as one value it would be put on the stack by every call, in case it came here.
        #[inline(never)]
        fn write(exit: Exit, results: &[u64], end: Ticks) {
            exit.with_results(results, end);
        }
        if let Some(exit) = self.exit {
            write(exit, results, self.end);
        }
        self.code
    }

    #[inline(always)]
    pub fn exit_failed_poll(self) -> c_int {
        if let Some(exit) = self.exit {
            exit.as_failed_poll(self.end);
        }
        self.code
    }

    #[inline(always)]
    pub fn exit_with_error(self) -> c_int {
        let error = self.error();
        self.exit_shared(&[error])
    }

    /// Exits with the results `error` or `error request`.
    #[inline(always)]
    pub fn exit_posting(self, abi: &Abi, request: Option<RequestPtr>) -> c_int {
        match (self.code, request) {
            (0, None) => self.exit(&[]),
            // Safety: the call succeeded, so it stored a request there.
            (0, Some(request)) => self.exit(&[0, unsafe { abi.request_at(request, 0) }]),
            _ => self.exit_with_error(),
        }
    }
}

/// A buffer argument with its count and datatype.
#[derive(Clone, Copy)]
pub struct Data(pub Buf, pub Count, pub Type);

#[inline(always)]
pub fn signed_count(symbol: &Symbol, count: Count) -> i64 {
    if symbol.has_large_counts { count.0 as i64 } else { (count.0 as i32).into() }
}

impl Context {
    #[inline(always)]
    pub fn begin(entry: Entry) -> Option<Self> {
        Some(Self { abi: runtime::abi()?, recording: Recording::begin(entry)? })
    }

    /// For a function that needs MPI to be running.
    #[inline(always)]
    pub fn begin_checked(entry: Entry) -> Option<Self> {
        let mut cx = Self::begin(entry)?;
        if !lifecycle::allows_calls() {
            cx.tell_forbidden_call();
        }
        Some(cx)
    }

    /// A communicator or a window.
    #[inline(always)]
    pub fn group(&mut self, kind: HandleKind, handle: usize) -> GroupInfo {
        let handle = handle & self.abi.handle_mask;
        let group = *self.recording.layers().mpi.groups.get(handle, move || groups::look_up(handle));
        if group.id.0 == 0 {
            self.check_handle(kind, handle);
        }
        group
    }

    #[inline(always)]
    pub fn group_word(&mut self, handle: usize) -> u64 {
        self.group(HandleKind::Communicator, handle).id.0.into()
    }

    #[inline(always)]
    pub fn window_word(&mut self, handle: usize) -> u64 {
        self.group(HandleKind::Window, handle).id.0.into()
    }

    #[inline(always)]
    pub fn reduction_word(&mut self, op: Op) -> u64 {
        let word = self.abi.reduction_word(op.0);
        if word == Reduction::User as u64 {
            self.check_handle(HandleKind::Operation, op.0);
        }
        word
    }

    /// The datatype of so many elements that the call moves, with its word.
    #[inline(always)]
    pub fn used_datatype(&mut self, handle: Type, count: u64) -> TypeInfo {
        match self.datatype(handle) {
            unknown @ TypeInfo { id: 0, .. } if count == 0 => TypeInfo { id: Datatype::UNUSED, ..unknown },
            unknown @ TypeInfo { id: 0, .. } => {
                self.check_datatype(handle);
                unknown
            }
            known => known,
        }
    }

    #[inline(always)]
    pub fn datatype(&mut self, datatype: Type) -> TypeInfo {
        let (abi, handle) = (self.abi, datatype.0 & self.abi.handle_mask);
        *self.recording.layers().mpi.datatypes.get(handle, move || datatypes::look_up(abi, handle))
    }

    #[inline(always)]
    pub fn count(&mut self, count: Count) -> u64 {
        self.checked_count(signed_count(self.recording.symbol(), count))
    }

    #[inline(always)]
    pub fn checked_count(&mut self, count: i64) -> u64 {
        if count < 0 {
            self.tell(Fault::NegativeCount(count));
        }
        count.max(0) as u64
    }

    #[inline(always)]
    pub fn rank(&self, rank: Rank) -> u64 {
        self.abi.rank_word(rank.0 as i32)
    }

    #[inline(always)]
    pub fn tag(&self, tag: Tag) -> u64 {
        self.abi.tag_word(tag.0 as i32)
    }

    pub fn buffer(&self, buffer: Buf) -> u64 {
        if buffer.0 == self.abi.in_place { IN_PLACE } else { buffer.0 as u64 }
    }

    /// The words `buffer count datatype bytes`.
    #[inline(always)]
    pub fn data(&mut self, Data(buffer, count, datatype): Data) -> [u64; 4] {
        let count = self.count(count);
        let datatype = self.used_datatype(datatype, count);
        [buffer.0 as u64, count, datatype.id, count.wrapping_mul(datatype.size)]
    }

    pub fn take_scratch(&mut self) -> Scratch {
        let mut scratch = std::mem::take(&mut self.recording.layers().mpi.scratch);
        scratch.args.clear();
        scratch.results.clear();
        scratch
    }

    pub fn return_scratch(&mut self, scratch: Scratch) {
        self.recording.layers().mpi.scratch = scratch;
    }

    /// Enters the call and runs it.
    #[inline(always)]
    pub fn call(&mut self, args: &[u64], real: &(impl Real + ?Sized), statuses: Statuses) -> Returned {
        let (open, opaque) = (self.recording.enter(args), self.recording.symbol().spec.action == Action::FileAccess);
        let (code, exit) = self.recording.forward(open, opaque, || real(statuses));
        Returned { code, end: clock::now(), exit }
    }

    /// [`Self::call`] for functions that are not worth a copy of the hot path each.
    #[inline(never)]
    pub fn call_shared(&mut self, args: &[u64], real: &dyn Real, statuses: Statuses) -> Returned {
        self.call(args, real, statuses)
    }

    /// Records a whole call that returns no more than a request.
    #[inline(never)]
    pub fn record(&mut self, args: &[u64], real: &dyn Real, request: Option<RequestPtr>) -> c_int {
        let returned = self.call_shared(args, real, Statuses::NONE);
        returned.exit_posting(self.abi, request)
    }
}

/// The handler of a function whose arguments are not recorded.
pub fn plain(mut cx: Context, real: &dyn Real, request: Option<RequestPtr>) -> c_int {
    cx.record(&[], real, request)
}
