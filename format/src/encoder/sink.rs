//! What takes an encoder's finished chunks.

use crate::{ChunkHeader, ClockSample, FunctionId, ModuleId, Site, Ticks};

/// Where a thread was between two of its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntervalKind {
    BetweenCalls,
    InCall,
    /// In a run of failed polls that are only counted. The interval begins with the run.
    Polling,
}

/// Where an encoder's chunks go.
pub trait ChunkSink {
    /// Called once per chunk for each call site, before a call from there is published.
    fn locate(&mut self, function: FunctionId, address: u64) -> Site;

    /// Takes a finished chunk. The buffer is reused when this returns.
    fn append(&mut self, header: &ChunkHeader, records: &[u8]);

    fn sample_clock(&mut self) -> Option<ClockSample>;

    /// Called before a record that comes [`MEASURED_INTERVAL`](crate::MEASURED_INTERVAL) or more after the last.
    fn end_long_interval(&mut self, _interval: std::ops::Range<Ticks>, _kind: IntervalKind) {}

    /// Called each time that a poll has failed another [`MANY_POLLS`](crate::MANY_POLLS) times in a row. The number tells a
    /// loop's polls apart.
    fn note_many_polls(&mut self, _poll: usize) {}
}

/// Collects chunks in memory, with each address as its own site.
#[derive(Default)]
pub struct MemorySink {
    pub chunks: Vec<(ChunkHeader, Vec<u8>)>,
}

impl ChunkSink for MemorySink {
    fn locate(&mut self, _: FunctionId, address: u64) -> Site {
        Site { module: ModuleId::UNKNOWN, offset: address }
    }

    fn append(&mut self, header: &ChunkHeader, records: &[u8]) {
        self.chunks.push((*header, records.to_vec()));
    }

    fn sample_clock(&mut self) -> Option<ClockSample> {
        None
    }
}
