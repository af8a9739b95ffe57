//! The operations that are under way, each with the number by which the trace knows it.
//!
//! A request ends when a wait for it returns. gloo's threads note when they have done its work, without a record of their own.

use std::{
    cell::Cell,
    cmp::Reverse,
    collections::BinaryHeap,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use commtrace_format::{Action, Outcome, Ticks, peer};
use rustc_hash::FxHashMap;

use super::spec;
use crate::{
    layers::CallbackScope,
    link::{
        Spec, Symbol,
        intercept::{Intercepted, intercept},
        symbol,
        table::read,
    },
    sys::{clock, guard::lock},
};

/// The results of a call that completes requests. The words of each are those of [`Request::results`].
pub const COMPLETED: &str = "error found * index outcome done_before actual_source actual_tag actual_bytes";

/// A wait for a future names only the oldest, so that waiting for each of many takes linear space.
const MAX_AWAITED_FUTURES: usize = 64;

static ABANDONED_SPEC: Spec = spec(Action::Notice, "request outcome done_before", "");
static ABANDONED: Symbol = symbol!("completion", ABANDONED_SPEC);

intercept! {
    "_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_EEEE"
        => enqueue,
    "_ZN4c10d16ProcessGroupGloo9AsyncWork14finishWorkGlooEv" => |call| finish(call, Outcome::Done),
    "_ZN4c10d16ProcessGroupGloo9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE"
        => |call| finish(call, Outcome::Failed),
}

/// What a receive was posted for.
#[derive(Clone, Copy)]
pub struct Received {
    pub source: u64,
    pub tag: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    /// Tells it from earlier ones with its number.
    serial: u64,
    /// 0 once the object is gone.
    work: usize,
    /// The `Reducer` that will wait for it, or 0.
    reducer: usize,
    /// The works in gloo's queue that it consists of.
    unfinished_parts: u32,
    done: Option<Ticks>,
    has_failed: bool,
    has_future: bool,
    pub received: Option<Received>,
}

#[derive(Default)]
struct Table {
    /// By their numbers less one. The lowest is used again first, so that calls repeat.
    requests: Vec<Option<Request>>,
    unused: BinaryHeap<Reverse<usize>>,
    serials: u64,
    by_work: FxHashMap<usize, usize>,
    by_part: FxHashMap<usize, (usize, u64)>,
    of_reducers: Vec<usize>,
    with_futures: Vec<usize>,
    /// Nothing can wait for these any more, except through their futures.
    abandoned: Vec<usize>,
    last_done: Ticks,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
static ANY_ABANDONED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The index of the request that the thread is posting.
    static POSTING: Cell<Option<usize>> = const { Cell::new(None) };
}

impl Table {
    fn take(&mut self, index: usize) -> Option<Request> {
        let request = self.requests[index].take()?;
        self.by_work.remove(&request.work);
        self.unused.push(Reverse(index));
        if request.reducer != 0 {
            self.of_reducers.retain(|&other| other != index);
        }
        if request.has_future {
            self.with_futures.retain(|&other| other != index);
        }
        Some(request)
    }
}

impl Request {
    fn done_before(&self, now: Ticks) -> u64 {
        self.done.filter(|_| self.unfinished_parts == 0).map_or(0, |done| now.since(done).0 + 1)
    }

    /// `index` is its place among the call's requests.
    pub fn results(&self, index: usize, now: Ticks) -> [u64; 6] {
        let Received { source, tag, bytes } = self.received.unwrap_or(Received { source: 0, tag: 0, bytes: 0 });
        let outcome = if source == peer::ANY as u64 { Outcome::Unobserved } else { Outcome::Done };
        [index as u64, outcome as u64, self.done_before(now), source, tag, bytes]
    }
}

/// A request while its kernel runs. It ends with the call, unless it is kept.
pub struct Posting(usize);

impl Posting {
    pub fn begin(received: Option<Received>) -> Self {
        let table = &mut *lock(&TABLE);
        let index = table.unused.pop().map_or(table.requests.len(), |Reverse(index)| index);
        table.requests.resize(table.requests.len().max(index + 1), None);
        table.serials += 1;
        table.requests[index] = Some(Request { serial: table.serials, received, ..Request::default() });
        POSTING.set(Some(index));
        Self(index)
    }

    /// Gives its number.
    pub fn keep(self, work: usize, reducer: usize) -> u64 {
        let (index, table) = (std::mem::ManuallyDrop::new(self).0, &mut *lock(&TABLE));
        POSTING.set(None);
        table.requests[index].iter_mut().for_each(|request| (request.work, request.reducer) = (work, reducer));
        table.of_reducers.extend((reducer != 0).then_some(index));
        // A backend may hand out one object for all of its operations.
        if let Some(older) = table.by_work.insert(work, index) {
            abandon(table, older);
        }
        index as u64 + 1
    }
}

impl Drop for Posting {
    fn drop(&mut self) {
        POSTING.set(None);
        lock(&TABLE).take(self.0);
    }
}

pub fn number_of(work: usize) -> Option<u64> {
    lock(&TABLE).by_work.get(&work).map(|&index| index as u64 + 1)
}

/// Ends a request, unless another thread has.
pub fn complete(work: usize) -> Option<Request> {
    let table = &mut *lock(&TABLE);
    table.take(*table.by_work.get(&work)?)
}

pub fn numbers_of_reducer(reducer: usize) -> Vec<u64> {
    let table = lock(&TABLE);
    let own = table.of_reducers.iter().filter(|&&index| table.requests[index].is_some_and(|it| it.reducer == reducer));
    own.map(|&index| index as u64 + 1).collect()
}

/// Ends these requests. If gloo did them all, also gives the last time at which it finished any work.
pub fn complete_all(numbers: &[u64]) -> (Vec<Option<Request>>, Option<Ticks>) {
    let table = &mut *lock(&TABLE);
    let requests = Vec::from_iter(numbers.iter().map(|&number| table.take(number as usize - 1)));
    let last_done = requests.iter().flatten().all(|it| it.done.is_some()).then_some(table.last_done);
    (requests, last_done)
}

/// For a work whose future is handed out. Only gloo tells when that is done.
pub fn note_future(work: usize) {
    let table = &mut *lock(&TABLE);
    if let Some(&index) = table.by_work.get(&work)
        && let Some(request) = table.requests[index].as_mut().filter(|it| it.reducer == 0 && !it.has_future)
        && (request.unfinished_parts > 0 || request.done.is_some())
    {
        request.has_future = true;
        table.with_futures.push(index);
    }
}

pub fn numbers_with_futures() -> Vec<u64> {
    lock(&TABLE).with_futures.iter().take(MAX_AWAITED_FUTURES).map(|&index| index as u64 + 1).collect()
}

/// Ends a request that has a future, if gloo has done it.
pub fn complete_if_done(number: u64) -> Option<Request> {
    let (index, table) = (number as usize - 1, &mut *lock(&TABLE));
    table.requests[index].filter(|it| it.has_future && it.unfinished_parts == 0 && !it.has_failed)?;
    table.abandoned.retain(|&other| other != index);
    table.take(index)
}

fn abandon(table: &mut Table, index: usize) {
    let Some(request) = &mut table.requests[index] else { return };
    request.work = 0;
    if request.reducer == 0 {
        table.abandoned.push(index);
        ANY_ABANDONED.store(true, Ordering::Relaxed);
    }
}

/// For a work that is being destroyed, or whose wait was not recorded.
pub fn forget(work: usize) {
    let table = &mut *lock(&TABLE);
    table.by_work.remove(&work).inspect(|&index| abandon(table, index));
}

/// Records the end of the requests that no wait will name.
#[inline(always)]
pub fn note_abandoned() {
    if ANY_ABANDONED.load(Ordering::Relaxed) {
        record_abandoned();
    }
}

#[cold]
fn record_abandoned() {
    let Some(mut scope) = CallbackScope::begin() else { return };
    let ended: Vec<_> = {
        let table = &mut *lock(&TABLE);
        let is_over = |&mut index: &mut usize| table.requests[index].is_none_or(|it| it.unfinished_parts == 0);
        let indices = Vec::from_iter(table.abandoned.extract_if(.., is_over));
        ANY_ABANDONED.store(!table.abandoned.is_empty(), Ordering::Relaxed);
        indices.into_iter().filter_map(|index| Some((index, table.take(index)?))).collect()
    };
    for (index, request) in ended {
        let outcome =
            if request.received.is_some() || request.has_failed { Outcome::Unobserved } else { Outcome::Done };
        let now = clock::now();
        scope.mark(&ABANDONED, &[index as u64 + 1, outcome as u64, request.done_before(now)], now);
    }
}

/// `ProcessGroupGloo::enqueue(work)`. The work that a kernel returns may only wrap these.
fn enqueue(call: &Intercepted) -> usize {
    if let Some(index) = POSTING.get() {
        // Safety: an `intrusive_ptr` is passed by its address, and is the address of its object.
        let (part, table) = (unsafe { read::<usize>(call.word(1)) }, &mut *lock(&TABLE));
        if let Some(request) = &mut table.requests[index] {
            request.unfinished_parts += 1;
            table.by_part.insert(part, (index, request.serial));
        }
    }
    call.forward()
}

/// The time is noted first, since the real function wakes the threads that wait.
fn finish(call: &Intercepted, outcome: Outcome) -> usize {
    {
        let table = &mut *lock(&TABLE);
        if let Some((index, serial)) = table.by_part.remove(&call.word(0))
            && let Some(request) = table.requests[index].as_mut().filter(|it| it.serial == serial)
        {
            table.last_done = clock::now();
            (request.unfinished_parts, request.done) = (request.unfinished_parts - 1, Some(table.last_done));
            request.has_failed |= outcome == Outcome::Failed;
        }
    }
    call.forward()
}
