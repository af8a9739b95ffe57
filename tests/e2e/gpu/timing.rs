//! Times on the device, bandwidths, late ranks, graphs, and jobs that were killed or capped.

use std::fs;

use serde_json::json;

use super::{collectives, steps, text_report};
use crate::harness::{
    Timeline, Trace,
    background::{Background, signal},
    compile_without_mpi,
    evidence::{notes_mention, rows, site_of, try_report},
    scratch,
    standin::{Library, launch, torchrun},
};

#[test]
fn kernels_have_their_true_durations_between_their_calls() {
    let variants: [&[_]; 3] = [&[], &[("STANDIN_PROFILER_VERSION", "4")], &[("STANDIN_NO_CHANNEL_COUNT", "1")]];
    for variables in variants {
        let recording = steps("late 3", variables);
        let (report, timeline) = (&recording.report, Timeline::export(&recording.trace, &[]));
        let mut all_ns = 0;
        for (rank, row) in (0..).zip(rows(report, "per_rank")) {
            let truth = fs::read_to_string(recording.dir.path().join(format!("kernels.{}", row["pid"]))).unwrap();
            let truth: Vec<i64> = truth.lines().map(|line| line.parse().unwrap()).collect();
            let kernels: Vec<_> = timeline.category("device").filter(|kernel| kernel.rank == rank).collect();
            assert_eq!(kernels.iter().map(|kernel| kernel.end - kernel.begin).collect::<Vec<_>>(), truth);
            assert_eq!(row["device_ns"], truth.iter().sum::<i64>());
            all_ns += truth.iter().sum::<i64>();

            let calls: Vec<_> = timeline.category("nccl").filter(|call| call.rank == rank).skip(1).collect();
            for (kernel, pair) in kernels.iter().zip(calls.windows(2)) {
                assert!(pair[0].begin < kernel.begin && kernel.end <= pair[1].begin, "{kernel:?} {pair:?}");
                kernel.assert_args("algorithm=Ring protocol=Simple bytes=4096 timing=device");
            }
        }

        let row = &rows(report, "collectives")[0];
        let bandwidth = 36.0 * 4096.0 * 1e9 / all_ns as f64;
        assert_eq!(
            [&row["count"], &row["time_ns"], &row["algorithm_bandwidth"]],
            [&json!(12), &json!(all_ns / 36), &json!(bandwidth as u64)]
        );
        assert!((row["bus_bandwidth"].as_f64().unwrap() - bandwidth * 4.0 / 3.0).abs() <= 1.0);
        assert_eq!([&row["last"]["rank"], &row["last"]["of"]], [1, 12]);
        assert!(text_report(&recording.trace.dir).contains("Ring/Simple  rank 1 ("));
    }
}

#[test]
fn collectives_align_the_clocks_of_two_hosts() {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), Library::Nccl.compile("steps.c", dir.path()));
    let on_own_host = r#"echo "$PROCESS" >"boot.$PROCESS" && mount --bind "boot.$PROCESS" /proc/sys/kernel/random/boot_id &&
        LD_PRELOAD="$LD_PRELOAD:$1" exec "$0" plain 2 100"#;
    let mut job = launch("unshare".as_ref(), 0..2);
    job.args(["--map-root-user", "--mount", "sh", "-c", on_own_host]).arg(program).current_dir(&dir);
    trace.record(job.arg(compile_without_mpi("gpu/fast_clock.c", &["-shared", "-fPIC"], dir.path()))).succeeded();
    let clock = &trace.report().0["clock"];
    let offsets: Vec<_> = (0..2).map(|host| clock["corrections"][host]["offset_ns"].as_i64().unwrap_or(0)).collect();
    assert_eq!(clock["domains"], 2);
    assert!(offsets[0].abs_diff(offsets[1]).abs_diff(500_000_000) < 20_000_000, "{clock}");
}

#[test]
fn work_that_is_launched_in_another_order_finds_its_call() {
    for version in ["4", "5"] {
        let recording = steps("reordered 2", &[("STANDIN_PROFILER_VERSION", version)]);
        let found = collectives(&recording.report, "max_bytes algorithm protocol channels timing");
        assert_eq!(found, ["0 null null null enqueue", "16384 Ring Simple 2 device", "32 NVLSTree LL 2 device"]);
        let arrows = Timeline::export(&recording.trace, &[]).device_arrows;
        assert_eq!(arrows.len(), 4);
        for (call, kernel) in arrows {
            assert_eq!(kernel.arg("algorithm"), Some(if call.number("count") == 8 { "NVLSTree" } else { "Ring" }));
        }
    }
}

