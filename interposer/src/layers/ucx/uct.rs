//! UCX's transports: their limits, and with the `uct` layer their operations.
//!
//! An operation is called through a table at the start of its interface, so that is where it is caught. Only one that
//! succeeds is recorded, since the others are tried again.

use std::{
    ffi::CStr,
    ptr::null_mut,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, Ordering},
    },
};

use commtrace_format::{Action, Definition, Layer, Transport};

use super::{
    abi::{Masked, Status},
    library,
    library::route_to_first_copy as route,
};
use crate::{
    layers::CallbackScope,
    link::{
        Entry, Spec, Symbol,
        ask::{call, call_with_words},
        symbol,
        table::{Real, read, word_wrappers},
    },
    record::{define_once, define_text},
    sys::{
        clock,
        config::config,
        guard::{guarded, lock},
        hash,
    },
};

pub const OPEN_MODE: Masked = Masked { bit: 1 << 1, offset: 136 };
pub const OPEN_MODE_DEVICE: u64 = 1;
/// The names of a transport and its device.
pub const NAMES: Masked = Masked { bit: 1 << 2, offset: 144 };
/// In words of a `uct_iface_attr_t`.
pub const MAX_COPIED_AT: usize = 15;
pub const MAX_ZERO_COPY_AT: usize = 17;
pub const ATTRIBUTE_WORDS: usize = 512;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Iov {
    buffer: usize,
    pub length: u64,
    memory: usize,
    stride: usize,
    pub count: u32,
}

/// Where among an operation's arguments its length is.
#[derive(Clone, Copy)]
pub enum Length {
    At(usize),
    /// After a header of one word.
    AfterWord(usize),
    Returned,
    /// A list of pieces and its length, perhaps after a header's length.
    Pieces(usize),
    HeaderAndPieces(usize),
}

static ACCESS: Spec = Spec::new(Layer::Uct, Action::Local, "transport bytes", "");
static MESSAGE: Spec = Spec::new(Layer::Uct, Action::Local, "transport bytes tag", "");
static UNRECORDED: Spec = Spec::new(Layer::Uct, Action::Local, "", "");

/// The first entries of `uct_iface_ops_t`.
pub static OPERATIONS: [(Symbol, Length); 10] = [
    (symbol!("uct_ep_put_short", ACCESS), Length::At(2)),
    (symbol!("uct_ep_put_bcopy", ACCESS), Length::Returned),
    (symbol!("uct_ep_put_zcopy", ACCESS), Length::Pieces(1)),
    (symbol!("uct_ep_get_short", ACCESS), Length::At(2)),
    (symbol!("uct_ep_get_bcopy", ACCESS), Length::At(3)),
    (symbol!("uct_ep_get_zcopy", ACCESS), Length::Pieces(1)),
    (symbol!("uct_ep_am_short", MESSAGE), Length::AfterWord(4)),
    (symbol!("uct_ep_am_short_iov", MESSAGE), Length::Pieces(2)),
    (symbol!("uct_ep_am_bcopy", MESSAGE), Length::Returned),
    (symbol!("uct_ep_am_zcopy", MESSAGE), Length::HeaderAndPieces(3)),
];

type Operation = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
const STAND_INS: [Operation; 10] = [
    stand_in::<0>,
    stand_in::<1>,
    stand_in::<2>,
    stand_in::<3>,
    stand_in::<4>,
    stand_in::<5>,
    stand_in::<6>,
    stand_in::<7>,
    stand_in::<8>,
    stand_in::<9>,
];

word_wrappers! {
    [uct_iface_open] UNRECORDED (
        domain: "uct_md_h", worker: "uct_worker_h", params: "uct_iface_params_t *", config: "uct_iface_config_t *",
        interface: "uct_iface_h *"
    ) -> "ucs_status_t" [] => open(domain, params, interface);
}

struct Patched {
    interface: usize,
    real: [usize; 10],
    transport: String,
    transport_id: u64,
    is_defined: AtomicBool,
}

/// By the interface's address, with open addressing. An entry is replaced when its address is used again.
static PATCHED: [AtomicPtr<Patched>; 4096] = [const { AtomicPtr::new(null_mut()) }; _];
static TRANSPORTS: Mutex<Vec<Transport>> = Mutex::new(Vec::new());

pub fn define_transports() {
    for transport in lock(&TRANSPORTS).iter() {
        define_once(transport, || Definition::Transport(transport.clone()));
    }
}

fn open(_: Entry, real: impl Real<0>, domain: usize, params: usize, stored_at: usize) -> usize {
    let status = real([]);
    // Newer versions also open stand-ins of their own, which have no domain and no name.
    if Status::of(status) == Status::OK && domain != 0 {
        // Safety: the call succeeded with these parameters, so it stored an interface.
        guarded(|| library::is_known(Layer::Uct).then(|| unsafe { learn(read(stored_at), params) }));
    }
    status
}

