//! A window that is read from checkpoints has the events that reading every round gives it.

use std::{io::Read, path::PathBuf};

use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD};
use flate2::read::GzDecoder;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;

use super::{proto::field, *};
use crate::Trace;

/// Each field's number, with its value or its bytes.
fn fields(mut bytes: &[u8]) -> Vec<(u32, u64, &[u8])> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, kind) = decode_key(&mut bytes).unwrap();
        let value = if kind == WireType::SixtyFourBit { 8 } else { decode_varint(&mut bytes).unwrap() };
        let length = if kind == WireType::Varint { 0 } else { value as usize };
        fields.push((number, value, bytes.split_off(..length).unwrap()));
    }
    fields
}

/// Its time, with its type, track, counter and arrows.
type Event = (u64, Vec<(u32, u64, Vec<u8>)>);

fn events(export: &mut Export, excerpt: &Excerpt) -> Vec<Event> {
    let (mut file, mut bytes, selection) = (tempfile::tempfile().unwrap(), Vec::new(), export.every_call.clone());
    export.write(&mut file, &selection, Some(excerpt)).unwrap();
    file.rewind().and_then(|()| GzDecoder::new(file).read_to_end(&mut bytes)).unwrap();
    let (mut clocks, mut events) = (FxHashMap::<u64, u64>::default(), Vec::new());
    for packet in fields(&bytes).into_iter().map(|(.., packet)| fields(packet)) {
        let find = |number| packet.iter().find(|it| it.0 == number);
        let Some(((_, time, _), (.., event))) = find(field::TIMESTAMP).zip(find(field::TRACK_EVENT)) else { continue };
        let clock = clocks.entry(find(field::SEQUENCE_ID).unwrap().1).or_default();
        *clock += find(field::CLOCK_ID).map_or(*time, |_| 0);
        let kept = [field::EVENT_TYPE, field::TRACK, field::COUNTER_VALUE, field::FLOW, field::TERMINATING_FLOW];
        let event = fields(event).into_iter().filter(|it| kept.contains(&it.0)).map(|it| (it.0, it.1, it.2.to_vec()));
        events.push((find(field::CLOCK_ID).map_or(*clock, |_| *time), event.collect()));
    }
    events.sort();
    events
}

/// Gives the least share of the rounds that a window needed.
fn compare_windows(trace: PathBuf) -> f64 {
    let job = &Job::load(
        Trace { uses_index: false, ..Trace::open(std::slice::from_ref(&trace)).unwrap() },
        Some(1),
        &|_, _| {},
    )
    .unwrap();
    let (answers, progress) = (&mut Answers::default(), &|_, _| {});
    let first = pass::replay(job, Reading::Whole { answers, makes_checkpoints: true }, Slices::None, progress);
    let (mut checkpoints, mut least) = (first.unwrap().checkpoints.unwrap(), 1f64);
    let rounds = |excerpt: &Excerpt| excerpt.stretches.iter().map(|it| it.rounds).sum::<u64>() as f64;
    let everything = checkpoints.excerpt(Span::ALL).unwrap();
    assert!(everything.stretches.len() == 1 && everything.stretches[0].start.is_none());
    let options =
        &PerfettoOptions { ranks: &|_| true, window: Window::Last(Duration::ZERO), max_slices: None, max_bytes: None };
    // Most of a short job's time is its start, so the windows go by the legs of its critical path too.
    let legs = everything.legs.iter().step_by(everything.legs.len() / 8 + 1).map(|&(_, leg)| leg);
    let tenths = (0..10).map(|tenth| [tenth, tenth + 1].map(|it| Nanos(job.end().0 * it / 10)));
    for window in tenths.map(|[begin, end]| Span { begin, end }).chain(legs) {
        let every_call = Selection::of_every_call((0..job.size).map(|_| true).collect(), window);
        let (export, excerpt) =
            (&mut Export { job, options, answers, every_call, progress }, checkpoints.excerpt(window).unwrap());
        let (found, expected) = (events(export, &excerpt), events(export, &everything));
        let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert!(found == expected, "{trace:?} in {window:?}: {} of {}, {difference:?}", found.len(), expected.len());
        least = least.min(rounds(&excerpt) / rounds(&everything));
    }
    least
}

#[test]
fn real_traces() {
    for name in ["version-1", "version-1-ucx", "version-1-gpu", "version-2", "version-2-samples"] {
        compare_windows(format!("{}/../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR")).into());
    }
}

#[test]
fn requests_and_calls_that_last_the_whole_run() {
    let (dir, steps) = (tempfile::tempdir().unwrap(), 400);
    let message = |peer, tag| Message { comm: WORLD, peer, tag, bytes: 64 + tag as u64 };
    for rank in 0..3 {
        let (mut out, other) = (RankWriter::create(dir.path(), rank, 3, Host::default()), i64::from(rank ^ 1));
        if rank == 2 {
            out.call_ns = (steps + 1) * 100_000;
            out.recv(message(0, 7), message(0, 7));
            out.finish();
            continue;
        }
        out.irecv(message(other, 9), 1);
        for step in 0..steps {
            (out.time, out.call_ns) = (step * 100_000 + if step % 2 == u64::from(rank) { 60_000 } else { 1000 }, 100);
            out.irecv(Message { peer: ANY, ..message(other, 1) }, 2);
            out.isend(message(other, 1), 3);
            out.call_ns = step * 100_000 + 70_000 - out.time;
            out.waitall(&[(2, Some(message(other, 1))), (3, None)]);
            (step % 37 == 0).then(|| out.seal());
        }
        (out.time, out.call_ns) = (steps * 100_000, 100);
        out.send(message(other, 9));
        (rank == 0).then(|| out.send(message(2, 7)));
        out.waitall(&[(1, Some(message(other, 9)))]);
        out.finish();
    }
    let least = compare_windows(dir.path().into());
    assert!(least < 0.35, "{least}");
}
