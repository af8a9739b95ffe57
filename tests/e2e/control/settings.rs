//! The library's settings, as flags and as variables.

use std::{collections::BTreeSet, path::PathBuf, time::Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{
    Mpi, Ran, Trace,
    evidence::{column, files, preloaded, warnings},
    run, runtimes, scratch,
};

/// `numbered.c` with 10 messages.
struct Job {
    mpi: Mpi,
    program: PathBuf,
    dir: TempDir,
}

impl Job {
    fn build(mpi: Mpi) -> Self {
        println!("{mpi:?}");
        let dir = scratch();
        Self { mpi, program: mpi.compile("survival/numbered.c", &[], dir.path()), dir }
    }

    fn run_with(&self, variables: &[(&str, &str)]) -> (Ran, Trace) {
        let trace = Trace::at(tempfile::tempdir_in(&self.dir).unwrap().keep());
        let mut job = self.mpi.launcher();
        job.args(["-n", "2"]).args(preloaded(&trace.dir, &self.program)).arg("10").envs(variables.iter().copied());
        let ran = run(&mut job).succeeded();
        println!("{variables:?}\n{}", ran.stderr);
        assert_eq!(ran.stdout, "55 bytes\n");
        (ran, trace)
    }
}

#[test]
fn ranks_outside_the_subset_leave_nothing() {
    for job in runtimes().into_iter().map(Job::build) {
        let by_flag = Trace::at(job.dir.path().join("by flag"));
        run(&mut by_flag.command(&["--ranks", "0,5-7"], job.mpi.launch(2, &job.program).arg("10"))).succeeded();
        let (_, by_variable) = job.run_with(&[("COMMTRACE_RANKS", " 1 - 3\r\n")]);
        for (rank, trace) in [by_flag, by_variable].iter().enumerate() {
            assert_eq!(files(&trace.dir, &["ctrace", "cbuf"]).len(), 1);
            let report = trace.report();
            assert_eq!(column(&report, "per_rank", "rank"), json!([rank]));
            assert_eq!((report.number("/ranks"), &report.0["missing_ranks"]), (2, &json!([1 - rank])));
            assert_eq!((report.matching(), report.pairs()), ([0, 0, 0, 10], vec![[0, 1, 10, 55]]));
        }
    }
}

/// The level, subsystem and text of each `HOST:PID:TID [RANK] commtrace LEVEL SUBSYSTEM text` line.
fn debug_lines(ran: &Ran) -> Vec<[&str; 3]> {
    let parse = |line| {
        let (origin, rest) = str::split_once(line, "] commtrace ")?;
        let [_, pid, thread] = origin.split_once(" [")?.0.split(':').collect::<Vec<_>>().try_into().ok()?;
        pid.parse::<u32>().and(thread.parse::<u32>()).ok()?;
        rest.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()
    };
    ran.stderr.lines().map(|line| parse(line).unwrap_or_else(|| panic!("not a debug line: {line}"))).collect()
}

#[test]
fn debug_levels_and_subsystems_select_lines() {
    for job in runtimes().into_iter().map(Job::build) {
        let debug =
            |level, subsystems| job.run_with(&[("COMMTRACE_DEBUG", level), ("COMMTRACE_DEBUG_SUBSYS", subsystems)]).0;
        let subsystems = |ran: &Ran| -> BTreeSet<String> {
            debug_lines(ran).iter().filter(|line| line[0] != "VERSION").map(|line| line[1].to_owned()).collect()
        };
        assert_eq!(debug("", "").stderr, "");
        for level in ["version", "WARN"] {
            let ran = debug(level, "");
            assert_eq!(ran.stderr.lines().count(), 2, "one line for each process");
            assert!(ran.stderr.lines().all(|line| line.contains(env!("CARGO_PKG_VERSION"))));
        }
        let info = debug("Info\r\n", "");
        assert!(debug_lines(&info).iter().all(|line| line[0] != "TRACE"));
        assert!(subsystems(&info).is_superset(&["INIT", "ENV", "LINK", "FILE"].map(String::from).into()));
        assert_eq!(subsystems(&debug("info", "init, file")), ["INIT", "FILE"].map(String::from).into());

        let calls = debug("trace", "CALL");
        for (rank, function) in [("[0]", "MPI_Send"), ("[1]", "MPI_Recv")] {
            let lines = calls.stderr.lines().filter(|line| line.contains(rank) && line.contains(function));
            assert_eq!(lines.filter(|line| line.contains("commtrace TRACE CALL")).count(), 10);
        }
        let all_but_calls = subsystems(&debug("trace", "^call"));
        assert!(all_but_calls.contains("INIT") && !all_but_calls.contains("CALL"));
    }
}

#[test]
fn either_clock_gives_times_that_fit_inside_the_run() {
    for job in runtimes().into_iter().map(Job::build) {
        for clock in ["auto", "monotonic"] {
            let start = Instant::now();
            let (ran, trace) = job.run_with(&[("COMMTRACE_CLOCK", clock), ("COMMTRACE_DEBUG", "info")]);
            let elapsed = start.elapsed().as_nanos() as u64;
            let report = trace.report();
            assert!((1..elapsed).contains(&report.number("/duration_ns")), "{}", report.0);
            assert_eq!((report.matching(), report.number("/clock/early_messages")), ([10, 0, 0, 0], 0));
            let names_it = |line: &[&str; 3]| line[1] == "INIT" && line[2].contains("monotonic");
            assert!(clock == "auto" || debug_lines(&ran).iter().any(names_it));
        }
    }
}

#[test]
fn a_bad_value_is_named_and_its_default_used() {
    // Settings are read before any runtime is.
    let job = Job::build(*runtimes().last().unwrap());
    for (variable, value) in [
        ("COMMTRACE_MAX_SIZE", "lots"),
        ("COMMTRACE_MAX_SIZE", "64"),
        ("COMMTRACE_RANKS", "3-1"),
        ("COMMTRACE_LAYERS", "mip"),
        ("COMMTRACE_STORAGE", "nfs"),
        ("COMMTRACE_CLOCK", "sundial"),
        ("COMMTRACE_DLSYM", "maybe"),
        ("COMMTRACE_DEBUG", "loud"),
        ("COMMTRACE_DEBUG_SUBSYS", "init,nit"),
    ] {
        let (ran, trace) = job.run_with(&[(variable, value)]);
        let named: Vec<_> = warnings(&ran).iter().map(|warning| warning.contains(variable)).collect();
        assert_eq!(named, [true; 2], "one warning from each process");
        let report = trace.report();
        assert_eq!((report.matching(), &report.0["complete"]), ([10, 0, 0, 0], &json!(true)));
    }
}
