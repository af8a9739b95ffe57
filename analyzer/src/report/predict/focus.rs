//! How much of the computing before each place lies in a region or a function of a given name.

use std::collections::VecDeque;

use commtrace_format::LocationId;
use rustc_hash::FxHashMap;

use crate::{
    error::Error,
    job::{Job, Member, Nanos},
    ops::{CallView, Observer, Origin, Region},
    units::{share, short_name},
    waits::{LocationIndex, PlaceId, Waiting},
};

/// Of the computing before a place: its time inside and in all, by the region's marks and by the samples.
#[derive(Clone, Copy, Default)]
struct Sums {
    in_region_ns: [u64; 2],
    sampled_ns: [u64; 2],
}

#[derive(Default)]
struct Thread {
    until: Option<Nanos>,
    /// How many such regions are open, since when one is without having been counted, and the time in those that have ended.
    depth: u32,
    since: Nanos,
    ended_ns: u64,
    blocks_read: usize,
    /// Each with its time, its weight, and whether it is in the function.
    samples: VecDeque<(Nanos, u64, bool)>,
    /// By the number of the origin that follows.
    sums: FxHashMap<usize, (Origin, Sums)>,
}

pub(super) struct Focus<'a> {
    job: &'a Job,
    member: &'a Member,
    waiting: &'a Waiting<'a>,
    name: &'a str,
    threads: FxHashMap<LocationId, Thread>,
}

impl<'a> Focus<'a> {
    pub(super) fn new(job: &'a Job, member: &'a Member, waiting: &'a Waiting<'a>, name: &'a str) -> Self {
        Self { job, member, waiting, name, threads: FxHashMap::default() }
    }

    fn read_samples(&mut self, location: LocationId, until: Nanos) {
        let Self { job, member, name, .. } = *self;
        let thread = self.threads.entry(location).or_default();
        let is_named = |function: &str| {
            function == name
                || short_name(function) == name
                || function.strip_suffix(name).is_some_and(|it| it.ends_with("::"))
        };
        while thread.samples.back().is_none_or(|it| it.0 < until)
            && let Some(block) = member.trace.sample_blocks_of(location).get(thread.blocks_read)
        {
            thread.blocks_read += 1;
            let (Some(samples), mut known) = (block.read(), FxHashMap::default()) else { continue };
            for sample in &samples.stacks {
                let stack = || job.stack(member, samples.frames_of(sample));
                let is_inside =
                    *known.entry(sample.path).or_insert_with(|| stack().iter().any(|it| is_named(&it.frame.function)));
                thread.samples.push_back((member.clock.time(sample.at), 1000 * u64::from(sample.weight_us), is_inside));
            }
        }
    }
}

impl Observer for Focus<'_> {
    fn call(&mut self, &CallView { ref call, layout, origin, location, span, .. }: &CallView) {
        if call.depth > 0 || layout.is_inner || layout.action == commtrace_format::Action::FileAccess {
            return;
        }
        self.read_samples(location, span.begin);
        let thread = self.threads.entry(location).or_default();
        let (begin, (_, sums)) = (
            thread.until.unwrap_or(span.begin),
            thread.sums.entry(origin.number).or_insert((*origin, Sums::default())),
        );
        let open_ns = if thread.depth > 0 { span.begin.since(thread.since) } else { 0 };
        sums.in_region_ns[0] += (std::mem::take(&mut thread.ended_ns) + open_ns).min(span.begin.since(begin));
        sums.in_region_ns[1] += span.begin.since(begin);
        while let Some((time, weight_ns, is_inside)) = thread.samples.pop_front_if(|it| it.0 <= span.begin) {
            sums.sampled_ns[0] += if is_inside && time >= begin { weight_ns } else { 0 };
            sums.sampled_ns[1] += if time >= begin { weight_ns } else { 0 };
        }
        (thread.until, thread.since) = (Some(span.end), span.end);
    }

    fn region_begins(&mut self, location: LocationId, name: &str, time: Nanos) {
        if name == self.name {
            let thread = self.threads.entry(location).or_default();
            thread.since = if thread.depth == 0 { time } else { thread.since };
            thread.depth += 1;
        }
    }

    fn region(&mut self, region: &Region) {
        if let Some(thread) = self.threads.get_mut(&region.location).filter(|_| region.name == self.name) {
            thread.depth = thread.depth.saturating_sub(1);
            thread.ended_ns += if thread.depth == 0 { region.span.end.since(thread.since) } else { 0 };
        }
    }
}

/// The share of the computing before each place that is saved. A region of that name goes before a function.
pub(super) fn savings(
    ranks: &[Focus],
    name: &str,
    factor: f64,
) -> Result<FxHashMap<(LocationIndex, PlaceId), f64>, Error> {
    let mut all = FxHashMap::<_, [[u64; 2]; 2]>::default();
    for Focus { job, member, waiting, threads, .. } in ranks {
        for (id, index) in
            member.trace.locations.iter().map(|it| it.id).zip(waiting.locations.first_of(member.rank).0..)
        {
            for (origin, sums) in threads.get(&id).into_iter().flat_map(|it| it.sums.values()) {
                let known =
                    all.entry((LocationIndex(index), waiting.places.id(job, member, Some(origin)))).or_default();
                let more = [sums.in_region_ns, sums.sampled_ns];
                known.as_flattened_mut().iter_mut().zip(more.as_flattened()).for_each(|(sum, more)| *sum += more);
            }
        }
    }
    let Some(evidence) = (0..2).find(|&evidence| all.values().any(|it| it[evidence][0] > 0)) else {
        return Err(Error::Unpredictable(format!(
            "no computing lies in a region named {name:?}, and no sample in a function of that name"
        )));
    };
    Ok(all.into_iter().map(|(key, it)| (key, share(it[evidence][0], it[evidence][1]) * (1.0 - 1.0 / factor))).collect())
}
