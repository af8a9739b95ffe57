//! Replays the model for several scenarios at once. Each location has a shift: how much later than in the run it is.

use std::{array::from_fn, collections::VecDeque, io};

use rustc_hash::FxHashMap;

use super::{
    Model, Scenario,
    events::{Event, From, Kind},
    loads::Loads,
    network,
};
use crate::{job::Nanos, waits::LocationIndex};

pub(super) const WIDTH: usize = 8;
/// A value for each scenario.
pub(super) type Lanes = [f64; WIDTH];

/// The changes of shift that each location remembers, and that all do. A source that is older has long been met.
const HISTORY: [usize; 2] = [64, 4096];
const MAX_HISTORIES: usize = 1 << 19;

/// When the last member enters a collective, who that is, and when the last but one does.
struct Entries {
    last: Lanes,
    who: [LocationIndex; WIDTH],
    second: Lanes,
}

struct Simulation<'a> {
    model: &'a Model<'a>,
    added_latency_ns: Lanes,
    /// What is added to each nanosecond that depends on a message's size.
    added_for_size: Lanes,
    /// 0 in an ideal network, and else 1.
    real: Lanes,
    /// By location, each shift with the time from which it holds.
    shifts: Vec<VecDeque<(Nanos, Lanes)>>,
    history: usize,
    joins: FxHashMap<u64, Entries>,
}

impl Model<'_> {
    #[inline]
    pub(super) fn is_active(&self, event: &Event) -> bool {
        let active = self.active[event.location.index()];
        event.span.end > active.begin && event.span.end <= active.end
    }
}

impl Simulation<'_> {
    #[inline]
    fn shift_at(&self, location: LocationIndex, time: Nanos) -> Lanes {
        let shifts = &self.shifts[location.index()];
        let is_past = |it: &&(Nanos, Lanes)| it.0 <= time;
        let recent = shifts.iter().rev().take(4).find(is_past);
        recent.unwrap_or_else(|| &shifts[shifts.partition_point(|it| it.0 <= time).saturating_sub(1)]).1
    }

    #[inline]
    fn time_of(&self, location: LocationIndex, time: Nanos) -> Lanes {
        self.shift_at(location, time).map(|shift| time.0 as f64 + shift)
    }

    #[inline]
    fn set_shift(&mut self, location: LocationIndex, time: Nanos, shift: Lanes) {
        let shifts = &mut self.shifts[location.index()];
        if shifts.back().is_none_or(|last| last.1 != shift) {
            (shifts.len() == self.history).then(|| shifts.pop_front());
            shifts.push_back((time, shift));
        }
    }

    fn add_join(&mut self, number: u64, members: &[(LocationIndex, Nanos)]) {
        let mut entries = Entries { last: [f64::MIN; _], who: Default::default(), second: [f64::MIN; _] };
        for &(location, time) in members {
            for (lane, time) in self.time_of(location, time).into_iter().enumerate() {
                entries.second[lane] = entries.second[lane].max(entries.last[lane].min(time));
                if time > entries.last[lane] {
                    (entries.last[lane], entries.who[lane]) = (time, location);
                }
            }
        }
        self.joins.insert(number, entries);
    }

    /// When the call ends, which began at `begin`.
    fn end_of(&self, event: &Event, begin: Lanes) -> Lanes {
        let Model { network, costs, .. } = self.model;
        let (mut ready, mut size_in_handling_ns) = (begin, 0.0f64);
        for (need, class, flight_ns) in network.holding(&event.needs, event.span.end) {
            let source = match need.from {
                From::Call(location) => self.time_of(location, need.time),
                From::Join(number, _) => {
                    let Some(Entries { last, who, second }) = self.joins.get(&number) else { continue };
                    from_fn(|lane| if who[lane] == event.location { second[lane] } else { last[lane] })
                }
            };
            let for_size_ns = need.bytes as f64 * class.ns_per_byte;
            size_in_handling_ns = size_in_handling_ns.max(for_size_ns * (1.0 - class.share_in_flight));
            let latency_ns = self.added_latency_ns.map(|it| it * class.hops);
            let after = |source: Lanes, hops: f64| -> Lanes {
                let added_ns = |lane: usize| {
                    hops * latency_ns[lane] + for_size_ns * class.share_in_flight * self.added_for_size[lane]
                };
                from_fn(|lane| source[lane] + self.real[lane] * (flight_ns as f64 + added_ns(lane)).max(0.0))
            };
            let posted_plus = |hops: f64| -> Lanes {
                let posted = self.time_of(event.location, need.posted);
                from_fn(|lane| posted[lane] + self.real[lane] * hops * latency_ns[lane])
            };
            // By rendezvous the sender asks, the receiver answers once it has posted, and then the data travels.
            let arrivals = match (class.key.kind, network.is_rendezvous(class.key, need.bytes)) {
                (network::Kind::Receive, true) => [after(source, 3.0), posted_plus(2.0)],
                (_, true) => [after(source, 1.0), posted_plus(2.0)],
                // An ideal network needs no call to move on.
                (network::Kind::Progress, _) => [
                    from_fn(|lane| if self.real[lane] > 0.0 { source[lane] + flight_ns as f64 } else { begin[lane] }),
                    begin,
                ],
                _ => [after(source, 1.0), begin],
            };
            ready = from_fn(|lane| ready[lane].max(arrivals[0][lane]).max(arrivals[1][lane]));
        }
        let handling_ns =
            if event.needs.is_empty() { event.span.length() as f64 } else { costs.handling_ns(network, event) };
        let for_size_ns = size_in_handling_ns.min(handling_ns);
        from_fn(|lane| ready[lane] + self.real[lane] * (handling_ns + for_size_ns * self.added_for_size[lane]))
    }
}

