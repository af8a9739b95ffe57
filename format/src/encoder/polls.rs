//! Folds a run of polls that found nothing into counters.

use super::{ChunkSink, Encoder, OpenCall};
use crate::{
    Ticks,
    buffer::CAPACITY,
    record::{POLL_COUNT_BITS, RecordWriter, kind, worst_case_length},
};

/// They take under 0.1 s, even where the runtime sleeps in each.
pub const MANY_POLLS: u64 = 1 << 10;

impl<S: ChunkSink> Encoder<S> {
    /// Publishes the exit of a poll that found nothing. In a run of such polls, each signature is written twice and
    /// after that only counted.
    #[inline(always)]
    pub fn exit_failed_poll(&mut self, call: OpenCall, now: Ticks) {
        let is_last_record = self.last_entry.end == self.used && self.used <= CAPACITY - worst_case_length(0);
        let Some(slot) = call.slot_in(self.header.sequence).filter(|_| is_last_record) else {
            return self.exit_without_results(call, now);
        };
        let start = self.last_entry.start as u32;
        if start != self.poll_run.end {
            self.poll_run = start..start;
        }
        let signature = self.signatures.get(slot);
        let (counter_at, seen_in_run) = (signature.polled_at as usize, signature.polled_at > self.poll_run.start);
        if !(seen_in_run && signature.has_counter && self.count_poll(counter_at, now)) {
            self.write_failed_poll(call, slot, seen_in_run, now);
        }
        self.poll_run.end = self.used as u32;
    }

    /// Whether the last record is that of a poll that found nothing.
    pub fn is_after_failed_poll(&self) -> bool {
        !self.poll_run.is_empty() && self.poll_run.end as usize == self.used
    }

    #[inline(never)]
    fn exit_without_results(&mut self, call: OpenCall, now: Ticks) {
        self.exit(call, &[], now);
    }

    /// Adds the poll to the counter at `at` and takes its entry back. False if the counter is full.
    #[inline(always)]
    fn count_poll(&mut self, at: usize, now: Ticks) -> bool {
        let (words, _) = self.buffer.records()[at..at + 24].as_chunks();
        let [first_entry, counter, busy] = [0, 1, 2].map(|index| u64::from_le_bytes(words[index]));
        // The end lies after this entry, which tells a reader that finds both that the entry is already counted.
        let (entry, end) = (self.clock, now.max(self.clock.plus(Ticks(1))));
        let (count, span) = ((counter & ((1 << POLL_COUNT_BITS) - 1)) + 1, end.since(Ticks(first_entry)).0);
        if count >> POLL_COUNT_BITS != 0 || span >> (64 - POLL_COUNT_BITS) != 0 {
            return false;
        }
        self.buffer.republish(at + 8, span << POLL_COUNT_BITS | count);
        self.buffer.republish(at + 16, busy + end.since(entry).0);
        self.publish(self.last_entry.start);
        self.clock = self.last_entry.clock_before;
        self.last_poll_end = end;
        if count.is_multiple_of(MANY_POLLS) {
            self.sink.note_many_polls(at);
        }
        true
    }

    /// A lone failed poll is an ordinary call, which is shorter than a counter.
    #[inline(never)]
    fn write_failed_poll(&mut self, call: OpenCall, slot: u16, seen_in_run: bool, now: Ticks) {
        let busy = now.since(self.clock).0;
        let has_counter = seen_in_run && busy >> (64 - POLL_COUNT_BITS) == 0;
        let mut polled_at = self.used;
        if has_counter {
            let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
            out.byte(kind::POLLS);
            while !out.at.is_multiple_of(8) {
                out.byte(0);
            }
            polled_at = out.at;
            for word in [self.clock.0, busy << POLL_COUNT_BITS | 1, busy] {
                out.word(word);
            }
            let used = out.at;
            self.publish(used);
            self.last_poll_end = now;
        } else {
            self.exit_without_results(call, now);
        }
        let signature = self.signatures.get_mut(slot);
        (signature.polled_at, signature.has_counter) = (polled_at as u32, has_counter);
    }
}
