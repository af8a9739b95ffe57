//! Every collective, in its blocking, nonblocking, persistent and large-count forms.

use super::INT;
use crate::harness::{Mpi, Recording, runtimes, runtimes_with};

/// One call of `collectives.c`: its name, and on each rank the larger of the bytes that it gives and that it gets.
type Call = (&'static str, [u64; 3]);

const fn integers(name: &'static str, [first, second, third]: [u64; 3]) -> Call {
    (name, [first * INT, second * INT, third * INT])
}

/// These run once with two buffers and once with `MPI_IN_PLACE`, which changes nothing.
const ALSO_IN_PLACE: &[Call] = &[
    integers("Gather", [2, 6, 2]),
    integers("Gatherv", [1, 7, 4]),
    integers("Scatter", [3, 9, 3]),
    integers("Scatterv", [1, 7, 4]),
    integers("Allgather", [6; 3]),
    integers("Allgatherv", [7; 3]),
    integers("Alltoall", [9; 3]),
    integers("Reduce", [6; 3]),
    integers("Allreduce", [7; 3]),
    integers("Reduce_scatter", [7; 3]),
    integers("Reduce_scatter_block", [6; 3]),
    integers("Scan", [8; 3]),
    integers("Exscan", [9; 3]),
];

const ONCE: &[Call] = &[
    ("Barrier", [0; 3]),
    integers("Bcast", [5; 3]),
    // Each rank gives all three shares, and gets three of its own.
    integers("Alltoallv", [7, 7, 12]),
    ("Alltoallw", [41, 41, 96]),
    // In place, rank N swaps N + 1, N + 2 and N + 3 elements.
    integers("Alltoallv", [6, 9, 12]),
    ("Alltoallw", [12, 18, 24]),
    // Along the edges 0 to 1, 0 to 2 and 1 to 2.
    integers("Neighbor_allgather", [2, 2, 4]),
    integers("Neighbor_allgatherv", [1, 2, 3]),
    integers("Neighbor_alltoall", [6, 3, 6]),
    integers("Neighbor_alltoallv", [2, 2, 3]),
    ("Neighbor_alltoallw", [4, 16, 18]),
    // Along a line, whose ends have one neighbour.
    integers("Neighbor_allgather", [5, 10, 5]),
    integers("Neighbor_alltoall", [7, 14, 7]),
];

#[derive(Clone, Copy)]
enum Form {
    Blocking,
    Nonblocking,
    Persistent { starts: u64 },
}

impl Form {
    fn persistent(mpi: Mpi) -> Self {
        // MPICH 4.0 fails to start a scatter again.
        Self::Persistent { starts: if mpi == Mpi::Mpich4 { 1 } else { 2 } }
    }

    fn flag(self) -> String {
        match self {
            Self::Blocking => "-DBLOCKING".into(),
            Self::Nonblocking => "-DNONBLOCKING".into(),
            Self::Persistent { starts } => format!("-DPERSISTENT={starts}"),
        }
    }

    /// The functions that 3 ranks call to run one collective, with their calls and bytes.
    fn functions(self, name: &str, suffix: &str, bytes: u64) -> Vec<(String, u64, u64)> {
        let wait = |calls| ("MPI_Wait".to_owned(), calls, 0);
        match self {
            Self::Blocking => vec![(format!("MPI_{name}{suffix}"), 3, bytes)],
            Self::Nonblocking => vec![(format!("MPI_I{}{suffix}", name.to_lowercase()), 3, bytes), wait(3)],
            Self::Persistent { starts } => vec![
                (format!("MPI_{name}_init{suffix}"), 3, 0),
                ("MPI_Start".to_owned(), starts * 3, starts * bytes),
                wait(starts * 3),
                ("MPI_Request_free".to_owned(), 3, 0),
            ],
        }
    }
}

fn assert_collectives(mpi: Mpi, form: Form, large_count: bool) {
    let (size_flag, suffix) = if large_count { ("-DLARGE_COUNT", "_c") } else { ("-ULARGE_COUNT", "") };
    let mut rows = vec![(format!("MPI_Reduce_local{suffix}"), 3, 3 * 11 * INT)];
    for &(name, bytes) in ALSO_IN_PLACE.iter().chain(ALSO_IN_PLACE).chain(ONCE) {
        rows.extend(form.functions(name, if name == "Barrier" { "" } else { suffix }, bytes.iter().sum()));
    }
    let mut expected: Vec<_> = rows.iter().map(|(name, calls, bytes)| (name.as_str(), *calls, *bytes)).collect();
    expected.extend(["MPI_Dist_graph_create_adjacent", "MPI_Graph_create", "MPI_Cart_create"].map(|name| (name, 3, 0)));

    let job = Recording::of(mpi, 3, "collectives.c", &[&form.flag(), size_flag]);
    job.assert_functions(&expected);
    job.assert_pairs(&[]);
}

#[test]
fn blocking() {
    runtimes().into_iter().for_each(|mpi| assert_collectives(mpi, Form::Blocking, false));
}

#[test]
fn nonblocking() {
    runtimes().into_iter().for_each(|mpi| assert_collectives(mpi, Form::Nonblocking, false));
}

#[test]
fn persistent() {
    runtimes_with(Mpi::has_mpi_4).into_iter().for_each(|mpi| assert_collectives(mpi, Form::persistent(mpi), false));
}

#[test]
fn large_count_forms() {
    for mpi in runtimes_with(Mpi::has_large_counts) {
        for form in [Form::Blocking, Form::Nonblocking, Form::persistent(mpi)] {
            assert_collectives(mpi, form, true);
        }
    }
}
