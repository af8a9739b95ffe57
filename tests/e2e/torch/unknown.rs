//! What is not recorded is left alone, and the report says so.

use std::process::Command;

use super::{python, torchrun};
use crate::harness::{
    Recording, Trace,
    cache::compiled,
    conda_root,
    evidence::{notes_mention, warnings},
    run, scratch,
};

#[test]
#[ignore = "it needs an old PyTorch; scripts/test-extended runs it"]
fn a_build_that_cannot_be_proven_is_left_alone() {
    let (dir, job) = (scratch(), torchrun(&conda_root().unwrap().join("torch-unknown/bin/python"), "plain.py"));
    let trace = Trace::at(dir.path().join("trace"));
    let ran = run(&mut trace.command(&[], &job)).succeeded();
    // Two samples of 1 on one rank, and two of 2 on the other.
    assert_eq!(ran.stdout, "gradient 3.0\n".repeat(2));
    assert!(matches!(warnings(&ran)[..], [first, _] if first.contains("this PyTorch is left alone")), "{ran:?}");
    let report = trace.report();
    assert!(notes_mention(&report, "This build of PyTorch is not known"), "{}", report.0);
    assert_eq!((report.function("all_reduce"), &report.0["healthy"]), ((0, 0), &false.into()), "{}", report.0);
}

#[test]
fn nvshmem_is_mentioned() {
    let library = compiled(Command::new("gcc").args(["-shared", "-x", "c", "/dev/null"]), "libnvshmem_host.so.3");
    let recording = Recording::of_job("NVSHMEM".into(), |_| {
        let mut job = torchrun(&python(), "plain.py");
        job.arg(library);
        job
    });
    assert!(notes_mention(&recording.report, "has loaded NVSHMEM"));
}
