//! A real `oshrun` job.

use std::fs;

use serde_json::Value;

use super::{accesses, assert_counts};
use crate::harness::{
    Recording, Timeline, Trace, compile_without_mpi,
    dataset::{Dataset, number},
    evidence::site_of,
    findings::Findings,
    repository, scratch, ucx,
};

#[test]
fn every_family_of_routines() {
    let mpi = ucx::open_mpi();
    let job =
        Recording::of_job("routines.c".into(), |dir| mpi.launch_shmem(3, mpi.compile("shmem/routines.c", &[], dir)));
    let each = [
        ("shmem_init", 1, 0),
        ("shmem_malloc", 1, 0),
        ("shmem_long_put", 1, 800),
        ("shmem_putmem_nbi", 1, 24),
        ("shmem_iput32", 1, 20),
        ("shmem_fence", 1, 0),
        ("shmem_float_p", 1, 4),
        ("shmem_double_p", 1, 8),
        ("shmem_longdouble_p", 1, 16),
        ("shmem_long_p", 1, 8),
        ("shmem_quiet", 1, 0),
        ("shmem_float_g", 1, 4),
        ("shmem_longdouble_g", 1, 16),
        ("shmem_long_get", 1, 400),
        ("shmem_int_iget", 1, 12),
        ("shmem_double_atomic_swap", 1, 8),
        ("shmem_double_atomic_fetch", 1, 8),
        ("shmem_ctx_long_atomic_fetch_add", 1, 8),
        ("shmem_long_atomic_compare_swap", 1, 8),
        ("shmem_ctx_create", 1, 0),
        ("shmem_ctx_quiet", 1, 0),
        ("shmem_ctx_destroy", 1, 0),
        ("shmem_long_test", 1000, 0),
        ("shmem_long_wait_until", 1, 0),
        ("shmem_set_lock", 1, 0),
        ("shmem_clear_lock", 1, 0),
        ("shmem_barrier_all", 2, 0),
        ("shmem_int_sum_to_all", 1, 16),
        ("shmem_broadcast64", 1, 80),
        ("shmem_fcollect64", 1, 48),
        ("shmem_free", 1, 0),
        ("shmem_finalize", 1, 0),
    ];
    let expected: Vec<_> = each
        .iter()
        .map(|&(name, calls, bytes)| (name, 3 * calls, 3 * bytes))
        .chain([("shmem_barrier", 2, 0)])
        .collect();
    assert_counts(&job.report, &expected);
    assert_eq!(job.report.number("/calls"), expected.iter().map(|row| row.1).sum::<u64>());
    let of_kind = |kind: &'static str, total: &'static str| {
        (0..3).map(move |rank| format!("{rank} {kind} {}: {total}", (rank + 1) % 3))
    };
    let expected: Vec<_> =
        of_kind("atomic", "4, 32").chain(of_kind("get", "4, 432")).chain(of_kind("put", "7, 880")).collect();
    assert_eq!(accesses(&job.report, "shmem"), expected);
    assert!(job.report.0["sites"].to_string().contains(&site_of("shmem/routines.c", "shmem_long_put")));

    let graph = Dataset::export(&job.trace, &[]);
    let mut sums = (0..graph.nodes.len()).filter(|&node| graph.own(node)["call"] == "shmem_int_sum_to_all");
    assert!(sums.any(|node| graph.nodes[node]["task_type"] == "REDUCE"));

    let timeline = Timeline::export(&job.trace, &[]);
    for rank in 0..3 {
        let totals =
            ["SHMEM Comm Send", "SHMEM Comm Recv"].map(|name| *timeline.counters[&(rank, name.into())].last().unwrap());
        assert_eq!(totals, [880 + 32, 432]);
    }
    let call = |name| timeline.category("shmem").find(|call| call.rank == 2 && call.name == name).unwrap();
    call("shmem_double_p").assert_args("target=0 bytes=8 comm=SHMEM_TEAM_WORLD");
    call("shmem_broadcast64").assert_args("root=1");
    call("shmem_long_test").assert_args("polls=1000");
    assert!(call("shmem_barrier").arg("comm").unwrap().ends_with("size 2"));
    let put = call("shmem_long_put");
    let beneath =
        timeline.category("ucx").find(|inner| inner.rank == 2 && (put.begin..put.end).contains(&inner.begin)).unwrap();
    beneath.assert_args("peer=0 bytes=800");
}

