//! Follows one rank to the end of its trace: what it has in flight, and what its threads are inside.

use std::collections::BTreeMap;

use commtrace_format::{Action, Call, Completion, Field, GroupId, Layout, LocationId, Milestone, Posting, Property};
use rustc_hash::FxHashMap;

use super::{
    CollectiveChecker, Faults, Inside, LastProgress, OpenCollective, Thread, arguments::Arguments,
    concurrency::Concurrency, epochs::EpochChecker, operations::Operations, progress::RankProgress,
    signatures::Classes, uneven_calls::CallCount, windows::Windows,
};
use crate::{
    check::Place,
    job::{GroupIndex, Job, Member, Nanos, Rank, Span},
    ops::{
        CallState, CallView, CollectivePart, Enqueue, Epochs, Execution, Files, Finished, Notes, Observer, Origin,
        Poster, Rules, Streams, Work,
    },
    saved::{Saved, saved_fields},
    trace::{Ending, Gap},
};

/// A training job has got past its set-up and its first step once so many of its calls have come from a known place.
const REPEATS_OF_SET_UP: u32 = 12;

pub(crate) struct Inspector<'a> {
    pub job: &'a Job,
    collectives: &'a CollectiveChecker<'a>,
    pub member: &'a Member,
    pub operations: Operations,
    /// At the end of its trace.
    pub state: CallState,
    ids: FxHashMap<GroupIndex, GroupId>,
    classes: Classes,
    pub threads: BTreeMap<LocationId, Thread>,
    pub streams: Streams,
    pub arguments: Arguments,
    pub(super) faults: Faults,
    pub(super) windows: Windows,
    pub(super) epochs: EpochChecker,
    concurrency: Concurrency,
    /// The beginning of its last call that moved data with no error.
    pub(super) last_communication: Nanos,
    pub files: Files,
    pub progress: RankProgress,
    /// On each group, the last collective that it got through and that needs every member.
    pub passed: FxHashMap<GroupId, u64>,
    /// By their group and the number of their origin.
    pub collective_counts: FxHashMap<(GroupIndex, usize), CallCount>,
    /// When it was told to end. What it does then is not followed.
    pub interruption: Option<Nanos>,
    epochs_at_interruption: Option<Epochs>,
    /// The call by which it ended the job.
    pub abort: Option<Inside>,
    /// The call by which it gave up the work on its device, unless it has enqueued more since.
    pub device_abort: Option<(Origin, Nanos)>,
    /// One of its own calls has returned.
    pub has_started: bool,
    pub has_process_groups: bool,
    /// The places from which it has called, and how often it has come to one again.
    origins: usize,
    repeats: u32,
    pub is_whole: bool,
    pub unnumbered: u64,
}

pub(crate) struct Inspectors<'a> {
    pub job: &'a Job,
    /// In the order of their ranks.
    pub all: Vec<Inspector<'a>>,
}

impl Saved for Inspector<'_> {
    saved_fields! {
        values: operations, state, classes, threads, streams, arguments, faults, windows, epochs, concurrency,
            last_communication, files, progress, passed, collective_counts,
            epochs_at_interruption, abort, device_abort, has_started, origins, repeats, is_whole, unnumbered;
        parts:;
        unsaved: job, collectives, member, ids, interruption, has_process_groups;
    }
}

impl<'a> Inspectors<'a> {
    pub(crate) fn of(&self, rank: Rank) -> Option<&Inspector<'a>> {
        self.all.get(self.all.binary_search_by_key(&rank, |it| it.member.rank).ok()?)
    }

    pub(crate) fn place(&self, inspector: &Inspector, origin: Origin) -> Place {
        Place::of(self.job, inspector.member, origin)
    }

    pub(crate) fn place_of_note(&self, (rank, note): (Rank, u32)) -> Option<Place> {
        self.of(rank).and_then(|inspector| Some(self.place(inspector, inspector.operations.note(note)?.origin)))
    }
}

