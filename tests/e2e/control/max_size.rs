//! `--max-size` bounds the disk used, and costs detail but no total.

use std::os::unix::fs::MetadataExt;

use crate::harness::{
    Trace,
    churn::{Churn, Churning},
    evidence::{files, sizes_of_arrows},
    run, runtimes, scratch,
};

#[test]
fn disk_use_stays_under_the_cap_plus_a_buffer_per_thread() {
    const THREADS: u64 = 3;
    for (mpi, storage) in runtimes().into_iter().flat_map(|mpi| [(mpi, "local"), (mpi, "network")]) {
        let (churn, dir) = (Churn::build(mpi), scratch());
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = churn.command(dir.path(), &trace, THREADS);
        job.envs([("COMMTRACE_MAX_SIZE", "2 MiB"), ("COMMTRACE_STORAGE", storage)]);
        let mut job = Churning::start(&job, dir.path(), THREADS);
        let used = || -> u64 {
            let sizes = files(&trace.dir, &["ctrace", "cbuf"]).into_iter().filter_map(|file| file.metadata().ok());
            sizes.map(|size| size.len().max(size.blocks() * 512)).sum()
        };
        for _ in 0..100 {
            job.advance(700);
            assert!(used() <= (2 << 20) + THREADS * (256 << 10), "{mpi:?}, {storage}: {} bytes", used());
        }
        assert_eq!(job.finish().stderr, "");
        assert!((1 << 20..=2 << 20).contains(&used()), "{mpi:?}, {storage}: {} bytes at the end", used());

        let report = trace.report();
        job.ledger().assert_all_in(&report, &format!("{mpi:?}, {storage}"));
        assert!(report.number("/dropped_calls") > report.number("/calls") / 2, "{}", report.0);
    }
}

#[test]
fn ranks_that_dropped_different_amounts_pair_the_right_calls() {
    const MESSAGES: u64 = 3000;
    const BYTES: u64 = MESSAGES * (MESSAGES + 1) / 2;
    for (mpi, filler) in runtimes().into_iter().flat_map(|mpi| [(mpi, [100, 300]), (mpi, [200, 0])]) {
        let dir = scratch();
        let program = mpi.compile("survival/numbered.c", &[], dir.path());
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = mpi.launch(2, program);
        job.args([MESSAGES, filler[0], filler[1]].map(|number| number.to_string()));
        run(&mut trace.command(&["--no-export", "--max-size", "1m"], &job)).succeeded();

        let report = trace.report();
        println!("{mpi:?}, {filler:?}: {}", report.0);
        assert_eq!([report.function("MPI_Send"), report.function("MPI_Recv")], [(MESSAGES, BYTES); 2]);
        assert_eq!(report.number("/calls"), MESSAGES * (2 + filler[0] + filler[1]) + 6);
        assert_eq!(report.pairs(), [[0, 1, MESSAGES, BYTES]]);
        assert!(report.number("/dropped_calls") > 0 && report.0["complete"] == false);
        let [matched, unmatched_sends, unmatched_receives, unknown] = report.matching();
        assert_eq!((unmatched_sends, unmatched_receives), (0, 0));
        assert!(matched > 20 && unknown > 0 && matched + unknown <= MESSAGES);
        assert_eq!(sizes_of_arrows(&trace), Vec::from_iter(MESSAGES - matched + 1..=MESSAGES), "the newest are kept");
    }
}
