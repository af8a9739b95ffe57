//! Who waited for whom, and when. `docs/waiting.md` gives the rules.
//!
//! Beside a replay, each rank logs when it posted its operations and when it was blocked in them. Shards join the
//! logs into dependencies, and one thread shows the waits in an order in which each comes after those that led to it.

mod activity;
mod collectives;
mod critical_path;
mod delay_costs;
mod epochs;
mod histogram;
mod locations;
mod log;
mod log_gather;
mod messages;
pub(crate) mod model;
mod pass;
mod path_sums;
mod places;
mod recorder;
mod sequencer;
mod signals;
mod steps;

pub(crate) use activity::Polls;
use borsh::{BorshDeserialize, BorshSerialize};
pub(crate) use critical_path::{PathLog, PathStep};
pub(crate) use delay_costs::{CauseIndex, DelayCosts, Shares};
pub(crate) use histogram::Histogram;
pub(crate) use locations::{LocationIndex, Locations};
use log::{Dependencies, Dependency, Log, Proof};
use log_gather::LogGather;
use messages::Pairs;
use model::{Edge, Route, Source};
pub(crate) use pass::{WaitPass, Waited};
pub(crate) use path_sums::PathSums;
pub(crate) use places::{Place, PlaceId, Places};
pub(crate) use recorder::RankSummary;
use recorder::WaitRecorder;
use sequencer::Sequencer;
pub(crate) use sequencer::{MIN_STALL_NS, Unblamed};
use serde::{Deserialize, Serialize};
pub use steps::window_of_steps;
pub(crate) use steps::{RankStep, Step, StepCutter, StepPlan, agree};

use crate::{
    job::{GroupIndex, Job, Nanos, Span},
    ops::{tell_both, tell_some},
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
    Serialize,
    Deserialize,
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
    fn wants_segments(&self) -> bool {
        true
    }

    fn wants_edges(&self) -> bool {
        false
    }

    fn segment(&mut self, _segment: &Segment) {}
    fn wait(&mut self, wait: &Wait);
    /// One that is too short to blame on anyone.
    fn short_wait(&mut self, _wait: &Wait) {}
    /// These come in no order, but for those between two locations.
    fn transit(&mut self, _transit: &Transit) {}
    /// It comes as it is read, before the segments and waits in it.
    fn rank_step(&mut self, _location: LocationIndex, _step: &RankStep) {}
    fn job_step(&mut self, _step: &Step) {}
    /// All that ends before `time` has been shown. The sink that wants edges takes those of the intervals among that.
    fn settled(&mut self, _time: Nanos, _edges: &mut Vec<Edge>) {}

    /// For a later reading of a running job. `starts` has the end of each location's start-up. `None` if it cannot.
    fn suspend(&mut self, _starts: &[Nanos], _out: &mut Vec<u8>) -> Option<()> {
        None
    }

    fn resume(&mut self, _input: &mut &[u8]) -> Option<()> {
        None
    }
}

macro_rules! sink_methods {
    ($tell:ident) => {
        $tell! {
            segment(segment: &Segment);
            wait(wait: &Wait);
            short_wait(wait: &Wait);
            transit(transit: &Transit);
            rank_step(location: LocationIndex, step: &RankStep);
            job_step(step: &Step);
            settled(time: Nanos, edges: &mut Vec<Edge>);
        }
    };
}

impl<A: WaitSink, B: WaitSink> WaitSink for (A, B) {
    fn wants_segments(&self) -> bool {
        self.0.wants_segments() || self.1.wants_segments()
    }

    fn wants_edges(&self) -> bool {
        self.0.wants_edges() || self.1.wants_edges()
    }

    sink_methods!(tell_both);
}

impl<W: WaitSink> WaitSink for Option<W> {
    fn wants_segments(&self) -> bool {
        self.as_ref().is_some_and(W::wants_segments)
    }

    fn wants_edges(&self) -> bool {
        self.as_ref().is_some_and(W::wants_edges)
    }

    sink_methods!(tell_some);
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
    pub step_plan: StepPlan,
}

impl<'a> Waiting<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        Self { job, locations: Locations::of(job), places: Places::default(), step_plan: StepPlan::of(job) }
    }
}
