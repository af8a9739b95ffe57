//! One run of a job: its ranks, communicators, clocks and source lines, ready to be replayed.

mod attempts;
mod clock;
mod connections;
mod excerpt;
mod groups;
mod identity;
mod index;
mod network;
mod outcome;
mod overwrite;
mod paths;
mod rank_bindings;
mod skew;
mod sources;
mod symbols;
mod ucx_workers;
mod worlds;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

pub use attempts::Attempt;
use attempts::Launches;
use clock::Clock;
pub(crate) use clock::{Nanos, Span};
use commtrace_format::{ChannelSum, GroupId, Layer, Layers, LogLine, Unrecorded};
pub use excerpt::Window;
pub(crate) use excerpt::excerpt;
pub(crate) use groups::GroupIndex;
use groups::Groups;
pub use identity::{Identity, Selector};
pub use index::INDEX_EXTENSION;
use index::Index;
pub(crate) use index::{Part, PartFile, PartReader, Parts, named};
use itertools::Itertools;
pub(crate) use outcome::Blame;
pub use outcome::{Conclusion, Outcome};
pub use overwrite::{Newcomer, OverwriteNote};
use paths::KnownPaths;
pub use paths::{CallPath, Frame};
pub(crate) use paths::{StackFrame, path_text};
use rank_bindings::RankBinding;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
pub(crate) use skew::{Alignment, Evidence, solve};
pub(crate) use sources::Source;
use sources::Sources;
use ucx_workers::UcxWorkers;
pub(crate) use ucx_workers::{Address, Senders};

use crate::{
    error::Error,
    team::Team,
    trace::{Ending, LauncherExit, ProcessTrace, Trace},
    units::sum,
};

const MAX_RANKS: u32 = 1 << 24;
const MAX_SHORT_CALLS: u64 = if cfg!(test) { 2 } else { 1 << 21 };

/// A world rank. The ranks of spawned worlds follow their parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

/// A rank that left a trace.
pub struct Member {
    pub rank: Rank,
    /// The rank of the first process of its world.
    pub first_rank: u32,
    /// Ranks in one process share it.
    pub trace: Arc<ProcessTrace>,
    pub(super) binding: RankBinding,
    pub clock: Clock,
    /// Members with one domain share a clock.
    pub domain: usize,
    pub(super) groups: FxHashMap<GroupId, GroupIndex>,
}

impl Member {
    /// The same for processes on one host.
    pub fn host(&self) -> (&str, u64, &str) {
        let process = &self.trace.description;
        (&process.host, process.host_namespace, &process.boot_id)
    }

    /// Whether it is the rank that stands for its process.
    pub fn is_first(&self) -> bool {
        self.binding.is_first
    }

    /// Whether a digest's sum is this rank's.
    pub fn holds(&self, channel: &ChannelSum) -> bool {
        self.binding.holds(&self.trace, channel.group.unwrap_or_default())
    }

    pub fn group_index(&self, group: GroupId) -> Option<GroupIndex> {
        self.groups.get(&group).copied()
    }

    /// What the program calls a group, with what a process group is for.
    pub fn group_name(&self, group: GroupId) -> Option<String> {
        let name = self.trace.group_names.get(&group)?;
        Some(self.trace.group_descriptions.get(&group).map_or(name.clone(), |it| format!("{name} ({it})")))
    }

    /// The communicators and windows that it is a member of.
    pub fn group_indices(&self) -> impl Iterator<Item = GroupIndex> {
        self.trace.groups.keys().filter_map(|&id| self.group_index(id))
    }

    pub fn time_at(&self, unix_ns: u64) -> Option<Nanos> {
        let sample = self.trace.clock_samples().min_by_key(|sample| sample.unix_ns.abs_diff(unix_ns))?;
        let since = (unix_ns.wrapping_sub(sample.unix_ns) as i64).clamp(-Nanos::LIMIT, Nanos::LIMIT);
        Some(Nanos((self.clock.time(sample.ticks).0 + since).max(0)))
    }

    /// Its runtime's warnings, each with its time if the line has one.
    pub fn log(&self) -> impl Iterator<Item = (&LogLine, Option<Nanos>)> {
        let lines = self.trace.log.iter().filter(|_| self.is_first());
        lines.map(move |line| (line, line.unix_ns.and_then(|it| self.time_at(it))))
    }

