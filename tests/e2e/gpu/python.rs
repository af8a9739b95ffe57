//! Call sites in Python scripts.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use crate::harness::{
    Recording, Report, Timeline,
    evidence::{rows, site_of},
    mpi4py_job_of, repository, run, runtimes, scratch,
    standin::{Library, conda_python, pythons},
};

fn train(python: &Path, variables: &[(&str, &str)]) -> Recording {
    Recording::of_job(python.display().to_string(), |_| {
        let (mut job, programs) = (Command::new("timeout"), repository().join("tests/programs/gpu"));
        job.arg("120").arg(python).arg("-B").arg(programs.join("train.py")).envs(variables.iter().copied());
        job.env("PYTHONPATH", programs.join("site-packages")).env("STANDIN_LIBRARY", Library::Nccl.path());
        job
    })
}

/// Each with its calls and bytes.
fn sites_of(report: &Report, function: &str) -> BTreeSet<(String, u64, u64)> {
    let sites = rows(report, "sites").iter().filter(|row| row["function"] == function);
    sites
        .map(|row| {
            (row["site"].as_str().unwrap().into(), row["calls"].as_u64().unwrap(), row["bytes"].as_u64().unwrap())
        })
        .collect()
}

#[test]
fn a_threaded_script_has_its_own_lines() {
    for python in pythons() {
        let recording = train(&python, &[]);
        let own = [(1, 100), (2, 100), (4, 6), (8, 2), (64, 2)];
        let own = own.map(|(count, calls)| (site_of("gpu/train.py", &format!("# {count}")), calls, 4 * count * calls));
        let compiled = (0..20).map(|number| (format!("pièce→{number:02}.py:{}", number + 1), 2, 128));
        let installed = (site_of("gpu/site-packages/trainer.py", "# 128"), 2, 1024);
        assert_eq!(
            sites_of(&recording.report, "ncclAllReduce"),
            own.into_iter().chain(compiled).chain([installed]).collect()
        );
        assert_eq!(
            sites_of(&recording.report, "ncclCommInitAll"),
            [(site_of("gpu/train.py", "connect(2)"), 1, 0)].into()
        );
    }
    let recording = train(&pythons()[0], &[]);
    let timeline = Timeline::export(&recording.trace, &[]);
    let kernel = timeline.category("device").find(|it| it.number("bytes") == 16).unwrap();
    assert!(kernel.arg("source.file_name").unwrap().ends_with("/gpu/train.py"), "{kernel:?}");
    assert_eq!(kernel.arg("source.function_name"), Some("batches"));
}

#[test]
fn an_mpi4py_script_has_its_own_lines() {
    for python in pythons() {
        let mpi = runtimes()[0];
        let recording = Recording::of_job(python.display().to_string(), |_| {
            let mut job = mpi4py_job_of(&python, mpi, 2);
            job.arg(repository().join("tests/programs/mpi/lines.py"));
            job
        });
        let at = |code, calls, bytes| (site_of("mpi/lines.py", code), calls, bytes);
        assert_eq!(sites_of(&recording.report, "MPI_Send"), [at("# first", 10, 80), at("# second", 10, 80)].into());
        assert_eq!(sites_of(&recording.report, "MPI_Recv"), [at("Recv", 20, 160)].into());
    }
}

fn assert_native(recording: &Recording) {
    let sites = Vec::from_iter(sites_of(&recording.report, "ncclAllReduce"));
    assert!(matches!(&sites[..], [(site, 252, _)] if site.contains("libffi")), "{sites:?}");
}

#[test]
fn it_can_be_switched_off() {
    assert_native(&train(&pythons()[0], &[("COMMTRACE_PYTHON_SITES", "off")]));
}

#[test]
#[ignore = "it needs conda-forge's Python; scripts/test-extended runs it"]
fn an_unknown_interpreter_keeps_the_native_site() {
    for version in ["3.9", "3.14t"] {
        assert_native(&train(&conda_python(version), &[]));
    }
}

#[test]
fn an_interpreter_whose_layout_is_not_that_of_its_version_gets_no_wrong_site() {
    for (python, claimed) in
        pythons().iter().flat_map(|it| ["3.10", "3.11", "3.12", "3.13", "3.14"].map(|claimed| (it, claimed)))
    {
        let own = run(Command::new(python).arg("--version")).stdout.trim().replace("Python ", "") + "\0";
        if own.starts_with(claimed) {
            continue;
        }
        // A copy of the interpreter, in which `Py_GetVersion` gives another version.
        let (dir, mut bytes) = (scratch(), fs::read(python).unwrap());
        let at = bytes.windows(own.len()).position(|it| it == own.as_bytes()).unwrap();
        bytes[at..at + 4].copy_from_slice(claimed.as_bytes());
        let (patched, copy) = (dir.path().join("patched"), dir.path().join("python"));
        fs::write(&patched, bytes).unwrap();
        run(Command::new("install").args([&patched, &copy])).succeeded();
        let home = python.parent().unwrap().parent().unwrap();
        let recording = train(&copy, &[("PYTHONHOME", home.to_str().unwrap())]);
        // Two versions may agree in all that is read.
        let sites = sites_of(&recording.report, "ncclAllReduce");
        if sites.len() > 1 {
            assert_eq!(sites, sites_of(&train(python, &[]).report, "ncclAllReduce"), "{python:?} as {claimed}");
        } else {
            assert_native(&recording);
        }
    }
}
