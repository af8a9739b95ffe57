//! Where every rank stands at the end of its trace, on the host and on its device.

use std::sync::Arc;

use commtrace_format::Action;
use rustc_hash::FxHashMap;

use super::{
    gates::{Gate, Gates},
    inspector::{Inspector, Inspectors, Thread},
    life::{Life, lives},
    messages::Messages,
    streams::{Pending, Series},
    waits::{Need, Proof, Wait, Waits},
};
use crate::{
    model::{Kind, Nanos, Rank},
    trace::Ending,
};

pub struct Standing<'a> {
    pub inspector: &'a Inspector<'a>,
    pub life: Life,
    /// Of the threads that are inside a call or poll, the longest first.
    pub waits: Vec<Wait>,
    pub has_free_thread: bool,
    /// The first work on each stream that cannot finish with what has been enqueued, and the gate of its end.
    pub streams: Vec<(Wait, Gate)>,
}

pub struct Standings<'a> {
    pub all: Vec<Standing<'a>>,
    /// The first are the ranks' hosts, and never open. The others are of the streams.
    pub gates: Gates,
    /// The last time that any rank made progress, and how long the job is known to have lived since.
    pub progress: Nanos,
    pub silence_ns: u64,
}

impl Standing<'_> {
    pub fn is_waiting(&self) -> bool {
        !self.streams.is_empty() || self.waits.iter().any(|wait| wait.is_waiting)
    }
}

impl<'a> Standings<'a> {
    pub fn of(inspectors: &'a Inspectors<'a>, messages: &Messages) -> Self {
        let (mut waits, mut all) = (Waits::new(inspectors, messages), Vec::new());
        for (inspector, life) in inspectors.all.iter().zip(lives(inspectors.job)) {
            let threads = inspector.threads.values().filter(|_| inspector.member.trace.ending() == Ending::Unfinished);
            // One that polled a while ago has since gone on to compute.
            let is_current = |it: &&Thread| {
                it.call.is_some()
                    || it
                        .polls
                        .iter()
                        .any(|poll| life.known_until.since(poll.span.end) <= poll.span.end.since(poll.span.begin))
            };
            let by_thread: Vec<_> =
                threads.map(|thread| is_current(&thread).then(|| waits.of(inspector, thread))?).collect();
            // A first thread that has only started the runtime may be waiting for the others to end.
            let last_of_first = inspector.threads.values().next().and_then(|it| inspector.layout(it.last?.0));
            let is_first_free = by_thread.first().is_some_and(Option::is_none)
                && last_of_first.is_some_and(|layout| layout.action != Action::Lifecycle);
            let mut own: Vec<_> = by_thread.into_iter().flatten().collect();
            // A helper that listens for anyone, while the first thread works, holds nothing up.
            own.iter_mut().for_each(|wait| wait.is_waiting &= !(is_first_free && wait.is_for_anyone()));
            own.sort_by_key(|wait| (!wait.is_waiting, wait.since));
            let has_free_thread = inspector.threads.len() > own.len() || own.is_empty();
            all.push(Standing { inspector, life, waits: own, has_free_thread, streams: Vec::new() });
        }
        let mut gates = Gates::default();
        (0..inspectors.job.size).for_each(|_| _ = gates.add(true, Vec::new()));
        if all.iter().any(|it| it.inspector.member.trace.ending() != Ending::Finished) {
            Devices { inspectors, gates: &mut gates, starts: FxHashMap::default(), meetings: FxHashMap::default() }
                .add_streams(&mut all);
        }
        let progress = inspectors.all.iter().map(|it| it.progress).max().unwrap_or_default();
        let silence_ns =
            all.iter().filter(|it| it.is_waiting()).map(|it| it.life.known_until.since(progress)).max().unwrap_or(0);
        Self { all, gates, progress, silence_ns }
    }
}

/// The gate of all partners' starts, and each one's own.
type Partners = (Gate, Vec<(Rank, Gate)>);

struct Devices<'a, 'g> {
    inspectors: &'a Inspectors<'a>,
    gates: &'g mut Gates,
    /// The gate that opens when pending work can start.
    starts: FxHashMap<(Rank, Series, u64), Gate>,
    meetings: FxHashMap<(Series, u64), Partners>,
}

