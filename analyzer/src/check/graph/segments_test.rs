//! A trace that is checked in segments has the faults that were put in it, each counted once, and no others.

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};

use super::*;
use crate::Trace;

const STEPS: u64 = 3000;

/// In every hundredth step, rank 0 sends from the buffer that it is receiving into. In the last, both ranks send first.
fn write_job(dir: &std::path::Path) {
    for rank in 0..2 {
        let mut out = RankWriter::create(dir, rank, 2, Host::default());
        let (home, message) = (out.buffer, |tag| Message { comm: WORLD, peer: (rank ^ 1).into(), tag, bytes: 64 });
        for step in 0..STEPS {
            (out.time, out.site, out.buffer) = (step * 100_000, 0x1000, home);
            out.irecv(message(1), 1);
            (out.site, out.buffer) = (0x2000, if rank == 0 && step % 100 == 50 { home } else { home + 0x1000 });
            out.isend(message(1), 2);
            out.time += 10_000;
            out.waitall(&[(1, Some(message(1))), (2, None)]);
            out.allreduce(WORLD, 8);
        }
        out.site = 0x3000;
        out.send(message(2));
        out.recv(message(2), message(2));
        out.finish();
    }
}

#[test]
fn segments_of_any_length_find_the_same() {
    let dir = tempfile::tempdir().unwrap();
    write_job(dir.path());
    let job = Job::load(Trace::open(&[dir.path().into()]).unwrap(), None, &|_, _| {}).unwrap();
    let checks = [1 << 20, 1000, 100].map(|half_overlap| {
        let mut check = Check::new();
        check_in_segments(&job, true, half_overlap, &|_, _| {}, &mut check);
        let check = check.sorted();
        let [conflict, deadlock] = &check.findings[..] else { panic!("{} findings", check.findings.len()) };
        assert!(conflict.kind == Kind::MemoryConflict && conflict.message.contains("happens 30 times, on rank 0"));
        assert!(deadlock.kind == Kind::PotentialDeadlock && deadlock.time.0 as u64 > (STEPS - 2) * 100_000);
        let messages = check.coverage.iter().find(|it| it.kind == Kind::PotentialDeadlock).unwrap();
        assert_eq!((messages.checked, messages.skipped), (2 * STEPS + 2, 0));
        serde_json::to_string(&check).unwrap()
    });
    assert!(checks.iter().all(|check| *check == checks[0]), "{checks:#?}");
}
