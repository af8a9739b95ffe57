//! The life of the library, its contexts and its teams.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use commtrace_format::{Action, Definition, Group, GroupId, Layer, Lineage, Members};
use commtrace_settings::{launcher_rank, launcher_size};

use super::{
    abi::{IN_PROGRESS, OK, context, map, team},
    begin, error, is_known, library, route, spec,
};
use crate::{
    link::{
        Entry, Spec,
        ask::call_with_words,
        table::{Real, read, word_wrappers},
    },
    record::{admit_by_launcher, count_repeat, define_once, new_group_id},
    sys::{
        guard::{guarded, lock},
        hash,
    },
};

static LIFECYCLE: Spec = spec(Action::Lifecycle, "", "error");
static CONTEXT: Spec = spec(Action::Local, "", "error");
static CREATE: Spec = spec(Action::Local, "", "error new_comm");
static TEST: Spec = spec(Action::Local, "comm", "error found");
static DESTROY: Spec = spec(Action::FreeGroup, "comm", "error");

word_wrappers! {
    [ucc_init_version] LIFECYCLE
        (major: "unsigned", minor: "unsigned", params: "ucc_lib_params_t *", config: "ucc_lib_config_h", library: "ucc_lib_h *")
        -> "ucc_status_t" [] => start();
    [ucc_finalize(Finalizes)] LIFECYCLE (library: "ucc_lib_h") -> "ucc_status_t" [] => plain(&[]);
    [ucc_context_create] CONTEXT
        (library: "ucc_lib_h", params: "ucc_context_params_t *", config: "ucc_context_config_h", context: "ucc_context_h *")
        -> "ucc_status_t" [] => create_context(params, context);
    [ucc_context_destroy] CONTEXT (context: "ucc_context_h") -> "ucc_status_t" [] => plain(&[]);
    [ucc_team_create_post] CREATE
        (contexts: "ucc_context_h *", count: "uint32_t", params: "ucc_team_params_t *", team: "ucc_team_h *")
        -> "ucc_status_t" [] => create_team(contexts, params, team);
    [ucc_team_create_test] TEST (team: "ucc_team_h") -> "ucc_status_t" [] => test_team(team);
    [ucc_team_destroy] DESTROY (team: "ucc_team_h") -> "ucc_status_t" [] => plain(&[look_up(team).id.0.into()]);
}

/// All zero for a team that is not known.
#[derive(Clone, Copy, Default)]
pub struct Team {
    pub id: GroupId,
    pub rank: u32,
    pub size: u32,
}

/// The contexts whose ranks are the world's.
static WORLD_CONTEXTS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
/// A handle's entry stays until UCC uses its address again.
static TEAMS: Mutex<BTreeMap<usize, Group>> = Mutex::new(BTreeMap::new());

/// It defines the team, which may have been made before the process knew that it records.
pub fn look_up(handle: usize) -> Team {
    let find = || {
        let teams = lock(&TEAMS);
        let group = teams.get(&handle)?;
        define_once(group.id, || Definition::Group(group.clone()));
        Some(Team { id: group.id, rank: group.rank, size: group.size })
    };
    guarded(find).flatten().unwrap_or_default()
}

fn plain(entry: Entry, real: impl Real<0>, args: &[u64]) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    recording.record(args, || real([]), |status| Some([error(status)]))
}

fn start(entry: Entry, real: impl Real<0>) -> usize {
    guarded(admit_by_launcher);
    let status = plain(entry, real, &[]);
    guarded(|| library().inspect(|library| library.define(Layer::Ucc, is_known(library), "UCC_")));
    status
}