impl Devices<'_, '_> {
    /// `None` if the rank is past it, or may be.
    fn arrival(&self, rank: Rank, series: Series, number: u64) -> Option<(Rank, Gate)> {
        let is_ahead = || {
            self.inspectors.of(rank).is_some_and(|it| {
                it.streams.enqueued.get(&series).map_or(it.streams.has_lost_count, |&last| last >= number)
            })
        };
        self.starts
            .get(&(rank, series, number))
            .copied()
            .or_else(|| (!is_ahead()).then_some(rank.0))
            .map(|gate| (rank, gate))
    }

    fn partners(&mut self, inspector: &Inspector, it: &Pending) -> Partners {
        let (job, member) = (self.inspectors.job, inspector.member);
        let own = member.trace.groups.get(&it.work.group).map_or(0, |group| group.rank.into());
        let (peer, mirrored) = match it.work.kind {
            Kind::Send(peer) => (peer, Kind::Receive(own)),
            Kind::Receive(peer) => (peer, Kind::Send(own)),
            Kind::Collective(_) => {
                if !self.meetings.contains_key(&(it.series, it.number)) {
                    let is_everyone =
                        member.trace.groups.get(&it.work.group).is_some_and(|group| group.size == job.size);
                    let ranks = if is_everyone {
                        (0..job.size).map(Rank).collect()
                    } else {
                        job.ranks_of(member, it.work.group)
                    };
                    let arrivals: Vec<_> =
                        ranks.into_iter().filter_map(|rank| self.arrival(rank, it.series, it.number)).collect();
                    let gate = self.gates.add(false, arrivals.iter().map(|&(_, gate)| gate).collect());
                    self.meetings.insert((it.series, it.number), (gate, arrivals));
                }
                return (self.meetings[&(it.series, it.number)].0, Vec::new());
            }
        };
        let arrival = job
            .peer_rank(member, it.work.group, peer)
            .and_then(|peer| self.arrival(peer, (it.series.0, Some(mirrored)), it.number));
        (self.gates.add(false, arrival.iter().map(|&(_, gate)| gate).collect()), Vec::from_iter(arrival))
    }

    fn add_streams(mut self, standings: &mut [Standing]) {
        // Each batch with the gates of its start and its end.
        let mut batches = Vec::new();
        for (index, standing) in standings.iter().enumerate() {
            for pending in standing.inspector.streams.pending.values() {
                let mut start = self.gates.add(false, Vec::new());
                for batch in Vec::from_iter(pending.iter().copied()).chunk_by(|one, other| one.batch == other.batch) {
                    self.starts
                        .extend(batch.iter().map(|it| ((standing.inspector.member.rank, it.series, it.number), start)));
                    let end = self.gates.add(false, Vec::new());
                    batches.push((index, batch.to_vec(), std::mem::replace(&mut start, end), end));
                }
            }
        }
        let mut all_partners = Vec::new();
        for (index, batch, start, end) in &batches {
            let partners: Vec<_> = batch.iter().map(|it| self.partners(standings[*index].inspector, it)).collect();
            self.gates.set(*end, false, partners.iter().map(|&(gate, _)| gate).chain([*start]).collect());
            all_partners.push(partners);
        }
        let (stuck, mut lists) = (self.gates.stuck(), FxHashMap::<Gate, Arc<[Rank]>>::default());
        for ((index, batch, start, end), partners) in batches.into_iter().zip(all_partners) {
            let standing = &mut standings[index];
            let mut held = batch.iter().zip(partners).filter(|(_, (gate, _))| stuck[*gate as usize]).peekable();
            let Some(&(first, _)) = held
                .peek()
                .filter(|_| !stuck[start as usize] && standing.inspector.member.trace.ending() == Ending::Unfinished)
            else {
                continue;
            };
            let need = |(it, (gate, arrivals)): (&Pending, Partners)| {
                let arrivals = self.meetings.get(&(it.series, it.number)).map_or(&arrivals, |(_, all)| all);
                let absent =
                    || arrivals.iter().filter(|&&(_, gate)| stuck[gate as usize]).map(|&(rank, _)| rank).collect();
                vec![Need {
                    ranks: lists.entry(gate).or_insert_with(absent).clone(),
                    is_any: false,
                    proof: Proof::None,
                }]
            };
            let (origin, since, collective) = (
                first.call.origin,
                first.call.span.begin,
                first.work.collective().map(|_| (first.series.0, first.number)),
            );
            standing.streams.push((
                Wait {
                    origin,
                    since,
                    operations: held.map(need).collect(),
                    is_any: false,
                    is_waiting: true,
                    collective,
                },
                end,
            ));
        }
    }
}
