//! The handles that the program has made and freed, each with the call that did so.
//!
//! Nothing is claimed of a handle that is not here, since it may be predefined or come from a function without a wrapper.

use std::sync::{
    LazyLock, Mutex,
    atomic::{AtomicU32, Ordering},
};

use commtrace_format::{CallSite, Definition, HandleKind, Leak, Site};
use rustc_hash::FxHashMap;

use super::context::Context;
use crate::{
    link::Symbol,
    record::{define, forget_handles},
    sys::{
        clock,
        guard::{guarded, lock},
    },
};

const MAX_FREED: usize = 1 << 14;
/// So many handles of one line may be why MPI raises an error. It is told at so many errors.
const SUSPECT_COUNT: u64 = 256;
const MAX_ERRORS: u32 = 4;

type Call = (&'static Symbol, Site);

#[derive(Default)]
struct Live {
    /// MPI may give one handle out again and again, and each must be freed. Runs of them by their maker, where `None` is a
    /// call that only hands out another reference.
    references: Vec<(Option<usize>, u64)>,
    is_uncommitted: bool,
}

#[derive(Default)]
struct Registry {
    live: FxHashMap<usize, Live>,
    freed: FxHashMap<usize, (HandleKind, Call)>,
    makers: Vec<Leak>,
    maker_numbers: FxHashMap<(&'static str, Site), usize>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

fn call_site((symbol, site): Call) -> CallSite {
    CallSite { function: symbol.name().into(), site }
}

impl Registry {
    fn add_reference(&mut self, handle: usize, maker: Option<usize>) -> &mut Live {
        self.freed.remove(&handle);
        let live = self.live.entry(handle).or_default();
        match live.references.last_mut().filter(|it| it.0 == maker) {
            Some((_, count)) => *count += 1,
            None => live.references.push((maker, 1)),
        }
        live
    }

    /// Takes the newest reference. If that was the last, gives the kind that its maker made.
    fn release(&mut self, handle: usize) -> Option<HandleKind> {
        let references = &mut self.live.get_mut(&handle)?.references;
        let (maker, count) = references.last_mut()?;
        *count -= 1;
        let mut maker = maker.map(|it| &mut self.makers[it]);
        maker.iter_mut().for_each(|maker| maker.open -= 1);
        references.pop_if(|it| it.1 == 0);
        references.is_empty().then(|| self.live.remove(&handle))?;
        maker.map(|it| it.kind)
    }
}

pub fn note_made(cx: &mut Context, kind: HandleKind, handle: usize) {
    if cx.abi.is_null(kind, handle) || kind == HandleKind::Group && handle == cx.abi.group_empty {
        return;
    }
    let call @ (symbol, site) = (cx.recording.symbol(), cx.recording.line());
    guarded(|| {
        let registry = &mut *lock(&REGISTRY);
        let maker = *registry.maker_numbers.entry((symbol.name(), site)).or_insert_with(|| {
            let leak = Leak { kind, call: call_site(call), made: 0, open: 0, at: clock::now(), is_final: false };
            registry.makers.push(leak);
            registry.makers.len() - 1
        });
        let Leak { made, open, .. } = &mut registry.makers[maker];
        (*made, *open) = (*made + 1, *open + 1);
        registry.add_reference(handle, Some(maker)).is_uncommitted = kind == HandleKind::Datatype;
    });
}

/// For a handle that the program need not have made, and of which no more is known than that it is alive.
pub fn note_reference(handle: usize) {
    lock(&REGISTRY).add_reference(handle, None);
}

pub fn note_committed(handle: usize) {
    lock(&REGISTRY).live.get_mut(&handle).into_iter().for_each(|it| it.is_uncommitted = false);
}

/// Whether a call that frees the handle would leave the program another reference to its object.
pub fn is_shared(handle: usize) -> bool {
    lock(&REGISTRY).live.get(&handle).is_some_and(|it| !matches!(it.references[..], [(_, 1)]))
}

pub fn note_freed(cx: &mut Context, handle: usize) {
    let call = (cx.recording.symbol(), cx.recording.line());
    guarded(|| {
        let registry = &mut *lock(&REGISTRY);
        if let Some(kind) = registry.release(handle) {
            (registry.freed.len() == MAX_FREED).then(|| registry.freed.clear());
            registry.freed.insert(handle, (kind, call));
            forget_handles();
        }
    });
}

/// For a persistent request, whose handle other requests may get next.
pub fn forget(handle: usize) {
    lock(&REGISTRY).release(handle);
}

pub fn rename(before: usize, after: usize) {
    let live = &mut lock(&REGISTRY).live;
    live.remove(&before).map(|it| live.insert(after, it));
}

pub fn freed_by(kind: HandleKind, handle: usize) -> Option<CallSite> {
    lock(&REGISTRY).freed.get(&handle).filter(|it| it.0 == kind).map(|it| call_site(it.1))
}

pub fn maker_if_uncommitted(handle: usize) -> Option<CallSite> {
    let registry = lock(&REGISTRY);
    let live = registry.live.get(&handle).filter(|it| it.is_uncommitted)?;
    Some(registry.makers[live.references.first()?.0?].call.clone())
}

fn tell_leaks(min_open: u64, is_final: bool) -> bool {
    let registry = lock(&REGISTRY);
    let leaks = registry.makers.iter().filter(|it| it.open >= min_open).map(|it| Leak { is_final, ..it.clone() });
    let leaks = Vec::from_iter(leaks);
    drop(registry);
    !leaks.is_empty() && define(&Definition::Leaks(leaks))
}

pub fn tell_leaks_at_end() {
    tell_leaks(1, true);
}

pub fn tell_leaks_at_error() {
    static TOLD: AtomicU32 = AtomicU32::new(0);
    if TOLD.load(Ordering::Relaxed) < MAX_ERRORS && tell_leaks(SUSPECT_COUNT, false) {
        TOLD.fetch_add(1, Ordering::Relaxed);
    }
}
