//! Real programs in which the late rank is not simply the last to make its call.

use super::{kinds, total, verdict};
use crate::harness::{Recording, evidence::site_of, ucx::open_mpi};

const HIDDEN: &str = "waiting/hidden.c";
const DELAYS_NS: u64 = 10 * 30_000_000;

fn record(name: &str, ranks: usize) -> Recording {
    Recording::of_job(name.into(), |dir| {
        let mut job = open_mpi().launch(ranks, open_mpi().compile(HIDDEN, &[], dir));
        job.arg(name);
        job
    })
}

#[test]
fn a_rank_that_holds_up_a_nonblocking_collective_or_full_buffers_is_named() {
    for (name, ranks) in [("overlap", 4), ("flood", 2)] {
        let (report, site) = (record(name, ranks).report, site_of(HIDDEN, &format!("/* {name} */")));
        let charged = total(&report, "root_causes", "cost_ns", |row| row["rank"] == 1 && row["site"] == site);
        assert!(charged > DELAYS_NS / 2, "{name}: {}", report.0["root_causes"]);
        assert!(kinds(&report).contains(&"straggler") && kinds(&report)[0] != "small_messages", "{}", verdict(&report));
        assert!(!report.0["findings"].to_string().contains("rendezvous"));
    }
}

#[test]
fn a_job_whose_waits_cannot_be_seen_is_not_called_healthy() {
    for (name, words) in [("file", "of the run is file I/O"), ("naps", "poll with pauses")] {
        let report = record(name, 2).report;
        assert!(report.0["healthy"] == false && verdict(&report).contains(words), "{}", verdict(&report));
    }
}
