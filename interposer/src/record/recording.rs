//! One call on its way through a wrapper.

use std::ptr::NonNull;

use commtrace_format::{FunctionId, Layer, OpenCall, Ticks, UNWOUND};

use super::{
    caller::UserFrame,
    clock,
    lane::{Lane, activity},
};
use crate::link::{Entry, Symbol};

/// The right to record one call on this thread. Calls that the runtime makes to itself do not get one.
pub struct Recording {
    lane: NonNull<Lane>,
    entry: Entry,
    user_frame: Option<UserFrame>,
    /// The lane's activity before this call.
    outer: usize,
    /// What is added to the stack pointer while the call is forwarded.
    marks: usize,
}

/// The right to write a call's exit, while its [`Recording`] lives.
#[derive(Clone, Copy)]
pub struct Exit {
    pub(super) lane: NonNull<Lane>,
    pub(super) call: OpenCall,
}

impl Exit {
    #[inline(always)]
    pub fn with_results(mut self, results: &[u64], now: Ticks) {
        // Safety: the lane is this thread's, and its recording holds no reference to it.
        unsafe { self.lane.as_mut() }.encoder.exit(self.call, results, now);
    }

    #[inline(always)]
    pub fn as_failed_poll(mut self, now: Ticks) {
        // Safety: as above.
        unsafe { self.lane.as_mut() }.encoder.exit_failed_poll(self.call, now);
    }
}

impl Recording {
    /// For MPI and the program's marks.
    #[inline(always)]
    pub fn begin(entry: Entry) -> Option<Self> {
        let mut pointer = Lane::current()?;
        // Safety: the lane is this thread's, and an outer call holds no reference to it while it is forwarded.
        let lane = unsafe { pointer.as_mut() };
        if lane.activity != activity::IDLE && !lane.admits_nested(entry) {
            return None;
        }
        let outer = lane.start_recording(entry.symbol);
        Some(Self { lane: pointer, entry, user_frame: lane.callers.user_frame(&entry), outer, marks: 0 })
    }

    /// For a layer that others may be built on.
    #[inline(always)]
    pub fn begin_in(layer: Layer, entry: Entry) -> Option<Self> {
        let mut pointer = Lane::current()?;
        // Safety: as in `begin`.
        let lane = unsafe { pointer.as_mut() };
        let mut marks = activity::of(layer);
        if lane.activity != activity::IDLE {
            if lane.activity == activity::RECORDING {
                return None;
            } else if entry.stack_pointer >= lane.activity & activity::STACK_POINTER {
                lane.close_abandoned_calls();
            } else if activity::is_in(lane.activity, layer) {
                return None;
            } else {
                let is_callback = activity::is_in(lane.activity, Layer::Program);
                marks |= if is_callback { lane.activity & activity::INNER } else { activity::INNER };
                lane.nested += 1;
            }
        }
        Some(Self { lane: pointer, entry, user_frame: None, outer: lane.start_recording(entry.symbol), marks })
    }

    /// Whether a library makes the call on the program's behalf.
    #[inline(always)]
    pub fn is_inner(&self) -> bool {
        self.marks & activity::INNER != 0
    }

