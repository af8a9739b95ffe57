//! What must not get from the job's environment into a trace or a pack.

use std::{fs, io::Read, path::Path, process::Command};

use commtrace_format::{Block, BlockKind, Definition, Layer, Library, Process, ProcessId, World, is_setting};
use flate2::read::DeflateDecoder;

use super::{RING, assert_ring};
use crate::harness::{
    Mpi, Trace, commtrace,
    evidence::{files, rows},
    run, scratch, ucx,
};

const KEY: &str = "OMPI_MCA_orte_precondition_transports";

/// With a pack's definitions unpacked.
fn text_of(file: &Path) -> String {
    let bytes = fs::read(file).unwrap();
    let (mut rest, mut text) = (&bytes[..], bytes.clone());
    while let Ok(block) = Block::parse(rest) {
        let payload;
        (payload, rest) = rest[block.head_length()..].split_at(block.payload_length as usize);
        if block.kind == Some(BlockKind::PackedDefinitions) {
            DeflateDecoder::new(payload).read_to_end(&mut text).unwrap();
        }
    }
    String::from_utf8_lossy(&text).into()
}

#[track_caller]
fn assert_lacks(file: &Path, secrets: &[&str]) {
    let text = text_of(file);
    secrets.iter().for_each(|secret| assert!(!text.contains(secret), "{secret} is in {file:?}"));
}

fn pack(trace: &Trace) -> Trace {
    let file = trace.dir.with_extension("ctpack");
    run(commtrace().args(["pack", "-o"]).args([&file, &trace.dir])).succeeded();
    Trace::at(file)
}

#[test]
fn a_trace_has_neither_the_transport_key_nor_foreign_variables() {
    let (dir, mpi) = (scratch(), ucx::open_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = mpi.launch(2, "sh");
    job.args(["-c", &format!("echo ${KEY} >&2; exec \"$0\"")]).arg(mpi.compile(RING, &[], dir.path()));
    job.envs([("UCX_API_TOKEN", "hunter2"), ("UCX_TCP_PASSWORD", "hunter2"), ("UCX_TCP_TX_SEG_SIZE", "9k")]);
    let ran = trace.record(ucx::use_ucx(&mut job)).succeeded();
    // Version 5 hands the key over through PMIx.
    let key = if mpi == Mpi::OpenMpi4 { ran.stderr.lines().next().unwrap() } else { "no key" };
    assert!(key.len() == 33 || mpi != Mpi::OpenMpi4, "{ran:?}");

    for file in files(&trace.dir, &["ctrace"]).into_iter().chain([pack(&trace).dir]) {
        assert_lacks(&file, &[key, "hunter2"]);
    }
    assert_ring(&trace, 2);
    assert!(text_of(&pack(&trace).dir).contains("UCX_TCP_TX_SEG_SIZE"));
}

/// Two launches of two ranks that started in turns, as the first release wrote them. Only the key tells them apart.
#[test]
fn an_older_traces_secrets_stay_out_of_its_pack() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    fs::create_dir(&trace.dir).unwrap();
    let keys = ["0123456789abcdef-0123456789abcdef", "fedcba9876543210-fedcba9876543210"];
    for (number, (launch, rank)) in (1..).zip([(0, 0), (1, 1), (0, 1), (1, 0)]) {
        let mut process = Process { launch_id: format!("77{}", keys[launch]), ..Process::default() };
        (process.host, process.samples[0].unix_ns) = (format!("launch{launch}"), number);
        let library = |layer, names: [&str; 2]| {
            let settings = vec![(names[0].into(), "plain".into()), (names[1].into(), "hunter2".into())];
            Definition::Library(Library { layer, version: String::new(), path: Vec::new(), is_known: true, settings })
        };
        let mut bytes = Vec::new();
        for definition in [
            Definition::Process(process),
            Definition::World(World { rank, size: 2, runtime: String::new(), settings: Vec::new() }),
            library(Layer::Ucx, ["UCX_TLS", "UCX_TOKEN"]),
            library(Layer::Ucc, ["UCC_TL_UCP_TUNE", "UCC_TOKEN"]),
            library(Layer::Nccl, ["NCCL_ALGO", "NCCL_TOKEN"]),
            library(Layer::Hccl, ["HCCL_ALGO", "HCCL_TOKEN"]),
        ] {
            definition.write(ProcessId(number), &mut bytes);
        }
        fs::write(trace.dir.join(format!("{number}.ctrace")), bytes).unwrap();
    }
    let packed = pack(&trace);
    assert_lacks(&packed.dir, &[keys[0], keys[1], "hunter2"]);
    assert_eq!(text_of(&packed.dir).matches("plain").count(), 16);
    for report in [trace.report(), packed.report()] {
        assert_eq!((rows(&report, "attempts").len(), rows(&report, "hosts").len()), (2, 1), "{}", report.0);
    }
}

#[test]
fn every_setting_that_ucx_lists_is_kept() {
    let listed = run(Command::new(ucx::tool("ucx_info")).args(["-c", "-a"])).succeeded().stdout;
    let names = Vec::from_iter(listed.lines().filter_map(|line| Some(line.split_once('=')?.0)));
    assert!(names.len() > 100, "{listed}");
    assert_eq!(Vec::from_iter(names.into_iter().filter(|name| !is_setting(name))), [""; 0]);
}
