//! The library that is loaded, and whether its calls are recorded.

use std::sync::atomic::{AtomicBool, Ordering};

use commtrace_format::{Definition, Layer, ProfilerEvent, TimersOff};
use commtrace_settings::GpuDetail;
use once_cell::race::OnceBox;

use super::abi::INVALID_USAGE;
use crate::{
    link::{Copies, Entry, ask::call, find_function, rename_layer, table::Route},
    record::{Runtime, define},
    sys::{config::config, guard::guarded},
};

pub struct Library {
    pub layer: Layer,
    /// `None` where NCCL is linked in statically, so that only the plugin hears of it.
    runtime: Option<Runtime>,
    pub is_on: bool,
}

pub static COPIES: Copies = Copies::none();

#[inline(always)]
pub fn library() -> &'static Library {
    static LIBRARY: OnceBox<Library> = OnceBox::new();
    LIBRARY.get_or_init(|| {
        Box::new(guarded(detect).unwrap_or(Library { layer: Layer::Nccl, runtime: None, is_on: false }))
    })
}

#[cold]
fn detect() -> Library {
    let runtime = find_function(c"ncclGetVersion").and_then(|address| {
        let mut code = 0u32;
        // Safety: it takes a pointer to an `int`.
        unsafe { call!("ncclGetVersion", &raw mut code) };
        // Up to 2.8 the minor number had one digit.
        let major = if code < 10_000 { 1000 } else { 10_000 };
        Runtime::at(address, [code / major, code % major / 100, code % 100])
    });
    let layer =
        if runtime.as_ref().is_some_and(|it| it.file_name().contains("rccl")) { Layer::Rccl } else { Layer::Nccl };
    if layer == Layer::Rccl {
        rename_layer(&[Layer::Nccl, Layer::Rccl]);
    }
    Library { layer, runtime, is_on: config().layers.contains(layer) }
}

impl Library {
    pub fn version(&self) -> Option<[u32; 3]> {
        self.runtime.as_ref().map(|runtime| runtime.version)
    }

    /// Why its kernels are not timed, if they are not.
    pub fn timers_off(&self) -> Option<TimersOff> {
        let by_default = TimersOff::by_default(self.layer, self.version());
        match config().gpu_detail {
            GpuDetail::Calls => Some(TimersOff::ByChoice),
            GpuDetail::Auto => by_default,
            GpuDetail::Kernels | GpuDetail::Proxy => by_default.filter(|&reason| reason == TimersOff::NoInterface),
        }
    }

    pub fn is_known(&self) -> bool {
        self.runtime.as_ref().is_none_or(|runtime| runtime.version[0] == 2)
    }
}

/// With this variable an id is only an address and a port.
pub fn has_unique_ids() -> bool {
    std::env::var_os("NCCL_COMM_ID").is_none()
}

/// For a process that records.
#[inline(always)]
pub fn introduce() -> Layer {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let library = library();
    if !IS_DONE.load(Ordering::Relaxed) {
        IS_DONE.store(true, Ordering::Relaxed);
        guarded(|| library.runtime.as_ref().inspect(|it| it.define(library.layer, library.is_known(), "NCCL_")));
        guarded(|| library.timers_off().map(|reason| define(&Definition::Profiler(ProfilerEvent::TimersOff(reason)))));
    }
    library.layer
}

/// The library calls its own functions through ours, also from threads of its own.
#[inline(always)]
pub fn route(entry: &Entry) -> Route {
    let Some(real) = entry.symbol.real() else { return Route::Fail(INVALID_USAGE as usize) };
    let library = library();
    let is_own = library.runtime.as_ref().is_some_and(|runtime| runtime.code.contains(&entry.return_address));
    match COPIES.other_than(real, entry.symbol, entry.return_address) {
        Some(other) => Route::Pass(other),
        None if is_own || !library.is_on => Route::Pass(real),
        None if library.is_known() => {
            super::environment::prepare();
            Route::Record(real)
        }
        None => {
            // This starts a trace that can say which version it was.
            super::API.begin(*entry);
            Route::Pass(real)
        }
    }
}
