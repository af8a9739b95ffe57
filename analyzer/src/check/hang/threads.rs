//! Whether each thread of a rank waits, works or is idle at the end of its trace.

use commtrace_format::{Action, Field, Layout, LocationId, Property};

use super::{
    Activity, SECOND, Wait,
    activity::{BetweenPolls, PollLoop, Samples},
    life::Life,
    waits::{Waits, has_only_null_requests},
};
use crate::{
    check::{
        Inspector,
        calls::{Inside, Thread},
    },
    job::Nanos,
    ops::{Origin, Rules},
    units::share,
};

/// The CPU time of an iteration of an empty loop: without its poll, and with its progress call.
const EMPTY_ITERATION_NS: f64 = 100.0;
const EMPTY_PROGRESS_ITERATION_NS: f64 = 5000.0;
/// The same of a loop that also yields its core or reads a clock.
const LITTLE_ITERATION_NS: f64 = 2000.0;
/// What it takes besides to look at each request of a poll, and at each of a long list.
const REQUEST_NS: f64 = 20.0;
const LISTED_REQUEST_NS: f64 = 2.0;
const SCRIPT_FACTOR: f64 = 4.0;
const SHORTEST_SLEEP_NS: u64 = 50_000;

pub(crate) enum Doing {
    /// With the time since which it is frozen there, if it is.
    Call(Wait, Option<Nanos>),
    /// With the time since which that holds.
    Outside(Activity, Nanos),
    /// It looks for news now and then, and certainly or perhaps works in between.
    Polling {
        origin: Origin,
        until: Nanos,
        is_unclear: bool,
    },
    Ended,
}

pub(crate) struct Reader<'a, 'w> {
    pub inspector: &'a Inspector<'a>,
    pub life: Life,
    pub waits: &'w mut Waits<'a>,
}

/// A runtime sleeps in these for reasons of its own, and may take long.
pub(crate) fn is_slow_by_nature(layout: &Layout) -> bool {
    matches!(layout.action, Action::Lifecycle | Action::FileAccess | Action::FreeGroup)
        || layout.results.has(Field::NewComm)
}

