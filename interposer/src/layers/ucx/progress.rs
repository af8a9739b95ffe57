//! `ucp_worker_progress` is only counted. That tells a thread which waits for UCX from one which computes.

use commtrace_format::Action;

use super::{library::route, spec};
use crate::{
    link::{
        Entry, Registers, Spec,
        ask::call_with_words,
        export,
        table::{Route, route_caught},
    },
    record::count_progress_call,
};

static UNRECORDED: Spec = spec(Action::Local, "", "");

export!("ucp_worker_progress", UNRECORDED, progress);

unsafe extern "C-unwind" fn progress(a: Registers, b: Registers, c: Registers, d: Registers, worker: usize) -> usize {
    let (Route::Record(real) | Route::Pass(real)) = route_caught(&Entry::new([a, b, c, d]), route) else { return 0 };
    count_progress_call();
    // Safety: it is the program's own call.
    unsafe { call_with_words(real, [worker]) }
}
