//! `commtrace diff`, on made-up runs.

use std::{path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::simulator::Simulator;
use crate::harness::{
    Trace, assert_refused, commtrace, run, scratch,
    standin::{Library, launch, torchrun},
};

/// Ten steps, of 10 ms and a message. Rank 1 takes `more_ns` longer for each.
fn write(more_ns: u64, bytes: u64) -> TempDir {
    let dir = scratch();
    let mut job = Simulator::new(dir.path(), 3);
    job.bytes = bytes;
    for _ in 0..10 {
        job.compute(0x100, |rank| 10_000_000 + if rank == 1 { more_ns } else { 0 });
        job.message(1, 0);
        job.allreduce();
    }
    job.finish();
    dir
}

fn diff(a: impl AsRef<Path>, b: impl AsRef<Path>) -> Command {
    let mut command = commtrace();
    command.arg("diff").args([a.as_ref(), b.as_ref()]);
    command
}

#[test]
fn changes_are_listed_largest_first() {
    let (a, b) = (write(0, 8), write(2_000_000, 4096));
    let found: Value = serde_json::from_str(&run(diff(&a, &b).arg("--json")).succeeded().stdout).unwrap();
    let column = |table: &str, field: &str| {
        found[table].as_array().unwrap().iter().map(|row| row[field].clone()).collect::<Value>()
    };
    assert!((found["change"].as_f64().unwrap() - 0.2).abs() < 1e-3);
    assert_eq!(column("functions", "change"), json!([20_000_000, 20_000_000, 0]));
    assert_eq!(column("sites", "function")[2], "MPI_Send");
    assert_eq!((column("sizes", "min_bytes"), column("sizes", "change")), (json!([4096, 8]), json!([40960, -80])));
    assert_eq!([&found["ranks"][0]["rank"], &found["ranks"][0]["change"]], [1, 20_000_000]);
    assert_eq!([&found["root_causes"][0]["rank"], &found["root_causes"][0]["change"]], [1, 40_000_000]);

    let text = run(&mut diff(&a, &b)).succeeded().stdout;
    assert!(
        text.starts_with("B takes 20.0% longer than A: 100 ms → 120 ms") && text.contains("B: Rank 1 is 2.00 ms late"),
        "{text}"
    );
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    let same = run(&mut diff(&a, &a)).succeeded().stdout;
    assert!(same.starts_with("B takes as long as A") && !same.contains("change"), "{same}");
}

#[test]
fn the_gate_fails_only_a_run_that_is_slower_by_more() {
    let (fast, slow) = (write(0, 8), write(2_000_000, 8));
    for (a, b, limit, code) in
        [(&fast, &slow, "10%", 1), (&fast, &slow, " 20.5 %", 0), (&slow, &fast, "10%", 0), (&fast, &fast, "0%", 0)]
    {
        let ran = run(diff(a, b).args(["--fail-above", limit]));
        assert_eq!(
            (ran.code, ran.stderr.contains("20.0% slower than A, which is above 10%")),
            (code, code == 1),
            "{ran:?}"
        );
    }
    for limit in ["10", "0.1", "-5%", "nan%", "ten"] {
        assert_refused(diff(&fast, &slow).arg(format!("--fail-above={limit}")), "such as 10%");
    }
    assert_refused(&mut diff(&fast, "no such trace"), "no such trace");
}

#[test]
fn a_run_that_was_killed_early_does_not_pass_for_a_faster_one() {
    let (whole, killed) = (write(0, 8), scratch());
    Simulator::new(killed.path(), 3).ranks.into_iter().for_each(|rank| rank.kill());
    let ran = run(diff(&whole, &killed).args(["--fail-above", "10%"]));
    assert!(
        ran.code == 2 && ran.stderr.contains("B did not finish") && ran.stdout.contains("B is incomplete"),
        "{ran:?}"
    );
}

#[test]
fn of_several_attempts_the_last_is_compared_and_named() {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), Library::Nccl.compile("steps.c", dir.path()));
    for (round, scenario) in [(0, "crash"), (1, "plain")] {
        let mut job = launch(&program, 0..2);
        job.args([scenario, "2", "3"]).envs(torchrun(2, round)).env("ROUND", round.to_string());
        run(&mut trace.command(&["--no-export", "--append"], &job));
    }
    let text = run(diff(&trace.dir, &trace.dir).args(["--fail-above", "10%"])).succeeded().stdout;
    assert!(text.contains("B is attempt 2 of 2"), "{text}");
}