    pub fn span(&self) -> (Nanos, Nanos) {
        let (first, last) = self.trace.span();
        (self.clock.time(first), self.clock.time(last))
    }
}

/// A process group of PyTorch or a communicator of NCCL, RCCL or HCCL, as all of its ranks know it.
pub(crate) struct Communicator {
    /// From 0, in the order in which the lowest ranks made them.
    pub number: usize,
    pub layer: Layer,
    pub size: u32,
    pub name: Option<String>,
    pub description: Option<String>,
    pub origin: String,
    /// Those that are in the trace, by their ranks in it.
    pub ranks: BTreeMap<u32, Rank>,
}

pub struct Job {
    pub size: u32,
    /// In the order of their ranks.
    pub(crate) members: Vec<Member>,
    pub(super) member_index: Vec<Option<u32>>,
    pub(super) groups: Groups,
    pub(crate) communicators: BTreeMap<GroupIndex, Communicator>,
    pub(super) ucx_workers: UcxWorkers,
    pub(crate) attempt: usize,
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) alignment: Alignment,
    pub(crate) sources: Sources,
    paths: KnownPaths,
    pub(crate) launcher_exits: Vec<LauncherExit>,
    /// In Unix time, before any file was read.
    pub(crate) opened_at: u64,
    pub(crate) notes: Vec<String>,
    pub(crate) team: Team,
    pub(crate) conclusion: OnceLock<Conclusion>,
    /// Its calls will have the same times when its trace has grown.
    pub(crate) has_lasting_clock: bool,
    pub(crate) was_over: OnceLock<bool>,
    index: Option<Index>,
}

impl Trace {
    pub fn has_every_rank(&self) -> bool {
        Launches::of(&self.processes).worlds.iter().all(|world| world.ranks.len() >= world.size as usize)
    }

    pub fn attempt_count(&self) -> usize {
        Launches::of(&self.processes).attempts.len()
    }
}

impl Job {
    /// Its clocks are not aligned yet.
    pub(crate) fn assemble(trace: Trace, attempt: Option<usize>) -> Result<Self, Error> {
        let Trace { processes, directory, stored_sources, launcher_exits, opened_at, notes, team, uses_index } = trace;
        let Launches { worlds, attempts, partners } = Launches::of(&processes);
        let chosen = match attempt {
            Some(asked) => attempts.iter().find(|attempt| attempt.number == asked),
            None => Attempt::usual(attempts.iter()),
        };
        let chosen = chosen.ok_or(Error::NoSuchAttempt { asked: attempt.unwrap_or(1), available: attempts.len() })?;
        let size = u32::try_from(chosen.ranks).ok().filter(|&size| size <= MAX_RANKS);
        let size = size.ok_or(Error::TooManyRanks(chosen.ranks, MAX_RANKS))?;

        let processes: Vec<_> = processes.into_iter().map(Arc::new).collect();
        let (mut members, mut groups, mut domains) = (Vec::new(), Groups::default(), FxHashMap::default());
        let mut member_index = vec![None; size as usize];
        let mut first_rank = 0;
        for &world in &chosen.worlds {
            for (&rank, binding) in worlds[world].ranks.range(..worlds[world].size) {
                let trace = processes[binding.process].clone();
                let rank = Rank(first_rank + rank);
                let root =
                    |name: commtrace_format::Lineage| *partners.get(&(world, name.root)).unwrap_or(&(world, name.root));
                let mut held: Vec<_> = trace.groups.values().filter(|group| binding.holds(&trace, group.id)).collect();
                held.sort_unstable_by_key(|group| group.id);
                let own_groups =
                    held.into_iter().map(|group| (group.id, groups.add(group, rank, first_rank, root))).collect();
                let description = &trace.description;
                let machine = if description.boot_id.is_empty() { &description.host } else { &description.boot_id };
                let next_domain = domains.len();
                let domain = *domains.entry((machine.clone(), description.clock.clone())).or_insert(next_domain);
                member_index[rank.0 as usize] = Some(members.len() as u32);
                let (clock, binding) = (Clock::fit([].into_iter(), 0), binding.clone());
                members.push(Member { rank, first_rank, clock, trace, binding, domain, groups: own_groups });
            }
            first_rank += worlds[world].size;
        }
        let mut by_domain = vec![Vec::new(); domains.len()];
        members.iter().for_each(|member| by_domain[member.domain].push(&*member.trace));
        let clocks: Vec<_> =
            by_domain.into_iter().map(|traces| Clock::fit(traces.into_iter(), chosen.start_unix_ns)).collect();
        members.iter_mut().for_each(|member| member.clock = clocks[member.domain]);

        let epoch = chosen.start_unix_ns;
        let mut job = Self {
            size,
            member_index,
            groups,
            communicators: communicators(&members),
            ucx_workers: UcxWorkers::of(&members, members.len() < size as usize),
            members,
            attempt: chosen.number,
            attempts,
            alignment: Alignment::default(),
            sources: Sources::new(directory.clone(), &stored_sources),
            paths: KnownPaths::default(),
            launcher_exits,
            opened_at,
            notes,
            team,
            conclusion: OnceLock::new(),
            has_lasting_clock: false,
            was_over: OnceLock::new(),
            index: None,
        };
        // Workers could disagree on whether the index has an answer, and then wait for each other.
        job.index = (uses_index && job.team.size() == 1).then(|| Index::of(&job, directory)).flatten();
        // Several clocks are aligned by all the messages so far, so each reading of a running job gives them other times.
        if let [best] = clocks[..]
            && job.is_long()
            && job.members.iter().all(|member| member.trace.ending() == Ending::Unfinished)
            && let Some(clock) = Clock::lasting(job.members.iter().map(|member| &*member.trace), epoch, best)
        {
            job.members.iter_mut().for_each(|member| member.clock = clock);
            job.has_lasting_clock = true;
        }
        job.start_at_zero();
        Ok(job)
    }