#[test]
fn threads_that_take_turns_share_one_sequence() {
    let recording = steps("turns 2 5", &[]);
    let timeline = Timeline::export(&recording.trace, &["--ranks", "0"]);
    let numbers = timeline
        .device_arrows
        .iter()
        .map(|(call, kernel)| (call.number("sequence"), kernel.number("sequence"), call.track.clone()));
    assert!(numbers.eq((0..30).map(|step| (
        step + 1,
        step + 1,
        format!("Thread {}", if step / 5 % 2 == 0 { 0 } else { 2 })
    ))));
}

#[test]
fn a_graph_counts_each_time_that_it_is_replayed() {
    let recording = steps("graph 2 1", &[]);
    let expected = ["allreduce 32 1", "allreduce 4096 100", "alltoall 128 100", "send 40 200"];
    assert_eq!(collectives(&recording.report, "collective max_bytes count"), expected);
    assert_eq!(recording.report.function("ncclAllReduce"), (4, 2 * (32 + 4096)));
    assert!(notes_mention(&recording.report, "8 calls were captured into graphs, which ran them 800 times"));
    let timeline = Timeline::export(&recording.trace, &["--ranks", "1"]);
    let replays = timeline.category("device").filter(|it| it.name == "alltoall").map(|it| it.number("replay"));
    assert!(replays.eq(0..100));

    // Version 4 does not say what is captured, so the first replay passes for the call's own run.
    let report = steps("graph 2", &[("STANDIN_PROFILER_VERSION", "4")]).report;
    assert_eq!(collectives(&report, "collective max_bytes count"), [expected[0], expected[1], expected[3]]);
    assert!(notes_mention(&report, "594 operations ran on a device with no call of their own"));

    let report = steps("graph 2", &[("COMMTRACE_GPU_DETAIL", "calls")]).report;
    assert!(notes_mention(&report, "replays of graphs are not seen"));
}

#[test]
fn a_killed_job_shows_each_ranks_last_enqueued_and_finished_collective() {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), Library::Nccl.compile("steps.c", dir.path()));
    let mut job =
        Background::start(&mut trace.command(&[], launch(&program, 0..4).args(["hang", "4"]).envs(torchrun(4, 0))));
    let pid_of =
        |rank| Some(u32::from_ne_bytes(fs::read(dir.path().join(format!("stuck.{rank}.0"))).ok()?.try_into().ok()?));
    let pids: Vec<_> = (0..4).map(|rank| job.wait_for("the hang", || pid_of(rank))).collect();
    job.wait_for("the kernels to start", || {
        let report = try_report(&trace.dir)?;
        (report.0["communicators"][0]["ranks"].as_array()?.iter().filter(|rank| !rank["running"].is_null()).count()
            == 3)
            .then_some(())
    });
    pids.into_iter().for_each(|pid| signal(pid, libc::SIGKILL));
    let summary = job.finish().stderr;

    let report = trace.report();
    let at =
        |sequence, code| json!({"sequence": sequence, "collective": "allreduce", "site": site_of("gpu/steps.c", code)});
    let (fifth, stuck) = (at(5, "static void reduce("), "rank != 2 && step < 3");
    for (rank, row) in report.0["communicators"][0]["ranks"].as_array().unwrap().iter().enumerate() {
        let expected = if rank == 2 {
            [fifth.clone(), fifth.clone(), json!(null)]
        } else {
            [at(8, stuck), fifth.clone(), at(6, stuck)]
        };
        assert_eq!(
            ["last_enqueued", "last_finished", "running"].map(|field| row[field].clone()),
            expected,
            "rank {rank}"
        );
    }
    let lines: Vec<_> = summary.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let site = site_of("gpu/steps.c", stuck);
    assert!(lines.contains(&format!("#0 (4) ranks 0-1,3 8 allreduce at {site} 5 6 allreduce at {site}")), "{summary}");
    let timeline = Timeline::export(&trace, &[]);
    let unfinished = timeline.category("device").filter(|it| it.arg("unfinished").is_some());
    assert_eq!(unfinished.map(|it| it.number("sequence")).collect::<Vec<_>>(), [6; 3]);
    assert_eq!(timeline.category("enqueued").count(), 6);
}

#[test]
fn totals_numbers_and_matches_survive_the_size_cap() {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), Library::Nccl.compile("steps.c", dir.path()));
    trace.record(launch(&program, 0..2).args(["many", "2", "300000"]).env("COMMTRACE_MAX_SIZE", "1m")).succeeded();
    let report = trace.report();
    assert!(report.number("/dropped_calls") > 100_000 && notes_mention(&report, "cover only what the size cap kept"));
    assert_eq!((report.function("ncclAllReduce"), report.number("/undecoded_calls")), ((600_002, 8192), 0));
    assert_eq!(report.pairs_of("nccl"), [[0, 1, 2, 12], [1, 0, 2, 12]]);
    assert_eq!(["matched", "unknown"].map(|fate| report.number(&format!("/messages/nccl/{fate}"))), [2, 2]);
    assert_eq!(report.number("/communicators/0/ranks/1/last_finished/sequence"), 300_001);
}
