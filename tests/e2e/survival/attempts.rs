//! Jobs that share a directory are told apart, with no help from `commtrace run`.

use std::{path::Path, process::Command};

use serde_json::json;

use crate::harness::{
    Mpi, Trace,
    background::Background,
    evidence::{column, preloaded, read_report, report_command, sizes_of_arrows},
    run, runtimes, scratch,
};

fn job(mpi: Mpi, trace: &Trace, program: &Path, arguments: &[&str]) -> Command {
    let mut job = mpi.launcher();
    job.args(["-n", "2"]).args(preloaded(&trace.dir, program)).args(arguments);
    job
}

/// Each attempt's messages that were matched, unmatched either way, and unknown.
fn matching_by_attempt(trace: &Trace) -> Vec<[u64; 4]> {
    let numbers = column(&trace.report(), "attempts", "number");
    let read = |number: String| read_report(report_command(&[&trace.dir]).args(["--attempt", &number])).matching();
    numbers.as_array().unwrap().iter().map(|number| read(number.to_string())).collect()
}

#[test]
fn the_default_is_the_last_attempt_that_failed_or_else_the_last() {
    for mpi in runtimes() {
        println!("{mpi:?}");
        let dir = scratch();
        let program = mpi.compile("survival/numbered.c", &[], dir.path());
        let trace = Trace::at(dir.path().join("trace"));
        let launches: [(&[&str], u64); 4] = [(&["1"], 1), (&["2"], 2), (&["3", "0", "0", "abort"], 3), (&["4"], 3)];
        for (arguments, default) in launches {
            run(&mut job(mpi, &trace, &program, arguments));
            let report = trace.report();
            assert_eq!((report.number("/attempt"), report.matching()), (default, [default, 0, 0, 0]));
        }
        let report = trace.report();
        assert_eq!(column(&report, "attempts", "failed"), json!([false, false, true, false]));
        assert_eq!(column(&report, "attempts", "ranks"), json!([2, 2, 2, 2]));
        assert_eq!(matching_by_attempt(&trace), [1, 2, 3, 4].map(|matched| [matched, 0, 0, 0]));
        assert_eq!(sizes_of_arrows(&trace), [1, 2, 3]);
        assert_eq!(
            trace.sql(
                &["--attempt", "2"],
                &["SELECT COUNT(*) AS n FROM flow JOIN slice ON slice.id = slice_in WHERE category = 'message'"]
            ),
            [[json!({"n": 2})]]
        );

        let refused = run(report_command(&[&trace.dir]).args(["--attempt", "5"]));
        assert_eq!((refused.code, refused.stderr.lines().count()), (2, 1), "{refused:#?}");
    }
}

#[test]
fn jobs_that_run_at_the_same_time_stay_apart() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    let (mut jobs, mut expected) = (Vec::new(), Vec::new());
    for mpi in runtimes() {
        let build = scratch();
        let program = mpi.compile("survival/numbered.c", &[], build.path());
        let commands = [(); 2].map(|()| {
            let messages = expected.len() as u64 + 1;
            expected.push([messages, 0, 0, 0]);
            // Two Open MPI launchers that start together race to create their shared session directory.
            let own = tempfile::tempdir_in(&build).unwrap().keep();
            let mut job = job(mpi, &trace, &program, &[&messages.to_string()]);
            job.env("TMPDIR", own);
            job
        });
        jobs.push((commands, build));
    }
    let running: Vec<_> = jobs.iter_mut().flat_map(|(commands, _)| commands).map(Background::start).collect();
    for mut job in running {
        job.finish().succeeded();
    }
    let mut found = matching_by_attempt(&trace);
    found.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn halves_of_two_jobs_do_not_make_a_whole() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("survival/numbered.c", &[], dir.path());
        let trace = Trace::at(dir.path().join("trace"));
        for rank in ["0", "1"] {
            run(job(mpi, &trace, &program, &["5"]).env("COMMTRACE_RANKS", rank)).succeeded();
        }
        assert_eq!(matching_by_attempt(&trace), [[0, 0, 0, 5]; 2], "{mpi:?}");
    }
}

#[test]
fn a_requeued_job_keeps_its_id_and_is_a_new_attempt() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("survival/numbered.c", &[], dir.path());
        let trace = Trace::at(dir.path().join("trace"));
        for messages in ["1", "2"] {
            run(job(mpi, &trace, &program, &[messages]).env("COMMTRACE_JOB_ID", "night run")).succeeded();
        }
        assert_eq!(column(&trace.report(), "attempts", "job_id"), json!(["night run", "night run"]), "{mpi:?}");
        assert_eq!(matching_by_attempt(&trace), [[1, 0, 0, 0], [2, 0, 0, 0]], "{mpi:?}");
    }
}
