//! What a call's slice says in Perfetto.

use std::fs;

use crate::harness::{Recording, runtimes};

/// The world rank, the function and its arguments. Ranks in arguments are the communicator's, which runs backwards.
const CALLS: &[(u64, &str, &str)] = &[
    (0, "MPI_Send", "comm=backwards dest=0 tag=41 count=3 datatype=MPI_DOUBLE bytes=24"),
    (2, "MPI_Probe", "comm=backwards source=any recv_tag=41 actual_source=2 actual_tag=41 actual_bytes=24"),
    (2, "MPI_Recv", "comm=backwards source=any recv_tag=any recv_count=8 recv_datatype=MPI_DOUBLE recv_bytes=64"),
    (2, "MPI_Recv", "actual_source=2 actual_tag=41 actual_bytes=24"),
    (0, "MPI_Sendrecv", "dest=1 tag=43 count=2 datatype=MPI_INT bytes=8"),
    (0, "MPI_Sendrecv", "source=any recv_tag=44 recv_count=7 recv_datatype=MPI_SHORT recv_bytes=14"),
    (0, "MPI_Sendrecv", "actual_source=1 actual_tag=44 actual_bytes=10"),
    (1, "MPI_Sendrecv", "dest=2 source=2 recv_tag=any actual_source=2 actual_tag=43 actual_bytes=8"),
    (1, "MPI_Isend", "dest=0 tag=42 count=4 datatype=MPI_FLOAT bytes=16"),
    (2, "MPI_Irecv", "source=any recv_tag=any recv_count=9 recv_datatype=MPI_FLOAT recv_bytes=36"),
    (2, "MPI_Wait", "actual_source=1 actual_tag=42 actual_bytes=16"),
    (0, "MPI_Ssend", "dest=99 tag=45"),
    (0, "MPI_Bcast", "comm=backwards root=2 count=5 datatype=MPI_CHAR bytes=5"),
    (1, "MPI_Reduce", "root=0 reduction=max count=2 datatype=MPI_DOUBLE bytes=16"),
    (1, "MPI_Allreduce", "comm=MPI_COMM_WORLD reduction=sum count=3 datatype=MPI_INT bytes=12"),
    (0, "MPI_Gather", "root=2 count=2 recv_count=2 recv_datatype=MPI_INT"),
];

#[test]
fn a_slice_has_its_arguments_its_results_and_its_source_line() {
    let source = fs::read_to_string(Recording::source("arguments.c")).unwrap();
    let lines: Vec<_> = source.lines().collect();
    for mpi in runtimes() {
        let job = Recording::of(mpi, 3, "arguments.c", &[]);
        let timeline = job.timeline();
        for &(rank, function, arguments) in CALLS {
            timeline.call(rank, function).assert_args(arguments);
        }
        timeline.assert_arrows(&[
            "0 MPI_Send > 2 MPI_Recv: 24",
            "0 MPI_Sendrecv > 1 MPI_Sendrecv: 8",
            "1 MPI_Sendrecv > 0 MPI_Sendrecv: 10",
            "1 MPI_Isend > 2 MPI_Wait: 16",
        ]);

        let address = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
        assert_eq!(timeline.call(0, "MPI_Send").arg("buffer").map(address), Some(address(&job.stdout)));
        assert!(timeline.call(1, "MPI_Isend").arg("request").is_some());
        let failed = timeline.category("mpi").filter(|call| call.arg("error").is_some());
        assert_eq!(failed.map(|call| &call.name).collect::<Vec<_>>(), ["MPI_Ssend"]);

        for call in timeline.category("mpi") {
            assert!(call.arg("source.file_name").unwrap().ends_with("arguments.c"), "{call:?}");
            assert!(lines[call.number("source.line_number") as usize - 1].contains(&call.name), "{call:?}");
        }
    }
}
