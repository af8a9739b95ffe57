//! The report's sections on communicators: what ran, and for GPU libraries how far each rank got and what they warned of.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_analyzer::{
    Report,
    report::{CollectiveRow, CommunicatorRow, Ending, LastRank, LogRow, MpiCommunicatorRow, Position},
    units::{bandwidth, bytes, count, name_ranks, percent, share, time},
};

use super::{Style, shorten, table};

const MAX_ROWS: usize = 8;
const MAX_COMMUNICATORS: usize = 4;
const MAX_PLACES: usize = 8;
const MAX_WARNINGS: usize = 4;

fn and_more(number: usize, limit: usize, what: &str) -> String {
    match number.saturating_sub(limit) {
        0 => String::new(),
        1 => format!("  and 1 more {what}, in --json\n"),
        more => format!("  and {more} more {what}s, in --json\n"),
    }
}

fn name(communicator: &CommunicatorRow) -> String {
    let name = [&communicator.name, &communicator.description].into_iter().flatten().map(|it| shorten(it, 16));
    let name =
        Some(Vec::from_iter(name).join(" ")).filter(|it| !it.is_empty()).unwrap_or(format!("#{}", communicator.id));
    format!("{name} ({})", communicator.size)
}

/// Some rank is always last. One is named only if it is far above its fair share, and by Hoeffding's bound not by luck.
fn is_beyond_chance(last: &LastRank, ranks: usize) -> bool {
    let (share, fair) = (share(last.count, last.of), 1.0 / ranks as f64);
    share > f64::midpoint(fair, 1.0).min(3.0 * fair)
        && ranks as f64 * (-2.0 * last.of as f64 * (share - fair).powi(2)).exp() < 0.05
}

pub fn section(report: &Report) -> String {
    let layers = BTreeSet::from_iter(report.collectives.iter().map(|row| row.layer));
    Vec::from_iter(layers.into_iter().map(|layer| of_layer(report, layer))).join("\n")
}

fn of_layer(report: &Report, layer: &str) -> String {
    let collectives = Vec::from_iter(report.collectives.iter().filter(|row| row.layer == layer));
    let row = |row: &CollectiveRow| {
        let communicator = &report.communicators[row.communicator];
        let [least, most] = [row.min_bytes, row.max_bytes].map(bytes);
        let last = row.last.as_ref().filter(|last| is_beyond_chance(last, communicator.ranks.len()));
        vec![
            format!("  {}", row.collective),
            name(communicator),
            if least == most { most } else { format!("≤ {most}") },
            count(row.count),
            row.time_ns.map_or("enqueue only".into(), time),
            row.algorithm_bandwidth.map_or("·".into(), bandwidth),
            row.bus_bandwidth.map_or("·".into(), bandwidth),
            [&row.algorithm, &row.protocol].into_iter().flatten().cloned().collect::<Vec<_>>().join("/"),
            last.map_or(String::new(), |last| {
                format!("rank {} ({:.0}%) by {}", last.rank, 100.0 * share(last.count, last.of), time(last.lag_ns))
            }),
        ]
    };
    let title = layer.to_uppercase();
    let heading = [&title, "comm (ranks)", "size", "count", "each", "alg GB/s", "bus GB/s", "how", "often last"]
        .map(String::from);
    let rows = std::iter::once(heading.to_vec()).chain(collectives.iter().copied().take(MAX_ROWS).map(row));
    table("{:<}  {:<}  {:>}  {:>}  {:>}  {:>}  {:>}  {:<}  {:<}", rows) + &and_more(collectives.len(), MAX_ROWS, "row")
}

/// How much of each process group's communication the ranks hide behind their computation.
pub fn process_groups(report: &Report, style: Style) -> String {
    let mut groups = Vec::from_iter(report.communicators.iter().filter(|it| it.exposed_ns.is_some()));
    groups.sort_by_key(|it| std::cmp::Reverse(it.exposed_ns));
    let row = |group: &&CommunicatorRow| {
        let (exposed_ns, ranks) = (group.exposed_ns.unwrap_or(0), Vec::from_iter(group.ranks.iter().map(|it| it.rank)));
        vec![
            format!("  {}", name(group)),
            style.name(&name_ranks(&ranks), 20),
            time(exposed_ns),
            percent(share(exposed_ns, report.active_ns).min(1.0)),
            group.hidden_ns.map_or("not known".into(), time),
        ]
    };
    let heading = ["Process groups, per rank", "", "exposed", "of the run", "hidden"].map(String::from).to_vec();
    let limit = style.rows_or(MAX_COMMUNICATORS);
    match groups.is_empty() {
        true => String::new(),
        false => {
            table("{:<}  {:<}  {:>}  {:>}  {:>}", std::iter::once(heading).chain(groups.iter().take(limit).map(row)))
                + &and_more(groups.len(), limit, "group")
        }
    }
}

