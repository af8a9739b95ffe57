//! Real jobs of random patterns, each with one planted fault or none. `COMMTRACE_TEST_SEEDS=0..200` picks the jobs.

use std::ops::Range;

use serde_json::json;

use super::{Expected, HIDING_DEATH, SECOND, Watched, with_exec};
use crate::harness::{Trace, findings::Findings, runtimes, scratch};

/// Each with the outcome and the kind of finding that it must have.
const FAULTS: [(&str, &str, &str); 13] = [
    ("none", "finished", ""),
    ("endless", "killed", ""),
    ("sleeps", "hung", "missing_rank"),
    ("spins", "hung", "missing_rank"),
    ("locks", "hung", "missing_rank"),
    ("leaves", "hung", "missing_rank"),
    ("freezes", "hung", "stalled_rank"),
    ("stops", "hung", "stalled_rank"),
    ("strays", "hung", "deadlock"),
    ("is_killed", "failed", "missing_rank"),
    ("aborts", "failed", "missing_rank"),
    ("calls_abort", "failed", "missing_rank"),
    ("exits", "failed", "missing_rank"),
];

fn run_job(seed: u64) {
    let mut state = seed;
    let mut draw = |below: u64| {
        state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(0x2545_f491_4f6c_dd1d);
        ((state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) % below
    };
    let (fault, outcome, kind) = FAULTS[seed as usize % FAULTS.len()];
    let (mpi, ranks, storage) = (runtimes()[draw(2) as usize], 2 + draw(3), ["local", "network"][draw(2) as usize]);
    let (culprit, step, is_under_run) = (draw(ranks) as u32, draw(40), draw(2) == 0);
    let label =
        format!("seed {seed}: rank {culprit} of {ranks} {fault} at step {step}, on {mpi:?} with {storage} storage");
    println!("{label}");

    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), mpi.compile("endings/generated.c", &[], dir.path()));
    // Hydra would end all ranks at that moment, which no trace can tell from a kill of the job.
    let lingers = fault == "is_killed" && !mpi.is_open_mpi();
    let mut job = mpi.launcher();
    job.env("COMMTRACE_STORAGE", storage);
    let mut job = match is_under_run {
        true => trace.command(&["--no-export"], job.args(["-n", &ranks.to_string()])),
        false => with_exec(job, ranks as usize, &trace.dir),
    };
    job.args(HIDING_DEATH.iter().filter(|_| lingers));
    job.arg(program).args([&seed.to_string(), fault, &culprit.to_string(), &step.to_string()]);
    let mut job = Watched::start(&mut job, &trace.dir);
    match outcome {
        "killed" => {
            job.wait_until("some seconds", |status| {
                assert_eq!(status["outcome"], "running", "{label}: {status:#}");
                trace.report().number("/duration_ns") > 3 * SECOND + step * SECOND / 20
            });
            job.kill();
        }
        _ if outcome == "hung" || lingers => {
            job.wait_until_stalled(5);
            job.kill();
        }
        _ => job.end(),
    }

    let (outcome, kind) = if lingers { ("hung", "stalled_rank") } else { (outcome, kind) };
    if fault == "strays" {
        // It is part of the cycle, with those that the order of calls makes wait for it.
        let findings = Findings::of(&trace.dir);
        let errors = Vec::from_iter(findings.errors());
        let is_named = errors.iter().any(|it| it["culprits"].as_array().unwrap().contains(&json!(culprit)));
        assert!(
            is_named && errors.iter().all(|it| it["kind"] == kind) && findings.0["outcome"] == outcome,
            "{label}: {:#}",
            findings.0
        );
    } else {
        Expected { outcome, error: (!kind.is_empty()).then_some((kind, &[culprit])) }.assert(&trace.dir, &label);
    }
}

/// Every other seed, so that two tests share the work.
fn run_jobs(half: u64) {
    let range = std::env::var("COMMTRACE_TEST_SEEDS").unwrap_or(format!("0..{}", FAULTS.len()));
    let (first, end) = range.split_once("..").unwrap();
    let seeds =
        Range::<u64> { start: first.parse().unwrap(), end: end.parse().unwrap() }.filter(|seed| seed % 2 == half);
    let wrong = Vec::from_iter(seeds.filter(|&seed| std::panic::catch_unwind(|| run_job(seed)).is_err()));
    assert_eq!(wrong, [0; 0], "these seeds got a wrong answer");
}

#[test]
fn even_seeds() {
    run_jobs(0);
}

#[test]
fn odd_seeds() {
    run_jobs(1);
}
