//! UCX libraries that must be left alone.

use std::{fs, process::Command};

use super::{assert_counts, fates};
use crate::harness::{Trace, compile_without_mpi, evidence::notes_mention, run, scratch, ucx};

#[test]
fn an_unknown_version_is_passed_through_and_named() {
    let dir = scratch();
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), ucx::job("sh".as_ref()));
    let pretence = compile_without_mpi("ucx/other_version.c", &["-shared", "-fPIC"], dir.path());
    // Its processes make no call that would connect them, so each is an attempt of its own.
    job.args(["-c", r#"LD_PRELOAD="$LD_PRELOAD:$0" "$1""#]);
    trace.record(job.arg(pretence).arg(ucx::compile("active.c", &[], dir.path()))).succeeded();
    let report = trace.report();
    assert!(notes_mention(&report, "does not know version 2.0.1"), "{}", report.0["notes"]);
    assert_eq!((report.function("ucp_init_version"), report.number("/calls")), ((1, 0), 1));
}

/// Python packages bring such copies, under other names.
#[test]
fn a_second_copy_in_the_process_gets_its_own_calls() {
    let (first, second, host) = (scratch(), scratch(), scratch());
    let plugin = ucx::compile("copies.c", &["-shared", "-fPIC"], first.path());
    let linked = run(Command::new("ldd").arg(&plugin)).succeeded().stdout;
    let original = linked.split_whitespace().find(|word| word.ends_with("/libucp.so.0")).unwrap();
    let renamed = |bytes: Vec<u8>| {
        let at: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"libucp.so.0\0")).collect();
        at.into_iter().fold(bytes, |mut bytes, at| {
            bytes[at + 5] = b'q';
            bytes
        })
    };
    fs::write(second.path().join("libucq.so.0"), renamed(fs::read(original).unwrap())).unwrap();
    fs::write(second.path().join("plugin"), renamed(fs::read(&plugin).unwrap())).unwrap();

    let trace = Trace::at(host.path().join("trace"));
    let mut job = ucx::job(&compile_without_mpi("ucx/copies.c", &["-DHOST"], host.path()));
    job.args([plugin, second.path().join("plugin")]).env("LD_LIBRARY_PATH", second.path()).env("UCX_TLS", "self");
    trace.record(&job).succeeded();
    let report = trace.report();
    assert_counts(&report, &[("ucp_tag_send_nbx", 2, 200), ("ucp_tag_recv_nbx", 2, 200), ("ucp_disconnect_nb", 2, 0)]);
    assert_eq!(fates(&report), [2, 0, 0, 0, 0]);
}
