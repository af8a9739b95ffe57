//! One attempt of a trace, ready to be replayed.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use commtrace_format::{ChannelSum, GroupId, Layer, LogLine, Site};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, Nanos, Progress, Source,
    alignment::{Alignment, align},
    attempts::Launches,
    clock::Clock,
    groups::{GroupIndex, Groups},
    mailboxes::Mailboxes,
    seats::Seat,
    sources::Sources,
};
use crate::{
    Error, Team, Trace,
    check::Conclusion,
    trace::{LauncherExit, ProcessTrace},
};

const MAX_RANKS: u32 = 1 << 24;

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
    pub(super) seat: Seat,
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
        self.seat.is_first
    }

    /// Whether a digest's sum is this rank's.
    pub fn holds(&self, channel: &ChannelSum) -> bool {
        self.seat.holds(&self.trace, channel.group.unwrap_or_default())
    }

    pub fn group_index(&self, group: GroupId) -> Option<GroupIndex> {
        self.groups.get(&group).copied()
    }

    pub fn time_at(&self, unix_ns: u64) -> Option<Nanos> {
        let sample = self.trace.clock_samples().min_by_key(|sample| sample.unix_ns.abs_diff(unix_ns))?;
        let since = (unix_ns.wrapping_sub(sample.unix_ns) as i64).clamp(-Nanos::LIMIT, Nanos::LIMIT);
        Some(Nanos((self.clock.time(sample.ticks).0 + since).max(0)))
    }

    /// Its runtime's warnings, each with its time if the line has one.
    pub fn log(&self) -> impl Iterator<Item = (&LogLine, Option<Nanos>)> {
        self.trace
            .log
            .iter()
            .filter(|_| self.is_first())
            .map(move |line| (line, line.unix_ns.and_then(|it| self.time_at(it))))
    }

    pub fn span(&self) -> (Nanos, Nanos) {
        let (first, last) = self.trace.span();
        (self.clock.time(first), self.clock.time(last))
    }
}

/// A communicator of NCCL, RCCL or HCCL, as all of its ranks know it.
pub struct Communicator {
    /// From 0, in the order in which the lowest ranks made them.
    pub number: usize,
    pub layer: Layer,
    pub size: u32,
    pub name: Option<String>,
    pub origin: String,
    /// Those that are in the trace, by their ranks in it.
    pub ranks: BTreeMap<u32, Rank>,
}

