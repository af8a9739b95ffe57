//! UCX messages around a pause, the size cap, missing ranks and a kill. Each message has a length of its own.

use super::fates;
use crate::harness::{Report, Trace, run, scratch, ucx};

fn record(options: &[&str], arguments: &[&str]) -> (Report, Vec<u64>) {
    let (dir, mpi) = (scratch(), ucx::open_mpi());
    let (trace, mut job) =
        (Trace::at(dir.path().join("trace")), mpi.launch(3, mpi.compile("ucx/numbered.c", &[], dir.path())));
    run(&mut trace.command(&[options, &["--no-export"]].concat(), ucx::use_ucx(job.args(arguments))));
    // An arrow that joined the wrong two would end before the MPI call that got a message of its length had begun.
    let query = "SELECT EXTRACT_ARG(message.arg_set_id, 'debug.bytes') AS bytes,
            (SELECT EXTRACT_ARG(arg_set_id, 'debug.actual_bytes') FROM ancestor_slice(message.id) WHERE depth = 0) AS arrived
        FROM flow JOIN slice message ON message.id = slice_in WHERE message.category = 'ucx_message' AND arrived > 0
        ORDER BY message.ts";
    let arrows = trace.sql(&[], &[query]).remove(0);
    arrows.iter().for_each(|arrow| assert_eq!(arrow["bytes"], arrow["arrived"]));
    (trace.report(), arrows.iter().map(|arrow| arrow["bytes"].as_u64().unwrap()).collect())
}

#[test]
fn matching_resumes_after_a_pause() {
    let (report, lengths) = record(&[], &["30", "pause"]);
    assert_eq!(lengths, [Vec::from_iter(1..=10), Vec::from_iter(21..=30)].concat());
    assert_eq!(fates(&report)[1..4], [0, 0, 0]);
}

#[test]
fn totals_outlive_the_size_cap_and_matching_resumes() {
    let (capped, lengths) = record(&["--max-size", "1m"], &["100000"]);
    assert!(capped.number("/dropped_calls") > 0 && lengths.last() == Some(&1000));
    assert_eq!(capped.pairs_of("ucx"), [[0, 1, 100_000, 100 * 500_500], [1, 0, 100_000, 0]]);
    let [matched, unmatched_sends, unmatched_receives, ambiguous, _] = fates(&capped);
    assert!(matched > 1000 && [unmatched_sends, unmatched_receives, ambiguous] == [0; 3], "{:?}", fates(&capped));
}

#[test]
fn ranks_that_learn_late_that_they_are_traced_still_know_their_peers() {
    let (report, lengths) = record(&["--ranks", "0-1"], &["30"]);
    assert_eq!(lengths, Vec::from_iter(1..=30));
    assert_eq!(report.number("/undecoded_calls"), 0);
}

#[test]
fn a_killed_job_keeps_its_messages_and_their_protocols() {
    let (report, lengths) = record(&[], &["30", "kill"]);
    assert_eq!(lengths, Vec::from_iter(1..=30));
    assert_eq!(report.0["per_rank"][0]["open_calls"][0]["function"], "MPI_Recv");
    assert!(!report.0["protocols"].to_string().contains("unknown"), "{}", report.0["protocols"]);
}
