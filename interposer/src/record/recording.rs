//! One call on its way through a wrapper.

use std::ptr::NonNull;

use commtrace_format::{OpenCall, Ticks, UNWOUND};

use super::{
    caller::UserFrame,
    clock,
    lane::{Lane, activity},
    repeats::Repeat,
};
use crate::link::{Entry, Symbol};

/// The right to record one call on this thread. Calls that the runtime makes to itself do not get one.
pub struct Recording {
    lane: NonNull<Lane>,
    entry: Entry,
    user_frame: Option<UserFrame>,
    /// The lane's activity before this call.
    outer: usize,
}

/// The right to write a call's exit, while its [`Recording`] lives.
#[derive(Clone, Copy)]
pub struct Exit {
    lane: NonNull<Lane>,
    call: OpenCall,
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
    #[inline(always)]
    pub fn begin(entry: Entry) -> Option<Self> {
        let mut pointer = Lane::current()?;
        // Safety: the lane is this thread's, and an outer call holds no reference to it while it is forwarded.
        let lane = unsafe { pointer.as_mut() };
        if lane.activity != activity::IDLE && !lane.admits_nested(entry) {
            return None;
        }
        let outer = std::mem::replace(&mut lane.activity, activity::RECORDING);
        if !lane.is_current() {
            lane.refresh(entry.symbol, outer == activity::IDLE);
        }
        Some(Self { lane: pointer, entry, user_frame: lane.callers.user_frame(&entry), outer })
    }

    #[inline(always)]
    pub fn symbol(&self) -> &'static Symbol {
        self.entry.symbol
    }

    pub fn comes_from_binding(&self) -> bool {
        self.user_frame.is_some()
    }

    #[inline(always)]
    fn site(&self) -> u64 {
        self.user_frame.map_or(self.entry.return_address, |frame| frame.return_address) as u64
    }

    #[inline(always)]
    pub fn lane(&mut self) -> &mut Lane {
        // Safety: as in `begin`. The borrow of `self` keeps the reference from living across `forward`.
        unsafe { self.lane.as_mut() }
    }

    #[inline(always)]
    pub fn enter(&mut self, args: &[u64]) -> OpenCall {
        let (function, site) = (self.symbol().id(), self.site());
        self.lane().encoder.enter(function, site, args, clock::now)
    }

    /// As `enter`. The second time that it sees a call, it remembers it under `key` for [`Again`].
    #[inline(always)]
    pub fn enter_noting_repeat(&mut self, args: &[u64], key: &[usize]) -> OpenCall {
        let (function, site, entry, user_frame) = (self.symbol().id(), self.site(), self.entry, self.user_frame);
        let lane = self.lane();
        let (stamp, may_skip_checks) = (lane.own_stamp(), lane.is_current() && clock::uses_counter());
        let repeats = &mut lane.repeats;
        let on_repeat = |slot| {
            if may_skip_checks {
                repeats.insert(&entry, key, stamp, slot, user_frame);
            }
        };
        lane.encoder.enter_noting_repeat(function, site, args, on_repeat, clock::now)
    }

    /// Runs the real function. There is no exit to write if the call was taken for abandoned meanwhile. Inside an
    /// `opaque` call nothing is recorded.
    #[inline(always)]
    pub fn forward<T>(&mut self, call: OpenCall, opaque: bool, real: impl FnOnce() -> T) -> (T, Option<Exit>) {
        let forwarding = self.entry.stack_pointer | if opaque { activity::OPAQUE } else { 0 };
        let (result, activity) = forward(self.lane, forwarding, real);
        (result, (activity & !activity::HAD_NESTED == forwarding).then_some(Exit { lane: self.lane, call }))
    }

    /// Records a call that has already returned.
    pub fn record_late(&mut self, begin: Ticks, end: Ticks) {
        let (function, site) = (self.symbol().id(), self.site());
        let call = self.lane().encoder.enter(function, site, &[], || begin);
        self.lane().encoder.exit(call, &[], end);
    }

    pub fn mark(&mut self, args: &[u64], now: Ticks) {
        let (function, site) = (self.symbol().id(), self.site());
        self.lane().encoder.mark(function, site, args, now);
    }
}

