//! How much each rank computes in a scenario that evens out the load.
//!
//! Ranks are compared within a step, or without steps between two collectives of all ranks, and there by the call that the computing
//! leads to. That takes the whole of such a period, so the log is read ahead.

use std::{collections::VecDeque, io};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    Model, Scenario,
    events::{Cursor, Event, From, Kind},
    simulation::Lanes,
};
use crate::waits::PlaceId;

/// `None` stands for all places that only some ranks come to.
type Key = Option<PlaceId>;

/// Counts each peer's periods.
struct Periods<'a> {
    model: &'a Model<'a>,
    /// By location, its place among the peers.
    peers: Vec<Option<usize>>,
    numbers: Vec<u64>,
    /// The collectives of all ranks that some have yet to leave, with how many.
    full_joins: FxHashMap<u64, usize>,
}

#[derive(Default)]
struct Period {
    /// By peer.
    times_ns: FxHashMap<Key, Vec<u64>>,
    /// How many peers have ended it, in the reading ahead and in the simulation.
    ended: [usize; 2],
    changes: Option<Changes>,
}

/// By peer: what is added to each nanosecond before a place, and at once for the places at which it did not compute.
struct Changes {
    factors: FxHashMap<Key, Vec<Lanes>>,
    additions_ns: Vec<Lanes>,
}

pub(super) struct Loads<'a> {
    model: &'a Model<'a>,
    scenarios: &'a [Scenario],
    ahead: Option<(Cursor<'a>, Periods<'a>)>,
    own: Periods<'a>,
    periods: VecDeque<Period>,
    first: u64,
}

impl<'a> Periods<'a> {
    fn new(model: &'a Model<'a>) -> Self {
        let mut peers = model.locations.table();
        model.costs.peers.iter().enumerate().for_each(|(peer, location)| peers[location.index()] = Some(peer));
        Self { model, peers, numbers: vec![0; model.costs.peers.len()], full_joins: FxHashMap::default() }
    }

    /// The event's peer, its period, and whether it ends that.
    fn place(&mut self, event: &Event) -> Option<(usize, u64, bool)> {
        let size = self.numbers.len();
        let full = event.joins.iter().filter(|it| !self.model.costs.has_steps && it.1.len() >= size);
        self.full_joins.extend(full.map(|it| (it.0, size)));
        let (peer, mut passed) =
            (self.peers[event.location.index()]?, u64::from(event.kind == Kind::StepEnd && self.model.costs.has_steps));
        for need in &event.needs {
            if let From::Join(number, _) = need.from
                && let Some(left) = self.full_joins.get_mut(&number)
            {
                (*left, passed) = (*left - 1, 1);
                (*left == 0).then(|| self.full_joins.remove(&number));
            }
        }
        self.numbers[peer] += passed;
        Some((peer, self.numbers[peer] - passed, passed > 0))
    }
}

impl Scenario {
    pub(super) fn changes_loads(&self) -> bool {
        self.is_balanced || !self.fixed_ranks.is_empty()
    }
}

impl<'a> Loads<'a> {
    pub(super) fn new(model: &'a Model<'a>, scenarios: &'a [Scenario]) -> Self {
        let ahead = Some((model.events.cursor(), Periods::new(model)));
        Self { model, scenarios, ahead, own: Periods::new(model), periods: VecDeque::new(), first: 0 }
    }

    fn key(model: &Model, place: PlaceId) -> Key {
        Some(place).filter(|it| model.costs.common_places.contains(it))
    }

