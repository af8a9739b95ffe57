//! Who waited for whom, and when. `docs/waiting.md` gives the rules.
//!
//! Beside a replay, each rank logs when it posted its operations and when it was blocked in them. One thread joins the
//! logs into waits, and shows them in an order in which each comes after those that led to it.

mod activity;
mod collectives;
mod critical_path;
mod delay_costs;
mod epochs;
mod locations;
mod log;
mod log_gather;
mod messages;
mod places;
mod recorder;
mod sequencer;
mod signals;

use std::sync::mpsc::sync_channel;

use borsh::{BorshDeserialize, BorshSerialize};
pub(crate) use critical_path::{PathLog, PathStep};
pub(crate) use delay_costs::{CauseIndex, DelayCosts, Shares};
pub(crate) use locations::{LocationIndex, Locations};
use log::{Dependencies, Dependency, Log, Proof};
use log_gather::LogGather;
use messages::Pairs;
pub(crate) use places::{Place, PlaceId, Places};
pub(crate) use recorder::RankSummary;
use recorder::WaitRecorder;
use sequencer::Sequencer;
pub(crate) use sequencer::{MIN_STALL_NS, Unblamed};
use serde::{Deserialize, Serialize};

use crate::{
    job::{GroupIndex, Job, Member, Nanos, Progress, Span},
    ops::Observer,
    replay::{MessageSink, Replay, replay_in_rounds},
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    strum::IntoStaticStr,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WaitKind {
    LateSender,
    LateReceiver,
    WaitAtCollective,
    LateBroadcast,
    EarlyReduce,
    WaitAtFence,
    LatePost,
    LateComplete,
    LockContention,
}

/// The start of a call or a kernel that others may be waiting for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Point {
    pub time: Nanos,
    pub location: LocationIndex,
    pub place: PlaceId,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// One call, with none inside it.
    Plain,
    /// A kernel, a loop of polls, or a call with others inside it.
    Compound,
    /// The time from a thread's last call to a completion that it drove with calls which are not recorded.
    Assumed,
}

/// A time in which a location may have waited.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BlockingInterval {
    pub span: Span,
    pub location: LocationIndex,
    pub place: PlaceId,
    pub shape: Shape,
}

/// Work: the computation before a place, or the time in it that is not waiting.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub span: Span,
    pub location: LocationIndex,
    pub place: PlaceId,
    pub is_in_call: bool,
}

/// The waits of one location never overlap.
pub(crate) struct Wait {
    pub kind: WaitKind,
    pub span: Span,
    pub interval: BlockingInterval,
    pub cause: Point,
    pub bytes: u64,
    /// The group whose last member to arrive is the cause.
    pub group: Option<GroupIndex>,
    /// Its message's receive was posted, and the partner had only to enter a call.
    pub is_for_progress: bool,
}

/// A message between two hosts.
pub(crate) struct Transit {
    pub sender: LocationIndex,
    /// When both of its ends had been posted.
    pub under_way: Nanos,
    /// The receiver's.
    pub interval: BlockingInterval,
    pub bytes: u64,
}

/// A wait comes after all that its location and its cause did before it.
pub(crate) trait WaitSink: Send {
    const WANTS_SEGMENTS: bool = true;

    fn segment(&mut self, _segment: &Segment) {}
    fn wait(&mut self, wait: &Wait);
    /// One that is too short to blame on anyone.
    fn short_wait(&mut self, _wait: &Wait) {}
    /// These come in no order, but for those between two locations.
    fn transit(&mut self, _transit: &Transit) {}
}

impl BlockingInterval {
    fn start(&self) -> Point {
        Point { time: self.span.begin, location: self.location, place: self.place }
    }
}

pub(crate) struct Waiting<'a> {
    job: &'a Job,
    pub locations: Locations,
    pub places: Places,
}

/// In a team, only the first worker has more than its part of the replay.
pub(crate) struct Waited<O, S> {
    pub replay: Replay<O, S>,
    /// In the order of the job's members.
    pub summaries: Vec<RankSummary>,
    pub unblamed: Unblamed,
}

impl<'a> Waiting<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        Self { job, locations: Locations::of(job), places: Places::default() }
    }

    /// A replay that also shows the waits to `sink`. The observers give no notes of their own.
    pub(crate) fn replay<O: Observer, S: MessageSink, W: WaitSink>(
        &'a self,
        progress: Progress,
        mut new_observer: impl FnMut(&'a Member) -> O,
        mut new_sink: impl FnMut() -> S,
        sink: &mut W,
    ) -> Waited<O, S> {
        let (rounds, queue) = sync_channel(1);
        std::thread::scope(|scope| {
            let sequencer = scope.spawn(|| {
                let mut sequencer =
                    self.job.team.is_first().then(|| Sequencer::new(self.job, &self.locations, sink))?;
                queue.into_iter().for_each(|round| sequencer.take(round));
                Some(sequencer.finish())
            });
            let mut gather = LogGather::new(self, rounds);
            let Replay { mut observers, mut sinks, leftovers } = replay_in_rounds(
                self.job,
                &self.job.team,
                progress,
                |member| (new_observer(member), WaitRecorder::new(self, member, W::WANTS_SEGMENTS)),
                || (new_sink(), Pairs::default()),
                |observers, sinks, frontier| gather.hand_over(observers, sinks, frontier),
            );
            gather.hand_over(&mut observers.iter_mut(), &mut sinks.iter_mut(), Nanos(Nanos::LIMIT));
            let (observers, summaries) = observers.into_iter().map(|(own, it)| (own, it.into_rank_summary())).unzip();
            Waited {
                replay: Replay { observers, sinks: sinks.into_iter().map(|(sink, _)| sink).collect(), leftovers },
                summaries: gather.finish(summaries),
                unblamed: sequencer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).unwrap_or_default(),
            }
        })
    }
}
