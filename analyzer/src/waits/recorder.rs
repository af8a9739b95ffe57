//! Logs when one rank posts its operations, and when it is blocked in them. Only the program's own calls count, so a
//! wait is seen in one layer.

use commtrace_format::{Action, Completion, Field, GroupId, LocationId, Pattern, Posting, Property, peer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    BlockingInterval, LocationIndex, Log, MIN_STALL_NS, PlaceId, Point, Shape, StepCutter, Waiting,
    activity::{Activity, Polls},
    epochs,
    log::{Part, Post},
    messages::note_of,
    signals,
};
use crate::{
    job::{Member, Nanos, Span},
    ops::{CallState, CallView, CollectivePart, Execution, Finished, Notes, Observer, Origin, Poster, Region, Rules},
    saved::{Saved, saved_fields},
    trace::Gap,
};

/// How a location spent its time, between the runtime's start and its end.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub location: LocationIndex,
    pub time_ns: u64,
    pub in_calls_ns: u64,
    /// The part of the time of which only totals are left.
    pub dropped_ns: u64,
    pub loose_polls_ns: u64,
    /// The part of that in which it had nothing to do, and the part of that inside the polls.
    pub idle_ns: u64,
    pub idle_in_polls_ns: u64,
}

/// What a rank's recorder knows at the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RankSummary {
    /// That of the location which stands for the rank: its thread with the most calls, or its device if that spends longer in
    /// communication.
    pub usage: Option<Usage>,
    /// The location on which the run's critical path may end, and when that had done its work.
    pub finish_line: (Nanos, LocationIndex),
    /// Its first location, and the end of its start-up.
    pub start_line: (LocationIndex, Nanos),
    pub between_polls: Vec<(PlaceId, u64)>,
    pub loops: Vec<[PlaceId; 2]>,
    pub regions: FxHashMap<String, Usage>,
    pub receives: Receives,
    /// Not counting those that the program had paused.
    pub has_lost_calls: bool,
    pub has_device_times: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Receives {
    pub count: u64,
    /// Those that took their message from any rank, or whose probe did.
    pub wildcards: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Thread {
    /// A probe that found a message, with its group and source. The receive that follows has done its waiting there.
    probe: Option<(BlockingInterval, GroupId, i64)>,
    /// Time that is neither computation nor communication, and that which is so only if more communication follows.
    excluded_ns: u64,
    trailing_ns: u64,
    dropped_ns: u64,
    /// Those that communicate, but for failed polls.
    calls: u64,
    /// Its time in calls when each open region began.
    regions: Vec<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Site {
    place: PlaceId,
    has_polled: bool,
}

pub(crate) struct WaitRecorder<'a> {
    waiting: &'a Waiting<'a>,
    member: &'a Member,
    /// By the number of their origin.
    sites: Vec<Option<Site>>,
    /// In the order of the locations. The device is last.
    locations: Vec<(Activity, Thread)>,
    log: Log,
    posts: u32,
    /// The notes of what the current call has completed, and the call that posted the last that completes in a callback.
    completed: Vec<u32>,
    last_finished: Option<Origin>,
    /// The intervals of matching probes, by their operation, and the operation of the current one.
    claims: FxHashMap<u64, BlockingInterval>,
    claiming: Option<u64>,
    /// Its parts in the collectives that are under way, by operation, and in those that the current call has completed.
    open_parts: FxHashMap<u64, Part>,
    completed_parts: Vec<Part>,
    /// What the current call has completed, but whose backend may have blocked in the call that posted it.
    slow_posts: Vec<(BlockingInterval, u32, Option<Part>)>,
    active_since: Nanos,
    /// Set by the first call of a shutdown.
    active_until: Option<Nanos>,
    has_communicated: bool,
    regions: FxHashMap<String, Usage>,
    receives: Receives,
    has_lost_calls: bool,
    cutter: StepCutter<'a>,
}

impl Saved for WaitRecorder<'_> {
    saved_fields! {
        values: sites, locations, log, posts, completed, last_finished, claims, claiming, open_parts, completed_parts,
            slow_posts, active_since, active_until, has_communicated, regions, receives, has_lost_calls;
        parts: cutter;
        unsaved: waiting, member;
    }
}

