//! The report's sections on ranks: how long each communicated, and where each stopped.

use std::collections::BTreeMap;

use commtrace_analyzer::report::{Ending, RankRow, name_ranks};

use super::{
    shorten, table,
    units::{bar, percent, share, time},
};

/// Beyond this many ranks, a few stand for all.
const MAX_LISTED: usize = 6;
const STRIP_WIDTH: usize = 48;
const MAX_PLACES: usize = 5;

fn communication_share(rank: &RankRow) -> f64 {
    share(rank.communication_ns, rank.duration_ns.saturating_sub(rank.startup_ns))
}

pub fn communication(ranks: &[RankRow]) -> String {
    let row = |(title, rank): (&str, &RankRow)| {
        let share = communication_share(rank);
        vec![format!("{title}rank {}", rank.rank), time(rank.communication_ns), percent(share), bar(share, 40)]
    };
    let heading = "Time in communication, start-up and shutdown aside\n".to_string();
    const FORMAT: &str = "  {:<}  {:>}  {:>}  {:<}";
    if ranks.len() <= MAX_LISTED {
        return heading + &table(FORMAT, ranks.iter().map(|rank| row(("", rank))));
    }
    let mut sorted: Vec<_> = ranks.iter().collect();
    sorted.sort_by(|a, b| communication_share(a).total_cmp(&communication_share(b)));
    let (least, most) = (sorted[0], sorted[sorted.len() - 1]);
    let picks = [("most    ", most), ("median  ", sorted[sorted.len() / 2]), ("least   ", least)];
    // A rank that communicates little is the one that others wait for, so each cell shows its least.
    let cell = |ranks: &[RankRow]| {
        let lowest = ranks.iter().map(communication_share).fold(1.0, f64::min);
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
        let calls: Vec<_> =
            rank.open_calls.iter().map(|call| format!("{} at {}", call.function, shorten(&call.site, 56))).collect();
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
