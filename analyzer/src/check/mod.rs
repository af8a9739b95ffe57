//! Why a job hangs, and whether it is correct. `docs/check.md` says what is looked for.
//!
//! What needs only the calls is found in one pass, with memory for what is in flight. What needs their order is found in
//! the task graph.

mod arguments;
mod blocks;
mod buffering;
mod collectives;
mod conflicts;
mod contracts;
mod cycles;
mod datatypes;
mod finding;
mod gates;
mod hang;
mod inspector;
mod life;
mod messages;
mod precedence;
mod results;
mod standing;
mod status;
mod streams;
mod strides;
mod tasks;
mod waits;
mod windows;

use collectives::Book;
pub use finding::{Check, Coverage, Finding, Kind, Severity};
use inspector::{Inspector, Inspectors};
use messages::Messages;
pub use status::{Awaited, RankStatus, State, Status};

use crate::{
    Job, Progress,
    model::{Rank, replay},
    report::name_ranks,
    trace::Ending,
};

const MAX_EXPORTED_CALLS: u64 = 1_000_000;

/// How far to look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Everything,
    /// All that does without the task graph.
    Calls,
    /// The same, of a job that has outlasted the user's timeout, and whose other ranks may be out of sight.
    Hung,
}

fn inspect<T>(job: &Job, progress: Progress, then: impl FnOnce(&Inspectors, &mut Messages, &Book) -> T) -> T {
    let book = Book::new(job);
    let replayed = replay(job, progress, |member| Inspector::new(job, &book, member), Messages::default);
    then(&Inspectors { job, all: replayed.observers }, &mut Messages::merge(replayed.sinks), &book)
}

impl Depth {
    /// As far as an export can look without taking much longer: a long trace is looked at only if its job did not finish.
    pub(crate) fn for_export(job: &Job) -> Option<Self> {
        let calls = job
            .members
            .iter()
            .flat_map(|member| member.trace.headers())
            .fold(0, |sum, it| it.calls.saturating_add(sum));
        if calls <= MAX_EXPORTED_CALLS {
            return Some(Self::Everything);
        }
        job.members.iter().any(|member| member.trace.ending() != Ending::Finished).then_some(Self::Calls)
    }
}

impl Check {
    pub fn for_export(job: &Job, progress: Progress) -> Self {
        Depth::for_export(job).map_or_else(Self::new, |depth| Self::of(job, depth, progress))
    }

    pub fn of(job: &Job, depth: Depth, progress: Progress) -> Self {
        let mut check = Self::new();
        let partial = inspect(job, progress, |inspectors, messages, book| {
            book.conclude(&inspectors.all, &mut check);
            arguments::conclude(inspectors, &mut check);
            messages.conclude(inspectors, &mut check);
            hang::conclude(
                inspectors,
                &standing::Standings::of(inspectors, messages),
                depth == Depth::Hung,
                &mut check,
            );
            let is_partial = |&rank: &u32| inspectors.of(Rank(rank)).is_none_or(|it| !it.is_whole);
            (0..job.size).filter(is_partial).collect::<Vec<_>>()
        });
        if depth == Depth::Everything {
            tasks::check_trace(job, partial.is_empty(), progress, &mut check);
        }
        if !partial.is_empty() && depth != Depth::Hung {
            check.notes.push(format!(
                "The trace of {} is missing or has gaps, or a collective failed there, so what depends on it is skipped.",
                name_ranks(&partial)
            ));
        }
        if !job.communicators.is_empty() && depth != Depth::Hung {
            check.notes.push("The inside of an NCCL, RCCL or HCCL collective is opaque to a trace, so its memory and its result are not checked.".into());
        }
        job.sources.store();
        check.sorted()
    }
}