/// # Safety
/// The interface has just been opened with these parameters.
unsafe fn learn(interface: usize, params: usize) -> Option<()> {
    let mut attributes = vec![0u64; ATTRIBUTE_WORDS];
    // Safety: an interface on a device has both names, and its attributes fit the words.
    let [transport, device] = unsafe {
        OPEN_MODE.get::<u64>(params).filter(|mode| mode & OPEN_MODE_DEVICE != 0)?;
        call!("uct_iface_query", interface, attributes.as_mut_ptr())
            .filter(|&status| Status::of(status) == Status::OK)?;
        NAMES.get::<[*const _; 2]>(params)?.map(|name| CStr::from_ptr(name).to_string_lossy())
    };
    let name = format!("{transport}/{device}");
    let limits = Transport { name, max_copied: attributes[MAX_COPIED_AT], max_zero_copy: attributes[MAX_ZERO_COPY_AT] };
    // The lock also keeps two threads from taking one entry.
    let mut transports = lock(&TRANSPORTS);
    if !transports.contains(&limits) {
        transports.push(limits.clone());
    }
    let entry = entry_for(interface).filter(|_| config().layers.contains(Layer::Uct))?;
    let table = std::ptr::with_exposed_provenance_mut::<[usize; 10]>(interface);
    let (transport_id, is_defined) = (hash(limits.name.as_str()), AtomicBool::new(false));
    // Safety: the interface starts with its operations, and nothing uses it yet.
    unsafe {
        let patched = Patched { interface, real: *table, transport: limits.name, transport_id, is_defined };
        entry.store(Box::leak(Box::new(patched)), Ordering::Release);
        *table = STAND_INS.map(|function| function as usize);
    }
    Some(())
}

fn patched(entry: &AtomicPtr<Patched>) -> Option<&'static Patched> {
    // Safety: the table holds only null and leaked boxes.
    unsafe { entry.load(Ordering::Acquire).as_ref() }
}

/// The interface's entry, or the free one where it belongs.
fn entry_for(interface: usize) -> Option<&'static AtomicPtr<Patched>> {
    let (before, after) = PATCHED.split_at(interface / 64 % PATCHED.len());
    after.iter().chain(before).find(|entry| patched(entry).is_none_or(|patched| patched.interface == interface))
}

unsafe extern "C-unwind" fn stand_in<const INDEX: usize>(
    endpoint: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
) -> usize {
    // Safety: UCX calls it as it would the operation.
    unsafe { operate(INDEX, [endpoint, a, b, c, d, e, f, g]) }
}

/// # Safety
/// These are the arguments of that operation, on an endpoint of a patched interface.
unsafe fn operate(index: usize, arguments: [usize; 8]) -> usize {
    // Safety: an endpoint starts with its interface.
    let Some(patched) = entry_for(unsafe { read(arguments[0]) }).and_then(patched) else {
        return Status::UNSUPPORTED.0 as usize;
    };
    // Safety: it is the call that UCX made.
    let real = || unsafe { call_with_words(patched.real[index], arguments) };
    // Safety: the caller vouches for the arguments.
    crate::sys::panics::contained(|answer| unsafe { record(patched, index, arguments, || answer.keep(real())) }, real)
}

/// # Safety
/// As for [`operate`].
#[inline(always)]
unsafe fn record(patched: &Patched, index: usize, arguments: [usize; 8], real: impl FnOnce() -> usize) -> usize {
    let ((symbol, length), begin) = (&OPERATIONS[index], clock::now());
    let returned = real();
    let end = clock::now();
    let pieces = |at: usize| {
        // Safety: the operation has accepted this list, which is still its caller's.
        let piece = |index| unsafe { read::<Iov>(arguments[at] + index * size_of::<Iov>()) };
        (0..arguments[at + 1]).map(piece).map(|piece| piece.length * u64::from(piece.count)).sum::<u64>()
    };
    let bytes = match *length {
        Length::Returned if returned as isize >= 0 => returned as u64,
        Length::Returned => return returned,
        _ if Status::of(returned).0 < 0 => return returned,
        Length::At(at) => (arguments[at] as u32).into(),
        Length::AfterWord(at) => 8 + u64::from(arguments[at] as u32),
        Length::Pieces(at) => pieces(at),
        Length::HeaderAndPieces(at) => u64::from(arguments[at] as u32) + pieces(at + 1),
    };
    if let Some(mut scope) = CallbackScope::begin() {
        if !patched.is_defined.load(Ordering::Acquire) {
            guarded(|| define_text(&patched.transport));
            patched.is_defined.store(true, Ordering::Release);
        }
        let args = [patched.transport_id, bytes, (arguments[1] as u8).into()];
        scope.record(symbol, &args[..if symbol.spec.has_args_of(&MESSAGE) { 3 } else { 2 }], &[], [begin, end]);
    }
    returned
}
