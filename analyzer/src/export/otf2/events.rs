//! Turns one rank's calls into events.

use commtrace_format::{
    Action, Completion, Envelope, Field, FunctionId, GroupId, Layout, LocationId, Pattern, Posting, Property, peer,
};
use rustc_hash::FxHashMap;

use super::{
    Output,
    archive::{Collective, Event, Message},
    definitions::{Location, Region},
    kinds::{collective_of, paradigm, paradigm_of, role, role_of},
    library::UNDEFINED,
    selection::{Ends, Selection},
    track::Track,
};
use crate::{
    job::{Job, Member, Nanos, Source, Span},
    ops::{self, Access, CallState, CallView, Execution, Finished, Notes, Observer, Origin, Poster},
    trace::Gap,
};

/// More work than this side by side on a device is drawn one after the other.
const MAX_STREAMS: usize = 64;
/// An operation's note says which of its requests are in the export.
const SEND: u32 = 1;
const RECEIVE: u32 = 2;
const COLLECTIVE: u32 = 4;

pub(super) struct Events<'a> {
    job: &'a Job,
    member: &'a Member,
    selection: &'a Selection,
    output: &'a Output,
    ends: Ends,
    /// In the order of the trace's locations, and those of the device.
    threads: Vec<Track<'a>>,
    streams: Vec<Track<'a>>,
    /// By the number of their origin, and whether they are failed polls.
    regions: FxHashMap<(usize, bool), u32>,
    communicators: FxHashMap<GroupId, Option<u32>>,
    operations: FxHashMap<FunctionId, Option<u8>>,
    /// Of the call that is about to be shown: what comes at its begin, and at its end.
    opening: Vec<Event>,
    closing: Vec<Event>,
    access: Option<Access>,
    collectives: FxHashMap<u64, Collective>,
    /// By window and target, the ids of the accesses that wait for a flush.
    unflushed: FxHashMap<u32, FxHashMap<u32, Vec<u64>>>,
    accesses: u64,
    pub messages: u64,
}

impl<'a> Events<'a> {
    pub(super) fn new(job: &'a Job, member: &'a Member, selection: &'a Selection, output: &'a Output) -> Self {
        let thread = |number| {
            let (id, name) = (Location::id(member.rank, number), format!("Thread {number}"));
            Track::new(output, selection.window, Location { id, name, is_stream: false, events: 0 })
        };
        let mut events = Self {
            job,
            member,
            selection,
            output,
            ends: std::mem::take(&mut selection.ends(member.rank)),
            threads: (0..member.trace.locations.len().max(1)).map(thread).collect(),
            streams: Vec::new(),
            regions: <_>::default(),
            communicators: <_>::default(),
            operations: <_>::default(),
            opening: Vec::new(),
            closing: Vec::new(),
            access: None,
            collectives: <_>::default(),
            unflushed: <_>::default(),
            accesses: 0,
            messages: 0,
        };
        let program =
            events.named(member.trace.description.program.rsplit('/').next().unwrap_or_default(), role::FUNCTION);
        events.threads[0].open_region(program, member.span().0);
        events
    }

