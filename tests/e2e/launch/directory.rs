//! Where `run` puts a trace, and what it does with one that is there.

use std::{fs, process::Command};

use super::{RING, any_mpi, assert_ring, wrapping};
use crate::harness::{Trace, assert_refused, commtrace, perfetto_sql, run, scratch};

fn attempts(trace: &Trace) -> usize {
    trace.report().0["attempts"].as_array().unwrap().len()
}

#[test]
fn the_default_directory_is_named_after_the_program_and_the_local_time() {
    let (dir, programs, mpi) = (scratch(), scratch(), any_mpi());
    let zone = "EAST-11";
    let now =
        || run(Command::new("date").arg("+commtrace-ring-%Y%m%d-%H%M%S").env("TZ", zone)).stdout.trim().to_owned();
    let mut command = commtrace();
    command.arg("run").env("TZ", zone).current_dir(&dir);
    let before = now();
    run(&mut wrapping(command, &mpi.launch(2, mpi.compile(RING, &[], programs.path())))).succeeded();

    let made: Vec<_> =
        fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert!(made.len() == 1 && (before..=now()).contains(&made[0]), "{made:?}");
    let trace = Trace::at(dir.path().join(&made[0]));
    assert_ring(&trace, 2);
    assert_eq!(perfetto_sql(&trace.dir.join("trace.pftrace"), &["SELECT count(*) AS n FROM flow"])[0][0]["n"], 2);
}

#[test]
fn a_trace_is_replaced_or_added_to_only_when_asked() {
    let (dir, mpi) = (scratch(), any_mpi());
    let ring = mpi.compile(RING, &[], dir.path());
    let trace = Trace::at(dir.path().join("trace"));
    fs::create_dir(&trace.dir).unwrap();
    let own_files = ["notes.txt", "train.nccl.log"].map(|name| trace.dir.join(name));
    own_files.iter().for_each(|file| fs::write(file, "mine").unwrap());
    run(&mut trace.command(&[], &mpi.launch(2, &ring))).succeeded();

    assert_refused(&mut trace.command(&[], &mpi.launch(3, &ring)), "--overwrite");
    assert_eq!(run(&mut trace.command(&["--overwrite"], &Command::new("mistyped-mpirun"))).code, 127);
    assert_ring(&trace, 2);

    run(&mut trace.command(&["--append", "--no-export"], &mpi.launch(3, &ring))).succeeded();
    assert_eq!(attempts(&trace), 2);
    assert_ring(&trace, 3);

    run(&mut trace.command(&["--overwrite", "--no-export"], &mpi.launch(2, &ring))).succeeded();
    assert_eq!(attempts(&trace), 1);
    assert_ring(&trace, 2);
    assert!(!trace.dir.join("trace.pftrace").exists());
    assert_eq!(own_files.map(|file| fs::read_to_string(file).unwrap()), ["mine"; 2]);
}

#[test]
fn runs_with_one_job_id_share_a_directory() {
    let (dir, mpi) = (scratch(), any_mpi());
    let ring = mpi.compile(RING, &[], dir.path());
    let trace = Trace::at(dir.path().join("trace"));
    let one_per_rank = trace.command(&["--job-id", "night 7"], &Command::new(&ring));
    run(mpi.launch(2, one_per_rank.get_program()).args(one_per_rank.get_args())).succeeded();
    assert_ring(&trace, 2);
    assert_eq!(trace.report().0["attempts"][0]["job_id"], "night 7");

    // A node that starts late finds the files of the others.
    run(&mut trace.command(&["--job-id", "night 7"], &Command::new("true"))).succeeded();
    assert_refused(&mut trace.command(&["--job-id", "night 8"], &Command::new("true")), "already holds a trace");
}

#[test]
fn a_relative_directory_stays_put_when_the_job_changes_its_own() {
    let (dir, mpi) = (scratch(), any_mpi());
    fs::create_dir(dir.path().join("work")).unwrap();
    let mut command = commtrace();
    // The carriage return is what a script saved on Windows leaves.
    command.args(["run", "--no-export", "env", "--chdir=work"]).env("COMMTRACE_DIR", "trace\r").current_dir(&dir);
    assert_eq!(run(&mut wrapping(command, &mpi.launch(2, mpi.compile(RING, &[], dir.path())))).succeeded().stderr, "");
    assert_ring(&Trace::at(dir.path().join("trace")), 2);
}
