//! One call on its way through a wrapper.

use std::ptr::NonNull;

use commtrace_format::{Action, OpenCall, Ticks, UNWOUND};

use super::{
    clock,
    lane::{Lane, activity},
};
use crate::link::{Entry, Symbol};

/// The right to record one call on this thread. Calls that the runtime makes to itself do not get one.
pub struct Recording {
    lane: NonNull<Lane>,
    pub symbol: &'static Symbol,
    site: usize,
    stack_pointer: usize,
    /// The lane's activity before this call.
    outer: usize,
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
        let site = lane.callers.user_address(&entry);
        Some(Self { lane: pointer, symbol: entry.symbol, site, stack_pointer: entry.stack_pointer, outer })
    }

    #[inline(always)]
    pub fn lane(&mut self) -> &mut Lane {
        // Safety: as in `begin`. The borrow of `self` keeps the reference from living across `forward`.
        unsafe { self.lane.as_mut() }
    }

    #[inline(always)]
    pub fn enter(&mut self, args: &[u64]) -> OpenCall {
        self.enter_at(args, clock::now)
    }

    #[inline(always)]
    pub fn enter_at(&mut self, args: &[u64], now: impl FnOnce() -> Ticks) -> OpenCall {
        let (function, site) = (self.symbol.id(), self.site as u64);
        self.lane().encoder.enter(function, site, args, now)
    }

    /// Runs the real function. The flag is false if the call was taken for abandoned meanwhile, and must not exit again.
    #[inline(always)]
    pub fn forward<T>(&mut self, real: impl FnOnce() -> T) -> (T, bool) {
        let forwarding =
            self.stack_pointer | if self.symbol.spec.action == Action::FileAccess { activity::OPAQUE } else { 0 };
        self.lane().activity = forwarding;
        let result = real();
        (result, std::mem::replace(&mut self.lane().activity, activity::RECORDING) == forwarding)
    }

    #[inline(always)]
    pub fn exit(&mut self, call: OpenCall, results: &[u64], now: Ticks) {
        self.lane().encoder.exit(call, results, now);
    }

    #[inline(always)]
    pub fn exit_failed_poll(&mut self, call: OpenCall, now: Ticks) {
        self.lane().encoder.exit_failed_poll(call, now);
    }

    /// Ends the call that an exception is leaving.
    #[cold]
    pub fn exit_unwound(&mut self) {
        self.lane().activity = activity::RECORDING;
        self.lane().encoder.exit_abandoned(&[UNWOUND], clock::now());
    }

    pub fn comes_from_binding(&self, entry: &Entry) -> bool {
        self.site != entry.return_address
    }

    pub fn mark(&mut self, args: &[u64], now: Ticks) {
        let (function, site) = (self.symbol.id(), self.site as u64);
        self.lane().encoder.mark(function, site, args, now);
    }
}

impl Drop for Recording {
    #[inline(always)]
    fn drop(&mut self) {
        let outer = self.outer;
        let lane = self.lane();
        lane.activity = outer;
        if outer != activity::IDLE {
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
        let outer = self.activity & !activity::OPAQUE;
        let is_users = !entry.symbol.is_profiling_name() || self.callers.user_address(&entry) != entry.return_address;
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
