//! Unwinding and sampling neither harm the job nor keep its data.

use std::fs;

use super::paths_of;
use crate::harness::{
    Recording,
    evidence::{files, notes_mention, rows},
    runtimes,
};

fn odd_stacks(mode: &str) -> Recording {
    let mpi = runtimes()[0];
    Recording::of_job(mode.into(), |dir| {
        let mut job = mpi.launch(1, mpi.compile("paths/odd_stacks.c", &["-fomit-frame-pointer"], dir));
        job.arg(mode);
        job
    })
}

#[test]
fn wrong_unwind_information_gives_a_shorter_path() {
    for mode in ["wrong", "context"] {
        assert_eq!(paths_of(&odd_stacks(mode).report, "MPI_Barrier"), [["work_and_meet", "with_wrong_rule"]], "{mode}");
    }
}

#[test]
fn a_stacks_contents_never_reach_the_trace() {
    let job = odd_stacks("secret");
    assert_eq!(paths_of(&job.report, "MPI_Barrier"), [["work_and_meet", "with_secret"]]);
    assert!(!notes_mention(&job.report, "not sampled"), "{}", job.report.0["notes"]);
    let samples = "SELECT DISTINCT name FROM stack_profile_frame WHERE name GLOB '0x*'";
    let word = format!("{:#x}", u64::from_le_bytes(*b"S3CR3T\0\0"));
    assert!(job.trace.sql(&[], &[samples])[0].iter().all(|row| row["name"] != word));
    for file in files(&job.trace.dir, &["ctrace"]) {
        assert!(!fs::read(file).unwrap().windows(6).any(|bytes| bytes == b"S3CR3T"));
    }
}

#[test]
fn a_very_deep_path_keeps_its_innermost_frames() {
    assert_eq!(paths_of(&odd_stacks("deep").report, "MPI_Barrier"), [["branch"; 128]]);
}

#[test]
fn past_the_limit_on_paths_calls_keep_their_sites() {
    let mpi = runtimes()[0];
    let dir = crate::harness::scratch();
    let trace = crate::harness::Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(1, mpi.compile("paths/odd_stacks.c", &[], dir.path())).arg("many")).succeeded();
    let report = trace.report();
    assert_eq!((report.function("MPI_Barrier").0, rows(&report, "sites").len()), (100_000, 3));
    let lengths = Vec::from_iter(paths_of(&report, "MPI_Barrier").iter().map(Vec::len));
    assert!(lengths.len() < 1 << 15 && lengths.contains(&1) && lengths.contains(&19), "{} paths", lengths.len());
}

#[test]
fn a_child_that_is_forked_while_its_parent_is_sampled_can_load_a_library() {
    assert_eq!(odd_stacks("forks").report.function("MPI_Barrier").0, 600);
}
