//! Where each rank is now, or was when it died.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use serde::{Serialize, Serializer};

use super::{Activity, Dependency, JobState, RankState, Wait};
use crate::{
    check::{Check, hang, inspect},
    error::Error,
    job::{CallPath, Conclusion, Job, Rank},
    trace::{Ending, Trace},
};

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
    /// Of a rank that is outside calls.
    pub activity: Option<Activity>,
    /// The one that it is in, or else its last.
    pub call: Option<String>,
    pub site: Option<String>,
    /// Where it is now. Empty if it is outside calls, and was not sampled since its last.
    pub stack: CallPath,
    /// How many of those frames lie inside the innermost one of the program.
    #[serde(skip)]
    pub system_frames: usize,
    pub for_ns: u64,
    pub waiting_for: Awaited,
    /// One of those will do.
    pub waits_for_any: bool,
    /// The call has returned, and its work waits on the device.
    pub on_device: bool,
    pub running: bool,
    /// It lives and does not run, as after `SIGSTOP`.
    pub stopped: bool,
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
        let dependencies: Vec<_> = wait.dependencies().collect();
        if let [dependency @ Dependency { is_any: false, .. }] = dependencies[..] {
            return Self(dependency.ranks.clone());
        }
        let lists = dependencies.iter().map(|it| it.ranks.iter().copied().filter(|&rank| !it.is_any || rank != own));
        Self(lists.flatten().collect::<BTreeSet<_>>().into_iter().collect())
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
    #[serde(flatten)]
    pub conclusion: Conclusion,
    pub ranks: Vec<RankStatus>,
    pub missing_ranks: Vec<u32>,
    pub notes: Vec<String>,
}

impl RankStatus {
    fn of(job_state: &JobState, rank_state: &RankState) -> Self {
        let (RankState { inspector, life, waits, streams, .. }, process) = (rank_state, rank_state.trace());
        let is_open = process.ending() == Ending::Unfinished;
        let on_device = streams.first().map(|(wait, _)| wait);
        let on_device =
            on_device.filter(|_| is_open && waits.first().is_none_or(|it| it.dependencies().next().is_none()));
        let wait = on_device.or(waits.first()).filter(|_| is_open);
        let at =
            wait.map(|it| (it.origin, it.since)).or(rank_state.whereabouts().map(|(_, origin, since)| (origin, since)));
        let place = at.map(|(origin, _)| job_state.inspectors.place(inspector, origin));
        let (call, site) = place.map(|it| (it.call, it.site)).unzip();
        let state = match wait {
            _ if !is_open => State::Finished,
            _ if process.has_stopped_recording() => State::Unknown,
            Some(_) => State::InCall,
            None => State::Computing,
        };
        let is_any = |wait: &Wait| {
            wait.is_any && wait.operations.len() > 1 || wait.dependencies().any(|dependency| dependency.is_any)
        };
        let (stack, system_frames) = match (state, at) {
            (State::InCall, Some((origin, _))) => (inspector.job.path(inspector.member, origin.site), 0),
            (State::Computing, _) => rank_state.sampled_stack().unwrap_or_default(),
            _ => Default::default(),
        };
        Self {
            stack,
            system_frames,
            rank: rank_state.rank().0,
            state,
            activity: rank_state.activity().filter(|_| state == State::Computing),
            call,
            site,
            for_ns: at.filter(|_| is_open).map_or(0, |(_, since)| life.known_until.since(since)),
            waiting_for: wait.map(|wait| Awaited::of(wait, rank_state.rank())).unwrap_or_default(),
            waits_for_any: wait.is_some_and(is_any),
            on_device: on_device.is_some(),
            running: life.is_running,
            stopped: life.is_stopped,
            ending: process.ending(),
            host: process.description.host.clone(),
            pid: process.description.pid,
            is_here: life.is_here,
            is_starting: !inspector.has_started,
        }
    }
}

impl Status {
    /// By default it is of the newest attempt.
    pub fn of(paths: &[PathBuf], attempt: Option<usize>) -> Result<Self, Error> {
        let (of_tail, needs_start) = Self::read(paths, attempt, TAIL_BYTES)?;
        if needs_start { Ok(Self::read(paths, attempt, usize::MAX)?.0) } else { Ok(of_tail) }
    }

    /// With whether the part that was not read may show a hang.
    fn read(paths: &[PathBuf], attempt: Option<usize>, bytes: usize) -> Result<(Self, bool), Error> {
        let mut trace = Trace::open(paths)?;
        let (attempt, is_tail) = (attempt.unwrap_or(trace.attempt_count()), trace.keep_tails(bytes));
        let job = Job::load(trace, Some(attempt), &|_, _| {})?;
        Ok(inspect(&job, &|_, _| {}, |inspectors, messages, collectives| {
            let (job_state, mut check) = (JobState::of(inspectors, messages), Check::new());
            collectives.conclude(&inspectors.all, &mut check);
            let is_in_doubt = is_tail && job_state.all.iter().any(RankState::is_waiting);
            let note = "Only the end of the trace was read, so a rank may not need all of those that it waits for; `commtrace check` reads all.";
            let status = Self {
                schema: 1,
                conclusion: hang::conclude(&job_state, false, &mut check),
                ranks: job_state.all.iter().map(|it| RankStatus::of(&job_state, it)).collect(),
                missing_ranks: (0..job.size).filter(|&rank| job.member(Rank(rank)).is_none()).collect(),
                notes: Vec::from_iter(is_in_doubt.then(|| note.into())),
            };
            (status, is_tail && job_state.is_still_in_collective_file_call())
        }))
    }
}
