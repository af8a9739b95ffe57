//! The notes on calls that were lost or dropped on their way to the disk.

use std::collections::BTreeMap;

use commtrace_format::{Limit, Milestone, StorageEvent};
use itertools::Itertools;

use super::Notes;
use crate::{report::Profile, trace::ProcessTrace, units::name_ranks};

pub(crate) fn add(notes: &mut Notes) {
    let loss = |profile: &Profile| {
        let trace = &profile.member.trace;
        let otherwise = match trace.damage()[..] {
            [] => "a file is gone, or could not be written",
            _ => "a file is damaged",
        };
        let cause = || told_failure(trace).unwrap_or(otherwise.into());
        profile.totals.has_loss.then(|| (cause(), profile.totals.lost_calls))
    };
    by_cause(notes, loss, |ranks, calls, cause| {
        format!("At least {calls} calls of {ranks} were lost: {cause}. Their later messages are unknown.")
    });
    let lacks_thread = |profile: &Profile| profile.member.trace.reached(Milestone::ThreadUnrecorded);
    notes.about(lacks_thread, |ranks| format!("Calls of {ranks} were lost: a thread's buffer could not be made."));

    let tail = |profile: &Profile| {
        let trace = &profile.member.trace;
        (!trace.has_tail() && !lacks_thread(profile) && !trace.has_stopped_recording())
            .then(|| ((cause_of_missing_tail(trace), trace.description.has_private_spool), 0))
    };
    by_cause(notes, tail, |ranks, _, cause| match cause {
        (Some(cause), _) => format!("The tail of {ranks} may be missing: {cause}."),
        (None, true) => format!(
            "The tail of {ranks}, about a second, may be missing: it was in a spool that is private to the job, and is lost \
             when the job ends."
        ),
        (None, false) => format!(
            "The tail of {ranks}, about a second, may be missing: it is on the node. A report run there collects it."
        ),
    });

    let failure = |profile: &Profile| {
        let is_told = loss(profile).is_some() || tail(profile).is_some();
        Some((told_failure(&profile.member.trace).filter(|_| !is_told)?, 0))
    };
    by_cause(notes, failure, |ranks, _, cause| {
        format!("Some communicators or datatypes of {ranks} may be unknown: {cause}.")
    });

    let has_cut_log = |profile: &Profile| profile.member.trace.storage_events.contains(&StorageEvent::LogCut);
    notes.about(has_cut_log, |ranks| {
        format!("The middle of NCCL's log of {ranks}, with any warnings in it, was dropped to leave the job room.")
    });
    let dropping = |profile: &Profile| {
        let calls = profile.totals.dropped_calls;
        (calls > 0).then(|| (limits(&profile.member.trace), calls))
    };
    by_cause(notes, dropping, |ranks, calls, limits| {
        let reasons: Vec<_> = limits.iter().map(|&limit| reason(limit)).collect();
        let what = match limits[..] {
            [] | [Limit::MaxSize] => format!("The size cap dropped the oldest {calls} calls of {ranks}"),
            _ => format!("The oldest {calls} calls of {ranks} were dropped {}", reasons.join(", and ")),
        };
        format!("{what}. They count in the totals, but are not matched.")
    });
    notes.about(|profile| profile.totals.has_inexact_totals, |ranks| {
        format!(
            "Some dropped requests of {ranks} could not be followed, as when over 4,096 are open. The bytes that they received may be missing."
        )
    });
}

/// Adds a sentence for each cause that some rank has, with those ranks and the sum of their calls.
fn by_cause<C: Ord>(
    notes: &mut Notes,
    cause_and_calls: impl Fn(&Profile) -> Option<(C, u64)>,
    sentence: impl Fn(String, u64, C) -> String,
) {
    let mut causes = BTreeMap::<C, (Vec<u32>, u64)>::new();
    for profile in notes.profiles {
        if let Some((cause, calls)) = cause_and_calls(profile) {
            let (ranks, sum) = causes.entry(cause).or_default();
            ranks.push(profile.member.rank.0);
            *sum = sum.saturating_add(calls);
        }
    }
    let sentences = causes.into_iter().map(|(cause, (ranks, calls))| sentence(name_ranks(&ranks), calls, cause));
    notes.sentences.extend(sentences);
}

/// What the process itself said went wrong.
fn told_failure(trace: &ProcessTrace) -> Option<String> {
    let causes = trace.storage_events.iter().filter_map(|event| match *event {
        StorageEvent::Failed(errno) => {
            Some(format!("the trace could not be written: {}", std::io::Error::from_raw_os_error(errno)))
        }
        StorageEvent::SpoolFull => Some("the trace directory did not keep up, and the spool was full".into()),
        _ => None,
    });
    causes.reduce(|all, cause| format!("{all}; and {cause}"))
}

/// `None` if it is in the spool.
fn cause_of_missing_tail(trace: &ProcessTrace) -> Option<String> {
    if trace.storage_events.contains(&StorageEvent::BufferInMemory) && !trace.reached(Milestone::Exited) {
        return Some(
            "a thread's buffer could not be put in a file, and is written only when it is full or at exit".into(),
        );
    }
    let is_local = trace.description.spool.is_none();
    is_local.then(|| told_failure(trace).unwrap_or("a file is gone, cut off or damaged".into()))
}

fn limits(trace: &ProcessTrace) -> Vec<Limit> {
    let limit = |event: &StorageEvent| if let StorageEvent::Dropped(limit) = event { Some(*limit) } else { None };
    trace.storage_events.iter().filter_map(limit).sorted().collect()
}

fn reason(limit: Limit) -> &'static str {
    match limit {
        Limit::MaxSize => "to stay under the size cap",
        Limit::Ceiling => "to stay under the default size cap, which --max-size replaces",
        Limit::FreeSpace => "to leave the job free space on the disk",
        Limit::FreeInodes => "to leave the job free inodes on the disk",
        Limit::Quota => "to leave the job room in the disk quota",
        Limit::Memory => "to leave the job memory, which holds the trace directory",
        Limit::FileSize => "to stay under the limit on the size of files (ulimit -f)",
    }
}
