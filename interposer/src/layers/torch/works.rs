//! Records the waits for a `c10d::Work`, whatever its class.
//!
//! Each work that stands for a request is given a copy of its class's vtable, in which four methods lead here. No other
//! object and no read-only memory is changed.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use commtrace_format::{Action, Layer, Property, peer};
use once_cell::race::OnceBox;

use super::{
    backward,
    requests::{self, COMPLETED},
    rtti::class_name,
    spec,
};
use crate::{
    layers::Recording,
    link::{
        SavedArguments, Spec, Symbol,
        ask::call_with_words,
        find_data, find_function,
        intercept::{FIRST_AFTER_RESULT, Intercepted, stub},
        symbol,
        table::read,
    },
    sys::{
        clock,
        guard::{guarded, lock},
        memory::CheckedMemory,
    },
};

/// The words of a vtable that are copied: before its first method, and from there on. `Work` has 15 methods.
const PREFIX_WORDS: usize = 8;
const METHODS: usize = 120;
/// The destructor that frees its object is the second method of every class that has a virtual one.
const DELETE: usize = 1;

static WAIT_SPEC: Spec = spec(Action::Complete, "* request", COMPLETED);
static TEST_SPEC: Spec = spec(Action::Complete, "* request", COMPLETED).having(Property::Tests);
static WAIT: Symbol = symbol!("Work.wait", WAIT_SPEC);
static TEST: Symbol = symbol!("Work.is_completed", TEST_SPEC);

/// The places of methods in the vtable.
struct Slots {
    wait: usize,
    is_completed: usize,
    source_rank: usize,
    get_future: usize,
}

#[repr(C)]
pub struct Class {
    vtable: usize,
    /// Its wait blocks the host until the work is done, even for tensors on a device.
    pub runs_on_host: bool,
    prefix: [usize; PREFIX_WORDS],
    methods: [usize; METHODS],
}

fn slots() -> Option<&'static Slots> {
    static SLOTS: OnceBox<Option<Slots>> = OnceBox::new();
    let find = || {
        // The symbol is at the start of the vtable, two words before the methods.
        let (methods, memory) = (find_data(c"_ZTVN4c10d4WorkE")? + 16, CheckedMemory::default());
        let slot_of = |name| {
            let method = find_function(name)?;
            (0..METHODS).find(|slot| memory.word(methods + 8 * slot) == Some(method))
        };
        (slot_of(c"_ZN4c10d4WorkD0Ev")? == DELETE).then_some(())?;
        Some(Slots {
            wait: slot_of(c"_ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE")?,
            is_completed: slot_of(c"_ZN4c10d4Work11isCompletedEv")?,
            source_rank: slot_of(c"_ZNK4c10d4Work10sourceRankEv")?,
            get_future: slot_of(c"_ZN4c10d4Work9getFutureEv")?,
        })
    };
    SLOTS.get_or_init(|| Box::new(find())).as_ref()
}

pub fn can_be_followed() -> bool {
    slots().is_some()
}

