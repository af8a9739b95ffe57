//! Jobs in which no rank is at fault, however they look or end.

use std::process::Command;

use serde_json::Value;

use super::{ENDINGS, Expected, KILLING, SECOND, Watched, site, text_of, with_exec};
use crate::harness::{
    Mpi, Trace,
    background::{Background, signal},
    mpi4py_job, repository, run, runtimes, scratch,
};

const RUNNING: Expected = Expected { outcome: "running", error: None };
const KILLED: Expected = Expected { outcome: "killed", error: None };

fn all_ranks(status: &Value, is_so: impl Fn(&Value) -> bool) -> bool {
    status["ranks"].as_array().unwrap().iter().all(is_so)
}

fn has_polled_for(status: &Value, call: &str, trace: &Trace, seconds: u64) -> bool {
    all_ranks(status, |it| it["call"] == call) && trace.report().number("/duration_ns") > seconds * SECOND
}

#[test]
fn ranks_that_work_between_polls_are_never_ended() {
    for (mpi, storage) in runtimes().into_iter().zip(["network", "local"]) {
        let dir = scratch();
        let (trace, program) = (Trace::at(dir.path().join("killed")), mpi.compile(ENDINGS, &[], dir.path()));
        let mut job = with_exec(mpi.launcher(), 3, &trace.dir);
        job.arg(&program).args(["working_polls", "100"]).env("COMMTRACE_STORAGE", storage);
        let mut job = Watched::start(&mut job, &trace.dir);
        job.wait_until("the polls", |it| has_polled_for(it, "MPI_Test", &trace, 5));
        RUNNING.assert(&trace.dir, "live");
        assert!(text_of("check", &trace.dir).starts_with("The job is running, and making progress."));
        job.kill();
        KILLED.assert(&trace.dir, "dead");
        assert!(!text_of("check", &trace.dir).contains("Nothing wrong"));

        let trace = Trace::at(dir.path().join("finishes"));
        let ran = run(&mut trace.command(&KILLING, mpi.launch(3, &program).args(["working_polls", "3"])));
        assert_eq!(ran.code, 0, "{ran:?}");
    }
}

fn assert_undecided(mpi: Mpi, name: &str, call: &str) {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), mpi.compile(ENDINGS, &[], dir.path()));
    let mut job = Watched::start(&mut trace.command(&KILLING, mpi.launch(2, program).args([name, "100"])), &trace.dir);
    job.wait_until("the polls", |it| has_polled_for(it, call, &trace, 5));
    RUNNING.assert(&trace.dir, name);
    let text = text_of("check", &trace.dir);
    assert!(text.contains(&site(name)) && text.contains("cannot tell") && !text.contains("Nothing wrong"), "{text}");
    job.kill();
    assert!(text_of("check", &trace.dir).contains("cannot tell"), "{name}");
}

#[test]
fn a_loop_that_may_be_either_is_called_that() {
    assert_undecided(runtimes()[0], "unclear_polls", "MPI_Iprobe");
    assert_undecided(runtimes()[0], "retries", "MPI_Wait");
}

#[test]
fn under_a_microsecond_of_work_between_polls_is_never_ended() {
    assert_undecided(runtimes()[1], "monte_carlo", "MPI_Iprobe");
}

#[test]
fn nanoseconds_of_work_between_polls_are_never_ended() {
    for (mpi, name) in runtimes().into_iter().cycle().zip(["in_registers", "in_statics", "on_heap"]) {
        assert_undecided(mpi, name, "MPI_Iprobe");
    }
}

#[test]
fn a_little_work_between_long_sleeps_is_work() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let mut job = mpi.launch(2, mpi.compile(ENDINGS, &[], dir.path()));
    run(&mut Trace::at(dir.path().join("trace")).command(&KILLING, job.arg("duty_cycle"))).succeeded();
}

#[test]
fn a_long_wait_beside_calls_that_succeed_is_not_called_progress() {
    let (dir, mpi) = (scratch(), runtimes()[1]);
    let (trace, program) = (dir.path().join("trace"), mpi.compile(ENDINGS, &[], dir.path()));
    let mut job = Watched::start(with_exec(mpi.launcher(), 2, &trace).arg(program).arg("reads_flag"), &trace);
    job.wait_until("a long wait", |it| {
        it["ranks"][0]["call"] == "MPI_Allreduce" && it["ranks"][0]["for_ns"].as_u64() > Some(3 * SECOND)
    });
    RUNNING.assert(&trace, "live");
    let text = text_of("check", &trace);
    assert!(text.contains(&site("sum")) && text.contains("cannot tell") && !text.contains("Nothing wrong"), "{text}");
    job.kill();
}

