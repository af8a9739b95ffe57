//! `commtrace doctor`.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use crate::harness::{
    Mpi, Ran, Trace, assert_refused,
    churn::{Churn, Churning},
    commtrace, compile_without_mpi,
    evidence::{files, library},
    namespace::Namespace,
    run, runtimes, scratch,
    standin::{Library, includes, sources},
    ucx,
};

const PLAIN: &str = "launch/plain.c";

fn doctor(dir: &Path) -> Command {
    let mut command = commtrace();
    command.arg("doctor").current_dir(dir);
    command
}

#[track_caller]
fn assert_line(ran: &Ran, start: &str, text: &str) {
    assert!(ran.stdout.lines().any(|line| line.starts_with(start) && line.contains(text)), "no {text:?} in {ran:?}");
}

#[track_caller]
fn assert_problem(command: &mut Command, text: &str) {
    let ran = run(command);
    assert_line(&ran, "Problem: ", text);
    assert_eq!(ran.code, 1);
}

#[test]
fn each_runtime_and_the_abi_of_its_programs_is_found() {
    for mpi in runtimes() {
        let (abi, launcher) = match mpi {
            Mpi::OpenMpi4 | Mpi::OpenMpi5 => ("Open MPI ABI", "(Open MPI) "),
            Mpi::Mpich4 | Mpi::Mpich5 => ("MPICH ABI", ": Hydra "),
            Mpi::Mpich5Abi => ("MPI-5 standard ABI", ": Hydra "),
        };
        let dir = scratch();
        let search_path = format!("{}:{}", mpi.tool("mpirun").parent().unwrap().display(), env::var("PATH").unwrap());
        let machine = run(doctor(dir.path()).env("PATH", search_path)).succeeded();
        assert_line(&machine, "", abi);
        assert_line(&machine, "", launcher);

        let program = run(doctor(dir.path()).arg(mpi.compile("launch/ring.c", &[], dir.path()))).succeeded();
        assert_line(&program, "Program", abi);
        assert!(!program.stdout.contains("debug info"), "{program:?}");
    }
}

#[test]
fn missing_debug_info_a_script_and_no_mpi_are_only_hints() {
    let dir = scratch();
    let stripped = runtimes()[0].compile("launch/ring.c", &["-s"], dir.path());
    assert_line(&run(doctor(dir.path()).arg(stripped)).succeeded(), "Hint: ", "-g");

    fs::write(dir.path().join("job.sh"), "#!/bin/sh\ntouch ran\n").unwrap();
    assert_line(&run(doctor(dir.path()).arg("job.sh")).succeeded(), "Hint: ", "script");

    let plain = compile_without_mpi(PLAIN, &[], dir.path());
    assert_line(&run(doctor(dir.path()).arg(plain)).succeeded(), "Hint: ", "while it runs");
    let on_ucx = run(doctor(dir.path()).arg(ucx::compile("senders.c", &[], dir.path()))).succeeded();
    assert!(on_ucx.stdout.contains("senders: UCX, from ") && !on_ucx.stdout.contains("traced only"), "{on_ucx:?}");
    assert!(!dir.path().join("ran").exists());
}

#[test]
fn a_gpu_library_is_found_and_a_static_one_gets_advice() {
    let dir = scratch();
    let shared = run(doctor(dir.path()).arg(Library::Rccl.compile("steps.c", dir.path()))).succeeded();
    assert_line(&shared, "Program", "steps: RCCL, from ");

    let flags: Vec<_> = includes().into_iter().chain(sources("nccl.c").map(|it| it.display().to_string())).collect();
    let program = compile_without_mpi("gpu/steps.c", &flags.iter().map(String::as_str).collect::<Vec<_>>(), dir.path());
    assert_line(&run(doctor(dir.path()).arg(program)).succeeded(), "Hint: ", "NCCL_PROFILER_PLUGIN=");
}

#[test]
fn the_way_a_program_was_linked_can_stop_tracing() {
    let dir = scratch();
    for (flag, problem) in [
        ("-static", "is statically linked"),
        ("-static-pie", "is statically linked"),
        ("-DOWN_MPI", "has MPI linked in statically"),
        ("-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1", "uses musl"),
    ] {
        assert_problem(doctor(dir.path()).arg(compile_without_mpi(PLAIN, &[flag], dir.path())), problem);
    }
    assert!(!dir.path().join("ran").exists());
}

#[test]
fn a_library_that_is_missing_or_has_an_unknown_abi_is_named() {
    let (dir, libraries) = (scratch(), scratch());
    let library =
        compile_without_mpi(PLAIN, &["-DOWN_MPI", "-shared", "-fPIC", "-Wl,-soname,libodd.so"], libraries.path());
    let program = compile_without_mpi(PLAIN, &["-Wl,--no-as-needed", library.to_str().unwrap()], dir.path());
    fs::rename(library, libraries.path().join("libodd.so")).unwrap();
    assert_problem(doctor(dir.path()).arg(&program), "needs libodd.so");
    assert_problem(
        doctor(dir.path()).arg(&program).env("LD_LIBRARY_PATH", libraries.path()),
        "libodd.so, an MPI whose ABI",
    );
}

#[test]
fn another_architecture_stops_tracing() {
    const MACHINE_OFFSET: usize = 18;
    const POWER_PC_64: u8 = 21;
    let dir = scratch();
    let program = compile_without_mpi(PLAIN, &[], dir.path());
    let mut bytes = fs::read(&program).unwrap();
    bytes[MACHINE_OFFSET] = POWER_PC_64;
    fs::write(&program, bytes).unwrap();
    assert_problem(doctor(dir.path()).arg(program), "is built for PowerPc64");
}

