//! A real `oshrun` job.

use super::{accesses, assert_counts};
use crate::harness::{
    Recording, Timeline, Trace, dataset::Dataset, evidence::site_of, findings::Findings, scratch, ucx,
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
