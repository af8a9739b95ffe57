//! The fast path, for a call that repeats.

use std::{
    marker::PhantomData,
    ptr::NonNull,
    sync::atomic::{Ordering, compiler_fence},
};

use commtrace_format::{Layer, OpenCall, Ticks};

use super::{
    Exit,
    location::{LayerStates, Location, activity, layers_of},
    recording::{activity_of, forward, return_to},
    repeats::{CallKey, OUTPUTS, Repeat},
};
use crate::{
    callsite::KnownPath,
    link::Entry,
    sys::{clock, panics::caught},
};

/// A call that repeats one that was entered with `Recording::enter_noting_repeat`. It has been
/// entered, and must be forwarded and then exit.
pub struct FastPath<S> {
    location: NonNull<Location>,
    layers: PhantomData<S>,
    repeat: NonNull<Repeat>,
    call: OpenCall,
    /// The location's activity before the call, and while it is forwarded.
    outer: usize,
    forwarding: usize,
    /// The location's activity when the real function returned.
    activity: usize,
}

impl Location {
    #[inline(always)]
    fn enter_variation<const N: usize>(
        &mut self,
        key: CallKey,
        vary: impl FnOnce(&[u64; N]) -> Option<[u64; N]>,
    ) -> Option<(OpenCall, NonNull<Repeat>)> {
        self.repeats.varies(key).then_some(())?;
        let repeat = self.repeats.find(key, self.paths.find(key.entry)?)?;
        // Safety: the repeat is this thread's.
        let slot = unsafe { repeat.as_ref() }.slot;
        self.repeats.count_call(key, true);
        let enter =
            || self.encoder.write_values(slot, vary).map(|()| self.encoder.enter_slot(slot, false, clock::counter()));
        Some((caught(enter)??, repeat))
    }

    #[inline(always)]
    fn enter_expected(&mut self, key: CallKey, may_fail_as_poll: bool) -> Option<(OpenCall, NonNull<Repeat>)> {
        let next = self.repeats.next(key)?;
        // Reading the counter waits for all earlier instructions. Those after it overlap with the real function's.
        let now = caught(clock::counter)?;
        let repeat = next.confirm(key)?;
        // Safety: the repeat is this thread's.
        let slot = unsafe { repeat.as_ref() }.slot;
        Some((self.encoder.enter_slot_soon(slot, may_fail_as_poll, now)?, repeat))
    }

    #[inline(always)]
    fn enter_repeat(&mut self, key: CallKey, may_fail_as_poll: bool) -> Option<(OpenCall, NonNull<Repeat>)> {
        let repeat = match self.repeats.expected(key) {
            Some(repeat) => repeat,
            _ if !self.repeats.may_have(key) => return None,
            _ if key.outer != activity::IDLE => self.repeats.find(key, &KnownPath::of_inner(key.entry))?,
            _ => self.repeats.find(key, self.paths.find(key.entry)?)?,
        };
        // Safety: the repeat is this thread's.
        let slot = unsafe { repeat.as_ref() }.slot;
        Some((caught(|| self.encoder.enter_slot(slot, may_fail_as_poll, clock::counter()))?, repeat))
    }
}

impl<S: LayerStates> FastPath<S> {
    /// For the call that is expected next, if it comes soon. This calls nothing, so a wrapper can leave its arguments in
    /// their registers.
    #[inline(always)]
    pub fn enter_expected(entry: Entry, words: &[usize], may_fail_as_poll: bool) -> Option<Self> {
        Self::enter_own(
            entry,
            words,
            false,
            #[inline(always)]
            |location, key| location.enter_expected(key, may_fail_as_poll),
        )
    }

    /// For a call that is like one given to `Recording::note_variation`. `vary` makes its arguments from that one's.
    #[inline(always)]
    pub fn enter_variation<const N: usize>(
        entry: Entry,
        words: &[usize],
        vary: impl FnOnce(&[u64; N]) -> Option<[u64; N]>,
    ) -> Option<Self> {
        Self::enter_own(
            entry,
            words,
            true,
            #[inline(always)]
            |location, key| location.enter_variation(key, vary),
        )
    }

    #[inline(always)]
    fn enter_own(
        entry: Entry,
        words: &[usize],
        is_variation: bool,
        enter: impl FnOnce(&mut Location, CallKey) -> Option<(OpenCall, NonNull<Repeat>)>,
    ) -> Option<Self> {
        let mut pointer = Location::attached().filter(|&location| activity_of(location) == activity::IDLE)?;
        // Safety: the location is this thread's, and no call is open on it.
        let location = unsafe { pointer.as_mut() };
        location.activity = activity::RECORDING;
        compiler_fence(Ordering::SeqCst);
        let key = CallKey { stamp: location.stamp(), entry: &entry, outer: activity::IDLE, words, is_variation };
        let Some((call, repeat)) = enter(location, key) else {
            location.activity = activity::IDLE;
            return None;
        };
        location.repeats.set_last(repeat);
        let (outer, forwarding) = (activity::IDLE, entry.stack_pointer);
        Some(Self { location: pointer, layers: PhantomData, repeat, call, outer, forwarding, activity: 0 })
    }

