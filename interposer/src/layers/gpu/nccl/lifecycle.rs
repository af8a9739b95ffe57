//! The life of communicators, and groups of calls.

use std::ffi::{CStr, c_char};

use commtrace_format::{Action, Lineage, Pattern};

use super::{
    API,
    abi::{NO_COLOR, UniqueId, config},
    library::{self, COPIES},
};
use crate::{
    layers::gpu::{
        communicators::{self, Place},
        construction::{Constructor, Plan, construct, destroy, end_group, manage, start_group},
    },
    link::{
        Entry, Registers, Spec,
        ask::call,
        export,
        table::{Real, Route, read, word_wrappers},
    },
    record::count_repeat,
    sys::{guard::guarded, hash},
};

static INIT: Spec = API.spec(Action::Lifecycle, "new_comm size");
static SPLIT: Spec = API.spec(Action::Lifecycle, "new_comm comm color key");
static SHRINK: Spec = API.spec(Action::Lifecycle, "new_comm comm count");
static MANAGE: Spec = API.spec(Action::Lifecycle, "comm");
static DESTROY: Spec = API.spec(Action::Lifecycle, "old_comm");
static QUERY: Spec = API.spec(Action::Local, "comm");
static OPEN: Spec = API.spec(Action::Local, "").with_pattern(Pattern::OpenGroup);
static CLOSE: Spec = OPEN.with_pattern(Pattern::CloseGroup);

word_wrappers! {
    [ncclGetUniqueId] INIT (id: "ncclUniqueId *") -> "ncclResult_t" [] => pass_on();
    [ncclCommInitAll] INIT (comms: "ncclComm_t *", size: "int", devices: "int *") -> "ncclResult_t" [] => init_all(comms, size, devices);
    [ncclCommInitRankScalable] INIT
        (comm: "ncclComm_t *", size: "int", rank: "int", count: "int", ids: "ncclUniqueId *", config: "ncclConfig_t *")
        -> "ncclResult_t" [] => init(comm, [rank, size], id_at(if count as i32 > 0 { ids } else { 0 }), config);
    [ncclCommSplit] SPLIT (parent: "ncclComm_t", color: "int", key: "int", comm: "ncclComm_t *", config: "ncclConfig_t *")
        -> "ncclResult_t" [] => split(parent, [color as i32, key as i32], comm, config);
    [ncclCommShrink] SHRINK
        (parent: "ncclComm_t", excluded: "int *", count: "int", comm: "ncclComm_t *", config: "ncclConfig_t *", flags: "int")
        -> "ncclResult_t" [] => shrink(parent, excluded, count as i32, comm, config);
    [ncclCommGrow] INIT
        (parent: "ncclComm_t", size: "int", id: "ncclUniqueId *", rank: "int", comm: "ncclComm_t *", config: "ncclConfig_t *")
        -> "ncclResult_t" [] => grow(parent, [rank, size], id_at(id), comm, config);
    [ncclCommDestroy ncclCommAbort(AbortsCommunicator)] DESTROY (comm: "ncclComm_t") -> "ncclResult_t" []
        => destroy(&API, comm);
    [ncclCommFinalize ncclCommResume] MANAGE (comm: "ncclComm_t") -> "ncclResult_t" [] => manage(&API, comm);
    [ncclCommRevoke ncclCommSuspend] MANAGE (comm: "ncclComm_t", flags: "int") -> "ncclResult_t" [] => manage(&API, comm);
    [ncclCommWindowRegister] MANAGE (comm: "ncclComm_t", buffer: "void *", size: "size_t", window: "ncclWindow_t *", flags: "int")
        -> "ncclResult_t" [] => manage(&API, comm);
    [ncclCommWindowDeregister] MANAGE (comm: "ncclComm_t", window: "ncclWindow_t") -> "ncclResult_t" [] => manage(&API, comm);
    [ncclCommGetAsyncError] QUERY (comm: "ncclComm_t", state: "ncclResult_t *") -> "ncclResult_t" [] => query(comm, state);
    [ncclGroupStart] OPEN () -> "ncclResult_t" [] => start_group(&API);
    [ncclGroupEnd] CLOSE () -> "ncclResult_t" [] => end_group(&API);
    [ncclGroupSimulateEnd] CLOSE (result: "ncclSimInfo_t *") -> "ncclResult_t" [] => end_group(&API);
}

