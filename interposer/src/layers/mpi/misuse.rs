//! Tells the trace of mistakes that a call's words would not show: bad handles and counts, and calls at a wrong time.
//!
//! It is written before the call is passed on, since MPI may end the job for it.

use std::{ffi::c_int, hash::Hash, mem::discriminant};

use commtrace_format::{CallSite, Definition, Fault, HandleKind, Misuse};

use super::{
    context::{Context, signed_count},
    handles, lifecycle,
    parameters::{Argument, Type},
    runtime::{self, ask},
};
use crate::{
    layers::Recording,
    link::Entry,
    record::define,
    sys::{clock, guard::guarded, hash},
};

/// Each with the name of its parameter.
pub type Arguments<'a> = &'a [(&'static str, Argument)];

/// For a recorded call that has an argument which [is suspect](Argument::is_suspect).
#[cold]
#[inline(never)]
pub fn check_suspects(entry: Entry, arguments: Arguments) {
    if let Some(mut cx) = Context::begin(entry) {
        arguments.iter().filter(|it| it.1.is_suspect()).for_each(|&(name, it)| cx.check_argument(name, it));
    }
}

/// Whether a check of the call would find nothing, going only by what the thread has checked before.
#[inline(always)]
pub fn is_known_to_be_right(entry: Entry, arguments: Arguments) -> bool {
    let Some(abi) = runtime::detected_abi().filter(|_| lifecycle::allows_calls()) else { return false };
    let mut is_right = true;
    let known = Recording::peek(|layers| {
        for &(_, argument) in arguments {
            is_right &= match argument {
                Argument::Unchecked => true,
                Argument::Count(count) => signed_count(entry.symbol, count) >= 0,
                Argument::Handle(kind, word) => layers.mpi.usable.cached(abi.handle(kind, word)).is_some(),
                Argument::Pointer(address) => address != 0,
            };
        }
    });
    known.is_some() && is_right
}

impl Context {
    pub fn call_site(&mut self) -> CallSite {
        CallSite { function: self.recording.symbol().name().into(), site: self.recording.line() }
    }

    #[cold]
    #[inline(never)]
    pub fn tell(&mut self, fault: Fault) {
        self.tell_once(discriminant(&fault), || fault);
    }

    /// Unless the thread has told of a fault with this key at this line.
    pub fn tell_once(&mut self, key: impl Hash, fault: impl FnOnce() -> Fault) {
        let (site, symbol) = (self.recording.line(), self.recording.symbol());
        self.recording.layers().mpi.told.get(hash((key, site, symbol.name())) as usize >> 1, || {
            let call = CallSite { function: symbol.name().into(), site };
            Some(define(&Definition::Misuse(Misuse { call, at: clock::now(), fault: fault() })))
        });
    }

    #[inline]
    pub fn check_argument(&mut self, name: &'static str, argument: Argument) {
        match argument {
            Argument::Count(count) => _ = self.count(count),
            Argument::Handle(kind, word) => self.check_handle(kind, word),
            Argument::Pointer(0) => self.tell_once(name, || Fault::NullPointer(name.into())),
            Argument::Pointer(_) | Argument::Unchecked => {}
        }
    }

    #[inline(never)]
    pub fn check_handle(&mut self, kind: HandleKind, word: usize) {
        let (abi, handle, mut fault) = (self.abi, self.abi.handle(kind, word), None);
        // A callback may be given an object that the program has freed, and that MPI still uses.
        let may_be_freed = self.recording.is_nested();
        self.recording.layers().mpi.usable.get(handle, || {
            fault = abi.is_null(kind, handle).then_some(Fault::NullHandle(kind));
            fault = fault.take().or_else(|| handles::freed_by(kind, handle).map(|call| Fault::FreedHandle(kind, call)));
            fault.is_none().then_some(true)
        });
        if let Some(fault) = fault.filter(|it| !may_be_freed || matches!(it, Fault::NullHandle(_))) {
            self.tell_once((kind, discriminant(&fault)), || fault);
        }
    }

    /// For one that a call moves data with, and that is not known.
    #[cold]
    pub fn check_datatype(&mut self, datatype: Type) {
        self.check_handle(HandleKind::Datatype, datatype.0);
        if let Some(maker) = guarded(|| handles::maker_if_uncommitted(datatype.0 & self.abi.handle_mask)).flatten() {
            self.tell(Fault::Uncommitted(maker));
        }
    }

    /// For a call that [is not allowed](lifecycle::allows_calls), unless MPI was started out of our sight.
    #[cold]
    #[inline(never)]
    pub fn tell_forbidden_call(&mut self) {
        let fault = || {
            let (mut has_started, mut has_ended) = (0 as c_int, 0 as c_int);
            if lifecycle::is_running() {
                return Some(Fault::WrongThread);
            }
            // Safety: both take a pointer to an `int`, and may be called at any time.
            unsafe { ask!(Initialized(&raw mut has_started)).and(ask!(Finalized(&raw mut has_ended))) }?;
            if has_ended != 0 { Some(Fault::AfterFinalize) } else { (has_started == 0).then_some(Fault::BeforeInit) }
        };
        if let Some(fault) = (!self.recording.is_nested()).then(|| guarded(fault)).flatten().flatten() {
            self.tell(fault);
        }
    }
}