impl<'a> WaitRecorder<'a> {
    pub(crate) fn new(waiting: &'a Waiting<'a>, member: &'a Member, wants_segments: bool) -> Self {
        let first = waiting.locations.first_of(member.rank).0;
        let location = |index| (Activity::new(LocationIndex(first + index), wants_segments), Thread::default());
        Self {
            waiting,
            member,
            sites: Vec::new(),
            locations: (0..=member.trace.locations.len() as u32).map(location).collect(),
            log: Log { rank: member.rank, ..Log::default() },
            posts: 0,
            completed: Vec::new(),
            last_finished: None,
            claims: FxHashMap::default(),
            claiming: None,
            open_parts: FxHashMap::default(),
            completed_parts: Vec::new(),
            slow_posts: Vec::new(),
            active_since: member.span().0,
            active_until: None,
            has_communicated: false,
            regions: FxHashMap::default(),
            receives: Receives::default(),
            has_lost_calls: false,
            cutter: StepCutter::new(waiting.job, member, &waiting.step_plan),
        }
    }

    /// After it has been restored, for an analysis that may want other things than the one that saved it.
    pub(super) fn keep_segments_if(&mut self, are_wanted: bool) {
        self.locations.iter_mut().for_each(|(activity, _)| _ = activity.segments.take_if(|_| !are_wanted));
    }

    /// The end of its start-up for each of its locations, once that is certain.
    pub(super) fn starts(&self) -> Option<Vec<Nanos>> {
        self.has_communicated.then(|| vec![self.active_since; self.locations.len()])
    }

    pub(super) fn take_log(&mut self) -> Option<Log> {
        if self.log.calls == 0 && self.cutter.steps.is_empty() {
            return None;
        }
        for step in std::mem::take(&mut self.cutter.steps) {
            self.log.steps.push((self.locations[self.index_of(step.thread)].0.location, step));
        }
        for (activity, _) in &mut self.locations {
            self.log.segments.extend(activity.segments.iter_mut().flat_map(|segments| segments.drain(..)));
            self.log.returns.append(&mut activity.returns);
        }
        Some(self.log.take())
    }

    /// From the end of its start-up to the beginning of its shutdown.
    fn active(&self) -> Span {
        let on_device = self.locations.last().and_then(|(device, _)| device.until).unwrap_or_default();
        let end = self.active_until.unwrap_or_else(|| self.member.span().1);
        Span { begin: self.active_since, end: end.max(on_device).max(self.active_since) }
    }

    fn usage(&self) -> Option<Usage> {
        let (device, threads) = self.locations.split_last()?;
        let ((activity, thread), location) = (threads.iter().zip(&self.member.trace.locations).rev())
            .max_by_key(|((_, thread), _)| thread.calls)
            .filter(|_| self.has_communicated)?;
        let activity = if device.0.in_calls_ns > activity.in_calls_ns { &device.0 } else { activity };
        let excluded_ns =
            thread.excluded_ns.saturating_add(if self.active_until.is_none() { thread.trailing_ns } else { 0 });
        let time_ns = self.active().length().saturating_sub(excluded_ns);
        let loose_polls_ns = activity.loose_polls_ns.min(time_ns);
        let in_polls_ns = activity.in_loose_polls_ns.min(loose_polls_ns);
        let between_ns = loose_polls_ns - in_polls_ns;
        // On a busy machine, a thread that wakes up to poll also waits for a core.
        let asleep_ns = self.member.trace.pulses.get(&location.id).map_or(0, |pulse| {
            let queued_ns =
                pulse.samples.last().filter(|_| pulse.asleep_ns > between_ns / 10).map_or(0, |it| it.queued_ns);
            pulse.asleep_ns.saturating_add(queued_ns)
        });
        let idle_in_polls_ns = if asleep_ns > between_ns / 2 { in_polls_ns } else { 0 };
        Some(Usage {
            location: activity.location,
            time_ns,
            in_calls_ns: activity.in_calls_ns.min(time_ns),
            dropped_ns: thread.dropped_ns.min(time_ns),
            loose_polls_ns,
            idle_ns: between_ns.min(asleep_ns) + idle_in_polls_ns,
            idle_in_polls_ns,
        })
    }

