//! Changes to a small valid trace, with the checksums made right again so that they reach the whole analyzer.

#![no_main]

use std::{fs, path::Path, sync::LazyLock};

use commtrace_analyzer::{
    Answers, Job, PerfettoOptions, Report, Trace, Window,
    check::{Check, Depth},
    graph, write_perfetto,
};
use commtrace_format::{Block, BlockKind, Digest, Ledger, ProcessId, write_block};
use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD, function_table};

type Blocks = Vec<(BlockKind, ProcessId, Vec<u8>, Vec<u8>)>;

static SCRATCH: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
/// A made-up MPI trace, and the UCX and GPU fixtures, which have several attempts.
static VALID: LazyLock<[Blocks; 3]> = LazyLock::new(|| {
    let kept = |name| {
        let dir = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(name)).unwrap();
        let mut files: Vec<_> = dir.map(|file| file.unwrap().path()).collect();
        files.sort();
        files.iter().flat_map(|file| blocks_of(file)).collect()
    };
    [made_up_blocks(), kept("version-1-ucx"), kept("version-1-gpu")]
});

fn made_up_blocks() -> Blocks {
    let mut blocks = Blocks::new();
    for rank in 0..2 {
        let mut writer = RankWriter::create(SCRATCH.path(), rank, 2, Host { number: rank, ..Host::default() });
        for step in 0..4 {
            let message = Message { comm: WORLD, peer: (1 - rank).into(), tag: step, bytes: 8 };
            writer.irecv(Message { peer: ANY, ..message }, 7);
            writer.set_paused(step == i64::from(rank));
            writer.send(message);
            writer.waitall(&[(7, Some(message))]);
            writer.allreduce(WORLD, 8);
        }
        writer.finish();
        blocks.extend(blocks_of(&SCRATCH.path().join(format!("{rank}.ctrace"))));
    }
    blocks
}

fn blocks_of(file: &Path) -> Blocks {
    let (file, mut blocks) = (fs::read(file).unwrap(), Blocks::new());
    let mut rest = &file[..];
    while let Ok(block) = Block::parse(rest) {
        let (payload, after) = rest[block.head_length()..].split_at(block.payload_length as usize);
        let (mut kind, mut payload) = (block.kind.unwrap(), payload.to_vec());
        if let Some(header) = commtrace_format::ChunkHeader::from_label(block.label).filter(|header| header.paused) {
            let (digest, mut bytes): (Digest, _) =
                (Ledger::digest_of(&header, payload, &[], &function_table()), Vec::new());
            digest.write(block.process, &header, &mut bytes);
            (kind, payload) = (BlockKind::Digest, bytes[Block::parse(&bytes).unwrap().head_length()..].to_vec());
        }
        blocks.push((kind, block.process, block.label.to_vec(), payload));
        rest = after;
    }
    blocks
}

/// Which block, whether in its label, where, how many bytes go, and the bytes that come.
type Change = (u16, bool, u16, u8, Vec<u8>);

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Change>)| {
    let (trace, attempt) = [(0, 1), (1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (2, 3)][usize::from(input.0 % 8)];
    let (valid, changes) = (&VALID[trace], input.1);
    let mut blocks = valid.clone();
    for (block, in_label, at, removed, inserted) in changes {
        let (_, _, label, payload) = &mut blocks[usize::from(block) % valid.len()];
        let bytes = if in_label { label } else { payload };
        let start = usize::from(at) % (bytes.len() + 1);
        bytes.splice(start..(start + usize::from(removed % 16)).min(bytes.len()), inserted);
    }
    let mut file = Vec::new();
    for (kind, process, label, payload) in &blocks {
        write_block(&mut file, *kind, *process, &label[..label.len().min(255)], payload);
    }
    let path = SCRATCH.path().join("changed");
    fs::write(&path, file).unwrap();
    if let Ok(job) = Trace::open(&[path]).and_then(|trace| Job::load(trace, Some(attempt), &|_, _| {})) {
        Report::of(&job, &|_, _| {});
        let (check, window) = (Check::of(&job, Depth::Everything, &|_, _| {}), Window::Between(None, None));
        let options = graph::Options { window, folds: input.0 < 128, max_nodes: Some(300), ..Default::default() };
        let _ = graph::TaskGraph::of(&job, &options, &|_, _| {});
        let answers = &mut Answers { check: Some(check), ..Answers::default() };
        for window in [window, Window::Last(std::time::Duration::from_micros(input.0.into()))] {
            let options = PerfettoOptions { ranks: &|_| true, window, max_slices: Some(40), max_bytes: None };
            let _ = write_perfetto(&job, &options, answers, Path::new("/dev/null"), &|_, _| {});
        }
    }
});
