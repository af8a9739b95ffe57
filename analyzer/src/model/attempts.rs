//! Sorts processes into worlds, and worlds into attempts.
//!
//! A world is the processes of one launch. An attempt is a world with the worlds that it spawned.

use std::collections::BTreeMap;

use commtrace_format::{Link, LinkRole, Process};
use rustc_hash::FxHashMap;

use super::{
    clock::{Clock, Nanos},
    connections::Connections,
};
use crate::trace::{Ending, ProcessTrace};

/// Ranks of one launch start within this of each other. It is relied on only where the launcher gave no id.
const LAUNCH_WINDOW_NS: u64 = 600_000_000_000;

pub struct World {
    pub size: u32,
    /// Indices of processes, by rank.
    pub ranks: BTreeMap<u32, usize>,
    job_id: String,
    launch_id: String,
    start_unix_ns: u64,
}

/// One side of a connection: a world's index, and its key for the connection.
pub type Side = (usize, u64);

#[derive(Clone, Debug, serde::Serialize)]
pub struct Attempt {
    pub number: usize,
    pub job_id: String,
    pub ranks: u64,
    pub start_unix_ns: u64,
    pub failed: bool,
    #[serde(skip)]
    pub(super) worlds: Vec<usize>,
}

pub struct Launches {
    pub worlds: Vec<World>,
    pub attempts: Vec<Attempt>,
    /// The side that accepted or spawned, for each side that connected or was spawned and whose partner is certain.
    pub partners: FxHashMap<Side, Side>,
}

impl Launches {
    pub fn of(processes: &[ProcessTrace]) -> Self {
        let worlds = into_worlds(processes);
        let (partners, parents) = join_links(processes, &worlds);
        let mut attempts: Vec<Attempt> = Vec::new();
        let mut attempt_of = FxHashMap::default();
        let root_of =
            |world| std::iter::successors(Some(world), |world| parents.get(world).copied()).take(worlds.len()).last();
        // Worlds that were launched come before those that were spawned, whatever their clocks say.
        let mut order: Vec<usize> = (0..worlds.len()).collect();
        order.sort_by_key(|world| (parents.contains_key(world), worlds[*world].start_unix_ns));
        for index in order {
            let world = &worlds[index];
            let position = *attempt_of.entry(root_of(index)).or_insert_with(|| {
                let (job_id, start_unix_ns) = (world.job_id.clone(), world.start_unix_ns);
                attempts.push(Attempt {
                    number: attempts.len() + 1,
                    job_id,
                    ranks: 0,
                    start_unix_ns,
                    failed: false,
                    worlds: Vec::new(),
                });
                attempts.len() - 1
            });
            let attempt = &mut attempts[position];
            attempt.ranks += u64::from(world.size);
            attempt.failed |= world.ranks.values().any(|&process| processes[process].ending() != Ending::Finished);
            attempt.worlds.push(index);
        }
        Self { worlds, attempts, partners }
    }
}

fn into_worlds(processes: &[ProcessTrace]) -> Vec<World> {
    let start_of = |index: usize| processes[index].description.samples[0].unix_ns;
    // Processes that never learned their rank from the runtime come last, so that they only fill vacancies.
    let mut order: Vec<usize> = (0..processes.len()).collect();
    order.sort_by_key(|&index| (processes[index].world.is_none(), start_of(index)));
    let has_no_rank = |&mut index: &mut usize| {
        let Process { launcher_rank, launcher_size, .. } = processes[index].description;
        processes[index].world.is_none() && launcher_rank.and(launcher_size).is_none()
    };
    let unranked: Vec<_> = order.extract_if(.., has_no_rank).collect();
    let mut worlds: Vec<World> = Vec::new();
    for index in order {
        let (process, start) = (&processes[index].description, start_of(index));
        let (rank, size) = match (&processes[index].world, process.launcher_rank, process.launcher_size) {
            (Some(world), ..) => (world.rank, world.size),
            (None, rank, size) => (rank.unwrap_or(0), size.unwrap_or(1)),
        };
        let size = size.max(rank.saturating_add(1));
        let has_id = |id: &str| !id.is_empty();
        let is_same_launch = |world: &World| {
            (&world.job_id, world.size) == (&process.job_id, size)
                && match has_id(&world.launch_id) && has_id(&process.launch_id) {
                    true => world.launch_id == process.launch_id,
                    false => {
                        world.start_unix_ns.abs_diff(start) < LAUNCH_WINDOW_NS && !has_ended(world, processes, start)
                    }
                }
        };
        match worlds.iter_mut().rev().find(|world| is_same_launch(world)) {
            Some(world) if !world.ranks.contains_key(&rank) => drop(world.ranks.insert(rank, index)),
            // A rank's helper, which inherited the launcher's variables.
            Some(_) if processes[index].world.is_none() => {}
            _ => {
                let (job_id, launch_id) = (process.job_id.clone(), process.launch_id.clone());
                worlds.push(World { size, ranks: [(rank, index)].into(), job_id, launch_id, start_unix_ns: start });
            }
        }
    }
    worlds.extend(connected_worlds(processes, &unranked));
    worlds
}

