//! Logs when one rank arrives at its operations, and when it stays for them. Only the program's own calls count, so a
//! wait is seen in one layer.

use commtrace_format::{Action, Field, GroupId, LaneId, Layer, Pattern, Posting, peer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    PlaceId, Point, Shape, Stay, StrandId, Waiting,
    epochs::Epochs,
    log::{Log, Post},
    messages::note_of,
    occupation::{Occupation, Polls},
    signals,
    turns::Turns,
};
use crate::{
    model::{CallView, Execution, Finished, Member, Nanos, Observer, Origin, Poster, Region, Span},
    trace::Gap,
};

/// How a strand spent its time, between the runtime's start and its end.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub strand: StrandId,
    pub time_ns: u64,
    pub in_calls_ns: u64,
    /// The part of the time of which only totals are left.
    pub dropped_ns: u64,
    pub loose_polls_ns: u64,
    /// The part of that in which it had nothing to do, and the part of that inside the polls.
    pub idle_ns: u64,
    pub idle_in_polls_ns: u64,
}

/// What is left of a rank's attendance at the end.
#[derive(Serialize, Deserialize)]
pub struct Presence {
    /// That of the strand which stands for the rank: its thread with the most calls, or its device if that spends longer in
    /// communication.
    pub usage: Option<Usage>,
    /// The strand on which the run's critical path may end, and when that had done its work.
    pub finish_line: (Nanos, StrandId),
    pub between_polls: Vec<(PlaceId, u64)>,
    pub loops: Vec<[PlaceId; 2]>,
    pub regions: FxHashMap<String, Usage>,
}

#[derive(Default)]
struct Thread {
    /// A probe that found a message, with its group and source. The receive that follows has done its waiting there.
    probe: Option<(Stay, GroupId, i64)>,
    /// Time that is neither computation nor communication, and that which is so only if more communication follows.
    aside_ns: u64,
    trailing_ns: u64,
    dropped_ns: u64,
    /// Those that communicate, but for failed polls.
    calls: u64,
    /// Its time in calls when each open region began.
    regions: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Site {
    place: PlaceId,
    has_polled: bool,
    is_synchronous: bool,
}

pub struct Attendance<'a> {
    waiting: &'a Waiting<'a>,
    member: &'a Member,
    /// By the number of their origin.
    sites: Vec<Option<Site>>,
    /// In the order of the lanes. The device is last.
    strands: Vec<(Occupation, Thread)>,
    log: Log,
    posts: u32,
    /// The notes of what the current call has completed, and the call that posted the last that was not MPI's.
    completed: Vec<u32>,
    last_finished: Option<Origin>,
    /// The stays of matching probes, by their operation, and the operation of the current one.
    claims: FxHashMap<u64, Stay>,
    claiming: Option<u64>,
    turns: Turns,
    epochs: Epochs,
    active_since: Nanos,
    /// Set by the first call of a shutdown.
    active_until: Option<Nanos>,
    has_communicated: bool,
    regions: FxHashMap<String, Usage>,
}

impl<'a> Attendance<'a> {
    pub fn new(waiting: &'a Waiting<'a>, member: &'a Member, wants_stretches: bool) -> Self {
        let first = waiting.strands.first_of(member.rank).0;
        let strand = |index| (Occupation::new(StrandId(first + index), wants_stretches), Thread::default());
        Self {
            waiting,
            member,
            sites: Vec::new(),
            strands: (0..=member.trace.lanes.len() as u32).map(strand).collect(),
            log: Log { rank: member.rank, ..Log::default() },
            posts: 0,
            completed: Vec::new(),
            last_finished: None,
            claims: FxHashMap::default(),
            claiming: None,
            turns: Turns::default(),
            epochs: Epochs::default(),
            active_since: member.span().0,
            active_until: None,
            has_communicated: false,
            regions: FxHashMap::default(),
        }
    }

    pub(super) fn take_log(&mut self) -> Option<Log> {
        if self.log.calls == 0 {
            return None;
        }
        for stretches in self.strands.iter_mut().filter_map(|(occupation, _)| occupation.stretches.as_mut()) {
            self.log.stretches.append(stretches);
        }
        Some(self.log.take())
    }

