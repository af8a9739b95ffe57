//! Jobs that hang or fail, each with the rank that its design puts at fault.

use std::path::Path;

use serde_json::json;

use super::{ENDINGS, Expected, HIDING_DEATH, KILLING, Watched, site, status, text_of, with_exec};
use crate::harness::{
    Mpi, Trace,
    evidence::site_of,
    findings::Findings,
    mpi4py_job, repository, run, runtimes, scratch,
    standin::{Library, launch, torchrun},
    ucx,
};

/// A scenario, the kind of its finding, its culprits, the mark of a line that it names, and words of its message.
type Case = (&'static str, &'static str, &'static [u32], &'static str, &'static str);

const HANGS: [Case; 5] = [
    ("asleep", "missing_rank", &[2], "sum", "Rank 2 never arrived: sleeping"),
    ("frozen", "stalled_rank", &[2], "sum", "Rank 2 froze in MPI_Allreduce"),
    ("heartbeat", "deadlock", &[0, 1, 2], "heartbeat", "wait for each other"),
    ("slow_polls", "deadlock", &[0, 1, 2], "slow_polls", "waits in MPI_Iprobe"),
    ("stopped", "stalled_rank", &[2], "sum", "Rank 2 "),
];

#[track_caller]
fn assert_hung(dir: &Path, &(name, kind, culprits, mark, words): &Case, label: &str) {
    let label = format!("{name} {label}");
    let findings = Expected { outcome: "hung", error: Some((kind, culprits)) }.assert(dir, &label);
    // A launcher wakes a stopped rank to end it, and the job may then get further.
    let finding =
        if name == "stopped" && !label.contains("live") { &findings.all()[0] } else { findings.at(kind, &site(mark)) };
    assert!(finding["message"].as_str().unwrap().contains(words), "{label}: {:#}", findings.0);
}

/// Live, and then after `SIGKILL` from outside.
fn under_exec(mpi: Mpi, storage: &str, cases: &[Case]) {
    let dir = scratch();
    let program = mpi.compile(ENDINGS, &[], dir.path());
    for case in cases {
        let trace = dir.path().join(case.0);
        let mut job = with_exec(mpi.launcher(), 3, &trace);
        job.arg(&program).arg(case.0).env("COMMTRACE_STORAGE", storage).current_dir(dir.path());
        let mut job = Watched::start(&mut job, &trace);
        job.wait_until_stalled(if case.0 == "stopped" { 5 } else { 4 });
        assert_hung(&trace, case, &format!("live on {mpi:?}"));
        job.kill();
        assert_hung(&trace, case, &format!("dead on {mpi:?}"));
    }
}

fn under_run(mpi: Mpi, storage: &str, cases: &[Case]) {
    let dir = scratch();
    let program = mpi.compile(ENDINGS, &[], dir.path());
    for case in cases {
        let (trace, mut job) = (Trace::at(dir.path().join(case.0)), mpi.launch(3, &program));
        job.arg(case.0).env("COMMTRACE_STORAGE", storage).current_dir(dir.path());
        let ran = run(&mut trace.command(&KILLING, &job));
        assert!(ran.code == 124 && ran.stderr.contains(&format!("Error: {}", case.1)), "{ran:?}");
        assert_hung(&trace.dir, case, &format!("on {mpi:?}"));
    }
}

#[test]
fn under_exec_on_open_mpi_with_a_local_disk() {
    under_exec(runtimes()[0], "local", &HANGS);
}

#[test]
fn under_exec_on_mpich_with_a_network_disk() {
    under_exec(runtimes()[1], "network", &HANGS);
}

#[test]
fn under_run_on_open_mpi_with_a_network_disk() {
    under_run(runtimes()[0], "network", &HANGS);
}

#[test]
fn under_run_on_mpich_with_a_local_disk() {
    under_run(runtimes()[1], "local", &HANGS);
}

#[test]
#[ignore = "the other half of the table; scripts/test-endings runs it"]
fn with_the_other_disks() {
    under_exec(runtimes()[0], "network", &HANGS);
    under_exec(runtimes()[1], "local", &HANGS);
    under_run(runtimes()[0], "local", &HANGS);
    under_run(runtimes()[1], "network", &HANGS);
}

#[test]
fn in_file_io_and_in_the_making_of_a_communicator() {
    let cases =
        ["file", "subgroup", "bridge"].map(|name| (name, "missing_rank", &[2][..], name, "Rank 2 never arrived"));
    runtimes().into_iter().for_each(|mpi| under_run(mpi, "local", &cases));
}

#[test]
fn in_file_io_at_the_end_of_a_long_trace() {
    under_run(runtimes()[0], "local", &[("late_file", "missing_rank", &[2], "file", "Rank 2 never arrived")]);
}

#[test]
fn with_no_culprit_it_is_still_a_hang_and_a_mismatch_is_contradicted_by_no_note() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    under_run(mpi, "local", &[("inside_library", "hang", &[], "inside_library", "No rank holds them back")]);
    let trace = Trace::at(dir.path().join("trace"));
    run(&mut trace.command(&KILLING, mpi.launch(3, mpi.compile(ENDINGS, &[], dir.path())).arg("partly_created")));
    let findings = Expected { outcome: "hung", error: Some(("collective_mismatch", &[2])) }.assert(&trace.dir, "");
    assert_eq!(findings.0["notes"], json!([]));
}

