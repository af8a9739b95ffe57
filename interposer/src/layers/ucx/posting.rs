//! How a nonblocking call and its completion are recorded.

use std::sync::atomic::{AtomicBool, Ordering};

use commtrace_format::{Action, Layer, OpenCall, Outcome, Ticks};

use super::{
    ThreadState,
    abi::{Status, TagInfo, Threading},
    options::{Form, Operation, RequestOptions},
    relay::{Kind, Relay},
    spec,
};
use crate::{
    layers::{CallbackScope, FastPath, Recording},
    link::{Entry, Spec, Symbol, symbol, table::Real},
    record::Exit,
    sys::{clock, panics::caught},
};

/// Requests that the program never asks about are forgotten at this many.
const MAX_WATCHED: usize = 1 << 16;

static DONE_SPEC: Spec = spec(Action::Notice, "request outcome", "");
static ARRIVED_SPEC: Spec = spec(Action::Notice, "request outcome actual_tag actual_bytes", "");
static DONE: Symbol = symbol!("completion", DONE_SPEC);
static ARRIVED: Symbol = symbol!("arrival", ARRIVED_SPEC);

/// A call that may be completed before it returns.
#[derive(Clone, Copy)]
pub struct Open {
    relay: Relay,
    call: OpenCall,
    is_generic: bool,
}

/// Records a call that returns a `ucs_status_ptr_t`. For a receive that returned no request, `arrived` tells what it
/// got. A call with a `key` may take the fast path when it repeats.
#[inline(always)]
pub fn post(
    recording: &mut Recording,
    real: impl Real<1>,
    options: &mut RequestOptions,
    (kind, threading): (Kind, Threading),
    (args, key): (&[u64], Option<[usize; 8]>),
    arrived: impl FnOnce(Status) -> Option<TagInfo>,
) -> usize {
    let (relay, is_generic) = (options.relay(kind, threading), options.is_generic());
    let argument = options.relayed(relay);
    let call = match key.zip(relay) {
        Some((key, Relay(relay))) => recording.enter_noting_repeat(args, &key, relay),
        None => recording.enter(args),
    };
    let state = &mut recording.layers().ucx;
    let open = relay.filter(|_| options.may_call_back_at_once(kind)).map(|relay| Open { relay, call, is_generic });
    let outer = open.map(|open| state.posting.replace(open));
    let outer_packed_bytes = state.packed_bytes.take();
    let (returned, exit) = recording.forward(call, false, || real([argument]));
    let end = clock::now();
    let state = &mut recording.layers().ucx;
    let has_exited = state.close(outer);
    let packed_bytes = std::mem::replace(&mut state.packed_bytes, outer_packed_bytes).filter(|_| is_generic);
    let ending = Ending { returned, kind, is_relayed: relay.is_some(), packed_bytes, end };
    ending.write(state, exit.filter(|_| !has_exited), arrived)
}

/// Records the call if it is a repeat. `look` is run before it, and tells what a receive will get at once.
#[inline(always)]
pub fn fast_path(
    entry: Entry,
    real: impl Real<1>,
    form: Form,
    (kind, operation): (Kind, Operation),
    look: impl FnOnce(&RequestOptions) -> Option<TagInfo>,
) -> Option<usize> {
    let mut fast = FastPath::enter_in(Layer::Ucx, entry, &operation.key(form))?;
    let (mut options, relay) = (RequestOptions::of(form), Relay(fast.note()));
    let (arrived, open) = (look(&options), Open { relay, call: fast.call(), is_generic: false });
    let outer = options.may_call_back_at_once(kind).then(|| fast.layers().ucx.posting.replace(open));
    let argument = options.relayed(Some(relay));
    let returned = fast.forward(|| real([argument]));
    caught(|| {
        let end = clock::counter();
        let exit = fast.exit();
        let state = &mut fast.layers().ucx;
        let has_exited = state.close(outer);
        let ending = Ending { returned, kind, is_relayed: true, packed_bytes: None, end };
        ending.write(state, exit.filter(|_| !has_exited), |_| arrived)
    });
    Some(returned)
}

struct Ending {
    returned: usize,
    kind: Kind,
    is_relayed: bool,
    packed_bytes: Option<u64>,
    end: Ticks,
}

