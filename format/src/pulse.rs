//! Signs of life. Calls alone cannot tell a rank that computes from one that is frozen, nor when a killed one ended.

use std::{
    ffi::CStr,
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Block, CallSite, ClockSample, LastCall, LocationId, ModuleId, Site, Ticks,
    block::{parse_with_defaults, serialize},
};

/// That a process was alive, and what the thread of one of its locations was doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub location: LocationId,
    pub at: ClockSample,
    /// A process that runs has written the next one after this long. 0 if none will follow.
    pub period_ns: u64,
    /// The last time that the whole process did not run for seconds, as after `SIGSTOP`.
    pub stop: Option<[Ticks; 2]>,
    /// At the newest sample.
    pub state: ThreadState,
    /// How long the location's threads have neither run nor waited for a core, in all.
    pub asleep_ns: u64,
    /// The start of the last second in which it ran for over a quarter of the time.
    pub last_busy: Ticks,
    /// Oldest first. The older they are, the further apart.
    pub samples: Vec<ThreadSample>,
    /// When the thread was last seen outside calls, and its innermost frames at that time.
    pub stack_at: Ticks,
    pub stack: Vec<Site>,
    /// When the thread last came to a poll of a spinning loop with other values in its variables than before.
    pub worked_between_polls_at: Ticks,
}

impl Pulse {
    /// Gives up the outer frames for which a trailer has no space.
    pub fn fit_into_trailer(&mut self) {
        while postcard::to_slice(self, &mut [0; 8 * (PULSE_WORDS - 1)]).is_err() && self.stack.pop().is_some() {}
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadState {
    /// Or waiting for a core.
    #[default]
    Running,
    /// Until a time or a signal.
    Sleeping,
    /// Waiting for another thread: on a lock, a condition or its end.
    Locked,
    /// In `poll`, `select` or `epoll_wait`.
    AwaitingEvent,
    /// In I/O or a page fault, while a child process may work for it, or for a reason that could not be read.
    Blocked,
    Ended,
}

/// Totals, of which only differences mean something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadSample {
    pub ticks: Ticks,
    pub cpu_ns: u64,
    /// Waiting for a core.
    pub queued_ns: u64,
    /// Of the process's threads that have no location.
    pub others_cpu_ns: u64,
    /// Its calls to a progress function, which leave no record.
    pub progress_calls: u64,
}

/// How a process said that it would end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    pub cause: TerminationCause,
    pub at: Ticks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TerminationCause {
    /// With its status. `exit(0)` is only a milestone.
    Exit(u8),
    /// It raised this signal, by Linux's number, or ended itself in the signal's handler.
    Signal(u8),
}

/// One that a Python program did not catch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    pub name: String,
    /// Where it was raised, or the last line of the user's own that it came through.
    pub file: String,
    pub line: u32,
    pub at: Ticks,
}

/// A word for a value's length and checksum, and then its bytes.
#[repr(transparent)]
struct Slot<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Slot<WORDS> {
    /// It does not allocate, so a signal handler may call it.
    fn store(&self, value: &impl Serialize) {
        let mut words = [[0; 8]; WORDS];
        let (head, body) = words.as_flattened_mut().split_at_mut(8);
        let Ok(bytes) = postcard::to_slice(value, body) else { return };
        head.copy_from_slice(&head_of(bytes));
        self.0.iter().zip(words).for_each(|(word, bytes)| word.store(u64::from_ne_bytes(bytes), Ordering::Release));
    }
}

fn head_of(bytes: &[u8]) -> [u8; 8] {
    (u64::from(Block::checksum(bytes)) << 32 | bytes.len() as u64).to_le_bytes()
}

fn read_slot<T: DeserializeOwned>(slot: &[u8]) -> Option<T> {
    let (head, body) = slot.split_first_chunk::<8>()?;
    let bytes = body.get(..u64::from_le_bytes(*head) as u32 as usize)?;
    parse_with_defaults(bytes).filter(|_| !bytes.is_empty() && head_of(bytes) == *head)
}