    pub(crate) fn has_index(&self) -> bool {
        self.index.is_some()
    }

    pub(crate) fn correct_clocks(&mut self, alignment: Alignment) {
        for member in &mut self.members {
            let correction = alignment.corrections[member.domain];
            member.clock.correct(correction.offset, correction.drift);
        }
        self.alignment = alignment;
        self.start_at_zero();
    }

    fn start_at_zero(&mut self) {
        let start = self.members.iter().map(|member| member.span().0).min().unwrap_or_default();
        self.members.iter_mut().for_each(|member| member.clock.shift(-start.0));
    }

    /// The ranks of a group that are known, also those that left no trace.
    pub(crate) fn ranks_of(&self, member: &Member, group: GroupId) -> Vec<Rank> {
        let Some((own, index)) = member.trace.groups.get(&group).zip(member.group_index(group)) else {
            return Vec::new();
        };
        let positions = 0..own.size.saturating_add(own.remote_size).min(self.size);
        let ranks = positions.filter_map(|it| self.groups.rank_at(index, it)).filter(|it| it.0 < self.size);
        ranks.sorted_unstable().dedup().collect()
    }

    /// The ranks of a group by position, or of each half of an intercommunicator. `None` if any is not known.
    pub(crate) fn halves_of(&self, member: &Member, group: GroupId) -> Option<Vec<Vec<Rank>>> {
        let (own, index) = member.trace.groups.get(&group).zip(member.group_index(group))?;
        let (first, all) =
            (if own.in_second_half { own.remote_size } else { own.size }, own.size.checked_add(own.remote_size)?);
        let ranks = |half: std::ops::Range<u32>| {
            half.map(|it| self.groups.rank_at(index, it).filter(|it| it.0 < self.size)).collect()
        };
        [0..first, first..all].into_iter().filter(|half| !half.is_empty()).map(ranks).collect()
    }

    /// Whether a group has as many members as the job.
    pub(crate) fn is_everyone(&self, member: &Member, group: GroupId) -> bool {
        member.trace.groups.get(&group).is_some_and(|group| group.size == self.size)
    }

    pub(crate) fn program(&self) -> String {
        self.members.first().map(|member| member.trace.description.program.clone()).unwrap_or_default()
    }

    pub(crate) fn layers(&self) -> Layers {
        self.members.iter().flat_map(|member| member.trace.layers().iter()).collect()
    }

