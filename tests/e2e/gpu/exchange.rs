//! Counts, bytes, communicators and matches.

use serde_json::json;

use super::{FORCED, collectives, memberships, text_report};
use crate::harness::{
    Recording, Timeline,
    evidence::{column, notes_mention, rows, site_of},
    runtimes,
    standin::{Library, launch},
};

fn exchange(library: Library, ranks_per_process: usize, variables: &[(&str, &str)]) -> Recording {
    Recording::of_job(format!("{library:?}, {ranks_per_process} to a process, {variables:?}"), |dir| {
        let mut job = launch(&library.compile("exchange.c", dir), 0..4 / ranks_per_process);
        job.arg(ranks_per_process.to_string()).envs((library == Library::Rccl).then_some(FORCED));
        job.envs(variables.iter().copied());
        job
    })
}

/// A collective's bytes are the larger of what a rank gives and gets.
fn expected_calls(library: Library) -> Vec<(String, u64, u64)> {
    // Ranks 0 to 3 give 16, 32, 48 and 64 bytes, and each gets 40.
    let irregular = 40 + 40 + 48 + 64;
    let common = [
        ("AllReduce", 16, 12 * 4000 + 4 * 20),
        ("Reduce", 4, 4 * 80),
        ("AllGather", 4, 4 * 480),
        ("ReduceScatter", 4, 4 * 640),
        ("Scatter", 4, 800 + 3 * 200),
        ("CommDestroy", 8, 0),
    ];
    let of_nccl = [
        ("Bcast", 4, 160),
        ("Broadcast", 0, 0),
        ("Send", 16, 2000 + 112),
        ("Recv", 12, 2000 + 112),
        ("CommSplit", 4, 0),
    ];
    let own: &[_] = match library {
        Library::Nccl => &[("AlltoAll", 4, 4 * 960)],
        Library::Rccl => &[("AllToAll", 4, 4 * 960), ("AllToAllv", 4, irregular), ("AllReduceWithBias", 4, 48)],
        Library::Hccl => &[
            ("AlltoAll", 4, 4 * 960),
            ("AlltoAllV", 4, irregular),
            ("AlltoAllVC", 4, irregular),
            ("AllGatherV", 4, 160),
            ("ReduceScatterV", 4, 160),
            ("Barrier", 4, 0),
            ("Broadcast", 4, 160),
            ("Send", 12, 2000),
            ("Recv", 8, 2000),
            ("BatchSendRecv", 4, 2 * 112),
            ("CreateSubCommConfig", 4, 0),
        ],
    };
    let (prefix, shared) = if library == Library::Hccl { ("Hccl", &[][..]) } else { ("nccl", &of_nccl[..]) };
    common
        .iter()
        .chain(shared)
        .chain(own)
        .map(|&(name, calls, bytes)| (format!("{prefix}{name}"), calls, bytes))
        .collect()
}

#[test]
fn four_ranks_give_exact_counts_bytes_and_matches_however_they_share_processes() {
    for library in [Library::Nccl, Library::Rccl, Library::Hccl] {
        for ranks_per_process in [1, 2, 4] {
            let Recording { report, trace, dir: _dir, .. } = exchange(library, ranks_per_process, &[]);
            let layer = library.layer();
            text_report(&trace.dir);
            assert_eq!((report.number("/ranks"), rows(&report, "attempts").len()), (4, 1));
            for (name, calls, bytes) in expected_calls(library) {
                assert_eq!(report.function(&name), (calls, bytes), "{name}");
            }
            assert!(rows(&report, "functions").iter().all(|row| row["layer"] == layer));
            assert_eq!(memberships(&report), [vec![0, 1, 2, 3], vec![2, 0], vec![3, 1]]);
            let fates = ["matched", "unmatched_sends", "unmatched_receives", "unknown"];
            assert_eq!(fates.map(|fate| report.number(&format!("/messages/{layer}/{fate}"))), [12, 0, 0, 0]);
            let mut pairs: Vec<_> = (0..4)
                .flat_map(|rank| [[rank, (rank + 1) % 4, 2, 200 * (rank + 1)], [rank, (rank + 2) % 4, 1, 28]])
                .collect();
            pairs.sort_unstable();
            assert_eq!(report.pairs_of(&layer), pairs);

            let found = collectives(&report, "communicator collective min_bytes max_bytes count");
            let sizes =
                ["0 allreduce 4000 4000 3", "0 reduce 80 80 1", "0 allgather 480 480 1", "0 reduce_scatter 640 640 1"];
            let more = [
                "0 scatter 800 800 1",
                "0 alltoall 960 960 1",
                "0 bcast 40 40 1",
                "1 allreduce 20 20 1",
                "2 send 28 28 2",
            ];
            sizes
                .into_iter()
                .chain(more)
                .for_each(|row| assert!(found.iter().any(|it| it == row), "no {row} in {found:#?}"));
            let mut timings = collectives(&report, "timing");
            timings.dedup();
            assert_eq!(timings, [["device", "observed", "enqueue"][library as usize]]);
        }
    }
}

