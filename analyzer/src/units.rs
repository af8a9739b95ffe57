//! Numbers and lists of ranks as people read them.

use thousands::Separable;

/// A damaged trace may hold any number, so sums stop at the greatest.
pub(crate) fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

pub fn count(number: u64) -> String {
    number.separate_with_commas()
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Three significant digits, in the largest unit that leaves a whole part.
fn scaled(number: u64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (number as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn bytes(number: u64) -> String {
    scaled(number, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"])
}

/// A power of two, which needs no decimals.
pub fn round_bytes(number: u64) -> String {
    let unit = number.checked_ilog2().unwrap_or(0) / 10;
    format!("{} {}", number >> (10 * unit), ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][unit as usize])
}

pub fn time(nanos: u64) -> String {
    match nanos / 1_000_000_000 {
        ..600 => scaled(nanos, 1000.0, &["ns", "µs", "ms", "s"]),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// In gigabytes of 10^9 bytes, as nccl-tests has it.
pub fn bandwidth(bytes_per_second: u64) -> String {
    let value = bytes_per_second as f64 / 1e9;
    format!("{value:.*}", if value < 0.1 { 4 } else { 2 })
}

pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { (part as f64 / whole as f64).min(1.0) }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Only nothing is 0%, and only all is 100%.
pub fn whole_percent(share: f64) -> String {
    match share * 100.0 {
        percent if percent > 0.0 && percent < 0.5 => "under 1%".into(),
        percent if percent < 100.0 => format!("{:.0}%", percent.min(99.0)),
        _ => "100%".into(),
    }
}

/// A bar of up to `width` cells, in eighths of a cell.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share * (8 * width) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// `rank 3`, or `ranks 0-7,12`, of ranks in order. A long list is cut short.
pub fn name_ranks(ranks: &[u32]) -> String {
    const MAX_RUNS: usize = 8;
    let runs = || ranks.chunk_by(|a, b| a + 1 == *b);
    let name = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    let list = runs().take(MAX_RUNS).map(name).collect::<Vec<_>>().join(",");
    match (ranks.len(), runs().skip(MAX_RUNS).map(<[u32]>::len).sum()) {
        (1, _) => format!("rank {list}"),
        (_, 0) => format!("ranks {list}"),
        (_, more) => format!("ranks {list} and {more} more"),
    }
}

pub(crate) fn sentence(mut text: String) -> String {
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// A function's name without its return type and its template arguments, and with only its innermost class or namespace.
pub fn short_name(name: &str) -> String {
    // The brackets of an operator, or around Python's `<module>`, are no template's.
    let (name, operator) =
        name.split_at(name.find("::operator").unwrap_or(if name.starts_with('<') { 0 } else { name.len() }));
    let mut depth = 0;
    let is_outside = |c: &char| {
        depth += i32::from("<(".contains(*c));
        let is_outside = depth <= 0;
        depth -= i32::from(">)".contains(*c));
        is_outside
    };
    let plain = String::from_iter(name.chars().filter(is_outside));
    let scopes = Vec::from_iter(
        plain.trim_end_matches(" const").rsplit(' ').next().unwrap_or_default().split("::").filter(|it| !it.is_empty()),
    );
    scopes[scopes.len().saturating_sub(if operator.is_empty() { 2 } else { 1 })..].join("::") + operator
}

/// As [`short_name`], of the function in a site that has no line.
pub fn short_site(site: &str) -> String {
    site.rfind("+0x").map_or(site.into(), |at| short_name(&site[..at]) + &site[at..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_units() {
        assert_eq!([0, 999, 1000, 1024, 30_074_996].map(bytes), ["0 B", "999 B", "0.98 KiB", "1.00 KiB", "28.7 MiB"]);
        assert_eq!([999, 999_600, 12_340_000, 7_260_000_000_000].map(time), ["999 ns", "1.00 ms", "12.3 ms", "2h 01m"]);
        assert_eq!([0, 512, 1 << 21].map(round_bytes), ["0 B", "512 B", "2 MiB"]);
    }
}
