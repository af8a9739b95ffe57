//! Which frames are the program's, and where their names come from.

use std::{fs, process::Command};

use super::{SOLVER, SOLVER_PATHS, paths_of};
use crate::harness::{
    Trace, commtrace,
    evidence::{column, notes_mention, read_report, report_command, site_of},
    repository, run, runtimes, scratch,
};

#[test]
fn another_tools_wrappers_are_never_the_site() {
    for (mpi, is_linked_in) in runtimes().into_iter().flat_map(|mpi| [(mpi, false), (mpi, true)]) {
        let (dir, tool) = (scratch(), repository().join("tests/programs/paths/tool.c"));
        let flags = Vec::from_iter(is_linked_in.then(|| tool.to_str().unwrap()));
        let mut job = mpi.launch(1, mpi.compile(SOLVER, &flags, dir.path()));
        job.envs(
            (!is_linked_in).then(|| ("LD_PRELOAD", mpi.compile("paths/tool.c", &["-shared", "-fPIC"], dir.path()))),
        );
        let trace = Trace::at(dir.path().join("trace"));
        trace.record(job.arg("none")).succeeded();
        let report = trace.report();
        assert_eq!(paths_of(&report, "MPI_Allreduce"), SOLVER_PATHS, "{mpi:?} {is_linked_in}");
        assert!(column(&report, "sites", "site").as_array().unwrap().contains(&site_of(SOLVER, "/* helper */").into()));
    }
}

#[test]
fn without_paths_a_call_has_only_its_site() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), mpi.launch(1, mpi.compile(SOLVER, &[], dir.path())));
    run(&mut trace.command(&["--no-export", "--call-paths", "off", "--samples", "off"], job.arg("none"))).succeeded();
    assert_eq!(paths_of(&trace.report(), "MPI_Allreduce"), [["sum_over_ranks"]]);
    assert_eq!(trace.sql(&[], &["SELECT COUNT(*) AS count FROM perf_sample"])[0][0]["count"], 0);
}

#[test]
fn a_stripped_binary_shows_its_nearest_name_until_its_debug_file_is_fetched() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let id = "0123456789abcdef0123456789abcdef01234567";
    let built = mpi.compile(SOLVER, &["-rdynamic", &format!("-Wl,--build-id=0x{id}")], dir.path());
    let program = dir.path().join("stripped");
    run(Command::new("strip").arg("-o").arg(&program).arg(&built)).succeeded();
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(1, &program).arg("none")).succeeded();
    let report = trace.report();
    assert_eq!(paths_of(&report, "MPI_Allreduce"), [["", "", "main"]; 2]);
    assert!(notes_mention(&report, "debuginfod-find"), "{}", report.0["notes"]);
    let text = run(commtrace().arg("report").arg(&trace.dir)).succeeded().stdout;
    assert!(text.lines().any(|line| line.contains("MPI_Allreduce  0x") && line.contains(" under main")), "{text}");

    // A later build under the same name must not be used.
    fs::copy(mpi.compile(SOLVER, &["-O0"], dir.path()), &program).unwrap();
    assert_eq!(paths_of(&trace.report(), "MPI_Allreduce"), [["", "", "main"]; 2]);

    let fetched = dir.path().join("cache").join(id);
    fs::create_dir_all(&fetched).unwrap();
    let built = mpi.compile(SOLVER, &["-rdynamic", &format!("-Wl,--build-id=0x{id}")], dir.path());
    run(Command::new("objcopy").arg("--only-keep-debug").arg(built).arg(fetched.join("debuginfo"))).succeeded();
    let report = read_report(report_command(&[&trace.dir]).env("DEBUGINFOD_CACHE_PATH", dir.path().join("cache")));
    assert_eq!(paths_of(&report, "MPI_Allreduce"), SOLVER_PATHS);
}
