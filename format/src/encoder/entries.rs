//! Publishes the entries of calls, and marks.

use super::{
    ChunkSink, Encoder, LastEntry, OpenCall, Slot,
    signatures::{write_signature, write_site},
    write_thread,
};
use crate::{
    FunctionId, Ticks,
    record::{RecordWriter, SHORT_ENTER_TICKS, SLOT_BITS, kind},
};

impl<S: ChunkSink> Encoder<S> {
    /// Publishes a call's entry. The clock is read last, so that our own work is not charged to the call.
    #[inline(always)]
    pub fn enter(&mut self, function: FunctionId, address: u64, args: &[u64], now: impl FnOnce() -> Ticks) -> OpenCall {
        self.enter_noting_repeat(function, address, args, |_| {}, now)
    }

    /// As [`Self::enter`], and gives `on_repeat` the slot if the chunk already has such a call.
    #[inline(always)]
    pub fn enter_noting_repeat(
        &mut self,
        function: FunctionId,
        address: u64,
        args: &[u64],
        on_repeat: impl FnOnce(Slot),
        now: impl FnOnce() -> Ticks,
    ) -> OpenCall {
        let slot = match self.signatures.find(function, address, args) {
            Ok(slot) if self.has_space() => {
                on_repeat(Slot(slot));
                slot
            }
            found => match self.define(found.err(), function, address, args) {
                Some(slot) => slot,
                None => return self.enter_oversized(function, address, args, now()),
            },
        };
        self.enter_slot(Slot(slot), true, now())
    }

    /// Publishes the entry of a call that this chunk already has. The chunk should [have space](Self::has_space).
    #[inline(always)]
    pub fn enter_slot(&mut self, Slot(slot): Slot, may_fail_as_poll: bool, now: Ticks) -> OpenCall {
        self.enter_slot_soon(Slot(slot), may_fail_as_poll, now).unwrap_or_else(|| {
            let (clock_before, start) = (self.clock, self.used);
            self.enter_long(slot, now);
            self.count_entry(slot, may_fail_as_poll.then_some((start, clock_before)))
        })
    }

    /// As [`Self::enter_slot`], if the chunk has space and the last record was a short time ago. It calls nothing.
    #[inline(always)]
    pub fn enter_slot_soon(&mut self, Slot(slot): Slot, may_fail_as_poll: bool, now: Ticks) -> Option<OpenCall> {
        let start = Some(self.used).filter(|_| self.has_space())?;
        let clock_before = self.clock;
        let ticks = Some(now.0.wrapping_sub(clock_before.0)).filter(|&ticks| ticks < SHORT_ENTER_TICKS)?;
        self.clock = now;
        self.put(start, short_entry(slot, ticks));
        Some(self.count_entry(slot, may_fail_as_poll.then_some((start, clock_before))))
    }

    /// For a call that may be a failed poll, `before` has the length of the records and the clock before its entry.
    #[inline(always)]
    fn count_entry(&mut self, slot: u16, before: Option<(usize, Ticks)>) -> OpenCall {
        self.header.calls += 1;
        if let Some((start, clock_before)) = before {
            self.last_entry = LastEntry { start, end: self.used, clock_before };
        }
        OpenCall::new(self.header.sequence, slot)
    }

    /// Takes the call that was just entered out of the chunk's count, which is of the program's own calls.
    #[inline(always)]
    pub fn disown(&mut self) {
        self.header.calls = self.header.calls.saturating_sub(1);
    }

    /// Writes a record of no duration that is no call, such as the start of a region.
    #[inline(always)]
    pub fn mark(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) {
        let ticks = now.0.wrapping_sub(self.clock.0);
        match self.signatures.find(function, address, args) {
            // An entry, and an exit no tick later.
            Ok(slot) if self.has_space() && ticks < SHORT_ENTER_TICKS => {
                let [a, b, c, d] = short_entry(slot, ticks);
                self.put(self.used, [a, b, c, d, 1, 0]);
                self.clock = now;
            }
            _ => self.mark_anew(function, address, args, now),
        }
    }

    #[inline(never)]
    fn mark_anew(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) {
        let call = self.enter(function, address, args, || now);
        self.disown();
        self.exit(call, &[], now);
    }

    #[cold]
    fn enter_long(&mut self, slot: u16, now: Ticks) {
        self.start_clock(now);
        let ticks = self.advance_clock(now, false);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_long_enter(&mut out, slot, ticks);
        let used = out.at;
        self.publish(used);
    }

    #[cold]
    fn enter_oversized(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) -> OpenCall {
        self.start_clock(now);
        let (site, thread, ticks) = (self.sink.locate(function, address), self.thread, self.advance_clock(now, false));
        let sequence = self.header.sequence;
        self.header.calls += 1;
        self.append_own_chunk(args.len(), |out| {
            write_thread(out, thread);
            write_site(out, function, site);
            write_signature(out, 0, args, &[]);
            write_long_enter(out, 0, ticks);
        });
        OpenCall::new(sequence, 0)
    }
}

#[inline(always)]
fn short_entry(slot: u16, ticks: u64) -> [u8; 4] {
    ((ticks as u32) << (2 + SLOT_BITS) | u32::from(slot) << 2 | 0b10).to_le_bytes()
}

fn write_long_enter(out: &mut RecordWriter, slot: u16, ticks: u64) {
    out.byte(kind::LONG_ENTER);
    out.varint(slot.into());
    out.varint(ticks);
}
