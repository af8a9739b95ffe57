//! The report's sections on ranks: how long each communicated, and where each stopped.

use std::collections::BTreeMap;

use commtrace_analyzer::{
    Report,
    report::{Ending, RankRow, Role},
    units::{bar, name_ranks, percent, share, short_name, time, whole_percent},
};

use super::{Style, table};

/// Beyond this many ranks, a few stand for all.
const MAX_LISTED: usize = 6;
const STRIP_WIDTH: usize = 48;
const MAX_PLACES: usize = 5;

pub fn communication(report: &Report) -> String {
    let ranks = &report.per_rank[..];
    let in_calls = |rank: &RankRow| Some(rank.communication_ns);
    let own = || report.functions.iter().filter(|row| !row.is_lifecycle && row.own.calls > 0);
    let on_device = ranks.iter().any(|rank| rank.device_ns.is_some());
    let host = match (own().any(|row| row.only_enqueues), own().any(|row| !row.only_enqueues)) {
        (true, false) if on_device => None,
        (true, false) => Some("Time in calls, which only enqueue; start-up and shutdown aside"),
        (true, true) => Some("Time in calls on the host, start-up and shutdown aside"),
        (false, _) => Some("Time in communication, start-up and shutdown aside"),
    };
    let device = on_device
        .then(|| shares("Time in communication on the GPU, start-up and shutdown aside", ranks, |rank| rank.device_ns));
    host.map(|title| shares(title, ranks, in_calls)).into_iter().chain(device).collect::<Vec<_>>().join("\n")
}

pub fn roles(roles: &[Role], style: Style) -> String {
    let row = |role: &Role| {
        let times = [role.computing_ns, role.transfer_ns, role.waiting_ns];
        let function = role
            .function
            .as_ref()
            .map(|it| if style.full_names { it.clone() } else { style.name(&short_name(it), 40) });
        let shares = times.map(|time_ns| whole_percent(share(time_ns, times.into_iter().fold(0, u64::saturating_add))));
        Vec::from_iter(
            [format!("  {}", name_ranks(&role.ranks)), function.unwrap_or_default()].into_iter().chain(shares),
        )
    };
    let heading =
        (!roles.is_empty()).then(|| ["Roles", "", "computing", "transfer", "waiting"].map(String::from).to_vec());
    table("{:<}  {:<}  {:>}  {:>}  {:>}", heading.into_iter().chain(roles.iter().map(row)))
}

fn shares(title: &str, ranks: &[RankRow], busy_ns: fn(&RankRow) -> Option<u64>) -> String {
    let ranks: Vec<_> = ranks.iter().filter(|rank| busy_ns(rank).is_some()).collect();
    let communication_share =
        |rank: &RankRow| share(busy_ns(rank).unwrap_or(0), rank.duration_ns.saturating_sub(rank.startup_ns));
    let row = |(title, rank): (&str, &RankRow)| {
        let share = communication_share(rank);
        vec![format!("{title}rank {}", rank.rank), time(busy_ns(rank).unwrap_or(0)), percent(share), bar(share, 40)]
    };
    let heading = format!("{title}\n");
    const FORMAT: &str = "  {:<}  {:>}  {:>}  {:<}";
    if ranks.len() <= MAX_LISTED {
        return heading + &table(FORMAT, ranks.iter().map(|&rank| row(("", rank))));
    }
    let mut sorted = ranks.clone();
    sorted.sort_by(|a, b| communication_share(a).total_cmp(&communication_share(b)));
    let (least, most) = (sorted[0], sorted[sorted.len() - 1]);
    let picks = [("most    ", most), ("median  ", sorted[sorted.len() / 2]), ("least   ", least)];
    // A rank that communicates little is the one that others wait for, so each cell shows its least.
    let cell = |ranks: &[&RankRow]| {
        let lowest = ranks.iter().map(|rank| communication_share(rank)).fold(1.0, f64::min);
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((lowest / communication_share(most) * 7.0).round() as usize).min(7)]
    };
    let strip: String = ranks.chunks(ranks.len().div_ceil(STRIP_WIDTH)).map(cell).collect();
    let (first, last) = (ranks[0].rank, ranks[ranks.len() - 1].rank);
    heading + &table(FORMAT, picks.into_iter().map(row)) + &format!("  by rank {first} {strip} {last}\n")
}

/// Empty for a job that finished.
pub fn last_calls(ranks: &[RankRow]) -> String {
    let mut places: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for rank in ranks.iter().filter(|rank| rank.ending != Ending::Finished) {
        let calls: Vec<_> = rank
            .open_calls
            .iter()
            .map(|call| format!("{} at {}", call.function, Style::default().site(&call.site, 56)))
            .collect();
        let place = if calls.is_empty() {
            "outside any call".into()
        } else {
            format!("in {}", calls[..calls.len().min(2)].join(" and "))
        };
        places.entry(place).or_default().push(rank.rank);
    }
    // The few ranks that are somewhere else than the rest are the interesting ones.
    let mut places: Vec<_> = places.into_iter().collect();
    places.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
    if places.is_empty() {
        return String::new();
    }
    let rows = places.iter().take(MAX_PLACES).map(|(place, ranks)| vec![name_ranks(ranks), place.clone()]);
    let more = places
        .len()
        .checked_sub(MAX_PLACES + 1)
        .map_or(String::new(), |more| format!("  and {} more places\n", more + 1));
    format!("Where the trace ends\n{}{more}", table("  {:<}  {:<}", rows))
}
