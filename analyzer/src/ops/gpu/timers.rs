//! Decides whether the timers that NCCL gave for a launch are its own.
//!
//! The device writes each operation's timers to the next of 64 slots, and a thread on the host reads the slot that it
//! expects them in. That goes wrong in two ways. If the two count differently, the thread reads earlier kernels' timers from
//! then on. If the thread is late, the device has come round again, and the slot holds a later kernel's.

use std::collections::BTreeMap;

use commtrace_format::{CollectiveKind, Library, TimerFaults};
use serde::{Deserialize, Serialize};

use super::{Doubt, Enqueue, Work};
use crate::job::Nanos;

const SLOTS: u64 = 64;
/// The channels of one kernel start within this time, and two kernels do not.
const SAME_START_NS: u64 = 2000;
/// A late thread catches up within half as many launches, so the older half can be judged.
const MAX_HELD: usize = 2048;

/// The faults of the library that a process used. A static one is not in the trace.
pub(crate) fn faults_of(library: Option<&Library>) -> TimerFaults {
    let version = library.and_then(|it| {
        let numbers: Option<Vec<u32>> = it.version.split('.').map(|number| number.parse().ok()).collect();
        numbers?.try_into().ok()
    });
    let faults = TimerFaults::of(version);
    let mut settings = library.iter().flat_map(|it| &it.settings);
    match settings.any(|(name, value)| name == "NCCL_ALLGATHERV_ENABLE" && value == "0") {
        true => TimerFaults { after_broadcast: false, after_several_roots: false, ..faults },
        false => faults,
    }
}

/// What was read for one launch, or for all the launches of a collective that is made of sends and receives.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// How many slots the communicator had used, with its first launch and with its last.
    pub slots: [u64; 2],
    pub launched: Nanos,
    /// When its call began, unless a graph ran it.
    pub called: Option<Nanos>,
    /// When the host heard that it had started.
    pub seen: Nanos,
    /// Its start and its end.
    pub timers: [u64; 2],
    pub may_be_overwritten: bool,
}

impl Reading {
    /// A kernel's calls all come before its launches, and those before its start.
    fn is_in_later_kernel_than(&self, earlier: &Self) -> bool {
        self.called.is_some_and(|called| called > earlier.launched) || self.launched > earlier.seen
    }

    fn is_in_kernel_of(&self, earlier: &Self) -> bool {
        let have_calls = self.called.and(earlier.called).is_some();
        !self.is_in_later_kernel_than(earlier)
            && (have_calls || self.timers[0].abs_diff(earlier.timers[0]) <= SAME_START_NS)
    }
}

/// One communicator's timers. `T` is what waits for a verdict on a reading.
#[derive(Serialize, Deserialize)]
pub(crate) struct Timers<T> {
    faults: TimerFaults,
    slots_used: u64,
    /// From this slot on, the host and the device count differently.
    out_of_step_from: Option<u64>,
    has_graph: bool,
    has_call_since_graph: bool,
    /// Of the last broadcast, unless something has been launched since.
    pending_root: Option<u64>,
    /// The last launch whose reading cannot have been overwritten.
    latest: Option<Reading>,
    /// Readings that may have been, by their first slots.
    held: BTreeMap<u64, (Reading, T)>,
}

impl<T> Timers<T> {
    pub(crate) fn new(faults: TimerFaults) -> Self {
        Self {
            faults,
            slots_used: 0,
            out_of_step_from: None,
            has_graph: false,
            has_call_since_graph: false,
            pending_root: None,
            latest: None,
            held: BTreeMap::new(),
        }
    }

    pub(crate) fn call(&mut self, work: &Work, root: u64, call: &Enqueue) {
        self.has_call_since_graph |= self.has_graph && !call.is_captured;
        self.has_graph |= call.is_captured;
        if work.collective() == Some(CollectiveKind::Bcast) && work.bytes > 0 {
            // Some versions tell of no launch for it.
            self.slots_used += 1;
            let has_several_roots = self.pending_root.replace(root).is_some_and(|other| other != root);
            if self.faults.after_broadcast || self.faults.after_several_roots && has_several_roots {
                self.lose_step(self.slots_used);
            }
        }
    }

    /// Returns its slot.
    pub(crate) fn launch(&mut self, is_send_to_self: bool) -> u64 {
        (self.slots_used, self.pending_root) = (self.slots_used + 1, None);
        if is_send_to_self && self.faults.after_send_to_self {
            self.lose_step(self.slots_used);
        }
        self.slots_used
    }

    /// `is_told` is false if the library did not say that it was captured, so that later calls were not noticed.
    pub(crate) fn replay(&mut self, slot: u64, is_told: bool) {
        if self.faults.after_replay && (self.has_call_since_graph || !is_told) {
            self.lose_step(slot);
        }
    }

    pub(crate) fn lose_step(&mut self, slot: u64) {
        self.out_of_step_from = Some(self.out_of_step_from.map_or(slot, |known| known.min(slot)));
    }

    pub(crate) fn is_out_of_step(&self, slot: u64) -> bool {
        self.out_of_step_from.is_some_and(|first| first <= slot)
    }

    /// Whether so much has been launched since that the device may have used this slot again.
    pub(crate) fn may_be_overwritten(&self, [first, last]: [u64; 2]) -> bool {
        self.slots_used > last && self.slots_used - first >= SLOTS
    }

