//! Each function of `torch.distributed`, and every output for it.

use serde_json::json;

use super::{python, pythons, torchrun};
use crate::harness::{
    Recording, Timeline, Trace, commtrace,
    evidence::{rows, site_of},
    run, scratch,
};

/// A function, the comment on its line, and its calls and bytes over both ranks.
const CALLS: [(&str, &str, u64, u64); 17] = [
    ("all_reduce", "all_reduce", 2, 2 * 15 * 8),
    ("broadcast", "broadcast", 2, 2 * 7 * 4),
    ("reduce", "reduce", 2, 2 * 9 * 4),
    ("all_gather", "all_gather", 2, 2 * 22 * 4),
    ("all_gather_into_tensor", "all_gather_into_tensor", 2, 2 * 26 * 4),
    ("reduce_scatter_tensor", "reduce_scatter_tensor", 2, 2 * 34 * 4),
    ("gather", "gather", 2, 3 * 19 * 4),
    ("scatter", "scatter", 2, 3 * 23 * 4),
    ("all_to_all_single", "all_to_all_single", 2, 2 * 58 * 4),
    ("barrier", "barrier", 2, 0),
    ("monitored_barrier", "monitored_barrier", 2, 0),
    ("send", "send", 1, 29 * 4),
    ("recv", "recv from any", 1, 31 * 4),
    ("all_reduce", "polled", 2, 2 * 41 * 4),
    ("all_reduce", "future", 2, 2 * 43 * 4),
    ("all_reduce", "refused", 2, 0),
    ("all_reduce", "alone", 2, 2 * 47 * 4),
];

#[test]
fn each_call_has_its_line_size_and_group() {
    for python in pythons() {
        let Recording { report, trace, stdout, dir, label } =
            Recording::of_job(python.display().to_string(), |_| torchrun(&python, "calls.py"));
        for (function, comment, calls, bytes) in CALLS {
            let site = site_of("torch/calls.py", &format!("  # {comment}"));
            let row = rows(&report, "sites").iter().find(|it| it["site"] == *site && it["function"] == function);
            assert_eq!(row.map(|it| json!([it["calls"], it["bytes"]])), Some(json!([calls, bytes])), "{label}: {site}");
        }
        let mut pairs = report.pairs_of("torch");
        pairs.sort();
        assert_eq!(pairs, [[0, 1, 2, (29 + 37) * 4], [1, 0, 2, (31 + 37) * 4]]);
        assert_eq!(report.number("/messages/torch/matched"), 4);
        let groups = rows(&report, "communicators").iter().map(|it| json!([it["name"], it["description"], it["size"]]));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|it| it.to_string());
        assert_eq!(json!(groups), json!([["0", "default_pg", 2], ["1", "only 0", 1], ["2", "only 1", 1]]));
        assert_eq!(stdout, run(&mut torchrun(&python, "calls.py")).succeeded().stdout, "the exception differs");

        let timeline = Timeline::export(&trace, &[]);
        let first = timeline.category("torch").find(|it| it.name == "all_reduce").unwrap();
        first.assert_args("sequence=1 count=15 bytes=120");
        assert_eq!(first.arg("shape"), Some("[3, 5]"));

        let pack = dir.path().join("job.ctpack");
        run(commtrace().arg("pack").arg(&trace.dir).arg("-o").arg(&pack)).succeeded();
        assert_eq!(Trace::at(&pack).report().0["sites"], report.0["sites"]);
        run(commtrace().arg("diff").args([&trace.dir, &pack])).succeeded();
        run(commtrace().args(["export", "--format", "parquet", "-o"]).arg(dir.path().join("tables")).arg(&pack))
            .succeeded();
    }
}

#[test]
fn a_wait_in_a_future_is_waiting() {
    for python in pythons() {
        let Recording { report, label, .. } =
            Recording::of_job(python.display().to_string(), |_| torchrun(&python, "futures.py"));
        let wait = &rows(&report, "waits")[0];
        let site = site_of("torch/futures.py", "# wait");
        assert_eq!(json!([wait["function"], wait["site"]]), json!(["Future.wait", site]), "{label}");
        assert!((1_300_000_000..2_400_000_000).contains(&report.number("/waiting_ns")), "{label}: {wait}");
        assert_eq!(report.0["root_causes"][0]["rank"], 1, "{label}");
        assert_eq!(report.0["outcome"], "finished", "{label}");
    }
}

#[test]
fn a_step_with_gradient_accumulation_is_the_optimizers() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(torchrun(&python(), "accumulation.py").args(["12", "4", "2"])).succeeded();
    assert_eq!(trace.report().number("/steps/count"), 24);
    assert_eq!(crate::harness::otf2::read(&trace, &[])["collectives"]["1 BARRIER"], 2);
}
