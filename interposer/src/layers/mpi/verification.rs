//! With `--verify-buffers`, hashes what a nonblocking operation sends at its start and at its end.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    hash::{DefaultHasher, Hasher},
    sync::{Arc, Mutex},
};

use commtrace_format::{CallSite, Definition, Fault, Misuse};

use super::{
    abi::Abi,
    context::{Context, Data, signed_count},
    parameters::{RequestPtr, Type},
    runtime::ask,
};
use crate::{
    record::define_once,
    sys::{
        clock,
        guard::{guarded, lock},
        identity::thread_id,
        memory::read_checked,
    },
};

const BLOCK_BYTES: usize = 64 << 10;

/// So many elements in a row.
#[derive(Clone, Copy)]
pub struct Part {
    pub address: usize,
    pub count: u64,
    pub datatype: Type,
}

/// The bytes from a part's first to its last. One with holes has a copy of its type, since the program may free its own.
struct Region {
    first: usize,
    length: usize,
    holed: Option<Part>,
}

#[derive(Clone)]
struct Sending {
    regions: Arc<[Region]>,
    hash: u64,
    call: CallSite,
}

#[derive(Default)]
struct InFlight {
    /// MPI gives one handle to all sends that are through at once. The first wait for it ends them all.
    by_request: BTreeMap<u64, Vec<Sending>>,
    /// By window and target, each with its request.
    accesses: BTreeMap<[u64; 2], Vec<(u64, Sending)>>,
    targets_by_request: BTreeMap<u64, Vec<[u64; 2]>>,
    prepared: BTreeMap<u64, Arc<[Region]>>,
}

static IN_FLIGHT: Mutex<Option<InFlight>> = Mutex::new(None);

/// What it gives is dropped outside the lock, since freeing a type may call the program back.
fn in_flight<T>(change: impl FnOnce(&mut InFlight) -> T) -> T {
    change(lock(&IN_FLIGHT).get_or_insert_default())
}

impl Part {
    pub fn of(cx: &Context, Data(buffer, count, datatype): Data) -> Self {
        Self { address: buffer.0, count: signed_count(cx.recording.symbol(), count).max(0) as u64, datatype }
    }
}

impl Region {
    /// For a part that MPI has accepted.
    fn of(part: Part) -> Option<Self> {
        let ([mut size, mut lower_bound, mut extent, mut first, mut length], Type(datatype)) =
            ([0i64; 5], part.datatype);
        let last = i64::try_from(part.count.checked_sub(1)?).ok()?;
        // Safety: the type is valid, and `MPI_Count` has 64 bits.
        unsafe {
            ask!(Type_size_x(datatype, &raw mut size))?;
            ask!(Type_get_extent_x(datatype, &raw mut lower_bound, &raw mut extent))?;
            ask!(Type_get_true_extent_x(datatype, &raw mut first, &raw mut length))?;
        }
        let (to_last, mut holed) = (extent.checked_mul(last)?, None);
        if size != length || last > 0 && extent != size {
            c_int::try_from(size.checked_mul(last + 1)?).ok()?;
            let mut copy = 0usize;
            // Safety: as above. Unlike a duplicate, this copy runs no callback of an attribute's.
            unsafe {
                ask!(Type_contiguous(1, datatype, &raw mut copy)).and_then(|()| ask!(Type_commit(&raw mut copy)))
            }?;
            holed = Some(Part { datatype: Type(copy), ..part });
        }
        let first = part.address.wrapping_add_signed((first + to_last.min(0)) as isize);
        Some(Self { first, length: (length + to_last.abs()) as usize, holed })
    }

    /// `None` for memory that the processor cannot read, such as a GPU's.
    fn hash(&self, abi: &Abi, hasher: &mut DefaultHasher) -> Option<()> {
        let (thread, end) = (thread_id(), self.first.checked_add(self.length)?);
        let Some(Part { address, count, datatype }) = self.holed else {
            let mut block = vec![0; self.length.min(BLOCK_BYTES)];
            return (self.first..end).step_by(BLOCK_BYTES).try_for_each(|start| {
                let block = &mut block[..(end - start).min(BLOCK_BYTES)];
                read_checked(thread, start, block).map(|()| hasher.write(block))
            });
        };
        [self.first, end.checked_sub(1)?].into_iter().try_for_each(|it| read_checked(thread, it, &mut [0]))?;
        let (mut size, mut position, mut packed) = (0 as c_int, 0 as c_int, Vec::new());
        // Safety: the type is ours, the program has said that its elements are there, and MPI says how much they take.
        unsafe {
            ask!(Pack_size(count, datatype.0, abi.comm_self, &raw mut size))?;
            packed.try_reserve_exact(size as usize).ok()?;
            packed.resize(size as usize, 0u8);
            ask!(Pack(address, count, datatype.0, packed.as_mut_ptr(), size, &raw mut position, abi.comm_self))?;
        }
        hasher.write(&packed);
        Some(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // Safety: the copy is ours.
        self.holed.map(|mut part| unsafe { ask!(Type_free(&raw mut part.datatype.0)) });
    }
}

fn regions(parts: &[Part]) -> Arc<[Region]> {
    parts.iter().copied().filter_map(Region::of).collect()
}

fn hash(abi: &Abi, regions: &[Region]) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    regions.iter().try_for_each(|region| region.hash(abi, &mut hasher)).map(|()| hasher.finish())
}

