//! Faults in jobs that finish.

use serde_json::json;

use super::{FAULTS, site};
use crate::harness::{
    Recording, Trace,
    dataset::{Dataset, FILES, unpack},
    evidence::site_of,
    findings::Findings,
    manual::write_example,
    runtimes, scratch,
};

#[test]
fn each_fault_is_named_and_its_twin_is_clean() {
    let expected: [(&str, &str, &[u32], &str); 16] = [
        ("other_reduction", "collective_mismatch", &[2], "with max"),
        ("other_root", "collective_mismatch", &[2], "with root 1"),
        ("other_size", "collective_mismatch", &[1], "with 4 bytes"),
        ("other_block", "collective_mismatch", &[0, 2], "4 bytes on rank 2 has 12 on rank 0"),
        ("empty_block", "collective_mismatch", &[1, 2], "0 bytes on rank 1 has 4 on rank 2"),
        ("other_numbers", "type_mismatch", &[1], "with 4-byte floats"),
        ("unreceived", "unmatched_message", &[0, 2], "tag 9"),
        ("overflow", "truncation", &[0, 1], "sends 32 bytes"),
        ("other_type", "type_mismatch", &[0, 1], "MPI_DOUBLE at byte 8"),
        ("leak", "request_leak", &[1], "MPI_Isend"),
        ("buffered", "potential_deadlock", &[0, 1], "buffered"),
        ("bad_rank", "invalid_task", &[1], "3 as its dest"),
        ("aliased", "invalid_task", &[2], "4 bytes of its send buffer"),
        ("past_window", "invalid_task", &[0], "36 bytes into rank 1's window, which has 32"),
        ("in_flight", "memory_conflict", &[0], "writes 4 bytes"),
        ("racing_puts", "memory_conflict", &[1, 2], "reads"),
    ];
    for mpi in runtimes() {
        let twins = Recording::of_job(format!("{mpi:?}"), |dir| mpi.launch(3, mpi.compile(FAULTS, &[], dir)));
        assert_eq!(Findings::of(&twins.trace.dir).kinds(), [""; 0]);
        let program = twins.dir.path().join("faults");

        let trace = Trace::at(twins.dir.path().join("faulty"));
        trace.record(mpi.launch(3, &program).args(expected.map(|(name, ..)| name))).succeeded();
        let findings = Findings::of(&trace.dir);
        for (name, kind, culprits, words) in expected {
            let finding = findings.at(kind, &site(name));
            assert_eq!(finding["culprits"], json!(culprits), "{finding}");
            assert!(finding["message"].as_str().unwrap().contains(words), "{finding}");
            assert_eq!(finding["severity"] == "warning", name == "buffered");
        }
        // The calls that return an error are found too, where it is plain that the program ignores it.
        let others = findings.kinds().into_iter().filter(|&kind| kind != "failed_call");
        assert_eq!(others.count(), expected.len(), "{:#}", findings.0);

        let graph = Dataset::export(&trace, &[]);
        let issues = &unpack(&graph.dir.join(FILES[3]))["issues"];
        let leak = issues.as_array().unwrap().iter().find(|issue| issue["code"] == "request_leak").unwrap();
        let node: usize = leak["detail"]["related_node"][0]["node_id"].as_str().unwrap().parse().unwrap();
        assert_eq!(
            (&graph.own(node)["site"], &graph.manifest["error_count"]),
            (&json!(site("leak")), &json!(findings.errors().count()))
        );
        let query =
            "SELECT name, EXTRACT_ARG(arg_set_id, 'debug.message') AS message FROM slice WHERE category = 'finding'";
        let marks = trace.sql(&[], &[query]).remove(0);
        assert_eq!(marks.len(), findings.all().len());
        assert!(findings.all().iter().all(|it| marks.contains(&json!({"name": it["kind"], "message": it["message"]}))));

        let shared = Trace::at(twins.dir.path().join("shared"));
        shared.record(mpi.launch(3, &program).arg("shared_leak")).succeeded();
        assert_eq!(Findings::of(&shared.dir).at("request_leak", &site("shared_leak"))["culprits"], json!([1]));

        for (name, line) in
            [("fatal_overflow", "overflow"), ("early_wildcard", "wildcard"), ("late_wildcard", "wildcard")]
        {
            let fatal = Trace::at(twins.dir.path().join(name));
            let code = fatal.record(mpi.launch(3, &program).arg(name)).code;
            // MPICH 5 overlooks it if the message comes first, also untraced.
            assert!(code != 0 || line == "wildcard");
            assert_eq!(Findings::of(&fatal.dir).at("truncation", &site(line))["culprits"], json!([0, 1]));
        }
    }
}

#[test]
fn a_programs_own_collectives_are_verified_and_every_mutation_is_caught() {
    const SOURCE: &str = "check/algorithms.c";
    let sites =
        ["(ring_allreduce)", "(recursive_doubling)", "(tree)", "/* allgather */"].map(|code| site_of(SOURCE, code));
    for mpi in runtimes() {
        let job = Recording::of_job(format!("{mpi:?}"), |dir| mpi.launch(4, mpi.compile(SOURCE, &[], dir)));
        let coverage = json!({"kind": "wrong_result", "checked": 5 * 4, "skipped": 0});
        assert!(Findings::of(&job.trace.dir).0["coverage"].as_array().unwrap().contains(&coverage));
        for (mutation, words) in [
            ("missing_step", "missing the input"),
            ("done_twice", "doubled"),
            ("shifted_offset", "missing the input"),
            ("dropped_wait", ""),
        ] {
            let dir = scratch();
            let trace = Trace::at(dir.path().join("trace"));
            trace.record(mpi.launch(4, job.dir.path().join("algorithms")).arg(mutation)).succeeded();
            let findings = Findings::of(&trace.dir);
            if mutation == "dropped_wait" {
                for mark in ["commtrace_copied(", "commtrace_reduced("] {
                    assert_eq!(findings.at("memory_conflict", &site_of(SOURCE, mark))["culprits"], json!([1]));
                }
                continue;
            }
            for site in &sites {
                let finding = findings.at("wrong_result", site);
                assert!(finding["message"].as_str().unwrap().contains(words), "{finding}");
            }
        }
    }
}

#[test]
fn the_manuals_collective_is_verified() {
    let mpi = runtimes()[0];
    let job = Recording::of_job(format!("{mpi:?}"), |dir| {
        write_example("check", "c", &dir.join("example.c"));
        mpi.launch(4, mpi.compile("check/documented.c", &["-I."], dir))
    });
    let coverage = json!({"kind": "wrong_result", "checked": 4, "skipped": 0});
    assert!(Findings::of(&job.trace.dir).0["coverage"].as_array().unwrap().contains(&coverage));
}

#[test]
fn a_partial_trace_says_what_it_skips_and_blames_nobody() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(3, mpi.compile(FAULTS, &[], dir.path())).env("COMMTRACE_RANKS", "0,2")).succeeded();
    let findings = Findings::of(&trace.dir);
    assert!(findings.faults().is_empty() && findings.skipped() > 0, "{:#}", findings.0);
    assert!(findings.0["notes"].to_string().contains("The trace of rank 1 is missing"));
}
