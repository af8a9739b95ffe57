//! Starting and ending OpenSHMEM, and the groups that its calls are on.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CStr,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use commtrace_format::{Definition, Group, GroupId, Layer, Lineage, Milestone, SymmetricMemory};
use once_cell::race::OnceBox;

use super::{families::Kind, wrapper::Routine};
use crate::{
    link::{ask::call, find_data, table::read},
    record::{admit, admit_by_launcher, define, define_once, forget_handles, mark_milestone, new_group_id},
    sys::{
        config::config,
        guard::{guarded, lock},
        hash,
        objects::object_at,
    },
};

#[derive(Clone, Copy, Default)]
pub struct World {
    pub id: GroupId,
    pub size: u32,
    rank: u32,
    /// The handle of `SHMEM_TEAM_WORLD`. Other teams are not known.
    pub team: Option<usize>,
}

static WORLD: OnceBox<World> = OnceBox::new();
static HAS_FINALIZED: AtomicBool = AtomicBool::new(false);
static CONTEXTS_OF_OTHER_TEAMS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

#[inline(always)]
pub fn world() -> World {
    WORLD.get().copied().unwrap_or_default()
}

#[inline(always)]
pub fn may_record(kind: Kind) -> bool {
    let start = || config().layers.contains(Layer::Shmem).then(admit_by_launcher);
    // Open MPI finalizes again at the exit.
    let is_over = kind == Kind::Finalize && HAS_FINALIZED.load(Ordering::Relaxed);
    WORLD.get().is_some() && !is_over || kind == Kind::Start && guarded(start).flatten().is_some()
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ActiveSet {
    pub start: u32,
    pub log_stride: u32,
    pub size: u32,
}

impl ActiveSet {
    /// It tells apart all sets that a job of up to 2^28 processes can have.
    #[inline(always)]
    pub fn key(self) -> usize {
        (self.start as usize) << 34 ^ (self.size as usize) << 6 ^ self.log_stride as usize
    }

    /// `None` unless this process is a member of it.
    pub fn group(self) -> Option<GroupId> {
        self.group_in(world())
    }

    fn group_in(self, world: World) -> Option<GroupId> {
        static KNOWN: Mutex<BTreeMap<ActiveSet, GroupId>> = Mutex::new(BTreeMap::new());
        let stride = 1u32.checked_shl(self.log_stride)?;
        let members = || (0..self.size).map_while(|place| self.start.checked_add(place.checked_mul(stride)?));
        let rank = members().position(|member| member == world.rank).filter(|_| self.size <= world.size)? as u32;
        Some(*lock(&KNOWN).entry(self).or_insert_with(|| {
            let (id, lineage) = (new_group_id(), Some(Lineage { root: 0, path: hash((Layer::Shmem, self)) }));
            let origin = if self.size == world.size { "SHMEM_TEAM_WORLD" } else { "an active set" }.into();
            let (size, members) = (self.size, Some(members().collect()));
            define(&Definition::Group(Group {
                id,
                lineage,
                rank,
                size,
                remote_size: 0,
                in_second_half: false,
                members,
                origin,
            }));
            id
        }))
    }
}

/// A context's calls name processes by their ranks in its team.
pub fn group_of(context: usize) -> GroupId {
    if lock(&CONTEXTS_OF_OTHER_TEAMS).contains(&context) { GroupId::UNKNOWN } else { world().id }
}

#[cold]
pub fn before(kind: Kind, context: usize) {
    guarded(|| match kind {
        Kind::Exit => mark_milestone(Milestone::Aborted),
        _ if lock(&CONTEXTS_OF_OTHER_TEAMS).remove(&context) => forget_handles(),
        _ => {}
    });
}

#[cold]
pub fn after(routine: &Routine, status: i32, team: GroupId, context_at: usize) {
    let name = routine.symbol.name();
    guarded(|| match routine.kind {
        // Only this form can fail.
        Kind::Start if name == "shmem_init_thread" && status != 0 => {}
        Kind::Start => {
            HAS_FINALIZED.store(false, Ordering::Relaxed);
            join_world();
            crate::layers::mpi::adopt_running();
            // A program that starts in the old way need not finalize.
            (name != "start_pes").then(|| mark_milestone(Milestone::Initialized));
        }
        Kind::CreateContext if status == 0 && team == GroupId::UNKNOWN => {
            // Safety: the call succeeded, so it stored a context.
            lock(&CONTEXTS_OF_OTHER_TEAMS).insert(unsafe { read(context_at) });
            forget_handles();
        }
        Kind::Finalize => {
            HAS_FINALIZED.store(true, Ordering::Relaxed);
            mark_milestone(Milestone::Finalized);
        }
        _ => {}
    });
}

#[cold]
pub fn note_allocation(address: usize) {
    static HAS_ALLOCATED: AtomicBool = AtomicBool::new(false);
    if address != 0 && !HAS_ALLOCATED.load(Ordering::Relaxed) {
        HAS_ALLOCATED.store(true, Ordering::Relaxed);
        guarded(|| define_symmetric_memory(Some(address as u64)));
    }
}

fn define_symmetric_memory(heap: Option<u64>) {
    // Safety: it only reads what the kernel gave the process.
    let entry_point = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    let program = object_at(entry_point, |program| {
        let segments = program.segments(libc::PT_LOAD).map(|(range, _)| range.start as u64..range.end as u64);
        segments.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
    });
    define(&Definition::Symmetric(SymmetricMemory { program: program.flatten().unwrap_or_default(), heap }));
}

fn join_world() -> Option<()> {
    // No implementation's `SHMEM_MAX_NAME_LEN` is above 256.
    let (mut name, mut version) = ([0u8; 1024], [0i32; 2]);
    // Safety: OpenSHMEM is running, and the outputs have space.
    let (rank, size) = unsafe {
        call!("shmem_info_get_name", name.as_mut_ptr());
        call!("shmem_info_get_version", &raw mut version[0], &raw mut version[1]);
        (call!("shmem_my_pe",)? as u32, call!("shmem_n_pes",)? as u32)
    };
    admit(rank);
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let runtime = format!("OpenSHMEM {}.{} ({name})", version[0], version[1]);
    define_once(Layer::Shmem, || {
        Definition::World(commtrace_format::World { rank, size, runtime, settings: Vec::new() })
    });
    define_symmetric_memory(None);
    // Safety: Open MPI's variable and Sandia's both hold the handle.
    let team =
        [c"oshmem_team_world", c"SHMEM_TEAM_WORLD"].into_iter().find_map(find_data).map(|at| unsafe { read(at) });
    let world = World { id: GroupId::UNKNOWN, size, rank, team };
    let id = ActiveSet { start: 0, log_stride: 0, size }.group_in(world)?;
    WORLD.set(Box::new(World { id, ..world })).ok()
}