impl<'a> Reader<'a, '_> {
    pub(crate) fn doing(&mut self, location: LocationId, thread: &'a Thread) -> Doing {
        let samples = Samples::of(self.inspector.member, location, self.life.known_until);
        let is_in_poll_loop = |call: &Inside| {
            thread.polls.iter().any(|poll| poll.origin.number == call.origin.number)
                && self.life.last_sign.since(call.span.begin) < SECOND
        };
        let blocking_call = thread.call.as_ref().filter(|it| !is_in_poll_loop(it));
        if let Some(doing) = blocking_call.and_then(|it| self.in_call(it, samples)) {
            return doing;
        }
        if samples.has_ended() {
            return Doing::Ended;
        }
        let (activity, since) =
            samples.activity(thread.last.map_or(self.inspector.progress.rank.first, |(_, time)| time));
        let in_loop = self.in_poll_loop(thread, samples, activity).or_else(|| self.in_progress_loop(thread, samples));
        let mut in_future =
            || self.waits.of_future(self.inspector, thread.last.filter(|_| activity == Activity::Locked)?);
        in_loop.or_else(|| in_future().map(|wait| Doing::Call(wait, None))).unwrap_or(Doing::Outside(activity, since))
    }

    fn in_call(&mut self, call: &Inside, samples: Samples) -> Option<Doing> {
        let (mut wait, layout) = (self.waits.of_call(self.inspector, call)?, self.inspector.layout(call.origin)?);
        // It may be doing its own part of a collective write.
        wait.is_waiting &= !(layout.action == Action::FileAccess && samples.is_in_io());
        let drives_itself = !layout.is(Property::Enqueues) && !Rules::of(layout.layer).has_process_groups;
        let could_go_on = wait.could_go_on() && drives_itself && self.inspector.threads.len() == 1;
        let frozen_since = samples
            .frozen_since(wait.since, could_go_on)
            .filter(|_| wait.is_waiting && !is_slow_by_nature(layout) && !self.inspector.has_thrown());
        Some(Doing::Call(wait, frozen_since))
    }

    fn in_poll_loop(&mut self, thread: &Thread, samples: Samples, activity: Activity) -> Option<Doing> {
        let last = thread.polls.iter().map(|poll| poll.span.end).max()?;
        let is_in_loop = |poll: &&Inside| {
            last.since(poll.span.end) <= poll.span.length()
                && !self.inspector.layout(poll.origin).is_some_and(|layout| has_only_null_requests(layout, poll))
        };
        let polls = Vec::from_iter(thread.polls.iter().filter(is_in_loop));
        let sum = |of: fn(&Inside) -> u64| polls.iter().fold(0, |sum: u64, poll| sum.saturating_add(of(poll)));
        let (since, iterations) = (polls.iter().map(|it| it.span.begin).min()?, sum(|it| it.count).checked_sub(1)?);
        let (length, quiet) = (last.since(since), self.life.last_sign.since(last));
        let interval = length.checked_div(iterations)?;
        // A thread that ends its process has run until then. Any other may have been off its core.
        let slack = if self.inspector.member.trace.termination.is_some() { SECOND / 10 } else { SECOND };
        // A loop may sleep for longer each time. Otherwise one that has not polled for a while has gone on to other things.
        let is_current = quiet <= length.min(slack.saturating_add(interval.saturating_mul(4)))
            || activity.is_idle() && quiet <= interval.saturating_mul(16).min(length.saturating_mul(2));
        let is_script = polls.iter().any(|it| self.inspector.member.trace.is_in_script(it.origin.site));
        let iteration_ns = |least_ns| least_ns + polls.iter().map(|it| self.requests_ns(it)).fold(0.0, f64::max);
        let between = samples.between_polls(PollLoop {
            since,
            interval_ns: length as f64 / iterations as f64,
            inside_share: share(sum(|it| it.busy_ns), length).min(1.0),
            // The recorder does not see a script's variables change, so no loop of a script is known to be empty.
            empty_iteration_ns: if is_script { 0.0 } else { iteration_ns(EMPTY_ITERATION_NS) },
            little_iteration_ns: iteration_ns(LITTLE_ITERATION_NS) * if is_script { SCRIPT_FACTOR } else { 1.0 },
        });
        match between {
            _ if !is_current => None,
            BetweenPolls::Nothing => {
                let wait = self.waits.of_polls(self.inspector, &polls)?;
                Some(Doing::Call(Wait { is_spinning: interval < SHORTEST_SLEEP_NS, ..wait }, None))
            }
            // It most likely waits. That is worth saying of a dead job, and no reason to end a live one.
            BetweenPolls::Little if !self.life.is_running => {
                let wait = self.waits.of_polls(self.inspector, &polls)?;
                Some(Doing::Call(Wait { may_be_working: true, ..wait }, None))
            }
            _ => {
                Some(Doing::Polling { origin: polls[0].origin, until: last, is_unclear: between != BetweenPolls::Work })
            }
        }
    }

    fn requests_ns(&self, poll: &Inside) -> f64 {
        self.inspector.layout(poll.origin).map_or(0.0, |layout| match layout.request_list(&poll.args) {
            Some(list) => list.length as f64 * LISTED_REQUEST_NS,
            None => layout.args.items(&poll.args).len() as f64 * REQUEST_NS,
        })
    }

    fn in_progress_loop(&mut self, thread: &Thread, samples: Samples) -> Option<Doing> {
        let last = thread.last?;
        let between = samples.between_polls(samples.progress_loop(last.1, EMPTY_PROGRESS_ITERATION_NS)?);
        let wait = self.waits.of_progress_loop(self.inspector, last);
        let (origin, until, is_unclear) = (wait.origin, self.life.last_sign, between != BetweenPolls::Work);
        let polling = Doing::Polling { origin, until, is_unclear };
        Some(if between == BetweenPolls::Nothing { Doing::Call(wait, None) } else { polling })
    }
}
