//! The report's section on UCX's protocols.

use commtrace_analyzer::{
    report::ProtocolRow,
    units::{bytes, count},
};

use super::{shorten, table};

const MAX_ROWS: usize = 8;

pub fn section(rows: &[ProtocolRow]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    // Both the most frequent and the heaviest are shown.
    let rank_by =
        |field: fn(&ProtocolRow) -> u64, row: &ProtocolRow| rows.iter().filter(|it| field(it) > field(row)).count();
    let mut shown: Vec<_> = rows.iter().enumerate().collect();
    shown.sort_by_cached_key(|(_, row)| rank_by(|it| it.count, row).min(rank_by(|it| it.bytes, row)));
    shown.truncate(MAX_ROWS);
    shown.sort_by_key(|&(place, _)| place);
    let heading = ["UCX protocols", "transport", "send", "sizes", "messages", "bytes", "start set by"];
    let row = |(_, row): &(usize, &ProtocolRow)| {
        let name: &str = row.protocol.into();
        vec![
            format!("  {name}{}", if row.multi_fragment { " ×n" } else { "" }),
            shorten(&row.transport, 16),
            row.mode.replace("fast-completion", "fast"),
            row.to_bytes.map_or(format!("{}+", row.from_bytes), |to| format!("{}-{to}", row.from_bytes)),
            count(row.count),
            bytes(row.bytes),
            row.from_setting.unwrap_or_default().into(),
        ]
    };
    let more = rows.len() - shown.len();
    let remarks = [
        shown.iter().any(|(_, row)| row.multi_fragment).then(|| "×n is in several fragments".to_string()),
        (more > 0).then(|| format!("{more} more ranges are in --json")),
    ];
    let remarks: Vec<_> = remarks.into_iter().flatten().collect();
    table(
        "{:<}  {:<}  {:<}  {:>}  {:>}  {:>}  {:<}",
        std::iter::once(heading.map(String::from).to_vec()).chain(shown.iter().map(row)),
    ) + &if remarks.is_empty() { String::new() } else { format!("  {}\n", remarks.join("; ")) }
}
