//! One call on its way through a wrapper.

use std::{marker::PhantomData, ptr::NonNull, sync::atomic::Ordering};

use commtrace_format::{FunctionId, Layer, ListEdit, OpenCall, Site, Ticks, Trailer, UNWOUND};

use super::{
    location::{LayerStates, Location, activity, layers_of},
    repeats::CallKey,
    suspended::{self, Relation},
};
use crate::{
    link::{Entry, Symbol},
    sys::{clock, stop},
};

/// The right to record one call on this thread. Calls that the runtime makes to itself do not get one.
pub struct Recording<S> {
    location: NonNull<Location>,
    layers: PhantomData<S>,
    entry: Entry,
    /// The location's activity before this call.
    outer: usize,
    /// What is added to the stack pointer while the call is forwarded.
    marks: usize,
}

/// The right to write a call's exit, while its [`Recording`] lives.
#[derive(Clone, Copy)]
pub struct Exit {
    pub(super) location: NonNull<Location>,
    pub(super) call: OpenCall,
}

impl Exit {
    #[inline(always)]
    pub fn with_results(mut self, results: &[u64], now: Ticks) {
        crate::sys::panics::injection_point("exit");
        // Safety: the location is this thread's, and its recording holds no reference to it.
        unsafe { self.location.as_mut() }.encoder.exit(self.call, results, now);
    }

    #[inline(always)]
    pub fn as_failed_poll(mut self, now: Ticks) {
        // Safety: as above.
        unsafe { self.location.as_mut() }.encoder.exit_failed_poll(self.call, now);
    }
}

impl<S: LayerStates> Recording<S> {
    /// For a layer with profiling names, and for the program's marks.
    #[inline(always)]
    pub fn begin(entry: Entry) -> Option<Self> {
        let mut pointer = Location::current::<S>()?;
        if activity_of(pointer) == activity::IDLE {
            return Self::start(pointer, entry, 0);
        }
        pointer = Self::location_while_busy(pointer, entry)?;
        let is_inner = activity::is_in(activity_of(pointer), Layer::Torch) && entry.symbol.spec.layer != Layer::Program;
        Self::start(pointer, entry, if is_inner { activity::INNER } else { 0 })
    }

    /// Reads what the calling thread's layers know, if that is up to date and the thread is in no call. Nothing is begun.
    #[inline(always)]
    pub fn peek<T>(read: impl FnOnce(&S) -> T) -> Option<T> {
        let pointer = Location::attached().filter(|&it| activity_of(it) == activity::IDLE)?;
        // Safety: the location is this thread's, and no call holds a reference to it.
        unsafe { pointer.as_ref().is_current().then(|| read(layers_of::<S>(pointer))) }
    }

    /// Decides about a call that arrives while another is open. Runtimes and other tools call through the profiling
    /// names. A callback of the user's, such as an error handler, uses the plain ones or a language binding.
    #[cold]
    fn location_while_busy(mut pointer: NonNull<Location>, entry: Entry) -> Option<NonNull<Location>> {
        let open = Some(activity_of(pointer)).filter(|&open| open != activity::RECORDING)?;
        let relation = suspended::relation(pointer, open, &entry);
        if relation == Relation::Beside {
            return Location::exchange::<S>(pointer);
        }
        // Safety: the location is this thread's, and an outer call holds no reference to it while it is forwarded.
        let location = unsafe { pointer.as_mut() };
        let is_users = !entry.symbol.is_profiling_name() || location.paths.comes_from_binding(&entry);
        if relation == Relation::Above && is_users {
            location.close_abandoned_calls();
            return Some(pointer);
        }
        let admitted = is_users && open & activity::OPAQUE == 0;
        location.nested += u32::from(admitted);
        admitted.then_some(pointer)
    }