#[test]
fn unusual_starts_and_ends_are_recorded_as_the_program_means_them() {
    let (dir, mpi) = (scratch(), ucx::open_mpi());
    let program = mpi.compile("shmem/edges.c", &[], dir.path());
    for name in ["mpi", "return", "exit"] {
        let trace = Trace::at(dir.path().join(name));
        trace.record(mpi.launch_shmem(3, &program).arg(name));
        let report = trace.report();
        assert_eq!(Findings::of(&trace.dir).kinds(), [""; 0], "{name}");
        match name {
            "mpi" => assert_eq!((report.matching(), report.number("/undecoded_calls")), ([3, 0, 0, 0], 0)),
            // Each starts, has two barriers and a put, and is finalized.
            "return" => assert_eq!(report.number("/calls"), 3 * 5),
            _ => assert_eq!(report.function("shmem_global_exit").0, 1),
        }
    }
}

/// What the nodes of each of a rank's calls read and write, as `call: array[first..end]@rank ... -> ...` in bytes.
///
/// The program starts by getting all of `grid`, and perhaps of `heap`, from itself into `copy`.
fn extents(graph: &Dataset, rank: u64) -> Vec<String> {
    let name_of = |slice: &Value| {
        let starts = [("shmem_long_get", "src_slice", "grid"), ("shmem_getmem", "src_slice", "heap")];
        let is_in = |&(call, side, _): &(&str, &str, &str)| {
            let mut of_call =
                graph.nodes.iter().filter(|node| node["commtrace"]["call"] == call).map(|node| &node[side]);
            of_call.any(|it| (&it["rank_id"], &it["mem_type"]) == (&slice["rank_id"], &slice["mem_type"]))
        };
        let array = starts.into_iter().chain([("shmem_long_get", "dst_slice", "copy")]).find(is_in);
        let (first, length) = (number(&slice["offset"]), number(&slice["len"]));
        array.map_or("?".into(), |(.., array)| format!("{array}[{first}..{}]@{}", first + length, slice["rank_id"]))
    };
    let nodes: Vec<_> = (0..graph.nodes.len()).filter(|&node| graph.rank(node) == rank).collect();
    let calls = nodes.chunk_by(|_, &next| graph.own(next)["opens_call"] != true).filter_map(|nodes| {
        let [read, written] = ["src_slice", "dst_slice"].map(|side| {
            Vec::from_iter(nodes.iter().filter_map(|&node| graph.nodes[node].get(side)).map(name_of)).join(" ")
        });
        let call = graph.own(nodes[0])["call"].as_str().unwrap().trim_start_matches("shmem_");
        (read.len() + written.len() > 0).then(|| format!("{call}: {read} -> {written}"))
    });
    calls.collect()
}

