//! Words the parts of a finding about a hang or a failure: what the culprit did, and who waits where.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_format::Milestone;
use itertools::Itertools;

use super::{Activity, Condition, JobState, RankState, Wait, failures::fault_code};
use crate::{
    check::{Inspectors, Place, named, subject},
    job::Nanos,
    ops::argument_of,
    trace::Ending,
    units::time,
};

const MAX_STATES: usize = 6;
pub(crate) const BUSY_LOOP: &str =
    " A little code ran between the polls, and the trace cannot tell whether it worked or only waited.";

pub(crate) type Waiter<'a> = (&'a RankState<'a>, &'a Wait);

impl Activity {
    pub fn words(self) -> &'static str {
        match self {
            Self::Locked => "waiting for a lock or another thread",
            Self::Sleeping => "sleeping",
            Self::Unknown => "outside communication",
            Self::AwaitingEvent => "waiting for input",
            Self::Blocked => "blocked in I/O or waiting for a child process",
            Self::Computing => "computing",
        }
    }
}

pub(crate) fn signal(number: u8) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
        "TERM",
    ];
    NAMES.get(usize::from(number).wrapping_sub(1)).map_or(format!("signal {number}"), |name| format!("SIG{name}"))
}

/// What follows the ranks' names, for one rank or several. `first` is the lowest of them.
pub(crate) fn condition(
    job_state: &JobState,
    condition: Condition,
    first: Option<&RankState>,
    place: Option<&(bool, Place)>,
    since: Nanos,
) -> String {
    let at =
        place.map_or(String::new(), |(is_open, place)| format!(" {} {place}", if *is_open { "in" } else { "after" }));
    let (bare, ago) = (place.map_or(String::new(), |(_, place)| place.to_string()), time(job_state.end().since(since)));
    let process = first.map(|it| it.trace());
    match condition {
        Condition::Raised => {
            let finalizing =
                first.and_then(|it| Some(job_state.inspectors.place(it.inspector, it.finalizing()?.origin)));
            let waited = finalizing.map_or(String::new(), |it| format!(", and then waited in {}", it.call));
            format!("raised {bare}{waited}")
        }
        Condition::Refused => {
            let class = first.and_then(|it| it.inspector.failed_call()?.class).unwrap_or("an error");
            format!("got {class}{at}, and MPI ended the job{}", why_call_failed(condition, first))
        }
        Condition::Crashed(number) => {
            format!("crashed with {}{at}{}", signal(number), why_call_failed(condition, first))
        }
        Condition::Aborted => format!("aborted{at}"),
        Condition::Exited(Some(0))
            if process.is_some_and(|it| it.ending() == Ending::Exited && it.reached(Milestone::Initialized)) =>
        {
            format!("exited without finalizing{at}")
        }
        Condition::Exited(Some(status)) => format!("exited with status {status}{at}"),
        Condition::Exited(None) => format!("exited with an error{at}"),
        Condition::Died => match fault_code(job_state) {
            Some(code) => format!("crashed{at}; the launcher's exit code is {code}"),
            None => format!("crashed or got killed{at}"),
        },
        Condition::Lost => format!("fell silent{at}, and gave no sign of life for {ago}"),
        Condition::Stopped => format!("got stopped{at}, as by SIGSTOP or a debugger, and did not run for {ago}"),
        Condition::Frozen => format!("froze{at}, and did not run for {ago}"),
        Condition::Finished if place.is_none() => "finished without taking part".into(),
        Condition::Finished => format!("finished without taking part, with {bare}"),
        Condition::NoFile => "left no trace here".into(),
        Condition::Absent(activity) => {
            let spent = first.and_then(|it| Some(it.life.known_until.since(it.free?.1))).unwrap_or(0);
            format!("never arrived: {} for {}{at}", activity.words(), time(spent))
        }
    }
}

/// The argument at fault, as a sentence to append before a full stop.
fn why_call_failed(condition: Condition, first: Option<&RankState>) -> String {
    let why = first.and_then(|it| {
        let call = condition.failed_call(it)?;
        let fault =
            it.inspector.all_faults().into_iter().find(|fault| fault.place == call.place).map(|fault| fault.clause);
        fault.or_else(|| Some(format!("is refused for its {}", argument_of(call.class?)?)))
    });
    why.map_or(String::new(), |why| format!(". The call {why}"))
}

