//! The clauses of which findings about a job's end are made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use commtrace_format::Milestone;

use super::{
    activity::Activity,
    failures::fault_code,
    fate::Fate,
    standing::{Standing, Standings},
    waits::Wait,
};
use crate::{
    check::{
        finding::{Place, named, subject},
        inspector::Inspectors,
    },
    model::{Nanos, Rank},
    trace::Ending,
    units::time,
};

const MAX_STATES: usize = 6;
pub const BUSY_LOOP: &str =
    " A little code ran between the polls, and the trace cannot tell whether it worked or only waited.";

pub type Waiter<'a> = (&'a Standing<'a>, &'a Wait);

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

pub fn signal(number: u8) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
        "TERM",
    ];
    NAMES.get(usize::from(number).wrapping_sub(1)).map_or(format!("signal {number}"), |name| format!("SIG{name}"))
}

/// What follows the ranks' names, for one rank or several. `first` is the lowest of them.
pub fn fate(
    standings: &Standings,
    fate: Fate,
    first: Option<&Standing>,
    place: Option<&(bool, Place)>,
    since: Nanos,
) -> String {
    let at =
        place.map_or(String::new(), |(is_open, place)| format!(" {} {place}", if *is_open { "in" } else { "after" }));
    let (bare, ago) = (place.map_or(String::new(), |(_, place)| place.to_string()), time(standings.end().since(since)));
    let process = first.map(|it| &it.inspector.member.trace);
    match fate {
        Fate::Raised => {
            let finalizing =
                first.and_then(|it| Some(standings.inspectors.place(it.inspector, it.finalizing()?.origin)));
            format!(
                "raised {bare}{}",
                finalizing.map_or(String::new(), |it| format!(", and then waited in {}", it.call))
            )
        }
        Fate::Crashed(number) => format!("crashed with {}{at}", signal(number)),
        Fate::Aborted => format!("aborted{at}"),
        Fate::Exited(Some(0))
            if process.is_some_and(|it| it.ending() == Ending::Exited && it.reached(Milestone::Initialized)) =>
        {
            format!("exited without finalizing{at}")
        }
        Fate::Exited(Some(status)) => format!("exited with status {status}{at}"),
        Fate::Exited(None) => format!("exited with an error{at}"),
        Fate::Died => match fault_code(standings) {
            Some(code) => format!("crashed{at}; the launcher's exit code is {code}"),
            None => format!("crashed or got killed{at}"),
        },
        Fate::Lost => format!("fell silent{at}, and gave no sign of life for {ago}"),
        Fate::Stopped => format!("got stopped{at}, as by SIGSTOP or a debugger, and did not run for {ago}"),
        Fate::Frozen => format!("froze{at}, and did not run for {ago}"),
        Fate::Finished if place.is_none() => "finished without taking part".into(),
        Fate::Finished => format!("finished without taking part, with {bare}"),
        Fate::NoFile => "left no trace here".into(),
        Fate::Absent(activity) => {
            let spent = first.and_then(|it| Some(it.life.known_until.since(it.free?.1))).unwrap_or(0);
            format!("never arrived: {} for {}{at}", activity.words(), time(spent))
        }
    }
}

/// What the trace leaves open, as a sentence to append.
pub fn doubt(fate: Fate, first: Option<&Standing>, has_waited_long: bool) -> &'static str {
    match fate {
        _ if fate.is_failure() && has_waited_long => {
            " It had long been waiting, and the trace cannot tell whether that is why."
        }
        Fate::Lost if first.is_some_and(|it| it.inspector.member.trace.has_tail()) => {
            " The trace cannot tell a stopped process from a dead one or a lost host."
        }
        Fate::Lost => {
            " The trace cannot tell a stopped process from a dead one, or a lost host from one whose files no longer arrive."
        }
        Fate::Absent(Activity::Computing) => " The trace cannot tell an endless loop from long work.",
        Fate::Absent(_) => " The trace cannot tell whether more time would have helped.",
        _ => "",
    }
}

/// One clause for the ranks at each place, the fewest first.
pub fn states(inspectors: &Inspectors, waiters: &[Waiter]) -> (String, Vec<Place>) {
    let mut by_place: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(standing, wait) in waiters {
        by_place.entry(inspectors.place(standing.inspector, wait.origin)).or_default().push((standing.rank().0, wait));
    }
    let mut states: Vec<_> = by_place.into_iter().collect();
    states.sort_by_key(|(_, waits)| (waits.len(), waits[0].0));
    let mut clauses: Vec<_> = states.iter().take(MAX_STATES).map(|(place, waits)| clause(place, waits)).collect();
    let more: BTreeSet<_> =
        states.iter().skip(MAX_STATES).flat_map(|(_, waits)| waits).map(|&(rank, _)| rank).collect();
    clauses.extend((!more.is_empty()).then(|| format!("{} elsewhere", subject(&more, "waits", "wait"))));
    (clauses.join("; "), states.into_iter().take(MAX_STATES).map(|(place, _)| place).collect())
}

/// One clause for the ranks with each activity, of those that wait for no other.
pub fn activities(standings: &Standings) -> Vec<String> {
    let mut by_activity: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    let is_free = |it: &&Standing| {
        !it.is_waiting() && it.inspector.member.trace.ending() == Ending::Unfinished && !it.inspector.has_finalized()
    };
    for it in standings.all.iter().filter(is_free).filter(|it| !it.inspector.member.trace.has_stopped_recording()) {
        by_activity.entry(it.activity().unwrap_or(Activity::Unknown)).or_default().insert(it.rank().0);
    }
    let (one, several) = if standings.is_live() { ("is", "are") } else { ("was", "were") };
    by_activity
        .into_iter()
        .rev()
        .map(|(it, ranks)| format!("{} {}", subject(&ranks, one, several), it.words()))
        .collect()
}

fn clause(place: &Place, waits: &[(u32, &Wait)]) -> String {
    let (ranks, mut lists) = (BTreeSet::from_iter(waits.iter().map(|&(rank, _)| rank)), BTreeSet::new());
    let needs = || waits.iter().flat_map(|(rank, wait)| wait.needs().map(move |need| (rank, need)));
    let distinct = needs().filter(|(_, need)| lists.insert(Arc::as_ptr(&need.ranks).cast::<Rank>()));
    let awaited: BTreeSet<_> = distinct.flat_map(|(_, need)| need.ranks.iter().map(|rank| rank.0)).collect();
    let whom = match () {
        () if awaited.is_empty() => String::new(),
        () if needs().any(|(_, need)| need.is_any) && ranks.len() == 1 && awaited != ranks => {
            format!(" for any of {}", named(&(&awaited - &ranks)))
        }
        () if ranks.len() > 1 && awaited.len() > 1 && needs().all(|(_, need)| need.ranks.len() == 1) => {
            let pairs: Vec<_> = needs().take(4).map(|(rank, need)| format!("{rank} for {}", need.ranks[0].0)).collect();
            format!(" ({}{})", pairs.join(", "), if needs().nth(4).is_some() { ", and so on" } else { "" })
        }
        () => format!(" for {}{}", if needs().any(|(_, need)| need.is_any) { "any of " } else { "" }, named(&awaited)),
    };
    let how = if waits.iter().all(|(_, wait)| wait.is_progress_loop) { "in progress calls after" } else { "in" };
    format!("{} {how} {place}{whom}", subject(&ranks, "waits", "wait"))
}
