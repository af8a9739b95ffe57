//! The UCX library that is loaded, and whether its calls are recorded.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::Layer;
use once_cell::race::OnceBox;

use super::abi::Status;
use crate::{
    link::{Copies, Entry, Symbol, ask::call, find_function, table::Route},
    record::Runtime,
    sys::{config::config, guard::guarded},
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
static COPIES: Copies = Copies::none();

fn library() -> Option<&'static Runtime> {
    let detect = || {
        let mut version = [0u32; 3];
        let [major, minor, release] = version.each_mut().map(std::ptr::from_mut);
        let address = find_function(c"ucp_get_version").ok_or(())?;
        // Safety: it takes three pointers to `unsigned`.
        unsafe { call!("ucp_get_version", major, minor, release) };
        Runtime::at(address, version).map(Box::new).ok_or(())
    };
    LIBRARY.get().or_else(|| guarded(|| LIBRARY.get_or_try_init(detect).ok())?)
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

pub fn look_for_copies() {
    COPIES.look_for(c"ucp_init_version");
    ALWAYS_RECORDS.fetch_and(!COPIES.exist(), Ordering::Relaxed);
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
        Route::Record(real) if guarded_once(records) => {
            ALWAYS_RECORDS.store(!COPIES.exist(), Ordering::Release);
            Route::Record(real)
        }
        Route::Record(real) => Route::Pass(real),
        other => other,
    }
}

fn guarded_once(records: impl FnOnce() -> bool) -> bool {
    static RECORDS: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    RECORDS.get_or_init(|| guarded(records) == Some(true))
}

/// `Record` unless the call is meant for another copy.
pub fn route_to_first_copy(entry: &Entry) -> Route {
    route_for(entry.symbol, entry.return_address)
}

fn route_for(symbol: &Symbol, caller: usize) -> Route {
    let Some(first) = symbol.real() else { return Route::Fail(Status::UNSUPPORTED.0 as usize) };
    COPIES.other_than(first, symbol, caller).map_or(Route::Record(first), Route::Pass)
}
