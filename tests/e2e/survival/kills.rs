//! SIGKILL loses no call and doubles none.

use std::{env, fs};

use serde_json::json;

use crate::harness::{
    Trace,
    background::{Background, signal, wait_for},
    churn::{Churn, Churning},
    evidence::{column, files, site_of, try_report, warnings},
    runtimes, scratch,
};

#[test]
fn a_killed_job_shows_the_call_that_each_rank_was_inside() {
    let hung = json!(["MPI_Recv", "MPI_Barrier", "MPI_Wait"].map(|function| {
        [json!({"function": function, "site": site_of("survival/deadlock.c", &format!("{function}("))})]
    }));
    for (mpi, kill_run) in runtimes().into_iter().flat_map(|mpi| [(mpi, false), (mpi, true)]) {
        println!("{mpi:?}, killing run: {kill_run}");
        let dir = scratch();
        let program = mpi.compile("survival/deadlock.c", &[], dir.path());
        let trace = Trace::at(dir.path().join("trace"));
        let mut run = Background::start(&mut trace.command(&[], mpi.launch(3, program).current_dir(&dir)));
        let pid_of = |rank| fs::read_to_string(dir.path().join(format!("pid.{rank}"))).ok()?.parse::<u32>().ok();
        let pids = [0, 1, 2].map(|rank| run.wait_for("the ranks' pids", || pid_of(rank)));
        run.wait_for("a live report of the hang", || {
            try_report(&trace.dir).filter(|report| column(report, "per_rank", "open_calls") == hung)
        });

        if kill_run {
            signal(run.pid(), libc::SIGKILL);
        }
        pids.iter().for_each(|&pid| signal(pid, libc::SIGKILL));
        assert_ne!(run.finish().code, 0);
        // A zombie has no command line.
        let is_dead = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
        wait_for("the ranks to die", || pids.iter().all(is_dead).then_some(()));
        assert_eq!(trace.dir.join("trace.pftrace").exists(), !kill_run);

        let report = trace.report();
        assert_eq!(column(&report, "per_rank", "open_calls"), hung);
        assert_eq!(column(&report, "per_rank", "pid"), json!(pids));
        assert_eq!(column(&report, "per_rank", "ending"), json!(vec!["unfinished"; 3]));
        assert_eq!(column(&report, "per_rank", "calls"), json!([22, 22, 23]));
        // Nobody sent to the two receives that hang.
        assert_eq!((report.matching(), &report.0["complete"]), ([60, 0, 2, 0], &json!(false)));
        let unfinished = "SELECT name FROM slice WHERE category = 'mpi' AND EXTRACT_ARG(arg_set_id, 'debug.unfinished')
            ORDER BY name";
        let answers = trace.sql(
            &[],
            &[
                unfinished,
                "SELECT COUNT(*) AS arrows FROM flow JOIN slice ON slice.id = slice_in WHERE category = 'message'",
            ],
        );
        assert_eq!(answers[0], ["MPI_Barrier", "MPI_Recv", "MPI_Wait"].map(|name| json!({"name": name})));
        assert_eq!(answers[1], [json!({"arrows": 60})]);
    }
}

/// Threads, storage, and whether the smallest cap applies.
const MODES: [(u64, &str, bool); 6] = [
    (1, "local", false),
    (1, "local", true),
    (2, "local", false),
    (2, "local", true),
    (1, "network", false),
    (2, "network", true),
];

/// `COMMTRACE_TEST_KILLS` sets the number of kills, which take turns over the runtimes and modes.
#[test]
fn kills_at_random_moments_keep_every_finished_call_once() {
    let kills = env::var("COMMTRACE_TEST_KILLS").map_or(36, |count| count.parse().unwrap());
    let builds: Vec<_> = runtimes().into_iter().map(|mpi| (mpi, Churn::build(mpi))).collect();
    let turns = MODES.iter().flat_map(|mode| builds.iter().map(move |build| (mode, build))).cycle();
    let mut random = fastrand::Rng::with_seed(1);
    for (kill, (&(threads, storage, capped), (mpi, churn))) in turns.take(kills).enumerate() {
        let dir = scratch();
        let trace = Trace::at(dir.path().join("trace"));
        let mut command = churn.command(dir.path(), &trace, threads);
        command.env("COMMTRACE_STORAGE", storage).envs(capped.then_some(("COMMTRACE_MAX_SIZE", "1m")));
        // From the first buffer to many segments later.
        let rounds = 2f64.powf(16.0 * random.f64()) as u64 + if capped { 50_000 } else { 0 };
        let context = format!("kill {kill} after {rounds} rounds: {mpi:?}, {threads} threads, {storage}, cap {capped}");

        let mut job = Churning::start(&command, dir.path(), threads);
        job.race_past(rounds);
        if capped {
            wait_for("the last segment", || (files(&trace.dir, &["ctrace"]).len() >= 4).then_some(()));
        }
        assert_eq!(warnings(&job.kill()), [""; 0], "{context}");
        let report = trace.report();
        job.ledger().assert_all_in(&report, &context);
        // In network mode, data is dropped only once it has left the spool.
        if storage == "local" {
            assert_eq!(report.number("/dropped_calls") > 0, capped, "{context}");
        }
    }
}