    fn finish_line(&self) -> (Nanos, LocationIndex) {
        let (device, main) = (&self.locations[self.locations.len() - 1].0, self.usage().map(|usage| usage.location));
        match device.until.filter(|_| main == Some(device.location)) {
            Some(until) => (until, device.location),
            None => (self.active().end, main.unwrap_or(self.locations[0].0.location)),
        }
    }

    pub(crate) fn into_rank_summary(self) -> RankSummary {
        let between_polls = self.locations.iter().flat_map(|(activity, _)| &activity.between_polls).copied().collect();
        let loops = self.locations.iter().flat_map(|(activity, _)| &activity.loops).copied().collect();
        let (usage, finish_line) = (self.usage(), self.finish_line());
        let start_line = (self.locations[0].0.location, self.active_since);
        let has_device_times = self.locations.last().is_some_and(|(device, _)| device.until.is_some());
        let Self { regions, receives, has_lost_calls, .. } = self;
        RankSummary {
            usage,
            finish_line,
            start_line,
            between_polls,
            loops,
            regions,
            receives,
            has_lost_calls,
            has_device_times,
        }
    }

    #[inline(always)]
    fn index_of(&self, location: LocationId) -> usize {
        let locations = &self.member.trace.locations;
        match locations.get(location.0 as usize) {
            Some(found) if found.id == location => location.0 as usize,
            _ => locations.partition_point(|other| other.id < location),
        }
    }

    #[inline(always)]
    fn site(&mut self, origin: &Origin) -> Site {
        self.sites.get(origin.number).copied().flatten().unwrap_or_else(|| self.new_site(origin))
    }

    #[cold]
    fn new_site(&mut self, origin: &Origin) -> Site {
        let place = self.waiting.places.id(self.waiting.job, self.member, Some(origin));
        self.sites.resize(self.sites.len().max(origin.number + 1), None);
        *self.sites[origin.number].insert(Site { place, has_polled: false })
    }

    #[inline(always)]
    fn arrival(&mut self, by: &Poster) -> Point {
        let location = self.locations[self.index_of(by.location)].0.location;
        Point { time: by.span.begin, location, place: self.site(by.origin).place }
    }

    #[inline(always)]
    fn post(&mut self, by: &Poster, ends: u8) -> u32 {
        let (arrival, is_synchronous) = (self.arrival(by), by.properties.has(Property::Synchronous));
        self.log.posts.push(Post { arrival, ends, is_synchronous, is_buffered: by.properties.has(Property::Buffered) });
        self.posts = self.posts.wrapping_add(1);
        note_of(self.posts.wrapping_sub(1))
    }

    #[inline(always)]
    fn complete(&mut self, interval: BlockingInterval) {
        self.log.completions.extend(self.completed.drain(..).map(|note| (note, Some(interval))));
        if !self.completed_parts.is_empty() {
            self.log.parts.extend(self.completed_parts.drain(..).map(|part| (part, interval)));
        }
        if !self.slow_posts.is_empty() {
            self.complete_slow_posts(Some(interval));
        }
    }

    /// A process group's backend may block while it posts an operation, or in the wait for it. The longer call is taken.
    #[cold]
    fn complete_slow_posts(&mut self, wait: Option<BlockingInterval>) {
        for (post, note, part) in self.slow_posts.drain(..) {
            let interval = wait.filter(|wait| wait.span.length() > post.span.length()).unwrap_or(post);
            self.log.completions.extend((note != 0).then_some((note, Some(interval))));
            self.log.parts.extend(part.map(|part| (part, interval)));
        }
    }

