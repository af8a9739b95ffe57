//! The library's mere presence in a process changes nothing, however it got there.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use super::harmless::sorted_lines;
use crate::harness::{
    Mpi, Trace,
    evidence::{column, files, library, preloaded, rows, site_of, warnings},
    repository, run, runtimes, scratch,
};

#[track_caller]
fn assert_prints_either_way(job: &mut Command, trace: &Trace, lines: &[&str]) {
    for ran in [run(job), trace.record(job)] {
        assert_eq!(warnings(&ran), [""; 0]);
        assert_eq!(sorted_lines(&ran.succeeded().stdout), lines);
    }
}

#[test]
fn a_plugin_finds_its_sibling_through_origin() {
    for mpi in runtimes() {
        let dir = scratch();
        let plugins = dir.path().join("plugins");
        fs::create_dir(&plugins).unwrap();
        let host = mpi.compile("survival/origin/host.c", &[], dir.path());
        let plugin = mpi.compile("survival/origin/plugin.c", &["-shared", "-fPIC", "-Wl,-rpath,$ORIGIN"], &plugins);
        mpi.compile("survival/origin/sibling.c", &["-shared", "-fPIC"], &plugins);
        let trace = Trace::at(dir.path().join("trace"));
        assert_prints_either_way(mpi.launch(2, host).arg(plugin), &trace, &["the plugin returned 2"; 2]);

        // The sibling was unloaded long before the job ended.
        let report = trace.report();
        let site = rows(&report, "sites").iter().find(|site| site["function"] == "MPI_Allreduce").unwrap();
        assert_eq!(site["site"], site_of("survival/origin/sibling.c", "MPI_Allreduce("), "{mpi:?}");
        assert_eq!(report.function("MPI_Allreduce"), (2, 8), "{mpi:?}");
    }
}

#[test]
fn the_loader_tells_the_program_what_it_would_untraced() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let mut job = mpi.launch(2, mpi.compile("survival/lookups.c", &["-ldl"], dir.path()));
    assert_prints_either_way(&mut job, &Trace::at(dir.path().join("trace")), &["error 1, then 0; next 1 0"; 2]);
}

const OWN_SANITIZER_OPTIONS: [&str; 3] = ["-fsanitize=address", "-DOWN_SANITIZER_OPTIONS", "-rdynamic"];

#[test]
fn programs_with_sanitizers_run_and_are_traced() {
    for flags in [
        &["-fsanitize=address"][..],
        &OWN_SANITIZER_OPTIONS,
        &["-fsanitize=address", "-static-libasan"],
        &["-fsanitize=thread"],
    ] {
        let (dir, mpi) = (scratch(), runtimes()[0]);
        // ThreadSanitizer does not know the address layout of every kernel.
        let mut job = mpi.launch(2, "setarch");
        job.arg("--addr-no-randomize").arg(mpi.compile("survival/numbered.c", flags, dir.path())).arg("10");
        // MPI has leaks and races of its own.
        job.envs([("ASAN_OPTIONS", "detect_leaks=0"), ("TSAN_OPTIONS", "report_bugs=0")]);
        let trace = Trace::at(dir.path().join("trace"));
        assert_prints_either_way(&mut job, &trace, &["55 bytes"]);
        assert_eq!(trace.report().matching(), [10, 0, 0, 0], "{flags:?}");
    }
}

#[test]
fn a_program_with_its_own_sanitizer_options_needs_only_the_preload() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile("survival/numbered.c", &OWN_SANITIZER_OPTIONS, dir.path());
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = mpi.launch(2, "setarch");
    job.arg("--addr-no-randomize").args(preloaded(&trace.dir, &program)).arg("10");
    assert_eq!(run(&mut job).succeeded().stdout, "55 bytes\n");
    assert_eq!(trace.report().matching(), [10, 0, 0, 0]);
}

#[test]
fn a_multiprocessing_pool_leaves_its_parents_trace_alone() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    // Debian builds mpi4py for its own Open MPI only.
    let mut job = Mpi::OpenMpi4.launch(2, "/usr/bin/python3");
    job.arg(repository().join("tests/programs/survival/pool.py"));
    let total = format!("total {}", 2 * (2 + (0..100).map(|n| n * n).sum::<u64>()));
    assert_prints_either_way(&mut job, &trace, &[&total, &total]);
    let report = trace.report();
    assert_eq!((report.function("MPI_Allreduce"), &report.0["complete"]), ((4, 32), &json!(true)));
    assert_eq!(files(&trace.dir, &["ctrace", "cbuf"]).len(), 2);
}

#[test]
fn a_program_without_mpi_finds_none() {
    let dir = scratch();
    let (source, program) = (repository().join("tests/programs/survival/weak_probe.c"), dir.path().join("probe"));
    run(Command::new("cc").args(["-fPIE", "-pie"]).arg(source).arg("-o").arg(&program).arg("-ldl")).succeeded();
    for preload in [String::new(), library()] {
        let ran = run(Command::new(&program).env("LD_PRELOAD", preload).current_dir(&dir)).succeeded();
        assert_eq!(ran.stdout, "queries: 0 0 0 0\nby name: 0\nusable: 0 0\n");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1, "nothing is written");
}

#[test]
fn only_some_ranks_may_be_preloaded() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("survival/numbered.c", &[], dir.path());
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = mpi.launch(1, &program);
        job.args(["10", ":", "-n", "1"]).args(preloaded(&trace.dir, &program)).arg("10");
        assert_eq!(run(&mut job).succeeded().stdout, "55 bytes\n");

        let report = trace.report();
        assert_eq!((&report.0["missing_ranks"], &report.0["complete"]), (&json!([0]), &json!(false)), "{mpi:?}");
        assert_eq!(column(&report, "per_rank", "rank"), json!([1]), "{mpi:?}");
        assert_eq!((report.matching(), report.pairs()), ([0, 0, 0, 10], vec![[0, 1, 10, 55]]), "{mpi:?}");
    }
}

#[test]
fn a_relative_directory_stays_put_when_the_program_moves() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("survival/process.c", &[], dir.path());
        let mut job = mpi.launcher();
        job.args(["-n", "2"]).args(preloaded(Path::new("traces/first"), &program)).arg("chdir");
        // The cap makes the library create and remove files after the move.
        let ran = run(job.env("COMMTRACE_MAX_SIZE", "1m").current_dir(&dir)).succeeded();
        assert_eq!(ran.stderr, "", "{mpi:?}");
        assert!(!dir.path().join("elsewhere/traces").exists(), "{mpi:?}");

        let trace = Trace::at(dir.path().join("traces/first"));
        let report = trace.report();
        assert_eq!((report.function("MPI_Send"), report.matching()), ((800_000, 0), [2, 0, 0, 0]), "{mpi:?}");
        assert!(report.number("/dropped_calls") > 0 && files(&trace.dir, &["cbuf"]).is_empty(), "{mpi:?}");
    }
}
