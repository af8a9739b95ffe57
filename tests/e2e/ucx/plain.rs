//! Programs that use UCP with no MPI above it.

use std::process::Command;

use tempfile::TempDir;

use super::{accesses, assert_counts, fates};
use crate::harness::{Report, Timeline, Trace, evidence::site_of, run, scratch, ucx};

const MIB: u64 = 1 << 20;

/// Traces a program, and checks that each of its processes observes what it does untraced.
#[track_caller]
fn record(source: &str, prepare: impl Fn(&mut Command) -> &mut Command) -> (Report, Timeline, TempDir) {
    let dir = scratch();
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), ucx::job(&ucx::compile(source, &[], dir.path())));
    let sorted = |printed: &str| {
        let mut lines: Vec<_> = printed.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let (traced, untraced) = (trace.record(prepare(&mut job)).succeeded(), run(&mut job).succeeded());
    assert_eq!((sorted(&traced.stdout), traced.stderr.contains("warning")), (sorted(&untraced.stdout), false));
    let report = trace.report();
    assert_eq!(report.0["complete"], true, "{}", report.0["notes"]);
    (report, Timeline::export(&trace, &[]), dir)
}

fn sizes_of_arrows(timeline: &Timeline) -> Vec<u64> {
    let mut sizes: Vec<_> = timeline.ucx_arrows.iter().map(|(send, _)| send.number("bytes")).collect();
    sizes.sort();
    sizes
}

#[test]
fn tagged_messages_in_every_form_and_with_every_ending() {
    let matched = [28, 60, 100, 200, 300, 400, 500, 600, 700, 800, 900, 901, 1100, 1200, 1300, 1300, 1400, 1500, MIB];
    // One goes to a receive that was freed, and one to none.
    let sent = matched.iter().sum::<u64>() + 1100 + 1600;
    for transports in ["sm,self", "tcp,self"] {
        let (report, timeline, _dir) = record("tags.c", |job| job.env("UCX_TLS", transports));
        assert_eq!(fates(&report), [19, 1, 0, 0, 1], "{transports}");
        assert_eq!(report.pairs_of("ucx"), [[0, 1, 21, sent]]);
        assert_eq!(sizes_of_arrows(&timeline), matched);
        assert_counts(
            &report,
            &[
                ("ucp_tag_send_nbx", 16, sent - 300 - 400 - 500 - 600 - 1400),
                ("ucp_tag_send_nb", 1, 300),
                ("ucp_tag_send_nbr", 1, 400),
                ("ucp_tag_send_sync_nbx", 2, 1900),
                ("ucp_tag_send_sync_nb", 1, 600),
                ("ucp_tag_recv_nbx", 14, 100 + 1100 + 200 + 500 + 600 + MIB + 60 + 28 + 1400 + 1500),
                ("ucp_tag_recv_nb", 4, 1200 + 2 * 1300 + 300),
                ("ucp_tag_recv_nbr", 1, 400),
                ("ucp_tag_msg_recv_nbx", 1, 700),
                ("ucp_tag_msg_recv_nb", 1, 800),
                ("ucp_request_cancel", 1, 0),
                ("ucp_request_free", 2, 0),
                ("ucp_worker_create", 2, 0),
                ("ucp_ep_create", 2, 0),
                ("ucp_ep_close_nbx", 2, 0),
                ("ucp_worker_progress", 0, 0),
            ],
        );
        assert_eq!([report.number("/undecoded_calls"), report.number("/inner_calls")], [1, 0]);
        assert!(report.0["sites"].to_string().contains(&site_of("ucx/tags.c", "chained = ucp_tag_recv_nb")));
        let with_unknown_bit = timeline.category("ucx").find(|call| call.arg("bytes") == Some("1500")).unwrap();
        with_unknown_bit.assert_args("peer=1 protocol=unknown");

        // The message that went to the freed receive is the earlier of its two.
        let (paired, _) = timeline.ucx_arrows.iter().find(|(send, _)| send.number("bytes") == 1100).unwrap();
        assert!(timeline.category("ucx").any(|send| send.arg("bytes") == Some("1100") && send.begin < paired.begin));
        // A receive that was posted early lasts until its message has been sent.
        let late = timeline.category("ucx_request").find(|request| request.arg("bytes") == Some("100")).unwrap();
        let send = timeline.category("ucx").find(|send| send.arg("bytes") == Some("100")).unwrap();
        assert!(late.begin < send.begin && send.begin < late.end, "{late:?} {send:?}");
    }
}

#[test]
fn a_worker_for_many_threads_loses_only_what_ucx_does_not_tell() {
    let (report, ..) = record("tags.c", |job| job.env("MULTI", "1"));
    // A receive that is over at once says nothing before 1.16, and nothing when it is truncated.
    let untold = if ucx::is_new() { 1 } else { 2 };
    assert_eq!(fates(&report), [19 - untold, 1, 0, 0, 1 + untold]);
    assert_eq!(report.function("ucp_tag_recv_nbr"), (1, 400));
    assert_eq!(report.0["protocols"].as_array().unwrap().iter().filter(|row| row["protocol"] == "unknown").count(), 1);
}

#[test]
fn a_receive_with_several_possible_senders_gets_no_arrow() {
    let (report, timeline, _dir) = record("senders.c", |job| job);
    assert_eq!(fates(&report), [4, 0, 0, 2, 0]);
    assert_eq!(report.pairs_of("ucx"), [[1, 0, 3, 8 + 16 + 32], [2, 0, 3, 8 + 24 + 32]]);
    let mut arrows: Vec<_> =
        timeline.ucx_arrows.iter().map(|(send, _)| (send.number("bytes"), send.begin, send.rank)).collect();
    arrows.sort();
    assert_eq!(arrows.iter().map(|arrow| (arrow.0, arrow.2)).collect::<Vec<_>>(), [(16, 1), (24, 2), (32, 1), (32, 2)]);
}

