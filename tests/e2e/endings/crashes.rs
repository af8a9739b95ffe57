//! A crash for which neither the program nor MPICH has a handler. The launcher then kills all ranks at once.

use std::process::Command;

use serde_json::json;

use super::with_exec;
use crate::harness::{Mpi, Trace, evidence::site_of, findings::Findings, run, runtimes_with, scratch};

const CRASHES: &str = "endings/crashes.c";

/// Debian's MPICH has UCX's handlers.
fn without_handlers(job: &mut Command) -> &mut Command {
    job.env("UCX_ERROR_SIGNALS", "")
}

fn mpichs() -> Vec<Mpi> {
    runtimes_with(|it| !it.is_open_mpi())
}

#[test]
fn the_rank_is_named_and_the_job_ends_as_untraced() {
    for mpi in mpichs() {
        let dir = scratch();
        let program = mpi.compile(CRASHES, &["-w"], dir.path());
        for (name, words, mark) in [
            ("store", "crashed with SIGSEGV", "before"),
            ("sent", "crashed with SIGBUS", "before"),
            ("overflow", "crashed with SIGSEGV", "before"),
            ("heap", "crashed with SIGABRT", "before"),
        ]
        .into_iter()
        // An assertion of MPICH's own, which only Debian's is built with.
        .chain((mpi == Mpi::Mpich4).then_some(("overlap", "in MPI_Allgather", "overlap")))
        {
            let trace = dir.path().join(name);
            let plain = run(without_handlers(mpi.launch(1, &program).arg(name)));
            let alone =
                run(without_handlers(with_exec(mpi.launcher(), 1, &trace.with_extension("1")).arg(&program).arg(name)));
            assert!(plain.code != 0 && alone.code == plain.code, "{plain:?} {alone:?}");

            run(without_handlers(with_exec(mpi.launcher(), 3, &trace).arg(&program).arg(name)));
            let (findings, site) = (Findings::of(&trace), site_of(CRASHES, &format!("/* {mark} */")));
            let verdict = findings.0["verdict"].as_str().unwrap();
            assert!(
                findings.0["outcome"] == "failed" && verdict.contains(words) && verdict.contains(&site),
                "{verdict}"
            );
            assert!(findings.errors().any(|it| it["culprits"] == json!([2])), "{:#}", findings.0);
        }
    }
}

#[test]
fn the_program_finds_no_handler_and_its_own_gets_the_crash() {
    for mpi in mpichs() {
        let dir = scratch();
        let mut job = mpi.launch(1, mpi.compile(CRASHES, &["-w"], dir.path()));
        let plain = run(without_handlers(job.arg("ask")));
        let traced = run(&mut Trace::at(dir.path().join("trace")).command(&["--no-export"], &job));
        assert!(plain.stdout.contains(" 11:1:0 ") && plain.stdout.ends_with("1\n"), "{plain:?}");
        assert_eq!((traced.code, &traced.stdout), (0, &plain.stdout));
    }
}
