//! `export --format otf2`. LAMMPS is in `mpi::lammps`, and `otf2-print` reads the export of every `Recording`.

use std::fs;

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use serde_json::json;

use crate::harness::{Recording, Trace, assert_refused, commtrace, evidence::site_of, otf2, runtimes, scratch};

/// OTF2 3.0's Python reader fails on any intercommunicator, so those are left to `otf2-print`.
#[test]
fn messages_have_both_ends_on_every_kind_of_communicator_and_request() {
    for (source, ranks) in [("communicators.c", 3), ("persistent.c", 2), ("completions.c", 2), ("halo.c", 3)] {
        let include = format!("-I{}", crate::harness::repository().join("include").display());
        let job = Recording::of(runtimes()[0], ranks, source, &[&include]);
        let found = otf2::read(&job.trace, &[]);
        assert_eq!(found["pairs"], json!(job.report.pairs()), "{source}");
        assert_eq!(found["hosts"], job.report.0["hosts"], "{source}");
        if source == "halo.c" {
            assert_eq!(found["regions"][format!("MPI_Allreduce {}", site_of("mpi/halo.c", "MPI_Allreduce"))], 300);
            assert_eq!([&found["collectives"]["2 ALLREDUCE"], &found["open_requests"]], [100, 0]);
            assert!(found["regions"]["columns :0"].as_u64() > Some(0), "{}", found["regions"]);
        }
    }
}

#[test]
fn one_sided_accesses_name_their_targets_and_are_all_completed() {
    let found = otf2::read(&Recording::of(runtimes()[0], 2, "one_sided.c", &[]).trace, &[]);
    assert_eq!(found["accesses"], json!({"RmaPut 1 0": 4 * (2 + 7), "RmaGet 1 0": 4 * (3 + 8)}));
    let count = |kind: &str| found["kinds"][kind].as_u64().unwrap_or(0);
    assert_eq!(["RmaAtomic", "RmaCollectiveEnd", "RmaRequestLock", "RmaReleaseLock"].map(count), [8, 4, 2, 2]);
    assert_eq!(count("RmaOpCompleteBlocking") + count("RmaOpCompleteNonBlocking"), 12);
}

/// Each millisecond rank 0 sends a message one byte longer than the last, which rank 1 receives 2.5 ms later.
fn write_lagging(trace: &Trace) {
    fs::create_dir(&trace.dir).unwrap();
    for rank in 0..2 {
        let mut writer = RankWriter::create(&trace.dir, rank, 2, Host::default());
        writer.barrier(WORLD);
        for turn in 1..=if rank == 0 { 20 } else { 17 } {
            let message = Message { comm: WORLD, peer: 1 - i64::from(rank), tag: 0, bytes: turn };
            writer.time = 1_000_000 * turn + 2_500_000 * u64::from(rank);
            if rank == 0 { writer.send(message) } else { writer.recv(message, message) }
        }
        (rank == 0).then(|| writer.allreduce(WORLD, 8));
        writer.kill();
    }
}

#[test]
fn a_killed_job_and_an_excerpt_have_only_whole_messages_and_collectives() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("my trace"));
    write_lagging(&trace);
    let whole = otf2::read(&trace, &[]);
    assert_eq!(whole["pairs"], json!([[0, 1, 17, 17 * 18 / 2]]));
    assert_eq!(whole["collectives"], json!({"0 BARRIER": 1, "1 BARRIER": 1}));
    assert_eq!(whole["metrics"], json!({"0": [153, 0], "1": [0, 153]}));

    let part = otf2::read(&trace, &["--from", "4.8ms", "--to", "10.8ms"]);
    assert_eq!(part["pairs"], json!([[0, 1, 4, 5 + 6 + 7 + 8]]));
    assert_eq!(part["times"], json!([4_800_000, 10_800_000]));
    let alone = otf2::read(&trace, &["--ranks", "1"]);
    assert_eq!([&alone["pairs"], &alone["collectives"]], [&json!([]), &json!({"1 BARRIER": 1})]);
}

#[test]
fn another_tools_archive_is_kept() {
    let dir = scratch();
    let (trace, foreign) = (Trace::at(dir.path().join("trace")), dir.path().join("scorep"));
    write_lagging(&trace);
    fs::create_dir(&foreign).unwrap();
    fs::write(foreign.join("traces.otf2"), "Score-P").unwrap();
    assert_refused(
        commtrace().args(["export", "--format", "otf2", "-o"]).arg(&foreign).arg(&trace.dir),
        "would be lost",
    );
    assert_eq!(fs::read_dir(&foreign).unwrap().count(), 1);
}
