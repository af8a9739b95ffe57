//! The two programs of docs/tutorial.md, as they stand there.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::harness::{Mpi, Trace, findings::Findings, manual::examples, run, runtimes, scratch};

/// The page's program number `index` as a job of two ranks, and the site of its call to `function`.
fn job_and_site(mpi: Mpi, index: usize, file: &str, function: &str, dir: &Path) -> (Command, String) {
    let (text, source) = (examples("tutorial", "c").remove(index), dir.join(file));
    fs::write(&source, &text).unwrap();
    let line = 1 + text.lines().position(|line| line.contains(function)).unwrap();
    (mpi.launch(2, mpi.compile(source.to_str().unwrap(), &[], dir)), format!("{file}:{line}"))
}

#[test]
fn the_rank_that_computes_longer_is_the_first_root_cause() {
    let dir = scratch();
    let (job, site) = job_and_site(runtimes()[0], 0, "slow.c", "MPI_Allreduce", dir.path());
    let trace = Trace::at(dir.path().join("before"));
    assert_eq!(trace.record(&job).succeeded().stdout, "200 cells\n");
    let report = trace.report();
    let cause = &report.0["root_causes"][0];
    let found = json!([cause["rank"], cause["function"], cause["site"], cause["inside_call"]]);
    assert_eq!(found, json!([1, "MPI_Allreduce", site, false]), "{}", report.0["root_causes"]);
}

#[test]
fn two_ranks_that_both_receive_first_are_a_deadlock() {
    let dir = scratch();
    let (job, site) = job_and_site(runtimes()[0], 1, "hung.c", "MPI_Recv", dir.path());
    let trace = Trace::at(dir.path().join("stuck"));
    let ran = run(&mut trace.command(&["--no-export", "--hang-timeout", "3s", "--kill-on-hang"], &job));
    assert_eq!(ran.code, 124, "{}", ran.stderr);
    let findings = Findings::of(&trace.dir);
    assert_eq!(findings.kinds(), ["deadlock"]);
    assert_eq!(findings.at("deadlock", &site)["culprits"], json!([0, 1]));
}
