//! Long arrays of requests cost a trace what changes in them.

use std::{fs, path::Path};

use serde_json::json;

use crate::harness::{
    Trace,
    evidence::{files, notes_mention, site_of},
    findings::Findings,
    run, runtimes, scratch,
};

fn size(trace: &Trace) -> u64 {
    files(&trace.dir, &["ctrace", "cbuf"]).iter().map(|file| fs::metadata(file).unwrap().len()).sum()
}

/// Message `i` has `1 + i % 4` bytes.
fn bytes(count: u64) -> u64 {
    count / 4 * 10
}

fn record(dir: &Path, runtime: usize, way: &str, count: u64, options: &[&str]) -> Trace {
    let mpi = runtimes()[runtime % runtimes().len()];
    let trace = Trace::at(dir.join(format!("{way}-{count}")));
    let mut job = mpi.launch(1, mpi.compile("survival/lists.c", &["-O2"], dir));
    let options = [&["--no-export", "--layers", "mpi"], options].concat();
    let ran = run(&mut trace.command(&options, job.args([way, &count.to_string()]))).succeeded();
    assert_eq!(ran.stdout, format!("{count}\n"));
    trace
}

/// The runtimes take turns, since their own passes over the array are most of the time.
fn assert_linear(first_runtime: usize, ways: &[&str]) {
    let dir = scratch();
    for (runtime, way) in (first_runtime..).zip(ways) {
        let [small, large] = [3_000, 30_000].map(|count| {
            let trace = record(dir.path(), runtime, way, count, &[]);
            let report = trace.report();
            assert_eq!(report.matching(), [count, 0, 0, 0], "{way}");
            assert_eq!(report.function("MPI_Irecv"), (count, bytes(count)), "{way}");
            assert_eq!(Findings::of(&trace.dir).kinds(), [""; 0], "{way}");
            size(&trace)
        });
        println!("{way}: {small} and {large} bytes");
        assert!(large < 12 * small && large < 30_000 * 150, "{way}: {small} and {large} bytes");
    }
}

#[test]
fn every_wait_makes_a_trace_that_is_linear_in_its_requests() {
    assert_linear(0, &["Wait", "Waitall", "Waitany", "Waitsome"]);
}

#[test]
fn every_test_makes_a_trace_that_is_linear_in_its_requests() {
    assert_linear(1, &["Test", "Testall", "Testany", "Testsome"]);
}

#[test]
fn an_array_that_shrinks_makes_a_linear_trace() {
    assert_linear(0, &["closing_gaps", "swapping"]);
}

#[test]
fn polls_of_long_lists_that_alternate_are_only_counted() {
    let dir = scratch();
    let [polling, plain] = ["alternating", "Waitall"].map(|way| record(dir.path(), 0, way, 3_000, &[]));
    assert_eq!(polling.report().function("MPI_Testall"), (30_000, 0));
    assert!(size(&polling) < size(&plain) + 30_000, "{} and {}", size(&polling), size(&plain));
}

#[test]
fn one_large_wait_stays_under_the_size_cap() {
    let dir = scratch();
    let trace = record(dir.path(), 0, "Waitall", 200_000, &["--max-size", "1m"]);
    assert!(size(&trace) <= 1 << 20, "{}", size(&trace));
    let report = trace.report();
    assert_eq!([report.function("MPI_Send"), report.function("MPI_Waitall")], [(200_000, bytes(200_000)), (1, 0)]);
    assert_eq!(report.function("MPI_Irecv"), (200_000, bytes(200_000)));
    assert!(notes_mention(&report, "dropped"), "{}", report.0["notes"]);
}

#[test]
fn a_hang_in_a_long_list_blames_only_whom_that_list_waits_for() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile("survival/lists.c", &["-O0"], dir.path());
    for (way, call) in [("hang", "the last"), ("hang_polling", "hang_polling\")) MPI_Testany")] {
        let trace = Trace::at(dir.path().join(way));
        let options = ["--no-export", "--hang-timeout", "1300ms", "--kill-on-hang"];
        assert_eq!(run(&mut trace.command(&options, mpi.launch(3, &program).args([way, "6000"]))).code, 124);
        let findings = Findings::of(&trace.dir);
        let finding = findings.at("missing_rank", &site_of("survival/lists.c", call));
        assert_eq!(finding["ranks"], json!([0, 2]), "{finding}");
    }
}
