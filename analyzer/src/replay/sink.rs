//! The matched messages and collectives of a job, as a replay shows them to an analysis.

use commtrace_format::{Direction, Layer};

use crate::{
    job::Rank,
    ops::{Arrival, Channel, End, Rendezvous, tell_both, tell_some},
};

/// Watches a share of the job's messages.
pub(crate) trait MessageSink: Send {
    /// Without it, a replay does no matching.
    const WANTS_MESSAGES: bool = true;
    /// It wants collectives too, and no pairing that relies on the clocks.
    const ALIGNS_CLOCKS: bool = false;

    /// In a layer that only enqueues, the ends' times are those of the calls, which may come in either order.
    fn message(&mut self, _layer: Layer, _from: Rank, _to: Rank, _send: &End, _receive: &End) {}
    /// As [`Self::message`], where the receive was not seen to finish.
    fn unobserved(&mut self, _channel: Channel, _send: &End, _receive: &End) {}
    /// An end whose partner is not in the trace. Unless `is_certain`, it may be in a part that is missing.
    fn leftover(&mut self, _channel: Channel, _direction: Direction, _end: &End, _is_certain: bool) {}
    fn rendezvous(&mut self, _part: &Rendezvous) {}
    fn arrival(&mut self, _arrival: &Arrival) {}
}

impl MessageSink for () {
    const WANTS_MESSAGES: bool = false;
}

macro_rules! sink_methods {
    ($tell:ident) => {
        $tell! {
            message(layer: Layer, from: Rank, to: Rank, send: &End, receive: &End);
            unobserved(channel: Channel, send: &End, receive: &End);
            leftover(channel: Channel, direction: Direction, end: &End, is_certain: bool);
            rendezvous(part: &Rendezvous);
            arrival(arrival: &Arrival);
        }
    };
}

impl<A: MessageSink, B: MessageSink> MessageSink for (A, B) {
    const WANTS_MESSAGES: bool = A::WANTS_MESSAGES || B::WANTS_MESSAGES;
    const ALIGNS_CLOCKS: bool = A::ALIGNS_CLOCKS || B::ALIGNS_CLOCKS;

    sink_methods!(tell_both);
}

impl<S: MessageSink> MessageSink for Option<S> {
    const WANTS_MESSAGES: bool = S::WANTS_MESSAGES;
    const ALIGNS_CLOCKS: bool = S::ALIGNS_CLOCKS;

    sink_methods!(tell_some);
}