#[test]
fn sends_that_a_forced_close_cancels_are_not_taken_for_the_close() {
    let (report, timeline, _dir) =
        record("failure.c", |job| job.envs([("UCX_TLS", "tcp,self"), ("UCX_LOG_LEVEL", "fatal")]));
    assert_eq!(report.function("ucp_tag_recv_nbx"), (1, 77));
    assert!(report.function("ucp_tag_send_nbx").1 < 4_000_000);
    assert!(timeline.slices.iter().all(|slice| slice.arg("error").or(slice.arg("unfinished")).is_none()));
}

#[test]
fn active_messages_and_their_answers() {
    let (report, timeline, _dir) = record("active.c", |job| job);
    assert_eq!(fates(&report), [4, 0, 0, 0, 0]);
    assert_eq!(report.pairs_of("ucx"), [[0, 1, 3, 400 + MIB], [1, 0, 1, 50]]);
    let expected =
        [("ucp_am_send_nbx", 3, 150 + MIB), ("ucp_am_send_nb", 1, 300), ("ucp_am_recv_callback", 4, 450 + MIB)];
    assert_counts(&report, &expected);
    assert_counts(&report, &[("ucp_am_recv_data_nbx", 1, 0)]);
    timeline.ucx_arrows[0].0.assert_args("peer=1 tag=1 header_bytes=5 bytes=100");
}

#[test]
fn streams_by_address_and_through_a_listener() {
    for arguments in [&[][..], &["request"], &["accept"]] {
        let (report, timeline, _dir) = record("streams.c", |job| job.args(arguments));
        assert_eq!(fates(&report), [4, 0, 0, 0, 0], "{arguments:?}");
        assert_eq!(report.pairs_of("ucx"), [[0, 1, 3, 600], [1, 0, 1, 40]]);
        assert_eq!(sizes_of_arrows(&timeline), [40, 100, 200, 300]);
        assert_counts(&report, &[("ucp_stream_send_nbx", 2, 400), ("ucp_stream_send_nb", 1, 200)]);
        assert_counts(&report, &[("ucp_stream_recv_nbx", 1, 250), ("ucp_stream_recv_nb", 1, 50)]);
        assert_counts(&report, &[("ucp_listener_create", arguments.len() as u64, 0)]);
        assert_eq!(report.function("ucp_stream_recv_data_nb").1, 300);
        assert_eq!(report.0["protocols"][0]["protocol"], "eager-short");
    }
}

#[test]
fn puts_gets_and_atomics() {
    let (report, timeline, _dir) = record("one_sided.c", |job| job);
    assert_eq!(accesses(&report, "ucx"), ["0 atomic 1: 6, 44", "0 get 1: 4, 1000", "0 put 1: 4, 10000"]);
    let puts = [("ucp_put_nbx", 1, 1000), ("ucp_put_nb", 1, 2000), ("ucp_put_nbi", 1, 3000), ("ucp_put", 1, 4000)];
    let gets = [("ucp_get_nbx", 1, 100), ("ucp_get_nb", 1, 200), ("ucp_get_nbi", 1, 300), ("ucp_get", 1, 400)];
    let others =
        [("ucp_atomic_op_nbx", 1, 8), ("ucp_atomic_fadd32", 1, 4), ("ucp_worker_fence", 1, 0), ("ucp_ep_flush", 1, 0)];
    assert_counts(&report, &[puts, gets, others].concat());
    timeline.category("ucx").find(|call| call.name == "ucp_mem_map").unwrap().assert_args("size=8192");
    assert!(timeline.slices.iter().all(|slice| slice.arg("unfinished").is_none()));
}

#[test]
fn ucx_perftest() {
    // In a network of its own, since it listens on every interface.
    let script = r#"ip link set lo up; "$@" & until "$@" 127.0.0.1; do sleep 0.1; done; wait $!"#;
    for (test, function, each_way) in [("tag_lat", "ucp_tag_send_nb", true), ("ucp_am_bw", "ucp_am_send_nbx", false)] {
        let dir = scratch();
        let (trace, mut job) = (Trace::at(dir.path().join("trace")), ucx::job("unshare".as_ref()));
        job.args(["--map-root-user", "--net", "sh", "-c", script, "sh"]).arg(ucx::tool("ucx_perftest"));
        trace.record(job.args(["-t", test, "-s", "2000", "-n", "500", "-w", "0"])).succeeded();
        let report = trace.report();
        let mut pairs = report.pairs_of("ucx");
        pairs.iter_mut().for_each(|pair| pair[..2].sort());
        pairs.sort();
        // The newer one acknowledges the last message of a stream of them with a byte.
        let acknowledgement = (ucx::is_new() && !each_way).then_some([0, 1, 1, 1]);
        let expected: Vec<_> =
            acknowledgement.into_iter().chain(vec![[0, 1, 500, 1_000_000]; 1 + usize::from(each_way)]).collect();
        let messages = expected.iter().map(|pair| pair[2]).sum();
        assert_eq!((pairs, fates(&report)), (expected, [messages, 0, 0, 0, 0]), "{test}");
        let sends = report.0["functions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["name"].as_str().unwrap().starts_with(function));
        assert_eq!(sends.map(|row| row["calls"].as_u64().unwrap()).sum::<u64>(), messages);
    }
}