impl Ending {
    #[inline(always)]
    fn write(
        self,
        state: &mut ThreadState,
        exit: Option<Exit>,
        arrived: impl FnOnce(Status) -> Option<TagInfo>,
    ) -> usize {
        let Self { returned, kind, is_relayed, packed_bytes, end } = self;
        if let (0, false, None, Some(exit)) = (returned, kind.is_receive(), packed_bytes, exit) {
            exit.with_results(&[], end);
            return 0;
        }
        let status = Status::of_pointer(returned);
        let request = if status == Status::IN_PROGRESS { returned } else { 0 };
        if request != 0 && (!is_relayed || !state.watched.is_empty()) {
            state.watch(request, (!is_relayed).then_some(kind));
        }
        let Some(exit) = exit else { return returned };
        match (kind.is_receive(), packed_bytes) {
            (false, Some(bytes)) => exit_rarely(exit, &[status.error(), request as u64, bytes], end),
            _ if request != 0 => exit.with_results(&[0, request as u64], end),
            (false, None) => exit_rarely(exit, &[status.error()], end),
            _ => exit_rarely(exit, &received(status.error(), status, arrived(status)), end),
        }
        returned
    }
}

#[inline(never)]
fn exit_rarely(exit: Exit, results: &[u64], end: Ticks) {
    exit.with_results(results, end);
}

/// The results of a receive that is over.
#[inline(always)]
pub fn received(error: u64, status: Status, arrived: Option<TagInfo>) -> [u64; 5] {
    let (TagInfo { tag, length }, outcome) = match (arrived, status.outcome()) {
        (Some(arrived), outcome @ (Outcome::Done | Outcome::Truncated)) => (arrived, outcome),
        (None, Outcome::Done | Outcome::Truncated) => return [0, 0, 0, 0, Outcome::Unobserved as u64],
        (_, outcome) => (TagInfo::default(), outcome),
    };
    [error, 0, tag, length, outcome as u64]
}

/// Whether any thread has ever watched a request, which most programs give no cause to.
pub static WATCHES: AtomicBool = AtomicBool::new(false);

impl ThreadState {
    /// Puts back what was open before a call, if that call took its place. True if its callback has ended it.
    #[inline(always)]
    fn close(&mut self, outer: Option<Option<Open>>) -> bool {
        outer.is_some_and(|outer| std::mem::replace(&mut self.posting, outer).is_none())
    }

    /// With no kind, it forgets an earlier request at that address.
    #[inline(never)]
    pub(super) fn watch(&mut self, request: usize, kind: Option<Kind>) {
        if !WATCHES.load(Ordering::Relaxed) {
            WATCHES.store(true, Ordering::Relaxed);
        }
        if self.watched.len() == MAX_WATCHED {
            self.watched.clear();
        }
        match kind {
            Some(kind) => self.watched.insert(request, kind),
            None => self.watched.remove(&request),
        };
    }
}

/// Records that a request is over, as its `relay` or the program has just been told.
#[inline(always)]
pub fn complete(relay: Option<Relay>, request: usize, status: Status, arrived: Option<TagInfo>) {
    let Some(mut scope) = CallbackScope::begin() else { return };
    let now = clock::now();
    let [_, _, tag, length, outcome] = received(0, status, arrived.or(Some(TagInfo::default())));
    match (scope.layers().ucx.posting.take_if(|open| Some(open.relay) == relay), arrived) {
        (Some(open), Some(_)) => exit_early(scope, open, [0, 0, tag, length, outcome].as_slice(), now),
        (Some(open), None) => {
            let packed_bytes = scope.layers().ucx.packed_bytes.filter(|_| open.is_generic);
            exit_early(
                scope,
                open,
                &[status.error(), 0, packed_bytes.unwrap_or(0)][..1 + 2 * usize::from(open.is_generic)],
                now,
            );
        }
        (None, Some(_)) => scope.mark(&ARRIVED, &[request as u64, outcome, tag, length], now),
        (None, None) => scope.mark(&DONE, &[request as u64, outcome], now),
    }
}

/// The call that posts the request has yet to return. It ends here, so that what the callback posts comes after it.
#[inline(never)]
fn exit_early(mut scope: CallbackScope, open: Open, results: &[u64], now: Ticks) {
    scope.exit(open.call, results, now);
}

/// Records a call that returns a `ucs_status_t`, and no request.
#[inline(never)]
pub fn record(recording: &mut Recording, real: &dyn Real<0>, args: &[u64]) -> usize {
    recording.record(args, || real([]), |returned| Some([Status::of(returned).error()]))
}
