//! Hands what the search for waits has settled to the model's writer. That has its own thread, so that the replay can go on.

use std::{
    io,
    sync::mpsc::{Receiver, Sender, channel},
    thread::{self, JoinHandle},
};

use super::{
    Edge, Network,
    events::Events,
    writer::{Batch, Writer},
};
use crate::{
    job::Nanos,
    waits::{LocationIndex, Locations, RankStep, Segment, Wait, WaitSink},
};

/// A replay has at most one, since it takes the edges.
pub(crate) struct ModelLog<'a> {
    locations: &'a Locations,
    /// One batch is filled while the other is written.
    batch: Batch,
    full: Sender<Batch>,
    empty: Receiver<Batch>,
    writer: io::Result<JoinHandle<io::Result<(Events, Network)>>>,
    step_ends: Vec<(Nanos, LocationIndex)>,
}

impl<'a> ModelLog<'a> {
    pub(crate) fn new(locations: &'a Locations) -> Self {
        let ((full, to_write), (written, empty), mut writer) = (channel(), channel(), Writer::new(locations));
        let write = move || {
            let _ = written.send(Batch::default());
            for mut batch in to_write {
                writer.add(&mut batch)?;
                let _ = written.send(batch);
            }
            writer.finish()
        };
        let (writer, (batch, step_ends)) = (thread::Builder::new().spawn(write), Default::default());
        Self { locations, batch, full, empty, writer, step_ends }
    }

    pub(super) fn finish(self) -> io::Result<(&'a Locations, Events, Network)> {
        drop(self.full);
        let (events, network) = self.writer?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((self.locations, events, network))
    }
}

impl WaitSink for ModelLog<'_> {
    fn wants_edges(&self) -> bool {
        true
    }

    #[inline]
    fn segment(&mut self, segment: &Segment) {
        self.batch.segments.push(*segment);
    }

    fn wait(&mut self, _: &Wait) {}

    fn rank_step(&mut self, location: LocationIndex, step: &RankStep) {
        self.step_ends.push((step.span.end, location));
    }

    fn settled(&mut self, time: Nanos, edges: &mut Vec<Edge>) {
        self.batch.edges.extend(edges.extract_if(.., |it| it.interval.span.end <= time));
        self.batch.step_ends.extend(self.step_ends.extract_if(.., |it| it.0 <= time));
        // A writer that has failed takes and gives nothing. `finish` has its error.
        let _ = self.full.send(std::mem::take(&mut self.batch));
        self.batch = self.empty.recv().unwrap_or_default();
    }
}
