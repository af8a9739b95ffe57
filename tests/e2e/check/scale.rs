//! Made-up jobs of many ranks, and long ones.

use std::path::Path;

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use serde_json::{Value, json};

use crate::harness::{commtrace, findings::Findings, run, scratch};

/// After so many allreduces, rank 7 waits for a message from rank 3, and all others in the next allreduce.
fn write_hung(dir: &Path, ranks: u32, steps: u64) {
    for rank in 0..ranks {
        let mut writer = RankWriter::create(dir, rank, ranks, Host::default());
        (0..steps).for_each(|_| writer.allreduce(WORLD, 8));
        writer.hangs = true;
        let message = Message { comm: WORLD, peer: 3, tag: 0, bytes: 8 };
        if rank == 7 {
            writer.recv(message, message)
        } else {
            writer.allreduce(WORLD, 8)
        }
        writer.kill();
    }
}

#[test]
fn a_thousand_ranks_in_one_state_are_one_line() {
    let dir = scratch();
    write_hung(dir.path(), 1000, 3);
    let findings = Findings::of(dir.path());
    assert_eq!((findings.kinds(), &findings.all()[0]["culprits"]), (vec!["deadlock"], &json!([3, 7])));
    assert_eq!(findings.all()[0]["ranks"].as_array().unwrap().len(), 1000);
    for verb in ["status", "check"] {
        let text = run(commtrace().arg(verb).arg(dir.path())).stdout;
        assert!(text.lines().count() <= 10 && text.contains("8-999"), "{text}");
    }
}

#[test]
fn status_needs_only_the_end_of_a_long_trace() {
    let dir = scratch();
    write_hung(dir.path(), 8, 600_000);
    let status: Value =
        serde_json::from_str(&run(commtrace().args(["status", "--json"]).arg(dir.path())).succeeded().stdout).unwrap();
    assert!(status["notes"].to_string().contains("Only the end"), "{status}");
    assert_eq!([0, 7].map(|rank| status["ranks"][rank]["waiting_for"].clone()), [json!([7]), json!([3])]);
}