impl<'a> Inspector<'a> {
    pub(crate) fn new(job: &'a Job, collectives: &'a CollectiveChecker<'a>, member: &'a Member) -> Self {
        let (operations, state, threads, arguments, faults, windows, epochs, concurrency) = Default::default();
        Self {
            job,
            collectives,
            member,
            operations,
            state,
            ids: member.trace.groups.keys().filter_map(|&id| Some((member.group_index(id)?, id))).collect(),
            classes: Classes::default(),
            threads,
            streams: Streams::new(member),
            arguments,
            faults,
            windows,
            epochs,
            concurrency,
            last_communication: Nanos(-Nanos::LIMIT),
            files: Files::default(),
            progress: RankProgress::new(member.span().0),
            passed: FxHashMap::default(),
            collective_counts: FxHashMap::default(),
            interruption: member.trace.interruption().map(|ticks| member.clock.time(ticks)),
            epochs_at_interruption: None,
            abort: None,
            device_abort: None,
            has_started: false,
            has_process_groups: member.trace.has_process_groups(),
            origins: 0,
            repeats: 0,
            is_whole: member.trace.has_tail(),
            unnumbered: 0,
        }
    }

    /// The collectives that it has entered on a group, if that is known.
    pub(crate) fn count_on(&self, group: GroupIndex) -> Option<u64> {
        self.state.collectives.count(self.ids.get(&group).copied().unwrap_or(GroupId(u32::MAX)))
    }

