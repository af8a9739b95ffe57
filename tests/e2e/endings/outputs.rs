//! A job's end leads every output, and nothing that is not known to be clean is shown so.

use std::fs;

use serde_json::json;

use super::{ENDINGS, Expected, SECOND, Watched, text_of, with_exec};
use crate::harness::{
    Trace, commtrace,
    evidence::{column, rows},
    findings::Findings,
    mpi4py_job, repository, run, runtimes, scratch,
};

#[test]
fn a_hang_is_the_verdict_everywhere_and_open_calls_last_to_the_end() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, program) = (Trace::at(dir.path().join("trace")), mpi.compile(ENDINGS, &[], dir.path()));
    let mut job = Watched::start(with_exec(mpi.launcher(), 3, &trace.dir).arg(&program).arg("asleep"), &trace.dir);
    job.wait_until_stalled(4);
    job.kill();
    run(&mut trace.command(&["--no-export", "--append"], mpi.launch(3, &program).arg("none"))).succeeded();

    let report = trace.report();
    let stuck = rows(&report, "functions").iter().find(|it| it["name"] == "MPI_Allreduce").unwrap();
    // The last pulse may be half a second before the kill.
    assert!(report.number("/duration_ns") > 3 * SECOND && stuck["time_ns"].as_u64() > Some(6 * SECOND), "{}", report.0);
    assert_eq!([&report.0["efficiency"], &report.0["healthy"]], [&json!(null), &json!(false)]);
    assert_eq!(column(&report, "findings", "kind"), json!(["hang"]));

    let (page, cause) = (dir.path().join("page.html"), "Rank 2 never arrived: sleeping");
    run(commtrace().args(["report", "--html"]).arg(&page).arg(&trace.dir)).succeeded();
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("The job hung") && page.contains(cause) && page.contains(r#""attempt":1,"attempts":2"#));
    for verb in ["report", "check"] {
        let text = text_of(verb, &trace.dir);
        assert!(
            ["The job hung", cause, "ttempt 1 of 2"].iter().all(|it| text.contains(it)) && !text.contains("Efficiency"),
            "{text}"
        );
    }
    assert!(text_of("status", &trace.dir).starts_with("3 ranks, ended (attempt 2 of 2)"));
    let query =
        "SELECT name, EXTRACT_ARG(arg_set_id, 'debug.attempt') AS attempt FROM slice WHERE category = 'outcome'";
    assert_eq!(trace.sql(&[], &[query]), [[json!({"name": "hung", "attempt": "1 of 2"})]]);
}

#[test]
fn an_error_after_finalize_is_a_failure() {
    let (dir, mpi) = (scratch(), runtimes()[1]);
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(3, mpi.compile(ENDINGS, &[], dir.path())).arg("fails_later"));
    Expected { outcome: "failed", error: None }.assert(&trace.dir, "");
    let text = text_of("check", &trace.dir);
    assert!(
        text.starts_with("The job failed. Rank 2 exited with status 3 after MPI_Finalize")
            && !text.contains("Nothing wrong"),
        "{text}"
    );
}

#[test]
fn a_long_job_with_a_lost_message_is_not_called_healthy() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), mpi.launch(1, mpi.compile(ENDINGS, &[], dir.path())));
    let summary = run(&mut trace.command(&[], job.args(["loses_message", "600000"]))).succeeded().stderr;
    let summary = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(trace.report().number("/calls") > 1_000_000 && !summary.contains("healthy"), "{summary}");
    assert!(summary.contains("Error: unmatched_message") && summary.contains("were not looked for"), "{summary}");
}

#[test]
fn the_child_of_a_failed_spawn_belongs_to_its_parents_attempt() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    assert_ne!(trace.record(mpi.launch(2, mpi.compile(ENDINGS, &[], dir.path())).arg("failed_spawn")).code, 0);
    let (report, findings) = (trace.report(), Findings::of(&trace.dir).0);
    assert_eq!(
        (column(&report, "attempts", "ranks"), &findings["outcome"]),
        (json!([3]), &json!("failed")),
        "{findings:#}"
    );
    assert!(text_of("report", &trace.dir).contains("in MPI_Comm_spawn"), "{findings:#}");
}

#[test]
fn a_pool_that_sleeps_and_polls_is_not_efficient() {
    let (dir, script) = (scratch(), repository().join("tests/programs/endings/idle_pool.py"));
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi4py_job(runtimes()[0], 3).args(["-m", "mpi4py.futures"]).arg(script)).succeeded();
    let report = trace.report().0;
    assert!(
        report["efficiency"]["parallel"].as_f64() < Some(0.6) && report["findings"][0]["kind"] == "idle",
        "{report:#}"
    );
}
