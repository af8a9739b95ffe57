//! Makes a region of each `record_function`, by which PyTorch and the script name their phases.
//!
//! A profiler's callback would see them too, but gloo and the dispatcher do extra work while there is one.

use std::cell::RefCell;

use super::{
    rtti::{FIRST_FIELD, characters},
    start,
};
use crate::{
    layers::Recording,
    layers::marks::regions::{BEGIN, END, Name},
    link::{
        Symbol,
        intercept::{FIRST_AFTER_RESULT, Intercepted, intercept},
        symbol,
        table::read,
    },
    sys::clock,
};

/// A region that another thread ends stays open here, so the oldest are forgotten.
const MAX_OPEN: usize = 64;

static ENTER: Symbol = symbol!("record_function", BEGIN);
static EXIT: Symbol = symbol!("record_function", END);

intercept! {
    "_ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E"
    | "_ZN5torch8autograd8profiler25record_function_enter_newERKSsRKSt8optionalISsE" => enter,
    "_ZN2at14RecordFunction3endEv" => end,
}

thread_local! {
    /// By the addresses of their `RecordFunction`s, the innermost last.
    static OPEN: RefCell<Vec<(usize, Name)>> = const { RefCell::new(Vec::new()) };
}

/// `record_function_enter_new(name, arguments)`, which returns an object whose one field is a `RecordFunction`.
fn enter(call: &Intercepted) -> usize {
    let returned = call.forward();
    let Some(mut recording) = start::is_recording().then(|| Recording::begin(call.entry(&ENTER))).flatten() else {
        return returned;
    };
    // Safety: the mangled name says that the argument is a string. The result is an `intrusive_ptr`.
    let (name, object) = unsafe { (characters(call.word(FIRST_AFTER_RESULT)), read::<usize>(call.result_address())) };
    let name = Name::new(name.to_bytes());
    recording.mark_without_site(name.words(), clock::now());
    _ = OPEN.try_with(|open| {
        let open = &mut *open.borrow_mut();
        (open.len() == MAX_OPEN).then(|| open.remove(0));
        open.push((object + FIRST_FIELD, name));
    });
    returned
}

/// It is called when the region ends, and again by the destructor.
fn end(call: &Intercepted) -> usize {
    let take = |open: &RefCell<Vec<(usize, Name)>>| {
        let open = &mut *open.borrow_mut();
        open.iter().rposition(|(record, _)| *record == call.word(0)).map(|at| open.remove(at).1)
    };
    if start::is_recording()
        && let Ok(Some(name)) = OPEN.try_with(take)
        && let Some(mut recording) = Recording::begin(call.entry(&EXIT))
    {
        recording.mark_without_site(name.words(), clock::now());
    }
    call.forward()
}
