//! Correct programs that look like faulty ones.

use serde_json::Value;

use crate::harness::{Trace, background::Background, commtrace, findings::Findings, run, runtimes, scratch};

const LEGAL: &str = "check/legal.c";

#[test]
fn order_that_the_graph_has_no_edge_for_is_no_conflict() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile(LEGAL, &[], dir.path());
        for (name, kinds, is_skipped) in [
            ("requests", &[][..], false),
            ("flag", &[], true),
            ("meetings", &[], true),
            ("race", &["memory_conflict"], false),
            ("types", &[], false),
        ] {
            let trace = Trace::at(dir.path().join(name));
            trace.record(mpi.launch(3, &program).arg(name)).succeeded();
            let findings = Findings::of(&trace.dir);
            assert_eq!(
                (&findings.kinds()[..], findings.skipped() > 0),
                (kinds, is_skipped),
                "{name} on {mpi:?}: {:#}",
                findings.0
            );
        }
    }
}

#[test]
fn a_receive_that_stays_posted_conflicts_with_a_much_later_send() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(3, mpi.compile(LEGAL, &[], dir.path())).arg("overlap")).succeeded();
    assert_eq!(Findings::of(&trace.dir).kinds(), ["memory_conflict"]);
}

#[test]
fn ranks_that_work_while_they_poll_or_listen_are_not_hung() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile(LEGAL, &[], dir.path());
    for name in ["glances", "listener"] {
        let (trace, options) =
            (Trace::at(dir.path().join(name)), ["--no-export", "--hang-timeout", "700ms", "--kill-on-hang"]);
        let ran = run(&mut trace.command(&options, mpi.launch(3, &program).arg(name)));
        assert_eq!((ran.code, ran.stderr.as_str()), (0, ""), "{name}");
    }
}

#[test]
fn a_running_job_with_a_free_thread_on_each_rank_is_in_no_deadlock() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), mpi.launch(3, mpi.compile(LEGAL, &[], dir.path())));
    let mut job = Background::start(&mut trace.command(&["--no-export"], job.arg("receiver")));
    job.wait_for("a standstill", || {
        let status: Value =
            serde_json::from_str(&run(commtrace().args(["status", "--json"]).arg(&trace.dir)).stdout).ok()?;
        (status["ranks"][0]["call"] == "MPI_Recv" && status["stalled_ns"].as_u64()? > 1_500_000_000).then_some(())
    });
    assert_eq!(Findings::of(&trace.dir).kinds(), [""; 0]);
}

#[test]
fn their_likes_that_hang_get_the_right_finding_and_no_other() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile(LEGAL, &[], dir.path());
    for (name, kind) in [("delegate", "deadlock"), ("crowd", "missing_rank")] {
        let (trace, options) =
            (Trace::at(dir.path().join(name)), ["--no-export", "--hang-timeout", "1300ms", "--kill-on-hang"]);
        assert_eq!(run(&mut trace.command(&options, mpi.launch(3, &program).arg(name))).code, 124);
        assert_eq!(Findings::of(&trace.dir).kinds(), [kind]);
    }
}
