//! Shares NCCL's one place for a profiler with the user's plugin.
//!
//! NCCL is given that plugin's own contexts and handles, so it sees what it would see alone. Ours are kept beside them.

use std::{
    collections::BTreeMap,
    ffi::{CString, c_int, c_void},
    ptr::null_mut,
    sync::{
        Mutex,
        atomic::{AtomicPtr, AtomicU32, Ordering},
    },
};

use commtrace_settings::GpuDetail;

use super::{
    COMMUNICATORS, Event, Start, WANTED,
    abi::{Descriptor, Handle, Table, collective, descriptor_size, kind, message},
    caught_in_callback, new_context,
    token::Token,
};
use crate::{
    layers::gpu::nccl::library::library,
    link::{find_function, find_in, open_library},
    sys::{config::config, guard::lock, objects::is_ours, stop::is_off},
};

pub const PLUGIN_PREFIX: &str = "ncclProfiler_v";
/// A plugin that never uses a handle twice must not fill the memory.
const MAX_HANDLES: usize = 1 << 18;

static THEIRS: AtomicPtr<Table> = AtomicPtr::new(null_mut());
/// The library in which NCCL has found us. From 2.32 on it takes a list, and we must be in only one of its places.
static OFFERED_IN: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// Their plugin may change it at any time.
static THEIR_MASK: AtomicU32 = AtomicU32::new(0);
static NCCL_MASK: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());
/// Our handle for each of theirs: the newer ones, and the older.
static OURS: Mutex<[BTreeMap<Handle, Handle>; 2]> = Mutex::new([BTreeMap::new(), BTreeMap::new()]);

static VERSION_4: Table = table::<4>();
/// Version 6 only adds kinds of events.
static VERSION_5: Table = table::<5>();

const fn table<const VERSION: u32>() -> Table {
    Table {
        name: c"commtrace, chained".as_ptr(),
        init: init::<VERSION>,
        start: start::<VERSION>,
        stop,
        update,
        finalize,
    }
}

/// Answers NCCL as it looks for a plugin in `handle`, from the newest version down. `None` leaves that to `dlsym`.
///
/// # Safety
/// `handle` is one that `dlsym` accepts.
pub unsafe fn offer_plugin(handle: *mut c_void, version: u32) -> Option<usize> {
    let name = |version| CString::new(format!("{PLUGIN_PREFIX}{version}")).ok();
    // Safety: the caller vouches for its handle, and the other is from `dlopen`.
    let look_in = |handle, version| unsafe { find_in(handle, &name(version)?) };
    let in_place_of_theirs = look_in(handle, 5).is_some_and(is_ours);
    if ![null_mut(), handle].contains(&OFFERED_IN.load(Ordering::Relaxed)) {
        return in_place_of_theirs.then_some(0);
    }
    in_place_of_theirs.then(|| OFFERED_IN.store(handle, Ordering::Relaxed));
    // Without us NCCL would have tried a plugin of this name, and then its network plugin.
    let by_default = || open_library(&CString::new(format!("lib{}-profiler.so", library().layer.name())).ok()?);
    let default = in_place_of_theirs.then(by_default);
    let find = |version| {
        let named = look_in(handle, version).filter(|&table| !is_ours(table));
        named.or_else(|| default?.map_or_else(|| find_function(&name(version)?), |default| look_in(default, version)))
    };
    let Some(table) = find(version) else { return (1..version).find_map(find).map(|_| 0) };
    let ours = match version {
        _ if config().gpu_detail == GpuDetail::Calls || !library().is_on => return Some(table),
        4 => &VERSION_4,
        5 | 6 => &VERSION_5,
        _ => return Some(table),
    };
    // A plugin that chains others looks them up too, and is already behind us.
    if COMMUNICATORS.load(Ordering::Relaxed) > 0 {
        return Some(table);
    }
    OFFERED_IN.store(handle, Ordering::Relaxed);
    THEIRS.store(std::ptr::with_exposed_provenance_mut(table), Ordering::Release);
    Some(std::ptr::from_ref(ours).expose_provenance())
}

/// NCCL closes its plugins with its last communicator, and may load them anew.
pub fn forget_offer() {
    OFFERED_IN.store(null_mut(), Ordering::Relaxed);
}

fn theirs() -> &'static Table {
    // Safety: it was stored before NCCL got our table, and NCCL keeps the plugin loaded for as long as it calls us.
    unsafe { &*THEIRS.load(Ordering::Acquire) }
}

