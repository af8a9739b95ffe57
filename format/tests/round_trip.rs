//! What the encoder is told is what the decoder reads, also when the writer stops at any moment.

use commtrace_format::{
    Block, BlockKind, BlockProblem, BufferSnapshot, CallReader, Encoder, FunctionId, Members, MemorySink, Outline,
    ProcessId, SplitChunk, Ticks, pack_text, unpack_text, write_block,
};
use proptest::{collection::vec, prelude::*};

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    function: u16,
    site: u64,
    depth: u32,
    span: (u64, u64),
    args: Vec<u64>,
    /// `None` if the call never returned.
    results: Option<Vec<u64>>,
    count: u64,
}

/// The calls in the sealed chunks and in a buffer's image, as a reader finds them after a kill.
fn read(sink: &MemorySink, image: &[u8]) -> Vec<Seen> {
    let whole = read_in_parts(sink, image, usize::MAX);
    assert_eq!(read_in_parts(sink, image, 1), whole);
    let buffer = BufferSnapshot::take(|at, length| Ok::<_, ()>(image[at..at + length].to_vec())).unwrap().unwrap();
    for records in sink.chunks.iter().map(|(_, records)| records).chain([&buffer.records]) {
        let SplitChunk { structure, times } = SplitChunk::of(records).unwrap();
        assert!(SplitChunk::join(structure, &times, usize::MAX).unwrap() == *records);
    }
    whole
}

fn read_in_parts(sink: &MemorySink, image: &[u8], part_length: usize) -> Vec<Seen> {
    let buffer = BufferSnapshot::take(|at, length| Ok::<_, ()>(image[at..at + length].to_vec())).unwrap().unwrap();
    let (mut reader, mut seen) = (CallReader::default(), Vec::new());
    let mut note = |reader: &CallReader| {
        let call = reader.call();
        seen.push(Seen {
            function: call.function.0,
            site: call.site.offset,
            depth: call.depth,
            span: (call.begin.0, if call.returned { call.end.0 } else { 0 }),
            args: call.args.to_vec(),
            results: call.returned.then(|| call.results.to_vec()),
            count: call.count,
        });
    };
    for (header, records) in sink.chunks.iter().cloned().chain([(buffer.header, buffer.records)]) {
        let (outline, records) = Outline::of(records, part_length);
        for (part, range) in (0..).map_while(|part| Some((part, outline.part(part)?))) {
            match part {
                0 => reader.load(header.start, records[range].to_vec()),
                _ => reader.next_part(&outline, part, records[range].to_vec()),
            }
            while reader.advance().unwrap() {
                note(&reader);
            }
        }
    }
    while reader.abandon() {
        note(&reader);
    }
    seen
}

fn read_now(encoder: &mut Encoder<MemorySink>) -> Vec<Seen> {
    let image = encoder.buffer().image().to_vec();
    read(encoder.sink(), &image)
}

#[derive(Clone, Debug)]
enum Step {
    Enter(u16, u64, Vec<u64>),
    /// As the last call of three arguments, but with these.
    Vary([u64; 3]),
    Exit(Vec<u64>),
    Seal,
}

/// Mostly few and small, so that signatures and results repeat; sometimes longer than a whole buffer.
fn words() -> impl Strategy<Value = Vec<u64>> {
    let long = (1000..40_000u64, any::<u64>())
        .prop_map(|(length, seed)| (0..length).map(|index| index.wrapping_mul(seed)).collect());
    prop_oneof![150 => vec(0..2u64, 0..3), 40 => vec(any::<u64>(), 0..20), 1 => long]
}

fn steps() -> impl Strategy<Value = Vec<(Step, u64)>> {
    let step = prop_oneof![
        20 => (1..3u16, 0..3u64, words()).prop_map(|(function, site, args)| Step::Enter(function, site, args)),
        10 => (1..3u16, 0..3u64, vec(0..2u64, 3)).prop_map(|(function, site, args)| Step::Enter(function, site, args)),
        10 => prop::array::uniform3(prop_oneof![0..2u64, any::<u64>()]).prop_map(Step::Vary),
        44 => words().prop_map(Step::Exit),
        1 => Just(Step::Seal),
    ];
    vec((step, prop_oneof![6 => 0..100u64, 2 => 0..400_000u64, 1 => 0..1u64 << 45]), 0..150)
}

