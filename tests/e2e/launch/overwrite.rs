//! `run --overwrite` removes an old trace only when there is a new one, and never a file of its own launch.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{RING, any_mpi, assert_ring};
use crate::harness::{
    Trace,
    background::{Background, signal, wait_for},
    commtrace,
    evidence::{files, rows},
    namespace::{words, wrap},
    run, runtimes, scratch,
};

const OVERWRITE: [&str; 2] = ["--overwrite", "--no-export"];

/// A directory with the program, and a trace of three ranks with its timeline.
fn old_trace() -> (TempDir, PathBuf, Trace) {
    let dir = scratch();
    let (ring, trace) = (any_mpi().compile(RING, &[], dir.path()), Trace::at(dir.path().join("trace")));
    run(&mut trace.command(&[], &any_mpi().launch(3, &ring))).succeeded();
    (dir, ring, trace)
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    fs::read_dir(dir)
        .unwrap()
        .map(|it| it.unwrap().path())
        .map(|file| (file.clone(), fs::read(file).unwrap()))
        .collect()
}

fn ranks_of_attempts(trace: &Trace) -> Vec<u64> {
    rows(&trace.report(), "attempts").iter().map(|attempt| attempt["ranks"].as_u64().unwrap()).collect()
}

#[test]
fn a_job_that_records_nothing_leaves_the_old_trace_as_it_was() {
    let (_dir, _, trace) = old_trace();
    let before = contents(&trace.dir);
    for job in [runtimes()[1].launch(2, "./mistyped"), words(&["true"]), words(&["sh", "-c", "sleep 0.3; exit 1"])] {
        let ran = run(&mut trace.command(&["--overwrite"], &job));
        assert!(ran.stderr.contains("is still the old one"), "{ran:?}");
        assert!(contents(&trace.dir) == before, "{ran:?}");
    }
}

#[test]
fn a_killed_run_leaves_one_job_in_the_directory() {
    let (_dir, ring, trace) = old_trace();
    let old = files(&trace.dir, &["ctrace"]);
    let killing_run = |job: &Command| {
        let script = "kill -KILL $PPID; exec \"$@\"";
        // This returns once the job too has closed its output.
        assert_eq!(run(&mut trace.command(&OVERWRITE, &wrap(words(&["sh", "-c", script, "sh"]), job))).code, 137);
    };
    killing_run(&words(&["true"]));
    assert_ring(&trace, 3);
    run(&mut trace.command(&["--append", "--no-export"], &any_mpi().launch(1, &ring))).succeeded();
    assert_eq!(ranks_of_attempts(&trace), [3, 1]);

    killing_run(&any_mpi().launch(2, &ring));
    assert_eq!(ranks_of_attempts(&trace), [2]);
    assert_ring(&trace, 2);
    run(&mut trace.command(&["--append"], &words(&["true"]))).succeeded();
    assert_eq!(ranks_of_attempts(&trace), [2]);
    assert!(!old.iter().chain([&trace.dir.join("trace.pftrace")]).any(|file| file.exists()));
}

#[test]
fn the_old_trace_goes_while_the_new_job_runs() {
    let (_dir, ring, trace) = old_trace();
    let old = files(&trace.dir, &["ctrace"]);
    let mut job = Background::start(&mut trace.command(&OVERWRITE, any_mpi().launch(1, ring).arg("stdin")));
    job.wait_for("the old files to go", || (!old.iter().any(|file| file.exists())).then_some(()));
    job.type_line("go on");
    job.finish().succeeded();
    assert_ring(&trace, 1);
}

#[test]
fn a_late_node_spares_the_ranks_that_wait_for_it() {
    let (_dir, ring, trace) = old_trace();
    // The early node has the option, or has none and so leaves no note.
    for early in ["--overwrite", "--append"] {
        let script = format!(
            r#"option={early}
            if [ "${{PMI_RANK:-$PMIX_RANK}}" = 1 ]; then
                option=--overwrite
                until ls "$1" | grep -q cbuf; do sleep 0.02; done
            fi
            exec "$0" run $option --no-export -o "$1" -- "$2""#
        );
        let mut job = any_mpi().launch(2, "sh");
        run(job.args(["-c", &script]).arg(commtrace().get_program()).arg(&trace.dir).arg(&ring)).succeeded();
        assert_eq!(ranks_of_attempts(&trace), [2], "{early}");
        assert_ring(&trace, 2);
    }
}

#[test]
fn a_late_node_spares_what_an_early_one_has_finished() {
    let (_dir, ring, trace) = old_trace();
    for ranks in [1, 2] {
        run(&mut trace.command(&["--overwrite", "--job-id", "7"], &any_mpi().launch(ranks, &ring))).succeeded();
    }
    assert_eq!(ranks_of_attempts(&trace), [1, 2]);

    // With no id, the early node's `run` must still be there.
    let done = trace.dir.with_file_name("done");
    let mut lingering = words(&["sh", "-c", r#""$@" </dev/null && touch "$0" && exec cat"#]);
    lingering.arg(&done);
    let mut early = Background::start(&mut trace.command(&OVERWRITE, &wrap(lingering, &any_mpi().launch(2, &ring))));
    wait_for("the early job's end", || done.exists().then_some(()));
    run(&mut trace.command(&OVERWRITE, &any_mpi().launch(1, &ring))).succeeded();
    signal(early.pid(), libc::SIGTERM);
    early.finish();
    assert_eq!(ranks_of_attempts(&trace), [2, 1]);
}

#[test]
fn a_replaced_output_stays_as_private_as_it_was() {
    let (dir, _, trace) = old_trace();
    for verb in ["pack -o", "export -o", "report --html"] {
        let output = dir.path().join(verb);
        fs::write(&output, "old").unwrap();
        fs::set_permissions(&output, fs::Permissions::from_mode(0o600)).unwrap();
        run(commtrace().args(verb.split(' ')).args([&output, &trace.dir])).succeeded();
        assert_eq!(output.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{verb}");
    }
}
