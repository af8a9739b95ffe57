//! Sorts processes into worlds, which are the processes of one launch, and gives them their ranks.
//!
//! A rank comes from the runtime, else from the launcher, else from the communicators, else from the order of starting.

use std::collections::BTreeMap;

use commtrace_format::{BatchJob, Communicator, Process};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    RankBinding,
    connections::Connections,
    rank_bindings::{bindings_by_communicators, holds_several_ranks},
};
use crate::trace::{Ending, ProcessTrace};

/// Ranks of one launch start within this of each other. It is relied on only where the launcher gave no id.
pub(crate) const LAUNCH_WINDOW_NS: u64 = 600_000_000_000;

pub(crate) struct World {
    pub size: u32,
    pub ranks: BTreeMap<u32, RankBinding>,
    pub job_id: String,
    pub start_unix_ns: u64,
    launch_id: String,
    batch: Option<Box<BatchJob>>,
    /// Its processes have a communicator of all ranks, so one that lacks it and has its own is of another launch.
    is_closed: bool,
}

impl World {
    fn new(first: &ProcessTrace, size: u32, ranks: BTreeMap<u32, RankBinding>) -> Self {
        let Process { job_id, launch_id, batch, samples, .. } = &first.description;
        let (job_id, launch_id, batch) = (job_id.clone(), launch_id.clone(), batch.clone());
        Self { size, ranks, job_id, start_unix_ns: samples[0].unix_ns, launch_id, batch, is_closed: false }
    }

    fn is_same_launch(&self, later: &Self, processes: &[ProcessTrace]) -> bool {
        (&self.job_id, self.size) == (&later.job_id, later.size)
            // After a requeue, PMIx gives a step the same id again.
            && self.batch.as_ref().zip(later.batch.as_ref()).is_none_or(|(own, it)| !own.is_same_job(it) || own.is_same_run(it))
            && match self.launch_id.is_empty() || later.launch_id.is_empty() {
                false => self.launch_id == later.launch_id,
                true => {
                    self.start_unix_ns.abs_diff(later.start_unix_ns) < LAUNCH_WINDOW_NS
                        && !self.has_ended(processes, later.start_unix_ns)
                }
            }
    }

    /// Whether its first known rank had finished well before `unix_ns`, allowing for clocks that disagree.
    fn has_ended(&self, processes: &[ProcessTrace], unix_ns: u64) -> bool {
        const CLOCK_SLACK_NS: u64 = 2_000_000_000;
        self.ranks.values().next().map(|first| &processes[first.process]).is_some_and(|first| {
            first.ending() != Ending::Unfinished
                && first.clock_samples().all(|sample| sample.unix_ns.saturating_add(CLOCK_SLACK_NS) < unix_ns)
        })
    }
}

fn launcher_place(process: &ProcessTrace) -> Option<(u32, u32)> {
    match &process.world {
        Some(world) => Some((world.rank, world.size)),
        None => process.description.launcher_rank.zip(process.description.launcher_size),
    }
    .map(|(rank, size)| (rank, size.max(rank.saturating_add(1))))
}

pub(crate) fn into_worlds(processes: &[ProcessTrace]) -> Vec<World> {
    let (mut worlds, mut unlaunched): (Vec<World>, _) = (Vec::new(), Vec::new());
    for party in parties(processes) {
        let first = &processes[party[0]];
        let Some(new) = as_launched(processes, &party) else {
            let (size, ranks) = bindings_by_communicators(processes, &party);
            unlaunched.push(World::new(first, size, ranks));
            continue;
        };
        let has_vacancies = |world: &World| {
            !(world.is_closed && new.is_closed) && new.ranks.keys().all(|rank| !world.ranks.contains_key(rank))
        };
        match worlds.iter_mut().rev().find(|world| world.is_same_launch(&new, processes)) {
            Some(world) if has_vacancies(world) => {
                world.is_closed |= new.is_closed;
                world.ranks.extend(new.ranks);
            }
            // A rank's helper, which inherited the launcher's variables.
            Some(_) if first.world.is_none() && first.communicators.is_empty() => {}
            _ => worlds.push(new),
        }
    }
    worlds.extend(unlaunched);
    worlds
}

/// `None` unless the launcher's ranks fit. They do not where one task has started the workers, or drives several devices.
fn as_launched(processes: &[ProcessTrace], party: &[usize]) -> Option<World> {
    let first = &processes[party[0]];
    let mut world = World::new(first, launcher_place(first)?.1, BTreeMap::new());
    for &index in party {
        let (process, (rank, size)) = (&processes[index], launcher_place(&processes[index])?);
        let communicators = || process.communicators.values().filter(|_| process.world.is_none());
        let fits = size == world.size
            && communicators().all(|it| it.group.size <= size)
            && !holds_several_ranks(communicators());
        (fits && world.ranks.insert(rank, RankBinding::whole(index)).is_none()).then_some(())?;
        world.is_closed |= communicators().any(|it| it.is_unique && it.group.size == size);
    }
    Some(world)
}

/// Sets of processes that are known to have run together, each in the order of their starts. Processes that never learned
/// their rank from the runtime or from a communicator come last, so that they only fill vacancies.
fn parties(processes: &[ProcessTrace]) -> impl Iterator<Item = Vec<usize>> {
    let mut order: Vec<usize> = (0..processes.len()).collect();
    order.sort_by_key(|&index| {
        let ProcessTrace { world, communicators, description, .. } = &processes[index];
        (world.is_none(), world.is_none() && communicators.is_empty(), description.samples[0].unix_ns)
    });
    let traces: Vec<_> = order.iter().map(|&index| &processes[index]).collect();
    let unranked: Vec<_> = (0..traces.len()).filter(|&place| launcher_place(traces[place]).is_none()).collect();
    let connections = Connections::among(&unranked.iter().map(|&place| traces[place]).collect::<Vec<_>>());
    let connected =
        connections.far_ends.into_iter().map(|((near, _), far)| [near, far.ucx_worker.0].map(|end| unranked[end]));

    let mut together = UnionFind::new(traces.len());
    for [one, other] in connected.chain(sharing_communicators(&traces)) {
        together.union(one, other);
    }
    let parties = (0..traces.len()).into_group_map_by(|&place| together.find_mut(place));
    parties.into_values().sorted().map(move |places| places.into_iter().map(|place| order[place]).collect())
}

/// Pairs of places in `traces`. This is surer than torchrun's count of restarts, which only the node that failed raises.
fn sharing_communicators(traces: &[&ProcessTrace]) -> Vec<[usize; 2]> {
    let mut pairs = Vec::new();
    let mut newest: FxHashMap<_, (usize, FxHashSet<u32>)> = FxHashMap::default();
    for (place, process) in traces.iter().enumerate().filter(|(_, process)| process.world.is_none()) {
        for Communicator { group, is_unique, alias, .. } in process.communicators.values() {
            let Some(name) = group.lineage.filter(|_| *is_unique || launcher_place(process).is_none()) else {
                continue;
            };
            for root in alias.iter().chain([&name.root]) {
                let key = (&process.description.job_id, *root, name.path);
                let (first, ranks) = newest.entry(key).or_insert((place, FxHashSet::default()));
                // A rank that comes again is of a later launch, which had the same id.
                if !ranks.insert(group.rank) && *first != place {
                    (*first, *ranks) = (place, [group.rank].into_iter().collect());
                }
                pairs.push([*first, place]);
            }
        }
    }
    pairs
}