proptest! {
    #[test]
    fn calls_come_back_as_they_were_written(steps in steps()) {
        let mut encoder = Encoder::in_memory(MemorySink::default());
        let (mut now, mut open, mut expected, mut like) = (1, Vec::new(), Vec::new(), None);
        for (step, delay) in steps {
            now += delay;
            match step {
                Step::Enter(function, site, args) => {
                    let call = encoder.enter(FunctionId(function), site, &args, || Ticks(now));
                    like = if args.len() == 3 { Some((call, function, site, args.clone())) } else { like };
                    open.push((call, Seen { function, site, depth: open.len() as u32, span: (now, 0), args, results: None, count: 1 }));
                }
                Step::Vary(args) => if let Some((earlier, function, site, ref known)) = like
                    && let Some(slot) = encoder.slot_of(earlier)
                    && encoder.write_values(slot, |given| (given == &known[..]).then_some(args).or_else(|| panic!("{given:?}"))).is_some()
                {
                    let call = encoder.enter_slot(slot, false, Ticks(now));
                    open.push((call, Seen { function, site, depth: open.len() as u32, span: (now, 0), args: args.into(), results: None, count: 1 }));
                },
                Step::Exit(results) => if let Some((call, seen)) = open.pop() {
                    encoder.exit(call, &results, Ticks(now));
                    expected.push(Seen { span: (seen.span.0, now), results: Some(results), ..seen });
                },
                Step::Seal => encoder.seal(),
            }
        }
        expected.extend(open.into_iter().rev().map(|(_, seen)| seen));
        prop_assert_eq!(read_now(&mut encoder), expected);
    }

    /// Each poll is one of a few signatures, and fails or succeeds.
    #[test]
    fn a_kill_during_polling_finds_each_poll_once(polls in vec((0..4u64, prop::bool::weighted(0.9), 1..300_000u64), 1..60)) {
        let mut encoder = Encoder::in_memory(MemorySink::default());
        let (mut now, mut made) = (1, [0; 4]);
        let counts = |seen: Vec<Seen>| -> [u64; 4] {
            std::array::from_fn(|which| seen.iter().filter(|call| call.args == [which as u64]).map(|call| call.count).sum())
        };
        for (which, fails, delay) in polls {
            now += delay;
            let call = encoder.enter(FunctionId(1), 0, &[which], || Ticks(now));
            made[which as usize] += 1;
            prop_assert_eq!(counts(read_now(&mut encoder)), made);
            let header_at_entry = encoder.buffer().image()[..BufferSnapshot::HEADER_SIZE].to_vec();
            now += delay % 7;
            if fails { encoder.exit_failed_poll(call, Ticks(now)) } else { encoder.exit(call, &[0, 1], Ticks(now)) }
            now += 1;
            prop_assert_eq!(counts(read_now(&mut encoder)), made);
            // Killed when the exit's bytes and counters are written, but the buffer's length is not.
            let torn = [&header_at_entry, &encoder.buffer().image()[BufferSnapshot::HEADER_SIZE..]].concat();
            prop_assert_eq!(counts(read(encoder.sink(), &torn)), made);
        }
    }

    #[test]
    fn any_bytes_decode_to_calls_or_an_error(records in vec(prop_oneof![0..32u8, any::<u8>()], 0..200)) {
        let (mut reader, length) = (CallReader::default(), records.len());
        let (outline, records) = Outline::of(records, 1);
        prop_assert_eq!((0..).map_while(|part| outline.part(part)).map(|range| range.len()).sum::<usize>(), length);
        reader.load(Ticks(u64::MAX - 5), records);
        let calls = std::iter::from_fn(|| reader.advance().ok()?.then_some(())).count();
        prop_assert!(calls <= length / 2);
    }

    #[test]
    fn any_bytes_join_to_a_chunk_of_bounded_length_or_an_error(
        rest in vec(prop_oneof![0..3u8, 0..32u8, any::<u8>()], 0..200),
        times in vec(any::<u8>(), 0..100),
    ) {
        // It starts with a site and a signature, so that entries can follow.
        let starts: [&[u8]; 4] = [&[4, 8, 2, 0, 0, 1], &[1, 0, 0], &[0, 0], &[]];
        let structure = starts.map(|start| [start, &rest].concat());
        prop_assert!(SplitChunk::join(structure, &times, 100).map_or(true, |records| records.len() <= 300));
    }

    #[test]
    fn a_flipped_bit_in_a_block_is_noticed(payload in vec(any::<u8>(), 0..40), bit in any::<prop::sample::Index>()) {
        let mut bytes = Vec::new();
        write_block(&mut bytes, BlockKind::Chunk, ProcessId(9), b"label", &payload);
        let bit = bit.index(bytes.len() * 8);
        bytes[bit / 8] ^= 1 << (bit % 8);
        match Block::parse(&bytes) {
            Ok(block) => prop_assert_ne!(block.payload_checksum, Block::checksum(&bytes[block.head_length()..])),
            Err(problem) => prop_assert_eq!(problem, BlockProblem::Damaged),
        }
    }

    #[test]
    fn members_keep_their_order(ranks in vec(prop_oneof![0..6u32, 0..1u32 << 24], 0..40)) {
        let members: Members = ranks.iter().copied().collect();
        prop_assert_eq!((0..).map_while(|position| members.get(position)).collect::<Vec<_>>(), ranks);
    }

    #[test]
    fn text_survives_as_words(text in "[^\0]{0,40}") {
        prop_assert_eq!(unpack_text(&pack_text(text.as_bytes()).collect::<Vec<_>>()), text);
    }
}

