//! Draws an arrow for each matched message.

use commtrace_format::Layer;

use super::{EventType, Label, Output, Selection, Sequence, Table, Track, Value};
use crate::{
    job::{Nanos, Rank},
    ops::End,
    replay::MessageSink,
};

/// A nested slice begins up to this much late, since Perfetto would put one that begins with its parent around it.
pub(crate) const MAX_DELAY_NS: i64 = 3;

pub(crate) fn flow_id(sender: Rank, serial: u64) -> u64 {
    u64::from(sender.0) << 40 | (serial + 1)
}

/// Ends each arrow on an instant inside the call that completed the receive. Perfetto draws an arrow from the slice that
/// began first, so one that ended on that call itself would be lost or reversed whenever the receiver was waiting.
pub(crate) struct Arrows<'a> {
    selection: &'a Selection,
    out: Sequence<'a>,
    /// For MPI and for UCX.
    labels: [Label; 2],
    keys: [u64; 4],
    count: u64,
}

impl<'a> Arrows<'a> {
    pub(crate) fn new(selection: &'a Selection, output: &'a Output) -> Self {
        let mut out = Sequence::new(output, 0);
        let keys = ["from", "to", "tag", "bytes"].map(|key| out.intern(Table::Key, key));
        let labels = [out.label("message", "message"), out.label("ucx_message", "UCX message")];
        Self { selection, labels, out, keys, count: 0 }
    }

    /// Gives their number.
    pub(crate) fn finish(mut self) -> u64 {
        self.out.flush();
        self.count
    }
}

impl MessageSink for Arrows<'_> {
    #[inline]
    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        if layer.enqueues() || !self.selection.shows(from, send.call) || !self.selection.shows(to, receive.call) {
            return;
        }
        self.count += 1;
        let is_ucx = layer.addresses_workers();
        let tag = if is_ucx { Value::Pointer(send.tag as u64) } else { Value::Int((send.tag as u32).into()) };
        let values = [Value::Int(from.0.into()), Value::Int(to.0.into()), tag, Value::Int(send.bytes as i64)];
        self.keys.into_iter().zip(values).for_each(|(key, value)| self.out.annotate(key, value));
        self.out.add_flow(flow_id(from, send.serial), true);
        // Just before the call's end, so that it nests whatever the order in the file, and always after the send. Each
        // has a nanosecond of its own, or Perfetto would nest them in each other.
        let earliest = receive.call.begin.0.max(send.call.begin.0 + if is_ucx { 1 + MAX_DELAY_NS } else { 1 });
        let time = Nanos((receive.call.end.0 - 1 - i64::from(receive.arrival)).max(earliest));
        let track = Track::Thread(receive.location).uuid(to);
        self.out.labelled(EventType::Instant, track, self.labels[usize::from(is_ucx)], time);
    }
}