/// Processes that nothing gave a rank make a world with those that they are connected to. `unranked` is in the order
/// of their starts, and so are their ranks.
fn connected_worlds(processes: &[ProcessTrace], unranked: &[usize]) -> impl Iterator<Item = World> {
    let mut leaders: Vec<usize> = (0..unranked.len()).collect();
    let leader_of = |leaders: &mut [usize], mut member: usize| {
        while leaders[member] != member {
            leaders[member] = leaders[leaders[member]];
            member = leaders[member];
        }
        member
    };
    let traces: Vec<_> = unranked.iter().map(|&index| &processes[index]).collect();
    for ((near, _), far) in Connections::among(&traces).far_ends {
        let ends = [near, far.mailbox.0].map(|end| leader_of(&mut leaders, end));
        leaders[ends[0].max(ends[1])] = ends[0].min(ends[1]);
    }
    let mut worlds = BTreeMap::new();
    for (member, &index) in unranked.iter().enumerate() {
        let Process { job_id, launch_id, samples, .. } = &processes[index].description;
        let world = worlds.entry(leader_of(&mut leaders, member)).or_insert_with(|| World {
            size: 0,
            ranks: BTreeMap::new(),
            job_id: job_id.clone(),
            launch_id: launch_id.clone(),
            start_unix_ns: samples[0].unix_ns,
        });
        world.ranks.insert(world.size, index);
        world.size += 1;
    }
    worlds.into_values()
}

/// Whether the world's first known rank had finished well before `unix_ns`, with room for clocks that disagree.
fn has_ended(world: &World, processes: &[ProcessTrace], unix_ns: u64) -> bool {
    const CLOCK_SLACK_NS: u64 = 2_000_000_000;
    world.ranks.values().next().map(|&first| &processes[first]).is_some_and(|first| {
        first.ending() != Ending::Unfinished
            && first.clock_samples().all(|sample| sample.unix_ns.saturating_add(CLOCK_SLACK_NS) < unix_ns)
    })
}

/// Returns each certain partner, and each spawned world's parent.
fn join_links(processes: &[ProcessTrace], worlds: &[World]) -> (FxHashMap<Side, Side>, FxHashMap<usize, usize>) {
    let epoch = worlds.first().map_or(0, |world| world.start_unix_ns);
    let mut sides: BTreeMap<Side, (&Link, Nanos, Nanos)> = BTreeMap::new();
    for (index, world) in worlds.iter().enumerate() {
        for process in
            world.ranks.values().map(|&process| &processes[process]).filter(|process| !process.links.is_empty())
        {
            let clock = Clock::fit(std::iter::once(process), epoch);
            for link in &process.links {
                sides.entry((index, link.key)).or_insert((link, clock.time(link.begin), clock.time(link.end)));
            }
        }
    }
    let (mut partners, mut parents) = (FxHashMap::default(), FxHashMap::default());
    for (&side, &(link, begin, end)) in &sides {
        // A child starts inside its parent's call. A connection is made as both calls end.
        let (role, moment) = match link.role {
            LinkRole::Spawned => (LinkRole::Spawner, begin),
            LinkRole::Connector => (LinkRole::Acceptor, end),
            _ => continue,
        };
        let fits = |other: &Link, world: usize| {
            (other.role, other.size, other.remote_size) == (role, link.remote_size, link.size)
                && worlds[world].job_id == worlds[side.0].job_id
                && (role == LinkRole::Acceptor || world != side.0)
        };
        let mut candidates: Vec<_> = sides
            .iter()
            .filter(|(other_side, (other, ..))| fits(other, other_side.0))
            .map(|(&other_side, &(_, begin, end))| (begin.since(moment).max(moment.since(end)), other_side))
            .filter(|&(distance, _)| distance < LAUNCH_WINDOW_NS)
            .collect();
        candidates.sort_unstable();
        let Some(&(distance, partner)) = candidates.first() else { continue };
        if role == LinkRole::Spawner {
            parents.insert(side.0, partner.0);
        }
        if candidates.get(1).is_none_or(|&(next, _)| next > distance) {
            partners.insert(side, partner);
        }
    }
    (partners, parents)
}
