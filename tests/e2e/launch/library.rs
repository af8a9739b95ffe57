//! Where the embedded library is unpacked, and how it joins `LD_PRELOAD`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use nix::unistd::geteuid;

use super::{RING, assert_ring, library_path, run_in, wrapping};
use crate::harness::{Trace, commtrace, run, runtimes, scratch};

fn unpacked(home: &Path, temporary: &Path) -> PathBuf {
    let ran = run(commtrace().arg("lib").env_remove("XDG_CACHE_HOME").env("HOME", home).env("TMPDIR", temporary));
    ran.succeeded().stdout.trim_end().into()
}

#[test]
fn the_library_lives_in_the_cache_and_a_damaged_copy_is_replaced() {
    let home = scratch();
    let library = unpacked(home.path(), home.path());
    assert_eq!(library.parent().unwrap(), home.path().join(".cache/commtrace"));
    let whole = fs::read(&library).unwrap();
    fs::write(&library, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(unpacked(home.path(), home.path()), library);
    assert!(fs::read(&library).unwrap() == whole);
}

#[test]
fn a_home_that_ld_preload_cannot_name_is_passed_over() {
    let dir = scratch();
    for name in ["a b", "a:b", "$LIB"] {
        let library = unpacked(&dir.path().join(name), dir.path());
        assert_eq!(library.parent().unwrap(), dir.path().join(format!("commtrace-lib-{}", geteuid())));
    }
}

#[test]
fn a_read_only_noexec_or_full_cache_is_passed_over() {
    for options in ["ro", "noexec", "size=4k"] {
        let (cache, temporary) = (scratch(), scratch());
        let mut mounted = Command::new("unshare");
        mounted.args(["--map-root-user", "--mount", "sh", "-c", r#"mount -t tmpfs -o "$0" none "$HOME" && exec "$@""#]);
        mounted.arg(options).env_remove("XDG_CACHE_HOME").env("HOME", cache.path()).env("TMPDIR", temporary.path());
        let ran = run(&mut wrapping(mounted, commtrace().arg("lib"))).succeeded();
        assert!(Path::new(&ran.stdout).starts_with(&temporary), "{options}: {ran:?}");
    }
}

#[test]
fn a_temporary_directory_that_others_control_is_passed_over() {
    let name = format!("commtrace-lib-{}", geteuid());
    let (open, linked, target) = (scratch(), scratch(), scratch());
    fs::create_dir(open.path().join(&name)).unwrap();
    fs::set_permissions(open.path().join(&name), Permissions::from_mode(0o777)).unwrap();
    symlink(&target, linked.path().join(&name)).unwrap();
    for temporary in [open, linked] {
        let library = unpacked(&target.path().join("a b"), temporary.path());
        assert!(!library.starts_with(&temporary) && library.exists(), "{library:?}");
    }
}

#[test]
fn an_installed_library_is_used_only_if_it_is_this_one_and_safe() {
    let (prefix, cache) = (scratch(), scratch());
    let (binary, installed) = (prefix.path().join("bin/commtrace"), prefix.path().join("lib/libcommtrace.so"));
    run(commtrace().arg("unpack").arg(prefix.path())).succeeded();
    fs::create_dir(prefix.path().join("bin")).unwrap();
    run(Command::new("cp").arg(env!("CARGO_BIN_EXE_commtrace")).arg(&binary)).succeeded();
    let found =
        || PathBuf::from(run(Command::new(&binary).arg("lib").env("XDG_CACHE_HOME", cache.path())).stdout.trim_end());
    assert_eq!(found(), installed);

    let set_mode = |mode| fs::set_permissions(prefix.path().join("lib"), Permissions::from_mode(mode)).unwrap();
    set_mode(0o777);
    assert!(found().starts_with(&cache));
    set_mode(0o755);
    fs::write(&installed, "another version").unwrap();
    assert!(found().starts_with(&cache));
}

#[test]
fn the_users_preload_stays_and_ours_is_added_once() {
    let dir = scratch();
    let nested = [env!("CARGO_BIN_EXE_commtrace"), "exec", "printenv", "LD_PRELOAD"];
    let ran = run(run_in(dir.path(), &nested).env("LD_PRELOAD", "libm.so.6 libdl.so.2")).succeeded();
    assert_eq!(ran.stdout, format!("libm.so.6:libdl.so.2:{}\n", library_path()));
}

#[test]
fn every_path_may_hold_spaces() {
    for mpi in runtimes() {
        let dir = scratch();
        let home = dir.path().join("Ada Lovelace");
        fs::create_dir(&home).unwrap();
        let program = home.join("my ring");
        fs::rename(mpi.compile(RING, &[], &home), &program).unwrap();
        let trace = Trace::at(home.join("first: trace"));
        let mut command = trace.command(&[], mpi.launch(2, program).current_dir(&home));
        run(command.env_remove("XDG_CACHE_HOME").env("HOME", &home).env("TMPDIR", dir.path())).succeeded();
        assert_ring(&trace, 2);
        assert!(trace.dir.join("trace.pftrace").exists());
    }
}
