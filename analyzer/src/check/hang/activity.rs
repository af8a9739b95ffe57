//! Whether a thread computes, sleeps or is blocked between its calls, by the samples of its state and CPU time.

use commtrace_format::{LocationId, Pulse, ThreadSample, ThreadState, Ticks};
use serde::Serialize;

use super::SECOND;
use crate::{
    check::LastProgress,
    job::{Member, Nanos},
    units::share,
};

/// A thread that runs for less of its time only wakes up to look.
const IDLE_SHARE: f64 = 0.02;
/// A runtime's own threads take less of a core than this while they have nothing to do.
const IDLE_SHARE_OF_OTHERS: f64 = 0.05;
/// Between two polls, this much CPU time is more than any loop, or any sleep and wake-up, takes.
const WORK_NS: f64 = 100_000.0;
/// The same after a long sleep, which leaves the caches cold.
const COLD_WORK_NS: f64 = 1_000_000.0;
/// No heartbeat has a message of more.
const MAX_HEARTBEAT_BYTES: u64 = 1024;
/// Samples that are closer say nothing.
const MIN_INTERVAL: u64 = 400_000_000;
const FROZEN_AFTER: u64 = 2 * SECOND;

/// Of a thread that is outside calls. The later ones are the more likely to get somewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// Waiting for another thread.
    Locked,
    Sleeping,
    Unknown,
    AwaitingEvent,
    /// In I/O, or waiting for a child process.
    Blocked,
    Computing,
}

/// What a thread does between polls that fail.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BetweenPolls {
    Nothing,
    /// It spins, with as little of its own code as a `sched_yield` or a few random numbers take.
    Little,
    Work,
    Unclear,
}

/// Polls in a row.
#[derive(Clone, Copy)]
pub(crate) struct PollLoop {
    pub since: Nanos,
    pub interval_ns: f64,
    /// Of its time, 0 if that is not known.
    pub inside_share: f64,
    /// What an iteration of such a loop takes if it has no body, and if its body may do no more than wait.
    pub empty_iteration_ns: f64,
    pub little_iteration_ns: f64,
}

/// Between two samples. The shares are of that time.
struct Usage {
    elapsed_ns: u64,
    cpu: f64,
    asleep: f64,
    others: f64,
    progress_calls: u64,
}

/// One thread's samples up to a time.
#[derive(Clone, Copy)]
pub(crate) struct Samples<'a> {
    member: &'a Member,
    pulse: Option<&'a Pulse>,
    until: Nanos,
}

impl Activity {
    pub fn is_idle(self) -> bool {
        self <= Self::Sleeping
    }

    pub fn is_working(self) -> bool {
        self >= Self::Blocked
    }
}

impl Usage {
    fn is_running(&self) -> bool {
        self.cpu > IDLE_SHARE || self.cpu > 0.0 && self.asleep < 0.1
    }

    fn has_busy_others(&self) -> bool {
        self.others > IDLE_SHARE_OF_OTHERS
    }
}

impl<'a> Samples<'a> {
    pub(crate) fn of(member: &'a Member, location: LocationId, until: Nanos) -> Self {
        Self { member, pulse: member.trace.pulses.get(&location), until }
    }

    fn state(&self) -> ThreadState {
        self.pulse.map_or(ThreadState::Running, |pulse| pulse.state)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state() == ThreadState::Ended
    }

    fn last_busy(&self) -> Option<Nanos> {
        self.pulse.map(|it| it.last_busy).filter(|&it| it > Ticks(0)).map(|it| self.member.clock.time(it))
    }

    /// From each earlier sample to the newest, the oldest first.
    fn usages(&self) -> impl DoubleEndedIterator<Item = (Nanos, Usage)> {
        let time = |sample: &ThreadSample| self.member.clock.time(sample.ticks);
        let samples = self.pulse.map_or(&[][..], |pulse| &pulse.samples);
        let newest = samples.iter().rfind(|it| time(it) <= self.until);
        samples.iter().filter_map(move |old| {
            let (new, elapsed_ns) = (newest?, time(newest?).since(time(old)));
            let part = |of: fn(&ThreadSample) -> u64| share(of(new).saturating_sub(of(old)), elapsed_ns);
            let usage = Usage {
                elapsed_ns,
                cpu: part(|it| it.cpu_ns),
                asleep: 1.0 - part(|it| it.cpu_ns) - part(|it| it.queued_ns),
                others: part(|it| it.others_cpu_ns),
                progress_calls: new.progress_calls.saturating_sub(old.progress_calls),
            };
            (elapsed_ns >= MIN_INTERVAL).then_some((time(old), usage))
        })
    }

    fn usage_since(&self, since: Nanos) -> Option<Usage> {
        self.usages().find(|&(from, _)| from >= since).map(|(_, usage)| usage)
    }

    fn newest_usage(&self) -> Option<Usage> {
        self.usages().next_back().map(|(_, usage)| usage)
    }

    /// Whether threads of its process that have made no call are at work.
    pub(crate) fn has_busy_others(&self) -> bool {
        self.newest_usage().is_some_and(|usage| usage.has_busy_others())
    }

