//! Turns one rank's calls into graph nodes, with the edges among them.

mod taking;

use std::{
    ops::Range,
    sync::atomic::{AtomicI64, Ordering},
};

use commtrace_format::{
    Action, Completion, Field, Layer, Layout, LocationId, Outcome, Pattern, Posting, Properties, Property,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;
pub(crate) use taking::{Mark, RankTasks};

use super::{
    Buffer, Cursor, List, Node, NodeId, Owner, Role, State,
    hints::OrderingHints,
    labels::Subject,
    nesting::Nesting,
    operations::{Numbers, Operations, Shape},
    streams::{Streams, key_of},
};
use crate::{
    job::{GroupIndex, Job, Member, Nanos, Rank, Span},
    ops::{CallState, CallView, Enqueue, Execution, Finished, Notes, Observer, Poster, Region, Rules, Work},
    trace::{Ending, Gap},
};

/// Which calls get nodes.
pub(crate) struct Scope<'a> {
    pub is_chosen: bool,
    pub window: Span,
    pub region: Option<&'a str>,
    /// `None` for the program's own calls, in any layer.
    pub layer: Option<Layer>,
    pub max_nodes: usize,
    /// Gets the time of the first call that was beyond `max_nodes`.
    pub stopped_at: &'a AtomicI64,
}

#[derive(Default)]
struct Thread {
    cursor: Option<Cursor>,
    /// What has completed since its last node.
    joins: Vec<NodeId>,
    /// Failed polls since its last node, with the last of them.
    polls: Option<(u64, Subject, Span)>,
    /// The depth and the nodes of each call that a library made inside one that has not returned yet.
    inner: Vec<(u32, Range<NodeId>)>,
    nesting: Nesting,
    open_regions: u32,
    /// The one queue of all its one-sided accesses, which have no order.
    access_queue: Option<u32>,
}

/// An operation whose call has not been shown yet.
struct Posted {
    numbers: Numbers,
    properties: Properties,
    posting: Posting,
    ending: Option<End>,
}

#[derive(Clone, Copy)]
struct End {
    completed: Option<(LocationId, Nanos)>,
    state: State,
    received: Option<(Option<Rank>, u64)>,
}

struct InFlight {
    nodes: Range<NodeId>,
    /// What its completion lets the thread go on after, beside its last node.
    flushed: Vec<NodeId>,
    /// The thread's location and the queue that it took.
    queue: Option<(u32, u32)>,
    receives_into: Option<Buffer>,
}

pub(crate) struct Tasks<'a> {
    member: &'a Member,
    scope: Scope<'a>,
    operations: Operations<'a>,
    ordering: OrderingHints,
    streams: Streams,
    /// Boxed, since each call takes its thread out for a while.
    threads: FxHashMap<LocationId, Box<Thread>>,
    posted: Vec<Posted>,
    /// Receives that a probe has posted. Their nodes belong to the call that names their buffer.
    claims: FxHashMap<u64, Posting>,
    /// What the current call has enqueued. `None` for work of which nothing more will be told.
    enqueued: Vec<Option<Work>>,
    in_flight: FxHashMap<u64, InFlight>,
    has_finished: bool,
    /// No runtime lies above UCX, so an active message arrives in a handler of the program's.
    has_own_handlers: bool,
    pub has_seen_region: bool,
}

impl Posted {
    fn new(by: &Poster, serial: u64, posting: Posting) -> Self {
        let numbers = Numbers { operation: by.operation, serial, collective: by.collective.and_then(|part| part.id) };
        Self { numbers, properties: by.properties, posting, ending: None }
    }
}

impl Scope<'_> {
    pub(crate) fn includes(layer: Option<Layer>, layout: &Layout) -> bool {
        layer.map_or(!layout.is_inner, |layer| layer == layout.layer)
    }
}

impl<'a> Tasks<'a> {
    pub(crate) fn new(
        job: &'a Job,
        member: &'a Member,
        scope: Scope<'a>,
        lowest: &'a FxHashMap<GroupIndex, Rank>,
    ) -> Self {
        let (streams, threads, posted, enqueued, in_flight) = Default::default();
        let mut rules = member.trace.layers().iter().map(Rules::of);
        let (operations, has_finished) =
            (Operations::new(job, member, lowest), member.trace.ending() == Ending::Finished);
        Self {
            member,
            scope,
            operations,
            ordering: OrderingHints::default(),
            streams,
            threads,
            posted,
            claims: FxHashMap::default(),
            enqueued,
            in_flight,
            has_finished,
            has_own_handlers: rules.all(|it| it.is_transport || it.is_program),
            has_seen_region: false,
        }
    }

