//! Gathers what the job's traffic says about its clocks: nothing arrives before it was sent.

use commtrace_format::Layer;
use rustc_hash::FxHashMap;

use super::{MessageSink, replay};
use crate::{
    error::Error,
    job::{Alignment, Evidence, GroupIndex, Job, Nanos, Parts, Progress, Rank, solve},
    ops::{End, Rendezvous},
    trace::Trace,
};

const INDEX_NAME: &str = "clocks";
/// Collectives that wait for a member that is not in the trace are forgotten at this many.
const MAX_OPEN_RENDEZVOUS: usize = 1 << 18;

struct Collector<'a> {
    job: &'a Job,
    evidence: Evidence,
    /// The first part seen of each collective, and how many have been.
    open: FxHashMap<(GroupIndex, u64), (Rendezvous, u32)>,
}

impl Collector<'_> {
    fn precedes(&mut self, (from, sent): (Rank, Nanos), (to, arrived): (Rank, Nanos)) {
        if let (Some(from), Some(to)) = (self.job.member(from), self.job.member(to)) {
            self.evidence.add(from.domain, sent, to.domain, arrived);
        }
    }
}

impl MessageSink for Collector<'_> {
    const ALIGNS_CLOCKS: bool = true;

    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        if !layer.enqueues() {
            self.precedes((from, send.call.begin), (to, receive.call.end));
        }
    }

    fn rendezvous(&mut self, part: &Rendezvous) {
        if self.open.len() == MAX_OPEN_RENDEZVOUS {
            self.open.clear();
        }
        let (first, seen) = self.open.entry((part.group, part.number)).or_insert((*part, 0));
        *seen += 1;
        let first = *first;
        if *seen >= part.size {
            self.open.remove(&(part.group, part.number));
        }
        self.precedes((first.rank, first.span.begin), (part.rank, part.span.end));
        self.precedes((part.rank, part.span.begin), (first.rank, first.span.end));
    }
}

impl Job {
    /// Takes attempt number `attempt`, or by default the last that failed, or else the last. With more than one clock
    /// it reads the whole trace once, to align them.
    pub fn load(trace: Trace, attempt: Option<usize>, progress: Progress) -> Result<Self, Error> {
        let mut job = Self::assemble(trace, attempt)?;
        let domains = job.members.iter().map(|member| member.domain + 1).max().unwrap_or(0);
        let alignment = (domains > 1).then(|| job.read_index(INDEX_NAME)).flatten();
        job.correct_clocks(alignment.unwrap_or_else(|| align(&job, domains, progress)));
        Ok(job)
    }
}

fn align(job: &Job, domains: usize, progress: Progress) -> Alignment {
    let mut evidence = Evidence::default();
    if domains > 1 {
        let new_collector = || Collector { job, evidence: Evidence::default(), open: FxHashMap::default() };
        replay(job, progress, |_| (), new_collector).sinks.into_iter().for_each(|sink| evidence.merge(sink.evidence));
        job.team.allgather(std::mem::take(&mut evidence)).into_iter().for_each(|part| evidence.merge(part));
    }
    let (corrections, uncertainty) = solve(evidence, domains);
    let alignment = Alignment { corrections, uncertainty_ns: uncertainty.map(|nanos| nanos.ceil() as u64) };
    (domains > 1).then(|| job.write_index(INDEX_NAME, &alignment, &mut Parts::default()));
    alignment
}
