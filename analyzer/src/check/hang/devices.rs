//! Finds the GPU work that can never finish, because another rank has not enqueued its counterpart.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Dependency, Gate, Gates, RankState, Wait, waits::Proof};
use crate::{
    check::{Inspector, Inspectors},
    job::Rank,
    ops::{Kind, Pending, Series},
};

pub(crate) fn add_streams(inspectors: &Inspectors, gates: &mut Gates, ranks: &mut [RankState]) {
    if inspectors.all.iter().any(Inspector::may_have_waited) {
        Devices { inspectors, gates, starts: FxHashMap::default(), collectives: FxHashMap::default() }.add_all(ranks);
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
        let streams = self.inspectors.of(rank).map(|it| &it.streams);
        let is_ahead =
            streams.is_some_and(|it| it.enqueued.get(&series).map_or(it.has_lost_count, |&last| last >= number));
        let gate = self.starts.get(&(rank, series, number)).copied().or((!is_ahead).then_some(rank.0))?;
        Some((rank, gate))
    }

    fn partners(&mut self, inspector: &Inspector, it: &Pending) -> Partners {
        let (job, member) = (self.inspectors.job, inspector.member);
        let own = member.trace.groups.get(&it.work.group).map_or(0, |group| group.rank.into());
        let (peer, mirrored) = match it.work.kind {
            Kind::Send(peer) => (peer, Kind::Receive(own)),
            Kind::Receive(peer) => (peer, Kind::Send(own)),
            Kind::Collective(_) => {
                if !self.collectives.contains_key(&(it.series, it.number)) {
                    let ranks = match job.is_everyone(member, it.work.group) {
                        true => (0..job.size).map(Rank).collect(),
                        false => job.ranks_of(member, it.work.group),
                    };
                    let arrivals: Vec<_> =
                        ranks.into_iter().filter_map(|rank| self.arrival(rank, it.series, it.number)).collect();
                    let gate = self.gates.add(false, arrivals.iter().map(|&(_, gate)| gate).collect());
                    self.collectives.insert((it.series, it.number), (gate, arrivals));
                }
                return (self.collectives[&(it.series, it.number)].0, Vec::new());
            }
        };
        let peer = job.peer_rank(member, it.work.group, peer);
        let arrival = peer.and_then(|peer| self.arrival(peer, (it.series.0, Some(mirrored)), it.number));
        (self.gates.add(false, arrival.iter().map(|&(_, gate)| gate).collect()), Vec::from_iter(arrival))
    }

    fn add_all(mut self, ranks: &mut [RankState]) {
        // Each batch with the gates of its start and its end.
        let mut batches = Vec::new();
        for (index, rank_state) in ranks.iter().enumerate() {
            for pending in rank_state.inspector.streams.pending.values() {
                let mut start = self.gates.add(false, Vec::new());
                for batch in Vec::from_iter(pending.iter().copied()).chunk_by(|a, b| a.call.batch == b.call.batch) {
                    self.starts.extend(batch.iter().map(|it| ((rank_state.rank(), it.series, it.number), start)));
                    let end = self.gates.add(false, Vec::new());
                    batches.push((index, batch.to_vec(), std::mem::replace(&mut start, end), end));
                }
            }
        }
        let mut all_partners = Vec::new();
        for (index, batch, start, end) in &batches {
            let partners: Vec<_> = batch.iter().map(|it| self.partners(ranks[*index].inspector, it)).collect();
            self.gates.set(*end, false, partners.iter().map(|&(gate, _)| gate).chain([*start]).collect());
            all_partners.push(partners);
        }
        let (stuck, mut lists) = (self.gates.stuck(), FxHashMap::<Gate, Arc<[Rank]>>::default());
        for ((index, batch, start, end), partners) in batches.into_iter().zip(all_partners) {
            let rank_state = &mut ranks[index];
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
                vec![Dependency::on_all(lists.entry(gate).or_insert_with(absent).clone(), Proof::None)]
            };
            let collective = first.work.collective().map(|_| (first.series.0, first.number));
            let wait = Wait::new(first.call.origin, first.call.span.begin, held.map(dependency).collect());
            let wait = Wait { collective, ..wait };
            rank_state.streams.push((wait, end));
        }
    }
}
