//! Counts a rank's collective calls on each MPI file, which have an order of their own.

use commtrace_format::{Call, Field, GroupId, Layout, Property};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::CallView;
use crate::job::{GroupIndex, Member};

/// A communicator, and which of the files opened on it, from 1. The calls that open them count under 0.
pub(crate) type FileSeries = (GroupIndex, u64);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Files {
    open: FxHashMap<u64, (GroupId, FileSeries)>,
    counts: FxHashMap<FileSeries, u64>,
}

impl Files {
    /// Of a collective call.
    pub(crate) fn series(&self, member: &Member, layout: &Layout, call: &Call) -> Option<(GroupId, FileSeries)> {
        match layout.args.has(Field::Comm) {
            _ if !layout.is(Property::CollectiveOnFile) => None,
            true => Some((layout.group(call), (member.group_index(layout.group(call))?, 0))),
            false => self.open.get(&layout.args.get(call.args, Field::File)).copied(),
        }
    }

    pub(crate) fn count(&self, series: FileSeries) -> u64 {
        self.counts.get(&series).copied().unwrap_or(0)
    }

    pub(crate) fn observe(&mut self, member: &Member, CallView { layout, call, .. }: &CallView) {
        let Some((group, series)) = self.series(member, layout, call) else { return };
        let count = self.counts.entry(series).or_default();
        *count += 1;
        if series.1 == 0 && call.returned {
            self.open.insert(layout.results.get(call.results, Field::File), (group, (series.0, *count)));
        }
    }
}
