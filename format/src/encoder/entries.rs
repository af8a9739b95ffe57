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

    /// Publishes the entry of a call that this chunk already has. The chunk must [have space](Self::has_space).
    #[inline(always)]
    pub fn enter_slot(&mut self, Slot(slot): Slot, may_fail_as_poll: bool, now: Ticks) -> OpenCall {
        let (clock_before, start) = (self.clock, self.used);
        let ticks = now.0.wrapping_sub(clock_before.0);
        if ticks < SHORT_ENTER_TICKS {
            self.put(short_entry(slot, ticks));
            self.clock = now;
        } else {
            self.enter_long(slot, now);
        }
        self.header.calls += 1;
        if may_fail_as_poll {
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
                self.put([a, b, c, d, 1, 0]);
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
        let ticks = self.advance_clock(now);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_long_enter(&mut out, slot, ticks);
        let used = out.at;
        self.publish(used);
    }

    #[cold]
    fn enter_oversized(&mut self, function: FunctionId, address: u64, args: &[u64], now: Ticks) -> OpenCall {
        self.start_clock(now);
        let (site, thread, ticks) = (self.sink.locate(function, address), self.thread, self.advance_clock(now));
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
