//! Trouble with the disk gives one warning and a job that finishes.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use crate::harness::{
    Report, Trace,
    churn::{Churn, Churning},
    evidence::{notes_mention, read_report, report_command, warnings},
    namespace::{Namespace, words, wrap},
    run, runtimes, scratch,
};

const THREADS: u64 = 2;

/// Runs `test` on each runtime, with a scratch directory, a trace in it, and the job that would write that trace.
fn on_each_runtime(test: impl Fn(&Path, &Trace, Command)) {
    for mpi in runtimes() {
        println!("{mpi:?}");
        let (churn, dir) = (Churn::build(mpi), scratch());
        let trace = Trace::at(dir.path().join("disk/trace"));
        test(dir.path(), &trace, churn.command(dir.path(), &trace, THREADS));
    }
}

/// Lets `job` write several MiB and end. Returns the number of calls that it made in all.
#[track_caller]
fn finish_with_one_warning(mut job: Churning, cause: &str) -> u64 {
    job.advance(50_000);
    let ran = job.finish();
    assert!(matches!(warnings(&ran)[..], [warning] if warning.contains(cause)), "{ran:#?}");
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:#?}");
    job.ledger().finished_calls() + THREADS + 2
}

#[track_caller]
fn assert_shows_the_loss(report: &Report, calls_made: u64) {
    let (kept, lost) = (report.number("/calls"), report.number("/lost_calls"));
    assert!(kept > 1000 && lost > 0 && kept + lost == calls_made, "{calls_made} calls: {}", report.0);
    assert!(report.0["complete"] == false && notes_mention(report, "No space left"), "{}", report.0);
    assert_eq!(report.matching()[1..3], [0, 0], "{}", report.0);
}

fn fill_the_disk(storage: &str) {
    on_each_runtime(|dir, trace, mut job| {
        let namespace = Namespace::new();
        namespace.mount_tmpfs(&dir.join("disk"), "size=2m");
        // A size that is given holds, whatever is free.
        job.envs([("COMMTRACE_STORAGE", storage), ("COMMTRACE_MAX_SIZE", "1g")]);
        let mut job = Churning::start(&namespace.enter(&job), dir, THREADS);
        job.advance(1);
        let calls = finish_with_one_warning(job, "No space left");
        assert_shows_the_loss(&read_report(&mut namespace.enter(&report_command(&[&trace.dir]))), calls);
    });
}

#[test]
fn a_disk_that_fills_up() {
    fill_the_disk("local");
}

#[test]
fn a_network_disk_that_fills_up() {
    fill_the_disk("network");
}

#[test]
fn a_disk_that_is_useless_from_the_start() {
    on_each_runtime(|dir, _, job| {
        for (options, cause) in [("size=4k", "No space left"), ("nr_inodes=2", "No space left"), ("ro", "Read-only")] {
            let namespace = Namespace::new();
            namespace.mount_tmpfs(&dir.join("disk"), options);
            // One page would hold the totals.
            run(namespace.enter(&words(&["fallocate", "--length=4k"])).arg(dir.join("disk/other")));
            finish_with_one_warning(Churning::start(&namespace.enter(&job), dir, THREADS), cause);
        }
    });
}

#[test]
fn a_file_size_limit_that_is_set_while_the_job_runs() {
    on_each_runtime(|dir, trace, job| {
        let mut job = Churning::start(&job, dir, THREADS);
        job.advance(1);
        run(&mut words(&["prlimit", "--fsize=1000000", "--pid", &job.ledger().pid.to_string()])).succeeded();
        job.advance(20_000);
        assert_eq!(job.finish().stderr, "");
        let report = trace.report();
        job.ledger().assert_all_in(&report, "");
        assert_eq!(report.0["complete"], true, "{}", report.0);
    });
}

#[test]
fn a_file_size_limit_too_small_for_a_buffer() {
    // MPICH 5 itself cannot start under such a limit.
    let (churn, dir) = (Churn::build(runtimes()[0]), scratch());
    let trace = Trace::at(dir.path().join("trace"));
    let job = wrap(words(&["prlimit", "--fsize=8192"]), &churn.command(dir.path(), &trace, THREADS));
    let calls = finish_with_one_warning(Churning::start(&job, dir.path(), THREADS), "File too large");
    let report = trace.report();
    assert!(report.number("/calls") == calls && notes_mention(&report, "ulimit -f"), "{calls}: {}", report.0);
}

#[test]
fn an_unwritable_directory() {
    on_each_runtime(|dir, trace, job| {
        fs::create_dir_all(&trace.dir).unwrap();
        fs::set_permissions(&trace.dir, Permissions::from_mode(0o555)).unwrap();
        // Root ignores permissions, so the job runs as an ordinary user.
        let job = wrap(words(&["unshare", "--map-user=1", "--map-group=1"]), &job);
        finish_with_one_warning(Churning::start(&job, dir, THREADS), "Permission denied");
    });
}

#[test]
fn a_deleted_directory() {
    on_each_runtime(|dir, trace, job| {
        let mut job = Churning::start(&job, dir, THREADS);
        job.advance(100);
        fs::rename(&trace.dir, dir.join("doomed")).unwrap();
        fs::remove_dir_all(dir.join("doomed")).unwrap();
        finish_with_one_warning(job, trace.dir.to_str().unwrap());
    });
}
