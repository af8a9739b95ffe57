//! Reads one rank's events, and shows them to its tracker.

use commtrace_format::Ticks;

use super::Supply;
use crate::{
    job::{Member, Nanos},
    ops::{Observer, Outgoing, Tracker},
    saved::Saved,
    trace::ProcessStream,
};

pub(super) struct Reader<'a, O> {
    pub member: &'a Member,
    pub stream: ProcessStream<'a>,
    pub tracker: Tracker<'a, O>,
    /// The time of the event that the stream is at; `None` at its end.
    pub next: Option<Nanos>,
}

impl<O> Saved for Reader<'_, O> {
    fn save(&self, out: &mut Vec<u8>) {
        self.stream.save(out);
        self.tracker.save(out);
    }

    fn restore(&mut self, input: &mut &[u8]) -> Option<()> {
        self.next = self.stream.restore(input)?.map(|ticks| self.member.clock.time(ticks));
        self.tracker.restore(input)
    }
}

impl<O: Observer> Reader<'_, O> {
    pub(super) fn begin(&mut self, outgoing: &mut Outgoing) {
        let first = self.stream.advance();
        self.arrive_at(first, outgoing);
    }

    #[inline]
    fn arrive_at(&mut self, event: Option<Ticks>, outgoing: &mut Outgoing) {
        self.next = event.map(|ticks| self.member.clock.time(ticks));
        if event.is_none() {
            self.tracker.end(outgoing);
        }
    }

    /// Returns the number of events read.
    pub(super) fn read_until(&mut self, horizon: Nanos, limit: usize, outgoing: &mut Outgoing) -> usize {
        let mut events = 0;
        while events < limit && self.next.is_some_and(|next| next <= horizon) {
            self.tracker.handle(self.stream.event(), outgoing);
            let next = self.stream.advance();
            self.arrive_at(next, outgoing);
            events += 1;
        }
        events
    }

    pub(super) fn supply(&self) -> Supply {
        match self.next {
            Some(_) if self.tracker.is_in_step() => Supply::Open,
            None if self.tracker.is_whole() => Supply::Whole,
            _ => Supply::Partial,
        }
    }
}
