//! One location's events on their way into the archive: nested, in the order of their times, and cut to the window.

use super::{Output, archive::Event, definitions::Location};
use crate::job::{Nanos, Span};

const BATCH: usize = 1 << 14;

pub(super) struct Track<'a> {
    output: &'a Output,
    window: Span,
    location: Location,
    pub last: Nanos,
    batch: Vec<(u64, Event)>,
    /// The open regions with their begins, and how many have been entered. One is entered only when it turns out to
    /// reach into the window.
    regions: Vec<(u32, Nanos)>,
    entered: usize,
    /// A call is shown after those inside it, which wait here with their depths.
    nested: Vec<(u32, Nanos, Event)>,
    pub bytes: [u64; 2],
}

impl<'a> Track<'a> {
    pub(super) fn new(output: &'a Output, window: Span, location: Location) -> Self {
        let (batch, regions, nested) = <_>::default();
        Self { output, window, location, last: window.begin, batch, regions, entered: 0, nested, bytes: [0; 2] }
    }

    fn append(&mut self, time: Nanos, event: Event) {
        self.last = self.last.max(time.min(self.window.end));
        self.batch.push((self.last.0 as u64, event));
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    pub(super) fn push(&mut self, time: Nanos, event: Event) {
        while let Some(&(region, begin)) = self.regions.get(self.entered) {
            self.entered += 1;
            self.append(begin, Event::Enter(region));
        }
        self.append(time, event);
    }

    /// All events of one call, of which the first `opening` are at its begin and the others at its end.
    pub(super) fn call(&mut self, depth: u32, span: Span, events: &[Event], opening: usize) {
        let timed = |(index, &event)| (depth, if index < opening { span.begin } else { span.end }, event);
        let mut own = events.iter().enumerate().map(timed);
        if depth == 0 && self.nested.is_empty() {
            return own.for_each(|(_, time, event)| self.push(time, event));
        }
        let inside = self.nested.iter().rev().take_while(|it| it.0 > depth && it.1 >= span.begin).count();
        let at = self.nested.len() - inside;
        self.nested.splice(at..at, own.by_ref().take(opening));
        self.nested.extend(own);
        if depth == 0 {
            self.release_nested();
        }
    }

    fn release_nested(&mut self) {
        std::mem::take(&mut self.nested).into_iter().for_each(|(_, time, event)| self.push(time, event));
    }

    pub(super) fn open_region(&mut self, region: u32, begin: Nanos) {
        self.regions.push((region, begin));
    }

    pub(super) fn close_region(&mut self, end: Nanos) {
        let Some(&(region, begin)) = self.regions.last() else { return };
        if self.entered == self.regions.len() || (Span { begin, end }).overlaps(self.window) {
            self.push(end, Event::Leave(region));
        }
        self.regions.pop();
        self.entered = self.entered.min(self.regions.len());
    }

    fn flush(&mut self) {
        self.output.with_archive(|archive| archive.write(self.location.id, &self.batch));
        self.location.events += self.batch.len() as u64;
        self.batch.clear();
    }

    pub(super) fn finish(mut self, end: Nanos) {
        self.release_nested();
        (0..self.regions.len()).for_each(|_| self.close_region(end));
        self.flush();
        self.output.with_archive(|archive| archive.close_location(self.location.id));
        self.output.definitions().locations.push(self.location);
    }
}
