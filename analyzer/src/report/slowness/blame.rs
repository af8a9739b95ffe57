//! Charges each wait to the work that began it.
//!
//! Two locations were last in step when one of them waited for the other, or both for the same last member of a group. The
//! cause of a wait is to blame as far as it has worked longer than the waiter since then. The rest it passes on to
//! whatever it waited for itself.

use std::{cmp::Reverse, collections::VecDeque, iter::zip};

use commtrace_format::Reason;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    RootCause,
    code::CodeNames,
    reasons::{Explanation, Work},
    rows::Delay,
    samples::JobSamples,
    top::Top,
};
use crate::{
    job::{GroupIndex, Job, Nanos, Rank, Span},
    saved::{Saved, saved_fields},
    waits::{CauseIndex, DelayCosts, LocationIndex, PlaceId, Segment, Shares, Wait, Waiting},
};

/// The run is cut into this many periods, to tell a steady delay from a passing one.
pub(crate) const PERIODS: usize = 64;
/// Of each location's segments, and of all locations'.
const MAX_HISTORY: usize = 512;
const MAX_HISTORIES: usize = 1 << 21;
/// A wait pays for looking at a few segments, and at one more for each so many nanoseconds.
const MIN_LOOKS: usize = 16;
const NANOS_PER_LOOK: u64 = 500;
const MAX_PLACES_PER_WAIT: usize = 3;
const MAX_PAIRS: usize = 1 << 20;
const MAX_GROUPS: usize = 4;
/// So many are kept singly, to explain the slowest steps.
const MAX_LONG_DELAYS: usize = 256;

/// A moment, and how long a location had waited by then.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    time: Nanos,
    waited_ns: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    segments: VecDeque<Segment>,
    costs: DelayCosts,
    /// The last two collectives of its latest groups, since the other location may have had one more.
    collectives: Vec<(GroupIndex, [Mark; 2])>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Key {
    rank: Rank,
    place: PlaceId,
    inside_call: bool,
    on_device: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Cause {
    key: Key,
    member: usize,
    cost_ns: u64,
    /// The latest delay, which several may wait for, by the end of its segment.
    latest: Mark,
    /// Of the delays before that.
    sum_ns: f64,
    sum_of_squares: f64,
    /// What the late location and its most punctual waiter did in the latest delay.
    latest_work: Option<Box<[Work; 2]>>,
    explanation: Option<Box<Explanation>>,
}

/// With when it ended.
type LongDelay = (Key, Nanos, Explanation);

impl Cause {
    fn end_latest_delay(&mut self, longest: &mut Top<LongDelay>) {
        let delay_ns = std::mem::take(&mut self.latest.waited_ns);
        longest.add(delay_ns, || {
            let mut explanation = Explanation::default();
            self.latest_work.iter().for_each(|work| explanation.add(delay_ns, work));
            (self.key, self.latest.time, explanation)
        });
        (self.sum_ns, self.sum_of_squares) =
            (self.sum_ns + delay_ns as f64, self.sum_of_squares + (delay_ns as f64).powi(2));
        if let Some(work) = self.latest_work.take() {
            self.explanation.get_or_insert_default().add(delay_ns, &work);
        }
    }
}

pub(crate) struct Blame<'a> {
    job: &'a Job,
    waiting: &'a Waiting<'a>,
    ledgers: Vec<Ledger>,
    samples: JobSamples<'a>,
    history: usize,
    /// The lower location's mark comes first.
    pairs: FxHashMap<(LocationIndex, LocationIndex), [Mark; 2]>,
    indices: FxHashMap<Key, CauseIndex>,
    causes: Vec<Cause>,
    longest: Top<LongDelay>,
    shares: Shares,
    /// How much more the cause has done than the waiter: by place, whether in its call, and when that last ended.
    excess: Vec<(PlaceId, bool, Nanos, i64)>,
    period_ns: u64,
    /// The cost of each member's computation, by when it was paid.
    pub periods: Vec<Vec<u64>>,
}

