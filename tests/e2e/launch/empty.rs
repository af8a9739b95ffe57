//! A job that recorded nothing is told the likely reason.

use std::fs;

use super::{RING, any_mpi, run_in};
use crate::harness::{Ran, Trace, compile_without_mpi, run, scratch};

#[track_caller]
fn assert_explained(ran: &Ran, reason: &str) {
    let explanation = ran.stderr.lines().find(|line| line.starts_with("commtrace: the job recorded nothing: "));
    assert!(explanation.is_some_and(|line| line.contains(reason)), "no {reason:?} in {ran:?}");
}

#[test]
fn the_program_is_inspected() {
    for (flags, reason) in [
        (&[][..], "./plain is not linked to MPI, UCX, NCCL or the like, so it probably made no call"),
        (&["-static"], "./plain is statically linked"),
        (&["-DOWN_MPI"], "./plain has MPI linked in statically"),
    ] {
        let dir = scratch();
        compile_without_mpi("launch/plain.c", flags, dir.path());
        let ran = Trace::at(dir.path().join("trace")).record(any_mpi().launch(2, "./plain").current_dir(&dir));
        assert_explained(&ran.succeeded(), reason);
    }
}

#[test]
fn settings_that_leave_nothing_are_named() {
    let (dir, mpi) = (scratch(), any_mpi());
    let job = mpi.launch(2, mpi.compile(RING, &[], dir.path()));
    let trace = Trace::at(dir.path().join("trace"));
    assert_explained(&run(&mut trace.command(&["--layers", "none"], &job)).succeeded(), "--layers is none");
    assert_explained(&run(&mut trace.command(&["--ranks", "2-7"], &job)).succeeded(), "--ranks 2-7");
}

#[test]
fn an_unwritable_directory_is_named_and_the_job_still_runs() {
    let (dir, mpi) = (scratch(), any_mpi());
    fs::write(dir.path().join("file"), "").unwrap();
    let ran = Trace::at(dir.path().join("file/trace")).record(&mpi.launch(2, mpi.compile(RING, &[], dir.path())));
    assert_eq!(ran.stdout.lines().count(), 2);
    assert_explained(&ran.succeeded(), "file/trace cannot be written");
}

#[test]
fn a_dropped_preload_is_suspected_and_an_earlier_attempt_does_not_hide_it() {
    let (dir, mpi) = (scratch(), any_mpi());
    let ring = mpi.compile(RING, &[], dir.path());
    let trace = Trace::at(dir.path().join("trace"));
    assert_eq!(trace.record(&mpi.launch(2, &ring)).succeeded().stderr, "");
    let ran = run(&mut trace.command(&["--append"], mpi.launch(2, "env").arg("--unset=LD_PRELOAD").arg(&ring)));
    assert_explained(&ran.succeeded(), "LD_PRELOAD was not forwarded");
}

#[test]
fn a_job_that_failed_at_once_leaves_no_default_directory() {
    let dir = scratch();
    assert_explained(&run(&mut run_in(dir.path(), &["false"])), "failed before its first communication call");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