    /// With the time since which it holds.
    pub(crate) fn activity(&self, last_call: Nanos) -> (Activity, Nanos) {
        // A little less than that second, so that the sample at its end is in.
        let calm_since = self.last_busy().map_or(last_call, |it| last_call.max(it.plus(SECOND / 10 * 9)));
        match self.usage_since(calm_since) {
            None if self.usage_since(last_call).is_none() => (Activity::Unknown, last_call),
            Some(usage) if !usage.is_running() && !usage.has_busy_others() => {
                let activity = match self.state() {
                    ThreadState::Locked => Activity::Locked,
                    ThreadState::AwaitingEvent => Activity::AwaitingEvent,
                    ThreadState::Blocked => Activity::Blocked,
                    ThreadState::Sleeping => Activity::Sleeping,
                    ThreadState::Running | ThreadState::Ended => Activity::Unknown,
                };
                (activity, calm_since)
            }
            _ => (Activity::Computing, last_call),
        }
    }

    pub(crate) fn is_in_io(&self) -> bool {
        self.state() == ThreadState::Blocked
    }

    /// Since when a thread inside a call has not run at all. A runtime that waits wakes up now and then, or waits for an
    /// event. It may also wait on a lock or in a read, so those count only if `could_go_on`.
    pub(crate) fn frozen_since(&self, call_begin: Nanos, could_go_on: bool) -> Option<Nanos> {
        let (since, newest) = (self.last_busy().map_or(call_begin, |it| it.max(call_begin)), self.newest_usage()?);
        let is_held = match self.state() {
            ThreadState::Sleeping => true,
            ThreadState::Locked | ThreadState::Blocked => could_go_on && !newest.has_busy_others(),
            _ => false,
        };
        let first_still = self.usages().find(|(from, usage)| usage.cpu == 0.0 && *from >= since)?.0;
        (is_held && newest.cpu == 0.0 && self.until.since(since) >= FROZEN_AFTER)
            .then(|| first_still.min(since.plus(SECOND)))
    }

    /// The calls to a progress function with which it has been busy since its last recorded call.
    pub(crate) fn progress_loop(&self, last_call: Nanos, empty_iteration_ns: f64) -> Option<PollLoop> {
        let usage = self.usage_since(last_call).filter(|usage| usage.progress_calls >= 2)?;
        let interval_ns = usage.elapsed_ns as f64 / usage.progress_calls as f64;
        let (_, recent) =
            self.usages().rfind(|(_, it)| it.elapsed_ns as f64 >= (2.0 * interval_ns).min(usage.elapsed_ns as f64))?;
        (recent.progress_calls > 0).then_some(PollLoop {
            since: last_call,
            interval_ns,
            inside_share: 0.0,
            empty_iteration_ns,
            little_iteration_ns: empty_iteration_ns,
        })
    }

    /// Work that is too short to be timed still shows in that.
    fn changes_variables(&self, polls: PollLoop) -> bool {
        let changed_at = self.pulse.map(|it| it.worked_between_polls_at).filter(|&it| it > Ticks(0));
        let middle = polls.since.plus(self.until.since(polls.since) / 2);
        changed_at.is_some_and(|it| self.member.clock.time(it) >= middle)
    }

    pub(crate) fn between_polls(&self, polls: PollLoop) -> BetweenPolls {
        let (usage, state) = (self.usage_since(polls.since), self.state());
        // Either bound includes time that is not the loop's own: that inside the polls, or that off the core.
        let cpu = usage.as_ref().map_or(1.0, |it| it.cpu);
        let own_ns = polls.interval_ns * cpu.min(1.0 - polls.inside_share);
        // A thread that shares its core is also preempted between polls, and comes back to cold caches.
        let empty_ns = (polls.empty_iteration_ns / cpu).min(polls.little_iteration_ns);
        let if_spinning = match own_ns {
            _ if own_ns <= empty_ns && !self.changes_variables(polls) => BetweenPolls::Nothing,
            _ if own_ns <= polls.little_iteration_ns => BetweenPolls::Little,
            _ => BetweenPolls::Unclear,
        };
        let Some(usage) = usage else { return if_spinning };
        let sleeps = usage.cpu <= IDLE_SHARE && own_ns <= COLD_WORK_NS || usage.asleep >= 0.5 && own_ns <= WORK_NS;
        match state {
            _ if usage.has_busy_others() => BetweenPolls::Unclear,
            _ if if_spinning != BetweenPolls::Unclear && usage.asleep < 0.5 => if_spinning,
            // It is the runtime that sleeps, inside the polls.
            _ if polls.inside_share > 0.5 && self.changes_variables(polls) => BetweenPolls::Little,
            ThreadState::Blocked => BetweenPolls::Work,
            ThreadState::AwaitingEvent if sleeps => BetweenPolls::Unclear,
            _ if sleeps && usage.asleep >= 0.1 => BetweenPolls::Nothing,
            _ if own_ns >= WORK_NS => BetweenPolls::Work,
            _ => BetweenPolls::Unclear,
        }
    }

    /// Whether it sends next to nothing and sleeps between its calls, as a thread does that only reports that its process lives.
    pub(crate) fn is_like_heartbeat(&self, progress: LastProgress) -> bool {
        let outside = 1.0 - share(progress.inside_ns, progress.last.since(progress.first));
        let is_idle = |usage: Usage| usage.cpu.min(outside - usage.asleep) <= outside / 4.0 && !usage.has_busy_others();
        progress.most_bytes <= MAX_HEARTBEAT_BYTES
            && !self.is_in_io()
            && self.usage_since(progress.first).is_some_and(is_idle)
    }
}
