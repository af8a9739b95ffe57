//! Calls of one rank's threads that overlap in time, where MPI forbids that.

use commtrace_format::{Action, GroupId, LocationId, Property, ThreadLevel};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Faults;
use crate::{
    check::Rule,
    job::{Member, Nanos, Span},
    ops::{CallView, Origin},
};

/// The clocks of two cores may differ by this much.
const SKEW_NS: u64 = 200;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Call {
    origin: Origin,
    location: LocationId,
    span: Span,
}

/// Calls come in the order of their ends, so one that overlaps any earlier call of a thread overlaps its last.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Concurrency {
    /// Of each thread.
    last: Vec<Call>,
    last_collectives: FxHashMap<GroupId, Call>,
    finalize: Option<Call>,
}

impl Call {
    fn overlaps(&self, other: &Self) -> bool {
        self.location != other.location
            && self.span.end.min(other.span.end).since(self.span.begin.max(other.span.begin)) > SKEW_NS
    }

    fn report(&self, faults: &mut Faults, rule: Rule, other: &Self, clause: &str) {
        faults.add_at((self.origin, self.span.begin), rule, Some(other.origin), || clause.into());
    }
}

impl Concurrency {
    /// For a call to MPI, in a process with several threads that make calls.
    #[inline(never)]
    pub(super) fn observe(&mut self, member: &Member, view: &CallView, faults: &mut Faults) {
        let CallView { call, layout, location, .. } = *view;
        // A run of polls also covers the time between them.
        if call.count > 1 || call.depth > 0 {
            return;
        }
        let span = if view.is_last { Span { end: Nanos(Nanos::LIMIT), ..view.span } } else { view.span };
        let own = Call { origin: *view.origin, location, span };
        if layout.is(Property::Finalizes) {
            self.finalize = member.trace.mpi.map(|_| own);
        }
        let level = member.trace.mpi.map(|it| it.thread_level);
        let others = if layout.is(Property::Finalizes) { &self.last[..] } else { &[own] };
        if let Some(finalize) = self.finalize
            && let Some(other) = others.iter().find(|it| it.overlaps(&finalize) && it.span.begin < finalize.span.begin)
        {
            finalize.report(faults, Rule::ThreadFinalize, other, "is called while another thread is in");
        } else if level == Some(ThreadLevel::Serialized)
            && let Some(other) = self.last.iter().find(|it| it.overlaps(&own))
        {
            own.report(
                faults,
                Rule::ThreadLevel,
                other,
                "is made under MPI_THREAD_SERIALIZED while another thread is in",
            );
        }
        if layout.action == Action::Collective
            && layout.group(&call) != GroupId::UNKNOWN
            && let Some(other) = self.last_collectives.insert(layout.group(&call), own).filter(|it| it.overlaps(&own))
        {
            own.report(
                faults,
                Rule::ThreadCollectives,
                &other,
                "is made while another thread is on the same communicator in",
            );
        }
        if layout.action == Action::FreeGroup {
            self.last_collectives.remove(&layout.group(&call));
        }
        match self.last.iter_mut().find(|it| it.location == location) {
            Some(last) => *last = own,
            None => self.last.push(own),
        }
    }
}
