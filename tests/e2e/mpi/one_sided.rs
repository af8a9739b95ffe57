//! Windows, epochs and one-sided operations.

use super::{INT, assert_large_count_forms};
use crate::harness::{Counts, Recording, runtimes};

const FUNCTIONS: &[Counts] = &[
    ("MPI_Win_create", 2, 0),
    ("MPI_Win_allocate", 2, 0),
    ("MPI_Win_allocate_shared", 2, 0),
    ("MPI_Win_create_dynamic", 2, 0),
    ("MPI_Win_free", 8, 0),
    ("MPI_Win_fence", 4, 0),
    ("MPI_Win_post", 2, 0),
    ("MPI_Win_start", 2, 0),
    ("MPI_Win_complete", 2, 0),
    ("MPI_Win_wait", 1, 0),
    ("MPI_Win_lock", 1, 0),
    ("MPI_Win_unlock", 1, 0),
    ("MPI_Win_lock_all", 1, 0),
    ("MPI_Win_unlock_all", 1, 0),
    ("MPI_Win_flush", 1, 0),
    ("MPI_Win_flush_local", 1, 0),
    ("MPI_Win_flush_all", 1, 0),
    ("MPI_Win_flush_local_all", 1, 0),
    ("MPI_Win_sync", 1, 0),
    // One of the two goes to MPI_PROC_NULL.
    ("MPI_Put", 2, 2 * INT),
    ("MPI_Get", 1, 3 * INT),
    ("MPI_Accumulate", 2, 2 * 4 * INT),
    ("MPI_Get_accumulate", 2, (5 + 6) * INT),
    ("MPI_Fetch_and_op", 1, INT),
    ("MPI_Compare_and_swap", 1, INT),
    ("MPI_Rput", 1, 7 * INT),
    ("MPI_Rget", 1, 8 * INT),
    ("MPI_Raccumulate", 1, 9 * INT),
    ("MPI_Rget_accumulate", 1, 10 * INT),
    ("MPI_Waitall", 1, 0),
    ("MPI_Comm_split", 2, 0),
    ("MPI_Barrier", 4, 0),
];

const ARGUMENTS: &[(&str, &str)] = &[
    ("MPI_Put", "target=1 displacement=20 bytes=8"),
    ("MPI_Get", "target=1 displacement=30"),
    ("MPI_Accumulate", "target=1 displacement=40 reduction=sum"),
    ("MPI_Get_accumulate", "target=1 displacement=50 reduction=sum"),
    ("MPI_Fetch_and_op", "target=1 displacement=10 reduction=sum"),
    ("MPI_Compare_and_swap", "target=1 displacement=10"),
    ("MPI_Rput", "target=1 displacement=70"),
    ("MPI_Rget", "target=1 displacement=80"),
    ("MPI_Raccumulate", "target=1 displacement=90 reduction=max"),
    ("MPI_Rget_accumulate", "target=1 displacement=100"),
    ("MPI_Win_lock", "target=1"),
    ("MPI_Win_flush", "target=1"),
    ("MPI_Win_unlock", "target=1"),
];

#[test]
fn every_operation_in_every_kind_of_epoch() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "one_sided.c", &[]);
        job.assert_functions(FUNCTIONS);
        job.assert_pairs(&[]);

        let timeline = job.timeline();
        for &(function, arguments) in ARGUMENTS {
            timeline.call(1, function).assert_args(arguments);
        }
        let window = |function| timeline.call(1, function).arg("window").unwrap();
        assert_eq!(window("MPI_Put"), window("MPI_Win_fence"));
        assert_eq!(window("MPI_Rput"), window("MPI_Accumulate"));
        assert_ne!(window("MPI_Put"), window("MPI_Rput"));
        let requests: Vec<_> = timeline.category("request").map(|request| &request.name).collect();
        assert_eq!(requests, ["MPI_Rput", "MPI_Rget", "MPI_Raccumulate", "MPI_Rget_accumulate"]);
    }
}

#[test]
fn large_count_forms() {
    assert_large_count_forms("one_sided.c", FUNCTIONS);
}
