//! The report's section on steps.

use commtrace_analyzer::{
    report::{SlowStep, StepKind, Steps},
    units::{count, short_name, time},
};

use super::{Style, paragraph, printable};

const MAX_SLOWEST: usize = 3;
const MAX_KINDS: usize = 3;
/// A step is worth a line if it takes this many times the median.
const SLOW: f64 = 1.5;

pub fn section(steps: &Steps, style: Style) -> String {
    let (number, median) = (count(steps.count), time(steps.median_ns));
    let heading = printable(&format!("Steps: {number} of {median} (median), at {}", style.site(&steps.site, 56)));
    let slow = |it: &SlowStep| {
        let rank = it.late_rank.map_or(String::new(), |rank| format!(", with rank {rank} late"));
        let cause = it.cause.as_ref().map_or(String::new(), |it| format!(": {}", it.describe()));
        paragraph(&format!("  Step {} ", it.step), &format!("took {}{rank}{cause}.", time(it.time_ns)))
    };
    let kind = |it: &StepKind| {
        let parts = Vec::from_iter(it.parts.iter().map(|it| short_name(&it.function))).join(", ");
        let place = if it.site == steps.site { String::new() } else { format!(" at {}", style.site(&it.site, 56)) };
        let parts = if parts.is_empty() { parts } else { format!(", with {parts}") };
        paragraph(&format!("  {} steps ", count(it.count)), &format!("of {}{place}{parts}.", time(it.median_ns)))
    };
    let slowest =
        steps.slowest.iter().filter(|it| style.has_all_rows() || it.time_ns as f64 >= SLOW * steps.median_ns as f64);
    let kinds = steps.kinds.iter().take(style.rows_or(MAX_KINDS)).filter(|_| steps.kinds.len() > 1).map(kind);
    let rows = String::from_iter(kinds.chain(slowest.take(style.rows_or(MAX_SLOWEST)).map(slow)));
    format!("{heading}\n{rows}{}", String::from_iter(steps.patterns.iter().map(|it| paragraph("  ", &it.message))))
}
