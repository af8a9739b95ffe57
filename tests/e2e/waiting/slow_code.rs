//! Real jobs whose verdict must name the slow code, and the reason.

use std::{path::Path, process::Command};

use serde_json::Value;

use super::{kinds, number, total, verdict};
use crate::harness::{
    Mpi, Report, Trace,
    background::Background,
    compile_without_mpi,
    evidence::{library, notes_mention, rows, site_of},
    mpi4py_job, repository, run, runtimes, scratch,
};

const SOLVER: &str = "slow/solver.c";
const SLOW_FUNCTIONS: [(&str, &str); 2] = [("computing", "stiff_sources"), ("sleeping", "wait_for_licence")];

/// With what the job printed.
fn report_of(job: &Command) -> (Report, String) {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    let printed = trace.record(job).succeeded().stdout;
    (trace.report(), printed)
}

/// Rank 1 is the straggler, before the sum in `chemistry`.
#[track_caller]
fn assert_explained(report: &Report, source: &str, reason: &str, function: Option<&str>) {
    let cause = &report.0["root_causes"][0];
    let label = format!("{source} {reason}: {} {cause:#}", verdict(report));
    let line = |mark: &str| {
        let comment = [(".py", "# "), (".f90", "! ")].into_iter().find(|it| source.ends_with(it.0));
        site_of(source, &format!("{}{mark}", comment.map_or("/* ", |it| it.1)))
    };
    let sites = Vec::from_iter(cause["path"].as_array().unwrap().iter().map(|frame| frame["site"].as_str().unwrap()));
    assert_eq!(sites[..3], ["helper", "chemistry", "main"].map(line), "{label}");
    assert!(kinds(report)[0] == "straggler" && cause["rank"] == 1 && cause["site"] == sites[0], "{label}");
    assert_eq!([&cause["reason"], &cause["caller"]["site"]], [reason, sites[1]], "{label}");
    if let Some(function) = function {
        assert!(cause["code"][0]["function"].as_str().is_some_and(|it| it.ends_with(function)), "{label}");
        assert!(verdict(report).contains(&format!("{function} (solver.")), "{label}");
    }
}

#[test]
fn the_slow_function_is_named_in_c_cpp_and_fortran_at_any_optimisation() {
    let sources = [SOLVER, "slow/solver.cpp", "slow/solver.f90"];
    let builds = sources.into_iter().flat_map(|source| ["-O0", "-O2"].map(|level| (source, level)));
    for ((source, level), mpi) in builds.zip([0, 1, 1, 0, 0, 1].map(|index| runtimes()[index])) {
        let dir = scratch();
        let modules = format!("-J{}", dir.path().display());
        let flags = [level, &modules];
        let program = mpi.compile(source, &flags[..if source.ends_with("f90") { 2 } else { 1 }], dir.path());
        for (reason, function) in SLOW_FUNCTIONS {
            assert_explained(&report_of(mpi.launch(2, &program).arg(reason)).0, source, reason, Some(function));
        }
    }
}

#[test]
fn in_python_it_is_the_scripts_function() {
    for (reason, function) in SLOW_FUNCTIONS {
        let mut job = mpi4py_job(runtimes()[0], 2);
        job.arg(repository().join("tests/programs/slow/solver.py")).arg(reason);
        assert_explained(&report_of(&job).0, "slow/solver.py", reason, Some(function));
    }
}

#[test]
fn io_and_page_faults_are_reasons() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile(SOLVER, &[], dir.path());
    for (reason, function) in [("io", Some("read_input")), ("page_faults", None)] {
        assert_explained(&report_of(mpi.launch(2, &program).arg(reason)).0, SOLVER, reason, function);
    }
}