    fn thread(&mut self, id: LocationId) -> &mut Track<'a> {
        &mut self.threads[self.member.trace.locations.binary_search_by_key(&id, |it| it.id).unwrap_or(0)]
    }

    fn named(&self, name: &str, role: u8) -> u32 {
        let region = Region { name: name.into(), role, paradigm: paradigm::USER, file: String::new(), line: 0 };
        self.output.definitions().region(region)
    }

    /// Failed polls that were counted together span the work between them, so they are no call of that function.
    fn region_of(&mut self, origin: &Origin, layout: &Layout, are_polls: bool) -> u32 {
        *self.regions.entry((origin.number, are_polls)).or_insert_with(|| {
            let (file, line) = match self.job.line(self.member, origin.site) {
                Source::Line { file, line, .. } => (file, line),
                Source::Address(address) => (address, 0),
            };
            let (name, role, paradigm) = match are_polls {
                true => (format!("failed polls of {}", layout.name), role::ARTIFICIAL, paradigm::USER),
                false => (layout.name.clone(), role_of(layout), paradigm_of(layout)),
            };
            self.output.definitions().region(Region { name, role, paradigm, file, line })
        })
    }

    fn communicator(&mut self, group: GroupId) -> Option<u32> {
        let define = || self.output.definitions().communicator(self.job, self.member, group);
        *self.communicators.entry(group).or_insert_with(define)
    }

    fn message(&mut self, Envelope { group, peer, tag, .. }: Envelope, bytes: u64) -> Option<Message> {
        Some(Message { peer: peer.try_into().ok()?, communicator: self.communicator(group)?, tag: tag as u32, bytes })
    }

    fn collective(&mut self, by: &Poster) -> Option<Collective> {
        let part = by.collective.filter(|it| it.id.is_some_and(|id| self.selection.has_collective(id)))?;
        let (layout, call) = (by.layout, by.call);
        let operation = (*self.operations.entry(call.function).or_insert_with(|| collective_of(layout)))?;
        let root = match layout.args.has(Field::Root).then(|| layout.args.get(call.args, Field::Root) as i64) {
            None => UNDEFINED,
            // `OTF2_COLLECTIVE_ROOT_SELF` and `OTF2_COLLECTIVE_ROOT_THIS_GROUP`.
            Some(peer::ROOT) => UNDEFINED - 1,
            Some(peer::NULL) => UNDEFINED - 2,
            Some(root) => root as u32,
        };
        let (sent, received) = (layout.given_bytes(call), layout.args.get(call.args, Field::RecvBytes));
        Some(Collective { operation, communicator: self.communicator(part.group)?, root, sent, received })
    }

    fn window(&mut self, group: GroupId) -> Option<u32> {
        let communicator = self.communicator(group)?;
        Some(self.output.definitions().window(communicator))
    }

    fn flush(&mut self, window: Option<u32>, target: Option<u32>) {
        for (&window, by_target) in self.unflushed.iter_mut().filter(|it| window.is_none_or(|own| own == *it.0)) {
            let ids = match target {
                Some(target) => by_target.remove(&target).unwrap_or_default(),
                None => by_target.drain().flat_map(|it| it.1).collect(),
            };
            self.closing.extend(ids.into_iter().map(|id| Event::AccessComplete { window, id, is_blocking: false }));
        }
    }

    fn one_sided(&mut self, view @ CallView { layout, call, .. }: &CallView, access: Option<Access>) -> Option<()> {
        use Pattern::*;
        let flushes = matches!(layout.pattern, Flush | FlushingBarrier | Fence | CloseAccess | Unlock);
        (access.is_some() || flushes || layout.pattern == Lock).then_some(())?;
        (call.returned && !view.has_failed() && !layout.layer.addresses_workers()).then_some(())?;
        let target = layout.args.has(Field::Target).then(|| layout.args.get(call.args, Field::Target) as u32);
        let window = match access.is_some() || layout.args.has(Field::Window) {
            true => Some(self.window(layout.group(call))?),
            false => Option::None,
        };
        flushes.then(|| self.flush(window, target));
        let (window, target) = (window?, target.unwrap_or(UNDEFINED));
        if let Some(Access { direction, bytes, .. }) = access {
            let id = self.accesses + 1;
            let fetches = layout.args.has(Field::RecvBytes) || layout.is(Property::OnlyFetches);
            self.accesses = id;
            self.opening.push(Event::Access { direction, window, target, bytes, fetches, id });
            match layout.pattern == Blocking && !layout.results.has(Field::Request) {
                true => self.closing.push(Event::AccessComplete { window, id, is_blocking: true }),
                false => self.unflushed.entry(window).or_default().entry(target).or_default().push(id),
            }
        }
        let is_exclusive = layout.args.get(call.args, Field::Exclusive) != 0;
        match layout.pattern {
            Fence => {
                self.opening.push(Event::FenceBegin);
                self.closing.push(Event::FenceEnd(window));
            }
            Lock => self.opening.push(Event::Lock { window, target, is_exclusive }),
            Unlock => self.closing.push(Event::Unlock { window, target }),
            _ => {}
        }
        Some(())
    }

    fn write_call(&mut self, view: &CallView, span: Span, access: Option<Access>) {
        self.one_sided(view, access);
        let region = self.region_of(view.origin, view.layout, view.call.count > 1);
        let (mut events, mut moved) = (std::mem::take(&mut self.opening), [0; 2]);
        events.insert(0, Event::Enter(region));
        let opening = events.len();
        events.append(&mut self.closing);
        for event in &events {
            match event {
                Event::Send(message, _) => (moved[0], self.messages) = (moved[0] + message.bytes, self.messages + 1),
                Event::Receive(message, _) => moved[1] += message.bytes,
                _ => {}
            }
        }
        let thread = self.thread(view.location);
        thread.bytes = [0, 1].map(|side| thread.bytes[side].saturating_add(moved[side]));
        events.extend((moved != [0; 2]).then_some(Event::Bytes(thread.bytes)));
        events.push(Event::Leave(region));
        thread.call(view.call.depth, span, &events, opening);
        self.opening = events;
    }
}

