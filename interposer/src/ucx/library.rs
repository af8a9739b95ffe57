//! The UCX library that is loaded, and whether its calls are recorded.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use commtrace_format::Layer;
use once_cell::race::OnceBox;

use super::abi::Status;
use crate::{
    config::config,
    link::{Entry, Symbol, ask::call, count_providers, find_function, find_function_for, table::Route},
    record::Runtime,
    shield::{lock, shielded},
};

/// The first version that tells a worker's identity.
const OLDEST_MINOR: u32 = 12;
/// The first that reports what an immediate receive got.
const RECV_INFO_MINOR: u32 = 16;
/// The newest whose transports are known to have the layout that the `uct` layer relies on.
const NEWEST_UCT_MINOR: u32 = 22;

static LIBRARY: OnceBox<Runtime> = OnceBox::new();
/// Set once the library is known, the layer is on, and there is no second copy.
static ALWAYS_RECORDS: AtomicBool = AtomicBool::new(false);
static HAS_COPIES: AtomicBool = AtomicBool::new(false);

fn library() -> Option<&'static Runtime> {
    let detect = || {
        let mut version = [0u32; 3];
        let [major, minor, release] = version.each_mut().map(std::ptr::from_mut);
        let address = find_function(c"ucp_get_version").ok_or(())?;
        // Safety: it takes three pointers to `unsigned`.
        unsafe { call!("ucp_get_version", major, minor, release) };
        Runtime::at(address, version).map(Box::new).ok_or(())
    };
    LIBRARY.get().or_else(|| shielded(|| LIBRARY.get_or_try_init(detect).ok())?)
}

fn has_minor(minors: Range<u32>) -> bool {
    library().is_some_and(|library| library.version[0] == 1 && minors.contains(&library.version[1]))
}

pub fn is_known(layer: Layer) -> bool {
    has_minor(OLDEST_MINOR..if layer == Layer::Uct { NEWEST_UCT_MINOR + 1 } else { u32::MAX })
}

pub fn reports_immediate_receives() -> bool {
    has_minor(RECV_INFO_MINOR..u32::MAX)
}

#[inline(always)]
pub fn contains(address: usize) -> bool {
    LIBRARY.get().is_some_and(|library| library.code.contains(&address))
}

pub fn define() {
    for layer in [Layer::Ucx, Layer::Uct].into_iter().filter(|&layer| config().layers.contains(layer)) {
        library().inspect(|library| library.define(layer, is_known(layer), "UCX_"));
    }
}

/// Python packages bring their own UCX, so a process may have several. Only the first is recorded.
pub fn look_for_copies() {
    if count_providers(c"ucp_init_version") > 1 {
        HAS_COPIES.store(true, Ordering::Relaxed);
        ALWAYS_RECORDS.store(false, Ordering::Relaxed);
    }
}

#[inline(always)]
pub fn route(entry: &Entry) -> Route {
    match entry.symbol.real() {
        Some(real) if ALWAYS_RECORDS.load(Ordering::Acquire) => Route::Record(real),
        _ => route_slowly(entry.symbol, entry.return_address),
    }
}

#[cold]
fn route_slowly(symbol: &Symbol, caller: usize) -> Route {
    let records = || config().layers.contains(Layer::Ucx) && is_known(Layer::Ucx);
    match route_for(symbol, caller) {
        Route::Record(real) if shielded_once(records) => {
            ALWAYS_RECORDS.store(!HAS_COPIES.load(Ordering::Relaxed), Ordering::Release);
            Route::Record(real)
        }
        Route::Record(real) => Route::Pass(real),
        other => other,
    }
}

fn shielded_once(records: impl FnOnce() -> bool) -> bool {
    static RECORDS: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    RECORDS.get_or_init(|| shielded(records) == Some(true))
}

/// `Record` unless the call is meant for another copy.
pub fn route_to_first_copy(entry: &Entry) -> Route {
    route_for(entry.symbol, entry.return_address)
}

fn route_for(symbol: &Symbol, caller: usize) -> Route {
    static BY_CALLER: Mutex<BTreeMap<(usize, usize), Option<usize>>> = Mutex::new(BTreeMap::new());
    let Some(first) = symbol.real() else { return Route::Fail(Status::UNSUPPORTED.0 as usize) };
    let meant = || {
        let key = (caller, first);
        // The lock is not held while the dynamic linker's is taken.
        let known = lock(&BY_CALLER).get(&key).copied();
        known.unwrap_or_else(|| {
            let found = find_function_for(caller, symbol.c_name());
            lock(&BY_CALLER).insert(key, found);
            found
        })
    };
    match HAS_COPIES.load(Ordering::Relaxed).then(|| shielded(meant)).flatten().flatten() {
        Some(other) if other != first => Route::Pass(other),
        _ => Route::Record(first),
    }
}