/// Runs the real function, and returns with its result what the lane's activity had become.
#[inline(always)]
fn forward<T>(mut lane: NonNull<Lane>, forwarding: usize, real: impl FnOnce() -> T) -> (T, usize) {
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

/// The short cut for a call that repeats one that was entered with [`Recording::enter_noting_repeat`]. It has been
/// entered, and must be forwarded and then exit.
pub struct Again {
    lane: NonNull<Lane>,
    repeat: NonNull<Repeat>,
    call: OpenCall,
    stack_pointer: usize,
    /// The lane's activity when the real function returned.
    activity: usize,
}

impl Again {
    #[inline(always)]
    pub fn enter(entry: Entry, key: &[usize], may_fail_as_poll: bool) -> Option<Self> {
        let mut pointer = Lane::attached()?;
        // Safety: as in `Recording::begin`.
        let lane = unsafe { pointer.as_mut() };
        if lane.activity != activity::IDLE || !lane.encoder.has_room() {
            return None;
        }
        let stamp = lane.stamp();
        let repeat = lane.repeats.find(&entry, key, stamp)?;
        lane.activity = activity::RECORDING;
        let call = lane.encoder.enter_slot(repeat.slot, may_fail_as_poll, clock::counter());
        Some(Self { lane: pointer, repeat: repeat.into(), call, stack_pointer: entry.stack_pointer, activity: 0 })
    }

    #[inline(always)]
    pub fn forward<T>(&mut self, real: impl FnOnce() -> T) -> T {
        let result;
        (result, self.activity) = forward(self.lane, self.stack_pointer, real);
        result
    }

    /// Without a nested call, the chunk and the repeat are as they were at the entry.
    #[inline(always)]
    fn is_undisturbed(&self) -> bool {
        self.activity == self.stack_pointer
    }

    /// Writes the exit if the call's raw outputs are as they were last time, since then so are its results.
    #[inline(always)]
    pub fn exit_as_before(&mut self, outputs: &[u64], now: Ticks) -> bool {
        // Safety: both are this thread's, and nothing else refers to them.
        let (repeat, encoder) = unsafe { (self.repeat.as_ref(), &mut (*self.lane.as_ptr()).encoder) };
        let is_as_before = self.is_undisturbed()
            && outputs.iter().zip(&repeat.outputs).all(|(new, known)| new == known)
            && repeat.results_version == encoder.results_version(repeat.slot);
        if is_as_before {
            encoder.exit_as_before(now);
        }
        is_as_before
    }

    #[inline(always)]
    pub fn exit(&self) -> Option<Exit> {
        (self.activity & !activity::HAD_NESTED == self.stack_pointer)
            .then_some(Exit { lane: self.lane, call: self.call })
    }

    /// Notes the outputs of the exit that was just written. If that ended the chunk, the repeat is out of date anyway.
    #[inline(always)]
    pub fn remember(&mut self, outputs: &[u64]) {
        if self.is_undisturbed() {
            // Safety: as in `exit_as_before`.
            let (repeat, encoder) = unsafe { (self.repeat.as_mut(), &(*self.lane.as_ptr()).encoder) };
            repeat.outputs.iter_mut().zip(outputs).for_each(|(known, new)| *known = *new);
            repeat.results_version = encoder.results_version(repeat.slot);
        }
    }
}

impl Drop for Again {
    #[inline(always)]
    fn drop(&mut self) {
        // Safety: the lane is this thread's.
        unsafe { self.lane.as_mut() }.activity = activity::IDLE;
    }
}

impl Drop for Recording {
    #[inline(always)]
    fn drop(&mut self) {
        let outer = self.outer;
        let lane = self.lane();
        lane.activity = outer;
        if outer != activity::IDLE {
            lane.activity |= activity::HAD_NESTED;
            lane.nested = lane.nested.saturating_sub(1);
        }
    }
}

impl Lane {
    /// Decides about a call that arrives while another is open. Runtimes and other tools call through the profiling
    /// names. A callback of the user's, such as an error handler, uses the plain ones or a language binding.
    #[cold]
    fn admits_nested(&mut self, entry: Entry) -> bool {
        if self.activity == activity::RECORDING {
            return false;
        }
        // Stacks grow down, so a call from as high as the open one's caller means that a `longjmp` has left it. Only a
        // tool's tail call comes from exactly there, through a profiling name.
        let outer = self.activity & !(activity::OPAQUE | activity::HAD_NESTED);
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
