//! The report's section on messages: who sent to whom, beside how large.

use commtrace_analyzer::{
    LAYERS_FROM_TOP, Report, Rules,
    report::{AccessRow, Messages, Pair, SizeClass},
    units::{bar, bytes, count, counted, round_bytes, share},
};

use super::table;

/// Up to this many ranks the matrix shows numbers, and beyond it shades.
const MAX_NUMBERED_RANKS: u32 = 4;
const MAX_ROWS: u32 = 12;
const SHADES: [&str; 4] = ["░░", "▒▒", "▓▓", "██"];

pub fn sections(report: &Report) -> Vec<String> {
    let mut sections = Vec::new();
    for layer in LAYERS_FROM_TOP {
        let Some(messages) = report.messages.get(layer.name()) else { continue };
        if Rules::of(layer).has_requests {
            sections.push(section("Messages", messages, report.ranks));
        } else if !(if Rules::of(layer).is_transport { messages.sizes.is_empty() } else { messages.pairs.is_empty() }) {
            sections.push(section(&format!("{} messages", layer.name().to_uppercase()), messages, report.ranks));
        }
    }
    // The highest layer's accesses are the program's own.
    let accesses_of = |layer| Some(report.accesses.iter().filter(|row| row.layer == layer).collect::<Vec<_>>());
    let accesses =
        LAYERS_FROM_TOP.into_iter().find_map(|layer| accesses_of(layer.name()).filter(|rows| !rows.is_empty()));
    sections.extend(accesses.map(|rows| one_sided(&rows, report.ranks)));
    sections
}

fn one_sided(rows: &[&AccessRow], ranks: u32) -> String {
    let of_kind = |kind| {
        let rows = || rows.iter().filter(|row| row.kind == kind);
        let total = |field: fn(&AccessRow) -> u64| rows().fold(0, |sum: u64, row| sum.saturating_add(field(row)));
        rows().next().map(|_| format!("{} of {}", counted(total(|row| row.count), kind), bytes(total(|row| row.bytes))))
    };
    let kinds: Vec<_> = ["put", "get", "atomic"].into_iter().filter_map(of_kind).collect();
    let flow = |row: &&AccessRow| {
        let (from, to) = if row.kind == "get" { (row.target?, row.origin) } else { (row.origin, row.target?) };
        Some(Pair { from, to, count: row.count, bytes: row.bytes })
    };
    format!("One-sided: {}\n{}", kinds.join(", "), matrix(&rows.iter().filter_map(flow).collect::<Vec<_>>(), ranks))
}

fn section(title: &str, messages: &Messages, ranks: u32) -> String {
    let fates = [
        (messages.unmatched_sends, "never received"),
        (messages.unmatched_receives, "awaited but never sent"),
        (messages.ambiguous, "with several possible senders"),
        (messages.unknown, "of unknown fate"),
    ];
    let fates: String =
        fates.iter().filter(|fate| fate.0 > 0).map(|(number, fate)| format!(", {} {fate}", count(*number))).collect();
    if messages.pairs.is_empty() && fates.is_empty() {
        return format!("{title}: none from point to point\n");
    }
    let total = messages.pairs.iter().fold(0, |sum: u64, pair| sum.saturating_add(pair.bytes));
    let fates = if fates.is_empty() { ", none left over".into() } else { fates };
    let heading = format!("{title}: {} matched{fates}; {} in all\n", count(messages.matched), bytes(total));
    if messages.pairs.is_empty() {
        return heading;
    }
    let (left, right) = (matrix(&messages.pairs, ranks), histogram(&messages.sizes));
    let (mut left, mut right) = (left.lines(), right.lines());
    let rows = std::iter::from_fn(|| match (left.next(), right.next()) {
        (None, None) => None,
        (left, right) => Some([left, right].map(|side| side.unwrap_or_default().to_string()).to_vec()),
    });
    heading + &table("{:<}    {:<}", rows)
}

fn matrix(pairs: &[Pair], ranks: u32) -> String {
    let per_cell = ranks.div_ceil(MAX_ROWS);
    let side = ranks.div_ceil(per_cell) as usize;
    let mut cells = vec![vec![None::<u64>; side]; side];
    for pair in pairs {
        let cell = cells[(pair.from / per_cell) as usize][(pair.to / per_cell) as usize].get_or_insert(0);
        *cell = cell.saturating_add(pair.bytes);
    }
    let label = |row: usize| match (row as u32 * per_cell, ((row as u32 + 1) * per_cell).min(ranks) - 1) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    if ranks <= MAX_NUMBERED_RANKS {
        let heading = std::iter::once("from \\ to".into()).chain((0..side).map(label)).collect();
        let row = |(row, cells): (usize, &Vec<Option<u64>>)| {
            std::iter::once(label(row)).chain(cells.iter().map(|cell| cell.map_or("·".into(), bytes))).collect()
        };
        return table(&"  {:>}".repeat(side + 1), std::iter::once(heading).chain(cells.iter().enumerate().map(row)));
    }
    let most = cells.iter().flatten().flatten().copied().max().unwrap_or(0);
    let shade = |cell: &Option<u64>| {
        cell.map_or("· ", |bytes| SHADES[((share(bytes, most) * 4.0).ceil() as usize).clamp(1, 4) - 1])
    };
    let heading = vec!["from".into(), format!("to 0-{}; ██ is {}", ranks - 1, bytes(most))];
    let rows = cells.iter().enumerate().map(|(row, cells)| vec![label(row), cells.iter().map(shade).collect()]);
    table("  {:>}  {:<}", std::iter::once(heading).chain(rows))
}

fn histogram(sizes: &[SizeClass]) -> String {
    let merged: Vec<_> = sizes
        .chunks(sizes.len().div_ceil(MAX_ROWS as usize).max(1))
        .map(|classes| {
            (
                classes[0].min_bytes,
                classes[classes.len() - 1].max_bytes,
                classes.iter().fold(0, |sum: u64, class| sum.saturating_add(class.count)),
            )
        })
        .collect();
    let most = merged.iter().map(|&(.., number)| number).max().unwrap_or(0);
    let rows = merged.iter().map(|&(min, max, number)| {
        let below = if max == 0 { String::new() } else { round_bytes(max.saturating_add(1)) };
        vec![round_bytes(min), below, count(number), bar(share(number, most), 12)]
    });
    table(
        "{:>}  {:>}  {:>} {:<}",
        std::iter::once(["size from", "below", "messages", ""].map(String::from).to_vec()).chain(rows),
    )
}
