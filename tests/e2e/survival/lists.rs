//! Long arrays of requests cost a trace what changes in them.

use std::{fs, path::Path};

use serde_json::json;

use crate::harness::{
    Mpi, Trace,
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

fn record(dir: &Path, mpi: Mpi, way: &str, count: u64, options: &[&str]) -> Trace {
    let trace = Trace::at(dir.join(format!("{way}-{count}-{mpi:?}")));
    let mut job = mpi.launch(1, mpi.compile("survival/lists.c", &["-O2"], dir));
    let options = [&["--no-export", "--layers", "mpi"], options].concat();
    let ran = run(&mut trace.command(&options, job.args([way, &count.to_string()]))).succeeded();
    assert_eq!(ran.stdout, format!("{count}\n"));
    trace
}

const WAITS: [&str; 4] = ["Wait", "Waitall", "Waitany", "Waitsome"];
const TESTS: [&str; 4] = ["Test", "Testall", "Testany", "Testsome"];
const SHRINKING: [&str; 2] = ["closing_gaps", "swapping"];

/// Returns the trace's size.
fn drain(dir: &Path, mpi: Mpi, way: &str, count: u64) -> u64 {
    let trace = record(dir, mpi, way, count, &[]);
    let report = trace.report();
    assert_eq!(report.matching(), [count, 0, 0, 0], "{way} on {mpi:?}");
    assert_eq!(report.function("MPI_Irecv"), (count, bytes(count)), "{way} on {mpi:?}");
    assert_eq!(Findings::of(&trace.dir).kinds(), [""; 0], "{way} on {mpi:?}");
    size(&trace)
}

/// MPICH's own passes over 30,000 requests take minutes.
fn assert_linear(ways: &[&str]) {
    let dir = scratch();
    for way in ways {
        let [small, large] = [3_000, 30_000].map(|count| drain(dir.path(), Mpi::OpenMpi4, way, count));
        assert!(large < 12 * small && large < 30_000 * 100, "{way}: {small} and {large} bytes");
    }
}

#[test]
fn size_is_linear_for_every_wait() {
    assert_linear(&WAITS);
}

#[test]
fn size_is_linear_for_every_test() {
    assert_linear(&TESTS);
}

#[test]
fn size_is_linear_for_an_array_that_shrinks() {
    assert_linear(&SHRINKING);
}

#[test]
fn each_runtimes_long_lists_are_read_right() {
    let dir = scratch();
    for mpi in runtimes().into_iter().filter(|&mpi| mpi != Mpi::OpenMpi4) {
        for way in [&WAITS[1..], &TESTS[1..], &SHRINKING].concat() {
            assert!(drain(dir.path(), mpi, way, 1_000) < 1_000 * 200, "{way} on {mpi:?}");
        }
    }
}

#[test]
fn polls_of_long_lists_that_alternate_are_only_counted() {
    let dir = scratch();
    let [polling, plain] = ["alternating", "Waitall"].map(|way| record(dir.path(), Mpi::OpenMpi4, way, 3_000, &[]));
    assert_eq!(polling.report().function("MPI_Testall"), (30_000, 0));
    assert!(size(&polling) < size(&plain) + 30_000, "{} and {}", size(&polling), size(&plain));
}

#[test]
fn one_large_wait_stays_under_the_size_cap() {
    let dir = scratch();
    let trace = record(dir.path(), Mpi::OpenMpi4, "Waitall", 200_000, &["--max-size", "1m"]);
    assert!(size(&trace) <= 1 << 20, "{}", size(&trace));
    let report = trace.report();
    assert_eq!([report.function("MPI_Send"), report.function("MPI_Waitall")], [(200_000, bytes(200_000)), (1, 0)]);
    for said in ["size cap dropped", "bytes that they received may be missing"] {
        assert!(notes_mention(&report, said), "{}", report.0["notes"]);
    }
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
