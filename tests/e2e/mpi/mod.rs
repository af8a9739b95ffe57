//! MPI is recorded rightly. Expected values follow from each program's design and the rules in `docs/report.md`.

pub mod bindings;
mod collectives;
mod communicators;
mod completions;
mod export_selection;
mod file_io;
pub mod hpcc;
mod interposition;
mod lammps;
mod monitoring;
mod mpi4py_suite;
mod one_sided;
mod petsc;
mod point_to_point;
mod slice_arguments;
mod threads;

use std::fs;

use crate::harness::{Counts, Mpi, Recording, runtimes_with};

/// Bytes in an `MPI_INT`.
const INT: u64 = 4;

/// With `-DLARGE_COUNT`, each function that `source` marks as `SIZED` is counted the same under its `_c` name.
#[track_caller]
fn assert_large_count_forms(source: &str, expected: &[Counts]) {
    let text = fs::read_to_string(Recording::source(source)).unwrap();
    let rename = |name: &str| if text.contains(&format!("SIZED({name})")) { format!("{name}_c") } else { name.into() };
    let names: Vec<_> = expected.iter().map(|row| rename(row.0)).collect();
    let expected: Vec<_> = names.iter().zip(expected).map(|(name, row)| (name.as_str(), row.1, row.2)).collect();
    for mpi in runtimes_with(Mpi::has_large_counts) {
        let job = Recording::of(mpi, 2, source, &["-DLARGE_COUNT"]);
        job.assert_functions(&expected);
        assert_eq!(job.report.matching()[1..], [0, 0, 0], "{}", job.label);
    }
}