impl Ledger {
    fn note_collective(&mut self, group: GroupIndex, mark: Mark) {
        match self.collectives.iter().position(|(known, _)| *known == group) {
            Some(index) if self.collectives[index].1[0].time >= mark.time => {}
            Some(index) => self.collectives[index].1 = [mark, self.collectives[index].1[0]],
            None if self.collectives.len() < MAX_GROUPS => self.collectives.push((group, [mark, Mark::default()])),
            None => {
                let oldest = self.collectives.iter_mut().min_by_key(|(_, [last, _])| last.time);
                oldest.into_iter().for_each(|oldest| *oldest = (group, [mark, Mark::default()]));
            }
        }
    }

    /// Its segments that begin before `time`, newest first.
    fn before(&self, time: Nanos) -> impl Iterator<Item = &Segment> {
        self.segments.iter().rev().skip_while(move |segment| segment.span.begin >= time)
    }
}

impl Saved for Blame<'_> {
    saved_fields! {
        values: ledgers, pairs, indices, causes, longest, periods;
        parts: samples;
        unsaved: job, waiting, history, shares, excess, period_ns;
    }
}

impl<'a> Blame<'a> {
    pub(crate) fn new(job: &'a Job, waiting: &'a Waiting<'a>) -> Self {
        Self {
            job,
            waiting,
            ledgers: waiting.locations.table(),
            samples: JobSamples::new(job, &waiting.locations),
            history: (MAX_HISTORIES / waiting.locations.count().max(1)).clamp(2 * MIN_LOOKS, MAX_HISTORY),
            pairs: FxHashMap::default(),
            indices: FxHashMap::default(),
            causes: Vec::new(),
            longest: Top::new(MAX_LONG_DELAYS),
            shares: Shares::default(),
            excess: Vec::new(),
            period_ns: job.time_scale() / PERIODS as u64 + 1,
            periods: vec![vec![0; PERIODS]; job.members.len()],
        }
    }

    #[inline]
    pub(crate) fn segment(&mut self, segment: &Segment) {
        let segments = &mut self.ledgers[segment.location.index()].segments;
        if segments.len() == self.history {
            segments.pop_front();
        }
        segments.push_back(*segment);
    }

    pub(crate) fn wait(&mut self, wait: &Wait) {
        let (waiter, cause, end) = (wait.interval.location.index(), wait.cause.location.index(), wait.span.end);
        let [own_mark, other_mark] = self.last_in_step(wait);
        let own_waiting = self.ledgers[waiter].costs.total_ns.saturating_sub(own_mark.waited_ns);
        let other_waiting = self.ledgers[cause].costs.total_at(end).saturating_sub(other_mark.waited_ns);
        let passed_on = other_waiting.saturating_sub(own_waiting).min(wait.span.length());
        self.shares.0.clear();
        if passed_on < wait.span.length() {
            self.charge_work(wait, own_mark.time, wait.span.length() - passed_on);
        }
        self.ledgers[cause].costs.pass_on(end, passed_on, &mut self.shares);
        let period = ((end.since(Nanos(0)) / self.period_ns) as usize).min(PERIODS - 1);
        for &(index, time_ns) in &self.shares.0 {
            let cause = &mut self.causes[index as usize];
            cause.cost_ns = cause.cost_ns.saturating_add(time_ns);
            let sum = &mut self.periods[cause.member][period];
            *sum = sum.saturating_add(if cause.key.inside_call { 0 } else { time_ns });
        }
        self.ledgers[waiter].costs.add(end, &self.shares);
        self.note_in_step(wait);
    }

    /// Notes that the two locations are in step at the wait's end.
    pub(crate) fn note_in_step(&mut self, wait: &Wait) {
        let (mut locations, time) = ([wait.interval.location, wait.cause.location], wait.cause.time);
        locations.sort_unstable();
        let marks =
            locations.map(|location| Mark { time, waited_ns: self.ledgers[location.index()].costs.total_at(time) });
        if let Some(group) = wait.group {
            return zip(locations, marks).for_each(|(it, mark)| self.ledgers[it.index()].note_collective(group, mark));
        }
        if self.pairs.len() == MAX_PAIRS {
            self.pairs.clear();
        }
        self.pairs.insert(locations.into(), marks);
    }

