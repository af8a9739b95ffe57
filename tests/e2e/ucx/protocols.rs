//! The protocol of each tagged send, against what the transport did and what UCX counted.

use std::{collections::BTreeMap, fs};

use serde_json::Value;

use super::findings;
use crate::harness::{Report, Timeline, Trace, evidence::rows, scratch, ucx};

const KINDS: [&str; 6] = ["plain", "fast", "multi", "sync", "iov", "generic"];

struct Sent {
    report: Report,
    trace: Trace,
    _dir: tempfile::TempDir,
}

fn send(messages: &[(&str, u64)], settings: &[(&str, &str)]) -> Sent {
    let dir = scratch();
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), ucx::job(&ucx::compile("sizes.c", &[], dir.path())));
    job.args(messages.iter().map(|(kind, bytes)| format!("{kind}:{bytes}")));
    trace.record(job.env("COMMTRACE_LAYERS", "ucx,uct").envs(settings.iter().copied())).succeeded();
    Sent { report: trace.report(), trace, _dir: dir }
}

fn number(row: &Value, key: &str) -> u64 {
    row[key].as_u64().unwrap()
}

/// The sizes on both sides of each boundary that a sweep of all sizes finds.
fn around_thresholds(settings: &[(&str, &str)]) -> Vec<(&'static str, u64)> {
    let sweep: Vec<_> = KINDS
        .iter()
        .flat_map(|&kind| (4..84).map(move |step| (kind, 2f64.powf(f64::from(step) / 4.0) as u64)))
        .collect();
    let mut messages = Vec::new();
    for row in rows(&send(&sweep, settings).report, "protocols") {
        let kind = KINDS.into_iter().find(|kind| row["mode"].as_str().unwrap().starts_with(kind)).unwrap();
        // A generic message comes in fours.
        let step = if kind == "generic" { 4 } else { 1 };
        let first = number(row, "from_bytes").next_multiple_of(step);
        messages.extend([first.checked_sub(step), Some(first)].into_iter().flatten().map(|bytes| (kind, bytes)));
    }
    messages
}

/// What a message's first packet says, by the numbers of UCP's `ucp_am_id_t`.
fn protocol_of(operation: &str, id: u64) -> Option<(&'static str, bool)> {
    let eager = match operation {
        "uct_ep_am_short" | "uct_ep_am_short_iov" => "eager-short",
        "uct_ep_am_bcopy" => "eager-bcopy",
        _ => "eager-zcopy",
    };
    match id {
        2 | 6 => Some((eager, false)),
        3 | 7 => Some((eager, true)),
        9 => Some(("rendezvous", false)),
        _ => None,
    }
}

#[test]
fn the_protocol_agrees_with_the_transport_on_both_sides_of_every_threshold() {
    let mut variants = vec![vec![("UCX_TLS", "sm,self")], vec![("UCX_TLS", "tcp,self")]];
    variants.push(vec![("UCX_TLS", "tcp,self"), ("UCX_RNDV_THRESH", "200000"), ("UCX_ZCOPY_THRESH", "20000")]);
    // Each version also has the other's way of choosing.
    variants.push(vec![("UCX_TLS", "sm,self"), ("UCX_PROTO_ENABLE", if ucx::is_new() { "n" } else { "y" })]);
    for settings in variants {
        let messages = around_thresholds(&settings);
        let timeline = Timeline::export(&send(&messages, &settings).trace, &[]);
        let sends: Vec<_> = timeline.category("ucx").filter(|call| call.arg("protocol").is_some()).collect();
        assert_eq!(sends.len(), messages.len());
        for (call, &(kind, bytes)) in sends.into_iter().zip(&messages) {
            let later = timeline.category("uct").filter(|packet| packet.rank == 0 && packet.begin >= call.begin);
            let mut packets =
                later.filter_map(|packet| Some((protocol_of(&packet.name, packet.arg("tag")?.parse().ok()?)?, packet)));
            let ((protocol, is_in_fragments), packet) = packets.next().unwrap();
            let label = format!("{kind}:{bytes} with {settings:?}: {call:?} {packet:?}");
            assert_eq!(call.number("bytes"), bytes, "{label}");
            if call.arg("protocol") == Some("unknown") {
                assert!(
                    ["sync", "iov", "generic"].contains(&kind) || settings.contains(&("UCX_PROTO_ENABLE", "y")),
                    "{label}"
                );
                continue;
            }
            assert_eq!(call.arg("protocol"), Some(protocol), "{label}");
            // A protocol for several fragments may need only one.
            assert!(call.arg("multi_fragment").is_some() >= is_in_fragments, "{label}");
            assert!(call.arg("multi_fragment").is_some() == is_in_fragments || ucx::is_new(), "{label}");
            if protocol != "rendezvous" {
                assert_eq!(call.arg("transport"), packet.arg("transport"), "{label}");
            }
        }
        let has = |protocol| timeline.slices.iter().any(|call| call.arg("protocol") == Some(protocol));
        assert!(
            has("eager-short") && has("rendezvous") || settings.contains(&("UCX_PROTO_ENABLE", "y")),
            "{settings:?}"
        );
    }
}

#[test]
fn sends_that_are_all_short_are_known_to_be() {
    let report = send(&[("multi", 8)], &[]).report;
    assert_eq!(report.0["protocols"][0]["protocol"], "eager-short");
}

