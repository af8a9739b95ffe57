//! Jobs that hang, and jobs that only seem to.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use super::{FAULTS, site};
use crate::harness::{
    Ran, Trace, assert_refused,
    background::{Background, signal},
    commtrace,
    evidence::{files, site_of},
    findings::Findings,
    run, runtimes, scratch,
    standin::{Library, launch, torchrun},
};

const KILLING: [&str; 4] = ["--no-export", "--hang-timeout", "1300ms", "--kill-on-hang"];

fn status(dir: &Path) -> Option<Value> {
    serde_json::from_str(&run(commtrace().args(["status", "--json"]).arg(dir)).stdout).ok()
}

fn each(status: &Value, field: &str) -> Value {
    status["ranks"].as_array().unwrap().iter().map(|rank| rank[field].clone()).collect()
}

fn one_line(ran: &Ran) -> String {
    ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn hang(trace: &Trace, job: &Command) -> (Ran, Findings) {
    let ran = run(&mut trace.command(&KILLING, job));
    println!("{}", ran.stderr);
    assert_eq!(ran.code, 124);
    (ran, Findings::of(&trace.dir))
}

#[test]
fn a_hang_is_diagnosed_while_it_lasts_and_after_the_kill() {
    let cases: [(&str, &str, &[u32], Value); 9] = [
        ("receives_first", "deadlock", &[0, 1], json!([[1], [0], [0, 1]])),
        ("large_sends", "deadlock", &[0, 1, 2], json!([[1], [2], [0]])),
        ("all_of", "deadlock", &[0, 1], json!([[1], [0], []])),
        ("polling", "deadlock", &[0], json!([[1, 2], [0], [0]])),
        ("half_polled", "deadlock", &[0, 1, 2], json!([[2], [0], [1]])),
        ("epoch", "deadlock", &[0, 1], json!([[1], [0], [0, 1]])),
        ("lock", "deadlock", &[0, 1], json!([[1], [0], [0, 1]])),
        ("sleeps", "missing_rank", &[1], json!([[1], [], [1]])),
        ("leaves", "missing_rank", &[2], json!([[2], [0], [0]])),
    ];
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile(FAULTS, &[], dir.path());
        for (name, kind, culprits, awaited) in &cases {
            println!("{name} on {mpi:?}");
            let (trace, mut job) = (Trace::at(dir.path().join(name)), mpi.launch(3, &program));
            let (ran, findings) = hang(&trace, job.arg(name));
            assert!(one_line(&ran).contains(&format!("Error: {kind}")) && one_line(&ran).contains(&site(name)));
            let status = status(&trace.dir).unwrap();
            assert_eq!(each(&status, "rank"), json!([0, 1, 2]));
            for (rank, awaited) in status["ranks"].as_array().unwrap().iter().zip(awaited.as_array().unwrap()) {
                // The launcher's death may let a rank out of `MPI_Finalize`.
                let is_let_out = *name == "leaves" && rank["rank"] != 0 && rank["state"] == "finished";
                assert!(rank["waiting_for"] == *awaited || is_let_out, "{status:#}");
            }
            assert_eq!(findings.kinds(), [*kind], "{:#}", findings.0);
            assert_eq!(findings.at(kind, &site(name))["culprits"], json!(culprits), "{:#}", findings.0);
        }

        for name in ["exits", "crashes"] {
            let trace = Trace::at(dir.path().join(name));
            assert_ne!(trace.record(mpi.launch(3, &program).arg(name)).code, 0);
            let findings = Findings::of(&trace.dir);
            assert_eq!(
                (findings.kinds(), &findings.at("missing_rank", &site(name))["culprits"]),
                (vec!["missing_rank"], &json!([1]))
            );
        }

        let trace = Trace::at(dir.path().join("crashes_inside"));
        assert_ne!(trace.record(mpi.launch(3, &program).arg("crashes_inside")).code, 0);
        let findings = Findings::of(&trace.dir).0;
        let blames_1 = |finding: &Value| finding["culprits"].as_array().unwrap().contains(&json!(1));
        assert!(!findings["findings"].as_array().unwrap().iter().any(blames_1), "{findings:#}");
        assert!(findings.to_string().contains("crash"), "{findings:#}");

        let sleeper = dir.path().join("sleeps");
        let pid = format!("-{}-", status(&sleeper).unwrap()["ranks"][1]["pid"]);
        files(&sleeper, &["ctrace", "cbuf"])
            .iter()
            .filter(|it| it.to_string_lossy().contains(&pid))
            .for_each(|it| fs::remove_file(it).unwrap());
        let findings = Findings::of(&sleeper);
        assert!(
            findings.at("missing_rank", &site("sleeps"))["message"]
                .as_str()
                .unwrap()
                .starts_with("Rank 1 left no trace")
        );
    }
}