    /// From the end of its start-up to the beginning of its shutdown.
    fn active(&self) -> Span {
        let on_device = self.strands.last().and_then(|(device, _)| device.until).unwrap_or_default();
        let end = self.active_until.unwrap_or_else(|| self.member.span().1);
        Span { begin: self.active_since, end: end.max(on_device).max(self.active_since) }
    }

    fn usage(&self) -> Option<Usage> {
        let (device, threads) = self.strands.split_last()?;
        let ((occupation, thread), lane) = (threads.iter().zip(&self.member.trace.lanes).rev())
            .max_by_key(|((_, thread), _)| thread.calls)
            .filter(|_| self.has_communicated)?;
        let occupation = if device.0.in_calls_ns > occupation.in_calls_ns { &device.0 } else { occupation };
        let aside_ns = thread.aside_ns.saturating_add(if self.active_until.is_none() { thread.trailing_ns } else { 0 });
        let time_ns = self.active().length().saturating_sub(aside_ns);
        let loose_polls_ns = occupation.loose_polls_ns.min(time_ns);
        let in_polls_ns = occupation.in_loose_polls_ns.min(loose_polls_ns);
        let between_ns = loose_polls_ns - in_polls_ns;
        // On a busy machine, a thread that wakes up to poll also waits for a core.
        let asleep_ns = self.member.trace.pulses.get(&lane.id).map_or(0, |pulse| {
            let queued_ns =
                pulse.samples.last().filter(|_| pulse.asleep_ns > between_ns / 10).map_or(0, |it| it.queued_ns);
            pulse.asleep_ns.saturating_add(queued_ns)
        });
        let idle_in_polls_ns = if asleep_ns > between_ns / 2 { in_polls_ns } else { 0 };
        Some(Usage {
            strand: occupation.strand,
            time_ns,
            in_calls_ns: occupation.in_calls_ns.min(time_ns),
            dropped_ns: thread.dropped_ns.min(time_ns),
            loose_polls_ns,
            idle_ns: between_ns.min(asleep_ns) + idle_in_polls_ns,
            idle_in_polls_ns,
        })
    }

    fn finish_line(&self) -> (Nanos, StrandId) {
        let (device, main) = (&self.strands[self.strands.len() - 1].0, self.usage().map(|usage| usage.strand));
        match device.until.filter(|_| main == Some(device.strand)) {
            Some(until) => (until, device.strand),
            None => (self.active().end, main.unwrap_or(self.strands[0].0.strand)),
        }
    }

    pub fn into_presence(self) -> Presence {
        let between_polls =
            self.strands.iter().flat_map(|(occupation, _)| &occupation.between_polls).copied().collect();
        let loops = self.strands.iter().flat_map(|(occupation, _)| &occupation.loops).copied().collect();
        Presence { usage: self.usage(), finish_line: self.finish_line(), between_polls, loops, regions: self.regions }
    }