    pub(crate) fn layout(&self, origin: Origin) -> Option<&'a Layout> {
        self.member.trace.functions.get(origin.function)
    }

    pub(crate) fn open_calls(&self) -> impl Iterator<Item = (&Inside, &'a Layout)> {
        self.threads.values().filter_map(|it| it.call.as_ref()).filter_map(|it| Some((it, self.layout(it.origin)?)))
    }

    pub(crate) fn first_thread_progress(&self) -> LastProgress {
        self.threads.keys().next().map(|&location| self.progress.of_thread(location)).unwrap_or_default()
    }

    /// Whether a call of its has thrown, as one does that waits in vain, and it has failed of that.
    pub(crate) fn has_thrown(&self) -> bool {
        self.threads.values().any(|it| it.has_thrown)
    }

    /// Whether it has ended its runtime, or is at it.
    pub(crate) fn has_finalized(&self) -> bool {
        let is_finalizing = self.open_calls().any(|(_, layout)| layout.is(Property::Finalizes));
        let process = &self.member.trace;
        self.interruption.is_none()
            && (process.ending() == Ending::Finished && !self.may_have_waited()
                || is_finalizing && process.reached(Milestone::Initialized))
    }

    /// Whether it got to the end of its program, so that what it has left undone is a fault of its own.
    pub(crate) fn has_run_through(&self) -> bool {
        self.has_finalized() && self.member.trace.exception.is_none()
    }

    /// Whether it may have been waiting when its trace ended.
    pub(crate) fn may_have_waited(&self) -> bool {
        self.member.trace.ending() != Ending::Finished || self.device_abort.is_some() && self.streams.has_pending()
    }

    pub(crate) fn has_ended_job_in_order(&self) -> bool {
        let is_exit = |call: &Inside| self.layout(call.origin).is_some_and(|it| it.is(Property::ExitsJob));
        self.abort.as_ref().is_some_and(|call| is_exit(call) && call.args == [0])
    }

    fn join_collective(&mut self, by: &Poster, part: &CollectivePart, has_ended: bool) -> OpenCollective {
        let (Poster { call, layout, .. }, group, number) = (by, part.group, part.id.map(|id| id.number));
        match part.id {
            // It may never have been posted, and then the next has its number.
            Some(_) if layout.has_thrown(call) => {}
            Some(id) => {
                self.collectives.add(self.member, id, by, &mut self.classes);
                let new = CallCount { origin: *by.origin, count: 0, first: by.span.begin };
                self.collective_counts.entry((id.group, by.origin.number)).or_insert(new).count += 1;
            }
            None => self.unnumbered += 1,
        }
        self.passed.extend(number.filter(|_| has_ended && part.needs_every_member).map(|number| (group, number)));
        let root = || self.job.peer_rank(self.member, group, layout.args.get(call.args, Field::Root) as i64);
        let root = part.needs_root().then(root).flatten();
        OpenCollective { group, number, root, needs_all: part.needs_every_member }
    }

    fn inside(&self, view @ CallView { call, layout, .. }: &CallView) -> Inside {
        Inside {
            origin: *view.origin,
            span: view.span,
            count: call.count,
            busy_ns: self.member.clock.duration(call.busy),
            args: call.args.to_vec(),
            operations: self.operations.of_call(view),
            list: layout.request_list(call.args).and_then(|list| call.request_lists.get(list)).cloned(),
        }
    }

    #[inline]
    fn observe_faults(&mut self, view: &CallView) {
        let (CallView { call, layout, span, .. }, member, faults) = (view, self.member, &mut self.faults);
        self.arguments.observe(member, view, faults);
        if layout.error(call) == 0 && !matches!(layout.action, Action::Lifecycle | Action::FreeGroup) {
            self.last_communication = span.begin;
        }
        if !Rules::of(layout.layer).has_datatypes {
            return;
        }
        if layout.args.has(Field::Window) || layout.results.has(Field::Window) {
            self.windows.observe(self.job, member, view);
            self.epochs.observe(self.job, member, view, faults);
        } else if layout.is(Property::Finalizes) && member.trace.mpi.is_some() && member.trace.exception.is_none() {
            self.epochs.observe_finalize(view, faults);
        }
        if member.trace.locations.len() > 1 {
            self.concurrency.observe(member, view, faults);
        }
    }

    #[inline]
    fn observe_progress(&mut self, view: &CallView) {
        let CallView { call, layout, location, span, .. } = *view;
        if layout.is(Property::AbortsCommunicator) {
            self.device_abort.get_or_insert((*view.origin, span.begin));
        }
        // A loop that polls is mostly caught inside one of its polls.
        let polls_again = || {
            let polls = self.threads.get(&location).map_or(&[][..], |it| &it.polls);
            layout.is_inner || polls.iter().any(|poll| poll.origin.number == view.origin.number)
        };
        let is_given_up = self.device_abort.is_some() && layout.is(Property::Enqueues);
        if layout.is_failed_poll(&call) || !call.returned && polls_again() || is_given_up {
            return;
        }
        // Imports, loading and compiling take long, and say nothing of how long a training step is.
        let has_started = self.has_started && (!self.has_process_groups || self.repeats >= REPEATS_OF_SET_UP);
        if layout.is_inner {
            self.progress.advance_inner(span.begin, has_started);
            return self.progress.advance_inner(if call.returned { span.end } else { span.begin }, false);
        }
        // A slow start says nothing of how long the job's steps are. A launcher's death may let a rank finalize.
        let is_step = layout.action != Action::Lifecycle && (has_started || !self.has_process_groups);
        self.repeats = self.repeats.saturating_add((view.origin.number < self.origins).into());
        self.origins = self.origins.max(view.origin.number + 1);
        let has_returned = call.returned && !view.is_final(self.member);
        let end = Some((span.end, is_step)).filter(|_| has_returned && !layout.is(Property::Finalizes));
        let inside_ns = if call.depth == 0 { span.length() } else { 0 };
        self.progress.advance_thread(location, (span.begin, has_started && is_step), end, inside_ns);
        self.has_started |= call.returned && (layout.action != Action::Lifecycle || !self.has_process_groups);
    }
}

