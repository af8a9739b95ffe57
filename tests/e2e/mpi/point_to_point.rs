//! Every way to send and receive a message.

use super::{INT, assert_large_count_forms};
use crate::harness::{Counts, Mpi, Recording, Trace, run, runtimes, runtimes_with, scratch};

const RENDEZVOUS: u64 = 1 << 18;

const MODES: &[Counts] = &[
    ("MPI_Send", 10, (1 + 9 + 10 + 11 + 12 + 13 + 14 + 12 + RENDEZVOUS) * INT),
    ("MPI_Bsend", 1, 2 * INT),
    ("MPI_Ssend", 1, 3 * INT),
    ("MPI_Isend", 1, 4 * INT),
    ("MPI_Ibsend", 1, 5 * INT),
    ("MPI_Issend", 1, 6 * INT),
    ("MPI_Rsend", 1, 7 * INT),
    ("MPI_Irsend", 1, 8 * INT),
    ("MPI_Recv", 12, (1 + 2 + 3 + 4 + 5 + 6 + 9 + 10 + 14 + 12 + RENDEZVOUS) * INT),
    ("MPI_Irecv", 2, (7 + 8) * INT),
    ("MPI_Probe", 1, 0),
    ("MPI_Mprobe", 2, 0),
    ("MPI_Mrecv", 2, (11 + 13) * INT),
    ("MPI_Imrecv", 1, 12 * INT),
    ("MPI_Sendrecv", 3, 2 * (18 + 19 + 21) * INT),
    ("MPI_Sendrecv_replace", 2, 4 * 20 * INT),
    ("MPI_Wait", 1, 0),
    ("MPI_Waitall", 2, 0),
    ("MPI_Barrier", 2, 0),
];

#[test]
fn send_modes_receives_and_probes() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "point_to_point.c", &[]);
        job.assert_functions(MODES);
        let forward = ((1..=14).sum::<u64>() + 12 + RENDEZVOUS + 18 + 20) * INT;
        job.assert_pairs(&[[0, 1, 19, forward], [1, 0, 2, (19 + 20) * INT], [1, 1, 1, 21 * INT]]);
        job.timeline().assert_arrows(&[
            "0 MPI_Send > 1 MPI_Recv: 4",
            "0 MPI_Bsend > 1 MPI_Recv: 8",
            "0 MPI_Ssend > 1 MPI_Recv: 12",
            "0 MPI_Isend > 1 MPI_Recv: 16",
            "0 MPI_Ibsend > 1 MPI_Recv: 20",
            "0 MPI_Issend > 1 MPI_Recv: 24",
            "0 MPI_Rsend > 1 MPI_Waitall: 28",
            "0 MPI_Irsend > 1 MPI_Waitall: 32",
            "0 MPI_Send > 1 MPI_Recv: 36",
            "0 MPI_Send > 1 MPI_Recv: 40",
            "0 MPI_Send > 1 MPI_Mrecv: 44",
            "0 MPI_Send > 1 MPI_Wait: 48",
            "0 MPI_Send > 1 MPI_Mrecv: 52",
            "0 MPI_Send > 1 MPI_Recv: 56",
            "0 MPI_Send > 1 MPI_Recv: 0",
            "0 MPI_Send > 1 MPI_Recv: 48",
            "0 MPI_Send > 1 MPI_Recv: 1048576",
            "0 MPI_Sendrecv > 1 MPI_Sendrecv: 72",
            "1 MPI_Sendrecv > 0 MPI_Sendrecv: 76",
            "0 MPI_Sendrecv_replace > 1 MPI_Sendrecv_replace: 80",
            "1 MPI_Sendrecv_replace > 0 MPI_Sendrecv_replace: 80",
            "1 MPI_Sendrecv > 1 MPI_Sendrecv: 84",
        ]);
    }
}

const PERSISTENT: &[Counts] = &[
    ("MPI_Send_init", 2, 0),
    ("MPI_Bsend_init", 1, 0),
    ("MPI_Ssend_init", 1, 0),
    ("MPI_Rsend_init", 1, 0),
    ("MPI_Recv_init", 5, 0),
    ("MPI_Startall", 2 * 3, 2 * 3 * (1 + 2 + 3 + 4) * INT),
    ("MPI_Start", 2 * 3, 2 * (1 + 1 + 5) * INT),
    ("MPI_Issend", 1, 6 * INT),
    ("MPI_Recv", 1, 6 * INT),
    ("MPI_Irecv", 1, 0),
    ("MPI_Cancel", 1, 0),
    ("MPI_Request_free", 2 * 5 + 1, 0),
    ("MPI_Waitall", 2 * 5, 0),
    ("MPI_Wait", 3, 0),
    ("MPI_Barrier", 2 * 4, 0),
];

#[test]
fn persistent_freed_and_cancelled_requests() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "persistent.c", &[]);
        job.assert_functions(PERSISTENT);
        job.assert_pairs(&[[0, 1, 16, (3 * (1 + 2 + 3 + 4) + 1 + 1 + 5 + 6) * INT]]);
        let together = (0..12).map(|n| format!("0 MPI_Startall > 1 MPI_Waitall: {}", (1 + n % 4) * INT));
        let alone = [
            "0 MPI_Start > 1 MPI_Waitall: 4",
            "0 MPI_Start > 1 MPI_Waitall: 4",
            "0 MPI_Start > 1 MPI_Wait: 20",
            "0 MPI_Issend > 1 MPI_Recv: 24",
        ];
        let timeline = job.timeline();
        timeline.assert_arrows(&together.chain(alone.map(String::from)).collect::<Vec<_>>());
        let unfinished = timeline.category("request").filter(|request| request.arg("unfinished").is_some());
        assert_eq!(unfinished.map(|request| &request.name).collect::<Vec<_>>(), ["MPI_Issend"]);
    }
}

