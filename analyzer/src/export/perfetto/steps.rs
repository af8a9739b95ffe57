//! Draws the job's steps as a track.

use super::{Output, Selection, Sequence, tracks};
use crate::{
    job::Span,
    waits::{Step, Wait, WaitSink},
};

pub(crate) struct StepTrack<'a> {
    out: Sequence<'a>,
    window: Span,
    shortest_ns: u64,
    /// Short steps in a row become one slice. These are the first and the last number of the next, and its time.
    pending: Option<([u64; 2], Span)>,
    is_declared: bool,
}

impl<'a> StepTrack<'a> {
    pub(crate) fn new(&Selection { window, max_steps, .. }: &Selection, output: &'a Output) -> Self {
        let shortest_ns = window.length().checked_div(max_steps).unwrap_or(u64::MAX);
        Self { out: Sequence::new(output, 0), window, shortest_ns, pending: None, is_declared: false }
    }

    fn write_pending(&mut self) {
        let Some(([first, last], span)) = self.pending.take() else { return };
        (!std::mem::replace(&mut self.is_declared, true)).then(|| self.out.declare(tracks::steps()));
        let label = self.out.label("step", if first == last { "Step" } else { "short steps" });
        self.out.annotate_number("step", first as _);
        (first != last).then(|| self.out.annotate_number("last_step", last as _));
        self.out.slice(tracks::STEPS, label, span.begin, span.end);
    }

    pub(crate) fn finish(mut self) {
        self.write_pending();
        self.out.flush();
    }
}

impl WaitSink for StepTrack<'_> {
    fn wants_segments(&self) -> bool {
        false
    }

    fn wait(&mut self, _: &Wait) {}

    fn job_step(&mut self, &Step { number, span, .. }: &Step) {
        let span = Span { begin: span.begin.max(self.window.begin), end: span.end.min(self.window.end) };
        match &mut self.pending {
            _ if span.begin >= span.end => {}
            Some(([_, last], joined)) if span.length() < self.shortest_ns => (*last, joined.end) = (number, span.end),
            _ => {
                self.write_pending();
                self.pending = Some(([number; 2], span));
                (span.length() >= self.shortest_ns).then(|| self.write_pending());
            }
        }
    }
}