    #[cold]
    fn note_slow_post(&mut self, finished: &Finished) {
        let location = self.locations[self.index_of(finished.posted_on)].0.location;
        let place = self.site(finished.origin).place;
        let post = BlockingInterval { span: finished.posted, location, place, shape: Shape::Plain };
        self.slow_posts.push((post, finished.notes.wait, self.open_parts.remove(&finished.operation)));
    }

    /// For what completes outside the program's own calls.
    #[cold]
    fn complete_unseen(&mut self) {
        self.complete_slow_posts(None);
        self.log.completions.extend(self.completed.drain(..).map(|note| (note, None)));
        self.completed_parts.clear();
    }

    #[cold]
    fn lifecycle(&mut self, index: usize, place: PlaceId, span: Span) {
        let (activity, thread) = &mut self.locations[index];
        activity.end_polls();
        activity.has_nested_calls = false;
        // All that comes before the end of the start-up is part of it, also the time before the process began.
        let begin = if self.has_communicated { span.begin } else { activity.until.unwrap_or_default().min(span.begin) };
        let length = activity.pass(place, Span { begin, ..span });
        if self.has_communicated {
            thread.trailing_ns = thread.trailing_ns.saturating_add(length);
            self.active_until.get_or_insert(span.begin);
        } else {
            self.active_since = self.active_since.max(span.end);
        }
    }

    #[inline(always)]
    fn communicate(&mut self, index: usize) {
        self.has_communicated = true;
        if self.active_until.take().is_some() || self.locations[index].1.trailing_ns > 0 {
            let thread = &mut self.locations[index].1;
            thread.excluded_ns = thread.excluded_ns.saturating_add(std::mem::take(&mut thread.trailing_ns));
        }
    }

    /// The calls that are neither messages nor their completion.
    #[inline(never)]
    fn observe_other(&mut self, index: usize, view: &CallView, interval: BlockingInterval) {
        let CallView { call, layout, span, .. } = view;
        match layout.action {
            Action::Probe => {
                let source = layout.results.get(call.results, Field::ActualSource) as i64;
                self.locations[index].1.probe = Some((interval, layout.group(call), source));
                self.receives.wildcards += u64::from(layout.args.get(call.args, Field::Source) as i64 == peer::ANY);
            }
            Action::Claim => self.claims.extend(self.claiming.take().map(|operation| (operation, interval))),
            _ => {
                let arrival = Point { time: span.begin, ..interval.start() };
                let frees_window = layout.action == Action::FreeGroup && layout.args.has(Field::Window);
                if frees_window && call.returned && layout.error(call) == 0 {
                    let part = view.state.collectives.window_free(self.member, layout, call);
                    self.completed_parts.extend(Part::of(part, arrival));
                }
                epochs::observe(self.waiting.job, self.member, view, arrival, interval, &mut self.log);
            }
        }
    }
}

