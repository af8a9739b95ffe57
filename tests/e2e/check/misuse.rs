//! Generated programs, each with one mistake of a class that the MPI standard names, and their correct twins.

use std::fs;

use super::generator::{Case, cases, cases_of_forms, in_c, in_fortran, marked_line};
use crate::harness::{Mpi, Trace, conda_root, findings::Findings, run, runtimes, runtimes_with, scratch};

/// One of so many cases is run: of the forms' faults, and of any in the extended suite.
fn stride(usual: usize) -> usize {
    let is_all = std::env::var_os("COMMTRACE_TEST_ALL_CASES").is_some();
    if is_all { 1 } else { usual * if conda_root().is_some() { 5 } else { 1 } }
}

fn said(findings: &Findings) -> String {
    findings.all().iter().map(|it| format!("{}: {} ", it["kind"], it["message"])).collect()
}

/// Gives what is wrong with the answers. The cases have one option.
fn judge(mpi: Mpi, cases: &[Case], (file, program): (&str, String), stride: usize) -> Vec<String> {
    let (dir, option) = (scratch(), &*cases[0].option);
    fs::write(dir.path().join(file), &program).unwrap();
    let flags: &[&str] = if file.ends_with(".c") { &["-w", "-O0"] } else { &["-w", "-ffree-line-length-none"] };
    let executable = mpi.compile(dir.path().join(file).to_str().unwrap(), flags, dir.path());
    let check = |case: Option<&Case>| {
        let trace = Trace::at(dir.path().join(case.map_or("twins", |it| &it.name)));
        let mut job = mpi.launch(option.parse().unwrap_or(2), &executable);
        job.args(case.map(|it| &it.name)).current_dir(&dir).env("OMPI_MCA_odls_base_sigkill_timeout", "0");
        let mut options = vec!["--no-export", "--hang-timeout", "3s", "--kill-on-hang"];
        options.extend((option == "verify").then_some("--verify-buffers"));
        (run(&mut trace.command(&options, &job)).code, Findings::of(&trace.dir))
    };
    let ((code, twins), mut problems) = (check(None), Vec::new());
    problems.extend(
        (code != 0 || !twins.all().is_empty()).then(|| format!("the twins on {mpi:?}, {code}: {}", said(&twins))),
    );
    for case in cases.iter().skip(mpi as usize % stride.min(cases.len())).step_by(stride) {
        let ((code, findings), site) = (check(Some(case)), format!("{file}:{}", marked_line(&program, case)));
        let is_found = findings.all().iter().any(|it| {
            it["kind"] == case.kind
                && it["sites"].as_array().unwrap().contains(&site.clone().into())
                && it["message"].as_str().unwrap().contains(&case.words)
                && it["rule"].as_str().is_some_and(|rule| rule.contains("section"))
        });
        if !is_found || code != 0 && findings.errors().next().is_none() && findings.0["outcome"] != "hung" {
            problems.push(format!(
                "{} at {site} on {mpi:?}, {code}: {} {}",
                case.name,
                findings.0["verdict"],
                said(&findings)
            ));
        }
    }
    problems
}

fn assert_found_in_c(mut cases: Vec<Case>, stride: usize) {
    cases.sort_by_key(|it| it.option.clone());
    let mut problems = Vec::new();
    for mpi in runtimes() {
        for alike in cases.chunk_by(|one, other| one.option == other.option) {
            problems.extend(judge(mpi, alike, ("cases.c", in_c(alike)), stride));
        }
    }
    assert!(!cases.is_empty() && problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn each_argument_of_each_form() {
    assert_found_in_c(cases_of_forms(), stride(4));
}

macro_rules! kinds {
    ($($kind:ident)*) => {$(
        #[test]
        fn $kind() {
            assert_found_in_c(cases("cases.txt").into_iter().filter(|it| it.kind == stringify!($kind)).collect(), stride(1));
        }
    )*};
}

kinds!(failed_call invalid_argument epoch_error type_mismatch memory_conflict thread_error resource_leak message_race);

#[test]
fn fortran() {
    let cases = cases("fortran.txt");
    for mpi in runtimes_with(Mpi::has_fortran) {
        let problems = judge(mpi, &cases, ("cases.f90", in_fortran(&cases)), 1);
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    }
}
