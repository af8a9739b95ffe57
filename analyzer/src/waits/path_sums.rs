//! What the critical path is made of, whichever location it ends on. It stands in for the log of an earlier reading.
//!
//! The paths from all locations are followed back at once. They soon meet, and share their sums from there on.

use std::io;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{LocationIndex, PathLog, PlaceId, critical_path::Record};
use crate::job::{Nanos, Span};

/// A stretch of one or more paths.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stretch {
    /// The times at which its legs end, less those at which they begin.
    pub legs: FxHashMap<LocationIndex, i64>,
    /// By location, place and whether it is inside the call.
    pub work: FxHashMap<(LocationIndex, PlaceId, bool), u64>,
    earlier: Option<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PathSums {
    stretches: Vec<Stretch>,
    /// The newest stretch of each location's path. Its sums correct those of a leg that goes on to the location's start.
    newest: Vec<usize>,
}

impl PathSums {
    pub(crate) fn of(&self, location: LocationIndex) -> impl Iterator<Item = &Stretch> {
        std::iter::successors(self.newest.get(location.index()).copied(), |&index| self.stretches[index].earlier)
            .map(|index| &self.stretches[index])
    }

    fn add_stretch(&mut self) -> usize {
        self.stretches.push(Stretch::default());
        self.stretches.len() - 1
    }

    /// A path has come to a location at `time`. It joins one that is there already.
    fn arrive(&mut self, paths: &mut Vec<(Nanos, usize)>, time: Nanos, stretch: usize) {
        let Some((_, other)) = paths.iter_mut().find(|(known, _)| *known == time) else {
            return paths.push((time, stretch));
        };
        let shared = self.add_stretch();
        [stretch, std::mem::replace(other, shared)]
            .into_iter()
            .for_each(|it| self.stretches[it].earlier = Some(shared));
    }

    /// The sums with a log that follows them. `starts` has the end of each location's start-up.
    pub(crate) fn followed_by(&self, log: &mut PathLog, starts: &[Nanos]) -> io::Result<Self> {
        let (mut sums, mut paths) = (Self { newest: Vec::new(), ..self.clone() }, Vec::new());
        for (location, start) in (0..).map(LocationIndex).zip(starts) {
            let stretch = sums.add_stretch();
            sums.stretches[stretch].legs.insert(location, start.0);
            sums.newest.push(stretch);
            paths.push(vec![(Span::ALL.end, stretch)]);
        }
        log.read_backwards(|location, record, span| {
            if paths[location.index()].is_empty() {
                return;
            }
            for (time, stretch) in std::mem::take(&mut paths[location.index()]) {
                let span = Span { begin: span.begin.max(starts[location.index()]), end: span.end.min(time) };
                let Stretch { legs, work, .. } = &mut sums.stretches[stretch];
                let (location, time) = match record {
                    _ if span.begin >= span.end => (location, time),
                    Record::Work(place, is_in_call) => {
                        *work.entry((location, place, is_in_call)).or_default() += span.length();
                        (location, span.begin)
                    }
                    Record::Wait(cause) => {
                        *legs.entry(location).or_default() -= span.end.0;
                        *legs.entry(cause).or_default() += span.end.0;
                        (cause, span.end)
                    }
                };
                sums.arrive(&mut paths[location.index()], time, stretch);
            }
        })?;
        for (location, paths) in (0..).map(LocationIndex).zip(paths) {
            for (time, stretch) in paths {
                let stretch = &mut sums.stretches[stretch];
                *stretch.legs.entry(location).or_default() -= time.min(starts[location.index()]).0;
                stretch.earlier = self.newest.get(location.index()).copied();
            }
        }
        Ok(sums.without_unused())
    }

    fn without_unused(mut self) -> Self {
        let (mut kept, mut places) = (Vec::new(), FxHashMap::default());
        let mut keep = |kept: &mut Vec<Stretch>, index: usize| {
            *places.entry(index).or_insert_with(|| {
                kept.push(std::mem::take(&mut self.stretches[index]));
                kept.len() - 1
            })
        };
        let newest = Vec::from_iter(self.newest.iter().map(|&index| keep(&mut kept, index)));
        let mut next = 0;
        while next < kept.len() {
            kept[next].earlier = kept[next].earlier.map(|index| keep(&mut kept, index));
            next += 1;
        }
        Self { stretches: kept, newest }
    }
}
