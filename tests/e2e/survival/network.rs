//! Network mode: the job never waits for the directory, and the directory is never far behind.

use std::{fs, path::Path, thread::sleep, time::Duration};

use crate::harness::{
    Trace,
    background::{Background, signal, wait_for},
    churn::{Churn, Churning},
    evidence::{files, notes_mention, rows, try_report, warnings},
    namespace::{Namespace, words},
    run, runtimes, scratch,
    standin::tools,
};

/// Starts a job in network mode whose spool, as on another node, is out of the test's reach.
fn start_on_a_node(churn: &Churn, dir: &Path, trace: &Trace) -> Churning {
    let node = Namespace::new();
    node.mount_tmpfs(&dir.join("spool"), "rw");
    let mut job = node.enter(&churn.command(dir, trace, 1));
    let mut job = Churning::start(job.env("COMMTRACE_STORAGE", "network"), dir, 1);
    job.advance(10_000);
    job
}

#[test]
fn a_clean_exit_leaves_the_whole_trace_and_an_empty_spool() {
    for mpi in runtimes() {
        let (churn, dir) = (Churn::build(mpi), scratch());
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = churn.command(dir.path(), &trace, 2);
        let mut job = Churning::start(job.env("COMMTRACE_STORAGE", "network"), dir.path(), 2);
        job.advance(20_000);
        assert_eq!(job.finish().stderr, "", "{mpi:?}");
        assert_eq!(fs::read_dir(dir.path().join("spool")).unwrap().count(), 0, "{mpi:?}");
        assert_eq!(files(&trace.dir, &["ctrace", "cbuf"]).len(), 1, "{mpi:?}");
        let report = trace.report();
        job.ledger().assert_all_in(&report, &format!("{mpi:?}"));
        assert_eq!(report.0["complete"], true, "{mpi:?}");
    }
}

#[test]
fn a_blocked_call_reaches_the_directory_within_two_seconds() {
    for mpi in runtimes() {
        let churn = Churn::build(mpi);
        // A loaded machine may starve the copying thread once, but not every time.
        let in_time = (0..4).any(|_| {
            let dir = scratch();
            let (trace, copy) = (Trace::at(dir.path().join("trace")), dir.path().join("copy"));
            let mut job = start_on_a_node(&churn, dir.path(), &trace);
            // Just after a copy is the worst moment to block.
            wait_for("the first copy", || try_report(&trace.dir));
            job.block();
            sleep(Duration::from_secs(2));
            run(words(&["cp", "-r"]).args([&trace.dir, &copy]));
            job.kill();
            let blocked = try_report(&copy).filter(|report| report.function("MPI_Recv").0 == 1);
            blocked.is_some_and(|report| {
                assert_eq!(rows(&report, "per_rank")[0]["open_calls"][0]["function"], "MPI_Recv");
                job.ledger().assert_all_in(&report, &format!("{mpi:?}"));
                true
            })
        });
        assert!(in_time, "{mpi:?}");
    }
}

#[test]
fn a_lost_spool_is_reported_as_a_missing_tail() {
    for mpi in runtimes() {
        let (churn, dir) = (Churn::build(mpi), scratch());
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = start_on_a_node(&churn, dir.path(), &trace);
        let early_calls = job.ledger().finished_calls();
        wait_for("the calls so far to be copied", || {
            try_report(&trace.dir).filter(|report| report.number("/calls") >= early_calls)
        });
        job.race_past(20_000);
        job.kill();

        let report = trace.report();
        assert!(notes_mention(&report, "tail") && report.0["complete"] == false, "{mpi:?}: {}", report.0);
        assert!(report.number("/calls") >= early_calls, "{mpi:?}: {}", report.0);
        assert_eq!(report.matching()[1..3], [0, 0], "{mpi:?}: {}", report.0);
    }
}

/// One of the files in /proc of each of a process's threads.
fn of_threads(pid: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join(file)).ok()).collect()
}

/// FUSE, unlike NFS, cannot abandon a request that its server has taken, so the job could not end.
fn stop_between_two_copies(server: u32, job: u32) {
    wait_for("a pause in the copying", || {
        signal(server, libc::SIGCONT);
        sleep(Duration::from_millis(400));
        signal(server, libc::SIGSTOP);
        wait_for("the stop", || of_threads(server, "stat").iter().all(|it| it.contains(") T ")).then_some(()));
        let is_asking = |place: &String| place.contains("fuse") || place.contains("request_wait_answer");
        (!of_threads(job, "wchan").iter().any(is_asking)).then_some(())
    });
}

/// The directory is a FUSE mount whose server is stopped, so every system call that needs it hangs.
#[test]
fn a_stalled_directory_never_stalls_the_job() {
    for (mpi, from_the_start) in runtimes().into_iter().flat_map(|mpi| [(mpi, false), (mpi, true)]) {
        println!("{mpi:?}, stalled from the start: {from_the_start}");
        let (churn, dir, node) = (Churn::build(mpi), scratch(), Namespace::new());
        let [served, mount] = ["served", "mount"].map(|name| dir.path().join(name));
        [&served, &mount].into_iter().for_each(|dir| fs::create_dir(dir).unwrap());
        // `scripts/setup` makes it where only root may open the system's.
        let own_device = tools().join("fuse");
        if own_device.exists() {
            node.run(&["mount", "--bind", own_device.to_str().unwrap(), "/dev/fuse"]);
        }
        let mut server =
            Background::start(&mut node.enter(words(&["bindfs", "-f", "--no-allow-other"]).args([&served, &mount])));
        let mounts = format!("/proc/{}/mounts", node.pid());
        server.wait_for("the mount", || fs::read_to_string(&mounts).ok()?.find(mount.to_str().unwrap()));

        let mut command = node.enter(&churn.command(dir.path(), &Trace::at(mount.join("trace")), 2));
        if from_the_start {
            // Otherwise the library has to ask the file system what kind it is.
            command.env("COMMTRACE_STORAGE", "network");
            signal(server.pid(), libc::SIGSTOP);
        }
        let mut job = Churning::start(&command, dir.path(), 2);
        // Declared after the job, so that a failure wakes the server before it waits for the job.
        let server = server;
        job.advance(1000);
        if !from_the_start {
            wait_for("the first copy", || files(&served.join("trace"), &["ctrace"]).pop());
            stop_between_two_copies(server.pid(), job.ledger().pid);
        }
        for _ in 0..3 {
            job.advance(20_000);
            sleep(Duration::from_millis(500));
        }
        let ran = job.finish();
        assert_eq!(warnings(&ran).len(), 1, "{ran:#?}");

        // What never reached the directory is collected from the spool.
        drop(server);
        if !from_the_start {
            job.ledger().assert_all_in(&Trace::at(served.join("trace")).report(), "");
        }
    }
}
