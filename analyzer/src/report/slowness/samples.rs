//! Reads each location's samples as the study of waits comes to their time.

use std::collections::VecDeque;

use commtrace_format::{MEASURED_INTERVAL, Reason, Site};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Job, Member, Nanos, Span, StackFrame},
    saved::{Saved, saved_fields},
    trace::SampleBlock,
    waits::{LocationIndex, Locations},
};

/// What happened just before a block's end may be in the next block.
const SLACK_NS: u64 = 10_000_000;

pub(crate) type StackIndex = usize;

/// A sample of a stack, or without one, time that did not go to computing.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub time: Nanos,
    pub length_ns: u64,
    pub reason: Reason,
    pub stack: Option<StackIndex>,
}

/// Each stack that was sampled, with its time over all ranks.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Stacks {
    indices: FxHashMap<u64, StackIndex>,
    pub all: Vec<(Vec<StackFrame>, u64)>,
}

pub(crate) struct LocationSamples<'a> {
    member: &'a Member,
    blocks: &'a [SampleBlock],
    blocks_read: usize,
    read_until: Nanos,
    /// In the order of their times.
    observations: VecDeque<Observation>,
    /// The periods in which all long intervals were measured.
    measured: VecDeque<Span>,
    min_measured_ns: u64,
    /// It is a device, which has its script's samples. They tell why its work came late only where they have a task, since
    /// the script may otherwise be far ahead of it.
    is_device: bool,
    /// Those on which it may run, if it has waited for one and they are few.
    pub cpus: Vec<u32>,
}

pub(crate) struct JobSamples<'a> {
    job: &'a Job,
    /// `None` for a location that has none.
    pub by_location: Vec<Option<Box<LocationSamples<'a>>>>,
    pub stacks: Stacks,
}

impl Saved for LocationSamples<'_> {
    saved_fields! {
        values: blocks_read, read_until, observations, measured, cpus;
        parts:;
        unsaved: member, blocks, min_measured_ns, is_device;
    }
}

impl Saved for JobSamples<'_> {
    saved_fields! {
        values: stacks;
        parts: by_location;
        unsaved: job;
    }
}

impl<'a> JobSamples<'a> {
    pub(crate) fn new(job: &'a Job, locations: &Locations) -> Self {
        let of_location = |index| {
            let location = &locations[LocationIndex(index as u32)];
            let member = job.member(location.rank)?;
            let first_thread =
                member.trace.locations.first().filter(|_| member.trace.has_process_groups()).map(|it| it.id);
            let blocks =
                Some(member.trace.sample_blocks_of(location.thread.or(first_thread)?)).filter(|it| !it.is_empty())?;
            let (observations, measured, cpus) = Default::default();
            let (read_until, min_measured_ns) = (Nanos(-Nanos::LIMIT), member.clock.duration(MEASURED_INTERVAL));
            Some(Box::new(LocationSamples {
                member,
                blocks,
                blocks_read: 0,
                read_until,
                observations,
                measured,
                min_measured_ns,
                is_device: location.thread.is_none(),
                cpus,
            }))
        };
        Self { job, by_location: (0..locations.count()).map(of_location).collect(), stacks: Stacks::default() }
    }

    #[inline]
    pub(crate) fn has(&self, location: LocationIndex) -> bool {
        self.by_location[location.index()].is_some()
    }

    /// Reads up to the span's end, and forgets what came before its beginning.
    pub(crate) fn over(&mut self, location: LocationIndex, span: Span) -> Option<&LocationSamples<'a>> {
        let own = self.by_location[location.index()].as_deref_mut()?;
        while own.read_until < span.end.plus(SLACK_NS)
            && let Some(block) = own.blocks.get(own.blocks_read)
        {
            own.blocks_read += 1;
            own.read_until = own.member.clock.time(block.header.end);
            if own.read_until >= span.begin {
                own.read(block, self.job, &mut self.stacks);
            }
        }
        while own.observations.pop_front_if(|it| it.time < span.begin).is_some() {}
        while own.measured.pop_front_if(|it| it.end < span.begin).is_some() {}
        Some(own)
    }
}

impl LocationSamples<'_> {
    fn read(&mut self, block: &SampleBlock, job: &Job, stacks: &mut Stacks) {
        let (Some(samples), member) = (block.read(), self.member) else { return };
        let mut indices = FxHashMap::default();
        for sample in &samples.stacks {
            let stack = *indices
                .entry(sample.path)
                .or_insert_with(|| stacks.index(job, member, samples.frames_of(sample).collect()));
            let (time, length_ns) = (member.clock.time(sample.at), 1000 * u64::from(sample.weight_us));
            if self.is_device && stacks.all[stack].0.iter().all(|it| it.task.is_none()) {
                continue;
            }
            stacks.all[stack].1 = stacks.all[stack].1.saturating_add(length_ns);
            self.observations.push_back(Observation { time, length_ns, reason: sample.reason, stack: Some(stack) });
        }
        if self.is_device {
            return;
        }
        self.observations.extend(samples.uses.iter().map(|it| Observation {
            time: member.clock.time(it.end),
            length_ns: it.time_us.saturating_mul(1000),
            reason: it.reason,
            stack: None,
        }));
        self.observations.make_contiguous().sort_by_key(|it| it.time);
        let span = Span { begin: member.clock.time(block.header.begin), end: self.read_until };
        self.measured.extend(samples.has_all_uses.then_some(span));
        if !samples.cpus.is_empty() {
            self.cpus = samples.cpus;
        }
    }

    /// Those after the span's beginning, up to its end.
    pub(crate) fn within(&self, span: Span) -> impl Iterator<Item = &Observation> {
        let first = self.observations.partition_point(|it| it.time <= span.begin);
        self.observations.range(first..).take_while(move |it| it.time <= span.end)
    }

    /// Whether all of the span that has no observation went to computing.
    pub(crate) fn has_measured(&self, span: Span) -> bool {
        span.length() >= self.min_measured_ns && self.measured.iter().any(|it| (it.begin..=it.end).contains(&span.end))
    }
}

impl Stacks {
    fn index(&mut self, job: &Job, member: &Member, sites: Vec<Site>) -> StackIndex {
        *self.indices.entry(member.identity_of(sites.iter().copied())).or_insert_with(|| {
            self.all.push((job.stack(member, sites.into_iter()), 0));
            self.all.len() - 1
        })
    }
}
