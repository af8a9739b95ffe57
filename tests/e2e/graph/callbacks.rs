//! Callbacks that run inside the send that caused them are no sign of damage.

use crate::harness::{Recording, Trace, dataset::Dataset, runtimes, scratch, ucx};

#[test]
fn a_message_to_the_own_worker_arrives_after_its_send() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(&ucx::job(&ucx::compile("own_worker.c", &[], dir.path()))).succeeded();
    assert_eq!(trace.report().number("/messages/ucx/matched"), 18);
    for options in [&["--no-fold"][..], &[]] {
        let graph = Dataset::export(&trace, options);
        assert_eq!(graph.manifest["commtrace"]["notes"].to_string(), "[]");
        // Every message is an edge, and none is taken for a dependency on an earlier iteration.
        let edges: Vec<_> = graph.edges.iter().filter(|edge| edge["kind"] == "notify").map(Dataset::ends).collect();
        let size = |node| graph.own(node)["bytes"].as_u64().unwrap() / graph.runs(node);
        let mut sizes: Vec<_> =
            edges.iter().flat_map(|&[send, _]| vec![size(send); graph.runs(send) as usize]).collect();
        sizes.sort();
        assert_eq!(sizes, [8, 16, 24, 32, 40, 48].map(|size| [size; 3]).concat(), "{options:?}");
        // An answer comes after the arrival of what it answers.
        for (question, answer) in [(24, 16), (16, 8), (40, 48)] {
            let [[_, arrival], [send, _]] =
                [question, answer].map(|bytes| *edges.iter().filter(|it| size(it[0]) == bytes).min().unwrap());
            assert!(graph.ancestors(send).contains(&arrival), "{options:?}: {question}");
        }
    }
}

#[test]
fn an_error_handler_runs_after_the_message_of_its_call_has_left() {
    let job = Recording::of(runtimes()[0], 2, "error_handler.c", &[]);
    let graph = Dataset::export(&job.trace, &["--no-fold"]);
    assert_eq!((graph.messages().len(), graph.manifest["commtrace"]["notes"].to_string()), (2, "[]".into()));
    let before = graph.ancestors(graph.of_type("JOIN")[0]);
    assert!(graph.of_type("RECORD").iter().all(|record| before.contains(record)));
}
