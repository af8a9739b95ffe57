//! Process groups: their making, their names, and the rendezvous in which their members wait for each other.
//!
//! C++ is told a group's rank and size, and gets its name only after the rendezvous. So its members and the rest are read from
//! the variables of the Python functions that make it.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{Mutex, atomic::AtomicU64},
};

use commtrace_format::{Action, Communicator, Definition, Group, GroupId, Layer, Lineage, Members, Unrecorded};

use super::{rtti::characters, spec, start};
use crate::{
    callsite::python::api::Gil,
    link::{
        Spec, Symbol,
        intercept::{Intercepted, intercept},
        symbol,
    },
    record::{admit, admit_by_launcher, count_repeat, define, forget_handles, new_group_id},
    sys::{
        guard::{guarded, lock},
        hash, identity,
    },
};

static RENDEZVOUS: Spec = spec(Action::Lifecycle, "new_comm size", "error");
static INIT: Symbol = symbol!("init_process_group", RENDEZVOUS);
static NEW_GROUP: Symbol = symbol!("new_group", RENDEZVOUS);

intercept! {
    "_ZN4c10d8TCPStoreC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKNS_15TCPStoreOptionsE"
    | "_ZN4c10d8TCPStoreC1ESsRKNS_15TCPStoreOptionsE" => connect_to_store,
    "_ZN4c10d12ProcessGroupC1EN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEEii"
        => |call| construct(call, 2),
    "_ZN4c10d12ProcessGroupC1Eii" => |call| construct(call, 1),
    "_ZN4c10d12ProcessGroupC2EN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEEii"
        => |call| construct_base(call, 2),
    "_ZN4c10d12ProcessGroupC2Eii" => |call| construct_base(call, 1),
    "_ZN4c10d16ProcessGroupGlooC1ERKN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE"
        => connect_gloo,
    "_ZN4c10d15ProcessGroupMPI7runLoopEv" => run_mpi_thread,
    "_ZN4c10d12ProcessGroup12setGroupNameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    | "_ZN4c10d12ProcessGroup12setGroupNameERKSs" => set_name,
    "_ZN4c10d12ProcessGroup12setGroupDescERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    | "_ZN4c10d12ProcessGroup12setGroupDescERKSs" => set_description,
}

/// It is never freed, since other threads' caches may have it.
pub struct ProcessGroup {
    pub id: GroupId,
    pub rank: u32,
    size: u32,
    is_default: bool,
    pub collectives: AtomicU64,
    labels: Mutex<Labels>,
}

#[derive(Default)]
struct Labels {
    is_defined: bool,
    name: Option<String>,
    description: Option<String>,
}

/// By the addresses of the objects. A new group replaces the one that had its address.
static GROUPS: Mutex<BTreeMap<usize, &'static ProcessGroup>> = Mutex::new(BTreeMap::new());
/// The root of the lineages since the last `init_process_group`.
static ROOT: Mutex<Option<u64>> = Mutex::new(None);

thread_local! {
    /// The default group whose store the thread has connected to, and the group whose backends it is making.
    static PLANNED: Cell<Option<&'static ProcessGroup>> = const { Cell::new(None) };
    static UNCONNECTED: Cell<Option<&'static ProcessGroup>> = const { Cell::new(None) };
}

/// What the ranks of one launch agree on. The master may know itself by another address, so only its port counts.
fn launch_key(gil: &Gil) -> Option<u64> {
    let method = gil.locals_of(&["init_process_group"])?.item(c"init_method").and_then(|it| it.text());
    let method = method.as_deref().and_then(|it| it.split('?').next()).filter(|it| !it.starts_with("env:"));
    let place = method.and_then(|it| it.rsplit(':').next()).map(String::from).or(std::env::var("MASTER_PORT").ok());
    Some(hash((place, std::env::var_os("TORCHELASTIC_RUN_ID"))))
}

impl ProcessGroup {
    fn new(rank: u32, size: u32, is_default: bool) -> &'static Self {
        let (collectives, labels) = Default::default();
        Box::leak(Box::new(Self { id: new_group_id(), rank, size, is_default, collectives, labels }))
    }

    fn new_default(rank: u32, size: u32, launch: u64) -> &'static Self {
        *lock(&ROOT) = Some(hash((launch, size, count_repeat("init_process_group"))));
        let group = Self::new(rank, size, true);
        group.define(Some(0), Some(Members::world(size)));
        group
    }

    /// Unless it is defined already. `path` is the same for all members, if there is such a thing.
    fn define(&self, path: Option<u64>, members: Option<Members>) {
        if std::mem::replace(&mut lock(&self.labels).is_defined, true) {
            return;
        }
        // Processes that each are a job of their own would agree on all else.
        let root = lock(&ROOT).filter(|_| self.size > 1);
        let (&Self { id, rank, size, .. }, lineage) = (self, root.zip(path).map(|(root, path)| Lineage { root, path }));
        let origin = if self.is_default { &INIT } else { &NEW_GROUP }.name().into();
        let group = Group { id, lineage, rank, size, remote_size: 0, in_second_half: false, members, origin };
        let (layer, is_unique) = (Layer::Torch, lineage.is_some());
        define(&Definition::Communicator(Communicator {
            group,
            layer,
            device: None,
            parent: None,
            is_unique,
            alias: None,
        }));
    }

    /// Gives its name and its description to another library's communicator, which does its work.
    pub fn label(&self, id: GroupId) {
        let labels = lock(&self.labels);
        labels.name.clone().map(|name| define(&Definition::GroupName(id, name)));
        labels.description.clone().map(|description| define(&Definition::GroupDescription(id, description)));
    }
}

