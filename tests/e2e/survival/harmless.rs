//! Unusual programs end the same way traced as untraced, and leave a right trace.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::harness::{
    Mpi, Ran, Report, Trace,
    evidence::{column, files, rows, warnings},
    run, runtimes, scratch,
};

/// One scenario of a program, and what it does besides the `MPI_Sendrecv` that follows every scenario.
struct Case {
    name: &'static str,
    /// Function, calls and bytes, over all ranks.
    calls: &'static [(&'static str, u64, u64)],
    /// Whether all of those calls fail.
    failing: bool,
    messages: u64,
    exit: Exit,
    /// A runtime that crashes on this scenario by itself.
    except: Option<Mpi>,
}

#[derive(PartialEq)]
enum Exit {
    Clean,
    /// The `ending` of each rank, of which there are as many.
    Unclean(&'static [&'static str]),
}

const fn case(name: &'static str, messages: u64, calls: &'static [(&'static str, u64, u64)]) -> Case {
    Case { name, calls, failing: false, messages, exit: Exit::Clean, except: None }
}

pub(super) fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Runs `job` and takes away the transcript that it wrote.
fn with_transcript(job: &mut Command, dir: &Path) -> (Ran, String) {
    let ran = run(job);
    let transcript = fs::read_to_string(dir.join("transcript")).unwrap_or_else(|_| panic!("{ran:#?}"));
    fs::remove_file(dir.join("transcript")).unwrap();
    (ran, transcript)
}

/// Checks what all cases have in common on each runtime, then hands the report to `check_more`.
fn check(source: &str, cases: &[Case], check_more: impl Fn(&str, &Report)) {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile(&format!("survival/{source}"), &[], dir.path());
        for case in cases.iter().filter(|case| case.except != Some(mpi)) {
            println!("{} on {mpi:?}", case.name);
            let endings = if let Exit::Unclean(endings) = case.exit { endings } else { &["finished"; 2] };
            let ranks = endings.len() as u64;
            let trace = Trace::at(dir.path().join("traces").join(case.name));
            let mut job = mpi.launch(endings.len(), &program);
            job.arg(case.name).current_dir(&dir);

            let (plain, plain_transcript) = with_transcript(&mut job, dir.path());
            let (traced, transcript) = with_transcript(&mut trace.command(&["--no-export"], &job), dir.path());
            assert_eq!(plain.code == 0, case.exit == Exit::Clean, "{plain:#?}");
            assert_eq!(traced.code, plain.code, "{traced:#?}");
            assert_eq!(sorted_lines(&transcript), sorted_lines(&plain_transcript));
            assert_eq!(warnings(&traced), [""; 0]);
            if case.exit == Exit::Clean {
                assert_eq!(sorted_lines(&traced.stdout), sorted_lines(&plain.stdout));
                // A forked child that marks regions is a process of its own.
                let processes = if case.name == "fork" { 2..=4 } else { 2..=2 };
                let files = files(&trace.dir, &["ctrace", "cbuf"]);
                assert!(processes.contains(&files.len()), "{files:?}");
            }

            let report = trace.report();
            println!("{}", report.0);
            assert_eq!(column(&report, "per_rank", "ending"), json!(endings));
            assert_eq!(report.0["complete"], case.exit == Exit::Clean);
            assert_eq!(report.function("MPI_Sendrecv"), (ranks, 8 * ranks));
            for &(name, calls, bytes) in case.calls {
                assert_eq!(report.function(name), (calls, bytes), "{name}");
                let row = rows(&report, "functions").iter().find(|row| row["name"] == name).unwrap();
                assert!(!case.failing || row["errors"] == calls, "{row}");
            }
            assert_eq!(report.matching(), [case.messages + ranks, 0, 0, 0]);
            assert!(case.failing || report.number("/undecoded_calls") == 0);
            check_more(case.name, &report);
        }
    }
}

#[test]
fn arguments_that_mpi_ignores_are_not_read() {
    let in_place = &[
        ("MPI_Allreduce", 2, 16),
        ("MPI_Allgather", 2, 16),
        ("MPI_Allgatherv", 2, 24),
        ("MPI_Alltoall", 2, 16),
        ("MPI_Alltoallv", 2, 16),
        ("MPI_Alltoallw", 2, 16),
        ("MPI_Iallgather", 2, 16),
        ("MPI_Gather", 2, 8 + 4),
        ("MPI_Scatter", 2, 8 + 4),
    ];
    let root_only = &[
        ("MPI_Gather", 2, 8 + 4),
        ("MPI_Gatherv", 2, 12 + 8),
        ("MPI_Igatherv", 2, 12 + 8),
        ("MPI_Reduce", 2, 8),
        ("MPI_Scatter", 2, 8 + 4),
        ("MPI_Scatterv", 2, 12 + 8),
    ];
    let proc_null =
        &[("MPI_Send", 2, 0), ("MPI_Isend", 2, 0), ("MPI_Irecv", 2, 0), ("MPI_Mrecv", 2, 0), ("MPI_Recv", 2, 0)];
    let cases = [
        case("in_place", 0, in_place),
        case("root_only", 0, root_only),
        case("proc_null", 0, proc_null),
        case("bottom", 1, &[("MPI_Send", 1, 12), ("MPI_Recv", 1, 12), ("MPI_Bcast", 2, 24)]),
    ];
    check("arguments.c", &cases, |_, _| ());
}

#[test]
fn failing_calls_return_their_own_errors() {
    let invalid = &[
        ("MPI_Send", 10, 0),
        ("MPI_Irecv", 2, 0),
        ("MPI_Bcast", 2, 0),
        ("MPI_Allreduce", 2, 0),
        ("MPI_Barrier", 2, 0),
        ("MPI_Comm_free", 2, 0),
        ("MPI_Waitall", 2, 0),
    ];
    let null_pointers = &[("MPI_Isend", 2, 0), ("MPI_Wait", 2, 0), ("MPI_Waitall", 2, 0), ("MPI_Comm_dup", 2, 0)];
    let cases = [
        Case { failing: true, ..case("invalid", 0, invalid) },
        Case { failing: true, except: Some(Mpi::Mpich5Abi), ..case("null_pointers", 0, null_pointers) },
        Case { failing: true, ..case("truncated", 2, &[("MPI_Waitall", 1, 0)]) },
        case("truncated_early", 2, &[("MPI_Waitall", 1, 0)]),
    ];
    check("arguments.c", &cases, |name, report| {
        if name.starts_with("truncated") {
            assert_eq!([report.function("MPI_Send"), report.function("MPI_Irecv")], [(2, 4 + 16), (2, 4)]);
        }
    });
}

#[test]
fn handles_are_followed_when_freed_reused_or_many() {
    let cases = [
        case("freed_datatype", 8, &[("MPI_Isend", 8, 80), ("MPI_Irecv", 8, 80)]),
        case("freed_communicator", 8, &[("MPI_Isend", 8, 32), ("MPI_Irecv", 8, 32), ("MPI_Comm_free", 8, 0)]),
        case("many_requests", 50_000, &[("MPI_Irecv", 50_000, 200_000), ("MPI_Waitall", 1, 0)]),
    ];
    check("arguments.c", &cases, |name, report| {
        if name == "freed_communicator" {
            assert_eq!(report.pairs(), [[0, 0, 4, 16], [0, 1, 1, 4], [1, 0, 3, 12], [1, 1, 2, 8]]);
        }
    });
}

#[test]
fn calls_from_callbacks_are_the_programs_own() {
    let calls = &[("MPI_Allreduce", 2, 8), ("MPI_Send", 1, 4), ("MPI_Recv", 1, 4), ("MPI_Finalize", 2, 0)];
    check("callbacks.c", &[case("inside_comm_free", 1, calls), case("inside_finalize", 1, calls)], |_, _| ());
}

#[test]
fn errno_passes_through_both_ways() {
    check("callbacks.c", &[case("keep_errno", 0, &[("MPI_Reduce_local", 200_000, 200_000)])], |_, _| ());
}

#[test]
fn recording_goes_on_after_a_longjmp() {
    check("callbacks.c", &[case("long_jump", 0, &[("MPI_Send", 200, 0)])], |_, _| ());
}

#[test]
fn recording_goes_on_after_an_exception() {
    check("exception.cpp", &[case("exception", 0, &[("MPI_Send", 200, 0)])], |_, _| ());
}

#[test]
fn the_process_remains_the_programs_own() {
    let cases = [
        case("fork", 0, &[("MPI_Barrier", 2, 0), ("MPI_Send", 400_000, 0)]),
        case("system", 0, &[("MPI_Barrier", 2, 0)]),
        case("threads", 10_000, &[("MPI_Sendrecv_replace", 10_000, 80_000)]),
        case("cancelled_thread", 0, &[("MPI_Send", 400_000, 0)]),
        case("descriptors", 0, &[("MPI_Send", 800_000, 0)]),
    ];
    check("process.c", &cases, |_, report| assert_eq!(rows(report, "attempts").len(), 1));
}

#[test]
fn a_small_stack_is_enough() {
    let cases =
        [case("small_threads", 0, &[("MPI_Send", 300_000, 0)]), case("small_contexts", 0, &[("MPI_Send", 200_000, 0)])];
    check("stacks.c", &cases, |_, _| ());
}

#[test]
fn user_level_threads_may_be_suspended_in_a_call_and_move() {
    let calls = &[("MPI_Reduce_local", 1200, 4800), ("MPI_Send", 1200 * 51, 0)];
    check("stacks.c", &[case("interleaved", 0, calls), case("moving", 0, calls)], |_, report| {
        assert_eq!(column(report, "per_rank", "open_calls"), json!([[], []]));
        assert!(rows(report, "functions").iter().all(|row| row["errors"] == 0), "no call counts as left by a jump");
    });
}

#[test]
fn every_way_of_ending_keeps_its_exit_code_and_its_trace() {
    let cases = [
        case("finalize_at_exit", 0, &[("MPI_Finalize", 2, 0)]),
        // One rank, because launchers kill the others at a moment of their own choosing.
        Case { exit: Exit::Unclean(&["exited"]), ..case("never_finalize", 0, &[]) },
        Case { exit: Exit::Unclean(&["aborted", "unfinished"]), ..case("abort", 0, &[("MPI_Abort", 1, 0)]) },
        Case { exit: Exit::Unclean(&["unfinished"; 2]), ..case("segfault", 0, &[]) },
    ];
    check("process.c", &cases, |name, report| {
        if name == "segfault" {
            assert_eq!(rows(report, "per_rank")[0]["open_calls"][0]["function"], "MPI_Reduce_local");
        }
    });
}
