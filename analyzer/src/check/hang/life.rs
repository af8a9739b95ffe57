//! Whether each process is still running, how long it is known to have lived, and whether it fell silent before the others.

use std::fs;

use commtrace_format::Milestone;
use rustc_hash::FxHashSet;

use super::SECOND;
use crate::{
    check::{Inspector, Inspectors},
    job::{Job, Member, Nanos, Span},
    trace::{Ending, LauncherExit},
};

/// A launcher may outlive its ranks by this much.
pub(crate) const LINGERING: u64 = 3 * SECOND;
/// Between the wall clocks of `run`'s node and another.
const SKEW: u64 = 2 * SECOND;
/// A pulse from another machine may be this late, for its clock and the file system between.
const REMOTE_DELAY: u64 = 5 * SECOND;
/// One from further in the future than this says nothing of now.
const MAX_LEAD: u64 = 300 * SECOND;
/// A kill from outside takes all ranks within this.
const HEAD_START: u64 = 300_000_000;
/// The files of a running job are not all read at one moment.
const LIVE_HEAD_START: u64 = 1_500_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub is_running: bool,
    /// It is in this machine's and this namespace's list of processes, so its pid is good here.
    pub is_here: bool,
    pub known_until: Nanos,
    /// Its records are complete up to this.
    pub last_sign: Nanos,
    /// Had it lived on, it would have given another sign by then.
    pub due: Option<Nanos>,
    /// How long the job went on after that. 0 unless it certainly did.
    pub outlived_ns: u64,
    /// It lives and does not run, as after `SIGSTOP`.
    pub is_stopped: bool,
    /// The last such time that is over.
    pub stop: Option<Span>,
}

pub(crate) struct Lives<'a> {
    pub all: Vec<Life>,
    pub launcher: Option<&'a LauncherExit>,
    /// When the job was told to end. Nothing later is any rank's fault, so no life is known beyond it.
    pub interruption: Option<Nanos>,
    /// How long some ranks have been running since.
    pub lingering_ns: u64,
}

/// It has this very trace's buffer mapped, which neither a reused pid has nor the process behind a copy.
fn is_running_here(member: &Member) -> bool {
    let process = &member.trace;
    let Ok(maps) = fs::read(format!("/proc/{}/maps", process.description.pid)) else { return false };
    let maps = String::from_utf8_lossy(&maps);
    match process.description.spool {
        Some(_) => !process.buffer_files.is_empty() && maps.contains(&format!("{:016x}", process.id.0)),
        None => {
            let mut files = process.buffer_files.iter().filter_map(|file| file.canonicalize().ok());
            files.any(|file| maps.contains(&*file.to_string_lossy()))
        }
    }
}

/// A script may have started several attempts, and its exit code is about the last.
fn launcher_exit(job: &Job) -> Option<&LauncherExit> {
    let started = job.attempts.iter().find(|it| it.number == job.attempt)?.start_unix_ns;
    let covers =
        |it: &&LauncherExit| it.since <= started.saturating_add(SKEW) && started <= it.until.saturating_add(SKEW);
    let saw_deaths = |it: &LauncherExit| job.members.iter().any(|member| it.deaths.contains_key(&member.trace.id.0));
    let exit =
        job.launcher_exits.iter().filter(covers).max_by_key(|it| (saw_deaths(it), it.since <= started, it.since))?;
    let is_followed = job.attempts.iter().any(|it| it.number > job.attempt && it.start_unix_ns <= exit.until);
    // Just after its end, a job that is appended has started.
    let is_earlier = exit.until < started && job.attempt > 1 && !saw_deaths(exit);
    (!is_followed && !is_earlier).then_some(exit)
}

/// When the pulse after its last one was to come.
fn next_pulse(member: &Member) -> Option<Nanos> {
    let pulse = member.trace.last_pulse().filter(|it| it.period_ns > 0)?;
    Some(member.clock.time(pulse.at.ticks).plus(pulse.period_ns))
}

/// For a process that has no end in its trace, and cannot be seen to live.
fn seems_to_run(member: &Member, now: Nanos, is_near: bool, has_launcher_ended: bool) -> bool {
    let process = &member.trace;
    let is_fresh = next_pulse(member).is_some_and(|due| now.since(due) < REMOTE_DELAY && due.since(now) < MAX_LEAD);
    let would_show = is_near && (process.description.spool.is_none() || process.reached(Milestone::SpoolCollected));
    let has_ended = would_show || has_launcher_ended || process.termination.is_some();
    // It has no buffer yet, or has exited in order since it was read.
    let is_starting = process.locations.is_empty() && !has_launcher_ended && now.since(member.span().1) < REMOTE_DELAY;
    let is_leaving = is_near && process.buffer_files.iter().any(|file| !file.exists());
    is_starting || is_leaving || is_fresh && !has_ended
}

/// All that depends on when and where the trace is read.
struct Signs {
    is_here: bool,
    is_alive: bool,
    is_running: bool,
}