#[test]
fn slices_are_the_memory_that_the_specification_names() {
    let mpi = ucx::open_mpi();
    // Each process has its static variables at another address.
    let job = Recording::of_job("extents.c".into(), |dir| {
        mpi.launch_shmem(3, mpi.compile("shmem/extents.c", &["-fPIE", "-pie"], dir))
    });
    let graph = Dataset::export(&job.trace, &["--no-fold"]);
    for (me, next) in [(0, 1), (1, 2), (2, 0)] {
        let expected = [
            format!("long_get: grid[0..512]@{me} -> copy[0..512]@{me}"),
            format!("getmem: heap[0..512]@{me} -> copy[0..512]@{me}"),
            format!("long_iput: copy[16..88]@{me} -> grid[8..112]@{next}"),
            format!("iget32: heap[16..60]@{next} -> copy[4..40]@{me}"),
            format!("long_atomic_fetch: grid[32..40]@{next} -> ?"),
            format!("long_atomic_fetch_inc: ? -> grid[40..48]@{next}"),
            format!("collect64: grid[8..{}]@{me} -> heap[64..136]@{me}", 16 + 16 * me),
            format!("fcollect64: grid[16..32]@{me} -> heap[24..72]@{me}"),
            format!("alltoall64: grid[24..72]@{me} -> heap[8..56]@{me}"),
            format!("alltoalls64: grid[32..120]@{me} -> heap[16..144]@{me}"),
            if me == 1 {
                "broadcast64: grid[48..80]@1 -> ".into()
            } else {
                format!("broadcast64:  -> heap[40..72]@{me}")
            },
        ];
        assert_eq!(extents(&graph, me), expected);
    }
    assert_counts(
        &job.report,
        &[("shmem_long_iput", 3, 120), ("shmem_collect64", 3, 72), ("shmem_fcollect64", 3, 144)],
    );

    // Without rank 2's part, the length of what a collect writes is not known.
    let graph = Dataset::export(&job.trace, &["--no-fold", "--ranks", "0-1"]);
    assert!(extents(&graph, 0).contains(&"collect64: grid[8..16]@0 -> ?".into()));
    assert!(graph.stderr.contains("2 OpenSHMEM calls have an UNKNOWN slice"), "{}", graph.stderr);
}

#[test]
fn signals_nonblocking_atomics_and_teams_have_their_slices() {
    let job = Recording::of_job("newer.c".into(), |dir| {
        let library = dir.join("libnewer.so");
        fs::rename(compile_without_mpi("shmem/newer.c", &["-DLIBRARY", "-shared", "-fPIC"], dir), &library).unwrap();
        ucx::job(&compile_without_mpi("shmem/newer.c", &[library.to_str().unwrap()], dir))
    });
    let expected = [
        "long_get: grid[0..512]@0 -> copy[0..512]@0",
        "long_put_signal: copy[16..40]@0 ? -> grid[8..32]@0 grid[72..80]@0",
        "long_atomic_fetch_nbi: grid[88..96]@0 -> copy[80..88]@0",
        "long_atomic_swap_nbi: grid[104..112]@0 ? -> copy[96..104]@0 grid[104..112]@0",
        "long_broadcast: grid[240..256]@0 -> grid[160..176]@0",
        "long_alltoalls: grid[320..400]@0 -> grid[160..216]@0",
    ];
    assert_eq!(extents(&Dataset::export(&job.trace, &["--no-fold"]), 0), expected);
}

/// The fixture is `extents.c`.
#[test]
fn a_trace_of_format_version_1_says_what_it_cannot_tell() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("old.ctpack"));
    fs::copy(repository().join("tests/fixtures/version-1-shmem.ctpack"), &trace.dir).unwrap();
    let graph = Dataset::export(&trace, &["--no-fold"]);
    let found = extents(&graph, 1);
    for call in [
        "long_iput: ? -> ?",
        "iget32: ? -> ?",
        "alltoalls64: ? -> ?",
        "collect64: grid[8..32]@1 -> heap[64..136]@1",
        "fcollect64: grid[16..32]@1 -> heap[24..72]@1",
    ] {
        assert!(found.contains(&call.into()), "{call} in {found:#?}");
    }
    let findings = Findings::of(&trace.dir);
    assert!(findings.kinds().is_empty() && findings.skipped() > 0);
    assert!(graph.stderr.contains("strides") && findings.0["notes"].to_string().contains("strides"));
}

#[test]
fn accesses_conflict_exactly_where_their_elements_meet() {
    let (dir, mpi) = (scratch(), ucx::open_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(&mpi.launch_shmem(3, mpi.compile("shmem/conflicts.c", &[], dir.path()))).succeeded();
    let findings = Findings::of(&trace.dir);
    assert_eq!(findings.kinds(), ["memory_conflict"; 3], "{:#}", findings.0);
    for race in 1..=3 {
        let [one, other] = ["a", "b"].map(|side| site_of("shmem/conflicts.c", &format!("race {race}{side}")));
        let finding = findings.at("memory_conflict", &one);
        assert_eq!(finding, findings.at("memory_conflict", &other));
        assert!(finding["message"].as_str().unwrap().contains(" 8 bytes at "), "{finding}");
    }
}
