//! `cargo install`, which gives the two commands alone.

use std::{fs, process::Command};

use super::{QUICK_BUILD, assert_traces_lammps_and_opens_the_viewer, snapshot};
use crate::harness::{run, scratch};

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
    install.env("CARGO_HOME", &cargo_home).envs(QUICK_BUILD);
    run(install.arg("--root").arg(&prefix).arg("--target-dir").arg(dir.path().join("build"))).succeeded();
    for gone in [checkout, cargo_home, dir.path().join("build")] {
        fs::remove_dir_all(gone).unwrap();
    }
    assert_traces_lammps_and_opens_the_viewer(&prefix);
}