impl Signs {
    fn of(job: &Job, member: &Member, boot_id: &str, launcher: Option<&LauncherExit>) -> Self {
        let process = &member.trace;
        let (is_open, is_near) = (process.ending() == Ending::Unfinished, process.description.boot_id == boot_id);
        let is_here = is_open && is_near && is_running_here(member);
        let is_alive = is_here || is_open && process.holds_its_buffers();
        let now = || member.time_at(job.opened_at).unwrap_or_default();
        let is_running = is_alive || is_open && seems_to_run(member, now(), is_near, launcher.is_some());
        Self { is_here, is_alive, is_running }
    }
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

/// Whether no rank runs any more, so that the same trace gives the same answers from now on.
pub(crate) fn is_over(job: &Job) -> bool {
    let (boot_id, launcher) = (boot_id(), launcher_exit(job));
    !job.members.iter().any(|member| Signs::of(job, member, &boot_id, launcher).is_running)
}

/// The last time in which it did not run, if that is over.
fn last_stop(inspector: &Inspector) -> Option<Span> {
    let member = inspector.member;
    let noted = member.trace.last_pulse().and_then(|it| it.stop).map(|ends| ends.map(|ticks| member.clock.time(ticks)));
    // It was woken up, and ended before its pulse could say so.
    let unnoted = next_pulse(member).map(|due| Span { begin: due, end: member.span().1 });
    let unnoted = unnoted.filter(|it| it.length() >= LIVE_HEAD_START && member.trace.has_tail());
    let unnoted = unnoted.filter(|it| inspector.progress.rank.longest_pause_ns >= it.length() / 2);
    unnoted.or(noted.map(|[begin, end]| Span { begin, end }))
}

impl Life {
    fn of(job: &Job, inspector: &Inspector, boot_id: &str, launcher: Option<&LauncherExit>) -> Self {
        let member = inspector.member;
        let (process, last_sign) = (&member.trace, member.span().1);
        let (is_open, is_near) = (process.ending() == Ending::Unfinished, process.description.boot_id == boot_id);
        let (due, now) = (next_pulse(member), member.time_at(job.opened_at).unwrap_or_default());
        let Signs { is_here, is_alive, is_running } = Signs::of(job, member, boot_id, launcher);
        let is_overdue = due.is_some_and(|due| now.since(due) >= LIVE_HEAD_START) && !process.has_stopped_recording();
        let mut life = Self {
            is_running,
            is_here,
            known_until: if is_alive && is_near && !is_overdue { now.max(last_sign) } else { last_sign },
            last_sign,
            due: due.filter(|_| is_open && process.termination.is_none() && !process.has_stopped_recording()),
            outlived_ns: 0,
            is_stopped: is_alive && is_near && is_overdue && process.has_tail(),
            stop: last_stop(inspector),
        };
        if process.last_pulse().is_none() {
            // Version 1 has no pulses, but `run` saw the deaths on its node.
            if let Some(exit) = launcher.filter(|_| is_open && !is_alive) {
                life.due = exit.deaths.get(&process.id.0).and_then(|&death| member.time_at(death));
                let until = life.due.or_else(|| member.time_at(exit.until.saturating_sub(LINGERING)));
                life.known_until = until.unwrap_or_default().max(last_sign);
            }
            life.last_sign = life.known_until;
        }
        life
    }
}

impl<'a> Lives<'a> {
    pub(crate) fn of(inspectors: &'a Inspectors<'a>) -> Self {
        let (job, boot_id) = (inspectors.job, boot_id());
        let launcher = launcher_exit(job);
        let mut all = Vec::from_iter(inspectors.all.iter().map(|it| Life::of(job, it, &boot_id, launcher)));
        let interruption = inspectors.all.iter().filter_map(|it| it.interruption).min();
        let newest = all.iter().map(|it| it.known_until).max().unwrap_or_default();
        let head_start = if all.iter().any(|it| it.is_running) { LIVE_HEAD_START } else { HEAD_START };
        let head_start = head_start.saturating_add(job.alignment.uncertainty_ns.unwrap_or(SKEW));
        let note_silence = |all: &mut [Life], end: Nanos| {
            for life in all {
                let is_silent = |&outlived: &u64| outlived >= head_start && life.known_until < end;
                let is_heard = life.is_running && life.known_until > life.last_sign;
                life.outlived_ns =
                    life.due.map(|due| end.since(due)).filter(|it| is_silent(it) && !is_heard).unwrap_or(0);
            }
        };
        note_silence(&mut all, interruption.unwrap_or(newest));
        let interruption = interruption.into_iter().chain(death_of_most(job, &all)).min();
        let mut lingering_ns = 0;
        if let Some(interruption) = interruption {
            note_silence(&mut all, interruption);
            lingering_ns =
                all.iter().filter(|it| it.is_running).fold(0, |most, it| it.known_until.since(interruption).max(most));
            all.iter_mut().for_each(|life| life.known_until = life.known_until.min(interruption));
        }
        Self { all, launcher, interruption, lingering_ns }
    }
}

/// Where most ranks died at once and others on their hosts did not, a signal came that those have caught or ignored.
fn death_of_most(job: &Job, lives: &[Life]) -> Option<Nanos> {
    let all = || job.members.iter().zip(lives);
    let silent = || all().filter(|(_, life)| life.outlived_ns > 0 && !life.is_running);
    let last = silent().map(|(_, life)| life.last_sign).max()?;
    let together =
        Vec::from_iter(silent().filter(|(_, life)| life.due.is_some_and(|due| last.since(due) < HEAD_START)));
    let hosts = FxHashSet::from_iter(together.iter().map(|(member, _)| member.host()));
    let mut survivors = all().filter(|(_, life)| life.outlived_ns == 0);
    (2 * together.len() > lives.len() && survivors.all(|(member, _)| hosts.contains(&member.host()))).then_some(last)
}