fn create_context(entry: Entry, real: impl Real<0>, params: usize, stored_at: usize) -> usize {
    let status = plain(entry, real, &[]);
    // Safety: the call succeeded, so it stored a context, and its parameters have the fields that their mask names.
    let register = || unsafe {
        let place = (read::<u64>(params) & context::HAS_OOB != 0)
            .then(|| [context::OOB_RANK, context::OOB_SIZE].map(|at| Some(read::<u32>(params + at))));
        let (mut contexts, handle) = (lock(&WORLD_CONTEXTS), read(stored_at));
        match place == Some([launcher_rank(), launcher_size()]) {
            true => contexts.insert(handle),
            false => contexts.remove(&handle),
        }
    };
    (status as i32 == OK).then(|| guarded(register));
    status
}

fn create_team(entry: Entry, real: impl Real<0>, contexts: usize, params: usize, stored_at: usize) -> usize {
    // Safety: the call succeeded, so it has a context and valid parameters, and stored a team.
    let register = || unsafe {
        let handle = read(stored_at);
        lock(&TEAMS).remove(&handle);
        let is_of_world = lock(&WORLD_CONTEXTS).contains(&read(contexts));
        let group = describe(params, is_of_world)?;
        lock(&TEAMS).insert(handle, group);
        Some(look_up(handle).id)
    };
    let results = |status| {
        let id = (error(status) == 0).then(|| guarded(register)).flatten().flatten();
        Some([error(status), id.unwrap_or_default().0.into()])
    };
    let Some(mut recording) = begin(entry) else {
        let status = real([]);
        results(status);
        return status;
    };
    recording.record(&[], || real([]), results)
}

/// Members of a team agree on its name only where they can tell who they are in the world.
///
/// # Safety
/// `params` are those of a team that UCC has accepted.
unsafe fn describe(params: usize, is_of_world: bool) -> Option<Group> {
    // Safety: the caller vouches for the parameters, which have the fields that their mask names.
    let (rank, size, members) = unsafe {
        let has = |bit| read::<u64>(params) & bit != 0;
        let short = |bit, at| has(bit).then(|| read::<u32>(params + at));
        // On a little-endian machine the low half of a long field comes first.
        let rank = short(team::HAS_OOB, team::OOB_RANK).or(short(team::HAS_RANK, team::RANK))?;
        let size = (short(team::HAS_OOB, team::OOB_SIZE).or(short(team::HAS_SIZE, team::SIZE)))
            .or(short(team::HAS_MAP, team::MAP + map::SIZE))?;
        let members = match (is_of_world, has(team::HAS_MAP)) {
            (true, true) => mapped_ranks(params + team::MAP, size),
            _ => None,
        };
        (rank, size, members)
    };
    let lineage = members.as_ref().map(|members| {
        let key = (Layer::Ucc, members);
        Lineage { root: 0, path: hash((key, count_repeat(key))) }
    });
    let (id, origin) = (new_group_id(), "ucc_team_create_post".into());
    Some(Group { id, lineage, rank, size, remote_size: 0, in_second_half: false, members, origin })
}

/// # Safety
/// `address` is that of a `ucc_ep_map_t` for `size` ranks.
unsafe fn mapped_ranks(address: usize, size: u32) -> Option<Members> {
    // Safety: the caller vouches for the map, whose kind says what its details are.
    unsafe {
        let details = || read::<[usize; 2]>(address + map::DETAILS);
        let rank_at = |position: usize| match read(address) {
            map::FULL => Some(position as u32),
            map::STRIDED => Some(details()[0].wrapping_add(details()[1].wrapping_mul(position)) as u32),
            map::ARRAY if [4, 8].contains(&details()[1]) => Some(read(details()[0] + details()[1] * position)),
            map::CALLBACK => Some(call_with_words(details()[0], [position, details()[1]]) as u32),
            _ => None,
        };
        (0..size as usize).map(rank_at).collect()
    }
}

fn test_team(entry: Entry, real: impl Real<0>, team: usize) -> usize {
    match begin(entry) {
        None => real([]),
        Some(mut recording) if recording.is_inner() => recording.pass(|| real([])),
        Some(mut recording) => recording.record(
            &[look_up(team).id.0.into()],
            || real([]),
            |status| (status as i32 != IN_PROGRESS).then(|| [error(status), 1]),
        ),
    }
}
