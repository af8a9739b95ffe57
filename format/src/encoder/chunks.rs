//! Ends one chunk and starts the next.

use super::{ChunkSink, Encoder, LastEntry};
use crate::{
    ChunkHeader, Ticks,
    record::{RecordWriter, worst_case_length},
};

impl<S: ChunkSink> Encoder<S> {
    pub fn is_paused(&self) -> bool {
        self.header.paused
    }

    /// Ends the chunk, and marks the following ones as paused or not.
    pub fn set_paused(&mut self, paused: bool, now: Ticks) {
        self.seal();
        self.clock = self.clock.max(now);
        self.header = ChunkHeader { paused, start: self.clock, ..self.header };
        self.buffer.restart(&self.header);
    }

    /// Hands the buffer's records to the sink as a chunk.
    #[cold]
    pub fn seal(&mut self) {
        if self.used > 0 {
            self.finish_header();
            self.sink.append(&self.header, &self.buffer.records()[..self.used]);
            self.start_next_chunk();
        }
    }

    fn finish_header(&mut self) {
        self.clock = self.clock.max(self.last_poll_end);
        self.header.end = self.clock;
        self.header.sample = self.sink.sample_clock();
    }

    fn start_next_chunk(&mut self) {
        let ChunkHeader { next_sequence, calls_before, calls, .. } = self.header;
        self.header = ChunkHeader {
            sequence: next_sequence,
            next_sequence: next_sequence + 1,
            calls_before: calls_before + calls,
            calls: 0,
            start: self.clock,
            ..self.header
        };
        self.buffer.restart(&self.header);
        self.used = 0;
        (self.poll_run, self.last_entry) = (0..0, LastEntry::default());
        self.signatures.clear();
        self.site_numbers.clear();
        self.sites.clear();
    }

    /// Sends a record that is larger than the buffer, which must be empty, straight to the sink.
    pub(super) fn append_own_chunk(&mut self, words: usize, write: impl FnOnce(&mut RecordWriter)) {
        // Unlike a failed allocation, a panic can be caught.
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(worst_case_length(words)).expect("no memory");
        bytes.resize(worst_case_length(words), 0);
        let mut out = RecordWriter { bytes: &mut bytes, at: 0 };
        write(&mut out);
        let length = out.at;
        self.finish_header();
        self.sink.append(&self.header, &bytes[..length]);
        self.start_next_chunk();
    }
}