#[test]
fn a_serial_phase_is_no_hang_and_ctrl_c_in_it_blames_nobody() {
    for mpi in runtimes() {
        let dir = scratch();
        let (trace, program) = (Trace::at(dir.path().join("trace")), mpi.compile(ENDINGS, &[], dir.path()));
        let mut job = trace.command(&["--no-export"], mpi.launch(3, program).args(["serial", "120"]));
        let mut job = Watched::start(&mut job, &trace.dir);
        assert_eq!(job.wait_until_stalled(4)["ranks"][2]["activity"], "computing");
        RUNNING.assert(&trace.dir, "live");
        signal(job.launcher.pid(), libc::SIGINT);
        job.end();
        KILLED.assert(&trace.dir, "dead");
        assert!(text_of("report", &trace.dir).contains("interrupted by Ctrl-C"));
    }
}

/// Only the rank that is outside MPI gets to its `KeyboardInterrupt`, and then waits in `MPI_Finalize`.
#[test]
fn a_keyboard_interrupt_blames_nobody() {
    let (dir, script) = (scratch(), repository().join("tests/programs/endings/raises.py"));
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = trace.command(&["--no-export"], mpi4py_job(runtimes()[0], 3).arg(script).arg("slow"));
    let mut job = Watched::start(&mut job, &trace.dir);
    let status = job.wait_until("some steps", |_| trace.report().number("/calls") > 60);
    // The others would get to theirs too if it came just as a step began, and the job would then end.
    signal(status["ranks"][0]["pid"].as_u64().unwrap() as u32, libc::SIGINT);
    job.wait_until_stalled(3);
    job.kill();
    KILLED.assert(&trace.dir, "");
}

#[test]
fn a_job_that_is_suspended_and_goes_on_has_not_hung() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, program) = (Trace::at(dir.path().join("trace")), mpi.compile(ENDINGS, &[], dir.path()));
    let mut job = Watched::start(&mut trace.command(&KILLING, mpi.launch(3, program).arg("steps")), &trace.dir);
    job.wait_until("some steps", |it| has_polled_for(it, "MPI_Allreduce", &trace, 1));
    job.signal_ranks(libc::SIGSTOP);
    job.wait_until("a long stop", |it| all_ranks(it, |it| it["stopped"] == true));
    std::thread::sleep(std::time::Duration::from_secs(2));
    RUNNING.assert(&trace.dir, "stopped");
    let calls = trace.report().number("/calls");
    job.signal_ranks(libc::SIGCONT);
    job.wait_until("more steps", |_| trace.report().number("/calls") > calls + 100);
    job.kill();
    KILLED.assert(&trace.dir, "dead");
}

#[test]
#[ignore = "it takes minutes of the whole machine; scripts/test-endings runs it"]
fn neither_two_serial_minutes_nor_four_times_the_load_raise_an_alarm() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let watch = |name: &str, job: &mut Command| {
        let trace = Trace::at(dir.path().join(name));
        let mut job = Background::start(&mut trace.command(&["--no-export"], job.current_dir(dir.path())));
        let mut outcomes = Vec::new();
        while outcomes.last().is_none_or(|it| it != "finished") {
            std::thread::sleep(std::time::Duration::from_millis(500));
            let status = super::status(&trace.dir);
            assert!(
                status.as_ref().is_none_or(|it| it["outcome"] == "running" || it["outcome"] == "finished"),
                "{status:?}"
            );
            outcomes.extend(status.map(|it| it["outcome"].clone()));
        }
        assert!(job.finish().code == 0 && outcomes.len() > 2, "{name}");
    };
    let program = mpi.compile(ENDINGS, &[], dir.path());
    watch("serial", mpi.launcher_with_timeout("280").args(["-n", "2"]).arg(&program).args(["serial", "120"]));
    watch("hpcc", &mut crate::mpi::hpcc::hpcc(mpi, 3000, dir.path()));

    let cores = std::thread::available_parallelism().unwrap().get();
    let spin = |_| Background::start(Command::new("timeout").args(["280", "sh", "-c", "while :; do :; done"]));
    let _load = Vec::from_iter((0..4 * cores).map(spin));
    let mut melt = mpi.launch_packaged(2, "lmp");
    watch("melt", melt.args(["-in", "/usr/share/lammps/examples/melt/in.melt"]).env("OMP_NUM_THREADS", "1"));
    watch("loaded hpcc", &mut crate::mpi::hpcc::hpcc(mpi, 200, dir.path()));
    watch("polls", mpi.launch(3, &program).args(["working_polls", "3"]));
    let generated = mpi.compile("endings/generated.c", &[], dir.path());
    watch("patterns", mpi.launch(4, generated).args(["1", "none", "0", "400"]));
}
