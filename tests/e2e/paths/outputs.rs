//! Paths and samples in each output, from a kept trace of `solver.c computing` on two ranks.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SOLVER_PATHS, paths_of};
use crate::harness::{Recording, Trace, commtrace, evidence::rows, repository, run, runtimes, scratch, tables::duckdb};

fn solver() -> (TempDir, Trace) {
    let dir = scratch();
    run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures/version-2-samples")).arg(dir.path()))
        .succeeded();
    let trace = Trace::at(dir.path().join("version-2-samples"));
    (dir, trace)
}

#[test]
fn a_trace_and_its_pack_name_the_code_on_a_machine_without_the_binary() {
    let (dir, trace) = solver();
    let pack = Trace::at(dir.path().join("solver.ctpack"));
    run(commtrace().arg("pack").arg(&trace.dir).arg("-o").arg(&pack.dir)).succeeded();
    let kept = Trace::at(repository().join("tests/fixtures/version-2-samples.ctpack"));
    assert_eq!(kept.report().0, trace.report().0);
    for report in [trace.report(), pack.report()] {
        assert_eq!(paths_of(&report, "MPI_Allreduce"), SOLVER_PATHS);
        let cause = &report.0["root_causes"][0];
        assert_eq!(
            [&cause["reason"], &cause["code"][0]["function"], &cause["caller"]["function"]],
            ["computing", "stiff_sources", "chemistry"]
        );
    }
}

#[test]
fn perfetto_has_the_samples_as_its_own_and_each_calls_stack() {
    let (_dir, trace) = solver();
    let samples = "SELECT process.name AS rank, frame.name, COUNT(*) AS samples
        FROM perf_sample JOIN thread USING (utid) JOIN process USING (upid)
        JOIN experimental_ancestor_stack_profile_callsite(perf_sample.callsite_id) outer_site
        JOIN stack_profile_frame frame ON frame.id = outer_site.frame_id
        WHERE frame.name IN ('stiff_sources', 'move_particles') GROUP BY 1, 2 ORDER BY 1, 2";
    let calls = "SELECT substr(EXTRACT_ARG(arg_set_id, 'debug.callers'), 1, 9) AS name, COUNT(*) AS calls FROM slice
        WHERE slice.name = 'MPI_Allreduce' GROUP BY 1 ORDER BY 1";
    let [samples, calls] = trace.sql(&[], &[samples, calls]).try_into().unwrap();
    // Each of 70 steps has 4 ms of the one and 10 ms of the other, and a sample stands for 10 ms.
    let expected =
        [("rank-0", "move_particles", 28), ("rank-1", "move_particles", 28), ("rank-1", "stiff_sources", 70)];
    let agrees = |(row, (rank, name, count)): (&Value, (&str, &str, u64))| {
        row["rank"] == rank && row["name"] == name && row["samples"].as_u64().unwrap().abs_diff(count) <= 8
    };
    assert!(samples.len() == 3 && samples.iter().zip(expected).all(agrees), "{samples:?}");
    assert_eq!(calls, ["chemistry", "transport"].map(|name| json!({"name": name, "calls": 140})));
}

#[test]
fn parquet_the_graph_and_diff_tell_the_helpers_callers_apart() {
    let (dir, trace) = solver();
    let export = |format: &str, name: &str| {
        let output = dir.path().join(name);
        run(commtrace().args(["export", "--format", format, "-o"]).arg(&output).arg(&trace.dir)).succeeded();
        output
    };
    export("parquet", "tables");
    let query = "SELECT COUNT(*) FROM calls WHERE path LIKE 'sum_over_ranks (%) < chemistry (%) < main (%)'";
    assert_eq!(duckdb(dir.path(), &[query])[0], json!([[140]]));

    let dataset =
        run(Command::new("grep").args(["-rahoE", "(chemistry|transport) \\(solver"]).arg(export("insight", "graph")))
            .stdout;
    assert!(dataset.contains("chemistry") && dataset.contains("transport"), "{dataset}");

    let other = Trace::at(dir.path().join("other"));
    fs::create_dir(&other.dir).unwrap();
    commtrace_synthetic::RankWriter::create(&other.dir, 0, 1, Default::default()).finish();
    let diff = run(commtrace().args(["diff", "--json"]).arg(&other.dir).arg(&trace.dir)).succeeded();
    let diff: Value = serde_json::from_str(&diff.stdout).unwrap();
    assert_eq!([0, 1].map(|index| &diff["paths"][index]["caller"]["function"]), ["chemistry", "transport"]);
}

#[test]
fn the_text_has_more_rows_and_full_names_on_request() {
    let (_dir, trace) = solver();
    let text = |options: &[&str]| run(commtrace().arg("report").args(options).arg(&trace.dir)).succeeded().stdout;
    let usual = text(&[]);
    assert!(usual.contains("computing in stiff_sources (solver.c:") && !usual.contains('←'), "{usual}");
    assert!(usual.lines().all(|line| line.chars().count() <= 100), "{usual}");
    assert!(text(&["--full-names"]).contains(") ← chemistry (solver.c:"));
    let causes =
        |text: String| text.lines().filter(|line| line.contains(" costs ") && line.starts_with("  rank")).count();
    assert_eq!(causes(text(&["--rows", "1000"])), rows(&trace.report(), "root_causes").len());
}

#[test]
fn mpi_has_a_table_by_communicator() {
    for mpi in runtimes() {
        let job = Recording::of_job(format!("{mpi:?}"), |dir| mpi.launch(3, mpi.compile("paths/teams.c", &[], dir)));
        let row = |name: &str| rows(&job.report, "mpi_communicators").iter().find(|row| row["name"] == name).unwrap();
        let counts = |name| {
            Value::from_iter(
                row(name)["operations"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| json!([it["function"], it["count"], it["bytes"]])),
            )
        };
        assert_eq!((&row("ocean")["ranks"], counts("ocean")), (&json!([0, 1]), json!([["MPI_Allreduce", 40, 320]])));
        assert_eq!((&row("coupler")["ranks"], counts("coupler")), (&json!([0, 1, 2]), json!([["MPI_Send", 20, 2000]])));
        let roles =
            Value::from_iter(rows(&job.report, "roles").iter().map(|role| json!([role["ranks"], role["function"]])));
        assert_eq!(roles, json!([[[0, 1], "run_ocean"], [[2], "write_output"]]));
        assert!(run(commtrace().arg("report").arg(&job.trace.dir)).stdout.contains("  ocean "));
    }
}

#[test]
fn a_pack_names_the_frames_of_all_samples() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (program, trace) = (mpi.compile("slow/solver.c", &[], dir.path()), Trace::at(dir.path().join("trace")));
    trace.record(mpi.launch(1, &program).arg("none")).succeeded();
    let pack = Trace::at(dir.path().join("solver.ctpack"));
    run(commtrace().arg("pack").arg(&trace.dir).arg("-o").arg(&pack.dir)).succeeded();
    fs::remove_file(program).unwrap();
    assert_eq!(
        pack.sql(&[], &["SELECT DISTINCT name FROM stack_profile_frame WHERE name = 'move_particles'"])[0].len(),
        1
    );
}
