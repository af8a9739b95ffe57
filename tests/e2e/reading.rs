//! The reading verbs on traces that no test job makes: of other versions, and of many ranks.

use std::{fs, path::Path, process::Command};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use serde_json::json;

use crate::harness::{
    Trace, assert_refused, commtrace,
    evidence::{column, read_report, report_command, rows},
    repository, run, scratch,
};

/// Each rank passes `steps` messages of many sizes to the next.
fn write_ring(dir: &Path, ranks: u32, steps: u64) {
    for rank in 0..ranks {
        let mut writer = RankWriter::create(dir, rank, ranks, Host::default());
        let message = |offset: u32, step: u64| Message {
            comm: WORLD,
            peer: ((rank + offset) % ranks).into(),
            tag: 0,
            bytes: 1 << (step % 30),
        };
        for step in 0..steps {
            writer.site = step % 20 * 16;
            writer.send(message(1, step));
            writer.recv(message(ranks - 1, step), message(ranks - 1, step));
        }
        writer.finish();
    }
}

/// The expected values are those of `tests/programs/fixture.c`.
#[test]
fn a_trace_of_format_version_1_opens_whole() {
    for (name, steps) in [("version-1", 100), ("version-1.ctpack", 100_000)] {
        let dir = scratch();
        run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures").join(name)).arg(dir.path()))
            .succeeded();
        let trace = Trace::at(dir.path().join(name));
        let report = trace.report();
        assert_eq!(report.function("MPI_Send"), (steps + 3, 8 * steps + 48));
        assert_eq!(report.function("MPI_Recv"), (steps + 4, 8 * steps + 48));
        assert_eq!(report.function("MPI_Iprobe"), (1000, 0));
        assert_eq!(report.pairs(), [[0, 1, steps + 3, 8 * steps + 48]]);
        assert_eq!(report.pairs_of("ucx"), report.pairs());
        assert_eq!(report.0["protocols"][0]["protocol"], "eager-short");
        assert_eq!(["/lost_calls", "/paused_calls", "/regions/0/calls"].map(|at| report.number(at)), [0, 10, 6]);
        assert_eq!(report.number("/dropped_calls") > 0, steps > 100);
        assert_eq!(report.0["per_rank"][0]["ending"], "aborted");
        assert_eq!(report.0["per_rank"][1]["open_calls"], json!([{"function": "MPI_Recv", "site": "fixture.c:30"}]));
        let query = "SELECT count(*) n FROM flow JOIN slice ON slice.id = slice_out \
                     WHERE category = 'mpi' AND EXTRACT_ARG(slice.arg_set_id, 'debug.bytes') = 16";
        assert_eq!(trace.sql(&[], &[query])[0][0]["n"], 3);
    }
}

/// Its attempts are `check/faults.c` under `run`: `sleeps` until it was ended from outside, and `crashes`.
#[test]
fn the_endings_in_a_trace_of_format_version_1_are_still_told() {
    let dir = scratch();
    run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures/version-1-endings/.")).arg(dir.path()))
        .succeeded();
    for (attempt, outcome) in [("1", "hung"), ("2", "failed")] {
        let ran = run(commtrace().args(["check", "--json", "--attempt", attempt]).arg(dir.path()));
        let check: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!([&check["outcome"], &check["findings"][0]["culprits"]], [&json!(outcome), &json!([1])], "{check:#}");
    }
}

/// It is `survival/lists.c` as `lists hang 600` on three ranks, killed in its last wait. The buffers' unused bytes are cut out.
#[test]
fn a_trace_of_format_version_2_opens_whole() {
    let dir = scratch();
    run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures/version-2/.")).arg(dir.path())).succeeded();
    let report = Trace::at(dir.path()).report();
    let calls = ["MPI_Send", "MPI_Irecv", "MPI_Waitany"].map(|name| report.function(name).0);
    assert_eq!((calls, report.pairs()), ([599, 1200, 600], vec![[2, 0, 599, 0]]));
    let findings = crate::harness::findings::Findings::of(dir.path());
    assert_eq!((findings.kinds(), &findings.all()[0]["ranks"]), (vec!["missing_rank"], &json!([0, 2])));
    assert!(findings.0["verdict"].as_str().unwrap().contains("Rank 2 never arrived: sleeping"), "{:#}", findings.0);
}

/// Its attempts are `tags.c` on UCX 1.22, and `streams.c` through a listener, `active.c` and `one_sided.c` on 1.13.
#[test]
fn a_ucx_trace_of_format_version_1_opens_whole() {
    let dir = scratch();
    run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures/version-1-ucx/.")).arg(dir.path()))
        .succeeded();
    let [tags, streams, active, one_sided] =
        ["1", "2", "3", "4"].map(|attempt| read_report(report_command(&[dir.path()]).args(["--attempt", attempt])));
    assert_eq!([&tags, &streams, &active].map(|report| report.number("/messages/ucx/matched")), [19, 4, 4]);
    assert_eq!(streams.pairs_of("ucx"), [[0, 1, 3, 600], [1, 0, 1, 40]]);
    let rendezvous = rows(&tags, "protocols").iter().find(|row| row["protocol"] == "rendezvous").unwrap();
    assert_eq!((&rendezvous["bytes"], &rendezvous["transport"]), (&json!(1 << 20), &json!("cma/memory")));
    assert_eq!(column(&one_sided, "accesses", "bytes"), json!([44, 1000, 10000]));
}