impl Observer for WaitRecorder<'_> {
    #[inline(always)]
    fn posted(&mut self, by: &Poster, _: u64, posting: &Posting, notes: &mut Notes) {
        let Poster { layout, call, .. } = *by;
        if layout.is_inner || layout.only_enqueues(call) {
            return;
        }
        let ends = u8::from(posting.send.is_some()) + u8::from(posting.receive.is_some());
        match (by.collective.and_then(|&own| Part::of(own, self.arrival(by))), posting.completion) {
            (Some(part), Completion::Now(_)) => self.completed_parts.push(part),
            (Some(part), Completion::Later(_)) => _ = self.open_parts.insert(by.operation, part),
            _ => {}
        }
        if let Some(receive) = posting.receive.filter(|_| Rules::of(layout.layer).has_datatypes) {
            self.receives.count += 1;
            self.receives.wildcards += u64::from(receive.peer == peer::ANY);
        }
        if layout.action == Action::Claim {
            self.claiming = Some(by.operation);
            return;
        }
        if ends == 0 || call.depth > 0 && layout.pattern == Pattern::Active {
            return;
        }
        let (note, index) = (self.post(by, ends), self.index_of(by.location));
        let is_found = |&mut (_, group, source): &mut (BlockingInterval, GroupId, i64)| {
            ends == 1 && posting.receive.is_some_and(|it| it.group == group && [peer::ANY, source].contains(&it.peer))
        };
        if let Some((interval, ..)) = self.locations[index].1.probe.take_if(is_found) {
            self.log.completions.push((note, Some(interval)));
        }
        notes.wait = note;
    }

    fn adopted(&mut self, by: &Poster, notes: &mut Notes) {
        let Some(interval) = self.claims.remove(&by.operation) else { return };
        notes.wait = self.post(by, 1);
        self.log.completions.push((notes.wait, Some(interval)));
    }

    #[inline(always)]
    fn finished(&mut self, finished: &Finished) {
        // A backend that tells when its work was done does it in the background.
        if Rules::of(finished.layer).has_process_groups
            && finished.posted.length() > MIN_STALL_NS
            && (finished.request.is_some() && finished.completed.is_some() && finished.done.is_none())
        {
            return self.note_slow_post(finished);
        }
        match (finished.notes.wait, finished.completed) {
            (0, _) if self.open_parts.is_empty() => {}
            (0, completed) => {
                self.completed_parts.extend(self.open_parts.remove(&finished.operation).filter(|_| completed.is_some()))
            }
            (note, Some(_)) => self.completed.push(note),
            (note, None) => self.log.completions.push((note, None)),
        }
        if !Rules::of(finished.layer).has_requests {
            self.last_finished = Some(*finished.origin);
        }
    }

    #[inline(always)]
    fn call(&mut self, view: &CallView) {
        let (CallView { call, layout, span, origin, .. }, index) = (view, self.index_of(view.location));
        self.log.calls += 1;
        self.cutter.call(view);
        if call.depth > 0 || layout.is_inner {
            self.locations[index].0.has_nested_calls |= call.depth > 0;
            return self.complete_unseen();
        }
        let site @ Site { place, has_polled, .. } = self.site(origin);
        match layout.action {
            Action::Lifecycle => return self.lifecycle(index, place, *span),
            // Reading and writing files is the program's work.
            Action::FileAccess => return self.locations[index].0.has_nested_calls = false,
            _ => self.communicate(index),
        }
        let (activity, thread) = &mut self.locations[index];
        // A look at requests is followed by the call that completes them.
        let is_look = layout.action == Action::Probe && !layout.results.has(Field::ActualSource);
        if layout.is_failed_poll(call) || is_look {
            let busy_ns = self.member.clock.duration(call.busy);
            activity.poll(Polls { span: *span, place, count: call.count, busy_ns });
            return self.sites[origin.number] = Some(Site { has_polled: true, ..site });
        }
        thread.calls += 1;
        // An active message arrives in a callback, with no call that waited for it.
        let is_delivery = layout.pattern == Pattern::Active && !layout.args.has(Field::Bytes);
        let assumed = is_delivery.then(|| activity.assume_interval(place, span.begin));
        let interval = activity.interval(place, *span, has_polled);
        if !matches!(layout.action, Action::Transfer | Action::Complete) {
            self.observe_other(index, view, interval);
        }
        self.complete(assumed.unwrap_or(interval));
    }

    fn noticed(&mut self, mark: &CallView) {
        self.log.calls += 1;
        // Whether the rank waited for such a collective is not known, but the others may have waited for the rank.
        let posted = |part: Part| {
            let Point { time, location, place } = part.arrival;
            (part, BlockingInterval { span: Span { begin: time, end: time }, location, place, shape: Shape::Plain })
        };
        if Rules::of(mark.layout.layer).has_process_groups {
            self.log.parts.extend(self.completed_parts.drain(..).map(posted));
            return self.complete_unseen();
        }
        let has_own = !self.completed.is_empty() || !self.completed_parts.is_empty();
        let Some(origin) = self.last_finished.filter(|_| has_own && mark.call.depth == 0) else {
            return self.complete_unseen();
        };
        let (place, index) = (self.site(&origin).place, self.index_of(mark.location));
        self.communicate(index);
        let interval = self.locations[index].0.assume_interval(place, mark.span.end);
        self.complete(interval);
    }

    fn executed(&mut self, execution: &Execution) {
        let Some(span) = execution.finished_span() else { return };
        self.log.calls += 1;
        let place = match &execution.call {
            Some(call) => self.site(&call.origin).place,
            None => self.waiting.places.id(self.waiting.job, self.member, None),
        };
        let Some((device, _)) = self.locations.last_mut() else { return };
        device.until.get_or_insert(self.active_since.min(span.begin));
        let interval = BlockingInterval { shape: Shape::Compound, ..device.interval(place, span, false) };
        let part = CollectivePart::on_device(self.member, execution).and_then(|own| Part::of(own, interval.start()));
        self.log.parts.extend(part.map(|part| (part, interval)));
        signals::on_device(self.waiting.job, self.member, execution, interval, &mut self.log);
    }

    fn region_begins(&mut self, location: LocationId, _: &str, _: Nanos) {
        let index = self.index_of(location);
        let (activity, thread) = &mut self.locations[index];
        activity.end_polls();
        thread.regions.push(activity.in_calls_ns);
    }

    fn region(&mut self, region: &Region) {
        self.cutter.region(region);
        let index = self.index_of(region.location);
        let (activity, thread) = &mut self.locations[index];
        activity.end_polls();
        let (time_ns, before) = (region.span.length(), thread.regions.pop().unwrap_or(activity.in_calls_ns));
        if !self.regions.contains_key(region.name) {
            self.regions.insert(region.name.into(), Usage::default());
        }
        let Some(sum) = self.regions.get_mut(region.name) else { return };
        sum.time_ns = sum.time_ns.saturating_add(time_ns);
        sum.in_calls_ns = sum.in_calls_ns.saturating_add((activity.in_calls_ns - before).min(time_ns));
    }

    fn gap(&mut self, location: LocationId, span: Span, gap: &Gap) {
        self.log.calls += 1;
        self.cutter.gap(location, span, gap);
        let (index, member) = (self.index_of(location), self.member);
        let dropped = gap.digest.as_ref().filter(|digest| digest.paused_calls < gap.calls);
        self.has_lost_calls |= dropped.is_some() || gap.digest.is_none();
        dropped.is_some().then(|| self.communicate(index));
        let (activity, thread) = &mut self.locations[index];
        activity.end_polls();
        (activity.until, thread.probe) = (activity.until.max(Some(span.end)), None);
        let Some(digest) = dropped else {
            return match self.has_communicated {
                true => thread.trailing_ns = thread.trailing_ns.saturating_add(span.length()),
                false => self.active_since = self.active_since.max(span.end),
            };
        };
        let busy = |chosen: fn(Action) -> bool| {
            let is_chosen =
                |function| member.trace.functions.get(function).is_some_and(|it| it.is_own() && chosen(it.action));
            let sites = digest.sites.iter().filter(|site| is_chosen(site.function));
            sites.fold(0, |sum: u64, site| sum.saturating_add(member.clock.duration(site.busy)))
        };
        let excluded_ns = busy(|action| action == Action::Lifecycle);
        activity.in_calls_ns = activity.in_calls_ns.saturating_add(busy(Action::is_communication));
        thread.excluded_ns = thread.excluded_ns.saturating_add(excluded_ns);
        thread.dropped_ns = thread.dropped_ns.saturating_add(span.length().saturating_sub(excluded_ns));
    }

    fn end(&mut self, state: &CallState) {
        self.cutter.end(state);
        self.log.calls += 1;
        self.locations.iter_mut().for_each(|(activity, _)| activity.end_polls());
    }
}
