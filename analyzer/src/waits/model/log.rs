//! Puts the computing, the calls and the steps of all locations into one order, and notes what the network's fit needs.

use std::{io, sync::Arc};

use rayon::prelude::*;

use super::{
    Edge, Network, Route, Source,
    events::{Event, Events, From, Kind, Need},
};
use crate::{
    job::{Nanos, Span},
    waits::{BlockingInterval, LocationIndex, Locations, PlaceId, RankStep, Segment, Shape, Wait, WaitSink},
};

/// At one time, computing comes first, since a call that ends then may need what followed it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Computing,
    Edge,
    InCall,
    StepEnd,
}

pub(crate) struct ModelLog<'a> {
    locations: &'a Locations,
    /// The first error ends the log.
    events: io::Result<Events>,
    network: Network,
    segments: Vec<Segment>,
    step_ends: Vec<(Nanos, LocationIndex)>,
    /// By location, the end of its last event.
    until: Vec<Nanos>,
    joins: u64,
    event: Event,
}

impl<'a> ModelLog<'a> {
    pub(crate) fn new(locations: &'a Locations) -> Self {
        let (segments, step_ends, event) = Default::default();
        let (events, network) = (Ok(Events::default()), Network::new(locations.has_several_hosts()));
        Self { locations, events, network, segments, step_ends, until: locations.table(), joins: 0, event }
    }

    pub(super) fn finish(mut self) -> io::Result<(&'a Locations, Events, Network)> {
        let mut events = self.events?;
        events.end_block()?;
        self.network.fit();
        Ok((self.locations, events, self.network))
    }

    /// With the needs that have been gathered. What overlaps an earlier event of the location is cut off.
    fn write(&mut self, kind: Kind, location: LocationIndex, place: PlaceId, span: Span) {
        let until = &mut self.until[location.index()];
        let span = Span { begin: span.begin.max(*until).min(span.end), ..span };
        *until = span.end.max(*until);
        (self.event.kind, self.event.location, self.event.place, self.event.span) = (kind, location, place, span);
        let is_empty = kind != Kind::StepEnd && span.length() == 0 && self.event.needs.is_empty();
        if !is_empty && let Ok(Err(error)) = self.events.as_mut().map(|events| events.add(&self.event)) {
            self.events = Err(error);
        }
        self.event.needs.clear();
        self.event.joins.clear();
    }

    /// `is_last` says that no later edge has its collective.
    fn add_need(&mut self, Edge { interval, source, route, bytes }: &Edge, is_last: bool) {
        let ((time, location), end) = (source.last_for(interval.location), interval.span.end);
        let crosses_hosts = self.locations[location].host != self.locations[interval.location].host;
        // Such an interval is computing, unless it was found to be a wait.
        let counts = interval.shape != Shape::Assumed || matches!(route, Route::Signal);
        let class = counts.then(|| self.network.class_of(*route, crosses_hosts, *bytes, interval.span, time)).flatten();
        let Some(class) = class.filter(|_| time <= end && location != interval.location) else { return };
        let from = match source {
            Source::Call(..) => From::Call(location),
            Source::Join(join) => From::Join(
                *join.number.get_or_init(|| {
                    self.joins += 1;
                    self.event.joins.push((self.joins, join.members.clone()));
                    self.joins
                }),
                is_last,
            ),
        };
        let posted = if let Route::Receive(posted) | Route::Send(posted, _) = route { *posted } else { end };
        self.event.needs.push(Need { class, from, time, posted, bytes: *bytes });
    }

    fn add_interval<'e>(&mut self, edges: impl Iterator<Item = (&'e Edge, bool)>) {
        let mut whole = None::<BlockingInterval>;
        for (edge, is_last) in
            edges.filter(|(it, _)| it.interval.span.end >= self.until[it.interval.location.index()]).collect::<Vec<_>>()
        {
            self.add_need(edge, is_last);
            whole = whole.filter(|it| it.span.begin <= edge.interval.span.begin).or(Some(edge.interval));
        }
        if let Some(BlockingInterval { span, location, place, .. }) = whole.filter(|_| !self.event.needs.is_empty()) {
            self.network.observe(span, &self.event.needs);
            self.write(Kind::Call, location, place, span);
        }
    }
}

impl WaitSink for ModelLog<'_> {
    fn wants_edges(&self) -> bool {
        true
    }

    #[inline]
    fn segment(&mut self, segment: &Segment) {
        self.segments.push(*segment);
    }

    fn wait(&mut self, _: &Wait) {}

    fn rank_step(&mut self, location: LocationIndex, step: &RankStep) {
        self.step_ends.push((step.span.end, location));
    }

    fn settled(&mut self, time: Nanos, edges: &[Edge]) {
        let segments = std::mem::take(&mut self.segments);
        let of_segment =
            |it: &Segment| (it.span.end, if it.is_in_call { Item::InCall } else { Item::Computing }, it.location);
        let of_edges = edges.iter().map(|it| (it.interval.span.end, Item::Edge, it.interval.location));
        let of_steps =
            self.step_ends.extract_if(.., |it| it.0 <= time).map(|(time, location)| (time, Item::StepEnd, location));
        let mut order = Vec::from_iter(
            segments.iter().map(of_segment).zip(0u32..).chain(of_edges.zip(0..)).chain(of_steps.zip(0..)),
        );
        order.par_sort_unstable();
        // Each copy of a collective is in an edge: here, among those that are still pending, or in the log of another sink.
        let mut uses = rustc_hash::FxHashMap::<_, usize>::default();
        let mut is_last = |edge: &Edge| {
            let Source::Join(join) = &edge.source else { return false };
            let count = uses.entry(Arc::as_ptr(join)).or_default();
            *count += 1;
            *count == Arc::strong_count(join)
        };
        for group in order.chunk_by_mut(|one, other| one.0 == other.0) {
            let ((end, item, location), index) = group[0];
            match item {
                Item::StepEnd => self.write(Kind::StepEnd, location, PlaceId(0), Span { begin: end, end }),
                Item::Edge => {
                    // The shards' order must not show.
                    group.sort_unstable_by_key(|it| {
                        let edge = &edges[it.1 as usize];
                        (edge.source.last_for(location), edge.bytes, edge.route.order())
                    });
                    self.add_interval(group.iter().map(|it| &edges[it.1 as usize]).map(|edge| (edge, is_last(edge))));
                }
                Item::Computing | Item::InCall => {
                    let Segment { span, place, is_in_call, .. } = segments[index as usize];
                    self.write(if is_in_call { Kind::Call } else { Kind::Computing }, location, place, span);
                }
            }
        }
    }
}
