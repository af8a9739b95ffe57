//! Follows one rank to the end of its trace: what it has in flight, and what its threads are inside.

use std::{collections::BTreeMap, sync::Arc};

use commtrace_format::{
    Action, Completion, Envelope, Field, GroupId, LaneId, Layer, Layout, Milestone, Outcome, Pattern, Posting,
    RequestList,
};
use rustc_hash::FxHashMap;

use super::{
    arguments::Arguments, collectives::Book, datatypes::Classes, files::Files, finding::Place, pace::Paces,
    streams::Streams, windows::Windows,
};
use crate::{
    Job,
    model::{
        CallView, Channel, End, Enqueue, Execution, Finished, GroupIndex, Member, Nanos, Observer, Origin, Poster,
        Rank, Span, Work,
    },
    trace::{Ending, Gap},
};

/// A loop polls at most so many different things.
const MAX_POLLS: usize = 256;
const MAX_RIVALS: usize = 7;

/// One end of a message that is under way.
#[derive(Clone, Copy)]
pub struct OpenEnd {
    pub envelope: Envelope,
    pub group: Option<GroupIndex>,
    pub peer: Option<Rank>,
    /// What a send has, or a receive has room for.
    pub bytes: u64,
    pub serial: u64,
}

#[derive(Clone, Copy)]
pub struct OpenCollective {
    pub group: GroupId,
    /// Counted from 1, if it is known.
    pub number: Option<u64>,
    /// The rank that it certainly needs, and whether it certainly needs all.
    pub root: Option<Rank>,
    pub needs_all: bool,
}

pub struct Operation {
    pub origin: Origin,
    pub layer: Layer,
    pub span: Span,
    pub bytes: u64,
    pub note: u32,
    pub handle: Option<u64>,
    /// Of the requests that had the same handle while it was open. A call that names it may have meant any of them.
    pub rivals: Vec<Origin>,
    pub send: Option<OpenEnd>,
    pub receive: Option<OpenEnd>,
    pub collective: Option<OpenCollective>,
}

/// The call that a message's end comes from, with the datatypes that it sends and receives.
#[derive(Clone, Copy)]
pub struct Note {
    pub origin: Origin,
    pub datatypes: [u64; 2],
}

/// A call that has not returned, or a poll that has found nothing.
#[derive(Clone)]
pub struct Inside {
    pub origin: Origin,
    pub span: Span,
    pub count: u64,
    /// Without the time between polls.
    pub busy_ns: u64,
    pub args: Vec<u64>,
    operations: Vec<u64>,
    /// The requests of a call that has a long list, unless the trace lacks them.
    pub list: Option<Arc<RequestList>>,
}

#[derive(Default)]
pub struct Thread {
    pub call: Option<Inside>,
    /// Since its last call that did something.
    pub polls: Vec<Inside>,
    pub last: Option<(Origin, Nanos)>,
}

pub struct Inspector<'a> {
    job: &'a Job,
    book: &'a Book<'a>,
    pub member: &'a Member,
    pub operations: FxHashMap<u64, Operation>,
    by_handle: FxHashMap<u64, u64>,
    /// Those that the current call has posted, and those that were given up since the last call.
    posted: Vec<u64>,
    given_up: Vec<u64>,
    /// An operation has completed since the program's last call.
    has_completed: bool,
    notes: Vec<Note>,
    note_ids: FxHashMap<(usize, [u64; 2]), u32>,
    /// The datatype and the room of each persistent request.
    prepared: FxHashMap<u64, [u64; 2]>,
    /// Of each group's collectives. One is `None` once it is in doubt, and all are after lost calls.
    counts: Option<FxHashMap<GroupId, Option<u64>>>,
    ids: FxHashMap<GroupIndex, GroupId>,
    classes: Classes,
    pub threads: BTreeMap<LaneId, Thread>,
    /// Requests that got more than they had room for, by sender and note: how many, and the most bytes.
    pub overflows: FxHashMap<(Rank, u32), (u64, u64)>,
    pub streams: Streams,
    pub windows: Windows,
    pub arguments: Arguments,
    pub files: Files,
    pub paces: Paces,
    /// On each group, the last collective that it got through and that needs every member.
    pub passed: FxHashMap<GroupId, u64>,
    /// When it was told to end. What it does then is not followed.
    pub interruption: Option<Nanos>,
    /// The call by which it ended the job.
    pub abort: Option<Inside>,
    /// The call by which it gave up the work on its device, unless it has enqueued more since.
    pub device_abort: Option<(Origin, Nanos)>,
    /// The requests that it has cancelled since the last that took place: where one was posted, and from when to when.
    pub retries: Option<(Origin, Span)>,
    /// One of its own calls has returned.
    pub has_started: bool,
    pub is_whole: bool,
    pub sends: u64,
    pub requests: u64,
    pub unnumbered: u64,
}

