//! Whether a process is still running, and how long it is known to have lived.

use std::fs;

use crate::{
    Job,
    model::{Member, Nanos},
    trace::{Ending, unix_now},
};

const SECOND: u64 = 1_000_000_000;
/// A launcher may outlive its ranks by this much.
const LINGERING: u64 = 3 * SECOND;
/// `run` writes at least three times as often.
const HEARTBEAT_TIMEOUT: u64 = 30 * SECOND;
/// Between the wall clocks of `run`'s node and another.
const SKEW: u64 = 2 * SECOND;

#[derive(Clone, Copy)]
pub struct Life {
    pub is_running: bool,
    /// It is on this machine, so its pid is good here.
    pub is_here: bool,
    pub known_until: Nanos,
    pub died: Option<Nanos>,
    /// Of its launcher.
    pub exit_code: Option<i32>,
    pub was_hung: bool,
}

/// It has this very trace's buffer mapped, which neither a reused pid has nor the process behind a copy.
fn is_running_here(member: &Member) -> bool {
    let process = &member.trace;
    let Ok(maps) = fs::read(format!("/proc/{}/maps", process.description.pid)) else { return false };
    let maps = String::from_utf8_lossy(&maps);
    match process.description.spool {
        Some(_) => !process.buffer_files.is_empty() && maps.contains(&format!("{:016x}", process.id.0)),
        None => process
            .buffer_files
            .iter()
            .filter_map(|file| file.canonicalize().ok())
            .any(|file| maps.contains(&*file.to_string_lossy())),
    }
}

pub fn lives(job: &Job) -> Vec<Life> {
    let (boot_id, now) = (fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(), unix_now());
    let life = |member: &Member| {
        let (process, is_over) = (&member.trace.description, member.trace.ending() != Ending::Unfinished);
        let (started, is_near) = (process.samples[0].unix_ns, process.boot_id == boot_id.trim());
        let watches = job
            .watches
            .iter()
            .filter(|it| it.since <= started.saturating_add(SKEW) && started <= it.until.saturating_add(SKEW));
        let watch =
            watches.max_by_key(|it| (it.deaths.contains_key(&member.trace.id.0), it.since <= started, it.since));
        let is_here = is_near && is_running_here(member);
        let death = watch.and_then(|watch| watch.deaths.get(&member.trace.id.0).copied()).filter(|_| !is_here);
        let is_watched =
            watch.is_some_and(|it| it.exit_code.is_none() && now < it.until.saturating_add(HEARTBEAT_TIMEOUT));
        let until = watch.map(|it| it.until.saturating_sub(if it.exit_code.is_some() { LINGERING } else { 0 }));
        let until = if is_here { Some(now) } else { death.or(until) }.filter(|_| !is_over);
        Life {
            is_running: !is_over && (is_here || !is_near && is_watched && death.is_none()),
            is_here,
            known_until: until.and_then(|it| member.time_at(it)).unwrap_or_default().max(member.span().1),
            died: death.and_then(|it| member.time_at(it)),
            exit_code: watch.and_then(|watch| watch.exit_code),
            was_hung: watch.is_some_and(|watch| watch.was_hung),
        }
    };
    job.members.iter().map(life).collect()
}
