//! What every rank is waiting for or doing at the end of its trace, on the host and on its device.

use commtrace_format::{Action, LocationId, Milestone, Property};

use super::{
    Activity, Gate, Gates, Wait,
    activity::Samples,
    devices::add_streams,
    life::{Life, Lives},
    standstill::{MIN_STANDSTILL, note_quiet},
    threads::{Doing, Reader},
    waits::Waits,
};
use crate::{
    check::{Inspector, Inspectors, LastProgress, Messages},
    job::{CallPath, Nanos, Rank},
    ops::Origin,
    trace::ProcessTrace,
};

pub(crate) struct RankState<'a> {
    pub inspector: &'a Inspector<'a>,
    pub life: Life,
    /// Of the threads that are inside a call or poll, the longest first.
    pub waits: Vec<Wait>,
    /// The first work on each stream that cannot finish with what has been enqueued, and the gate of its end.
    pub streams: Vec<(Wait, Gate)>,
    /// Of the threads that wait for no other rank, the one that is most likely to get somewhere, and since when.
    pub free: Option<(Activity, Nanos)>,
    /// Threads that have made no call yet are at work, and may make one.
    pub has_unknown_worker: bool,
    /// A loop of polls that may be waiting or working.
    pub unclear_loop: Option<Origin>,
    pub frozen_since: Option<Nanos>,
    /// The threads that only tell others now and then that their process lives. They count for nothing here.
    heartbeats: Vec<LocationId>,
    pub progress: Nanos,
}

pub(crate) struct JobState<'a> {
    pub inspectors: &'a Inspectors<'a>,
    pub messages: &'a Messages,
    pub lives: Lives<'a>,
    pub all: Vec<RankState<'a>>,
    /// The first are the ranks' hosts, and never open. The others are of the streams.
    pub gates: Gates,
    /// The last time that any rank made progress.
    pub progress: Nanos,
}

impl<'a> RankState<'a> {
    pub(crate) fn rank(&self) -> Rank {
        self.inspector.member.rank
    }

    pub(crate) fn trace(&self) -> &'a ProcessTrace {
        &self.inspector.member.trace
    }

    /// Those in which it depends on other ranks, the device's first.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &Wait> {
        self.streams.iter().map(|(wait, _)| wait).chain(self.waits.iter().filter(|wait| wait.is_waiting))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting().next().is_some()
    }

    /// Its wait in the call that ends its runtime.
    pub(crate) fn finalizing(&self) -> Option<&Wait> {
        self.waits.first().filter(|_| self.inspector.has_finalized())
    }

    /// The call that it is in or else its last, whether that is open, and since when. A heartbeat's calls are left out.
    pub(crate) fn whereabouts(&self) -> Option<(bool, Origin, Nanos)> {
        let own = self.inspector.abort.as_ref().map(|it| (it.origin, it.span.begin));
        let open = own.or(self.waits.first().map(|wait| (wait.origin, wait.since)));
        let threads = self.inspector.threads.iter().filter(|(location, _)| !self.heartbeats.contains(location));
        let last = threads.filter_map(|(_, thread)| thread.last).max_by_key(|&(_, time)| time);
        open.map(|(origin, since)| (true, origin, since)).or(last.map(|(origin, time)| (false, origin, time)))
    }

    /// Of the first thread that was sampled since its last call, with the number of its innermost frames that are the system's.
    pub(crate) fn sampled_stack(&self) -> Option<(CallPath, usize)> {
        let Inspector { job, member, threads, .. } = self.inspector;
        let pulse = threads.iter().find_map(|(location, thread)| {
            let pulse = member.trace.pulses.get(location).filter(|pulse| !pulse.stack.is_empty())?;
            (member.clock.time(pulse.stack_at) > thread.last?.1).then_some(pulse)
        })?;
        let frames = job.stack(member, pulse.stack.iter().copied());
        let system_frames = frames.iter().take_while(|it| it.is_system).count();
        Some((frames.into_iter().map(|it| it.frame).collect(), system_frames))
    }

    pub(crate) fn has_heartbeat(&self) -> bool {
        !self.heartbeats.is_empty()
    }

    pub(crate) fn activity(&self) -> Option<Activity> {
        self.free.map(|(activity, _)| activity)
    }

    fn of(mut reader: Reader<'a, '_>, first_threads_are_quiet: bool) -> Self {
        let Reader { inspector, life, .. } = reader;
        let threads = inspector.threads.iter().filter(|_| inspector.may_have_waited());
        let mut threads = Vec::from_iter(threads.map(|(&location, thread)| (location, reader.doing(location, thread))));
        let samples = |location| Samples::of(inspector.member, location, life.known_until);
        // A first thread that has only started the runtime may be waiting for the others to end.
        let last_of_first = inspector.threads.values().next().and_then(|it| inspector.layout(it.last?.0));
        let has_communicated = last_of_first.is_some_and(|layout| layout.action != Action::Lifecycle);
        let (first_leads, first_activity) = match threads.first().map(|(_, doing)| doing) {
            Some(Doing::Call(..)) => (true, None),
            Some(&Doing::Outside(activity, _)) => {
                (activity != Activity::Locked && (has_communicated || activity.is_working()), Some(activity))
            }
            Some(Doing::Polling { .. }) => (true, Some(Activity::Computing)),
            _ => (false, None),
        };
        let first_location = threads.first().map(|&(location, _)| location);
        let is_heartbeat = |location: LocationId| {
            let progress = inspector.progress.of_thread(location);
            let is_recent = life.last_sign.since(progress.last) <= progress.standstill_ns();
            let is_helper = first_leads && Some(location) != first_location;
            first_threads_are_quiet && is_helper && is_recent && samples(location).is_like_heartbeat(progress)
        };
        let heartbeats =
            Vec::from_iter(threads.iter().map(|&(location, _)| location).filter(|&location| is_heartbeat(location)));
        threads.retain(|(location, _)| !heartbeats.contains(location));
        let others = inspector.progress.threads.iter().filter(|(location, _)| !heartbeats.contains(location));
        let progress = others.map(|(_, it)| it.last).chain(heartbeats.is_empty().then_some(inspector.progress.inner));
        let mut it = Self {
            inspector,
            life,
            waits: Vec::new(),
            streams: Vec::new(),
            free: threads.is_empty().then_some((Activity::Unknown, inspector.progress.rank.last)),
            has_unknown_worker: inspector.member.trace.reached(Milestone::ConcurrentCallsAllowed)
                && first_location.is_some_and(|location| samples(location).has_busy_others()),
            unclear_loop: None,
            frozen_since: None,
            progress: progress.fold(inspector.progress.other, Nanos::max),
            heartbeats,
        };
        for (_, doing) in threads {
            it.add(doing, first_activity.filter(|_| first_leads));
        }
        it.waits.sort_by_key(|wait| (!wait.is_waiting, wait.since));
        it
    }

    /// `first` is the activity of a first thread that is outside calls and does not just wait for the others.
    fn add(&mut self, doing: Doing, first: Option<Activity>) {
        match doing {
            Doing::Call(mut wait, frozen_since) => {
                self.free = self.free.max((!wait.is_waiting).then_some((Activity::Blocked, wait.since)));
                // A helper that listens while the first thread goes on holds nothing up.
                wait.is_waiting &= !first.is_some_and(|first| first.is_working() || wait.is_for_anyone());
                self.frozen_since = self.frozen_since.or(frozen_since);
                self.waits.push(wait);
            }
            Doing::Outside(activity, since) => self.free = self.free.max(Some((activity, since))),
            Doing::Polling { origin, until, is_unclear } => {
                self.free = self.free.max(Some((Activity::Computing, self.progress)));
                self.unclear_loop = self.unclear_loop.or(is_unclear.then_some(origin));
                self.progress = self.progress.max(until);
            }
            Doing::Ended => {}
        }
    }
}