#[test]
fn several_runs_on_a_side_tell_a_change_from_noise() {
    let compare = |a: [u64; 3], b: [u64; 3], option: &[&str]| {
        let [a, b] = [a, b].map(|runs| runs.map(|more_us| write(1000 * more_us, 8)));
        let [a, b] = [&a, &b].map(|runs| runs.each_ref().map(|run| run.path()));
        run(commtrace().arg("diff").args(option).args(a).arg("--to").args(b))
    };
    // The means are 12 and 13 ms a step in both cases.
    let (steady, scattered) = ([[1900, 2000, 2100], [2900, 3000, 3100]], [[0, 2000, 4000], [1000, 3000, 5000]]);
    for ([a, b], is_noise) in [(steady, false), (scattered, true)] {
        let found: Value = serde_json::from_str(&compare(a, b, &["--json"]).succeeded().stdout).unwrap();
        assert!((found["change"].as_f64().unwrap() - 1.0 / 12.0).abs() < 1e-3 && found["a"]["runs"] == 3, "{found:#}");
        assert_eq!([&found["ranks"][0]["change"], &found["root_causes"][0]["change"]], [10_000_000, 20_000_000]);
        assert_eq!(found["root_causes"][0]["is_noise"], is_noise, "{found:#}");
        let ran = compare(a, b, &["--fail-above", "5%"]);
        assert_eq!((ran.code, ran.stdout.contains("That is within")), (i32::from(!is_noise), is_noise), "{ran:?}");
    }
    assert_refused(commtrace().args(["diff", "a", "b", "c"]), "--to");
}

#[test]
fn settings_that_differ_are_shown() {
    let dir = scratch();
    let program = Library::Nccl.compile("steps.c", dir.path());
    let [a, b] = ["Ring", "Tree"].map(|algorithm| {
        let trace = Trace::at(dir.path().join(algorithm));
        trace
            .record(launch(&program, 0..2).args(["late", "2"]).envs([
                ("NCCL_ALGO", algorithm),
                ("NCCL_PROTO", "LL"),
                ("ROUND", algorithm),
            ]))
            .succeeded();
        trace.dir
    });
    let found: Value = serde_json::from_str(&run(diff(&a, &b).arg("--json")).succeeded().stdout).unwrap();
    assert_eq!(found["settings"], json!([{"name": "NCCL_ALGO", "a": ["Ring"], "b": ["Tree"]}]));
    assert!(run(&mut diff(&a, &b)).stdout.contains("NCCL_ALGO  Ring → Tree"));
}

#[test]
fn mpis_settings_and_the_number_of_threads_are_among_them() {
    for mpi in crate::harness::runtimes() {
        let dir = scratch();
        let program = mpi.compile("paths/teams.c", &[], dir.path());
        let names = [
            "MPIR_CVAR_BCAST_INTRA_ALGORITHM",
            "OMPI_MCA_btl_vader_eager_limit",
            "OMP_NUM_THREADS",
            "OMPI_MCA_own_key",
        ];
        let [a, b] = [["auto", "4096", "1", "one"], ["binomial", "8192", "2", "two"]].map(|values| {
            let trace = Trace::at(dir.path().join(values[3]));
            trace.record(mpi.launch(3, &program).envs(names.into_iter().zip(values))).succeeded();
            trace.dir
        });
        let found: Value = serde_json::from_str(&run(diff(&a, &b).arg("--json")).succeeded().stdout).unwrap();
        assert_eq!(Vec::from_iter(found["settings"].as_array().unwrap().iter().map(|it| &it["name"])), names[..3]);
    }
}
