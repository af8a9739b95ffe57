//! MPI-IO. The tables are exact, so a collective that the runtime makes inside these calls would fail them.

use super::{INT, assert_large_count_forms};
use crate::harness::{Counts, Recording, runtimes};

/// The Nth way moves N integers. `*` is `read` or `write`.
const WAYS: &str = "* *_at *_all *_at_all *_shared *_ordered i* i*_at i*_all i*_at_all i*_shared \
                    *_all_begin *_at_all_begin *_ordered_begin";
const WITHOUT_DATA: &str = "open set_size preallocate set_view set_atomicity set_info sync seek_shared close";

fn with_expected_functions(check: impl FnOnce(&[Counts])) {
    let mut rows: Vec<_> = WITHOUT_DATA.split(' ').map(|name| (format!("MPI_File_{name}"), 0)).collect();
    for verb in ["read", "write"] {
        for (way, count) in WAYS.split(' ').zip(1..) {
            let name = format!("MPI_File_{}", way.replace('*', verb));
            rows.extend(name.strip_suffix("_begin").map(|stem| (format!("{stem}_end"), 0)));
            rows.extend(way.starts_with('i').then(|| ("MPI_Wait".to_owned(), 0)));
            rows.push((name, count * INT));
        }
    }
    check(&rows.iter().map(|(name, bytes)| (name.as_str(), 2, 2 * bytes)).collect::<Vec<_>>());
}

#[test]
fn every_way_to_read_and_write() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "file_io.c", &[]);
        with_expected_functions(|expected| job.assert_functions(expected));
        job.assert_pairs(&[]);
        job.timeline().call(1, "MPI_File_write_at_all").assert_args("count=4 datatype=MPI_INT bytes=16");
    }
}

#[test]
fn large_count_forms() {
    with_expected_functions(|expected| assert_large_count_forms("file_io.c", expected));
}