pub struct Inspectors<'a> {
    pub job: &'a Job,
    /// In the order of their ranks.
    pub all: Vec<Inspector<'a>>,
}

impl<'a> Inspectors<'a> {
    pub fn of(&self, rank: Rank) -> Option<&Inspector<'a>> {
        self.all.get(self.all.binary_search_by_key(&rank, |it| it.member.rank).ok()?)
    }

    pub fn place(&self, inspector: &Inspector, origin: Origin) -> Place {
        Place::of(self.job, inspector.member, origin)
    }

    pub fn place_of_note(&self, (rank, note): (Rank, u32)) -> Option<Place> {
        self.of(rank).and_then(|inspector| Some(self.place(inspector, inspector.note(note)?.origin)))
    }
}

impl Operation {
    /// Its own origin comes first.
    pub fn with_rivals(&self) -> Vec<Origin> {
        let others = self.rivals.iter().copied().filter(|rival| rival.number != self.origin.number);
        [self.origin].into_iter().chain(others.take(MAX_RIVALS)).collect()
    }
}

impl OpenEnd {
    pub fn is_wildcard(&self) -> bool {
        self.envelope.has_wildcard()
    }

    pub fn takes(&self, channel: &Channel, send: &End) -> bool {
        self.group == Some(channel.group)
            && (self.envelope.peer < 0 || self.peer == Some(channel.from))
            && (self.envelope.ignored != 0 || self.envelope.tag == send.tag)
    }
}

fn is_finalize(layout: &Layout) -> bool {
    layout.action == Action::Lifecycle && layout.name.to_lowercase().ends_with("_finalize") && !layout.layer.enqueues()
}

pub fn aborts_device(layout: &Layout) -> bool {
    layout.action == Action::Lifecycle && layout.name.ends_with("CommAbort")
}

fn aborts_job(layout: &Layout) -> bool {
    layout.action == Action::Lifecycle && ["MPI_Abort", "shmem_global_exit"].contains(&&*layout.name)
}

impl<'a> Inspector<'a> {
    pub fn new(job: &'a Job, book: &'a Book<'a>, member: &'a Member) -> Self {
        let (operations, by_handle, posted, given_up, notes, note_ids, prepared, threads, windows, arguments) =
            Default::default();
        Self {
            job,
            book,
            member,
            operations,
            by_handle,
            posted,
            given_up,
            has_completed: false,
            notes,
            note_ids,
            prepared,
            counts: Some(FxHashMap::default()),
            ids: member.trace.groups.keys().filter_map(|&id| Some((member.group_index(id)?, id))).collect(),
            classes: Classes::default(),
            overflows: FxHashMap::default(),
            threads,
            streams: Streams::new(member),
            windows,
            arguments,
            files: Files::default(),
            paces: Paces::new(member.span().0),
            passed: FxHashMap::default(),
            interruption: member.trace.interruption().map(|ticks| member.clock.time(ticks)),
            abort: None,
            device_abort: None,
            retries: None,
            has_started: false,
            is_whole: member.trace.has_tail(),
            sends: 0,
            requests: 0,
            unnumbered: 0,
        }
    }

