//! The UCC layer: teams, and collectives with their completion.

mod abi;
mod collectives;
mod teams;

#[cfg(test)]
mod header_test;

use commtrace_format::{Action, Layer};
use once_cell::race::OnceBox;

use super::Recording;
use crate::{
    link::{Entry, Spec, ask::call, find_function, table::Route},
    record::Runtime,
    sys::{config::config, guard::guarded},
};

const fn spec(action: Action, args: &'static str, results: &'static str) -> Spec {
    Spec::new(Layer::Ucc, action, args, results)
}

/// `None` if the layer is off.
#[inline(always)]
fn library() -> Option<&'static Runtime> {
    static LIBRARY: OnceBox<Option<Runtime>> = OnceBox::new();
    let detect = || {
        let mut version = [0u32; 3];
        let [major, minor, release] = version.each_mut().map(std::ptr::from_mut);
        let address = find_function(c"ucc_get_version").filter(|_| config().layers.contains(Layer::Ucc))?;
        // Safety: it takes three pointers to `unsigned`.
        unsafe { call!("ucc_get_version", major, minor, release) };
        Runtime::at(address, version)
    };
    LIBRARY.get_or_init(|| Box::new(guarded(detect).flatten())).as_ref()
}

fn is_known(library: &Runtime) -> bool {
    library.version[0] == 1
}

#[inline(always)]
fn route(entry: &Entry) -> Route {
    match (entry.symbol.real(), entry.symbol.spec.action) {
        (None, _) => Route::Fail(abi::NOT_SUPPORTED as usize),
        // The start is recorded in any version, so that the trace can say which it was.
        (Some(real), action) if library().is_some_and(|it| is_known(it) || action == Action::Lifecycle) => {
            Route::Record(real)
        }
        (Some(real), _) => Route::Pass(real),
    }
}

#[inline(always)]
fn begin(entry: Entry) -> Option<Recording> {
    Recording::begin_in(Layer::Ucc, entry)
}

/// The `error` word for a `ucc_status_t`.
fn error(returned: usize) -> u64 {
    (returned as i32).min(0) as u64
}