    /// Adds this reading to `verdicts`, now or later, and the earlier ones that it decides.
    pub(crate) fn judge(&mut self, reading: Reading, item: T, verdicts: &mut Vec<(T, Option<Doubt>)>) {
        let is_stale = |it: Reading| {
            it.slots[1] < reading.slots[0] && reading.is_in_later_kernel_than(&it) && reading.timers[0] <= it.timers[0]
        };
        if self.latest.is_some_and(is_stale) {
            self.lose_step(reading.slots[0]);
        }
        if self.is_out_of_step(reading.slots[1]) {
            // No right reading will come that could confirm those that are held.
            verdicts.extend(std::mem::take(&mut self.held).into_values().map(|(_, it)| (it, Some(Doubt::Overwritten))));
            return verdicts.push((item, Some(Doubt::OutOfStep)));
        }
        // The host goes through its list again and again, so it may come to a kernel only after later ones.
        if let Some(later) = self.latest.filter(|it| reading.may_be_overwritten && it.slots > reading.slots) {
            let is_right = later.slots[0] < reading.slots[1] + SLOTS && reading.timers[1] <= later.timers[0];
            return verdicts.push((item, (!is_right).then_some(Doubt::Overwritten)));
        }
        let before = self.held.range(..reading.slots[0]).next_back();
        if reading.may_be_overwritten || before.is_some_and(|(_, (it, _))| reading.is_in_kernel_of(it)) {
            self.held.insert(reading.slots[0], (reading, item));
            if self.held.len() > MAX_HELD {
                self.release(None, MAX_HELD / 2, verdicts);
            }
            return;
        }
        self.release(Some(reading), 0, verdicts);
        self.latest = self.latest.filter(|it| it.slots > reading.slots).or(Some(reading));
        verdicts.push((item, (reading.timers[1] < reading.timers[0]).then_some(Doubt::Overwritten)));
    }

    pub(crate) fn end(&mut self, verdicts: &mut Vec<(T, Option<Doubt>)>) {
        self.release(None, 0, verdicts);
    }

    /// Judges what is held from before `next`, which is right, but for the newest `kept`.
    ///
    /// An overwritten reading is that of a kernel 64 slots on. So one is right if it ends before the next kernel begins, and
    /// that one is right. From the first that fails this, nothing can be said of those before.
    fn release(&mut self, next: Option<Reading>, kept: usize, verdicts: &mut Vec<(T, Option<Doubt>)>) {
        let (mut after, mut limit, mut next_begin) = (next, u64::MAX, next.map_or(u64::MAX, |it| it.timers[0]));
        let candidates = self.held.range(..next.map_or(u64::MAX, |it| it.slots[0]));
        let count = candidates.clone().count();
        let is_right = |(_, (reading, _)): &(_, &(Reading, T))| {
            if after.is_some_and(|after| !after.is_in_kernel_of(reading)) {
                limit = next_begin;
            }
            let is_near = after.is_none_or(|after| after.slots[0] < reading.slots[1] + SLOTS);
            let [begin, end] = reading.timers;
            (after, next_begin) = (Some(*reading), next_begin.min(begin));
            is_near && begin <= end && end <= limit
        };
        let doubtful = count - candidates.rev().take_while(is_right).count();
        for (place, (_, (_, item))) in (0..count.saturating_sub(kept)).zip(std::iter::from_fn(|| self.held.pop_first()))
        {
            verdicts.push((item, (place < doubtful).then_some(Doubt::Overwritten)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All `count` kernels are launched first. Kernel `k` runs from `10k` to `10k + 5` µs. Returns those that are believed.
    fn believed(count: u64, read_from: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut timers, mut verdicts) = (Timers::new(TimerFaults::default()), Vec::new());
        for slot in Vec::from_iter((0..count).map(|_| timers.launch(false))) {
            let (time, begin) = (Nanos(slot as i64), 10_000 * read_from(slot));
            let reading = Reading {
                slots: [slot; 2],
                launched: time,
                called: Some(time),
                seen: Nanos(1 << 40),
                timers: [begin, begin + 5000],
                may_be_overwritten: timers.may_be_overwritten([slot; 2]),
            };
            timers.judge(reading, slot, &mut verdicts);
        }
        timers.end(&mut verdicts);
        assert_eq!(verdicts.len() as u64, count);
        verdicts.into_iter().filter_map(|(slot, doubt)| doubt.is_none().then_some(slot)).collect()
    }

    #[test]
    fn a_deep_queue_that_is_read_in_time_keeps_its_times() {
        assert!(believed(5000, |slot| slot).into_iter().eq(1..=5000));
    }

    #[test]
    fn no_overwritten_reading_is_believed() {
        // The thread sleeps from kernel `from` until the device has finished kernel `to`.
        for (from, to) in [(1, 65), (10, 200), (100, 300), (1000, 2060), (2040, 2900), (2800, 3000)] {
            let read_from = |slot| if (from..=to).contains(&slot) { slot + (to - slot) / SLOTS * SLOTS } else { slot };
            let believed = believed(3000, read_from);
            assert!(believed.iter().all(|&slot| read_from(slot) == slot), "{from} {to}");
            assert!(believed.ends_with(&Vec::from_iter(to - 63..=3000)), "{from} {to}");
        }
    }

    #[test]
    fn a_repeated_reading_ends_the_trust() {
        assert_eq!(believed(10, |slot| slot - u64::from(slot > 4)), [1, 2, 3, 4]);
    }
}