#[test]
fn a_loop_that_spins_on_polls_and_changes_nothing_is_ended() {
    for mpi in runtimes() {
        let dir = scratch();
        let (trace, program) = (Trace::at(dir.path().join("trace")), mpi.compile(ENDINGS, &[], dir.path()));
        assert_eq!(run(&mut trace.command(&KILLING, mpi.launch(2, program).arg("empty_polls"))).code, 124);
        Expected { outcome: "hung", error: Some(("deadlock", &[0, 1])) }.assert(&trace.dir, "empty_polls");
    }
}

#[test]
fn a_test_that_succeeds_for_an_inactive_request_is_no_progress() {
    under_run(runtimes()[0], "local", &[("persistent", "deadlock", &[0, 1, 2], "persistent", "MPI_Test")]);
}

#[test]
fn a_crash_during_a_long_wait_is_not_the_fault_of_the_rank_that_works() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(2, mpi.compile(ENDINGS, &[], dir.path())).arg("worker_asserts"));
    Expected { outcome: "failed", error: Some(("missing_rank", &[1])) }.assert(&trace.dir, "");
}

#[test]
fn a_rank_that_never_comes_to_finalize_is_named() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, program) = (dir.path().join("trace"), mpi.compile(ENDINGS, &[], dir.path()));
    let mut job = Watched::start(with_exec(mpi.launcher(), 3, &trace).arg(program).arg("asleep_at_the_end"), &trace);
    // A job may do what it likes after its last communication, so `--hang-timeout` leaves it alone.
    assert_eq!(job.wait_until("the verdict", |it| it["outcome"] == "hung")["stalled_ns"], 0);
    assert_hung(&trace, &("", "missing_rank", &[2], "start", "wait in MPI_Finalize"), "");
    job.kill();
}

#[test]
fn a_rank_that_dies_alone_is_named_and_one_that_gives_up_waiting_is_not() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile(ENDINGS, &[], dir.path());
        let start = |wrapper: &[&str], name: &str| {
            let trace = dir.path().join(name);
            (Watched::start(with_exec(mpi.launcher(), 3, &trace).args(wrapper).arg(&program).arg(name), &trace), trace)
        };
        let (mut job, trace) = start(if mpi.is_open_mpi() { &[] } else { &HIDING_DEATH }, "killed");
        if mpi.is_open_mpi() {
            job.end();
            Expected { outcome: "failed", error: Some(("missing_rank", &[2])) }.assert(&trace, "killed");
        } else {
            job.wait_until_stalled(5);
            job.kill();
            assert_hung(&trace, &("killed", "stalled_rank", &[2], "sum", "Rank 2 fell silent"), "on MPICH");
        }

        let (mut job, trace) = start(&[], "asserts");
        job.end();
        Expected { outcome: "failed", error: Some(("missing_rank", &[2])) }.assert(&trace, "asserts");
        assert!(text_of("report", &trace).contains("The job failed. Rank 2 crashed with SIGABRT after MPI_Barrier"));

        let (mut job, trace) = start(&[], "watchdog");
        job.end();
        assert_hung(&trace, &HANGS[0], "with a watchdog");
    }
}

#[test]
fn an_exception_is_the_cause_with_its_type_and_the_last_line_of_the_users_own() {
    let (script, line) =
        (repository().join("tests/programs/endings/raises.py"), site_of("endings/raises.py", "# raises"));
    for mpi in runtimes() {
        let dir = scratch();
        let assert = |trace: &Trace, outcome| {
            let findings = Expected { outcome, error: Some(("missing_rank", &[2])) }.assert(&trace.dir, outcome);
            let message = findings.at("missing_rank", &line)["message"].to_string();
            assert!(message.contains(&format!("JSONDecodeError at {line}")), "{message}");
        };
        let trace = Trace::at(dir.path().join("waits"));
        let mut job = Watched::start(&mut trace.command(&["--no-export"], mpi4py_job(mpi, 3).arg(&script)), &trace.dir);
        job.wait_until_stalled(2);
        assert(&trace, "hung");
        job.kill();
        assert(&trace, "hung");

        // This way mpi4py aborts the job.
        let trace = Trace::at(dir.path().join("aborts"));
        trace.record(mpi4py_job(mpi, 3).args(["-m", "mpi4py"]).arg(&script));
        assert(&trace, "failed");
    }
}

#[test]
fn on_ucx_alone() {
    let dir = scratch();
    let program = ucx::compile("hangs.c", &[], dir.path());
    for (name, error) in
        [("sleeps", Some(("missing_rank", &[1][..]))), ("receives", Some(("deadlock", &[0, 1]))), ("works", None)]
    {
        let trace = Trace::at(dir.path().join(name));
        let ran = run(&mut trace.command(&KILLING, ucx::job(&program).arg(name)));
        assert_eq!(ran.code, if error.is_some() { 124 } else { 0 }, "{ran:?}");
        let findings =
            Expected { outcome: if error.is_some() { "hung" } else { "finished" }, error }.assert(&trace.dir, name);
        error.inspect(|(kind, _)| _ = findings.at(kind, &site_of("ucx/hangs.c", "/* waits */")));
    }
}

#[test]
fn a_watchdog_that_aborts_its_communicator_has_seen_a_hang() {
    let dir = scratch();
    let (trace, mut job) =
        (Trace::at(dir.path().join("trace")), launch(&Library::Nccl.compile("steps.c", dir.path()), 0..3));
    trace.record(job.args(["watchdog", "3", "1500"]).envs(torchrun(3, 0)).env("STANDIN_STUCK", "1"));
    let findings = Findings::of(&trace.dir);
    let finding = findings.at("missing_rank", &site_of("gpu/steps.c", "static void reduce("));
    assert_eq!([&finding["culprits"], &status(&trace.dir).unwrap()["outcome"]], [&json!([2]), &json!("hung")]);
}