#[test]
fn where_samples_are_refused_paths_and_reasons_still_work() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (program, filter) =
        (mpi.compile(SOLVER, &[], dir.path()), compile_without_mpi("paths/forbid_perf.c", &[], dir.path()));
    let cases = [
        ("kill", "auto", "computing", None, "--samples on"),
        ("refuse", "on", "sleeping", Some("wait_for_licence"), "perf_event_paranoid"),
    ];
    for (action, samples, reason, function, advice) in cases {
        let (report, _) =
            report_of(mpi.launch(2, &filter).arg(action).arg(&program).arg(reason).env("COMMTRACE_SAMPLES", samples));
        assert_explained(&report, SOLVER, reason, function);
        assert!(function.is_some() || report.0["root_causes"][0]["code"] == Value::Array(Vec::new()));
        assert!(notes_mention(&report, advice), "{}", report.0["notes"]);
    }
}

/// Both ranks have the same work. Each is on the CPU that `cpu` gives for its rank.
fn pinned(mpi: Mpi, dir: &Path, cpu: &str) -> Report {
    let script = format!("RANK=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; exec taskset -c {cpu} \"$0\" none");
    report_of(mpi.launch(2, "sh").args(["-c", &script]).arg(mpi.compile(SOLVER, &[], dir))).0
}

#[test]
fn a_shared_core_is_a_finding_of_its_own() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let report = pinned(mpi, dir.path(), "0");
    assert!(
        kinds(&report)[0] == "shared_core" && verdict(&report).starts_with("Ranks 0-1 take turns on CPU 0 "),
        "{}",
        verdict(&report)
    );

    let _neighbour = Background::start(Command::new("timeout").args([
        "60",
        "taskset",
        "-c",
        "1",
        "sh",
        "-c",
        "while :; do :; done",
    ]));
    let report = pinned(mpi, dir.path(), "$RANK");
    assert_eq!(kinds(&report), ["shared_core"], "{}", report.0["findings"]);
    assert!(
        verdict(&report).starts_with("Rank 1 is late because it waits for a core")
            && verdict(&report).contains("CPU 1 "),
        "{}",
        verdict(&report)
    );
    assert_eq!(report.0["root_causes"][0]["reason"], "descheduled");
}

#[test]
fn a_late_start_is_called_that_and_stays_off_the_critical_path() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (trace, delay) =
        (Trace::at(dir.path().join("trace")), mpi.compile("slow/late_start.c", &["-shared", "-fPIC"], dir.path()));
    let mut job = mpi.launch(2, "env");
    job.args([
        format!("LD_PRELOAD={}:{}", library(), delay.display()),
        format!("COMMTRACE_DIR={}", trace.dir.display()),
    ]);
    run(job.arg(mpi.compile(SOLVER, &[], dir.path())).arg("none")).succeeded();
    let report = trace.report();
    assert_eq!(kinds(&report), ["late_start"], "{}", report.0["findings"]);
    assert!(verdict(&report).starts_with("Rank 1 left MPI_Init "), "{}", verdict(&report));
    assert!(number(&report.0["root_causes"][0], "cost_ns").abs_diff(600_000_000) < 50_000_000);
    let on_path = report.0["critical_path"]["by_site"].as_array().unwrap();
    assert!(on_path.iter().all(|row| row["function"] != "MPI_Init"), "{on_path:?}");
    assert!(report.number("/critical_path/time_ns") < report.number("/duration_ns") - 550_000_000);
}

#[test]
fn every_way_of_completing_an_exchange_gives_the_same_verdict() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("slow/exchange.c", &[], dir.path());
        let ways = ["all", "sends", "receives", "any", "some", "testall", "tests", "persistent"];
        for (bytes, way) in ["3200", "65536"].into_iter().flat_map(|bytes| ways.map(|way| (bytes, way))) {
            let (report, printed) = report_of(mpi.launch(2, &program).args([bytes, way]));
            let label = format!("{mpi:?} {bytes} {way}: {}", report.0["findings"]);
            // Only a busy machine adds a finding.
            assert!(kinds(&report)[1..].iter().all(|&kind| kind == "shared_core"), "{label}");
            assert!(kinds(&report)[0] == "straggler" && rows(&report, "findings")[0]["ranks"][0] == 0, "{label}");
            let waiting = total(&report, "waits", "time_ns", |row| row["rank"] == 1) as f64;
            let own = Vec::from_iter(printed.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
            assert!((0.95 * own[0]..1.05 * own[1]).contains(&waiting), "{label}: {waiting} against {printed}");
        }
    }
}
