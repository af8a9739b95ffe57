//! Two observers, or two sinks, that watch one replay.

use commtrace_format::{Call, Direction, Layer, LocationId, Posting};

use super::{
    events::{Arrival, Channel, End, Rendezvous},
    gpu::{Enqueue, Execution, Step, Work},
    observer::{Access, CallState, CallView, Finished, MessageSink, Observer, Poster, Region},
};
use crate::{
    job::{Nanos, Rank, Span},
    trace::Gap,
};

macro_rules! tell_both {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $method(&mut self, $($argument: $type),*) {
            self.0.$method($($argument),*);
            self.1.$method($($argument),*);
        }
    )*};
}

/// The notes are the second's.
impl<A: Observer, B: Observer> Observer for (A, B) {
    const WANTS_ALL_GROUPS: bool = A::WANTS_ALL_GROUPS || B::WANTS_ALL_GROUPS;

    #[inline(always)]
    fn posted(&mut self, by: &Poster, serial: u64, posting: &Posting) -> u32 {
        self.0.posted(by, serial, posting);
        self.1.posted(by, serial, posting)
    }

    fn adopted(&mut self, by: &Poster) -> u32 {
        self.0.adopted(by);
        self.1.adopted(by)
    }

    tell_both! {
        call(call: &CallView);
        unknown_call(call: &Call);
        assumed_size();
        declared(mark: &CallView);
        noticed(mark: &CallView);
        posted_send(layer: Layer, time: Nanos, bytes: u64);
        access(access: &Access);
        finished(operations: &Finished);
        enqueued(work: &Work, call: &Enqueue);
        executed(execution: &Execution);
        step(step: &Step);
        region_begins(location: LocationId, name: &str);
        region(region: &Region);
        gap(location: LocationId, span: Span, gap: &Gap);
        end(state: &CallState);
    }
}

impl<A: MessageSink, B: MessageSink> MessageSink for (A, B) {
    const WANTS_MESSAGES: bool = A::WANTS_MESSAGES || B::WANTS_MESSAGES;
    const ALIGNS_CLOCKS: bool = A::ALIGNS_CLOCKS || B::ALIGNS_CLOCKS;

    tell_both! {
        message(layer: Layer, from: Rank, to: Rank, send: &End, receive: &End);
        unobserved(channel: Channel, send: &End, receive: &End);
        leftover(channel: Channel, direction: Direction, end: &End, is_certain: bool);
        rendezvous(part: &Rendezvous);
        arrival(arrival: &Arrival);
    }
}