    #[inline(always)]
    pub fn enter(entry: Entry, key: &[usize], may_fail_as_poll: bool) -> Option<Self> {
        let pointer = Location::attached().filter(|&location| activity_of(location) == activity::IDLE)?;
        Self::enter_on(pointer, entry, key, may_fail_as_poll, (activity::IDLE, 0))
    }

    /// Also for a call that another layer makes.
    #[inline(always)]
    pub fn enter_in(layer: Layer, entry: Entry, key: &[usize]) -> Option<Self> {
        let pointer = Location::attached()?;
        let outer = activity_of(pointer);
        // The repeat also has to match in its distance from that call.
        let is_beneath =
            || outer < activity::MOVED && !activity::is_in(outer, layer) && !activity::is_in(outer, Layer::Program);
        let inner = if outer == activity::IDLE { 0 } else { is_beneath().then_some(activity::INNER)? };
        Self::enter_on(pointer, entry, key, false, (outer, activity::of(layer) | inner))
    }

    #[inline(always)]
    fn enter_on(
        mut pointer: NonNull<Location>,
        entry: Entry,
        key: &[usize],
        may_fail_as_poll: bool,
        (outer, marks): (usize, usize),
    ) -> Option<Self> {
        // Safety: the location is this thread's, and an outer call holds no reference to it while it is forwarded.
        let location = unsafe { pointer.as_mut() };
        let (stamp, is_inner) = (location.encoder.has_space().then(|| location.stamp())?, outer != activity::IDLE);
        location.activity = activity::RECORDING;
        let key = CallKey { stamp, entry: &entry, outer, words: key, is_variation: false };
        let Some((call, repeat)) = location.enter_repeat(key, may_fail_as_poll) else {
            location.activity = outer;
            return None;
        };
        location.repeats.set_last(repeat);
        if is_inner {
            location.nested += 1;
            location.encoder.disown();
        }
        Some(Self {
            location: pointer,
            layers: PhantomData,
            repeat,
            call,
            outer,
            forwarding: entry.stack_pointer | marks,
            activity: 0,
        })
    }

    #[inline(always)]
    pub fn layers(&mut self) -> &mut S {
        // Safety: the location is this thread's, and an outer call holds no reference to it while it is forwarded. The
        // borrow of `self` keeps the reference from living across `forward`.
        unsafe { layers_of(self.location) }
    }

    /// What was noted with the repeat.
    #[inline(always)]
    pub fn note(&self) -> u8 {
        // Safety: the repeat is this thread's.
        unsafe { self.repeat.as_ref() }.note
    }

    #[inline(always)]
    pub fn call(&self) -> OpenCall {
        self.call
    }

    #[inline(always)]
    pub fn forward<T>(&mut self, real: impl FnOnce() -> T) -> T {
        let result;
        (result, self.activity) = forward(self.location, self.forwarding, real);
        result
    }

    /// Without a nested call, the chunk and the repeat are as they were at the entry.
    #[inline(always)]
    fn is_undisturbed(&self) -> bool {
        self.activity == self.forwarding
    }

    /// Ends a short call of the program's own whose raw outputs are as they were last time, since then so are its results.
    #[inline(always)]
    pub fn end_as_before(self, outputs: &[u64], now: Ticks) -> Result<(), Self> {
        // Safety: both are this thread's, and nothing else refers to them.
        let (repeat, location) = unsafe { (self.repeat.as_ref(), &mut *self.location.as_ptr()) };
        let has_ended = self.is_undisturbed()
            && self.outer == activity::IDLE
            && outputs.iter().zip(&repeat.words[OUTPUTS..]).all(|(new, known)| *new == *known as u64)
            && repeat.results_version == location.encoder.results_version(repeat.slot)
            && location.encoder.exit_soon_as_before(now);
        if !has_ended {
            return Err(self);
        }
        compiler_fence(Ordering::SeqCst);
        location.activity = activity::IDLE;
        std::mem::forget(self);
        Ok(())
    }

    #[inline(always)]
    pub fn exit(&self) -> Option<Exit> {
        (self.activity & !activity::HAD_NESTED == self.forwarding)
            .then_some(Exit { location: self.location, call: self.call })
    }

    /// Notes the outputs of the exit that was just written. If that ended the chunk, the repeat is out of date anyway.
    #[inline(always)]
    pub fn remember(&mut self, outputs: &[u64]) {
        if self.is_undisturbed() {
            // Safety: as in `end_as_before`.
            let (repeat, encoder) = unsafe { (self.repeat.as_mut(), &(*self.location.as_ptr()).encoder) };
            repeat.words[OUTPUTS..].iter_mut().zip(outputs).for_each(|(known, new)| *known = *new as usize);
            repeat.results_version = encoder.results_version(repeat.slot);
        }
    }
}

impl<S> Drop for FastPath<S> {
    #[inline(always)]
    fn drop(&mut self) {
        return_to(self.location, self.outer);
    }
}