    fn read_ahead(&mut self, index: usize) -> io::Result<()> {
        let size = self.own.numbers.len();
        while self.periods.get(index).is_none_or(|it| it.ended[0] < size) {
            let Some((cursor, periods)) = &mut self.ahead else { break };
            let Some(event) = cursor.next()? else {
                self.ahead = None;
                break;
            };
            let Some((peer, number, ends)) = periods.place(event) else { continue };
            let at = (number - self.first) as usize;
            self.periods.resize_with(self.periods.len().max(at + 1), Period::default);
            self.periods[at].ended[0] += usize::from(ends);
            if event.kind == Kind::Computing && self.model.is_active(event) {
                let times_ns = self.periods[at].times_ns.entry(Self::key(self.model, event.place));
                times_ns.or_insert_with(|| vec![0; size])[peer] += event.span.length();
            }
        }
        self.periods.resize_with(self.periods.len().max(index + 1), Period::default);
        Ok(())
    }

    /// What each peer would compute in a scenario. `None` where that is as it was.
    fn targets_ns(&self, scenario: &Scenario, key: Key, times_ns: &[u64]) -> Option<Vec<f64>> {
        if scenario.is_balanced {
            return Some(vec![times_ns.iter().sum::<u64>() as f64 / times_ns.len() as f64; times_ns.len()]);
        }
        let applies = scenario.fixed_place.is_none_or(|place| Self::key(self.model, place) == key);
        (applies && !scenario.fixed_ranks.is_empty()).then_some(())?;
        let is_fixed =
            |peer: usize| scenario.fixed_ranks.contains(&self.model.locations[self.model.costs.peers[peer]].rank);
        let others = Vec::from_iter(
            (0..times_ns.len()).filter(|&peer| !is_fixed(peer)).map(|peer| times_ns[peer]).sorted_unstable(),
        );
        let median_ns = (*others.get(others.len() / 2)? + others[(others.len() - 1) / 2]) as f64 / 2.0;
        let target_ns = |(peer, &own_ns): (usize, &u64)| match (is_fixed(peer), scenario.fixed_place) {
            (false, _) => own_ns as f64,
            (true, None) => median_ns,
            // Removing a root cause slows no step down.
            (true, Some(_)) => median_ns.min(own_ns as f64),
        };
        Some(times_ns.iter().enumerate().map(target_ns).collect())
    }

    fn changes(&self, period: &Period) -> Changes {
        let blank = vec![Lanes::default(); self.own.numbers.len()];
        let mut changes = Changes { factors: FxHashMap::default(), additions_ns: blank.clone() };
        for (&key, times_ns) in &period.times_ns {
            let factors = changes.factors.entry(key).or_insert_with(|| blank.clone());
            for (lane, scenario) in self.scenarios.iter().enumerate() {
                for (peer, target_ns) in self.targets_ns(scenario, key, times_ns).into_iter().flatten().enumerate() {
                    match times_ns[peer] {
                        // Whole numbers add up alike in any order.
                        0 => changes.additions_ns[peer][lane] += target_ns.round(),
                        own_ns => factors[peer][lane] = target_ns / own_ns as f64 - 1.0,
                    }
                }
            }
        }
        changes
    }

    /// For each event in turn: the time that is added before it, and what is added to each nanosecond of its computing.
    pub(super) fn change_of(&mut self, event: &Event) -> io::Result<Option<[Lanes; 2]>> {
        let Some((peer, number, ends)) = self.own.place(event) else { return Ok(None) };
        let index = (number - self.first) as usize;
        self.read_ahead(index)?;
        let changes = self.periods[index].changes.take().unwrap_or_else(|| self.changes(&self.periods[index]));
        let Changes { factors, additions_ns } = self.periods[index].changes.insert(changes);
        let factors =
            (event.kind == Kind::Computing).then(|| factors.get(&Self::key(self.model, event.place))).flatten();
        let added_ns =
            if self.model.is_active(event) { std::mem::take(&mut additions_ns[peer]) } else { Lanes::default() };
        let change = [added_ns, factors.map_or(Lanes::default(), |it| it[peer])];
        self.periods[index].ended[1] += usize::from(ends);
        while self.periods.pop_front_if(|it| it.ended[1] == self.own.numbers.len()).is_some() {
            self.first += 1;
        }
        Ok(Some(change))
    }
}
