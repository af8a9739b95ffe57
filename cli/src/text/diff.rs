//! The largest changes between two runs.

use std::collections::BTreeSet;

use commtrace_analyzer::{
    Diff,
    diff::{Change, StepChange},
    report::Cost,
    units::{bytes, count, percent, round_bytes, time},
};

use super::{Style, paragraph, table};

const MAX_ROWS: usize = 5;

fn signed(change: i64, unit: fn(u64) -> String) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, unit(change.unsigned_abs()))
}

fn change_cell<K, V>(row: &Change<K, V>, unit: fn(u64) -> String) -> String {
    format!("{}{}", signed(row.change, unit), if row.is_noise == Some(true) { " (noise)" } else { "" })
}

fn from_to(a: u64, b: u64, unit: fn(u64) -> String) -> String {
    if a == b { unit(a) } else { format!("{} → {}", unit(a), unit(b)) }
}

fn section<K, V>(heading: [&str; 4], rows: &[Change<K, V>], cells: impl Fn(&Change<K, V>) -> [String; 4]) -> String {
    let shown = rows.iter().take(MAX_ROWS).map(cells).map(|[name, a, b, c]| vec![format!("  {name}"), a, b, c]);
    let more = rows.len().checked_sub(MAX_ROWS + 1).map_or(String::new(), |more| format!("  and {} more\n", more + 1));
    let lines = table("{:<}  {:>}  {:>}  {:>}", std::iter::once(heading.map(String::from).to_vec()).chain(shown));
    if rows.is_empty() { String::new() } else { format!("\n{lines}{more}") }
}

fn cost_cells<K>(name: String, row @ Change { a, b, .. }: &Change<K, Cost>) -> [String; 4] {
    [name, change_cell(row, time), from_to(a.time_ns, b.time_ns, time), from_to(a.calls, b.calls, count)]
}

/// `unit` is what is compared on each side, such as "'s step".
fn pace(change: f64, unit: &str) -> String {
    match change {
        0.0 => format!("B{unit} takes as long as A{unit}"),
        _ => format!(
            "B{unit} takes {} {} than A{unit}",
            percent(change.abs()),
            if change > 0.0 { "longer" } else { "less time" }
        ),
    }
}

fn beside_noise(diff: &Diff, change: Option<f64>, noise: Option<f64>) -> String {
    change.zip(noise).map_or(String::new(), |(change, noise)| {
        let verdict = if change.abs() <= noise { "That is within" } else { "That is beyond" };
        format!(" {verdict} the noise of {} between these {} and {} runs.", percent(noise), diff.a.runs, diff.b.runs)
    })
}

pub fn render(diff: &Diff) -> String {
    let Diff { a, b, .. } = diff;
    let whole = diff.change.map_or("A does not communicate".into(), |change| pace(change, ""));
    let (times, noise) = (from_to(a.active_ns, b.active_ns, time), beside_noise(diff, diff.change, diff.noise));
    let mut text = paragraph("", &format!("{whole}: {times}, start-up and shutdown aside.{noise}"));
    if let Some(StepChange { a, b, change, noise }) = &diff.steps {
        let (times, counts) = (from_to(a.mean_ns, b.mean_ns, time), from_to(a.count, b.count, count));
        let tables = match diff.per_step {
            _ if a.count == b.count => "",
            true => " The tables are of as many steps as A has.",
            false => " Give --per-step to compare the tables by step too.",
        };
        let noise = beside_noise(diff, Some(*change), *noise);
        let steps = paragraph("", &format!("{}: {times}, in {counts} steps.{noise}{tables}", pace(*change, "'s step")));
        // Of runs of different lengths, the steps say more.
        text = if a.count == b.count { text + &steps } else { steps + &text };
    }
    text += &(paragraph("A: ", &a.verdict) + &paragraph("B: ", &b.verdict));
    if !diff.settings.is_empty() {
        let values = |values: &BTreeSet<String>| Vec::from_iter(values.iter().cloned()).join(" or ");
        let rows = diff
            .settings
            .iter()
            .map(|it| vec![format!("  {}", it.name), format!("{} → {}", values(&it.a), values(&it.b))]);
        text += &format!("\nSettings that differ\n{}", table("{:<}  {:<}", rows));
    }
    text += &section(["Functions, over all ranks", "change", "time", "calls"], &diff.functions, |row| {
        cost_cells(row.key.name.clone(), row)
    });
    text += &section(["Call sites", "change", "time", "calls"], &diff.sites, |row| {
        cost_cells(format!("{} {}", row.key.function, Style::default().site(&row.key.site, 30)), row)
    });
    if diff.paths.iter().take(MAX_ROWS).any(|row| row.key.caller.is_some()) {
        text += &section(["Call paths", "change", "time", "calls"], &diff.paths, |row| {
            let frame = row.key.caller.as_ref().or(row.key.path.first()).map(|it| Style::default().frame(it, 30));
            cost_cells(format!("{} {}", row.key.function, frame.unwrap_or_default()), row)
        });
    }
    text +=
        &section(["Message sizes", "change", "bytes", "messages"], &diff.sizes, |row @ Change { key, a, b, .. }| {
            let name = format!("{} from {}", key.layer.to_uppercase(), round_bytes(key.min_bytes));
            [name, change_cell(row, bytes), from_to(a.bytes, b.bytes, bytes), from_to(a.count, b.count, count)]
        });
    text += &section(["Ranks", "change", "computing", "waiting"], &diff.ranks, |row @ Change { key, a, b, .. }| {
        let [computing, waiting] =
            [(a.computing_ns, b.computing_ns), (a.waiting_ns, b.waiting_ns)].map(|(a, b)| from_to(a, b, time));
        [format!("rank {}", key.rank), change_cell(row, time), computing, waiting]
    });
    text += &section(
        ["Root causes of waiting", "change", "cost", ""],
        &diff.root_causes,
        |row @ Change { key, a, b, .. }| {
            let name = format!(
                "rank {} {} {}",
                key.rank,
                if key.inside_call { "inside" } else { "before" },
                Style::default().site(&key.site, 40)
            );
            [name, change_cell(row, time), from_to(a.cost_ns, b.cost_ns, time), String::new()]
        },
    );
    let notes: String = diff.notes.iter().map(|note| paragraph("Note: ", note)).collect();
    if notes.is_empty() { text } else { format!("{text}\n{notes}") }
}
