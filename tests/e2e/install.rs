//! An installed `commtrace` needs nothing from the checkout.

use std::{fs, path::Path, process::Command};

use crate::harness::{Trace, repository, run, runtimes, scratch};

/// Commits the files here, as they are now, to a new repository.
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
}

#[test]
fn cargo_install_gives_commands_that_trace_with_the_checkout_gone() {
    let dir = scratch();
    let (checkout, prefix, cargo_home) =
        (dir.path().join("checkout"), dir.path().join("my tools"), dir.path().join("cargo"));
    snapshot(&checkout);
    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--debug", "--locked", "--git", &format!("file://{}", checkout.display()), "commtrace"]);
    // A home of its own holds cargo's copy of the checkout. It borrows the crates that are already downloaded.
    fs::create_dir(&cargo_home).unwrap();
    let users_home =
        std::env::var_os("CARGO_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), Into::into);
    for shared in ["registry", "config.toml"].into_iter().filter(|name| users_home.join(name).exists()) {
        std::os::unix::fs::symlink(users_home.join(shared), cargo_home.join(shared)).unwrap();
    }
    install
        .env("CARGO_HOME", &cargo_home)
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    run(install.arg("--root").arg(&prefix).arg("--target-dir").arg(dir.path().join("build"))).succeeded();
    for gone in [checkout, cargo_home, dir.path().join("build")] {
        fs::remove_dir_all(gone).unwrap();
    }

    let mpi = runtimes()[0];
    let job = mpi.launch(4, mpi.compile("../../examples/stencil.c", &[], dir.path()));
    let trace = Trace::at(dir.path().join("trace"));
    let mut traced = Command::new(prefix.join("bin/commtrace-mpirun"));
    traced.env("COMMTRACE_MPIRUN", job.get_program()).args(job.get_args());
    traced.envs(job.get_envs().map(|(name, value)| (name, value.unwrap())));
    run(traced.env("COMMTRACE_DIR", &trace.dir).env("XDG_CACHE_HOME", dir.path().join("cache"))).succeeded();

    // Each of 4 ranks sends to 2 neighbours in each of 200 steps.
    assert_eq!(trace.report().matching(), [4 * 2 * 200, 0, 0, 0]);
    assert!(trace.dir.join("trace.pftrace").exists());
}
