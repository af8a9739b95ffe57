//! One attempt of a trace, ready to be replayed.

use commtrace_format::{ChannelSum, GroupId, Site};
use rustc_hash::FxHashMap;

use super::{
    Attempt, Nanos, Progress, Source,
    alignment::{Alignment, align},
    attempts::Launches,
    clock::Clock,
    groups::{GroupIndex, Groups},
    mailboxes::Mailboxes,
    sources::Sources,
};
use crate::{Error, Trace, trace::ProcessTrace};

const MAX_RANKS: u32 = 1 << 24;

/// A world rank. The ranks of spawned worlds follow their parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

/// A rank that left a trace.
pub struct Member {
    pub rank: Rank,
    /// The rank of the first process of its world.
    pub first_rank: u32,
    pub trace: ProcessTrace,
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

    pub fn span(&self) -> (Nanos, Nanos) {
        let (first, last) = self.trace.span();
        (self.clock.time(first), self.clock.time(last))
    }
}

pub struct Job {
    pub(crate) size: u32,
    /// In the order of their ranks.
    pub(crate) members: Vec<Member>,
    pub(super) member_index: Vec<Option<u32>>,
    pub(super) groups: Groups,
    pub(super) mailboxes: Mailboxes,
    pub(crate) attempt: usize,
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) alignment: Alignment,
    pub(crate) sources: Sources,
    pub(crate) notes: Vec<String>,
}

impl Trace {
    pub fn attempt_count(&self) -> usize {
        Launches::of(&self.processes).attempts.len()
    }
}

impl Job {
    /// Takes attempt number `attempt`, or by default the last that failed, or else the last. With more than one clock
    /// it reads the whole trace once, to align them.
    pub fn load(trace: Trace, attempt: Option<usize>, progress: Progress) -> Result<Self, Error> {
        let Trace { processes, directory, stored_sources, notes } = trace;
        let Launches { worlds, attempts, partners } = Launches::of(&processes);
        let chosen = match attempt {
            Some(asked) => attempts.iter().find(|attempt| attempt.number == asked),
            None => attempts.iter().rfind(|attempt| attempt.failed).or(attempts.last()),
        };
        let chosen = chosen.ok_or(Error::NoSuchAttempt { asked: attempt.unwrap_or(1), available: attempts.len() })?;
        let size = u32::try_from(chosen.ranks).ok().filter(|&size| size <= MAX_RANKS);
        let size = size.ok_or(Error::TooManyRanks(chosen.ranks, MAX_RANKS))?;

        let mut processes: Vec<_> = processes.into_iter().map(Some).collect();
        let (mut members, mut groups, mut domains) = (Vec::new(), Groups::default(), FxHashMap::default());
        let mut member_index = vec![None; size as usize];
        let mut first_rank = 0;
        for &world in &chosen.worlds {
            for (&rank, &process) in worlds[world].ranks.range(..worlds[world].size) {
                let Some(trace) = processes[process].take() else { continue };
                let rank = Rank(first_rank + rank);
                let root =
                    |name: commtrace_format::Lineage| *partners.get(&(world, name.root)).unwrap_or(&(world, name.root));
                let own_groups =
                    trace.groups.values().map(|group| (group.id, groups.add(group, rank, first_rank, root))).collect();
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
                    domain,
                    groups: own_groups,
                });
            }
            first_rank += worlds[world].size;
        }
        let mut by_domain = vec![Vec::new(); domains.len()];
        members.iter().for_each(|member| by_domain[member.domain].push(&member.trace));
        let clocks: Vec<_> =
            by_domain.into_iter().map(|traces| Clock::fit(traces.into_iter(), chosen.start_unix_ns)).collect();
        members.iter_mut().for_each(|member| member.clock = clocks[member.domain]);

        let (attempt, sources) = (chosen.number, Sources::new(directory, &stored_sources));
        let alignment = Alignment::default();
        let mailboxes = Mailboxes::of(&members, members.len() < size as usize);
        let mut job =
            Self { size, members, member_index, groups, mailboxes, attempt, attempts, alignment, sources, notes };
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

    pub(crate) fn end(&self) -> Nanos {
        self.members.iter().map(|member| member.span().1).max().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn member(&self, rank: Rank) -> Option<&Member> {
        Some(&self.members[(*self.member_index.get(rank.0 as usize)?)? as usize])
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

    pub(crate) fn source(&self, member: &Member, site: Site) -> Source {
        self.sources.resolve(member.trace.modules.get(&site.module), site.offset)
    }
}