    pub fn note(&self, note: u32) -> Option<Note> {
        self.notes.get(note.checked_sub(1)? as usize).copied()
    }

    /// The collectives that it has entered on a group, if that is known.
    pub fn count_on(&self, group: GroupIndex) -> Option<u64> {
        let counts = self.counts.as_ref()?;
        self.ids.get(&group).and_then(|id| counts.get(id)).copied().unwrap_or(Some(0))
    }

    pub fn layout(&self, origin: Origin) -> Option<&'a Layout> {
        self.member.trace.functions.get(origin.function)
    }

    pub fn open_calls(&self) -> impl Iterator<Item = (&Inside, &'a Layout)> {
        self.threads.values().filter_map(|it| it.call.as_ref()).filter_map(|it| Some((it, self.layout(it.origin)?)))
    }

    /// Whether it has ended its runtime, or is at it.
    pub fn has_finalized(&self) -> bool {
        let is_finalizing = self.open_calls().any(|(_, layout)| is_finalize(layout));
        let process = &self.member.trace;
        self.interruption.is_none()
            && (process.ending() == Ending::Finished && !self.may_have_waited()
                || is_finalizing && process.reached(Milestone::Initialized))
    }

    /// Whether it got to the end of its program, so that what it has left undone is a fault of its own.
    pub fn has_run_through(&self) -> bool {
        self.has_finalized() && self.member.trace.exception.is_none()
    }

    /// Whether it may have been waiting when its trace ended.
    pub fn may_have_waited(&self) -> bool {
        self.member.trace.ending() != Ending::Finished || self.device_abort.is_some() && self.streams.has_pending()
    }

    pub fn has_ended_job_in_order(&self) -> bool {
        let is_exit = |call: &Inside| self.layout(call.origin).is_some_and(|it| it.name == "shmem_global_exit");
        self.abort.as_ref().is_some_and(|call| is_exit(call) && call.args == [0])
    }

    pub fn open_end(&self, envelope: Envelope, bytes: u64, serial: u64) -> OpenEnd {
        let peer = self.job.peer_rank(self.member, envelope.group, envelope.peer);
        OpenEnd { envelope, group: self.member.group_index(envelope.group), peer, bytes, serial }
    }

    fn note_for(&mut self, origin: &Origin, datatypes: [u64; 2]) -> u32 {
        *self.note_ids.entry((origin.number, datatypes)).or_insert_with(|| {
            self.notes.push(Note { origin: *origin, datatypes });
            self.notes.len() as u32
        })
    }

    fn join_collective(&mut self, by: &Poster, group: GroupId, bytes: u64) -> OpenCollective {
        let (Poster { call, layout, .. }, index) = (by, self.member.group_index(group));
        let count = self.counts.as_mut().map(|counts| counts.entry(group).or_insert(Some(0)));
        let number = count.and_then(|count| Some(*count.insert(count.as_ref()?.saturating_add(1))));
        match index.zip(number) {
            Some(key) => self.book.add(self.member, key, layout, call, (*by.origin, by.span.begin), &mut self.classes),
            None => self.unnumbered += 1,
        }
        let root = self.job.peer_rank(self.member, group, layout.args.get(call.args, Field::Root) as i64);
        let is_even = layout.args.items(call.args).len() == 0 && bytes > 0;
        let needs_all = layout.pattern.is_barrier()
            || is_even
                && (layout.pattern == Pattern::AllToAll
                    || layout.pattern == Pattern::AllToOne && root == Some(self.member.rank));
        OpenCollective {
            group,
            number,
            root: root.filter(|_| layout.pattern == Pattern::OneToAll && bytes > 0),
            needs_all,
        }
    }

    fn inside(&self, view: &CallView) -> Inside {
        let CallView { call, layout, .. } = view;
        let handles = layout.args.items(call.args).map(|item| layout.args.get_in_item(item, Field::Request));
        let waited = handles
            .filter(|_| layout.action != Action::Start)
            .filter_map(|handle| self.by_handle.get(&Layer::raw_handle(handle)));
        Inside {
            origin: *view.origin,
            span: view.span,
            count: call.count,
            busy_ns: self.member.clock.duration(call.busy),
            args: call.args.to_vec(),
            operations: waited.chain(&self.posted).copied().collect(),
            list: layout.request_list(call.args).and_then(|list| call.request_lists.get(list)).cloned(),
        }
    }

    /// The operations that the call waits for and that are still open, oldest first in a long list.
    pub fn waited_for(&self, inside: &Inside) -> Vec<&Operation> {
        let handles = inside.list.iter().flat_map(|list| list.handles());
        let mut listed: Vec<_> = handles.filter_map(|handle| self.by_handle.get(&Layer::raw_handle(handle))).collect();
        listed.sort_unstable();
        inside.operations.iter().chain(listed).filter_map(|operation| self.operations.get(operation)).collect()
    }

    #[inline]
    fn follow_progress(&mut self, view: &CallView) {
        let CallView { call, layout, lane, span, .. } = *view;
        if aborts_device(layout) {
            self.device_abort.get_or_insert((*view.origin, span.begin));
        }
        // A loop that polls is mostly caught inside one of its polls.
        let polls_again = || {
            let polls = self.threads.get(&lane).map_or(&[][..], |it| &it.polls);
            layout.is_inner || polls.iter().any(|poll| poll.origin.number == view.origin.number)
        };
        let is_given_up = self.device_abort.is_some() && layout.layer.enqueues();
        if layout.is_failed_poll(&call) || !call.returned && polls_again() || is_given_up {
            return;
        }
        if layout.is_inner {
            self.paces.advance_inner(span.begin, self.has_started);
            return self.paces.advance_inner(if call.returned { span.end } else { span.begin }, false);
        }
        // A slow start says nothing of how long the job's steps are. A launcher's death may let a rank finalize.
        let end = (span.end, layout.action != Action::Lifecycle);
        let end = Some(end).filter(|_| call.returned && !is_finalize(layout));
        let inside_ns = if call.depth == 0 { span.length() } else { 0 };
        self.paces.advance_thread(lane, (span.begin, self.has_started), end, inside_ns);
        self.has_started |= call.returned;
    }

    fn forget_given_up(&mut self) {
        self.given_up.drain(..).for_each(|operation| _ = self.operations.remove(&operation));
    }
}

