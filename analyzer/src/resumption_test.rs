//! Reading a running job again gives the answers that reading all of it gives, and starts where the last reading stood.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD};
use fastrand::Rng;

use crate::{
    Job, Report, Trace,
    check::{Check, Depth},
};

const STEP_NS: u64 = 1_000_000;

/// The first steps of a ring in which the late rank changes. Rank 0 has entered one more receive. One request stays open.
fn write_job(dir: &Path, seed: u64, steps: u64) {
    let size = Rng::with_seed(seed).u32(2..6);
    for rank in 0..size {
        let (mut out, mut random) = (RankWriter::create(dir, rank, size, Host::default()), Rng::with_seed(seed));
        let message = |offset: u32, tag| Message { comm: WORLD, peer: ((rank + offset) % size).into(), tag, bytes: 64 };
        out.irecv(message(1, 9), 1);
        for step in 0..steps {
            let (late, delay, seals) = (random.u32(..size), random.u64(200_000..600_000), random.u8(..40) == 0);
            let start = |rank| step * STEP_NS + if rank == late { delay } else { 100_000 };
            (out.time, out.call_ns, out.site) = (start(rank), 2000, 0x1000 + step % 3 * 16);
            out.irecv(Message { peer: ANY, ..message(0, 0) }, 2);
            out.send(message(1, 0));
            out.call_ns = (start((rank + size - 1) % size) + 10_000).saturating_sub(out.time).max(2000);
            out.waitall(&[(2, Some(message(size - 1, 0)))]);
            out.call_ns = step * STEP_NS + 700_000 - out.time;
            (step % 4 == 0).then(|| out.allreduce(WORLD, 8));
            seals.then(|| out.seal());
        }
        out.hangs = true;
        (rank == 0).then(|| out.recv(message(1, 5), message(1, 5)));
        out.kill();
    }
}

/// With the share of the calls that each of the two did not read.
fn answers(dir: &Path, uses_index: bool) -> ([String; 2], [f64; 2]) {
    let job = Job::load(Trace { uses_index, ..Trace::open(&[dir.into()]).unwrap() }, None, &|_, _| {}).unwrap();
    job.was_over.set(false).unwrap();
    let firsts = [const { AtomicU64::new(u64::MAX) }; 2];
    let check = Check::of(&job, Depth::Calls, &|done, _| _ = firsts[0].fetch_min(done, Ordering::Relaxed));
    let report = Report::of(&job, &|done, _| _ = firsts[1].fetch_min(done, Ordering::Relaxed));
    let answers = [serde_json::to_string_pretty(&check).unwrap(), serde_json::to_string_pretty(&report).unwrap()];
    (answers, firsts.map(|first| first.into_inner() as f64 / job.calls() as f64))
}

#[test]
fn a_growing_trace_is_read_from_where_it_ended() {
    for seed in 0..12 {
        let (dir, mut before) = (tempfile::tempdir().unwrap(), 0);
        // The run's length passes a power of two before the last, and another job takes its place at the end.
        for (seed, steps, resumes) in [
            (seed, 280, false),
            (seed, 330, true),
            (seed, 330, true),
            (seed, 500, true),
            (seed, 600, false),
            (seed + 12, 600, false),
        ] {
            std::fs::read_dir(&dir)
                .unwrap()
                .map(|it| it.unwrap().path())
                .filter(|it| it.extension().unwrap() != "cindex")
                .for_each(|file| std::fs::remove_file(file).unwrap());
            write_job(dir.path(), seed, steps);
            let ((found, skipped), (expected, _)) = (answers(dir.path(), true), answers(dir.path(), false));
            for (found, expected) in found.iter().zip(&expected) {
                let difference = found.lines().zip(expected.lines()).enumerate().find(|(_, (one, other))| one != other);
                assert!(found == expected, "seed {seed}, {steps} steps: {difference:?}");
            }
            let share = if resumes { before as f64 / steps as f64 } else { 0.0 };
            assert!(skipped.iter().all(|it| (it - share).abs() < 0.1), "seed {seed}, {steps} steps: {skipped:?}");
            before = steps;
        }
    }
}