    /// The waiter's mark, and its cause's. Failing all else it is the start of the job.
    #[inline]
    fn last_in_step(&self, wait: &Wait) -> [Mark; 2] {
        let (waiter, cause) = (wait.interval.location, wait.cause.location);
        let mut last = self.pairs.get(&(waiter.min(cause), waiter.max(cause))).copied().unwrap_or_default();
        if waiter > cause {
            last.reverse();
        }
        for (group, [own, _]) in &self.ledgers[waiter.index()].collectives {
            let others = self.ledgers[cause.index()].collectives.iter().filter(|(other, _)| other == group);
            let same =
                others.flat_map(|(_, marks)| marks).find(|other| other.time == own.time && own.time > last[0].time);
            last = same.map_or(last, |other| [*own, *other]);
        }
        last
    }

    /// Finds the places at which the cause has done more than the waiter since they were in step.
    fn charge_work(&mut self, wait: &Wait, in_step: Nanos, mut time_ns: u64) {
        let looks = (MIN_LOOKS + (time_ns / NANOS_PER_LOOK).min(MAX_HISTORY as u64) as usize).min(self.history);
        let sides = [(wait.cause.location, wait.span.end, 1), (wait.interval.location, wait.span.begin, -1)];
        let recent = |(location, end, _): (LocationIndex, Nanos, i64)| self.ledgers[location.index()].before(end);
        // Both sides are compared over the same time.
        let furthest =
            |side| recent(side).take_while(|it| it.span.end > in_step).nth(looks - 1).map(|it| it.span.begin);
        let begin = sides.into_iter().filter_map(furthest).fold(in_step, Nanos::max);
        self.excess.clear();
        for side @ (_, end, sign) in sides {
            for &Segment { span, place, is_in_call, .. } in recent(side).take_while(|it| it.span.end > begin) {
                let length = sign * Span { begin: span.begin.max(begin), end: span.end.min(end) }.length() as i64;
                match self.excess.iter_mut().find(|it| (it.0, it.1) == (place, is_in_call)) {
                    Some(known) => known.3 += length,
                    None => self.excess.extend((length > 0).then_some((place, is_in_call, span.end, length))),
                }
            }
        }
        for _ in 0..MAX_PLACES_PER_WAIT {
            let Some(most) = self.excess.iter_mut().filter(|it| it.3 > 0 && time_ns > 0).max_by_key(|it| it.3) else {
                break;
            };
            let (place, is_in_call, end, excess_ns) = (most.0, most.1, most.2, std::mem::take(&mut most.3) as u64);
            self.charge(wait, begin, place, is_in_call, Mark { time: end, waited_ns: excess_ns.min(time_ns) });
            time_ns = time_ns.saturating_sub(excess_ns);
        }
        if time_ns > 0 {
            self.charge(
                wait,
                wait.span.end,
                wait.cause.place,
                false,
                Mark { time: wait.cause.time, waited_ns: time_ns },
            );
        }
    }

    /// What a location did at a place within a span.
    fn work(&mut self, location: LocationIndex, Span { begin, end }: Span, place: PlaceId, is_in_call: bool) -> Work {
        let ledger = &self.ledgers[location.index()];
        let oldest = ledger.segments.front().map_or(begin, |it| it.span.begin);
        let recent = ledger.before(end).take_while(|it| it.span.end > begin && begin < end);
        let spans = recent.filter(|it| (it.place, it.is_in_call) == (place, is_in_call));
        let spans = spans.map(|it| Span { begin: it.span.begin.max(begin), end: it.span.end.min(end) });
        Work::of(self.samples.over(location, Span { begin: oldest, end }), spans)
    }

