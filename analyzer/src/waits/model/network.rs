//! Fits the network's costs to the trace: how long after its source a need is met, by its route and its size.
//!
//! A call that waited for a message ends its flight and its handling after the send. One that came late takes only the handling.
//! So the difference is the flight, which a rank can hide by computing.

use borsh::{BorshDeserialize, BorshSerialize};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Route, events::Need};
use crate::{
    job::{Nanos, Span},
    waits::Histogram,
};

/// Where the trace does not show which sizes go by rendezvous. No runtime's limit is much higher.
const MAX_EAGER_BYTES: u64 = 64 << 10;
/// A send that was under way for this long before its receive was posted, and ended after that, has waited for it.
const MIN_BLOCKED_NS: u64 = 50_000;
/// A message of this size is mostly latency.
const SMALL_BYTES: f64 = 4096.0;
/// Noise only makes things slower.
const UNDISTURBED: f64 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Receive,
    Send,
    SynchronousSend,
    Collective,
    Signal,
    Progress,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub kind: Kind,
    rounds: u8,
    crosses_hosts: bool,
    size: u8,
}

pub(super) struct Class {
    pub key: Key,
    /// Of the intervals whose last need was of this class: from that need, where it came in the interval, and else from the beginning.
    after_source: Histogram<4>,
    after_beginning: Histogram<4>,
    bytes: f64,
    pub flight_ns: u64,
    /// How often it passes through the network that a prediction changes.
    pub hops: f64,
    /// The part of its cost that depends on the size, and how much of that is in the flight.
    pub ns_per_byte: f64,
    pub share_in_flight: f64,
}

/// What a message costs within a host or between hosts.
#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Link {
    pub between_hosts: bool,
    pub latency_ns: u64,
    /// `None` unless the trace has large messages.
    pub bytes_per_second: Option<u64>,
    /// Messages of this size and above are taken to go by rendezvous.
    pub rendezvous_bytes: u64,
}

pub(super) struct Network {
    has_several_hosts: bool,
    numbers: FxHashMap<Key, u32>,
    pub classes: Vec<Class>,
    /// Within a host and between hosts: the largest send that ended before its receive was posted, and the sizes that were blocked.
    eager_bytes: [u64; 2],
    blocked_bytes: [[u64; u64::BITS as usize + 1]; 2],
    rendezvous_bytes: [u64; 2],
}

impl Route {
    fn kind(self) -> Kind {
        match self {
            Self::Receive(_) => Kind::Receive,
            Self::Send(_, false) => Kind::Send,
            Self::Send(_, true) => Kind::SynchronousSend,
            Self::Collective(..) => Kind::Collective,
            Self::Signal => Kind::Signal,
            Self::Progress => Kind::Progress,
        }
    }

    pub(super) fn order(self) -> u8 {
        self.kind() as u8
    }
}

impl Class {
    fn count(&self) -> f64 {
        (self.after_source.count + self.after_beginning.count) as f64
    }

    /// Its mean size, and its whole cost.
    fn cost(&self) -> Option<(f64, f64)> {
        let cost_ns = self.after_source.quantile(UNDISTURBED).or(self.after_beginning.quantile(UNDISTURBED))?;
        Some((self.bytes / self.count(), cost_ns as f64))
    }
}

impl Network {
    pub(super) fn new(has_several_hosts: bool) -> Self {
        let (numbers, classes, eager_bytes, rendezvous_bytes) = Default::default();
        Self { has_several_hosts, numbers, classes, eager_bytes, blocked_bytes: [[u64::MAX; _]; 2], rendezvous_bytes }
    }

    /// `None` for a send that is known not to need its receive, which was posted at `source`.
    #[inline]
    pub(super) fn class_of(
        &mut self,
        route: Route,
        crosses_hosts: bool,
        bytes: u64,
        span: Span,
        source: Nanos,
    ) -> Option<u32> {
        let (size, link) = ((u64::BITS - bytes.leading_zeros()) as u8, usize::from(crosses_hosts));
        if let Route::Send(_, false) = route {
            let blocked = &mut self.blocked_bytes[link][usize::from(size)];
            if source > span.end {
                self.eager_bytes[link] = self.eager_bytes[link].max(bytes);
            } else if source.since(span.begin) > MIN_BLOCKED_NS.max(span.end.since(source) / 2) {
                *blocked = bytes.min(*blocked);
            }
            (bytes > self.eager_bytes[link]).then_some(())?;
        }
        let (rounds, crosses_hosts) =
            if let Route::Collective(rounds, it) = route { (rounds, it) } else { (1, crosses_hosts) };
        let key = Key { kind: route.kind(), rounds, crosses_hosts, size };
        Some(*self.numbers.entry(key).or_insert_with(|| {
            let (after_source, after_beginning, bytes, flight_ns, hops, ns_per_byte, share_in_flight) =
                Default::default();
            self.classes.push(Class {
                key,
                after_source,
                after_beginning,
                bytes,
                flight_ns,
                hops,
                ns_per_byte,
                share_in_flight,
            });
            self.classes.len() as u32 - 1
        }))
    }

