//! Sums of waits: by where they were and whom they were for, and by location.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::rows::WaitRow;
use crate::{
    job::Rank,
    saved::{Saved, saved_fields},
    waits::{LocationIndex, Locations, PlaceId, Places, Shape, Wait, WaitKind},
};

/// In a large job every rank is now and then the last. Beyond this many rows, new ones name no cause.
const MAX_ROWS: usize = 1 << 17;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Key {
    rank: Rank,
    place: PlaceId,
    cause: Option<Rank>,
    kind: WaitKind,
    on_device: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Sum {
    time_ns: u64,
    count: u64,
    bytes: u64,
    for_progress_ns: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Waited {
    pub in_calls_ns: u64,
    pub between_calls_ns: u64,
}

pub(crate) struct Tally<'a> {
    locations: &'a Locations,
    sums: FxHashMap<Key, Sum>,
    by_location: Vec<Waited>,
    /// Waits between calls are in no call's time.
    between_calls: FxHashMap<PlaceId, u64>,
}

impl Saved for Tally<'_> {
    saved_fields! {
        values: sums, by_location, between_calls;
        parts:;
        unsaved: locations;
    }
}

impl<'a> Tally<'a> {
    pub(crate) fn new(locations: &'a Locations) -> Self {
        Self {
            locations,
            sums: FxHashMap::default(),
            by_location: locations.table(),
            between_calls: FxHashMap::default(),
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, Wait { kind, span, interval, cause, bytes, is_for_progress, .. }: &Wait) {
        let (location, cause, time_ns) =
            (&self.locations[interval.location], self.locations[cause.location].rank, span.length());
        let (rank, on_device) = (location.rank, location.thread.is_none());
        let mut key = Key { rank, place: interval.place, cause: Some(cause), kind: *kind, on_device };
        if self.sums.len() >= MAX_ROWS && !self.sums.contains_key(&key) {
            key.cause = None;
        }
        let sum = self.sums.entry(key).or_default();
        (sum.time_ns, sum.count, sum.bytes) =
            (sum.time_ns.saturating_add(time_ns), sum.count + 1, sum.bytes.max(*bytes));
        sum.for_progress_ns = sum.for_progress_ns.saturating_add(if *is_for_progress { time_ns } else { 0 });
        let waited = &mut self.by_location[interval.location.index()];
        if interval.shape == Shape::Assumed {
            waited.between_calls_ns += time_ns;
            let at_place = self.between_calls.entry(interval.place).or_default();
            *at_place = at_place.saturating_add(time_ns);
        } else {
            waited.in_calls_ns += time_ns;
        }
    }

    pub(crate) fn of(&self, location: LocationIndex) -> Waited {
        self.by_location[location.index()]
    }

    pub(crate) fn has_assumed_waits(&self) -> bool {
        !self.between_calls.is_empty()
    }

    /// The waiting inside calls on the host.
    pub(crate) fn by_place(&self) -> FxHashMap<PlaceId, u64> {
        let mut places: FxHashMap<_, u64> = FxHashMap::default();
        for (key, sum) in self.sums.iter().filter(|(key, _)| !key.on_device) {
            places.entry(key.place).and_modify(|it| *it = it.saturating_add(sum.time_ns)).or_insert(sum.time_ns);
        }
        for (place, time_ns) in &self.between_calls {
            places.entry(*place).and_modify(|it| *it = it.saturating_sub(*time_ns));
        }
        places
    }

    pub(crate) fn rows(&self, places: &Places) -> Vec<WaitRow> {
        let row = |(&Key { rank, place, cause, kind, on_device }, &Sum { time_ns, count, bytes, for_progress_ns })| {
            let ((site, function), caused_by) = (places.names(place), cause.map(|cause: Rank| cause.0));
            let path = places.get(place).path.clone();
            WaitRow {
                kind,
                rank: rank.0,
                site,
                function,
                path,
                time_ns,
                count,
                caused_by,
                on_device,
                bytes,
                for_progress_ns,
            }
        };
        let mut rows: Vec<_> = self.sums.iter().map(row).collect();
        rows.sort_by_cached_key(|it| {
            (Reverse(it.time_ns), it.rank, it.kind, it.caused_by, it.site.clone(), it.function.clone(), it.path.clone())
        });
        rows
    }
}