/// What the trace leaves open, as a sentence to append.
pub(crate) fn doubt(condition: Condition, first: Option<&RankState>, has_waited_long: bool) -> &'static str {
    match condition {
        _ if condition.is_failure() && has_waited_long => {
            " It had long been waiting, and the trace cannot tell whether that is why."
        }
        Condition::Lost if first.is_some_and(|it| it.trace().has_tail()) => {
            " The trace cannot tell a stopped process from a dead one or a lost host."
        }
        Condition::Lost => {
            " The trace cannot tell a stopped process from a dead one, or a lost host from one whose files no longer arrive."
        }
        Condition::Absent(Activity::Computing) => " The trace cannot tell an endless loop from long work.",
        Condition::Absent(_) => " The trace cannot tell whether more time would have helped.",
        _ => "",
    }
}

/// One clause for the ranks at each place, the fewest first.
pub(crate) fn states(inspectors: &Inspectors, waiters: &[Waiter]) -> (String, Vec<Place>) {
    let mut by_place: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(rank_state, wait) in waiters {
        let place = inspectors.place(rank_state.inspector, wait.origin);
        by_place.entry(place).or_default().push((rank_state.rank().0, wait));
    }
    let mut states: Vec<_> = by_place.into_iter().collect();
    states.sort_by_key(|(_, waits)| (waits.len(), waits[0].0));
    let mut clauses: Vec<_> = states.iter().take(MAX_STATES).map(|(place, waits)| clause(place, waits)).collect();
    let more: BTreeSet<_> =
        states.iter().skip(MAX_STATES).flat_map(|(_, waits)| waits).map(|&(rank, _)| rank).collect();
    clauses.extend((!more.is_empty()).then(|| format!("{} elsewhere", subject(&more, "waits", "wait"))));
    (clauses.join("; "), states.into_iter().take(MAX_STATES).map(|(place, _)| place).collect())
}

/// One clause for each call that ranks ended in, the rarest first.
pub(crate) fn last_places(job_state: &JobState) -> (Vec<String>, Vec<Place>) {
    let mut by_place: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for it in job_state.all.iter() {
        it.inspector.open_places().for_each(|place| _ = by_place.entry(place).or_default().insert(it.rank().0));
    }
    let rarest = by_place.into_iter().sorted_by_key(|(_, ranks)| ranks.len()).take(MAX_STATES);
    rarest.map(|(place, ranks)| (format!("{} in {place}", subject(&ranks, "was", "were")), place)).unzip()
}

/// One clause for the ranks with each activity, of those that wait for no other.
pub(crate) fn activities(job_state: &JobState) -> Vec<String> {
    let mut by_activity: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    let is_free = |it: &&RankState| {
        !it.is_waiting() && it.trace().ending() == Ending::Unfinished && !it.inspector.has_finalized()
    };
    for it in job_state.all.iter().filter(is_free).filter(|it| !it.trace().has_stopped_recording()) {
        by_activity.entry(it.activity().unwrap_or(Activity::Unknown)).or_default().insert(it.rank().0);
    }
    let (one, several) = if job_state.is_live() { ("is", "are") } else { ("was", "were") };
    let clause = |(activity, ranks): (Activity, _)| format!("{} {}", subject(&ranks, one, several), activity.words());
    by_activity.into_iter().rev().map(clause).collect()
}

fn clause(place: &Place, waits: &[(u32, &Wait)]) -> String {
    let ranks = BTreeSet::from_iter(waits.iter().map(|&(rank, _)| rank));
    let dependencies = || waits.iter().flat_map(|(rank, wait)| wait.dependencies().map(move |it| (rank, it)));
    let distinct = dependencies().map(|(_, it)| it).unique_by(|it| it.list_id());
    let awaited: BTreeSet<_> = distinct.flat_map(|it| it.ranks.iter().map(|rank| rank.0)).collect();
    let is_any = dependencies().any(|(_, it)| it.is_any);
    let whom = match () {
        () if awaited.is_empty() => String::new(),
        () if is_any && ranks.len() == 1 && awaited != ranks => format!(" for any of {}", named(&(&awaited - &ranks))),
        () if ranks.len() > 1 && awaited.len() > 1 && dependencies().all(|(_, it)| it.ranks.len() == 1) => {
            let pairs = dependencies().take(4).map(|(rank, it)| format!("{rank} for {}", it.ranks[0].0)).join(", ");
            format!(" ({pairs}{})", if dependencies().nth(4).is_some() { ", and so on" } else { "" })
        }
        () => format!(" for {}{}", if is_any { "any of " } else { "" }, named(&awaited)),
    };
    let relation = if waits.iter().all(|(_, wait)| wait.is_progress_loop) { "in progress calls after" } else { "in" };
    format!("{} {relation} {place}{whom}", subject(&ranks, "waits", "wait"))
}
