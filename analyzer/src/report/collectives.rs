//! The report's rows on the process groups of PyTorch and the communicators of NCCL, RCCL and HCCL, and on the work that ran on them.

use std::collections::BTreeMap;

use commtrace_format::CollectiveKind;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    Profile, Totals,
    arrivals::Lateness,
    device_profile::{Milestone, Sum},
    process_groups::Overlap,
    rows::{CollectiveRow, CommunicatorRow, LastRank, LogRow, Position, RankProgress},
};
use crate::{
    job::{Job, Member},
    ops::{Timing, Variety},
    units::sum,
};

/// What nccl-tests multiplies an algorithm's bandwidth by, to get that of the busiest link.
fn bus_factor(collective: Option<CollectiveKind>, ranks: u32) -> f64 {
    use CollectiveKind::*;
    let others = f64::from(ranks.saturating_sub(1)) / f64::from(ranks.max(1));
    match collective {
        Some(Allreduce) => 2.0 * others,
        None | Some(Bcast | Reduce) => 1.0,
        Some(_) => others,
    }
}

pub(crate) fn collectives(
    job: &Job,
    profiles: &[Profile],
    lateness: &FxHashMap<Variety, Lateness>,
) -> Vec<CollectiveRow> {
    // Each with the most that one rank ran, and a rank that has its texts.
    let mut sums: BTreeMap<Variety, (Sum, u64, &Member)> = BTreeMap::new();
    for profile in profiles {
        for (&(variety, _), own) in &profile.totals.device.sums {
            let add = |(sum, most, _): &mut (Sum, u64, _)| {
                sum.add(own);
                *most = own.count.max(*most);
            };
            sums.entry(variety).and_modify(add).or_insert((*own, own.count, profile.member));
        }
    }
    let row = |(variety, (sum, most, member)): (Variety, (Sum, u64, &Member))| {
        let communicator = job.communicators.get(&variety.group)?;
        let text = |id| member.trace.texts.get(&id).map(|text| text.to_string());
        let is_timed = variety.timing != Timing::Enqueue;
        let bandwidth = (is_timed && sum.time_ns > 0).then(|| sum.bytes as f64 * 1e9 / sum.time_ns as f64);
        let lateness = lateness.get(&variety);
        Some(CollectiveRow {
            layer: communicator.layer.name(),
            communicator: communicator.number,
            collective: variety.collective.map_or("send", Into::into),
            min_bytes: sum.min_bytes,
            max_bytes: sum.max_bytes,
            count: if variety.collective.is_some() { most } else { sum.count },
            algorithm: text(variety.algorithm),
            protocol: text(variety.protocol),
            channels: Some(sum.channels).filter(|&channels| channels > 0),
            timing: variety.timing,
            grouped: sum.grouped > 0,
            time_ns: is_timed.then(|| sum.time_ns / sum.count),
            algorithm_bandwidth: bandwidth.map(|bandwidth| bandwidth as u64),
            bus_bandwidth: bandwidth
                .map(|bandwidth| (bandwidth * bus_factor(variety.collective, communicator.size)) as u64),
            last: lateness.and_then(|lateness| {
                let (rank, count, lag_ns) = lateness.worst()?;
                Some(LastRank { rank: rank.0, count, of: lateness.compared, lag_ns })
            }),
            weight: (sum.time_ns, sum.bytes),
        })
    };
    sums.into_iter().filter_map(row).sorted_by_key(|row| std::cmp::Reverse(row.weight)).collect()
}

pub(crate) fn communicators(job: &Job, profiles: &[Profile]) -> Vec<CommunicatorRow> {
    let mut rows: Vec<_> = (job.communicators.values())
        .map(|it| CommunicatorRow {
            id: it.number,
            layer: it.layer.name(),
            name: it.name.clone(),
            description: it.description.clone(),
            origin: it.origin.clone(),
            size: it.size,
            exposed_ns: None,
            hidden_ns: None,
            ranks: Vec::new(),
        })
        .collect();
    rows.sort_by_key(|row| row.id);
    for Profile { member, totals: Totals { device, process_groups, .. }, .. } in profiles {
        let position = |milestone: Option<Milestone>| {
            let Milestone { sequence, kind, origin } = milestone?;
            let site =
                origin.filter(|it| it.site != Default::default()).map(|it| job.source(member, it.site).to_string());
            Some(Position { sequence, collective: kind.map(Into::into), site })
        };
        for (id, own) in &member.trace.communicators {
            let Some(communicator) = member.group_index(*id).and_then(|index| job.communicators.get(&index)) else {
                continue;
            };
            let progress = device.progress.get(id).map_or([None; 3], |it| {
                // What was last seen to finish may then be long past.
                match it.is_out_of_step || member.trace.reached(commtrace_format::Milestone::ProfilerWithoutMemory) {
                    true => [it.enqueued, None, None],
                    false => [it.enqueued, it.finished, it.running],
                }
            });
            let [last_enqueued, last_finished, running] = progress.map(position);
            let (rank, local_rank, device) = (member.rank.0, own.group.rank, own.device);
            let Overlap { exposed_ns, hidden_ns } = process_groups.overlap(*id);
            let progress =
                RankProgress { rank, local_rank, device, last_enqueued, last_finished, running, exposed_ns, hidden_ns };
            rows[communicator.number].ranks.push(progress);
        }
    }
    for row in &mut rows {
        let mean = |of: fn(&RankProgress) -> Option<u64>| {
            let known = Vec::from_iter(row.ranks.iter().filter_map(of));
            sum(known.iter().copied()).checked_div(known.len() as u64)
        };
        (row.exposed_ns, row.hidden_ns) = (mean(|it| it.exposed_ns), mean(|it| it.hidden_ns));
    }
    rows
}

/// Each different warning of a rank once, in the order in which they first came.
pub(crate) fn log(job: &Job) -> Vec<LogRow> {
    let mut rows = BTreeMap::new();
    for member in &job.members {
        for (place, (line, time)) in member.log().enumerate() {
            let new = || LogRow {
                rank: member.rank.0,
                time_ns: time.map(|time| time.since(Default::default())),
                level: line.level.clone(),
                subsystem: line.subsystem.clone(),
                message: line.message.clone(),
                count: 0,
            };
            rows.entry((member.rank, &line.message)).or_insert_with(|| (place, new())).1.count += 1;
        }
    }
    let rows = rows.into_values().sorted_by_key(|(place, row)| (row.time_ns.unwrap_or(u64::MAX), row.rank, *place));
    rows.map(|(_, row)| row).collect()
}