/// Empty where all is on one communicator.
pub fn mpi_communicators(communicators: &[MpiCommunicatorRow], style: Style) -> String {
    if communicators.len() < 2 {
        return String::new();
    }
    let row = |row: &MpiCommunicatorRow| {
        let [calls, moved, time_ns] = row.operations.iter().fold([0u64; 3], |sums, it| {
            [sums[0].saturating_add(it.count), sums[1].saturating_add(it.bytes), sums[2].saturating_add(it.time_ns)]
        });
        vec![
            format!("  {}", style.name(row.name.as_ref().unwrap_or(&row.origin), 24)),
            style.name(&name_ranks(&row.ranks), 20),
            time(time_ns),
            count(calls),
            bytes(moved),
            row.operations.first().map_or(String::new(), |it| it.function.clone()),
        ]
    };
    let heading = ["Communicators", "", "time", "operations", "bytes", "most in"].map(String::from).to_vec();
    let limit = style.rows_or(MAX_COMMUNICATORS);
    table(
        "{:<}  {:<}  {:>}  {:>}  {:>}  {:<}",
        std::iter::once(heading).chain(communicators.iter().take(limit).map(row)),
    ) + &and_more(communicators.len(), limit, "communicator")
}

/// Empty for a job that finished.
pub fn progress(report: &Report) -> String {
    if report.per_rank.iter().all(|rank| rank.ending == Ending::Finished) {
        return String::new();
    }
    let describe = |position: &Position| {
        let site = position.site.as_ref().map(|site| format!("at {}", Style::default().site(site, 32)));
        let words = [Some(position.sequence.to_string()), position.collective.map(Into::into), site];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let mut groups = Vec::new();
    for communicator in &report.communicators {
        let mut places: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for rank in &communicator.ranks {
            places.entry((&rank.last_enqueued, &rank.last_finished, &rank.running)).or_default().push(rank.rank);
        }
        let is_stuck = places.len() > 1 || places.keys().any(|(.., running)| running.is_some());
        let is_used = places.keys().any(|(enqueued, finished, _)| enqueued.is_some() || finished.is_some());
        let is_timed = places.keys().any(|(_, finished, running)| finished.is_some() || running.is_some());
        let rows = places.into_iter().filter(|_| is_used).map(|((enqueued, finished, running), ranks)| {
            vec![
                format!("  {}", name(communicator)),
                name_ranks(&ranks),
                enqueued.as_ref().map_or("none".into(), describe),
                finished
                    .as_ref()
                    .map_or(if is_timed { "none" } else { "not known" }.into(), |it| it.sequence.to_string()),
                running.as_ref().map_or(String::new(), describe),
            ]
        });
        groups.push((!is_stuck, rows.collect::<Vec<_>>()));
    }
    // Communicators whose ranks disagree, or are waiting, come first.
    groups.sort_by_key(|&(is_calm, _)| is_calm);
    let rows: Vec<_> = groups.into_iter().flat_map(|(_, rows)| rows).collect();
    if rows.is_empty() {
        return String::new();
    }
    let heading = ["Last collectives", "", "enqueued", "finished", "running"].map(String::from).to_vec();
    let more = and_more(rows.len(), MAX_PLACES, "place");
    table("{:<}  {:<}  {:<}  {:>}  {:<}", std::iter::once(heading).chain(rows.into_iter().take(MAX_PLACES))) + &more
}

/// The first warning is most often the cause of the others.
pub fn warnings(log: &[LogRow]) -> String {
    let mut by_message: BTreeMap<&str, (usize, Vec<u32>)> = BTreeMap::new();
    for (place, row) in log.iter().enumerate() {
        by_message.entry(&row.message).or_insert((place, Vec::new())).1.push(row.rank);
    }
    let mut messages: Vec<_> = by_message.into_values().collect();
    messages.sort_unstable();
    let more = and_more(messages.len(), MAX_WARNINGS, "warning");
    let rows = messages.into_iter().take(MAX_WARNINGS).map(|(place, mut ranks)| {
        let LogRow { time_ns, level, subsystem, message, .. } = &log[place];
        ranks.sort_unstable();
        let source = subsystem.as_ref().map_or(level.clone(), |subsystem| format!("{level} {subsystem}"));
        vec![
            name_ranks(&ranks),
            time_ns.map_or(String::new(), |nanos| format!("at {}", time(nanos))),
            source,
            message.clone(),
        ]
    });
    if log.is_empty() {
        String::new()
    } else {
        format!("NCCL's warnings\n{}{more}", table("  {:<}  {:<}  {:<}  {:<}", rows))
    }
}
