//! The ranks and the time window that the user chose.

use std::time::Duration;

use super::{Job, Nanos, Rank};
use crate::{error::Error, job::Span};

/// A period of the job, counted from its first call.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    Between(Option<Duration>, Option<Duration>),
    Last(Duration),
}

/// Whether each rank is chosen and in the trace, and the window's times.
pub(crate) fn excerpt(job: &Job, ranks: &dyn Fn(u32) -> bool, window: Window) -> Result<(Vec<bool>, Span), Error> {
    let job_end = job.end();
    let ranks: Vec<bool> = (0..job.size).map(|rank| ranks(rank) && job.member(Rank(rank)).is_some()).collect();
    if !ranks.contains(&true) {
        let why = format!("none of the chosen ranks is in the trace, whose job has ranks 0 to {}", job.size - 1);
        return Err(Error::EmptySelection(why));
    }
    let nanos = |duration: Duration| Nanos(duration.as_nanos().min(Nanos::LIMIT as u128) as i64);
    let (begin, end) = match window {
        Window::Between(from, to) => (from.map_or(Nanos(0), nanos), to.map_or(job_end, nanos)),
        Window::Last(length) => (Nanos((job_end.0 - nanos(length).0).max(0)), job_end),
    };
    if begin > job_end {
        let length = Duration::from_nanos(job_end.since(Nanos(0)));
        let why = format!("the window starts after the end of the job, which lasted {length:.3?}");
        return Err(Error::EmptySelection(why));
    }
    if begin > end {
        return Err(Error::EmptySelection("the window ends before it starts".into()));
    }
    Ok((ranks, Span { begin, end: end.min(job_end) }))
}
