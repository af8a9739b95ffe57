//! Plays a made-up job by the rules of MPI, writes its trace, and keeps its own account of waits and of the critical path.

use std::{collections::BTreeMap, path::Path};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};

/// The time in a call after all that it needs has come.
pub const TRANSFER_NS: u64 = 300;

pub struct Simulator {
    pub ranks: Vec<RankWriter>,
    /// By kind, waiter and cause.
    pub waits: BTreeMap<(&'static str, usize, usize), u64>,
    /// For each rank, when each of its waits ended, and for whom it was.
    waited_for: Vec<Vec<(u64, usize)>>,
    pub bytes: u64,
    /// What a message from one rank to another takes more than others.
    pub slowness: fn(usize, usize) -> u64,
}

impl Simulator {
    /// On one host. All ranks begin with a barrier.
    pub fn new(dir: &Path, size: usize) -> Self {
        let mut job = Self::on_hosts(dir, size, |_| Host::default());
        job.barrier();
        job
    }

    pub fn on_hosts(dir: &Path, size: usize, host: impl Fn(u32) -> Host) -> Self {
        let ranks = (0..size as u32).map(|rank| RankWriter::create(dir, rank, size as u32, host(rank))).collect();

        Self { ranks, waits: BTreeMap::new(), waited_for: vec![Vec::new(); size], bytes: 8, slowness: |_, _| 0 }
    }

    /// Each rank computes for so long, and its next calls come from `site`.
    pub fn compute(&mut self, site: u64, mut nanos: impl FnMut(usize) -> u64) {
        for (rank, writer) in self.ranks.iter_mut().enumerate() {
            (writer.time, writer.site) = (writer.time + nanos(rank), site);
        }
    }

    fn arrival(&self, rank: usize) -> (u64, usize) {
        (self.ranks[rank].time, rank)
    }

    /// Makes the rank's next call last until its cause has come.
    fn depend_on(&mut self, rank: usize, kind: &'static str, (time, cause): (u64, usize)) {
        let waited = time.saturating_sub(self.ranks[rank].time);
        self.ranks[rank].call_ns = waited + TRANSFER_NS;
        if waited > 0 {
            *self.waits.entry((kind, rank, cause)).or_default() += waited;
            self.waited_for[rank].push((time, cause));
        }
    }

    fn end(&self, peer: usize) -> Message {
        Message { comm: WORLD, peer: peer as i64, tag: 0, bytes: self.bytes }
    }

    /// Large ones go by rendezvous.
    pub fn message(&mut self, from: usize, to: usize) {
        let (sent, posted, [to_end, from_end]) =
            (self.arrival(from), self.arrival(to), [to, from].map(|it| self.end(it)));
        self.depend_on(from, "late_receiver", if self.bytes > 1 << 16 { posted } else { sent });
        self.depend_on(to, "late_sender", sent);
        self.ranks[from].send(to_end);
        self.ranks[to].recv(from_end, from_end);
    }

    /// Each rank posts receives from its neighbours in a ring, sends to them, works for `overlap`, and waits for all.
    pub fn halo(&mut self, mut overlap: impl FnMut(usize) -> u64) {
        let size = self.ranks.len();
        let neighbours = |rank: usize| [(rank + 1) % size, (rank + size - 1) % size];
        let mut sent = Vec::new();
        for rank in 0..size {
            let (ends, writer) = (neighbours(rank).map(|peer| self.end(peer)), &mut self.ranks[rank]);
            writer.call_ns = 50;
            (1..).zip(ends).for_each(|(request, end)| writer.irecv(end, request));
            sent.push([writer.time, writer.time + 50]);
            (3..).zip(ends).for_each(|(request, end)| writer.isend(end, request));
            writer.time += overlap(rank);
        }
        for rank in 0..size {
            let [next, before] = neighbours(rank);
            let sends = [(sent[next][1], next), (sent[before][0], before)];
            self.depend_on(
                rank,
                "late_sender",
                sends.into_iter().max_by_key(|&(time, cause)| (time, size - cause)).unwrap(),
            );
            let slow =
                sends.map(|(time, from)| time + (self.slowness)(from, rank) + TRANSFER_NS).into_iter().max().unwrap();
            let (ends, writer) = (neighbours(rank).map(|peer| self.end(peer)), &mut self.ranks[rank]);
            writer.call_ns = writer.call_ns.max(slow.saturating_sub(writer.time));
            writer.waitall(&[(1, Some(ends[0])), (2, Some(ends[1])), (3, None), (4, None)]);
        }
    }

    /// `cause` gets a rank and the last to arrive, and says whom that rank needs.
    fn collective(
        &mut self,
        kind: &'static str,
        cause: impl Fn(usize, usize) -> usize,
        call: impl Fn(&mut RankWriter),
    ) {
        let arrivals: Vec<_> = (0..self.ranks.len()).map(|rank| self.arrival(rank)).collect();
        let last = arrivals.iter().max().unwrap().1;
        (0..arrivals.len()).for_each(|rank| self.depend_on(rank, kind, arrivals[cause(rank, last)]));
        self.ranks.iter_mut().for_each(call);
    }

    pub fn barrier(&mut self) {
        self.collective("wait_at_collective", |_, last| last, |writer| writer.barrier(WORLD));
    }

    pub fn allreduce(&mut self) {
        self.collective("wait_at_collective", |_, last| last, |writer| writer.allreduce(WORLD, 8));
    }

    pub fn bcast(&mut self, root: usize) {
        self.collective("late_broadcast", |_, _| root, |writer| writer.bcast(WORLD, 8, root as u32));
    }

    pub fn reduce(&mut self, root: usize) {
        let cause = |rank, last| if rank == root { last } else { rank };
        self.collective("early_reduce", cause, |writer| writer.reduce(WORLD, 8, root as u32));
    }

    /// Returns the critical path: each leg's rank, start and end.
    pub fn finish(&mut self) -> Vec<(usize, u64, u64)> {
        let (mut end, mut rank) = (0..self.ranks.len()).map(|rank| self.arrival(rank)).max().unwrap();
        self.ranks.drain(..).for_each(RankWriter::finish);
        let mut path = Vec::new();
        while let Some(&(time, cause)) =
            self.waited_for[rank][..self.waited_for[rank].partition_point(|it| it.0 < end)].last()
        {
            path.push((rank, time, end));
            (rank, end) = (cause, time);
        }
        path.into_iter().chain([(rank, 0, end)]).rev().collect()
    }
}
