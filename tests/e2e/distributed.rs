//! `--distributed`.

use std::{fs, path::Path, process::Command};

use crate::harness::{
    Mpi, Ran, assert_refused,
    assortment::{assortment, write_skewed},
    commtrace,
    evidence::read_report,
    run, runtimes, scratch,
    tables::assert_tables_agree,
};

const COMMTRACE: &str = env!("CARGO_BIN_EXE_commtrace");
const REPORT: [&str; 3] = ["report", "--json", "--distributed"];
const EXPORT: [&str; 6] = ["export", "--format", "parquet", "--distributed", "-o", "tables"];

/// Each worker runs `script`, whose arguments are those that are added, and in which `$rank` is its number.
fn workers(mpi: Mpi, count: usize, script: &str) -> Command {
    let mut command = mpi.launch(count, "sh");
    command.args(["-c", &format!("rank=$OMPI_COMM_WORLD_RANK$PMI_RANK; {script}"), COMMTRACE]);
    // The launcher is the same as that of MPICH's own ABI.
    command.envs((mpi == Mpi::Mpich5Abi).then(|| ("COMMTRACE_MPI_LIBRARY", mpi.library())));
    command
}

const PLAIN: &str = r#"exec "$0" "$@""#;

#[track_caller]
fn assert_same_json(ran: Ran, expected: &str) {
    let ran = ran.succeeded();
    let difference = ran.stdout.lines().zip(expected.lines()).enumerate().find(|(_, (found, wanted))| found != wanted);
    assert!(ran.stdout == expected, "{}: {difference:?}", ran.command);
}

/// The job ends by itself, prints no result, and names the cause.
#[track_caller]
fn assert_ends_with(ran: &Ran, message: &str) {
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(![0, 124].contains(&ran.code) && said.contains(message) && !said.contains("\"schema\""), "{ran:#?}");
}

#[test]
fn any_number_of_workers_gives_the_same_json_for_any_trace() {
    let dir = scratch();
    for trace in assortment(dir.path()) {
        let alone = run(commtrace().args(["report", "--json"]).args(&trace)).succeeded().stdout;
        for count in [2, 5] {
            assert_same_json(run(workers(runtimes()[0], count, PLAIN).args(REPORT).args(&trace)), &alone);
        }
    }
}

#[test]
fn each_mpi_gives_the_same_report_and_tables() {
    let dir = scratch();
    write_skewed(&dir.path().join("trace"), 14, 300);
    let report = read_report(commtrace().args(["report", "--json", "trace"]).current_dir(&dir));
    let alone = run(commtrace().args(["report", "--json", "trace"]).current_dir(&dir)).succeeded().stdout;
    for mpi in runtimes() {
        for count in [1, 2, 5] {
            assert_same_json(run(workers(mpi, count, PLAIN).args(REPORT).arg("trace").current_dir(&dir)), &alone);
        }
        let ran = run(workers(mpi, 3, PLAIN).args(EXPORT).arg("trace").current_dir(&dir)).succeeded();
        assert!(ran.stderr.contains("calls: 12,600; messages: 4,200; collectives: 4,200; ranks: 14"), "{ran:?}");
        assert_tables_agree(dir.path(), &report, &format!("{mpi:?}"));
    }
}

#[test]
fn each_workers_memory_falls_as_workers_are_added() {
    let dir = scratch();
    write_skewed(&dir.path().join("trace"), 2000, 300);
    // Left to itself, glibc keeps more or less of what was freed, by more than the first worker saves.
    let measured =
        r#"MALLOC_MMAP_THRESHOLD_=131072 exec /usr/bin/time --format %M --output "peak.$rank" "$0" "$@" >/dev/null"#;
    let peaks = [1, 2, 5].map(|count| {
        run(workers(runtimes()[0], count, measured).args(REPORT).arg("trace").current_dir(&dir)).succeeded();
        let peak =
            |worker| fs::read_to_string(dir.path().join(format!("peak.{worker}"))).unwrap().trim().parse::<u64>();
        (0..count).map(|worker| peak(worker).unwrap()).max().unwrap()
    });
    // What the first worker holds for all does not divide, and on a busy machine it varies by more than three further workers save.
    assert!(peaks[1] < peaks[0] && peaks[2] < peaks[0].min(peaks[1] + peaks[1] / 50), "{peaks:?} KiB");
}

fn with_trace() -> tempfile::TempDir {
    let dir = scratch();
    write_skewed(&dir.path().join("trace"), 6, 100);
    fs::create_dir(dir.path().join("elsewhere")).unwrap();
    dir
}

#[test]
fn one_workers_error_ends_all_with_one_message() {
    let dir = with_trace();
    let fails = |mpi, script: &str, verb: &[&str], message| {
        let script = format!("[ $rank = 0 ] || {script}; {PLAIN}");
        let ran = run(workers(mpi, 2, &script).args(verb).arg("trace").current_dir(&dir));
        assert_ends_with(&ran, message);
        assert_eq!((ran.code, ran.stderr.matches("commtrace: ").count()), (2, 1), "{ran:#?}");
        assert!(ran.stderr.contains("worker 1"), "{ran:#?}");
    };
    let elsewhere = |name: &str| dir.path().join("elsewhere").join(name);
    for mpi in runtimes() {
        fails(mpi, "cd elsewhere", &REPORT, "No such file");
        fs::create_dir(elsewhere("trace")).unwrap();
        fails(mpi, "cd elsewhere", &REPORT, "one file system");
        fs::remove_dir(elsewhere("trace")).unwrap();

        // It can read the trace, but does not see the tables' directory.
        std::os::unix::fs::symlink(Path::new("../trace"), elsewhere("trace")).unwrap();
        fails(mpi, "cd elsewhere", &[&EXPORT[..5], &["/proc/self/cwd/tables"]].concat(), "cannot write");
        assert!(!dir.path().join("tables").exists());
        fs::remove_file(elsewhere("trace")).unwrap();
    }
}

#[test]
fn a_worker_that_is_killed_ends_the_others() {
    let dir = with_trace();
    // Its first look at a file of its share, when all have joined, is its last act.
    let killed =
        r#"[ $rank = 0 ] || exec strace -f -o /dev/null -P trace/5.ctrace -e inject=all:signal=KILL "$0" "$@""#;
    for mpi in runtimes() {
        let ran = run(workers(mpi, 2, &format!("{killed}; {PLAIN}")).args(REPORT).arg("trace").current_dir(&dir));
        assert_ends_with(&ran, "Killed");
    }
}

#[test]
fn a_wrong_mpi_library_is_named() {
    let (dir, [first, second, ..]) = (with_trace(), &runtimes()[..]) else { unreachable!() };
    let with = |library: &Path| {
        let mut job = workers(*first, 2, PLAIN);
        run(job
            .args(REPORT)
            .arg("trace")
            .current_dir(&dir)
            .env("COMMTRACE_MPI_LIBRARY", library)
            .env("UCX_TLS", "sm,self"))
    };
    assert_ends_with(&with(Path::new("/no/libmpi.so")), "cannot load COMMTRACE_MPI_LIBRARY=/no/libmpi.so");
    assert_ends_with(&with(Path::new("libm.so.6")), "is not Open MPI");
    if *second == Mpi::Mpich4 {
        assert_ends_with(&with(&second.library()), "sees only this one");
    }
    assert_refused(commtrace().args(["export", "--distributed", "-o", "out", "trace"]), "needs --format parquet");
}
