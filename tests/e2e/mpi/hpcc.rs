//! The HPC Challenge benchmark, which checks its own results and polls heavily.

use std::{fs, path::Path, process::Command};

use super::monitoring::{monitor, monitored_pairs};
use crate::harness::{Mpi, Recording, run, runtimes_with, scratch};

/// The benchmark on 1 x 2 ranks and a matrix of that order. It reads its settings by line number.
pub fn hpcc(mpi: Mpi, order: u32, dir: &Path) -> Command {
    let settings = format!("- - - 8 1 {order} 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0 ");
    fs::write(dir.join("hpccinf.txt"), settings.replace(' ', "\n")).unwrap();
    let mut job = mpi.launch_packaged(2, "hpcc");
    job.current_dir(dir);
    job
}

/// The lines that count errors and passed or failed checks.
fn verdicts(dir: &Path) -> Vec<String> {
    let output = fs::read_to_string(dir.join("hpccoutf.txt")).unwrap();
    let marks = ["Success=", "Errors=", " errors in ", "with error", "tests completed", "Solution Validates"];
    output.lines().filter(|line| marks.iter().any(|mark| line.contains(mark))).map(String::from).collect()
}

#[test]
fn verdicts_are_unchanged_and_polls_take_no_room() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let untraced = scratch();
        run(&mut hpcc(mpi, 400, untraced.path())).succeeded();
        let job = Recording::of_job(format!("hpcc on {mpi:?}"), |dir| {
            let mut job = hpcc(mpi, 400, dir);
            monitor(&mut job);
            job
        });
        let traced = verdicts(job.dir.path());
        assert_eq!(traced, verdicts(untraced.path()));
        for line in ["Success=1", "MPIRandomAccess_Errors=0", "MPIRandomAccess_LCG_Errors=0"] {
            assert!(traced.iter().any(|verdict| verdict == line), "no {line} in {traced:?}");
        }
        job.assert_pairs(&monitored_pairs(&job));

        let polls: u64 = ["MPI_Test", "MPI_Testany", "MPI_Iprobe"].iter().map(|name| job.report.function(name).0).sum();
        let others = job.report.number("/calls") - polls;
        let files = fs::read_dir(&job.trace.dir).unwrap();
        let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        println!("{polls} polls, {others} other calls, {bytes} bytes");
        // A call that is stored takes at least 4 bytes, so this bound has no room for the polls.
        let bound = 32 * others;
        assert!(4 * polls > bound, "too few polls to tell: {polls} polls and {others} other calls");
        assert!(bytes < bound, "{bytes} bytes for {others} calls and {polls} polls");
    }
}
