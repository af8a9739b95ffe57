//! Site mode, as the page for administrators sets it up.

use std::{fs, path::Path, process::Command, thread::sleep, time::Duration};

use serde_json::{Value, json};

use super::{STEPS, ask, fields};
use crate::harness::{
    Mpi, Trace,
    background::{Background, signal},
    commtrace,
    evidence::{library, notes_mention},
    manual::examples,
    namespace::{Namespace, words},
    repository, run, runtimes, scratch,
};

fn example(language: &str, prefix: &Path, traces: &Path) -> String {
    let text = examples("site", language).into_iter().find(|it| it.contains("COMMTRACE_SITE_DIR")).unwrap();
    text.replace("/opt/commtrace/lib", prefix.to_str().unwrap()).replace("/scratch/commtrace", traces.to_str().unwrap())
}

/// It takes real users, and so root or sudo.
#[test]
fn two_users_under_slurm() {
    let dir = scratch();
    let (path, programs) = (|name: &str| dir.path().join(name), repository().join("tests/programs"));
    Mpi::OpenMpi4.compile(STEPS, &[], dir.path());
    fs::write(path("prolog"), example("sh", "/mnt".as_ref(), "/mnt/traces".as_ref())).unwrap();
    fs::copy(commtrace().get_program(), path("commtrace")).unwrap();
    fs::copy(library(), path("libcommtrace.so")).unwrap();
    fs::copy(programs.join("launch/slurm"), path("slurm")).unwrap();
    let is_root = run(&mut words(&["id", "-u"])).stdout == "0\n";
    let mut script = words(if is_root { &["env"] } else { &["sudo", "--non-interactive"] });
    script.args("timeout --signal=KILL 150 unshare --mount --net --uts --pid --kill-child --mount-proc".split(' '));
    let ran = run(script.arg(programs.join("cluster/site")).arg(dir.path())).succeeded();
    let line = |name: &str| ran.stdout.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(": ")).unwrap();
    let jobs = |name| serde_json::from_str::<Value>(line(name)).unwrap()["jobs"].clone();

    let ranked = json!([
        ["daemon", "hung", "hung", false],
        ["bin", "slow", "finished", false],
        ["daemon", "healthy", "finished", true]
    ]);
    assert_eq!(fields(&jobs("root"), "user name outcome healthy"), ranked, "{}", ran.stdout);
    // Rank 0 waits for 200 ms in each of six steps.
    assert!((1.0..1.6).contains(&(jobs("root")[1]["lost_core_hours"].as_f64().unwrap() * 3600.0)), "{}", jobs("root"));
    assert_eq!(fields(&jobs("bin"), "name"), json!([["slow"]]));
    assert!(line("opening").contains("Permission denied") && line("damaging").contains("not permitted"), "{ran:?}");
    assert_eq!(fields(&jobs("pruned"), "user name outcome healthy"), ranked);
    assert_eq!(json!([0, 1, 2].map(|row| jobs("pruned")[row]["trace_bytes"] == 0)), json!([false, false, true]));
    assert_eq!(["build", "precious", "foreign", "squatted"].map(line), ["preloaded", "precious", "", "2"]);
}

#[test]
fn a_process_that_never_communicates_leaves_no_sign() {
    let dir = scratch();
    let traced = |command: &mut Command, pattern: &str| {
        run(command.env("LD_PRELOAD", library()).env("COMMTRACE_SITE_DIR", dir.path().join(pattern)).current_dir(&dir))
    };
    for pattern in ["%u/%d/%j", "wrong"] {
        let ran = traced(
            &mut words(&["sh", "-c", "ls /proc/self/task | wc -l; echo 'int a;' | gcc -fsyntax-only -xc -"]),
            pattern,
        );
        assert_eq!((&*ran.stdout, &*ran.stderr, fs::read_dir(&dir).unwrap().count()), ("1\n", "", 0));
    }
}

#[test]
fn a_users_own_directory_wins_and_a_wrong_pattern_records_nothing() {
    let (dir, site, mpi) = (scratch(), scratch(), runtimes()[0]);
    let ring = mpi.compile("launch/ring.c", &[], dir.path());
    let job = |pattern: &str| {
        let mut job = mpi.launch(2, &ring);
        job.env("LD_PRELOAD", library()).env("COMMTRACE_SITE_DIR", site.path().join(pattern)).current_dir(&dir);
        job
    };
    assert!(run(&mut job("%j/%u")).succeeded().stderr.contains("must have the user"));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    let own = Trace::at(dir.path().join("own"));
    own.record(&job("%u/%j")).succeeded();
    assert_eq!((own.report().number("/ranks"), fs::read_dir(&site).unwrap().count()), (2, 0));
}