    /// A sentence for each kind of communication that the job has or may have, and that is not in its trace.
    pub(crate) fn unrecorded(&self) -> impl Iterator<Item = String> {
        self.members.iter().flat_map(|member| &member.trace.unrecorded).sorted().dedup().map(|what| match what {
            Unrecorded::Nvshmem => "The job has loaded NVSHMEM. Its calls, such as those of PyTorch's symmetric memory, are not recorded.".into(),
            Unrecorded::TorchBuild(reason) => format!("This build of PyTorch is not known, so it was left alone and its process groups are not recorded: {reason}."),
            Unrecorded::TorchOperator(name) => format!("PyTorch's operator {name} is not known, so any calls to it are not recorded."),
            Unrecorded::TorchSubclass => "The job has a subclass of ProcessGroup. Calls to the methods that it overrides are not recorded.".into(),
        })
    }

    /// Of UCX's contexts for tagged messages, by rank, with none twice. A trace of format version 1 has none.
    pub fn ucx_settings(&self) -> Vec<&[(String, String)]> {
        self.members.iter().flat_map(|member| &member.trace.ucx_settings).map(Vec::as_slice).unique().collect()
    }

    /// By the headers of the chunks, so with those that are no longer in the trace.
    pub(crate) fn calls(&self) -> u64 {
        let processes = self.members.iter().filter(|member| member.is_first());
        sum(processes.flat_map(|member| member.trace.headers()).map(|header| header.calls))
    }

    /// Whether saving the state of a replay would save time.
    pub(crate) fn is_long(&self) -> bool {
        self.calls() > MAX_SHORT_CALLS
    }

    /// A time that holds the run. With a lasting clock, it lasts too.
    pub(crate) fn time_scale(&self) -> u64 {
        let length = self.end().since(Nanos(0));
        if self.has_lasting_clock { length.next_power_of_two() } else { length }
    }

    pub(crate) fn group_count(&self) -> usize {
        self.groups.count()
    }

    pub(crate) fn end(&self) -> Nanos {
        self.members.iter().map(|member| member.span().1).max().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn member_index(&self, rank: Rank) -> Option<usize> {
        Some((*self.member_index.get(rank.0 as usize)?)? as usize)
    }

    #[inline]
    pub(crate) fn member(&self, rank: Rank) -> Option<&Member> {
        Some(&self.members[self.member_index(rank)?])
    }

    /// The rank that a call of `member` on `group` names as `peer`, or that a connection leads to.
    pub(crate) fn peer_rank(&self, member: &Member, group: GroupId, peer: i64) -> Option<Rank> {
        let Some(known) = member.trace.groups.get(&group) else {
            return Some(self.ucx_workers.destination(member.rank, group)?.ucx_worker.rank);
        };
        let position = known.peer_position(peer)?;
        self.groups.rank_at(*member.groups.get(&group)?, position).filter(|rank| rank.0 < self.size)
    }

    /// The peer in a digest's sum, which may be of a group that has been freed.
    pub(crate) fn peer_of_channel(&self, member: &Member, channel: &ChannelSum) -> Option<Rank> {
        match channel.group {
            Some(group) => self.peer_rank(member, group, channel.peer),
            None if channel.layer.addresses_workers() => Some(self.ucx_workers.with_uid(channel.peer as u64)?.rank),
            None => {
                let rank = u32::try_from(channel.peer).ok()?.checked_add(member.first_rank)?;
                (rank < self.size).then_some(Rank(rank))
            }
        }
    }
}

fn communicators(members: &[Member]) -> BTreeMap<GroupIndex, Communicator> {
    let mut all = BTreeMap::new();
    for member in members {
        for (id, own) in &member.trace.communicators {
            let (Some(index), number) = (member.group_index(*id), all.len()) else { continue };
            let communicator = all.entry(index).or_insert_with(|| Communicator {
                number,
                layer: own.layer,
                size: own.group.size,
                name: member.trace.group_names.get(id).cloned(),
                description: member.trace.group_descriptions.get(id).cloned(),
                origin: own.group.origin.clone(),
                ranks: BTreeMap::new(),
            });
            communicator.ranks.insert(own.group.rank, member.rank);
        }
    }
    all
}

/// Told how many of how many calls have been read.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
