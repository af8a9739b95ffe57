//! Gives processes their ranks by their GPU communicators, where no launcher gave any that fit. A process that drives
//! several devices is several ranks.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_format::{Communicator, GroupId};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::trace::ProcessTrace;

/// A process, or the part of it that is one rank.
#[derive(Clone)]
pub(crate) struct RankBinding {
    pub process: usize,
    /// `None` for the whole process.
    pub communicators: Option<BTreeSet<GroupId>>,
    /// What belongs to no communicator counts for the first.
    pub is_first: bool,
}

impl RankBinding {
    pub(crate) fn whole(process: usize) -> Self {
        Self { process, communicators: None, is_first: true }
    }

    #[inline]
    pub(crate) fn holds(&self, process: &ProcessTrace, group: GroupId) -> bool {
        match &self.communicators {
            Some(own) if process.communicators.contains_key(&group) => own.contains(&group),
            _ => self.is_first,
        }
    }
}

pub(crate) fn holds_several_ranks<'a>(communicators: impl Iterator<Item = &'a Communicator>) -> bool {
    !communicators.filter_map(|it| it.group.lineage).all_unique()
}

/// The size of the world, and its ranks. They are those of the largest communicator, and any others follow.
pub(crate) fn bindings_by_communicators(
    processes: &[ProcessTrace],
    party: &[usize],
) -> (u32, BTreeMap<u32, RankBinding>) {
    let all = || party.iter().flat_map(|&index| processes[index].communicators.values());
    let largest =
        all().min_by_key(|it| (std::cmp::Reverse(it.group.size), it.group.lineage.map(|name| name.path != 0)));
    let (mut size, name) = largest.map_or((0, None), |it| (it.group.size, it.group.lineage));
    let roots: Vec<_> = all().filter_map(|it| Some([it.alias?, it.group.lineage?.root])).collect();
    let is_largest = |it: &&Communicator| {
        let Some((own, name)) = it.group.lineage.zip(name).filter(|(own, name)| own.path == name.path) else {
            return false;
        };
        own.root == name.root || roots.iter().any(|both| both.contains(&own.root) && both.contains(&name.root))
    };
    let is_divided = party.iter().any(|&index| holds_several_ranks(processes[index].communicators.values()));
    let mut ranks = BTreeMap::new();
    for &index in party {
        let process = &processes[index];
        for binding in if is_divided { by_device(index, process) } else { vec![RankBinding::whole(index)] } {
            let own = process.communicators.values().filter(|it| binding.holds(process, it.group.id)).find(is_largest);
            let rank = own.map(|it| it.group.rank).filter(|rank| *rank < size && !ranks.contains_key(rank));
            ranks.insert(rank.unwrap_or(size), binding);
            size = size.saturating_add(rank.is_none().into());
        }
    }
    (size, ranks)
}

/// Where a communicator's devices are not known, its ranks take the process's devices in order.
fn by_device(index: usize, process: &ProcessTrace) -> Vec<RankBinding> {
    let mut communicators: Vec<_> = process.communicators.values().collect();
    let has_parent = |it: &Communicator| it.parent.is_some_and(|parent| process.communicators.contains_key(&parent));
    communicators.sort_by_key(|it| (has_parent(it).then_some(it.group.id), it.device.is_none(), it.group.rank));
    let mut counts: FxHashMap<_, usize> = FxHashMap::default();
    let mut keys = FxHashMap::default();
    let mut bindings: BTreeMap<(u32, usize), BTreeSet<GroupId>> = BTreeMap::new();
    for Communicator { group, device, parent, .. } in communicators {
        let count = counts.entry((group.lineage, *device)).or_default();
        let in_order = || bindings.keys().nth(*count).copied().unwrap_or((u32::MAX, *count));
        let inherited = parent.and_then(|parent| keys.get(&parent).copied());
        let key = inherited.or(device.map(|device| (device, *count))).unwrap_or_else(in_order);
        *count += 1;
        keys.insert(group.id, key);
        bindings.entry(key).or_default().insert(group.id);
    }
    let binding = |(place, own)| RankBinding { process: index, communicators: Some(own), is_first: place == 0 };
    if bindings.is_empty() {
        return vec![RankBinding::whole(index)];
    }
    bindings.into_values().enumerate().map(binding).collect()
}