/// Tells NCCL what both want, and returns the events that it would send them alone.
fn publish_masks() -> u32 {
    let theirs = THEIR_MASK.load(Ordering::Relaxed);
    let both = theirs | WANTED.load(Ordering::Relaxed);
    // Safety: it is null, or NCCL's static variable.
    if let Some(mask) = unsafe { NCCL_MASK.load(Ordering::Relaxed).as_ref() }
        && mask.load(Ordering::Relaxed) != both
    {
        mask.store(both, Ordering::Relaxed);
    }
    kind::with_parents(theirs)
}

fn their_part(handle: Handle) -> Handle {
    if Token::is_ours(handle) { 0 } else { handle }
}

fn our_part(handle: Handle) -> Handle {
    if their_part(handle) == 0 {
        handle
    } else {
        caught_in_callback(|| lock(&OURS).iter().find_map(|map| map.get(&handle)).copied()).unwrap_or(0)
    }
}

unsafe extern "C" fn init<const VERSION: u32>(
    context: *mut Handle,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    logger: usize,
) -> c_int {
    let (start, mask) = (Start::of(VERSION, [a, b, c, d, e, f]), THEIR_MASK.as_ptr().expose_provenance());
    let [a, b] = if VERSION == 4 { [mask, b] } else { [a, mask] };
    // Safety: these are NCCL's own arguments, with another mask.
    unsafe {
        *context = 0;
        match (theirs().init)(context, a, b, c, d, e, f, logger) {
            0 if *context != 0 => {}
            0 => *context = new_context(Token::Blank),
            _ => *context = new_context(Token::Solo),
        }
        start.open(VERSION, *context);
    }
    NCCL_MASK.store(start.mask.cast_mut(), Ordering::Relaxed);
    publish_masks();
    0
}

unsafe extern "C" fn start<const VERSION: u32>(
    context: Handle,
    handle: *mut Handle,
    descriptor: *const Descriptor,
) -> c_int {
    // Safety: NCCL passes a descriptor of the version that it took.
    let event = unsafe { Event::new(VERSION, context, descriptor) };
    let ours = Event { parent: our_part(event.parent), ..event }.record().unwrap_or(0);
    let (mut their_handle, mut result) = (0, 0);
    if publish_masks() & event.kind != 0 && Token::Solo.value_in(context).is_none() {
        let mut copy = [0; descriptor_size(5) / 8];
        // Safety: the copy has space for the descriptor, and differs from it only where it held our handles.
        unsafe {
            std::ptr::copy_nonoverlapping(descriptor.cast(), copy.as_mut_ptr(), descriptor_size(VERSION) / 8);
            let group = [(kind::COLLECTIVE, collective::GROUP), (kind::MESSAGE, message::GROUP)];
            let group = group.into_iter().filter(|&(kind, _)| kind == event.kind && VERSION > 4).map(|(_, at)| at);
            group
                .chain([std::mem::offset_of!(Descriptor, parent)])
                .for_each(|at| copy[at / 8] = their_part(copy[at / 8]));
            result = (theirs().start)(their_part(context), &mut their_handle, copy.as_ptr().cast());
        }
    }
    // Recording may have stopped for lack of memory.
    if their_handle != 0 && !is_off() {
        caught_in_callback(|| {
            let [newer, older] = &mut *lock(&OURS);
            if newer.len() >= MAX_HANDLES {
                *older = std::mem::take(newer);
            }
            newer.insert(their_handle, ours)
        });
    }
    // Safety: NCCL passes a place for the handle.
    unsafe { *handle = if their_handle != 0 { their_handle } else { ours } };
    result
}

unsafe extern "C" fn stop(handle: Handle) -> c_int {
    // Safety: each gets its own handle.
    unsafe {
        super::stop(our_part(handle));
        if their_part(handle) == 0 { 0 } else { (theirs().stop)(handle) }
    }
}

unsafe extern "C" fn update(handle: Handle, state: c_int, argument: *const u64) -> c_int {
    // Safety: each gets its own handle, and NCCL's argument.
    unsafe {
        super::update(our_part(handle), state, argument);
        if their_part(handle) == 0 { 0 } else { (theirs().update)(handle, state, argument) }
    }
}

unsafe extern "C" fn finalize(context: Handle) -> c_int {
    // Safety: the context is theirs unless it is one of our tokens.
    unsafe {
        super::finalize(context);
        if their_part(context) == 0 { 0 } else { (theirs().finalize)(context) }
    }
}
