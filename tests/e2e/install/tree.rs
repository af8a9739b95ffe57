//! An installed tree that has been moved, as shells, build systems and containers use it.

use std::{fs, path::Path, process::Command};

use super::{melt, packages::moved_tree, traced_by};
use crate::harness::{
    Mpi, Trace,
    namespace::{Namespace, words},
    repository, run, scratch,
};

/// What the commands print, in a shell that has loaded the tree's module.
fn with_module(commands: &str) -> String {
    let mut bash = words(&["bash", "-ec"]);
    bash.arg(format!(
        r#". /usr/share/modules/init/bash; module use "$0/share/modulefiles"; module load commtrace; {commands}"#
    ));
    run(bash.arg(moved_tree()).env_remove("MANPATH").env("MANWIDTH", "200")).succeeded().stdout
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn its_module_gives_the_commands_the_manual_and_the_header() {
    let is_the_library =
        |line: &str| fs::canonicalize(line.trim()).unwrap() == moved_tree().join("lib/libcommtrace.so");
    assert!(is_the_library(&with_module("commtrace lib")));
    assert!(is_the_library(&with_module("pkg-config --variable=preload commtrace")));
    with_module("echo '#include <commtrace.h>' | CPATH= gcc $(pkg-config --cflags commtrace) -xc -fsyntax-only -");
    let pages = with_module("man commtrace commtrace-run");
    assert!(pages.contains("commtrace-check(1)") && pages.contains("--hang-timeout"), "{pages}");
    assert!(!pages.contains("tune-worker"));

    let complete = |line: &str| {
        let source = r#". "$0/share/bash-completion/completions/commtrace"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))"#;
        let call = r#"_commtrace commtrace "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        with_module(&format!("COMP_WORDS=({line}); {source}; {call}"))
    };
    assert_eq!(complete("commtrace tu"), "tune\n");
    assert_eq!(complete("commtrace export --format pa"), "parquet\n");
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn one_read_only_mount_is_enough_with_a_read_only_home_and_nowhere_to_execute() {
    let (container, dir) = (Namespace::new(), scratch());
    container.run(&["mount", "--bind", "-o", "ro", moved_tree().to_str().unwrap(), "/mnt"]);
    for temporary in ["/tmp", "/var/tmp", "/dev/shm"] {
        container.run(&["mount", "--bind", temporary, temporary]);
        container.run(&["mount", "-o", "remount,bind,noexec", temporary]);
    }
    let home = dir.path().join("home");
    container.mount_tmpfs(&home, "ro");
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = melt(dir.path());
    job.args(["-log", "none"]);
    let mut traced = container.enter(&traced_by(Path::new("/mnt"), &trace, &job));
    run(traced.env("HOME", home).env_remove("XDG_CACHE_HOME").env_remove("TMPDIR")).succeeded();
    assert_eq!(trace.report().matching(), [2112, 0, 0, 0]);
}

#[test]
#[ignore = "it needs conda-forge; scripts/test-extended runs it"]
fn a_cmake_project_has_tests_that_fail_when_check_does() {
    let dir = scratch();
    let build = dir.path().join("my build");
    let mut configure = Command::new("cmake");
    configure.arg("-S").arg(repository().join("tests/programs/cmake-project")).arg("-B").arg(&build);
    run(configure.args(Mpi::OpenMpi4.cmake_options()).env("CMAKE_PREFIX_PATH", moved_tree())).succeeded();
    run(words(&["cmake", "--build"]).arg(&build)).succeeded();
    let test = |name| run(Mpi::OpenMpi4.ctest().args(["--tests-regex", name]).current_dir(&build));

    // The second time, a trace is there already.
    (0..2).for_each(|_| drop(test("passes").succeeded()));
    assert_eq!(Trace::at(build.join("commtrace-traces/pair%2Fpasses")).report().0["regions"][0]["name"], "a b;c");
    for (name, reason) in [("deadlocks", "deadlock"), ("loses", "unmatched_message"), ("exits", "Failed")] {
        let ran = test(name);
        assert!(ran.code != 0 && ran.stdout.contains(reason) && !ran.stdout.contains("Timeout"), "{ran:#?}");
        assert!(name == "exits" || ran.stdout.contains("pair.c:"), "{ran:#?}");
    }
}
