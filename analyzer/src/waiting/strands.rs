//! Whatever does one thing at a time: each thread of a rank, and its device.

use commtrace_format::LaneId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Job, model::Rank};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StrandId(pub u32);

pub struct Strand {
    pub rank: Rank,
    /// `None` for the device.
    pub lane: Option<LaneId>,
    /// The clock's domain, and the lowest rank on the host.
    pub domain: usize,
    pub host: Rank,
}

/// In the order of their ranks, each rank's device after its threads.
pub struct Strands(Vec<Strand>);

impl Strands {
    pub fn of(job: &Job) -> Self {
        let (mut strands, mut hosts) = (Vec::new(), FxHashMap::default());
        for member in &job.members {
            let host = *hosts.entry(member.host()).or_insert(member.rank);
            let lanes = member.trace.lanes.iter().map(|lane| Some(lane.id)).chain([None]);
            strands.extend(lanes.map(|lane| Strand { rank: member.rank, lane, domain: member.domain, host }));
        }
        Self(strands)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn first_of(&self, rank: Rank) -> StrandId {
        StrandId(self.0.partition_point(|strand| strand.rank < rank) as u32)
    }

    /// A list with an item for each.
    pub fn table<T: Default>(&self) -> Vec<T> {
        self.0.iter().map(|_| T::default()).collect()
    }
}

impl std::ops::Index<StrandId> for Strands {
    type Output = Strand;

    #[inline(always)]
    fn index(&self, id: StrandId) -> &Strand {
        &self.0[id.index()]
    }
}

impl StrandId {
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
