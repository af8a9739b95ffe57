//! Joins the processes' own views of each communicator or window into one group of ranks.

use commtrace_format::{Group, Lineage, Members};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Rank, attempts::Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupIndex(pub u32);

#[derive(Default)]
struct Shared {
    /// The members in their world, with the rank of that world's first process.
    listed: Option<(Members, u32)>,
    /// The members that said so themselves, by position, where there is no list or it does not have their ranks.
    /// PyTorch may number its ranks otherwise than their launcher or MPI does.
    seen: FxHashMap<u32, Rank>,
}

#[derive(Default)]
pub(crate) struct Groups {
    by_name: FxHashMap<(Side, u64), GroupIndex>,
    shared: Vec<Shared>,
}

impl Groups {
    /// Adds one process's view. `root` says which side of which connection its lineage starts from.
    pub(crate) fn add(
        &mut self,
        group: &Group,
        rank: Rank,
        first_rank: u32,
        root: impl FnOnce(Lineage) -> Side,
    ) -> GroupIndex {
        let fresh = GroupIndex(self.shared.len() as u32);
        let index = group.lineage.map_or(fresh, |name| *self.by_name.entry((root(name), name.path)).or_insert(fresh));
        if index == fresh {
            self.shared.push(Shared::default());
        }
        let shared = &mut self.shared[index.0 as usize];
        if let (None, Some(members)) = (&shared.listed, &group.members) {
            shared.listed = Some((members.clone(), first_rank));
        }
        if shared.listed_at(group.own_position()) != Some(rank) {
            shared.seen.insert(group.own_position(), rank);
        }
        index
    }

    pub(crate) fn count(&self) -> usize {
        self.shared.len()
    }

    #[inline]
    pub(crate) fn rank_at(&self, group: GroupIndex, position: u32) -> Option<Rank> {
        let shared = &self.shared[group.0 as usize];
        (!shared.seen.is_empty())
            .then(|| shared.seen.get(&position).copied())
            .flatten()
            .or_else(|| shared.listed_at(position))
    }
}

impl Shared {
    #[inline]
    fn listed_at(&self, position: u32) -> Option<Rank> {
        let (members, first_rank) = self.listed.as_ref()?;
        members.get(position)?.checked_add(*first_rank).map(Rank)
    }
}
