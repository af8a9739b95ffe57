//! `cargo install`, which gives the two commands alone.

use std::{env, fs, path::Path};

use super::{QUICK_LIBRARY, assert_traces_lammps_and_opens_the_viewer, at_low_priority, copy_dependencies, snapshot};
use crate::harness::{
    namespace::{words, wrap},
    run, scratch,
};

#[test]
fn cargo_install_gives_commands_that_trace_with_the_checkout_gone() {
    let dir = scratch();
    let [checkout, prefix, build] = ["checkout", "my tools", "build"].map(|name| dir.path().join(name));
    snapshot(&checkout);
    copy_dependencies(&Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug"), &build.join("debug"));
    let mut install = at_low_priority(env!("CARGO"));
    install.args(["install", "--debug", "--locked", "--git", &format!("file://{}", checkout.display()), "commtrace"]);
    // These are built again; parquet because the tests add features to a crate that it uses.
    for package in ["commtrace", "commtrace-analyzer", "commtrace-format", "parquet"] {
        install.arg(format!("--config=profile.dev.package.{package}.opt-level=0"));
    }
    install.envs(QUICK_LIBRARY).arg("--root").arg(&prefix).arg("--target-dir").arg(&build);

    // Cargo's own copy of the checkout goes with this mount.
    let clones =
        env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap().join(".cargo"), Into::into).join("git");
    let script = r#"mkdir -p "$0" && mount -t tmpfs tmpfs "$0" && exec "$@""#;
    let mut private = words(&["unshare", "--map-root-user", "--mount", "sh", "-c", script]);
    private.arg(clones);
    run(&mut wrap(private, &install)).succeeded();
    for gone in [checkout, build] {
        fs::remove_dir_all(gone).unwrap();
    }
    assert_traces_lammps_and_opens_the_viewer(&prefix);
}
