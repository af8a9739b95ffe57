//! The sends and the collectives on each MPI communicator.

use std::{cmp::Reverse, collections::BTreeMap};

use commtrace_format::{Completion, FunctionId, GroupId, Posting};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Profile,
    rows::{MpiCommunicatorRow, OperationRow},
};
use crate::{
    job::{GroupIndex, Job, Member},
    ops::{Poster, Rules},
    units::sum,
};

/// Some programs make a communicator in each step.
const MAX_ROWS: usize = 256;

/// One rank's count, bytes and time in the calls, by communicator and function.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Operations(FxHashMap<(GroupId, FunctionId), [u64; 3]>);

fn add(sums: &mut [u64; 3], more: [u64; 3]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

impl Operations {
    #[inline(always)]
    pub(crate) fn posted(&mut self, by: &Poster, posting: &Posting) {
        let Some(group) = posting.collective.or(posting.send.map(|send| send.group)) else { return };
        if Rules::of(by.layout.layer).has_datatypes && !by.layout.is_inner {
            // A request's time goes to a call that may complete those of several communicators.
            let time_ns = if matches!(posting.completion, Completion::Later(_)) { 0 } else { by.span.length() };
            add(self.0.entry((group, by.origin.function)).or_default(), [1, posting.bytes, time_ns]);
        }
    }
}

/// The busiest come first.
pub(crate) fn rows(job: &Job, profiles: &[Profile]) -> Vec<MpiCommunicatorRow> {
    let mut groups = BTreeMap::<GroupIndex, (&Member, GroupId, BTreeMap<&str, [u64; 3]>)>::new();
    for &Profile { member, ref totals, .. } in profiles {
        for (&(id, function), &more) in &totals.operations.0 {
            let Some((index, layout)) = member.group_index(id).zip(member.trace.functions.get(function)) else {
                continue;
            };
            add(groups.entry(index).or_insert((member, id, BTreeMap::new())).2.entry(&layout.name).or_default(), more);
        }
    }
    let weight = |sums: &BTreeMap<_, [u64; 3]>| [2, 1].map(|index| sum(sums.values().map(|it| it[index])));
    let busiest = groups.into_iter().sorted_by_cached_key(|(_, (.., sums))| Reverse(weight(sums))).take(MAX_ROWS);
    let row = |(index, (member, id, sums)): (GroupIndex, (&Member, GroupId, BTreeMap<&str, _>))| {
        let group = member.trace.groups.get(&id)?;
        let operation = |(function, [count, bytes, time_ns]): (&str, [u64; 3])| OperationRow {
            function: function.into(),
            count,
            bytes,
            time_ns,
        };
        Some(MpiCommunicatorRow {
            id: index.0,
            name: member.trace.group_names.get(&id).cloned(),
            origin: group.origin.clone(),
            size: group.size.saturating_add(group.remote_size),
            ranks: job.ranks_of(member, id).into_iter().map(|rank| rank.0).collect(),
            operations: sums.into_iter().map(operation).sorted_by_key(|it| Reverse((it.time_ns, it.bytes))).collect(),
        })
    };
    busiest.filter_map(row).collect()
}