impl Class {
    /// # Safety
    /// `work` is the address of a `Work` that is alive.
    #[inline(always)]
    pub unsafe fn of(work: usize) -> Option<&'static Self> {
        /// By the addresses of their vtables, and of the copies.
        static CLASSES: Mutex<BTreeMap<usize, &'static Class>> = Mutex::new(BTreeMap::new());
        // Safety: the object starts with the address of its vtable.
        let (vtable, classes) = (unsafe { read::<usize>(work) }, &mut *lock(&CLASSES));
        classes.get(&vtable).copied().or_else(|| {
            let class = guarded(|| Self::copy(vtable))??;
            classes.extend([(vtable, class), (class.methods.as_ptr().addr(), class)]);
            Some(class)
        })
    }

    #[cold]
    fn copy(vtable: usize) -> Option<&'static Self> {
        let (memory, slots) = (CheckedMemory::default(), slots()?);
        let name = class_name(&memory, vtable).unwrap_or_default();
        let runs_on_host = ["Gloo", "ProcessGroupMPI"].iter().any(|backend| name.contains(backend));
        let word = |index: usize| memory.word(vtable - 8 * PREFIX_WORDS + 8 * index);
        word(PREFIX_WORDS + slots.wait)?;
        let mut methods = std::array::from_fn(|index| word(PREFIX_WORDS + index).unwrap_or(0));
        let stubs = [delete, wait, test, get_future];
        for (slot, stub) in [DELETE, slots.wait, slots.is_completed, slots.get_future].into_iter().zip(stubs) {
            methods[slot] = stub as usize;
        }
        let prefix = std::array::from_fn(|index| word(index).unwrap_or(0));
        Some(Box::leak(Box::new(Self { vtable, runs_on_host, prefix, methods })))
    }

    /// # Safety
    /// `work` is alive, and of this class.
    #[inline(always)]
    pub unsafe fn follow(&'static self, work: usize) {
        // Safety: the word is the object's vtable pointer. A thread that reads it meanwhile gets one of two equivalent tables.
        let pointer = unsafe { AtomicUsize::from_ptr(std::ptr::with_exposed_provenance_mut(work)) };
        pointer.store(
            std::ptr::from_ref(self).expose_provenance() + std::mem::offset_of!(Self, methods),
            Ordering::Release,
        );
    }

    /// # Safety
    /// `work` is being followed.
    #[inline(always)]
    unsafe fn of_followed(work: usize) -> &'static Self {
        // Safety: its vtable pointer is to the methods of a leaked class.
        unsafe { &*std::ptr::with_exposed_provenance(read::<usize>(work) - std::mem::offset_of!(Self, methods)) }
    }

    #[inline(always)]
    fn method(&self, slot: usize) -> usize {
        // Safety: the slot is one that every `Work` has.
        unsafe { read(self.vtable + 8 * slot) }
    }
}

macro_rules! methods {
    ($($stub:ident $run:ident of $this:expr, at $slot:expr => $handler:expr,)*) => {$(
        stub!($stub, $run);
        unsafe extern "C-unwind" fn $run(saved: &SavedArguments) -> usize {
            let slot = $slot(slots().expect("a work is followed only if they are known"));
            // Safety: only a copy of a vtable leads here, for a method whose parameters are words.
            unsafe { Intercepted::handle(saved, Class::of_followed(saved.integers[$this]).method(slot), $handler) }
        }
    )*};
}

methods! {
    wait run_wait of 0, at |slots: &Slots| slots.wait => |call| record(call, &WAIT),
    test run_test of 0, at |slots: &Slots| slots.is_completed => |call| record(call, &TEST),
    get_future run_get_future of FIRST_AFTER_RESULT, at |slots: &Slots| slots.get_future => |call: &Intercepted| {
        requests::note_future(call.word(FIRST_AFTER_RESULT));
        call.forward()
    },
    delete run_delete of 0, at |_| DELETE => |call: &Intercepted| {
        requests::forget(call.word(0));
        call.forward()
    },
}

/// Both methods return whether the work is done.
#[inline(always)]
fn record(call: &Intercepted, symbol: &'static Symbol) -> usize {
    let work = call.word(0);
    let Some(number) = requests::number_of(work) else { return call.forward() };
    let Some(mut recording) = Recording::begin_in(Layer::Torch, call.entry(symbol)) else {
        let returned = call.forward();
        (returned as u8 != 0).then(|| requests::forget(work));
        return returned;
    };
    let site = backward::site(&mut recording);
    let open = recording.enter_at(site, &[number]);
    let (returned, exit) = recording.forward(open, false, || call.forward());
    let now = clock::now();
    let Some(exit) = exit else { return returned };
    match (returned as u8 != 0).then(|| requests::complete(work)) {
        None => exit.as_failed_poll(now),
        Some(None) => exit.with_results(&[0, 1], now),
        Some(Some(mut request)) => {
            if let Some(received) = request.received.as_mut().filter(|it| it.source == peer::ANY as u64) {
                // Safety: the caller keeps it alive.
                received.source = unsafe { source_of(work) }.unwrap_or(received.source);
            }
            let [index, outcome, done_before, source, tag, bytes] = request.results(0, now);
            exit.with_results(&[0, 1, index, outcome, done_before, source, tag, bytes], now);
        }
    }
    returned
}

/// # Safety
/// `work` is being followed, and is a receive that is done.
#[cold]
unsafe fn source_of(work: usize) -> Option<u64> {
    // Safety: the caller vouches for the work. The method throws in classes that do not know, which these two do.
    unsafe {
        let class = Some(Class::of_followed(work)).filter(|class| class.runs_on_host)?;
        u64::try_from(call_with_words(class.method(slots()?.source_rank), [work]) as i32).ok()
    }
}
