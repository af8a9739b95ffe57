//! The blocks that hold a process's samples. Like chunks, they are read only when they are needed.

use commtrace_format::{LocationId, Samples, SamplesHeader};
use serde::{Deserialize, Serialize};

use super::{ProcessTrace, process::Body};

#[derive(Serialize, Deserialize)]
pub struct SampleBlock {
    pub header: SamplesHeader,
    pub body: Body,
}

impl ProcessTrace {
    /// In the order of their times.
    pub fn sample_blocks_of(&self, location: LocationId) -> &[SampleBlock] {
        let later = &self.sample_blocks[self.sample_blocks.partition_point(|it| it.header.location < location)..];
        &later[..later.partition_point(|it| it.header.location == location)]
    }
}

impl SampleBlock {
    /// One that is damaged costs no call, so the trace stays whole.
    pub fn read(&self) -> Option<Samples> {
        Samples::parse(&self.body.read().ok()?)
    }
}