#[test]
fn setuid_to_another_user_stops_tracing() {
    let dir = scratch();
    let program = compile_without_mpi(PLAIN, &[], dir.path());
    fs::set_permissions(&program, Permissions::from_mode(0o4755)).unwrap();
    run(doctor(dir.path()).arg(&program)).succeeded();

    // Only root can give a file away, and everyone else finds such a file among the system's.
    let others = if nix::unistd::getuid().is_root() {
        std::os::unix::fs::chown(&program, Some(65534), None).unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o4755)).unwrap();
        program
    } else {
        "su".into()
    };
    assert_problem(doctor(dir.path()).arg(others), "is setuid");
}

#[test]
fn settings_are_checked_and_followed() {
    let dir = scratch();
    let ran = run(doctor(dir.path()).envs([
        ("COMMTRACE_CLOCK", "Monotonic\r"),
        ("COMMTRACE_STORAGE", "network"),
        ("COMMTRACE_MAXSIZE", "64m"),
    ]));
    let ran = ran.succeeded();
    assert_line(&ran, "Clock", "monotonic clock");
    assert_line(&ran, "Storage", "network");
    assert_line(&ran, "Hint: ", "COMMTRACE_MAXSIZE is not a setting");

    fs::write(dir.path().join("file"), "").unwrap();
    assert_problem(doctor(dir.path()).env("COMMTRACE_MAX_SIZE", "lots"), "COMMTRACE_MAX_SIZE: 'lots'");
    assert_problem(doctor(dir.path()).env("COMMTRACE_LAYERS", "none"), "COMMTRACE_LAYERS is none");
    assert_problem(doctor(dir.path()).env("COMMTRACE_DIR", "file/trace"), "file/trace cannot be written");
    assert_problem(
        doctor(dir.path()).envs([("COMMTRACE_STORAGE", "network"), ("COMMTRACE_SPOOL_DIR", "file/spool")]),
        "file/spool cannot be written",
    );
}

#[test]
fn the_budget_is_a_quarter_of_what_is_free_beyond_a_reserve() {
    let (dir, namespace) = (scratch(), Namespace::new());
    let [disk, tiny] = ["disk", "tiny"].map(|name| dir.path().join(name));
    namespace.mount_tmpfs(&disk, "size=64m");
    namespace.mount_tmpfs(&tiny, "size=1m");
    let examine =
        |settings: &[(&str, &Path)]| run(namespace.enter(&doctor(dir.path())).envs(settings.to_vec())).succeeded();

    assert_line(&examine(&[("COMMTRACE_DIR", &disk)]), "Budget", "up to 15.0 MiB for the job");
    let given = examine(&[("COMMTRACE_DIR", &disk), ("COMMTRACE_MAX_SIZE", Path::new("1g"))]);
    assert_line(&given, "Hint: ", "can fill the disk");
    let short = examine(&[("COMMTRACE_DIR", &tiny), ("COMMTRACE_SPOOL_DIR", &disk)]);
    assert_line(&short, "Storage", "network, because the disk has little room");
    assert_line(&short, "Spool", "up to 15.0 MiB for the node");
    assert_line(&short, "Hint: ", "totals and few calls");
}

#[test]
fn buffers_are_mapped_only_where_that_is_known_to_be_safe() {
    let (churn, dir) = (Churn::build(runtimes()[0]), scratch());
    let disguise = compile_without_mpi("survival/file_system.c", &["-shared", "-fPIC"], dir.path());
    for (magic, storage) in [
        ("ef53", "local"),
        ("9123683e", "on btrfs"),
        ("2fc12fc1", "on ZFS"),
        ("58465342", "on XFS"),
        ("3e3f", "on Cray DVS"),
        ("12345678", "not known to be safe"),
    ] {
        let ran = run(doctor(dir.path()).env("LD_PRELOAD", &disguise).env("MAGIC", magic)).succeeded();
        assert_line(&ran, "Storage", storage);

        let place = scratch();
        let plain = churn.command(place.path(), &Trace::at(place.path().join("trace")), 1);
        let mut command = Command::new("env");
        command.arg(format!("LD_PRELOAD={} {}", disguise.display(), library())).args(plain.get_args().skip(1));
        command.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap()))).env("MAGIC", magic);
        let mut job = Churning::start(&command, place.path(), 1);
        job.advance(1);
        let maps = fs::read_to_string(format!("/proc/{}/maps", job.ledger().pid)).unwrap();
        let buffer = maps.lines().find(|line| line.ends_with(".cbuf")).unwrap();
        assert_eq!(buffer.contains("/spool/"), storage != "local", "{magic}: {buffer}");
        job.finish();
        assert_eq!(files(&place.path().join("trace"), &["ctrace", "cbuf"]).len(), 1);
    }
}

#[test]
fn what_is_no_program_is_refused() {
    let dir = scratch();
    fs::write(dir.path().join("app.c"), "int main() {}").unwrap();
    assert_refused(doctor(dir.path()).arg("missing"), "cannot read missing");
    assert_refused(doctor(dir.path()).arg("."), "is not a program");
    assert_refused(doctor(dir.path()).arg("app.c"), "neither a Linux program nor a script");
}