#[test]
fn the_timeline_has_streams_arrows_and_counters() {
    for (library, ranks_per_process) in [(Library::Nccl, 1), (Library::Nccl, 4), (Library::Rccl, 2)] {
        let recording = exchange(library, ranks_per_process, &[]);
        let (timeline, layer) = (Timeline::export(&recording.trace, &[]), library.layer());
        let (calls, messages): (Vec<_>, Vec<_>) =
            timeline.device_arrows.iter().partition(|(_, end)| end.category == "device");
        assert_eq!(calls.len(), 4 * if library == Library::Nccl { 16 } else { 18 });
        assert_eq!(timeline.category("device").count(), calls.len());
        for (call, work) in calls {
            assert_eq!((&call.category, call.rank, call.arg("sequence")), (&layer, work.rank, work.arg("sequence")));
            assert_eq!((call.arg("comm"), call.arg("timing")), (work.arg("comm"), Some("enqueue")));
            assert_eq!(work.track, format!("{} stream {}", layer.to_uppercase(), pointer(call.arg("stream").unwrap())));
            assert!(call.begin < work.begin);
        }
        assert!(messages.iter().all(|(send, end)| (send.rank, send.number("to")) == (end.number("from"), end.rank)));
        // The two devices' times are not exact, so an arrow can be missing where it would seem to go back.
        assert!((6..=12).contains(&messages.len()), "{}", messages.len());

        let reduce = timeline.category(&layer).find(|call| call.rank == 2 && call.name == "ncclReduce").unwrap();
        reduce.assert_args(
            "sequence=4 count=20 datatype=ncclInt32 reduction=sum root=1 bytes=80 recv_bytes=0 comm_rank=2",
        );
        let total =
            |direction| *timeline.counters[&(0, format!("{} Comm {direction}", layer.to_uppercase()))].last().unwrap();
        let [sent, received] = if library == Library::Rccl { [16 + 12, 40 + 12] } else { [0, 0] };
        assert_eq!(total("Send"), 12000 + 80 + 120 + 640 + 960 + 200 + 20 + 28 + sent);
        assert_eq!(total("Recv"), 12000 + 480 + 160 + 200 + 960 + 40 + 800 + 20 + 28 + received);
    }
}

fn pointer(text: &str) -> String {
    format!("{:#x}", text.parse().unwrap_or_else(|_| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()))
}

#[test]
fn where_only_enqueue_times_are_known_every_output_says_so() {
    let off: [&[_]; 3] = [
        &[("COMMTRACE_GPU_DETAIL", "calls")],
        &[("STANDIN_PROFILER_VERSION", "3")],
        &[("NCCL_PROFILER_PLUGIN", "none")],
    ];
    for (library, variables) in off.map(|it| (Library::Nccl, it)).into_iter().chain([(Library::Hccl, &[][..])]) {
        let Recording { report, trace, dir: _dir, .. } = exchange(library, 1, variables);
        let name = library.layer().to_uppercase();
        let mut claims = collectives(&report, "timing time_ns algorithm_bandwidth bus_bandwidth algorithm");
        claims.dedup();
        assert_eq!(claims, ["enqueue null null null null"]);
        assert_eq!(column(&report, "per_rank", "device_ns"), json!([null, null, null, null]));
        assert!(notes_mention(&report, &format!("Only enqueue times are known for {name}")));
        let text = text_report(&trace.dir);
        assert!(text.contains("enqueue only") && text.contains("Time in calls, which only enqueue"));
        let timeline = Timeline::export(&trace, &[]);
        assert_eq!((timeline.category("device").count(), timeline.device_arrows.len()), (0, 0));
        assert_eq!(timeline.category("enqueued").count(), 4 * if library == Library::Nccl { 16 } else { 21 });
        assert!(timeline.category("enqueued").all(|work| work.track.ends_with("(enqueue times only)")));
        assert!(["Send", "Recv"].iter().all(|it| timeline.counters.contains_key(&(3, format!("{name} Comm {it}")))));
    }
}

