//! The backward pass: the script's line that started it, and DDP's wait for its gradients.

use std::{
    cell::Cell,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use commtrace_format::{Action, Layer};

use super::{
    requests::{self, COMPLETED},
    spec, start,
};
use crate::{
    layers::Recording,
    link::{
        Spec, Symbol,
        intercept::{Intercepted, intercept},
        symbol,
    },
    sys::{clock, guard::lock},
};

static FINALIZE_SPEC: Spec = spec(Action::Complete, "* request", COMPLETED);
static FINALIZE: Symbol = symbol!("DDP.finalize_backward", FINALIZE_SPEC);

intercept! {
    "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"
    | "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b" => execute,
    "_ZN4c10d7Reducer17all_reduce_bucketERNS0_6BucketE" | "_ZN4c10d7Reducer25all_reduce_local_used_mapEv" => reduce_bucket,
    "_ZN4c10d7Reducer17finalize_backwardEv" => finalize,
}

/// The sites of the passes that are under way, one for each thread that has started one.
static PASSES: Mutex<Vec<u64>> = Mutex::new(Vec::new());
/// The site that they all have, or 0.
static SITE: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_IN_PASS: Cell<bool> = const { Cell::new(false) };
    static REDUCER: Cell<usize> = const { Cell::new(0) };
}

/// Runs its function when it is dropped, also by an exception.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0()
    }
}

/// The script's path to a call. Hooks run on autograd's threads and on gloo's, which have none of the script's frames, so
/// they get the path to `backward()`.
#[inline(always)]
pub fn site(recording: &mut Recording) -> Option<u64> {
    recording.script_site().or_else(|| Some(SITE.load(Ordering::Relaxed)).filter(|&site| site != 0))
}

/// The `Reducer` whose gradients the thread is sending, or 0.
#[inline(always)]
pub fn reducer() -> usize {
    REDUCER.get()
}

fn change_passes(change: impl FnOnce(&mut Vec<u64>)) {
    let passes = &mut *lock(&PASSES);
    change(passes);
    let only = passes.first().filter(|&first| passes.iter().all(|site| site == first));
    SITE.store(only.copied().unwrap_or(0), Ordering::Relaxed);
}

/// `Engine::execute`, which returns when the pass is over.
fn execute(call: &Intercepted) -> usize {
    let recording =
        (start::is_recording() && !IS_IN_PASS.get()).then(|| Recording::begin_in(Layer::Torch, call.entry(&FINALIZE)));
    let Some(site) = recording.flatten().and_then(|mut it| it.script_site()) else { return call.forward() };
    IS_IN_PASS.set(true);
    change_passes(|passes| passes.push(site));
    let _end = Finally(|| {
        IS_IN_PASS.set(false);
        change_passes(|passes| _ = passes.iter().position(|&other| other == site).map(|at| passes.swap_remove(at)));
    });
    call.forward()
}

fn reduce_bucket(call: &Intercepted) -> usize {
    let outer = REDUCER.replace(call.word(0));
    let _end = Finally(|| REDUCER.set(outer));
    call.forward()
}

/// DDP waits for its buckets through their futures, and copies each to the gradients. The call is taken to end when the
/// last is done, since the rest is computation.
fn finalize(call: &Intercepted) -> usize {
    let numbers = requests::numbers_of_reducer(call.word(0));
    let recording = (!numbers.is_empty()).then(|| Recording::begin_in(Layer::Torch, call.entry(&FINALIZE))).flatten();
    let Some(mut recording) = recording else {
        requests::complete_all(&numbers);
        return call.forward();
    };
    let site = site(&mut recording);
    let open = recording.enter_at(site, &numbers);
    let (begin, on_exception) = (clock::now(), Finally(|| _ = requests::complete_all(&numbers)));
    let (returned, exit) = recording.forward(open, false, || call.forward());
    std::mem::forget(on_exception);
    let (requests, last_done) = requests::complete_all(&numbers);
    let end = last_done.map_or_else(clock::now, |done| done.max(begin));
    let results =
        requests.iter().enumerate().filter_map(|(index, request)| Some(request.as_ref()?.results(index, end)));
    exit.inspect(|exit| exit.with_results(&Vec::from_iter([0, 1].into_iter().chain(results.flatten())), end));
    returned
}