impl Observer for Inspector<'_> {
    fn shared_group_edge(&mut self, view: &CallView) {
        self.call(view);
    }

    #[inline]
    fn posted(&mut self, by: &Poster, serial: u64, posting: &Posting, notes: &mut Notes) {
        let is_request = matches!(posting.completion, Completion::Later(_));
        // PyTorch's collectives are checked, and not those beneath them. With messages it is the other way round.
        if by.layout.is_inner && !(by.layout.has_site(by.call) && posting.collective.is_none())
            || !is_request && (posting.send, posting.receive, posting.collective) == (None, None, None)
        {
            return;
        }
        // A persistent collective has an order of its own.
        let part = by.collective.filter(|_| posting.collective.is_some());
        let has_ended = matches!(posting.completion, Completion::Now(_)) && !by.layout.only_enqueues(by.call);
        let collective = part.map(|part| self.join_collective(by, part, has_ended));
        self.progress.note_bytes(by.location, posting.bytes);
        notes.other = self.operations.post((self.job, self.member), by, serial, posting, collective);
    }

    fn adopted(&mut self, by: &Poster, notes: &mut Notes) {
        notes.other = self.operations.adopt(by);
    }

    #[inline]
    fn finished(&mut self, finished: &Finished) {
        self.operations.finish(self.member, finished);
    }

    #[inline]
    fn call(&mut self, view: &CallView) {
        let CallView { call, layout, location, span, .. } = *view;
        if self.interruption.is_some_and(|time| span.begin >= time) {
            self.epochs_at_interruption.get_or_insert_with(|| view.state.epochs.clone());
            return self.operations.posted.clear();
        }
        if layout.is(Property::AbortsJob) || layout.is(Property::ExitsJob) {
            self.abort = self.abort.take().or_else(|| Some(self.inside(view)));
            return;
        }
        let is_poll = layout.is_failed_poll(&call);
        let has_completed = !layout.is_inner && std::mem::take(&mut self.operations.has_completed);
        // A test of a persistent request that is not active succeeds, as often as a loop asks.
        let is_empty = layout.action == Action::Complete && call.returned && !is_poll && !has_completed;
        if is_empty && self.operations.given_up.is_empty() && layout.is(Property::Tests) {
            return;
        }
        self.observe_progress(view);
        if layout.is_inner {
            return;
        }
        let is_final = view.is_final(self.member);
        let inside = (is_final && !layout.is(Property::AbortsCommunicator) || is_poll).then(|| self.inside(view));
        self.threads.entry(location).or_default().observe(view, inside, is_final, has_completed);
        match layout.action {
            Action::Prepare => self.operations.prepare(view),
            Action::FileAccess if self.is_whole => self.files.observe(self.member, view),
            Action::Collective => self.is_whole &= layout.error(&call) == 0 || layout.results.has(Field::Sequence),
            _ => {}
        }
        self.observe_faults(view);
        self.operations.posted.clear();
        if is_final { self.operations.given_up.clear() } else { self.operations.forget_given_up() }
    }

    fn enqueued(&mut self, work: &Work, call: &Enqueue) {
        self.device_abort.take_if(|&mut (_, time)| time < call.span.begin);
        self.streams.enqueued(self.member, work, call);
    }

    fn noticed(&mut self, mark: &CallView) {
        if mark.call.depth > 0 {
            return self.progress.advance_inner(mark.span.end, self.has_started);
        }
        self.progress.advance_thread(mark.location, (mark.span.end, self.has_started), None, 0);
        self.threads.entry(mark.location).and_modify(|it| it.last.iter_mut().for_each(|last| last.1 = mark.span.end));
    }

    fn executed(&mut self, execution: &Execution) {
        self.streams.has_unseen_ends |= execution.doubt().is_some();
        // An abort makes the kernels end.
        if let Some(span) = execution.finished_span().filter(|it| self.device_abort.is_none_or(|(_, at)| it.end < at)) {
            self.progress.advance_other(span.end, true);
            self.streams.executed(execution);
        }
    }

    fn end(&mut self, state: &CallState) {
        self.state = state.clone();
        if let Some(epochs) = self.epochs_at_interruption.take() {
            self.state.epochs = epochs;
        }
        if self.member.trace.has_stopped_recording() {
            self.threads.clear();
            self.operations.open.clear();
            self.streams = Streams::default();
            self.streams.lose_count();
        }
    }

    fn unknown_call(&mut self, _: &Call) {
        self.is_whole = false;
        self.epochs.lose_track();
    }

    fn gap(&mut self, location: LocationId, span: Span, _: &Gap) {
        self.progress.advance_other(span.end, false);
        self.progress.threads.remove(&location);
        self.files = Files::default();
        self.epochs.lose_track();
        self.operations.forget_given_up();
        self.threads.remove(&location);
        (self.is_whole, self.has_started) = (false, true);
        self.streams.lose_count();
    }
}