    /// The two locations of the wait were compared from `begin` on.
    fn charge(&mut self, wait: &Wait, begin: Nanos, place: PlaceId, inside_call: bool, delay: Mark) {
        let location = &self.waiting.locations[wait.cause.location];
        let key = Key { rank: location.rank, place, inside_call, on_device: location.thread.is_none() };
        let index = *self.indices.entry(key).or_insert_with(|| {
            let member = self.job.member_index(key.rank).unwrap_or(0);
            self.causes.push(Cause { key, member, ..Cause::default() });
            self.causes.len() as u32 - 1
        });
        let cause = &mut self.causes[index as usize];
        if cause.latest.time != delay.time {
            cause.end_latest_delay(&mut self.longest);
        }
        if delay.waited_ns > cause.latest.waited_ns {
            cause.latest = delay;
            if self.samples.has(wait.cause.location) {
                let sides = [(wait.cause.location, wait.span.end), (wait.interval.location, wait.span.begin)];
                let work = sides.map(|(location, end)| self.work(location, Span { begin, end }, place, inside_call));
                self.causes[index as usize].latest_work = Some(work.into());
            }
        }
        self.shares.add(index, delay.waited_ns);
    }

    /// The parts of the last wait, each with the rank and the place that it was charged to, and when that was last late.
    pub(crate) fn last_charges(&self) -> impl Iterator<Item = (Rank, PlaceId, Nanos, u64)> {
        let causes = self.shares.0.iter().map(|&(index, time_ns)| (&self.causes[index as usize], time_ns));
        causes.map(|(cause, time_ns)| (cause.key.rank, cause.key.place, cause.latest.time, time_ns))
    }

    /// The longest that ended within the span, with its rank. The [rows](Self::rows) must have been taken.
    pub(crate) fn longest_delay_in(&self, span: Span) -> Option<(Rank, Delay)> {
        let is_within = |it: &(u64, &LongDelay)| it.1.1 > span.begin && it.1.1 <= span.end && !it.1.0.on_device;
        let (time_ns, (key, _, explanation)) = self.longest.sorted().find(is_within)?;
        let place = self.waiting.places.get(key.place);
        let code = CodeNames::new(&self.samples.stacks).rows(&explanation.by_stack, time_ns as f64);
        let delay = Delay {
            site: place.source.to_string(),
            function: place.function.clone(),
            inside_call: key.inside_call,
            time_ns,
            reason: Some(explanation.reason())
                .filter(|&it| !key.inside_call || it != Reason::Computing)
                .unwrap_or_default(),
            code: code.into_iter().next().filter(|_| !key.inside_call).map(|it| it.frame),
        };
        Some((key.rank, delay))
    }

    /// The few CPUs to which a rank that has waited for one is confined, or none.
    pub(crate) fn cpus_of(&self, rank: Rank) -> &[u32] {
        let locations =
            self.waiting.locations.first_of(rank).index()..self.waiting.locations.first_of(Rank(rank.0 + 1)).index();
        self.samples.by_location[locations]
            .iter()
            .flatten()
            .map(|it| &it.cpus[..])
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    }

    /// Their callers are still to be chosen.
    pub(crate) fn rows(&mut self) -> Vec<RootCause> {
        self.causes.iter_mut().for_each(|it| it.end_latest_delay(&mut self.longest));
        let names = CodeNames::new(&self.samples.stacks);
        let row = |&Cause { key, cost_ns, sum_ns, sum_of_squares, ref explanation, .. }: &Cause| {
            let (Key { rank, inside_call, on_device, .. }, place) = (key, self.waiting.places.get(key.place));
            // Each delay weighs as much as it is long, so that many tiny ones do not hide the ones that matter.
            let typical = sum_of_squares / sum_ns;
            // A call that is on its core may be copying, or spinning for the network.
            let reason =
                explanation.as_ref().map(|it| it.reason()).filter(|&it| !inside_call || it != Reason::Computing);
            RootCause {
                rank: rank.0,
                site: place.source.to_string(),
                function: place.function.clone(),
                path: place.path.clone(),
                caller: None,
                reason: reason.unwrap_or_default(),
                code: explanation
                    .iter()
                    .filter(|_| !inside_call)
                    .flat_map(|it| names.rows(&it.by_stack, sum_ns))
                    .collect(),
                cost_ns,
                delays: (sum_ns / typical).round() as u64,
                delay_ns: typical.round() as u64,
                inside_call,
                on_device,
                is_start_up: inside_call && place.is_lifecycle,
            }
        };
        self.causes.iter().filter(|it| it.cost_ns > 0).map(row).sorted_by_key(|row| Reverse(row.cost_ns)).collect()
    }
}
