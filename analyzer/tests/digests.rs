//! The ledger counts calls that repeat in a way of its own. It takes that way only for short calls, so a job gives the same
//! digest, but for its times, whether its calls are short or long.

use commtrace_format::{Block, BlockKind, ChunkHeader, Digest, Ledger, Ticks};
use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD, function_table};
use itertools::Itertools;
use proptest::{collection::vec, prelude::*};

#[derive(Clone, Debug)]
enum Step {
    Send(i64, i64),
    Isend(i64, u64),
    Recv(i64),
    Irecv(i64, u64),
    /// Each request with the source of what arrived.
    Wait(Vec<(u64, i64)>),
    Allreduce,
    Pause(bool),
    Seal,
}

fn step() -> impl Strategy<Value = Step> {
    let handle = || 1..4u64;
    prop_oneof![
        10 => (0..2i64, 0..2i64).prop_map(|(peer, tag)| Step::Send(peer, tag)),
        20 => (0..2i64, handle()).prop_map(|(peer, handle)| Step::Isend(peer, handle)),
        10 => (0..2i64).prop_map(Step::Recv),
        20 => (ANY..2, handle()).prop_map(|(peer, handle)| Step::Irecv(peer, handle)),
        30 => vec((handle(), 0..2i64), 1..3).prop_map(Step::Wait),
        5 => Just(Step::Allreduce),
        1 => any::<bool>().prop_map(Step::Pause),
        1 => Just(Step::Seal),
    ]
}

fn write(out: &mut RankWriter, step: &Step) {
    let message = |peer, tag| Message { comm: WORLD, peer, tag, bytes: 8 };
    match *step {
        Step::Send(peer, tag) => out.send(message(peer, tag)),
        Step::Isend(peer, handle) => out.isend(message(peer, 0), handle),
        Step::Recv(source) => out.recv(message(ANY, 0), message(source, 0)),
        Step::Irecv(peer, handle) => out.irecv(message(peer, 0), handle),
        Step::Wait(ref all) => out.waitall(&Vec::from_iter(all.iter().map(|it| (it.0, Some(message(it.1, 0)))))),
        Step::Allreduce => out.allreduce(WORLD, 8),
        Step::Pause(paused) => out.set_paused(paused),
        Step::Seal => out.seal(),
    }
}

/// With times in calls, and its unordered lists in order.
fn digest(loops: &[(Vec<Step>, usize)], call_ns: u64) -> Digest {
    let dir = tempfile::tempdir().unwrap();
    let mut out = RankWriter::create(dir.path(), 0, 2, Host::default());
    out.call_ns = call_ns;
    out.barrier(WORLD);
    for (body, count) in loops {
        std::iter::repeat_n(body, *count).flatten().for_each(|step| write(&mut out, step));
    }
    out.finish();
    let (file, mut ledger, mut start) = (std::fs::read(dir.path().join("0.ctrace")).unwrap(), Ledger::default(), None);
    let (mut rest, functions) = (&file[..], function_table());
    while let Ok(block) = Block::parse(rest) {
        let payload;
        (payload, rest) = rest[block.head_length()..].split_at(block.payload_length as usize);
        if let Some(header) = ChunkHeader::from_label(block.label).filter(|_| block.kind == Some(BlockKind::Chunk)) {
            start.get_or_insert(header.start);
            ledger.absorb_chunk(&header, payload.into(), &functions);
        }
    }
    let mut digest = ledger.digest().unwrap().1;
    digest.sites.iter_mut().for_each(|site| site.busy.0 /= call_ns);
    digest.open.iter_mut().for_each(|it| it.begin = Ticks(it.begin.since(start.unwrap()).0 / call_ns));
    digest.sites.sort_by_key(|site| site.function.0);
    digest.channels.sort_by_key(|channel| (channel.direction, channel.peer));
    digest.sizes = digest.sizes.into_iter().sorted_by_key(|size| size.1).collect();
    digest
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    #[test]
    fn short_calls_give_the_digest_that_long_ones_give(
        loops in vec((vec(step(), 1..12), prop_oneof![20 => 1..20usize, 1 => Just(2500)]), 1..5)
    ) {
        prop_assert_eq!(digest(&loops, 10), digest(&loops, 40_000));
    }
}
