//! Which part of a running process's trace will read the same however the trace goes on.

use commtrace_format::{CallReader, Ticks};

use super::{ProcessTrace, process::Location};

impl ProcessTrace {
    /// When the location's last call began, and the first of those that may yet change: one that is open, or a failed poll
    /// that may be counted again.
    fn last_calls(&self, location: &Location) -> Option<(Ticks, Option<Ticks>)> {
        let piece = location.pieces.iter().rfind(|piece| piece.length() > 0).filter(|piece| !piece.is_digest())?;
        let (mut reader, mut last, mut polls) = (CallReader::default(), piece.header.start, None);
        reader.load(piece.header.start, piece.read().ok()?);
        while reader.advance().ok()? {
            let call = reader.call();
            let is_poll = self.functions.get(call.function).is_some_and(|layout| layout.is_failed_poll(&call));
            (last, polls) = (last.max(call.begin), polls.or(Some(call.begin)).filter(|_| is_poll));
        }
        let open = reader.spanning_calls().first().map(|call| call.begin);
        Some((last.max(open.unwrap_or(last)), polls.into_iter().chain(open).min()))
    }

    /// The calls that begin before it are final, they are not its last, and their samples have been written.
    pub fn settled_until(&self) -> Ticks {
        let (mut last, mut until) = (Ticks(0), Ticks(u64::MAX));
        for location in &self.locations {
            let Some((own_last, changing)) = self.last_calls(location) else { continue };
            let sampled =
                self.sample_blocks_of(location.id).last().map(|it| it.header.end).filter(|&end| end < own_last);
            (last, until) = (last.max(own_last), changing.into_iter().chain(sampled).fold(until, Ticks::min));
        }
        until.min(last)
    }
}
