//! One ring program gives the same trace from every language.

use std::{collections::BTreeSet, fs};

use super::INT;
use crate::harness::{Counts, Mpi, Recording, mpi4py_job, runtimes, runtimes_with};

/// The calls of 3 ranks.
pub const RING: &[Counts] = &[
    ("MPI_Comm_dup", 3, 0),
    ("MPI_Irecv", 3 * 7, 3 * (3 * 4 + 2 + 3 + 6 + 7) * INT),
    ("MPI_Send", 3 * 5, 3 * (3 * 4 + 6 + 7) * INT),
    ("MPI_Isend", 3 * 2, 3 * (2 + 3) * INT),
    ("MPI_Sendrecv", 3, 3 * (5 + 5) * INT),
    ("MPI_Wait", 3 * 3, 0),
    ("MPI_Waitall", 3, 0),
    ("MPI_Waitany", 3 * 2, 0),
    ("MPI_Barrier", 3 * 2, 0),
    ("MPI_Allreduce", 3, 3 * 2 * INT),
    ("MPI_Allgatherv", 3, 3 * (1 + 2 + 4) * INT),
    ("MPI_Comm_free", 3, 0),
];
const RIGHT: u64 = (3 * 4 + 2 + 3 + 6 + 7) * INT;
const LEFT: u64 = 5 * INT;
pub const RING_PAIRS: &[[u64; 4]] =
    &[[0, 1, 7, RIGHT], [0, 2, 1, LEFT], [1, 0, 1, LEFT], [1, 2, 7, RIGHT], [2, 0, 7, RIGHT], [2, 1, 1, LEFT]];

fn assert_ring(mpi: Mpi, source: &str, flags: &[&str]) {
    let job = Recording::of(mpi, 3, source, flags);
    job.assert_functions(RING);
    job.assert_pairs(RING_PAIRS);

    // Every line with a call is a site, so no call was given the line of another.
    let names = RING.iter().map(|row| row.0).chain(["MPI_Init", "MPI_Finalize"]);
    let calls: Vec<_> = names.map(|name| format!("{name}(")).collect();
    let text = fs::read_to_string(Recording::source(source)).unwrap();
    let lines = (1..).zip(text.lines()).filter(|(_, line)| calls.iter().any(|call| line.contains(call)));
    let expected: BTreeSet<_> = lines.map(|(number, _)| (source.to_owned(), number)).collect();
    let found: BTreeSet<_> = job.sites().into_iter().map(|(_, file, line)| (file, line)).collect();
    assert_eq!(found, expected, "{}", job.label);
}

fn assert_fortran_ring(binding: &str) {
    for mpi in runtimes_with(Mpi::has_fortran) {
        // The user's frame is found with and without a frame pointer.
        for optimisation in ["-O0", "-O2"] {
            assert_ring(mpi, "ring.F90", &[binding, optimisation, "-fstack-arrays"]);
        }
    }
}

#[test]
fn c() {
    runtimes().into_iter().for_each(|mpi| assert_ring(mpi, "ring.c", &[]));
}

#[test]
fn cpp() {
    runtimes().into_iter().for_each(|mpi| assert_ring(mpi, "ring.cpp", &[]));
}

#[test]
fn mpif_h() {
    assert_fortran_ring("-DMPIF_H");
}

#[test]
fn use_mpi() {
    assert_fortran_ring("-DUSE_MPI");
}

#[test]
fn use_mpi_f08() {
    assert_fortran_ring("-DUSE_MPI_F08");
}

#[test]
fn mpi4py() {
    let mut pythons: Vec<_> = runtimes().into_iter().map(|mpi| (mpi, "PyPI", mpi4py_job(mpi, 3))).collect();
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        pythons.push((mpi, "Debian", mpi.launch_packaged(3, "/usr/bin/python3")));
    }
    for (mpi, origin, mut python) in pythons {
        python.arg(Recording::source("ring.py"));
        let job = Recording::of_job(format!("{origin}'s mpi4py on {mpi:?}"), |_| python);
        // mpi4py calls a function's large-count form where there is one.
        let suffix = |row: &Counts| if row.2 > 0 && mpi.has_large_counts() { "_c" } else { "" };
        let names: Vec<_> = RING.iter().map(|row| format!("{}{}", row.0, suffix(row))).collect();
        let mut expected: Vec<_> = names.iter().zip(RING).map(|(name, row)| (name.as_str(), row.1, row.2)).collect();
        expected.extend([("MPI_Init_thread", 3, 0), ("MPI_Finalize", 3, 0)]);
        job.assert_all_functions(&expected);
        job.assert_pairs(RING_PAIRS);
    }
}

#[test]
fn three_programs_in_one_launch_are_one_job() {
    for mpi in runtimes() {
        let third = if mpi.has_fortran() { "ring.F90" } else { "ring.c" };
        let job = Recording::of_job(format!("MPMD on {mpi:?}"), |dir| {
            let mut job = mpi.launcher();
            for (rank, source) in ["ring.c", "ring.cpp", third].into_iter().enumerate() {
                let dir = dir.join(rank.to_string());
                fs::create_dir(&dir).unwrap();
                job.args((rank > 0).then_some(":")).args(["-n", "1"]);
                job.arg(mpi.compile(&format!("mpi/{source}"), &["-DUSE_MPI_F08"], &dir));
            }
            job
        });
        job.assert_functions(RING);
        job.assert_pairs(RING_PAIRS);
        let files: BTreeSet<_> = job.sites().into_iter().map(|(_, file, _)| file).collect();
        assert_eq!(files, BTreeSet::from(["ring.c", "ring.cpp", third].map(String::from)), "{}", job.label);
    }
}
