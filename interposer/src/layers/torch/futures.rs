//! Records a script's wait for a future, as a wait for any of the operations whose futures have been handed out.
//!
//! C++'s own wait is inlined, so Python's method is replaced. Futures can be chained and joined, so which operations one
//! stands for shows only in which are done when the wait returns.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use commtrace_format::{Action, Layer, Property, UNWOUND};

use super::{
    backward,
    requests::{self, COMPLETED},
    spec,
};
use crate::{
    callsite::python::api::{Gil, Method, Object, call},
    layers::Recording,
    link::{
        SavedArguments, Spec, Symbol, find_global,
        intercept::{Intercepted, stub},
        symbol,
    },
    sys::clock,
};

static WAIT_SPEC: Spec = spec(Action::Complete, "* request", COMPLETED).having(Property::AnyOf);
static WAIT: Symbol = symbol!("Future.wait", WAIT_SPEC);

/// The address of `PyObject_Call`.
static CALL: AtomicUsize = AtomicUsize::new(0);

/// Stands in front of `torch._C.Future.wait`, once.
pub fn watch(gil: &Gil) -> Option<()> {
    stub!(wait, run_wait);
    static METHOD: Method = Method::new(c"wait", wait as *const (), Method::TAKES_TUPLE | Method::TAKES_KEYWORDS);
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    (!IS_WATCHING.swap(true, Ordering::Relaxed)).then_some(())?;
    CALL.store(find_global(c"PyObject_Call")?, Ordering::Relaxed);
    let class = gil.module(c"torch._C")?.get(c"Future")?;
    let real = class.get(c"wait")?;
    // Safety: the GIL is held, and the method lives for ever.
    unsafe {
        let function = Object::new(call!(c"PyCFunction_NewEx", &raw const METHOD, real.address(), 0))?;
        let method = Object::new(call!(c"PyInstanceMethod_New", function.address()))?;
        call!(c"PyObject_SetAttrString", class.address(), c"wait".as_ptr(), method.address());
        call!(c"PyErr_Clear",).map(drop)
    }
}

unsafe extern "C-unwind" fn run_wait(saved: &SavedArguments) -> usize {
    // Safety: Python passes the real method, a tuple and a dictionary or null, which is what `PyObject_Call` takes.
    unsafe { Intercepted::handle(saved, CALL.load(Ordering::Relaxed), record) }
}

fn record(call: &Intercepted) -> usize {
    let numbers = requests::numbers_with_futures();
    let recording = (!numbers.is_empty()).then(|| Recording::begin_in(Layer::Torch, call.entry(&WAIT))).flatten();
    let Some(mut recording) = recording else { return call.forward() };
    let site = backward::site(&mut recording);
    let open = recording.enter_at(site, &numbers);
    let (returned, exit) = recording.forward(open, false, || call.forward());
    let (Some(exit), now) = (exit, clock::now()) else { return returned };
    let mut results = vec![if returned == 0 { UNWOUND } else { 0 }, 1];
    for (index, &number) in numbers.iter().enumerate().filter(|_| returned != 0) {
        results.extend(requests::complete_if_done(number).into_iter().flat_map(|it| it.results(index, now)));
    }
    exit.with_results(&results, now);
    returned
}