fn known(object: usize) -> Option<&'static ProcessGroup> {
    lock(&GROUPS).get(&object).copied()
}

pub fn in_use(object: usize) -> Option<&'static ProcessGroup> {
    known(object).inspect(|group| group.define(None, None))
}

/// The steps from the root by which a group with these facts is known.
fn path(facts: impl std::hash::Hash) -> u64 {
    let key = hash((*lock(&ROOT), facts));
    hash((key, count_repeat(key)))
}

fn admit_as(rank: u32) {
    identity::world_rank().is_none().then(|| guarded(|| admit(rank)));
}

fn record_rendezvous(call: &Intercepted, group: &ProcessGroup) -> usize {
    let symbol = if group.is_default { &INIT } else { &NEW_GROUP };
    let Some(mut recording) = start::begin(call, call.entry(symbol)) else { return call.forward() };
    recording.record(&[group.id.0.into(), group.size.into()], || call.forward(), |_| Some([0]))
}

/// `TCPStore(host, options)`, in which the master waits for the others, and they for it.
fn connect_to_store(call: &Intercepted) -> usize {
    let facts = |gil: &Gil| {
        let (launch, locals) = (launch_key(gil)?, gil.locals_of(&["_create_c10d_store"])?);
        Some((locals.item(c"rank")?.number()?, locals.item(c"world_size")?.number()?, launch))
    };
    let facts = start::is_wanted().then(|| Gil::with(facts)).flatten();
    let Some((rank, size, launch)) = facts.filter(|(rank, size, _)| rank < size) else { return call.forward() };
    admit_as(rank);
    let plan = |_recording| guarded(|| ProcessGroup::new_default(rank, size, launch));
    let Some(group) = start::begin(call, call.entry(&INIT)).and_then(plan) else { return call.forward() };
    let returned = record_rendezvous(call, group);
    PLANNED.set(Some(group));
    returned
}

/// `ProcessGroup(..., rank, size)`, where the rank is this word.
fn construct(call: &Intercepted, word: usize) -> usize {
    // The MPI backend first makes a group of size -1.
    let [rank, size] = [word, word + 1].map(|word| u32::try_from(call.word(word) as i32).ok());
    if let Some((rank, size)) = rank.zip(size).filter(|(rank, size)| rank < size && start::is_wanted()) {
        add(call, rank, size);
    }
    call.forward()
}

fn construct_base(call: &Intercepted, word: usize) -> usize {
    let returned = construct(call, word);
    start::is_recording().then(|| guarded(|| start::note_unrecorded(&Unrecorded::TorchSubclass)));
    returned
}

fn add(call: &Intercepted, rank: u32, size: u32) -> Option<()> {
    let facts = Gil::with(|gil| {
        let locals = gil.locals_of(&["_new_process_group_helper", "split_group"])?;
        let members = locals.item(c"global_ranks_in_group").or_else(|| locals.item(c"global_ranks_in_my_group"));
        Some((members?.numbers()?, locals.item(c"group_name").and_then(|it| it.text()), launch_key(gil)))
    });
    match facts {
        Some((_, _, Some(_))) => admit_as(rank),
        _ => _ = guarded(admit_by_launcher),
    }
    let _recording = start::begin(call, call.entry(&NEW_GROUP))?;
    guarded(|| {
        let planned = PLANNED.take().filter(|it| (it.rank, it.size) == (rank, size));
        let group = match &facts {
            Some((_, _, Some(launch))) => planned.unwrap_or_else(|| ProcessGroup::new_default(rank, size, *launch)),
            _ => ProcessGroup::new(rank, size, false),
        };
        if let Some((members, name, None)) = facts.as_ref().filter(|(members, ..)| members.len() == size as usize) {
            group.define(Some(path((members, name))), Some(members.iter().copied().collect()));
        }
        UNCONNECTED.set(lock(&group.labels).is_defined.then_some(group));
        lock(&GROUPS).insert(call.word(0), group);
        forget_handles();
    })
}

/// `ProcessGroupGloo(store, rank, size, options)`, which connects every pair of members.
fn connect_gloo(call: &Intercepted) -> usize {
    match UNCONNECTED.take().filter(|it| [it.rank, it.size] == [2, 3].map(|word| call.word(word) as u32)) {
        Some(group) => record_rendezvous(call, group),
        None => call.forward(),
    }
}

/// The MPI backend makes its collectives on a thread of its own. They are inner calls, since the script waits for their works.
fn run_mpi_thread(call: &Intercepted) -> usize {
    let recording = start::is_wanted().then(|| start::begin(call, call.entry(&NEW_GROUP))).flatten();
    recording.map_or_else(|| call.forward(), |mut it| it.pass(|| call.forward()))
}

/// For a method that is given a `std::string`.
fn note_label(call: &Intercepted, note: impl FnOnce(&ProcessGroup, String)) -> usize {
    UNCONNECTED.set(None);
    guarded(|| {
        let group = known(call.word(0))?;
        // Safety: the mangled name says that it is a string.
        note(group, unsafe { characters(call.word(1)) }.to_string_lossy().into());
        group.label(group.id);
        Some(())
    });
    call.forward()
}

fn set_name(call: &Intercepted) -> usize {
    note_label(call, |group, name| {
        group.define(Some(path(&name)), None);
        lock(&group.labels).name = Some(name);
    })
}

fn set_description(call: &Intercepted) -> usize {
    note_label(call, |group, text| lock(&group.labels).description = Some(text).filter(|it| it != "undefined"))
}
