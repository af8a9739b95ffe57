//! Pairs the calls that begin and end the program's named regions, on each thread.

use commtrace_format::LocationId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Observer, Region};
use crate::job::{Nanos, Span};

/// Deeper regions are taken for ones whose end the program forgot.
const MAX_DEPTH: usize = 256;

#[derive(Serialize, Deserialize)]
struct Open {
    name: String,
    begin: Nanos,
    calls: u64,
    communication_ns: u64,
}

/// The locations that have a region open, with their regions from the outermost in.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Regions(FxHashMap<LocationId, Vec<Open>>);

impl Regions {
    #[inline(always)]
    pub(crate) fn count(&mut self, location: LocationId, calls: u64, communication_ns: impl FnOnce() -> u64) {
        if !self.0.is_empty()
            && let Some(innermost) = self.0.get_mut(&location).and_then(|open| open.last_mut())
        {
            innermost.calls = innermost.calls.saturating_add(calls);
            innermost.communication_ns = innermost.communication_ns.saturating_add(communication_ns());
        }
    }

    pub(crate) fn mark(
        &mut self,
        location: LocationId,
        name: String,
        begins: bool,
        time: Nanos,
        observer: &mut impl Observer,
    ) {
        let open = self.0.entry(location).or_default();
        if begins {
            close(open, MAX_DEPTH - 1, location, time, observer);
            observer.region_begins(location, &name, time);
            open.push(Open { name, begin: time, calls: 0, communication_ns: 0 });
        } else if let Some(depth) = open.iter().rposition(|region| region.name == name) {
            close(open, depth, location, time, observer);
        }
    }

    pub(crate) fn close_all(&mut self, time: Nanos, observer: &mut impl Observer) {
        self.0.iter_mut().for_each(|(&location, open)| close(open, 0, location, time, observer));
    }
}

fn close(open: &mut Vec<Open>, depth: usize, location: LocationId, end: Nanos, observer: &mut impl Observer) {
    while open.len() > depth
        && let Some(Open { name, begin, calls, communication_ns }) = open.pop()
    {
        let span = Span { begin, end: end.max(begin) };
        observer.region(&Region { name: &name, location, span, calls, communication_ns });
        if let Some(outer) = open.last_mut() {
            outer.calls = outer.calls.saturating_add(calls);
            outer.communication_ns = outer.communication_ns.saturating_add(communication_ns);
        }
    }
}
