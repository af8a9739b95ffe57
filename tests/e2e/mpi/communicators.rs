//! However a communicator was made, its messages are matched and shown between the right world ranks.

use super::INT;
use crate::harness::{Mpi, Recording, runtimes, runtimes_with};

#[test]
fn every_intracommunicator_constructor() {
    // Each constructor, the ranks that call it and that it includes, and its message's sender and receiver.
    let all = [
        ("MPI_Comm_dup", 3, 3, 0, 1),
        ("MPI_Comm_split", 3, 3, 2, 1),
        ("MPI_Comm_split", 3, 2, 0, 2),
        ("MPI_Comm_split_type", 3, 3, 1, 2),
        ("MPI_Comm_create", 3, 2, 2, 0),
        ("MPI_Comm_create_group", 2, 2, 1, 0),
        ("MPI_Comm_dup", 3, 3, 0, 1),
        ("MPI_Comm_dup_with_info", 3, 3, 2, 1),
        ("MPI_Comm_idup", 3, 3, 1, 2),
        ("MPI_Cart_create", 3, 3, 2, 1),
        ("MPI_Cart_sub", 3, 3, 2, 1),
        ("MPI_Graph_create", 3, 2, 1, 2),
        ("MPI_Dist_graph_create", 3, 3, 0, 1),
        ("MPI_Dist_graph_create_adjacent", 3, 3, 0, 1),
        ("MPI_Comm_idup_with_info", 3, 3, 2, 1),
    ];
    for mpi in runtimes() {
        let (flags, constructors) = if mpi.has_mpi_4() { (&["-DMPI_4"][..], &all[..]) } else { (&[][..], &all[..14]) };
        let (mut functions, mut arrows) = (vec![("MPI_Waitall", 3, 0)], Vec::new());
        for (count, &(name, callers, members, from, to)) in (1..).zip(constructors) {
            let bytes = count * INT;
            functions.extend([(name, callers, 0), ("MPI_Isend", 1, bytes), ("MPI_Recv", 1, bytes)]);
            functions
                .extend([("MPI_Comm_free", members, 0), ("MPI_Wait", if name.contains("idup") { 3 } else { 0 }, 0)]);
            arrows.push(format!("{from} MPI_Isend > {to} MPI_Recv: {bytes}"));
        }
        let job = Recording::of(mpi, 3, "communicators.c", flags);
        job.assert_functions(&functions);
        job.timeline().assert_arrows(&arrows);
    }
}

#[test]
fn messages_and_collectives_on_an_intercommunicator() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 3, "intercommunicator.c", &[]);
        // Three terms are the pair's rank 0, its rank 1 and the lone rank. Beside a root, a rank moves nothing.
        let collective = |name, integers: [u64; 3]| (name, 3, integers.iter().sum::<u64>() * INT);
        job.assert_functions(&[
            ("MPI_Comm_split", 3, 0),
            ("MPI_Intercomm_create", 3, 0),
            ("MPI_Comm_dup", 3, 0),
            ("MPI_Intercomm_merge", 3, 0),
            ("MPI_Send", 7, 16 * INT),
            ("MPI_Recv", 7, 16 * INT),
            ("MPI_Barrier", 3, 0),
            collective("MPI_Bcast", [5, 0, 5]),
            collective("MPI_Reduce", [6, 0, 6]),
            collective("MPI_Gather", [2, 0, 2]),
            collective("MPI_Gatherv", [1, 2, 3]),
            collective("MPI_Scatter", [3, 3, 6]),
            collective("MPI_Allgather", [2, 2, 4]),
            collective("MPI_Alltoall", [3, 3, 6]),
            collective("MPI_Alltoallv", [1, 2, 3]),
            collective("MPI_Allreduce", [7; 3]),
            collective("MPI_Reduce_scatter_block", [4; 3]),
        ]);
        job.assert_pairs(&[[1, 2, 2, 2 * 3 * INT], [2, 0, 3, (2 * 2 + 4) * INT], [2, 1, 2, 2 * INT]]);
    }
}

#[test]
fn a_session_without_mpi_init() {
    for mpi in runtimes_with(Mpi::has_mpi_4) {
        let job = Recording::of(mpi, 2, "session.c", &[]);
        job.assert_all_functions(&[
            ("MPI_Session_init", 2, 0),
            ("MPI_Comm_create_from_group", 4, 0),
            ("MPI_Intercomm_create_from_groups", 2, 0),
            ("MPI_Send", 3, 6 * INT),
            ("MPI_Recv", 3, 6 * INT),
            ("MPI_Allreduce", 2, 2 * 4 * INT),
            ("MPI_Comm_free", 6, 0),
            ("MPI_Session_finalize", 2, 0),
        ]);
        job.assert_pairs(&[[0, 1, 2, (1 + 3) * INT], [1, 0, 1, 2 * INT]]);
    }
}

#[test]
fn spawned_ranks_are_numbered_after_their_parents() {
    // Debian's MPICH cannot spawn.
    for mpi in runtimes_with(|mpi| mpi != Mpi::Mpich4) {
        for (flags, spawn) in [(&[][..], "MPI_Comm_spawn"), (&["-DMULTIPLE"], "MPI_Comm_spawn_multiple")] {
            let job = Recording::of(mpi, 2, "spawn.c", flags);
            assert_eq!(job.report.number("/ranks"), 4);
            job.assert_functions(&[
                (spawn, 2, 0),
                ("MPI_Intercomm_merge", 4, 0),
                ("MPI_Send", 4, 10 * INT),
                ("MPI_Recv", 4, 10 * INT),
                ("MPI_Allreduce", 4, 4 * 5 * INT),
                ("MPI_Comm_free", 4, 0),
                ("MPI_Comm_disconnect", 4, 0),
            ]);
            job.assert_pairs(&[[0, 3, 1, INT], [1, 2, 1, 2 * INT], [2, 3, 1, 3 * INT], [3, 0, 1, 4 * INT]]);
        }
    }
}

#[test]
fn ranks_that_meet_through_a_port_or_a_socket() {
    // MPICH over UCX cannot open a port.
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job = Recording::of(mpi, 2, "connect.c", &[]);
        job.assert_functions(&[
            ("MPI_Comm_accept", 1, 0),
            ("MPI_Comm_connect", 1, 0),
            ("MPI_Comm_join", 2, 0),
            ("MPI_Bcast", 4, 2 * (2048 + 2)),
            ("MPI_Send", 2, 3 * INT),
            ("MPI_Recv", 2, 3 * INT),
            ("MPI_Comm_disconnect", 4, 0),
        ]);
        job.assert_pairs(&[[0, 1, 1, INT], [1, 0, 1, 2 * INT]]);
    }
}