#[test]
fn a_partitioned_transfer_is_one_message() {
    for mpi in runtimes_with(Mpi::has_mpi_4) {
        let job = Recording::of(mpi, 2, "partitioned.c", &[]);
        job.assert_functions(&[
            ("MPI_Psend_init", 1, 0),
            ("MPI_Precv_init", 1, 0),
            ("MPI_Start", 4, 4 * 12 * INT),
            ("MPI_Pready", 2, 0),
            ("MPI_Pready_range", 2, 0),
            ("MPI_Pready_list", 2, 0),
            ("MPI_Isend", 1, INT),
            ("MPI_Recv", 1, INT),
            ("MPI_Wait", 5, 0),
            ("MPI_Request_free", 2, 0),
        ]);
        job.assert_pairs(&[[0, 1, 3, 25 * INT]]);
        let partitioned = "0 MPI_Start > 1 MPI_Wait: 48";
        job.timeline().assert_arrows(&[partitioned, partitioned, "0 MPI_Isend > 1 MPI_Recv: 4"]);
    }
}

const ISENDRECV: &[Counts] =
    &[("MPI_Isendrecv", 2, 2 * (2 + 3) * INT), ("MPI_Isendrecv_replace", 2, 4 * 5 * INT), ("MPI_Wait", 4, 0)];

#[test]
fn isendrecv() {
    for mpi in runtimes_with(Mpi::has_mpi_4) {
        let job = Recording::of(mpi, 2, "isendrecv.c", &[]);
        job.assert_functions(ISENDRECV);
        job.assert_pairs(&[[0, 1, 2, (2 + 5) * INT], [1, 0, 2, (3 + 5) * INT]]);
    }
}

#[test]
fn large_count_forms() {
    assert_large_count_forms("point_to_point.c", MODES);
    assert_large_count_forms("persistent.c", PERSISTENT);
    assert_large_count_forms("isendrecv.c", ISENDRECV);
}

#[test]
fn a_message_of_over_4_gib() {
    let bytes = (1 << 32) + 8;
    let expected = [("MPI_Send", 1, bytes), ("MPI_Recv", 1, bytes)];
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "huge_message.c", &[]);
        job.assert_functions(&expected);
        job.assert_pairs(&[[0, 1, 1, bytes]]);
    }
    assert_large_count_forms("huge_message.c", &expected);
}

#[test]
fn nothing_is_paired_after_a_receive_of_unknowable_fate() {
    for mpi in runtimes() {
        let dir = crate::harness::scratch();
        let program = mpi.compile("given_up.c", &[], dir.path());
        for kind in ["cancelled", "wildcard"] {
            let trace = crate::harness::Trace::at(dir.path().join(kind));
            trace.record(mpi.launch(2, &program).arg(kind)).succeeded();
            assert_eq!(trace.report().matching(), [0, 0, 0, 3], "{kind} on {mpi:?}");
        }
    }
}

#[test]
fn arguments_that_never_come_again_are_all_kept() {
    let numbers = || (0..70_000).chain([1; 3000]);
    let count = |number: u64| if number.is_multiple_of(1000) { 0 } else { 1 + number % 7 };
    let (messages, bytes) = (numbers().count() as u64, numbers().map(count).sum::<u64>() * INT);
    for mpi in runtimes() {
        let dir = scratch();
        let job = mpi.launch(1, mpi.compile("mpi/never_repeats.c", &[], dir.path()));
        let (trace, capped) = (Trace::at(dir.path().join("trace")), Trace::at(dir.path().join("capped")));
        let address: u64 = run(&mut trace.command(&["--no-export"], &job)).succeeded().stdout.trim().parse().unwrap();
        run(&mut capped.command(&["--no-export", "--max-size", "1m"], &job)).succeeded();
        for report in [trace.report(), capped.report()] {
            assert_eq!([report.function("MPI_Send"), report.function("MPI_Irecv")], [(messages, bytes); 2], "{mpi:?}");
        }
        assert!(trace.report().matching() == [messages, 0, 0, 0] && capped.report().number("/dropped_calls") > 0);
        let wrong = format!(
            "SELECT COUNT(*) AS sends, SUM(tag != number % 30000 OR count != IIF(number % 1000, 1 + number % 7, 0)
                OR buffer != {address} + 4 * number) AS wrong
            FROM (SELECT IIF(step < 70000, step, 1) AS number, * FROM (
                SELECT ROW_NUMBER() OVER (ORDER BY ts) - 1 AS step, EXTRACT_ARG(arg_set_id, 'debug.tag') AS tag,
                    EXTRACT_ARG(arg_set_id, 'debug.count') AS count, EXTRACT_ARG(arg_set_id, 'debug.buffer') AS buffer
                FROM slice WHERE name = 'MPI_Send' AND category = 'mpi'))"
        );
        assert_eq!(trace.sql(&[], &[&wrong])[0], [serde_json::json!({"sends": messages, "wrong": 0})], "{mpi:?}");
    }
}
