//! The library as NCCL's profiler plugin, which is told when enqueued work really runs.

mod abi;
mod chain;
mod contexts;
mod kernels;
mod names;
mod proxy;
mod shared_memory;
mod token;

use std::{
    ffi::c_int,
    sync::atomic::{AtomicU32, AtomicU64, Ordering},
};

use abi::{Descriptor, Handle, Table, kind};
pub use chain::{PLUGIN_PREFIX, offer_plugin};
use commtrace_settings::GpuDetail;
use token::Token;

use super::library::library;
use crate::{
    layers::gpu::tickets,
    link::table::read,
    record::admit_by_launcher_or,
    sys::{config::config, guard::guarded, panics::caught, stop::is_off},
};

#[unsafe(export_name = "ncclProfiler_v4")]
static VERSION_4: Table = table::<4>();
#[unsafe(export_name = "ncclProfiler_v5")]
static VERSION_5: Table = table::<5>();

const fn table<const VERSION: u32>() -> Table {
    Table { name: c"commtrace".as_ptr(), init: init::<VERSION>, start: start::<VERSION>, stop, update, finalize }
}

/// The events that we record. NCCL sends others for the user's plugin, and as their parents.
static WANTED: AtomicU32 = AtomicU32::new(0);
/// Those that use the plugin now.
static COMMUNICATORS: AtomicU32 = AtomicU32::new(0);

/// Runs our part of one of NCCL's callbacks, which a panic must not leave.
#[inline(always)]
fn caught_in_callback<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    caught(work)?
}

#[derive(Default)]
pub struct ThreadState {
    names: names::Names,
    running: kernels::Running,
    /// The context whose communicator this thread found out last.
    bound: (Handle, commtrace_format::GroupId),
    last_event: u64,
}

impl ThreadState {
    pub fn forget_handles(&mut self) {
        self.names.clear();
    }

    /// Unique in the process. A thread takes them in blocks, which spares it a locked instruction.
    #[inline(always)]
    fn new_event(&mut self) -> u64 {
        const BLOCK: u64 = 1 << 16;
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(BLOCK);
        self.last_event = match self.last_event % BLOCK {
            0 => NEXT_BLOCK.fetch_add(2 * BLOCK, Ordering::Relaxed) + 1,
            _ => self.last_event + 1,
        };
        self.last_event
    }
}

/// What `init` is told.
struct Start {
    mask: *const AtomicU32,
    hash: u64,
    rank: u32,
    size: u32,
    nodes: u32,
}

impl Start {
    /// Counts the communicator.
    fn of(version: u32, [first, second, third, nodes, size, rank]: [usize; 6]) -> Self {
        let (mask, hash) = if version == 4 { (first, third) } else { (second, first) };
        let [rank, size, nodes] = [rank, size, nodes].map(|word| word as u32);
        COMMUNICATORS.fetch_add(1, Ordering::Relaxed);
        Self { mask: std::ptr::with_exposed_provenance(mask), hash: hash as u64, rank, size, nodes }
    }

    /// Returns the events that we want.
    fn open(&self, version: u32, context: Handle) -> u32 {
        let open = || {
            admit_by_launcher_or(self.rank);
            let wanted = match config().gpu_detail {
                _ if is_off() || !library().is_on || !library().is_known() => 0,
                GpuDetail::Calls => 0,
                // Launches cost little, and tell each operation's algorithm and protocol.
                _ if library().timers_off().is_some() => kind::COLLECTIVE | kind::MESSAGE,
                _ if !shared_memory::suffices(
                    contexts::count_with(self.hash),
                    self.size.div_ceil(self.nodes.max(1)),
                ) =>
                {
                    0
                }
                GpuDetail::Auto | GpuDetail::Kernels => kind::CHANNEL,
                GpuDetail::Proxy => kind::CHANNEL | kind::NETWORK | kind::PROXY_CONTROL,
            };
            if wanted != 0 {
                contexts::open(context, self);
                (version == 4).then(tickets::keep_from_now_on);
            }
            kind::with_parents(wanted) & if version == 4 { u8::MAX.into() } else { u32::MAX }
        };
        let wanted = guarded(open).unwrap_or(0);
        WANTED.store(wanted, Ordering::Relaxed);
        wanted
    }
}

