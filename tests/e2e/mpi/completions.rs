//! Each request is completed by the right call.

use super::INT;
use crate::harness::{Recording, runtimes};

#[test]
fn every_wait_and_test_function() {
    // The call that completes each of the tags 1 to 10, twice.
    let twice = "Wait Waitany Waitsome Waitall Waitall Test Testany Testsome Testall Testall".split(' ').zip(1..);
    let messages: Vec<(_, u64)> =
        twice.clone().chain(twice).chain([("Wait", 11)]).chain([("Waitall", 12); 300]).collect();
    let (count, bytes) = (messages.len() as u64, messages.iter().map(|(_, tag)| tag * INT).sum());
    let arrows: Vec<_> =
        messages.iter().map(|(call, tag)| format!("0 MPI_Send > 1 MPI_{call}: {}", tag * INT)).collect();
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "completions.c", &[]);
        job.assert_functions(&[
            ("MPI_Send", count, bytes),
            ("MPI_Irecv", count, bytes),
            ("MPI_Wait", 3, 0),
            ("MPI_Waitany", 3, 0),
            ("MPI_Waitsome", 3, 0),
            ("MPI_Waitall", 3, 0),
            ("MPI_Test", 100, 0),
            ("MPI_Testany", 100, 0),
            ("MPI_Testsome", 100, 0),
            ("MPI_Testall", 100, 0),
            ("MPI_Iprobe", 100, 0),
            ("MPI_Barrier", 2, 0),
        ]);
        job.assert_pairs(&[[0, 1, count, bytes]]);

        let timeline = job.timeline();
        timeline.assert_arrows(&arrows);
        assert_eq!(timeline.category("request").filter(|request| request.name == "MPI_Irecv").count() as u64, count);
        let calls = timeline.category("mpi").map(|call| call.arg("polls").map_or(1, |_| call.number("polls")));
        assert_eq!(calls.sum::<u64>(), job.report.number("/calls"), "a slice stands for one call, or for its polls");
        let probes = timeline.category("mpi").filter(|call| call.name == "MPI_Iprobe").count();
        assert!(probes < 10, "100 failed polls, between those of other functions, make {probes} slices");
        let deepest = timeline.category("message").map(|message| message.depth).max();
        assert_eq!(deepest, Some(1), "the messages of one call are stacked on each other");
    }
}

#[test]
fn receives_that_finish_out_of_order_get_their_own_arrows() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "reordered.c", &[]);
        job.assert_pairs(&[[0, 1, 9, 45 * INT]]);
        let sent: Vec<_> = job.timeline().arrows.iter().map(|arrow| arrow.send.number("count")).collect();
        assert_eq!(sent, [3, 1, 2, 5, 4, 7, 6, 9, 8]);
    }
}

#[test]
fn two_live_sends_that_share_a_handle_are_both_matched() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "shared_handle.c", &[]);
        assert_eq!(job.stdout, "one handle\n");
        job.assert_pairs(&[[0, 1, 2, 3 * INT]]);
        let timeline = job.timeline();
        timeline.assert_arrows(&["0 MPI_Isend > 1 MPI_Recv: 4", "0 MPI_Isend > 1 MPI_Recv: 8"]);

        let waits: Vec<_> = timeline.category("mpi").filter(|call| call.name == "MPI_Wait").collect();
        let requests: Vec<_> = timeline.category("request").collect();
        assert_eq!((requests.len(), waits.len()), (2, 2));
        for (request, wait) in requests.into_iter().zip(waits) {
            assert!((wait.begin..=wait.end).contains(&request.end), "{request:?} does not end in {wait:?}");
        }
    }
}
