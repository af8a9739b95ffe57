//! The calls, operations and GPU work of one rank, as a replay shows them to an analysis.

use std::ops::Range;

use commtrace_format::{
    Call, Direction, Envelope, Field, FunctionId, Layer, Layout, LocationId, Outcome, Posting, Properties, Site,
};
use serde::{Deserialize, Serialize};

use super::{CollectivePart, Enqueue, Epochs, Execution, Step, Work, collectives::Numbering, gpu::StreamGroups};
use crate::{
    job::{Member, Nanos, Rank, Span},
    trace::Gap,
};

/// A function at a call site. Each has a number in its process, counted from 0, so that observers can keep lists.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub number: usize,
    pub function: FunctionId,
    pub site: Site,
}

/// What a rank's calls so far have left open or counted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CallState {
    pub collectives: Numbering,
    pub epochs: Epochs,
    pub stream_groups: StreamGroups,
}

pub(crate) struct CallView<'a> {
    pub state: &'a CallState,
    pub origin: &'a Origin,
    pub call: Call<'a>,
    pub layout: &'a Layout,
    pub location: LocationId,
    pub span: Span,
    /// The serial numbers of the messages that it posted.
    pub sends: Range<u64>,
    /// A bit for each of the first 64 requests that it completed, set for receives. The others' statuses are undefined.
    pub receives: u64,
    /// The thread was still inside it when the trace ends.
    pub is_last: bool,
}

impl CallView<'_> {
    /// Whether the thread never got past the call: it is still inside, or the call threw and the process then failed.
    pub(crate) fn is_final(&self, member: &Member) -> bool {
        self.is_last || self.layout.has_thrown(&self.call) && member.trace.has_failed()
    }

    /// A receive that was truncated gives an error, but has taken place.
    pub(crate) fn has_failed(&self) -> bool {
        let Self { layout, call, .. } = self;
        layout.error(call) != 0 && layout.results.get(call.results, Field::Outcome) != Outcome::Truncated as u64
    }
}

/// An operation's number, and the call that posts it.
pub(crate) struct Poster<'a> {
    pub operation: u64,
    pub origin: &'a Origin,
    pub call: &'a Call<'a>,
    pub layout: &'a Layout,
    pub location: LocationId,
    pub span: Span,
    /// The call's, or for a persistent request those of the call that prepared it.
    pub properties: Properties,
    /// The operation's own words, in a call that starts several.
    pub item: &'a [u64],
    pub collective: Option<&'a CollectivePart>,
}

/// What observers note of an operation as it is posted. It goes with the operation to its end, and to the matcher's sink.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// The wait recorder's.
    pub wait: u32,
    /// A replay has at most one other observer that takes notes.
    pub other: u32,
}

/// A message, from one end.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub envelope: Envelope,
    pub peer: Option<Rank>,
    pub bytes: u64,
}

/// Operations that were posted together, and are now over. Those of a paused call are not shown.
pub(crate) struct Finished<'a> {
    /// Its number among its process's operations, from 1; 0 if it was posted in a gap.
    pub operation: u64,
    pub notes: Notes,
    /// The call that its bytes count under.
    pub origin: &'a Origin,
    pub layer: Layer,
    pub posted: Span,
    pub posted_on: LocationId,
    /// `None` if it was not seen to complete.
    pub completed: Option<Nanos>,
    /// When its backend had done it, if that is known. The program may have come to wait for it only later.
    pub done: Option<Nanos>,
    /// The one on which it completed.
    pub location: Option<LocationId>,
    pub outcome: Outcome,
    /// `None` for a blocking call.
    pub request: Option<u64>,
    pub bytes: u64,
    pub sent: Option<Transfer>,
    pub received: Option<Transfer>,
}

/// A put, a get or an atomic, as its origin sees it.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub layer: Layer,
    pub direction: Direction,
    pub target: Option<Rank>,
    pub bytes: u64,
    pub span: Span,
}

pub(crate) struct Region<'a> {
    pub name: &'a str,
    pub location: LocationId,
    pub span: Span,
    pub calls: u64,
    pub communication_ns: u64,
}

/// Watches one process. A call is shown after the operations that it posted or completed.
pub(crate) trait Observer: Send {
    fn call(&mut self, _call: &CallView) {}
    /// In a process of several ranks, the start or the end of a group that counts as another rank's call.
    fn shared_group_edge(&mut self, _call: &CallView) {}
    /// A call to a function whose definition was lost.
    fn unknown_call(&mut self, _call: &Call) {}
    /// A receive finished, but the runtime did not say what arrived.
    fn assumed_size(&mut self) {}
    fn posted(&mut self, _by: &Poster, _serial: u64, _posting: &Posting, _notes: &mut Notes) {}
    /// The call takes over a receive that a probe posted.
    fn adopted(&mut self, _by: &Poster, _notes: &mut Notes) {}
    /// A mark by which the program declares what it does itself.
    fn declared(&mut self, _mark: &CallView) {}
    /// A mark for operations that completed outside any call that waits for them.
    fn noticed(&mut self, _mark: &CallView) {}
    fn posted_send(&mut self, _layer: Layer, _time: Nanos, _bytes: u64) {}
    fn access(&mut self, _access: &Access) {}
    fn finished(&mut self, _operations: &Finished) {}
    fn enqueued(&mut self, _work: &Work, _call: &Enqueue) {}
    /// Comes once for work that was enqueued, or for each time that a graph ran it.
    fn executed(&mut self, _execution: &Execution) {}
    fn step(&mut self, _step: &Step) {}
    /// Each is followed by its [`Self::region`].
    fn region_begins(&mut self, _location: LocationId, _name: &str, _time: Nanos) {}
    fn region(&mut self, _region: &Region) {}
    fn gap(&mut self, _location: LocationId, _span: Span, _gap: &Gap) {}
    fn end(&mut self, _state: &CallState) {}
}

impl Observer for () {}

/// Implements methods for a pair by calling them on both of its halves.
macro_rules! tell_both {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $method(&mut self, $($argument: $type),*) {
            self.0.$method($($argument),*);
            self.1.$method($($argument),*);
        }
    )*};
}
pub(crate) use tell_both;

/// Implements methods for an option by calling them on its value, if it has one.
macro_rules! tell_some {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $method(&mut self, $($argument: $type),*) {
            if let Some(it) = self {
                it.$method($($argument),*);
            }
        }
    )*};
}
pub(crate) use tell_some;

macro_rules! observer_methods {
    ($tell:ident) => {
        $tell! {
            call(call: &CallView);
            shared_group_edge(call: &CallView);
            unknown_call(call: &Call);
            assumed_size();
            posted(by: &Poster, serial: u64, posting: &Posting, notes: &mut Notes);
            adopted(by: &Poster, notes: &mut Notes);
            declared(mark: &CallView);
            noticed(mark: &CallView);
            posted_send(layer: Layer, time: Nanos, bytes: u64);
            access(access: &Access);
            finished(operations: &Finished);
            enqueued(work: &Work, call: &Enqueue);
            executed(execution: &Execution);
            step(step: &Step);
            region_begins(location: LocationId, name: &str, time: Nanos);
            region(region: &Region);
            gap(location: LocationId, span: Span, gap: &Gap);
            end(state: &CallState);
        }
    };
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    observer_methods!(tell_both);
}

impl<O: Observer> Observer for Option<O> {
    observer_methods!(tell_some);
}
