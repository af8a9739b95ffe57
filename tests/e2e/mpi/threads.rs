//! `MPI_THREAD_MULTIPLE`.

use std::collections::BTreeSet;

use super::INT;
use crate::harness::{Recording, runtimes};

#[test]
fn threads_run_at_once_and_complete_each_others_requests() {
    let (swapped, handed) = (20 * (1 + 2 + 3) * INT, (10 + 11) * INT);
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "threads.c", &[]);
        job.assert_all_functions(&[
            ("MPI_Init_thread", 2, 0),
            ("MPI_Sendrecv", 2 * 60, 2 * 2 * swapped),
            ("MPI_Irecv", 4, 2 * handed),
            ("MPI_Issend", 4, 2 * handed),
            ("MPI_Wait", 4, 0),
            ("MPI_Waitall", 2, 0),
            ("MPI_Finalize", 2, 0),
        ]);
        job.assert_pairs(&[[0, 1, 62, swapped + handed], [1, 0, 62, swapped + handed]]);

        let timeline = job.timeline();
        assert_eq!(timeline.category("request").count(), 8);
        for rank in 0..2 {
            let [main, other] = ["MPI_Waitall", "MPI_Wait"].map(|function| &timeline.call(rank, function).track);
            assert_ne!(main, other);
            let arrivals = || timeline.arrows.iter().filter(|arrow| arrow.receive.rank == rank);
            let handed = arrivals().filter(|arrow| arrow.send.name == "MPI_Issend");
            let handed: Vec<_> = handed.map(|arrow| (arrow.send.number("count"), &arrow.receive.track)).collect();
            assert_eq!(handed, [(10, other), (11, main)]);

            let swaps = arrivals().filter(|arrow| arrow.send.name == "MPI_Sendrecv");
            let lanes: BTreeSet<_> = swaps.map(|arrow| (arrow.message.number("tag"), &arrow.receive.track)).collect();
            assert_eq!(lanes.len(), 3, "each tag belongs to one thread: {lanes:?}");
        }
    }
}