pub struct Job {
    pub(crate) size: u32,
    /// In the order of their ranks.
    pub(crate) members: Vec<Member>,
    pub(super) member_index: Vec<Option<u32>>,
    pub(super) groups: Groups,
    pub(crate) communicators: BTreeMap<GroupIndex, Communicator>,
    pub(super) mailboxes: Mailboxes,
    pub(crate) attempt: usize,
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) alignment: Alignment,
    pub(crate) sources: Sources,
    pub(crate) launcher_exits: Vec<LauncherExit>,
    /// In Unix time, before any file was read.
    pub(crate) opened_at: u64,
    pub(crate) notes: Vec<String>,
    pub(crate) team: Team,
    pub(crate) conclusion: OnceLock<Conclusion>,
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
    /// Takes attempt number `attempt`, or by default the last that failed, or else the last. With more than one clock
    /// it reads the whole trace once, to align them.
    pub fn load(trace: Trace, attempt: Option<usize>, progress: Progress) -> Result<Self, Error> {
        let Trace { processes, directory, stored_sources, launcher_exits, opened_at, notes, team } = trace;
        let Launches { worlds, attempts, partners } = Launches::of(&processes);
        let chosen = match attempt {
            Some(asked) => attempts.iter().find(|attempt| attempt.number == asked),
            None => attempts.iter().rfind(|attempt| attempt.failed).or(attempts.last()),
        };
        let chosen = chosen.ok_or(Error::NoSuchAttempt { asked: attempt.unwrap_or(1), available: attempts.len() })?;
        let size = u32::try_from(chosen.ranks).ok().filter(|&size| size <= MAX_RANKS);
        let size = size.ok_or(Error::TooManyRanks(chosen.ranks, MAX_RANKS))?;

        let processes: Vec<_> = processes.into_iter().map(Arc::new).collect();
        let (mut members, mut groups, mut domains) = (Vec::new(), Groups::default(), FxHashMap::default());
        let mut member_index = vec![None; size as usize];
        let mut first_rank = 0;
        for &world in &chosen.worlds {
            for (&rank, seat) in worlds[world].ranks.range(..worlds[world].size) {
                let trace = processes[seat.process].clone();
                let rank = Rank(first_rank + rank);
                let root =
                    |name: commtrace_format::Lineage| *partners.get(&(world, name.root)).unwrap_or(&(world, name.root));
                let mut held: Vec<_> = trace.groups.values().filter(|group| seat.holds(&trace, group.id)).collect();
                held.sort_unstable_by_key(|group| group.id);
                let own_groups =
                    held.into_iter().map(|group| (group.id, groups.add(group, rank, first_rank, root))).collect();
                let description = &trace.description;
                let machine = if description.boot_id.is_empty() { &description.host } else { &description.boot_id };
                let next_domain = domains.len();
                let domain = *domains.entry((machine.clone(), description.clock.clone())).or_insert(next_domain);
                member_index[rank.0 as usize] = Some(members.len() as u32);
                members.push(Member {
                    rank,
                    first_rank,
                    clock: Clock::fit([].into_iter(), 0),
                    trace,
                    seat: seat.clone(),
                    domain,
                    groups: own_groups,
                });
            }
            first_rank += worlds[world].size;
        }
        let mut by_domain = vec![Vec::new(); domains.len()];
        members.iter().for_each(|member| by_domain[member.domain].push(&*member.trace));
        let clocks: Vec<_> =
            by_domain.into_iter().map(|traces| Clock::fit(traces.into_iter(), chosen.start_unix_ns)).collect();
        members.iter_mut().for_each(|member| member.clock = clocks[member.domain]);

        let (attempt, sources) = (chosen.number, Sources::new(directory, &stored_sources));
        let alignment = Alignment::default();
        let mailboxes = Mailboxes::of(&members, members.len() < size as usize);
        let communicators = communicators(&members);
        let mut job = Self {
            size,
            members,
            member_index,
            groups,
            communicators,
            mailboxes,
            attempt,
            attempts,
            alignment,
            sources,
            launcher_exits,
            opened_at,
            notes,
            team,
            conclusion: OnceLock::new(),
        };
        job.start_at_zero();
        job.alignment = align(&job, clocks.len(), progress);
        for member in &mut job.members {
            let correction = job.alignment.corrections[member.domain];
            member.clock.correct(correction.offset, correction.drift);
        }
        job.start_at_zero();
        Ok(job)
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
        let mut ranks: Vec<_> =
            positions.filter_map(|it| self.groups.rank_at(index, it)).filter(|it| it.0 < self.size).collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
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
            return Some(self.mailboxes.destination(member.rank, group)?.mailbox.rank);
        };
        let position = known.peer_position(peer)?;
        self.groups.rank_at(*member.groups.get(&group)?, position).filter(|rank| rank.0 < self.size)
    }

    /// The peer in a digest's sum, which may be of a group that has been freed.
    pub(crate) fn peer_of_channel(&self, member: &Member, channel: &ChannelSum) -> Option<Rank> {
        match channel.group {
            Some(group) => self.peer_rank(member, group, channel.peer),
            None if channel.layer.has_mailboxes() => Some(self.mailboxes.with_uid(channel.peer as u64)?.rank),
            None => u32::try_from(channel.peer)
                .ok()?
                .checked_add(member.first_rank)
                .filter(|&rank| rank < self.size)
                .map(Rank),
        }
    }

    /// Without its function, since one line may be compiled into several.
    pub(crate) fn line(&self, member: &Member, site: Site) -> Source {
        match self.source(member, site) {
            Source::Line { file, line, .. } => Source::Line { file, line, function: String::new() },
            address => address,
        }
    }

    pub(crate) fn source(&self, member: &Member, site: Site) -> Source {
        match member.trace.scripts.get(&site.module) {
            Some(script) => {
                Source::Line { file: script.file.clone(), line: site.offset as u32, function: script.function.clone() }
            }
            None => self.sources.resolve(member.trace.modules.get(&site.module), site.offset),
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
                origin: own.group.origin.clone(),
                ranks: BTreeMap::new(),
            });
            communicator.ranks.insert(own.group.rank, member.rank);
        }
    }
    all
}
