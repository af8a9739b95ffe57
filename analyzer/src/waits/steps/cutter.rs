//! Cuts one rank's calls into steps, by the plan.

use std::hash::BuildHasher;

use commtrace_format::{Action, Field, LocationId};
use serde::{Deserialize, Serialize};

use super::plan::{Position, Rule, StepPlan, chain_of, region_name};
use crate::{
    job::{Job, Member, Nanos, Span},
    ops::{CallState, CallView, Observer, Region},
    saved::{Saved, saved_fields},
    trace::Gap,
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RankStep {
    pub thread: LocationId,
    pub span: Span,
    pub phase: u8,
    /// A bit for each optional part that ran in it.
    pub parts: u64,
    /// The first of a loop. What it did before its first call cannot be told from the set-up, and is left out.
    pub is_first: bool,
}

/// The program's own calls, but for those whose number depends on timing.
#[inline(always)]
pub(super) fn counts_in_steps(CallView { call, layout, .. }: &CallView) -> bool {
    call.depth == 0 && !layout.is_inner && call.returned && !layout.is_failed_poll(call)
}

/// Tells apart the calls that one line makes for different neighbours or buckets.
pub(super) fn variant_of(CallView { call, layout, .. }: &CallView) -> u32 {
    let fields = match layout.action {
        Action::Collective => [Field::Comm, Field::Bytes, Field::RecvBytes, Field::Count],
        Action::Transfer => [Field::Dest, Field::Tag, Field::Source, Field::RecvTag],
        _ => [Field::Target; 4],
    };
    rustc_hash::FxBuildHasher.hash_one(fields.map(|field| layout.args.get(call.args, field))) as u32
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Use {
    Outside,
    Before,
    After,
    /// By its place in the plan.
    Marker(usize),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Open {
    step: RankStep,
    marker: usize,
    /// Of the loop's first call at its marker.
    variant: u32,
}

pub(crate) struct StepCutter<'a> {
    job: &'a Job,
    member: &'a Member,
    plan: &'a StepPlan,
    /// By the number of their origin, each with the bit of its part.
    uses: Vec<Option<(Use, u64)>>,
    /// The thread that makes the steps, and for each phase the marker that it goes by.
    thread: Option<LocationId>,
    markers: Vec<usize>,
    open: Option<Open>,
    is_at_marker: bool,
    /// The calls that lead to the next marker, and their parts.
    leading: Option<(Span, u64)>,
    /// Those that have ended, for the caller to take.
    pub steps: Vec<RankStep>,
}

impl Saved for StepCutter<'_> {
    saved_fields! {
        values: uses, thread, markers, open, is_at_marker, leading, steps;
        parts:;
        unsaved: job, member, plan;
    }
}

impl<'a> StepCutter<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, plan: &'a StepPlan) -> Self {
        let (uses, markers, steps) = Default::default();
        Self { job, member, plan, uses, thread: None, markers, open: None, is_at_marker: false, leading: None, steps }
    }

    #[cold]
    fn look_up(&mut self, view: &CallView) -> (Use, u64) {
        let (chain, all) = (chain_of(self.job, self.member, view.origin), &self.plan.markers);
        let may_take =
            |index: usize| self.markers.iter().all(|&own| own == index || all[own].phase != all[index].phase);
        let marker = (0..all.len()).find(|&index| chain.starts_with(&all[index].frames) && may_take(index));
        self.markers.extend(marker.filter(|it| !self.markers.contains(it)));
        let role = self.plan.roles.get(&chain);
        let usage = match (marker, role.map(|it| it.position)) {
            _ if view.layout.action == Action::Lifecycle => Use::Outside,
            (Some(marker), _) => Use::Marker(marker),
            (_, Some(Position::Outside)) => Use::Outside,
            (_, Some(Position::AfterMarker)) => Use::After,
            // A call that the plan does not know is in a step only if another marker follows.
            (_, Some(Position::BeforeMarker) | None) => Use::Before,
        };
        self.uses.resize(self.uses.len().max(view.origin.number + 1), None);
        *self.uses[view.origin.number].insert((usage, role.and_then(|it| it.part).map_or(0, |part| 1 << part)))
    }

    fn leave_loop(&mut self) {
        self.steps.extend(self.open.take().map(|it| it.step));
        self.leading = None;
    }

    #[inline]
    fn extend(&mut self, end: Nanos, parts: u64) {
        let leading = self.leading.take().map_or(0, |it| it.1);
        if let Some(Open { step, .. }) = &mut self.open {
            (step.span.end, step.parts) = (end, step.parts | parts | leading);
        }
    }

    fn pass_marker(&mut self, view: &CallView, marker: usize, parts: u64) {
        let (own, before) = (&self.plan.markers[marker], self.open.filter(|it| it.marker == marker));
        let variant = if own.rule == Rule::LikeFirst { variant_of(view) } else { 0 };
        if before.is_some_and(|it| own.rule == Rule::Visit && self.is_at_marker || it.variant != variant) {
            return self.extend(view.span.end, parts);
        }
        let (Span { mut begin, .. }, leading) = self.leading.take().unwrap_or((view.span, 0));
        match self.open.as_mut().filter(|_| before.is_some()) {
            Some(Open { step, .. }) if own.computes_last => step.span.end = begin,
            Some(Open { step, .. }) => begin = step.span.end,
            None => {}
        }
        self.leave_loop();
        let (thread, span) = (*self.thread.insert(view.location), Span { begin, end: view.span.end });
        let step = RankStep { thread, span, phase: own.phase, parts: parts | leading, is_first: before.is_none() };
        self.open = Some(Open { step, marker, variant });
    }
}

impl Observer for StepCutter<'_> {
    #[inline(always)]
    fn call(&mut self, view: &CallView) {
        if self.plan.markers.is_empty() || !counts_in_steps(view) || self.thread.is_some_and(|it| it != view.location) {
            return;
        }
        let (usage, parts) = self.uses.get(view.origin.number).copied().flatten().unwrap_or_else(|| self.look_up(view));
        match usage {
            Use::Outside => self.leave_loop(),
            Use::Before => self.leading.get_or_insert((view.span, 0)).1 |= parts,
            Use::After => self.extend(view.span.end, parts),
            Use::Marker(marker) => self.pass_marker(view, marker, parts),
        }
        self.is_at_marker = matches!(usage, Use::Marker(_));
    }

    fn region(&mut self, &Region { name, location, span, .. }: &Region) {
        if self.plan.region.as_deref() == Some(region_name(name)) && *self.thread.get_or_insert(location) == location {
            self.steps.push(RankStep { thread: location, span, phase: 0, parts: 0, is_first: false });
        }
    }

    fn gap(&mut self, location: LocationId, _: Span, _: &Gap) {
        (self.thread == Some(location)).then(|| self.leave_loop());
    }

    fn end(&mut self, _: &CallState) {
        self.leave_loop();
    }
}