/// Its attempts ran on the test double: `exchange.c` on NCCL with two ranks to a process and proxy events, then on HCCL, and
/// `train.py`.
#[test]
fn a_gpu_trace_of_format_version_1_opens_whole() {
    let dir = scratch();
    run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures/version-1-gpu/.")).arg(dir.path()))
        .succeeded();
    let [nccl, hccl, python] =
        ["1", "2", "3"].map(|attempt| read_report(report_command(&[dir.path()]).args(["--attempt", attempt])));
    for (report, layer, timing) in [(&nccl, "nccl", "device"), (&hccl, "hccl", "enqueue")] {
        assert_eq!([report.number("/ranks"), report.number(&format!("/messages/{layer}/matched"))], [4, 12]);
        let largest = rows(report, "collectives").iter().find(|row| row["max_bytes"] == 4000).unwrap();
        assert_eq!((&largest["count"], &largest["timing"]), (&json!(3), &json!(timing)));
    }
    let site = rows(&python, "sites").iter().find(|row| row["site"] == "train.py:21").unwrap();
    assert_eq!([&site["calls"], &site["bytes"]], [100, 800]);
}

#[test]
fn a_newer_format_is_refused_by_every_verb() {
    let dir = scratch();
    write_ring(dir.path(), 2, 1);
    let file = dir.path().join("1.ctrace");
    let mut bytes = fs::read(&file).unwrap();
    // The first block has no label, so the checksum of its head is at 24.
    bytes[4] += 1;
    let checksum = crc32fast::hash(&bytes[..24]);
    bytes[24..28].copy_from_slice(&checksum.to_le_bytes());
    fs::write(file, bytes).unwrap();
    for verb in [&["report"][..], &["export", "-o", "out"], &["pack"]] {
        assert_refused(commtrace().args(verb).arg(dir.path()).current_dir(&dir), "has format version 3");
    }
}

#[test]
fn the_text_fits_one_screen_for_any_number_of_ranks() {
    for ranks in [1, 2, 4, 5, 7, 13, 2000] {
        let dir = scratch();
        write_ring(dir.path(), ranks, 30);
        let mut report = Command::new("sh");
        report
            .args(["-c", r#"ulimit -n 64 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_commtrace"), "report"])
            .arg(dir.path());
        let text = run(&mut report).succeeded().stdout;
        assert!(text.replace(',', "").contains(&format!("Messages: {} matched none left over", ranks * 30)), "{text}");
        assert!(text.lines().count() <= 45 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
}

#[test]
fn the_result_does_not_depend_on_the_number_of_threads() {
    let dir = scratch();
    write_ring(dir.path(), 40, 5000);
    let report = |threads| {
        run(commtrace()
            .args(["report", "--json"])
            .arg(dir.path())
            .envs([("RAYON_NUM_THREADS", threads), ("COMMTRACE_INDEX", "off")]))
        .succeeded()
        .stdout
    };
    assert_eq!(report("1"), report("7"));
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_pipe_does_not() {
    let dir = scratch();
    write_ring(dir.path(), 2, 100_000);
    // The pause on the reading end makes the export last long enough for a bar, however fast the machine.
    let export = r#""$COMMTRACE" export --max-slices 0 -o /dev/stdout . | (sleep 1; cat >/dev/null)"#;
    let shell = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).envs([
            ("COMMTRACE", env!("CARGO_BIN_EXE_commtrace")),
            ("TERM", "xterm"),
            ("SHELL", "/bin/sh"),
        ]);
        run(command.current_dir(&dir)).succeeded()
    };
    assert!(shell(&["script", "-qec", export, "/dev/null"]).stdout.contains("exporting"));
    assert!(!shell(&["sh", "-c", export]).stderr.contains("exporting"));
}

#[test]
fn a_buffer_that_is_cut_off_is_named() {
    let dir = scratch();
    for file in fs::read_dir(repository().join("tests/fixtures/version-1")).unwrap().map(Result::unwrap) {
        let bytes = fs::read(file.path()).unwrap();
        // A buffer's header alone, which leaves no record half there.
        let length = if file.path().extension().unwrap() == "cbuf" { 64 } else { bytes.len() };
        fs::write(dir.path().join(file.file_name()), &bytes[..length]).unwrap();
    }
    assert!(Trace::at(dir.path()).report().0["notes"].to_string().contains(".cbuf is cut off"));
}
