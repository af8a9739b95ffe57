//! The library's files and threads take nothing from the job, and need none of its descriptors.

use std::{path::Path, process::Command};

use crate::harness::{
    Ran, Report, Trace, compile_without_mpi,
    evidence::{library, notes_mention, warnings},
    namespace::words,
    run, runtimes, scratch,
};

const SENDS: u64 = 200_000;

/// One process with no launcher and no network.
fn alone(program: &Path, scenario: &str, preload: &str) -> Command {
    let mut command = words(&["timeout", "--signal=KILL", "60", "env", &format!("LD_PRELOAD={preload}")]);
    command.arg(program).arg(scenario).env("TMPDIR", program.parent().unwrap());
    command.envs([("OMPI_MCA_ess_singleton_isolated", "1"), ("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self")]);
    command.envs([("OMPI_MCA_oob_tcp_if_include", "lo"), ("UCX_TLS", "self")]);
    command
}

/// Runs `scenario` in each storage mode, requires the output that it has untraced, and hands `check` the rest.
fn in_each_mode(scenario: &str, other_library: Option<&str>, mut check: impl FnMut(&Ran, &Report)) {
    let dir = scratch();
    let program = runtimes()[0].compile("survival/descriptors.c", &[], dir.path());
    let other = other_library.map(|source| compile_without_mpi(source, &["-shared", "-fPIC"], dir.path()));
    let preload = format!("{} {}", other.unwrap_or_default().display(), library());
    let plain = run(&mut alone(&program, scenario, "")).succeeded();
    for storage in ["auto", "network"] {
        let trace = Trace::at(dir.path().join(storage));
        let mut job = alone(&program, scenario, &preload);
        job.env("COMMTRACE_DIR", &trace.dir).env("COMMTRACE_SPOOL_DIR", dir.path()).env("COMMTRACE_STORAGE", storage);
        let traced = run(&mut job).succeeded();
        assert_eq!(traced.stdout, plain.stdout, "{storage}");
        check(&traced, &trace.report());
    }
}

fn is_whole(ran: &Ran, report: &Report) {
    assert_eq!(warnings(ran), [""; 0]);
    assert_eq!((report.function("MPI_Send").0, report.number("/lost_calls")), (SENDS, 0), "{}", report.0);
    assert!(!notes_mention(report, "tail"), "{}", report.0);
}

#[test]
fn a_process_with_no_free_descriptor_keeps_its_trace() {
    in_each_mode("exhausted", None, is_whole);
}

#[test]
fn no_thread_of_the_job_gets_another_number() {
    in_each_mode("numbers", None, is_whole);
}

#[test]
fn our_threads_neither_keep_a_process_alive_nor_end_it() {
    in_each_mode("main_ends_first", None, is_whole);
}

#[test]
fn a_process_that_can_start_no_thread_keeps_its_trace() {
    in_each_mode("main_ends_first", Some("survival/no_threads.c"), is_whole);
}

#[test]
fn a_loss_is_blamed_on_its_real_cause() {
    let mut losses = 0;
    in_each_mode("forbidden", None, |_, report| {
        assert_eq!(report.number("/calls") + report.number("/lost_calls"), SENDS + 2, "{}", report.0);
        // In network mode the calls may wait in memory until files can be opened again.
        let has_lost = report.number("/lost_calls") > 0;
        assert_eq!(notes_mention(report, "Too many open files"), has_lost, "{}", report.0);
        losses += u32::from(has_lost);
        assert!(!notes_mention(report, "disk"), "{}", report.0);
    });
    assert!(losses > 0);
}
