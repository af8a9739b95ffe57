//! A trace that `tests/gpu/run` recorded on an H200, with PyTorch 2.11 and NCCL 2.28.9. Only the path of `job.py` was changed in it.

use std::process::Command;

use crate::harness::{Trace, commtrace, evidence::rows, repository, run, scratch};

/// What `torch.profiler` saw in the same run, over both ranks: the kernels, and their nanoseconds.
const PROFILED: [(&str, u64, u64); 3] =
    [("allreduce", 28, 297_343_610), ("allgather", 12, 24_794_530), ("bcast", 8, 3_076_454)];

#[test]
fn a_real_trace_agrees_with_its_program_and_with_the_profiler() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures/version-2-pytorch")).arg(&trace.dir))
        .succeeded();
    let report = trace.report();
    assert_eq!(["/ranks", "/undecoded_calls", "/messages/nccl/matched"].map(|field| report.number(field)), [2, 0, 3]);
    let site = rows(&report, "sites").iter().find(|row| row["site"] == "job.py:23").unwrap();
    assert_eq!([&site["calls"], &site["bytes"]], [20, 20 << 24]);

    for (collective, kernels, nanos) in PROFILED {
        let rows = || rows(&report, "collectives").iter().filter(|row| row["collective"] == collective);
        assert!(rows().all(|row| row["timing"] == "device"), "{collective}");
        let totals = || rows().map(|row| ["count", "time_ns"].map(|field| row[field].as_u64().unwrap()));
        assert_eq!(totals().map(|[count, _]| 2 * count).sum::<u64>(), kernels, "{collective}");
        let found: u64 = totals().map(|[count, each]| 2 * count * each).sum();
        assert!(found.abs_diff(nanos) < nanos / 100, "{collective}: {found}");
    }
    run(commtrace().arg("check").arg(&trace.dir)).succeeded();
    let calls = "SELECT COUNT(*) AS n FROM slice WHERE category = 'nccl' AND name = 'ncclAllReduce'";
    assert_eq!(trace.sql(&[], &[calls])[0][0]["n"], 28);
}
