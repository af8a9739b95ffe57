//! Sorts the launches in a trace into attempts. An attempt is one `MPI_COMM_WORLD` with those that it spawned.

use std::collections::{BTreeMap, BTreeSet};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{Link, LinkRole, Process};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    Clock, Identity, Nanos,
    worlds::{LAUNCH_WINDOW_NS, World, into_worlds},
};
use crate::trace::ProcessTrace;

/// One side of a connection: a world's index, and its key for the connection.
pub(crate) type Side = (usize, u64);

#[derive(Clone, Debug, Default, serde::Serialize, BorshSerialize, BorshDeserialize)]
pub struct Attempt {
    pub number: usize,
    /// The user's, or else the batch system's.
    pub job_id: String,
    #[serde(flatten)]
    pub identity: Identity,
    /// Its job was started again later.
    pub requeued: bool,
    /// How many tasks of its launch each had a world of one rank, if it is one of them.
    #[serde(skip)]
    pub(super) separate_worlds: u32,
    pub ranks: u64,
    pub start_unix_ns: u64,
    pub failed: bool,
    /// The verdict on one that did not finish, where a report has worked it out.
    pub ending: Option<String>,
    #[serde(skip)]
    pub(super) worlds: Vec<usize>,
}

pub(crate) struct Launches {
    pub worlds: Vec<World>,
    pub attempts: Vec<Attempt>,
    /// The side that accepted or spawned, for each side that connected or was spawned and whose partner is certain.
    pub partners: FxHashMap<Side, Side>,
}

impl Launches {
    pub(crate) fn of(processes: &[ProcessTrace]) -> Self {
        let worlds = into_worlds(processes);
        let (mut partners, mut parents) = join_links(processes, &worlds);
        adopt_orphans(processes, &worlds, &mut parents);
        partners.extend(aliases(processes, &worlds));
        let mut attempts: Vec<Attempt> = Vec::new();
        let mut attempt_of = FxHashMap::default();
        let root_of =
            |world| std::iter::successors(Some(world), |world| parents.get(world).copied()).take(worlds.len()).last();
        // Worlds that were launched come before those that were spawned, whatever their clocks say.
        for index in
            (0..worlds.len()).sorted_by_key(|world| (parents.contains_key(world), worlds[*world].start_unix_ns))
        {
            let world = &worlds[index];
            let position = *attempt_of.entry(root_of(index)).or_insert_with(|| {
                let (job_id, start_unix_ns) = (world.job_id.clone(), world.start_unix_ns);
                attempts.push(Attempt { number: attempts.len() + 1, job_id, start_unix_ns, ..Attempt::default() });
                attempts.len() - 1
            });
            let attempt = &mut attempts[position];
            attempt.ranks += u64::from(world.size);
            attempt.failed |= world.ranks.values().any(|binding| !processes[binding.process].has_succeeded());
            attempt.worlds.push(index);
        }
        let mut launches = Self { worlds, attempts, partners };
        launches.identify(processes);
        launches
    }

    fn identify(&mut self, processes: &[ProcessTrace]) {
        let members = Vec::from_iter(self.processes());
        // A task that is alone in its world, by its launch.
        let task_of = |attempt: &Attempt, own: &[usize]| {
            let it = Some(&processes[*own.first()?]).filter(|it| attempt.ranks == 1 && it.world.is_some())?;
            let Process { launch_id, launcher_rank, batch, .. } = &it.description;
            let launch = (launch_id, batch.as_ref().map(|it| it.restarts));
            Some(launch).filter(|_| !launch_id.is_empty()).zip(*launcher_rank)
        };
        let tasks = self.attempts.iter().zip(&members).filter_map(|(attempt, own)| task_of(attempt, own));
        let tasks = tasks.unique().counts_by(|(launch, _)| launch);
        for (attempt, own) in self.attempts.iter_mut().zip(&members) {
            attempt.separate_worlds = task_of(attempt, own).map_or(0, |(launch, _)| tasks[&launch] as u32);
            attempt.identity = Identity::of(&Vec::from_iter(own.iter().map(|&it| &processes[it].description)));
            if attempt.job_id.is_empty() {
                attempt.job_id = attempt.identity.job.clone().unwrap_or_default();
            }
        }
        let runs = self.attempts.iter().filter_map(|it| Some((it.identity.job_key()?, it.identity.restarts)));
        let newest = runs.into_grouping_map().max();
        let is_requeued = |it: &Attempt| it.identity.job_key().is_some_and(|job| it.identity.restarts < newest[&job]);
        let requeued = Vec::from_iter(self.attempts.iter().map(is_requeued));
        self.attempts.iter_mut().zip(requeued).for_each(|(attempt, is)| attempt.requeued = is);
    }

