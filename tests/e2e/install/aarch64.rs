//! The library for aarch64, on that architecture's real MPICH under qemu-user.

use std::{path::Path, process::Command};

use super::{QUICK_LIBRARY, at_low_priority, glibc_needed, oldest_rust, path_starting_with, script_output};
use crate::{
    harness::{Mpi, Recording, repository, run},
    mpi::bindings::{RING, RING_PAIRS},
};

const TARGET: &str = "aarch64-unknown-linux-gnu";

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn calls_are_forwarded_and_recorded_with_their_lines() {
    let (tools, root) = (oldest_rust(), script_output("arm64-mpich", &[]));
    let (gcc, build) =
        (tools.join("aarch64-conda-linux-gnu-gcc"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("aarch64"));
    let mut cargo = at_low_priority(tools.join("cargo"));
    cargo.args(["build", "--locked", "--package", "commtrace-interposer", "--profile", "preload", "--target", TARGET]);
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc).env("PATH", path_starting_with(&tools));
    run(cargo.envs(QUICK_LIBRARY).env("CARGO_TARGET_DIR", &build).current_dir(repository())).succeeded();
    let library = build.join(TARGET).join("preload/libcommtrace.so");
    assert!(glibc_needed(&library) <= 28);

    let job = Recording::of_job("ring.c on aarch64".into(), |dir| {
        let mut compile = Mpi::Mpich4.compiler("mpicc");
        compile.env("MPICH_CC", &gcc).args(["-c", "-g", "-O1"]).arg(Recording::source("ring.c"));
        run(compile.current_dir(dir)).succeeded();
        let mut link = Command::new(&gcc);
        link.args(["ring.o", "-o", "ring", "-Wl,--allow-shlib-undefined"]).current_dir(dir);
        run(link.arg(root.join("usr/lib/aarch64-linux-gnu/libmpich.so.12"))).succeeded();

        let mut job = Mpi::Mpich4.launch(3, "qemu-aarch64");
        job.arg("-L").arg(&root).arg("-E").arg(format!("LD_PRELOAD={}", library.display())).arg("./ring");
        job.env("UCX_TLS", "posix,self");
        job
    });
    job.assert_functions(RING);
    job.assert_pairs(RING_PAIRS);
    assert!(job.sites().contains(&("MPI_Allgatherv".into(), "ring.c".into(), 43)), "{:?}", job.sites());
}