fn new_context(token: Token) -> Handle {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    token.with(NEXT.fetch_add(1, Ordering::Relaxed))
}

unsafe extern "C" fn init<const VERSION: u32>(
    context: *mut Handle,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    _logger: usize,
) -> c_int {
    let start = Start::of(VERSION, [a, b, c, d, e, f]);
    // Safety: NCCL passes a place for the context, and its mask.
    unsafe {
        *context = new_context(Token::Solo);
        (*start.mask).store(start.open(VERSION, *context), Ordering::Relaxed);
    }
    0
}

/// An event that starts.
#[derive(Clone, Copy)]
struct Event {
    version: u32,
    kind: u32,
    context: Handle,
    parent: Handle,
    rank: u32,
    /// Where its details are counted from.
    address: usize,
}

impl Event {
    /// # Safety
    /// `descriptor` is one of that version, and outlives the result.
    #[inline(always)]
    unsafe fn new(version: u32, context: Handle, descriptor: *const Descriptor) -> Self {
        let address = descriptor.expose_provenance();
        // Safety: the caller vouches for it. The padding after version 4's kind is not read.
        unsafe {
            let kind =
                if version == 4 { read::<u8>(address).into() } else { read::<u64>(address).try_into().unwrap_or(0) };
            Self { version, kind, context, parent: (*descriptor).parent, rank: (*descriptor).rank, address }
        }
    }

    /// A field that events of this kind have.
    #[inline(always)]
    fn field<T: Copy>(&self, offset: usize) -> T {
        debug_assert!(offset + size_of::<T>() <= abi::descriptor_size(self.version));
        // Safety: every offset lies within the descriptor, which is alive.
        unsafe { read(self.address + offset) }
    }

    /// Our handle for it, unless nothing more is wanted of it.
    #[inline(always)]
    fn record(&self) -> Option<Handle> {
        caught_in_callback(|| match self.kind & WANTED.load(Ordering::Relaxed) {
            // Version 4 tells of nothing in a group that has no handle.
            kind::GROUP => (self.version == 4).then(|| Token::Blank.with(0)),
            kind::COLLECTIVE_CALL => {
                kernels::call(self.field(abi::collective::IS_CAPTURED), self.field(abi::collective::CALLED_FUNCTION))
            }
            kind::MESSAGE_CALL => {
                kernels::call(self.field(abi::message::IS_CAPTURED), self.field(abi::message::FUNCTION))
            }
            kind::COLLECTIVE | kind::MESSAGE => kernels::launch(self),
            kind::CHANNEL => kernels::start_channel(self),
            kind::PROXY_OPERATION | kind::PROXY_STEP | kind::PROXY_CONTROL | kind::NETWORK => proxy::begin(self),
            _ => None,
        })
    }
}

unsafe extern "C" fn start<const VERSION: u32>(
    context: Handle,
    handle: *mut Handle,
    descriptor: *const Descriptor,
) -> c_int {
    // Safety: NCCL passes a place for the handle, and a descriptor of the version that it took.
    unsafe { *handle = Event::new(VERSION, context, descriptor).record().unwrap_or(0) };
    0
}

unsafe extern "C" fn stop(handle: Handle) -> c_int {
    caught_in_callback(|| Token::Event.value_in(handle).and_then(proxy::end));
    0
}

unsafe extern "C" fn update(handle: Handle, state: c_int, argument: *const u64) -> c_int {
    // Safety: the argument is null or one word, which is read only for the states that fill it.
    let argument = || unsafe { argument.as_ref() }.copied().unwrap_or(0);
    caught_in_callback(|| match Token::Channel.value_in(handle) {
        Some(launch) if state == abi::CHANNEL_STOPPED => kernels::stop_channel(launch, argument()),
        _ => Token::Event.value_in(handle).and_then(|event| proxy::update(event, state, argument)),
    });
    0
}

unsafe extern "C" fn finalize(context: Handle) -> c_int {
    guarded(|| contexts::close(context));
    (COMMUNICATORS.fetch_sub(1, Ordering::Relaxed) == 1).then(chain::forget_offer);
    0
}
