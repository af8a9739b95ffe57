//! How long nothing has happened that could end a wait, and how long is too long.

use rustc_hash::FxHashMap;

use super::{Gate, Gates, JobState, RankState, SECOND, Wait};
use crate::{
    check::Inspector,
    job::{Nanos, Rank},
};

pub(crate) const MIN_STANDSTILL: u64 = 2 * SECOND;
/// A job that has run for long gets a twentieth of that time, up to this.
const MAX_STANDSTILL_BY_AGE: u64 = 60 * SECOND;
/// Even where a timeout has run out, a job that was quiet for less had got going again.
const MIN_TIMEOUT: u64 = SECOND / 10;

/// Sets each wait's `quiet_since`, from its own rank, those that it waits for, those that they wait for, and so on.
pub(crate) fn note_quiet(ranks: &mut [RankState], size: u32, progress: Nanos) {
    let (mut gates, mut lists) = (Gates::default(), FxHashMap::<*const Rank, Gate>::default());
    // A rank that is out of sight, and a wait with no known dependency, may depend on any rank.
    let mut values = Vec::from_iter((0..=size).map(|_| (progress, gates.add(false, Vec::new()))));
    let mut gates_of_waits = Vec::new();
    for rank_state in ranks.iter() {
        let (rank, mut waiting) = (rank_state.rank().0, Vec::new());
        values[rank as usize].0 = rank_state.progress;
        for wait in rank_state.streams.iter().map(|(wait, _)| wait).chain(&rank_state.waits) {
            let mut children = Vec::from_iter(wait.could_go_on().then_some(size));
            for dependency in wait.dependencies() {
                let list = lists.entry(dependency.list_id());
                children
                    .push(*list.or_insert_with(|| gates.add(false, dependency.ranks.iter().map(|it| it.0).collect())));
            }
            let gate = gates.add(false, children);
            gates_of_waits.push(gate);
            waiting.extend(wait.is_waiting.then_some(gate));
        }
        gates.set(rank, false, waiting);
    }
    let (newest, mut gates_of_waits) = (gates.greatest_beneath(values), gates_of_waits.into_iter());
    for rank_state in ranks {
        let own = rank_state.quiet_since(rank_state.progress);
        let waits = rank_state.streams.iter_mut().map(|(wait, _)| wait).chain(&mut rank_state.waits);
        for (wait, gate) in waits.zip(&mut gates_of_waits) {
            wait.quiet_since = newest[gate as usize].unwrap_or(progress).max(own).max(wait.since);
        }
    }
}

impl RankState<'_> {
    /// The time for which it was itself suspended is no wait.
    fn quiet_since(&self, progress: Nanos) -> Nanos {
        self.life.stop.map_or(progress, |stop| progress.max(stop.end))
    }
}

/// The rule for a standstill.
#[derive(Clone, Copy)]
pub(crate) struct StandstillRule {
    pub limit_ns: u64,
    /// Silence after this follows from the loss of a rank.
    until: Nanos,
}

impl StandstillRule {
    pub(crate) fn of(job_state: &JobState) -> Self {
        let pause = |it: &Inspector| it.first_thread_progress().longest_pause_ns.max(it.progress.rank.longest_pause_ns);
        let by_pauses = job_state.inspectors.all.iter().map(pause).max().unwrap_or(0).saturating_mul(2);
        let by_age = (job_state.progress.since(Nanos(0)) / 20).min(MAX_STANDSTILL_BY_AGE);
        Self { limit_ns: MIN_STANDSTILL.max(by_pauses).max(by_age), until: Nanos(Nanos::LIMIT) }
    }

    pub(crate) fn until(self, time: Option<Nanos>) -> Self {
        Self { until: time.map_or(self.until, |time| time.min(self.until)), ..self }
    }

    /// For a job whose user or whose own watchdog has decided that it hangs.
    pub(crate) fn run_out(self, job_state: &JobState) -> Self {
        let waiting = job_state.all.iter().filter(|it| it.is_waiting() && it.life.outlived_ns == 0);
        let silences = waiting.flat_map(|it| it.waiting().map(move |wait| self.silence_of(it, wait)));
        let least = silences.filter(|&silence| silence >= MIN_TIMEOUT).min();
        let is_still = self.silence_of_job(job_state) >= MIN_TIMEOUT;
        Self { limit_ns: least.filter(|_| is_still).map_or(self.limit_ns, |it| it.min(self.limit_ns)), ..self }
    }

    pub(crate) fn silence_of(self, rank_state: &RankState, wait: &Wait) -> u64 {
        rank_state.life.known_until.min(self.until).since(wait.quiet_since)
    }

    /// How long no rank has made progress while some waited.
    pub(crate) fn silence_of_job(self, job_state: &JobState) -> u64 {
        let of_rank = |it: &RankState| it.life.known_until.min(self.until).since(it.quiet_since(job_state.progress));
        job_state.all.iter().filter(|it| it.is_waiting()).map(of_rank).max().unwrap_or(0)
    }

    pub(crate) fn is_standstill(self, rank_state: &RankState, wait: &Wait) -> bool {
        self.silence_of(rank_state, wait) >= self.limit_ns
    }

    pub(crate) fn has_rank_in_standstill(self, rank_state: &RankState) -> bool {
        rank_state.waiting().any(|wait| self.is_standstill(rank_state, wait))
    }
}