#[test]
fn a_rendezvous_names_the_transport_that_moves_its_data() {
    for kind in ["plain", "iov"] {
        let timeline = Timeline::export(&send(&[(kind, 1 << 20)], &[("UCX_TLS", "sm,self")]).trace, &[]);
        let bulk = timeline.category("uct").max_by_key(|operation| operation.number("bytes")).unwrap();
        let call = timeline.category("ucx").find(|call| call.arg("protocol") == Some("rendezvous")).unwrap();
        let expected = if kind == "iov" && ucx::is_new() { Some("unknown") } else { bulk.arg("transport") };
        assert_eq!(call.arg("transport"), expected, "{bulk:?}");
    }
}

#[test]
#[ignore = "UCX 1.13 keeps no such count; scripts/test-extended runs it"]
fn counts_agree_with_those_of_ucx() {
    for transports in ["sm,self", "tcp,self"] {
        let messages = around_thresholds(&[("UCX_TLS", transports)]);
        let logs = scratch();
        let file = format!("{}/%p", logs.path().display());
        let sent = send(&messages, &[("UCX_TLS", transports), ("UCX_PROTO_INFO", "used"), ("UCX_LOG_FILE", &file)]);
        let printed: String =
            logs.path().read_dir().unwrap().map(|log| fs::read_to_string(log.unwrap().path()).unwrap()).collect();
        let mut theirs = BTreeMap::<_, u64>::new();
        let mut is_tagged = false;
        for line in printed.lines() {
            let cells: Vec<_> = line.split('|').skip(1).map(str::trim).collect();
            match cells[..] {
                [title, ""] if title.contains(" from ") => is_tagged = title.contains("tagged message"),
                [count, _range, description, _, ""] if is_tagged && count.parse::<u64>().is_ok() => {
                    let names = [
                        ("rendezvous", "rendezvous"),
                        ("short", "eager-short"),
                        ("zero-copy", "eager-zcopy"),
                        ("copy-in", "eager-bcopy"),
                    ];
                    let (_, protocol) = names.into_iter().find(|(word, _)| description.contains(word)).unwrap();
                    *theirs.entry((protocol, description.contains("multi-frag"))).or_default() +=
                        count.parse::<u64>().unwrap();
                }
                _ => {}
            }
        }
        let mut ours = BTreeMap::<_, u64>::new();
        for row in rows(&sent.report, "protocols") {
            *ours.entry((row["protocol"].as_str().unwrap(), row["multi_fragment"] == true)).or_default() +=
                number(row, "count");
        }
        assert!(ours.keys().eq(theirs.keys()), "{ours:?} {printed}");
        // UCX counts each fragment, and not the short messages that take its fastest path.
        for ((kind @ (protocol, is_in_fragments), ours), theirs) in ours.into_iter().zip(theirs.into_values()) {
            let agrees =
                ours == theirs || is_in_fragments && ours < theirs || protocol == "eager-short" && ours > theirs;
            assert!(agrees, "{kind:?}: {ours} {printed}");
        }
    }
}

#[test]
fn a_setting_moves_its_boundary_and_a_mass_of_messages_there_is_pointed_out() {
    let messages = [vec![("plain", 2999); 60], vec![("plain", 3000); 70], vec![("fast", 3000)]].concat();
    let report = send(&messages, &[("UCX_TLS", "sm,self"), ("UCX_RNDV_THRESH", "3000")]).report;
    let fields = ["protocol", "mode", "count", "bytes", "min_bytes", "max_bytes"];
    let found: Vec<_> =
        rows(&report, "protocols").iter().map(|row| fields.map(|key| row[key].to_string()).join(" ")).collect();
    let expected = [
        r#""rendezvous" "fast-completion" 1 3000 3000 3000"#,
        r#""eager-bcopy" "plain" 60 179940 2999 2999"#,
        r#""rendezvous" "plain" 70 210000 3000 3000"#,
    ];
    assert_eq!(found, expected);
    let [_, eager, rendezvous] = rows(&report, "protocols") else { unreachable!() };
    assert_eq!([number(eager, "to_bytes"), number(rendezvous, "from_bytes")], [2999, 3000]);
    assert_eq!([&eager["to_setting"], &rendezvous["from_setting"]], ["UCX_RNDV_THRESH"; 2]);
    assert_eq!(findings(&report), ["at_threshold"]);

    let report = send(&messages, &[("UCX_TLS", "sm,self"), ("UCX_RNDV_THRESH", "30000")]).report;
    assert!(
        findings(&report).is_empty() && rows(&report, "protocols").iter().all(|row| row["protocol"] == "eager-bcopy")
    );
}

#[test]
fn a_boundary_is_put_down_to_a_segment_size_only_where_the_protocol_stays() {
    let settings = [("UCX_TLS", "tcp,self"), ("UCX_ZCOPY_THRESH", "128k"), ("UCX_RNDV_THRESH", "inf")];
    let report = send(&[("plain", 100_000), ("plain", 200_000)], &settings).report;
    let [copied, direct] = rows(&report, "protocols") else { panic!("{}", report.0["protocols"]) };
    assert_eq!([&copied["to_setting"], &direct["from_setting"]], ["UCX_ZCOPY_THRESH"; 2]);
    assert_eq!((number(direct, "from_bytes"), &direct["multi_fragment"]), (128 << 10, &Value::Bool(true)));
}
