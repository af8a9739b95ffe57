//! Open MPI's own count of a job's messages, as an oracle.

use std::{fs, process::Command};

use crate::harness::Recording;

/// Makes each rank write its counts into the working directory, with the program's messages apart from the runtime's.
pub fn monitor(job: &mut Command) {
    job.env("OMPI_MCA_pml_monitoring_enable", "2").env("OMPI_MCA_pml_monitoring_enable_output", "3");
    job.env("OMPI_MCA_pml_monitoring_filename", "monitored");
}

/// Each pair of ranks as from, to, messages and bytes, out of lines such as `E 0 1 400 bytes 3 msgs sent`.
pub fn monitored_pairs(job: &Recording) -> Vec<[u64; 4]> {
    let mut pairs = Vec::new();
    for rank in 0..job.report.number("/ranks") {
        let text = fs::read_to_string(job.dir.path().join(format!("monitored.{rank}.prof"))).unwrap();
        for line in text.lines().filter(|line| line.starts_with("E\t")) {
            let words: Vec<_> = line.split_whitespace().collect();
            pairs.push([1, 2, 5, 3].map(|column| words[column].parse().unwrap()));
        }
    }
    assert!(!pairs.is_empty(), "{}: Open MPI counted nothing", job.label);
    pairs.sort();
    pairs
}