#[test]
fn a_sleeping_rank_is_missed_and_a_busy_job_that_is_killed_has_no_culprit() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile(FAULTS, &[], dir.path());
    for (name, kinds) in [("sleeps", vec!["missing_rank"]), ("busy", vec![])] {
        let trace = Trace::at(dir.path().join(name));
        let mut job = Background::start(&mut trace.command(&["--no-export"], mpi.launch(3, &program).arg(name)));
        let is_there = |status: &Value| match name {
            "sleeps" => {
                each(status, "state") == json!(["in_call", "computing", "in_call"])
                    && status["ranks"][0]["for_ns"].as_u64() > Some(3_000_000_000)
            }
            _ => each(status, "call") == json!(vec!["MPI_Barrier"; 3]),
        };
        let now = job.wait_for("the job", || status(&trace.dir).filter(is_there));
        assert_eq!(
            (each(&now, "running"), Findings::of(&trace.dir).kinds()),
            (json!([true, true, true]), kinds.clone())
        );
        let mut watch = Background::start(commtrace().args(["status", "--watch"]).arg(&trace.dir));
        if name == "sleeps" {
            let text = run(commtrace().arg("status").arg(&trace.dir)).succeeded().stdout;
            let line = format!("ranks 0,2  in MPI_Allreduce at {}", site("sleeps"));
            assert!(text.lines().any(|it| it.contains(&line) && it.ends_with("waiting for rank 1")), "{text}");
        }
        let output = format!("/proc/{}/fd/1", watch.pid());
        watch.wait_for("the first look", || {
            fs::read_to_string(&output).ok().filter(|text| text.contains("3 ranks, running"))
        });
        each(&now, "pid")
            .as_array()
            .unwrap()
            .iter()
            .for_each(|pid| signal(pid.as_u64().unwrap() as u32, libc::SIGKILL));
        assert_ne!(job.finish().code, 0);
        assert!(watch.finish().succeeded().stdout.contains("3 ranks, not seen running"));
        assert_eq!(Findings::of(&trace.dir).kinds(), kinds);
    }
}

#[test]
fn a_job_in_which_nobody_waits_is_not_hung() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    let options = ["--no-export", "--hang-timeout", "700ms", "--kill-on-hang"];
    let ran = run(&mut trace.command(&options, mpi.launch(3, mpi.compile(FAULTS, &[], dir.path())).arg("checkpoint")));
    assert_eq!((ran.code, ran.stderr.as_str(), files(&trace.dir, &["cexit"]).len()), (0, "", 0));
    assert_refused(commtrace().args(["run", "--kill-on-hang", "true"]), "--hang-timeout");
    assert_refused(commtrace().args(["run", "--hang-timeout", "60", "true"]), "a time with a unit");
}

#[test]
fn the_rank_that_skips_or_reorders_an_allreduce_on_the_test_double_is_named() {
    let dir = scratch();
    let program = Library::Nccl.compile("steps.c", dir.path());
    for (round, (scenario, detail, kind, code)) in [
        ("skip", "kernels", "missing_rank", "static void reduce("),
        ("skip", "calls", "missing_rank", "static void reduce("),
        ("crossed", "kernels", "deadlock", "? comm : other"),
    ]
    .into_iter()
    .enumerate()
    {
        let (trace, mut job) = (Trace::at(dir.path().join(round.to_string())), launch(&program, 0..4));
        job.args([scenario, "4"])
            .envs(torchrun(4, 0))
            .envs([("COMMTRACE_GPU_DETAIL", detail), ("ROUND", &round.to_string())]);
        let (_, findings) = hang(&trace, &job);
        assert_eq!(findings.at(kind, &site_of("gpu/steps.c", code))["culprits"], json!([2]), "{:#}", findings.0);
        let status = status(&trace.dir).unwrap();
        assert_eq!([&status["ranks"][0]["waiting_for"], &status["ranks"][0]["on_device"]], [&json!([2]), &json!(true)]);
        assert_eq!(each(&status, "running"), json!(vec![false; 4]));
    }
}

#[test]
fn a_run_on_one_node_blames_no_rank_that_it_cannot_see() {
    let dir = scratch();
    let program = Library::Nccl.compile("steps.c", dir.path());
    let traces = ["a", "b"].map(|name| Trace::at(dir.path().join(name)));
    let mut nodes = [0, 1].map(|node| {
        let mut job = launch(&program, 2 * node..2 * node + 2);
        Background::start(&mut traces[node].command(&KILLING, job.args(["skip", "4"]).envs(torchrun(4, 0))))
    });
    let [blind, seeing] = nodes.each_mut().map(|node| node.finish());
    assert!(one_line(&blind).contains("Nobody is blamed") && !blind.stderr.contains("Error:"), "{blind:?}");
    assert!(one_line(&seeing).contains("Error: missing_rank Rank 2 finished"), "{seeing:?}");
}