impl LastProgress {
    /// How long a silence of this thread must be to stand out from its earlier pauses.
    fn standstill_ns(&self) -> u64 {
        MIN_STANDSTILL.max(self.longest_pause_ns.saturating_mul(2))
    }
}

/// Whether no rank's first thread, nor any device, has made progress for a while. What helpers then say to each other
/// releases none of them.
fn are_first_threads_quiet(inspectors: &Inspectors, lives: &Lives) -> bool {
    let end = lives.all.iter().map(|life| life.known_until).max().unwrap_or_default();
    inspectors.all.iter().all(|it| {
        let first = it.first_thread_progress();
        end.since(first.last.max(it.progress.other)) >= first.standstill_ns()
    })
}

impl<'a> JobState<'a> {
    pub(crate) fn of(inspectors: &'a Inspectors<'a>, messages: &'a Messages) -> Self {
        let (mut waits, lives) = (Waits::new(inspectors, messages), Lives::of(inspectors));
        let are_quiet = are_first_threads_quiet(inspectors, &lives);
        let of_rank = |(inspector, &life)| RankState::of(Reader { inspector, life, waits: &mut waits }, are_quiet);
        let mut all = Vec::from_iter(inspectors.all.iter().zip(&lives.all).map(of_rank));
        let mut gates = Gates::default();
        (0..inspectors.job.size).for_each(|_| _ = gates.add(true, Vec::new()));
        add_streams(inspectors, &mut gates, &mut all);
        let progress = all.iter().map(|it| it.progress).max().unwrap_or_default();
        note_quiet(&mut all, inspectors.job.size, progress);
        Self { inspectors, messages, lives, all, gates, progress }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.all.iter().any(|it| it.life.is_running)
    }

    pub(crate) fn had_ctrl_c(&self) -> bool {
        self.all.iter().any(|it| it.trace().had_ctrl_c())
    }

    /// The last time that any rank is known to have lived.
    pub(crate) fn end(&self) -> Nanos {
        self.all.iter().map(|it| it.life.known_until).max().unwrap_or_default()
    }

    /// Whom such a call waits for is known only from all calls since its file was opened.
    pub(crate) fn is_still_in_collective_file_call(&self) -> bool {
        let mut calls = self.all.iter().flat_map(|it| it.inspector.open_calls());
        self.end().since(self.progress) >= MIN_STANDSTILL && calls.any(|(_, it)| it.is(Property::CollectiveOnFile))
    }

    pub(crate) fn of_rank(&self, rank: Rank) -> Option<&RankState<'a>> {
        self.all.get(self.inspectors.job.member_index(rank)?)
    }
}