    /// For a layer that others may be built on.
    #[inline(always)]
    pub fn begin_in(layer: Layer, entry: Entry) -> Option<Self> {
        let mut pointer = Location::current::<S>()?;
        let mut marks = activity::of(layer);
        match activity_of(pointer) {
            activity::IDLE => {}
            activity::RECORDING => return None,
            open => match suspended::relation(pointer, open, &entry) {
                Relation::Beside => pointer = Location::exchange::<S>(pointer)?,
                // Safety: as in `location_while_busy`.
                Relation::Above => unsafe { pointer.as_mut() }.close_abandoned_calls(),
                Relation::Inside if activity::is_in(open, layer) => return None,
                Relation::Inside => {
                    let is_callback = activity::is_in(open, Layer::Program);
                    marks |= if is_callback { open & activity::INNER } else { activity::INNER };
                    // Safety: as above.
                    unsafe { pointer.as_mut() }.nested += 1;
                }
            },
        }
        Self::start(pointer, entry, marks)
    }

    #[inline(always)]
    fn start(mut pointer: NonNull<Location>, entry: Entry, marks: usize) -> Option<Self> {
        // Safety: as in `location_while_busy`.
        let outer = std::mem::replace(&mut unsafe { pointer.as_mut() }.activity, activity::RECORDING);
        let mut recording = Self { location: pointer, layers: PhantomData, entry, outer, marks };
        // Safety: as above.
        let (location, layers) = (recording.location(), unsafe { layers_of::<S>(pointer) });
        (location.is_current() || location.refresh(layers, Some(entry.symbol), outer == activity::IDLE))
            .then_some(recording)
    }

