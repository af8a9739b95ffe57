//! Named regions, starting with the examples of docs/regions.md as they stand there.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use serde_json::json;

use crate::harness::{
    Mpi, Report, Trace, commtrace, evidence::rows, manual::write_example, repository, run, runtimes, scratch,
};

/// How often each region was entered, and the calls inside it.
fn regions(report: &Report) -> BTreeMap<&str, [u64; 2]> {
    let rows = rows(report, "regions").iter();
    rows.map(|row| (row["name"].as_str().unwrap(), ["count", "calls"].map(|key| row[key].as_u64().unwrap()))).collect()
}

/// On two ranks, each example hides one barrier, then does three steps of one reduction in a region.
#[track_caller]
fn check_example(job: &mut Command, dir: &Path) {
    let trace = Trace::at(dir.join("trace"));
    for ran in [run(job), trace.record(job)] {
        assert_eq!(ran.succeeded().stdout, "8\n");
    }
    let report = trace.report();
    println!("{job:?}: {}", report.0);
    assert_eq!(regions(&report), BTreeMap::from([("solve", [2, 6]), ("step", [6, 6])]));
    assert_eq!((report.function("MPI_Barrier").0, report.number("/paused_calls")), (0, 2));
    for region in rows(&report, "regions") {
        let [inside, whole] = ["communication_ns", "time_ns"].map(|key| region[key].as_u64().unwrap());
        assert!(0 < inside && inside <= whole);
    }
    assert!(run(commtrace().arg("report").arg(&trace.dir)).succeeded().stdout.contains("solve"));

    let nesting = "SELECT parent.name AS parent, child.name AS child, COUNT(*) AS count FROM slice child
        JOIN slice parent ON parent.id = child.parent_id WHERE child.category = 'region' GROUP BY 1, 2";
    let gaps = "SELECT COUNT(*) AS count FROM slice WHERE category = 'gap'";
    let expected = [[json!({"parent": "solve", "child": "step", "count": 6})], [json!({"count": 2})]];
    assert_eq!(trace.sql(&[], &[nesting, gaps]), expected);
}

fn check_compiled_example(mpi: Mpi, language: &str, file: &str) {
    let dir = scratch();
    let source = dir.path().join(file);
    write_example("regions", language, &source);
    check_example(&mut mpi.launch(2, mpi.compile(source.to_str().unwrap(), &[], dir.path())), dir.path());
}

#[test]
fn the_c_example_runs_with_and_without_the_library() {
    for mpi in runtimes() {
        check_compiled_example(mpi, "c", "phases.c");
    }
}

#[test]
fn the_fortran_example_runs_with_and_without_the_library() {
    // The extended suite's MPICH has its modules in the format of a newer gfortran.
    for mpi in runtimes().into_iter().filter(|mpi| !matches!(mpi, Mpi::Mpich5 | Mpi::Mpich5Abi)) {
        check_compiled_example(mpi, "fortran", "phases.f90");
    }
}

#[test]
fn the_python_example_runs_with_and_without_the_library() {
    let dir = scratch();
    let script = dir.path().join("phases.py");
    write_example("regions", "python", &script);
    // Debian builds mpi4py for its own Open MPI only.
    check_example(Mpi::OpenMpi4.launch(2, "/usr/bin/python3").arg(script), dir.path());
}

#[test]
fn the_header_needs_no_library_and_draws_no_warning() {
    let dir = scratch();
    let (source, program) = (dir.path().join("alone.c"), dir.path().join("alone"));
    let code =
        "#include <commtrace.h>\nint main(void) { commtrace_region_begin(\"a\"); commtrace_region_end(\"a\"); }\n";
    fs::write(&source, code).unwrap();
    for (compiler, option) in [("cc", "-std=c99"), ("cc", "-static"), ("c++", "-std=c++11")] {
        let mut build = Command::new(compiler);
        build.args([option, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I"]).arg(repository().join("include"));
        assert_eq!(run(build.arg(&source).arg("-o").arg(&program)).succeeded().stderr, "");
        run(&mut Command::new(&program)).succeeded();
    }
}

#[test]
fn careless_regions_are_read_as_the_manual_says() {
    for mpi in runtimes() {
        let dir = scratch();
        let trace = Trace::at(dir.path().join("trace"));
        trace.record(&mpi.launch(1, mpi.compile("survival/regions.c", &[], dir.path()))).succeeded();
        let long_name = "x".repeat(255);
        let expected = BTreeMap::from([
            ("start-up", [1, 1]),
            ("outer", [1, 2]),
            ("inner", [1, 1]),
            ("thread", [1, 1]),
            ("étape \"0\"", [2, 2]),
            ("étape \"1\"", [1, 1]),
            (&long_name, [1, 1]),
            ("never ended", [1, 2]),
        ]);
        assert_eq!(regions(&trace.report()), expected, "{mpi:?}");
        let slices = "SELECT name, COUNT(*) AS count FROM slice WHERE category = 'region' GROUP BY name ORDER BY name";
        let expected: Vec<_> =
            expected.iter().map(|(name, [count, _])| json!({"name": name, "count": count})).collect();
        assert_eq!(trace.sql(&[], &[slices]), [expected], "{mpi:?}");
    }
}
