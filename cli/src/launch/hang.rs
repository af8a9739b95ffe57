//! `run --hang-timeout`: says why the job has stopped making progress, and may end it.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use commtrace_analyzer::{
    Job, Trace,
    check::{Check, Depth, Status},
    units::time,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::job::say;
use crate::text;

/// As `timeout` has it.
pub const EXIT_CODE: u8 = 124;
/// For the launcher to end its ranks, before it is killed too.
const GRACE: Duration = Duration::from_secs(10);
/// A runtime may take this long to start, whatever the timeout.
const SLOWEST_START: Duration = Duration::from_secs(10);
const SHORTEST_SLEEP: Duration = Duration::from_millis(100);

pub struct Watchdog {
    dir: PathBuf,
    has_killed: Arc<AtomicBool>,
    /// Dropping it ends the thread.
    job: mpsc::Sender<()>,
}

fn status(dir: &Path) -> Option<Status> {
    Status::of(&[dir.into()], None).ok()
}

/// Only processes that have this trace's buffers mapped at this moment.
fn signal_ranks(dir: &Path, signal: Signal) {
    for rank in status(dir).into_iter().flat_map(|status| status.ranks).filter(|rank| rank.is_here) {
        let _ = kill(Pid::from_raw(rank.pid.cast_signed()), signal);
    }
}

impl Watchdog {
    pub fn start(dir: &Path, job: Pid, timeout: Duration, kills: bool) -> Self {
        let ((sender, receiver), has_killed) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let this = Self { dir: dir.into(), has_killed: has_killed.clone(), job: sender };
        let dir = this.dir.clone();
        let _ = thread::Builder::new().spawn(move || {
            let lasts = |sleep: Duration| receiver.recv_timeout(sleep) == Err(RecvTimeoutError::Timeout);
            let (mut sleep, mut reported) = (timeout, None);
            while lasts(sleep.max(SHORTEST_SLEEP)) {
                let status = status(&dir).filter(|status| status.ranks.iter().any(|rank| rank.running));
                let stalled = Duration::from_nanos(status.as_ref().map_or(0, |status| status.conclusion.stalled_ns));
                let is_starting =
                    status.as_ref().is_some_and(|status| status.ranks.iter().all(|rank| rank.is_starting));
                let stalled = if is_starting && stalled < SLOWEST_START { Duration::ZERO } else { stalled };
                sleep = timeout.checked_sub(stalled).unwrap_or(timeout);
                // One standstill is told of once.
                let is_new = reported.is_none_or(|reported| stalled < reported + timeout);
                reported = (stalled >= timeout).then_some(stalled);
                let Some(status) = status.filter(|_| stalled >= timeout && is_new) else { continue };
                diagnose(&dir, &status);
                if kills && lasts(Duration::ZERO) {
                    say("ending the job, as --kill-on-hang asks");
                    has_killed.store(true, Ordering::Release);
                    let _ = kill(job, Signal::SIGTERM);
                    lasts(GRACE).then(|| kill(job, Signal::SIGKILL));
                    return;
                }
            }
        });
        this
    }

    /// Whether it ended the job. Ranks that a script left behind are then ended too.
    pub fn finish(self) -> bool {
        let Self { dir, has_killed, job } = self;
        drop(job);
        let has_killed = has_killed.load(Ordering::Acquire);
        has_killed.then(|| signal_ranks(&dir, Signal::SIGKILL));
        has_killed
    }
}

fn diagnose(dir: &Path, status: &Status) {
    say(format_args!(
        "ranks have waited with no progress for {}\n{}",
        time(status.conclusion.stalled_ns),
        text::status::render_ranks(status)
    ));
    if let Ok(job) =
        Trace::open(&[dir.into()]).and_then(|trace| Job::load(trace, Some(status.conclusion.attempt), &|_, _| {}))
    {
        let check = Check::of(&job, Depth::Hung, &|_, _| {});
        say(format_args!(
            "the diagnosis:\n{}{}",
            text::findings::render_findings(&check),
            text::findings::render_notes(&check.notes)
        ));
    }
}
