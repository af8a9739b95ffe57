//! `status --prometheus`, as Prometheus's own tool reads it.

use std::fs;

use super::STEPS;
use crate::harness::{Trace, commtrace, namespace::words, run, runtimes, scratch};

#[test]
fn promtool_accepts_the_metrics_of_a_hung_job() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("a \"trace\" \\ of\nmine"));
    let mut job = mpi.launch(3, mpi.compile(STEPS, &[], dir.path()));
    let options = ["--no-export", "--job-id", "7", "--hang-timeout", "2s", "--kill-on-hang"];
    assert_eq!(run(&mut trace.command(&options, job.arg("hang"))).code, 124);
    let metrics = run(commtrace().args(["status", "--prometheus"]).arg(&trace.dir)).succeeded().stdout;
    fs::write(dir.path().join("job.prom"), &metrics).unwrap();
    run(words(&["sh", "-c", "promtool check metrics <job.prom"]).current_dir(&dir)).succeeded();

    let value = |name: &str, label: &str| {
        let line = metrics.lines().find(|it| it.starts_with(&format!("commtrace_{name}{{")) && it.contains(label));
        line.unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!([value("job_outcome", "\"hung\""), value("job_outcome", "\"finished\"")], [1.0, 0.0]);
    assert_eq!([value("job_ranks", "\"in_call\""), value("rank_waiters", "rank=\"1\"")], [2.0, 2.0]);
    assert!(value("job_stalled_seconds", "job_id=\"7\"") >= 1.5, "{metrics}");
}
