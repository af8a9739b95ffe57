//! Numbers the job's locations. A location does one thing at a time: it is a thread of a rank, or its device.

use commtrace_format::LocationId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::job::{Job, Rank};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct LocationIndex(pub u32);

pub(crate) struct Location {
    pub rank: Rank,
    /// `None` for the device.
    pub thread: Option<LocationId>,
    /// The clock's domain, and the lowest rank on the host.
    pub domain: usize,
    pub host: Rank,
}

/// In the order of their ranks, each rank's device after its threads.
pub(crate) struct Locations {
    all: Vec<Location>,
    has_several_hosts: bool,
}

impl Locations {
    pub(crate) fn of(job: &Job) -> Self {
        let (mut locations, mut hosts) = (Vec::new(), FxHashMap::default());
        for member in &job.members {
            let host = *hosts.entry(member.host()).or_insert(member.rank);
            let threads = member.trace.locations.iter().map(|it| Some(it.id)).chain([None]);
            locations.extend(threads.map(|thread| Location { rank: member.rank, thread, domain: member.domain, host }));
        }
        Self { all: locations, has_several_hosts: hosts.len() > 1 }
    }

    pub(crate) fn has_several_hosts(&self) -> bool {
        self.has_several_hosts
    }

    pub(crate) fn count(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn first_of(&self, rank: Rank) -> LocationIndex {
        LocationIndex(self.all.partition_point(|location| location.rank < rank) as u32)
    }

    /// A list with an item for each.
    pub(crate) fn table<T: Default>(&self) -> Vec<T> {
        self.all.iter().map(|_| T::default()).collect()
    }
}

impl std::ops::Index<LocationIndex> for Locations {
    type Output = Location;

    #[inline(always)]
    fn index(&self, id: LocationIndex) -> &Location {
        &self.all[id.index()]
    }
}

impl LocationIndex {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}