impl Sending {
    fn begin(cx: &mut Context, regions: Arc<[Region]>) -> Option<Self> {
        (!regions.is_empty()).then_some(())?;
        Some(Self { hash: hash(cx.abi, &regions)?, regions, call: cx.call_site() })
    }

    fn end(self, cx: &mut Context) {
        if hash(cx.abi, &self.regions) != Some(self.hash) {
            let fault = Fault::ChangedBuffer(cx.call_site());
            define_once(self.call.clone(), || Definition::Misuse(Misuse { call: self.call, at: clock::now(), fault }));
        }
    }
}

/// # Safety
/// The call has stored a request there.
unsafe fn handle(cx: &Context, request: RequestPtr) -> u64 {
    // Safety: the caller vouches for it.
    unsafe { cx.abi.request_at(request, 0) }
}

/// This and the next two are for calls that have succeeded.
pub fn begin_request(cx: &mut Context, request: RequestPtr, parts: &[Part]) {
    // Safety: the call has succeeded.
    let handle = unsafe { handle(cx, request) };
    guarded(|| {
        Sending::begin(cx, regions(parts)).map(|it| in_flight(|all| all.by_request.entry(handle).or_default().push(it)))
    });
}

pub fn prepare(cx: &Context, request: RequestPtr, parts: &[Part]) {
    // Safety: the call has succeeded.
    let handle = unsafe { handle(cx, request) };
    guarded(|| Some(regions(parts)).map(|regions| in_flight(|all| all.prepared.insert(handle, regions))));
}

pub fn begin_access(cx: &mut Context, target: [u64; 2], request: Option<RequestPtr>, part: Part) {
    // Safety: the call has succeeded.
    let handle = request.map_or(0, |request| unsafe { handle(cx, request) });
    guarded(|| {
        let sending = Sending::begin(cx, regions(&[part]))?;
        in_flight(|all| {
            all.accesses.entry(target).or_default().push((handle, sending));
            (handle != 0).then(|| all.targets_by_request.entry(handle).or_default().push(target))
        })
    });
}

/// The handle may be another after the start.
pub fn start(cx: &mut Context, before: u64, after: u64) {
    guarded(|| {
        let regions =
            in_flight(|all| all.prepared.remove(&before).inspect(|it| _ = all.prepared.insert(after, it.clone())))?;
        Sending::begin(cx, regions).map(|it| in_flight(|all| all.by_request.insert(after, vec![it])))
    });
}

fn take_request(handle: u64) -> Vec<Sending> {
    in_flight(|all| {
        let mut taken = all.by_request.remove(&handle).unwrap_or_default();
        for target in all.targets_by_request.remove(&handle).unwrap_or_default() {
            let own = all.accesses.get_mut(&target).into_iter().flat_map(|it| it.extract_if(.., |it| it.0 == handle));
            taken.extend(own.map(|it| it.1));
        }
        taken
    })
}

pub fn end_request(cx: &mut Context, handle: u64) {
    guarded(|| take_request(handle).into_iter().for_each(|it| it.end(cx)));
}

/// For one whose end will not be seen.
pub fn forget_request(handle: u64) {
    guarded(|| take_request(handle));
}

pub fn free_request(handle: u64) {
    guarded(|| (take_request(handle), in_flight(|all| all.prepared.remove(&handle))));
}

/// Those to one target, or to all.
pub fn end_accesses(cx: &mut Context, window: u64, target: Option<u64>) {
    let targets = [window, target.unwrap_or(0)]..=[window, target.unwrap_or(u64::MAX)];
    guarded(|| {
        let ended = in_flight(|all| Vec::from_iter(all.accesses.extract_if(targets, |_, _| true).flat_map(|it| it.1)));
        ended.into_iter().for_each(|(_, it)| it.end(cx));
    });
}