#[test]
fn a_file_server_that_is_away_at_the_start_loses_nothing() {
    let (dir, mpi) = (scratch(), Mpi::OpenMpi4);
    let (site, log) = (dir.path().join("site"), dir.path().join("log"));
    let mut job = words(&["sh", "-c", r#"exec "$@" >"$0" 2>&1"#]);
    job.arg(&log).arg(mpi.compile(STEPS, &[], dir.path())).arg("endless").env("OMPI_MCA_ess_singleton_isolated", "1");
    job.env("LD_PRELOAD", library()).env("COMMTRACE_SITE_DIR", site.join("%u")).env("COMMTRACE_STORAGE", "network");
    let mut job = Background::start(job.env("USER", "someone").env("COMMTRACE_SPOOL_DIR", dir.path().join("spool")));
    let has_warned = || fs::read_to_string(&log).is_ok_and(|it| it.contains("cannot write the trace"));
    job.wait_for("the warning", || has_warned().then_some(()));
    fs::create_dir(&site).unwrap();
    let is_stream = |it: fs::DirEntry| it.path().extension().is_some_and(|it| it == "ctrace");
    job.wait_for("the trace", || fs::read_dir(site.join("someone")).ok()?.flatten().any(is_stream).then_some(()));
    let report = Trace::at(site.join("someone")).report();
    assert!(report.0["functions"].as_array().unwrap().iter().any(|it| it["name"] == "MPI_Init"), "{}", report.0);
}

#[test]
#[ignore = "it needs Environment Modules; scripts/test-extended runs it"]
fn the_module_file_traces_mpirun() {
    let (dir, site, mpi) = (scratch(), scratch(), Mpi::OpenMpi4);
    fs::copy(library(), dir.path().join("libcommtrace.so")).unwrap();
    fs::write(dir.path().join("commtrace-site"), example("tcl", dir.path(), site.path())).unwrap();
    let load = r#". /usr/share/modules/init/sh; module use "$PWD"; module load commtrace-site; exec "$@""#;
    let mut job = mpi.launch(2, mpi.compile("launch/ring.c", &[], dir.path()));
    run(&mut crate::harness::namespace::wrap(words(&["sh", "-c", load, "sh"]), job.current_dir(&dir))).succeeded();
    assert_eq!(fields(&ask("jobs", site.path())["jobs"], "program ranks outcome"), json!([["ring", 2, "finished"]]));
}

/// Slurm's job_container/tmpfs makes such a namespace.
#[test]
fn a_kill_that_takes_the_spool_loses_a_second_at_most() {
    let (dir, mpi, node) = (scratch(), Mpi::OpenMpi4, Namespace::new());
    node.mount_tmpfs("/dev/shm".as_ref(), "mode=1777");
    let (trace, log) = (Trace::at(dir.path().join("trace")), dir.path().join("log"));
    let mut job = words(&["sh", "-c", r#"exec "$@" >"$0""#]);
    job.arg(&log).arg(commtrace().get_program()).args(["exec", "--storage", "network", "-o"]).arg(&trace.dir).arg("--");
    job.arg(mpi.compile(STEPS, &[], dir.path())).arg("endless").env("OMPI_MCA_ess_singleton_isolated", "1");
    let mut job = Background::start(&mut node.enter(&job));
    let steps = || fs::read_to_string(&log).map_or(0, |it| it.lines().count() as u64);
    job.wait_for("some steps", || (steps() > 250).then_some(()));
    sleep(Duration::from_millis(300));
    signal(job.pid(), libc::SIGKILL);
    job.finish();
    drop(node);
    let report = trace.report();
    // A step takes over 10 ms.
    assert!(
        report.function("MPI_Allreduce").0 + 110 >= steps(),
        "{} of {}",
        report.function("MPI_Allreduce").0,
        steps()
    );
    assert!(
        notes_mention(&report, "private to the job") && !notes_mention(&report, "collects"),
        "{}",
        report.0["notes"]
    );
}