    fn shows(&self, thread: &Thread, span: Span) -> bool {
        let Scope { is_chosen, window, region, max_nodes, stopped_at, .. } = self.scope;
        let is_in_scope = is_chosen && span.overlaps(window);
        if !is_in_scope || region.is_some() && thread.open_regions == 0 {
            return false;
        }
        let is_below_limit = (self.operations.locations.next_id() as usize) < max_nodes;
        if !is_below_limit {
            stopped_at.fetch_min(span.begin.0, Ordering::Relaxed);
        }
        is_below_limit
    }

    /// `add` puts a call's nodes on the thread's location, and gives what it returns.
    #[inline]
    fn on_thread<T>(
        &mut self,
        location: LocationId,
        thread: &mut Thread,
        add: impl FnOnce(&mut Operations, &mut Cursor) -> T,
    ) -> T {
        let first = self.operations.locations.next_id();
        let cursor = thread.cursor.get_or_insert_with(|| self.operations.locations.open(Owner::Thread(location)));
        thread.nesting.add(&self.operations.locations, cursor.previous, &thread.joins);
        let (result, locations) = (add(&mut self.operations, cursor), &mut self.operations.locations);
        thread.joins.sort_unstable();
        thread.joins.dedup();
        for join in thread.joins.drain(..) {
            if locations.location_of(join) != Some(cursor.location) {
                locations.add_edge(join, first);
            }
        }
        let polls = thread.polls.take().map_or(0, |(polls, ..)| polls);
        locations.update(first..first + 1, |node| {
            node.opens_call = true;
            (polls > 0).then(|| node.rare_mut().failed_polls = polls);
        });
        result
    }

    fn add_call(&mut self, view: &CallView, thread: &mut Thread, subject: &Subject) {
        let (&CallView { call, layout, location, .. }, groups) = (view, &view.state.stream_groups);
        let first = self.operations.locations.next_id();
        let mut flushed = self.operations.ends.epochs.flush(self.member, view);
        let is_immediate = layout.results.has(Field::Request) || layout.action == Action::Start;
        if !is_immediate {
            thread.joins.append(&mut flushed);
        }
        let mut posted = std::mem::take(&mut self.posted);
        let is_access = matches!(layout.action, Action::Put | Action::Get | Action::Atomic);
        let is_asynchronous =
            is_immediate || layout.args.has(Field::Stream) || is_access && layout.pattern != Pattern::Blocking;
        let blocking = posted.first().filter(|_| !is_asynchronous);
        let on_own_location = blocking.and_then(|it| Some((it.numbers, self.operations.shape(view, 0, &it.posting)?)));
        let receives_into = self.on_thread(location, thread, |operations, cursor| match on_own_location {
            Some((numbers, shape)) => operations.add(cursor, view, subject, shape, numbers),
            None => {
                operations.add_plain(cursor, view, subject, posted.first().and_then(|it| it.numbers.collective));
                None
            }
        });
        self.ordering.call(self.member, view, first);
        for (index, Posted { numbers, properties, posting, ending }) in posted.drain(..).enumerate() {
            let (begin, flushed) = (self.operations.locations.next_id(), std::mem::take(&mut flushed));
            let mut flight = InFlight { nodes: first..first + 1, flushed, queue: None, receives_into };
            match is_asynchronous.then(|| self.operations.shape(view, index, &posting)) {
                None => flight.nodes.end = begin,
                Some(None) => {}
                Some(Some(shape)) if layout.args.has(Field::Stream) => {
                    let stream = (layout.layer, layout.args.get(call.args, Field::Stream));
                    let (is_grouped, work) =
                        (groups.is_grouped(location, layout), self.enqueued.get(index).and_then(Option::as_ref));
                    let mut cursor = self.streams.begin(is_grouped, stream, &mut self.operations.locations, first);
                    self.operations.add(&mut cursor, view, subject, shape, numbers);
                    self.streams.end(location, stream, &mut self.operations.locations, begin, work);
                    continue;
                }
                Some(Some(shape)) => {
                    let (own, locations) = (thread.cursor.map_or(0, |it| it.location), &mut self.operations.locations);
                    let queue = match shape {
                        Shape::Access => *thread.access_queue.get_or_insert_with(|| locations.take_queue(own)),
                        _ => flight.queue.insert((own, locations.take_queue(own))).1,
                    };
                    let mut cursor = Cursor { location: queue, previous: Some(first) };
                    flight.receives_into = self.operations.add(&mut cursor, view, subject, shape, numbers);
                    flight.nodes = begin..self.operations.locations.next_id();
                }
            }
            let awaits_flush = is_access && layout.pattern != Pattern::Blocking;
            match ending {
                Some(_) if awaits_flush && !matches!(posting.completion, Completion::Later(_)) => {}
                Some(ending) => self.finish(flight, ending, &mut thread.joins),
                None => {
                    self.ordering.posted(layout, properties, numbers.operation, &posting, flight.nodes.end - 1);
                    self.in_flight.insert(numbers.operation, flight);
                }
            }
        }
        self.posted = posted;
        if groups.ends_group(location, layout) {
            let join = Node::new(self.operations.labels.get(subject, Role::Join), view.span);
            self.streams.close_group(location, &mut self.operations.locations, Some((first, join)));
        }
        if !call.returned || view.has_failed() {
            let state = if call.returned { State::Failed } else { State::Unfinished };
            self.operations.locations.update(first..self.operations.locations.next_id(), |node| node.state = state);
        }
    }

