//! Counts a rank's collective calls on each MPI file, which have an order of their own.

use commtrace_format::{Call, Field, GroupId, Layout};
use rustc_hash::FxHashMap;

use crate::model::{CallView, GroupIndex, Member};

/// A communicator, and which of the files opened on it, from 1. The calls that open them count under 0.
pub type Series = (GroupIndex, u64);

#[derive(Default)]
pub struct Files {
    open: FxHashMap<u64, (GroupId, Series)>,
    counts: FxHashMap<Series, u64>,
}

/// As chapter 14 of the MPI 4 standard has it. The second half of a split collective is not counted again.
pub fn is_collective(name: &str) -> bool {
    let Some(name) = name.strip_prefix("MPI_File_").map(|it| it.strip_suffix("_c").unwrap_or(it)) else { return false };
    ["open", "close", "sync", "preallocate", "seek_shared"].contains(&name)
        || name.starts_with("set_")
        || ["_all", "_ordered", "_begin"].iter().any(|end| name.ends_with(end))
}

impl Files {
    /// Of a collective call.
    pub fn series(&self, member: &Member, layout: &Layout, call: &Call) -> Option<(GroupId, Series)> {
        match layout.args.has(Field::Comm) {
            _ if !is_collective(&layout.name) => None,
            true => Some((layout.group(call), (member.group_index(layout.group(call))?, 0))),
            false => self.open.get(&layout.args.get(call.args, Field::File)).copied(),
        }
    }

    pub fn count(&self, series: Series) -> u64 {
        self.counts.get(&series).copied().unwrap_or(0)
    }

    pub fn follow(&mut self, member: &Member, CallView { layout, call, .. }: &CallView) {
        let Some((group, series)) = self.series(member, layout, call) else { return };
        let count = self.counts.entry(series).or_default();
        *count += 1;
        if series.1 == 0 && call.returned {
            self.open.insert(layout.results.get(call.results, Field::File), (group, (series.0, *count)));
        }
    }
}