/// At most [`WIDTH`] of them. Gives the run's time in each.
pub(super) fn run(model: &Model, scenarios: &[Scenario]) -> io::Result<Vec<u64>> {
    let lanes = |of: fn(&Scenario) -> f64| from_fn(|lane| of(&scenarios[lane.min(scenarios.len() - 1)]));
    let mut simulation = Simulation {
        model,
        added_latency_ns: lanes(|it| it.added_latency_ns),
        added_for_size: lanes(|it| 1.0 / it.bandwidth_factor - 1.0),
        real: lanes(|it| f64::from(!it.has_ideal_network)),
        shifts: vec![[(Nanos(-Nanos::LIMIT), Lanes::default())].into(); model.locations.count()],
        history: (MAX_HISTORIES / model.locations.count()).clamp(HISTORY[0], HISTORY[1]),
        joins: FxHashMap::default(),
    };
    let mut loads = scenarios.iter().any(Scenario::changes_loads).then(|| Loads::new(model, scenarios));
    let (has_savings, mut cursor) = (scenarios.iter().any(|it| !it.savings.is_empty()), model.events.cursor());
    while let Some(event) = cursor.next()? {
        let (location, span) = (event.location, event.span);
        let [added_ns, mut factors] =
            loads.as_mut().map(|it| it.change_of(event)).transpose()?.flatten().unwrap_or_default();
        event.joins.iter().for_each(|(number, members)| simulation.add_join(*number, members));
        if model.is_active(event) {
            let shift = simulation.shift_at(location, span.end);
            let mut shift: Lanes = from_fn(|lane| shift[lane] + added_ns[lane]);
            if event.kind == Kind::Call {
                // What it posted as it began is felt that much later too.
                simulation.set_shift(location, span.begin, shift);
                shift = simulation
                    .end_of(event, shift.map(|it| span.begin.0 as f64 + it))
                    .map(|end| end - span.end.0 as f64);
            } else {
                for (factor, scenario) in factors.iter_mut().zip(scenarios).filter(|_| has_savings) {
                    *factor -= (1.0 + *factor) * scenario.savings.get(&(location, event.place)).unwrap_or(&0.0);
                }
                shift = from_fn(|lane| shift[lane] + factors[lane] * span.length() as f64);
            }
            simulation.set_shift(location, span.end, shift);
        }
        for need in &event.needs {
            if let From::Join(number, true) = need.from {
                simulation.joins.remove(&number);
            }
        }
    }
    let time_ns = |lane: usize| {
        let ends = model
            .ranks
            .iter()
            .map(|&(location, time_ns)| time_ns as f64 + simulation.shift_at(location, Nanos(Nanos::LIMIT))[lane]);
        ends.fold(0.0, f64::max).round() as u64
    };
    Ok((0..scenarios.len()).map(time_ns).collect())
}
