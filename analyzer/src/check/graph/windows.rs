//! What the search for conflicts needs to know of windows: where they lie, and when an access has arrived in one.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Tasks;
use crate::{
    graph::{Annotation, Memory, NodeId, Slice},
    job::{GroupIndex, Rank},
};

#[derive(Default)]
pub(crate) struct Windows {
    /// The part of each of a rank's windows that accesses reach.
    reached: FxHashMap<Rank, Vec<(GroupIndex, Range<u64>)>>,
    /// For a write under a lock, the flush that completes it at its target. A local flush or a wait may come before that.
    arrivals: FxHashMap<NodeId, NodeId>,
}

impl Windows {
    pub(crate) fn of(tasks: &Tasks) -> Self {
        let (graph, mut windows, mut next_flushes) = (tasks.graph, Self::default(), FxHashMap::default());
        let is_about_windows = |it: &Annotation| matches!(it, Annotation::Remote { .. } | Annotation::Flushes(..));
        let mut annotations = Vec::from_iter(tasks.annotations.iter().filter(|(_, it)| is_about_windows(it)));
        annotations.sort_unstable_by_key(|&(&id, _)| std::cmp::Reverse(id));
        let mut reached = FxHashMap::<_, Range<u64>>::default();
        for (&id, &annotation) in annotations {
            let location = &graph.locations[graph.node(id).location as usize];
            let thread = (location.rank, location.stream);
            match *annotation {
                Annotation::Flushes(window, target) => _ = next_flushes.insert((thread, window, target), id),
                Annotation::Remote { slice, window, lock, is_one_way, .. } => {
                    let Some(slice) = graph.node(id).slices.get(slice) else { continue };
                    let flushes =
                        [Some(slice.rank), None].into_iter().filter_map(|it| next_flushes.get(&(thread, window, it)));
                    windows
                        .arrivals
                        .extend(flushes.min().filter(|_| is_one_way && lock.is_some()).map(|&flush| (id, flush)));
                    if slice.memory == Memory::Process {
                        let range = reached.entry((slice.rank, window)).or_insert(slice.offset..slice.end());
                        *range = range.start.min(slice.offset)..range.end.max(slice.end());
                    }
                }
                _ => {}
            }
        }
        reached
            .into_iter()
            .for_each(|((rank, window), range)| windows.reached.entry(rank).or_default().push((window, range)));
        windows.reached.values_mut().for_each(|all| all.sort_unstable_by_key(|it| it.0));
        windows
    }

    /// Those in which accesses may reach the slice.
    pub(crate) fn around(&self, slice: Slice) -> impl Iterator<Item = GroupIndex> {
        let all = self.reached.get(&slice.rank).filter(|_| slice.memory == Memory::Process).into_iter().flatten();
        all.filter(move |(_, range)| range.start < slice.end() && slice.offset < range.end).map(|it| it.0)
    }

    pub(crate) fn arrival(&self, access: NodeId) -> Option<NodeId> {
        self.arrivals.get(&access).copied()
    }
}
