//! Explains a delay by difference: what the late rank did before a call, less what a punctual rank did before the same call.

use std::collections::BTreeMap;

use commtrace_format::Reason;
use serde::{Deserialize, Serialize};

use super::samples::{LocationSamples, StackIndex};
use crate::{job::Span, units::share};

const REASONS: [Reason; 6] =
    [Reason::Computing, Reason::Sleeping, Reason::Io, Reason::Descheduled, Reason::PageFaults, Reason::Unknown];
/// On a shared core, more work also means more waiting for the core. That counts as the work's, up to this multiple of it.
const MAX_STRETCH: f64 = 3.0;

/// What one location did in some of its segments.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Work {
    length_ns: u64,
    measured_ns: u64,
    /// By reason, without computing.
    uses_ns: [u64; REASONS.len()],
    samples: Vec<(StackIndex, Reason, u64)>,
}

/// How much longer the late ranks were sampled in something than the punctual ones.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Excess {
    pub time_ns: f64,
    variance: f64,
    /// The weight of the late ranks' heaviest sample.
    heaviest_ns: f64,
    /// Of the late ranks, and of the punctual ones.
    samples: [u64; 2],
}

/// Of all the delays of one root cause.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Explanation {
    by_reason_ns: [f64; REASONS.len()],
    sampled: [Excess; REASONS.len()],
    pub by_stack: BTreeMap<StackIndex, Excess>,
}

impl Work {
    pub(crate) fn of(samples: Option<&LocationSamples>, segments: impl Iterator<Item = Span>) -> Self {
        let mut work = Self::default();
        for span in segments {
            work.length_ns += span.length();
            work.measured_ns += if samples.is_some_and(|it| it.has_measured(span)) { span.length() } else { 0 };
            let mut left_ns = span.length();
            for it in samples.into_iter().flat_map(|it| it.within(span)) {
                match it.stack {
                    Some(stack) => work.samples.push((stack, it.reason, it.length_ns)),
                    // It may also cover the wait before this segment.
                    None => {
                        work.uses_ns[it.reason as usize] += it.length_ns.min(left_ns);
                        left_ns = left_ns.saturating_sub(it.length_ns);
                    }
                }
            }
        }
        work
    }

    fn time_ns(&self, reason: Reason) -> f64 {
        match reason {
            Reason::Computing => (self.length_ns - self.uses_ns.iter().sum::<u64>()) as f64,
            _ => self.uses_ns[reason as usize] as f64,
        }
    }

    /// For how long it waited for a core, as a multiple of the time that it computed.
    fn stretch(&self) -> f64 {
        (self.time_ns(Reason::Descheduled) / self.time_ns(Reason::Computing).max(1.0)).min(MAX_STRETCH)
    }

    /// How much longer it spent on each reason than the other.
    fn beyond(&self, other: &Self) -> [f64; REASONS.len()] {
        let mut more_ns = REASONS.map(|reason| (self.time_ns(reason) - other.time_ns(reason)).max(0.0));
        let [computing, descheduled] = [Reason::Computing, Reason::Descheduled].map(|it| it as usize);
        let moved_ns = (more_ns[computing] * self.stretch()).min(more_ns[descheduled]);
        more_ns[computing] += moved_ns;
        more_ns[descheduled] -= moved_ns;
        more_ns
    }
}

impl Excess {
    fn of(time_ns: f64, is_punctual: bool) -> Self {
        let time_ns = if is_punctual { -time_ns } else { time_ns };
        let samples = [!is_punctual, is_punctual].map(u64::from);
        Self { time_ns, variance: time_ns * time_ns, heaviest_ns: time_ns.max(0.0), samples }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.time_ns += other.time_ns;
        self.variance += other.variance;
        self.heaviest_ns = self.heaviest_ns.max(other.heaviest_ns);
        self.samples = [0, 1].map(|side| self.samples[side] + other.samples[side]);
    }

    /// Whether chance is no likely cause of it.
    pub(crate) fn is_significant(&self) -> bool {
        // The first sample after an idle time weighs as much as dozens of others, and its variance would drown them.
        let holds_without = |left_out_ns: f64| {
            self.time_ns - left_out_ns > 2.0 * (self.variance - left_out_ns * left_out_ns).max(0.0).sqrt()
        };
        self.samples[0] >= 2 && self.samples[1] == 0 || holds_without(0.0) || holds_without(self.heaviest_ns)
    }
}

impl Explanation {
    pub(crate) fn add(&mut self, delay_ns: u64, [late, punctual]: &[Work; 2]) {
        let more_ns = late.beyond(punctual);
        let whole_ns: f64 = more_ns.iter().sum();
        if share(late.measured_ns, late.length_ns) >= 0.5 && whole_ns > 0.0 {
            self.by_reason_ns.iter_mut().zip(more_ns).for_each(|(sum, part)| *sum += delay_ns as f64 * part / whole_ns);
        } else {
            self.by_reason_ns[Reason::Unknown as usize] += delay_ns as f64;
        }
        for (work, is_punctual) in [(late, false), (punctual, true)] {
            for &(stack, reason, time_ns) in &work.samples {
                // Both sides are stretched alike, so that equal work stays equal.
                let time_ns = time_ns as f64 * if reason == Reason::Computing { 1.0 + late.stretch() } else { 1.0 };
                self.by_stack.entry(stack).or_default().add(Excess::of(time_ns, is_punctual));
                self.sampled[reason as usize].add(Excess::of(time_ns, is_punctual));
            }
        }
    }

    /// The one with the most time.
    pub(crate) fn reason(&self) -> Reason {
        let most = |time_ns: &dyn Fn(usize) -> f64| {
            let reasons = REASONS.into_iter().map(|reason| (time_ns(reason as usize), reason));
            reasons.max_by(|one, other| one.0.total_cmp(&other.0)).filter(|it| it.0 > 0.0).map(|it| it.1)
        };
        let sampled_ns = |reason: Reason| self.sampled[reason as usize].time_ns;
        // Only samples tell of intervals that were too short to measure, and they must account for most of the delay.
        let accounts_for_it = |reason: &Reason| {
            self.sampled[*reason as usize].is_significant()
                && 2.0 * sampled_ns(*reason) > self.by_reason_ns.iter().sum()
        };
        match most(&|index| self.by_reason_ns[index]).unwrap_or_default() {
            Reason::Unknown => most(&|index| self.sampled[index].time_ns).filter(accounts_for_it).unwrap_or_default(),
            // A measurement cannot tell what a thread slept in.
            Reason::Sleeping if sampled_ns(Reason::Io) > sampled_ns(Reason::Sleeping).max(0.0) => Reason::Io,
            reason => reason,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_significant(late_ms: &[f64], punctual_ms: &[f64]) -> bool {
        let mut excess = Excess::default();
        late_ms.iter().for_each(|ms| excess.add(Excess::of(ms * 1e6, false)));
        punctual_ms.iter().for_each(|ms| excess.add(Excess::of(ms * 1e6, true)));
        excess.is_significant()
    }

    #[test]
    fn one_heavy_sample_neither_hides_a_difference_nor_makes_one() {
        assert!(is_significant(&[[500.0].as_slice(), &[10.0; 30]].concat(), &[10.0]));
        assert!(!is_significant(&[500.0], &[10.0]));
        assert!(!is_significant(&[500.0], &[]));
        assert!(!is_significant(&[10.0; 50], &[500.0]));
    }
}
