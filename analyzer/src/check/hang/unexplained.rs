//! Waits for which no rank is to blame: a hang with no culprit, or a note on what cannot be told.

use std::collections::BTreeSet;

use commtrace_format::Property;

use super::{
    Activity, Case, RankState, SECOND, standstill::MIN_STANDSTILL, threads::is_slow_by_nature, wording, wording::Waiter,
};
use crate::{
    check::{Check, Finding, Kind, named},
    job::Rank,
};

/// A call that has all its partners may take this long, and a second for each of so many bytes.
const SLOWEST_CALL: u64 = 5 * SECOND;
const SLOWEST_BYTES_PER_SECOND: u64 = 1 << 20;
/// The start or the end of a runtime or a communicator may take this long: in a job that was ended, and in one that runs.
const SLOWEST_LIFECYCLE: [u64; 2] = [10 * SECOND, 120 * SECOND];

pub(crate) struct Unexplained {
    /// Who waits where, for the verdict. Empty if nobody does.
    pub states: String,
    /// A finding that shows the job to hang, with how long it has.
    pub hang: Option<(Finding, u64)>,
    /// Ranks wait for one that is out of sight.
    pub has_unseen: bool,
}

pub(super) fn examine(case: &Case, check: &mut Check) -> Unexplained {
    let Case { job_state, failures, circumstances, causes, .. } = case;
    let (inspectors, standstill) = (job_state.inspectors, circumstances.standstill);
    let blamed = BTreeSet::from_iter(causes.iter().flat_map(|it| &it.finding.ranks).copied());
    let is_all_finalizing = job_state.all.iter().all(|it| it.inspector.has_finalized());
    let ranks =
        job_state.all.iter().filter(|it| !blamed.contains(&it.rank().0) && !failures.unseen.contains(&it.rank()));
    let waiters: Vec<Waiter> = ranks
        .filter_map(|it| Some((it, it.waiting().next().or(it.finalizing().filter(|_| is_all_finalizing))?)))
        .collect();

    let is_unseen = |rank: &Rank| {
        failures.unseen.contains(rank) || inspectors.of(*rank).is_none_or(|it| it.member.trace.has_stopped_recording())
    };
    let has_unseen = (0..inspectors.job.size).any(|rank| is_unseen(&Rank(rank)));
    let is_in_the_dark = |(rank_state, wait): &&Waiter| {
        let awaits_unseen = || wait.dependencies().any(|it| it.ranks.iter().take(64).any(is_unseen));
        !rank_state.inspector.is_whole || has_unseen && (wait.could_go_on() || awaits_unseen())
    };
    let skipped = waiters.iter().filter(is_in_the_dark).count();
    for kind in [Kind::Deadlock, Kind::MissingRank, Kind::StalledRank] {
        check.cover(kind, (job_state.all.len() - skipped) as u64, skipped as u64);
    }
    if !failures.unseen.is_empty() {
        let ranks = named(&failures.unseen.iter().map(|rank| rank.0).collect());
        check.notes.push(format!("The trace of {ranks} ends early: the job went on, and the files did not."));
    }

    let (states, places) = wording::states(inspectors, &waiters);
    let ranks = BTreeSet::from_iter(waiters.iter().map(|(rank_state, _)| rank_state.rank().0));
    let still = Vec::from_iter(waiters.iter().filter(|(rank_state, wait)| standstill.is_standstill(rank_state, wait)));
    let silence_ns = still.iter().map(|(rank_state, wait)| standstill.silence_of(rank_state, wait)).max().unwrap_or(0);
    let may_help = |it: &RankState| match it.activity() {
        _ if it.inspector.has_finalized() => false,
        Some(activity) if circumstances.is_past_hope => activity.is_working(),
        activity => it.has_unknown_worker || activity.is_some_and(|it| it != Activity::Locked),
    };
    let is_stuck =
        causes.is_empty() && still.len() == waiters.len() && !still.is_empty() && !job_state.all.iter().any(may_help);
    let is_overdue = |&&(rank_state, wait): &&Waiter| {
        let layout = rank_state.inspector.layout(wait.origin);
        let limit = match layout.is_some_and(is_slow_by_nature) {
            _ if layout.is_some_and(|it| it.is(Property::AwaitsOtherJob)) => u64::MAX,
            true => SLOWEST_LIFECYCLE[usize::from(job_state.is_live())],
            false => SLOWEST_CALL.saturating_add((wait.bytes / SLOWEST_BYTES_PER_SECOND).saturating_mul(SECOND)),
        };
        case.has_timed_out || standstill.silence_of(rank_state, wait) >= limit
    };
    let is_in_collective = waiters.iter().any(|(_, wait)| wait.collective.is_some());
    let mismatch =
        check.findings.iter().find(|it| it.kind == Kind::CollectiveMismatch && !it.ranks.is_disjoint(&ranks));
    let mismatch = mismatch.filter(|_| is_in_collective);
    // However long the job's steps are, ranks do not get out of a collective on which they disagree.
    let is_in_mismatch = |(rank_state, wait): &Waiter| {
        let is_its =
            |it: &(u32, u64, _)| wait.collective.is_some_and(|(group, number)| (group.0, number) == (it.0, it.1));
        check.mismatches.iter().any(is_its) && standstill.silence_of(rank_state, wait) >= MIN_STANDSTILL
    };
    let is_certain = causes.is_empty() && waiters.len() == job_state.all.len() && waiters.iter().all(is_in_mismatch);
    let silence_ns = if is_certain { standstill.silence_of_job(job_state).max(silence_ns) } else { silence_ns };
    let hang = match mismatch {
        Some(mismatch) if is_certain => Some(mismatch.clone()),
        _ if !is_stuck => None,
        Some(mismatch) => Some(mismatch.clone()),
        None if has_unseen || !still.iter().all(is_overdue) => None,
        None => {
            let why = match skipped {
                0 => "No rank holds them back, so the cause may lie inside the library or the network",
                _ => "Part of the trace is missing, so it cannot tell who holds them back",
            };
            let finding = Finding::new(Kind::Hang, job_state.progress, format!("{states}. {why}."), &places);
            Some(Finding { ranks, ..finding })
        }
    };
    let why = match () {
        () if skipped > 0 => "Nobody is blamed for that, since part of the job is not in this trace",
        () if job_state.is_live() => "The job is running, and the ranks that they wait for may only be slow",
        () => "Nothing shows that they would have waited for ever",
    };
    if !waiters.is_empty() && hang.is_none() && mismatch.is_none() && causes.is_empty() {
        check.notes.push(format!("At the end of the trace, {states}. {why}."));
    }
    Unexplained { states, hang: hang.map(|finding| (finding, silence_ns)), has_unseen }
}