impl Observer for Inspector<'_> {
    const WANTS_ALL_GROUPS: bool = true;

    #[inline]
    fn posted(&mut self, by: &Poster, serial: u64, posting: &Posting) -> u32 {
        let Poster { call, layout, origin, .. } = *by;
        let handle =
            if let Completion::Later(handle) = posting.completion { Some(Layer::raw_handle(handle)) } else { None };
        if layout.is_inner
            || handle.is_none() && (posting.send, posting.receive, posting.collective) == (None, None, None)
        {
            return 0;
        }
        let arg = |field| layout.args.get(call.args, field);
        let (datatypes, room) = match layout.action {
            Action::Start => {
                let item = layout.args.items(call.args).nth(self.posted.len()).unwrap_or_default();
                let [datatype, room] =
                    self.prepared.get(&layout.args.get_in_item(item, Field::Request)).copied().unwrap_or([0, u64::MAX]);
                ([datatype; 2], room)
            }
            Action::Claim => ([0; 2], u64::MAX),
            _ => ([Field::Datatype, Field::RecvDatatype].map(arg), arg(Field::RecvBytes)),
        };
        let note = if posting.collective.is_none() { self.note_for(origin, datatypes) } else { 0 };
        let collective = posting.collective.map(|group| self.join_collective(by, group, posting.bytes));
        if let (Some(OpenCollective { group, number: Some(number), needs_all: true, .. }), Completion::Now(_)) =
            (collective, &posting.completion)
        {
            self.passed.insert(group, number);
        }
        self.paces.note_bytes(by.lane, posting.bytes);
        self.sends += u64::from(posting.send.is_some());
        self.requests += u64::from(handle.is_some() && layout.layer == Layer::Mpi);
        self.posted.push(by.operation);
        if !matches!(posting.completion, Completion::Now(_)) {
            let send = posting.send.map(|send| self.open_end(send, posting.bytes, serial));
            let receive = posting.receive.map(|receive| self.open_end(receive, room, by.operation));
            let previous = handle.and_then(|handle| self.by_handle.insert(handle, by.operation));
            let rivals = previous.and_then(|it| self.operations.get(&it)).map_or(Vec::new(), |it| it.with_rivals());
            let operation = Operation {
                origin: *origin,
                layer: layout.layer,
                span: by.span,
                bytes: posting.bytes.max(receive.map_or(0, |_| arg(Field::RecvBytes))),
                note,
                handle,
                rivals,
                send,
                receive,
                collective,
            };
            self.operations.insert(by.operation, operation);
        }
        note
    }

    fn adopted(&mut self, Poster { operation, origin, call, layout, .. }: &Poster) -> u32 {
        let arg = |field| layout.args.get(call.args, field);
        let Some(open) = self.operations.get_mut(operation) else { return 0 };
        (open.origin, open.handle) =
            (**origin, Some(layout.results.get(call.results, Field::Request)).filter(|&it| it != 0));
        open.receive.iter_mut().for_each(|receive| receive.bytes = arg(Field::RecvBytes));
        self.by_handle.extend(open.handle.map(|handle| (handle, *operation)));
        self.note_for(origin, [0, arg(Field::RecvDatatype)])
    }

    #[inline]
    fn finished(&mut self, finished: &Finished) {
        let Some(end) = finished.completed else { return self.given_up.push(finished.operation) };
        self.has_completed = true;
        if finished.outcome == Outcome::Cancelled {
            self.retries.get_or_insert((*finished.origin, finished.posted)).1.end = end;
        } else if self.retries.is_some() && !self.layout(*finished.origin).is_some_and(|it| it.is_inner) {
            self.retries = None;
        }
        let Some(operation) = self.operations.remove(&finished.operation) else { return };
        if let Some(handle) = operation.handle.filter(|it| self.by_handle.get(it) == Some(&finished.operation)) {
            self.by_handle.remove(&handle);
        }
        // A room of 0 may be that of a datatype that is not known.
        let room = operation.receive.map(|it| it.bytes).filter(|&room| room > 0 && operation.layer == Layer::Mpi);
        if let Some((Some(peer), bytes)) = finished.received.map(|it| (it.peer, it.bytes))
            && room.is_some_and(|room| bytes > room)
        {
            let (count, most) = self.overflows.entry((peer, operation.note)).or_default();
            (*count, *most) = (*count + 1, bytes.max(*most));
        }
    }

    #[inline]
    fn call(&mut self, view: &CallView) {
        let CallView { call, layout, lane, span, .. } = *view;
        if self.interruption.is_some_and(|time| span.begin >= time) {
            return self.posted.clear();
        }
        if aborts_job(layout) {
            self.abort = self.abort.take().or_else(|| Some(self.inside(view)));
            return;
        }
        let is_poll = layout.is_failed_poll(&call);
        let has_completed = !layout.is_inner && std::mem::take(&mut self.has_completed);
        // A test of a persistent request that is not active succeeds, as often as a loop asks.
        let is_empty = layout.action == Action::Complete && call.returned && !is_poll && !has_completed;
        if is_empty && self.given_up.is_empty() && layout.name.starts_with("MPI_Test") {
            return;
        }
        self.follow_progress(view);
        if layout.is_inner {
            return;
        }
        let inside = (view.is_last && !aborts_device(layout) || is_poll).then(|| self.inside(view));
        let thread = self.threads.entry(lane).or_default();
        if !view.is_last {
            thread.last = Some((*view.origin, span.end));
        }
        match inside {
            // The innermost comes first.
            Some(inside) if view.is_last => _ = thread.call.get_or_insert(inside),
            Some(inside) => match thread
                .polls
                .iter()
                .position(|it| (it.origin.number, &it.args) == (inside.origin.number, &inside.args))
            {
                Some(known) => {
                    let known = &mut thread.polls[known];
                    (known.span.end, known.count) = (inside.span.end, known.count.saturating_add(inside.count));
                    (known.busy_ns, known.list) = (known.busy_ns.saturating_add(inside.busy_ns), inside.list);
                }
                None if thread.polls.len() < MAX_POLLS => thread.polls.push(inside),
                None => {}
            },
            None => thread.polls = Vec::new(),
        }
        let arg = |field| layout.args.get(call.args, field);
        match layout.action {
            Action::Prepare => {
                let request = layout.results.get(call.results, Field::Request);
                self.prepared.insert(request, [arg(Field::Datatype) | arg(Field::RecvDatatype), arg(Field::RecvBytes)]);
            }
            Action::FileAccess if self.is_whole => self.files.follow(self.member, view),
            // The other ranks may have counted it.
            Action::Collective if layout.error(&call) != 0 && !layout.layer.enqueues() => {
                self.counts.iter_mut().for_each(|counts| _ = counts.insert(layout.group(&call), None));
                self.is_whole = false;
            }
            _ => {}
        }
        if layout.args.has(Field::Window) {
            self.windows.follow(self.job, self.member, view);
        }
        self.streams.follow(lane, layout);
        self.arguments.follow(self.job, self.member, view);
        self.posted.clear();
        if view.is_last { self.given_up.clear() } else { self.forget_given_up() }
    }

    fn enqueued(&mut self, work: &Work, call: &Enqueue) {
        self.device_abort.take_if(|&mut (_, time)| time < call.span.begin);
        self.streams.enqueued(self.member, work, call);
    }

    fn noticed(&mut self, mark: &CallView) {
        if mark.call.depth > 0 {
            return self.paces.advance_inner(mark.span.end, self.has_started);
        }
        self.paces.advance_thread(mark.lane, (mark.span.end, self.has_started), None, 0);
        self.threads.entry(mark.lane).and_modify(|it| it.last.iter_mut().for_each(|last| last.1 = mark.span.end));
    }

    fn executed(&mut self, execution: &Execution) {
        self.streams.has_unseen_ends |= execution.doubt().is_some();
        // An abort makes the kernels end.
        if let Some(span) = execution.finished_span().filter(|it| self.device_abort.is_none_or(|(_, at)| it.end < at)) {
            self.paces.advance_other(span.end, true);
            self.streams.executed(execution);
        }
    }

    fn end(&mut self) {
        if self.member.trace.has_stopped_recording() {
            self.threads.clear();
            self.operations.clear();
            self.streams = Streams::default();
            self.streams.lose_count();
            self.counts = None;
        }
    }

    fn gap(&mut self, lane: LaneId, span: Span, gap: &Gap) {
        self.paces.advance_other(span.end, false);
        self.paces.threads.remove(&lane);
        self.files = Files::default();
        self.forget_given_up();
        self.threads.remove(&lane);
        (self.is_whole, self.has_started) = (false, true);
        self.streams.lose_count();
        let Some((digest, counts)) = gap.digest.as_ref().zip(self.counts.as_mut()) else { return self.counts = None };
        for &(group, skipped) in &digest.collectives {
            let count = counts.entry(group).or_insert(Some(0));
            *count = count.map(|count| count.saturating_add(skipped));
        }
    }
}
