//! The job's steps: the iterations of its main loop. `docs/steps.md` gives the rules.
//!
//! A few ranks are read ahead to find the loop. Each rank's calls are then cut by that plan as they are replayed, and the ranks'
//! steps of one number are merged.

mod cutter;
mod merger;
mod plan;
mod roles;
mod search;

use std::ops::RangeInclusive;

pub(crate) use cutter::{RankStep, StepCutter};
pub(crate) use merger::{Step, StepMerger};
pub(crate) use plan::{StepPlan, agree};

use crate::{
    error::Error,
    job::{Job, Nanos, Progress, Span, Window},
    replay::replay_in_rounds,
    team::Team,
    units::count,
};

/// From when the first rank begins the first of these steps until the last rank has ended the last.
pub fn window_of_steps(job: &Job, steps: RangeInclusive<u64>, progress: Progress) -> Result<Window, Error> {
    let plan = StepPlan::of(job);
    let (mut counts, mut span) = (vec![0; job.members.len()], Span::EMPTY);
    let new_cutter = |member| StepCutter::new(job, member, &plan);
    replay_in_rounds(
        job,
        &Team::default(),
        progress,
        new_cutter,
        || (),
        |replayer| {
            for (cutter, count) in replayer.watchers().0.zip(&mut counts) {
                for step in cutter.steps.drain(..) {
                    steps.contains(count).then(|| span.extend(step.span));
                    *count += 1;
                }
            }
        },
    );
    let duration = |time: Nanos| Some(std::time::Duration::from_nanos(time.since(Nanos(0))));
    match counts.into_iter().max().unwrap_or(0) {
        0 => Err(Error::EmptySelection("no steps were found in this job; choose a time instead".into())),
        most if most <= *steps.start() => {
            Err(Error::EmptySelection(format!("the job has steps 0 to {}", count(most - 1))))
        }
        // The calls of the steps on either side may touch these.
        _ => Ok(Window::Between(duration(span.begin.plus(1)), duration(Nanos(span.end.0 - 1).max(span.begin.plus(1))))),
    }
}
