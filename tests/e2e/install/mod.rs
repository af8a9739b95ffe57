//! An installed `commtrace` needs nothing from the checkout.

mod aarch64;
mod cargo;
mod packages;
mod tree;

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    harness::{Mpi, Trace, namespace::wrap, repository, run, scratch},
    view::Viewer,
};

/// Commits the files here, as they are now, to a new repository, and checks them out.
fn snapshot(into: &Path) {
    fs::create_dir(into).unwrap();
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]);
        run(git.args(arguments).current_dir(into)).succeeded();
    };
    git(&["init"]);
    git(&["--work-tree", repository().to_str().unwrap(), "add", "--all"]);
    git(&["commit", "--no-verify", "--message", "Snapshot"]);
    git(&["reset", "--hard"]);
}

/// For builds that are only run, not measured.
const QUICK_LIBRARY: [(&str, &str); 3] =
    [("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_PRELOAD_OPT_LEVEL", "0"), ("CARGO_PROFILE_PRELOAD_LTO", "off")];
const QUICK_COMMAND: [(&str, &str); 2] = [("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")];

/// For a long build, to which the waiting ranks of other tests would otherwise yield a time slice for each message.
fn at_low_priority(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("nice");
    command.arg(program);
    command
}

fn path_starting_with(dir: &Path) -> OsString {
    let rest = std::env::var_os("PATH").unwrap();
    std::env::join_paths([dir.into()].into_iter().chain(std::env::split_paths(&rest))).unwrap()
}

fn script_output(script: &str, arguments: &[&str]) -> PathBuf {
    run(Command::new(repository().join("scripts").join(script)).args(arguments)).succeeded().stdout.trim_end().into()
}

/// So that cargo builds only our own crates again.
fn copy_dependencies(from: &Path, to: &Path) {
    run(Command::new(repository().join("scripts/copy-dependencies")).args([from, to])).succeeded();
}

/// The folder with the oldest `cargo` that is supported, and with a C compiler for aarch64.
fn oldest_rust() -> PathBuf {
    let [rust, library] = ["rust", "rust-std-aarch64-unknown-linux-gnu"]
        .map(|name| format!("{name}={}.0", env!("CARGO_PKG_RUST_VERSION")));
    script_output(
        "conda-environment",
        &["rust", &rust, &library, "gcc_impl_linux-aarch64", "sysroot_linux-aarch64=2.28"],
    )
    .join("bin")
}

/// The newest glibc that a file needs, as the number after `2.`.
fn glibc_needed(file: &Path) -> u32 {
    let symbols = run(Command::new("readelf").args(["--dyn-syms", "--wide"]).arg(file)).succeeded().stdout;
    let versions = symbols.split("@GLIBC_2.").skip(1);
    versions.map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()).max().unwrap()
}

/// LAMMPS's melt on 2 ranks, which has 2,112 messages.
fn melt(dir: &Path) -> Command {
    let mut job = Mpi::OpenMpi4.launch_packaged(2, "lmp");
    job.args(["-in", "/usr/share/lammps/examples/melt/in.melt"]).env("OMP_NUM_THREADS", "1").current_dir(dir);
    job
}

#[track_caller]
fn assert_traces_lammps_and_opens_the_viewer(prefix: &Path) {
    let dir = scratch();
    let (job, trace) = (melt(dir.path()), Trace::at(dir.path().join("melt")));
    // Its launcher is the `timeout` that the job starts with.
    let mut traced = Command::new(prefix.join("bin/commtrace-mpirun"));
    traced.env("COMMTRACE_MPIRUN", job.get_program()).args(job.get_args()).current_dir(&dir);
    traced.envs(job.get_envs().map(|(name, value)| (name, value.unwrap())));
    run(traced.env("COMMTRACE_DIR", &trace.dir).env("XDG_CACHE_HOME", dir.path().join("cache"))).succeeded();
    assert_eq!(trace.report().matching(), [2112, 0, 0, 0]);
    assert!(trace.dir.join("trace.pftrace").exists());

    let viewer =
        Viewer::start(Command::new(prefix.join("bin/commtrace")).args(["view", "--port", "0"]).current_dir(&dir));
    let (status, script) = viewer.get("/app.js");
    assert!(status == 200 && script.contains("Open in Perfetto"));
    let (status, summary) = viewer.ask("summary", "name=melt");
    assert!(status == 200 && summary.contains("MPI_Send"), "{summary}");
}

/// `PREFIX/bin/commtrace run -o DIR -- JOB`.
fn traced_by(prefix: &Path, trace: &Trace, job: &Command) -> Command {
    let mut command = Command::new(prefix.join("bin/commtrace"));
    command.args(["run", "-o"]).arg(&trace.dir).arg("--");
    wrap(command, job)
}
