//! What happens between or inside calls: a runtime's callbacks, and the events that they tell of.

use std::{marker::PhantomData, ptr::NonNull, sync::atomic::Ordering};

use commtrace_format::{Layer, OpenCall, Ticks};

use super::{
    location::{LayerStates, Location, activity, layers_of},
    recording::activity_of,
    suspended::{may_be_suspended, shared_activity},
};
use crate::link::Symbol;

/// The right to write records that are no calls of the program's. No other code may run while it lives.
pub struct CallbackScope<S> {
    location: NonNull<Location>,
    layers: PhantomData<S>,
    outer: usize,
}

impl<S: LayerStates> CallbackScope<S> {
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        Self::on(Location::current::<S>()?)
    }

    /// As `begin`, on a thread that has recorded something before.
    #[inline(always)]
    pub fn resume() -> Option<Self> {
        Self::on(Location::attached()?)
    }

    #[inline(always)]
    fn on(mut pointer: NonNull<Location>) -> Option<Self> {
        let mut outer = Some(activity_of(pointer)).filter(|&outer| outer != activity::RECORDING)?;
        if may_be_suspended(pointer, outer) {
            (pointer, outer) = Self::beside_user_level_thread(pointer, outer)?;
        }
        let mut scope = Self { location: pointer, layers: PhantomData, outer };
        // Safety: as in `layers`.
        let (location, layers) = (scope.location(), unsafe { layers_of::<S>(pointer) });
        location.activity = activity::RECORDING;
        (location.is_current() || location.refresh(layers, None, outer == activity::IDLE)).then_some(scope)
    }

    /// The open call may be returning on another thread just now.
    #[cold]
    fn beside_user_level_thread(location: NonNull<Location>, outer: usize) -> Option<(NonNull<Location>, usize)> {
        let take = || {
            shared_activity(location).compare_exchange(outer, activity::RECORDING, Ordering::Acquire, Ordering::Relaxed)
        };
        match outer != activity::MOVED && take().is_ok() {
            true => Some((location, outer)),
            false => Some((Location::exchange::<S>(location)?, activity::IDLE)),
        }
    }

    #[inline(always)]
    pub fn layers(&mut self) -> &mut S {
        // Safety: the location is this thread's, and an outer call holds no reference to it while it is forwarded. The
        // borrow of `self` keeps the reference from living across a record.
        unsafe { layers_of(self.location) }
    }

    #[inline(always)]
    fn location(&mut self) -> &mut Location {
        // Safety: the location is this thread's, and an outer call holds no reference to it while it is forwarded.
        unsafe { self.location.as_mut() }
    }

    #[inline(always)]
    pub fn record(&mut self, symbol: &'static Symbol, args: &[u64], results: &[u64], [begin, end]: [Ticks; 2]) {
        self.note_record();
        let encoder = &mut self.location().encoder;
        let call = encoder.enter(symbol.id(true), 0, args, || begin);
        encoder.disown();
        encoder.exit(call, results, end);
    }

    #[inline(always)]
    pub fn mark(&mut self, symbol: &'static Symbol, args: &[u64], now: Ticks) {
        self.note_record();
        self.location().encoder.mark(symbol.id(true), 0, args, now);
    }

    /// That of the location's last record, if the thread is inside a call.
    #[inline(always)]
    pub fn time_in_call(&mut self) -> Option<Ticks> {
        (self.outer != activity::IDLE).then(|| self.location().encoder.time())
    }

    /// Ends the innermost open call before its function returns.
    #[inline(always)]
    pub fn exit(&mut self, call: OpenCall, results: &[u64], now: Ticks) {
        self.note_record();
        self.location().encoder.exit(call, results, now);
    }

    #[inline(always)]
    fn note_record(&mut self) {
        if self.outer != activity::IDLE {
            self.outer |= activity::HAD_NESTED;
        }
    }
}

impl<S> Drop for CallbackScope<S> {
    #[inline(always)]
    fn drop(&mut self) {
        shared_activity(self.location).store(self.outer, Ordering::Release);
    }
}

/// Runs a callback that a runtime of `layer` makes. Its calls to that layer are not the runtime's calls to itself.
#[inline(always)]
pub fn as_program<T>(layer: Layer, callback: impl FnOnce() -> T) -> T {
    let location = Location::attached();
    let relabel = |from: Layer, to: Layer| {
        let relabelled = |open| activity::is_in(open, from).then(|| open ^ activity::of(from) ^ activity::of(to));
        let (location, open) = location.map(|location| (location, activity_of(location)))?;
        match may_be_suspended(location, open) {
            true => {
                shared_activity(location).fetch_update(Ordering::Relaxed, Ordering::Relaxed, relabelled).ok().map(drop)
            }
            // No other thread can take a call on this one's stack, so it needs no locked instruction.
            false => relabelled(open).map(|new| shared_activity(location).store(new, Ordering::Relaxed)),
        }
    };
    let was_in_layer = relabel(layer, Layer::Program).is_some();
    let result = callback();
    if was_in_layer {
        relabel(Layer::Program, layer);
    }
    result
}
