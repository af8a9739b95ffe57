//! A made-up job that is hard enough to read: nonblocking halos, wildcards, sub-communicators, collectives, and a tenth
//! of calls that never repeat.

use std::path::Path;

use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD};

const ROW: u32 = 2;
const ROW_LENGTH: u32 = 4;
const CALLS_PER_STEP: u64 = 20;
const MESSAGES_PER_STEP: u64 = 8;

/// What the job does by design.
pub struct Totals {
    pub calls: u64,
    pub messages: u64,
    pub bytes: u64,
}

impl Totals {
    pub fn are_in_report(&self, json: &str) -> bool {
        let Ok(report) = serde_json::from_str::<serde_json::Value>(json) else { return false };
        let messages = &report["messages"]["mpi"];
        let pairs = messages["pairs"].as_array().into_iter().flatten();
        let bytes: u64 = pairs.filter_map(|pair| pair["bytes"].as_u64()).sum();
        let none_left = ["unmatched_sends", "unmatched_receives", "unknown"].iter().all(|fate| messages[fate] == 0);
        report["calls"] == self.calls && messages["matched"] == self.messages && bytes == self.bytes && none_left
    }
}

/// `ranks` is a multiple of 4.
pub fn write(dir: &Path, ranks: u32, calls: u64) -> Totals {
    write_on(dir, ranks, calls, &|_| Host::default())
}

pub fn write_on(dir: &Path, ranks: u32, calls: u64, host_of: &dyn Fn(u32) -> Host) -> Totals {
    let steps = calls.div_ceil(u64::from(ranks) * CALLS_PER_STEP);
    let bytes = (0..ranks).map(|rank| write_rank(dir, rank, ranks, steps, host_of(rank))).sum();
    let rank_steps = steps * u64::from(ranks);
    Totals { calls: rank_steps * CALLS_PER_STEP, messages: rank_steps * MESSAGES_PER_STEP, bytes }
}

/// Returns the bytes that the rank sends.
fn write_rank(dir: &Path, rank: u32, ranks: u32, steps: u64, host: Host) -> u64 {
    let mut out = RankWriter::create(dir, rank, ranks, host);
    let first_in_row = rank - rank % ROW_LENGTH;
    out.split(ROW, rank, &(first_in_row..first_in_row + ROW_LENGTH).collect::<Vec<_>>());
    let world = |offset: i64, tag, bytes| Message {
        comm: WORLD,
        peer: (i64::from(rank) + offset).rem_euclid(ranks.into()),
        tag,
        bytes,
    };
    let row = |offset: i64| Message {
        comm: ROW,
        peer: (i64::from(rank) + offset).rem_euclid(ROW_LENGTH.into()),
        tag: 9,
        bytes: 64,
    };
    let halos = || (0..).zip([1, -1, 4, -4, 16, -16]).map(|(tag, offset)| (tag, offset, 1024 << (tag / 2)));
    let (mut sent, home) = (0, out.buffer);
    for step in 0..steps {
        out.call_ns = 80 + (step * 31 + u64::from(rank) * 17) % 400;
        out.time = step * 30_000;
        let mut requests = Vec::new();
        for (tag, offset, bytes) in halos() {
            (out.site, out.buffer) = (0x1000 + 16 * tag as u64, home + 0x10000 * tag as u64);
            let (arrives, handle) = (world(-offset, tag, bytes), 0x5500_0000 + 0x200 * tag as u64);
            out.irecv(arrives, handle);
            out.buffer += 0x8000;
            out.isend(world(offset, tag, bytes), handle + 0x100);
            requests.extend([(handle, Some(arrives)), (handle + 0x100, None)]);
            sent += bytes;
        }
        out.time = step * 30_000 + 10_000;
        out.waitall(&requests);

        out.irecv(Message { peer: ANY, tag: ANY, ..row(0) }, 0x5600_0000);
        out.buffer += 0x8000;
        out.send(row(1));
        out.time = step * 30_000 + 14_000;
        out.waitall(&[(0x5600_0000, Some(row(-1)))]);

        let (tag, bytes) = (100 + step as i64, 8 + step % 5000);
        out.buffer = home + step * 8;
        out.send(world(2, tag, bytes));
        out.time = step * 30_000 + 18_000;
        out.recv(world(-2, tag, bytes), world(-2, tag, bytes));
        sent += 64 + bytes;

        out.buffer = home;
        out.bcast(ROW, 256, 0);
        out.allreduce(WORLD, 8);
    }
    out.finish();
    sent
}