impl Observer for Events<'_> {
    fn posted(&mut self, by: &Poster, serial: u64, posting: &Posting, notes: &mut Notes) {
        // The call that adopts a matching probe's receive stands for all of it.
        if !by.span.overlaps(self.selection.window) || by.layout.action == Action::Claim {
            return;
        }
        let request = matches!(posting.completion, Completion::Later(_)).then_some(by.operation);
        let send = posting.send.filter(|_| self.ends.sends.contains(serial));
        if let Some(message) = send.and_then(|it| self.message(it, posting.bytes)) {
            self.opening.push(Event::Send(message, request));
            notes.other |= SEND;
        }
        // One call may post both ends, and a request has one.
        if let Some(id) = request.filter(|&id| posting.send.is_none() && self.ends.receives.contains(id)) {
            self.opening.push(Event::ReceiveRequest(id));
            notes.other |= RECEIVE;
        }
        if let Some(collective) = self.collective(by) {
            self.collectives.insert(by.operation, collective);
            self.opening.push(Event::CollectiveBegin(request));
            notes.other |= COLLECTIVE;
        }
    }

    fn finished(&mut self, it: &Finished) {
        let (request, has) = (it.request.map(|_| it.operation), |part| it.notes.other & part != 0);
        self.closing.extend(request.filter(|_| has(SEND) && it.completed.is_some()).map(Event::SendComplete));
        let received = it.received.filter(|_| self.ends.receives.contains(it.operation));
        if let Some(message) = received.and_then(|it| self.message(it.envelope, it.bytes)) {
            self.closing.push(Event::Receive(message, request.filter(|_| has(RECEIVE))));
        }
        let collective = has(COLLECTIVE).then(|| self.collectives.remove(&it.operation)).flatten();
        self.closing.extend(collective.map(|it| Event::CollectiveEnd(it, request)));
    }

    fn access(&mut self, access: &Access) {
        self.access = Some(*access);
    }

    fn call(&mut self, view: &CallView) {
        let span = if view.is_last { Span { end: self.job.end(), ..view.span } } else { view.span };
        let access = self.access.take();
        // What a library calls on the program's behalf is left out.
        if !view.layout.is_inner && span.overlaps(self.selection.window) {
            self.write_call(view, span, access);
        }
        self.opening.clear();
        self.closing.clear();
    }

    /// A request that completes outside any call still ends in the export.
    fn noticed(&mut self, mark: &CallView) {
        if !self.closing.is_empty() {
            self.call(mark);
        }
    }

    fn executed(&mut self, execution: &Execution) {
        let Some(span) = execution.finished_span().filter(|it| it.overlaps(self.selection.window)) else { return };
        let (region, window) = (self.named(execution.work.name(), role::FUNCTION), self.selection.window);
        let free = self.streams.iter().position(|it| it.last <= span.begin.max(window.begin));
        let number = free.unwrap_or(self.streams.len().min(MAX_STREAMS - 1));
        if number == self.streams.len() {
            let (id, name) =
                (Location::id(self.member.rank, self.threads.len() + number), format!("Device work {number}"));
            self.streams.push(Track::new(self.output, window, Location { id, name, is_stream: true, events: 0 }));
        }
        self.streams[number].call(0, span, &[Event::Enter(region), Event::Leave(region)], 1);
    }

    fn region_begins(&mut self, location: LocationId, name: &str, time: Nanos) {
        let region = self.named(name, role::CODE);
        self.thread(location).open_region(region, time);
    }

    fn region(&mut self, region: &ops::Region) {
        self.thread(region.location).close_region(region.span.end);
    }

    fn gap(&mut self, location: LocationId, span: Span, gap: &Gap) {
        if gap.calls > 0 && span.overlaps(self.selection.window) {
            self.thread(location).call(0, span, &[false, true].map(|is_on| Event::Measurement { is_on }), 1);
        }
    }

    fn end(&mut self, _: &CallState) {
        self.threads.drain(..).chain(self.streams.drain(..)).for_each(|it| it.finish(self.member.span().1));
        self.ends = Ends::default();
    }
}
