//! Where each rank is now, or was when it died.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::{
    inspect,
    standing::{Standing, Standings},
    waits::{Need, Wait},
};
use crate::{Error, Job, Trace, model::Rank, trace::Ending};

/// Of records, over all ranks. It bounds the time that an answer takes.
const TAIL_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    InCall,
    Computing,
    /// It has stopped recording.
    Unknown,
    Finished,
}

#[derive(Debug, Serialize)]
pub struct RankStatus {
    pub rank: u32,
    pub state: State,
    /// The one that it is in, or else its last.
    pub call: Option<String>,
    pub site: Option<String>,
    pub for_ns: u64,
    pub waiting_for: Awaited,
    /// One of those will do.
    pub waits_for_any: bool,
    /// The call has returned, and its work waits on the device.
    pub on_device: bool,
    pub running: bool,
    pub ending: Ending,
    pub host: String,
    pub pid: u32,
    /// It is running on this machine.
    #[serde(skip)]
    pub is_here: bool,
    /// It is still in its first call.
    #[serde(skip)]
    pub is_starting: bool,
}

/// Ranks in order, of which many may share one list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Awaited(Arc<[Rank]>);

impl Awaited {
    pub fn ranks(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|rank| rank.0)
    }

    pub fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A wildcard may also be met by the rank itself, but not while it waits.
    fn of(wait: &Wait, own: Rank) -> Self {
        let needs: Vec<_> = wait.operations.iter().flatten().collect();
        if let [need @ Need { is_any: false, .. }] = needs[..] {
            return Self(need.ranks.clone());
        }
        Self(
            needs
                .iter()
                .flat_map(|need| need.ranks.iter().copied().filter(|&rank| !need.is_any || rank != own))
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
        )
    }
}

impl Serialize for Awaited {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.ranks())
    }
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub schema: u32,
    pub ranks: Vec<RankStatus>,
    pub missing_ranks: Vec<u32>,
    /// How long no rank has made progress while some waited. 0 if none waits.
    pub stalled_ns: u64,
    pub attempt: usize,
    pub notes: Vec<String>,
}

impl Status {
    /// By default it is of the newest attempt.
    pub fn of(mut trace: Trace, attempt: Option<usize>) -> Result<Self, Error> {
        let (attempt, is_tail) = (attempt.unwrap_or(trace.attempt_count()), trace.keep_tails(TAIL_BYTES));
        let job = Job::load(trace, Some(attempt), &|_, _| {})?;
        Ok(inspect(&job, &|_, _| {}, |inspectors, messages, _| {
            let standings = Standings::of(inspectors, messages);
            let of = |standing: &Standing| {
                let (Standing { inspector, life, waits, streams, .. }, process) =
                    (standing, &standing.inspector.member.trace);
                let on_device = streams
                    .first()
                    .map(|(wait, _)| wait)
                    .filter(|_| waits.first().is_none_or(|wait| wait.operations.iter().all(Vec::is_empty)));
                let wait = on_device.or(waits.first());
                let open = inspector
                    .threads
                    .values()
                    .find_map(|thread| thread.call.as_ref())
                    .map(|call| (call.origin, call.span.begin));
                let last =
                    open.or(inspector.threads.values().filter_map(|thread| thread.last).max_by_key(|&(_, time)| time));
                let at = wait.map(|wait| (wait.origin, wait.since)).or(last);
                let (call, site) =
                    at.map(|(origin, _)| inspectors.place(inspector, origin)).map(|it| (it.call, it.site)).unzip();
                let state = match process.ending() {
                    Ending::Unfinished if process.has_stopped_recording() => State::Unknown,
                    Ending::Unfinished if wait.is_some() => State::InCall,
                    Ending::Unfinished => State::Computing,
                    _ => State::Finished,
                };
                let is_any = |wait: &Wait| {
                    wait.is_any && wait.operations.len() > 1 || wait.operations.iter().flatten().any(|need| need.is_any)
                };
                RankStatus {
                    rank: inspector.member.rank.0,
                    state,
                    call,
                    site,
                    for_ns: at
                        .filter(|_| state != State::Finished)
                        .map_or(0, |(_, since)| life.known_until.since(since)),
                    waiting_for: wait.map(|wait| Awaited::of(wait, inspector.member.rank)).unwrap_or_default(),
                    waits_for_any: wait.is_some_and(is_any),
                    on_device: on_device.is_some(),
                    running: life.is_running,
                    ending: process.ending(),
                    host: process.description.host.clone(),
                    pid: process.description.pid,
                    is_here: life.is_here,
                    is_starting: !inspector.has_started,
                }
            };
            let note = "Only the end of the trace was read, so a rank may not need all of those that it waits for; `commtrace check` reads all.";
            Self {
                schema: 1,
                ranks: standings.all.iter().map(of).collect(),
                missing_ranks: (0..job.size).filter(|&rank| job.member(Rank(rank)).is_none()).collect(),
                stalled_ns: standings.silence_ns,
                attempt,
                notes: Vec::from_iter((is_tail && standings.all.iter().any(Standing::is_waiting)).then(|| note.into())),
            }
        }))
    }
}
