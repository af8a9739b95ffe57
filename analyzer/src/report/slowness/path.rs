//! The critical path's shares, by rank and by site.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::rows::{CriticalPath, PathSite};
use crate::{
    job::Job,
    waits::{PathLog, PathStep, PathSums, RankSummary, Waiting},
};

pub(crate) fn summarise(
    job: &Job,
    waiting: &Waiting,
    log: PathLog,
    earlier: &PathSums,
    summaries: &[RankSummary],
) -> std::io::Result<CriticalPath> {
    let (mut by_rank_ns, mut places) = (vec![0u64; job.size as usize], FxHashMap::<_, [u64; 2]>::default());
    let (rank_of, mut oldest) = (|location| waiting.locations[location].rank.0, None);
    let mut add_work = |location, place, is_in_call: bool, time_ns: u64| {
        places.entry((rank_of(location), place)).or_default()[usize::from(is_in_call)] += time_ns
    };
    log.walk(summaries, |step| match step {
        PathStep::Leg(location, span) => by_rank_ns[rank_of(*oldest.insert(location)) as usize] += span.length(),
        PathStep::Work(it) => add_work(it.location, it.place, it.is_in_call, it.span.length()),
    })?;
    for stretch in oldest.into_iter().flat_map(|location| earlier.of(location)) {
        for (&location, &time_ns) in &stretch.legs {
            let sum = &mut by_rank_ns[rank_of(location) as usize];
            *sum = sum.wrapping_add_signed(time_ns);
        }
        stretch
            .work
            .iter()
            .for_each(|(&(location, place, is_in_call), &time_ns)| add_work(location, place, is_in_call, time_ns));
    }
    let mut sites = FxHashMap::<_, [u64; 2]>::default();
    for ((rank, place), [before_ns, inside_ns]) in places {
        let sums = sites.entry((rank, waiting.places.names(place))).or_default();
        *sums = [sums[0] + before_ns, sums[1] + inside_ns];
    }
    let row = |((rank, (site, function)), [before_ns, inside_ns]): (_, [u64; 2])| PathSite {
        rank,
        site,
        function,
        time_ns: before_ns + inside_ns,
        before_ns,
        inside_ns,
    };
    let mut by_site: Vec<_> = sites.into_iter().map(row).collect();
    by_site.sort_by_cached_key(|row| (Reverse(row.time_ns), row.rank, row.site.clone(), row.function.clone()));
    let time_ns = by_rank_ns.iter().sum();
    let other_ns = time_ns - by_site.iter().map(|row| row.time_ns).sum::<u64>();
    Ok(CriticalPath { time_ns, other_ns, by_rank_ns, by_site })
}