    #[inline(always)]
    fn index_of(&self, lane: LaneId) -> usize {
        let lanes = &self.member.trace.lanes;
        match lanes.get(lane.0 as usize) {
            Some(found) if found.id == lane => lane.0 as usize,
            _ => lanes.partition_point(|other| other.id < lane),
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
        let name = self.member.trace.functions.get(origin.function).map_or(String::new(), |it| it.name.to_lowercase());
        let is_synchronous = name.contains("ssend") || name.contains("send_sync");
        *self.sites[origin.number].insert(Site { place, has_polled: false, is_synchronous })
    }

    #[inline(always)]
    fn arrival(&mut self, by: &Poster) -> Point {
        let strand = self.strands[self.index_of(by.lane)].0.strand;
        Point { time: by.span.begin, strand, place: self.site(by.origin).place }
    }

    #[inline(always)]
    fn post(&mut self, by: &Poster, ends: u8) -> u32 {
        let (arrival, is_synchronous) = (self.arrival(by), self.site(by.origin).is_synchronous);
        self.log.posts.push(Post { arrival, ends, is_synchronous });
        self.posts = self.posts.wrapping_add(1);
        note_of(self.posts.wrapping_sub(1))
    }

    #[inline(always)]
    fn complete(&mut self, stay: Stay) {
        self.log.completions.extend(self.completed.drain(..).map(|note| (note, Some(stay))));
        self.turns.complete(stay, &mut self.log);
    }

    /// For what completes outside the program's own calls.
    #[cold]
    fn complete_unseen(&mut self) {
        self.log.completions.extend(self.completed.drain(..).map(|note| (note, None)));
        self.turns.forget_completed();
    }

    #[cold]
    fn lifecycle(&mut self, index: usize, place: PlaceId, span: Span) {
        let (occupation, thread) = &mut self.strands[index];
        occupation.end_polls();
        occupation.has_nested_calls = false;
        let length = occupation.pass(place, span);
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
        if self.active_until.take().is_some() || self.strands[index].1.trailing_ns > 0 {
            let thread = &mut self.strands[index].1;
            thread.aside_ns = thread.aside_ns.saturating_add(std::mem::take(&mut thread.trailing_ns));
        }
    }

    /// The calls that are neither messages nor their completion.
    #[inline(never)]
    fn follow_other(&mut self, index: usize, view: &CallView, stay: Stay) {
        let CallView { call, layout, span, .. } = view;
        match layout.action {
            Action::Probe => {
                let source = layout.results.get(call.results, Field::ActualSource) as i64;
                self.strands[index].1.probe = Some((stay, layout.group(call), source));
            }
            Action::Claim => self.claims.extend(self.claiming.take().map(|operation| (operation, stay))),
            _ => {
                let arrival = Point { time: span.begin, ..stay.start() };
                self.turns.follow(self.member, view, arrival);
                self.epochs.follow(self.waiting.job, self.member, view, arrival, stay, &mut self.log);
            }
        }
    }
}

impl Observer for Attendance<'_> {
    #[inline(always)]
    fn posted(&mut self, by: &Poster, _: u64, posting: &Posting) -> u32 {
        let Poster { layout, call, .. } = *by;
        if layout.is_inner || layout.layer.enqueues() {
            return 0;
        }
        let ends = u8::from(posting.send.is_some()) + u8::from(posting.receive.is_some());
        if posting.collective.is_some() || layout.action == Action::Start {
            let arrival = self.arrival(by);
            self.turns.posted(self.member, by, posting, arrival);
        }
        if layout.action == Action::Claim {
            self.claiming = Some(by.operation);
            return 0;
        }
        if ends == 0 || call.depth > 0 && layout.pattern == Pattern::Active {
            return 0;
        }
        let (note, index) = (self.post(by, ends), self.index_of(by.lane));
        let is_found = |&mut (_, group, source): &mut (Stay, GroupId, i64)| {
            ends == 1 && posting.receive.is_some_and(|it| it.group == group && [peer::ANY, source].contains(&it.peer))
        };
        if let Some((stay, ..)) = self.strands[index].1.probe.take_if(is_found) {
            self.log.completions.push((note, Some(stay)));
        }
        note
    }

    fn adopted(&mut self, by: &Poster) -> u32 {
        let Some(stay) = self.claims.remove(&by.operation) else { return 0 };
        let note = self.post(by, 1);
        self.log.completions.push((note, Some(stay)));
        note
    }

    #[inline(always)]
    fn finished(&mut self, finished: &Finished) {
        match (finished.note, finished.completed) {
            (0, completed) => self.turns.finished(finished.operation, completed.is_some()),
            (note, Some(_)) => self.completed.push(note),
            (note, None) => self.log.completions.push((note, None)),
        }
        if finished.layer != Layer::Mpi {
            self.last_finished = Some(*finished.origin);
        }
    }