#[test]
fn every_way_of_making_a_communicator_is_followed() {
    for version in ["4", "6"] {
        let Recording { report, dir: _dir, .. } = Recording::of_job(version.into(), |dir| {
            let mut job = launch(&Library::Nccl.compile("lifecycle.c", dir), 0..4);
            job.env("STANDIN_PROFILER_VERSION", version);
            job
        });
        let expected: [&[u64]; 7] =
            [&[0, 1, 2, 3], &[3, 2, 1, 0], &[3, 2, 0], &[3, 2, 0, 1], &[0, 1], &[1, 2, 3], &[2, 3]];
        assert_eq!(memberships(&report), expected);
        assert_eq!(report.0["communicators"][0]["name"], "data \"parallel\"");
        let reduced = collectives(&report, "collective communicator min_bytes count timing");
        let reduced: Vec<_> =
            reduced.iter().filter_map(|row| row.strip_prefix("allreduce ")?.strip_suffix(" 1 device")).collect();
        assert_eq!(reduced, ["0 4", "1 12", "1 64", "2 16", "3 20", "4 24", "5 8", "6 24"]);

        let configured =
            [("AllReduce", 256), ("ReduceScatter", 1024), ("AllGather", 1024), ("AlltoAll", 1024), ("Broadcast", 256)];
        for (name, bytes) in configured.into_iter().chain([("Scatter", 448), ("Gather", 448)]) {
            assert_eq!(report.function(&format!("nccl{name}Config")), (4, bytes), "{name}");
        }
        let errors =
            |name: &str| rows(&report, "functions").iter().find(|row| row["name"] == name).unwrap()["errors"].clone();
        assert_eq!((report.function("ncclReduceConfig"), errors("ncclReduceConfig")), ((8, 256), json!(4)));
        assert_eq!((report.function("ncclCommGetAsyncError").0, errors("ncclCommGetAsyncError")), (4, json!(4)));
        assert_eq!((errors("ncclCommInitRankConfig"), errors("ncclAllReduce")), (json!(0), json!(0)));
        assert_eq!(report.0["communicators"][1]["ranks"][0]["last_finished"]["sequence"], 9);
        assert_eq!(column(&report, "accesses", "bytes"), json!([24, 24, 24, 24]));
        let site = site_of("gpu/lifecycle.c", "ncclPutSignal");
        assert!(rows(&report, "sites").iter().any(|row| row["site"] == site));
    }
}

#[test]
fn under_mpi_a_process_is_one_rank() {
    for mpi in runtimes() {
        let Recording { report, dir: _dir, .. } = Recording::of_job(format!("{mpi:?}"), |dir| {
            let flags = Library::Nccl.flags();
            mpi.launch(2, mpi.compile("gpu/with_mpi.c", &flags.iter().map(String::as_str).collect::<Vec<_>>(), dir))
        });
        assert_eq!((report.number("/ranks"), memberships(&report)), (2, vec![vec![1, 1, 0, 0]]));
        assert_eq!([report.function("MPI_Bcast"), report.function("ncclAllReduce")], [(2, 256), (4, 128)]);
        assert_eq!((report.number("/messages/nccl/matched"), report.pairs_of("nccl")), (1, vec![[0, 1, 1, 12]]));
        assert_eq!(collectives(&report, "collective count timing"), ["allreduce 1 device", "send 1 device"]);
    }
}
