//! Writes samples as Perfetto's own, so that its flame graph shows them.

use rustc_hash::FxHashMap;

use super::{Output, Selection, Sequence};
use crate::{
    job::{Job, Member, Nanos, Span},
    units::sum,
};

/// Perfetto counts samples, so each must stand for the same time. That is at least this.
const MIN_PERIOD_NS: u64 = 10_000_000;
const MAX_SAMPLES: u64 = 1 << 20;

pub(crate) fn write_samples(job: &Job, selection: &Selection, output: &Output) {
    let is_chosen =
        |it: &&Member| selection.ranks[it.rank.0 as usize] && it.is_first() && !it.trace.sample_blocks.is_empty();
    let members = || job.members.iter().filter(is_chosen);
    let whole_ns = sum(members().map(|it| selection.window.length().saturating_mul(it.trace.locations.len() as u64)));
    let period_ns = (whole_ns / selection.max_waits.clamp(1, MAX_SAMPLES)).max(MIN_PERIOD_NS);
    // Real ids repeat across hosts. A rank's first thread has the id of its process.
    let mut other_threads = job.size + 1..;
    for member in members() {
        let (mut out, pid, mut callstacks) = (Sequence::new(output, 0), member.rank.0 + 1, FxHashMap::default());
        // Perfetto would cut the name at a space.
        out.name_process(pid, format!("rank-{}", member.rank.0));
        let blocks = member.trace.sample_blocks.chunk_by(|one, next| one.header.location == next.header.location);
        for (blocks, tid) in blocks.zip([pid].into_iter().chain(&mut other_threads)) {
            let span_of = |begin, end| Span { begin: member.clock.time(begin), end: member.clock.time(end) };
            let blocks = blocks.iter().filter(|it| selection.overlaps(span_of(it.header.begin, it.header.end)));
            let mut unshown_ns = period_ns / 2;
            for samples in blocks.filter_map(|block| block.read()) {
                for sample in &samples.stacks {
                    unshown_ns += 1000 * u64::from(sample.weight_us);
                    let (count, end) = ((unshown_ns / period_ns).min(MAX_SAMPLES), member.clock.time(sample.at));
                    unshown_ns %= period_ns;
                    let times = (0..count).rev().map(|back| Nanos(end.0.saturating_sub_unsigned(back * period_ns)));
                    for time in times.filter(|&time| (selection.window.begin..=selection.window.end).contains(&time)) {
                        let callstack = *callstacks
                            .entry(member.identity_of(samples.frames_of(sample)))
                            .or_insert_with(|| out.intern_callstack(&job.stack(member, samples.frames_of(sample))));
                        out.sample(time, pid, tid, callstack);
                    }
                }
            }
        }
        out.flush();
    }
}
