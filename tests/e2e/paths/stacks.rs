//! What paths tell of a job that hangs.

use std::{path::Path, process::Command, thread::sleep, time::Duration};

use serde_json::{Value, json};

use super::functions;
use crate::harness::{
    Trace,
    background::Background,
    commtrace,
    evidence::{files, site_of},
    findings::Findings,
    run, runtimes, scratch,
};

const ASTRAY: &str = "paths/astray.c";

/// Runs until it has hung for `timeout`.
fn hanging(dir: &Path, mode: &str, timeout: &str) -> (Trace, Command) {
    let (mpi, trace) = (runtimes()[0], Trace::at(dir.join(mode)));
    let mut job = mpi.launch(3, mpi.compile(ASTRAY, &[], dir));
    let command = trace.command(&["--no-export", "--hang-timeout", timeout, "--kill-on-hang"], job.arg(mode));
    (trace, command)
}

#[test]
fn status_groups_ranks_by_their_stacks_also_outside_calls() {
    for (mode, function) in [("computing", "never_converges"), ("sleeping", "waits_for_licence")] {
        let dir = scratch();
        let (trace, mut command) = hanging(dir.path(), mode, "3s");
        let mut job = Background::start(&mut command);
        let ends_in = |rank: &Value, frames: &[&str]| functions(&rank["stack"]).ends_with(frames);
        job.wait_for("the stacks", || {
            let status: Value =
                serde_json::from_str(&run(commtrace().args(["status", "--json"]).arg(&trace.dir)).stdout).ok()?;
            let ranks = status["ranks"].as_array().filter(|ranks| ranks.len() == 3)?;
            (ends_in(&ranks[2], &[function, "solve", "main"])
                && ends_in(&ranks[0], &["sum_over_ranks", "solve", "main"]))
            .then_some(())
        });
        job.finish();
        let text = run(commtrace().arg("status").arg(&trace.dir)).stdout;
        let after = |start: &str| text.lines().skip_while(|line| !line.starts_with(start)).nth(1).unwrap_or_default();
        assert!(after("  rank 2 ").contains(&format!("in {function} (astray.c:")), "{text}");
        assert!(after("  ranks 0-1").contains(&format!("← solve ({})", site_of(ASTRAY, "/* solve */"))), "{text}");
    }
}

#[test]
fn an_extra_call_through_a_helper_is_found_at_its_own_line() {
    let dir = scratch();
    let (trace, mut command) = hanging(dir.path(), "extra", "2s");
    assert_eq!(run(&mut command).code, 124);
    let findings = Findings::of(&trace.dir);
    assert_eq!(
        (findings.kinds(), &findings.0["outcome"]),
        (vec!["collective_mismatch"], &json!("hung")),
        "{:#}",
        findings.0
    );
    assert_eq!(findings.at("collective_mismatch", &site_of(ASTRAY, "/* extra */"))["culprits"], json!([0]));
    assert_eq!(trace.report().0["findings"][0]["ranks"], json!([0]));
}

#[test]
fn a_rank_in_an_endless_loop_writes_samples_ever_more_seldom() {
    let dir = scratch();
    let (trace, mut command) = hanging(dir.path(), "computing", "20s");
    let mut job = Background::start(&mut command);
    let bytes = || files(&trace.dir, &["ctrace"]).last().map(|file| file.metadata().unwrap().len());
    job.wait_for("the trace", bytes);
    // Its batches end after about 4, 8 and 16 s.
    sleep(Duration::from_secs(6));
    let mut sizes = Vec::from_iter((0..40).map(|_| (sleep(Duration::from_millis(250)), bytes()).1));
    sizes.dedup();
    assert!((2..=4).contains(&sizes.len()), "{sizes:?}");
    job.finish();
}