    #[inline]
    pub(super) fn observe(&mut self, span: Span, needs: &[Need]) {
        // A receive says more of the network than the send beside it.
        let is_send = |it: &&Need| self.classes[it.class as usize].key.kind == Kind::Send;
        let Some(last) = needs.iter().max_by_key(|it| (!is_send(it), it.time)) else { return };
        let class = &mut self.classes[last.class as usize];
        class.bytes += last.bytes as f64;
        match last.time >= span.begin {
            true => class.after_source.add(span.end.since(last.time)),
            false => class.after_beginning.add(span.length()),
        }
    }

    /// The latency and the time for each byte, by a line through the smallest and the largest messages.
    fn line(&self, crosses_hosts: bool) -> Option<(f64, f64)> {
        let of_kind = |kind| {
            let on_link = self.classes.iter().filter(|it| it.key.kind == kind && it.key.crosses_hosts == crosses_hosts);
            let most = on_link.clone().map(Class::count).fold(0.0, f64::max);
            // A size that was sent once may have made the connection too.
            let usual = on_link.filter(|it| it.count() >= most.min(3.0));
            let costs = usual
                .filter_map(|it| it.cost().map(|(bytes, cost_ns)| (bytes, cost_ns / f64::from(it.key.rounds.max(1)))));
            let by_size =
                |one: &(f64, f64), other: &(f64, f64)| one.0.total_cmp(&other.0).then(one.1.total_cmp(&other.1));
            costs.clone().min_by(by_size).zip(costs.max_by(by_size))
        };
        let (small, large) = of_kind(Kind::Receive).or_else(|| of_kind(Kind::Collective))?;
        let slope = match () {
            () if large.0 < SMALL_BYTES => 0.0,
            () if large.0 > 2.0 * small.0 => ((large.1 - small.1) / (large.0 - small.0)).clamp(0.0, large.1 / large.0),
            () => large.1 / large.0,
        };
        Some(((small.1 - slope * small.0).max(0.0), slope))
    }

    pub(super) fn fit(&mut self) {
        let lines = [false, true].map(|crosses_hosts| self.line(crosses_hosts).unwrap_or_default());
        for class in &mut self.classes {
            let Key { kind, rounds, crosses_hosts, .. } = class.key;
            let [whole, handling] = [&class.after_source, &class.after_beginning].map(|it| it.quantile(UNDISTURBED));
            class.flight_ns = whole.zip(handling).map_or(0, |(whole, handling)| whole.saturating_sub(handling));
            if kind == Kind::Progress || self.has_several_hosts && !crosses_hosts {
                continue;
            }
            let (latency_ns, slope) = lines[usize::from(crosses_hosts)];
            let (bytes, cost_ns) = class.cost().unwrap_or_default();
            class.hops = rounds.into();
            class.ns_per_byte = match kind == Kind::Collective && bytes >= SMALL_BYTES {
                true => (cost_ns - class.hops * latency_ns).max(0.0) / bytes,
                false => slope,
            };
            let in_flight_ns = (class.flight_ns as f64 - class.hops * latency_ns).max(0.0);
            let for_size_ns = bytes * class.ns_per_byte;
            class.share_in_flight = if for_size_ns > 0.0 { (in_flight_ns / for_size_ns).min(1.0) } else { 0.0 };
        }
        self.rendezvous_bytes = [0, 1].map(|link| {
            let blocked = self.blocked_bytes[link].into_iter().filter(|&bytes| bytes > self.eager_bytes[link]).min();
            blocked.unwrap_or(u64::MAX).min(MAX_EAGER_BYTES.max(self.eager_bytes[link]).saturating_add(1))
        });
    }

    #[inline]
    pub(super) fn is_rendezvous(&self, Key { kind, crosses_hosts, .. }: Key, bytes: u64) -> bool {
        kind == Kind::SynchronousSend
            || matches!(kind, Kind::Send | Kind::Receive) && bytes >= self.rendezvous_bytes[usize::from(crosses_hosts)]
    }

    /// The class of each need that holds, and how long its flight took in the run.
    #[inline]
    pub(super) fn holding<'a>(
        &'a self,
        needs: &'a [Need],
        end: Nanos,
    ) -> impl Iterator<Item = (&'a Need, &'a Class, u64)> {
        let classed = needs.iter().map(|need| (need, &self.classes[need.class as usize]));
        let holding =
            classed.filter(|(need, class)| class.key.kind != Kind::Send || self.is_rendezvous(class.key, need.bytes));
        holding.map(move |(need, class)| (need, class, class.flight_ns.min(end.since(need.time))))
    }

    pub(super) fn links(&self) -> Vec<Link> {
        let link = |between_hosts| {
            let (latency_ns, slope) = self.line(between_hosts)?;
            Some(Link {
                between_hosts,
                latency_ns: latency_ns.round() as u64,
                bytes_per_second: (slope > 0.0).then(|| (1e9 / slope).round() as u64),
                rendezvous_bytes: self.rendezvous_bytes[usize::from(between_hosts)],
            })
        };
        [false, true].into_iter().filter_map(link).collect()
    }
}
