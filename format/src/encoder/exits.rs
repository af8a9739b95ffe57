//! Publishes the exits of calls, with their results.

use super::{ChunkSink, Encoder, OpenCall, Slot};
use crate::{
    Ticks,
    buffer::CAPACITY,
    record::{RecordWriter, SHORT_EXIT_TICKS, kind, worst_case_length},
};

impl<S: ChunkSink> Encoder<S> {
    /// Publishes a call's exit. Results that are left off the end read as zero.
    #[inline(always)]
    pub fn exit(&mut self, call: OpenCall, results: &[u64], now: Ticks) {
        let slot = call.slot_in(self.header.sequence);
        match slot.filter(|_| self.used < CAPACITY.saturating_sub(worst_case_length(results.len()))) {
            Some(slot) if self.signatures.has_results(slot, results) => self.exit_as_before(now),
            Some(slot) if self.signatures.has_space(results.len()) => self.exit_with_results(slot, results, now),
            _ => self.exit_apart(slot.is_some(), results, now),
        }
    }

    /// Changes whenever a call of this slot exits with other results than the one before.
    #[inline(always)]
    pub fn results_version(&self, slot: Slot) -> u32 {
        self.signatures.get(slot.0).results_version
    }

    #[inline(always)]
    fn exit_as_before(&mut self, now: Ticks) {
        if !self.exit_soon_as_before(now) {
            self.exit_long(now);
        }
    }

    /// Publishes the exit of the call that was just entered, with the results of its slot's last call. False if the call took
    /// too long for a short record.
    #[inline(always)]
    pub fn exit_soon_as_before(&mut self, now: Ticks) -> bool {
        let ticks = now.0.wrapping_sub(self.clock.0);
        let is_short = ticks < SHORT_EXIT_TICKS && self.used < CAPACITY - 2;
        if is_short {
            self.clock = now;
            self.put(self.used, ((ticks as u16) << 1 | 1).to_le_bytes());
        }
        is_short
    }

    /// Ends the innermost open call when its [`OpenCall`] is gone, as after a `longjmp`.
    #[cold]
    pub fn exit_abandoned(&mut self, results: &[u64], now: Ticks) {
        self.exit_apart(true, results, now);
    }

    #[cold]
    fn exit_long(&mut self, now: Ticks) {
        let ticks = self.advance_clock(now, true);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        out.byte(kind::LONG_EXIT);
        out.varint(ticks);
        let used = out.at;
        self.publish(used);
    }

    #[inline(always)]
    fn exit_with_results(&mut self, slot: u16, results: &[u64], now: Ticks) {
        let ticks = self.advance_clock(now, true);
        let base = &mut self.sites[self.signatures.get(slot).site as usize];
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_results(&mut out, ticks, results, self.signatures.words(base.results));
        base.results = self.signatures.set_results(slot, results);
        let used = out.at;
        self.publish(used);
    }

    /// Writes an exit in a later chunk than its entry, where it depends on nothing.
    #[cold]
    fn exit_apart(&mut self, entry_is_in_chunk: bool, results: &[u64], now: Ticks) {
        let length = worst_case_length(results.len());
        if entry_is_in_chunk || self.used + length > CAPACITY {
            self.seal();
        }
        let ticks = self.advance_clock(now, true);
        if length > CAPACITY {
            return self.append_own_chunk(results.len(), |out| write_results(out, ticks, results, &[]));
        }
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_results(&mut out, ticks, results, &[]);
        let used = out.at;
        self.publish(used);
    }
}

#[inline(always)]
fn write_results(out: &mut RecordWriter, ticks: u64, results: &[u64], base: &[u64]) {
    out.byte(kind::EXIT_WITH_RESULTS);
    out.varint(ticks);
    out.differences(results, base);
}
