//! Who waited for whom, and when. `docs/waiting.md` gives the rules.
//!
//! Beside a replay, each rank logs when it arrived at its operations and when it stayed for them. One thread joins the
//! logs into waits, and shows them in an order in which each comes after those that led to it.

mod attendance;
mod courier;
mod critical_path;
mod epochs;
mod log;
mod meetings;
mod messages;
mod occupation;
mod places;
mod sequencer;
mod signals;
mod strands;
mod turns;

use std::sync::mpsc::sync_channel;

use attendance::Attendance;
pub use attendance::Presence;
use courier::Courier;
pub use critical_path::{PathLog, PathStep};
use messages::Pairs;
pub use places::{Place, PlaceId, Places};
use sequencer::Sequencer;
pub use sequencer::{MIN_STALL_NS, Unblamed};
use serde::{Deserialize, Serialize};
pub use strands::{StrandId, Strands};

use crate::{
    Job, Progress,
    model::{GroupIndex, Member, MessageSink, Nanos, Observer, Replay, Span, replay_in_rounds},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, strum::IntoStaticStr)]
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
pub struct Point {
    pub time: Nanos,
    pub strand: StrandId,
    pub place: PlaceId,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// One call, with none inside it.
    Plain,
    /// A kernel, a loop of polls, or a call with others inside it.
    Compound,
    /// The time from a thread's last call to a completion that it drove with calls which are not recorded.
    Assumed,
}

/// A time in which a strand may have waited.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stay {
    pub span: Span,
    pub strand: StrandId,
    pub place: PlaceId,
    pub shape: Shape,
}

/// Work: the computation before a place, or the time in it that is not waiting.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stretch {
    pub span: Span,
    pub strand: StrandId,
    pub place: PlaceId,
    pub is_in_call: bool,
}

/// The waits of one strand never overlap.
pub struct Wait {
    pub kind: WaitKind,
    pub span: Span,
    pub stay: Stay,
    pub cause: Point,
    pub bytes: u64,
    /// The group whose last member to arrive is the cause.
    pub meeting: Option<GroupIndex>,
}

/// A message between two hosts.
pub struct Transit {
    pub sender: StrandId,
    /// When both of its ends had been posted.
    pub under_way: Nanos,
    /// The receiver's.
    pub stay: Stay,
    pub bytes: u64,
}

/// A wait comes after all that its strand and its cause did before it.
pub trait WaitSink: Send {
    const WANTS_STRETCHES: bool = true;

    fn stretch(&mut self, _stretch: &Stretch) {}
    fn wait(&mut self, wait: &Wait);
    /// One that is too short to blame on anyone.
    fn short_wait(&mut self, _wait: &Wait) {}
    /// These come in no order, but for those between two strands.
    fn transit(&mut self, _transit: &Transit) {}
}

impl Stay {
    fn start(&self) -> Point {
        Point { time: self.span.begin, strand: self.strand, place: self.place }
    }
}

pub struct Waiting<'a> {
    job: &'a Job,
    pub strands: Strands,
    pub places: Places,
}

/// In a team, only the first worker has more than its part of the replay.
pub struct Waited<O, S> {
    pub replay: Replay<O, S>,
    /// In the order of the job's members.
    pub presences: Vec<Presence>,
    pub unblamed: Unblamed,
}

impl<'a> Waiting<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, strands: Strands::of(job), places: Places::default() }
    }

    /// A replay that also shows the waits to `sink`. The observers give no notes of their own.
    pub fn replay<O: Observer, S: MessageSink, W: WaitSink>(
        &'a self,
        progress: Progress,
        mut new_observer: impl FnMut(&'a Member) -> O,
        mut new_sink: impl FnMut() -> S,
        sink: &mut W,
    ) -> Waited<O, S> {
        let (rounds, queue) = sync_channel(1);
        std::thread::scope(|scope| {
            let sequencer = scope.spawn(|| {
                let mut sequencer = self.job.team.is_first().then(|| Sequencer::new(self.job, &self.strands, sink))?;
                queue.into_iter().for_each(|round| sequencer.take(round));
                Some(sequencer.finish())
            });
            let mut courier = Courier::new(self, rounds);
            let Replay { mut observers, mut sinks, leftovers } = replay_in_rounds(
                self.job,
                &self.job.team,
                progress,
                |member| (new_observer(member), Attendance::new(self, member, W::WANTS_STRETCHES)),
                || (new_sink(), Pairs::default()),
                |observers, sinks, frontier| courier.hand_over(observers, sinks, frontier),
            );
            courier.hand_over(&mut observers.iter_mut(), &mut sinks.iter_mut(), Nanos(Nanos::LIMIT));
            let (observers, presences) = observers.into_iter().map(|(own, it)| (own, it.into_presence())).unzip();
            Waited {
                replay: Replay { observers, sinks: sinks.into_iter().map(|(sink, _)| sink).collect(), leftovers },
                presences: courier.finish(presences),
                unblamed: sequencer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).unwrap_or_default(),
            }
        })
    }
}
