//! The life of communicators, and groups of calls.

use commtrace_format::{Action, Pattern};

use super::{API, route};
use crate::{
    layers::gpu::{
        communicators::Place,
        construction::{Constructor, Plan, construct, destroy, end_group, manage, start_group},
    },
    link::{
        Entry, Spec,
        ask::call,
        table::{Real, read, word_wrappers},
    },
};

pub const ROOT_INFO_SIZE: usize = 4108;

static INIT: Spec = API.spec(Action::Lifecycle, "new_comm size");
static SUB: Spec = API.spec(Action::Lifecycle, "new_comm comm size");
static MANAGE: Spec = API.spec(Action::Lifecycle, "comm");
static DESTROY: Spec = API.spec(Action::Lifecycle, "old_comm");
static OPEN: Spec = API.spec(Action::Local, "").with_pattern(Pattern::OpenGroup);
static CLOSE: Spec = OPEN.with_pattern(Pattern::CloseGroup);

word_wrappers! {
    [HcclCommInitRootInfo] INIT (size: "uint32_t", info: "HcclRootInfo *", rank: "uint32_t", comm: "HcclComm *")
        -> "HcclResult" [] => init(comm, [rank as u32, size as u32], info);
    [HcclCommInitRootInfoConfig] INIT
        (size: "uint32_t", info: "HcclRootInfo *", rank: "uint32_t", config: "HcclCommConfig *", comm: "HcclComm *")
        -> "HcclResult" [] => init(comm, [rank as u32, size as u32], info);
    [HcclCommInitClusterInfo] INIT (table: "char *", rank: "uint32_t", comm: "HcclComm *")
        -> "HcclResult" [] => init_from_table(comm, rank as u32);
    [HcclCommInitClusterInfoConfig] INIT (table: "char *", rank: "uint32_t", config: "HcclCommConfig *", comm: "HcclComm *")
        -> "HcclResult" [] => init_from_table(comm, rank as u32);
    [HcclCommInitAll] INIT (size: "uint32_t", devices: "int32_t *", comms: "HcclComm *")
        -> "HcclResult" [] => init_all(comms, size as u32, devices);
    [HcclCreateSubCommConfig] SUB (
        parent: "HcclComm *", size: "uint32_t", ranks: "uint32_t *", id: "uint64_t", rank: "uint32_t",
        config: "HcclCommConfig *", comm: "HcclComm *"
    ) -> "HcclResult" [] => create_sub(parent, [rank as u32, size as u32], ranks, id, comm);
    [HcclCommDestroy] DESTROY (comm: "HcclComm") -> "HcclResult" [] => destroy(&API, comm);
    [HcclCommSuspend HcclCommResume] MANAGE (comm: "HcclComm") -> "HcclResult" [] => manage(&API, comm);
    [HcclGroupStart] OPEN () -> "HcclResult" [] => start_group(&API);
    [HcclGroupEnd] CLOSE () -> "HcclResult" [] => end_group(&API);
}

fn init(entry: Entry, real: impl Real<0>, slots: usize, [rank, size]: [u32; 2], info: usize) -> usize {
    construct(entry, real, &API, Constructor { slots, parent: None, rank, args: &[size.into()] }, || {
        // Safety: it is null or the root's information.
        let info = (info != 0).then(|| unsafe { read::<[u8; ROOT_INFO_SIZE]>(info) });
        Vec::from_iter(info.map(|info| Plan::root(info, true, Place { rank, size, device: None })))
    })
}

/// Each node may keep its table elsewhere, so only the order of such calls tells their communicators apart.
fn init_from_table(entry: Entry, real: impl Real<0>, slots: usize, rank: u32) -> usize {
    let call = Constructor { slots, parent: None, rank, args: &[] };
    construct(entry, real, &API, call, || vec![Plan::root("rank table", false, Place { rank, size: 0, device: None })])
}

fn init_all(entry: Entry, real: impl Real<0>, slots: usize, size: u32, devices: usize) -> usize {
    let call = Constructor { slots, parent: None, rank: 0, args: &[size.into()] };
    // Safety: the list has a device for each rank.
    construct(entry, real, &API, call, || unsafe { Plan::all_in_process(size, devices) })
}

fn create_sub(
    entry: Entry,
    real: impl Real<0>,
    parent: usize,
    [rank, size]: [u32; 2],
    list: usize,
    id: usize,
    slots: usize,
) -> usize {
    // Safety: it is null or points to a communicator.
    let parent = if parent == 0 { 0 } else { unsafe { read(parent) } };
    construct(entry, real, &API, Constructor { slots, parent: Some(parent), rank, args: &[size.into()] }, || {
        // Safety: the list is null or has that many ranks.
        let ranks: Vec<u32> =
            (0..size as usize).filter(|_| list != 0).map(|index| unsafe { read(list + 4 * index) }).collect();
        let plan = Plan::child(parent, false, (id, ranks));
        vec![Plan { place: plan.place.map(|place| Place { rank, size, ..place }), ..plan }]
    })
}

/// # Safety
/// `comm` is a live communicator.
pub unsafe fn ask(comm: usize) -> Option<Place> {
    let (mut rank, mut size) = (0u32, 0u32);
    // Safety: each takes the communicator and a pointer to a 32-bit number.
    let results =
        unsafe { [call!("HcclGetRankId", comm, &raw mut rank)?, call!("HcclGetRankSize", comm, &raw mut size)?] };
    results.iter().all(|&result| result as u32 == 0).then_some(Place { rank, size, device: None })
}