fn bytes_written(encoder: &mut Encoder<MemorySink>) -> usize {
    encoder.seal();
    encoder.sink().chunks.iter().map(|(_, records)| records.len()).sum()
}

#[test]
fn a_call_that_repeats_takes_six_bytes() {
    let mut encoder = Encoder::in_memory(MemorySink::default());
    for index in 0..1_000_000u64 {
        let call = encoder.enter(FunctionId(1), 0x4010, &[1, index % 50, 0x7fff_0000_1000], || Ticks(index * 200 + 1));
        encoder.exit(call, &[0, 0x5500_0000 + index % 50], Ticks(index * 200 + 90));
    }
    assert!((6_000_000..6_100_000).contains(&bytes_written(&mut encoder)));
}

#[test]
fn a_thousand_alternating_polls_do_not_grow_the_trace() {
    let poll = |rounds: u64| {
        let mut encoder = Encoder::in_memory(MemorySink::default());
        for index in 0..rounds * 1000 {
            let call = encoder.enter(FunctionId(1), 0x4010, &[index % 1000 * 64], || Ticks(index * 50 + 1));
            encoder.exit_failed_poll(call, Ticks(index * 50 + 21));
        }
        let seen = read_now(&mut encoder);
        assert_eq!(seen.iter().map(|call| call.count).sum::<u64>(), rounds * 1000);
        assert_eq!(seen.iter().map(|call| call.span.1).max(), Some((rounds * 1000 - 1) * 50 + 21));
        bytes_written(&mut encoder)
    };
    assert_eq!(poll(2), poll(500));
}

#[test]
fn a_record_of_a_later_kind_is_skipped() {
    let mut encoder = Encoder::in_memory(MemorySink::default());
    let call = encoder.enter(FunctionId(1), 0, &[5], || Ticks(1));
    encoder.exit(call, &[], Ticks(2));
    encoder.seal();
    encoder.sink().chunks[0].1.splice(0..0, [40 << 2, 3, 0xff, 0xff, 0xff]);
    assert_eq!(read_now(&mut encoder)[0].args, [5]);
}
