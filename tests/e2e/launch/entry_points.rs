//! The ways to trace a job besides `run`.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use super::{RING, any_mpi, assert_ring, library_path};
use crate::harness::{Trace, assert_refused, commtrace, repository, run, runtimes, scratch};

#[test]
fn exec_traces_inside_a_launcher() {
    for mpi in runtimes() {
        let dir = scratch();
        let ring = mpi.compile(RING, &[], dir.path());
        let mut job = mpi.launch(2, commtrace().get_program());
        // The ranks race to unpack the library.
        job.args(["exec", "-o", "the trace", "--"]).arg(ring).env("XDG_CACHE_HOME", dir.path()).current_dir(&dir);
        run(&mut job).succeeded();
        assert_ring(&Trace::at(dir.path().join("the trace")), 2);
        assert_eq!(fs::read_dir(dir.path().join("commtrace")).unwrap().count(), 1);
    }
}

#[test]
fn the_path_from_lib_can_be_preloaded_by_hand() {
    let (dir, mpi) = (scratch(), any_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = mpi.launch(2, mpi.compile(RING, &[], dir.path()));
    run(job.env("LD_PRELOAD", library_path()).env("COMMTRACE_DIR", &trace.dir)).succeeded();
    assert_ring(&trace, 2);
}

/// The script and the program that stands for it.
fn drop_ins() -> [PathBuf; 2] {
    [repository().join("scripts/commtrace-mpirun"), env!("CARGO_BIN_EXE_commtrace-mpirun").into()]
}

fn search_path(first: &Path) -> String {
    let built = Path::new(env!("CARGO_BIN_EXE_commtrace")).parent().unwrap();
    format!("{}:{}:{}", first.display(), built.display(), env::var("PATH").unwrap())
}

#[test]
fn commtrace_mpirun_takes_the_place_of_mpirun() {
    let (dir, mpi) = (scratch(), any_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    let program = dir.path().join("my ring");
    fs::rename(mpi.compile(RING, &[], dir.path()), &program).unwrap();
    let job = mpi.launch(2, program);
    for (earlier, drop_in) in drop_ins().iter().enumerate() {
        let mut command = Command::new(job.get_program());
        command.args(job.get_args().map(|word| if word == mpi.tool("mpirun") { drop_in.as_os_str() } else { word }));
        command.envs(job.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.env("COMMTRACE_MPIRUN", mpi.tool("mpirun")).env("COMMTRACE_DIR", &trace.dir);
        let ran = run(command.env("PATH", search_path(dir.path()))).succeeded();
        assert!(ran.stderr.contains("MPI_Sendrecv"), "{ran:?}");
        assert_ring(&trace, 2);
        assert_eq!(trace.report().0["attempts"].as_array().unwrap().len(), earlier + 1);
    }
}

#[test]
fn commtrace_mpirun_linked_as_mpirun_does_not_start_itself() {
    for drop_in in drop_ins() {
        let dir = scratch();
        symlink(drop_in, dir.path().join("mpirun")).unwrap();
        let mut command = Command::new("timeout");
        command.args(["10", "mpirun", "--version"]).env("PATH", search_path(dir.path())).current_dir(&dir);
        assert_refused(&mut command, "COMMTRACE_MPIRUN");
    }
}