export!("ncclCommInitRank", INIT, init_rank);
export!("ncclCommInitRankConfig", INIT, init_rank);

#[cfg(test)]
pub const BY_VALUE: [crate::link::table::Declaration; 2] = [
    ("ncclCommInitRank", &["ncclComm_t *", "int", "ncclUniqueId", "int"], "ncclResult_t"),
    ("ncclCommInitRankConfig", &["ncclComm_t *", "int", "ncclUniqueId", "int", "ncclConfig_t *"], "ncclResult_t"),
];

/// The form without a configuration ignores that register.
unsafe extern "C-unwind" fn init_rank(
    a: Registers,
    b: Registers,
    c: Registers,
    d: Registers,
    comm: usize,
    size: usize,
    id: UniqueId,
    rank: usize,
    config: usize,
) -> usize {
    type Function = unsafe extern "C-unwind" fn(usize, usize, UniqueId, usize, usize) -> usize;
    // Safety: it is the next function of this name, and the header test checks its parameters.
    let real = |address| unsafe { std::mem::transmute::<usize, Function>(address)(comm, size, id, rank, config) };
    let entry = Entry::new([a, b, c, d]);
    let config = if entry.symbol.name().ends_with("Config") { config } else { 0 };
    match crate::link::table::route_caught(&entry, route) {
        Route::Record(address) => crate::sys::panics::contained(
            |answer| init(entry, |[]| answer.keep(real(address)), comm, [rank, size], Some(id), config),
            || real(address),
        ),
        Route::Pass(address) => real(address),
        Route::Fail(error) => error,
    }
}

/// One of the functions that have [`INIT`] is the first that a program calls in any copy of the library.
#[inline(always)]
fn route(entry: &Entry) -> Route {
    if entry.symbol.spec.has_args_of(&INIT) {
        guarded(|| COPIES.look_for(c"ncclGetVersion"));
    }
    library::route(entry)
}

/// It moves nothing, but NCCL reads its settings in it.
fn pass_on(_: Entry, real: impl Real<0>) -> usize {
    real([])
}

fn id_at(address: usize) -> Option<UniqueId> {
    // Safety: the rows pass a pointer to an id, or null.
    (address != 0).then(|| unsafe { read(address) })
}

fn name_in(config: usize) -> Option<String> {
    // Safety: the callers pass a configuration or null. It says how long it is, and a name is null or a C string.
    unsafe {
        let has_name = config != 0
            && read::<usize>(config) > config::NAME
            && read::<u32>(config + config::VERSION) >= config::FIRST_VERSION_WITH_NAME;
        let name = has_name.then(|| read::<*const c_char>(config + config::NAME)).filter(|name| !name.is_null())?;
        Some(CStr::from_ptr(name).to_string_lossy().into_owned()).filter(|name| !name.is_empty())
    }
}

fn place([rank, size]: [usize; 2]) -> Place {
    Place { rank: rank as u32, size: (size as i32).max(0) as u32, device: None }
}

fn init(
    entry: Entry,
    real: impl Real<0>,
    slots: usize,
    numbers: [usize; 2],
    id: Option<UniqueId>,
    config: usize,
) -> usize {
    let place = place(numbers);
    let call = Constructor { slots, parent: None, rank: place.rank, args: &[place.size.into()] };
    construct(entry, real, &API, call, || {
        Vec::from_iter(id.map(|id| Plan { name: name_in(config), ..Plan::root(id, library::has_unique_ids(), place) }))
    })
}

