//! Waits, root causes, the critical path, the verdict, and `diff`.

mod diff;
mod hidden;
mod planted;
pub mod prediction;
mod real_codes;
mod simulated;
mod simulator;
mod slow_code;
pub mod steps;
mod stragglers;
mod verdicts;

use serde_json::Value;

use crate::harness::{Report, evidence::rows};

#[track_caller]
fn number(row: &Value, field: &str) -> u64 {
    row[field].as_u64().unwrap_or_else(|| panic!("no {field} in {row}"))
}

/// The sum of a field over the chosen rows of a table.
fn total(report: &Report, table: &str, field: &str, chosen: impl Fn(&Value) -> bool) -> u64 {
    rows(report, table).iter().filter(|row| chosen(row)).map(|row| number(row, field)).sum()
}

fn kinds(report: &Report) -> Vec<&str> {
    rows(report, "findings").iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

fn verdict(report: &Report) -> &str {
    report.0["verdict"].as_str().unwrap()
}
