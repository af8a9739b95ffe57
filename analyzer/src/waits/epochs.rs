//! Finds what a one-sided call waits for, such as an exposure epoch or a lock, and which such waits it ends for others.

use commtrace_format::{Action, Field, Pattern, Property};

use super::{
    BlockingInterval, Log,
    activity::MIN_SEGMENT_NS,
    signals::{Awaited, Key, Signal},
};
use crate::{
    job::{Job, Member},
    ops::{CallView, Rules, window_and_target},
};

/// `arrival` is the start of the call itself.
pub(crate) fn observe(
    job: &Job,
    member: &Member,
    view: &CallView,
    arrival: super::Point,
    interval: BlockingInterval,
    log: &mut Log,
) {
    let CallView { call, layout, state, .. } = view;
    if !call.returned || layout.error(call) != 0 {
        return;
    }
    let mut signal = |key| log.signals.push(Signal(key, arrival));
    // A runtime may put off waiting for an epoch until any call in it.
    let mut wait_for =
        |key| log.awaited.extend((interval.span.length() >= MIN_SEGMENT_NS).then_some(Awaited(key, interval, 0)));
    if Rules::of(layout.layer).has_symmetric_memory {
        let target = || job.peer_rank(member, layout.group(call), layout.args.get(call.args, Field::Target) as i64);
        return match layout.action {
            Action::Put | Action::Atomic => target().into_iter().for_each(|target| signal(Key::WrittenTo(target))),
            // A lock names an address too, but waits for its holder.
            Action::Synchronise if layout.args.has(Field::Address) && !layout.is(Property::Locks) => {
                wait_for(Key::WrittenTo(member.rank))
            }
            _ => {}
        };
    }
    let Some((window, target)) = window_and_target(job, member, layout, call) else { return };
    let Some(open) = state.epochs.windows.get(&window) else { return };
    match layout.pattern {
        Pattern::OpenExposure => return open.exposures.iter().for_each(|&it| signal(Key::ExposureOpened(it))),
        Pattern::CloseExposure => return open.exposures.iter().for_each(|&it| wait_for(Key::AccessClosed(it))),
        Pattern::CloseAccess => open.accesses.values().for_each(|&it| signal(Key::AccessClosed(it))),
        _ if layout.action == Action::FreeGroup => return,
        _ => {}
    }
    let accesses = target.map_or(open.accesses.range(..), |target| open.accesses.range(target..=target));
    accesses.for_each(|(_, &epoch)| wait_for(Key::ExposureOpened(epoch)));

    let unlocked = |target, is_exclusive| Key::Unlocked { window, target, is_exclusive };
    let Some(&is_exclusive) = open.locks.get(&target) else { return };
    wait_for(unlocked(target, !is_exclusive));
    is_exclusive.then(|| wait_for(unlocked(None, false)));
    if layout.pattern == Pattern::Unlock {
        signal(unlocked(target, false));
        is_exclusive.then(|| [target, None].map(|target| signal(unlocked(target, true))));
    }
}