const TERMINATION_WORDS: usize = 4;
const PULSE_WORDS: usize = 62;
const FAILURE_WORDS: usize = 7;
/// A site's module plus one, or 0 outside such a call; its offset; and the function's name.
const UNRECORDED_WORDS: usize = 2 + Trailer::NAME_BYTES / 8;

/// The end of a buffer. Pulses take turns, so that one is whole at any moment.
#[repr(C)]
pub struct Trailer {
    termination: Slot<TERMINATION_WORDS>,
    pulses: [Slot<PULSE_WORDS>; 2],
    failure: Slot<FAILURE_WORDS>,
    unrecorded: [AtomicU64; UNRECORDED_WORDS],
}

impl Trailer {
    pub const NAME_BYTES: usize = 56;
    pub const SIZE: usize = size_of::<Self>();

    pub fn store_pulse(&self, number: u64, pulse: &Pulse) {
        self.pulses[number as usize % 2].store(pulse);
    }

    pub fn store_termination(&self, termination: &Termination) {
        self.termination.store(termination);
    }

    /// For the location's own thread, also in a signal handler. Without a class, the thread has crashed.
    pub fn store_failure(&self, error_class: Option<&str>, at: Ticks) {
        self.failure.store(&(error_class, at));
    }

    /// For the location's own thread. The name ends in a NUL.
    #[inline(always)]
    pub fn enter_unrecorded(&self, name: &[u8; Self::NAME_BYTES], site: Site) {
        self.failure.0[0].store(0, Ordering::Relaxed);
        let words = [site.offset].into_iter().chain(name.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        self.unrecorded[1..].iter().zip(words).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
        self.unrecorded[0].store(u64::from(site.module.0) + 1, Ordering::Release);
    }

    #[inline(always)]
    pub fn leave_unrecorded(&self) {
        self.unrecorded[0].store(0, Ordering::Release);
    }

    pub(crate) fn read(bytes: &[u8], location: LocationId) -> (Option<Termination>, Option<Pulse>, Option<LastCall>) {
        let part = |offset: usize, words: usize| bytes.get(offset..offset + 8 * words).unwrap_or_default();
        let pulses = part(offset_of!(Self, pulses), 2 * PULSE_WORDS).chunks(8 * PULSE_WORDS);
        let pulse = pulses.filter_map(read_slot::<Pulse>).max_by_key(|pulse| pulse.at.ticks);
        let unrecorded = || {
            let (module, rest) = part(offset_of!(Self, unrecorded), UNRECORDED_WORDS).split_first_chunk()?;
            let (offset, name) = rest.split_first_chunk()?;
            let module = ModuleId(u64::from_le_bytes(*module).checked_sub(1)?.try_into().ok()?);
            let function = CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?.into();
            Some(CallSite { function, site: Site { module, offset: u64::from_le_bytes(*offset) } })
        };
        let (unrecorded, failure) = (unrecorded(), read_slot(part(offset_of!(Self, failure), FAILURE_WORDS)));
        let last_call =
            (unrecorded.is_some() || failure.is_some()).then_some(LastCall { location, unrecorded, failure });
        (read_slot(part(0, TERMINATION_WORDS)), pulse, last_call)
    }

    pub(crate) fn image(termination: Option<&Termination>, pulse: Option<&Pulse>, last: Option<&LastCall>) -> Vec<u8> {
        let slot = |bytes: Option<Vec<u8>>, words: usize| {
            let mut slot = bytes.map_or(Vec::new(), |bytes| [&head_of(&bytes)[..], &bytes].concat());
            slot.resize(8 * words, 0);
            slot
        };
        let pulse = slot(pulse.map(serialize), PULSE_WORDS);
        let failure = slot(last.and_then(|it| it.failure.as_ref()).map(serialize), FAILURE_WORDS);
        let mut unrecorded =
            last.and_then(|it| it.unrecorded.as_ref()).map_or(Vec::new(), |CallSite { function, site }| {
                [[u64::from(site.module.0) + 1, site.offset].map(u64::to_le_bytes).as_flattened(), function.as_bytes()]
                    .concat()
            });
        unrecorded.resize(8 * UNRECORDED_WORDS, 0);
        [slot(termination.map(serialize), TERMINATION_WORDS), pulse.clone(), pulse, failure, unrecorded].concat()
    }
}