    #[inline(always)]
    pub fn symbol(&self) -> &'static Symbol {
        self.entry.symbol
    }

    pub fn comes_from_binding(&self) -> bool {
        self.user_frame.is_some()
    }

    #[inline(always)]
    fn origin(&mut self) -> (FunctionId, u64) {
        let (function, is_inner) = (self.symbol().id(self.is_inner()), self.is_inner());
        let native = self.user_frame.map_or(self.entry.return_address, |frame| frame.return_address);
        let site = match &mut self.lane().python {
            _ if is_inner => 0,
            Some(frames) => frames.site().unwrap_or(native),
            None => native,
        };
        (function, site as u64)
    }

    #[inline(always)]
    pub fn lane(&mut self) -> &mut Lane {
        // Safety: as in `begin`. The borrow of `self` keeps the reference from living across `forward`.
        unsafe { self.lane.as_mut() }
    }

    #[inline(always)]
    pub fn enter(&mut self, args: &[u64]) -> OpenCall {
        let ((function, site), is_inner) = (self.origin(), self.is_inner());
        let encoder = &mut self.lane().encoder;
        let call = encoder.enter(function, site, args, clock::now);
        if is_inner {
            encoder.disown();
        }
        call
    }

    /// As `enter`. The second time that it sees a call, it remembers it under `key` for [`Again`](super::Again).
    #[inline(always)]
    pub fn enter_noting_repeat(&mut self, args: &[u64], key: &[usize], note: u8) -> OpenCall {
        let ((function, site), entry, user_frame) = (self.origin(), self.entry, self.user_frame);
        let (is_inner, lane) = (self.is_inner(), self.lane());
        // Under Python, one return address stands for many sites.
        let has_fixed_site = is_inner || lane.python.is_none();
        let (stamp, may_skip_checks) = (lane.own_stamp(), lane.is_current() && clock::uses_counter() && has_fixed_site);
        let repeats = &mut lane.repeats;
        let on_repeat = |slot| {
            if may_skip_checks {
                repeats.insert(&entry, is_inner, (key, note), stamp, slot, user_frame);
            }
        };
        let call = lane.encoder.enter_noting_repeat(function, site, args, on_repeat, clock::now);
        if is_inner {
            lane.encoder.disown();
        }
        call
    }

    /// Runs the real function. There is no exit to write if the call was taken for abandoned meanwhile. Inside an
    /// `opaque` call nothing is recorded.
    #[inline(always)]
    pub fn forward<T>(&mut self, call: OpenCall, opaque: bool, real: impl FnOnce() -> T) -> (T, Option<Exit>) {
        let forwarding = self.entry.stack_pointer | self.marks | if opaque { activity::OPAQUE } else { 0 };
        let (result, activity) = forward(self.lane, forwarding, real);
        (result, (activity & !activity::HAD_NESTED == forwarding).then_some(Exit { lane: self.lane, call }))
    }

    /// Runs a function that leaves no record, although the calls that it makes do.
    #[inline(always)]
    pub fn pass<T>(&mut self, real: impl FnOnce() -> T) -> T {
        self.lane().activity = self.entry.stack_pointer | self.marks;
        let result = real();
        self.lane().activity = activity::RECORDING;
        result
    }

    /// Records a whole call, whose results `read` gets from what it returned. With `None` it was a poll that failed.
    #[inline(always)]
    pub fn record<T: Copy, R: AsRef<[u64]>>(
        &mut self,
        args: &[u64],
        real: impl FnOnce() -> T,
        read: impl FnOnce(T) -> Option<R>,
    ) -> T {
        let call = self.enter(args);
        let (returned, exit) = self.forward(call, false, real);
        let end = clock::now();
        match (exit, read(returned)) {
            (Some(exit), Some(results)) => exit.with_results(results.as_ref(), end),
            (Some(exit), None) => exit.as_failed_poll(end),
            (None, _) => {}
        }
        returned
    }

    /// As `record`, for a poll that calls nothing else. A library's failed polls leave no record, so that those of the
    /// program's call around them still fold.
    #[inline(always)]
    pub fn record_poll<T: Copy, R: AsRef<[u64]>>(
        &mut self,
        args: &[u64],
        real: impl FnOnce() -> T,
        read: impl FnOnce(T) -> Option<R>,
    ) -> T {
        if !self.is_inner() {
            return self.record(args, real, read);
        }
        let returned = real();
        if let Some(results) = read(returned) {
            let call = self.enter(args);
            self.lane().encoder.exit(call, results.as_ref(), clock::now());
        }
        returned
    }

    /// Records a call that has already returned.
    pub fn record_late(&mut self, begin: Ticks, end: Ticks) {
        let (function, site) = self.origin();
        let call = self.lane().encoder.enter(function, site, &[], || begin);
        self.lane().encoder.exit(call, &[], end);
    }

    pub fn mark(&mut self, args: &[u64], now: Ticks) {
        let (function, site) = self.origin();
        self.lane().encoder.mark(function, site, args, now);
    }
}

/// Runs the real function, and returns with its result what the lane's activity had become.
#[inline(always)]
pub(super) fn forward<T>(mut lane: NonNull<Lane>, forwarding: usize, real: impl FnOnce() -> T) -> (T, usize) {
    /// Closes the call if an exception from the program's error handler passes through.
    struct OnUnwind(NonNull<Lane>);
    impl Drop for OnUnwind {
        fn drop(&mut self) {
            // Safety: the lane is this thread's, and the real function has been left.
            let lane = unsafe { self.0.as_mut() };
            lane.activity = activity::RECORDING;
            lane.encoder.exit_abandoned(&[UNWOUND], clock::now());
        }
    }
    // Safety: the lane is this thread's, and no reference to it lives across the real function.
    unsafe { lane.as_mut() }.activity = forwarding;
    let guard = OnUnwind(lane);
    let result = real();
    std::mem::forget(guard);
    // Safety: as above.
    (result, std::mem::replace(&mut unsafe { lane.as_mut() }.activity, activity::RECORDING))
}

impl Drop for Recording {
    #[inline(always)]
    fn drop(&mut self) {
        let outer = self.outer;
        self.lane().return_to(outer);
    }
}

impl Lane {
    /// Ends a call that began while the activity was `outer`.
    #[inline(always)]
    pub(super) fn return_to(&mut self, outer: usize) {
        self.activity = outer;
        if outer != activity::IDLE {
            self.activity |= activity::HAD_NESTED;
            self.nested = self.nested.saturating_sub(1);
        }
    }

    /// Returns the activity before.
    #[inline(always)]
    fn start_recording(&mut self, symbol: &Symbol) -> usize {
        let outer = std::mem::replace(&mut self.activity, activity::RECORDING);
        if !self.is_current() {
            self.refresh(Some(symbol), outer == activity::IDLE);
        }
        outer
    }

    /// Decides about a call that arrives while another is open. Runtimes and other tools call through the profiling
    /// names. A callback of the user's, such as an error handler, uses the plain ones or a language binding.
    #[cold]
    fn admits_nested(&mut self, entry: Entry) -> bool {
        if self.activity == activity::RECORDING {
            return false;
        }
        // Stacks grow down, so a call from as high as the open one's caller means that a `longjmp` has left it. Only a
        // tool's tail call comes from exactly there, through a profiling name.
        let outer = self.activity & activity::STACK_POINTER;
        let is_users = !entry.symbol.is_profiling_name() || self.callers.user_frame(&entry).is_some();
        if entry.stack_pointer >= outer && is_users {
            self.close_abandoned_calls();
            return true;
        }
        let admitted = is_users && self.activity & activity::OPAQUE == 0;
        self.nested += u32::from(admitted);
        admitted
    }

    pub(super) fn close_abandoned_calls(&mut self) {
        if std::mem::replace(&mut self.activity, activity::RECORDING) != activity::IDLE {
            for _ in 0..=std::mem::take(&mut self.nested) {
                self.encoder.exit_abandoned(&[UNWOUND], clock::now());
            }
        }
        self.activity = activity::IDLE;
    }
}
