//! The work on each stream that cannot finish with what the other ranks have enqueued.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    gates::{Gate, Gates},
    rank_states::RankState,
    waits::{Dependency, Proof, Wait},
};
use crate::{
    check::calls::{Inspector, Inspectors},
    job::Rank,
    ops::{Kind, Pending, Series},
};

pub(crate) fn add_streams(inspectors: &Inspectors, gates: &mut Gates, job_state: &mut [RankState]) {
    if inspectors.all.iter().any(Inspector::may_have_waited) {
        Devices { inspectors, gates, starts: FxHashMap::default(), collectives: FxHashMap::default() }
            .add_all(job_state);
    }
}

/// The gate of all partners' starts, and each one's own.
type Partners = (Gate, Vec<(Rank, Gate)>);

struct Devices<'a, 'g> {
    inspectors: &'g Inspectors<'a>,
    gates: &'g mut Gates,
    /// The gate that opens when pending work can start.
    starts: FxHashMap<(Rank, Series, u64), Gate>,
    collectives: FxHashMap<(Series, u64), Partners>,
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
                if !self.collectives.contains_key(&(it.series, it.number)) {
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
                    self.collectives.insert((it.series, it.number), (gate, arrivals));
                }
                return (self.collectives[&(it.series, it.number)].0, Vec::new());
            }
        };
        let arrival = job
            .peer_rank(member, it.work.group, peer)
            .and_then(|peer| self.arrival(peer, (it.series.0, Some(mirrored)), it.number));
        (self.gates.add(false, arrival.iter().map(|&(_, gate)| gate).collect()), Vec::from_iter(arrival))
    }

    fn add_all(mut self, job_state: &mut [RankState]) {
        // Each batch with the gates of its start and its end.
        let mut batches = Vec::new();
        for (index, rank_state) in job_state.iter().enumerate() {
            for pending in rank_state.inspector.streams.pending.values() {
                let mut start = self.gates.add(false, Vec::new());
                for batch in
                    Vec::from_iter(pending.iter().copied()).chunk_by(|one, other| one.call.batch == other.call.batch)
                {
                    self.starts.extend(
                        batch.iter().map(|it| ((rank_state.inspector.member.rank, it.series, it.number), start)),
                    );
                    let end = self.gates.add(false, Vec::new());
                    batches.push((index, batch.to_vec(), std::mem::replace(&mut start, end), end));
                }
            }
        }
        let mut all_partners = Vec::new();
        for (index, batch, start, end) in &batches {
            let partners: Vec<_> = batch.iter().map(|it| self.partners(job_state[*index].inspector, it)).collect();
            self.gates.set(*end, false, partners.iter().map(|&(gate, _)| gate).chain([*start]).collect());
            all_partners.push(partners);
        }
        let (stuck, mut lists) = (self.gates.stuck(), FxHashMap::<Gate, Arc<[Rank]>>::default());
        for ((index, batch, start, end), partners) in batches.into_iter().zip(all_partners) {
            let rank_state = &mut job_state[index];
            let mut held = batch.iter().zip(partners).filter(|(_, (gate, _))| stuck[*gate as usize]).peekable();
            let Some(&(first, _)) =
                held.peek().filter(|_| !stuck[start as usize] && rank_state.inspector.may_have_waited())
            else {
                continue;
            };
            let dependency = |(it, (gate, arrivals)): (&Pending, Partners)| {
                let arrivals = self.collectives.get(&(it.series, it.number)).map_or(&arrivals, |(_, all)| all);
                let absent =
                    || arrivals.iter().filter(|&&(_, gate)| stuck[gate as usize]).map(|&(rank, _)| rank).collect();
                vec![Dependency {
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
            let wait = Wait { collective, ..Wait::new(origin, since, held.map(dependency).collect()) };
            rank_state.streams.push((wait, end));
        }
    }
}