    /// The indices of each attempt's processes.
    pub(crate) fn processes(&self) -> impl Iterator<Item = Vec<usize>> {
        let of_world = |&world: &usize| self.worlds[world].ranks.values().map(|binding| binding.process);
        self.attempts.iter().map(move |attempt| attempt.worlds.iter().flat_map(of_world).collect())
    }
}

/// Finds the parents of the worlds that a failed spawn has started, which never got a link to them.
fn adopt_orphans(processes: &[ProcessTrace], worlds: &[World], parents: &mut FxHashMap<usize, usize>) {
    /// A child may start this long after its parent's last sign of life, or by a clock that is behind, before the call.
    const SLACK_NS: i64 = 5_000_000_000;
    let members = |world: usize| worlds[world].ranks.values().map(|binding| &processes[binding.process]);
    let epoch = worlds.first().map_or(0, |world| world.start_unix_ns);
    let mut failed_spawns = Vec::new();
    for (world, process) in (0..worlds.len()).flat_map(|world| members(world).map(move |process| (world, process))) {
        let begins = |role| process.links.iter().filter(move |link| link.role == role).map(|link| link.begin);
        let succeeded = BTreeSet::from_iter(begins(LinkRole::Spawner));
        for begin in begins(LinkRole::Spawning).filter(|begin| !succeeded.contains(begin)) {
            let clock = Clock::fit(std::iter::once(process), epoch);
            let (begin, end) = (clock.time(begin).0, clock.time(process.span().1).0);
            failed_spawns.push((world, begin - SLACK_NS..=end.min(begin + LAUNCH_WINDOW_NS as i64) + SLACK_NS));
        }
    }
    for (child, world) in worlds.iter().enumerate() {
        let may_be_spawned =
            |it: &ProcessTrace| it.world.is_none() || it.links.iter().any(|it| it.role == LinkRole::Spawned);
        let start = world.start_unix_ns.wrapping_sub(epoch) as i64;
        let parent = failed_spawns.iter().rfind(|(parent, window)| {
            *parent != child && window.contains(&start) && worlds[*parent].job_id == world.job_id
        });
        if let Some(&(parent, _)) = parent.filter(|_| members(child).all(may_be_spawned)) {
            parents.entry(child).or_insert(parent);
        }
    }
}

/// The two names of each communicator that has grown.
fn aliases(processes: &[ProcessTrace], worlds: &[World]) -> impl Iterator<Item = (Side, Side)> {
    worlds.iter().enumerate().flat_map(move |(index, world)| {
        let communicators = world.ranks.values().flat_map(|binding| processes[binding.process].communicators.values());
        communicators.filter_map(move |it| Some(((index, it.alias?), (index, it.group.lineage?.root))))
    })
}

/// Returns each certain partner, and each spawned world's parent.
fn join_links(processes: &[ProcessTrace], worlds: &[World]) -> (FxHashMap<Side, Side>, FxHashMap<usize, usize>) {
    let epoch = worlds.first().map_or(0, |world| world.start_unix_ns);
    let mut sides: BTreeMap<Side, (&Link, Nanos, Nanos)> = BTreeMap::new();
    for (index, world) in worlds.iter().enumerate() {
        for process in world.ranks.values().map(|it| &processes[it.process]).filter(|it| !it.links.is_empty()) {
            let clock = Clock::fit(std::iter::once(process), epoch);
            for link in process.links.iter().filter(|link| link.role != LinkRole::Spawning) {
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
        let candidates = sides.iter().filter(|((world, _), (other, ..))| fits(other, *world));
        let mut nearest = candidates
            .map(|(&other_side, &(_, begin, end))| (begin.since(moment).max(moment.since(end)), other_side))
            .filter(|&(distance, _)| distance < LAUNCH_WINDOW_NS)
            .sorted();
        let Some((distance, partner)) = nearest.next() else { continue };
        if role == LinkRole::Spawner {
            parents.insert(side.0, partner.0);
        }
        if nearest.next().is_none_or(|(next, _)| next > distance) {
            partners.insert(side, partner);
        }
    }
    (partners, parents)
}