fn init_all(entry: Entry, real: impl Real<0>, slots: usize, size: usize, devices: usize) -> usize {
    let call = Constructor { slots, parent: None, rank: 0, args: &[size as i32 as u64] };
    // Safety: the list is null or has a device for each rank.
    construct(entry, real, &API, call, || unsafe { Plan::all_in_process(size as u32, devices) })
}

fn split(
    entry: Entry,
    real: impl Real<0>,
    parent: usize,
    [color, key]: [i32; 2],
    slots: usize,
    config: usize,
) -> usize {
    let call = Constructor { slots, parent: Some(parent), rank: 0, args: &[color as u64, key as u64] };
    construct(entry, real, &API, call, || {
        let plan = Plan { name: name_in(config), ..Plan::child(parent, true, color) };
        Vec::from_iter((color != NO_COLOR).then_some(plan))
    })
}

fn shrink(
    entry: Entry,
    real: impl Real<0>,
    parent: usize,
    list: usize,
    count: i32,
    slots: usize,
    config: usize,
) -> usize {
    let call = Constructor { slots, parent: Some(parent), rank: 0, args: &[count as u64] };
    construct(entry, real, &API, call, || {
        let indices = (0..count.max(0) as usize).filter(|_| list != 0);
        // Safety: the list has that many ranks.
        let mut excluded: Vec<i32> = indices.map(|index| unsafe { read(list + 4 * index) }).collect();
        excluded.sort_unstable();
        vec![Plan { name: name_in(config), ..Plan::child(parent, false, excluded) }]
    })
}

/// New members have only the id, and all but one of the old ones only the parent.
fn grow(
    entry: Entry,
    real: impl Real<0>,
    parent: usize,
    numbers: [usize; 2],
    id: Option<UniqueId>,
    slots: usize,
    config: usize,
) -> usize {
    if parent == 0 {
        return init(entry, real, slots, numbers, id, config);
    }
    let call = Constructor { slots, parent: None, rank: 0, args: &[place(numbers).size.into()] };
    construct(entry, real, &API, call, || {
        let plan = Plan::child(parent, true, "grown");
        let alias = id.and_then(|id| Plan::root(id, true, place(numbers)).lineage).map(|name| name.root);
        let lineage = plan.lineage.map(|name| Lineage { root: hash(name), path: 0 });
        vec![Plan { lineage, alias, name: name_in(config), ..plan }]
    })
}

/// Programs poll this, and watchdogs do for ever, so only the first sight of each error is recorded.
fn query(entry: Entry, real: impl Real<0>, comm: usize, state: usize) -> usize {
    let returned = real([]);
    guarded(communicators::collect_awaited);
    // Safety: the call succeeded, so it stored a result there.
    let error = if returned as u32 == 0 { API.error(unsafe { read::<u32>(state) } as usize) } else { 0 };
    if error != 0 && guarded(|| count_repeat((communicators::id_of(comm), error))) == Some(0) {
        manage(entry, |[]| error as usize, &API, comm);
    }
    returned
}

/// # Safety
/// `comm` is a live communicator.
pub unsafe fn ask(comm: usize) -> Option<Place> {
    let (mut state, mut rank, mut size, mut device) = (0u32, 0u32, 0u32, 0u32);
    let succeeded = |returned: Option<usize>| returned.is_some_and(|code| code as u32 == 0);
    // Safety: each takes the communicator and a pointer to an `int`. Asked too early, the others would log a warning.
    let is_ready = unsafe {
        succeeded(call!("ncclCommGetAsyncError", comm, &raw mut state))
            && state == 0
            && succeeded(call!("ncclCommUserRank", comm, &raw mut rank))
            && succeeded(call!("ncclCommCount", comm, &raw mut size))
            && succeeded(call!("ncclCommCuDevice", comm, &raw mut device))
    };
    is_ready.then_some(Place { rank, size, device: Some(device) })
}
