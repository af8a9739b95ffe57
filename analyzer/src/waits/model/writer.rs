//! Puts the computing, the calls and the steps of all locations into one order, and notes what the network's fit needs.

use std::{io, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    Edge, Network, Route, Source,
    events::{Event, Events, From, Kind, Need},
};
use crate::{
    job::{Nanos, Rank, Span},
    waits::{BlockingInterval, LocationIndex, Locations, PlaceId, Segment, Shape},
};

/// At one time, computing comes first, since a call that ends then may need what followed it.
#[derive(Clone, Copy, strum::FromRepr)]
enum Item {
    Computing,
    Edge,
    InCall,
    StepEnd,
}

/// All that ends in one period, in no order.
#[derive(Default)]
pub(super) struct Batch {
    pub segments: Vec<Segment>,
    pub edges: Vec<Edge>,
    pub step_ends: Vec<(Nanos, LocationIndex)>,
}

pub(super) struct Writer {
    events: Events,
    network: Network,
    /// By location: its host, and the end of its last event.
    hosts: Vec<Rank>,
    until: Vec<Nanos>,
    joins: u64,
    event: Event,
    order: Vec<u128>,
}

/// One number, which sorts much faster than its parts. The lowest 32 bits are left for a place in the batch.
fn sort_key(end: Nanos, item: Item, location: LocationIndex) -> u128 {
    u128::from(end.0.abs_diff(i64::MIN)) << 64 | (item as u128) << 62 | u128::from(location.0) << 32
}

impl Writer {
    pub(super) fn new(locations: &Locations) -> Self {
        let hosts = (0..locations.count() as u32).map(|it| locations[LocationIndex(it)].host).collect();
        let (events, joins, event, order) = Default::default();
        let network = Network::new(locations.has_several_hosts());
        Self { events, network, hosts, until: locations.table(), joins, event, order }
    }

    pub(super) fn finish(mut self) -> io::Result<(Events, Network)> {
        self.events.end_block()?;
        self.network.fit();
        Ok((self.events, self.network))
    }

    /// With the needs that have been gathered. What overlaps an earlier event of the location is cut off.
    fn write(&mut self, kind: Kind, location: LocationIndex, place: PlaceId, span: Span) -> io::Result<()> {
        let until = &mut self.until[location.index()];
        let span = Span { begin: span.begin.max(*until).min(span.end), ..span };
        *until = span.end.max(*until);
        (self.event.kind, self.event.location, self.event.place, self.event.span) = (kind, location, place, span);
        let is_empty = kind != Kind::StepEnd && span.length() == 0 && self.event.needs.is_empty();
        if !is_empty {
            self.events.add(&self.event)?;
        }
        self.event.needs.clear();
        self.event.joins.clear();
        Ok(())
    }

    /// `is_last` says that no later edge has its collective.
    fn add_need(&mut self, Edge { interval, source, route, bytes }: &Edge, is_last: bool) {
        let ((time, location), end) = (source.last_for(interval.location), interval.span.end);
        let crosses_hosts = self.hosts[location.index()] != self.hosts[interval.location.index()];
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

    fn add_interval<'e>(&mut self, edges: impl Iterator<Item = (&'e Edge, bool)>) -> io::Result<()> {
        let mut whole = None::<BlockingInterval>;
        for (edge, is_last) in edges {
            if edge.interval.span.end >= self.until[edge.interval.location.index()] {
                self.add_need(edge, is_last);
                whole = whole.filter(|it| it.span.begin <= edge.interval.span.begin).or(Some(edge.interval));
            }
        }
        let Some(BlockingInterval { span, location, place, .. }) = whole.filter(|_| !self.event.needs.is_empty())
        else {
            return Ok(());
        };
        self.network.observe(span, &self.event.needs);
        self.write(Kind::Call, location, place, span)
    }

    /// It leaves the batch empty.
    pub(super) fn add(&mut self, Batch { segments, edges, step_ends }: &mut Batch) -> io::Result<()> {
        let mut order = std::mem::take(&mut self.order);
        let item = |it: &Segment| if it.is_in_call { Item::InCall } else { Item::Computing };
        order.extend(
            segments.iter().enumerate().map(|(at, it)| sort_key(it.span.end, item(it), it.location) | at as u128),
        );
        let intervals = edges.iter().map(|it| it.interval).enumerate();
        order.extend(intervals.map(|(at, it)| sort_key(it.span.end, Item::Edge, it.location) | at as u128));
        order.extend(step_ends.iter().enumerate().map(|(at, it)| sort_key(it.0, Item::StepEnd, it.1) | at as u128));
        order.sort_unstable();
        // Each copy of a collective is in an edge, of this batch or of a later one.
        let mut uses = FxHashMap::<_, usize>::default();
        let mut is_last = |edge: &Edge| {
            let Source::Join(join) = &edge.source else { return false };
            let count = uses.entry(Arc::as_ptr(join)).or_default();
            *count += 1;
            *count == Arc::strong_count(join)
        };
        let mut of_interval = Vec::new();
        for group in order.chunk_by(|one, other| one >> 32 == other >> 32) {
            let place_of = |&key: &u128| key as u32 as usize;
            match Item::from_repr((group[0] >> 62) as usize & 3) {
                Some(Item::StepEnd) => {
                    let (end, location) = step_ends[place_of(&group[0])];
                    self.write(Kind::StepEnd, location, PlaceId(0), Span { begin: end, end })?;
                }
                Some(Item::Edge) => {
                    // The shards' order must not show.
                    let own = group.iter().map(|key| &edges[place_of(key)]);
                    of_interval.extend(
                        own.map(|it| ((it.source.last_for(it.interval.location), it.bytes, it.route.order()), it)),
                    );
                    of_interval.sort_unstable_by_key(|it| it.0);
                    self.add_interval(of_interval.drain(..).map(|(_, edge)| (edge, is_last(edge))))?;
                }
                _ => {
                    let Segment { span, location, place, is_in_call } = segments[place_of(&group[0])];
                    self.write(if is_in_call { Kind::Call } else { Kind::Computing }, location, place, span)?;
                }
            }
        }
        order.clear();
        self.order = order;
        segments.clear();
        edges.clear();
        step_ends.clear();
        Ok(())
    }
}
