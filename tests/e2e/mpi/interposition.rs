//! Callers that go round the dynamic linker, and other tools that stand in the same place as the library.

use std::{fs, path::Path, process::Command};

use super::bindings::{RING, RING_PAIRS};
use crate::harness::{Mpi, Recording, Trace, commtrace, run, runtimes, scratch};

fn ctypes_job(mpi: Mpi) -> Command {
    let mut job = mpi.launch(2, "/usr/bin/python3");
    job.arg(Recording::source("from_handle.py")).arg(mpi.library());
    job
}

#[test]
fn functions_taken_from_a_dlopen_handle_are_traced() {
    for mpi in runtimes() {
        let job = Recording::of_job(format!("ctypes on {mpi:?}"), |_| ctypes_job(mpi));
        assert_eq!(job.stdout, "hello\n");
        job.assert_functions(&[("MPI_Send", 1, 5), ("MPI_Recv", 1, 5)]);
        job.assert_pairs(&[[0, 1, 1, 5]]);
    }
}

#[test]
fn with_the_dlsym_hook_off_they_run_untraced() {
    for mpi in runtimes() {
        let dir = scratch();
        let trace = Trace::at(dir.path().join("trace"));
        assert_eq!(
            trace
                .record(ctypes_job(mpi).envs([("COMMTRACE_DLSYM", "off"), ("COMMTRACE_LAYERS", "mpi")]))
                .succeeded()
                .stdout,
            "hello\n"
        );
        let files = fs::read_dir(&trace.dir).into_iter().flatten().map(|entry| entry.unwrap().path());
        assert_eq!(files.filter(|file| file.extension().is_some_and(|end| end == "ctrace")).count(), 0, "{mpi:?}");
    }
}

/// Both tools see each call once. `start` gets the other tool's library, and returns what each rank runs.
fn assert_chained(start: impl Fn(Mpi, &Path, &str) -> Vec<String>) {
    for mpi in runtimes() {
        let job = Recording::of_job(format!("another tool on {mpi:?}"), |dir| {
            let tool = mpi.compile("mpi/pmpi_tool.c", &["-shared", "-fPIC"], dir);
            let mut job = mpi.launch(3, "env");
            job.args(start(mpi, dir, tool.to_str().unwrap()));
            job
        });
        assert_eq!(job.stdout, "5 sends, 2 barriers\n".repeat(3), "{}", job.label);
        job.assert_functions(RING);
        job.assert_pairs(RING_PAIRS);
    }
}

fn library() -> String {
    run(commtrace().arg("lib")).succeeded().stdout.trim_end().to_owned()
}

fn ring(mpi: Mpi, flags: &[&str], dir: &Path) -> String {
    mpi.compile("mpi/ring.c", flags, dir).display().to_string()
}

#[test]
fn another_tool_preloaded_first() {
    assert_chained(|mpi, dir, tool| vec![format!("LD_PRELOAD={tool}:{}", library()), ring(mpi, &[], dir)]);
}

#[test]
fn another_tool_preloaded_second() {
    assert_chained(|mpi, dir, tool| vec![format!("LD_PRELOAD={}:{tool}", library()), ring(mpi, &[], dir)]);
}

#[test]
fn another_tool_linked_to_the_program() {
    assert_chained(|mpi, dir, tool| vec![ring(mpi, &[tool], dir)]);
}
