//! Builds libcommtrace.so, which the binary carries so that it can be installed alone.

use std::{
    env, fs,
    hash::{DefaultHasher, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

const LIBRARY_SOURCES: [&str; 5] = ["interposer", "format", "settings", "Cargo.toml", "Cargo.lock"];

fn main() {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap());
    let workspace = package.parent().unwrap();
    for source in LIBRARY_SOURCES {
        println!("cargo::rerun-if-changed=../{source}");
    }

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let library = fs::read(build_library(workspace, &out_dir)).expect("reading the built libcommtrace.so");
    fs::write(out_dir.join("libcommtrace.so"), &library).expect("copying libcommtrace.so");

    let mut hasher = DefaultHasher::new();
    hasher.write(&library);
    println!("cargo::rustc-env=LIBRARY_HASH={:016x}", hasher.finish());
}

fn build_library(workspace: &Path, out_dir: &Path) -> PathBuf {
    // The outer cargo holds the lock on its own directory. Ours lies beside `debug` and `release`, which share it.
    let target_dir = out_dir.ancestors().nth(4).unwrap().join("interposer");
    let target = env::var("TARGET").unwrap();
    let status = Command::new(env::var_os("CARGO").unwrap())
        .args(["build", "--locked", "--package", "commtrace-interposer", "--profile", "preload", "--target", &target])
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // Under `cargo clippy` this would lint the library a second time, and rebuild it for the next `cargo build`.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("starting cargo");
    assert!(status.success(), "libcommtrace.so did not build");
    target_dir.join(target).join("preload/libcommtrace.so")
}
