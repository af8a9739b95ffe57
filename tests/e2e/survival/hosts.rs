//! One job on two hosts.

use std::{fs, process::Command};

use serde_json::json;

use crate::harness::{
    Report, Trace,
    cluster::{Cluster, NAMES},
    evidence::{column, files, preloaded, read_report, report_command},
    run, runtimes, scratch,
};

/// Runs `numbered.c` with 100 messages through `job`, and reads both hosts' directories as one.
#[track_caller]
fn run_numbered(cluster: &Cluster, job: &mut Command) -> Report {
    assert_eq!(run(&mut cluster.hosts[0].enter(job.arg("100"))).succeeded().stdout, "5050 bytes\n");
    let dirs = cluster.disks.each_ref().map(|disk| disk.join("trace"));
    assert_eq!(dirs.each_ref().map(|dir| files(dir, &["ctrace", "cbuf"]).len()), [1, 1]);
    let report = read_report(&mut report_command(&[&dirs[0], &dirs[1]]));
    println!("{}", report.0);
    assert_eq!(column(&report, "attempts", "ranks"), json!([2]));
    assert_eq!((report.matching(), &report.0["complete"]), ([100, 0, 0, 0], &json!(true)));
    // One kernel, so one clock, whatever the hosts are called.
    assert_eq!((report.number("/clock/domains"), report.number("/clock/early_messages")), (1, 0));
    report
}

#[test]
fn a_job_on_two_hosts_reads_as_one() {
    for mpi in runtimes() {
        let dir = scratch();
        let (cluster, program) = (Cluster::new(dir.path()), mpi.compile("survival/numbered.c", &[], dir.path()));
        let trace = Trace::at(cluster.scratch.join("trace"));
        let report = run_numbered(&cluster, &mut trace.command(&["--no-export"], cluster.launcher(mpi).arg(program)));
        assert_eq!(report.0["hosts"], json!(NAMES), "{mpi:?}");
        assert_eq!(column(&report, "per_rank", "host"), json!(NAMES), "{mpi:?}");
    }
}

/// With only `LD_PRELOAD`, so that nothing but the launcher's own id ties the two together.
#[test]
fn containers_may_share_a_pid_and_a_host_name() {
    for mpi in runtimes() {
        let dir = scratch();
        let (cluster, program) = (Cluster::new(dir.path()), mpi.compile("survival/numbered.c", &[], dir.path()));
        let container = dir.path().join("container.sh");
        let script = r#"exec unshare --uts --pid --fork --mount-proc sh -c 'hostname box && exec "$@"' sh "$@""#;
        fs::write(&container, script).unwrap();
        let mut job = cluster.launcher(mpi);
        let report = run_numbered(
            &cluster,
            job.arg("sh").arg(container).args(preloaded(&cluster.scratch.join("trace"), &program)),
        );
        assert_eq!(column(&report, "per_rank", "pid"), json!([1, 1]), "{mpi:?}");
        assert_eq!(report.0["hosts"], json!(["box", "box"]), "{mpi:?}");
    }
}
