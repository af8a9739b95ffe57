//! A thread's samples that have yet to be written. A thread that makes no calls writes ever more seldom, and keeps ever
//! fewer of its samples, so that a job which hangs does not fill its trace.

use std::ops::Range;

use commtrace_format::{
    ClockSample, LocationId, PathTree, Reason, Samples, SamplesHeader, Site, StackSample, Ticks, TimeUse,
};

use super::{SECOND_NS, SampleSink};
use crate::sys::task::Task;

/// With more, every other one is given up.
const MAX_STACKS: usize = 512;
const MAX_USES: usize = 1 << 15;
/// A thread that makes calls writes after this part of its age, within these limits. Longer batches share more frames.
const PARTS_OF_AGE: u64 = 16;
const PERIODS_NS: [u64; 2] = [SECOND_NS / 2, 10 * SECOND_NS];
/// Fewer bytes of calls are those of a loop of polls.
const MIN_BYTES_OF_CALLS: u64 = 1024;

pub struct Batch {
    begin: Ticks,
    began_ns: u64,
    started_ns: u64,
    /// How far the buffer had come when calls last led to a write, and when that was.
    position: u64,
    called_at_ns: u64,
    stacks: Vec<(StackSample, Vec<Site>)>,
    /// One sample is kept of each so many, and stands for them all.
    stride: u32,
    /// The count and the weight of those since the last that was kept.
    passed: (u32, u32),
    uses: Vec<(Ticks, TimeUse)>,
    pub has_all_uses: bool,
}

impl Batch {
    pub fn new(begin: Ticks, now: ClockSample, position: u64) -> Self {
        let [began_ns, started_ns, called_at_ns] = [now.monotonic_ns; _];
        let (stacks, passed, uses) = Default::default();
        Self {
            begin,
            began_ns,
            started_ns,
            position,
            called_at_ns,
            stacks,
            stride: 1,
            passed,
            uses,
            has_all_uses: true,
        }
    }

    pub fn add_stack(&mut self, at: Ticks, weight_ns: u64, reason: Reason, frames: &[Site]) {
        self.passed = (self.passed.0 + 1, self.passed.1.saturating_add((weight_ns / 1000) as u32));
        if self.passed.0 < self.stride {
            return;
        }
        let (_, weight_us) = std::mem::take(&mut self.passed);
        self.stacks.push((StackSample { at, weight_us, reason, path: 0 }, frames.into()));
        if self.stacks.len() == MAX_STACKS {
            let merge = |[(first, _), (second, frames)]: &mut [(StackSample, Vec<Site>); 2]| {
                let weight_us = first.weight_us.saturating_add(second.weight_us);
                (StackSample { weight_us, ..*second }, std::mem::take(frames))
            };
            self.stacks = self.stacks.as_chunks_mut().0.iter_mut().map(merge).collect();
            self.stride = self.stride.saturating_mul(2);
        }
    }

    pub fn add_use(&mut self, interval: &Range<Ticks>, reason: Reason, time_ns: u64) {
        let mut new = TimeUse { end: interval.end, time_us: time_ns / 1000, reason };
        // A loop of polls gives one reading after another, of an interval that grows.
        let same = self
            .uses
            .iter()
            .rev()
            .take_while(|(start, _)| *start == interval.start)
            .position(|it| it.1.reason == reason);
        new.time_us += same.map_or(0, |back| self.uses.remove(self.uses.len() - 1 - back).1.time_us);
        self.has_all_uses &= self.uses.len() < MAX_USES;
        self.uses.extend(self.has_all_uses.then_some((interval.start, new)));
    }

    fn has_calls(&self, position: u64) -> bool {
        position.saturating_sub(self.position) >= MIN_BYTES_OF_CALLS
    }

    pub fn is_due(&self, now: ClockSample, position: u64) -> bool {
        let usual_ns = ((self.began_ns - self.started_ns) / PARTS_OF_AGE).clamp(PERIODS_NS[0], PERIODS_NS[1]);
        let quiet_ns = if self.has_calls(position) { 0 } else { self.began_ns - self.called_at_ns };
        now.monotonic_ns - self.began_ns >= usual_ns.max(quiet_ns) || self.uses.len() > MAX_USES / 2
    }

    pub fn write(
        &mut self,
        location: LocationId,
        task: Task,
        now: ClockSample,
        position: u64,
        sink: &mut impl SampleSink,
    ) {
        let mut next = Self { started_ns: self.started_ns, ..Self::new(now.ticks, now, position) };
        if !self.has_calls(position) {
            (next.position, next.called_at_ns) = (self.position, self.called_at_ns);
        }
        let (Self { begin, stacks, uses, has_all_uses, .. }, mut tree) =
            (std::mem::replace(self, next), PathTree::default());
        let stacks =
            stacks.into_iter().map(|(sample, frames)| StackSample { path: tree.add(&frames), ..sample }).collect();
        let uses = Vec::from_iter(uses.into_iter().map(|(_, it)| it));
        let cpus = if uses.iter().any(|it| it.reason == Reason::Descheduled) { task.few_cpus() } else { Vec::new() };
        let samples = Samples { frames: tree.nodes, stacks, uses, has_all_uses, cpus };
        sink.append(SamplesHeader { location, begin, end: now.ticks }, samples);
    }
}

#[cfg(test)]
mod tests {
    use commtrace_format::{ModuleId, SamplingRefusal};

    use super::*;

    impl SampleSink for Vec<Samples> {
        fn locate(&mut self, _: usize) -> Site {
            unreachable!()
        }

        fn append(&mut self, _: SamplesHeader, samples: Samples) {
            self.push(samples);
        }

        fn note_refusal(&mut self, _: SamplingRefusal) {}
    }

    #[test]
    fn a_day_without_calls_gives_few_samples_that_stand_for_all_of_it() {
        const DAY: u64 = 86_400;
        let at = |second| ClockSample { monotonic_ns: second * SECOND_NS, ..crate::sys::clock::sample() };
        let (mut batch, mut written) = (Batch::new(at(0).ticks, at(0), 0), Vec::<Samples>::new());
        for now in (1..=DAY).map(at) {
            batch.add_stack(now.ticks, SECOND_NS, Reason::Sleeping, &[Site { module: ModuleId(1), offset: 64 }]);
            if batch.is_due(now, 0) || now.monotonic_ns == DAY * SECOND_NS {
                batch.write(LocationId(0), Task::current(), now, 0, &mut written);
            }
        }
        let stacks = || written.iter().flat_map(|it| &it.stacks);
        assert!(written.len() <= 20 && stacks().count() <= 20 * MAX_STACKS, "{} blocks", written.len());
        let seconds = stacks().map(|it| u64::from(it.weight_us)).sum::<u64>() / 1_000_000;
        assert!(seconds >= DAY - DAY / 100, "{seconds} s");
    }
}
