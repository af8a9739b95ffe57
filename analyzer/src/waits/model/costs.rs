//! Fits how long a call takes once all that it needs has arrived, by its place and its size.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Model, Network,
    events::{Event, Kind},
};
use crate::waits::{Histogram, LocationIndex, PlaceId};

/// A call that takes so many times the usual and so much more was disturbed, which no fit explains. It keeps its own time.
const DISTURBED_FACTOR: u64 = 4;
const DISTURBED_NS: u64 = 20_000;

type Times = Histogram<4>;
/// The place, the number of bits of the bytes, and whether the call had to wait.
type Key = (PlaceId, u8, bool);

#[derive(Default)]
pub(super) struct Costs {
    /// Each with the highest class of times that is not disturbed, and the mean up to that.
    handling: FxHashMap<Key, (usize, f64)>,
    /// The locations whose computing is compared: those that stand for a rank, and make steps if any does.
    pub peers: Vec<LocationIndex>,
    pub has_steps: bool,
    /// The places that all of them come to.
    pub common_places: FxHashSet<PlaceId>,
}

/// A call's key, and its time after all that it needs had arrived.
#[inline]
fn measure(network: &Network, event: &Event) -> (Key, u64) {
    let (mut ready, mut bytes) = (event.span.begin, 0u64);
    for (need, _, flight_ns) in network.holding(&event.needs, event.span.end) {
        (ready, bytes) = (ready.max(need.time.plus(flight_ns)), bytes.saturating_add(need.bytes));
    }
    ((event.place, (u64::BITS - bytes.leading_zeros()) as u8, ready > event.span.begin), event.span.end.since(ready))
}

impl Costs {
    pub(super) fn fit(model: &Model) -> io::Result<Self> {
        let (mut times, mut visited) = (FxHashMap::<Key, Times>::default(), FxHashSet::default());
        let (mut makes_steps, mut cursor) = (model.locations.table::<bool>(), model.events.cursor());
        while let Some(event) = cursor.next()? {
            if event.kind == Kind::StepEnd {
                makes_steps[event.location.index()] = true;
                continue;
            }
            visited.insert((event.location, event.place));
            if !event.needs.is_empty() {
                let (key, time_ns) = measure(&model.network, event);
                times.entry(key).or_default().add(time_ns);
            }
        }
        let fit = |(key, times): (Key, Times)| {
            let usual_ns = times.median().unwrap_or(0);
            let highest = Times::class_of(usual_ns.saturating_mul(DISTURBED_FACTOR).saturating_add(DISTURBED_NS));
            (key, (highest, times.mean_up_to(highest)))
        };
        let ranks = || model.ranks.iter().map(|it| it.0);
        let has_steps = ranks().filter(|it| makes_steps[it.index()]).count() > 1;
        let peers = Vec::from_iter(ranks().filter(|it| !has_steps || makes_steps[it.index()]));
        let of_first = visited.iter().filter(|it| Some(&it.0) == peers.first()).map(|it| it.1);
        let common_places = of_first.filter(|&place| peers.iter().all(|&it| visited.contains(&(it, place)))).collect();
        Ok(Self { handling: times.into_iter().map(fit).collect(), peers, has_steps, common_places })
    }

    #[inline]
    pub(super) fn handling_ns(&self, network: &Network, event: &Event) -> f64 {
        let (key, time_ns) = measure(network, event);
        self.handling.get(&key).filter(|it| Times::class_of(time_ns) <= it.0).map_or(time_ns as f64, |it| it.1)
    }
}
