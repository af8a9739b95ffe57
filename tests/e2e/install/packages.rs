//! What `scripts/package` makes, built once with the oldest Rust from a checkout that is then removed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use super::{
    QUICK_COMMAND, QUICK_LIBRARY, assert_traces_lammps_and_opens_the_viewer, at_low_priority, copy_dependencies,
    glibc_needed, oldest_rust, path_starting_with, snapshot,
};
use crate::harness::{Mpi, cache::cached_for_this_run, namespace::words, run, scratch, standin::tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// It holds the packages, a tree that was installed elsewhere as `moved`, and what CMake and CTest printed.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| cached_for_this_run("packages", build));

fn build(kept: &Path) {
    let work = scratch();
    let (checkout, path) = (work.path().join("my checkout"), path_starting_with(&oldest_rust()));
    snapshot(&checkout);
    let (build, dependencies) = (checkout.join("target/package"), tools().join("dependencies/package"));
    copy_dependencies(&dependencies, &build.join("cargo"));
    let step = |command: &mut Command| {
        command.current_dir(&checkout).env("PATH", &path).env_remove("CARGO_TARGET_DIR");
        command.envs(QUICK_COMMAND).envs(QUICK_LIBRARY);
        run(command).succeeded().stdout
    };
    let without_ucx = ["-DCMAKE_BUILD_TYPE=Debug", "-DBUILD_TESTING=ON", "-DCMAKE_IGNORE_PATH=/usr/include;/include"];
    fs::write(kept.join("without-ucx"), step(at_low_priority(checkout.join("scripts/package")).args(without_ucx)))
        .unwrap();
    copy_dependencies(&build.join("cargo"), &dependencies);
    for file in fs::read_dir(&build).unwrap().map(Result::unwrap) {
        if file.path().extension().is_some_and(|it| ["gz", "deb", "whl"].iter().any(|wanted| it == *wanted)) {
            fs::copy(file.path(), kept.join(file.file_name())).unwrap();
        }
    }

    step(words(&["cmake", "-UCMAKE_IGNORE_PATH", "-UMPI*", "-B"]).arg(&build).args(Mpi::OpenMpi4.cmake_options()));
    step(words(&["cmake", "--build"]).arg(&build));
    fs::write(kept.join("ctest"), step(Mpi::OpenMpi4.ctest().arg("--test-dir").arg(&build))).unwrap();
    step(words(&["cmake", "--install"]).arg(&build).arg("--prefix").arg(kept.join("first")));
    fs::rename(kept.join("first"), kept.join("moved")).unwrap();
}

pub fn moved_tree() -> PathBuf {
    BUILT.join("moved")
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn the_build_tests_what_it_finds_and_needs_no_ucx() {
    let [without_ucx, ctest] = ["without-ucx", "ctest"].map(|name| fs::read_to_string(BUILT.join(name)).unwrap());
    assert!(without_ucx.contains("Could NOT find UCX (missing: UCX_INCLUDE_DIR"), "{without_ucx}");
    assert!(ctest.contains("0 tests failed out of 2"), "{ctest}");
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn the_tarball_works_and_needs_only_glibc_2_28() {
    let (dir, name) = (scratch(), format!("commtrace-{VERSION}-linux-x86_64"));
    run(words(&["tar", "-xf"]).arg(BUILT.join(format!("{name}.tar.gz"))).current_dir(&dir)).succeeded();
    let prefix = dir.path().join(name);
    for file in ["bin/commtrace", "lib/libcommtrace.so"] {
        assert!(glibc_needed(&prefix.join(file)) <= 28, "{file}");
    }
    assert_traces_lammps_and_opens_the_viewer(&prefix);
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn the_deb_installs_works_and_goes_again() {
    let root = scratch();
    // It is told what this machine has, so that it checks the dependencies, but it changes only its own root.
    fs::create_dir_all(root.path().join("var/lib/dpkg/info")).unwrap();
    for file in ["var/lib/dpkg/status", "var/lib/dpkg/info/format"] {
        fs::copy(Path::new("/").join(file), root.path().join(file)).unwrap();
    }
    let dpkg = || {
        let mut dpkg = words(&["dpkg", "--force-not-root", "--force-bad-path", "--no-triggers", "--log=/dev/null"]);
        dpkg.arg("--root").arg(root.path());
        dpkg
    };
    run(dpkg().arg("--install").arg(BUILT.join(format!("commtrace_{VERSION}_amd64.deb")))).succeeded();
    assert!(run(dpkg().args(["--status", "commtrace"])).stdout.contains("Depends: libc6 (>= 2.28)"));
    assert_traces_lammps_and_opens_the_viewer(&root.path().join("usr"));
    run(dpkg().args(["--remove", "commtrace"])).succeeded();
    assert!(!root.path().join("usr/bin").exists());
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn the_wheel_installs_without_rust_or_root() {
    let (venv, wheel) = (scratch(), BUILT.join(format!("commtrace-{VERSION}-py3-none-manylinux_2_28_x86_64.whl")));
    run(words(&["/usr/bin/python3", "-m", "venv"]).arg(venv.path())).succeeded();
    let mut pip = Command::new(venv.path().join("bin/pip"));
    run(pip.args(["install", "--no-index"]).arg(wheel).env("PATH", "/nowhere")).succeeded();
    assert_traces_lammps_and_opens_the_viewer(venv.path());
}
