//! How each rank's time divides, and the efficiencies that the POP Centre of Excellence defines on that.

use super::{Split, Tally, rows::Efficiency};
use crate::{
    report::{Profile, Report},
    units::share,
    waits::RankSummary,
};

impl Efficiency {
    /// Of each rank's computing time and whole time.
    fn of(ranks: impl Iterator<Item = (u64, u64)>) -> Option<Self> {
        let (mut count, mut sum, mut most, mut longest) = (0.0, 0.0, 0, 0);
        for (computing_ns, time_ns) in ranks {
            (count, sum, most, longest) =
                (count + 1.0, sum + computing_ns as f64, most.max(computing_ns), longest.max(time_ns));
        }
        let (load_balance, communication) =
            (if most == 0 { 1.0 } else { sum / count / most as f64 }, share(most, longest));
        (longest > 0).then_some(Self {
            parallel: load_balance * communication,
            load_balance,
            communication,
            serialisation: None,
            transfer: None,
        })
    }
}

/// Returns the time, over all ranks, in which waits could be seen.
pub(crate) fn fill_in(report: &mut Report, profiles: &[Profile], summaries: &[RankSummary], tally: &Tally) -> u64 {
    let mut seen_ns = 0u64;
    for (row, summary) in report.per_rank.iter_mut().zip(summaries) {
        let Some(usage) = summary.usage else { continue };
        let (waited, outside_ns) = (tally.of(usage.location), usage.time_ns - usage.in_calls_ns);
        let inside_ns = waited.in_calls_ns.saturating_add(usage.idle_in_polls_ns).min(usage.in_calls_ns);
        let between_ns = waited.between_calls_ns.saturating_add(usage.idle_ns - usage.idle_in_polls_ns).min(outside_ns);
        row.split = Split {
            computing_ns: outside_ns - between_ns,
            transfer_ns: usage.in_calls_ns - inside_ns,
            waiting_ns: inside_ns + between_ns,
        };
        seen_ns = seen_ns.saturating_add(usage.time_ns - usage.dropped_ns);
    }
    let splits = || report.per_rank.iter().map(|row| row.split).filter(|split| split.total_ns() > 0);
    report.active_ns = splits().map(|split| split.total_ns()).max().unwrap_or(0);
    // Calls that only enqueue say nothing of how long communication took.
    let only_enqueues = report.functions.iter().any(|row| row.only_enqueues)
        || profiles.iter().any(|it| it.totals.process_groups.has_enqueued);
    let is_timed = report.per_rank.iter().any(|row| row.device_ns.is_some());
    if !only_enqueues || is_timed {
        report.efficiency = Efficiency::of(splits().map(|split| (split.computing_ns, split.total_ns())));
    }
    for region in report.regions.iter_mut().filter(|_| !only_enqueues) {
        let usages = summaries.iter().filter_map(|summary| summary.regions.get(&region.name));
        region.efficiency = Efficiency::of(usages.map(|it| (it.time_ns.saturating_sub(it.in_calls_ns), it.time_ns)));
    }
    seen_ns
}