    /// `joins` is of the thread on which it completed.
    fn finish(&mut self, flight: InFlight, End { completed, state, received }: End, joins: &mut Vec<NodeId>) {
        let (InFlight { nodes, flushed, queue, receives_into }, locations) = (flight, &mut self.operations.locations);
        locations.update(nodes.clone(), |node| {
            node.state = state;
            if let Some((_, time)) = completed.filter(|_| queue.is_some()) {
                node.span.end = node.span.end.max(time);
            }
        });
        if let Some((buffer, (peer, bytes))) = receives_into.zip(received) {
            let slice = buffer.slice(List::Destination, bytes);
            locations.update(nodes.end - 1..nodes.end, |wait| {
                (wait.peer, wait.bytes, wait.slices[0]) = (peer, bytes, slice)
            });
        }
        queue.inspect(|&(own, queue)| locations.free_queue(own, queue));
        if completed.is_some() {
            joins.push(nodes.end - 1);
            joins.extend(flushed);
        }
    }
}

impl Observer for Tasks<'_> {
    fn shared_group_edge(&mut self, view: &CallView) {
        self.call(view);
    }

    fn call(&mut self, view: &CallView) {
        let CallView { call, layout, location, span, .. } = view;
        let mut thread = self.threads.remove(location).unwrap_or_default();
        while let Some((_, nodes)) = thread.inner.pop_if(|(depth, _)| !layout.is_inner && *depth > call.depth) {
            let Operations { locations, labels, .. } = &mut self.operations;
            locations.update(nodes, |node| node.label = labels.within(&node.label, *view.origin));
        }
        if call.depth == 0 {
            thread.inner.clear();
        }
        let beginning = thread.nesting.enter_depth(call.depth);
        let is_own_delivery = self.has_own_handlers && self.scope.layer.is_none() && layout.pattern == Pattern::Active;
        // Work on a device is shown by the library that enqueues it for PyTorch, if that is traced.
        let is_included = match self.scope.layer {
            None if layout.is_inner => layout.has_site(call),
            None => layout.is(Property::Enqueues) || !layout.only_enqueues(call) || !self.enqueued.is_empty(),
            layer => Scope::includes(layer, layout),
        };
        if is_own_delivery || is_included {
            let (subject, first) = (Subject::of(view), self.operations.locations.next_id());
            let is_shown =
                self.shows(&thread, if view.is_last { Span { end: Nanos(Nanos::LIMIT), ..*span } } else { *span });
            self.operations.note_prepared(view, &subject);
            if !is_shown {
                thread.joins.append(&mut self.operations.ends.epochs.flush(self.member, view));
                if view.state.stream_groups.ends_group(*location, layout) {
                    self.streams.close_group(*location, &mut self.operations.locations, None);
                }
            } else if layout.is_failed_poll(call) {
                thread.polls =
                    Some((thread.polls.map_or(0, |(polls, ..)| polls).saturating_add(call.count), subject, *span));
            } else {
                let rewound = beginning
                    .filter(|_| self.posted.iter().any(|it| it.posting.send.is_some()))
                    .map(|it| it.rewind(&self.operations.locations, thread.cursor.as_mut(), &mut thread.joins));
                self.add_call(view, &mut thread, &subject);
                if let Some((rewound, cursor)) = rewound.zip(thread.cursor.as_mut()) {
                    thread.nesting.resume(rewound, &mut self.operations.locations, cursor, &mut thread.joins);
                }
                let nodes = first..self.operations.locations.next_id();
                thread.inner.extend((layout.is_inner && call.depth > 0).then_some((call.depth, nodes)));
            }
            self.operations.observe_epochs(view, (first < self.operations.locations.next_id()).then_some(first));
        }
        thread.nesting.join_count = thread.joins.len();
        self.threads.insert(*location, thread);
        self.ordering.end_call();
        self.posted.clear();
        self.enqueued.clear();
    }

    fn posted(&mut self, by: &Poster, serial: u64, posting: &Posting, _: &mut Notes) {
        match by.layout.action {
            Action::Claim => _ = self.claims.insert(by.operation, *posting),
            _ => self.posted.push(Posted::new(by, serial, *posting)),
        }
    }

    fn adopted(&mut self, by: &Poster, _: &mut Notes) {
        self.posted.extend(self.claims.remove(&by.operation).map(|posting| Posted::new(by, 0, posting)));
    }

    fn noticed(&mut self, mark: &CallView) {
        let thread = self.threads.entry(mark.location).or_default();
        thread.nesting.enter_depth(mark.call.depth);
        thread.nesting.join_count = thread.joins.len();
    }

    fn declared(&mut self, mark: &CallView) {
        let mut thread = self.threads.remove(&mark.location).unwrap_or_default();
        if self.scope.layer.is_none() && self.shows(&thread, mark.span) {
            self.on_thread(mark.location, &mut thread, |operations, cursor| operations.add_declared(cursor, mark));
        }
        thread.nesting.join_count = thread.joins.len();
        self.threads.insert(mark.location, thread);
    }

    fn finished(&mut self, finished: &Finished) {
        let state = match finished.outcome {
            Outcome::Cancelled => State::Cancelled,
            Outcome::Failed => State::Failed,
            _ if finished.completed.is_none() => State::Unfinished,
            _ => State::Done,
        };
        let (completed, received) =
            (finished.location.zip(finished.completed), finished.received.map(|it| (it.peer, it.bytes)));
        let ending = End { completed, state, received };
        if let Some(posted) = self.posted.last_mut().filter(|posted| posted.numbers.operation == finished.operation) {
            posted.ending = Some(ending);
        } else if let Some(flight) = self.in_flight.remove(&finished.operation) {
            self.ordering.finished(finished, flight.nodes.end - 1);
            let location = finished.location.unwrap_or(LocationId(0));
            let mut joins = std::mem::take(&mut self.threads.entry(location).or_default().joins);
            self.finish(flight, ending, &mut joins);
            self.threads.entry(location).or_default().joins = joins;
        }
    }

    fn enqueued(&mut self, work: &Work, _: &Enqueue) {
        self.enqueued.push(Some(*work));
    }

    fn executed(&mut self, execution: &Execution) {
        self.enqueued.last_mut().map(|last| last.take_if(|work| key_of(work) == key_of(&execution.work)));
        self.streams.executed(execution, &mut self.operations.locations, self.has_finished);
    }

    fn region_begins(&mut self, location: LocationId, name: &str, _: Nanos) {
        if self.scope.region == Some(name) {
            self.threads.entry(location).or_default().open_regions += 1;
            self.has_seen_region = true;
        }
    }

    fn region(&mut self, region: &Region) {
        if self.scope.region == Some(region.name) {
            self.threads.entry(region.location).or_default().open_regions -= 1;
        }
    }

    fn gap(&mut self, location: LocationId, span: Span, gap: &Gap) {
        let mut thread = self.threads.remove(&location).unwrap_or_default();
        if self.shows(&thread, span) {
            self.on_thread(location, &mut thread, |operations, cursor| {
                let mut node = Node::new(operations.labels.gap.clone(), span);
                node.rare_mut().missing_calls = gap.calls;
                operations.locations.push(cursor, node)
            });
        }
        self.threads.insert(location, thread);
    }

    /// Failed polls that nothing follows get a node of their own.
    fn end(&mut self, _: &CallState) {
        for (location, mut thread) in std::mem::take(&mut self.threads).into_iter().sorted_by_key(|it| it.0) {
            let Some((polls, subject, span)) = &mut thread.polls else { continue };
            *polls = polls.saturating_sub(1);
            let state = if self.has_finished { State::Done } else { State::Unfinished };
            let node = Node { state, ..Node::new(self.operations.labels.get(subject, Role::Call), *span) };
            self.on_thread(location, &mut thread, |operations, cursor| operations.locations.push(cursor, node));
        }
    }
}
