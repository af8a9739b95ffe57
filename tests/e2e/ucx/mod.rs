//! UCX, and OpenSHMEM and UCC above it. Expected values follow from each program's design, or from UCX's own account.

mod beneath_mpi;
mod gaps;
mod loading;
mod plain;
mod protocols;
mod shmem;
mod tune;
mod ucc;

use crate::harness::{Counts, Report, evidence::rows};

/// Messages that were matched, sent but not received, received but not sent, ambiguous, and of unknown fate.
fn fates(report: &Report) -> [u64; 5] {
    ["matched", "unmatched_sends", "unmatched_receives", "ambiguous", "unknown"]
        .map(|key| report.number(&format!("/messages/ucx/{key}")))
}

#[track_caller]
fn assert_counts(report: &Report, expected: &[Counts]) {
    for &(name, calls, bytes) in expected {
        assert_eq!(report.function(name), (calls, bytes), "{name}");
    }
}

/// A layer's one-sided accesses, each as `0 put 1: count, bytes`.
fn accesses(report: &Report, layer: &str) -> Vec<String> {
    let rows = rows(report, "accesses").iter().filter(|row| row["layer"] == layer);
    rows.map(|row| {
        format!(
            "{} {} {}: {}, {}",
            row["origin"],
            row["kind"].as_str().unwrap(),
            row["target"],
            row["count"],
            row["bytes"]
        )
    })
    .collect()
}

fn findings(report: &Report) -> Vec<&str> {
    let hints = rows(report, "findings").iter().filter(|finding| finding["time_ns"].is_null());
    hints.map(|finding| finding["kind"].as_str().unwrap()).collect()
}
