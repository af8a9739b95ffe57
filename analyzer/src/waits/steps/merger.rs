//! Merges the ranks' steps of one number. A step of the job ends when its last rank has ended it.
//!
//! So a delay makes only one step slow, even where it then travels from neighbour to neighbour.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::RankStep;
use crate::job::{Nanos, Rank, Span};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Step {
    pub number: u64,
    pub span: Span,
    /// These three are as in a rank's step.
    pub phase: u8,
    pub parts: u64,
    pub is_first: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StepMerger {
    /// Of the ranks that make steps.
    counts: FxHashMap<Rank, u64>,
    /// From the first that has not been given out, each with the number of ranks that have ended it.
    pending: VecDeque<(Step, usize)>,
    given: u64,
}

impl StepMerger {
    pub(crate) fn add(&mut self, rank: Rank, &RankStep { span, phase, parts, is_first, .. }: &RankStep) {
        let count = self.counts.entry(rank).or_default();
        let number = std::mem::replace(count, *count + 1);
        match number.checked_sub(self.given).map(|index| self.pending.get_mut(index as usize)) {
            Some(Some((step, ranks))) => {
                step.span = Span { begin: step.span.begin.max(span.begin), end: step.span.end.max(span.end) };
                (step.parts, step.is_first, *ranks) = (step.parts | parts, step.is_first || is_first, *ranks + 1);
            }
            Some(None) => self.pending.push_back((Step { number, span, phase, parts, is_first }, 1)),
            None => {}
        }
    }

    /// The next step, if all ranks have ended it before `time`.
    pub(crate) fn take_before(&mut self, time: Nanos) -> Option<Step> {
        let (step, _) =
            self.pending.pop_front_if(|(step, ranks)| *ranks >= self.counts.len() && step.span.end < time)?;
        self.given += 1;
        Some(step)
    }
}