    /// Whether another call is open around this one.
    pub fn is_nested(&self) -> bool {
        self.outer != activity::IDLE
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

    /// Before the call is entered, makes it one of another function.
    pub fn rename(&mut self, symbol: &'static Symbol) {
        self.entry.symbol = symbol;
    }

    pub fn comes_from_binding(&mut self) -> bool {
        let entry = self.entry;
        self.location().paths.comes_from_binding(&entry)
    }

    #[inline(always)]
    fn origin(&mut self) -> (FunctionId, u64) {
        let (entry, is_inner) = (self.entry, self.is_inner());
        (entry.symbol.id(is_inner), if is_inner { self.location().outer_site } else { self.location().site(&entry) })
    }

    /// The word for the path of the script that makes the call, if one does.
    #[inline(always)]
    pub fn script_site(&mut self) -> Option<u64> {
        self.location().script_site()
    }

    /// As `enter`, with the word for a path that the caller has found.
    #[inline(always)]
    pub fn enter_at(&mut self, site: Option<u64>, args: &[u64]) -> OpenCall {
        let Some(site) = site.filter(|_| !self.is_inner()) else { return self.enter(args) };
        let function = self.entry.symbol.id(false);
        self.location().encoder.enter(function, site, args, clock::now)
    }

    /// As `forward`. The calls that libraries make meanwhile have this site, since their work may outlast the call.
    #[inline(always)]
    pub fn forward_at<T>(&mut self, site: Option<u64>, call: OpenCall, real: impl FnOnce() -> T) -> (T, Option<Exit>) {
        struct Reset(NonNull<Location>);
        impl Drop for Reset {
            fn drop(&mut self) {
                // Safety: the location is the call's, and the real function has been left.
                unsafe { self.0.as_mut() }.outer_site = 0;
            }
        }
        self.location().outer_site = site.unwrap_or(0);
        let _reset = Reset(self.location);
        self.forward(call, false, real)
    }

    #[inline(always)]
    pub fn layers(&mut self) -> &mut S {
        // Safety: the location is this thread's, and an outer call holds no reference to it while it is forwarded. The
        // borrow of `self` keeps the reference from living across `forward`.
        unsafe { layers_of(self.location) }
    }

    #[inline(always)]
    fn location(&mut self) -> &mut Location {
        // Safety: as in `location_while_busy`. The borrow of `self` keeps the reference from living across `forward`.
        unsafe { self.location.as_mut() }
    }

    #[inline(always)]
    pub fn enter(&mut self, args: &[u64]) -> OpenCall {
        let ((function, site), is_inner) = (self.origin(), self.is_inner());
        let encoder = &mut self.location().encoder;
        let call = encoder.enter(function, site, args, clock::now);
        if is_inner {
            encoder.disown();
        }
        call
    }

    /// As `enter`. The second time that it sees a call, it remembers it under `key` for [`FastPath`](super::FastPath).
    #[inline(always)]
    pub fn enter_noting_repeat(&mut self, args: &[u64], key: &[usize], note: u8) -> OpenCall {
        let ((function, site), entry) = (self.origin(), self.entry);
        let (is_inner, outer, location) = (self.is_inner(), self.outer, self.location());
        // Under Python, one return address stands for many sites.
        let has_fixed_site = if is_inner { location.outer_site == 0 } else { location.python.is_none() };
        let (stamp, may_skip_checks) =
            (location.own_stamp(), location.is_current() && clock::uses_counter() && has_fixed_site);
        let (path, outer) = if is_inner { (entry.return_address as u64, outer) } else { (site, activity::IDLE) };
        let key = CallKey { stamp, entry: &entry, outer, words: key, is_variation: false };
        let repeats = &mut location.repeats;
        repeats.count_call(key, may_skip_checks);
        let on_repeat = |slot| {
            if may_skip_checks {
                repeats.count_call(key, false);
                repeats.insert(key, path, note, slot);
            }
        };
        let call = location.encoder.enter_noting_repeat(function, site, args, on_repeat, clock::now);
        if is_inner {
            location.encoder.disown();
        }
        call
    }

    /// After [`Self::enter_noting_repeat`]. If its caller's arguments never come again, it remembers the call under the words
    /// that stay the same, for [`FastPath::enter_variation`](super::FastPath::enter_variation).
    #[inline(always)]
    pub fn note_variation(&mut self, call: OpenCall, words: &[usize]) {
        let (entry, is_nested, location) = (self.entry, self.is_nested(), self.location());
        let key =
            CallKey { stamp: location.own_stamp(), entry: &entry, outer: activity::IDLE, words, is_variation: true };
        if location.repeats.varies(key)
            && !is_nested
            && let Some(slot) = location.encoder.slot_of(call)
            && let Some(path) = location.paths.find(&entry)
        {
            location.repeats.insert(key, path.site, 0, slot);
        }
    }

    /// Runs the real function. There is no exit to write if the call was taken for abandoned meanwhile. Inside an
    /// `opaque` call nothing is recorded.
    #[inline(always)]
    pub fn forward<T>(&mut self, call: OpenCall, opaque: bool, real: impl FnOnce() -> T) -> (T, Option<Exit>) {
        let forwarding = self.entry.stack_pointer | self.marks | if opaque { activity::OPAQUE } else { 0 };
        let (result, activity) = forward(self.location, forwarding, real);
        (result, (activity & !activity::HAD_NESTED == forwarding).then_some(Exit { location: self.location, call }))
    }

    /// Runs a function that leaves no record, although the calls that it makes do.
    #[inline(always)]
    pub fn pass<T>(&mut self, real: impl FnOnce() -> T) -> T {
        self.location().activity = self.entry.stack_pointer | self.marks;
        let result = real();
        resume(self.location);
        result
    }

    /// The line from which the program makes the call, without its callers.
    #[inline(always)]
    pub fn line(&mut self) -> Site {
        let entry = self.entry;
        self.location().line(&entry)
    }

    /// As `pass`. Should the process end inside the function, the trace says so.
    #[inline(always)]
    pub fn pass_unrecorded<T>(&mut self, real: impl FnOnce() -> T) -> T {
        struct Leave(&'static Trailer);
        impl Drop for Leave {
            fn drop(&mut self) {
                self.0.leave_unrecorded();
            }
        }
        let (site, leave) = (self.line(), Leave(self.location().shared.trailer));
        leave.0.enter_unrecorded(self.entry.symbol.padded_name(), site);
        self.pass(real)
    }

    /// For a hook that shows the thread to be inside a function which has no wrapper.
    pub fn note_unwrapped(&mut self, function: &[u8; Trailer::NAME_BYTES]) {
        let (entry, location) = (self.entry, self.location());
        let site = location.line_beyond_runtime(&entry);
        location.shared.trailer.enter_unrecorded(function, site);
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
            self.location().encoder.exit(call, results.as_ref(), clock::now());
        }
        returned
    }

    pub fn edit_request_list(&mut self, number: u8, edit: ListEdit, handles: impl Iterator<Item = u64>) {
        self.location().encoder.edit_request_list(number, edit, handles, clock::now());
    }

    pub fn is_after_failed_poll(&mut self) -> bool {
        self.location().encoder.is_after_failed_poll()
    }

    pub fn chunk_number(&mut self) -> u64 {
        self.location().encoder.sequence()
    }

    /// Records a call that has already returned.
    pub fn record_late(&mut self, begin: Ticks, end: Ticks) {
        let (function, site) = self.origin();
        let call = self.location().encoder.enter(function, site, &[], || begin);
        self.location().encoder.exit(call, &[], end);
    }

    pub fn mark(&mut self, args: &[u64], now: Ticks) {
        let (function, site) = self.origin();
        self.location().encoder.mark(function, site, args, now);
    }

    pub fn mark_without_site(&mut self, args: &[u64], now: Ticks) {
        let function = self.entry.symbol.id(false);
        self.location().encoder.mark(function, 0, args, now);
    }
}

#[inline(always)]
pub(super) fn activity_of(location: NonNull<Location>) -> usize {
    suspended::shared_activity(location).load(Ordering::Relaxed)
}

/// Ends a call that began while the activity was `outer`.
#[inline(always)]
pub(super) fn return_to(mut pointer: NonNull<Location>, outer: usize) {
    // Safety: the location is the call's, which holds no other reference to it.
    let location = unsafe { pointer.as_mut() };
    if outer != activity::IDLE {
        location.nested = location.nested.saturating_sub(1);
        suspended::shared_activity(pointer).store(outer | activity::HAD_NESTED, Ordering::Release);
    } else if location.activity == activity::MOVED {
        suspended::be_done_with(pointer);
    } else {
        location.activity = activity::IDLE;
    }
}

/// Takes the location for our own code after the real function, and returns what its activity had become.
#[inline(always)]
fn resume(mut location: NonNull<Location>) -> usize {
    match Location::is_attached(location) {
        // Safety: the location is this thread's, and no reference to it lives across the real function.
        true => std::mem::replace(&mut unsafe { location.as_mut() }.activity, activity::RECORDING),
        false => resume_elsewhere(location),
    }
}

#[cold]
fn resume_elsewhere(location: NonNull<Location>) -> usize {
    let open = suspended::take_back(location);
    // After a panic the location may lack an exit. The mark keeps the fast path from ending the call as if nothing had happened.
    if stop::has_stopped() || open == activity::IDLE { activity::IDLE } else { open | activity::HAD_NESTED }
}

/// Runs the real function, and returns with its result what the location's activity had become.
#[inline(always)]
pub(super) fn forward<T>(mut location: NonNull<Location>, forwarding: usize, real: impl FnOnce() -> T) -> (T, usize) {
    /// Closes the call if an exception from the program's error handler passes through.
    struct OnUnwind(NonNull<Location>);
    impl Drop for OnUnwind {
        #[inline(always)]
        fn drop(&mut self) {
            exit_unwound(self.0);
        }
    }
    #[cold]
    #[inline(never)]
    fn exit_unwound(mut location: NonNull<Location>) {
        if resume(location) != activity::IDLE {
            crate::sys::panics::caught(|| {
                // Safety: the location is the call's, and the real function has been left.
                unsafe { location.as_mut() }.encoder.exit_abandoned(&[UNWOUND], clock::now())
            });
        }
    }
    // Safety: the location is this thread's, and no reference to it lives across the real function.
    unsafe { location.as_mut() }.activity = forwarding;
    let guard = OnUnwind(location);
    let result = real();
    std::mem::forget(guard);
    (result, resume(location))
}

impl<S> Drop for Recording<S> {
    #[inline(always)]
    fn drop(&mut self) {
        return_to(self.location, self.outer);
    }
}

impl Location {
    pub(super) fn close_abandoned_calls(&mut self) {
        if std::mem::replace(&mut self.activity, activity::RECORDING) != activity::IDLE {
            for _ in 0..=std::mem::take(&mut self.nested) {
                crate::sys::panics::caught(|| self.encoder.exit_abandoned(&[UNWOUND], clock::now()));
            }
        }
        self.activity = activity::IDLE;
    }
}
