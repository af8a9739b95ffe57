//! The time that a part of a replay shows anything about. A window needs only the parts whose extents it overlaps.

use commtrace_format::{Layer, LocationId};
use smart_default::SmartDefault;

use crate::{
    job::{Nanos, Rank, Span},
    ops::{CallView, End, Execution, Finished, Observer, Region, Step},
    replay::MessageSink,
    trace::Gap,
};

#[derive(SmartDefault)]
pub(crate) struct Extent(#[default(Span::EMPTY)] Span);

impl Extent {
    pub(crate) fn take(&mut self) -> Span {
        std::mem::take(self).0
    }

    /// What was not seen to end lasts until the end of the job.
    #[inline(always)]
    fn add(&mut self, span: Span, has_ended: bool) {
        self.0.extend(Span { end: if has_ended { span.end } else { Nanos(Nanos::LIMIT) }, ..span });
    }
}

impl Observer for Extent {
    #[inline(always)]
    fn call(&mut self, view: &CallView) {
        self.add(view.span, view.call.returned);
    }

    #[inline(always)]
    fn finished(&mut self, &Finished { posted, completed, .. }: &Finished) {
        self.add(Span { end: completed.unwrap_or(posted.end), ..posted }, true);
    }

    fn executed(&mut self, Execution { call, run, .. }: &Execution) {
        call.inspect(|call| self.add(call.span, true));
        run.inspect(|run| run.span.into_iter().for_each(|span| self.add(span, run.is_finished)));
    }

    fn step(&mut self, step: &Step) {
        self.add(step.span, true);
    }

    fn region(&mut self, region: &Region) {
        self.add(region.span, true);
    }

    fn gap(&mut self, _: LocationId, span: Span, _: &Gap) {
        self.add(span, true);
    }
}

impl MessageSink for Extent {
    /// An arrow is drawn only if its receive is.
    #[inline(always)]
    fn message(&mut self, _: Layer, _: Rank, _: Rank, _: &End, receive: &End) {
        self.add(receive.call, true);
    }
}
