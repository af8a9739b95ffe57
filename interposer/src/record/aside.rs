//! What happens between or inside calls: a runtime's callbacks, and the events that they tell of.

use std::ptr::NonNull;

use commtrace_format::{Layer, OpenCall, Ticks};

use super::lane::{Lane, activity};
use crate::link::Symbol;

/// The right to write records that are no calls of the program's. No other code may run while it lives.
pub struct Aside {
    lane: NonNull<Lane>,
    outer: usize,
}

impl Aside {
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        Self::on(Lane::current()?)
    }

    /// As `begin`, on a thread that has recorded something before.
    #[inline(always)]
    pub fn resume() -> Option<Self> {
        Self::on(Lane::attached()?)
    }

    #[inline(always)]
    fn on(mut pointer: NonNull<Lane>) -> Option<Self> {
        // Safety: the lane is this thread's, and an outer call holds no reference to it while it is forwarded.
        let lane = unsafe { pointer.as_mut() };
        let outer = std::mem::replace(&mut lane.activity, activity::RECORDING);
        if outer == activity::RECORDING {
            return None;
        }
        if !lane.is_current() {
            lane.refresh(None, outer == activity::IDLE);
        }
        Some(Self { lane: pointer, outer })
    }

    #[inline(always)]
    pub fn lane(&mut self) -> &mut Lane {
        // Safety: as in `on`.
        unsafe { self.lane.as_mut() }
    }

    #[inline(always)]
    pub fn record(&mut self, symbol: &'static Symbol, args: &[u64], results: &[u64], [begin, end]: [Ticks; 2]) {
        self.note_record();
        let encoder = &mut self.lane().encoder;
        let call = encoder.enter(symbol.id(true), 0, args, || begin);
        encoder.disown();
        encoder.exit(call, results, end);
    }

    #[inline(always)]
    pub fn mark(&mut self, symbol: &'static Symbol, args: &[u64], now: Ticks) {
        self.note_record();
        self.lane().encoder.mark(symbol.id(true), 0, args, now);
    }

    /// That of the lane's last record, if the thread is inside a call.
    #[inline(always)]
    pub fn time_in_call(&mut self) -> Option<Ticks> {
        (self.outer != activity::IDLE).then(|| self.lane().encoder.time())
    }

    /// Ends the innermost open call before its function returns.
    #[inline(always)]
    pub fn exit(&mut self, call: OpenCall, results: &[u64], now: Ticks) {
        self.note_record();
        self.lane().encoder.exit(call, results, now);
    }

    #[inline(always)]
    fn note_record(&mut self) {
        if self.outer != activity::IDLE {
            self.outer |= activity::HAD_NESTED;
        }
    }
}

impl Drop for Aside {
    #[inline(always)]
    fn drop(&mut self) {
        self.lane().activity = self.outer;
    }
}

/// Runs a callback that a runtime of `layer` makes. Its calls to that layer are not the runtime's calls to itself.
#[inline(always)]
pub fn as_program<T>(layer: Layer, callback: impl FnOnce() -> T) -> T {
    let relabel = |from: Layer, to: Layer| {
        // Safety: the lane is this thread's, and the reference does not live across the callback.
        let activity = &mut unsafe { Lane::attached()?.as_mut() }.activity;
        activity::is_in(*activity, from).then(|| *activity ^= activity::of(from) ^ activity::of(to))
    };
    let was_in_layer = relabel(layer, Layer::Program).is_some();
    let result = callback();
    if was_in_layer {
        relabel(Layer::Program, layer);
    }
    result
}
