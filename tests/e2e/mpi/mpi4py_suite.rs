//! mpi4py's own tests, which call nearly all of MPI, with wrong arguments too.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::harness::{Mpi, Trace, findings::Findings, mpi4py_job, mpi4py_tests, run, runtimes_with, scratch};

const RANKS: usize = 2;

/// Runs the suite with each rank's log in a file of its own.
const MAIN: &str = "
import os, runpy, sys
rank = os.environ.get('OMPI_COMM_WORLD_RANK') or os.environ['PMI_RANK']
sys.stderr = open('log.' + rank, 'w', buffering=1)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name='__main__')
";

fn suite(mpi: Mpi, dir: &Path) -> Command {
    let mut job = mpi4py_job(mpi, RANKS);
    job.args(["-c", MAIN]).arg(mpi4py_tests().join("main.py")).args(["--verbose", "--no-numpy"]);
    // The first hangs now and then untraced, and the second listens beyond loopback.
    job.args(["-e", "test_spawn", "-e", "test_dynproc"]);
    // It makes communicators with `MPIX_Comm_shrink`, an extension that is not traced.
    job.args(["-e", "test_ulfm"]);
    if mpi == Mpi::Mpich4 {
        // Hangs untraced.
        job.args(["-e", "test_util_sync"]);
    }
    job.current_dir(dir).env("TMPDIR", dir);
    job
}

/// Each rank's lines of the form `testName (module.Class.testName) ... ok`.
fn verdicts(dir: &Path) -> Vec<String> {
    let mut verdicts = Vec::new();
    for rank in 0..RANKS {
        let log = fs::read_to_string(dir.join(format!("log.{rank}"))).unwrap();
        assert!(log.contains("\nRan "), "rank {rank} stopped at {:?}", log.lines().last());
        verdicts.extend(log.lines().filter(|line| line.contains(" ... ")).map(|line| format!("{rank}: {line}")));
    }
    verdicts
}

#[test]
fn verdicts_are_the_same_traced_and_untraced() {
    // It takes a minute on each, so each ABI has one turn.
    for mpi in runtimes_with(|mpi| !matches!(mpi, Mpi::OpenMpi5 | Mpi::Mpich5)) {
        let (plain_dir, traced_dir) = (scratch(), scratch());
        let trace = Trace::at(traced_dir.path().join("trace"));
        let plain = run(&mut suite(mpi, plain_dir.path()));
        let expected = verdicts(plain_dir.path());
        assert!(expected.iter().filter(|line| line.ends_with(" ok")).count() > 1000 * RANKS, "{mpi:?}: {plain:?}");

        let traced = trace.record(&suite(mpi, traced_dir.path()));
        let found = verdicts(traced_dir.path());
        let changed: Vec<_> = expected.iter().zip(&found).filter(|(expected, found)| expected != found).collect();
        assert!(changed.is_empty(), "{mpi:?}: {changed:#?}");
        assert_eq!((found.len(), traced.code), (expected.len(), plain.code), "{mpi:?}: {}", traced.stderr);

        let report = trace.report();
        println!("{mpi:?}: {:?} {}", report.matching(), report.0["notes"]);
        assert_eq!(report.number("/ranks"), RANKS as u64, "{mpi:?}");
        assert_eq!(report.number("/undecoded_calls"), 0, "{mpi:?}");
        let [matched, unmatched_sends, unmatched_receives, _] = report.matching();
        assert!(matched > 1000, "{mpi:?}: {matched}");
        assert_eq!([unmatched_sends, unmatched_receives], [0, 0], "{mpi:?}");

        // One test sends the bytes of a string, and receives them as `unsigned`. All others handle their errors.
        let findings = Findings::of(&trace.dir);
        let is_true = |it: &Value| it["kind"] == "type_mismatch" && it["sites"] == json!(["test_msgspec.py:189"]);
        let false_errors = Vec::from_iter(findings.errors().filter(|it| !is_true(it)).map(|it| &it["message"]));
        assert!(false_errors.is_empty(), "{mpi:?}: {false_errors:#?}");
    }
}