    #[inline(always)]
    fn call(&mut self, view: &CallView) {
        let (CallView { call, layout, span, origin, .. }, index) = (view, self.index_of(view.lane));
        self.log.calls += 1;
        if call.depth > 0 || layout.is_inner {
            self.strands[index].0.has_nested_calls |= call.depth > 0;
            return self.complete_unseen();
        }
        let site @ Site { place, has_polled, .. } = self.site(origin);
        match layout.action {
            Action::Lifecycle => return self.lifecycle(index, place, *span),
            // Reading and writing files is the program's work.
            Action::FileAccess => return self.strands[index].0.has_nested_calls = false,
            _ => self.communicate(index),
        }
        let (occupation, thread) = &mut self.strands[index];
        // A look at requests is followed by the call that completes them.
        let is_look = layout.action == Action::Probe && !layout.results.has(Field::ActualSource);
        if layout.is_failed_poll(call) || is_look {
            let busy_ns = self.member.clock.duration(call.busy);
            occupation.poll(Polls { span: *span, place, count: call.count, busy_ns });
            return self.sites[origin.number] = Some(Site { has_polled: true, ..site });
        }
        thread.calls += 1;
        // An active message arrives in a callback, with no call that waited for it.
        let is_delivery = layout.pattern == Pattern::Active && !layout.args.has(Field::Bytes);
        let assumed = is_delivery.then(|| occupation.assume_stay(place, span.begin));
        let stay = occupation.stay(place, *span, has_polled);
        if !matches!(layout.action, Action::Transfer | Action::Complete) {
            self.follow_other(index, view, stay);
        }
        self.complete(assumed.unwrap_or(stay));
    }

    fn noticed(&mut self, mark: &CallView) {
        self.log.calls += 1;
        let has_own = !self.completed.is_empty() || self.turns.has_completed();
        let Some(origin) = self.last_finished.filter(|_| has_own && mark.call.depth == 0) else {
            return self.complete_unseen();
        };
        let (place, index) = (self.site(&origin).place, self.index_of(mark.lane));
        self.communicate(index);
        let stay = self.strands[index].0.assume_stay(place, mark.span.end);
        self.complete(stay);
    }

    fn executed(&mut self, execution: &Execution) {
        let Some(span) = execution.finished_span() else { return };
        self.log.calls += 1;
        let place = match &execution.call {
            Some(call) => self.site(&call.origin).place,
            None => self.waiting.places.id(self.waiting.job, self.member, None),
        };
        let Some((device, _)) = self.strands.last_mut() else { return };
        device.until.get_or_insert(self.active_since.min(span.begin));
        let stay = Stay { shape: Shape::Compound, ..device.stay(place, span, false) };
        self.log.parts.extend(Turns::on_device(self.member, execution, stay.start()).map(|turn| (turn, stay)));
        signals::on_device(self.waiting.job, self.member, execution, stay, &mut self.log);
    }

    fn region_begins(&mut self, lane: LaneId, _: &str) {
        let index = self.index_of(lane);
        let (occupation, thread) = &mut self.strands[index];
        occupation.end_polls();
        thread.regions.push(occupation.in_calls_ns);
    }

    fn region(&mut self, region: &Region) {
        let index = self.index_of(region.lane);
        let (occupation, thread) = &mut self.strands[index];
        occupation.end_polls();
        let (time_ns, before) = (region.span.length(), thread.regions.pop().unwrap_or(occupation.in_calls_ns));
        if !self.regions.contains_key(region.name) {
            self.regions.insert(region.name.into(), Usage::default());
        }
        let Some(sum) = self.regions.get_mut(region.name) else { return };
        sum.time_ns = sum.time_ns.saturating_add(time_ns);
        sum.in_calls_ns = sum.in_calls_ns.saturating_add((occupation.in_calls_ns - before).min(time_ns));
    }

    fn gap(&mut self, lane: LaneId, span: Span, gap: &Gap) {
        self.log.calls += 1;
        self.turns.skip(gap.digest.as_ref());
        self.epochs.lose_count();
        let (index, member) = (self.index_of(lane), self.member);
        let dropped = gap.digest.as_ref().filter(|digest| digest.paused_calls < gap.calls);
        dropped.is_some().then(|| self.communicate(index));
        let (occupation, thread) = &mut self.strands[index];
        occupation.end_polls();
        (occupation.until, thread.probe) = (occupation.until.max(Some(span.end)), None);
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
        let aside_ns = busy(|action| action == Action::Lifecycle);
        occupation.in_calls_ns = occupation.in_calls_ns.saturating_add(busy(Action::is_communication));
        thread.aside_ns = thread.aside_ns.saturating_add(aside_ns);
        thread.dropped_ns = thread.dropped_ns.saturating_add(span.length().saturating_sub(aside_ns));
    }

    fn end(&mut self) {
        self.log.calls += 1;
        self.strands.iter_mut().for_each(|(occupation, _)| occupation.end_polls());
    }
}
