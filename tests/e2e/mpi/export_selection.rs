//! Exporting part of a trace. Windows are placed by the full export's times, so a slow machine changes nothing.

use std::collections::BTreeSet;

use crate::harness::{Recording, Slice, Timeline, commtrace, run, runtimes};

fn phases() -> impl Iterator<Item = (Recording, Timeline)> {
    runtimes().into_iter().map(|mpi| {
        let job = Recording::of(mpi, 3, "phases.c", &[]);
        let full = job.timeline();
        (job, full)
    })
}

/// What identifies the calls that `keep` accepts.
fn calls(timeline: &Timeline, keep: impl Fn(&Slice) -> bool) -> Vec<(u64, &str, i64)> {
    let kept = timeline.category("mpi").filter(|call| keep(call));
    let mut calls: Vec<_> = kept.map(|call| (call.rank, call.name.as_str(), call.end - call.begin)).collect();
    calls.sort();
    calls
}

#[test]
fn ranks_keeps_their_calls_and_the_arrows_between_them() {
    for (job, full) in phases() {
        let part = Timeline::export(&job.trace, &["--ranks", "0,2"]);
        assert!(calls(&part, |_| true) == calls(&full, |call| call.rank != 1));
        part.assert_arrows(&["2 MPI_Sendrecv > 0 MPI_Sendrecv: 4"; 15]);
        assert!(part.counters.keys().all(|(rank, _)| *rank != 1));
    }
}

#[test]
fn a_window_keeps_the_calls_that_overlap_it() {
    for (job, full) in phases() {
        let first = full.category("mpi").map(|call| call.begin).min().unwrap();
        let last = full.category("mpi").map(|call| call.end).max().unwrap();
        // A moment in the pause before a phase.
        let before = |phase| {
            let start = full.category("mpi").find(|call| call.arg("tag") == Some(phase)).unwrap();
            start.begin - 10_000_000
        };
        let (second, third) = (before("2"), before("3"));
        let seconds = |nanoseconds: i64| format!("{:.9}s", nanoseconds as f64 / 1e9);
        let (from, to, tail) = (seconds(second - first), seconds(third - first), seconds(last - third));
        let windows: [(&[&str], _, _, &[u64]); 4] = [
            (&["--from", &from, "--to", &to], second, third, &[2]),
            (&["--to", &from], first, second, &[1]),
            (&["--from", &from], second, last, &[2, 3]),
            (&["--last", &tail], third, last, &[3]),
        ];
        for (options, begin, end, phases) in windows {
            let part = Timeline::export(&job.trace, options);
            let expected = calls(&full, |call| call.end >= begin && call.begin <= end);
            assert!(calls(&part, |_| true) == expected, "{options:?}");
            let tags: BTreeSet<_> = part.arrows.iter().map(|arrow| arrow.message.number("tag")).collect();
            assert_eq!(Vec::from_iter(tags), phases, "{options:?}");
            assert_eq!(part.arrows.len(), 15 * phases.len(), "{options:?}");
        }
    }
}

#[test]
fn above_the_budget_short_calls_merge_and_none_is_lost() {
    for (job, full) in phases() {
        assert_eq!(full.category("summary").count(), 0);
        let part = Timeline::export(&job.trace, &["--max-slices", "500"]);
        assert!(part.slices.len() <= 500, "{} slices", part.slices.len());
        let kept = calls(&part, |_| true);
        let merged: u64 = part.category("summary").map(|summary| summary.number("calls")).sum();
        assert_eq!(kept.len() as u64 + merged, job.report.number("/calls"));

        let shortest = kept.iter().map(|call| call.2).min().unwrap();
        let longer = |call: &Slice| call.end - call.begin > shortest;
        assert!(calls(&part, longer) == calls(&full, longer), "a call was merged although a shorter one was kept");

        let says = |budget| {
            let mut export = commtrace();
            export.args(["export", "--format", "perfetto", "--max-slices", budget, "-o"]);
            run(export.arg(job.trace.dir.with_extension("pftrace")).arg(&job.trace.dir)).succeeded().stderr
        };
        assert!(says("500").contains("--from"), "it does not say how to get a window in full");
        assert!(!says("0").contains("--from"));
    }
}
