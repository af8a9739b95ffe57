//! `jobs` and `prune`.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{STEPS, ask, assert_says, fields};
use crate::harness::{
    Trace, background::Background, cluster::Cluster, commtrace, evidence::try_report, run, runtimes, scratch,
};

#[test]
fn a_host_that_is_late_in_different_jobs_is_named() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (cluster, program, traces) =
        (Cluster::new(dir.path()), mpi.compile(STEPS, &[], dir.path()), dir.path().join("all"));
    let record = |name: &str, late: &str| {
        let copy = dir.path().join(name);
        fs::hard_link(&program, &copy).unwrap();
        let job = Trace::at(traces.join(name))
            .command(&["--no-export"], cluster.launcher(mpi).arg(copy).args(["slow", late]));
        run(&mut cluster.hosts[0].enter(&job)).succeeded();
    };
    record("one", "beta");
    record("two", "alpha");
    assert_eq!(ask("jobs", &traces)["late_hosts"], json!([]));
    record("three", "beta");
    let hosts = &ask("jobs", &traces)["late_hosts"];
    assert_eq!(fields(hosts, "host late_jobs jobs programs"), json!([["beta", 2, 3, 2]]));
    assert!(
        run(commtrace().arg("jobs").arg(&traces)).stdout.contains("Host beta held the others up in 2 of its 3 jobs")
    );
}

fn names(listing: &Value, is_wanted: impl Fn(&Value) -> bool) -> String {
    let jobs = listing["jobs"].as_array().unwrap().iter().filter(|it| is_wanted(it));
    let mut names = Vec::from_iter(jobs.map(|it| it["path"].as_str().unwrap().rsplit('/').next().unwrap()));
    names.sort();
    names.join(" ")
}

#[test]
fn jobs_are_filtered_and_pruned() {
    let (work, dir, mpi) = (scratch(), scratch(), runtimes()[0]);
    let (program, path) = (mpi.compile(STEPS, &[], work.path()), |name: &str| dir.path().join("a user/day").join(name));
    let record = |name: &str, ranks, mode: &str, options: &[&str]| {
        run(&mut Trace::at(path(name))
            .command(&[&["--append"], options].concat(), mpi.launch(ranks, &program).arg(mode)))
    };
    record("healthy", 1, "", &[]).succeeded();
    record("slow", 2, "slow", &[]).succeeded();
    assert_eq!(record("hung", 2, "hang", &["--hang-timeout", "3s", "--kill-on-hang"]).code, 124);
    fs::write(path("healthy/notes.txt"), "mine").unwrap();
    for (options, expected) in [
        ("jobs", "healthy hung slow"),
        ("jobs --outcome hung,failed", "hung"),
        ("jobs --user nobody", ""),
        ("jobs --since 1h --until 2200-01-01", "healthy hung slow"),
        ("jobs --until 1h", ""),
        ("jobs --since 2200-01-01T08:00", ""),
        ("jobs --rows 1", "hung"),
    ] {
        assert_eq!(names(&ask(options, dir.path()), |_| true), expected, "{options}");
    }

    let kept_after = |options: &str| {
        run(commtrace().arg("prune").args(options.split_whitespace()).arg(dir.path())).succeeded();
        names(&ask("jobs", dir.path()), |it| it["trace_bytes"] != 0)
    };
    assert_eq!(kept_after(""), "healthy hung slow");
    assert_eq!(kept_after("--healthy-age 0s --dry-run"), "healthy hung slow");
    assert_eq!(kept_after("--healthy-age 0s"), "hung slow");
    let refused = run(commtrace().arg("report").arg(path("healthy")));
    assert!(refused.code == 2 && refused.stderr.contains("only a summary is kept"), "{refused:?}");

    // A later step adds to what is known of the job.
    record("healthy", 2, "slow", &[]).succeeded();
    let again = &ask("jobs", &path("healthy"))["jobs"][0];
    assert_eq!(json!([again["attempts"], again["healthy"]]), json!([2, false]));
    assert_says(&again["verdict"], "Rank 1");

    let pad = |file: &Path| fs::write(file, vec![0; 2 << 20]).unwrap();
    ["slow", "healthy"].iter().for_each(|name| pad(&path(name).join("trace.pftrace")));
    assert_eq!(kept_after("--max-size 4m"), "healthy hung");
    assert_eq!(kept_after("--max-age 0s"), "");
    assert_eq!(names(&ask("jobs", dir.path()), |_| true), "healthy hung slow");
    kept_after("--max-age 0s --summary-age 0s");
    let left = run(std::process::Command::new("find").args([".", "-mindepth", "3"]).current_dir(&dir)).stdout;
    assert_eq!(left, "./a user/day/healthy\n./a user/day/healthy/notes.txt\n");
}

#[test]
fn a_job_that_is_alive_is_never_pruned() {
    for (mode, outcome) in [("endless", "running"), ("hang", "hung")] {
        let (work, dir, mpi) = (scratch(), scratch(), runtimes()[0]);
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = mpi.launch(2, mpi.compile(STEPS, &[], work.path()));
        let mut job = Background::start(&mut trace.command(&["--no-export"], job.arg(mode)));
        job.wait_for(outcome, || {
            try_report(&trace.dir).filter(|it| it.number("/calls") > 5 && it.0["outcome"] == outcome)
        });
        let prune = "prune --healthy-age 0s --max-age 0s --summary-age 0s";
        assert_eq!(run(commtrace().args(prune.split(' ')).arg(dir.path())).succeeded().stdout, "");
        assert_eq!(fields(&ask("jobs", dir.path())["jobs"], "outcome running"), json!([[outcome, true]]));
    }
}
